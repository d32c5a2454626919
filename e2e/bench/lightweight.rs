//! Simulated members: one HTTPS server on loopback that plays any number of them, told apart by their tokens.
//!
//! Each stores what is applied to it, lists it and announces it to its watches. It has no validation, defaults,
//! controllers or deletion.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    error::Error,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::keys::{KUBECONFIG, SYSTEM_NAMESPACE};
use federate_client::Client;
use futures::{StreamExt, channel::mpsc, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Bytes, Frame};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpSocket, task::JoinSet};

use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::{CLUSTER, Cluster, SECRET},
    workload::by_writers,
};

/// The name of the one Secret that a simulated member shows to its agent.
pub const AGENT_SECRET: &str = "agent";

type Chunks = stream::BoxStream<'static, Result<Frame<Bytes>, Infallible>>;

/// A path, and the JSON that is stored there.
type Form = (Arc<str>, Arc<str>);

#[derive(Default)]
struct Collection {
    /// By path: its version, and its JSON after the fields that differ by member.
    objects: BTreeMap<Arc<str>, (u64, Arc<str>)>,
    watches: Vec<mpsc::UnboundedSender<String>>,
}

#[derive(Default)]
struct Member {
    version: u64,
    collections: HashMap<String, Collection>,
}

#[derive(Default)]
pub struct State {
    members: Mutex<HashMap<String, Member>>,
    /// By the body that was applied, so that equal copies are stored once.
    stored: Mutex<HashMap<Bytes, Form>>,
    /// By member, the list that has its [`AGENT_SECRET`].
    agent_secrets: Mutex<HashMap<String, String>>,
    /// Before each answer.
    pub delay: Mutex<Duration>,
    pub applies: AtomicUsize,
    pub copies: AtomicUsize,
}

pub struct Lightweight {
    pub state: Arc<State>,
    address: SocketAddr,
    certificate: String,
    _server: AbortOnDropHandle<()>,
}

/// As managedFields names them, with every list owned whole.
fn fields(value: &Value) -> Value {
    Value::Object(
        value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, inner)| (format!("f:{name}"), fields(inner)))
            .collect(),
    )
}

