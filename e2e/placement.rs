//! Policies, Federation v1's annotations, and overrides.

use serde_json::{Value, json};

use crate::support::{
    Scenario, await_eq,
    objects::{IMAGE, cluster_placement, config_map, deployment, object, on, placement, service},
};

const WEB: &str = "deployments/web";

#[test]
fn a_placement_selects_by_region_and_splits_by_preference() {
    let s = Scenario::shared("preferences");
    let mut spec = json!({
        "resources": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}],
        "clusters": {"labelSelector": {"matchLabels": {"topology.kubernetes.io/region": "region-1"}}},
        "replicas": {"preferences": {"*": {"weight": 1}, "member-2": {"weight": 2, "maxReplicas": 6}}},
    });
    s.set_policy(&placement("web", spec.clone()));
    s.hub.apply(&deployment("web", 6));
    s.hub.apply(&config_map("other", ""));
    s.await_rollout(WEB);
    assert_eq!(s.split(WEB), [2, 4, -1]);
    s.await_copies("configmaps/other");
    s.hub.await_field("placements/web", "/status/objects", 1);
    let row = s.hub.kubectl("get placement web --no-headers");
    assert_eq!(row.split_whitespace().take(5).collect::<Vec<_>>(), ["web", "0", "1", "2", "Applied"]);

    s.hub.kubectl("scale deployment web --replicas=12");
    await_eq(|| s.split(WEB), [6, 6, -1]);

    let zones = json!({"key": "topology.kubernetes.io/zone", "operator": "NotIn", "values": ["region-1a"]});
    spec["clusters"] = json!({"labelSelector": {"matchExpressions": [zones]}});
    spec["replicas"] = json!({"rebalance": true, "preferences": {"*": {}, "member-3": {"minReplicas": 10}}});
    s.hub.apply(&placement("web", spec));
    await_eq(|| s.split(WEB), [-1, 1, 11]);
    s.await_rollout(WEB);
    s.await_event(
        "Replicas move from member-1 (-6, no longer selected), member-2 (-5, preferences) to member-3 (+11).",
    );
    s.assert_settled();
}

#[test]
fn v1s_annotations_win_and_a_malformed_one_changes_nothing() {
    let s = Scenario::shared("v1");
    s.set_policy(&placement("all", on(&[3])));
    let (selector, preferences) = (
        "federation.alpha.kubernetes.io/cluster-selector",
        "federation.kubernetes.io/deployment-preferences",
    );
    let mut web = deployment("web", 4);
    web["metadata"]["annotations"] = json!({
        selector: r#"[{"key":"topology.kubernetes.io/region","operator":"!=","values":["region-2"]}]"#,
        preferences: r#"{"rebalance":true,"clusters":{"member-1":{"Weight":3},"*":{"weight":1}}}"#,
    });
    s.hub.apply(&web);
    await_eq(|| s.split(WEB), [3, 1, -1]);
    s.hub.await_field("placements/all", "/status/outranked", 1);

    for key in [selector, preferences] {
        let mut broken = web.clone();
        broken["metadata"]["annotations"][key] = "{oops".into();
        *broken.pointer_mut(IMAGE).unwrap() = key.into();
        s.hub.apply(&broken);
        await_eq(|| s.across(WEB, IMAGE), [json!(key), json!(key), Value::Null]);
        assert_eq!(s.split(WEB), [3, 1, -1]);
    }
    s.await_event("It keeps its last placement: the cluster-selector annotation is malformed");
    s.await_event("It keeps its last placement: the preferences annotation is malformed");
    s.assert_settled();
}

