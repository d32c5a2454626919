//! Wires the caches, the cluster controller and the engine together.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use federate_informer::{Client, credential};
use futures::future::BoxFuture;
use jiff::Timestamp;

use crate::{
    Settings, StartError,
    caches::Caches,
    engine::Engine,
    install::{self, Identity},
    metrics::Metrics,
    status,
    traffic::{Dns, Traffic, ingress_uid},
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
    /// The DNS zone, if there is one.
    pub dns: Option<Dns>,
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
    /// Real members, real time, and no DNS.
    pub fn real(hub: Client) -> Self {
        Self { hub, connector: Arc::new(Real), clock: Arc::new(Real), dns: None }
    }
}

/// A federation's controller.
pub struct Controller {
    identity: Identity,
    caches: Caches,
    engine: Arc<Engine>,
    metrics: Arc<Metrics>,
    dns: parking_lot::Mutex<Option<Dns>>,
    started: AtomicBool,
}

impl Controller {
    /// Checks the hub and installs what the controller needs there. `name` is the federation's; the first
    /// start stores it, or makes one up.
    pub async fn install(
        mut environment: Environment,
        name: Option<&str>,
        settings: Settings,
    ) -> Result<Self, StartError> {
        let identity = install::prepare(&environment.hub, name, &settings).await?;
        let dns = environment.dns.take();
        let caches = Caches::new(environment, &identity, settings, dns.is_some());
        if dns.is_some() {
            caches.view.routed.expect();
        }
        let metrics = Arc::new(Metrics::new()?);
        let engine = Engine::new(
            identity.federation.clone(),
            caches.view.clone(),
            caches.waker.clone(),
            metrics.clone(),
        );
        Ok(Self {
            identity,
            caches,
            engine: Arc::new(engine),
            metrics,
            dns: dns.into(),
            started: AtomicBool::new(false),
        })
    }

    /// The federation's name.
    pub fn federation(&self) -> &str {
        &self.identity.federation
    }

    /// Whether it is in step with the hub and at work.
    pub fn is_ready(&self) -> bool {
        self.started.load(Ordering::Relaxed) && self.caches.view.hub.is_synced()
    }

    /// Its metrics, in Prometheus' text format.
    pub fn metrics(&self) -> String {
        let members = self.caches.view.fleet.members();
        let ready =
            members.iter().map(|member| (&**member.name(), member.with_health(|health| health.ready)));
        self.metrics.render(self.caches.waker.queue.len(), ready)
    }

    /// Runs until dropped, which is safe at any moment. Call it once.
    pub async fn run(&self) -> Infallible {
        let Caches { view, roster, status_changed, .. } = &self.caches;
        let work = async {
            // With no members yet, a deletion would look finished.
            roster.loaded().await;
            self.started.store(true, Ordering::Relaxed);
            tokio::join!(
                self.engine.clone().run(),
                status::publish(view, status_changed),
                ingress_uid::keep_in_step(view),
                self.publish_dns()
            )
            .0
        };
        let maintenance = install::maintain(&view.hub.client, &self.identity.federation, &view.settings);
        tokio::join!(self.caches.run(), maintenance, work).0
    }

    async fn publish_dns(&self) {
        let Some(dns) = self.dns.lock().take() else { return };
        let (view, changed) = (&*self.caches.view, &self.caches.waker.anything);
        let traffic = Traffic {
            view,
            changed,
            identity: &self.identity,
            reporter: &self.engine.reporter,
            metrics: &self.metrics,
        };
        match traffic.run(dns).await {}
    }
}
