//! The [`Transport`] to a real API server.

use std::{fmt::Display, path::PathBuf, sync::Arc};

use federate_api::{Key, Resource, keys::FIELD_MANAGER};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use kube::{
    api::{
        DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, VersionMatch,
        WatchParams,
    },
    client::Body,
    core::request,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{
    Client, Error, Exchange, Query, Request, Transport, Verb, WatchStream,
    certificate_files::CertificateFiles, exec::ExecAuth, nesting,
};

/// An API server stores at most 3 MiB of an object, which JSON's escapes can make six times as long. A list asks
/// for smaller pages until they fit.
const MAX_RESPONSE_BYTES: usize = 20 << 20;

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// Has a gateway pass a request to the hub as it is. The controller and most commands do not want members' objects among
/// the hub's.
pub const HUB_ONLY_HEADER: HeaderName = HeaderName::from_static("federate-hub-only");

#[derive(Clone)]
struct Http {
    credential: Arc<Credential>,
    /// Goes before every path.
    prefix: String,
    /// Every request has [`HUB_ONLY_HEADER`].
    is_hub_only: bool,
    /// The server's authorities in DER, as they were at the start.
    roots: Option<Vec<Vec<u8>>>,
    /// The file that has the current authorities, if they may change.
    roots_file: Option<PathBuf>,
}

enum Credential {
    Fixed(kube::Client),
    Files(Box<CertificateFiles>),
    Plugin(Box<ExecAuth>),
    /// The other end adds the credential.
    Remote {
        requests: kube::Client,
        streams: kube::Client,
    },
}

/// A response body, in the chunks in which it arrives.
type Chunks = stream::BoxStream<'static, Result<Vec<u8>, Error>>;

impl Client {
    /// A client for a real API server. The client connects on first use, but an exec plugin runs now.
    pub fn connect(mut config: kube::Config) -> Result<Self, Error> {
        // kube panics on a token that cannot be a header.
        let user = serde_json::to_value(&config.auth_info).unwrap_or_default();
        if user["token"].as_str().is_some_and(|token| HeaderValue::from_str(token).is_err()) {
            return Err(Error::Unreachable("the token has a control character".into()));
        }
        // kube would retry 429 and 503 for minutes, hiding an outage from the caller's own backoff.
        config.default_retry = false;
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(FIELD_MANAGER)));
        let (roots, roots_file) = (config.root_cert.clone(), config.root_cert_file.clone());
        let credential = match ExecAuth::take_from(&mut config)? {
            Some(auth) => Credential::Plugin(Box::new(auth)),
            None if CertificateFiles::are_used_by(&config.auth_info) => {
                Credential::Files(Box::new(CertificateFiles::open(config)?))
            }
            None => Credential::Fixed(kube::Client::try_from(config)?),
        };
        Ok(Self::new(Arc::new(Http {
            credential: credential.into(),
            prefix: String::new(),
            is_hub_only: true,
            roots,
            roots_file,
        })))
    }

    /// A client whose requests go out through `requests`, but for those of [`Client::exchange`], which take `streams`.
    pub fn over(requests: kube::Client, streams: kube::Client) -> Self {
        let credential = Credential::Remote { requests, streams }.into();
        Self::new(Arc::new(Http {
            credential,
            prefix: String::new(),
            is_hub_only: false,
            roots: None,
            roots_file: None,
        }))
    }

    /// The last lines that a container has logged, of at most `max_bytes`.
    pub async fn log_tail(
        &self,
        pod: &Key,
        container: &str,
        lines: i64,
        max_bytes: i64,
    ) -> Result<Vec<u8>, Error> {
        let params = kube::api::LogParams {
            container: Some(container.into()),
            tail_lines: Some(lines),
            limit_bytes: Some(max_bytes),
            ..Default::default()
        };
        let request = collection(pod.resource, &pod.namespace).logs(&pod.name, &params);
        collect(successful(self.exchange(request.map_err(kube::Error::BuildRequest)?).await?).await?).await
    }

    /// Posts nothing to a path outside any collection, and reads the answer.
    pub async fn post(&self, path: &str) -> Result<Value, Error> {
        let request = http::Request::post(path).body(Vec::new()).map_err(|_| Error::Malformed)?;
        nesting::parse(&collect(successful(self.exchange(request).await?).await?).await?)
    }
}

