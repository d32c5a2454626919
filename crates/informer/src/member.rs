//! One member: the probe loop, and the watches and node polls that run while the member is ready.

use std::{convert::Infallible, sync::Arc, time::Duration};

use federate_api::{Key, Observed, Resource};
use federate_client::{Client, Error};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, MissedTickBehavior, interval},
};

use crate::{
    Change, Health, Link, Store, Topology, Watch,
    context::{FleetContext, FleetEvent},
    lazy_watch::{LazyWatch, WatchDemand},
    nodes::{Location, NodeReader, Parts},
    pods::PodReader,
};

/// How many unwanted kinds are listed at once. Few, so that the lists open few connections.
const MAX_PROBE_LISTS: usize = 2;
/// How long new pods wait for the first list of a member's nodes.
const NODES_GRACE: Duration = Duration::from_secs(3);
/// How long those that are placed by capacity wait for the first lists of its nodes and pods.
const ROOM_GRACE: Duration = Duration::from_secs(30);

/// A cluster in a [`Fleet`](crate::Fleet). A new address or credential makes a new `Member`.
pub struct Member<T> {
    name: Arc<str>,
    link: Option<Link>,
    /// For a confined member, the only namespaces that the credential may use.
    namespaces: Option<Vec<String>>,
    health: watch::Sender<Health>,
    nodes: NodeReader,
    pods: PodReader,
    lazy_watches: watch::Sender<Vec<Arc<LazyWatch<T>>>>,
}

impl<T> Member<T> {
    pub(crate) fn new(
        name: Arc<str>,
        link: Option<Link>,
        namespaces: Option<Vec<String>>,
        health: Health,
    ) -> Self {
        Self {
            name,
            link,
            namespaces,
            health: watch::Sender::new(health),
            nodes: NodeReader::default(),
            pods: PodReader::new(),
            lazy_watches: watch::Sender::default(),
        }
    }

    /// Gives the member a store for each of these watches. Existing stores are kept.
    pub(crate) fn set_watches(&self, watches: &[(Arc<Watch<T>>, Arc<WatchDemand>)]) {
        self.lazy_watches.send_modify(|lazy_watches| {
            let lazy_watches_of = |(origin, demand): &(Arc<Watch<T>>, Arc<WatchDemand>)| {
                let kept: Vec<_> =
                    lazy_watches.iter().filter(|lazy| Arc::ptr_eq(&lazy.origin, origin)).cloned().collect();
                let open = |watch: Watch<T>| {
                    let store = Arc::new(Store::new(watch.resource()));
                    Arc::new(LazyWatch { origin: origin.clone(), watch, store, demand: demand.clone() })
                };
                match kept.is_empty() {
                    true => origin.confined_to(self.namespaces.as_deref()).into_iter().map(open).collect(),
                    false => kept,
                }
            };
            *lazy_watches = watches.iter().flat_map(lazy_watches_of).collect();
        });
    }

    /// Whether the member can hold this object. A confined member holds only objects in its namespaces.
    pub fn admits(&self, key: &Key) -> bool {
        self.namespaces
            .as_ref()
            .is_none_or(|namespaces| namespaces.iter().any(|name| *name == *key.namespace))
    }

    /// Whether the credential is limited to some namespaces.
    pub fn is_confined(&self) -> bool {
        self.namespaces.is_some()
    }

    /// The name that the member was joined under.
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// What the member's probes have shown.
    pub fn health(&self) -> Health {
        self.health.borrow().clone()
    }

    /// Reads the health without cloning it.
    pub fn with_health<R>(&self, read: impl FnOnce(&Health) -> R) -> R {
        read(&self.health.borrow())
    }

    /// The summary of the member's nodes, which is kept up to date while the member is ready.
    pub fn nodes(&self) -> &NodeReader {
        &self.nodes
    }

    /// What the member's pods request of its nodes.
    pub fn pods(&self) -> &PodReader {
        &self.pods
    }