fn render(member: &str, path: &str, (version, rest): &(u64, Arc<str>)) -> String {
    let uid = format!("{:0>36.36}", format!("{member}-{}", path.rsplit('/').next().unwrap_or_default()));
    format!(r#"{{"metadata":{{"uid":"{uid}","resourceVersion":"{version}",{rest}"#)
}

impl State {
    fn stored_form(&self, path: &str, body: Bytes) -> Option<Form> {
        if let Some(known) = self.stored.lock().get(&body) {
            return Some(known.clone());
        }
        let mut object: Value = serde_json::from_slice(&body).ok()?;
        let mut metadata = object.as_object_mut()?.remove("metadata")?;
        let mut owned = fields(&object);
        owned.as_object_mut()?.retain(|path, _| path != "f:kind" && path != "f:apiVersion");
        owned["f:metadata"] = fields(&json!({"labels": metadata["labels"]}));
        metadata.as_object_mut()?.retain(|field, _| field != "uid" && field != "resourceVersion");
        metadata["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
        metadata["managedFields"] = json!([{"manager": "federate", "operation": "Apply", "fieldsV1": owned}]);
        let rest = format!("{},{}", &metadata.to_string()[1..], &object.to_string()[1..]);
        // A body shares its connection's whole buffer.
        Some(
            self.stored
                .lock()
                .entry(Bytes::copy_from_slice(&body))
                .or_insert((path.into(), rest.into()))
                .clone(),
        )
    }

    fn apply(&self, name: &str, plural: &str, path: &str, body: Bytes) -> Option<String> {
        let (path, rest) = self.stored_form(path, body)?;
        let mut members = self.members.lock();
        let member = members.entry(name.to_owned()).or_default();
        member.version += 1;
        let (stored, collection) =
            ((member.version + 1, rest), member.collections.entry(plural.to_owned()).or_default());
        let text = render(name, &path, &stored);
        let is_new = collection.objects.insert(path, stored).is_none();
        self.applies.fetch_add(1, Ordering::Relaxed);
        self.copies.fetch_add(usize::from(is_new && plural != "namespaces"), Ordering::Relaxed);
        collection.watches.retain(|watch| watch.unbounded_send(event(&text)).is_ok());
        Some(text)
    }

    fn read(&self, name: &str, plural: &str, path: Option<&str>) -> Option<String> {
        let members = self.members.lock();
        let member = members.get(name);
        let objects =
            member.and_then(|member| member.collections.get(plural)).map(|collection| &collection.objects);
        if let Some(path) = path {
            return Some(render(name, path, objects?.get(path)?));
        }
        let items =
            Vec::from_iter(objects.into_iter().flatten().map(|(path, stored)| render(name, path, stored)));
        let version = member.map_or(0, |member| member.version) + 1;
        Some(format!(r#"{{"metadata":{{"resourceVersion":"{version}"}},"items":[{}]}}"#, items.join(",")))
    }

    fn watch(&self, name: &str, plural: &str, after: u64, seconds: u64) -> Chunks {
        let (sender, events) = mpsc::unbounded();
        let mut members = self.members.lock();
        let collection =
            members.entry(name.to_owned()).or_default().collections.entry(plural.to_owned()).or_default();
        let mut missed =
            Vec::from_iter(collection.objects.iter().filter(|(_, (version, _))| *version > after));
        missed.sort_by_key(|(_, (version, _))| *version);
        let missed =
            Vec::from_iter(missed.into_iter().map(|(path, stored)| event(&render(name, path, stored))));
        collection.watches.push(sender);
        let events =
            stream::iter(missed).chain(events).take_until(tokio::time::sleep(Duration::from_secs(seconds)));
        events.map(|text| Ok(Frame::data(text.into()))).boxed()
    }

    async fn answer(
        &self,
        request: http::Request<impl Body<Error: Error + Send + Sync + 'static>>,
    ) -> Result<http::Response<StreamBody<Chunks>>> {
        let delay = *self.delay.lock();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let (head, body) = request.into_parts();
        let token = head.headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let (name, path) = (token.unwrap_or_default().trim_start_matches("Bearer "), head.uri.path());
        let number =
            |key: &str| head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(key)?.parse().ok());
        let parts: Vec<_> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
        let text = match (&parts[..], number("timeoutSeconds=")) {
            ([], _) => Some(json!({"gitVersion": "v1.34.0"}).to_string()),
            (["namespaces", "kube-system"] | ["namespaces", SYSTEM_NAMESPACE, "configmaps", _], _) => {
                Some(json!({"metadata": {"uid": name}}).to_string())
            }
            (["namespaces", SYSTEM_NAMESPACE, "secrets"], None) => {
                self.agent_secrets.lock().get(name).cloned()
            }
            (["namespaces", plural @ SYSTEM_NAMESPACE, "secrets"] | [plural], Some(seconds)) => {
                let after = number("resourceVersion=").unwrap_or(0);
                return Ok(http::Response::new(StreamBody::new(self.watch(name, plural, after, seconds))));
            }
            ([plural], None) => self.read(name, plural, None),
            ([.., plural, _], _) if head.method == http::Method::PATCH => {
                self.apply(name, plural, path, body.collect().await?.to_bytes())
            }
            ([.., plural, _], _) => self.read(name, plural, Some(path)),
        };
        let (status, text) = text.map_or((404, String::new()), |text| (200, text));
        let response =
            http::Response::builder().status(status).header(http::header::CONTENT_LENGTH, text.len());
        Ok(response.body(StreamBody::new(stream::iter([Ok(Frame::data(text.into()))]).boxed()))?)
    }
}

fn event(object: &str) -> String {
    format!("{{\"type\":\"MODIFIED\",\"object\":{object}}}\n")
}

impl Lightweight {
    pub fn start() -> Result<Self> {
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: files.maximum, ..files },
        )?;
        let (acceptor, certificate) = crate::tls::loopback()?;
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (address, listener) = (socket.local_addr()?, socket.listen(4096)?);
        let state = Arc::new(State::default());
        let shared = state.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (state, acceptor) = (shared.clone(), acceptor.clone());
                connections.spawn(async move {
                    stream.set_nodelay(true)?;
                    let service = hyper::service::service_fn(|request| state.answer(request));
                    let stream = TokioIo::new(acceptor.accept(stream).await?);
                    anyhow::Ok(
                        hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await?,
                    )
                });
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { state, address, certificate, _server: AbortOnDropHandle::new(server) })
    }

    fn kubeconfig(&self, name: &str) -> Value {
        json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"certificate-authority-data": BASE64_STANDARD.encode(&self.certificate)}}],
            "users": [{"name": "u", "user": {"token": name}}],
        })
    }

    /// A client of one member that needs no socket. Hundreds of agents and their API servers would run out of them in one
    /// process.
    pub fn client(&self, name: &str) -> Result<Client> {
        let (state, token) = (self.state.clone(), http::HeaderValue::try_from(format!("Bearer {name}"))?);
        let service = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
            request.headers_mut().insert(http::header::AUTHORIZATION, token.clone());
            let state = state.clone();
            async move { state.answer(request).await }
        });
        let client = kube::Client::new(service, "default");
        Ok(Client::over(client.clone(), client))
    }

    /// Gives a member the Secret of an agent that has this state.
    pub fn set_agent_state(&self, name: &str, state: &Value) {
        let secret = json!({
            "metadata": {"name": AGENT_SECRET, "namespace": SYSTEM_NAMESPACE, "uid": name, "resourceVersion": "1"},
            "data": {"state": BASE64_STANDARD.encode(state.to_string())},
        });
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": [secret]});
        self.state.agent_secrets.lock().insert(name.into(), list.to_string());
    }

    /// Stores on the hub what `join` would, for so many members.
    pub async fn join(&self, hub: &Cluster, count: usize) -> Result<()> {
        let server = format!("https://{}", self.address);
        let join = async |index| {
            let name = format!("simulated-{index:04}");
            let kubeconfig = self.kubeconfig(&name);
            hub.create(
                &SECRET.key(SYSTEM_NAMESPACE, &name),
                json!({"stringData": {KUBECONFIG: kubeconfig.to_string()}}),
            )
            .await?;
            let spec = json!({"server": server, "secretRef": {"name": name}, "clusterUID": name});
            hub.create(&CLUSTER.key("", &name), json!({"spec": spec})).await
        };
        by_writers((0..count).map(join)).await
    }
}
