//! The requests that only some kinds need. Each kind's pure rules are in [`federate_core::kinds`].

pub mod autoscaler;
pub mod crd;
pub mod disruption_budget;
pub mod helm_hook;
pub mod ingress;
pub mod job;
pub mod namespace;
pub mod pod_security;
pub mod revisions;
pub mod service;
pub mod stateful_set;
pub mod workload;
