//! Chooses who answers a request. Whatever is not named here goes to the hub as it is.

use std::{sync::Arc, time::Duration};

use federate_client::HUB_ONLY_HEADER;
use http::Method;
use tokio::sync::watch::Receiver;

use crate::{
    bodies,
    call::Call,
    clusters,
    collection::Collection,
    discovery,
    federation::Federation,
    forward,
    limits::MAX_BODY_BYTES,
    list, metrics,
    reply::{self, Body, Failure, Result},
    route::{METRICS_GROUP, Merged, Target},
    single, watch, writes,
};

/// How long a request that needs the members waits for a controller that is starting.
const START_WAIT: Duration = Duration::from_secs(5);

pub type Current = Receiver<Option<Arc<Federation>>>;

async fn started(mut current: Current) -> Result<Arc<Federation>> {
    let federation = tokio::time::timeout(START_WAIT, current.wait_for(Option::is_some)).await;
    let federation = federation.ok().and_then(|federation| federation.ok()?.clone());
    federation
        .ok_or_else(|| Failure::unavailable("the gateway has not yet read the hub's members").with_retry())
}

pub async fn dispatch(mut call: Call, current: Current, body: Body) -> Result {
    if let Some(rest) = call.uri.path().strip_prefix("/clusters/") {
        return clusters::serve(&call, &*started(current).await?, rest, body).await;
    }
    let Some(target) = Target::parse(call.uri.path()).filter(|_| !call.headers.contains_key(HUB_ONLY_HEADER))
    else {
        return forward::to_hub(&call, body).await;
    };
    if target == Target::default() && call.method == Method::GET {
        return discovery::groups(&call).await;
    }
    if target.group == METRICS_GROUP {
        let pods = Collection::new(Arc::new(call), started(current).await?, Merged::Pods, &target.namespace);
        return metrics::serve(pods, &target).await;
    }
    let is_read = call.method == Method::GET;
    let Some(merged) = target.merged().filter(|_| is_read || !target.name.is_empty()) else {
        let federation = current.borrow().clone();
        return writes::pass(&call, federation.as_deref(), &target, body).await;
    };
    let federation = started(current).await?;
    if target.name.is_empty() {
        if call.upgrade.is_some() {
            return Err(Failure::bad_request("the gateway does not watch members' objects over a WebSocket"));
        }
        let is_watch = call.params.is_set("watch");
        let collection = Collection::new(Arc::new(call), federation, merged, &target.namespace);
        return if is_watch { watch::watch(collection).await } else { list::list(collection, &target).await };
    }
    let mut read = bytes::Bytes::new();
    if !is_read {
        // Strangers must not make the gateway hold bodies.
        if !call.origin.accepted.is_cancelled() {
            call.identify().await?;
        }
        read = reply::read(body, MAX_BODY_BYTES).await?;
        read =
            bodies::restore_versions(read, call.method == Method::DELETE, target.subresource == "eviction");
    }
    call.headers.remove(http::header::CONTENT_LENGTH);
    single::serve(Collection::new(Arc::new(call), federation, merged, &target.namespace), &target, read).await
}
