//! Reads and marks a workload's pods and ReplicaSets in a member. No cache holds them.

use std::time::Duration;

use federate_api::Key;
use federate_client::{Client, Error, Query, Verb};
use federate_core::{
    kinds::{Deployment, Kind, Pod, ReplicaSet},
    model::{Manifest, items, released, remove, time},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;

use crate::sync::errors::is_stale;

/// A workload's selector as a query string, or `None` if it is missing, invalid or selects everything. A
/// ReplicationController's plain map of labels is understood too.
pub fn pod_selector(workload: &Value) -> Option<String> {
    let written = &workload["spec"]["selector"];
    let is_plain = written.as_object()?.values().all(Value::is_string);
    let selector = if is_plain { serde_json::json!({"matchLabels": written}) } else { written.clone() };
    let selector: LabelSelector = serde_json::from_value(selector).ok()?;
    Some(kube::core::Selector::try_from(selector).ok()?.to_string()).filter(|labels| !labels.is_empty())
}

/// Whether a timestamp is at least `timeout` old.
pub fn has_waited(since: &Value, timeout: Duration, now: Timestamp) -> bool {
    time(since).and_then(|since| Duration::try_from(now.duration_since(since)).ok()) >= Some(timeout)
}

/// Whether a pod has been unschedulable for at least `timeout`.
pub fn is_unschedulable(pod: &Value, timeout: Duration, now: Timestamp) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && items(&pod["status"]["conditions"]).iter().any(|condition| {
            condition["type"] == "PodScheduled"
                && condition["reason"] == "Unschedulable"
                && has_waited(&condition["lastTransitionTime"], timeout, now)
        })
}

/// Counts a workload's pods that have been unschedulable for at least `timeout`. Only its pending pods are listed.
pub async fn count_unschedulable(
    member: &Client,
    key: &Key,
    manifest: &Manifest,
    timeout: Duration,
    now: Timestamp,
) -> Result<u32, Error> {
    let labels = pod_selector(&manifest.content()).ok_or(Error::Malformed)?;
    let query = Query {
        labels: Some(labels),
        fields: Some("status.phase=Pending".into()),
        ..Query::within(Pod.resource(), &key.namespace)
    };
    let mut unschedulable = 0u32;
    let count = |pod: Value| {
        unschedulable = unschedulable.saturating_add(is_unschedulable(&pod, timeout, now).into())
    };
    member.visit(&query, count).await?;
    Ok(unschedulable)
}

/// Marks as released the ReplicaSets or pods of `old` that its replacement `new` will not select. They keep running, as
/// they would in one cluster, and without the mark no command would list them once `old` is gone.
pub async fn release_unselected_dependents(
    member: &Client,
    key: &Key,
    old: &Value,
    new: &Value,
    federation: &str,
) -> Result<(), Error> {
    let resource = if key.resource == Deployment.resource() { ReplicaSet.resource() } else { Pod.resource() };
    let selected_by = async |workload: &Value| match pod_selector(workload) {
        Some(labels) if workload["spec"]["template"].is_object() => {
            let query = Query { labels: Some(labels), ..Query::within(resource, &key.namespace) };
            member.list(&query.metadata()).await
        }
        _ => Ok(Vec::new()),
    };
    let uid = |object: &Value| object["metadata"]["uid"].clone();
    let kept = Vec::from_iter(selected_by(new).await?.iter().map(uid));
    for dependent in selected_by(old).await?.iter().filter(|dependent| !kept.contains(&uid(dependent))) {
        let is_owned =
            items(&dependent["metadata"]["ownerReferences"]).iter().any(|owner| owner["uid"] == uid(old));
        if let Some(key) = resource.key_of(dependent).filter(|_| is_owned) {
            let mut patch = released::marking(dependent, federation);
            // A dependent's status changes all the time, and the UID in the patch is precondition enough.
            remove(&mut patch["metadata"], "resourceVersion");
            match member.call(&key, Verb::Merge(&patch)).await {
                Err(error) if !is_stale(&error) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}
