//! The rules of each kind: one file or directory for a kind or a family of kinds. Any other kind that the hub serves is
//! [`Discovered`].
//!
//! To add a kind, implement [`Kind`] and the [`Capabilities`] that the kind has, and list it in [`SPECIAL`]. If it also
//! takes part in planning, implement `plan::steps::KindSteps` and list it in `WITH_STEPS`. Both lists are in `table.rs`.
//!
//! `ca_bundle`, `conditions`, `container`, `load_balancer`, `pod_template`, `revisions`, `status`, `stored_revision` and `workload` hold what several
//! kinds share.

mod autoscaler;
mod ca_bundle;
pub mod claims;
mod conditions;
mod config_map;
mod container;
mod cron_job;
mod daemon_set;
mod definition;
mod deployment;
mod discovered;
mod disruption_budget;
mod endpoints;
mod extension;
mod ingress;
mod job;
mod keda;
mod load_balancer;
mod namespace;
mod pod;
mod pod_template;
mod rbac;
mod replica_set;
mod resource_quota;
mod revisions;
mod secret;
mod service;
mod service_account;
mod stateful_set;
mod status;
mod stored_revision;
mod table;
mod tombstone;
mod volume;
mod workload;

pub use autoscaler::Autoscaler;
pub use config_map::ConfigMap;
pub use definition::Definition;
pub use deployment::Deployment;
pub use discovered::Discovered;
pub use disruption_budget::DisruptionBudget;
pub use endpoints::Endpoints;
use federate_api::Resource;
pub use ingress::Ingress;
pub use job::Job;
pub use namespace::Namespace;
pub use pod::Pod;
pub use rbac::{Binding, ClusterRole};
pub use replica_set::ReplicaSet;
pub use secret::{ACCOUNT_TOKEN, Secret};
pub use service::{Service, no_local_endpoints_warning};
pub use service_account::ServiceAccount;
pub use stateful_set::StatefulSet;
pub use stored_revision::CONTROLLER_REVISION;
pub(crate) use table::steps;
pub use table::{SPECIAL, special};
pub use volume::Claim;

pub use crate::model::{
    capability::{
        Capabilities, Exposed, HubStatus, Need, References, RetainedFields, Revisions, RunsOnce, Workload,
    },
    kind::{Kind, Properties},
    mounts::PodSpec,
    propagation::PropagationRule,
    scale::{FieldPath, Scale},
};

/// The EndpointSlices that members create for our Services, which the DNS controller reads. The made-up kind name keeps
/// them apart from the slices that users write, which are ordinary copies.
pub const ENDPOINT_SLICE: &Resource =
    &Resource::new("discovery.k8s.io", "v1", "ServiceEndpoints", "endpointslices");
