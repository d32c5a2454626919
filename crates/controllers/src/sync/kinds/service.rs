//! Services: whether one can answer in a member, and which of its fields each cluster allocates.

use federate_api::Key;
use federate_client::{Client, Error, Query};
use federate_core::{
    kinds::ENDPOINT_SLICE,
    model::{Exposure, remove, remove_at, time},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// How long kube-proxy may take to route to an endpoint that has become ready.
const ROUTING_DELAY: SignedDuration = SignedDuration::from_secs(2);

/// Whether a member has this Service, and it has a ready endpoint or is an ExternalName. If the endpoints have just
/// changed, this returns once the member routes to them.
pub async fn is_served(member: &Client, service: &Key) -> Result<bool, Error> {
    let Some(live) = member.get(service).await? else { return Ok(false) };
    let mut is_served = live["spec"]["type"] == "ExternalName";
    let slices = Query {
        labels: Some(format!("kubernetes.io/service-name={}", service.name)),
        ..Query::within(ENDPOINT_SLICE, &service.namespace)
    };
    let mut changed_at = None;
    let check = |slice: Value| {
        if matches!(Exposure::of_slice(&slice), Some(Exposure::Endpoints { is_any_ready: true, .. })) {
            is_served = true;
            changed_at =
                time(&slice["metadata"]["annotations"]["endpoints.kubernetes.io/last-change-trigger-time"]);
        }
    };
    member.visit(&slices, check).await?;
    if let Some(changed_at) = changed_at {
        // The member's clock may be ahead of ours.
        let age = Timestamp::now().duration_since(changed_at).clamp(SignedDuration::ZERO, ROUTING_DELAY);
        tokio::time::sleep((ROUTING_DELAY - age).unsigned_abs()).await;
    }
    Ok(is_served)
}

/// Prepares a member's copy for a dry run on the hub. Each cluster allocates addresses and node ports from its own
/// ranges before admission runs, so the hub could refuse values that are right for the member.
pub fn remove_allocated_fields(service: &mut Value) {
    if service["spec"]["clusterIP"] != "None" {
        remove_at(service, "/spec", &["clusterIP"]);
    }
    remove_at(service, "/spec", &["clusterIPs", "healthCheckNodePort", "ipFamilies", "ipFamilyPolicy"]);
    let ports = service.pointer_mut("/spec/ports").and_then(|ports| ports.as_array_mut());
    ports.into_iter().flatten().for_each(|port| drop(remove(port, "nodePort")));
}
