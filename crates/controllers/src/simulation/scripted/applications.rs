//! Promise 9 under the default placement: an application's pods can reach each other, and there are as many as it asks for.

use std::time::Duration;

use federate_api::{
    Key,
    keys::{APPROVED, DEFAULT_PLACEMENT},
};
use serde_json::json;
use tokio::time::sleep;

use super::{A, B, run, wait};
use crate::simulation::{
    harness::{Simulation, simulate},
    manifests::namespace_key,
    members::MEMBERS,
    resources::{CLAIM, CONFIG_MAP, DEPLOYMENT, SERVICE, SHOP, condition},
    server::NetworkFault,
};

/// `db` mounts the claim.
const NAMES: [&str; 4] = ["web", "api", "worker", "db"];

fn is_scattered(sim: &Simulation, key: &Key) -> bool {
    sim.world().hub.get(key).is_some_and(|object| condition(object, "Propagated")["reason"] == "Scattered")
}

/// Checks the members themselves, leaving out one that is `lost`. An application that is reported as scattered is excused.
fn check_meaning(sim: &Simulation, lost: Option<usize>) -> Result<(), String> {
    let keys = NAMES.map(|name| DEPLOYMENT.key(SHOP, name));
    if keys.iter().any(|key| is_scattered(sim, key)) {
        return Ok(());
    }
    let wanted = |key: &Key| sim.field(key, "/spec/replicas").as_u64().unwrap_or(0);
    let pods = |key: &Key, member: usize| if Some(member) == lost { 0 } else { sim.split(key)[member] };
    let used =
        Vec::from_iter((0..MEMBERS.len()).filter(|member| keys.iter().any(|key| pods(key, *member) > 0)));
    let is_stateful = wanted(&keys[3]) > 0;
    if is_stateful && used.len() > 1 {
        return Err(format!("promise 9: an application with one volume runs in {} members", used.len()));
    }
    for key in keys.iter().filter(|key| wanted(key) > 0) {
        let total: u64 = used.iter().map(|member| pods(key, *member)).sum();
        // Data is not moved out of a lost member, and neither are its users.
        if total != wanted(key) && !(is_stateful && lost.is_some()) {
            return Err(format!("promise 9: {key} runs {total} pods, not {}", wanted(key)));
        }
        let lacking = used.iter().find(|member| pods(key, **member) == 0);
        if let Some(member) = lacking.filter(|_| sim.is_on_hub(&SERVICE.key(SHOP, &key.name))) {
            return Err(format!("promise 9: the Service of {key} has no pods in {}", MEMBERS[*member]));
        }
    }
    Ok(())
}

async fn approve_all(sim: &Simulation) -> Result<(), String> {
    let keys = NAMES.map(|name| DEPLOYMENT.key(SHOP, name));
    for key in keys.iter().filter(|key| is_scattered(sim, key)) {
        sim.upsert(key, json!({"metadata": {"annotations": {APPROVED: format!("*,{}", MEMBERS.join(","))}}}));
    }
    sim.settle().await?;
    match keys.iter().find(|key| is_scattered(sim, key)) {
        Some(key) => Err(format!("{key} is scattered after its approval")),
        None => check_meaning(sim, None),
    }
}

/// Objects arrive, scale and go in any order, while the controller restarts and members are lost or drained.
async fn play(sim: &Simulation, seed: u64) -> Result<(), String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    for _ in 0..4 {
        for _ in 0..5 {
            let name = NAMES[rng.usize(..if seed.is_multiple_of(3) { 4 } else { 3 })];
            match rng.u8(..12) {
                0..5 if name == "db" => drop([sim.create(CLAIM, "data", 0), sim.create(DEPLOYMENT, name, 1)]),
                0..5 => drop(sim.create(DEPLOYMENT, name, rng.usize(..5))),
                5..9 => drop(sim.create(SERVICE, name, 0)),
                9 => sim.delete(&SERVICE.key(SHOP, name), true),
                10 => sim.delete(&DEPLOYMENT.key(SHOP, name), true),
                _ => sim.start(0).await,
            }
            sleep(Duration::from_millis(rng.u64(..1500))).await;
        }
        sim.settle().await?;
        check_meaning(sim, None)?;
        approve_all(sim).await?;

        let member = rng.usize(..MEMBERS.len());
        match rng.u8(..3) {
            0 => {
                sim.set_fault(member, NetworkFault::Silent);
                wait(50).await;
                check_meaning(sim, Some(member))?;
                sim.set_fault(member, NetworkFault::None);
                wait(20).await;
            }
            1 => {
                sim.edit_cluster(member, json!({"drain": "Safe"}));
                sim.settle().await?;
                check_meaning(sim, None)?;
                sim.edit_cluster(member, json!({"drain": null}));
            }
            _ => wait(130).await,
        }
        sim.settle().await?;
        check_meaning(sim, None)?;
    }
    let changes = sim.world().changes();
    sim.start(0).await;
    wait(10).await;
    if sim.world().changes() == changes {
        Ok(())
    } else {
        Err("promise 7: a restart changed something".into())
    }
}

