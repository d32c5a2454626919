//! The changes of scheduling that wait for approval.

use federate_api::{ClusterStatus, Mode, Resource, keys::REGION};

use super::*;
use crate::{kinds::Discovered, policy::observed};

#[test]
fn a_custom_resource_that_has_run_whole_under_its_policy_is_divided_only_with_approval() {
    const DATABASE: &Resource = &Resource::new("db.example", "v1", "Database", "databases");
    let version = json!({"subresources": {"scale": {"specReplicasPath": ".spec.instances"}}});
    let kind = Discovered::custom(DATABASE, true, &version).rules().unwrap();
    let mut snapshot = new_workload(0).holding(kind, json!({"spec": {"instances": 3}}));
    let policy = |mode: &str| json!({"resources": [{"kind": "Database"}], "replicas": {"mode": mode}});
    snapshot.set_policy(policy("Duplicated"));
    snapshot.claim();
    (0..3).for_each(|member| snapshot.run(member, 3, 3));

    snapshot.set_policy(policy("Divided"));
    assert_eq!((snapshot.claim().mode, actions(&snapshot)), (Mode::Duplicated, vec!["NoOp".to_owned(); 3]));
    assert_eq!(plan(&snapshot).events[0].reason, "Held");
    snapshot.edit(|object| object.approved = Some([String::new()].into()));
    assert_eq!(snapshot.claim_split(), [1, 1, 1]);
}

#[test]
fn a_copy_that_a_changed_region_would_remove_waits_for_approval() {
    let set_regions = |snapshot: &mut Snapshot, member: usize, regions: &[&str]| {
        let mut status = ClusterStatus { version: Some("v1".into()), ..ClusterStatus::default() };
        for region in regions {
            status.region = Some((*region).to_owned());
            status.observed_labels = observed::history(&status);
        }
        let cluster_info = snapshot.cluster_info(member);
        (cluster_info.labels, cluster_info.history) =
            (Some(observed::labels(&status)), status.observed_labels);
    };
    let spec = json!({"replicas": 1, "template": {"spec": {"containers": [{}]}}});
    let mut snapshot = new_workload(0).holding(&Deployment, json!({"spec": spec}));
    ["eu", "us", "us"]
        .into_iter()
        .enumerate()
        .for_each(|(member, region)| set_regions(&mut snapshot, member, &[region]));
    let scheduling = json!({"count": 2, "spread": [{"topologyKey": REGION}], "tiers": [{"names": ["b"]}]});
    snapshot.set_policy(json!({"replicas": {"mode": "Duplicated"}, "scheduling": scheduling}));
    let before = snapshot.claim().members;
    assert_eq!(json!(before), json!(["a", "b"]));

    set_regions(&mut snapshot, 1, &["us", "eu"]);
    let record = snapshot.claim();
    assert_eq!((record.members, json!(record.held)), (before, json!(["a"])));
}

#[test]
fn a_counted_stateful_set_is_not_started_again_because_its_member_is_unjoined() {
    let spec = json!({"replicas": 1, "template": {"spec": {"containers": [{}]}}});
    let kind = crate::kinds::special("apps", "StatefulSet").unwrap();
    let mut snapshot = new_workload(0).holding(kind, json!({"spec": spec}));
    let mut policy = json!({"replicas": {"mode": "Duplicated"}, "scheduling": {"count": 1, "tiers": [{"names": ["c"]}, {"names": ["a"]}]}});
    snapshot.set_policy(policy.clone());
    assert_eq!(json!(snapshot.claim().members), json!(["c"]));
    snapshot.members.pop();
    assert_eq!(json!(snapshot.claim().members), json!(["c"]));
    policy["failover"] = "Auto".into();
    snapshot.set_policy(policy);
    assert_eq!(json!(snapshot.claim().members), json!(["a"]));
}
