//! The controllers: sync, DNS, cluster sets, cloud, profiles and status. None imports another, and [`Controller`] runs them all.

mod account_tokens;
mod cloud;
pub mod cluster_set;
mod controller;
pub mod derived;
mod dns;
mod ingress_uid;
mod metrics;
mod profiles;
mod schemas;
#[cfg(test)]
mod simulation;
mod status;
mod status_requests;
pub mod sync;

pub use controller::Controller;
pub use dns::Dns;
pub use profiles::Profiles;
