//! What the commands do. The `federate` crate parses their flags and prints their results.

pub mod adoption;
pub mod antrea;
#[cfg(test)]
mod compatibility;
mod copies;
mod error;
pub mod hosted;
pub mod hub_move;
pub mod inspect;
mod journal;
pub mod membership;
pub mod overview;
mod pause;
mod progress;
pub mod rollout;
mod wait;

pub use error::CommandError;
pub use pause::set_paused;
pub use progress::Progress;
pub use wait::Acknowledged;
