//! Untyped requests to one API server, each with a deadline.

use std::{sync::Arc, time::Duration};

use federate_api::{Key, Resource};
use futures::{future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::{Error, WriteBlocked};

/// Longer than an admission webhook's default timeout of 10 s, so that the webhook's failure reaches the caller.
const DEADLINE: Duration = Duration::from_secs(15);
/// How long one watch lasts, which bounds how long a half-open connection goes unnoticed.
const WATCH_TIMEOUT: Duration = Duration::from_secs(90);
/// The number of objects in a page. A list shrinks its pages if they turn out too large.
const PAGE_SIZE: u32 = 200;
/// Allows two million objects of one kind, far beyond what etcd holds. A server with more pages is faulty.
const MAX_PAGES: usize = 10_000;
/// How often a command sends a request again after a 429. kubectl does so as often.
const COMMAND_RETRIES: u32 = 10;

/// A collection, or part of one.
#[derive(Clone, Debug)]
pub struct Query {
    /// The kind.
    pub resource: &'static Resource,
    /// One namespace, or every namespace if empty.
    pub namespace: String,
    /// A label selector.
    pub labels: Option<String>,
    /// A field selector.
    pub fields: Option<String>,
    /// Asks for nothing but each object's metadata.
    pub metadata_only: bool,
    /// Lists the collection as it was at this resource version. The server keeps old versions for some minutes.
    pub as_of: Option<u64>,
}

impl Query {
    /// Every object of a kind.
    pub fn all(resource: &'static Resource) -> Self {
        Self::within(resource, "")
    }

    /// Every object of a kind in one namespace.
    pub fn within(resource: &'static Resource, namespace: &str) -> Self {
        Self {
            resource,
            namespace: namespace.into(),
            labels: None,
            fields: None,
            metadata_only: false,
            as_of: None,
        }
    }

    /// The same objects, without their content.
    pub fn metadata(self) -> Self {
        Self { metadata_only: true, ..self }
    }
}

/// What to do with one object. Writes use our field manager unless [`Verb::By`] names another.
#[derive(Clone, Copy, Debug)]
pub enum Verb<'a> {
    /// Reads the object.
    Get,
    /// Creates the object.
    Create(&'a Value),
    /// A forced server-side apply.
    Apply(&'a Value),
    /// Runs the inner write without storing it. As with kubectl, an unknown field is an error.
    DryRun(&'a Verb<'a>),
    /// Runs the inner verb, and asks for only the object's metadata in the answer.
    MetadataOnly(&'a Verb<'a>),
    /// Runs the inner write as this field manager.
    By(&'a str, &'a Verb<'a>),
    /// A JSON merge patch.
    Merge(&'a Value),
    /// A JSON patch.
    Patch(&'a Value),
    /// A JSON patch of the status subresource.
    PatchStatus(&'a Value),
    /// Replaces the whole object.
    Replace(&'a Value),
    /// Posts a TokenRequest for a ServiceAccount.
    RequestToken(&'a Value),
    /// Deletes the object, and leaves its dependents.
    Orphan {
        /// Fails with 409 unless the object has this UID.
        uid: &'a str,
        /// Fails with 409 unless the object has this resource version.
        version: Option<u64>,
    },
    /// Deletes the object, and its dependents in the background.
    Delete {
        /// Fails with 409 unless the object has this UID.
        uid: &'a str,
        /// Fails with 409 unless the object has this resource version.
        version: Option<u64>,
    },
}

impl Verb<'_> {
    fn is_write(&self) -> bool {
        match self {
            Self::Get | Self::DryRun(_) => false,
            Self::MetadataOnly(verb) | Self::By(_, verb) => verb.is_write(),
            _ => true,
        }
    }
}

/// A permit that is held while one write is in flight.
pub type WritePermit = Box<dyn Send>;

type Gate = dyn Fn(&Key) -> Result<WritePermit, WriteBlocked> + Send + Sync;

/// One request.
#[derive(Clone, Debug)]
pub enum Request<'a> {
    /// Acts on an object.
    Object(&'a Key, Verb<'a>),
    /// Reads one page.
    List {
        /// The collection.
        query: &'a Query,
        /// The page's size.
        limit: u32,
        /// The previous page's continue token.
        resume: Option<String>,
    },
    /// Reads a path outside any collection, such as `/version`.
    Path(&'a str),
}

/// The events of one watch, each as JSON text.
pub type WatchStream = BoxStream<'static, Result<Vec<u8>, Error>>;

/// The beginning of an answer, with whatever status, to a request that was sent as it is.
pub type Exchange<'a> = BoxFuture<'a, Result<http::Response<kube::client::Body>, Error>>;

/// An API server. Implementations neither retry nor time out: callers do.
pub trait Transport: Send + Sync {
    /// Makes one request.
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, Error>>;

    /// Streams changes after `version`. The server ends the stream after `seconds`.
    fn watch<'a>(
        &'a self,
        query: &'a Query,
        version: u64,
        seconds: u32,
    ) -> BoxFuture<'a, Result<WatchStream, Error>>;

    /// The authorities that the server's certificate is checked against, in PEM. `None` for the system's.
    fn authorities(&self) -> Option<String> {
        None
    }

    /// Sends any HTTP request.
    fn exchange(&self, _: http::Request<Vec<u8>>) -> Exchange<'_> {
        Box::pin(async { Err(Error::Unreachable("it is not reached over HTTP".into())) })
    }

    /// The same server, asked so that a gateway shows members' objects among the hub's.
    fn with_members_objects(&self) -> Option<Arc<dyn Transport>> {
        None
    }

    /// The API server that this one serves below a path, if it is reached over HTTP.
    fn below(&self, _prefix: &str) -> Option<Arc<dyn Transport>> {
        None
    }
}

/// A cheap handle on a [`Transport`]. After a 429, the client and its clones delay every request except new watches
/// for as long as the server asked.
#[derive(Clone)]
pub struct Client {
    pub(crate) transport: Arc<dyn Transport>,
    deadline: Duration,
    watch_timeout: Duration,
    /// How often a request is sent again after a 429.
    retries: u32,
    gate: Option<Arc<Gate>>,
    throttled_until: Arc<Mutex<Option<Instant>>>,
}

impl Client {
    /// Wraps a transport, with a deadline of 15 s per request.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            deadline: DEADLINE,
            watch_timeout: WATCH_TIMEOUT,
            retries: 0,
            gate: None,
            throttled_until: Arc::default(),
        }
    }

    /// A clone with another deadline.
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// A clone that sends a request again after a 429, once `Retry-After` has passed. A 429 means that the request was
    /// not carried out. This is for commands: a controller plans again instead.
    pub fn retrying(&self) -> Self {
        self.with_retries(COMMAND_RETRIES)
    }

    /// Like [`Client::retrying`], with this many retries.
    pub fn with_retries(&self, retries: u32) -> Self {
        Self { retries, ..self.clone() }
    }

    /// See [`Transport::authorities`].
    pub fn authorities(&self) -> Option<String> {
        self.transport.authorities()
    }

    /// A clone that is delayed only by the 429s of its own requests. Meant for probes and Lease renewals.
    pub fn with_own_throttle(&self) -> Self {
        Self { throttled_until: Arc::default(), ..self.clone() }
    }

    /// A client to which a gateway shows members' pods, as it does to kubectl.
    pub fn with_members_objects(&self) -> Self {
        let transport = self.transport.with_members_objects().unwrap_or_else(|| self.transport.clone());
        Self { transport, ..self.clone() }
    }

    /// A client of the same server whose watches last this long, in whole seconds.
    pub fn with_watch_timeout(&self, watch_timeout: Duration) -> Self {
        Self { watch_timeout, ..self.clone() }
    }

    /// How long a watcher should ask the server to keep each watch open.
    pub fn watch_timeout(&self) -> Duration {
        self.watch_timeout
    }

    /// A clone that sends a write only if `may_write` holds at that moment.
    pub fn fenced(&self, may_write: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.gated(move |_| if may_write() { Ok(Box::new(())) } else { Err(WriteBlocked::Fenced) })
    }

    /// A clone that sends a write only with a permit from `admit`. Any earlier gate still applies.
    pub fn gated(
        &self,
        admit: impl Fn(&Key) -> Result<WritePermit, WriteBlocked> + Send + Sync + 'static,
    ) -> Self {
        let gate: Arc<Gate> = match self.gate.clone() {
            Some(earlier) => Arc::new(move |key| Ok(Box::new((admit(key)?, earlier(key)?)))),
            None => Arc::new(admit),
        };
        Self { gate: Some(gate), ..self.clone() }
    }

    /// Makes one request.
    pub async fn send(&self, request: Request<'_>) -> Result<Value, Error> {
        self.retry(|| self.send_once(request.clone())).await
    }

    /// Repeats `attempt` after each 429, as often as this client retries.
    async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        for _ in 0..self.retries {
            match attempt().await {
                Err(error) if error.retry_after().is_some() => drop(self.wait_out_throttle().await),
                answer => return answer,
            }
        }
        attempt().await
    }

    /// Sends a request on a user's behalf. No gate or fence applies, and the deadline ends when the answer begins.
    pub async fn exchange(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<http::Response<kube::client::Body>, Error> {
        self.await_answer(self.transport.exchange(request)).await
    }

    async fn send_once(&self, request: Request<'_>) -> Result<Value, Error> {
        let has_waited = self.wait_out_throttle().await;
        let _permit = match (&request, &self.gate) {
            (Request::Object(_, verb), _) if has_waited && self.retries == 0 && verb.is_write() => {
                return Err(WriteBlocked::Throttled.into());
            }
            (Request::Object(key, verb), Some(admit)) if verb.is_write() => Some(admit(key)?),
            _ => None,
        };
        self.await_answer(self.transport.send(request)).await
    }

    async fn await_answer<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let answer = tokio::time::timeout(self.deadline, request).await;
        answer.map_err(|_| Error::Timeout(self.deadline))?.inspect_err(|error| self.record_throttle(error))
    }

    /// Opens a watch from a resource version, which the server ends after `seconds`.
    pub async fn watch(&self, query: &Query, version: u64, seconds: u32) -> Result<WatchStream, Error> {
        self.retry(|| self.await_answer(self.transport.watch(query, version, seconds))).await
    }

    /// Waits for as long as a 429 has asked. Returns whether there was any wait.
    pub async fn wait_out_throttle(&self) -> bool {
        let pending = || self.throttled_until.lock().filter(|until| *until > Instant::now());
        let must_wait = pending().is_some();
        while let Some(until) = pending() {
            sleep_until(until).await;
        }
        must_wait
    }

    fn record_throttle(&self, error: &Error) {
        if let Some(delay) = error.retry_after() {
            let mut until = self.throttled_until.lock();
            *until = (*until).max(Some(Instant::now() + delay));
        }
    }

    /// Acts on one object.
    pub async fn call(&self, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
        self.send(Request::Object(key, verb)).await
    }

    /// Reads an object that may be absent.
    pub async fn get(&self, key: &Key) -> Result<Option<Value>, Error> {
        match self.call(key, Verb::Get).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Deletes the object only if its UID and resource version are as in `object`. A missing object is no error.
    pub async fn delete(&self, key: &Key, object: &Value) -> Result<(), Error> {
        self.delete_at(key, object, Some(version_of(object)?)).await
    }

    /// Like [`Client::delete`], but requires only the UID to match.
    pub async fn discard(&self, key: &Key, object: &Value) -> Result<(), Error> {
        self.delete_at(key, object, None).await
    }

    async fn delete_at(&self, key: &Key, object: &Value, version: Option<u64>) -> Result<(), Error> {
        let uid = object["metadata"]["uid"].as_str().ok_or(Error::Malformed)?;
        match self.call(key, Verb::Delete { uid, version }).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// Visits a consistent list page by page, and returns its resource version. An item with no name is left out.
    pub async fn visit(&self, query: &Query, each: impl FnMut(Value)) -> Result<u64, Error> {
        version_of(&self.visit_pages(query, each).await?)
    }

    /// Like [`Client::visit`], but returns what is left of the last page. A gateway's versions are not numbers.
    pub async fn visit_pages(&self, query: &Query, mut each: impl FnMut(Value)) -> Result<Value, Error> {
        let (mut resume, mut limit) = (None, PAGE_SIZE);
        let is_named = |item: &Value| {
            let is_named = item["metadata"]["name"].as_str().is_some_and(|name| !name.is_empty());
            if !is_named {
                tracing::debug!(kind = query.resource.kind, "a list has an item with no name");
            }
            is_named
        };
        for _ in 0..MAX_PAGES {
            let mut page = match self.send(Request::List { query, limit, resume: resume.clone() }).await {
                Err(Error::TooLarge) if limit > 1 => {
                    limit = limit.div_ceil(8);
                    continue;
                }
                other => other?,
            };
            limit = (limit + 1).min(PAGE_SIZE);
            match page.get_mut("items").map(Value::take) {
                Some(Value::Array(items)) => items.into_iter().filter(is_named).for_each(&mut each),
                Some(Value::Null) => {}
                _ => return Err(Error::Malformed),
            }
            match page["metadata"]["continue"].as_str() {
                Some(token) if !token.is_empty() => resume = Some(token.to_owned()),
                _ => return Ok(page),
            }
        }
        Err(Error::Malformed)
    }

    /// Reads a whole collection into memory.
    pub async fn list(&self, query: &Query) -> Result<Vec<Value>, Error> {
        let mut items = Vec::new();
        self.visit(query, |item| items.push(item)).await?;
        Ok(items)
    }

    /// Like [`Client::list`], but a kind that the server does not serve has no objects.
    pub async fn list_served(&self, query: &Query) -> Result<Vec<Value>, Error> {
        match self.list(query).await {
            Err(error) if error.code() == Some(404) => Ok(Vec::new()),
            other => other,
        }
    }

    /// The metadata of a collection's first object, as a list.
    pub async fn peek(&self, query: Query) -> Result<Value, Error> {
        self.send(Request::List { query: &query.metadata(), limit: 1, resume: None }).await
    }

    /// The UID of `kube-system`, which identifies a cluster.
    pub async fn cluster_uid(&self) -> Result<String, Error> {
        let namespace = self.call(&Resource::NAMESPACE.key("", "kube-system"), Verb::Get).await?;
        namespace["metadata"]["uid"].as_str().map(str::to_owned).ok_or(Error::Malformed)
    }
}

/// The resource version in a server's answer. An answer without a resource version is malformed.
pub fn version_of(object: &Value) -> Result<u64, Error> {
    federate_api::resource_version(object).ok_or(Error::Malformed)
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    /// A server that answers its first request with a 429, and the rest with a page that has a continue token. It
    /// records when each request came.
    #[derive(Default)]
    struct Throttling(Mutex<Vec<Instant>>);

    impl Transport for Throttling {
        fn send<'a>(&'a self, _: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
            let mut arrivals = self.0.lock();
            arrivals.push(Instant::now());
            let page = serde_json::json!({"metadata": {"continue": "more"}});
            let refusal = Error::refusal(StatusCode::TOO_MANY_REQUESTS, b"Too many requests", Some(20));
            Box::pin(std::future::ready(if arrivals.len() == 1 { Err(refusal) } else { Ok(page) }))
        }

        fn watch<'a>(&'a self, _: &'a Query, _: u64, _: u32) -> BoxFuture<'a, Result<WatchStream, Error>> {
            Box::pin(std::future::pending())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_a_429_has_held_back_is_not_sent() {
        let (server, key) = (Arc::new(Throttling::default()), Resource::NODE.key("", "a"));
        let client = Client::new(server.clone());
        let delete = || client.call(&key, Verb::Delete { uid: "u", version: None });
        assert_eq!(delete().await.unwrap_err().code(), Some(429));
        assert!(matches!(delete().await, Err(Error::NotSent(WriteBlocked::Throttled))));
        delete().await.unwrap();
        assert_eq!(server.0.lock().len(), 2);
    }

    #[tokio::test]
    async fn a_fenced_client_reads_but_does_not_write() {
        let (server, key) =
            (Arc::new(Throttling(Mutex::new(vec![Instant::now()]))), Resource::NODE.key("", "a"));
        let client = Client::new(server.clone()).fenced(|| false);
        let error = client.call(&key, Verb::Delete { uid: "u", version: None }).await.unwrap_err();
        assert!(matches!(error, Error::NotSent(WriteBlocked::Fenced)) && error.is_outage());
        client.call(&key, Verb::Get).await.unwrap();
        assert_eq!(server.0.lock().len(), 2);
    }

    #[tokio::test]
    async fn a_list_with_no_last_page_is_given_up_on() {
        let client = Client::new(Arc::new(Throttling(Mutex::new(vec![Instant::now()]))));
        assert!(matches!(client.list(&Query::all(&Resource::NODE)).await, Err(Error::Malformed)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_429_holds_every_clone_back_for_as_long_as_was_asked() {
        let server = Arc::new(Throttling::default());
        let client = Client::new(server.clone());
        assert_eq!(
            client.send(Request::Path("/")).await.unwrap_err().to_string(),
            "HTTP 429 Too Many Requests"
        );
        client.with_own_throttle().send(Request::Path("/")).await.unwrap();
        client.fenced(|| true).send(Request::Path("/")).await.unwrap();
        let arrivals = server.0.lock();
        assert_eq!(Vec::from_iter(arrivals.iter().map(|at| (*at - arrivals[0]).as_secs())), [0, 0, 20]);
    }
}
