//! ReplicaSets that users make themselves.

use federate_informer::{Key, Resource};
use serde_json::Value;

use super::{
    Kind, pod_template,
    workload::{Counts, Status},
};
use crate::{
    model::{items, remove},
    plan::Progress,
};

pub struct ReplicaSet;

impl Kind for ReplicaSet {
    fn resource(&self) -> &'static Resource {
        const { &Resource::new("apps", "v1", "ReplicaSet", "replicasets") }
    }

    fn preferences_annotation(&self) -> Option<&'static str> {
        Some(federate_api::v1::REPLICA_SET_PREFERENCES)
    }

    fn is_workload(&self) -> bool {
        true
    }

    /// Each member's Deployment makes its own.
    fn stays_on_hub(&self, _: &Key, object: &Value) -> bool {
        items(&object["metadata"]["ownerReferences"]).iter().any(|owner| owner["kind"] == "Deployment")
    }

    fn prepare(&self, object: &mut Value) {
        pod_template::deduplicate(object);
    }

    fn status(&self, progress: &Progress<'_>, old: &Value) -> Option<Value> {
        let counts = Counts::of(progress);
        let mut status = Status::new(progress, counts, old);
        status.number("fullyLabeledReplicas", counts.updated);
        // Unlike a Deployment, it always stores `replicas`, and its conditions have no update time.
        let mut status = status.finish();
        status["replicas"] = counts.replicas.into();
        for condition in status["conditions"].as_array_mut()? {
            remove(condition, "lastUpdateTime");
        }
        Some(status)
    }
}
