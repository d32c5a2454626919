//! The caches of everything that is watched on the hub, and the lookups in them. Nothing here makes a request.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use federate_api::{
    Cluster, ClusterSet, Key, Resource,
    keys::{HUB_ONLY, SYSTEM_NAMESPACE},
    resources::{
        CLUSTER, CLUSTER_PLACEMENT, CLUSTER_SET, CRD, PLACEMENT, RELEASE, STABLE_VERSION, TOMBSTONE,
    },
};
use federate_client::{Error, Query};
use federate_core::{
    kinds,
    kinds::{Discovered, Kind},
    model::{
        CachedRelease, CachedTombstone, HubObject, Revision, Stable, StoredRevision, TEMPLATE_HASH, time,
    },
    policy::Policy,
    relations::{Keyed, Objects, Relation, Target},
};
use federate_informer::Store;
use jiff::Timestamp;
use parking_lot::RwLock;

use crate::{
    cache::Cache, crd::Defined, credential::kubeconfig_in, install::guards, kind_cache::KindCache,
    pause::PauseState,
};

/// The hub's objects, as last seen.
pub struct HubCaches {
    /// The ConfigMap that holds the federation's pause.
    pub pause: Cache<PauseState>,
    /// One cache for each federated kind, [`kinds::SPECIAL`] first. Empty until discovery has succeeded.
    kind_caches: RwLock<Arc<[Arc<KindCache>]>>,
    /// Remembers that [`Self::has_loaded`] has been true.
    has_loaded: AtomicBool,
    /// The kind that each CRD defines.
    pub definitions: Cache<Defined>,
    /// The ReplicaSets, and then the ControllerRevisions, that store workloads' revisions.
    pub revisions: [Cache<StoredRevision>; 2],
    /// The Releases.
    pub releases: Cache<CachedRelease>,
    /// The StableVersions, and then the Secrets that hold those of Secrets.
    pub stables: [Cache<Stable>; 2],
    /// The Tombstones, by their own keys. [`Self::tombstone`] finds the Tombstone of an object.
    pub tombstones: Cache<CachedTombstone>,
    /// Placements, then ClusterPlacements.
    pub policies: [Cache<Policy>; 2],
    /// The members' Cluster objects.
    pub clusters: Cache<Cluster>,
    /// The ClusterSet objects.
    pub sets: Cache<ClusterSet>,
    /// The kubeconfig in each Secret of the system namespace that has one.
    pub(crate) credentials: Cache<Vec<u8>>,
    /// When the admission policy [`guards::KEEP_ORPHAN`] and its binding were created. An edited one counts as absent.
    pub(crate) orphan_guard: [Cache<Timestamp>; 2],
}

impl HubCaches {
    pub(crate) fn new() -> Arc<Self> {
        let revisions = |resource| {
            let labels = Some(format!("{HUB_ONLY}=true,{TEMPLATE_HASH}"));
            Cache::new(Query { labels, ..Query::all(resource) }, StoredRevision::read)
        };
        let stable_secrets = Query {
            labels: Some(format!("{}=true", federate_api::keys::STABLE_VERSION)),
            ..Query::within(kinds::Secret.resource(), SYSTEM_NAMESPACE)
        };
        let orphan_guard = |resource| {
            let named = Query {
                fields: Some(format!("metadata.name={}", guards::KEEP_ORPHAN)),
                ..Query::all(resource)
            };
            Cache::new(named, |_, object| {
                time(&object["metadata"]["creationTimestamp"]).filter(|_| !guards::is_edited(&object))
            })
        };
        Arc::new(Self {
            pause: PauseState::cache(),
            kind_caches: RwLock::default(),
            has_loaded: AtomicBool::new(false),
            definitions: Cache::new(Query::all(CRD), Defined::read),
            revisions: [kinds::ReplicaSet.resource(), kinds::CONTROLLER_REVISION].map(revisions),
            releases: Cache::new(Query::within(RELEASE, SYSTEM_NAMESPACE), CachedRelease::read),
            stables: [Query::within(STABLE_VERSION, SYSTEM_NAMESPACE), stable_secrets]
                .map(|query| Cache::new(query, Stable::read)),
            tombstones: Cache::new(Query::within(TOMBSTONE, SYSTEM_NAMESPACE), CachedTombstone::read),
            policies: [PLACEMENT, CLUSTER_PLACEMENT]
                .map(|resource| Cache::new(Query::all(resource), Policy::read)),
            clusters: Cache::new(Query::all(CLUSTER), |_, object| serde_json::from_value(object).ok()),
            sets: Cache::new(Query::all(CLUSTER_SET), |_, object| serde_json::from_value(object).ok()),
            credentials: Cache::new(
                Query::within(kinds::Secret.resource(), SYSTEM_NAMESPACE),
                |_, secret| kubeconfig_in(&secret),
            ),
            orphan_guard: [guards::POLICY, guards::BINDING].map(orphan_guard),
        })
    }

    /// The federation's pause as last seen.
    pub fn pause_state(&self) -> Arc<PauseState> {
        self.pause.last_known(&PauseState::key()).unwrap_or_default()
    }

