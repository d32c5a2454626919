//! Runs the caches, the election and all controllers as one process.
//!
//! Every process keeps caches and computes DNS records. Only the leader writes, and only while the federation is not
//! paused.

mod progress;

use std::{
    convert::Infallible,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use federate_client::{Client, Error, Verb, credential};
use federate_core::{DefaultDeletion, Settings, Timers};
use federate_state::{
    Connector, Environment, StartError,
    caches::{Caches, Purpose},
    events::EventRecorder,
    install,
    install::Identity,
    leader::Leader,
    pause::{PauseState, Phase},
    view::View,
};
use futures::future::BoxFuture;
use serde_json::json;

use crate::{
    account_tokens, cloud, cluster_set,
    dns::{Dns, DnsController, WithdrawalTracker},
    ingress_uid,
    metrics::{Gauges, Metrics},
    profiles::{self, Profiles},
    status,
    status_requests::StatusRequests,
    sync::SyncController,
};

/// How long a shutdown waits for the hub to free the Lease.
const RESIGN_TIMEOUT: Duration = Duration::from_secs(5);
/// The delay before a failed install, or a failed acknowledgement of a pause, is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a new leader waits for its cache of the pause to catch up with the hub.
const CACHE_SYNC_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a wait for the last write before a pause, or for the caches, looks again.
const POLL: Duration = Duration::from_millis(10);

/// Makes clients that write only while this controller leads.
struct FencedConnector(Arc<dyn Connector>, Arc<Leader>, Timers);

impl FencedConnector {
    fn client(leader: &Arc<Leader>, client: &Client, timers: Timers) -> Client {
        let leader = leader.clone();
        let client = client.with_watch_timeout(timers.watch.unwrap_or(client.watch_timeout()));
        client.fenced(move || leader.is_leading())
    }
}

impl Connector for FencedConnector {
    fn connect<'a>(
        &'a self,
        name: &'a str,
        kubeconfig: &'a [u8],
        server: &'a str,
    ) -> BoxFuture<'a, Result<Client, credential::Error>> {
        Box::pin(async {
            Ok(Self::client(&self.1, &self.0.connect(name, kubeconfig, server).await?, self.2))
        })
    }

    fn through_agent(&self, name: &str) -> Option<Client> {
        Some(Self::client(&self.1, &self.0.through_agent(name)?, self.2))
    }
}

/// A federation's controller.
pub struct Controller {
    /// A client of the hub that is not fenced, since a standby also reinstalls what is missing.
    hub: Client,
    identity: Identity,
    leader: Arc<Leader>,
    caches: Caches,
    recorder: Arc<EventRecorder>,
    metrics: Arc<Metrics>,
    /// The sync controller, while this controller leads and is not paused.
    sync: parking_lot::Mutex<Weak<SyncController>>,
    dns: parking_lot::Mutex<Option<Dns>>,
    profiles: Option<Profiles>,
    withdrawals: Arc<WithdrawalTracker>,
    /// See [`DnsController::is_zone_empty`].
    is_zone_empty: AtomicBool,
    /// The fleet has been loaded from the hub's Clusters.
    has_members: AtomicBool,
    /// This process leads, and has read the pause and set up the hub in this term.
    is_working: AtomicBool,
    /// See [`Self::watch_objects`].
    is_retired: AtomicBool,
}

