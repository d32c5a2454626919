//! Keeps a [`View`] filled: watches the hub, connects to the members that the hub names, and passes each change to the
//! [`Triggers`].

use std::{convert::Infallible, sync::Arc};

use federate_core::Settings;
use federate_informer::{Change, Fleet, FleetEvent, Timing};
use futures::future::{BoxFuture, select_all};
use tokio::sync::Notify;

use crate::{
    Environment, cluster_controller::ClusterController, hub::HubCaches, install::Identity,
    kind_registry::KindRegistry, triggers::Triggers, view::View,
};

/// What the caches are for, which decides what they watch.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A command, which never rewrites the hub claim in a member.
    Command,
    /// A controller without DNS.
    Controller,
    /// A controller that also watches members' EndpointSlices, for DNS.
    ControllerWithDns,
}

/// The caches of the hub and of the members, and the loops that fill them.
pub struct Caches {
    /// The cached federation.
    pub view: Arc<View>,
    /// Enqueues every object that a change concerns.
    pub triggers: Arc<Triggers>,
    /// Signals that a Cluster's or a policy's status may be out of date.
    pub status_changed: Arc<Notify>,
    /// Signals that the federation may have been paused or resumed.
    pub pause_changed: Notify,
    /// Connects to the members.
    pub cluster_controller: ClusterController,
    /// Starts and stops the watches of users' objects.
    pub kind_registry: KindRegistry,
}

impl Caches {
    /// Empty caches. [`Self::run`] fills them.
    pub fn new(environment: Environment, identity: &Identity, settings: Settings, purpose: Purpose) -> Self {
        let hub = HubCaches::new();
        let triggers = Arc::new(Triggers::new(hub.clone()));
        let status_changed = Arc::new(Notify::new());

        let fleet = Fleet::new(Timing { offline_after: settings.offline_after }, {
            let (triggers, status_changed) = (triggers.clone(), status_changed.clone());
            move |_, event| {
                triggers.on_member(&event);
                if let FleetEvent::Health = event {
                    status_changed.notify_one();
                }
            }
        });
        let view = Arc::new(View::new(settings, environment, identity.arrival.clone(), hub, fleet));
        let cluster_controller =
            ClusterController::new(view.clone(), identity.clone(), purpose != Purpose::Command);
        let with_endpoints = purpose == Purpose::ControllerWithDns;
        let kind_registry =
            KindRegistry::new(view.clone(), triggers.clone(), identity.federation.clone(), with_endpoints);
        Self {
            view,
            triggers,
            status_changed,
            pause_changed: Notify::new(),
            cluster_controller,
            kind_registry,
        }
    }

    /// Keeps every cache filled until the future is dropped.
    pub async fn run(&self) -> Infallible {
        tokio::join!(self.kind_registry.run(), self.run_without_objects()).0
    }

    /// [`Self::run`] without [`KindRegistry::run`], for a caller that may have to stop watching users' objects.
    pub async fn run_without_objects(&self) -> Infallible {
        let (hub, triggers) = (&*self.view.hub, &*self.triggers);
        let client = &self.view.hub_client;
        let on_membership = || {
            self.cluster_controller.changed.notify_one();
            self.status_changed.notify_one();
        };
        let mut jobs: Vec<BoxFuture<'_, Infallible>> = vec![
            Box::pin(self.cluster_controller.run()),
            Box::pin(hub.pause.run(client, |_| {
                self.pause_changed.notify_waiters();
                triggers.enqueue_everything();
            })),
            Box::pin(hub.definitions.run(client, |change| triggers.on_definition(change))),
            Box::pin(hub.releases.run(client, |change| {
                triggers.on_release(change);
                self.status_changed.notify_one();
            })),
            Box::pin(hub.tombstones.run(client, |change| triggers.on_tombstone(change))),
            Box::pin(hub.sets.run(client, |change| triggers.on_set(change))),
            Box::pin(hub.clusters.run(client, |change| {
                triggers.on_cluster(change);
                on_membership();
            })),
            Box::pin(hub.credentials.run(client, |change| {
                if let Change::Synced = change {
                    triggers.enqueue_everything();
                }
                on_membership();
            })),
        ];
        for cache in &hub.revisions {
            jobs.push(Box::pin(cache.run(client, |change| triggers.on_revision(change))));
        }
        for cache in &hub.stables {
            jobs.push(Box::pin(cache.run(client, |change| triggers.on_stable(change))));
        }
        for cache in &hub.policies {
            jobs.push(Box::pin(cache.run(client, |change| {
                triggers.on_policy(change);
                self.status_changed.notify_one();
            })));
        }
        for cache in &hub.orphan_guard {
            jobs.push(Box::pin(cache.run(client, |_| triggers.enqueue_everything())));
        }
        select_all(jobs).await.0
    }
}
