//! The cached form of a copy in a member: its identity, a digest of its content, and a summary of its status.

use federate_api::{
    keys::{FIELD_MANAGER, MANAGED_BY},
    resource_version,
};
use jiff::Timestamp;
use serde_json::Value;

use super::{Digest, Entry, Exposure, RunProgress, clip, count, items, owned_fields, time};

/// A member's copy that this federation manages.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberObject {
    /// The copy's UID.
    pub uid: Box<str>,
    /// The copy's resource version.
    pub version: u64,
    /// The creation time, by the member's clock.
    pub created: Timestamp,
    /// The copy is being deleted.
    pub terminating: bool,
    /// The digest of our fields, without the replica count. It equals [`Manifest::digest`](super::Manifest::digest)
    /// while the copy is in sync.
    pub digest: Digest,
    /// The digest of our fields in the pod template.
    pub template: Digest,
    /// The replica count, for a kind that can be scaled.
    pub replicas: Option<u32>,
    /// Another field manager, such as an autoscaler, set the replica count.
    pub is_rescaled: bool,
    /// The pod counts of a workload, custom ones included. All are zero for other kinds.
    pub rollout: Rollout,
    /// For a Service or an Ingress that has a load balancer, and for an EndpointSlice.
    pub exposure: Option<Box<Exposure>>,
    /// For a Job or a Pod.
    pub run_progress: Option<Box<RunProgress>>,
    /// The rest of the status that the kind needs, as JSON text.
    pub summary: Option<Box<str>>,
}

/// A workload's status in one member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    /// The member's controller has observed the copy's current generation.
    pub seen: bool,
    /// All pods.
    pub replicas: u32,
    /// The pods that have the current template. For a ReplicaSet, the pods that have the template's labels.
    pub updated: u32,
    /// The pods that are ready.
    pub ready: u32,
    /// The pods that have been ready for `minReadySeconds`.
    pub available: u32,
    /// A Deployment's controller says that its rollout is complete. While it does, it applies no progress deadline,
    /// whatever the counts are.
    pub is_reported_complete: bool,
    /// `None` while the member's controller reports no failure.
    pub failure: Option<Box<RolloutFailure>>,
}

/// The failures in a workload's conditions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutFailure {
    /// The progress deadline has passed.
    pub stalled: bool,
    /// Why pods cannot be created.
    pub replica_failure: Option<String>,
    /// Since when they cannot, by the member's clock.
    pub refused_since: Option<Timestamp>,
}

/// The reason of a Deployment's `Progressing` condition once a rollout is complete.
pub const ROLLOUT_COMPLETE: &str = "NewReplicaSetAvailable";

/// Whether a Deployment's status says that its rollout is complete.
pub fn is_rollout_complete(status: &Value) -> bool {
    items(&status["conditions"]).iter().any(|condition| condition["reason"] == ROLLOUT_COMPLETE)
}

/// The index of our entry in an object's managedFields, if the object is ours. The label alone is not enough: Endpoints
/// inherit it, and so does any object cloned from a copy.
pub(super) fn our_entry(object: &Value, label: &str, value: &str) -> Option<usize> {
    let metadata = &object["metadata"];
    if metadata["labels"][label] != value {
        return None;
    }
    let label = format!("f:{label}");
    items(&metadata["managedFields"]).iter().position(|entry| {
        entry["manager"] == FIELD_MANAGER
            && entry["operation"] == "Apply"
            && entry["fieldsV1"]["f:metadata"]["f:labels"].get(&label).is_some()
    })
}

/// Whether our field manager labelled this object for this federation.
pub fn is_ours(object: &Value, federation: &str) -> bool {
    our_entry(object, MANAGED_BY, federation).is_some()
}

/// The digest of the fields that we applied to an object and still own; `None` unless we gave the object this label.
pub fn applied_digest(object: &Value, label: &str, value: &str) -> Option<Digest> {
    let fields = &object["metadata"]["managedFields"][our_entry(object, label, value)?]["fieldsV1"];
    Some(Digest::of(&owned_fields(object.clone(), fields)))
}

