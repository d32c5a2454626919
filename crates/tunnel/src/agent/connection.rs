//! One connection from an agent to a controller.

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use federate_api::agent::{PATH_PREFIX, STATUS_PATH};
use http::{Method, Request, Response, StatusCode, Uri};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::Body;
use rustls::pki_types::ServerName;
use serde::Serialize;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use super::{
    forward::{connect, failure, forward},
    shared::{Contact, Shared},
    state::Route,
};
use crate::{
    key::PrivateKey,
    protocol::{
        self, CONNECTION_WINDOW, HELLO_PATH, Hello, MAX_STREAMS, NEW_KEY_PATH, PING_PERIOD, Purpose,
        STREAM_WINDOW, TIMEOUT, VERDICT_PATH, Verdict,
    },
    tls,
};

/// How long the requests under way get to end when a connection is closed. Watches never end, so this is always waited.
const DRAIN: Duration = Duration::from_secs(2);

/// What a connection is to be.
pub struct Connection {
    pub shared: Arc<Shared>,
    pub route: Route,
    pub purpose: Purpose,
    /// `None` takes whichever controller answers.
    pub replica: Option<String>,
    /// The hub's last verdict on the connection. `None` while it has given none.
    pub verdict: watch::Sender<Option<Verdict>>,
}

impl Connection {
    /// Dials, and serves the hub until either side closes the connection.
    pub async fn run(self: &Arc<Self>, closing: &CancellationToken) -> Result<(), String> {
        let Some(dialled) = closing.run_until_cancelled(timeout(TIMEOUT, self.dial())).await else {
            return Ok(());
        };
        let stream = dialled.map_err(|_| format!("no answer within {TIMEOUT:?}"))??;
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_PERIOD)
            .keep_alive_timeout(PING_PERIOD)
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(STREAM_WINDOW as usize / 4)
            // The hub ends all of a member's watches at once, which is no attack.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize);
        let service = service_fn(|request| self.clone().answer(request));
        let mut served = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // Pings begin only after the hub's first frames. The hub closes a connection on which it has no verdict in time.
        let mut verdicts = self.verdict.subscribe();
        let silence =
            async { timeout(protocol::ADMISSION_TIMEOUT, verdicts.wait_for(Option::is_some)).await.is_err() };
        tokio::select! {
            ended = served.as_mut() => return ended.map_err(|error| format!("the connection broke: {error}")),
            true = silence => return Err("the hub has neither admitted nor refused this agent".into()),
            () = closing.cancelled() => served.as_mut().graceful_shutdown(),
        }
        let _ = timeout(DRAIN, served).await;
        Ok(())
    }

    async fn dial(&self) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>, String> {
        let Route { hub, key, .. } = &self.route;
        let url: Uri = hub.url.parse().map_err(|_| "its address is not a URL")?;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name = ServerName::try_from(host).map_err(|_| "its address has no valid host")?;
        let key =
            PrivateKey::parse(key).map_err(|_| "the stored key is damaged; run `federate invite` again")?;
        let config =
            tls::client(&key, &hub.key, self.replica.as_deref()).map_err(|error| error.to_string())?;
        let socket = federate_client::dial(&url).await.map_err(|error| error.to_string())?;
        TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(explain_handshake)
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let Self { shared, route, .. } = &*self;
        Ok(match (request.method(), request.uri().path()) {
            (&Method::CONNECT, _) => connect(shared.member.clone(), request),
            (&Method::GET, HELLO_PATH) if self.verdict.borrow().is_none() => {
                let state = shared.store.state();
                json_response(Hello {
                    name: route.name.clone(),
                    purpose: self.purpose,
                    hub: route.hub.clone(),
                    token: state.token_for(route).filter(|_| self.purpose == Purpose::Control).cloned(),
                    is_tentative: state.current.as_ref() != Some(route),
                })
            }
            (&Method::POST, VERDICT_PATH) => {
                let body = protocol::read(request.into_body()).await.unwrap_or_default();
                match serde_json::from_slice(&body) {
                    Ok(verdict) => self.obey(verdict).await.map_or_else(failure, json_response),
                    Err(_) => failure("the verdict is malformed"),
                }
            }
            (&Method::GET, STATUS_PATH) => json_response(shared.status()),
            (&Method::POST, NEW_KEY_PATH) => shared.new_key().await.map_or_else(failure, json_response),
            (_, path) if path.starts_with(PATH_PREFIX) => {
                let mut response = Response::new(Body::empty());
                *response.status_mut() = StatusCode::NOT_FOUND;
                response
            }
            _ => forward(&shared.member, request).await,
        })
    }

    /// Fails if the verdict cannot be stored, and the hub then sends it again.
    async fn obey(&self, verdict: Verdict) -> Result<(), String> {
        let Self { shared, route, .. } = self;
        self.verdict.send_replace(Some(verdict.clone()));
        if self.purpose != Purpose::Control {
            return Ok(());
        }
        shared.record(route, verdict.refusal.clone().map_or(Contact::Admitted, Contact::Refused));
        let known = shared.store.state();
        let mut changed = known.clone();
        changed.obey(route, &verdict);
        if changed != known {
            let stored = shared.store.update(|stored| stored.state.obey(route, &verdict)).await;
            stored.map_err(|error| format!("its agent cannot write {}: {error}", shared.store.key))?;
        }
        Ok(())
    }
}

fn json_response(message: impl Serialize) -> Response<Body> {
    Response::new(json!(message).to_string().into_bytes().into())
}

fn explain_handshake(error: io::Error) -> String {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            "the server there does not have the hub's key; restore the hub's tunnel key, or run `federate invite` again"
                .into()
        }
        Some(_) => format!("the server there is no tunnel ({error}); balancers and proxies must pass TLS through"),
        None => error.to_string(),
    }
}
