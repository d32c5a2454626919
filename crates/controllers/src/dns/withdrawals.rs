//! Tracks which copies DNS may still be sending clients to, so that a planned removal waits until the clients have
//! stopped.
//!
//! The withdrawal of a member's address has three steps: the provider accepts the change, all of the zone's servers
//! have the change, and one TTL passes. Only a forced drain puts a deadline on the first two steps.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use federate_api::Key;
use federate_state::view::DnsRoutes;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::routes::{Fitness, RouteTable};

/// How long a forced drain waits for a provider to accept a withdrawal.
const FORCED_DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether DNS sends clients to one copy.
#[derive(Clone, Copy)]
enum State {
    Answered,
    Withdrawn {
        at: Instant,
        /// When the provider was known to have accepted the withdrawal.
        accepted: Option<Instant>,
    },
    /// The zone's servers have the withdrawal, and resolvers' caches expire at this time.
    CachedUntil(Instant),
}

impl State {
    fn is_live(&self, now: Instant) -> bool {
        !matches!(self, Self::CachedUntil(until) if *until <= now)
    }
}

#[derive(Default)]
enum Tracking {
    /// There has been no draft yet, so any copy may be in use.
    #[default]
    NotStarted,
    Known(HashMap<Key, HashMap<Arc<str>, State>>),
}

/// How long an address can outlast its withdrawal.
#[derive(Clone, Copy)]
pub(super) struct Delays {
    /// The time for a change to reach the zone's servers, unless the provider reports on that.
    pub allowance: Duration,
    /// The time for which resolvers cache an answer.
    pub ttl: Duration,
}

/// The state of every copy that DNS sends clients to, or did recently.
#[derive(Default)]
pub struct WithdrawalTracker {
    tracking: RwLock<Tracking>,
    /// The Namespaces whose names are marked as released in the zone.
    released: RwLock<BTreeSet<Arc<str>>>,
}

impl DnsRoutes for WithdrawalTracker {
    fn leads_to(&self, key: &Key, member: &str) -> bool {
        match &*self.tracking.read() {
            Tracking::NotStarted => true,
            Tracking::Known(all) => all
                .get(key)
                .and_then(|members| members.get(member))
                .is_some_and(|state| state.is_live(Instant::now())),
        }
    }

    fn has_released(&self, namespace: &str) -> bool {
        self.released.read().contains(namespace)
    }
}

impl WithdrawalTracker {
    /// Records which copies the zone's answers now lead to, and starts a withdrawal for each copy that has dropped
    /// out. Returns whether any withdrawal started.
    ///
    /// Withdrawals are forgotten if their member has left or their object is not `on_hub`, because a standby never
    /// sees a withdrawal end.
    pub(super) fn update(&self, table: &RouteTable, delays: Delays, on_hub: impl Fn(&Key) -> bool) -> bool {
        let (now, mut tracking) = (Instant::now(), self.tracking.write());
        let (mut all, is_first) = match std::mem::take(&mut *tracking) {
            Tracking::Known(all) => (all, false),
            _ => (HashMap::new(), true),
        };
        let withdrawn = State::Withdrawn { at: now, accepted: None };
        for state in states(&mut all).filter(|state| matches!(state, State::Answered)) {
            *state = withdrawn;
        }
        for route in &table.routes {
            let is_answer = route.is_answer();
            for (target, location) in route.targets.iter().zip(&table.locations) {
                let state = match target.fitness {
                    // The zone keeps its records for a member that is still being read.
                    fitness if is_answer(target) || fitness == Fitness::Loading => State::Answered,
                    // The previous controller may have withdrawn the address only a moment ago.
                    Fitness::Draining if is_first => withdrawn,
                    _ => continue,
                };
                for key in &target.needs {
                    let known =
                        all.entry(key.clone()).or_default().entry(location.member.clone()).or_insert(state);
                    if matches!(state, State::Answered) {
                        *known = state;
                    }
                }
            }
        }
        let mut has_withdrawn = false;
        all.retain(|key, members| {
            members.retain(|member, state| {
                let State::Withdrawn { at, .. } = *state else { return state.is_live(now) };
                let Some(location) = table.locations.iter().find(|location| location.member == *member)
                else {
                    return false;
                };
                let deadline = at + FORCED_DRAIN_TIMEOUT + delays.allowance;
                if location.is_force_drained && deadline <= now {
                    *state = State::CachedUntil(deadline + delays.ttl);
                }
                has_withdrawn |= at == now;
                on_hub(key)
            });
            !members.is_empty()
        });
        *tracking = Tracking::Known(all);
        has_withdrawn
    }

