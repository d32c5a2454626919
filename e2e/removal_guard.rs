//! Mistakes in policies and labels remove nothing until someone approves.

use serde_json::json;

use crate::support::{
    Scenario, await_eq, await_text,
    objects::{cluster_placement, config_map, deployment, list, on, placement, widgets},
};

const WEB: &str = "deployments/web";

/// How many of our ConfigMaps each member has.
fn counts(s: &Scenario<'_>) -> Vec<usize> {
    s.members
        .iter()
        .map(|member| member.list("configmaps?labelSelector=federate.dev/managed-by").len())
        .collect()
}

#[test]
fn a_deleted_or_mistyped_policy_freezes_the_placement() {
    let s = Scenario::shared("frozen");
    s.set_policy(&placement("web", on(&[2])));
    s.hub.apply(&deployment("web", 2));
    s.await_rollout(WEB);
    let before = s.writes().split_off(1);

    s.hub.apply(&placement("web", json!({"clusters": {"labelSelector": {"matchLabels": {"teir": "prod"}}}})));
    s.await_event("It keeps its last placement: its policy (Placement/web) selects no member.");
    await_eq(|| s.hub.condition("placements/web", "Applied")["reason"].clone(), "NoMembers");

    s.hub.kubectl("delete placement web");
    await_eq(|| s.hub.condition(WEB, "Propagated")["reason"].clone(), "PolicyLost");
    s.hub.try_kubectl_with("replace -f -", &deployment("web", 2).to_string()).unwrap();
    s.assert_settled();
    s.hub.apply(&placement("renamed", on(&[2])));
    await_eq(|| s.hub.condition(WEB, "Propagated")["reason"].clone(), "InSync");
    s.assert_settled();
    assert_eq!(s.writes().split_off(1), before);

    s.hub.kubectl("delete placement renamed");
    await_eq(|| s.hub.condition(WEB, "Propagated")["reason"].clone(), "PolicyLost");
    let approved = s.federate("approve placement/renamed -n frozen").unwrap();
    assert_eq!(approved, "approved: hand Deployment frozen/web to its Namespace's default\n");
    await_eq(|| s.split(WEB), [0, 2, 0]);
    s.assert_settled();
}

#[test]
fn a_policy_edit_that_removes_more_than_20_copies_is_held() {
    let s = Scenario::shared("held");
    s.hub.apply(&list((0..20).map(|n| config_map(&format!("c{n}"), ""))));
    await_eq(|| counts(&s), [20, 20, 20]);
    s.hub.apply(&placement("all", on(&[1, 2])));
    await_eq(|| counts(&s), [20, 20, 0]);

    s.hub.apply(&config_map("one-more", "old"));
    await_eq(|| counts(&s), [21, 21, 0]);
    s.hub.apply(&placement("all", on(&[1, 3])));
    s.hub.await_field("placements/all", "/status/held/count", 21);
    s.await_event("its removal from member-2 waits for `federate approve`");
    s.hub.apply(&config_map("one-more", "new"));
    s.members[1].await_field("configmaps/one-more", "/data/key", "new");
    s.assert_settled();
    assert_eq!(counts(&s), [21, 21, 0]);

    let listing = s.federate("approve").unwrap();
    assert!(
        listing.contains(
            "`federate approve placement/all -n held` would:\n  remove ConfigMap held/c0 from member-2\n"
        ),
        "{listing}"
    );
    assert!(s.federate("approve placement/other -n held").unwrap_err().contains("nothing is held"));
    s.federate("approve placement/all -n held").unwrap();
    await_eq(|| counts(&s), [21, 0, 21]);
    await_eq(|| s.hub.condition("placements/all", "Applied")["reason"].clone(), "Applied");

    s.hub.apply(&placement("all", on(&[1])));
    s.hub.await_field("placements/all", "/status/held/count", 21);
    s.hub.apply(&placement("all", on(&[1, 3])));
    await_eq(|| s.hub.condition("placements/all", "Applied")["reason"].clone(), "Applied");
    s.assert_settled();
    assert_eq!(counts(&s), [21, 0, 21]);
}

