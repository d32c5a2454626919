//! End-to-end tests: the real binary, real API servers, real kubectl.
//!
//! Most tests share one sandbox and take a namespace each. A test that changes the whole federation takes a sandbox
//! from a pool. Tests whose names begin with `slow_` run only in `just release-check`.

#![allow(clippy::unwrap_used, reason = "clippy does not count a test's helpers as tests")]

mod adoption;
mod agents;
mod applications;
mod autoscaling;
mod bad_input;
mod compatibility;
mod containers;
mod custom;
mod deletion;
mod deployment;
mod differential;
mod dns;
mod extremes;
mod failover;
mod faults;
mod gateway;
mod guides;
mod helm;
mod hosted;
mod jobs;
mod moving;
mod operations;
mod placement;
mod plan;
mod propagation;
mod removal_guard;
mod retained;
mod rollout;
mod sandbox;
mod scheduling;
mod service;
mod sets;
mod status;
mod support;
mod tenancy;
mod ui;
mod workloads;
