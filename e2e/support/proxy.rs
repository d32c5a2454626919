//! A loopback HTTPS proxy before one API server, which fails in the way that a test asks for.

use std::{
    future::pending,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Cluster, block_on, sandbox::TestSandbox};

type Body = StreamBody<stream::BoxStream<'static, anyhow::Result<Frame<Bytes>>>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// Every request is answered with this status, and a 429 with `Retry-After: 1`.
    Status(u16),
    /// The first request for each method and path is answered with a 429, as by an API server that has just started.
    Initializing,
    /// As [`Fault::Status`], for writes alone.
    WriteStatus(u16),
    /// The same for the writes whose URL has this text.
    Refuse(u16, String),
    /// Reads whose URL has this text wait until a fault is set again.
    Hold(String),
    /// Writes are carried out, and the connection is closed in place of the answer.
    LostReplies,
    /// Every request is answered 200 with this body.
    Garbage(String),
    /// The first write whose path has this text is carried out. No other is, and none is answered.
    StallAfterWrite(String),
}

#[derive(Default)]
struct State {
    token: u128,
    fault: Fault,
    /// How many requests the fault has hit.
    hits: usize,
    /// Method and URL of each request.
    requests: Vec<String>,
    /// Ends the watches that are open with a 410.
    expiry: CancellationToken,
    /// Makes the connections that are open go quiet for good.
    silence: CancellationToken,
    /// Lets the reads go on that are held.
    release: CancellationToken,
}

pub struct Proxy {
    state: Arc<Mutex<State>>,
    address: SocketAddr,
    certificate: String,
    _server: AbortOnDropHandle<()>,
}

fn answer(status: u16, text: String) -> Response<Body> {
    let body = StreamBody::new(stream::iter([Ok(Frame::data(text.into()))]).boxed());
    Response::builder().status(status).header(header::RETRY_AFTER, 1).body(body).unwrap()
}

async fn relay(
    server: &kube::Client,
    state: &Mutex<State>,
    request: Request<Incoming>,
) -> anyhow::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let (url, is_write) = (head.uri.to_string(), head.method != Method::GET);
    let (fault, hits, expiry, release) = {
        let mut state = state.lock();
        let request = format!("{} {url}", head.method);
        let path = |request: &str| request.split('?').next().map(str::to_owned);
        let is_first = state.fault == Fault::Initializing
            && !state.requests.iter().any(|earlier| path(earlier) == path(&request));
        state.requests.push(request);
        let is_hit = match &state.fault {
            Fault::None => false,
            Fault::Initializing => is_first,
            Fault::Status(_) | Fault::Garbage(_) => true,
            Fault::WriteStatus(_) | Fault::LostReplies => is_write,
            Fault::Hold(text) => !is_write && url.contains(text),
            Fault::Refuse(_, text) | Fault::StallAfterWrite(text) => is_write && url.contains(text),
        };
        state.hits += usize::from(is_hit);
        (
            if is_hit { state.fault.clone() } else { Fault::None },
            state.hits,
            state.expiry.clone(),
            state.release.clone(),
        )
    };
    match fault {
        Fault::Status(status) | Fault::WriteStatus(status) | Fault::Refuse(status, _) => {
            return Ok(answer(status, String::new()));
        }
        Fault::Initializing => return Ok(answer(429, String::new())),
        Fault::Hold(_) => release.cancelled().await,
        Fault::Garbage(text) => return Ok(answer(200, text)),
        Fault::StallAfterWrite(_) if hits > 1 => pending().await,
        _ => {}
    }
    let token = format!("Bearer {}", state.lock().token);
    if head.headers.remove(header::AUTHORIZATION).is_none_or(|given| given != token) {
        return Ok(answer(401, String::new()));
    }
    head.headers.remove(header::HOST);
    // In a task of its own, so that a client's death does not call the write off.
    let (server, request) =
        (server.clone(), Request::from_parts(head, body.collect().await?.to_bytes().into()));
    let (head, body) = tokio::spawn(async move { server.send(request).await }).await??.into_parts();
    match fault {
        Fault::LostReplies => anyhow::bail!("the reply is lost"),
        Fault::StallAfterWrite(_) => pending().await,
        _ => {}
    }
    let mut pieces = body.into_data_stream().map(|piece| Ok(Frame::data(piece?))).boxed();
    if url.contains("watch=true") {
        let gone = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}});
        let last = stream::iter([Ok(Frame::data(format!("{gone}\n").into()))]);
        let cause = expiry.clone();
        let last = last.filter(move |_| std::future::ready(cause.is_cancelled()));
        pieces = pieces.take_until(expiry.cancelled_owned()).chain(last).boxed();
    }
    Ok(Response::from_parts(head, StreamBody::new(pieces)))
}

