//! Leader election. How long each handover takes is in the benchmark.

use hickory_proto::rr::RecordType;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    status::{states, status},
    support::{
        Scenario, await_eq, await_text, block_on,
        lookup::ask,
        metrics::{alerts, assert_all_are_served},
        objects::{config_map, deployment, list, service},
        pool::disposable,
        process::Replica,
    },
};

/// Shows that some controller works, and that no copy but this one has been written since `before`.
#[track_caller]
fn assert_keeps_working(s: &Scenario<'_>, name: &str, before: &mut usize) {
    s.hub.apply(&config_map(name, "x"));
    s.await_copies(&format!("configmaps/{name}"));
    s.assert_settled();
    let writes = s.writes_to(&s.members[0]);
    assert_eq!(Vec::from_iter(writes[*before..].iter().map(|write| write.name.as_str())), [name]);
    *before = writes.len();
}

#[test]
fn one_of_two_controllers_leads_and_the_other_takes_over() {
    let sandbox = &disposable(1, &[]);
    let s = Scenario::new(sandbox, "elected");
    let lease =
        || s.hub.field("/apis/coordination.k8s.io/v1/namespaces/federate-system/leases/federate", "/spec");
    s.hub.apply(&list([deployment("web", 2), service("web", json!({"type": "LoadBalancer"}))]));
    s.await_rollout("deployments/web");
    s.assert_settled();
    let mut writes = s.writes_to(&s.members[0]).len();

    // The standby answers DNS and writes nothing.
    let second = Replica::start(&s, "");
    let name = block_on(sandbox.dns_name("web", "elected")).unwrap();
    let address =
        s.members[0].field("services/web", "/status/loadBalancer/ingress/0/ip").as_str().unwrap().to_owned();
    await_eq(|| ask(second.dns, &name, RecordType::A), Some(vec![address]));
    assert_keeps_working(&s, "beside", &mut writes);
    let metrics = second.await_metric("federate_leader 0");
    assert!(
        metrics.contains(r#"federate_member_writes_total{member="member-1",result="ok"} 0"#),
        "{metrics}"
    );

    // SIGTERM frees the Lease, so nobody waits for it to expire.
    let first = lease()["holderIdentity"].clone();
    sandbox.signal_controller(Signal::TERM);
    await_eq(|| sandbox.controller_pid(), None);
    assert_ne!(lease()["holderIdentity"], first);
    second.await_metric("federate_leader 1");
    assert_keeps_working(&s, "after-stop", &mut writes);
    second.await_metric("federate_propagation_seconds_count 1");

    // A leader that was frozen past its Lease wakes up as a standby.
    let third = Replica::start(&s, "");
    second.process.signal(Signal::STOP);
    s.members[0].kubectl("delete configmap beside");
    assert_keeps_working_after_freeze(&s, &second, &third, &mut writes);

    drop(third);
    second.await_metric("federate_leader 1");
    assert_keeps_working(&s, "after-crash", &mut writes);
    let metrics = second.await_metric("federate_hub_synced 1");
    assert_all_are_served(alerts().0, &metrics);
    assert_all_are_served(include_str!("../../deploy/dashboard.json"), &metrics);
    let log = second.process.log();
    let messages: Vec<_> =
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["message"].clone()).collect();
    assert_eq!(messages.iter().filter(|message| *message == "leading").count(), 2, "{log}");

    drop(second);
    s.members[0].kubectl("delete configmap beside");
    let text = await_text(|| status(&s, "").1, "No controller is running");
    assert!(status(&s, "").0 == 3 && states(&s, "").contains(&"beside: OutOfSync".to_owned()), "{text}");
}

fn assert_keeps_working_after_freeze(s: &Scenario<'_>, frozen: &Replica, next: &Replica, writes: &mut usize) {
    next.await_metric("federate_leader 1");
    s.await_copies("configmaps/beside");
    *writes += 1;
    frozen.process.signal(Signal::CONT);
    frozen.await_metric("federate_leader 0");
    assert_keeps_working(s, "after-freeze", writes);
    frozen.await_metric(r#"federate_member_writes_total{member="member-1",result="ok"} 1"#);
}
