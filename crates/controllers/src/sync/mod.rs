//! The sync controller, which keeps each hub object's copies in the members as its placement asks.
//!
//! One reconcile of one object takes these steps:
//!
//! 1. `observe` takes a snapshot of the object and its copies.
//! 2. [`federate_core::plan()`] decides what to do, with no I/O.
//! 3. `execute` writes to the hub (`hub_write`) and hands each member's action to that member's queue (`member_queue`).
//! 4. The queue has `writer` make the requests, and then enqueues the object again.
//!
//! Requests that only some kinds need are in `kinds`. `releases` stores how far each staged release has come.
//!
//! The work queue holds keys, never events, and no key is reconciled twice at once. A reconcile may wait for the hub but
//! never for a member, so a slow member delays no other.

mod admission;
mod adoption;
mod backends;
mod dependents;
mod errors;
mod execute;
mod hub_write;
mod kinds;
mod member_queue;
mod observe;
mod releases;
mod writer;

use std::{convert::Infallible, sync::Arc, time::Duration};

use federate_api::Key;
use federate_client::Error;
use federate_core::DefaultDeletion;
use federate_deliverer::Backoff;
use federate_state::{events::EventRecorder, triggers::Triggers, view::View};
use futures::future::select_all;
use tokio::task::JoinSet;

use self::{
    admission::OverrideAdmission, backends::BackendRemovals, kinds::disruption_budget::CordonWatch,
    member_queue::MemberQueues, writer::LiveWriter,
};
pub use self::{
    adoption::{adoption_obstacle, take_fields},
    kinds::{namespace::find_foreign_object, workload::pod_selector},
    writer::{DryRunWriter, TakeoverPreview},
};
use crate::metrics::Metrics;

/// How many reconciles may wait for the hub at once.
const WORKERS: usize = 16;
/// For a reconcile whose request to the hub has failed.
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_secs(30) };
/// How often expired attempts, Events and admission results are dropped from memory.
const SWEEP_PERIOD: Duration = Duration::from_secs(10);

/// Reconciles the objects that [`Triggers`] enqueues. Only the leader runs one.
pub(crate) struct SyncController {
    default_deletion: DefaultDeletion,
    admission: Arc<OverrideAdmission>,
    view: Arc<View>,
    triggers: Arc<Triggers>,
    recorder: Arc<EventRecorder>,
    metrics: Arc<Metrics>,
    member_queues: MemberQueues,
    cordons: CordonWatch,
    backend_removals: BackendRemovals,
    /// Held from reading the free room or quota until the record that takes some of it is stored.
    scheduling: tokio::sync::Mutex<()>,
}

impl SyncController {
    pub fn new(
        federation: Arc<str>,
        default_deletion: DefaultDeletion,
        view: Arc<View>,
        triggers: Arc<Triggers>,
        recorder: Arc<EventRecorder>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let admission = Arc::new(OverrideAdmission::default());
        let writer = LiveWriter {
            federation,
            admission: admission.clone(),
            view: view.clone(),
            recorder: recorder.clone(),
            metrics: metrics.clone(),
        };
        Self {
            default_deletion,
            admission,
            view,
            recorder,
            metrics,
            member_queues: MemberQueues::new(writer, triggers.clone()),
            cordons: CordonWatch::default(),
            backend_removals: BackendRemovals::default(),
            scheduling: Default::default(),
            triggers,
        }
    }

    /// Runs until dropped. The fleet must already hold the hub's members.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let mut workers = JoinSet::new();
        for _ in 0..WORKERS {
            workers.spawn(self.clone().work());
        }
        let propagate_panic = async {
            // Without this, a worker's panic would go unnoticed and leave keys unreconciled.
            let Some(Err(error)) = workers.join_next().await else { return std::future::pending().await };
            std::panic::resume_unwind(error.try_into_panic().unwrap_or_else(|error| Box::new(error)))
        };
        let jobs: [futures::future::BoxFuture<'_, Infallible>; 5] = [
            Box::pin(propagate_panic),
            Box::pin(self.triggers.run()),
            Box::pin(self.sweep()),
            Box::pin(self.run_releases()),
            Box::pin(self.cordons.run(&self.view, &self.triggers)),
        ];
        select_all(jobs).await.0
    }

    /// How many of the objects that match `filter` are being planned, are due within `horizon`, or have an action in
    /// a member's queue.
    pub fn count_pending(&self, horizon: Duration, filter: &impl Fn(&Key) -> bool) -> usize {
        // Work passes from each queue to the other, so the main queue is counted on both sides of the members' queues.
        let planning = || self.triggers.queue.count_active(horizon, filter);
        (planning() + self.member_queues.count_pending(filter)).max(planning())
    }

    async fn work(self: Arc<Self>) -> Infallible {
        loop {
            let delivery = self.triggers.queue.next().await;
            // Every object is enqueued again once the hub's caches have synced.
            if !self.view.hub.is_synced() {
                continue;
            }
            if let Err(error) = self.reconcile(delivery.key()).await {
                tracing::debug!(object = %delivery.key(), code = error.code(), "the hub did not take a request");
                delivery.retry(&RETRY);
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn reconcile(&self, key: &Key) -> Result<(), Error> {
        let hub = &self.view.hub;
        let Some(kind) = hub.kind_of(key) else { return Ok(()) };
        // The hub now serves the kind in another version than the key names.
        if kind.resource() != key.resource {
            self.triggers.queue.deliver(kind.resource().key(&key.namespace, &key.name));
            return Ok(());
        }
        // The kind's cache enqueues the object again once it has synced.
        if hub.cache_of(key.resource).is_some_and(|cache| !cache.is_synced()) {
            return Ok(());
        }
        let mut snapshot = self.observe(key, kind, false).await?;
        let (mut plan, mut _turn) = (federate_core::plan(&snapshot), None);
        if View::is_contended(&snapshot, &plan) {
            _turn = Some(self.scheduling.lock().await);
            snapshot = self.observe(key, kind, true).await?;
            plan = federate_core::plan(&snapshot);
        }
        self.backend_removals.delay(&self.view, &snapshot, &mut plan);
        self.execute(&snapshot, plan).await
    }

    async fn sweep(&self) -> Infallible {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            self.member_queues.sweep(|member| self.view.fleet.member(member).is_some());
            self.recorder.sweep();
            self.admission.clear();
        }
    }
}
