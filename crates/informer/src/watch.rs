//! Keeps a [`Store`] synced with its cluster: list, then watch.
//!
//! kube's watcher resumes silently when a server drops the connection. A restarted server may have been restored or
//! rebuilt, so that its resource versions mean something else. This watcher therefore lists again whenever a watch
//! ends early. The exception is a watch that is closed cleanly right after an event, as a busy server does to a
//! watcher that lags: a list would only add to the server's load.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use federate_api::{Key, Resource};
use federate_client::{Client, Error, Query, parse, version_of};
use federate_deliverer::Backoff;
use futures::StreamExt;
use kube::core::Status;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::{Change, Store, store::Entry};

/// How long past its timeout a watch may stay open before it counts as broken.
const END_TOLERANCE: Duration = Duration::from_secs(10);
/// A watch that is closed this soon after an event is resumed without a list.
const RESUME_WINDOW: Duration = Duration::from_secs(1);
const RELIST: Backoff = Backoff { first: Duration::from_millis(200), max: Duration::from_secs(5) };

type Reader<T> = dyn Fn(&Key, Value) -> Option<T> + Send + Sync;

#[derive(Deserialize)]
struct Event<O> {
    #[serde(rename = "type")]
    type_: String,
    object: O,
}

#[derive(Deserialize)]
struct Head {
    #[serde(default)]
    metadata: Identity,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: String,
    name: String,
    resource_version: String,
}

/// Parses an event whose metadata has a field of the wrong type. Such a field counts as empty.
fn parse_leniently(text: &[u8]) -> Result<Event<Head>, Error> {
    let Event::<Value> { type_, object } = parse(text)?;
    let [namespace, name, resource_version] = ["namespace", "name", "resourceVersion"]
        .map(|field| object["metadata"][field].as_str().unwrap_or_default().to_owned());
    Ok(Event { type_, object: Head { metadata: Identity { namespace, name, resource_version } } })
}

/// What to watch, and what to keep of each object.
pub struct Watch<T> {
    query: Query,
    read: Arc<Reader<T>>,
    is_namespaced: bool,
}