impl MemberObject {
    /// A copy with this resource version and nothing else, for callers that fill in a few fields.
    pub fn blank(version: u64) -> Self {
        Self {
            uid: Box::default(),
            version,
            created: Timestamp::UNIX_EPOCH,
            terminating: false,
            digest: Digest::default(),
            template: Digest::default(),
            replicas: None,
            is_rescaled: false,
            rollout: Rollout::default(),
            exposure: None,
            run_progress: None,
            summary: None,
        }
    }

    /// Summarises an EndpointSlice, which is not ours but inherits its Service's label.
    pub fn read_slice(slice: &Value) -> Option<Self> {
        let exposure = Some(Box::new(Exposure::of_slice(slice)?));
        Some(Self { exposure, ..Self::blank(resource_version(slice)?) })
    }

    /// See [`HubStatus::summarize`](crate::kinds::HubStatus::summarize); null if there is none.
    pub fn summary(&self) -> Value {
        self.summary.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// Whether the copy has this content and this replica count. `None` accepts any count.
    pub fn equals(&self, digest: Digest, replicas: Option<u32>) -> bool {
        self.digest == digest && (replicas.is_none() || replicas == self.replicas)
    }

    /// Whether all of a workload's pods have the current template and are available.
    pub fn is_rolled_out(&self) -> bool {
        let Rollout { seen, replicas, updated, available, .. } = self.rollout;
        seen && [replicas, updated, available].map(Some) == [self.replicas; 3]
    }

    /// Whether a workload's progress deadline has passed.
    pub fn is_stalled(&self) -> bool {
        self.rollout.seen && self.rollout.failure.as_ref().is_some_and(|failure| failure.stalled)
    }

    /// The addresses of the copy's load balancer.
    pub fn balancer(&self) -> &[Entry] {
        match self.exposure.as_deref() {
            Some(Exposure::Balancer { entries, .. }) => entries,
            _ => &[],
        }
    }

    /// The cloud's name for the address of the copy's load balancer.
    pub fn address_name(&self) -> Option<&str> {
        match self.exposure.as_deref()? {
            Exposure::Balancer { address_name, .. } => address_name.as_deref(),
            Exposure::Endpoints { .. } | Exposure::Route { .. } => None,
        }
    }
}

impl Rollout {
    /// Reads the counts and conditions that the built-in workloads have in their status.
    pub(super) fn read(object: &Value) -> Self {
        let status = &object["status"];
        let number = |field: &str| count(&status[field]).unwrap_or(0);
        let mut failure = RolloutFailure::default();
        for condition in items(&status["conditions"]) {
            failure.stalled |= condition["reason"] == "ProgressDeadlineExceeded";
            if condition["type"] == "ReplicaFailure" && condition["status"] == "True" {
                failure.replica_failure = Some(clip(&condition["message"], 300));
                failure.refused_since = time(&condition["lastTransitionTime"]);
            }
        }
        Self {
            seen: status["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64(),
            replicas: number("replicas"),
            updated: number("updatedReplicas").max(number("fullyLabeledReplicas")),
            ready: number("readyReplicas"),
            available: number("availableReplicas"),
            is_reported_complete: is_rollout_complete(status),
            failure: (failure != RolloutFailure::default()).then(|| Box::new(failure)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn labelled(federation: &str, manager: &str, operation: &str) -> Value {
        let fields = json!({"f:metadata": {"f:labels": {"f:federate.dev/managed-by": {}}}});
        json!({"metadata": {
            "labels": {MANAGED_BY: federation},
            "managedFields": [{"manager": manager, "operation": operation, "fieldsV1": fields}],
        }})
    }

    #[test]
    fn a_label_that_we_did_not_set_makes_nothing_ours() {
        assert!(is_ours(&labelled("prod", "federate", "Apply"), "prod"));
        assert!(!is_ours(&labelled("test", "federate", "Apply"), "prod"));
        assert!(!is_ours(&labelled("prod", "kubectl", "Apply"), "prod"));
        assert!(!is_ours(&labelled("prod", "federate", "Update"), "prod"));
        assert!(!is_ours(&json!({"metadata": {"labels": {MANAGED_BY: "prod"}}}), "prod"));
    }
}
