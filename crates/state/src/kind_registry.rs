//! Keeps one cache for each kind that the hub serves, and has the members watch the kinds that are in use.
//!
//! Custom kinds are read from their CRDs, which are watched. The other kinds come from discovery, where a failure
//! changes nothing.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use federate_api::{Key, Resource, keys::MANAGED_BY};
use federate_client::{Query, discovery};
use federate_core::{
    kinds,
    kinds::Kind,
    model::{HubObject, MemberObject},
};
use federate_informer::Watch;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::{discovery::federated_kinds, kind_cache::KindCache, triggers::Triggers, view::View};

/// Built-in kinds change only when the hub is upgraded.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(300);
const DISCOVERY_RETRY: Duration = Duration::from_secs(5);

/// Whether two kinds have the same rules, and not only the same resource.
fn has_same_rules(a: &'static dyn Kind, b: &'static dyn Kind) -> bool {
    // A custom kind's rules are interned, and the rules of any other kind follow from its resource.
    a.resource() == b.resource() && (!(a.is_custom() || b.is_custom()) || std::ptr::addr_eq(a, b))
}

type KindWatch = (&'static dyn Kind, Arc<Watch<MemberObject>>);

/// Starts and stops the watches of federated kinds, on the hub and in the members.
pub struct KindRegistry {
    view: Arc<View>,
    triggers: Arc<Triggers>,
    federation: Arc<str>,
    /// The watch of members' EndpointSlices, if DNS needs them.
    endpoints: Option<Arc<Watch<MemberObject>>>,
    watches: Mutex<Vec<KindWatch>>,
}

impl KindRegistry {
    pub(crate) fn new(
        view: Arc<View>,
        triggers: Arc<Triggers>,
        federation: Arc<str>,
        with_endpoints: bool,
    ) -> Self {
        let slices = managed_by(&federation, kinds::ENDPOINT_SLICE);
        let endpoints =
            with_endpoints.then(|| Arc::new(Watch::of(slices, |_, slice| MemberObject::read_slice(&slice))));
        Self { view, triggers, federation, endpoints, watches: Mutex::default() }
    }

    /// Follows the hub's kinds until the future is dropped, which also ends their watches on the hub.
    pub async fn run(&self) -> Infallible {
        tokio::join!(self.sync_kind_caches(), async {
            loop {
                self.triggers.signals.kinds_in_use.notified().await;
                self.update_member_watches();
            }
        })
        .0
    }

    async fn sync_kind_caches(&self) -> Infallible {
        let hub = &self.view.hub;
        let mut discovered = None::<BTreeMap<String, Vec<&'static dyn Kind>>>;
        let mut next_discovery = Instant::now();
        let mut tasks = HashMap::<&Resource, (Arc<KindCache>, AbortOnDropHandle<()>)>::new();
        loop {
            while !hub.definitions.is_synced() {
                self.triggers.signals.definitions.notified().await;
            }
            let definitions = hub.definitions.all();
            // A CRD may share one of Kubernetes' own groups with built-in kinds.
            let is_custom = |group: &str| {
                !group.ends_with(".k8s.io") && definitions.iter().any(|(_, defined)| defined.group == group)
            };
            let is_defined = |kind: &dyn Kind| {
                definitions.iter().any(|(_, defined)| kind.resource().is(&defined.group, &defined.name))
            };
            if Instant::now() >= next_discovery {
                let is_complete = self.discover(&mut discovered, &is_custom).await;
                next_discovery =
                    Instant::now() + if is_complete { DISCOVERY_PERIOD } else { DISCOVERY_RETRY };
            }
            if let Some(discovered) = &mut discovered {
                discovered.values_mut().for_each(|kinds| kinds.retain(|kind| !is_defined(*kind)));
                let built_in = discovered.values().flatten();
                let custom = definitions.iter().filter_map(|(_, defined)| defined.kind);
                let mut kind_caches: Vec<Arc<KindCache>> = Vec::new();
                for kind in kinds::SPECIAL.iter().chain(built_in).copied().chain(custom) {
                    let Resource { group, kind: name, .. } = *kind.resource();
                    if kind_caches.iter().any(|cache| cache.resource().is(group, name)) {
                        continue;
                    }
                    if !tasks.get(kind.resource()).is_some_and(|(cache, _)| has_same_rules(cache.kind, kind))
                    {
                        tasks.insert(kind.resource(), self.start_cache(kind));
                    }
                    kind_caches.extend(tasks.get(kind.resource()).map(|(cache, _)| cache.clone()));
                }
                tasks.retain(|_, (running, _)| kind_caches.iter().any(|cache| Arc::ptr_eq(cache, running)));
                if hub.set_kind_caches(kind_caches) {
                    self.update_member_watches();
                    self.triggers.enqueue_everything();
                }
            }
            let _ = timeout_at(next_discovery, self.triggers.signals.definitions.notified()).await;
        }
    }

    /// Updates the kinds of the API groups that could be read, and returns whether all groups could.
    async fn discover(
        &self,
        known: &mut Option<BTreeMap<String, Vec<&'static dyn Kind>>>,
        is_custom: &(impl Fn(&str) -> bool + Sync),
    ) -> bool {
        let Ok(groups) = discovery::groups(&self.view.hub_client, |group| !is_custom(group)).await else {
            return false;
        };
        let (mut old, mut is_complete) = (known.take().unwrap_or_default(), true);
        let known = known.insert(BTreeMap::new());
        for group in groups {
            let (kinds, name) = (federated_kinds(&group), group.name);
            if let Err(error) = &kinds {
                tracing::debug!(group = name, %error, "discovery failed");
                // An APIService that is meant for members lists a group that the hub does not serve.
                is_complete &= error.code() == Some(404);
            }
            known.extend(kinds.ok().or_else(|| old.remove(&name)).map(|kinds| (name, kinds)));
        }
        is_complete
    }

    pub(crate) fn new_cache(&self, kind: &'static dyn Kind) -> Arc<KindCache> {
        // The triggers own the hub's caches, so a strong reference would make a cycle.
        let triggers = Arc::downgrade(&self.triggers);
        let on_write = move |key: &Key, old: Option<&HubObject>, new: Option<&HubObject>| {
            if let Some(triggers) = triggers.upgrade() {
                triggers.enqueue_readers(key, old, new);
            }
        };
        Arc::new(KindCache::new(kind, self.federation.clone(), Box::new(on_write)))
    }

    fn start_cache(&self, kind: &'static dyn Kind) -> (Arc<KindCache>, AbortOnDropHandle<()>) {
        let cache = self.new_cache(kind);
        let (running, triggers, client) =
            (cache.clone(), self.triggers.clone(), self.view.hub_client.clone());
        let fill = async move { match running.run(&client, |change| triggers.on_object(change)).await {} };
        (cache, AbortOnDropHandle::new(tokio::spawn(fill)))
    }

    /// Has the members watch each kind of which the hub has objects or Tombstones.
    pub fn update_member_watches(&self) {
        let hub = &self.view.hub;
        let mut watches = self.watches.lock();
        let mut usage: Vec<_> =
            hub.kind_caches().iter().map(|cache| (cache.kind, !cache.is_empty())).collect();
        for kind in hub.tombstones.all().iter().filter_map(|(_, tombstone)| hub.kind_of(&tombstone.of)) {
            match usage.iter_mut().find(|(known, _)| known.resource() == kind.resource()) {
                Some((_, is_used)) => *is_used = true,
                None => usage.push((kind, true)),
            }
        }
        let watch = |&(kind, _): &(&'static dyn Kind, bool)| {
            watches.iter().find(|(known, _)| has_same_rules(*known, kind)).cloned().unwrap_or_else(|| {
                let (query, federation) =
                    (managed_by(&self.federation, kind.resource()), self.federation.clone());
                let watch = Watch::of(query, move |_, object| MemberObject::read(kind, object, &federation));
                (kind, Arc::new(watch.namespaced(kind.is_namespaced())))
            })
        };
        *watches = usage.iter().map(watch).collect();
        let copies = watches.iter().zip(usage).map(|((_, watch), (_, is_used))| (watch.clone(), is_used));
        self.view.fleet.watch(copies.chain(self.endpoints.clone().map(|watch| (watch, true))));
    }
}

/// The objects of a kind that carry this federation's label.
pub fn managed_by(federation: &str, resource: &'static Resource) -> Query {
    Query { labels: Some(format!("{MANAGED_BY}={federation}")), ..Query::all(resource) }
}
