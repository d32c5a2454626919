//! One connection to one API server: untyped requests with deadlines, fenced writes, and kubeconfigs.
//!
//! Every request goes through a [`Transport`], so that a simulation can stand in for a cluster.

mod accept;
mod certificate_files;
mod client;
pub mod credential;
mod dial;
pub mod discovery;
mod error;
mod exec;
mod fallback;
mod http;
pub mod kubeconfig;
mod nesting;
mod through_gateway;

pub use accept::accept;
pub use client::{Client, Exchange, Query, Request, Transport, Verb, WatchStream, WritePermit, version_of};
pub use dial::{Socket, dial, splice};
pub use error::{Error, WriteBlocked};
pub use http::{HUB_ONLY_HEADER, lines_of};
pub use nesting::{check_whole, parse};
