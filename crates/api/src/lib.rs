//! What federate stores: its custom resources, and the labels, annotations and finalizers that it reads
//! and writes. All of it outlives a release, so a change here must keep reading what came before.

pub mod agent;
mod amounts;
mod application;
mod cluster;
mod cluster_selector;
mod cluster_set;
pub mod compat;
pub mod conditions;
pub mod dns;
pub mod keys;
mod name;
mod node;
mod object_key;
mod observed;
mod placement;
mod record;
mod release;
pub mod resources;
mod rollout;
mod scheduling;
mod schema;
mod selector;
mod taint;
mod tombstone;

pub use amounts::{Amounts, PODS, UNIT, format_quantity, parse_quantity};
pub use application::{ApplicationRecord, DefaultPlacement, InvalidPlacement, Shape};
pub use cluster::{
    Cloud, Cluster, ClusterSpec, ClusterStatus, Drain, Free, Sample, SecretRef, SetMembership, is_leaving,
};
pub use cluster_selector::ClusterSelector;
pub use cluster_set::{
    ClusterSet, ClusterSetSpec, ClusterSetStatus, Leader, ResourceExport, SetMemberStatus, ShareSpec,
    ShareStatus, resource_import_crd,
};
pub use name::{InvalidName, check_name};
pub use node::{Inventory, Node, PodOwner, Usage};
pub use object_key::{Key, Resource, resource_version};
pub use observed::Observed;
pub use placement::{
    Failover, ImageRewrite, Override, PatchOperation, Placement, PlacementSpec, PlacementStatus, ReplicaMode,
    ReplicaPreference, Replicas, ResourceSelector, cluster_placement_crd, placement_crd,
};
pub use record::{Counts, Ending, Full, Handover, Mode, Names, Record, RecordError, Run};
pub use release::{
    Release, ReleaseChange, ReleasePhase, ReleaseSpec, ReleaseStatus, StableVersion, StableVersionSpec,
    WaveStatus,
};
pub use rollout::{OnFailure, Rollout, Wave};
pub use scheduling::{Scheduling, Spread, domain};
pub use selector::{LabelSelector, Labels, Operator, Requirement};
pub use taint::{Taint, TaintEffect, Toleration, TolerationOperator};
pub use tombstone::{ObjectRef, OwedMember, Removal, Tombstone, TombstoneSpec};
