//! Wires the caches, the cluster controller and the engine together.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use federate_informer::{Change, Client, Event, Fleet, Query, Watch, credential};
use futures::future::{BoxFuture, select_all};
use jiff::Timestamp;
use tokio::sync::Notify;

use crate::{
    Settings, StartError,
    cluster::{Publisher, Roster},
    engine::{Engine, Waker},
    hub::Hub,
    install::{self, Identity},
    kinds,
    metrics::Metrics,
    model::Copy,
};

/// The wall clock. Durations are measured on tokio's clock.
pub trait Clock: Send + Sync {
    /// The present.
    fn now(&self) -> Timestamp;
}

/// Makes members' clients.
pub trait Connector: Send + Sync {
    /// A client for `server`, with a stored credential.
    fn connect<'a>(
        &'a self,
        kubeconfig: &'a [u8],
        server: &'a str,
    ) -> BoxFuture<'a, Result<Client, credential::Error>>;
}

/// All that the controller touches outside itself.
pub struct Environment {
    /// The hub's API server.
    pub hub: Client,
    /// The members' API servers.
    pub connector: Arc<dyn Connector>,
    /// The time.
    pub clock: Arc<dyn Clock>,
}

struct Real;

impl Clock for Real {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

impl Connector for Real {
    fn connect<'a>(
        &'a self,
        kubeconfig: &'a [u8],
        server: &'a str,
    ) -> BoxFuture<'a, Result<Client, credential::Error>> {
        Box::pin(credential::connect(kubeconfig, server))
    }
}

impl Environment {
    /// Real members and real time.
    pub fn real(hub: Client) -> Self {
        Self { hub, connector: Arc::new(Real), clock: Arc::new(Real) }
    }
}

/// A federation's controller.
pub struct Controller {
    identity: Identity,
    environment: Environment,
    hub: Arc<Hub>,
    fleet: Arc<Fleet<Copy>>,
    waker: Arc<Waker>,
    engine: Arc<Engine>,
    metrics: Arc<Metrics>,
    status_changed: Arc<Notify>,
    started: AtomicBool,
}

impl Controller {
    /// Checks the hub and installs what the controller needs there. `name` is the federation's; the first
    /// start stores it, or makes one up.
    pub async fn install(
        environment: Environment,
        name: Option<&str>,
        settings: Settings,
    ) -> Result<Self, StartError> {
        let identity = install::prepare(&environment.hub, name).await?;
        let federation = &identity.federation;
        let hub = Arc::new(Hub::new(environment.hub.clone(), federation));
        let waker = Arc::new(Waker::new(hub.clone()));
        let status_changed = Arc::new(Notify::new());

        let watches = kinds::ALL.iter().map(|&kind| {
            let labels = Some(format!("{}={federation}", federate_api::keys::MANAGED_BY));
            let federation = federation.clone();
            Watch::of(Query { labels, ..Query::all(kind.resource()) }, move |_, object| {
                Copy::read(kind, object, &federation)
            })
        });
        let fleet = Arc::new(Fleet::new(watches.collect(), settings.timing, {
            let (waker, status_changed) = (waker.clone(), status_changed.clone());
            move |_, event| {
                waker.on_member(&event);
                if let Event::Health = event {
                    status_changed.notify_one();
                }
            }
        }));
        let metrics = Arc::new(Metrics::new()?);
        let clock = environment.clock.clone();
        let engine =
            Engine::new(settings, federation.clone(), clock, fleet.clone(), waker.clone(), metrics.clone());
        let (engine, started) = (Arc::new(engine), AtomicBool::new(false));
        Ok(Self { identity, environment, hub, fleet, waker, engine, metrics, status_changed, started })
    }

    /// The federation's name.
    pub fn federation(&self) -> &str {
        &self.identity.federation
    }

    /// Whether it is in step with the hub and at work.
    pub fn is_ready(&self) -> bool {
        self.started.load(Ordering::Relaxed) && self.hub.is_synced()
    }

    /// Its metrics, in Prometheus' text format.
    pub fn metrics(&self) -> String {
        let members = self.fleet.members();
        let ready =
            members.iter().map(|member| (&**member.name(), member.with_health(|health| health.ready)));
        self.metrics.render(self.waker.queue.len(), ready)
    }

    /// Runs until dropped, which is safe at any moment.
    pub async fn run(&self) -> Infallible {
        let (hub, client, waker) = (&*self.hub, &self.hub.client, &*self.waker);
        let roster = Roster::new(hub, &self.fleet, &*self.environment.connector, &self.identity.hub_uid);
        let publisher = Publisher::new(hub, &self.fleet, &*self.environment.clock, &self.status_changed);
        let on_membership = |synced: bool| {
            roster.changed.notify_one();
            self.status_changed.notify_one();
            if synced {
                waker.wake_everything();
            }
        };

        let mut jobs: Vec<BoxFuture<'_, Infallible>> = vec![
            Box::pin(hub.tombstones.run(client, |change| waker.on_tombstone(change))),
            Box::pin(hub.clusters.run(client, |change| on_membership(matches!(change, Change::Synced)))),
            Box::pin(hub.credentials.run(client, |change| on_membership(matches!(change, Change::Synced)))),
            Box::pin(install::maintain(client, &self.identity.federation)),
            Box::pin(roster.run()),
            Box::pin(publisher.run()),
            Box::pin(async {
                // With no members yet, a deletion would look finished.
                roster.loaded().await;
                self.started.store(true, Ordering::Relaxed);
                self.engine.clone().run().await
            }),
        ];
        for cache in &hub.objects {
            jobs.push(Box::pin(cache.run(client, |change| waker.on_object(change))));
        }
        for cache in &hub.guard {
            jobs.push(Box::pin(cache.run(client, |_| waker.wake_everything())));
        }
        select_all(jobs).await.0
    }
}
