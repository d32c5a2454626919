//! Replicas leave members that are lost, full or drained, and no others.

use std::time::Duration;

use federate_api::Counts;
use federate_api::Key;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{A, B, C, cluster, run, run_with, wait};
use crate::simulation::{
    harness::Simulation,
    manifests::{CLAIM_NAME, manifest, policy_key},
    resources::{CLAIM, CONFIG_MAP, DEPLOYMENT, JOB, SHOP, TOMBSTONE, text},
    server::NetworkFault,
};

/// A Deployment whose failover defaults to Manual. It prefers member b, and may run in the others.
async fn create_stateful(sim: &Simulation) -> Key {
    sim.place("stateful", json!({"replicas": {"preferences": {"b": {"weight": 100}, "*": {"weight": 1}}}}));
    wait(1).await;
    let key = sim.create(DEPLOYMENT, "stateful", 1);
    sim.upsert(&key, json!({"spec": {"strategy": {"type": "Recreate"}}}));
    sim.until_rolled_out(&key).await;
    assert_eq!(sim.split(&key), [0, 1, 0]);
    key
}

fn time(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

#[test]
fn a_lost_members_replicas_are_replaced_and_return_only_after_the_hold_down() {
    run(async |sim| {
        sim.place("balanced", json!({"replicas": {"rebalance": true}}));
        sim.place("pinned", json!({"clusters": {"names": ["b"]}}));
        sim.place("elsewhere", json!({"clusters": {"names": ["a"]}}));
        sim.place("whole", json!({"replicas": {"mode": "Duplicated"}}));
        let stateful = create_stateful(sim).await;
        let [web, balanced, ..] = [("web", 6), ("balanced", 6), ("whole", 1), ("pinned", 1)]
            .map(|(name, size)| sim.create(DEPLOYMENT, name, size));
        let [_, elsewhere] = ["pinned", "elsewhere"].map(|name| sim.create(CONFIG_MAP, name, 0));
        sim.rest().await;
        let before = sim.write_count();

        sim.set_fault(B, NetworkFault::Silent);
        sim.delete(&elsewhere, true);
        wait(1).await;
        assert!(!sim.is_on_hub(&elsewhere));
        assert_eq!(
            sim.world().hub.all(TOMBSTONE).count(),
            0,
            "nothing is owed to a member that never had it"
        );
        wait(28).await;
        assert_eq!((sim.cluster_reason(B, "Ready"), sim.split(&web)), ("Unreachable".into(), [2, 2, 2]));
        wait(6).await;
        assert_eq!(sim.cluster_reason(B, "Failover"), "Active");
        for workload in [&web, &balanced] {
            assert_eq!(sim.across(workload, "/status/availableReplicas"), [3, 2, 3]);
            sim.until_rolled_out(workload).await;
        }
        sim.rest().await;
        assert!(sim.event("Replicas move from b (-2, lost) to a (+1), c (+1).").is_some());
        assert!(
            sim.event("b is lost, and its replicas are not replaced because failover is Manual").is_some()
        );

        sim.set_fault(B, NetworkFault::None);
        sim.until_eq(|| [&web, &balanced].map(|key| sim.split(key)), [[3, 0, 3]; 2]).await;
        sim.until_eq(|| sim.split(&balanced), [2, 2, 2]).await;
        sim.rest().await;
        let returned = time(&sim.field(&cluster(B), "/status/returnedAt"));
        let failback = time(&sim.event("to b (+2).").unwrap()["lastTimestamp"]);
        assert!(failback >= returned + Duration::from_secs(60), "the hold-down was cut short");
        assert_eq!((sim.split(&web), sim.split(&stateful)), ([3, 0, 3], [0, 1, 0]));
        let written = sim.names_written(B, before);
        assert!(written.iter().all(|name| name == "web" || name == "balanced"), "{written:?}");
    });
}

#[test]
fn a_brief_outage_or_a_refused_credential_moves_nothing() {
    run(async |sim| {
        let web = sim.create(DEPLOYMENT, "web", 3);
        sim.until_rolled_out(&web).await;
        sim.set_fault(C, NetworkFault::Silent);
        wait(10).await;
        sim.set_fault(C, NetworkFault::None);

        sim.set_fault(A, NetworkFault::Status(401));
        sim.until_eq(|| sim.cluster_reason(A, "Ready"), "CredentialRefused").await;
        sim.rest().await;
        assert!(!sim.has_moved() && sim.condition(&cluster(A), "Failover").is_null());
        assert_eq!(sim.split(&web), [1, 1, 1]);
        sim.set_fault(A, NetworkFault::None);
        sim.until_eq(|| sim.cluster_reason(A, "Ready"), "Ready").await;
    });
}

/// Has a member reached through its agent from now on.
async fn give_agent(sim: &Simulation, member: usize) {
    let before = sim.write_count();
    sim.edit_cluster(member, json!({"server": null, "secretRef": null, "agent": {"keys": ["sha256:0"]}}));
    sim.rest().await;
    assert_eq!(sim.names_written(member, before), [""; 0]);
}

#[test]
fn a_lost_tunnel_fails_over_after_five_minutes_and_a_restart_does_not_shorten_them() {
    run(async |sim| {
        let web = sim.create(DEPLOYMENT, "web", 6);
        sim.until_rolled_out(&web).await;
        sim.rest().await;
        give_agent(sim, B).await;
        for fault in [NetworkFault::Silent, NetworkFault::Down] {
            sim.set_fault(B, fault);
            wait(290).await;
            assert_eq!((sim.cluster_reason(B, "Ready"), sim.split(&web)), ("TunnelLost".into(), [2, 2, 2]));
            sim.set_fault(B, NetworkFault::None);
            sim.until_eq(|| sim.cluster_reason(B, "Ready"), "Ready").await;
        }

        sim.set_fault(B, NetworkFault::Down);
        wait(60).await;
        sim.start(0).await;
        wait(230).await;
        assert!(!sim.has_moved());
        wait(90).await;
        assert_eq!((sim.cluster_reason(B, "Failover"), sim.split(&web)), ("Active".into(), [3, 2, 3]));
    });
}

#[test]
fn a_server_that_fails_when_its_tunnel_returns_gets_its_whole_time() {
    run(async |sim| {
        let web = sim.create(DEPLOYMENT, "web", 6);
        sim.until_rolled_out(&web).await;
        sim.rest().await;
        give_agent(sim, B).await;
        sim.set_fault(B, NetworkFault::Down);
        wait(100).await;
        sim.set_fault(B, NetworkFault::Status(500));
        wait(25).await;
        assert_eq!((sim.cluster_reason(B, "Ready"), sim.has_moved()), ("Unhealthy".into(), false));
        wait(15).await;
        assert_eq!(sim.split(&web), [3, 2, 3]);
    });
}

#[test]
fn a_server_that_fails_behind_its_agent_fails_over_as_usual_and_a_revoked_key_never_does() {
    run(async |sim| {
        let web = sim.create(DEPLOYMENT, "web", 6);
        sim.until_rolled_out(&web).await;
        sim.rest().await;
        give_agent(sim, B).await;
        sim.edit_cluster(B, json!({"agent": {"keys": []}}));
        wait(600).await;
        assert_eq!((sim.cluster_reason(B, "Ready"), sim.has_moved()), ("CredentialInvalid".into(), false));

        give_agent(sim, B).await;
        assert_eq!(sim.cluster_reason(B, "Ready"), "Ready");
        sim.set_fault(B, NetworkFault::Status(500));
        wait(40).await;
        assert_eq!((sim.cluster_reason(B, "Ready"), sim.split(&web)), ("Unhealthy".into(), [3, 2, 3]));
    });
}

#[test]
fn losing_most_members_freezes_failover_until_a_drain_is_forced() {
    run(async |sim| {
        let web = sim.create(DEPLOYMENT, "web", 3);
        sim.until_rolled_out(&web).await;
        [B, C].into_iter().for_each(|member| sim.set_fault(member, NetworkFault::Silent));
        sim.until_eq(|| [B, C].map(|member| sim.cluster_reason(member, "Failover")), ["Frozen"; 2]).await;
        sim.edit_cluster(C, json!({"cordoned": true, "drain": "Safe"}));
        sim.rest().await;
        assert!(!sim.has_moved());

        sim.edit_cluster(C, json!({"drain": "Force"}));
        sim.until_eq(|| sim.record(&web).split, Counts::from([("a".into(), 2), ("b".into(), 1)])).await;
        sim.world().heal();
        sim.until_rolled_out(&web).await;
        sim.rest().await;
        assert_eq!(sim.split(&web), [2, 1, 0]);
    });
}

#[test]
fn neither_flapping_nor_losing_every_member_moves_a_replica() {
    run(async |sim| {
        let key = sim.create(DEPLOYMENT, "app", 6);
        sim.until_rolled_out(&key).await;
        let before = sim.write_count();
        // One probe in three is lost.
        for _ in 0..20 {
            for (fault, seconds) in [(NetworkFault::Down, 3), (NetworkFault::None, 6)] {
                sim.set_fault(A, fault);
                wait(seconds).await;
            }
        }
        (0..3).for_each(|member| sim.set_fault(member, NetworkFault::Silent));
        wait(300).await;
        sim.world().heal();
        sim.rest().await;
        assert_eq!(sim.split(&key), [2, 2, 2]);
        assert!((0..3).all(|member| sim.names_written(member, before).is_empty()));
    });
}

#[test]
fn a_member_that_fails_again_within_the_hold_down_gets_nothing_back() {
    run(async |sim| {
        sim.place("app", json!({"replicas": {"rebalance": true}}));
        let key = sim.create(DEPLOYMENT, "app", 6);
        sim.until_rolled_out(&key).await;
        for (fault, seconds, wanted) in [
            (NetworkFault::Down, 60, [2, 3, 3]),
            (NetworkFault::None, 20, [0, 3, 3]),
            (NetworkFault::Down, 90, [0, 3, 3]),
            (NetworkFault::None, 50, [0, 3, 3]),
            (NetworkFault::None, 30, [2, 2, 2]),
        ] {
            sim.set_fault(A, fault);
            wait(seconds).await;
            assert_eq!(sim.split(&key), wanted, "{fault:?} for {seconds} s");
        }
        sim.assert_converged(&[key]);
    });
}

#[test]
fn a_drain_moves_what_may_move_and_keeps_a_replica_until_it_is_replaced() {
    // Replicas that do not fit would otherwise move on by themselves.
    let configure =
        |world: &mut super::World| world.flags.settings.unschedulable_after = Duration::from_secs(3600);
    run_with(configure, async |sim| {
        sim.place("whole", json!({"replicas": {"mode": "Duplicated"}}));
        let stateful = create_stateful(sim).await;
        sim.edit_cluster(C, json!({"cordoned": true}));
        wait(1).await;
        let (web, whole) = (sim.create(DEPLOYMENT, "web", 2), sim.create(DEPLOYMENT, "whole", 1));
        sim.until_rolled_out(&web).await;
        sim.edit_cluster(B, json!({"cordoned": true}));
        wait(1).await;
        sim.scale(&web, 4);
        sim.until_rolled_out(&web).await;
        assert_eq!(sim.split(&web), [3, 1, 0]);

        // With no room in a, the replica in b keeps serving, also across a crash.
        sim.world().members[A].set_pod_capacity(3);
        sim.edit_cluster(B, json!({"drain": "Safe"}));
        sim.until_eq(|| sim.split(&web), [4, 1, 0]).await;
        sim.start(0).await;
        sim.rest().await;
        assert_eq!(sim.split(&web), [4, 1, 0]);

        sim.world().members[A].set_pod_capacity(u64::MAX);
        sim.rest().await;
        assert_eq!((sim.split(&web), sim.split(&stateful)), ([4, 0, 0], [0, 1, 0]));
        sim.edit_cluster(B, json!({"drain": "Force"}));
        sim.until_eq(|| sim.split(&stateful), [1, 0, 0]).await;
        assert_eq!(sim.split(&whole), [1, 1, 1]);

        sim.edit_cluster(B, json!({"cordoned": null, "drain": null}));
        wait(1).await;
        sim.scale(&web, 6);
        sim.rest().await;
        assert_eq!(sim.split(&web), [4, 2, 0]);
    });
}

#[test]
fn unschedulable_replicas_move_and_are_tried_again() {
    run(async |sim| {
        sim.world().members[A].set_pod_capacity(2);
        sim.place("web", json!({"clusters": {"names": ["a", "b"]}, "replicas": {"rebalance": true}}));
        wait(1).await;
        let web = sim.create(DEPLOYMENT, "web", 6);
        wait(58).await;
        assert_eq!(sim.split(&web), [3, 3, 0]);
        sim.until_eq(|| sim.split(&web), [2, 4, 0]).await;
        sim.until_rolled_out(&web).await;
        assert!(sim.event("Replicas move from a (-1, full) to b (+1).").is_some());

        let before = sim.write_count();
        let waited = sim.until_eq(|| sim.split(&web), [3, 4, 0]).await;
        assert!((295..=300).contains(&waited.as_secs()), "{waited:?}");
        sim.until_eq(|| sim.record(&web).full.map(|full| full.tries), Some(1)).await;
        sim.rest().await;
        assert_eq!(sim.split(&web), [2, 4, 0]);
        assert_eq!(sim.names_written(B, before), [""; 0], "a try that fails costs no running pod");

        sim.world().members[A].set_pod_capacity(u64::MAX);
        sim.until_eq(|| sim.split(&web), [3, 3, 0]).await;
        sim.until_rolled_out(&web).await;
    });
}

#[test]
fn the_users_of_a_claim_stay_with_its_volume() {
    run(async |sim| {
        let (claim, db, job) =
            (sim.create(CLAIM, CLAIM_NAME, 0), sim.create(DEPLOYMENT, "db", 2), sim.create(JOB, "backup", 1));
        sim.until_rolled_out(&db).await;
        sim.until_eq(|| sim.field(&job, "/status/succeeded"), 1).await;
        assert_eq!(sim.field(&claim, "/status/phase"), "Bound");
        let home = sim.presence(&claim);
        let running = home.map(|is_home| if is_home { 2 } else { 0 });
        assert_eq!((sim.presence(&job), sim.split(&db), running.iter().sum()), (home, running, 2));

        sim.edit_cluster(home.iter().position(|is_home| *is_home).unwrap(), json!({"cordoned": true}));
        for (replicas, split) in [(0, [0; 3]), (2, running)] {
            sim.scale(&db, replicas);
            sim.until_eq(|| sim.split(&db), split).await;
        }
        [&db, &job].into_iter().for_each(|key| sim.delete(key, true));
        sim.until(|| !sim.is_on_hub(&db) && !sim.is_on_hub(&job)).await;
        sim.create(DEPLOYMENT, "db", 2);
        sim.until_rolled_out(&db).await;
        assert_eq!((sim.split(&db), sim.presence(&claim)), (running, home));

        // Nothing on the hub remembers a claim that is released.
        sim.delete(&db, true);
        sim.delete(&claim, false);
        sim.until(|| !sim.is_on_hub(&db) && !sim.is_on_hub(&claim)).await;
        sim.create(CLAIM, CLAIM_NAME, 0);
        sim.create(DEPLOYMENT, "db", 2);
        sim.until_rolled_out(&db).await;
        sim.rest().await;
        assert_eq!((sim.split(&db), sim.presence(&claim)), (running, home));
    });
}

#[test]
fn a_restart_rebalances_nothing_into_a_member_whose_name_is_taken() {
    run(async |sim| {
        let key = DEPLOYMENT.key(SHOP, "app");
        sim.world().members[B].store(&key, manifest(&key, 1, 9));
        sim.create(DEPLOYMENT, "app", 4);
        for names in [json!(["a"]), json!(["a", "b"])] {
            sim.set_fault(B, NetworkFault::Down);
            wait(20).await;
            sim.upsert(
                &policy_key(),
                json!({"spec": {"clusters": {"names": names}, "replicas": {"rebalance": true}}}),
            );
            sim.rest().await;
        }
        sim.world().heal();
        sim.rest().await;
        let changes = sim.world().changes();
        sim.start(0).await;
        wait(10).await;
        assert_eq!(sim.world().changes(), changes);
        assert_eq!(sim.split(&key)[A], 4);
    });
}