impl Controller {
    /// Checks the hub and installs what the hub lacks. `name` is the federation's name, which the first start stores
    /// or generates. `instance` names this process in the election, and must differ from that of any live process.
    pub async fn install(
        Environment { hub, connector, clock }: Environment,
        dns: Option<Dns>,
        name: Option<&str>,
        instance: String,
        settings: Settings,
    ) -> Result<Self, StartError> {
        let settings = Settings { is_named_by_flag: name.is_some(), ..settings };
        let identity = install::prepare(&hub, name, &settings).await?;
        let leader =
            Arc::new(Leader::new(&hub, clock.clone(), instance).with_lease_duration(settings.timers.lease));
        let fenced = Environment {
            hub: FencedConnector::client(&leader, &hub, settings.timers),
            connector: Arc::new(FencedConnector(connector, leader.clone(), settings.timers)),
            clock,
        };
        let purpose = if dns.is_some() { Purpose::ControllerWithDns } else { Purpose::Controller };
        let caches = Caches::new(fenced, &identity, settings, purpose);
        let view = &caches.view;
        let withdrawals = Arc::new(WithdrawalTracker::default());
        if dns.is_some() {
            view.dns_routes.get_or_init(|| withdrawals.clone());
        }
        Ok(Self {
            recorder: Arc::new(EventRecorder::new(view.hub_client.clone(), view.clock.clone())),
            metrics: Arc::new(Metrics::new()?),
            sync: parking_lot::Mutex::default(),
            is_zone_empty: dns.as_ref().is_some_and(|dns| dns.publisher.is_local()).into(),
            dns: dns.into(),
            profiles: None,
            withdrawals,
            has_members: AtomicBool::new(false),
            is_working: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
            hub,
            identity,
            leader,
            caches,
        })
    }

    /// Has the controller publish a ClusterProfile for each member.
    pub fn with_profiles(self, profiles: Profiles) -> Self {
        Self { profiles: Some(profiles), ..self }
    }

    /// The federation's name.
    pub fn federation(&self) -> &str {
        &self.identity.federation
    }

    /// The caches, once they have the hub's objects and members.
    pub async fn loaded_view(&self) -> Arc<View> {
        self.caches.cluster_controller.loaded().await;
        while !self.is_hub_synced() {
            tokio::time::sleep(POLL).await;
        }
        self.caches.view.clone()
    }

    /// Whether the hub's caches are synced, this process leads or can take over, and an embedded DNS server has its
    /// records.
    pub fn is_ready(&self) -> bool {
        let has_role = self.is_working.load(Ordering::Relaxed) || self.leader.is_standby();
        let awaits_zone =
            self.is_zone_empty.load(Ordering::Relaxed) && !self.is_retired.load(Ordering::Relaxed);
        has_role && self.has_members.load(Ordering::Relaxed) && self.is_hub_synced() && !awaits_zone
    }

    /// Whether an embedded DNS server has been given its records. It keeps them while the hub is down.
    pub fn has_dns_records(&self) -> bool {
        !self.is_zone_empty.load(Ordering::Relaxed)
    }

    /// The metrics of a process that has no controller yet, since it waits for the hub.
    pub fn metrics_before_start() -> String {
        Metrics::new().map(|metrics| metrics.render(&Gauges::default())).unwrap_or_default()
    }

    fn is_hub_synced(&self) -> bool {
        let hub = &self.caches.view.hub;
        if self.is_retired.load(Ordering::Relaxed) { hub.pause.is_synced() } else { hub.is_synced() }
    }

    /// The controller's metrics, in Prometheus' text format.
    pub fn metrics(&self) -> String {
        let Caches { view, triggers, .. } = &self.caches;
        let members = view.fleet.members();
        self.metrics.render(&Gauges {
            queue_depth: triggers.queue.len(),
            tasks: tokio::runtime::Handle::try_current()
                .map_or(0, |runtime| runtime.metrics().num_alive_tasks()),
            releases: view.hub.releases.all().iter().map(|(_, release)| release.spec.report.phase).collect(),
            is_leader: self.leader.is_leading(),
            is_paused: view.hub.pause_state().is_paused(),
            // A watch does not notice a hub that hangs, but the election's requests time out.
            is_hub_synced: self.is_hub_synced() && (self.leader.is_leading() || self.leader.is_standby()),
            members: members
                .iter()
                .map(|member| (&**member.name(), member.with_health(|h| h.ready)))
                .collect(),
        })
    }