    /// Whether the member's nodes are about to be known. With `pods`, the same for its pods if they are to be watched.
    pub fn is_reading_capacity(&self, pods: bool) -> bool {
        let grace = if pods { ROOM_GRACE } else { NODES_GRACE };
        !self.is_confined()
            && (self.nodes.is_unread() || pods)
            && self.client().is_some()
            && (self.nodes.is_loading(grace) || (pods && self.pods.is_loading(grace)))
    }

    /// The member's caches: one per kind or, in a confined member, one per kind and namespace.
    pub fn stores(&self) -> Vec<Arc<Store<T>>> {
        self.lazy_watches.borrow().iter().map(|lazy| lazy.store.clone()).collect()
    }

    /// The cache that would hold this object.
    pub fn store(&self, key: &Key) -> Option<Arc<Store<T>>> {
        self.lazy_watches.borrow().iter().find(|lazy| lazy.watch.covers(key)).map(|lazy| lazy.store.clone())
    }

    /// The member's caches of one kind.
    pub fn stores_of(&self, resource: &Resource) -> Vec<Arc<Store<T>>> {
        let lazy_watches = self.lazy_watches.borrow();
        lazy_watches
            .iter()
            .filter(|lazy| lazy.store.resource() == resource)
            .map(|lazy| lazy.store.clone())
            .collect()
    }

    /// Looks an object up. Nothing is known of a member that is not ready.
    pub fn get(&self, key: &Key) -> Observed<Arc<T>> {
        match self.store(key) {
            Some(store) if self.health.borrow().ready => store.get(key),
            _ => Observed::Unsynced,
        }
    }

    /// The client for requests that no cache covers. `None` unless the latest probe succeeded.
    pub fn client(&self) -> Option<&Client> {
        self.link
            .as_ref()
            .filter(|_| self.with_health(|health| health.ready && health.fault.is_none()))
            .map(|link| &link.client)
    }

    /// Fails unless the cluster at the member's address is the joined cluster and still belongs to this hub.
    pub async fn check_identity(&self) -> Result<(), Error> {
        let link = self.link.as_ref().ok_or_else(|| Error::Unreachable("it has no credential".into()))?;
        link.verify(&link.client).await.map(drop).map_err(|fault| Error::Unreachable(fault.message))
    }

    /// The client to act on an object with. `None` unless the object's cache is synced, which also shows that the
    /// cluster's identity was verified when the watch began.
    pub fn client_for(&self, key: &Key) -> Option<&Client> {
        let usable = self.store(key)?.is_synced() && self.health.borrow().ready;
        self.link.as_ref().filter(|_| usable).map(|link| &link.client)
    }

    pub(crate) async fn run(&self, context: &FleetContext<T>) {
        if let Some(link) = &self.link {
            let (never, _) =
                tokio::join!(self.probe_forever(link, context), self.watch_while_ready(link, context));
            match never {}
        }
    }

    fn update_health(&self, context: &FleetContext<T>, change: impl FnOnce(&mut Health)) {
        let changed = self.health.send_if_modified(|health| {
            let before = health.clone();
            change(health);
            *health != before
        });
        if changed {
            (context.listener)(&self.name, FleetEvent::Health);
        }
    }

    async fn probe_forever(&self, link: &Link, context: &FleetContext<T>) -> Infallible {
        let client = link.client.with_own_throttle().with_deadline(context.timing.probe_deadline());
        let mut ticks = interval(context.timing.probe_period());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut verified = None;
        loop {
            ticks.tick().await;
            let sent = Instant::now();
            match link.probe(&client, verified.take()).await {
                Ok(claim) => {
                    verified = claim;
                    ticks.reset_at(sent + context.timing.probe_period() * context.probe_multiplier());
                    // A member's first Ready comes together with its topology, because policies select by region and
                    // zone.
                    let first = self.with_health(|health| health.topology.version.is_none() && !health.ready);
                    let topology =
                        if first { Topology::read(&client, !self.is_confined()).await.ok() } else { None };
                    self.update_health(context, |health| {
                        health.record_success();
                        if let Some(topology) = topology {
                            health.set_topology(topology);
                        }
                    });
                }
                Err(fault) => {
                    self.update_health(context, |health| health.record_failure(fault, sent, context.timing))
                }
            }
        }
    }

