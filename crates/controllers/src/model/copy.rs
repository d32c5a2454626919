//! What is kept of a copy in a member: identity, a digest and a status summary.

use federate_api::keys::{FIELD_MANAGER, MANAGED_BY};
use federate_informer::version_of;
use jiff::Timestamp;
use serde_json::Value;

use super::{
    Digest, Entry, Exposure, count, digest::drop_others_fields, items, owned_fields, remove, text, time,
};
use crate::kinds::Kind;

/// A copy that is ours.
#[derive(Clone, Debug, PartialEq)]
pub struct Copy {
    pub uid: Box<str>,
    pub version: u64,
    pub created: Timestamp,
    pub terminating: bool,
    /// Of our fields, but for `replicas`. Comparable with [`Manifest::digest`](super::Manifest).
    pub digest: Digest,
    /// A workload's `spec.replicas`.
    pub replicas: Option<u32>,
    pub rollout: Rollout,
    pub exposure: Option<Box<Exposure>>,
}

/// A workload's status in one member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    /// The member's controller has seen the copy's present spec.
    pub seen: bool,
    pub replicas: u32,
    /// For a ReplicaSet, those that have the template's labels.
    pub updated: u32,
    pub ready: u32,
    pub available: u32,
    pub trouble: Option<Box<Trouble>>,
}

/// What a member's controller complains of.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trouble {
    /// The progress deadline has passed.
    pub stalled: bool,
    /// Why pods cannot be made.
    pub replica_failure: Option<String>,
}

/// The index of our entry in an object's managedFields, if the object is ours. The label alone is not
/// enough: Endpoints inherit it, and so does anything cloned from a copy.
fn our_entry(object: &Value, federation: &str) -> Option<usize> {
    let metadata = &object["metadata"];
    if metadata["labels"][MANAGED_BY] != federation {
        return None;
    }
    let label = format!("f:{MANAGED_BY}");
    items(&metadata["managedFields"]).iter().position(|entry| {
        entry["manager"] == FIELD_MANAGER
            && entry["operation"] == "Apply"
            && entry["fieldsV1"]["f:metadata"]["f:labels"].get(&label).is_some()
    })
}

/// Whether our field manager labelled this object for this federation.
pub fn is_ours(object: &Value, federation: &str) -> bool {
    our_entry(object, federation).is_some()
}

impl Copy {
    /// Summarises a member's object, unless it is not ours.
    pub fn read(kind: &dyn Kind, mut object: Value, federation: &str) -> Option<Self> {
        let entry = our_entry(&object, federation)?;
        let mut managers = object["metadata"]["managedFields"].take();
        let fields = managers[entry]["fieldsV1"].take();
        let metadata = &object["metadata"];
        Some(Self {
            uid: metadata["uid"].as_str()?.into(),
            version: version_of(&object).ok()?,
            created: time(&metadata["creationTimestamp"])?,
            terminating: metadata["deletionTimestamp"].is_string(),
            replicas: count(&object["spec"]["replicas"]).filter(|_| kind.is_workload()),
            rollout: if kind.is_workload() { Rollout::read(&object) } else { Rollout::default() },
            exposure: Exposure::of_balancer(&object).map(Box::new),
            digest: {
                let mut ours = owned_fields(object, &fields);
                items(&managers)
                    .iter()
                    .for_each(|other| drop_others_fields(&mut ours, &fields, &other["fieldsV1"]));
                if let Some(spec) = ours.get_mut("spec").filter(|_| kind.is_workload()) {
                    remove(spec, "replicas");
                }
                Digest::of(&ours)
            },
        })
    }

    /// Summarises an EndpointSlice, which is not ours but inherits its Service's label.
    pub fn read_slice(slice: &Value) -> Option<Self> {
        Some(Self {
            uid: Box::default(),
            version: version_of(slice).ok()?,
            created: Timestamp::UNIX_EPOCH,
            terminating: false,
            digest: Digest::of(&Value::Null),
            replicas: None,
            rollout: Rollout::default(),
            exposure: Some(Box::new(Exposure::of_slice(slice)?)),
        })
    }

    /// Its load balancer's entries.
    pub fn balancer(&self) -> &[Entry] {
        match self.exposure.as_deref() {
            Some(Exposure::Balancer { entries, .. }) => entries,
            _ => &[],
        }
    }

    /// The cloud's name for its load balancer's address.
    pub fn address_name(&self) -> Option<&str> {
        match self.exposure.as_deref()? {
            Exposure::Balancer { address_name, .. } => address_name.as_deref(),
            Exposure::Endpoints { .. } => None,
        }
    }
}

impl Rollout {
    fn read(object: &Value) -> Self {
        let status = &object["status"];
        let number = |field: &str| count(&status[field]).unwrap_or(0);
        let mut trouble = Trouble::default();
        for condition in items(&status["conditions"]) {
            trouble.stalled |= condition["reason"] == "ProgressDeadlineExceeded";
            if condition["type"] == "ReplicaFailure" && condition["status"] == "True" {
                trouble.replica_failure = Some(text(&condition["message"]).chars().take(300).collect());
            }
        }
        Self {
            seen: status["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64(),
            replicas: number("replicas"),
            updated: number("updatedReplicas").max(number("fullyLabeledReplicas")),
            ready: number("readyReplicas"),
            available: number("availableReplicas"),
            trouble: (trouble != Trouble::default()).then(|| Box::new(trouble)),
        }
    }
}

#[cfg(test)]
mod tests {
    use federate_informer::Key;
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

    #[test]
    fn a_cached_copys_layout_adds_up_to_under_500_bytes() {
        // A B-tree node may be half empty. Each allocation is taken to cost 16 bytes more than it holds.
        let in_tree = 2 * (size_of::<Key>() + size_of::<(u64, usize)>());
        let arc = |bytes: usize| 16 + 16 + bytes;
        let (namespace, name, uid) = (arc(20), arc(40), 16 + 36);
        assert!(in_tree + namespace + name + arc(size_of::<Copy>()) + uid < 500);
    }
}
