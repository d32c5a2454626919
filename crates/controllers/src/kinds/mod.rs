//! What is special to each federated kind. Everything else is the engine's.

mod config_map;
mod deployment;
pub mod namespace;
mod pod_template;
mod secret;
mod service;
mod workload;

pub use config_map::ConfigMap;
pub use deployment::Deployment;
use federate_informer::{Error, Key, Resource};
pub use namespace::Namespace;
pub use secret::Secret;
use serde_json::Value;
pub use service::Service;

use crate::plan::Progress;

/// Every federated kind.
pub const ALL: &[&dyn Kind] = &[&Namespace, &Secret, &ConfigMap, &Deployment, &Service];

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

    /// The status that the hub object should have, given the one that it has.
    fn status(&self, _progress: &Progress<'_>, _old: &Value) -> Option<Value> {
        None
    }

    /// Words a server's refusal for logs and events.
    fn explain(&self, error: &Error) -> String {
        error.to_string()
    }
}
