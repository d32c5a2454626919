//! Limits that hold for the fleet: a ResourceQuota, and an autoscaler's maximum.

use serde_json::json;

use super::{WEB, await_unpropagated};
use crate::support::{
    Scenario, await_eq,
    objects::{CONTAINER, autoscaler, deployment, job, list, object, placement, service},
};

const QUOTA: &str = "resourcequotas/cap";
const HPA: &str = "horizontalpodautoscalers/web";

fn total(s: &Scenario<'_>, workload: &str) -> i64 {
    s.split(workload).iter().map(|replicas| replicas.max(&0)).sum()
}

#[test]
fn a_quota_holds_for_the_fleet_and_evicts_nothing() {
    let s = Scenario::shared("fleet-quota");
    let set_quota = |cpus: u32| {
        let hard = json!({"requests.cpu": cpus.to_string(), "requests.memory": "100Gi", "count/deployments.apps": "9"});
        s.hub.apply(&object("v1", "ResourceQuota", "cap", json!({"spec": {"hard": hard}})));
        s.await_everywhere(QUOTA, "/status/hard/requests.cpu", cpus.to_string());
    };
    let sized = |mut workload: serde_json::Value| {
        workload.pointer_mut(CONTAINER).unwrap()["resources"] =
            json!({"requests": {"cpu": "1", "memory": "512Mi"}});
        workload
    };
    set_quota(5);
    s.set_policy(&placement(
        "agent",
        json!({"resources": [{"name": "agent"}], "replicas": {"mode": "Duplicated"}}),
    ));
    s.hub.apply(&sized(deployment("agent", 1)));
    s.await_rollout("deployments/agent");
    s.hub.apply(&sized(deployment("web", 9)));
    assert_eq!(
        await_unpropagated(&s, WEB, "Unplaced"),
        "No member may take 5 of its replicas: the fleet would exceed the ResourceQuota cap, which limits requests.cpu to 5."
    );
    let used = json!({"requests.cpu": "5", "requests.memory": "2560Mi", "count/deployments.apps": "2"});
    s.hub.await_field(QUOTA, "/status/used", used);
    s.hub.apply(&sized(job("work", "app", json!({}))));
    assert!(await_unpropagated(&s, "jobs/work", "Unplaced").contains("the ResourceQuota cap"));

    set_quota(2);
    s.hub.await_field(QUOTA, "/status/hard/requests.cpu", "2");
    s.assert_settled();
    assert_eq!((total(&s, WEB), s.presence("jobs/work")), (4, vec![false; 3]));
    set_quota(11);
    await_eq(|| total(&s, WEB), 9);
    s.hub.await_field("jobs/work", "/status/succeeded", 1);
}

#[test]
fn a_quota_keeps_an_application_together_and_holds_back_a_job_that_is_resumed() {
    let s = Scenario::shared("small-quota");
    s.hub.kubectl("create quota cap --hard=pods=4");
    s.await_everywhere(QUOTA, "/status/hard/pods", "4");
    s.hub.apply(&job("work", "app", json!({"suspend": true})));
    s.hub.apply(&list([service("web", json!({})), service("api", json!({})), deployment("web", 3)]));
    await_eq(|| s.split(WEB), [1; 3]);
    s.hub.apply(&deployment("api", 3));
    let together = || {
        let mut pods = Vec::from_iter(s.split(WEB).into_iter().zip(s.split("deployments/api")));
        pods.sort_unstable();
        pods
    };
    await_eq(together, [(0, 0), (0, 0), (3, 1)]);

    s.hub.patch("jobs/work", &json!({"spec": {"suspend": false}}));
    assert!(await_unpropagated(&s, "jobs/work", "Unplaced").contains("the ResourceQuota cap"));
    assert_eq!(s.hub.field("jobs/work", "/status/succeeded"), serde_json::Value::Null);
    s.hub.kubectl("delete quota cap");
    s.hub.await_field("jobs/work", "/status/succeeded", 1);
    await_eq(together, [(1, 1); 3]);
}

/// With no metrics, a member's autoscaler leaves its desired count and the condition `ScalingLimited` as they are set here.
#[test]
fn an_autoscaler_at_its_share_gets_what_others_leave_and_gives_it_back() {
    let s = Scenario::shared("lent");
    s.hub.apply(&list([deployment("web", 3), autoscaler("web", 3, 12)]));
    s.await_everywhere(HPA, "/spec/maxReplicas", 4);
    let report = |member: usize, desired: u32, is_limited: bool| {
        let (status, reason) =
            if is_limited { ("True", "TooManyReplicas") } else { ("False", "DesiredWithinRange") };
        let conditions = json!([{"type": "ScalingLimited", "status": status, "reason": reason}]);
        s.members[member].set_status(HPA, &json!({"desiredReplicas": desired, "conditions": conditions}));
    };
    let maximums =
        || Vec::from_iter(s.across(HPA, "/spec/maxReplicas").iter().map(|max| max.as_u64().unwrap()));
    report(0, 4, true);
    await_eq(maximums, [8, 2, 2]);
    report(0, 8, true);
    await_eq(maximums, [10, 1, 1]);
    report(0, 10, true);
    s.assert_settled();
    report(1, 1, true);
    await_eq(maximums, [7, 4, 1]);

    report(0, 2, false);
    report(1, 1, false);
    s.hub.kubectl("create quota cap --hard=pods=6");
    await_eq(|| maximums().iter().sum::<u64>(), 6);
    s.hub.kubectl("delete quota cap");
    await_eq(|| maximums().iter().sum::<u64>(), 12);
}
