//! Counts, spreads and tiers through outages and restarts. Members a and b share a region.

use federate_api::{Key, keys::REGION};
use serde_json::{Value, json};

use super::{A, B, C, run, wait};
use crate::simulation::{
    harness::Simulation,
    manifests::{CLAIM_NAME, manifest},
    resources::{CLAIM, DEPLOYMENT, NODE, SERVICE, SHOP},
    server::NetworkFault,
};

fn tiers(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"names": [name]})).collect()
}

async fn create(sim: &Simulation, name: &str, replicas: usize, policy: Value) -> Key {
    sim.place(name, policy);
    wait(1).await;
    let key = sim.create(DEPLOYMENT, name, replicas);
    sim.rest().await;
    key
}

async fn assert_restart_writes_nothing(sim: &Simulation) {
    sim.rest().await;
    let before = sim.write_count();
    sim.start(0).await;
    sim.rest().await;
    assert_eq!(sim.world().writes[before..].len(), 0);
}

#[test]
fn a_lost_member_gives_its_place_in_the_count_to_another() {
    run(async |sim| {
        let scheduling = json!({"count": 2, "tiers": tiers(&["a", "b"])});
        let policy = |mode: &str| json!({"replicas": {"mode": mode}, "scheduling": scheduling});
        let divided = create(
            sim,
            "divided",
            4,
            json!({"replicas": {"mode": "Divided"}, "scheduling": {"count": 1, "tiers": tiers(&["b", "c"])}}),
        )
        .await;
        let whole = create(sim, "whole", 2, policy("Duplicated")).await;
        assert_eq!([sim.split(&divided), sim.split(&whole)], [[0, 4, 0], [2, 2, 0]]);

        sim.set_fault(B, NetworkFault::Silent);
        wait(60).await;
        assert_eq!([sim.split(&divided), sim.split(&whole)], [[0, 4, 4], [2, 2, 2]]);
        assert!(sim.record(&whole).leaving.is_empty(), "an outage deletes nothing");
        sim.set_fault(B, NetworkFault::None);
        wait(120).await;
        assert_eq!([sim.split(&divided), sim.split(&whole)], [[0, 0, 4], [2, 2, 0]]);
        assert_restart_writes_nothing(sim).await;
    });
}

#[test]
fn a_spread_and_a_first_tier_are_restored_after_the_hold_down() {
    run(async |sim| {
        let spread = json!({"replicas": {"mode": "Divided"}, "scheduling": {"spread": [{"topologyKey": REGION}], "tiers": tiers(&["a"])}});
        let spread = create(sim, "spread", 3, spread).await;
        let tiered = json!({"replicas": {"rebalance": true}, "scheduling": {"tiers": tiers(&["c", "b"])}});
        let tiered = create(sim, "tiered", 3, tiered).await;
        let splits = || [sim.split(&spread), sim.split(&tiered)];
        assert_eq!(splits(), [[2, 0, 1], [0, 0, 3]]);

        sim.set_fault(C, NetworkFault::Silent);
        wait(60).await;
        assert!(sim.event("It runs in 1 of the 2 values of topology.kubernetes.io/region").is_some());
        sim.set_fault(C, NetworkFault::None);
        wait(40).await;
        assert_eq!(splits(), [[3, 0, 0], [0, 3, 0]]);
        wait(60).await;
        assert_eq!(splits(), [[2, 0, 1], [0, 0, 3]]);
        assert_restart_writes_nothing(sim).await;
    });
}

#[test]
fn an_application_overflows_into_the_next_tier_as_a_whole() {
    run(async |sim| {
        sim.world().members[A].pod_capacity = 3;
        sim.create(SERVICE, "web", 0);
        let web = create(sim, "web", 3, json!({"scheduling": {"tiers": tiers(&["a", "c"])}})).await;
        assert_eq!((sim.split(&web), sim.record(&web).application.unwrap().members.len()), ([3, 0, 0], 1));
        sim.scale(&web, 5);
        sim.until_eq(|| sim.split(&web), [3, 0, 2]).await;
        sim.scale(&web, 4);
        sim.until_eq(|| sim.split(&web), [3, 0, 1]).await;
        sim.scale(&web, 1);
        sim.until_eq(|| sim.split(&web), [1, 0, 0]).await;
    });
}

