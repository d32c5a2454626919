//! The rules for every kind that has no module of its own, custom resources included. Each member gets the whole
//! object, unless a policy divides it through its scale subresource. `replicas` then reads and sums its counts.
//!
//! A custom resource's status on the hub is its worst member's. `summary` caches each copy's status with the verdict of
//! `health`. `status` picks the member, `render` restates its status for the hub within the CRD's `schema`, and `ticks`
//! decides whether the result is worth a write.

mod health;
mod render;
mod replicas;
mod schema;
mod status;
mod summary;
#[cfg(test)]
mod tests;
mod ticks;
mod words;

use std::collections::BTreeSet;

use federate_api::{Key, Resource};
use parking_lot::Mutex;
use serde_json::Value;

use self::{schema::Schema, status::CustomStatus};
use super::{Capabilities, Exposed, HubStatus, Kind, PodSpec, PropagationRule, Properties, Scale};
use crate::model::{Distribution, DnsSpec, gateway, text};

const ADMISSION: &str = "admissionregistration.k8s.io";
const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io";

/// Kinds that record one cluster's own state.
const NEVER: [(&str, &str); 16] = [
    ("", "Event"),
    ("", "Node"),
    ("events.k8s.io", "Event"),
    ("apps", "ControllerRevision"),
    ("certificates.k8s.io", "CertificateSigningRequest"),
    ("certificates.k8s.io", "PodCertificateRequest"),
    ("coordination.k8s.io", "Lease"),
    ("coordination.k8s.io", "LeaseCandidate"),
    ("internal.apiserver.k8s.io", "StorageVersion"),
    ("networking.k8s.io", "IPAddress"),
    ("networking.k8s.io", "ServiceCIDR"),
    ("resource.k8s.io", "ResourceSlice"),
    ("storage.k8s.io", "CSINode"),
    ("storage.k8s.io", "CSIStorageCapacity"),
    ("storage.k8s.io", "VolumeAttachment"),
    ("storagemigration.k8s.io", "StorageVersionMigration"),
];

/// Kinds whose Events `kubectl describe` leaves out.
const WITHOUT_EVENTS: [(&str, &str); 3] =
    [("", "LimitRange"), ("networking.k8s.io", "NetworkPolicy"), ("rbac.authorization.k8s.io", "Role")];

/// A kind as discovery or its CRD describes it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Discovered {
    /// The kind's names and version.
    pub resource: &'static Resource,
    /// Its objects are in namespaces.
    pub is_namespaced: bool,
    /// The `specReplicasPath` of its scale subresource.
    scale: Option<&'static Scale>,
    /// `None` unless a CRD defines the kind.
    custom: Option<CustomStatus>,
}

impl Discovered {
    /// A kind that no CRD is known to define.
    pub fn built_in(resource: &'static Resource, is_namespaced: bool) -> Self {
        Self { resource, is_namespaced, scale: None, custom: None }
    }

    /// The kind that a CRD defines. `version` is the entry of its `spec.versions` that `resource` names.
    pub fn custom(resource: &'static Resource, is_namespaced: bool, version: &Value) -> Self {
        let subresources = &version["subresources"];
        let status = CustomStatus {
            schema: Schema::of_status(&version["schema"]["openAPIV3Schema"]),
            is_subresource: subresources["status"].is_object(),
            merges_addresses: resource.is(gateway::GROUP, gateway::GATEWAY),
            replicas: Scale::at(text(&subresources["scale"]["statusReplicasPath"]), "status"),
        };
        let scale = Scale::at(text(&subresources["scale"]["specReplicasPath"]), "spec");
        Self { resource, is_namespaced, scale, custom: Some(status) }
    }

    /// The rules for this kind; `None` if it is never propagated. Equal descriptions give the same rules.
    pub fn rules(self) -> Option<&'static dyn Kind> {
        static KNOWN: Mutex<BTreeSet<&'static Discovered>> = Mutex::new(BTreeSet::new());
        let Resource { group, kind, .. } = *self.resource;
        if group == "federate.dev" || NEVER.contains(&(group, kind)) {
            return None;
        }
        super::special(group, kind).or_else(|| {
            let mut known = KNOWN.lock();
            let kept = known.get(&self).copied().unwrap_or_else(|| Box::leak(Box::new(self)));
            known.insert(kept);
            Some(kept)
        })
    }
}

impl Kind for Discovered {
    fn resource(&self) -> &'static Resource {
        self.resource
    }

    fn properties(&self) -> Properties {
        Properties {
            is_namespaced: self.is_namespaced,
            is_custom: self.custom.is_some(),
            // The API server exempts admission policies and their bindings from admission policies.
            is_guarded: self.resource.group != ADMISSION,
            shows_events: !WITHOUT_EVENTS.contains(&(self.resource.group, self.resource.kind)),
            ..Properties::NAMESPACED
        }
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities {
            scale: self.scale,
            // An operator may make pods from any custom resource.
            pod_spec: self.custom.is_some().then_some(&PodSpec::IN_TEMPLATE_UNCONFINED),
            status: self.custom.as_ref().map(|status| status as &dyn HubStatus),
            exposure: gateway::has_role(self.resource).then_some(self),
            ..Capabilities::NONE
        }
    }

    fn distribution(&self, object: &Value) -> Distribution {
        match self.scale.and_then(|scale| scale.get(object)) {
            Some(_) => Distribution::Divisible,
            None => super::autoscaler::distribution_of_custom(self.resource, object),
        }
    }

    fn propagation_rule(&self, _: &Value) -> PropagationRule {
        if [ADMISSION, FLOW_CONTROL].contains(&self.resource.group) {
            PropagationRule::Named
        } else {
            PropagationRule::Always
        }
    }

    /// Each member makes its own slices for a Service that has a selector.
    fn stays_on_hub(&self, _: &Key, object: &Value) -> bool {
        let manager = object["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"].as_str();
        manager.is_some_and(|manager| manager.ends_with("controller.k8s.io") || manager == "kube-apiserver")
    }
}

impl Exposed for Discovered {
    fn dns_spec(&self, object: &Value) -> Option<DnsSpec> {
        let role = gateway::Role::read(self.resource, object)?;
        Some(DnsSpec { hostnames: gateway::hostnames(object), role: Some(role), ..DnsSpec::default() })
    }
}