impl<T> Watch<T> {
    /// Watches a whole kind. An object for which `read` gives `None` counts as absent.
    pub fn new(
        resource: &'static Resource,
        read: impl Fn(&Key, Value) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Query::all(resource), read)
    }

    /// Like [`Watch::new`], for part of a kind.
    pub fn of(query: Query, read: impl Fn(&Key, Value) -> Option<T> + Send + Sync + 'static) -> Self {
        Self { query, read: Arc::new(read), is_namespaced: true }
    }

    /// Sets whether the kind is namespaced. A cluster-scoped kind is never watched in a confined member.
    pub fn namespaced(self, is_namespaced: bool) -> Self {
        Self { is_namespaced, ..self }
    }

    /// This watch once per namespace, or unchanged if `namespaces` is `None`.
    pub(crate) fn confined_to(&self, namespaces: Option<&[String]>) -> Vec<Self> {
        let within = |namespace: &str| Self {
            query: Query { namespace: namespace.into(), ..self.query.clone() },
            read: self.read.clone(),
            is_namespaced: self.is_namespaced,
        };
        match namespaces {
            Some(namespaces) => {
                namespaces.iter().filter(|_| self.is_namespaced).map(|name| within(name)).collect()
            }
            None => vec![within(&self.query.namespace)],
        }
    }

    pub(crate) fn covers(&self, key: &Key) -> bool {
        self.resource() == key.resource
            && (self.query.namespace.is_empty() || self.query.namespace == *key.namespace)
    }

    /// The kind that is watched.
    pub fn resource(&self) -> &'static Resource {
        self.query.resource
    }

    /// Reduces an object as the watch would.
    pub fn read(&self, key: &Key, object: Value) -> Option<T> {
        (self.read)(key, object)
    }

    /// Whether the cluster has any object that matches the query.
    pub(crate) async fn finds_any(&self, client: &Client) -> Result<bool, Error> {
        let page = client.peek(self.query.clone()).await?;
        let has_more = page["metadata"]["continue"].as_str().is_some_and(|token| !token.is_empty());
        Ok(has_more || page["items"].as_array().is_some_and(|items| !items.is_empty()))
    }

    /// Fills `store` for as long as the future is polled, and leaves the store unsynced when the future is dropped.
    /// `verify_server` runs before every list, and can refuse a server whose identity has changed.
    pub async fn run<A: Future<Output = Result<(), Error>>>(
        &self,
        client: &Client,
        store: &Store<T>,
        verify_server: impl Fn() -> A,
        notify: impl Fn(Change<'_, T>),
    ) -> Infallible {
        let _unsynced_when_dropped = DesyncOnDrop(store);
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let Err(error) = match verify_server().await {
                Ok(()) => self.list_then_follow(client, store, &notify).await,
                Err(error) => Err(error),
            };
            tracing::debug!(kind = self.resource().kind, code = error.code(), "watch ended");
            store.desync(Some(error));
            notify(Change::Failed);
            failures = if started.elapsed() > RELIST.max { 0 } else { failures };
            sleep(RELIST.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn list_then_follow(
        &self,
        client: &Client,
        store: &Store<T>,
        notify: &impl Fn(Change<'_, T>),
    ) -> Result<Infallible, Error> {
        let mut version = self.list(client, store).await?;
        notify(Change::Synced);
        loop {
            version = self.follow(client, store, version, notify).await?;
        }
    }

    async fn list(&self, client: &Client, store: &Store<T>) -> Result<u64, Error> {
        let mut items = BTreeMap::new();
        let keep = |object: Value| {
            // Any later event replaces an item that has no version.
            let version = version_of(&object).unwrap_or(0);
            let Some(key) = self.resource().key_of(&object) else { return };
            if let Some(value) = (self.read)(&key, object) {
                items.insert(key, Entry { version, value: Arc::new(value) });
            }
        };
        let version = client.visit(&self.query, keep).await?;
        store.replace(items, version);
        Ok(version)
    }

    /// Runs one watch to its end, and returns the version to resume from.
    async fn follow(
        &self,
        client: &Client,
        store: &Store<T>,
        mut version: u64,
        notify: &impl Fn(Change<'_, T>),
    ) -> Result<u64, Error> {
        let seconds = u32::try_from(client.watch_timeout().as_secs()).unwrap_or(u32::MAX);
        let length = Duration::from_secs(seconds.into());
        let (started, mut progressed) = (Instant::now(), None);
        let stream = async {
            let mut events = client.watch(&self.query, version, seconds).await?;
            while let Some(event) = events.next().await {
                let next = self.apply_event(&event?, store, notify)?.unwrap_or(version);
                if std::mem::replace(&mut version, next) < next {
                    progressed = Some(Instant::now());
                }
            }
            Ok::<(), Error>(())
        };
        timeout(length + END_TOLERANCE, stream)
            .await
            .map_err(|_| Error::Timeout(length + END_TOLERANCE))??;
        let is_cut_short = started.elapsed() + Duration::from_secs(1) < length;
        if is_cut_short && progressed.is_none_or(|at| at.elapsed() > RESUME_WINDOW) {
            return Err(Error::Unreachable("the server closed the watch".into()));
        }
        if is_cut_short {
            sleep(RELIST.first).await;
        }
        Ok(version)
    }

    /// Applies one event and returns its version, or `None` if the event was skipped for having no name. An event for
    /// a write whose answer is already stored is not parsed in full.
    fn apply_event(
        &self,
        text: &[u8],
        store: &Store<T>,
        notify: &impl Fn(Change<'_, T>),
    ) -> Result<Option<u64>, Error> {
        let Event { type_, object: Head { metadata } } = parse(text).or_else(|_| parse_leniently(text))?;
        if type_ == "ERROR" {
            return Err(parse::<Event<Status>>(text)?.object.into());
        }
        if metadata.name.is_empty() && ["ADDED", "MODIFIED"].contains(&&*type_) {
            tracing::debug!(kind = self.resource().kind, "a watch has an item with no name");
            return Ok(None);
        }
        let version = metadata.resource_version.parse().map_err(|_| Error::Malformed)?;
        let key = self.resource().key(&metadata.namespace, &metadata.name);
        let value = match &*type_ {
            "BOOKMARK" => return Ok(Some(version)),
            // Only a new list can tell which object has gone.
            _ if key.name.is_empty() => return Err(Error::Malformed),
            "DELETED" => None,
            "ADDED" | "MODIFIED" => match store.at_version(&key, version) {
                None => (self.read)(&key, parse::<Event<_>>(text)?.object).map(Arc::new),
                echo => echo,
            },
            _ => return Err(Error::Malformed),
        };
        store.update(&key, version, value, notify);
        Ok(Some(version))
    }
}

struct DesyncOnDrop<'a, T>(&'a Store<T>);

impl<T> Drop for DesyncOnDrop<'_, T> {
    fn drop(&mut self) {
        self.0.desync(None);
    }
}

#[cfg(test)]
mod tests {
    use federate_client::{Request, Transport, WatchStream};
    use futures::{FutureExt, future::BoxFuture, stream};
    use parking_lot::Mutex;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// A server that closes its first watch right after an event and its second without one, and never answers a
    /// third.
    #[derive(Default)]
    struct Closing(Mutex<Vec<String>>);

    impl Transport for Closing {
        fn send<'a>(&'a self, _: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
            self.0.lock().push("list".into());
            std::future::ready(Ok(serde_json::json!({"metadata": {"resourceVersion": "1"}, "items": []})))
                .boxed()
        }

        fn watch<'a>(
            &'a self,
            _: &'a Query,
            version: u64,
            _: u32,
        ) -> BoxFuture<'a, Result<WatchStream, Error>> {
            let mut calls = self.0.lock();
            calls.push(format!("watch {version}"));
            let event = br#"{"type":"ADDED","object":{"metadata":{"name":"a","resourceVersion":"2"}}}"#;
            match calls.len() {
                ..=3 => {
                    std::future::ready(Ok(stream::iter((version == 1).then(|| Ok(event.to_vec()))).boxed()))
                        .boxed()
                }
                _ => std::future::pending().boxed(),
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_watch_that_was_closed_right_after_an_event_is_resumed() {
        let (server, store) = (Arc::new(Closing::default()), Store::new(&Resource::NODE));
        let (client, watch) = (Client::new(server.clone()), Watch::new(&Resource::NODE, |_, _| Some(())));
        let _ =
            timeout(Duration::from_secs(20), watch.run(&client, &store, || async { Ok(()) }, |_| {})).await;
        assert_eq!(*server.0.lock(), ["list", "watch 1", "watch 2", "list", "watch 1", "list", "watch 1"]);
    }

    /// A server that has nameless items in its list, and in a watch that stays open.
    struct NamelessItems;

    const NAMELESS: &str =
        r#"[null, 7, {}, {"metadata": []}, {"metadata": {"name": "", "resourceVersion": "9"}}]"#;

    fn among_nameless(metadata: Value) -> Vec<Value> {
        let mut items: Vec<Value> = serde_json::from_str(NAMELESS).unwrap();
        items.push(serde_json::json!({"metadata": metadata}));
        items
    }

    impl Transport for NamelessItems {
        fn send<'a>(&'a self, _: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
            let items = among_nameless(serde_json::json!({"name": "listed"}));
            std::future::ready(Ok(serde_json::json!({"metadata": {"resourceVersion": "1"}, "items": items})))
                .boxed()
        }

        fn watch<'a>(&'a self, _: &'a Query, _: u64, _: u32) -> BoxFuture<'a, Result<WatchStream, Error>> {
            let items = among_nameless(serde_json::json!({"name": "watched", "resourceVersion": "2"}));
            let event =
                |object| Ok(serde_json::json!({"type": "ADDED", "object": object}).to_string().into_bytes());
            std::future::ready(Ok(stream::iter(items).map(event).chain(stream::pending()).boxed())).boxed()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_item_with_no_name_is_skipped() {
        let (client, store) = (Client::new(Arc::new(NamelessItems)), Store::new(&Resource::NODE));
        let watch = Watch::new(&Resource::NODE, |_, _| Some(()));
        let run = watch.run(
            &client,
            &store,
            || async { Ok(()) },
            |change| assert!(!matches!(change, Change::Failed)),
        );
        let _ = timeout(Duration::from_secs(20), run).await;
        assert_eq!(Vec::from_iter(store.all().iter().map(|(key, _)| &*key.name)), ["listed", "watched"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_a_well_formed_event_changes_the_store(
            type_ in r#""ADDED"|"MODIFIED"|"BOOKMARK"|"ERROR"|"OTHER"|7"#,
            name in r#""a"|""|null|\[\]"#,
            version in r#""2"|"x"|"-1"|2"#,
            is_cut in prop::bool::weighted(0.2),
        ) {
            let text = format!(r#"{{"type":{type_},"object":{{"metadata":{{"name":{name},"resourceVersion":{version}}}}}}}"#);
            let (watch, store) = (Watch::new(&Resource::NODE, |_, _| Some(())), Store::new(&Resource::NODE));
            let result = watch.apply_event(&text.as_bytes()[..text.len() - usize::from(is_cut)], &store, &|_| {});
            let is_write = [r#""ADDED""#, r#""MODIFIED""#].contains(&&*type_) && !is_cut;
            let is_change = is_write && name == r#""a""# && version == r#""2""#;
            let is_nameless = is_write && name != r#""a""#;
            prop_assert_eq!(store.len(), usize::from(is_change));
            prop_assert!(result.is_ok() == (is_change || is_nameless) || type_ == r#""BOOKMARK""#);
        }
    }
}
