//! Plans deletions. Only `remove` ever plans the removal of a copy; the other modules decide when to ask it.

pub(super) mod finalizers;
pub(super) mod helm_hook;
pub(super) mod hub_object;
pub(super) mod remove;
pub mod staged;
pub mod tombstone;
