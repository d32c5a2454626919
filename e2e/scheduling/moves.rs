//! What cannot start in one member moves to another.

use serde_json::json;

use super::{WEB, await_unpropagated, divided, tiers};
use crate::{
    faults::restart_controller,
    support::{
        Scenario, await_eq,
        objects::{CONTAINER, deployment, job, object, placement, refusal},
        pool::pooled,
    },
};

const FLAGS: &[&str] = &["--unschedulable-after", "8s"];
const JOB: &str = "jobs/work";

#[test]
fn replicas_move_from_a_quota_a_refusal_and_a_member_with_no_ready_node() {
    let sandbox = &pooled(2, FLAGS);
    let s = Scenario::new(sandbox, "over-quota");
    s.await_copies(&s.ns());
    s.members[0].kubectl("create quota some --hard=pods=1");
    s.members[0].await_field("resourcequotas/some", "/status/hard/pods", "1");
    s.hub.apply(&deployment("web", 6));
    s.await_event("Replicas move from member-1 (-2, refused) to member-2 (+2).");
    await_eq(|| s.split(WEB), [1, 5]);
    s.await_rollout(WEB);

    let refused = Scenario::new(sandbox, "not-admitted");
    refused.await_copies(&refused.ns());
    refused.members[0].apply(&refusal("not-admitted", "deployments", &["CREATE"], "'not here'"));
    await_eq(
        || refused.members[0].try_kubectl("create deployment probe --image=app --dry-run=server").is_err(),
        true,
    );
    refused.hub.apply(&deployment("web", 2));
    await_eq(|| refused.split(WEB), [-1, 2]);
    await_unpropagated(&refused, WEB, "Refused");

    let whole = Scenario::new(sandbox, "counted-out");
    whole.block_pods(0);
    let scheduling = json!({"count": 1, "tiers": tiers(&[1])});
    whole
        .set_policy(&placement("web", json!({"replicas": {"mode": "Duplicated"}, "scheduling": scheduling})));
    whole.hub.apply(&deployment("web", 2));
    await_eq(|| whole.split(WEB), [-1, 2]);

    // The pods go on saying that they are ready, since nothing is left to say otherwise.
    let failed =
        json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
    let nodes = s.members[0].list("nodes");
    let set_conditions = |conditions: &dyn Fn(&serde_json::Value) -> serde_json::Value| {
        for node in &nodes {
            let mut status = node["status"].clone();
            status["conditions"] = conditions(node);
            s.members[0].set_status(
                &format!("/api/v1/nodes/{}", node["metadata"]["name"].as_str().unwrap()),
                &status,
            );
        }
    };
    set_conditions(&|_| failed.clone());
    restart_controller(sandbox, FLAGS);
    s.await_event("Replicas move from member-1 (-1, no ready node) to member-2 (+1).");
    await_eq(|| s.split(WEB), [0, 6]);
}

#[test]
fn replicas_follow_a_new_template_to_the_nodes_that_hold_it() {
    let sandbox = &pooled(2, FLAGS);
    let s = Scenario::new(sandbox, "outgrown");
    s.hub.apply(&deployment("web", 2));
    s.await_rollout(WEB);
    let selector = json!({"topology.kubernetes.io/zone": "region-1b"});
    s.hub.patch(WEB, &json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}}));
    await_eq(|| s.split(WEB), [0, 2]);
    s.await_rollout(WEB);
}

#[test]
fn a_part_of_a_job_that_cannot_start_moves_and_runs_once() {
    let sandbox = &pooled(2, FLAGS);
    let pods = |s: &Scenario<'_>| Vec::from_iter(s.members.iter().map(|member| member.list("pods").len()));
    let await_complete = |s: &Scenario<'_>, succeeded: u32| {
        await_eq(|| s.hub.condition(JOB, "Complete")["status"].clone(), "True");
        assert_eq!(s.hub.field(JOB, "/status/succeeded"), succeeded);
        await_eq(|| s.presence(JOB), [false, true]);
    };

    // Each of member-1's two nodes has 32 CPUs, and a pod of its own that takes most of them.
    let s = Scenario::new(sandbox, "no-room");
    s.await_copies(&s.ns());
    let requests = json!({"requests": {"cpu": "30"}});
    for name in ["a", "b"] {
        let spec = json!({"containers": [{"name": "app", "image": "app", "resources": requests}]});
        s.members[0].apply(&object("v1", "Pod", name, json!({"spec": spec})));
        s.members[0].await_field(&format!("pods/{name}"), "/status/phase", "Running");
    }
    s.set_policy(&divided(json!({"tiers": tiers(&[1])})));
    let mut work = job("work", "app", json!({"completions": 2}));
    work.pointer_mut(CONTAINER).unwrap()["resources"] = requests;
    s.hub.apply(&work);
    s.await_event("Its part in member-1 could not start, and moves to member-2.");
    await_complete(&s, 2);
    assert_eq!(pods(&s), [2, 2]);
    s.members[0].kubectl("delete pods a b");

    // The only other member has a part of its own, which must end first.
    let s = Scenario::new(sandbox, "no-quota");
    s.block_pods(0);
    s.hub.apply(&job("work", "app", json!({"parallelism": 2, "completions": 4})));
    await_complete(&s, 4);
    assert_eq!(s.record(JOB)["runs"]["member-2"]["earlier"], 2);
    await_eq(|| pods(&s), [0, 2]);
    s.assert_settled();
}
