//! Decides how many replicas of a workload each member runs.
//!
//! `split` describes each member for `allocate`, which divides the total. The limits come from `suitability`, from what
//! `capacity` has learned and from the bounds of `autoscale`. `replicas`
//! keeps the old pods running until their replacements are available, and `handover` adjusts its counts for autoscaled
//! workloads. `departed` covers members that have left the federation.

pub mod allocate;
pub mod autoscale;
pub mod capacity;
pub mod confinement;
mod departed;
pub mod division;
mod handover;
pub mod maximums;
pub mod reasons;
pub mod released;
pub mod replicas;
mod shares;
pub mod split;
pub mod suitability;
