//! Marks the claims that a member has made for our copy of a StatefulSet, and replaces the pods that block its rollback.
//!
//! As on any cluster, those claims outlive the StatefulSet and are deleted with the Namespace. They have no owner, so once
//! the copy is gone only the mark tells them from the member's own claims.

use federate_api::{Key, keys::CLAIMED_FOR};
use federate_client::{Client, Error, Query, Verb};
use federate_core::{
    kinds::{
        Claim, Kind, Pod,
        claims::{is_made_from_template, is_made_since, is_marked, mark},
    },
    model::{items, text},
};
use serde_json::{Value, json};

use super::workload::pod_selector;

/// Call it before the copy with this UID is deleted. It does nothing for any other kind. A claim that the member
/// refuses to have marked stays unmarked, and so keeps its namespace.
pub async fn mark_claims(member: &Client, key: &Key, uid: &str, federation: &str) -> Result<(), Error> {
    if !key.resource.is("apps", "StatefulSet") {
        return Ok(());
    }
    let set = member.get(key).await?.unwrap_or_default();
    if set["metadata"]["uid"] != uid || items(&set["spec"]["volumeClaimTemplates"]).is_empty() {
        return Ok(());
    }
    let claims = member.list(&Query::within(Claim.resource(), &key.namespace).metadata()).await?;
    let prefix = |template: &Value| format!("{}-{}-", text(&template["metadata"]["name"]), key.name);
    let prefixes = Vec::from_iter(items(&set["spec"]["volumeClaimTemplates"]).iter().map(prefix));
    let created = text(&set["metadata"]["creationTimestamp"]).parse().map_err(|_| Error::Malformed)?;
    let is_its = |claim: &&Value| is_made_from_template(claim, &prefixes) && is_made_since(claim, created);
    for claim in claims.iter().filter(is_its).filter(|claim| !is_marked(claim, federation)) {
        let patch = json!({"metadata": {"uid": claim["metadata"]["uid"], "annotations": {CLAIMED_FOR: mark(claim, federation)}}});
        let claim = Claim.resource().key(&key.namespace, text(&claim["metadata"]["name"]));
        match member.call(&claim, Verb::Merge(&patch)).await {
            Err(error) if error.is_outage() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Deletes the pods that keep our copy from leaving a bad template. Its controller waits for a pod to become
/// ready before it replaces it, so one that a bad template has broken would stay for good.
pub async fn delete_stuck_pods(member: &Client, key: &Key, uid: &str) -> Result<(), Error> {
    let set = member.get(key).await?.unwrap_or_default();
    let (status, strategy) = (&set["status"], &set["spec"]["updateStrategy"]);
    let rolls_all =
        strategy["type"] == "RollingUpdate" && strategy["rollingUpdate"]["partition"].as_u64() <= Some(0);
    if set["metadata"]["uid"] != uid
        || status["observedGeneration"] != set["metadata"]["generation"]
        || !rolls_all
    {
        return Ok(());
    }
    let is_stuck = |pod: &&Value| {
        let revision = &pod["metadata"]["labels"]["controller-revision-hash"];
        items(&pod["metadata"]["ownerReferences"]).iter().any(|owner| owner["uid"] == uid)
            && pod["metadata"]["deletionTimestamp"].is_null()
            && *revision != status["updateRevision"]
            && !items(&pod["status"]["conditions"])
                .iter()
                .any(|own| own["type"] == "Ready" && own["status"] == "True")
    };
    let query = Query {
        labels: Some(pod_selector(&set).ok_or(Error::Malformed)?),
        ..Query::within(Pod.resource(), &key.namespace)
    };
    for pod in member.list(&query).await?.iter().filter(is_stuck) {
        member.discard(&Pod.resource().key(&key.namespace, text(&pod["metadata"]["name"])), pod).await?;
    }
    Ok(())
}
