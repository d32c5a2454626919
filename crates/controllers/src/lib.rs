//! The controllers: sync, DNS, cluster sets, cloud and status. None imports another, and [`Controller`] runs them all.

mod account_tokens;
mod cloud;
pub mod cluster_set;
mod controller;
pub mod derived;
mod dns;
mod ingress_uid;
mod metrics;
#[cfg(test)]
mod simulation;
mod status;
mod status_requests;
pub mod sync;

pub use controller::Controller;
pub use dns::Dns;
