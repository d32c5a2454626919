//! Revisions on the hub, and staged rollouts.

mod budgets;
mod releases;

use serde_json::{Value, json};

use crate::support::{
    Scenario, await_eq, await_text,
    objects::{CONTAINER, IMAGE, deployment, placement, refusal, workload},
    sandbox::shared,
};

const WEB: &str = "deployments/web";
const RELEASE: &str = "/status/releases/0";
const REVISION: &str = "/metadata/annotations/deployment.kubernetes.io~1revision";

fn history(s: &Scenario<'_>) -> Vec<String> {
    let printed = s.hub.kubectl("rollout history deployment/web");
    printed
        .lines()
        .skip(2)
        .filter(|line| !line.is_empty())
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

/// A running Deployment whose rollouts go to one member at a time, and fail fast.
pub fn staged(s: &Scenario<'_>, replicas: u32) {
    s.set_policy(&placement("careful", json!({"rollout": {"maxClusters": 1}})));
    let mut web = deployment("web", replicas);
    web["spec"]["progressDeadlineSeconds"] = 8.into();
    s.hub.apply(&web);
    s.await_rollout_past_any_deadline(WEB);
    await_eq(|| s.hub.field("placements/careful", RELEASE)["phase"].clone(), "Complete");
}

#[test]
fn history_undo_and_restart_work_on_the_hub() {
    let s = Scenario::shared("revisions");
    let mut web = deployment("web", 3);
    web["spec"]["revisionHistoryLimit"] = 2.into();
    web["metadata"]["annotations"] = json!({"kubernetes.io/change-cause": "first"});
    web.pointer_mut(CONTAINER).unwrap()["env"] =
        json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    s.hub.apply(&web);
    s.await_rollout(WEB);
    s.hub.kubectl("set image deployment/web app=app:2");
    s.hub.kubectl("annotate deployment web --overwrite kubernetes.io/change-cause=second");
    s.await_rollout(WEB);
    assert_eq!(history(&s), ["1 first", "2 second"]);

    let record = s.record(WEB);
    s.hub.kubectl("rollout undo deployment/web");
    assert_eq!(s.record(WEB), record);
    s.await_rollout(WEB);
    assert_eq!(
        (history(&s), s.hub.field(WEB, REVISION)),
        (vec!["2 second".into(), "3 first".into()], json!("3"))
    );
    assert_eq!(s.across(WEB, IMAGE), ["app:1"; 3]);

    let of_revisions =
        || s.writes_to(&s.hub).iter().filter(|w| w.resource == "replicasets" && w.code < 400).count();
    for _ in 0..2 {
        let (before, restarted) = (of_revisions(), s.hub.field(WEB, "/spec/template/metadata"));
        // A restart is stamped to the second, and kubectl refuses a second one within it.
        await_eq(|| s.hub.try_kubectl("rollout restart deployment/web").is_ok(), true);
        s.await_rollout(WEB);
        assert_ne!(s.members[0].field(WEB, "/spec/template/metadata"), restarted);
        s.assert_settled();
        assert!((4..=5).contains(&(of_revisions() - before)), "{:#?}", s.writes_to(&s.hub));
    }
    assert_eq!(history(&s), ["3 first", "4 first", "5 first"]);
    assert!(
        s.members[0]
            .list("replicasets")
            .iter()
            .all(|set| set["metadata"]["ownerReferences"][0]["name"] == "web")
    );
    assert!(s.hub.list("replicasets").iter().all(|set| set["metadata"]["finalizers"].is_null()));

    s.hub.kubectl("delete deployment web --cascade=orphan");
    await_eq(|| s.hub.list("replicasets"), Vec::<Value>::new());
}

#[test]
fn a_bad_image_breaks_one_member_and_undo_repairs_it() {
    let s = Scenario::duplicated(shared(), "staged");
    staged(&s, 2);
    s.hub.kubectl("set image deployment/web app=broken");
    let failure = s.hub.try_kubectl("rollout status deployment/web --timeout=90s").unwrap_err();
    assert!(failure.contains("exceeded its progress deadline"), "{failure}");
    assert_eq!(s.hub.condition(WEB, "Progressing")["message"], "The rollout timed out in member-1.");
    assert_eq!(s.hub.condition(WEB, "Propagated")["reason"], "Staged");

    s.hub.kubectl("scale deployment web --replicas=0");
    await_eq(|| s.split(WEB), [0; 3]);
    s.assert_settled();
    s.hub.kubectl("scale deployment web --replicas=3");
    await_eq(|| s.split(WEB), [3; 3]);
    await_eq(|| s.across(WEB, "/status/availableReplicas")[1..].to_vec(), [3; 2]);
    s.assert_settled();
    assert_eq!(s.across(WEB, IMAGE), ["broken", "app:1", "app:1"]);

    s.hub.kubectl("rollout undo deployment/web");
    s.await_rollout_past_any_deadline(WEB);
    assert_eq!(s.across(WEB, IMAGE), ["app:1"; 3]);
    assert_eq!(s.across(WEB, REVISION)[1..], ["1", "1"], "the others never had it");
    s.assert_settled();
}

#[test]
fn a_good_image_moves_on_only_as_members_become_ready() {
    let s = Scenario::shared("staged-good");
    staged(&s, 3);
    s.block_pods(1);
    s.hub.kubectl("set image deployment/web app=app:2");
    await_text(|| s.hub.field("placements/careful", RELEASE)["message"].to_string(), "member-2");
    await_text(|| s.hub.condition(WEB, "ReplicaFailure")["message"].to_string(), "member-2");
    assert_eq!(s.across(WEB, IMAGE), ["app:2", "app:2", "app:1"]);
    assert_eq!(s.members[0].field(WEB, "/status/replicas"), 1);

    s.members[1].kubectl("delete quota none");
    s.await_rollout_past_any_deadline(WEB);
    assert_eq!(s.across(WEB, IMAGE), ["app:2"; 3]);
    await_eq(|| s.hub.field("placements/careful", RELEASE)["phase"].clone(), "Complete");
    s.assert_settled();
}

#[test]
fn a_rollout_that_a_member_refuses_fails_at_the_deadline_too() {
    let s = Scenario::shared("refused-rollout");
    s.await_copies(&s.ns());
    s.members[2].apply(&refusal("refused-rollout", "deployments", &["CREATE"], "'not here'"));
    await_eq(
        || s.members[2].try_kubectl("create deployment probe --image=app --dry-run=server").is_err(),
        true,
    );
    s.set_default_placement("duplicated");
    let mut web = deployment("web", 1);
    web["spec"]["progressDeadlineSeconds"] = 2.into();
    s.hub.apply(&web);
    await_text(|| s.hub.condition(WEB, "Progressing")["message"].to_string(), "member-3");
    let failure = s.hub.try_kubectl("rollout status deployment/web --timeout=90s").unwrap_err();
    assert!(failure.contains("exceeded its progress deadline"), "{failure}");
}

#[test]
fn history_and_undo_work_for_stateful_sets_and_daemon_sets() {
    let s = Scenario::duplicated(shared(), "controller-revisions");
    for (kind, object) in [("StatefulSet", "statefulsets/db"), ("DaemonSet", "daemonsets/db")] {
        let mut set = workload(kind, "db", 1);
        set["metadata"]["annotations"] = json!({"kubernetes.io/change-cause": kind});
        s.hub.apply(&set);
        s.await_rollout(object);
        s.hub.kubectl(&format!("set image {object} app=app:2"));
        s.await_rollout(object);
        let history = s.hub.kubectl(&format!("rollout history {object}"));
        assert_eq!(Vec::from_iter(history.split_whitespace().skip(3)), ["1", kind, "2", kind]);
        assert!(s.hub.kubectl(&format!("rollout history {object} --revision=1")).contains("app:1"));
        s.hub.kubectl(&format!("rollout undo {object}"));
        s.await_rollout(object);
        assert_eq!(s.across(object, IMAGE), ["app:1"; 3]);
    }
    s.assert_settled();
}
