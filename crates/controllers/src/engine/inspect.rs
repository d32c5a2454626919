//! Counts a workload's pods that a member's scheduler has given up on.

use std::time::Duration;

use federate_informer::{Client, Error, Key, Query, Resource};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;

use crate::model::{Manifest, items, time};

const POD: &Resource = &Resource::new("", "v1", "Pod", "pods");

/// Lists only this workload's pending pods, and keeps none of them.
pub async fn unschedulable(
    client: &Client,
    key: &Key,
    manifest: &Manifest,
    patience: Duration,
    now: Timestamp,
) -> Result<u32, Error> {
    let selector: LabelSelector = serde_json::from_value(manifest.content()["spec"]["selector"].clone())
        .map_err(|_| Error::Malformed)?;
    let labels = kube::core::Selector::try_from(selector).map_err(|_| Error::Malformed)?.to_string();
    let query = Query {
        labels: Some(labels),
        fields: Some("status.phase=Pending".into()),
        ..Query::within(POD, &key.namespace)
    };
    let is_stuck = |condition: &Value| {
        let waited = time(&condition["lastTransitionTime"])
            .and_then(|since| Duration::try_from(now.duration_since(since)).ok());
        condition["type"] == "PodScheduled"
            && condition["reason"] == "Unschedulable"
            && waited >= Some(patience)
    };
    let mut stuck = 0u32;
    let count = |pod: Value| {
        let is_stuck = pod["metadata"]["deletionTimestamp"].is_null()
            && items(&pod["status"]["conditions"]).iter().any(is_stuck);
        stuck = stuck.saturating_add(is_stuck.into());
    };
    client.visit(&query, count).await?;
    Ok(stuck)
}
