//! What is cached of hub objects and of their copies, and the interface through which a kind describes its objects.
//!
//! The data types come first. `capability` and `kind` define the interface in terms of those types, and `read` builds
//! the types from JSON through the interface. No module here depends on a particular kind's rules.

mod budget;
mod cached_tombstone;
pub(crate) mod capability;
pub mod deletion;
mod digest;
mod distribution;
pub(crate) mod event;
mod exposure;
pub mod gateway;
mod json;
pub(crate) mod kind;
mod links;
#[cfg(test)]
mod malformed;
mod manifest;
mod member_object;
pub(crate) mod mounts;
mod needs;
mod object;
pub(crate) mod policy;
pub(crate) mod progress;
pub(crate) mod propagation;
mod read;
pub mod released;
mod revision;
pub(crate) mod scale;
mod stable;

pub use budget::{Amount, DisruptionLimit, DisruptionSpec};
pub use cached_tombstone::CachedTombstone;
pub use digest::{Digest, owned_fields};
pub use distribution::{AutoscalerBounds, Distribution, JobSize, RunOnce, RunProgress};
pub use exposure::{DnsSpec, Entry, Exposure, ExposureSpec, IngressHandshake};
pub use json::{clip, count, group_of, items, remove, remove_at, stamp, text, time};
pub use links::{Backend, Links, PodNature, Pods, is_default_account, linked};
pub use manifest::Manifest;
pub use member_object::{
    MemberObject, ROLLOUT_COMPLETE, Rollout, RolloutFailure, applied_digest, is_ours, is_rollout_complete,
};
pub use mounts::Mounts;
pub use needs::{Misfit, PodNeeds};
pub use object::{HubObject, NamespaceSettings, RequiredBackend, WorkloadSpec};
pub use propagation::{KUBE_SYSTEM, is_bootstrap, is_reserved};
pub use revision::{NUMBER as REVISION_NUMBER, Revision, StoredRevision, TEMPLATE_HASH};
pub use stable::{CachedRelease, Stable, StoredAs};
