//! The optional capabilities of a kind. A kind implements only those that it has.

use federate_api::Key;
use serde_json::Value;

use super::{
    DnsSpec, HubObject, MemberObject, Revision, Rollout, RunProgress,
    mounts::PodSpec,
    progress::Progress,
    scale::{FieldPath, Scale},
};

/// The capabilities of one kind. Start from [`Capabilities::NONE`] or [`Capabilities::WORKLOAD`].
#[derive(Clone, Copy)]
pub struct Capabilities<'a> {
    /// The kind has a replica count, which may differ by member or be left to an autoscaler.
    pub scale: Option<&'static Scale>,
    /// The kind keeps that many pods running, and counts them in its status. Requires `scale`.
    pub workload: Option<&'static Workload>,
    /// The kind makes pods, or may. Pod Security and the placement of volumes then apply to its objects.
    pub pod_spec: Option<&'static PodSpec>,
    /// The hub keeps the revisions of the kind's objects. Their pods are replaced when the template changes.
    pub revisions: Option<&'a dyn Revisions>,
    /// The kind's objects can run to completion.
    pub run_once: Option<&'a dyn RunsOnce>,
    /// The hub object's status is computed from the copies.
    pub status: Option<&'a dyn HubStatus>,
    /// The kind's objects receive traffic.
    pub exposure: Option<&'a dyn Exposed>,
    /// The kind's objects refer to other objects.
    pub references: Option<&'a dyn References>,
    /// Members add to fields that server-side apply replaces whole.
    pub retained_fields: Option<&'a dyn RetainedFields>,
}

impl Capabilities<'_> {
    /// No capability: the kind's objects are only copied.
    pub const NONE: Self = Self {
        scale: None,
        workload: None,
        pod_spec: None,
        revisions: None,
        run_once: None,
        status: None,
        exposure: None,
        references: None,
        retained_fields: None,
    };

    /// A built-in workload, which runs `spec.replicas` pods from `spec.template`.
    pub const WORKLOAD: Self = Self {
        scale: Some(&Scale::SPEC_REPLICAS),
        workload: Some(&Workload {
            pod_labels: FieldPath(&["spec", "template", "metadata", "labels"]),
            rollout: Rollout::read,
        }),
        pod_spec: Some(&PodSpec::IN_TEMPLATE),
        ..Self::NONE
    };
}

/// Where a workload describes its pods.
pub struct Workload {
    /// The labels of the pods, by which Services select them.
    pub pod_labels: FieldPath,
    /// Reads the pod counts in a copy's status.
    pub rollout: fn(&Value) -> Rollout,
}

/// A kind whose revisions the hub keeps.
pub trait Revisions {
    /// The revision that a hub object currently describes.
    fn current_revision(&self, key: &Key, object: &Value) -> Revision;
}

/// A kind whose objects can run to completion.
pub trait RunsOnce {
    /// How far the run of a member's object has come.
    fn run_progress(&self, live: &Value) -> RunProgress;
}

/// A kind whose status on the hub is computed from the copies.
pub trait HubStatus {
    /// The part of a copy's status that [`HubStatus::aggregate`] needs, beyond a workload's pod counts and a load
    /// balancer's addresses. Keep the result small: it is cached for every copy.
    fn summarize(&self, _live: &Value) -> Option<Value> {
        None
    }

    /// For a kind that has a replica count without being a workload: the pod counts in a copy's status.
    fn rollout(&self, _live: &Value) -> Option<Rollout> {
        None
    }

    /// The status that the hub object should have; `None` leaves the `old` status in place.
    fn aggregate(&self, progress: &Progress<'_>, old: &Value) -> Option<Value>;

    /// For a kind whose status on the hub is one member's: that member.
    fn source<'a>(&self, _progress: &Progress<'a>, _old: &Value) -> Option<&'a str> {
        None
    }

    /// For a kind that keeps pods running without being a workload: a copy's available and wanted pods.
    fn pods(&self, _copy: &MemberObject) -> Option<(u32, u32)> {
        None
    }

    /// Why each of an object's copies does not work, in words that follow the member's name. Pod counts and ended runs
    /// need not be repeated. The list is in the order of `copies`, or empty.
    fn faults(&self, _object: &HubObject, _copies: &[&MemberObject]) -> Vec<Option<String>> {
        Vec::new()
    }

    /// What the hub object's status says is wrong, beyond the conditions that we write for built-in kinds.
    fn shown_fault(&self, _object: &HubObject) -> Option<String> {
        None
    }

    /// Whether the status is written through the `status` subresource.
    fn is_subresource(&self) -> bool {
        true
    }
}

/// A kind whose objects receive traffic.
pub trait Exposed {
    /// The DNS names that a hub object asks for; `None` if the object has no load balancer.
    fn dns_spec(&self, object: &Value) -> Option<DnsSpec>;

    /// The label selector of the pods that get the traffic; null if the object selects no pods itself.
    fn selector<'a>(&self, _object: &'a Value) -> &'a Value {
        &Value::Null
    }
}

/// A kind whose objects refer to other objects.
pub trait References {
    /// What a member must have before it is given `copy`, because the copy would do harm without it.
    fn needs(&self, key: &Key, copy: &Value) -> Vec<Need>;
}

/// Something that a member must have before it is given a copy.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    /// The object with this key.
    Object(Key),
    /// The Service with this key, with a ready endpoint.
    Served(Key),
    /// The Service with this key, whose pods may need the object before they become ready.
    Backend(Key),
}

/// A kind in which members add to fields that server-side apply replaces whole. Every update reads the copy first.
pub trait RetainedFields {
    /// Adds to `wanted` what the member put in `live` and an apply would remove. `live` is null for a new copy.
    fn retain(&self, wanted: &mut Value, live: &Value);
}
