//! The set of members, which can change at any time.

use std::sync::Arc;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Fault, Health, Link, Member, Timing, Watch,
    context::{FleetContext, FleetEvent},
    lazy_watch::{Demand, WatchDemand},
};

type Watches<T> = Vec<(Arc<Watch<T>>, Arc<WatchDemand>)>;

struct Running<T> {
    member: Arc<Member<T>>,
    _task: AbortOnDropHandle<()>,
}

/// Every member's health and caches. Dropping the fleet ends every member's task.
pub struct Fleet<T> {
    context: Arc<FleetContext<T>>,
    watches: Mutex<Watches<T>>,
    members: DashMap<Arc<str>, Running<T>>,
}

impl<T: Send + Sync + 'static> Fleet<T> {
    /// An empty fleet that watches nothing. `listener` is called with the member's name and with no lock held, so it
    /// may read the fleet. The listener must not block.
    pub fn new(
        timing: Timing,
        listener: impl Fn(&Arc<str>, FleetEvent<'_, T>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            context: Arc::new(FleetContext::new(timing, Box::new(listener))),
            watches: Mutex::default(),
            members: DashMap::new(),
        }
    }

    /// Sets the watches of every member, each with whether its kind is wanted. An unwanted watch runs only in a
    /// member that still has objects of that kind, which is checked each time the member becomes ready.
    pub fn watch(&self, watches: impl IntoIterator<Item = (Arc<Watch<T>>, bool)>) {
        let mut current = self.watches.lock();
        let mut retired = std::mem::take(&mut *current);
        let mut has_new = false;
        for (watch, is_wanted) in watches {
            let wanted = if is_wanted { Demand::Wanted } else { Demand::Unwanted };
            let known = retired.iter().position(|(old, _)| Arc::ptr_eq(old, &watch));
            has_new |= known.is_none();
            let demand = known.map_or_else(|| WatchDemand::new(wanted), |index| retired.remove(index).1);
            demand.set(wanted);
            current.push((watch, demand));
        }
        for (_, demand) in &retired {
            demand.set(Demand::Retired);
        }
        if has_new || !retired.is_empty() {
            self.members().iter().for_each(|member| member.set_watches(&current));
        }
    }

    /// Adds a member, or replaces the member of that name. `health` holds until probes show otherwise. If `link` is a
    /// fault, the member stays offline with that fault. `namespaces` confines the member to those namespaces.
    pub fn connect(
        &self,
        name: &str,
        link: Result<Link, Fault>,
        namespaces: Option<Vec<String>>,
        mut health: Health,
    ) {
        let link =
            link.map_err(|fault| health.record_failure(fault, Instant::now(), self.context.timing)).ok();
        health.ready &= link.is_some();
        let name: Arc<str> = name.into();
        let member = Arc::new(Member::new(name.clone(), link, namespaces, health));
        let watches = self.watches.lock();
        member.set_watches(&watches);
        // The task starts once the member is listed, so that a listener can always look it up.
        let (listed, start) = tokio::sync::oneshot::channel::<()>();
        let task = tokio::spawn({
            let (member, context) = (member.clone(), self.context.clone());
            async move {
                let _ = start.await;
                member.run(&context).await;
            }
        });
        self.members.insert(name.clone(), Running { member, _task: AbortOnDropHandle::new(task) });
        self.record_change();
        drop((watches, listed));
        (self.context.listener)(&name, FleetEvent::Health);
    }

    /// Removes a member and ends its tasks.
    pub fn remove(&self, name: &str) {
        if let Some((name, running)) = self.members.remove(name) {
            drop(running);
            self.record_change();
            (self.context.listener)(&name, FleetEvent::Health);
        }
    }

    fn record_change(&self) {
        self.context.set_size(self.members.len());
        self.context.record_change();
    }

    /// A number that grows whenever a member is added, replaced or removed, or the inventory of its nodes changes.
    pub fn revision(&self) -> u64 {
        self.context.revision()
    }

    /// The member of this name.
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

#[cfg(test)]
mod tests {
    use std::{
        sync::{Weak, mpsc},
        time::Duration,
    };

    use federate_api::Resource;

    use super::*;
    use crate::Reason;

    #[tokio::test]
    async fn members_are_added_while_the_fleet_is_checked() {
        fn check(fleet: &Fleet<()>) {
            fleet.watch([(Arc::new(Watch::new(&Resource::NODE, |_, _| Some(()))), true)]);
            assert!(
                fleet.members().iter().flat_map(|member| member.stores()).all(|store| !store.is_synced())
            );
        }
        let fleet = Arc::new_cyclic(|fleet: &Weak<Fleet<()>>| {
            let fleet = fleet.clone();
            Fleet::new(Timing::default(), move |_, _| check(&fleet.upgrade().unwrap()))
        });
        // Threads, since a deadlocked task would hang the runtime and its timeouts.
        let (done, finished) = mpsc::channel();
        for thread in 0..2 {
            let (fleet, done, runtime) = (fleet.clone(), done.clone(), tokio::runtime::Handle::current());
            std::thread::spawn(move || {
                let _entered = runtime.enter();
                for n in 0..100 {
                    let fault = Fault { reason: Reason::CredentialInvalid, message: String::new() };
                    fleet.connect(&format!("m{thread}-{n}"), Err(fault), None, Health::default());
                }
                done.send(()).unwrap();
            });
        }
        (0..2).for_each(|_| finished.recv_timeout(Duration::from_secs(60)).expect("deadlocked"));
        assert_eq!(fleet.members().len(), 200);
    }
}
