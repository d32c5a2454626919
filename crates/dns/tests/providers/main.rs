//! Every provider against a real server or a stand-in for one, on loopback.
//!
//! The tests that need BIND or moto are marked as ignored, with that reason. `.ci/run` installs both and runs them.

#![allow(clippy::unwrap_used, reason = "clippy does not count a test's helpers as tests")]

mod bind;
#[cfg(any(feature = "aws", feature = "google"))]
mod cloud;
mod conformance;
mod embedded;
#[cfg(feature = "google")]
mod google;
mod resolver;
mod rfc2136;
#[cfg(feature = "aws")]
mod route53;