#[test]
fn a_label_edit_is_counted_across_policies() {
    let s = Scenario::shared("relabel");
    s.hub.kubectl("label cluster member-1 member-3 relabel=yes");
    s.hub.await_field("clusters/member-3", "/status/settledLabels/relabel", "yes");
    for team in ["a", "b"] {
        let spec = json!({
            "resources": [{"labelSelector": {"matchLabels": {"team": team}}}],
            "clusters": {"labelSelector": {"matchLabels": {"relabel": "yes"}}},
        });
        s.set_policy(&placement(team, spec));
        s.hub.apply(&list((0..11).map(|n| {
            let mut map = config_map(&format!("{team}{n}"), "");
            map["metadata"]["labels"] = json!({"team": team});
            map
        })));
    }
    await_eq(|| counts(&s), [22, 0, 22]);

    s.hub.kubectl("label cluster member-3 relabel-");
    await_text(
        || s.hub.field("clusters/member-3", "/status/held/examples").to_string(),
        "ConfigMap relabel/",
    );
    // The Cluster's status does not wait for the objects to be planned, and they queue behind all that the hub has.
    await_eq(|| s.hub.list("events").iter().filter(|event| event["reason"] == "Held").count(), 22);
    s.assert_settled();
    assert_eq!(counts(&s), [22, 0, 22]);
    assert!(s.federate("approve").unwrap().contains("`federate approve cluster/member-3` would:"));

    // The cluster's scope would release other tests' holds too.
    s.federate("approve placement/a -n relabel").unwrap();
    await_eq(|| counts(&s), [22, 0, 11]);
    s.assert_settled();
    assert_eq!(counts(&s), [22, 0, 11], "approving some released the rest");
    s.federate("approve placement/b -n relabel").unwrap();
    await_eq(|| counts(&s), [22, 0, 0]);
    s.assert_settled();
}

#[test]
fn removing_a_namespace_always_needs_approval() {
    let s = Scenario::shared("precious");
    s.hub.apply(&deployment("web", 3));
    s.await_rollout(WEB);
    let mut spec = on(&[2, 3]);
    spec["resources"] = json!([{"kind": "Namespace", "name": "precious"}]);
    s.hub.apply(&cluster_placement("precious", spec));
    s.hub.await_field(
        "clusterplacements/precious",
        "/status/held/examples",
        json!(["remove Namespace precious and its contents from member-1"]),
    );
    await_text(|| s.hub.kubectl("describe namespace precious"), "waits for `federate approve`");
    s.assert_settled();
    assert_eq!(s.split(WEB), [1, 1, 1]);

    s.federate("approve clusterplacement/precious").unwrap();
    s.members[0].await_gone(&s.ns());
    assert_eq!(s.split(WEB)[1..].iter().sum::<i64>(), 3);
    s.await_rollout(WEB);
    s.assert_settled();
}

#[test]
fn a_custom_resource_is_held_and_an_unknown_name_draws_a_warning() {
    let (s, widget) = (Scenario::shared("mistyped"), "widgets/one");
    crate::custom::define(&s, &widgets("mistyped"));
    s.await_copies(widget);
    s.hub.apply(&placement("all", on(&[1, 2])));
    s.await_event("from member-3 waits for `federate approve`, since a custom resource may own data there");

    let (mistyped, warning) = (placement("all", on(&[1, 22, 3])), "No member is named member-22;");
    s.hub.apply(&mistyped);
    s.await_event(warning);
    s.await_event("since its policy names member-22, which is no member");
    await_text(|| s.hub.condition("placements/all", "MembersKnown").to_string(), warning);
    assert_eq!(s.presence(widget), [true; 3]);

    s.hub.apply(&placement("all", on(&[1, 2, 3])));
    await_eq(|| s.hub.field("placements/all", "/status/conditions/1"), serde_json::Value::Null);
    s.assert_settled();
}
