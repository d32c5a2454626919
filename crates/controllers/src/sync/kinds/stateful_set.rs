//! Marks the claims that a member has made for our copy of a StatefulSet.
//!
//! As on any cluster, those claims outlive the StatefulSet and are deleted with the Namespace. They have no owner, so once
//! the copy is gone only the mark tells them from the member's own claims.

use federate_api::{Key, keys::CLAIMED_FOR};
use federate_client::{Client, Error, Query, Verb};
use federate_core::{
    kinds::{
        Claim, Kind,
        claims::{is_made_from_template, is_marked, mark},
    },
    model::{items, text},
};
use serde_json::{Value, json};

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
    for claim in
        claims.iter().filter(|claim| is_made_from_template(claim, &prefixes) && !is_marked(claim, federation))
    {
        let patch = json!({"metadata": {"uid": claim["metadata"]["uid"], "annotations": {CLAIMED_FOR: mark(claim, federation)}}});
        let claim = Claim.resource().key(&key.namespace, text(&claim["metadata"]["name"]));
        match member.call(&claim, Verb::Merge(&patch)).await {
            Err(error) if error.is_outage() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
