//! Merged watches and their versions.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};

use super::{await_pods, gateway, name};
use crate::support::{
    Cluster, Scenario, await_eq, block_on,
    objects::{deployment, job},
    sandbox::local,
};

/// The events of a watch, up to the first for which `is_last` holds.
pub fn watch(cluster: &Cluster, path: &str, mut is_last: impl FnMut(&Value) -> bool) -> Vec<Value> {
    let client = cluster.raw_client();
    let read = async {
        let response = client.send(http::Request::get(path).body(Vec::new().into()).unwrap()).await.unwrap();
        let (mut lines, mut events) = (federate_client::lines_of(response.into_body()), Vec::new());
        while events.last().is_none_or(|last| !is_last(last)) {
            events.push(serde_json::from_slice(&lines.next().await.unwrap().unwrap()).unwrap());
        }
        events
    };
    block_on(async { tokio::time::timeout(std::time::Duration::from_secs(150), read).await.unwrap() })
}

fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

/// Applies an event to a client's cache of pods' phases.
pub fn apply(pods: &mut BTreeMap<String, Value>, event: &Value) {
    let pod = &event["object"];
    assert_eq!((&pod["apiVersion"], &pod["kind"]), (&json!("v1"), &json!("Pod")));
    match event["type"].as_str().unwrap() {
        "DELETED" => assert!(pods.remove(&name(pod)).is_some(), "{event}"),
        "ADDED" | "MODIFIED" => drop(pods.insert(name(pod), pod["status"]["phase"].clone())),
        _ => panic!("{event}"),
    }
}

#[test]
fn a_watch_goes_on_from_any_version_that_the_gateway_has_given() {
    let s = Scenario::divided(local(), "watched");
    let g = gateway(&s);
    g.apply(&deployment("web", 3));
    let old = await_pods(&g, 3);
    let from = |version: &str| format!("/api/v1/namespaces/watched/pods?watch=1&resourceVersion={version}");
    let mut added = BTreeSet::new();
    let initial = watch(&g, &from(""), |event| added.insert(name(&event["object"])) && added.len() == 3);
    assert!(initial.iter().all(|event| event["type"] == "ADDED") && added.iter().eq(&old));
    initial.iter().for_each(|event| apply(&mut BTreeMap::new(), event));

    let list = g.get("pods");
    g.kubectl("set image deployment/web app=app:2");
    s.await_rollout("deployments/web");
    await_eq(|| g.list("pods").iter().any(|pod| old.contains(&name(pod))), false);
    let wanted = BTreeMap::from_iter(await_pods(&g, 3).into_iter().map(|name| (name, json!("Running"))));

    // A client that loses its connection after every event.
    let mut pods = BTreeMap::from_iter(old.iter().map(|name| (name.clone(), json!("Running"))));
    let mut reached = version(&list).to_owned();
    while pods != wanted {
        let event = &watch(&g, &from(&reached), |_| true)[0];
        apply(&mut pods, event);
        let next = version(&event["object"]);
        assert!(next.parse::<i128>().unwrap() > reached.parse().unwrap());
        reached = next.to_owned();
    }

    // The pods' owners are gone before the pods are.
    g.kubectl("delete deployment web");
    watch(&g, &from(&reached), |event| {
        apply(&mut pods, event);
        pods.is_empty()
    });
    let unknown = watch(&g, &from(&(1u128 << 100).to_string()), |_| true);
    assert_eq!((&unknown[0]["type"], &unknown[0]["object"]["code"]), (&json!("ERROR"), &json!(410)));
}

#[test]
fn an_object_of_the_hub_can_be_written_back_from_a_watch() {
    let s = Scenario::new(local(), "written-back");
    let (g, jobs) = (gateway(&s), "/apis/batch/v1/namespaces/written-back/jobs");
    let mut local_job = job("migrate", "app", json!({}));
    local_job["metadata"]["labels"] = json!({"federate.dev/hub-only": "true"});
    let created = g.request(Method::POST, jobs, &local_job).unwrap();
    g.kubectl("label job migrate first=1");
    let path = format!("{jobs}?watch=true&resourceVersion={}", version(&created));
    let mut seen = watch(&g, &path, |_| true).remove(0)["object"].take();
    seen["metadata"]["labels"]["second"] = "2".into();
    let put = || g.request(Method::PUT, &format!("{jobs}/migrate"), &seen);
    assert_eq!(put().unwrap()["metadata"]["labels"]["first"], "1");
    assert!(put().unwrap_err().contains("the object has been modified"));
}
