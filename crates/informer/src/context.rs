//! What a fleet shares with each of its members: the timing, the fleet's size and the listener.

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering},
};

use federate_api::Resource;

use crate::{Change, Timing};

/// What happened to a member.
#[derive(Debug)]
pub enum FleetEvent<'a, T> {
    /// The member joined, left or reconnected, its [`Health`](crate::Health) changed, or whether it has a ready node did.
    Health,
    /// One of the member's caches changed.
    Store(&'static Resource, Change<'a, T>),
}

type Listener<T> = dyn Fn(&Arc<str>, FleetEvent<'_, T>) + Send + Sync;

pub(crate) struct FleetContext<T> {
    pub timing: Timing,
    pub listener: Box<Listener<T>>,
    size: AtomicUsize,
    revision: AtomicU64,
}

impl<T> FleetContext<T> {
    pub fn new(timing: Timing, listener: Box<Listener<T>>) -> Self {
        Self { timing, listener, size: AtomicUsize::new(0), revision: AtomicU64::new(0) }
    }

    /// See [`Fleet::revision`](crate::Fleet::revision).
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    pub fn record_change(&self) {
        self.revision.fetch_add(1, Ordering::SeqCst);
    }

    /// How many members the fleet has.
    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    pub fn set_size(&self, members: usize) {
        self.size.store(members, Ordering::Relaxed);
    }

    /// The factor by which a healthy member's probe and topology periods are stretched. In a large fleet, probes are
    /// most of the work at rest.
    pub fn probe_multiplier(&self) -> u32 {
        match self.size() {
            ..400 => 1,
            400..800 => 2,
            _ => 3,
        }
    }
}