impl Http {
    async fn send_http(&self, mut request: http::Request<Vec<u8>>) -> Result<http::Response<Body>, Error> {
        if !self.prefix.is_empty() {
            *request.uri_mut() =
                format!("{}{}", self.prefix, request.uri()).parse().map_err(|_| Error::Malformed)?;
        }
        if self.is_hub_only {
            request.headers_mut().insert(HUB_ONLY_HEADER, HeaderValue::from_static("true"));
        }
        let auth = match &*self.credential {
            Credential::Fixed(client) | Credential::Remote { requests: client, .. } => {
                return Ok(client.send(request.map(Body::from)).await?);
            }
            Credential::Files(files) => return Ok(files.client().send(request.map(Body::from)).await?),
            Credential::Plugin(auth) => auth,
        };
        let session = auth.session().await?;
        let response = session.client.send(request.clone().map(Body::from)).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            session.refuse();
            // The credential expired in transit and the server has done nothing, so a retry is safe.
            if session.has_expired() {
                return Ok(auth.session().await?.client.send(request.map(Body::from)).await?);
            }
        }
        Ok(response)
    }

    /// Sends a request, and returns the body of a successful answer.
    async fn open(&self, request: Encoded) -> Result<Chunks, Error> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        nesting::check_text(request.body())?;
        successful(self.send_http(request).await?).await
    }
}

/// The body of a successful answer.
async fn successful(response: http::Response<Body>) -> Result<Chunks, Error> {
    let (head, body) = response.into_parts();
    let body = body.into_data_stream().map(|piece| Ok(piece?.into())).boxed();
    if head.status.is_success() {
        return Ok(body);
    }
    let retry_after =
        head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(Error::refusal(head.status, &collect(body).await?, retry_after))
}

/// Appends the next chunk of a body to `buffer`. Returns false at the end of the body.
async fn read_more(body: &mut Chunks, buffer: &mut Vec<u8>) -> Result<bool, Error> {
    let Some(piece) = body.next().await.transpose()? else { return Ok(false) };
    if buffer.is_empty() {
        *buffer = piece
    } else {
        buffer.extend(piece)
    }
    if buffer.len() > MAX_RESPONSE_BYTES { Err(Error::TooLarge) } else { Ok(true) }
}

async fn collect(mut body: Chunks) -> Result<Vec<u8>, Error> {
    let mut buffer = Vec::new();
    while read_more(&mut body, &mut buffer).await? {}
    Ok(buffer)
}

/// Splits a body into lines, and drops an unterminated last line. An idle stream holds no buffer, because a fleet has
/// thousands of streams.
fn lines(body: Chunks) -> WatchStream {
    let next = async |(mut body, mut buffer): (Chunks, Vec<u8>)| {
        let mut searched = 0;
        loop {
            if let Some(end) = buffer[searched..].iter().position(|byte| *byte == b'\n') {
                let rest = buffer.split_off(searched + end + 1);
                return Ok(Some((buffer, (body, rest))));
            }
            searched = buffer.len();
            if !read_more(&mut body, &mut buffer).await? {
                return Ok(None);
            }
        }
    };
    stream::try_unfold((body, Vec::new()), next).boxed()
}

/// The events in the body of a watch.
pub fn lines_of(
    body: impl http_body::Body<Data = bytes::Bytes, Error: Display> + Send + 'static,
) -> WatchStream {
    let chunk = |piece: Result<bytes::Bytes, _>| piece.map(Vec::from);
    lines(body.map_err(|error| Error::Unreachable(error.to_string())).into_data_stream().map(chunk).boxed())
}

