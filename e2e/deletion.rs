//! What a deletion on the hub does to the copies.

use serde_json::json;

use crate::support::{
    Scenario, await_eq, await_text,
    objects::{config_map, deployment, secret, service, volume_claim, workload},
    sandbox::shared,
};

const APP: [&str; 4] = ["deployments/app", "services/app", "configmaps/app", "secrets/app"];

fn install(s: &Scenario<'_>) {
    let items = [deployment("app", 3), service("app", json!({})), config_map("app", ""), secret("app", "")];
    s.hub.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
    APP.iter().for_each(|object| s.await_copies(object));
}

#[track_caller]
fn assert_deleted(s: &Scenario<'_>, objects: &[&str]) {
    for (member, object) in
        s.members.iter().flat_map(|member| objects.iter().map(move |object| (member, object)))
    {
        assert!(!member.has(object), "{object} is still in {}", member.name);
    }
}

#[track_caller]
fn assert_released(s: &Scenario<'_>, objects: &[&str]) {
    for (member, object) in
        s.members.iter().flat_map(|member| objects.iter().map(move |object| (member, object)))
    {
        assert!(member.has(object) && !member.is_managed(object), "{object} in {}", member.name);
    }
}

#[test]
fn a_cascade_empties_the_members_before_the_hub_object_goes() {
    let s = Scenario::shared("cascade");
    for cascade in ["background", "foreground"] {
        install(&s);
        s.hub.kubectl(&format!("delete --cascade={cascade} {}", APP.join(" ")));
        assert_deleted(&s, &APP);
    }
    s.assert_settled();
}

#[test]
fn an_orphaning_or_plain_delete_releases_the_copies() {
    let s = Scenario::shared("orphan");
    install(&s);
    s.hub.kubectl(&format!("delete --cascade=orphan {}", APP[2]));
    for object in [APP[0], APP[1], APP[3]] {
        s.hub.delete_without_options(object);
        s.hub.await_gone(object);
    }
    s.assert_settled();
    assert_released(&s, &APP);
}

#[test]
fn a_waiting_deletion_names_the_member_and_can_change_its_mind() {
    let s = Scenario::shared("second-thoughts");
    s.hub.apply(&config_map("app", ""));
    s.await_copies(APP[2]);
    s.members[1].apply(&crate::support::objects::refusal(
        "second-thoughts",
        "configmaps",
        &["DELETE"],
        "'keep it'",
    ));
    await_eq(|| s.members[1].try_kubectl("delete configmap app --dry-run=server").is_err(), true);

    s.hub.kubectl("delete configmap app --wait=false");
    await_text(|| s.hub.kubectl("describe configmap app"), "The deletion waits for member-2.");
    s.hub.kubectl("delete configmap app --cascade=orphan");
    assert!(s.members[1].has(APP[2]) && !s.members[1].is_managed(APP[2]));
    s.assert_settled();
}

#[test]
fn an_owned_object_is_deleted_with_its_owner() {
    let s = Scenario::shared("owned");
    s.hub.apply(&config_map("owner", ""));
    let mut owned = secret("owned", "");
    let uid = s.hub.field("configmaps/owner", "/metadata/uid");
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}]);
    s.hub.apply(&owned);
    s.await_copies("secrets/owned");
    assert_eq!(s.hub.field("secrets/owned", "/metadata/finalizers"), json!(["federate.dev/members"]));

    s.hub.kubectl("delete configmap owner");
    s.hub.await_gone("secrets/owned");
    assert_deleted(&s, &["secrets/owned", "configmaps/owner"]);
    s.assert_settled();
}

#[test]
fn a_namespace_goes_everywhere_unless_it_is_not_only_ours() {
    let s = Scenario::unborn(shared(), "whole");
    s.members[0].kubectl("create namespace whole");
    s.members[0].apply(&config_map("local", ""));
    s.create_namespace(&json!({}));
    install(&s);
    s.await_rollout(APP[0]);
    s.hub.apply(&workload("DaemonSet", "agent", 0));
    s.await_copies("daemonsets/agent");
    s.members[1].apply(&volume_claim("data"));
    assert!(!s.members[0].is_managed(&s.ns()));
    s.assert_settled();

    s.hub.kubectl("delete namespace whole");
    assert_deleted(&s, &["daemonsets/agent"]);
    assert_deleted(&s, &APP);
    assert_eq!(s.across(&s.ns(), "/status/phase"), [json!("Active"), json!("Active"), json!(null)]);
    assert!(s.members[0].has("configmaps/local") && s.members[1].has("persistentvolumeclaims/data"));
    assert!(!s.members[1].is_managed(&s.ns()));
    let events = || s.hub.kubectl("get events --namespace default");
    await_text(events, "member-2 keeps this namespace, because it holds PersistentVolumeClaim whole/data");
    s.assert_settled();
}

#[test]
fn an_orphaned_namespace_releases_its_contents() {
    let s = Scenario::shared("whole-orphan");
    install(&s);
    s.hub.kubectl("delete namespace whole-orphan --cascade=orphan");
    s.assert_settled();
    assert_released(&s, &APP);
    assert_released(&s, &[&s.ns()]);
}
