//! Turns each change, on the hub or in a member, into the keys that the sync controller must plan again.
//!
//! Which objects read which others is declared in [`federate_core::relations`]. This module decides how soon.

#[cfg(test)]
mod tests;

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use federate_api::{Cluster, ClusterSet, Key, Resource};
use federate_core::{
    kinds::ENDPOINT_SLICE,
    model::{CachedRelease, CachedTombstone, HubObject, MemberObject, Stable, StoredRevision},
    policy::{ClusterInfo, Policy},
    relations::{self, Objects},
};
use federate_deliverer::Deliverer;
use federate_informer::{Change, FleetEvent};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{crd::Defined, hub::HubCaches, pending::PendingChanges, signals::Signals};

/// Collects the status changes of an object's copies, so that a rollout makes a few hub writes and not one per pod.
const STATUS_DEBOUNCE: Duration = Duration::from_millis(500);
/// A plan looks at every member, so the more members there are, the longer their changes are collected.
const DEBOUNCE_PER_MEMBER: Duration = Duration::from_millis(4);
const MAX_MEMBER_DEBOUNCE: Duration = Duration::from_secs(4);
/// For [`relations::Relation::is_debounced`]. It lets an app's workloads arrive together before its Services are checked
/// for pods.
const RELATION_DEBOUNCE: Duration = Duration::from_secs(1);
/// The least time between two resyncs, since requests for them come in bursts.
const RESYNC_DEBOUNCE: Duration = Duration::from_millis(50);

/// Fills the sync controller's queue.
pub struct Triggers {
    /// The caches in which related objects are looked up.
    pub hub: Arc<HubCaches>,
    /// The objects that are to be planned.
    pub queue: Deliverer<Key>,
    /// The kinds whose objects are all to be enqueued by the next resync. `None` stands for every kind.
    resync_kinds: Mutex<HashSet<Option<&'static Resource>>>,
    resync_requested: Notify,
    /// Every object has been enqueued once with the hub's caches synced.
    has_started: AtomicBool,
    /// The changes that members have yet to receive.
    pub pending: PendingChanges,
    /// For the loops that have no keys.
    pub signals: Signals,
}

impl Triggers {
    pub(crate) fn new(hub: Arc<HubCaches>) -> Self {
        Self {
            hub,
            queue: Deliverer::new(),
            resync_kinds: Mutex::new([None].into()),
            resync_requested: Notify::new(),
            has_started: AtomicBool::new(false),
            pending: PendingChanges::default(),
            signals: Signals::default(),
        }
    }

    /// Enqueues an object. For a Namespace, it enqueues the contents too.
    pub fn enqueue(&self, key: &Key) {
        self.signals.anything.notify_one();
        if self.pending.is_edited(key) {
            self.queue.deliver_first(key.clone())
        } else {
            self.queue.deliver(key.clone())
        }
        if key.is_namespace() {
            self.enqueue_after(relations::readers_of_namespace(&*self.hub, key), Duration::ZERO);
        }
    }

    /// Enqueues an object whose copy in one member has changed, and the objects that read that copy.
    pub fn enqueue_for_member(&self, key: &Key) {
        self.signals.anything.notify_one();
        if self.pending.is_edited(key) {
            self.queue.deliver_first(key.clone());
        }
        let delay = self.member_debounce();
        self.enqueue_for_copy_status(key, delay);
        self.enqueue_after(relations::readers_of_copy_replicas(&*self.hub, key), STATUS_DEBOUNCE.max(delay));
        if key.is_namespace() {
            self.enqueue_after(relations::readers_of_namespace(&*self.hub, key), delay);
        }
    }

    fn enqueue_for_copy_status(&self, key: &Key, delay: Duration) {
        self.queue.deliver_after(key.clone(), delay);
        self.enqueue_after(relations::readers_of_copy_status(&*self.hub, key), delay);
    }

    fn enqueue_after(&self, keys: impl IntoIterator<Item = Key>, delay: Duration) {
        keys.into_iter().for_each(|key| self.queue.deliver_after(key, delay));
    }

    fn member_debounce(&self) -> Duration {
        DEBOUNCE_PER_MEMBER
            .saturating_mul(self.hub.clusters.len().try_into().unwrap_or(u32::MAX))
            .min(MAX_MEMBER_DEBOUNCE)
    }

