//! What is special to each federated kind. Everything else is the engine's.

mod balancer;
mod config_map;
mod deployment;
mod ingress;
pub mod namespace;
mod pod_template;
mod replica_set;
mod secret;
mod service;
mod workload;

pub use config_map::ConfigMap;
pub use deployment::Deployment;
use federate_informer::{Error, Key, Resource};
pub use ingress::Ingress;
pub use namespace::Namespace;
pub use replica_set::ReplicaSet;
pub use secret::Secret;
use serde_json::Value;
pub use service::Service;

use crate::{model::Front, plan::Progress};

/// Watched in members for DNS, and never propagated.
pub const ENDPOINT_SLICE: &Resource =
    &Resource::new("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");

/// Every federated kind.
pub const ALL: &[&dyn Kind] =
    &[&Namespace, &Secret, &ConfigMap, &Deployment, &ReplicaSet, &Service, &Ingress];

/// The federated kind of this group and name.
pub fn find(group: &str, kind: &str) -> Option<&'static dyn Kind> {
    ALL.iter().copied().find(|known| known.resource().kind == kind && known.resource().group == group)
}

/// The kind of an object.
pub fn of(key: &Key) -> Option<&'static dyn Kind> {
    find(key.resource.group, key.resource.kind)
}

/// The rules of one kind. All are pure.
pub trait Kind: Sync {
    fn resource(&self) -> &'static Resource;

    /// Whether `spec.replicas` is divided among members, and pods come from `spec.template`.
    fn is_workload(&self) -> bool {
        false
    }

    /// Where Federation v1 kept its replica preferences.
    fn preferences_annotation(&self) -> Option<&'static str> {
        None
    }

    /// The labels of the pods that it makes or selects; null if it does neither.
    fn pod_labels<'a>(&self, object: &'a Value) -> &'a Value {
        &object["spec"]["template"]["metadata"]["labels"]
    }

    /// Whether `kubectl describe` shows its Events.
    fn shows_events(&self) -> bool {
        true
    }

    /// Whether this object is never propagated.
    fn stays_on_hub(&self, _key: &Key, _object: &Value) -> bool {
        false
    }

    /// Takes out of a whole hub object what members must not get. Metadata and status are the engine's.
    fn prepare(&self, _object: &mut Value) {}

    /// An object without which a member would delete this copy again.
    fn prerequisite(&self, _key: &Key, _copy: &Value) -> Option<Key> {
        None
    }

    /// What it asks of DNS, if it has a load balancer.
    fn front(&self, _object: &Value) -> Option<Front> {
        None
    }

    /// Whether we write its status.
    fn has_status(&self) -> bool {
        self.is_workload()
    }

    /// The status that the hub object should have, given the one that it has.
    fn status(&self, _progress: &Progress<'_>, _old: &Value) -> Option<Value> {
        None
    }

    /// Words a server's refusal for logs and events.
    fn explain(&self, error: &Error) -> String {
        error.to_string()
    }
}