#[test]
fn no_history_scatters_an_application_unreported() {
    let count = std::env::var("FEDERATE_HISTORIES").map_or(6, |count| count.parse().unwrap());
    for seed in 0..count {
        let outcome = simulate(seed, |_| {}, async |sim| play(sim, seed).await);
        outcome.result.unwrap_or_else(|why| panic!("{}\nseed {seed}: {why}", outcome.trace.join("\n")));
    }
}

/// Waits until the controller has seen it, since the watches of other kinds could overtake that of Namespaces.
async fn set_default_placement(sim: &Simulation, placement: &str) {
    sim.upsert(&namespace_key(), json!({"metadata": {"annotations": {DEFAULT_PLACEMENT: placement}}}));
    sim.rest().await;
}

#[test]
fn dividing_breaks_the_promise_and_auto_mends_it_only_with_approval() {
    run(async |sim| {
        set_default_placement(sim, "divided").await;
        let [web, api] = [("web", 3), ("api", 1)].map(|(name, size)| sim.create(DEPLOYMENT, name, size));
        sim.create(SERVICE, "api", 0);
        sim.rest().await;
        assert!(check_meaning(sim, None).unwrap_err().contains("has no pods"));

        let before = sim.split(&api);
        set_default_placement(sim, "auto").await;
        assert_eq!((sim.split(&web), sim.split(&api), is_scattered(sim, &web)), ([1, 1, 1], before, true));
        approve_all(sim).await.unwrap();
        assert_eq!(sim.split(&web), before.map(|pods| pods * 3));
    });
}

#[test]
fn a_service_that_is_scaled_down_keeps_a_pod_for_callers_that_are_held() {
    run(async |sim| {
        let [web, api] = ["web", "api"].map(|name| sim.create(DEPLOYMENT, name, 3));
        sim.create(SERVICE, "api", 0);
        wait(130).await;
        sim.scale(&api, 1);
        sim.rest().await;
        assert_eq!((sim.split(&web), sim.split(&api), is_scattered(sim, &web)), ([1, 1, 1], [1, 1, 1], true));
        assert!(is_scattered(sim, &api), "it runs more pods than it asks for");
        assert_eq!(sim.field(&web, "/status/availableReplicas"), 3);
        approve_all(sim).await.unwrap();
    });
}

#[test]
fn pods_that_cannot_reach_a_later_service_are_not_available() {
    run(async |sim| {
        let web = sim.create(DEPLOYMENT, "web", 3);
        wait(130).await;
        // A Deployment that is seen before its Service starts elsewhere, and keeps a pod there for its callers.
        sim.until_delivered(&[sim.create(SERVICE, "api", 0)]).await;
        sim.create(DEPLOYMENT, "api", 1);
        sim.rest().await;
        assert_eq!((sim.split(&web), is_scattered(sim, &web)), ([1, 1, 1], true));
        assert_eq!(sim.field(&web, "/status/availableReplicas"), 1);
        approve_all(sim).await.unwrap();
        assert_eq!(sim.field(&web, "/status/availableReplicas"), 3);
    });
}

#[test]
fn an_application_leaves_a_member_that_has_no_room_for_part_of_it() {
    run(async |sim| {
        sim.create(SERVICE, "api", 0);
        let api = sim.create(DEPLOYMENT, "api", 1);
        wait(130).await;
        let first = sim.split(&api).iter().position(|pods| *pods == 1).unwrap();
        sim.world().members[first].set_pod_capacity(0);
        let web = sim.create(DEPLOYMENT, "web", 2);
        sim.until_rolled_out(&web).await;
        sim.until_eq(|| sim.split(&api).map(|pods| pods * 2), sim.split(&web)).await;
        assert_eq!(sim.split(&api)[first], 0);
    });
}

