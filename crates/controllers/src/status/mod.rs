//! The status controller: writes the status of each Cluster and each policy when that status has changed.
//!
//! No other controller writes a Cluster's status. The cloud and cluster set controllers hand their parts over through
//! [`StatusRequests`].

mod cluster;
mod free;

use std::{convert::Infallible, time::Duration};

use cluster::{StatusUpdate, Statuses};
use federate_api::conditions::FAILOVER;
use federate_client::Verb;
use federate_core::policy;
use federate_state::{events::EventRecorder, patch::status_patch, view::View};
use futures::{StreamExt, future::BoxFuture, stream};
use kube::ResourceExt;
use tokio::sync::Notify;

use crate::{metrics::Metrics, status_requests::StatusRequests};

/// The longest time between two passes, which bounds how long a failed write waits for its retry.
const PERIOD: Duration = Duration::from_secs(2);
/// The shortest time between two passes. A pass runs the removal guard over every object, so changes are batched.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// How many status writes are in flight at once.
const CONCURRENCY: usize = 8;

/// Runs until dropped. `changed` starts the next pass early.
pub async fn run(view: &View, metrics: &Metrics, requests: &StatusRequests, changed: &Notify) -> Infallible {
    let mut clusters = Statuses::default();
    let recorder = EventRecorder::new(view.hub_client.clone(), view.clock.clone());
    loop {
        recorder.sweep();
        if view.hub.is_synced() {
            pass(view, metrics, requests, &recorder, &mut clusters).await;
            metrics.status_passes.count();
        }
        tokio::time::sleep(DEBOUNCE).await;
        let _ = tokio::time::timeout(PERIOD, changed.notified()).await;
    }
}

async fn pass(
    view: &View,
    metrics: &Metrics,
    requests: &StatusRequests,
    recorder: &EventRecorder,
    clusters: &mut Statuses,
) {
    let (hub, policy_snapshot) = (&*view.hub, view.policy_snapshot());
    let removal_guard = view.removal_guard(&policy_snapshot);
    let mut writes: Vec<BoxFuture<'_, ()>> = Vec::new();
    for update in clusters.updates(view, &policy_snapshot, &removal_guard, requests.take()) {
        writes.push(Box::pin(write_cluster(view, metrics, requests, update)));
    }
    for policy in policy_snapshot.rules.policies() {
        let warning = policy_snapshot.rules.check_names(policy).filter(|_| !hub.pause_state().is_paused());
        if let Some((stored, warning)) = policy.stored.as_ref().zip(warning) {
            writes.push(Box::pin(async move { recorder.report(&stored.key, &stored.uid, &warning).await }));
        }
        let status = policy::status(
            policy,
            &policy_snapshot.rules,
            &removal_guard,
            hub.releases_of(policy),
            view.clock.now(),
        );
        let Some(stored) = policy.stored.as_ref().filter(|stored| stored.status != status) else { continue };
        let cache = hub.policies_like(&stored.key);
        writes.push(Box::pin(async move {
            let patch = status_patch(stored.version, status);
            let _ = cache.write(&view.hub_client, &stored.key, Verb::PatchStatus(&patch)).await;
        }));
    }
    stream::iter(writes).buffer_unordered(CONCURRENCY).count().await;
}

async fn write_cluster(view: &View, metrics: &Metrics, requests: &StatusRequests, update: StatusUpdate) {
    let StatusUpdate { key, cluster, status, .. } = &update;
    let patch = status_patch(cluster.resource_version().unwrap_or_default(), status);
    // The answer is not cached. Objects are placed by this status, and only the watch event enqueues them.
    let result = view.hub_client.call(key, Verb::PatchStatus(&patch)).await.map(drop);
    if result.is_ok() {
        let old = cluster.status.as_ref().map_or(&[][..], |status| &status.conditions);
        for new in status.conditions.iter().filter(|condition| !old.contains(condition)) {
            if new.type_ == FAILOVER && new.status == "True" {
                metrics.count_failover(&key.name);
            }
            tracing::info!(
                member = &*key.name,
                condition = new.type_,
                reason = new.reason,
                "{}",
                new.message
            );
        }
    }
    requests.finish(update.requests, &result);
}
