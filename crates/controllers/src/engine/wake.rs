//! Maps what changes, on the hub and in members, to the keys that must be planned again.

use std::{convert::Infallible, sync::Arc, time::Duration};

use federate_api::{Cluster, Mode};
use federate_deliverer::Deliverer;
use federate_informer::{Change, Event, Key};
use tokio::sync::Notify;

use crate::{
    hub::{Grave, Hub},
    kinds::{ENDPOINT_SLICE, Kind, Service},
    model::{Copy, HubObject},
    policy::{Policy, Site},
};

/// Gathers members' status changes, so that a rollout makes a few hub writes and not one per pod.
const STATUS_DELAY: Duration = Duration::from_millis(500);
/// Lets an app's workloads arrive together before its Services are checked for pods.
const NEIGHBOUR_DELAY: Duration = Duration::from_secs(1);
/// Gathers fleet-wide wake-ups, which come in bursts.
const BURST: Duration = Duration::from_millis(50);

pub struct Waker {
    pub hub: Arc<Hub>,
    pub queue: Deliverer<Key>,
    everything: Notify,
    /// Signals any change at all, for DNS.
    pub anything: Arc<Notify>,
}

impl Waker {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, queue: Deliverer::new(), everything: Notify::new(), anything: Arc::default() }
    }

    /// Wakes an object, and what is in it if it is a Namespace.
    pub fn wake(&self, key: &Key) {
        self.anything.notify_one();
        self.queue.deliver(key.clone());
        if key.is_namespace() {
            for (inside, _) in self.hub.objects.iter().flat_map(|cache| cache.within(&key.name)) {
                self.queue.deliver(inside);
            }
        }
    }

    pub fn wake_everything(&self) {
        self.everything.notify_one();
        self.anything.notify_one();
    }

    pub fn on_object(&self, change: Change<'_, HubObject>) {
        match change {
            Change::Object { key, old, new } => {
                self.wake(key);
                self.wake_neighbours(key, old, new);
            }
            Change::Synced => self.wake_everything(),
            Change::Failed => {}
        }
    }

    /// Wakes the objects whose records depend on this one's. Our own writes are in the cache before the watch
    /// brings them, so whoever changes a record calls this too.
    pub fn wake_neighbours(&self, key: &Key, old: Option<&HubObject>, new: Option<&HubObject>) {
        let gist =
            |object: &HubObject| (object.record().cloned(), object.replicas, object.pod_labels.clone());
        let Some(parent) = key.parent().filter(|_| old.map(gist) != new.map(gist)) else { return };
        if self
            .hub
            .object(&parent)
            .is_some_and(|namespace| namespace.record().is_some_and(|r| r.mode == Mode::None))
        {
            self.queue.deliver(parent);
        }
        if old.or(new).is_some_and(|object| object.replicas.is_some()) {
            for (service, _) in
                self.hub.cache_of(Service.resource()).iter().flat_map(|cache| cache.within(&key.namespace))
            {
                self.queue.deliver_after(service, NEIGHBOUR_DELAY);
            }
        }
    }

    pub fn on_policy(&self, change: Change<'_, Policy>) {
        match change {
            Change::Object { old: Some(old), new: Some(new), .. } if old.spec == new.spec => {}
            Change::Object { key, .. } => {
                key.parent().map_or_else(|| self.wake_everything(), |namespace| self.wake(&namespace))
            }
            Change::Synced => self.wake_everything(),
            Change::Failed => {}
        }
    }

    pub fn on_cluster(&self, change: Change<'_, Cluster>) {
        match change {
            Change::Object { old, new, .. } if old.map(Site::of) == new.map(Site::of) => {}
            Change::Object { .. } | Change::Synced => self.wake_everything(),
            Change::Failed => {}
        }
    }

    pub fn on_tombstone(&self, change: Change<'_, Grave>) {
        match change {
            Change::Object { old, new, .. } => {
                for grave in old.or(new).into_iter() {
                    self.queue.deliver(grave.of.clone());
                    // A member's namespace is deleted only after its contents' Tombstones.
                    grave.of.parent().into_iter().for_each(|namespace| self.queue.deliver(namespace));
                }
            }
            Change::Synced => self.wake_everything(),
            Change::Failed => {}
        }
    }

    pub fn on_member(&self, event: &Event<'_, Copy>) {
        let gist = |copy: &Copy| (copy.digest, copy.replicas, copy.terminating);
        self.anything.notify_one();
        match event {
            Event::Store(resource, _) if *resource == ENDPOINT_SLICE => {}
            Event::Store(_, Change::Object { key, old, new }) if old.map(gist) == new.map(gist) => {
                self.queue.deliver_after((*key).clone(), STATUS_DELAY);
            }
            Event::Store(_, Change::Object { key, .. }) => self.wake(key),
            Event::Store(_, Change::Synced | Change::Failed) | Event::Health => self.wake_everything(),
        }
    }

    /// Serves [`Waker::wake_everything`].
    pub async fn run(&self) -> Infallible {
        loop {
            for (key, _) in self.hub.objects.iter().flat_map(|cache| cache.all()) {
                self.queue.deliver(key);
            }
            for (_, grave) in self.hub.tombstones.all() {
                self.queue.deliver(grave.of.clone());
            }
            tokio::time::sleep(BURST).await;
            self.everything.notified().await;
        }
    }
}
