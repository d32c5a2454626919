//! Passes a request to the hub or to a member, and its answer back. An upgraded connection is copied and never parsed.

use http::{HeaderMap, HeaderValue, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    call::{Call, remove_hop_by_hop, subprotocols},
    limits::{HUB_TIMEOUT, MAX_UPGRADES},
    member::Member,
    reply::{Body, Failure, Response, Result},
};

static UPGRADES: Semaphore = Semaphore::const_new(MAX_UPGRADES);

/// The headers that pass between a caller and a member. A credential, a redirect or a cookie never does.
const SHARED_WITH_MEMBERS: [&str; 13] = [
    "accept",
    "content-type",
    "retry-after",
    "warning",
    "upgrade",
    "sec-websocket-accept",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-protocol",
    "sec-websocket-version",
    "x-stream-protocol-version",
    "x-accepted-stream-protocol-versions",
    "x-content-type-options",
];

fn shared_with_members(headers: &HeaderMap) -> HeaderMap {
    let shared = headers.iter().filter(|(name, _)| SHARED_WITH_MEMBERS.contains(&name.as_str()));
    shared.map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub async fn to_hub(call: &Call, body: Body) -> Result {
    to_hub_with(call, call.headers.clone(), body).await
}

/// Like [`to_hub`], with an edited copy of the caller's headers.
pub async fn to_hub_with(call: &Call, mut headers: HeaderMap, body: Body) -> Result {
    let upgrade = ask_for_upgrade(call, &mut headers)?;
    let response = call.send(call.method.clone(), call.path_and_query(), headers, body).await?;
    Ok(finish(response, upgrade))
}

/// Sends the caller's request to a path of a member, with the federation's credential.
pub async fn to_member(call: &Call, member: &Member, path: &str, body: Vec<u8>) -> Result {
    let mut headers = shared_with_members(&call.headers);
    headers.remove(header::SEC_WEBSOCKET_PROTOCOL);
    let protocols = Vec::from_iter(subprotocols(&call.headers, false)).join(", ");
    if let Some(value) = protocols.parse::<HeaderValue>().ok().filter(|value| !value.is_empty()) {
        headers.insert(header::SEC_WEBSOCKET_PROTOCOL, value);
    }
    let upgrade = ask_for_upgrade(call, &mut headers)?;
    let path = call.uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    let mut response = member.send(call, call.method.clone(), &path, headers, body, HUB_TIMEOUT).await?;
    *response.headers_mut() = shared_with_members(response.headers());
    Ok(finish(response, upgrade))
}

type Upgrade = (OnUpgrade, SemaphorePermit<'static>);

fn ask_for_upgrade(call: &Call, headers: &mut HeaderMap) -> Result<Option<Upgrade>> {
    let Some((protocol, connection)) = &call.upgrade else { return Ok(None) };
    let permit = UPGRADES.try_acquire().map_err(|_| {
        let message = format!("this gateway already carries {MAX_UPGRADES} streams");
        Failure::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message).with_retry()
    })?;
    announce_upgrade(headers, protocol.clone());
    Ok(Some((connection.clone(), permit)))
}

fn announce_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, protocol);
}

fn finish(mut response: Response, upgrade: Option<Upgrade>) -> Response {
    let protocol = response.headers().get(header::UPGRADE).cloned();
    remove_hop_by_hop(response.headers_mut());
    if let (StatusCode::SWITCHING_PROTOCOLS, Some((caller, permit)), Some(protocol)) =
        (response.status(), upgrade, protocol)
    {
        announce_upgrade(response.headers_mut(), protocol);
        let server = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            if let Ok((caller, server)) = tokio::try_join!(caller, server) {
                federate_client::splice(TokioIo::new(caller), TokioIo::new(server)).await;
            }
            drop(permit);
        });
    }
    response
}
