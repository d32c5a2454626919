//! Members' health, caches and node summaries, as one federated view.
//!
//! A [`Fleet`] holds a [`Member`] per cluster. Each member probes its API server and, while it is ready, keeps a
//! [`Store`] per kind in use and a summary of its [`nodes`]. Members share no task, connection or lock, so a member
//! that hangs delays no other. A store keeps only what its [`Watch`] reads from each object, and answers with
//! [`federate_api::Observed`], which tells "not there" from "not known".
//!
//! ```no_run
//! use std::sync::Arc;
//! use federate_api::Resource;
//! use federate_client::Client;
//! use federate_informer::{Change, FleetEvent, Fleet, Health, Link, Timing, Watch};
//!
//! # fn example(client: Client, cluster_uid: String) {
//! let generations = Watch::new(&Resource::NAMESPACE, |_, object| object["metadata"]["generation"].as_i64());
//! let fleet = Fleet::new(Timing::default(), |member, event| {
//!     if let FleetEvent::Store(_, Change::Object { key, .. }) = event {
//!         println!("{key} changed in {member}");
//!     }
//! });
//! fleet.watch([(Arc::new(generations), true)]);
//! fleet.connect("eu", Ok(Link { client, cluster_uid, claim: None, has_agent: false }), None, Health::default());
//! # }
//! ```

mod context;
mod fleet;
mod health;
mod lazy_watch;
mod link;
mod member;
pub mod nodes;
pub mod pods;
mod store;
mod watch;

pub use context::FleetEvent;
pub use fleet::Fleet;
pub use health::{Fault, Health, Reason, Timing, Topology};
pub use link::{HubClaim, Link};
pub use member::Member;
pub use store::{Change, Store, Ticket};
pub use watch::Watch;
