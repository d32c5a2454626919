//! The relations between hub objects: what an object's snapshot reads of other objects, and whom a change concerns.
//!
//! [`references`] declares each relation once. Snapshots follow the references forwards, and triggers follow them
//! backwards through a [`ReferenceIndex`], so the two directions agree.
//!
//! | Reader | Reads | Declared by |
//! |---|---|---|
//! | Namespace or CRD that would stay on the hub | Its contents or instances | [`Relation::Contents`] |
//! | Autoscaler, and its workload | Each other | [`Relation::ScaleTarget`] |
//! | Service with a selector, or PodDisruptionBudget | The workloads of its namespace | [`Relation::Workloads`] |
//! | Namespace or configuration that leaves a member | What may still use it | [`Relation::PossibleUsers`] |
//! | Role binding | The Namespaces of its ServiceAccounts | [`Relation::AccountNamespace`] |
//! | Claims and their users | Each other, and where the claims are bound | [`Relation::Claim`] |
//! | Object that makes pods, and the objects that they depend on | Each other | [`Relation::Uses`], [`Relation::Binds`], [`Relation::Selects`] |
//! | Workloads of an application, and their claims | Each other, and what shapes the application | [`Relation::Application`] |
//! | Webhook configuration, APIService or CRD | Its Services, and their workloads | [`Relation::Backend`] |
//! | Namespaced object | Its Namespace | The object's key |
//! | Deleted object, and its Namespace | The Tombstone | [`CachedTombstone::of`](crate::model::CachedTombstone::of) |
//! | Deployment | Its revisions | [`StoredRevision::of`](crate::model::StoredRevision::of) |
//!
//! The last three hold for most objects, and the caches are ordered by key, so those relations need no index.
//!
//! The removal guard is no relation: it judges all the removals of one policy edit together.
//!
//! Owner references and a kind's [`Need`](crate::kinds::Need)s are not relations. No snapshot reads them, because the
//! objects that they name need not be cached: the sync controller reads those from the API server.

mod application;
mod dependencies;
mod index;
mod objects;
mod readers;
mod reads;
mod reference;

pub use application::{autoscaler_of, has_applications, pod_makers, surroundings};
pub use dependencies::{callers, dependencies, dependents, followed, required_backends};
pub use index::ReferenceIndex;
pub use objects::{Keyed, Objects};
pub use readers::{
    readers_of_copy_replicas, readers_of_copy_status, readers_of_namespace, readers_of_object,
    readers_of_tombstone,
};
pub use reads::{
    are_accounts_propagated, namespace_of, neighbours, possible_users, protected_workloads, sharers,
};
pub use reference::{ClaimName, Relation, Target, references};
