//! What federate stores: its custom resources, and the labels, annotations and finalizers that it reads
//! and writes. All of it outlives a release, so a change here must keep reading what came before.

mod cluster;
pub mod keys;
mod name;
mod record;
mod tombstone;

pub use cluster::{Cluster, ClusterSpec, ClusterStatus, Orphans, SecretRef};
pub use name::{InvalidName, check_name};
pub use record::{InvalidMode, Mode, Record, RecordError};
pub use tombstone::{ObjectRef, OwedMember, Removal, Tombstone, TombstoneSpec};