impl Transport for Http {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
        async move {
            let bytes = collect(self.open(encode(request)).await?).await?;
            nesting::parse(&bytes)
        }
        .boxed()
    }

    fn watch<'a>(
        &'a self,
        query: &'a Query,
        version: u64,
        seconds: u32,
    ) -> BoxFuture<'a, Result<WatchStream, Error>> {
        async move {
            let params = WatchParams {
                label_selector: query.labels.clone(),
                field_selector: query.fields.clone(),
                timeout: Some(seconds),
                ..WatchParams::default()
            };
            let collection = collection(query.resource, &query.namespace);
            let request = if query.metadata_only {
                collection.watch_metadata(&params, &version.to_string())
            } else {
                collection.watch(&params, &version.to_string())
            };
            Ok(lines(self.open(request).await?))
        }
        .boxed()
    }

    fn exchange(&self, request: http::Request<Vec<u8>>) -> Exchange<'_> {
        match &*self.credential {
            Credential::Remote { streams, .. } => {
                async { Ok(streams.send(request.map(Body::from)).await?) }.boxed()
            }
            _ => self.send_http(request).boxed(),
        }
    }

    fn below(&self, prefix: &str) -> Option<Arc<dyn Transport>> {
        Some(Arc::new(Self { prefix: prefix.into(), ..self.clone() }))
    }

    fn with_members_objects(&self) -> Option<Arc<dyn Transport>> {
        Some(Arc::new(Self { is_hub_only: false, ..self.clone() }))
    }

    fn authorities(&self) -> Option<String> {
        let encode = |der: &Vec<u8>| pem::encode(&pem::Pem::new("CERTIFICATE", der.clone()));
        match &self.roots_file {
            Some(path) => std::fs::read_to_string(path).ok(),
            None => Some(self.roots.as_ref()?.iter().map(encode).collect()),
        }
    }
}

fn collection(resource: &Resource, namespace: &str) -> request::Request {
    let root = if resource.group.is_empty() { "api" } else { "apis" };
    // kube escapes only names, and a namespace may come from a user's manifest, as a webhook's does.
    let escaped = utf8_percent_encode(namespace, const { &NON_ALPHANUMERIC.remove(b'-') });
    let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{escaped}/") };
    request::Request::new(format!("/{root}/{}/{scope}{}", resource.api_version(), resource.plural))
}

type Encoded = Result<http::Request<Vec<u8>>, request::Error>;

fn encode(request: Request<'_>) -> Encoded {
    match request {
        Request::Object(key, verb) => encode_verb(key, verb, FIELD_MANAGER, false),
        Request::List { query, limit, resume } => {
            // A continue token holds the version.
            let as_of = query.as_of.filter(|_| resume.is_none());
            let params = ListParams {
                label_selector: query.labels.clone(),
                field_selector: query.fields.clone(),
                limit: Some(limit),
                resource_version: as_of.map(|version| version.to_string()),
                version_match: as_of.map(|_| VersionMatch::Exact),
                continue_token: resume,
                ..ListParams::default()
            };
            let collection = collection(query.resource, &query.namespace);
            if query.metadata_only { collection.list_metadata(&params) } else { collection.list(&params) }
        }
        Request::Path(path) => {
            http::Request::get(path).body(Vec::new()).map_err(request::Error::BuildRequest)
        }
    }
}

