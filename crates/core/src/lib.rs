//! The model of hub objects and their copies, policies, the planner, and the rules of each kind.
//!
//! Nothing here does I/O or reads a clock, so the controller and the commands get the same plan from the same snapshot.
//! The crate's `clippy.toml` enforces that. The entry point is [`plan()`].
//!
//! Each of the main modules uses only those above it in this list:
//!
//! 1. [`model`]: what is cached of an object, and the interface through which a kind describes its objects.
//! 2. [`policy`]: which members an object should go to, and which removals need approval.
//! 3. [`application`]: which workloads must run together, and where.
//! 4. [`mod@plan`]: the one planner for all kinds, with every rule that protects a copy. It names no kind.
//! 5. [`release`]: when a release moves on to more members, and when it is rolled back.
//! 6. [`kinds`]: one file or directory for each kind, with its capabilities and the steps that it adds to planning.

pub mod application;
pub mod conditions;
pub mod kinds;
pub mod model;
pub mod outage;
pub mod plan;
pub mod policy;
pub mod quota;
pub mod relations;
pub mod release;
mod settings;

pub use settings::{DefaultDeletion, Settings, Timers};

use crate::plan::{Plan, Snapshot};

/// Plans the next step for the snapshot's object. With no hub object and no Tombstone, no member is touched.
pub fn plan(snapshot: &Snapshot) -> Plan {
    plan::plan(snapshot, kinds::steps(snapshot.kind))
}

/// What members would be sent under the placement record as it is stored, even if that record is about to change.
pub fn plan_as_recorded(snapshot: &Snapshot) -> Plan {
    plan::as_recorded(snapshot, kinds::steps(snapshot.kind))
}