    /// Runs until dropped, which is safe at any moment. Call this method only once.
    pub async fn run(&self) -> Infallible {
        let work = async {
            // With no members yet, a deletion would look finished.
            self.caches.cluster_controller.loaded().await;
            self.has_members.store(true, Ordering::Relaxed);
            tokio::join!(self.leader.campaign(), self.lead_when_elected(), self.publish_dns()).0
        };
        let is_leading = || self.leader.is_leading();
        let maintenance =
            install::maintain(&self.hub, &self.identity, &self.caches.view.settings, is_leading);
        tokio::join!(self.caches.run_without_objects(), self.watch_objects(), maintenance, work).0
    }

    /// Watches users' objects until a move fills or empties the hub. From then on this controller plans
    /// nothing, so it has no use for the move's writes. It keeps its DNS answers until it is superseded.
    async fn watch_objects(&self) {
        tokio::select! {
            biased;
            () = self.until_pause_state(PauseState::is_filled_or_emptied_by_move) => self.is_retired.store(true, Ordering::Relaxed),
            never = self.caches.kind_registry.run() => match never {},
        }
        self.caches.pause_changed.notify_waiters();
    }

    /// Waits until a move or a restore has changed the hub. This controller writes nothing from then on, and a new
    /// controller must be installed.
    pub async fn superseded(&self) {
        let has_arrived = |pause_state: &PauseState| {
            let is_outdated =
                pause_state.arrival != self.identity.arrival || self.is_retired.load(Ordering::Relaxed);
            is_outdated && pause_state.journal.is_none()
        };
        self.until_pause_state(|pause_state| {
            self.caches.view.hub.pause.is_synced() && has_arrived(pause_state)
        })
        .await;
    }

    async fn until_pause_state(&self, is_wanted: impl Fn(&PauseState) -> bool) {
        loop {
            let pause_changed = self.caches.pause_changed.notified();
            if is_wanted(&self.caches.view.hub.pause_state()) {
                return;
            }
            pause_changed.await;
        }
    }

    /// Frees the Lease for a standby. Call this method after [`Controller::run`] has been dropped.
    pub async fn resign(&self) {
        if !matches!(tokio::time::timeout(RESIGN_TIMEOUT, self.leader.resign()).await, Ok(Ok(()))) {
            tracing::warn!("cannot give the Lease up, so a standby takes over only when it expires");
        }
    }

    /// Leads in each term that this process wins.
    async fn lead_when_elected(&self) -> Infallible {
        loop {
            self.discard_queue_until(self.leader.elected()).await;
            tracing::info!("leading");
            self.leader.while_leading(self.lead()).await;
            self.is_working.store(false, Ordering::Relaxed);
            tracing::warn!("no longer leading, since the Lease could not be renewed");
        }
    }

    /// Awaits `wait`, and meanwhile discards queued keys. The controllers start by enqueuing every object anyway.
    async fn discard_queue_until(&self, wait: impl Future<Output = ()>) {
        let triggers = &self.caches.triggers;
        let discard = async {
            loop {
                triggers.pending.take_change(triggers.queue.next().await.key());
                tokio::task::consume_budget().await;
            }
        };
        tokio::select! {
            biased;
            () = wait => {}
            () = discard => {}
        }
    }

    /// Runs the controllers for one term, and stops them for each pause.
    async fn lead(&self) -> Infallible {
        let hub = &self.caches.view.hub;
        let deletion = loop {
            match self.start_term().await {
                Ok(deletion) => break deletion,
                Err(error) => tracing::warn!(%error, "cannot set up the hub"),
            }
            tokio::time::sleep(RETRY_DELAY).await;
        };
        self.is_working.store(true, Ordering::Relaxed);
        loop {
            let pause_state = hub.pause_state();
            if pause_state.is_paused() != pause_state.acknowledged {
                self.acknowledge(&pause_state).await;
            } else if pause_state.is_paused() {
                tracing::info!("paused");
                self.discard_queue_until(self.until_pause_state(|now| *now != *pause_state)).await;
            } else {
                let halted = async {
                    self.until_pause_state(|now| now.is_paused() || now.acknowledged).await;
                    self.until_no_writes_in_flight().await;
                };
                tokio::select! {
                    biased;
                    () = halted => {}
                    never = self.work(deletion) => match never {},
                }
            }
        }
    }

