//! What the controllers and the commands know of a federation.
//!
//! [`caches`] runs the watches that fill a [`view::View`], from which objects are planned, and [`triggers`] turns each
//! change into keys to plan. [`gate`] stops writes during a pause, [`leader`] elects the controller that writes, and
//! [`install`] sets up the hub.

pub mod cache;
pub mod caches;
pub mod claim;
pub mod cluster_controller;
pub mod crd;
pub mod credential;
pub mod discovery;
mod environment;
pub mod events;
pub mod explain;
pub mod gate;
pub mod hub;
pub mod install;
pub mod kind_cache;
pub mod kind_registry;
pub mod leader;
pub mod patch;
pub mod pause;
pub mod pending;
pub mod signals;
pub mod triggers;
pub mod view;

pub use environment::{Agents, Clock, Connector, Environment};
pub use install::Error as StartError;
