//! Reaches members that the hub cannot dial.
//!
//! An [`Agent`] in the member dials a controller's [`Tunnel`]. Both sides prove a key with TLS 1.3, and the agent then
//! acts as the HTTP/2 server on that connection. It passes each request to its own API server, with its own token.
//!
//! An agent holds one connection to any controller, on which it is admitted and learns of the others. It holds two more
//! to each controller, so that users' streams never queue in front of the controller's requests.

mod agent;
mod hub;
mod key;
pub mod protocol;
mod tls;

pub use agent::{Agent, Invitation};
pub use hub::{Candidate, Enrol, Options, Published, Tunnel, published};
pub use key::{InvalidKey, PrivateKey, fingerprint};
