//! Deployments. `status` computes the hub's status, and `kinds/revisions.rs` keeps the rollout history on the hub.
//!
//! Replicas are divided as for any workload, in `plan/schedule`, and rolled out in `plan/rollout`. The I/O is in
//! `crates/controllers/src/sync/kinds`: `deployment.rs` writes the revisions, and `workload.rs` reads pods in members.

mod status;

use std::time::Duration;

use federate_api::Resource;
use serde_json::Value;

use super::{Capabilities, Kind, Properties, pod_template, revisions, stored_revision::Templates};
use crate::{
    model::{Distribution, HubObject, is_rollout_complete},
    plan::{Progress, RevisionWrite, Snapshot, steps::KindSteps},
};

/// The kind Deployment.
pub struct Deployment;

impl Kind for Deployment {
    fn resource(&self) -> &'static Resource {
        const { &Resource::new("apps", "v1", "Deployment", "deployments") }
    }

    fn properties(&self) -> Properties {
        Properties {
            preferences_annotation: Some(federate_api::compat::federation_v1::DEPLOYMENT_PREFERENCES),
            ..Properties::NAMESPACED
        }
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities { status: Some(self), revisions: Some(&Templates), ..Capabilities::WORKLOAD }
    }

    fn distribution(&self, _: &Value) -> Distribution {
        Distribution::Divisible
    }

    fn prepare(&self, object: &mut Value) {
        pod_template::deduplicate(object, pod_template::IN_WORKLOAD);
    }
}

impl KindSteps for Deployment {
    fn status_expires_in(&self, progress: &Progress<'_>, status: &Value) -> Option<Duration> {
        status::expires_in(progress, status)
    }

    fn revise(
        &self,
        snapshot: &Snapshot,
        object: &HubObject,
        status: Option<&Value>,
    ) -> Option<RevisionWrite> {
        revisions::next(snapshot, object, status.map(is_rollout_complete))
    }

    fn after_deletion(&self, snapshot: &Snapshot) -> Option<RevisionWrite> {
        revisions::clear(snapshot)
    }
}
