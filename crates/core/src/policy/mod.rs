//! Decides which members an object goes to, from the policies that select it.
//!
//! [`propose`] says where an object would go. A [`RemovalGuard`] weighs all proposals together, and holds the edits
//! that remove too many copies. The result is a [`Decision`], which `plan` carries out.

mod approval;
mod cluster_info;
mod dependency;
mod enforced;
mod limits;
mod names;
pub mod observed;
pub mod overrides;
mod propose;
mod removal_guard;
mod rules;
pub mod scheduling;
pub mod standing;
mod status;
mod subject;

pub use cluster_info::ClusterInfo;
pub use propose::{Decision, Proposal, propose};
pub use removal_guard::{Pending, RemovalGuard};
pub use rules::Rules;
pub use status::status;
pub use subject::{Basis, Dependents, Subject, Target, bound};

pub use crate::model::policy::{ANNOTATIONS, Policy, Stored};