    /// Whether an object or its Namespace is paused, or still carries the acknowledgement of a pause.
    pub fn is_paused(&self, key: &Key) -> bool {
        let is_paused = |key: &Key| self.object(key).is_some_and(|object| object.is_paused_or_resuming());
        is_paused(key) || key.parent().is_some_and(|namespace| is_paused(&namespace))
    }

    /// The cache of each federated kind, Namespaces first.
    pub fn kind_caches(&self) -> Arc<[Arc<KindCache>]> {
        self.kind_caches.read().clone()
    }

    /// Replaces the kinds' caches, and returns whether any was added, replaced or removed.
    pub(crate) fn set_kind_caches(&self, kind_caches: Vec<Arc<KindCache>>) -> bool {
        let mut current = self.kind_caches.write();
        let is_new = !current.iter().map(Arc::as_ptr).eq(kind_caches.iter().map(Arc::as_ptr));
        *current = kind_caches.into();
        is_new
    }

    /// Whether the first list of every kind has succeeded or failed. The removal guard must not judge an edit before
    /// that, since it counts the removals of all kinds.
    pub fn has_loaded(&self) -> bool {
        self.has_loaded.load(Ordering::Relaxed) || {
            let caches = self.kind_caches();
            let is_loaded = !caches.is_empty() && caches.iter().all(|cache| !cache.is_loading());
            self.has_loaded.fetch_or(is_loaded, Ordering::Relaxed) || is_loaded
        }
    }

    /// Whether objects may be planned. A discovered kind that cannot be read stops only its own objects.
    pub fn is_synced(&self) -> bool {
        self.has_loaded() && self.unsynced().next().is_none()
    }

    /// Why one of the caches that every plan needs is not synced.
    pub fn error(&self) -> Option<Error> {
        self.unsynced().flatten().next()
    }

    /// One item for each cache that every plan needs and that is not synced: the cache's error, if it has had one.
    fn unsynced(&self) -> impl Iterator<Item = Option<Error>> {
        fn check<T>(store: &Store<T>) -> Option<Option<Error>> {
            (!store.is_synced()).then(|| store.error())
        }
        let kind_caches = self.kind_caches();
        let objects = (0..kinds::SPECIAL.len()).map(move |index| check(kind_caches.get(index)?));
        let others = [
            check(&self.pause),
            check(&self.definitions),
            check(&self.revisions[0]),
            check(&self.revisions[1]),
            check(&self.releases),
            check(&self.stables[0]),
            check(&self.stables[1]),
            check(&self.tombstones),
            check(&self.clusters),
            check(&self.sets),
            check(&self.credentials),
        ];
        let policies = self.policies.iter().map(|cache| check(cache));
        let orphan_guard = self.orphan_guard.iter().map(|cache| check(cache));
        objects.chain(policies).chain(orphan_guard).chain(others).flatten()
    }

    /// The cache of this policy's kind.
    pub fn policies_like(&self, key: &Key) -> &Cache<Policy> {
        &self.policies[usize::from(key.resource == CLUSTER_PLACEMENT)]
    }

    /// The cache of a federated kind in exactly this API version.
    pub fn cache_of(&self, resource: &Resource) -> Option<Arc<KindCache>> {
        self.kind_caches.read().iter().find(|cache| cache.resource() == resource).cloned()
    }

    /// The cache of a federated kind, in whichever API version the hub now serves.
    pub fn kind_cache(&self, group: &str, kind: &str) -> Option<Arc<KindCache>> {
        self.kind_caches.read().iter().find(|cache| cache.resource().is(group, kind)).cloned()
    }