#[test]
fn the_hub_rejects_nonsense_at_apply_time() {
    let s = Scenario::shared("nonsense");
    let expression = |operator: &str, values: Value| json!({"clusters": {"labelSelector": {"matchExpressions": [{"key": "k", "operator": operator, "values": values}]}}});
    let patch = |step: Value| json!({"overrides": [{"patch": [step]}]});
    for (spec, why) in [
        (
            json!({"replicas": {"preferences": {"a": {"minReplicas": 3, "maxReplicas": 2}}}}),
            "minReplicas is above maxReplicas",
        ),
        (json!({"replicas": {"preferences": {"a": {"weight": -1}}}}), "greater than or equal to 0"),
        (json!({"replicas": {"preferences": {"a": {"weight": 0}}}}), "give some member a weight"),
        (json!({"replicas": {"mode": "Duplicated", "preferences": {"a": {}}}}), "need mode Divided"),
        (json!({"replicas": {"mode": "Spread"}}), "Unsupported value"),
        (json!({"failover": "Sometimes"}), "Unsupported value"),
        (json!({"resources": []}), "at least 1"),
        (json!({"resources": [{}]}), "select by apiVersion"),
        (json!({"resources": [{"kind": "deployments"}]}), "should match"),
        (json!({"clusters": {}}), "give names, labelSelector or clusterSet"),
        (json!({"clusters": {"names": ["EU West"]}}), "should match"),
        (expression("In", json!([])), "the other operators need some"),
        (expression("Gt", json!(["many"])), "take one integer"),
        (json!({"overrides": [{}]}), "give one of patch, mergePatch, strategicMergePatch and images"),
        (patch(json!({"op": "set", "path": "/a"})), "Unsupported value"),
        (patch(json!({"op": "add", "path": "spec", "value": 1})), "should match"),
        (patch(json!({"op": "move", "path": "/a"})), "need from"),
        (patch(json!({"op": "replace", "path": "/metadata/name", "value": "x"})), "cannot change"),
    ] {
        let refusal =
            s.hub.try_kubectl_with("apply -f -", &placement("bad", spec.clone()).to_string()).unwrap_err();
        assert!(refusal.contains(why), "{spec}: {refusal}");
    }
    s.assert_settled();
}

#[test]
fn overrides_differ_by_member_and_a_failed_one_changes_nothing() {
    let s = Scenario::shared("overrides");
    let image = |value: &str| json!({"resources": [{"kind": "Deployment"}], "patch": [{"op": "replace", "path": IMAGE, "value": value}]});
    let note = json!({"clusters": on(&[3])["clusters"], "mergePatch": {"metadata": {"annotations": {"at": "${cluster.name}"}}}});
    let policy = |overrides: Value| placement("all", json!({"overrides": overrides}));
    s.set_policy(&policy(json!([image("${cluster.region}.example/app:1"), note])));
    s.hub.apply(&deployment("web", 3));
    s.hub.apply(&config_map("app", ""));
    s.await_rollout(WEB);
    let images = ["region-1.example/app:1", "region-1.example/app:1", "region-2.example/app:1"];
    assert_eq!(s.across(WEB, IMAGE), images);
    await_eq(
        || s.across("configmaps/app", "/metadata/annotations/at"),
        [Value::Null, Value::Null, json!("member-3")],
    );
    s.assert_settled();

    let before = s.writes().split_off(1);
    s.hub.apply(&policy(json!([image("${cluster.labels.registry}/app"), note])));
    s.await_event("member-2 is left as it was: override 1 needs the label registry");
    s.hub.apply(&policy(json!([{"mergePatch": {"metadata": {"namespace": "default"}}}])));
    s.await_event("member-1 is left as it was: override 1 changes the kind");
    s.hub.kubectl("delete placement all");
    s.await_event("member-3 is left as it was: its overrides are not known");
    s.assert_settled();
    assert_eq!(s.writes().split_off(1), before);

    s.hub.kubectl("scale deployment web --replicas=6");
    await_eq(|| s.split(WEB), [2, 2, 2]);
    assert_eq!(s.across(WEB, IMAGE), images);

    let more = json!({"clusters": on(&[1])["clusters"], "resources": [{"kind": "Deployment"}], "mergePatch": {"spec": {"replicas": 1}}});
    s.hub.apply(&placement("all", json!({"replicas": {"mode": "Duplicated"}, "overrides": [more]})));
    await_eq(|| s.split(WEB), [1, 6, 6]);
    s.await_rollout(WEB);
    assert_eq!(s.across(WEB, IMAGE), ["app:1"; 3]);
    s.assert_settled();
}

#[test]
fn a_copy_whose_override_is_refused_is_still_scaled() {
    let s = Scenario::shared("refused-override");
    s.hub.apply(&deployment("web", 3));
    s.await_rollout(WEB);
    s.hub.apply(&placement("typo", json!({"overrides": [{"mergePatch": {"spec": {"pawsed": true}}}]})));
    s.await_event("member-1 is left as it was: the hub refuses what its overrides make of it");
    s.hub.kubectl("scale deployment web --replicas=6");
    await_eq(|| s.split(WEB), [2, 2, 2]);

    // The hub accepts another selector in a new object, and only a member finds that it cannot change.
    let tier = json!({"tier": "front"});
    let selector =
        json!({"spec": {"selector": {"matchLabels": tier}, "template": {"metadata": {"labels": tier}}}});
    s.hub.apply(&placement("typo", json!({"overrides": [{"mergePatch": selector}]})));
    s.await_event("member-1 refused it");
    s.hub.kubectl("scale deployment web --replicas=9");
    await_eq(|| s.split(WEB), [3, 3, 3]);
    s.hub.apply(&placement("typo", json!({"overrides": [{"mergePatch": {"spec": {"minReadySeconds": 1}}}]})));
    s.await_rollout(WEB);
    s.assert_settled();
}

