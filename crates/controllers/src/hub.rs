//! The controller's caches of the hub.

use std::{convert::Infallible, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{
    Cluster, Tombstone, TombstoneSpec,
    keys::{KUBECONFIG, SYSTEM_NAMESPACE},
};
use federate_informer::{Change, Client, Error, Key, Query, Resource, Store, Verb, Watch, version_of};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    install::guards,
    kinds::{self, Kind},
    model::{Digest, HubObject, text, time},
    policy::Policy,
};

pub const CLUSTER: &Resource = &Resource::new("federate.dev", "v1alpha1", "Cluster", "clusters");
pub const TOMBSTONE: &Resource = &Resource::new("federate.dev", "v1alpha1", "Tombstone", "tombstones");
pub const PLACEMENT: &Resource = &Resource::new("federate.dev", "v1alpha1", "Placement", "placements");
pub const CLUSTER_PLACEMENT: &Resource =
    &Resource::new("federate.dev", "v1alpha1", "ClusterPlacement", "clusterplacements");
pub const CRD: &Resource =
    &Resource::new("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");

/// A store and the watch that fills it.
pub struct Cache<T> {
    watch: Watch<T>,
    store: Store<T>,
}

impl<T> std::ops::Deref for Cache<T> {
    type Target = Store<T>;

    fn deref(&self) -> &Store<T> {
        &self.store
    }
}

impl<T> Cache<T> {
    fn new(query: Query, read: impl Fn(&Key, Value) -> Option<T> + Send + Sync + 'static) -> Self {
        Self { store: Store::new(query.resource), watch: Watch::of(query, read) }
    }

    /// Keeps the cache filled for as long as it is polled.
    pub async fn run(&self, client: &Client, notify: impl Fn(Change<'_, T>)) -> Infallible {
        self.watch.run(client, &self.store, || async { Ok(()) }, notify).await
    }

    /// Shows an object that the hub does not have.
    pub fn pretend(&self, key: &Key, mut object: Value) {
        object["metadata"]["resourceVersion"] = "0".into();
        self.pin(key, self.watch.read(key, object).map(Arc::new));
    }

    /// Writes an object, and caches the answer so that the next plan sees it.
    pub async fn write(&self, client: &Client, key: &Key, verb: Verb<'_>) -> Result<(), Error> {
        let ticket = self.ticket();
        let answer = client.call(key, verb).await?;
        let version = version_of(&answer)?;
        if let Some(value) = self.watch.read(key, answer) {
            self.remember(ticket, key, version, Arc::new(value));
        }
        Ok(())
    }
}

/// A Tombstone, with the object that it stands for.
#[derive(Clone)]
pub struct Grave {
    pub of: Key,
    pub uid: String,
    pub version: u64,
    pub spec: TombstoneSpec,
}

impl Grave {
    /// Reads a Tombstone, unless it is for a kind that this release does not federate.
    fn read(key: &Key, object: Value) -> Option<Self> {
        let version = version_of(&object).ok()?;
        let Tombstone { metadata, spec } = serde_json::from_value(object).ok()?;
        let kind = kinds::find(&spec.object.group, &spec.object.kind)?;
        let of = kind.resource().key(&spec.object.namespace, &spec.object.name);
        (Self::key(&of) == *key).then_some(Self { of, uid: metadata.uid?, version, spec })
    }