    /// Records that the provider has accepted every withdrawal up to `drafted`, except in the `outdated` namespaces.
    pub(super) fn record_accepted(
        &self,
        drafted: Instant,
        outdated: &BTreeSet<Arc<str>>,
        released: &BTreeSet<Arc<str>>,
    ) {
        self.released.write().clone_from(released);
        let Tracking::Known(all) = &mut *self.tracking.write() else { return };
        let current = all.iter_mut().filter(|(key, _)| !outdated.contains(&key.namespace));
        for state in current.flat_map(|(_, members)| members.values_mut()) {
            if let State::Withdrawn { at, accepted } = state
                && *at <= drafted
            {
                accepted.get_or_insert_with(Instant::now);
            }
        }
    }

    /// Records that the zone's servers have every withdrawal that was accepted before `accepted_before`.
    pub(super) fn record_served(&self, accepted_before: Instant, ttl: Duration) {
        let Tracking::Known(all) = &mut *self.tracking.write() else { return };
        for state in states(all) {
            if matches!(state, State::Withdrawn { accepted: Some(at), .. } if *at < accepted_before) {
                *state = State::CachedUntil(Instant::now() + ttl);
            }
        }
    }
}

fn states(all: &mut HashMap<Key, HashMap<Arc<str>, State>>) -> impl Iterator<Item = &mut State> {
    all.values_mut().flat_map(HashMap::values_mut)
}

#[cfg(test)]
mod tests {
    use Fitness::*;
    use federate_core::kinds::{Deployment, Kind};

    use super::{
        super::routes::{Location, Route, Target},
        *,
    };

    const DELAYS: Delays = Delays { allowance: Duration::from_secs(120), ttl: Duration::from_secs(30) };

    fn web() -> Key {
        Deployment.resource().key("shop", "web")
    }

    /// Member `a` has this fitness, and `b` is healthy.
    fn table(fitness: Fitness, is_force_drained: bool) -> RouteTable {
        let location =
            |name: &str| Location { member: name.into(), region: None, zones: vec![], is_force_drained };
        let target = |fitness| Target { fitness, standby: 0, addresses: [].into(), needs: vec![web()] };
        let targets = [fitness, Healthy].map(target).into();
        let route = Route { key: web(), object: None, attached: None, allowed_hostnames: None, targets };
        RouteTable {
            locations: ["a", "b"].map(location).into(),
            routes: vec![route],
            ..RouteTable::default()
        }
    }

    /// For how many seconds, up to an hour, member `a`'s copy is kept after its withdrawal. `accepted` and `served`
    /// are the seconds at which those steps happen.
    async fn held(
        before: Option<Fitness>,
        is_forced: bool,
        accepted: u64,
        served: u64,
        outdated: &[&str],
    ) -> u64 {
        let (tracker, outdated) =
            (WithdrawalTracker::default(), outdated.iter().map(|name| (*name).into()).collect());
        if let Some(fitness) = before {
            assert!(!tracker.update(&table(fitness, is_forced), DELAYS, |_| true));
        }
        for second in 0..3600 {
            assert_eq!(tracker.update(&table(Draining, is_forced), DELAYS, |_| true), second == 0);
            if second >= accepted {
                tracker.record_accepted(Instant::now(), &outdated, &BTreeSet::new());
            }
            if second >= served {
                tracker.record_served(Instant::now(), DELAYS.ttl);
            }
            assert!(tracker.leads_to(&web(), "b"));
            if !tracker.leads_to(&web(), "a") {
                return second;
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        3600
    }

    #[tokio::test(start_paused = true)]
    async fn the_ttl_counts_from_when_the_withdrawal_is_served() {
        for before in [Some(Healthy), Some(Loading), None] {
            assert_eq!(held(before, false, 1, 60, &[]).await, 90, "{before:?}");
        }
        assert_eq!(held(Some(Healthy), false, 500, 0, &["other"]).await, 531);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_forced_drain_gives_up_on_the_provider() {
        for (accepted, served, outdated) in [(9999, 0, &[][..]), (0, 9999, &[]), (0, 0, &["shop"])] {
            assert_eq!(held(Some(Healthy), false, accepted, served, outdated).await, 3600);
            assert_eq!(held(Some(Healthy), true, accepted, served, outdated).await, 160);
        }
    }

    #[test]
    fn a_withdrawal_that_is_never_accepted_ends_with_its_object() {
        let tracker = WithdrawalTracker::default();
        for on_hub in [true, false] {
            tracker.update(&table(Draining, false), DELAYS, |_| on_hub);
            assert_eq!(tracker.leads_to(&web(), "a"), on_hub);
        }
    }
}
