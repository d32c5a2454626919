//! Workloads go where they fit, as the members' real schedulers confirm. The first two members are in `region-1`, and
//! the third is in `region-2`.

mod capacity;
mod custom;
mod limits;
mod moves;

use serde_json::{Value, json};

use crate::{
    dns::{addresses, await_answer, balanced, name},
    support::{
        Scenario, await_eq, await_text,
        objects::{config_map, deployment, list, placement, service, workload},
        pool::pooled,
        sandbox::shared,
    },
};

const WEB: &str = "deployments/web";
const REGION: &str = "topology.kubernetes.io/region";

fn divided(scheduling: Value) -> Value {
    placement("web", json!({"replicas": {"mode": "Divided"}, "scheduling": scheduling}))
}

fn tiers(members: &[u8]) -> Value {
    members.iter().map(|number| json!({"names": [format!("member-{number}")]})).collect()
}

#[track_caller]
fn scale(s: &Scenario<'_>, replicas: u32, split: [i64; 3]) {
    s.hub.kubectl(&format!("scale deployment web --replicas={replicas}"));
    await_eq(|| s.split(WEB), split);
}

/// Waits for the condition `Propagated` to be false with this reason, and returns its message.
#[track_caller]
fn await_unpropagated(s: &Scenario<'_>, object: &str, reason: &str) -> String {
    let mut condition = Value::Null;
    let read = || {
        condition = s.hub.condition(object, "Propagated");
        condition["reason"].clone()
    };
    await_eq(read, reason);
    condition["message"].as_str().unwrap().to_owned()
}

#[test]
fn two_replicas_span_two_regions_with_no_policy() {
    let s = Scenario::shared("spanning");
    let names = ["a", "b", "c", "d", "e", "f"];
    s.hub.apply(&list(names.map(|name| deployment(name, 2))));
    for name in names {
        await_eq(|| s.split(&format!("deployments/{name}")).iter().sum::<i64>(), 2);
        assert_eq!(s.split(&format!("deployments/{name}"))[2], 1, "{name}");
    }
    for namespace in ["spanning-a", "spanning-b", "spanning-c"] {
        let s = Scenario::shared(namespace);
        s.hub.apply(&list([service("web", json!({})), deployment("web", 2)]));
        await_eq(|| s.record(WEB)["application"]["shape"].clone(), "together");
        assert_eq!(s.record(WEB)["split"]["member-3"], 1, "{namespace}");
    }
}