#[test]
fn an_application_grows_with_its_count() {
    run(async |sim| {
        sim.create(SERVICE, "web", 0);
        let policy = |count: u32| json!({"scheduling": {"count": count}});
        let web = create(sim, "web", 6, policy(1)).await;
        let sorted = || {
            let mut split = sim.split(&web);
            split.sort_unstable();
            split
        };
        assert_eq!(sorted(), [0, 0, 6]);
        sim.place("web", policy(2));
        sim.until_eq(sorted, [0, 1, 5]).await;
    });
}

#[test]
fn an_application_follows_a_later_workload_to_the_only_nodes_that_hold_it() {
    run(async |sim| {
        sim.create(SERVICE, "web", 0);
        let web = sim.create(DEPLOYMENT, "web", 2);
        sim.rest().await;
        let spare = sim.split(&web).iter().position(|replicas| *replicas == 0).unwrap();
        for (index, member) in sim.world().members.iter_mut().enumerate() {
            let allocatable = json!({"pods": 10, "example.com/gpu": u8::from(index == spare)});
            member.upsert(&NODE.key("", "node"), &json!({"status": {"allocatable": allocatable}}));
        }
        wait(200).await;
        let worker = DEPLOYMENT.key(SHOP, "worker");
        let mut content = manifest(&worker, 1, 1);
        content["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({"limits": {"example.com/gpu": 1}});
        sim.upsert(&worker, content);
        sim.rest().await;
        assert_eq!(
            (sim.split(&worker)[spare], sim.split(&web)[spare], sim.split(&web).iter().sum()),
            (1, 1, 2)
        );
        assert_eq!(sim.condition(&web, "Propagated")["status"], "True");
        assert_restart_writes_nothing(sim).await;
    });
}

#[test]
fn a_taint_takes_no_part_of_an_application_away_from_its_data() {
    run(async |sim| {
        sim.create(CLAIM, CLAIM_NAME, 0);
        let db = sim.create(DEPLOYMENT, "db", 1);
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": CLAIM_NAME}}]);
        sim.upsert(&db, json!({"spec": {"template": {"spec": {"volumes": volumes}}}}));
        let web = sim.create(DEPLOYMENT, "web", 1);
        sim.rest().await;
        let before = sim.split(&db);
        let home = before.iter().position(|replicas| *replicas == 1).unwrap();
        for (effect, name) in [("NoSchedule", "api"), ("NoExecute", "late")] {
            sim.edit_cluster(home, json!({"taints": [{"key": "old", "effect": effect}]}));
            wait(1).await;
            let new = sim.create(DEPLOYMENT, name, 1);
            sim.rest().await;
            assert_eq!([&db, &web, &new].map(|key| sim.split(key)), [before; 3], "{effect}");
        }
    });
}

#[test]
fn replicas_leave_a_member_whose_nodes_all_stay_unready() {
    run(async |sim| {
        let web = create(sim, "web", 6, json!({"replicas": {"mode": "Divided"}})).await;
        let set_ready = |status: &str| {
            let member = &mut sim.world().members[B];
            let conditions =
                json!([{"type": "Ready", "status": status, "lastTransitionTime": member.timestamp()}]);
            member.upsert(&NODE.key("", "node"), &json!({"status": {"conditions": conditions}}));
        };
        for (status, seconds) in [("Unknown", 25), ("True", 100), ("Unknown", 55)] {
            set_ready(status);
            wait(seconds).await;
            assert_eq!(sim.split(&web), [2, 2, 2], "{status} for {seconds} s");
        }
        wait(10).await;
        assert_eq!(sim.split(&web), [3, 0, 3]);
    });
}
