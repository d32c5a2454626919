//! A local hub and members on real Kubernetes binaries.
//!
//! A sandbox is a directory. It holds the credentials, data and logs of one etcd, a hub, some members and
//! the federation controller. Each of those runs as a daemon that outlives its starter, so any process that
//! [opens](Sandbox::open) the directory can stop or restart it. Only nodes are [simulated](simulate).
//!
//! The caller must have installed a rustls crypto provider.

mod agents;
mod binaries;
mod commands;
mod credentials;
mod daemon;
mod error;
mod hosted;
mod join;
mod layout;
mod limits;
mod ports;
mod probe;
mod sandbox;
mod simulator;
mod start;
mod state;
mod up;

pub use binaries::helms;
pub use error::{Error, Result};
pub use hosted::{Ports, hub_commands};
pub use sandbox::Sandbox;
pub use simulator::simulate;
pub use state::HUB_DIRECT;
pub use up::Options;