    /// Enqueues the other objects whose snapshots this object's change may alter.
    pub(crate) fn enqueue_readers(&self, key: &Key, old: Option<&HubObject>, new: Option<&HubObject>) {
        for (reader, relation) in relations::readers_of_object(&*self.hub, key, old, new) {
            let delay = if relation.is_debounced() { RELATION_DEBOUNCE } else { Duration::ZERO };
            self.queue.deliver_after(reader, delay);
        }
    }

    /// Has [`Self::run`] enqueue every object.
    pub fn enqueue_everything(&self) {
        self.request_resync(None);
    }

    fn request_resync(&self, kind: Option<&'static Resource>) {
        self.resync_kinds.lock().insert(kind);
        self.resync_requested.notify_one();
        self.signals.anything.notify_one();
    }

    pub(crate) fn on_object(&self, change: Change<'_, HubObject>) {
        match change {
            Change::Object { key, old, new } => {
                let content = |object: &HubObject| {
                    (object.manifest.as_ref().map(|manifest| manifest.digest), object.replicas)
                };
                if new.is_some() && old.map(content) != new.map(content) {
                    self.pending.add(key, old.is_some());
                }
                self.enqueue(key);
                self.enqueue_readers(key, old, new);
                let is_first_or_last =
                    || self.hub.cache_of(key.resource).is_none_or(|cache| cache.len() <= 1);
                if old.is_some() != new.is_some() && is_first_or_last() {
                    self.signals.kinds_in_use.notify_one();
                }
            }
            Change::Synced => {
                self.signals.kinds_in_use.notify_one();
                self.enqueue_everything();
            }
            // Planning starts when the last kind has been listed, even if that list fails.
            Change::Failed if !self.has_started.load(Ordering::Relaxed) => self.enqueue_everything(),
            Change::Failed => {}
        }
    }

    pub(crate) fn on_definition(&self, change: Change<'_, Defined>) {
        self.signals.definitions.notify_one();
        if let Change::Synced = change {
            self.enqueue_everything();
        }
    }

    pub(crate) fn on_revision(&self, change: Change<'_, StoredRevision>) {
        match change {
            Change::Object { old, new, .. } => {
                old.into_iter().chain(new).for_each(|stored| self.enqueue(&stored.of))
            }
            Change::Synced => self.enqueue_everything(),
            Change::Failed => {}
        }
    }

    pub(crate) fn on_release(&self, change: Change<'_, CachedRelease>) {
        match change {
            Change::Object { old, new, .. } => {
                old.or(new).into_iter().for_each(|own| self.enqueue_release(&own.spec.report.namespace))
            }
            Change::Synced => self.enqueue_everything(),
            Change::Failed => {}
        }
    }

    /// Enqueues the objects that the releases of a namespace may concern, deleted ones included.
    pub fn enqueue_release(&self, namespace: &str) {
        self.enqueue_after(
            self.hub.within(namespace, |_| true).into_iter().map(|(key, _)| key),
            Duration::ZERO,
        );
        self.enqueue_after(
            self.hub.tombstones_in(namespace).iter().map(|stored| stored.of.clone()),
            Duration::ZERO,
        );
        self.enqueue_after(
            (!namespace.is_empty()).then(|| Resource::NAMESPACE.key("", namespace)),
            Duration::ZERO,
        );
    }

    pub(crate) fn on_stable(&self, change: Change<'_, Stable>) {
        match change {
            Change::Object { old, new, .. } => {
                old.or(new).into_iter().for_each(|stable| self.enqueue(&stable.of))
            }
            Change::Synced => self.enqueue_everything(),
            Change::Failed => {}
        }
    }

    pub(crate) fn on_policy(&self, change: Change<'_, Policy>) {
        match change {
            Change::Object { old: Some(old), new: Some(new), .. } if old.spec == new.spec => {}
            Change::Object { key, .. } => {
                key.parent().map_or_else(|| self.enqueue_everything(), |namespace| self.enqueue(&namespace));
                let staged =
                    self.hub.tombstones_in(&key.namespace).into_iter().filter(|stored| stored.spec.staged);
                self.enqueue_after(staged.map(|stored| stored.of.clone()), Duration::ZERO);
            }
            Change::Synced => self.enqueue_everything(),
            Change::Failed => {}
        }
    }

