//! Decides when the changes to what one policy selects in one namespace move on to more members, and when they are undone.
//!
//! `health` judges each copy, `waves` takes a release one step further, and `next` ties the steps to the stored state. The
//! planner acts on that state for each object, in `plan/staging.rs`.

mod health;
mod next;
mod observation;
#[cfg(test)]
mod tests;
mod waves;

pub use health::Verdict;
pub use next::{Step, next};
pub use observation::{Member, Memory, Object, Observation};