    /// Reads the pause and sets up the hub. Returns what a DELETE with no options does in this term.
    async fn start_term(&self) -> Result<DefaultDeletion, Error> {
        let view = &self.caches.view;
        let hub = &view.hub;
        // A command that paused while the Lease was free relies on the next leader reading the pause before any write.
        let version = PauseState::get(&view.ungated_client).await?.version;
        let caught_up = self.until_pause_state(|cached| hub.pause.is_synced() && cached.version >= version);
        tokio::time::timeout(CACHE_SYNC_TIMEOUT, caught_up)
            .await
            .map_err(|_| Error::Timeout(CACHE_SYNC_TIMEOUT))?;
        if hub.pause_state().journal.is_some() {
            return install::choose_deletion(&view.ungated_client, &view.settings, None).await;
        }
        // The last leader may have been another release, or had other flags.
        install::take_over(&view.ungated_client, self.federation(), &view.settings).await
    }

    async fn until_no_writes_in_flight(&self) {
        while !self.caches.view.gate.in_flight.is_empty() {
            tokio::time::sleep(POLL).await;
        }
    }

    /// Records on the hub that writes have ended, or that they are about to begin again.
    async fn acknowledge(&self, pause_state: &PauseState) {
        let view = &self.caches.view;
        self.until_no_writes_in_flight().await;
        let metadata = json!({"resourceVersion": pause_state.version.map(|version| version.to_string())});
        let patch = json!({"metadata": metadata, "data": {"acknowledged": pause_state.is_paused().then_some("true")}});
        let is_current = pause_state.is_paused() || pause_state.arrival == view.gate.arrival;
        if !is_current
            || view
                .hub
                .pause
                .write(&view.ungated_client, &PauseState::key(), Verb::Merge(&patch))
                .await
                .is_err()
        {
            let _ = tokio::time::timeout(RETRY_DELAY, self.until_pause_state(|now| now != pause_state)).await;
        }
    }

    /// Runs every controller that only the leader runs.
    async fn work(&self, deletion: DefaultDeletion) -> Infallible {
        let Caches { view, triggers, status_changed, .. } = &self.caches;
        let federation = self.identity.federation.clone();
        let sync = SyncController::new(
            federation,
            deletion,
            view.clone(),
            triggers.clone(),
            self.recorder.clone(),
            self.metrics.clone(),
        );
        let sync = Arc::new(sync);
        *self.sync.lock() = Arc::downgrade(&sync);
        triggers.enqueue_everything();
        let requests = Arc::new(StatusRequests::new(status_changed.clone()));
        let statuses = status::run(view, &self.metrics, &requests, status_changed);
        let sets = cluster_set::run(view, &self.identity.federation, &requests);
        let clouds = cloud::run(view, &self.identity.federation, &requests, &self.recorder);
        let profiles = async {
            if let Some(profiles) = &self.profiles {
                profiles::run(view, &self.identity.federation, profiles).await;
            }
        };
        tokio::join!(
            sync.run(),
            statuses,
            sets,
            clouds,
            profiles,
            ingress_uid::run(view),
            account_tokens::run(view)
        )
        .0
    }

    async fn publish_dns(&self) {
        let Some(dns) = self.dns.lock().take() else { return };
        let controller = DnsController {
            view: &self.caches.view,
            withdrawals: &self.withdrawals,
            changed: &self.caches.triggers.signals.anything,
            identity: &self.identity,
            leader: &self.leader,
            is_leader_ready: &self.is_working,
            is_zone_empty: &self.is_zone_empty,
            recorder: &self.recorder,
            metrics: &self.metrics,
        };
        // The embedded DNS server outlives this controller, and must not deny names that a move has brought or is bringing.
        let publisher = dns.publisher.clone();
        publisher.mark_incomplete();
        let expect_names = async {
            self.until_pause_state(|pause_state| pause_state.phase() == Some(Phase::Receiving)).await;
            publisher.mark_incomplete();
        };
        match tokio::join!(controller.run(dns), expect_names).0 {}
    }
}
