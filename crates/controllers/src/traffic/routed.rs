//! Which copies DNS may still be leading clients to, so that a planned removal waits for them to stop.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use federate_informer::Key;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::routes::{Map, Standing};

/// How long a removal waits for a provider to confirm a withdrawal. An outage must delay DNS only.
const PROVIDER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum State {
    Answered,
    /// Cached answers are gone by `until`.
    Withdrawn {
        at: Instant,
        until: Instant,
    },
}

impl State {
    fn is_live(&self, now: Instant) -> bool {
        !matches!(self, Self::Withdrawn { until, .. } if *until <= now)
    }
}

#[derive(Default)]
enum Knowledge {
    /// There is no DNS.
    #[default]
    Off,
    /// The first pass is yet to come, so any copy may be in use.
    Awaited,
    Known(HashMap<Key, HashMap<Arc<str>, State>>),
}

#[derive(Default)]
pub struct Routed {
    knowledge: RwLock<Knowledge>,
    /// The Namespaces whose names the zone has as released.
    released: RwLock<BTreeSet<Arc<str>>>,
}

impl Routed {
    /// Tells that DNS is on. Call it before anything is planned.
    pub fn expect(&self) {
        *self.knowledge.write() = Knowledge::Awaited;
    }

    /// Whether clients may be sent to this object's copy in this member.
    pub fn leads_to(&self, key: &Key, member: &str) -> bool {
        match &*self.knowledge.read() {
            Knowledge::Off => false,
            Knowledge::Awaited => true,
            Knowledge::Known(all) => all
                .get(key)
                .and_then(|members| members.get(member))
                .is_some_and(|state| state.is_live(Instant::now())),
        }
    }

    /// Whether a released Namespace's names would outlive its objects.
    pub fn has_released(&self, namespace: &str) -> bool {
        matches!(*self.knowledge.read(), Knowledge::Off) || self.released.read().contains(namespace)
    }

    /// Notes who is answered now. Whoever was answered before is withdrawn from here on.
    pub(super) fn update(&self, map: &Map, ttl: Duration) {
        let (now, mut knowledge) = (Instant::now(), self.knowledge.write());
        let (mut all, is_first) = match std::mem::take(&mut *knowledge) {
            Knowledge::Known(all) => (all, false),
            _ => (HashMap::new(), true),
        };
        for state in
            all.values_mut().flat_map(HashMap::values_mut).filter(|state| matches!(state, State::Answered))
        {
            *state = State::Withdrawn { at: now, until: now + PROVIDER_PATIENCE + ttl };
        }
        for route in &map.routes {
            let best = route.best();
            for (target, place) in route.targets.iter().zip(&map.places) {
                // The last controller may have withdrawn it only a moment ago.
                let is_answered =
                    Some(target.standing) == best || (is_first && target.standing == Standing::Retiring);
                for key in target.needs.iter().filter(|_| is_answered) {
                    all.entry(key.clone()).or_default().insert(place.member.clone(), State::Answered);
                }
            }
        }
        all.retain(|_, members| {
            members.retain(|_, state| state.is_live(now));
            !members.is_empty()
        });
        *knowledge = Knowledge::Known(all);
    }

    /// Notes that the provider has everything that was withdrawn before `drafted`.
    pub(super) fn confirm(&self, drafted: Instant, ttl: Duration, released: &BTreeSet<Arc<str>>) {
        self.released.write().clone_from(released);
        let Knowledge::Known(all) = &mut *self.knowledge.write() else { return };
        for state in all.values_mut().flat_map(HashMap::values_mut) {
            if let State::Withdrawn { at, until } = state
                && *at <= drafted
            {
                *until = (*until).min(Instant::now() + ttl);
            }
        }
    }
}
