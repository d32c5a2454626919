//! The planner calls the steps of Namespaces, CRDs, Deployments and CronJobs, and of no other kind in their place.

use super::*;
use crate::kinds::{ConfigMap, Definition, special};

/// A new object of a cluster-scoped kind.
fn cluster_scoped(kind: &'static dyn Kind, object: Value) -> Snapshot {
    let object = Some(hub_object(kind, "", "shop", object));
    Snapshot { key: kind.resource().key("", "shop"), kind, object, namespace: None, ..new_workload(0) }
}

#[test]
fn an_unplaced_namespace_follows_contents_with_a_policy_and_a_crd_follows_all_instances() {
    let content = |member: &str, policy: Option<&str>| {
        let record = json!({"v": 1, "mode": "duplicated", "members": [member], "policy": policy});
        let metadata = json!({"annotations": {keys::PLACEMENT: record.to_string()}});
        hub_object(&ConfigMap, "shop", member, json!({"metadata": metadata}))
    };
    for (kind, members) in [(&Namespace as &dyn Kind, json!(["a"])), (&Definition, json!(["a", "b"]))] {
        let mut snapshot = cluster_scoped(kind, json!({}));
        snapshot.settings.default_placement = federate_api::DefaultPlacement::None;
        snapshot.neighbours = vec![content("a", Some("Placement/web")), content("b", None)];
        assert_eq!(json!(snapshot.claim().members), members);
    }
}

#[test]
fn a_conflict_blocks_a_member_for_any_kind_and_is_no_event_for_a_namespace() {
    for (kind, events) in [(&Namespace as &dyn Kind, 0), (&Definition, 1)] {
        let mut snapshot = cluster_scoped(kind, json!({}));
        snapshot.claim();
        let intent = plan(&snapshot).actions[0].intent();
        let outcome = Outcome::Failed(Problem::conflict(false));
        snapshot.members[0].activity.last = Some(Arc::new(Attempt { intent, outcome }));
        let plan = plan(&snapshot);
        assert_eq!((plan.blocked.len(), plan.events.len()), (1, events));
    }
}

#[test]
fn a_deleted_namespace_waits_for_the_hub_to_empty_it_and_then_30_s_before_it_warns() {
    let deleted = |seconds: i64, spec_finalizers: Value| {
        let metadata =
            json!({"deletionTimestamp": at(100 - seconds), "finalizers": [keys::MEMBERS_FINALIZER]});
        plan(&cluster_scoped(
            &Namespace,
            json!({"metadata": metadata, "spec": {"finalizers": spec_finalizers}}),
        ))
    };
    assert_eq!(deleted(60, json!(["kubernetes"])), Plan::default());
    let [early, late] = [30, 31].map(|seconds| deleted(seconds, json!([])));
    assert_eq!((early.actions.len(), early.events.len(), late.events.len()), (3, 0, 1));
}

#[test]
fn a_deployments_revision_is_stored_shown_when_complete_and_dropped_when_orphaned() {
    let mut snapshot = running([1, 1, 1]);
    assert_eq!(plan(&snapshot).revision, Some(RevisionWrite::Store { number: 1, over: None }));

    snapshot.edit(|object| object.revision.as_mut().unwrap().number = Some(1));
    let revision = snapshot.object.as_ref().unwrap().revision().unwrap();
    let key = revision.key(&snapshot.key);
    let mut stored = crate::model::StoredRevision {
        template: Digest::default(),
        of: snapshot.key.clone(),
        uid: "stored".into(),
        version: 5,
        generation: 4,
        owner_uid: Some("hub".into()),
        number: 1,
        user_annotations: revision.user_annotations,
        replicas: 3,
        shown_status: (0, 0),
    };
    snapshot.revisions = vec![(key.clone(), Arc::new(stored.clone()))];
    let show = RevisionWrite::Show { key: key.clone(), version: 5, observed: 4, ready: 3 };
    assert_eq!(plan(&snapshot).revision, Some(show));
    snapshot.run(0, 1, 0);
    assert_eq!(plan(&snapshot).revision, None);

    stored.owner_uid = None;
    (snapshot.object, snapshot.revisions) = (None, vec![(key.clone(), Arc::new(stored))]);
    assert_eq!(plan(&snapshot).revision, Some(RevisionWrite::Drop { key, uid: "stored".into() }));
}

#[test]
fn a_cron_job_that_no_member_can_take_says_so() {
    let mut snapshot = new_workload(0).holding(special("batch", "CronJob").unwrap(), json!({}));
    snapshot.edit(|object| object.version = 0);
    (0..3).for_each(|member| snapshot.cluster_info(member).cordoned = true);
    snapshot.claim();
    let reasons = Vec::from_iter(plan(&snapshot).events.into_iter().map(|event| event.reason));
    assert_eq!(reasons, ["Unplaced"]);
}
