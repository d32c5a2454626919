//! The set of members, which can change at any time.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use dashmap::DashMap;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{Change, Fault, Health, Link, Member, Resource, Timing, Watch};

/// What happened to a member.
#[derive(Debug)]
pub enum Event<'a, T> {
    /// It joined, left or reconnected, or its [`Health`] changed.
    Health,
    /// One of its caches changed.
    Store(&'static Resource, Change<'a, T>),
}

type Listener<T> = dyn Fn(&Arc<str>, Event<'_, T>) + Send + Sync;

pub(crate) struct Shared<T> {
    pub watches: Vec<Watch<T>>,
    pub timing: Timing,
    pub listener: Box<Listener<T>>,
}

struct Running<T> {
    member: Arc<Member<T>>,
    _task: AbortOnDropHandle<()>,
}

/// Every member's health and caches. Dropping it ends all of their tasks.
pub struct Fleet<T> {
    shared: Arc<Shared<T>>,
    members: DashMap<Arc<str>, Running<T>>,
    revision: AtomicU64,
}

impl<T: Send + Sync + 'static> Fleet<T> {
    /// An empty fleet whose members will run `watches`. `listener` is called with the member's name and no
    /// lock held, so it may read the fleet. It must not block.
    pub fn new(
        watches: Vec<Watch<T>>,
        timing: Timing,
        listener: impl Fn(&Arc<str>, Event<'_, T>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            shared: Arc::new(Shared { watches, timing, listener: Box::new(listener) }),
            members: DashMap::new(),
            revision: AtomicU64::new(0),
        }
    }

    /// Adds a member, or replaces the one of that name. `health` is believed until probes show otherwise.
    /// A member without a link stays offline with that fault.
    pub fn connect(&self, name: &str, link: Result<Link, Fault>, mut health: Health) {
        let link = link.map_err(|fault| health.fail(fault, Instant::now(), self.shared.timing)).ok();
        health.ready &= link.is_some();
        let name: Arc<str> = name.into();
        let member = Arc::new(Member::new(name.clone(), link, health, &self.shared));
        // The task starts once the member is listed, so that a listener can always look it up.
        let (listed, start) = tokio::sync::oneshot::channel::<()>();
        let task = tokio::spawn({
            let (member, shared) = (member.clone(), self.shared.clone());
            async move {
                let _ = start.await;
                member.run(&shared).await;
            }
        });
        self.members.insert(name.clone(), Running { member, _task: AbortOnDropHandle::new(task) });
        self.revision.fetch_add(1, Ordering::SeqCst);
        drop(listed);
        (self.shared.listener)(&name, Event::Health);
    }

    /// Removes a member and ends its tasks.
    pub fn remove(&self, name: &str) {
        if let Some((name, running)) = self.members.remove(name) {
            drop(running);
            self.revision.fetch_add(1, Ordering::SeqCst);
            (self.shared.listener)(&name, Event::Health);
        }
    }

    /// A number that grows whenever a member is added, replaced or removed.
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    /// One member.
    pub fn member(&self, name: &str) -> Option<Arc<Member<T>>> {
        self.members.get(name).map(|running| running.member.clone())
    }

    /// Every member, sorted by name.
    pub fn members(&self) -> Vec<Arc<Member<T>>> {
        let mut members: Vec<_> = self.members.iter().map(|running| running.member.clone()).collect();
        members.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        members
    }
}