fn encode_verb(key: &Key, verb: Verb<'_>, manager: &str, dry_run: bool) -> Encoded {
    let collection = collection(key.resource, &key.namespace);
    let name = &*key.name;
    let patch = PatchParams { dry_run, ..PatchParams::apply(manager) };
    let post = PostParams { field_manager: Some(manager.into()), dry_run };
    let bytes = |body| serde_json::to_vec(body).map_err(request::Error::SerializeBody);
    let operations = |body: &Value| {
        serde_json::from_value(body.clone()).map(Patch::<()>::Json).map_err(request::Error::SerializeBody)
    };
    match verb {
        Verb::Get => collection.get(name, &GetParams::default()),
        Verb::Create(object) => collection.create(&post, bytes(object)?),
        Verb::Apply(object) => {
            Ok(collection.patch(name, &patch.force(), &Patch::Apply(object))?.map(as_yaml))
        }
        Verb::DryRun(verb) => {
            let mut request = encode_verb(key, *verb, manager, true)?;
            let strict = format!("{}&fieldValidation=Strict", request.uri()).parse();
            *request.uri_mut() =
                strict.map_err(|error: http::uri::InvalidUri| request::Error::BuildRequest(error.into()))?;
            Ok(request)
        }
        Verb::MetadataOnly(verb) => {
            let mut request = encode_verb(key, *verb, manager, dry_run)?;
            request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(METADATA_ONLY));
            Ok(request)
        }
        Verb::By(manager, verb) => encode_verb(key, *verb, manager, dry_run),
        Verb::Merge(body) => collection.patch(name, &patch, &Patch::Merge(body)),
        Verb::Patch(body) => collection.patch(name, &patch, &operations(body)?),
        Verb::PatchStatus(body) => collection.patch_subresource("status", name, &patch, &operations(body)?),
        Verb::Replace(object) => collection.replace(name, &post, bytes(object)?),
        Verb::RequestToken(body) => collection.create_subresource("token", name, &post, bytes(body)?),
        Verb::Orphan { uid, version } => {
            let preconditions =
                Preconditions { uid: Some(uid.into()), resource_version: version.map(|v| v.to_string()) };
            collection.delete(
                name,
                &DeleteParams { dry_run, ..DeleteParams::orphan().preconditions(preconditions) },
            )
        }
        Verb::Delete { uid, version } => {
            let preconditions =
                Preconditions { uid: Some(uid.into()), resource_version: version.map(|v| v.to_string()) };
            collection.delete(
                name,
                &DeleteParams { dry_run, ..DeleteParams::background().preconditions(preconditions) },
            )
        }
    }
}

/// Escapes the characters that YAML and JSON read differently. An API server parses an apply as YAML, which refuses
/// some characters that JSON allows unescaped, and takes others for line breaks.
fn as_yaml(json: Vec<u8>) -> Vec<u8> {
    let is_special = |c: char| {
        matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    if json.iter().all(|byte| *byte < 0x7f) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for c in String::from_utf8_lossy(&json).chars() {
        if is_special(c) { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    escaped.into_bytes()
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_apply_is_the_same_json_with_nothing_that_yaml_misreads(text in "[a\\\\é\u{7f}\u{85}\u{2028}\u{ffff}😀]{0,6}") {
            let body = String::from_utf8(as_yaml(serde_json::to_vec(&text).unwrap())).unwrap();
            prop_assert!(!body.contains(['\u{7f}', '\u{85}', '\u{2028}', '\u{ffff}']), "{body:?}");
            prop_assert_eq!(serde_json::from_str::<String>(&body).unwrap(), text);
        }

        #[test]
        fn lines_do_not_depend_on_how_a_body_is_cut_up(pieces in prop::collection::vec("[ab\n]{0,6}", 0..8)) {
            let whole = pieces.concat();
            let wanted = Vec::from_iter(whole.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(Vec::from));
            let read = lines(stream::iter(pieces).map(|piece| Ok(Vec::from(piece))).boxed()).try_collect::<Vec<_>>();
            prop_assert_eq!(read.now_or_never().unwrap().unwrap(), wanted);
        }
    }

    #[test]
    fn an_endless_answer_is_given_up_on() {
        let endless = || stream::repeat(Ok(vec![b' '; 1 << 20])).boxed();
        assert!(matches!(collect(endless()).now_or_never(), Some(Err(Error::TooLarge))));
        assert!(matches!(lines(endless()).next().now_or_never(), Some(Some(Err(Error::TooLarge)))));
    }
}
