//! Replicas leave members that are lost, full or drained.

mod state;

use serde_json::{Value, json};

use crate::support::{
    Scenario, await_eq, await_text, block_on,
    objects::{CONTAINER, config_map, deployment, list, on, placement},
    pool::pooled,
};

const WEB: &str = "deployments/web";
const FLAGS: &[&str] = &[
    "--offline-after",
    "6s",
    "--failover-after",
    "8s",
    "--failback-after",
    "15s",
    // Some tests hold a drain up with a quota, and must see it wait.
    "--unschedulable-after",
    "10m",
];

/// Pinned to member-2, but free to move to the others.
fn stateful(s: &Scenario<'_>) -> &'static str {
    let mut db = deployment("db", 1);
    db["spec"]["strategy"] = json!({"type": "Recreate"});
    let preferences = r#"{"clusters": {"member-2": {"weight": 100}, "*": {"weight": 1}}}"#;
    db["metadata"]["annotations"] = json!({"federation.kubernetes.io/deployment-preferences": preferences});
    s.hub.apply(&db);
    s.await_rollout("deployments/db");
    assert_eq!(s.record("deployments/db")["split"], json!({"member-2": 1}));
    "deployments/db"
}

fn only(name: &str, mut spec: Value) -> Value {
    spec["resources"] = json!([{"name": name}]);
    placement(name, spec)
}

fn await_condition(s: &Scenario<'_>, member: &str, type_: &str, reason: &str) {
    await_eq(|| s.hub.condition(&format!("clusters/{member}"), type_)["reason"].clone(), reason);
}

/// Whether a workload's replicas have ever been moved, by the Event that every move makes.
fn has_moved(s: &Scenario<'_>) -> bool {
    s.hub.list("events").iter().any(|event| event["reason"] == "Moved")
}

#[test]
fn a_lost_members_replicas_are_replaced() {
    let sandbox = &pooled(3, FLAGS);
    let (s, balanced) = (Scenario::new(sandbox, "lost"), "deployments/balanced");
    s.set_policy(&only("balanced", json!({"replicas": {"rebalance": true}})));
    s.set_policy(&only("pinned", on(&[2])));
    s.set_policy(&only("elsewhere", on(&[1])));
    s.set_policy(&only("whole", json!({"replicas": {"mode": "Duplicated"}})));
    let workloads =
        [deployment("web", 6), deployment("balanced", 6), deployment("whole", 1), deployment("pinned", 1)];
    s.hub.apply(&list(workloads.into_iter().chain([config_map("pinned", ""), config_map("elsewhere", "")])));
    let db = stateful(&s);
    let untouched = ["deployments/whole", "deployments/pinned", db];
    untouched.iter().chain(&[WEB, balanced]).for_each(|workload| s.await_rollout(workload));
    s.assert_settled();
    let before = s.writes_to(&s.members[1]).len();

    sandbox.freeze_member("member-2").unwrap();
    s.hub.kubectl("delete configmap elsewhere");
    assert_eq!(s.hub.list("tombstones"), [Value::Null; 0], "nothing is owed to a member that never had it");
    await_condition(&s, "member-2", "Failover", "Active");
    await_condition(&s, "member-2", "Ready", "Unreachable");
    for workload in [WEB, balanced] {
        [0, 2]
            .iter()
            .for_each(|member| s.members[*member].await_field(workload, "/status/availableReplicas", 3));
        s.await_rollout(workload);
    }
    s.await_event("Replicas move from member-2 (-2, lost) to member-1 (+1), member-3 (+1).");
    s.await_event("member-2 is lost, and its replicas are not replaced because failover is Manual");
    s.assert_settled();

    sandbox.thaw_member("member-2").unwrap();
    await_eq(|| s.split(WEB), [3, 0, 3]);
    await_eq(|| s.split(balanced), [2, 2, 2]);
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let returned = time(&s.hub.field("clusters/member-2", "/status/returnedAt"));
    let events = s.hub.list("events");
    let failback = events
        .iter()
        .find(|event| event["message"].as_str().unwrap().ends_with("to member-2 (+2)."))
        .unwrap();
    assert!(time(&failback["lastTimestamp"]) >= returned + 15, "the hold-down was cut short");
    s.assert_settled();
    assert_eq!(s.split(WEB), [3, 0, 3]);
    let written = s.writes_to(&s.members[1]).split_off(before);
    assert!(written.iter().all(|write| ["web", "balanced"].contains(&write.name.as_str())), "{written:?}");
    assert_eq!(s.split(db), [0, 1, 0]);
}

#[test]
#[ignore = "slow; `just release-check` runs it"]
fn slow_a_brief_outage_or_a_refused_credential_moves_nothing() {
    let sandbox = &pooled(3, FLAGS);
    let s = Scenario::new(sandbox, "blip");
    s.hub.apply(&deployment("web", 3));
    s.await_rollout(WEB);

    // A request that times out shows that the outage is real.
    sandbox.freeze_member("member-3").unwrap();
    assert!(s.members[2].try_kubectl("get --raw /version --request-timeout=1s").is_err());
    sandbox.thaw_member("member-3").unwrap();

    s.members[0].kubectl("delete secret --all --namespace federate-system");
    await_condition(&s, "member-1", "Ready", "CredentialRefused");
    // A failover would have been due within this time of the member going offline.
    std::thread::sleep(std::time::Duration::from_secs(8));
    s.assert_settled();
    assert!(!has_moved(&s) && s.hub.condition("clusters/member-1", "Failover").is_null());
    assert_eq!(s.split(WEB), [1, 1, 1]);
    s.federate(&format!("join member-1 --cluster-kubeconfig {}", sandbox.kubeconfig("member-1").display()))
        .unwrap();
    await_condition(&s, "member-1", "Ready", "Ready");
}

#[test]
fn losing_most_members_freezes_failover() {
    let sandbox = &pooled(3, FLAGS);
    let s = Scenario::new(sandbox, "partition");
    s.hub.apply(&deployment("web", 3));
    s.await_rollout(WEB);
    let lost = ["member-2", "member-3"];
    lost.iter().for_each(|member| sandbox.freeze_member(member).unwrap());
    lost.iter().for_each(|member| await_condition(&s, member, "Failover", "Frozen"));
    assert!(
        s.federate("drain member-3")
            .unwrap_err()
            .contains("Deployment partition/web (1, failover is frozen); pass --force")
    );
    s.assert_settled();
    assert!(!has_moved(&s));

    assert!(s.federate("drain member-3 --force").unwrap().contains("member-3 drained"));
    assert_eq!(s.record(WEB)["split"], json!({"member-1": 2, "member-2": 1}));
    lost.iter().for_each(|member| sandbox.thaw_member(member).unwrap());
    await_eq(|| s.split(WEB), [2, 1, 0]);
    s.await_rollout(WEB);
    s.assert_settled();
}

#[test]
fn a_drain_moves_what_may_move() {
    let sandbox = &pooled(2, FLAGS);
    let s = Scenario::new(sandbox, "drain");
    s.set_policy(&only("whole", json!({"replicas": {"mode": "Duplicated"}})));
    s.hub.apply(&list([deployment("web", 2), deployment("whole", 1)]));
    let db = stateful(&s);
    s.await_rollout(WEB);
    assert!(s.federate("cordon member-9").unwrap_err().contains("member-9 is not a member"));
    s.federate("cordon member-2").unwrap();
    s.hub.kubectl("scale deployment web --replicas=4");
    await_eq(|| s.split(WEB), [3, 1]);

    // With no room in member-1, the replica in member-2 keeps serving, also across a crash.
    s.await_rollout(WEB);
    s.members[0].kubectl("create quota none --hard=pods=0");
    s.members[0].await_field("resourcequotas/none", "/status/hard/pods", "0");
    let stuck = || s.federate("drain member-2 --timeout 5s").unwrap_err();
    await_text(
        stuck,
        "Deployment drain/web (1, waiting for replacements: member-1 has 3 of 4 available, and cannot make pods: ",
    );
    block_on(sandbox.kill_controller()).unwrap();
    block_on(sandbox.start_controller(FLAGS)).unwrap();
    s.assert_settled();
    assert_eq!(s.split(WEB), [4, 1]);

    s.members[0].kubectl("delete quota none");
    let refused = s.federate("drain member-2").unwrap_err();
    assert!(
        refused.contains("still runs Deployment drain/db (1, failover is Manual); pass --force"),
        "{refused}"
    );
    assert_eq!((s.split(WEB), s.split(db)), (vec![4, 0], vec![0, 1]));
    let done = s.federate("drain member-2 --force").unwrap();
    assert!(
        done.ends_with("member-2 drained\nStill running there: Deployment drain/whole (1, duplicated)\n"),
        "{done}"
    );
    assert_eq!((s.split(db), s.split("deployments/whole")), (vec![1, 0], vec![1, 1]));

    s.federate("uncordon member-2").unwrap();
    s.hub.kubectl("scale deployment web --replicas=6");
    await_eq(|| s.split(WEB), [4, 2]);
    s.assert_settled();
}

/// Each member has two nodes of 32 CPUs, so it has room for four of these replicas, or two with a node cordoned.
#[test]
fn unschedulable_replicas_move_and_are_tried_again() {
    let sandbox = &pooled(2, &["--unschedulable-after", "6s"]);
    let s = Scenario::new(sandbox, "capacity");
    let node = s.members[0].list("nodes")[0]["metadata"]["name"].as_str().unwrap().to_owned();
    s.members[0].kubectl(&format!("cordon {node}"));
    s.set_policy(&only("web", json!({"replicas": {"rebalance": true}})));
    let mut web = deployment("web", 6);
    web.pointer_mut(CONTAINER).unwrap()["resources"] = json!({"requests": {"cpu": "15"}});
    s.hub.apply(&web);
    await_text(|| s.members[0].get("pods").to_string(), "Unschedulable");
    await_eq(|| s.split(WEB), [2, 4]);
    s.await_rollout(WEB);
    s.await_event("Replicas move from member-1 (-1, full) to member-2 (+1).");
    let pods =
        || s.members[1].list("pods").iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let serving = pods();

    await_eq(|| s.record(WEB)["full"]["tries"].clone(), 1);
    await_eq(|| s.split(WEB), [2, 4]);
    assert_eq!(pods(), serving, "a try that fails costs no running pod");
    s.assert_settled();

    s.members[0].kubectl(&format!("uncordon {node}"));
    await_eq(|| s.split(WEB), [3, 3]);
    s.await_rollout(WEB);
    s.assert_settled();
}
