//! Passes the hub's requests to the agent's own API server. Only a request's path and query say where it goes.

use std::{convert::Infallible, fmt::Display};

use federate_client::Client;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade};
use hyper_util::rt::TokioIo;
use kube::client::Body;

use crate::protocol::FAILURE_HEADER;

/// An API server takes 3 MiB of an object, which JSON's escapes can make six times as long.
const MAX_BODY_BYTES: usize = 20 << 20;

/// The answer for something that the agent could not do.
pub fn failure(cause: impl Display) -> Response<Body> {
    let mut response = Response::new(cause.to_string().into_bytes().into());
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response.headers_mut().insert(FAILURE_HEADER, HeaderValue::from_static("true"));
    response
}

pub async fn forward(member: &Client, request: Request<Incoming>) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) => return failure(format!("the agent cannot read the request: {error}")),
    };
    let Some(path) = head.uri.path_and_query().filter(|path| path.path().starts_with('/')) else {
        return failure("the request has no path");
    };
    (head.uri, head.version) = (path.clone().into(), Version::HTTP_11);
    // The member's client sets each of these itself.
    for name in [header::HOST, header::AUTHORIZATION, header::USER_AGENT] {
        head.headers.remove(name);
    }
    head.extensions.clear();
    let answer = member.exchange(Request::from_parts(head, body.into())).await;
    answer.unwrap_or_else(|error| failure(format!("its agent cannot reach its API server: {error}")))
}

/// Accepts a CONNECT, and serves HTTP/1.1 inside its stream. HTTP/2 has no other way to carry an `Upgrade`.
pub fn connect(member: Client, request: Request<Incoming>) -> Response<Body> {
    let service = service_fn(move |request| forward_upgrade(member.clone(), request));
    tokio::spawn(async move {
        let stream = upgrade::on(request).await?;
        http1::Builder::new().serve_connection(stream, service).with_upgrades().await
    });
    Response::new(Body::empty())
}

async fn forward_upgrade(
    member: Client,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let hub = upgrade::on(&mut request);
    let mut response = forward(&member, request).await;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = upgrade::on(&mut response);
        tokio::spawn(async move {
            if let Ok((hub, server)) = tokio::try_join!(hub, server) {
                federate_client::splice(TokioIo::new(hub), TokioIo::new(server)).await;
            }
        });
    }
    Ok(response)
}
