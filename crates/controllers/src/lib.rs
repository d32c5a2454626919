//! The controller: one sync engine for every federated kind, and the cluster controller that tells it who
//! the members are. Also what the commands do.
//!
//! One object's path: `hub` caches it, `view` takes a snapshot with `policy`'s decision, `plan` works out
//! the next step, `engine::execute` hands the actions to the members' lanes, and `engine::write` sends them.

pub mod adoption;
mod cache;
mod caches;
mod catalog;
mod cloud;
mod cluster;
#[cfg(test)]
mod compatibility;
mod controller;
mod derived;
mod engine;
mod error;
mod hub;
mod install;
mod kinds;
mod leader;
pub mod membership;
mod metrics;
mod model;
mod pause;
mod plan;
mod policy;
mod progress;
mod sets;
mod settings;
#[cfg(test)]
mod simulation;
mod status;
pub mod survey;
mod traffic;
pub mod transfer;
mod view;
mod wake;

pub use controller::{Clock, Connector, Controller, Environment};
pub use error::CommandError;
pub use install::Error as StartError;
pub use pause::{Acknowledged, set_paused};
pub use progress::Progress;
pub use sets::convert;
pub use settings::{DefaultDeletion, Settings};
pub use traffic::Dns;
