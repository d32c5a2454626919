//! The controller: one sync engine for every federated kind, and the cluster controller that tells it who
//! the members are. Also the commands that change the membership.
//!
//! One object's path: `hub` caches it, `engine::observe` takes a snapshot, `plan` decides, `engine::execute`
//! hands the actions to the members' lanes, and `engine::write` sends them.

mod cluster;
mod controller;
mod engine;
mod hub;
mod install;
mod kinds;
pub mod membership;
mod metrics;
mod model;
mod plan;
mod settings;

pub use controller::{Clock, Connector, Controller, Environment};
pub use install::Error as StartError;
pub use settings::{DefaultDeletion, Settings};