    /// Where an object's Tombstone is stored.
    pub fn key(of: &Key) -> Key {
        let digest = Digest::of(&json!([of.resource.group, of.resource.kind, of.namespace, of.name]));
        TOMBSTONE.key(SYSTEM_NAMESPACE, &format!("{}-{digest}", of.resource.kind.to_lowercase()))
    }
}

/// The hub, and all that is watched there.
pub struct Hub {
    pub client: Client,
    /// One per federated kind.
    pub objects: Vec<Cache<HubObject>>,
    pub tombstones: Cache<Grave>,
    /// Placements, then ClusterPlacements.
    pub policies: [Cache<Policy>; 2],
    pub clusters: Cache<Cluster>,
    /// The kubeconfig in each of our Secrets that has one.
    pub credentials: Cache<Vec<u8>>,
    /// When the policy and the binding that guard `orphan` were made.
    pub guard: [Cache<Timestamp>; 2],
}

impl Hub {
    pub fn new(client: Client, federation: &Arc<str>) -> Self {
        let objects = kinds::ALL.iter().map(|&kind| {
            let federation = federation.clone();
            Cache::new(Query::all(kind.resource()), move |key, object| {
                HubObject::read(kind, key, object, &federation)
            })
        });
        let guard = |resource| {
            let named = Query {
                fields: Some(format!("metadata.name={}", guards::KEEP_ORPHAN)),
                ..Query::all(resource)
            };
            Cache::new(named, |_, object| {
                time(&object["metadata"]["creationTimestamp"]).filter(|_| !guards::is_edited(&object))
            })
        };
        Self {
            client,
            objects: objects.collect(),
            tombstones: Cache::new(Query::within(TOMBSTONE, SYSTEM_NAMESPACE), Grave::read),
            policies: [PLACEMENT, CLUSTER_PLACEMENT]
                .map(|resource| Cache::new(Query::all(resource), Policy::read)),
            clusters: Cache::new(Query::all(CLUSTER), |_, object| serde_json::from_value(object).ok()),
            credentials: Cache::new(
                Query::within(kinds::Secret.resource(), SYSTEM_NAMESPACE),
                |_, secret| kubeconfig_in(&secret),
            ),
            guard: [guard(guards::POLICY), guard(guards::BINDING)],
        }
    }

    /// Nothing may be planned unless this holds.
    pub fn is_synced(&self) -> bool {
        self.objects.iter().all(|cache| cache.is_synced())
            && self.guard.iter().all(|cache| cache.is_synced())
            && self.policies.iter().all(|cache| cache.is_synced())
            && self.tombstones.is_synced()
            && self.clusters.is_synced()
            && self.credentials.is_synced()
    }

    /// Why some cache is out of step.
    pub fn error(&self) -> Option<Error> {
        let objects = self.objects.iter().map(|cache| cache.error());
        let ours = self
            .policies
            .iter()
            .map(|cache| cache.error())
            .chain(self.guard.iter().map(|cache| cache.error()));
        objects
            .chain(ours)
            .chain([self.tombstones.error(), self.clusters.error(), self.credentials.error()])
            .flatten()
            .next()
    }

    /// The cache of this policy's kind.
    pub fn policies_like(&self, key: &Key) -> &Cache<Policy> {
        &self.policies[usize::from(key.resource == CLUSTER_PLACEMENT)]
    }

    pub fn cache_of(&self, resource: &Resource) -> Option<&Cache<HubObject>> {
        self.objects.iter().find(|cache| cache.resource() == resource)
    }

    pub fn object(&self, key: &Key) -> Option<Arc<HubObject>> {
        self.cache_of(key.resource)?.last_known(key)
    }

    pub fn tombstone(&self, of: &Key) -> Option<Arc<Grave>> {
        self.tombstones.last_known(&Grave::key(of))
    }

    pub fn guarded_since(&self) -> Option<Timestamp> {
        let [policy, binding] = self
            .guard
            .each_ref()
            .map(|cache| cache.last_known(&cache.resource().key("", guards::KEEP_ORPHAN)));
        policy?.max(binding?).checked_add(guards::WARM_UP).ok()
    }
}

/// The credential in a member's Secret.
pub fn kubeconfig_in(secret: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text(secret["data"].get(KUBECONFIG)?)).ok()
}

/// A JSON patch that replaces the status of exactly this version of an object.
pub fn status_patch(version: impl ToString, status: impl serde::Serialize) -> Value {
    json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version.to_string()},
        {"op": "add", "path": "/status", "value": status},
    ])
}