#[test]
fn a_count_and_a_spread_hold_and_an_impossible_one_keeps_the_last_placement() {
    let s = Scenario::shared("counted");
    s.set_policy(&divided(json!({"count": 2, "tiers": [{"names": ["member-1", "member-2"]}]})));
    s.hub.apply(&list([deployment("web", 4), config_map("settings", "")]));
    await_eq(|| s.split(WEB), [2, 2, 0]);
    s.await_copies("configmaps/settings");
    s.await_rollout(WEB);

    let spread = |min: u32| json!([{"topologyKey": REGION, "minDomains": min}]);
    s.block_pods(2);
    s.set_policy(&divided(json!({"count": 2, "spread": spread(2)})));
    await_eq(|| s.split(WEB)[2], 2);
    assert_eq!(s.split(WEB), [2, 2, 2], "the old pods wait for the new ones");
    s.members[2].kubectl("delete quota none");
    await_eq(|| s.split(WEB).iter().sum::<i64>(), 4);
    let chosen = s.split(WEB);
    assert!(chosen == [2, 0, 2] || chosen == [0, 2, 2], "{chosen:?}");

    for (scheduling, why) in [
        (
            json!({"spread": spread(3)}),
            "it must spread over 3 values of topology.kubernetes.io/region, and its members have 2",
        ),
        (json!({"count": 4}), "its count is 4, and it has 3 members to choose from"),
    ] {
        s.set_policy(&divided(scheduling));
        await_text(
            || await_unpropagated(&s, WEB, "Unschedulable"),
            &format!("It keeps its last placement: {why}."),
        );
        assert_eq!(s.split(WEB), chosen);
    }
    s.assert_settled();
    for (spec, why) in [
        (json!({"scheduling": {"count": 1, "spread": spread(2)}}), "minDomains is above count"),
        (
            json!({"scheduling": {"byCapacity": true}, "replicas": {"rebalance": true}}),
            "cannot be combined with rebalance",
        ),
        (json!({"scheduling": {"tolerations": [{"value": "x"}]}}), "Equal needs a key"),
    ] {
        let refusal = s.hub.try_kubectl_with("apply -f -", &placement("bad", spec).to_string()).unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn an_application_is_scheduled_as_a_whole() {
    let s = Scenario::shared("as-a-whole");
    s.set_policy(&placement("all", json!({"scheduling": {"count": 1, "tiers": tiers(&[2])}})));
    s.hub.apply(&list([deployment("web", 3), deployment("api", 2)]));
    await_eq(|| [WEB, "deployments/api"].map(|workload| s.split(workload)), [[0, 3, 0], [0, 2, 0]]);

    s.hub.apply(&list(["web", "api"].map(|name| service(name, json!({})))));
    await_eq(|| s.record(WEB)["application"]["shape"].clone(), "together");
    let spread = json!([{"topologyKey": REGION}]);
    s.set_policy(&placement("all", json!({"scheduling": {"count": 2, "spread": spread}})));
    await_eq(|| [WEB, "deployments/api"].map(|workload| s.split(workload)), [[0, 2, 1], [0, 1, 1]]);
    s.await_rollout(WEB);
    s.assert_settled();
}

#[test]
fn tiers_overflow_and_shrink_in_reverse_and_a_standby_is_dark() {
    let s = Scenario::new(shared(), "tiered");
    let preferences =
        json!({"member-1": {"maxReplicas": 2}, "member-2": {"minReplicas": 1, "maxReplicas": 2}, "*": {}});
    let spec = json!({"replicas": {"preferences": preferences}, "scheduling": {"tiers": tiers(&[1, 2])}});
    s.set_policy(&placement("web", spec));
    s.hub.apply(&list([deployment("web", 2), balanced("web")]));
    await_eq(|| s.split(WEB), [1, 1, 0]);
    s.await_rollout(WEB);
    let (global, all) = (name(&s, "web", ""), addresses(&s, "services/web"));
    await_answer(&s, &global, &all[..1]);

    scale(&s, 6, [2, 2, 2]);
    await_answer(&s, &global, &all);
    scale(&s, 4, [2, 2, 0]);
    scale(&s, 3, [2, 1, 0]);
    await_answer(&s, &global, &all[..1]);
    let printed = s.federate_with("plan -n tiered -f -", &deployment("web", 3).to_string()).unwrap();
    for reason in [
        "Chosen member-1: it runs it already, and is in tier 1.",
        "Skipped member-3: it is in no tier, and earlier",
    ] {
        assert!(printed.contains(reason), "{printed}");
    }

    s.block_pods(0);
    s.members[0].kubectl("delete pods --all");
    await_answer(&s, &global, &all[1..2]);
    s.members[0].kubectl("delete quota none");
    await_answer(&s, &global, &all[..1]);
}

#[test]
fn a_taint_keeps_workloads_away_and_its_evictions_pass_the_removal_guard() {
    let sandbox = &pooled(2, &["--max-removals", "1"]);
    let s = Scenario::new(sandbox, "tainted");
    let taint = |effect: &str| {
        s.hub.patch("clusters/member-2", &json!({"spec": {"taints": [{"key": "gpu", "effect": effect}]}}));
        // A DaemonSet that is created afterwards shows when the controller has seen the taint.
        await_eq(
            || {
                s.hub.apply(&workload("DaemonSet", "probe", 0));
                let probe = "daemonsets/probe";
                await_eq(|| s.record(probe).is_null(), false);
                let members = s.record(probe)["members"].clone();
                s.hub.kubectl(&format!("delete {probe}"));
                members
            },
            json!(["member-1"]),
        );
    };
    let only = |name: &str, mut spec: Value| {
        spec["resources"] = json!([{"name": name}]);
        placement(name, spec)
    };
    let tolerations = json!([{"key": "gpu", "operator": "Exists"}]);
    s.set_policy(&only("tolerant", json!({"scheduling": {"tolerations": tolerations}})));
    s.set_policy(&only(
        "whole",
        json!({"replicas": {"mode": "Duplicated"}, "scheduling": {"count": 1, "tiers": tiers(&[2])}}),
    ));
    s.hub.apply(&list([deployment("web", 2), deployment("whole", 2)]));
    await_eq(|| [WEB, "deployments/whole"].map(|workload| s.split(workload)), [[1, 1], [-1, 2]]);

    taint("NoSchedule");
    s.hub.apply(&list([deployment("web", 4), deployment("tolerant", 2), config_map("settings", "")]));
    await_eq(|| [WEB, "deployments/tolerant"].map(|workload| s.split(workload)), [[3, 1], [1, 1]]);
    s.await_copies("configmaps/settings");

    taint("NoExecute");
    await_eq(|| s.hub.field("clusters/member-2", "/status/held/count"), 2);
    await_unpropagated(&s, WEB, "Held");
    assert_eq!([WEB, "deployments/whole"].map(|workload| s.split(workload)), [[3, 1], [-1, 2]]);
    s.federate("approve cluster/member-2").unwrap();
    await_eq(|| [WEB, "deployments/whole"].map(|workload| s.split(workload)), [[4, -1], [2, -1]]);
    assert_eq!(s.split("deployments/tolerant"), [1, 1]);
    s.assert_settled();
}
