//! Answers what an API server asks of a kubelet: containers' logs, and their usage.
//!
//! The API server uses this as its proxy for every node, pod and Service. It answers for nodes itself, refuses the rest,
//! and dials nothing.

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Frame, Incoming},
    header::{CONTENT_TYPE, HeaderValue, WARNING},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{
    ResourceExt,
    runtime::reflector::{ObjectRef, Store},
};
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio_rustls::TlsAcceptor;

use crate::error::{Error, Result, cannot};

pub(super) const PORT: u16 = 10250;
const SIMULATED: &str = "sandbox nodes are simulated, so no container runs";
/// How often a followed log looks whether its container still runs.
const POLL: Duration = Duration::from_millis(250);

type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(super) struct Server {
    listener: UnixListener,
    tls: TlsAcceptor,
}

impl Server {
    pub fn bind(socket: &Path) -> Result<Self> {
        let _ = std::fs::remove_file(socket);
        let listener = UnixListener::bind(socket).map_err(cannot("listen on", socket))?;
        // An API server does not verify kubelets by default.
        let identity = rcgen::generate_simple_self_signed([]).map_err(Error::Credentials)?;
        let tls =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .and_then(|tls| {
                    tls.with_no_client_auth()
                        .with_single_cert(vec![identity.cert.into()], identity.signing_key.into())
                })
                .map_err(|error| cannot("serve TLS on", socket)(std::io::Error::other(error)))?;
        Ok(Self { listener, tls: Arc::new(tls).into() })
    }

    pub async fn run(self, pods: Store<Pod>) {
        loop {
            let Ok((socket, _)) = self.listener.accept().await else {
                tokio::time::sleep(POLL).await;
                continue;
            };
            let (tls, pods) = (self.tls.clone(), pods.clone());
            let proxy = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(connect(request, &tls, &pods)))
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), proxy).with_upgrades());
        }
    }
}

fn text(code: StatusCode, body: impl Into<Bytes>) -> Answer {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = code;
    response
}

fn connect(request: Request<Incoming>, tls: &TlsAcceptor, pods: &Store<Pod>) -> Answer {
    if request.method() != Method::CONNECT || request.uri().port_u16() != Some(PORT) {
        let mut refusal = text(StatusCode::SERVICE_UNAVAILABLE, "");
        refusal.extensions_mut().insert(hyper::ext::ReasonPhrase::from_static(SIMULATED.as_bytes()));
        return refusal;
    }
    let (tls, pods, node) = (tls.clone(), pods.clone(), request.uri().host().unwrap_or_default().to_owned());
    tokio::spawn(async move {
        let stream = tls.accept(TokioIo::new(hyper::upgrade::on(request).await.ok()?)).await.ok()?;
        let kubelet =
            service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, &node, &pods))));
        http1::Builder::new().serve_connection(TokioIo::new(stream), kubelet).await.ok()
    });
    text(StatusCode::OK, "")
}

fn answer(request: &Request<Incoming>, node: &str, pods: &Store<Pod>) -> Answer {
    let is_set = |flag: &str| {
        request.uri().query().unwrap_or_default().split('&').any(|pair| pair == format!("{flag}=true"))
    };
    match Vec::from_iter(request.uri().path().split('/'))[..] {
        ["", "containerLogs", namespace, pod, container] => {
            let (pods, pod, container) =
                (pods.clone(), ObjectRef::new(pod).within(namespace), container.to_owned());
            logs(move || status_of(&*pods.get(&pod)?, &container), is_set)
        }
        ["", "stats", "summary"] => {
            let mut response = text(StatusCode::OK, summary(node, pods).to_string());
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            response
                .headers_mut()
                .insert(WARNING, HeaderValue::from_static("299 - \"these figures are simulated\""));
            response
        }
        _ => text(StatusCode::BAD_REQUEST, SIMULATED),
    }
}

fn status_of(pod: &Pod, container: &str) -> Option<ContainerStatus> {
    let status = pod.status.as_ref()?;
    let mut all = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    all.find(|own| own.name == container).cloned()
}

/// A container's log is one line. If it is followed, it ends with the container.
fn logs(
    status: impl Fn() -> Option<ContainerStatus> + Send + 'static,
    is_set: impl Fn(&str) -> bool,
) -> Answer {
    let ContainerStatus { name, image, state, .. } = status().unwrap_or_default();
    let state = state.unwrap_or_default();
    let started =
        state.running.and_then(|own| own.started_at).or(state.terminated.and_then(|own| own.started_at));
    let Some(started) = started else {
        let why = state.waiting.and_then(|waiting| waiting.message).unwrap_or_else(|| SIMULATED.into());
        return text(StatusCode::BAD_REQUEST, format!("container {name:?} is waiting to start: {why}"));
    };
    if is_set("previous") {
        return text(StatusCode::BAD_REQUEST, format!("previous terminated container {name:?} not found"));
    }
    let time = if is_set("timestamps") { format!("{:.9} ", started.0) } else { String::new() };
    let line = Bytes::from(format!(
        "{time}This log of {name} ({image}) is simulated: no container runs in the sandbox.\n"
    ));
    if !is_set("follow") {
        return text(StatusCode::OK, line);
    }
    let end = async move {
        while status().and_then(|status| status.state?.running).is_some() {
            tokio::time::sleep(POLL).await;
        }
    };
    let frames = stream::iter([Ok(Frame::data(line))]).chain(stream::pending().take_until(end));
    Response::new(StreamBody::new(frames).boxed_unsync())
}

/// Each running container on the node with this address uses a millicore and a mebibyte.
fn summary(node: &str, pods: &Store<Pod>) -> Value {
    let of_pod = |pod: Arc<Pod>| {
        let status = pod.status.as_ref().filter(|status| status.host_ip.as_deref() == Some(node))?;
        let running = status.container_statuses.iter().flatten().filter(|container| container.ready);
        let usage = running.map(|container| {
            json!({"name": container.name, "cpu": {"usageNanoCores": 1_000_000}, "memory": {"workingSetBytes": 1 << 20}})
        });
        let containers = Some(Vec::from_iter(usage)).filter(|containers| !containers.is_empty())?;
        let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        Some(
            json!({"podRef": {"name": pod.name_any(), "namespace": pod.namespace()}, "cpu": {"time": time}, "containers": containers}),
        )
    };
    json!({"pods": Vec::from_iter(pods.state().into_iter().filter_map(of_pod))})
}
