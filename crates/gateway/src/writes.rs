//! Passes requests to the hub, and adds to a write's answer what the controller knows: that a deleted object has gone,
//! or that an applied one will not go where its author may expect.

use std::time::Duration;

use federate_api::{
    Resource,
    keys::{MEMBERS_FINALIZER, ORPHAN_FINALIZER},
    resources::{CLUSTER, CLUSTER_PLACEMENT, PLACEMENT},
};
use federate_client::Query;
use federate_core::model::{items, text};
use http::{Method, header};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    bodies::Metadata,
    call::Call,
    federation::Federation,
    forward,
    limits::{DELETE_WAIT, MAX_ANSWER_BYTES},
    reply::{self, Body, Response, Result},
    route::Target,
};

/// How long an answer waits for the caches to show its write. They usually do at once.
const CACHE_WAIT: Duration = Duration::from_millis(500);

/// Without a federation, as while the controller starts, the answer is the hub's alone.
pub async fn pass(call: &Call, federation: Option<&Federation>, target: &Target, body: Body) -> Result {
    let is_write = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE].contains(&call.method)
        && ["", "scale"].contains(&&*target.subresource)
        && call.params.all("dryRun").next().is_none();
    let known = federation
        .filter(|_| is_write)
        .and_then(|federation| Some((federation, resource(federation, target)?)));
    let Some((federation, resource)) = known else { return forward::to_hub(call, body).await };
    if call.method == Method::DELETE {
        let response = forward::to_hub(call, body).await?;
        let warning = if response.status().is_success() {
            await_deletion(call, federation, resource, target).await
        } else {
            None
        };
        return Ok(reply::warn(response, warning));
    }
    let mut headers = call.headers.clone();
    headers.remove(header::ACCEPT_ENCODING);
    let (head, body) = forward::to_hub_with(call, headers, body).await?.into_parts();
    let body = reply::read(body, MAX_ANSWER_BYTES).await?;
    let mut warnings = Vec::new();
    if let Some(written) = Metadata::of(&body).filter(|_| head.status.is_success())
        && let Ok(version) = written.resource_version.parse()
    {
        let (key, started) = (resource.key(&target.namespace, &written.name), Instant::now());
        warnings = loop {
            match federation.view.warnings(&key, version) {
                None if started.elapsed() < CACHE_WAIT => sleep(started.elapsed() / 4).await,
                warnings => break warnings.unwrap_or_default(),
            }
        };
    }
    Ok(reply::warn(Response::from_parts(head, reply::full(body)), warnings))
}

/// The kind, if it is federated or decides placement.
fn resource(federation: &Federation, target: &Target) -> Option<&'static Resource> {
    let caches = federation.view.hub.kind_caches();
    let mut known =
        caches.iter().map(|cache| cache.resource()).chain([PLACEMENT, CLUSTER_PLACEMENT, CLUSTER]);
    known.find(|resource| (resource.group, resource.plural) == (&*target.group, &*target.plural))
}

/// Whether an object would be gone on one cluster.
fn is_held_by_us_alone(object: &Value) -> bool {
    let finalizers = items(&object["metadata"]["finalizers"]);
    object["metadata"]["deletionTimestamp"].is_string()
        && !finalizers.is_empty()
        && finalizers.iter().all(|name| [MEMBERS_FINALIZER, ORPHAN_FINALIZER].contains(&text(name)))
}

/// Waits until the deleted objects are gone, so that the caller can create them again. Returns a warning if they are not.
async fn await_deletion(
    call: &Call,
    federation: &Federation,
    resource: &'static Resource,
    target: &Target,
) -> Option<String> {
    let view = &federation.view;
    // On any cluster, a Namespace outlasts its DELETE.
    if *resource == Resource::NAMESPACE {
        return None;
    }
    let given = |name| Some(call.params.get(name).to_owned()).filter(|value| !value.is_empty());
    let query = Query {
        labels: given("labelSelector"),
        fields: given("fieldSelector"),
        ..Query::within(resource, &target.namespace)
    };
    let (key, client) =
        (resource.key(&target.namespace, &target.name), view.ungated_client.with_own_throttle());
    let is_held = async || match &*target.name {
        "" => client
            .list(&query.clone().metadata())
            .await
            .is_ok_and(|objects| objects.iter().any(is_held_by_us_alone)),
        _ => {
            let read =
                client.call(&key, federate_client::Verb::MetadataOnly(&federate_client::Verb::Get)).await;
            read.is_ok_and(|object| is_held_by_us_alone(&object))
        }
    };
    let what = if target.name.is_empty() { format!("a {}", resource.kind) } else { key.to_string() };
    let started = Instant::now();
    let wait = async {
        while is_held().await {
            if view.hub.pause_state().is_paused() || view.hub.is_paused(&key) {
                return Some(format!("{what} stays until the pause ends"));
            }
            sleep((started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(250))).await;
        }
        None
    };
    let late = |_| {
        Some(format!("{what} stays until its copies are gone; `federate status` shows what it waits for"))
    };
    timeout(DELETE_WAIT, wait).await.unwrap_or_else(late)
}