    async fn watch_while_ready(&self, link: &Link, context: &FleetContext<T>) {
        let mut health = self.health.subscribe();
        while health.wait_for(|health| health.ready).await.is_ok() {
            tokio::select! {
                biased;
                _ = async { health.wait_for(|health| !health.ready).await.is_ok() } => {}
                _ = async { tokio::join!(self.run_watches(link, context), self.poll_nodes(link, context), self.watch_pods(link)) } => {}
            }
        }
    }

    /// Runs a lazy watch for each kind, and follows the fleet as kinds are added and removed.
    async fn run_watches(&self, link: &Link, context: &FleetContext<T>) -> Infallible {
        let probe_lists = &Semaphore::new(MAX_PROBE_LISTS);
        let verify_server = || self.check_identity();
        let serve = |lazy: Arc<LazyWatch<T>>| async move {
            let notify = |change: Change<'_, T>| {
                (context.listener)(&self.name, FleetEvent::Store(lazy.watch.resource(), change));
            };
            let follow = || lazy.watch.run(&link.client, &lazy.store, verify_server, notify);
            lazy.run(&link.client, probe_lists, follow, notify).await;
        };
        let (mut lazy_watches, mut running, mut started) =
            (self.lazy_watches.subscribe(), FuturesUnordered::new(), Vec::new());
        loop {
            let current = lazy_watches.borrow_and_update().clone();
            let is_new = |lazy: &&Arc<LazyWatch<T>>| !started.iter().any(|old| Arc::ptr_eq(old, lazy));
            running.extend(current.iter().filter(is_new).cloned().map(serve));
            started = current;
            tokio::select! {
                biased;
                _ = lazy_watches.changed() => {}
                Some(()) = running.next() => {}
            }
        }
    }

    async fn watch_pods(&self, link: &Link) {
        if !self.is_confined() {
            match self.pods.watch(&link.client, || self.check_identity()).await {}
        }
    }

    /// Keeps the topology, the node summary and the totals of free resources up to date.
    async fn poll_nodes(&self, link: &Link, context: &FleetContext<T>) -> Infallible {
        let mut schedule = self.nodes.schedule();
        let mut read_next = async || {
            let due = schedule.next(context.size(), context.probe_multiplier()).await;
            self.read_nodes(link, context, due).await;
        };
        read_next().await;
        let totals =
            self.pods.poll_totals(&link.client, || self.nodes.inventory(), || context.probe_multiplier());
        tokio::join!(totals, async {
            loop {
                read_next().await;
            }
        })
        .0
    }

    async fn read_nodes(&self, link: &Link, context: &FleetContext<T>, due: Parts) {
        let client = &link.client;
        // Policies select by the topology, so it must not come from another cluster at the same address.
        let updates_topology = due.location && link.verify(client).await.is_ok();
        let parts = Parts {
            location: updates_topology && !self.is_confined(),
            // The Ready condition reports a member whose probes fail, and `status.cloud` must not repeat that.
            providers: due.providers && self.client().is_some(),
            network: due.network,
        };
        let (was_unread, before) = (self.nodes.is_unread(), self.nodes.inventory());
        let location = self.nodes.read(client, parts).await;
        let after = self.nodes.inventory();
        if was_unread != self.nodes.is_unread() || before != after {
            context.record_change();
        }
        if before.and_then(|own| own.unready_since) != after.and_then(|own| own.unready_since) {
            (context.listener)(&self.name, FleetEvent::Health);
        }
        let location = if self.is_confined() { Some(Location::default()) } else { location };
        if let Some(location) = location.filter(|_| updates_topology)
            && let Ok(topology) = Topology::read_version(client, location).await
        {
            self.update_health(context, |health| health.set_topology(topology));
        }
    }
}
