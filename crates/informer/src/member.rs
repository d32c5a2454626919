//! One member: its probe loop, and the watches that run while it is ready.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval, sleep},
};

use crate::{
    Client, Error, Event, Fault, Health, Key, Observed, Reason, Resource, Store, Topology, fleet::Shared,
};

/// Zones change rarely, and listing a large cluster's nodes is not free.
const TOPOLOGY_PERIOD: Duration = Duration::from_secs(30);

/// How to reach a member.
#[derive(Clone)]
pub struct Link {
    /// Its API server.
    pub client: Client,
    /// The UID that its `kube-system` must have.
    pub cluster_uid: String,
}

/// A cluster in a [`Fleet`](crate::Fleet). A new address or credential makes a new `Member`.
pub struct Member<T> {
    name: Arc<str>,
    link: Option<Link>,
    health: watch::Sender<Health>,
    stores: Vec<Store<T>>,
}

impl<T> Member<T> {
    pub(crate) fn new(name: Arc<str>, link: Option<Link>, health: Health, shared: &Shared<T>) -> Self {
        let stores = shared.watches.iter().map(|watch| Store::new(watch.resource())).collect();
        Self { name, link, health: watch::Sender::new(health), stores }
    }

    /// The name that it was joined under.
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// What its probes have shown.
    pub fn health(&self) -> Health {
        self.health.borrow().clone()
    }

    /// Reads its health without copying it.
    pub fn with_health<R>(&self, read: impl FnOnce(&Health) -> R) -> R {
        read(&self.health.borrow())
    }

    /// Its caches, one per watched kind.
    pub fn stores(&self) -> &[Store<T>] {
        &self.stores
    }

    /// Its cache of one kind.
    pub fn store(&self, resource: &Resource) -> Option<&Store<T>> {
        self.stores.iter().find(|store| store.resource() == resource)
    }

    /// Looks an object up. Nothing is known of a member that is not ready.
    pub fn get(&self, key: &Key) -> Observed<Arc<T>> {
        match self.store(key.resource) {
            Some(store) if self.health.borrow().ready => store.get(key),
            _ => Observed::Unsynced,
        }
    }

    /// The client to act on a kind with. There is one only while that kind's cache is synced, which also
    /// shows that the cluster was the right one when its watch began.
    pub fn client_for(&self, resource: &Resource) -> Option<&Client> {
        let usable = self.health.borrow().ready && self.store(resource)?.is_synced();
        self.link.as_ref().filter(|_| usable).map(|link| &link.client)
    }

    pub(crate) async fn run(&self, shared: &Shared<T>) {
        if let Some(link) = &self.link {
            let (never, _) =
                tokio::join!(self.probe_forever(link, shared), self.serve_while_ready(link, shared));
            match never {}
        }
    }

    fn update_health(&self, shared: &Shared<T>, change: impl FnOnce(&mut Health)) {
        let changed = self.health.send_if_modified(|health| {
            let before = health.clone();
            change(health);
            *health != before
        });
        if changed {
            (shared.listener)(&self.name, Event::Health);
        }
    }

    async fn probe_forever(&self, link: &Link, shared: &Shared<T>) -> Infallible {
        let client = link.client.with_deadline(shared.timing.probe_deadline());
        let mut ticks = interval(shared.timing.probe_period());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let sent = Instant::now();
            match probe(&client, &link.cluster_uid).await {
                Ok(()) => {
                    // A member is first called ready together with its place, which policies select by.
                    let first = self.with_health(|health| health.topology.version.is_none() && !health.ready);
                    let topology = if first { Topology::read(&client).await.ok() } else { None };
                    self.update_health(shared, |health| {
                        health.pass();
                        if let Some(topology) = topology {
                            health.locate(topology);
                        }
                    });
                }
                Err(fault) => self.update_health(shared, |health| health.fail(fault, sent, shared.timing)),
            }
        }
    }

    async fn serve_while_ready(&self, link: &Link, shared: &Shared<T>) {
        let mut health = self.health.subscribe();
        while health.wait_for(|health| health.ready).await.is_ok() {
            let watches = shared.watches.iter().zip(&self.stores).map(|(watch, store)| {
                let admit = || async {
                    probe(&link.client, &link.cluster_uid)
                        .await
                        .map_err(|fault| Error::Unreachable(fault.message))
                };
                watch.run(&link.client, store, admit, |change| {
                    (shared.listener)(&self.name, Event::Store(watch.resource(), change));
                })
            });
            tokio::select! {
                _ = async { tokio::join!(join_all(watches), self.refresh_topology(link, shared)) } => {}
                _ = async { health.wait_for(|health| !health.ready).await.is_ok() } => {}
            }
        }
    }

    async fn refresh_topology(&self, link: &Link, shared: &Shared<T>) -> Infallible {
        loop {
            if probe(&link.client, &link.cluster_uid).await.is_ok()
                && let Ok(topology) = Topology::read(&link.client).await
            {
                self.update_health(shared, |health| health.locate(topology));
            }
            sleep(TOPOLOGY_PERIOD).await;
        }
    }
}

/// One read tests the address, the credential, the member's etcd and its identity.
async fn probe(client: &Client, expected_uid: &str) -> Result<(), Fault> {
    if client.cluster_uid().await? == expected_uid {
        return Ok(());
    }
    Err(Fault {
        reason: Reason::IdentityChanged,
        message: "the cluster at this address is not the one that was joined; run `federate join` again to accept it"
            .into(),
    })
}
