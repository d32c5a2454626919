//! The hub's end of one connection, on which it is the HTTP/2 client.

use http::{Method, Request, Response, Uri, header};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
    upgrade,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::client::Body;
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::protocol::{self, CONNECTION_WINDOW, FAILURE_HEADER, PING_PERIOD, STREAM_WINDOW, TIMEOUT};

/// HTTP/2 needs one, and the agent ignores it.
const AUTHORITY: &str = "member";

/// Why a request has no answer from the member's API server.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no agent is connected")]
    NoAgent,
    #[error("the connection to its agent broke")]
    Broken,
    /// The agent's own words.
    #[error("{0}")]
    Agent(String),
}

/// Sends requests to one agent.
#[derive(Clone)]
pub struct Session(http2::SendRequest<Body>);

/// An open connection. Dropping it closes the socket, and so ends every request and stream on it.
pub struct Open {
    pub session: Session,
    /// Cancelled once the connection takes no more requests. Those under way may go on.
    pub ended: CancellationToken,
    _tasks: DropGuard,
}

/// Runs a connection's tasks until the token is cancelled. hyper would keep the socket for as long as any stream lives.
#[derive(Clone)]
struct Tasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

pub async fn open(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> hyper::Result<Open> {
    let (tasks, ended) = (Tasks(CancellationToken::new()), CancellationToken::new());
    let guard = tasks.0.clone().drop_guard();
    let (sender, connection) = http2::Builder::new(tasks.clone())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_PERIOD)
        .keep_alive_timeout(PING_PERIOD)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(STREAM_WINDOW as usize / 4)
        .handshake(TokioIo::new(stream))
        .await?;
    let on_end = ended.clone().drop_guard();
    hyper::rt::Executor::execute(&tasks, async move { drop((connection.await, on_end)) });
    Ok(Open { session: Session(sender), ended, _tasks: guard })
}

impl Session {
    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    /// Sends a request whose URI is a path. After a 101, the answer has its upgraded connection as over HTTP/1.1.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let response = if request.headers().contains_key(header::UPGRADE) {
            self.send_upgrade(request).await
        } else {
            let mut uri = std::mem::take(request.uri_mut()).into_parts();
            (uri.scheme, uri.authority) = (Some(http::uri::Scheme::HTTPS), AUTHORITY.parse().ok());
            *request.uri_mut() = Uri::from_parts(uri).map_err(|_| Failure::Broken)?;
            self.0.clone().send_request(request).await
        };
        let response = response.map_err(|_| Failure::Broken)?;
        if !response.headers().contains_key(FAILURE_HEADER) {
            return Ok(response);
        }
        let cause = protocol::read(response.into_body()).await.unwrap_or_default();
        // It ends up in a Cluster's condition.
        Err(Failure::Agent(String::from_utf8_lossy(&cause).chars().take(300).collect()))
    }

    async fn send_upgrade(&self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        let mut connect = Request::new(Body::empty());
        (*connect.method_mut(), *connect.uri_mut()) = (Method::CONNECT, Uri::from_static(AUTHORITY));
        let stream = upgrade::on(self.0.clone().send_request(connect).await?).await?;
        let (mut sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await
    }

    /// Exchanges one of the tunnel's own messages. `None` if that fails or takes too long.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<impl Serialize>,
    ) -> Option<T> {
        let body = body.and_then(|body| serde_json::to_vec(&body).ok()).unwrap_or_default();
        let request = Request::builder().method(method).uri(path).body(body.into()).ok()?;
        let exchange = async { protocol::read(self.send(request).await.ok()?.into_body()).await };
        serde_json::from_slice(&tokio::time::timeout(TIMEOUT, exchange).await.ok()??).ok()
    }
}
