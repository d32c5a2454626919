//! The chart's etcd: how a member with an empty volume gets back in, and how space is reclaimed.

mod api;
mod space;
mod start;

pub use api::{Etcd, Usage};
pub(super) use space::reclaim_space;
pub(super) use start::{EXISTING, NEW};
pub use start::{await_quorum, prepare_member};