    pub(crate) fn on_cluster(&self, change: Change<'_, Cluster>) {
        match change {
            Change::Object { old, new, .. } if old.map(ClusterInfo::of) == new.map(ClusterInfo::of) => {}
            Change::Object { .. } | Change::Synced => self.enqueue_everything(),
            Change::Failed => {}
        }
    }

    pub(crate) fn on_set(&self, change: Change<'_, ClusterSet>) {
        match change {
            Change::Object { old, new, .. }
                if old.and_then(ClusterSet::members) == new.and_then(ClusterSet::members) => {}
            Change::Object { .. } | Change::Synced => self.enqueue_everything(),
            Change::Failed => {}
        }
    }

    pub(crate) fn on_tombstone(&self, change: Change<'_, CachedTombstone>) {
        self.signals.kinds_in_use.notify_one();
        match change {
            Change::Object { old, new, .. } => {
                let readers = old.or(new).into_iter().flat_map(relations::readers_of_tombstone);
                self.enqueue_after(readers, Duration::ZERO);
            }
            Change::Synced => self.enqueue_everything(),
            Change::Failed => {}
        }
    }

    pub(crate) fn on_member(&self, event: &FleetEvent<'_, MemberObject>) {
        // The end of a run is no mere status: it is recorded at once, before the member can delete the finished copy.
        let has_ended = |copy: &MemberObject| copy.run_progress.as_ref().is_some_and(|run| run.end.is_some());
        let urgent_fields =
            |copy: &MemberObject| (copy.digest, copy.replicas, copy.terminating, has_ended(copy));
        self.signals.anything.notify_one();
        match event {
            FleetEvent::Store(resource, _) if *resource == ENDPOINT_SLICE => {}
            // The watch repeats our own write, for which the member queue has enqueued the object.
            FleetEvent::Store(_, Change::Object { old: Some(old), new: Some(new), .. })
                if std::ptr::eq(*old, *new) => {}
            FleetEvent::Store(_, Change::Object { key, old, new })
                if old.map(urgent_fields) == new.map(urgent_fields) =>
            {
                self.enqueue_for_copy_status(key, STATUS_DEBOUNCE.max(self.member_debounce()));
            }
            FleetEvent::Store(_, Change::Object { key, .. }) => self.enqueue_for_member(key),
            FleetEvent::Store(resource, _) if **resource != Resource::NAMESPACE => {
                self.request_resync(Some(resource))
            }
            FleetEvent::Store(..) | FleetEvent::Health => self.enqueue_everything(),
        }
    }

    /// Carries out the requests to enqueue every object, or every object of a kind. Runs until dropped.
    pub async fn run(&self) -> Infallible {
        loop {
            self.resync();
            tokio::time::sleep(RESYNC_DEBOUNCE.max(self.member_debounce())).await;
            self.resync_requested.notified().await;
        }
    }

    fn resync(&self) {
        let kinds = std::mem::take(&mut *self.resync_kinds.lock());
        let is_full = kinds.contains(&None);
        let is_due = |resource| is_full || kinds.contains(&Some(resource));
        self.has_started.fetch_or(is_full && self.hub.is_synced(), Ordering::Relaxed);
        self.pending.edits().into_iter().for_each(|key| self.queue.deliver_first(key));
        for cache in self.hub.kind_caches().iter().filter(|cache| is_due(cache.resource())) {
            for (key, _) in cache.all() {
                match is_full {
                    true => self.queue.deliver(key),
                    // One kind is resynced when a member's cache of that kind has been listed or has failed.
                    false => {
                        self.enqueue_for_copy_status(&key, Duration::ZERO);
                        self.enqueue_after(
                            relations::readers_of_copy_replicas(&*self.hub, &key),
                            Duration::ZERO,
                        );
                    }
                }
            }
        }
        for (_, tombstone) in self.hub.tombstones.all() {
            self.queue.deliver(tombstone.of.clone());
        }
        for (_, stored) in self
            .hub
            .revisions
            .iter()
            .flat_map(|cache| cache.all())
            .filter(|(_, stored)| is_due(stored.of.resource))
        {
            self.queue.deliver(stored.of.clone());
        }
    }
}