impl Proxy {
    /// Starts a proxy that forwards the requests that bear the proxy's own token, as the cluster's administrator.
    pub fn before(cluster: &Cluster) -> Self {
        let (acceptor, certificate) = super::tls::loopback().unwrap();
        let listener = block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let (address, state) = (
            listener.local_addr().unwrap(),
            Arc::new(Mutex::new(State { token: rand::random(), ..State::default() })),
        );
        let (server, shared) = (cluster.raw_client(), state.clone());
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (server, state, acceptor) = (server.clone(), shared.clone(), acceptor.clone());
                connections.spawn(async move {
                    socket.set_nodelay(true)?;
                    let silence = state.lock().silence.clone();
                    let service = hyper::service::service_fn(|request| relay(&server, &state, request));
                    let socket = TokioIo::new(acceptor.accept(socket).await?);
                    let mut connection =
                        hyper::server::conn::http1::Builder::new().serve_connection(socket, service);
                    match silence.run_until_cancelled(&mut connection).await {
                        Some(ended) => anyhow::Ok(ended?),
                        None => pending().await,
                    }
                });
                while connections.try_join_next().is_some() {}
            }
        };
        let server = AbortOnDropHandle::new(super::runtime().spawn(serve));
        Self { state, address, certificate, _server: server }
    }

    /// Has this hub's controller reach a member through the proxy.
    pub fn route_member(&self, member: &str, sandbox: &TestSandbox) {
        let (hub, credential) = (Cluster::new(sandbox, "hub", "federate-system"), self.credential());
        let earlier = self.requests().len();
        hub.patch(
            &format!("secrets/cluster-{member}"),
            &json!({"stringData": {"kubeconfig": credential.to_string()}}),
        );
        hub.patch(
            &format!("clusters/{member}"),
            &json!({"spec": {"server": credential["clusters"][0]["cluster"]["server"]}}),
        );
        super::await_eq(
            || self.requests()[earlier..].iter().any(|request| request.contains("watch=true")),
            true,
        );
    }

    /// Starts a proxy for the hub. Also returns a kubeconfig that goes through the proxy.
    pub fn before_hub(sandbox: &TestSandbox) -> (Self, PathBuf) {
        let (proxy, path) =
            (Self::before(&Cluster::new(sandbox, "hub", "")), sandbox.dir().join("proxy.kubeconfig"));
        std::fs::write(&path, proxy.credential().to_string()).unwrap();
        (proxy, path)
    }

    /// A kubeconfig that goes through the proxy.
    pub fn credential(&self) -> Value {
        let cluster = json!({"server": format!("https://{}", self.address), "certificate-authority-data": BASE64_STANDARD.encode(&self.certificate)});
        json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": cluster}],
            "users": [{"name": "proxy", "user": {"token": self.state.lock().token.to_string()}}],
        })
    }

    pub fn set(&self, fault: Fault) {
        let mut state = self.state.lock();
        (state.fault, state.hits) = (fault, 0);
        std::mem::take(&mut state.release).cancel();
    }

    /// How many requests the present fault has hit.
    pub fn hits(&self) -> usize {
        self.state.lock().hits
    }

    /// Whether the proxy holds a write's answer back.
    pub fn is_stalled(&self) -> bool {
        self.is_forwarding() && self.hits() > 0
    }

    /// Whether the proxy has no fault, other than [`Fault::StallAfterWrite`].
    pub fn is_forwarding(&self) -> bool {
        matches!(self.state.lock().fault, Fault::None | Fault::StallAfterWrite(_))
    }

    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }

    pub fn expire_watches(&self) {
        std::mem::take(&mut self.state.lock().expiry).cancel();
    }

    /// Leaves every connection half open, as a NAT that has lost its table does. New ones work.
    pub fn stall_connections(&self) {
        std::mem::take(&mut self.state.lock().silence).cancel();
    }
}
