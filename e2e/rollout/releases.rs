//! Releases in waves, enforced policies, and overrides that outlast a new version.

use serde_json::{Value, json};

use super::{RELEASE, WEB};
use crate::support::{
    Scenario, await_eq, await_text,
    objects::{
        CONTAINER, IMAGE, cluster_placement, config_map, deployment, list, on, placement, secret, workload,
    },
    sandbox::shared,
};

#[test]
fn a_release_is_promoted_or_aborted_by_command() {
    let s = Scenario::duplicated(shared(), "promoted");
    s.hub.apply(&list([deployment("web", 1), secret("password", "hunter2")]));
    s.await_rollout(WEB);
    let waves = json!([{"name": "canary", "clusters": {"names": ["member-3"]}, "soak": "1s"}, {"name": "prod", "approval": true}]);
    s.set_policy(&placement("web", json!({"rollout": {"waves": waves}})));
    let rollout = |words: &str| s.federate(&format!("rollout {words} -n promoted"));
    let phase = || s.hub.field("placements/web", RELEASE)["phase"].clone();
    await_eq(phase, "Complete");
    assert!(rollout("promote").unwrap_err().contains("no release is under way"));
    assert!(rollout("status other").unwrap_err().contains("no policy \"other\" with a rollout"));

    let change = list([secret("password", "hunter3")]).to_string();
    let planned = s.federate_with("plan -n promoted -f -", &change).unwrap();
    assert!(
        planned.contains("(hidden) -> (hidden)") && planned.contains("by the rollout of Placement/web"),
        "{planned}"
    );

    s.hub.kubectl("set image deployment/web app=app:2");
    await_eq(phase, "AwaitingApproval");
    let shown = rollout("status").unwrap();
    for text in [
        "Changes: Deployment web",
        "canary  Done              member-3",
        "prod    AwaitingApproval  member-1",
    ] {
        assert!(shown.contains(text), "{shown}");
    }
    assert_eq!(s.across(WEB, IMAGE), ["app:1", "app:1", "app:2"]);
    assert!(rollout("promote web --release 0123456789").unwrap_err().contains("is not under way"));
    rollout("promote web").unwrap();
    assert!(rollout("status --watch").unwrap().contains(": Complete"));
    assert_eq!(s.across(WEB, IMAGE), ["app:2"; 3]);

    s.hub.kubectl("set image deployment/web app=app:3");
    await_eq(phase, "AwaitingApproval");
    rollout("abort").unwrap();
    await_eq(phase, "RolledBack");
    assert_eq!(s.across(WEB, IMAGE), ["app:2"; 3]);
    assert_eq!(s.command("rollout status -n promoted").output().unwrap().status.code(), Some(3));
    s.assert_settled();
}

