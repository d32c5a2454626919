//! Accepts connections, and serves HTTP/2 or HTTP/1.1 on each.
//!
//! A connection can be closed to make room until the hub has accepted a caller on it. So strangers can displace only each
//! other and clients that are still connecting.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use http::header;
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::{Instant, timeout},
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use crate::{
    call::{AUDIT_ID, Call, Origin, subprotocols, unauthorized},
    certificate::Subject,
    dispatch::{Current, dispatch},
    limits::{
        HANDSHAKE_TIMEOUT, IDLE_TIMEOUT, KEEP_ALIVE, MAX_CONNECTIONS, MAX_HEADER_BYTES,
        MAX_REQUESTS_PER_CONNECTION, MAX_UNAUTHENTICATED,
    },
    reply::{self, Failure, Response},
    tls::{Renewing, Tls},
};

/// How long a certificate counts as verified, so that its expiry or a new authority takes effect on open connections.
const VERIFIED_FOR: Duration = Duration::from_secs(1);

pub struct Server {
    pub tls: Renewing,
    pub current: Current,
    /// Cancelled to have connections finish their requests and close.
    pub closing: CancellationToken,
    /// The requests whose answers have not begun.
    pub unanswered: TaskTracker,
}

impl Server {
    pub async fn accept(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let serve = |socket, address: SocketAddr| {
            let (accepted, room) = (CancellationToken::new(), room.clone());
            let connection = self.clone().serve(socket, address.ip().to_canonical(), accepted.clone());
            async move {
                let mut task = AbortOnDropHandle::new(tokio::spawn(connection));
                let admitted = async {
                    accepted.cancelled().await;
                    room.acquire_owned().await
                };
                let permit = tokio::select! {
                    _ = &mut task => return,
                    permit = admitted => permit,
                };
                tokio::spawn(async move { drop((task.await, permit)) });
            }
        };
        federate_client::accept(listener, MAX_UNAUTHENTICATED, serve).await
    }

    async fn serve(self: Arc<Self>, socket: TcpStream, address: IpAddr, accepted: CancellationToken) {
        let _ = socket.set_nodelay(true);
        let _ = socket2::SockRef::from(&socket)
            .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEP_ALIVE));
        let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, self.tls.current().acceptor.accept(socket)).await
        else {
            return;
        };
        let (_, session) = stream.get_ref();
        let is_http2 = session.alpn_protocol() == Some(b"h2");
        let connection = Arc::new(Connection {
            chain: session.peer_certificates().unwrap_or_default().to_vec(),
            verified: Mutex::default(),
            requests: watch::Sender::new(0),
            server: self,
            address,
            accepted,
        });
        let service = service_fn(|request| connection.clone().answer(request));
        let io = TokioIo::new(stream);
        macro_rules! run {
            ($served:expr) => {{
                let mut served = pin!($served);
                tokio::select! {
                    _ = served.as_mut() => return,
                    () = connection.until_unwanted() => served.as_mut().graceful_shutdown(),
                }
                // A client that ignores the request to close has no request left by then, or it would not be idle.
                tokio::select! {
                    _ = served => {}
                    () = connection.until_idle(HANDSHAKE_TIMEOUT) => {}
                }
            }};
        }
        if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .timer(TokioTimer::new())
                .keep_alive_interval(KEEP_ALIVE)
                .max_header_list_size(MAX_HEADER_BYTES);
            run!(builder.max_concurrent_streams(MAX_REQUESTS_PER_CONNECTION).serve_connection(io, service));
        } else {
            // The time for headers begins when the last answer ends, so it is the idle time that limits them.
            let mut builder = http1::Builder::new();
            builder.header_read_timeout(None).max_buf_size(MAX_HEADER_BYTES as usize);
            run!(builder.serve_connection(io, service).with_upgrades());
        }
    }
}

struct Connection {
    server: Arc<Server>,
    address: IpAddr,
    accepted: CancellationToken,
    chain: Vec<CertificateDer<'static>>,
    verified: Mutex<Option<(Instant, Option<Arc<Subject>>)>>,
    /// The requests whose answers have not ended.
    requests: watch::Sender<usize>,
}

/// Counts one request of a connection until dropped.
struct Active(watch::Sender<usize>);

impl Drop for Active {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Connection {
    async fn until_idle(&self, period: Duration) {
        let mut requests = self.requests.subscribe();
        while requests.wait_for(|count| *count == 0).await.is_ok()
            && timeout(period, requests.changed()).await.is_ok()
        {}
    }

    async fn until_unwanted(&self) {
        self.server.closing.run_until_cancelled(self.until_idle(IDLE_TIMEOUT)).await;
    }

    fn subject(&self, tls: &Tls) -> Option<Arc<Subject>> {
        let mut verified = self.verified.lock();
        verified.take_if(|(at, _)| at.elapsed() > VERIFIED_FOR);
        let verify = || (Instant::now(), Subject::verify(&self.chain, &*tls.verifier).map(Arc::new));
        verified.get_or_insert_with(verify).1.clone()
    }

    async fn answer(self: Arc<Self>, request: http::Request<Incoming>) -> Result<Response, Infallible> {
        self.requests.send_modify(|count| *count += 1);
        let (active, _unanswered) = (Active(self.requests.clone()), self.server.unanswered.token());
        let (tls, (head, body)) = (self.server.tls.current(), request.into_parts());
        let subject = self.subject(&tls);
        let has_token = head.headers.contains_key(header::AUTHORIZATION)
            || subprotocols(&head.headers, true).next().is_some();
        let is_refused = subject.is_none() && !self.chain.is_empty() && !has_token;
        let call =
            Call::new(Origin { tls, address: self.address, subject, accepted: self.accepted.clone() }, head);
        let audit_id = call.audit_id.clone();
        let answer = if is_refused {
            Err(unauthorized())
        } else {
            dispatch(call, self.server.current.clone(), reply::boxed(body)).await
        };
        let mut response = answer.unwrap_or_else(Failure::into_response);
        response.headers_mut().insert(AUDIT_ID, audit_id);
        // The closure lives as long as the body.
        let keep_active = move |error| {
            let _ = &active;
            error
        };
        Ok(response.map(|body| body.map_err(keep_active).boxed_unsync()))
    }
}
