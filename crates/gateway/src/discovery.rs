//! Adds `metrics.k8s.io` to the hub's discovery, where `kubectl top` looks for it.
//!
//! An APIService would show the group to the hub's own controllers too, and block the deletion of namespaces whenever the
//! gateway is down.

use http::header;
use serde_json::{Value, json};

use crate::{
    call::Call,
    forward,
    limits::MAX_ANSWER_BYTES,
    reply::{self, Body, Response, Result},
    route::METRICS_GROUP,
};

pub const VERSION: &str = "v1beta1";
pub const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";
/// Each resource's name and kind, and whether it is namespaced. Clients such as k9s expect both.
const RESOURCES: [(&str, &str, bool); 2] = [("nodes", "NodeMetrics", false), ("pods", "PodMetrics", true)];

pub fn group() -> Value {
    let version = json!({"groupVersion": GROUP_VERSION, "version": VERSION});
    json!({"kind": "APIGroup", "apiVersion": "v1", "name": METRICS_GROUP, "versions": [version], "preferredVersion": version})
}

pub fn resources() -> Value {
    let resources = RESOURCES.map(|(name, kind, namespaced)| {
        json!({"name": name, "singularName": "", "namespaced": namespaced, "kind": kind, "verbs": ["get", "list"]})
    });
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION, "resources": resources})
}

/// The group in the aggregated format.
fn aggregated() -> Value {
    let resources = RESOURCES.map(|(name, kind, namespaced)| json!({
        "resource": name, "singularResource": "", "scope": if namespaced { "Namespaced" } else { "Cluster" },
        "responseKind": {"group": METRICS_GROUP, "version": VERSION, "kind": kind}, "verbs": ["get", "list"],
    }));
    json!({"metadata": {"name": METRICS_GROUP}, "versions": [{"version": VERSION, "resources": resources, "freshness": "Current"}]})
}

/// Answers `/apis`. The hub has an empty group of the name once metrics-server's manifest is applied.
pub async fn groups(call: &Call) -> Result {
    let mut headers = call.headers.clone();
    // The hub's ETag is that of its own document.
    headers.remove(header::IF_NONE_MATCH);
    headers.remove(header::ACCEPT_ENCODING);
    let (mut head, body) = forward::to_hub_with(call, headers, Body::default()).await?.into_parts();
    let mut body = reply::read(body, MAX_ANSWER_BYTES).await?;
    if let Ok(mut document) = serde_json::from_slice::<Value>(&body) {
        for (field, ours) in [("groups", group()), ("items", aggregated())] {
            if let Some(groups) = document.get_mut(field).and_then(Value::as_array_mut) {
                groups.retain(|group| {
                    group["name"] != METRICS_GROUP && group["metadata"]["name"] != METRICS_GROUP
                });
                groups.push(ours);
            }
        }
        body = reply::encode(&document).into();
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.remove(header::ETAG);
    }
    Ok(Response::from_parts(head, reply::full(body)))
}