#[test]
fn a_member_shrinks_only_as_its_replacement_becomes_ready() {
    let s = Scenario::shared("make-first");
    s.set_policy(&placement("all", on(&[1])));
    s.hub.apply(&deployment("web", 3));
    s.hub.apply(&service("web", json!({})));
    s.await_rollout(WEB);
    let quota = |pods: u32| {
        s.members[1].apply(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": pods}}}));
        s.members[1].await_field("resourcequotas/q", "/status/hard/pods", pods.to_string());
    };
    s.await_copies(&s.ns());
    quota(1);

    s.hub.apply(&placement("all", on(&[2])));
    await_eq(|| s.split(WEB), [2, 3, -1]);
    s.hub.await_field(WEB, "/status/availableReplicas", 3);
    s.assert_settled();
    assert_eq!(s.split(WEB), [2, 3, -1]);
    assert_eq!(s.presence("services/web"), [true, true, false], "pods that still serve keep their Service");

    quota(3);
    await_eq(|| s.split(WEB), [-1, 3, -1]);
    await_eq(|| s.presence("services/web"), [false, true, false]);
    s.await_rollout(WEB);
    s.assert_settled();
}

#[test]
fn a_namespaces_placement_bounds_its_contents() {
    let s = Scenario::without_namespace(crate::support::sandbox::shared(), "bounded");
    let mut spec = on(&[1, 2]);
    spec["resources"] = json!([{"kind": "Namespace", "name": "bounded"}]);
    s.set_policy(&cluster_placement("bounded", spec));
    s.create_namespace(&json!({}));
    let mut own = on(&[2, 3]);
    own["resources"] = json!([{"name": "web"}]);
    s.set_policy(&placement("web", own));
    s.hub.apply(&deployment("web", 2));
    s.hub.apply(&config_map("plain", ""));
    await_eq(|| s.split(WEB), [-1, 2, -1]);
    await_eq(|| s.presence("configmaps/plain"), [true, true, false]);
    s.assert_settled();
    assert_eq!(s.writes_to(&s.members[2]), []);
}

#[test]
fn a_policy_takes_an_object_and_its_namespace_off_the_hub() {
    let s = Scenario::without_namespace(crate::support::sandbox::shared(), "opt-in");
    s.create_namespace(&json!({"federate.dev/default-placement": "none"}));
    s.hub.apply(&config_map("stays", ""));
    s.hub.apply(&deployment("web", 2));
    s.hub.kubectl("create quota cap --hard=pods=5");
    s.hub.apply(&object(
        "v1",
        "LimitRange",
        "cap",
        json!({"spec": {"limits": [{"type": "Container", "max": {"cpu": "1"}}]}}),
    ));
    await_eq(|| s.record(WEB)["mode"].clone(), "none");
    let mut spec = on(&[2]);
    spec["resources"] = json!([{"kind": "Deployment"}]);
    s.hub.apply(&placement("web", spec));
    await_eq(|| s.split(WEB), [-1, 2, -1]);

    // The limits follow the pods, and a Placement has no say in them.
    let mut lift = on(&[1]);
    lift["resources"] = json!([{"name": "cap"}]);
    lift["overrides"] = json!([{"mergePatch": {"spec": {"hard": {"pods": "99"}}}}]);
    s.set_policy(&placement("lift", lift));
    await_eq(|| s.across("resourcequotas/cap", "/spec/hard/pods"), [Value::Null, json!("5"), Value::Null]);
    await_eq(|| s.presence("limitranges/cap"), [false, true, false]);
    s.assert_settled();
    assert_eq!(
        (s.presence(&s.ns()), s.presence("configmaps/stays")),
        (vec![false, true, false], vec![false; 3])
    );

    s.hub.kubectl("delete namespace opt-in");
    assert!(!s.members[1].has(&s.ns()));
    s.assert_settled();
}