#[test]
fn every_kind_of_workload_restarts_with_its_config_map_in_the_canary_alone() {
    let s = Scenario::duplicated(shared(), "restarted");
    let workloads =
        [("Deployment", WEB), ("StatefulSet", "statefulsets/web"), ("DaemonSet", "daemonsets/web")];
    s.hub.apply(&config_map("settings", "1"));
    for (kind, object) in workloads {
        let mut web = workload(kind, "web", 1);
        web["spec"]["selector"]["matchLabels"]["kind"] = kind.into();
        web["spec"]["template"]["metadata"]["labels"]["kind"] = kind.into();
        web.pointer_mut(CONTAINER).unwrap()["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
        s.hub.apply(&web);
        s.await_rollout(object);
    }
    let waves =
        json!([{"name": "canary", "clusters": {"names": ["member-3"]}}, {"name": "prod", "approval": true}]);
    s.set_policy(&placement("web", json!({"rollout": {"waves": waves}})));
    let phase = || s.hub.field("placements/web", RELEASE)["phase"].clone();
    await_eq(phase, "Complete");
    s.hub.apply(&config_map("settings", "2"));
    await_eq(phase, "AwaitingApproval");
    for (_, object) in workloads {
        assert_eq!(s.across(object, "/metadata/generation"), [1, 1, 2], "{object}");
    }
    s.federate("rollout promote -n restarted").unwrap();
    await_eq(phase, "Complete");
    s.assert_settled();
    workloads
        .iter()
        .for_each(|(_, object)| assert_eq!(s.across(object, "/metadata/generation"), [2; 3], "{object}"));
}

#[test]
fn a_fix_replaces_the_pod_that_a_halted_release_has_broken() {
    const DB: &str = "statefulsets/db";
    let s = Scenario::duplicated(shared(), "halted");
    s.hub.apply(&workload("StatefulSet", "db", 1));
    s.await_rollout(DB);
    s.set_policy(&placement("db", json!({"rollout": {"maxClusters": 1, "progressDeadline": "3s"}})));
    let phase = || s.hub.field("placements/db", RELEASE)["phase"].clone();
    await_eq(phase, "Complete");
    s.hub.kubectl("set image statefulset/db app=broken");
    await_eq(phase, "Halted");
    await_eq(|| s.members[0].field("pods/db-0", "/spec/containers/0/image"), "broken");
    s.set_policy(&placement("db", json!({"rollout": {"maxClusters": 1}})));
    s.hub.kubectl("set image statefulset/db app=app:2");
    await_eq(phase, "Complete");
    assert_eq!(s.across("pods/db-0", "/spec/containers/0/image"), ["app:2"; 3]);
}

#[test]
fn copies_that_are_only_in_forbidden_members_go_once_that_is_approved() {
    let s = Scenario::divided(shared(), "forbidden");
    s.set_policy(&placement("tenant", on(&[3])));
    s.hub.apply(&deployment("web", 2));
    s.await_rollout(WEB);
    let mut platform = on(&[1, 2]);
    (platform["enforced"], platform["resources"]) =
        (true.into(), json!([{"namespace": "forbidden", "kind": "Deployment"}]));
    s.set_policy(&cluster_placement("forbidden", platform));
    s.await_event("an enforced policy allows none of its members");
    assert_eq!(s.presence(WEB), [false, false, true]);
    s.federate("approve clusterplacement/forbidden").unwrap();
    await_eq(|| s.presence(WEB), [false; 3]);
    s.set_policy(&placement("tenant", on(&[2, 3])));
    await_eq(|| s.split(WEB), [-1, 2, -1]);
}

#[test]
fn invalid_waves_are_refused_with_the_reason() {
    let s = Scenario::shared("invalid-waves");
    let wave = |name: &str| json!({"name": name, "clusters": {"names": ["member-1"]}});
    for (spec, reason) in [
        (json!({"rollout": {}}), "give waves or maxClusters"),
        (json!({"rollout": {"waves": [wave("a"), wave("a")]}}), "two waves have the same name"),
        (json!({"rollout": {"waves": [{"name": "all"}, wave("a")]}}), "only the last wave may omit clusters"),
        (json!({"rollout": {"waves": [{"name": "a", "soak": "10 minutes"}]}}), "write a time such as"),
        (
            json!({"rollout": {"waves": [{"name": "a", "clusters": {}}]}}),
            "give names, labelSelector or clusterSet",
        ),
        (json!({"rollout": {"waves": [wave("a")], "onFailure": "Retry"}}), "Rollback"),
        (json!({"enforced": true}), "ClusterPlacement"),
    ] {
        let refusal = s.hub.try_kubectl_with("apply -f -", &placement("web", spec).to_string()).unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn an_enforced_policy_bounds_and_overrides_a_tenants_and_its_overrides_outlast_a_new_version() {
    let s = Scenario::duplicated(shared(), "enforced");
    let env = |value: &str| json!({"strategicMergePatch": {"spec": {"template": {"spec": {"containers": [{"name": "app", "env": [{"name": "SITE", "value": value}]}]}}}}});
    let mut platform = on(&[1, 2]);
    (platform["enforced"], platform["resources"]) =
        (true.into(), json!([{"namespace": "enforced", "kind": "Deployment"}]));
    platform["overrides"] =
        json!([{"images": [{"from": "docker.io", "to": "mirror.example"}]}, env("platform")]);
    s.set_policy(&cluster_placement("enforced", platform));
    let mut tenant = on(&[2, 3]);
    (tenant["priority"], tenant["overrides"]) = (9.into(), json!([env("tenant")]));
    s.set_policy(&placement("tenant", tenant));
    s.set_policy(&placement("loser", on(&[1])));

    let mut web = deployment("web", 1);
    web.pointer_mut(CONTAINER).unwrap()["env"] = json!([{"name": "OWN", "value": "1"}]);
    web["spec"]["template"]["spec"]["initContainers"] = json!([{"name": "init", "image": "team/init:1"}]);
    s.hub.apply(&web);
    s.await_rollout(WEB);
    assert_eq!(s.across(WEB, IMAGE), [Value::Null, "mirror.example/library/app:1".into(), Value::Null]);
    let pods = s.members[1].field(WEB, "/spec/template/spec");
    assert_eq!(pods["initContainers"][0]["image"], "mirror.example/team/init:1");
    let mut variables = pods["containers"][0]["env"].as_array().unwrap().clone();
    variables.sort_by_key(Value::to_string);
    assert_eq!(
        variables,
        [json!({"name": "OWN", "value": "1"}), json!({"name": "SITE", "value": "platform"})]
    );

    *web.pointer_mut(IMAGE).unwrap() = "app:2".into();
    let planned = s.federate_with("plan -n enforced -f -", &web.to_string()).unwrap();
    let diff = format!(
        "In member-2:\n    ~ {IMAGE}: \"mirror.example/library/app:1\" -> \"mirror.example/library/app:2\"\n  P"
    );
    for text in [
        &diff,
        "Placement/loser selects it too, and is shadowed by Placement/tenant.",
        "member-3  skip: not allowed by the enforced ClusterPlacement/enforced",
    ] {
        assert!(planned.contains(text), "no {text:?} in:\n{planned}");
    }
    s.hub.apply(&web);
    await_text(|| s.members[1].field(WEB, IMAGE).to_string(), "mirror.example/library/app:2");
    s.await_rollout(WEB);
    s.assert_settled();
}