#[test]
fn dependencies_arrive_first_and_leave_last_where_the_default_is_none() {
    run(async |sim| {
        set_default_placement(sim, "none").await;
        let [config, unused] = ["config", "unused"].map(|name| sim.create(CONFIG_MAP, name, 0));
        let service = sim.create(SERVICE, "web", 0);
        sim.rest().await;
        let place = |member: usize| {
            let spec =
                json!({"resources": [{"kind": "Deployment"}], "clusters": {"names": [MEMBERS[member]]}});
            sim.upsert(&crate::simulation::manifests::policy_key(), json!({"spec": spec}));
        };
        place(A);
        let web = sim.create(DEPLOYMENT, "web", 2);
        sim.upsert(
            &web,
            json!({"spec": {"template": {"spec": {"volumes": [{"configMap": {"name": "config"}}]}}}}),
        );
        for member in [A, B] {
            place(member);
            let only = [0, 1, 2].map(|index| index == member);
            sim.until(|| {
                let [web, config, service] = [&web, &config, &service].map(|key| sim.presence(key));
                assert!((0..3).all(|index| !web[index] || (config[index] && service[index])));
                [web, config, service] == [only; 3]
            })
            .await;
        }
        assert_eq!(sim.presence(&unused), [false; 3]);

        sim.delete(&web, true);
        sim.rest().await;
        assert_eq!(sim.presence(&config), [false, true, false], "a rollback may need it");
    });
}

#[test]
fn a_shared_dependency_stays_beside_the_pods_of_an_orphaned_workload() {
    run(async |sim| {
        set_default_placement(sim, "none").await;
        let config = sim.create(CONFIG_MAP, "config", 0);
        let [web, _] = [("web", A), ("api", B)].map(|(name, member)| {
            let resources = json!([{"kind": "Deployment", "name": name}]);
            let spec = json!({"resources": resources, "clusters": {"names": [MEMBERS[member]]}});
            sim.upsert(&federate_api::resources::PLACEMENT.key(SHOP, name), json!({"spec": spec}));
            let (key, volumes) =
                (sim.create(DEPLOYMENT, name, 1), json!([{"configMap": {"name": "config"}}]));
            sim.upsert(&key, json!({"spec": {"template": {"spec": {"volumes": volumes}}}}));
            key
        });
        sim.rest().await;
        assert_eq!(sim.presence(&config), [true, true, false]);
        sim.delete(&web, false);
        sim.rest().await;
        assert_eq!(sim.presence(&config), [true, true, false]);
    });
}

#[test]
fn a_drain_keeps_the_pods_that_serve_from_a_member_that_lacks_their_service() {
    run(async |sim| {
        set_default_placement(sim, "divided").await;
        let web = sim.create(DEPLOYMENT, "web", 3);
        sim.until_rolled_out(&web).await;
        assert!(
            sim.world().members[B]
                .upsert(&SERVICE.key(SHOP, "web"), &json!({"spec": {"selector": {"a": "b"}}}))
        );
        sim.create(SERVICE, "web", 0);
        wait(10).await;
        sim.edit_cluster(A, json!({"cordoned": true, "drain": "Safe"}));
        wait(30).await;
        let split = sim.split(&web);
        assert!(split[B] <= 1 && split[A] + split[2] >= 2, "{split:?}");
    });
}

#[test]
fn a_workload_does_not_start_or_count_as_ready_beside_a_foreign_dependency() {
    run(async |sim| {
        sim.rest().await;
        let config = CONFIG_MAP.key(SHOP, "config");
        assert!(sim.world().members[B].upsert(&config, &json!({"data": {"key": "foreign"}})));
        sim.create(CONFIG_MAP, "config", 0);
        let web = sim.create(DEPLOYMENT, "web", 3);
        sim.upsert(
            &web,
            json!({"spec": {"template": {"spec": {"volumes": [{"configMap": {"name": "config"}}]}}}}),
        );
        wait(10).await;
        assert_eq!(sim.presence(&web), [true, false, true]);
        let propagated = condition(sim.world().hub.get(&web).unwrap(), "Propagated").clone();
        assert_eq!((&propagated["status"], &propagated["reason"]), (&json!("False"), &json!("Conflict")));
        assert!(sim.field(&web, "/status/observedGeneration").is_null());

        sim.world().members[B].delete(&config, true);
        sim.until_rolled_out(&web).await;
    });
}