    /// The rules of an object's kind. Their API version may differ from the key's. A kind that the hub no longer serves
    /// gets default rules, since a Tombstone can outlive its kind.
    pub fn kind_of(&self, key: &Key) -> Option<&'static dyn Kind> {
        match self.kind_cache(key.resource.group, key.resource.kind) {
            Some(cache) => Some(cache.kind),
            None => Discovered::built_in(key.resource, !key.namespace.is_empty()).rules(),
        }
    }

    /// Every object, Namespaces first.
    pub fn objects(&self) -> Vec<Keyed> {
        self.kind_caches().iter().flat_map(|cache| cache.all()).collect()
    }

    /// One namespace's objects of the kinds that `only` accepts.
    pub fn within(&self, namespace: &str, only: impl Fn(&dyn Kind) -> bool) -> Vec<Keyed> {
        let caches = self.kind_caches();
        caches.iter().filter(|cache| only(cache.kind)).flat_map(|cache| cache.within(namespace)).collect()
    }

    /// A value that changes whenever any object does.
    pub fn object_revisions(&self) -> Vec<u64> {
        self.kind_caches().iter().map(|cache| cache.revision()).collect()
    }

    /// Whether the hub is known to have neither this object nor a Tombstone for it.
    pub fn has_forgotten(&self, key: &Key) -> bool {
        let is_absent = |cache: Arc<KindCache>| cache.is_synced() && cache.last_known(key).is_none();
        self.cache_of(key.resource).is_none_or(is_absent) && self.tombstone(key).is_none()
    }

    /// The cache of a workload's revisions.
    pub fn revisions_for(&self, workload: &Key) -> &Cache<StoredRevision> {
        &self.revisions[usize::from(Revision::stored_in(workload) == kinds::CONTROLLER_REVISION)]
    }

    /// A workload's stored revisions.
    pub fn revisions_of(&self, workload: &Key) -> Vec<(Key, Arc<StoredRevision>)> {
        let mut found =
            self.revisions_for(workload).prefixed(&workload.namespace, &Revision::prefix(&workload.name));
        found.retain(|(_, stored)| stored.of == *workload);
        found
    }

    /// The cache that would hold an object's stable version.
    pub fn stables_for(&self, of: &Key) -> &Cache<Stable> {
        &self.stables[usize::from(of.resource == kinds::Secret.resource())]
    }

    /// An object's stable version, in whichever API version it was stored.
    pub fn stable(&self, of: &Key) -> Option<Arc<Stable>> {
        Some(self.stables_for(of)).filter(|cache| !cache.is_empty())?.last_known(&Stable::key(of))
    }

    /// The Release of one policy in one namespace.
    pub fn release(&self, policy: &str, namespace: &str) -> Option<Arc<CachedRelease>> {
        Some(&self.releases)
            .filter(|cache| !cache.is_empty())?
            .last_known(&CachedRelease::key(policy, namespace))
    }

    /// What a policy's status says of its releases.
    pub fn releases_of(&self, policy: &Policy) -> Vec<federate_api::ReleaseStatus> {
        let releases = match policy.key().map(|key| &*key.namespace) {
            _ if policy.spec.rollout.is_none() => Vec::new(),
            Some("") => self.releases.all().into_iter().map(|(_, release)| release).collect(),
            namespace => Vec::from_iter(namespace.and_then(|namespace| self.release(&policy.id, namespace))),
        };
        releases
            .iter()
            .filter(|release| release.spec.policy == policy.id)
            .map(|release| release.spec.report.clone())
            .collect()
    }

    /// An object of a federated kind.
    pub fn object(&self, key: &Key) -> Option<Arc<HubObject>> {
        self.cache_of(key.resource)?.last_known(key)
    }

    /// The Tombstone of a deleted object.
    pub fn tombstone(&self, of: &Key) -> Option<Arc<CachedTombstone>> {
        self.tombstones.last_known(&CachedTombstone::key(of))
    }

    /// Since when [`guards::KEEP_ORPHAN`] has been in force. Only a deletion after that can be trusted to be a cascade.
    pub fn guarded_since(&self) -> Option<Timestamp> {
        let created = |cache: &Cache<_>| cache.last_known(&cache.resource().key("", guards::KEEP_ORPHAN));
        let [policy, binding]: [Option<Arc<Timestamp>>; 2] = self.orphan_guard.each_ref().map(created);
        policy?.max(binding?).checked_add(guards::WARM_UP).ok()
    }
}

impl federate_core::policy::Dependents for HubCaches {
    fn of(&self, key: &Key, object: &HubObject) -> Vec<Arc<HubObject>> {
        federate_core::relations::followed(self, key, object)
    }
}

impl Objects for HubCaches {
    fn get(&self, key: &Key) -> Option<Arc<HubObject>> {
        self.object(key)
    }

    fn resolve(&self, target: &Target) -> Vec<Keyed> {
        match target {
            Target::Object { namespace, name, group, kind } => {
                Vec::from_iter(self.kind_cache(group, kind).and_then(|cache| {
                    let key =
                        Key { namespace: namespace.clone(), name: name.clone(), resource: cache.resource() };
                    cache.last_known(&key).map(|object| (key, object))
                }))
            }
            Target::AllIn(namespace) => self.within(namespace, |_| true),
            Target::WorkloadsIn(namespace) => self.within(namespace, |kind| kind.is_workload()),
            Target::InstancesOf(crd) => {
                let kind = self.definitions.last_known(&CRD.key("", crd)).and_then(|defined| defined.kind);
                kind.and_then(|kind| self.cache_of(kind.resource()))
                    .map_or_else(Vec::new, |cache| cache.all())
            }
            Target::PodsIn(namespace) => {
                self.within(namespace, |kind| kind.capabilities().pod_spec.is_some() && !kind.is_custom())
            }
            Target::Claims(..) | Target::ApplicationsIn(_) => Vec::new(),
        }
    }

    fn referrers(&self, targets: &[Target]) -> Vec<(Key, Relation)> {
        let mut found = Vec::new();
        self.kind_caches().iter().for_each(|cache| cache.find_referrers(targets, &mut found));
        found
    }

    fn tombstones_in(&self, namespace: &str) -> Vec<Arc<CachedTombstone>> {
        let tombstones = self.tombstones.all().into_iter().map(|(_, tombstone)| tombstone);
        tombstones.filter(|tombstone| *tombstone.of.namespace == *namespace).collect()
    }
}
