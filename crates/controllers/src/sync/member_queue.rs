//! One queue per member, each with its own concurrency limit and backoff, so that no member slows another.
//!
//! A queue holds at most one action per object, and a newer plan replaces it. A queue never retries by itself: after each
//! attempt it enqueues the object for a reconcile, and it delays the next action if that repeats the last one. The same
//! delay slows the repairs of a copy that something in the member keeps changing.
//!
//! First copies wait in a backlog, which every other action overtakes. The backlog also leaves one request slot free.
//! So while a new member is being filled, an edit waits for no first copy, and a waiting copy costs little memory.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use dashmap::DashMap;
use federate_api::Key;
use federate_core::{
    model::Digest,
    plan::{Action, Activity, Attempt, Inspection, Outcome, Problem, Scaler},
};
use federate_deliverer::{Backoff, Deliverer};
use federate_state::triggers::Triggers;
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::writer::LiveWriter;

/// The limit on requests in flight to all members, each of which needs a connection. Every member gets an equal share.
const FLEET_CONCURRENCY: usize = 1024;
/// With fewer slots than this, keeping one free would slow a backlog by a third or more.
const MIN_SLOTS_TO_RESERVE: usize = 4;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(30) };
/// How many times a copy is repaired with no delay, before it is reported as contested.
const UNDELAYED_REPAIRS: u32 = 5;
/// How long an attempt is remembered. This must be longer than the longest backoff.
const ATTEMPT_TTL: Duration = Duration::from_secs(90);
/// How long a successful first copy is remembered. Filling a new member makes very many.
const FIRST_COPY_TTL: Duration = Duration::from_secs(5);

/// How often the pods of a workload that lacks replicas are listed. The first list waits as long, so most rollouts need none.
const INSPECTION_PERIOD: Duration = Duration::from_secs(5);

/// How often an autoscaler that was found is looked for again.
const SCALER_PERIOD: Duration = Duration::from_secs(10);
/// How long the absence of an autoscaler is remembered. This need only outlast the repair that follows.
const NO_SCALER_TTL: Duration = Duration::from_secs(1);

/// What is queued, in flight and remembered for one object in one member.
#[derive(Default)]
struct ObjectState {
    /// Counts finished attempts, to recognise an action that was planned before the last attempt ended.
    finished_requests: u64,
    queued: Option<Action>,
    in_flight: bool,
    in_backlog: bool,
    /// The latest action makes a copy where there was none.
    is_first_copy: bool,
    last: Option<Box<LastAttempt>>,
    /// The latest count of the copy's unschedulable pods, and when it was made.
    inspected: Option<Box<(Inspection, Instant)>>,
    /// What scales the copy, the copy's replicas when that was looked up, and the time of the lookup.
    scaler: Option<Box<(Scaler, u32, Instant)>>,
    /// See [`Activity::altered`].
    altered: Option<Box<(Digest, Digest)>>,
}

struct LastAttempt {
    attempt: Arc<Attempt>,
    ended: Instant,
    /// How many attempts in a row before this one had the same intent.
    repeats: u32,
    /// How long the next attempt with the same intent must wait.
    backoff: Duration,
    /// When the member's unbroken run of refusals began.
    refused_since: Option<Instant>,
}

/// The actions that wait for one member.
#[derive(Default)]
pub struct MemberQueue {
    objects: Mutex<HashMap<Key, ObjectState>>,
    /// Every action but those in the backlog.
    scheduled: Deliverer<Key>,
    backlog: Mutex<VecDeque<Key>>,
    backlog_grew: Notify,
}

impl MemberQueue {
    /// What this queue is doing and has learned for an object, for the next plan.
    pub fn activity(&self, key: &Key) -> Activity {
        let read = |state: &ObjectState| Activity {
            finished_requests: state.finished_requests,
            in_flight: state.in_flight,
            last: state.last.as_ref().map(|last| last.attempt.clone()),
            refused_for: state.last.as_ref().and_then(|last| Some(last.ended - last.refused_since?)),
            inspection: state
                .inspected
                .as_deref()
                .filter(|(_, at)| at.elapsed() < INSPECTION_PERIOD)
                .map(|(found, _)| *found),
            scaler: state
                .scaler
                .as_deref()
                .copied()
                .filter(|(by, _, at)| {
                    *by != Scaler::Nothing || at.elapsed() < NO_SCALER_TTL || state.queued.is_some()
                })
                .map(|(by, to, _)| (by, to)),
            altered: state.altered.as_deref().copied(),
            ..Activity::default()
        };
        self.objects.lock().get(key).map(read).unwrap_or_default()
    }

    /// Sets the next action for an object. Returns false, and drops the action, if it was planned before the last attempt
    /// ended. That attempt enqueues the object again.
    pub fn submit(&self, key: &Key, finished_requests: u64, action: Action, is_urgent: bool) -> bool {
        let mut objects = self.objects.lock();
        if action == Action::NoOp {
            objects.get_mut(key).into_iter().for_each(|state| state.queued = None);
            return true;
        }
        let state = objects
            .entry(key.clone())
            .or_insert_with(|| ObjectState { finished_requests, ..ObjectState::default() });
        if state.in_flight || state.finished_requests != finished_requests {
            return false;
        }
        let repeated = state.last.as_ref().filter(|last| last.attempt.intent == action.intent());
        let delay = repeated.map_or(Duration::ZERO, |last| last.backoff.saturating_sub(last.ended.elapsed()));
        let delay = match action {
            Action::Inspect { .. } | Action::Recall { .. } => INSPECTION_PERIOD,
            Action::FindScaler { is_known: true, .. } => SCALER_PERIOD,
            _ => delay,
        };
        state.is_first_copy = matches!(action, Action::Apply { uid: None, .. }) && state.last.is_none();
        state.queued = Some(action);
        if is_urgent && delay.is_zero() {
            self.scheduled.deliver_first(key.clone());
        } else if !state.is_first_copy {
            self.scheduled.deliver_after(key.clone(), delay);
        } else if !std::mem::replace(&mut state.in_backlog, true) {
            self.backlog.lock().push_back(key.clone());
            self.backlog_grew.notify_one();
        }
        true
    }

    /// The next object to act on, while `running` of the member's `slots` are taken. Cancel-safe.
    async fn next(&self, running: usize, slots: usize) -> Key {
        let reserved = usize::from(slots >= MIN_SLOTS_TO_RESERVE);
        let from_backlog = async {
            loop {
                let first = self.backlog.lock().pop_front();
                let Some(key) = first else {
                    self.backlog_grew.notified().await;
                    continue;
                };
                let mut objects = self.objects.lock();
                let state = objects.get_mut(&key);
                // An object that has overtaken the backlog may be in backoff by now.
                if state.is_some_and(|state| std::mem::take(&mut state.in_backlog) && state.last.is_none()) {
                    return key;
                }
            }
        };
        tokio::select! {
            biased;
            delivery = self.scheduled.next() => delivery.key().clone(),
            key = from_backlog, if running + reserved < slots => key,
        }
    }

    /// Takes an object's queued action, and returns it with the previous attempt.
    fn begin(&self, key: &Key) -> Option<(Action, Option<Arc<Attempt>>)> {
        let mut objects = self.objects.lock();
        let state = objects.get_mut(key)?;
        let action = state.queued.take()?;
        state.in_flight = true;
        Some((action, state.last.as_ref().map(|last| last.attempt.clone())))
    }

    /// Records how an attempt ended, and the backoff before the same action is tried again.
    fn end(&self, key: &Key, action: &Action, mut outcome: Outcome) {
        let intent = action.intent();
        let mut objects = self.objects.lock();
        let state = objects.entry(key.clone()).or_default();
        state.in_flight = false;
        state.finished_requests += 1;
        if let Outcome::Inspected(found) = outcome {
            state.inspected = Some(Box::new((found, Instant::now())));
            return;
        }
        if let Outcome::Scaled { by, to } = outcome {
            state.scaler = Some(Box::new((by, to, Instant::now())));
            return;
        }
        if let (Action::Apply { manifest, .. }, Outcome::Altered { digest, .. }) = (action, &outcome) {
            state.altered = Some(Box::new((manifest.template, *digest)));
        } else if matches!((action, &outcome), (Action::Apply { .. }, Outcome::Applied)) {
            state.altered = None;
        }
        let refused_since = matches!(&outcome, Outcome::Failed(problem) if problem.is_refusal())
            .then(|| state.last.as_ref().and_then(|last| last.refused_since).unwrap_or_else(Instant::now));
        let earlier = state
            .last
            .take()
            .filter(|last| last.attempt.intent == intent && last.ended.elapsed() < ATTEMPT_TTL);
        let was_failing = earlier.as_ref().is_some_and(|last| {
            matches!(&last.attempt.outcome, Outcome::Failed(problem) if *problem != Problem::contested())
        });
        let succeeded = matches!(outcome, Outcome::Applied | Outcome::Altered { .. });
        // A success after failures is no repair, and starts the count again.
        let repeats =
            earlier.filter(|_| !(succeeded && was_failing)).map_or(0, |last| last.repeats.saturating_add(1));
        let backoff = match repeats.checked_sub(if succeeded { UNDELAYED_REPAIRS } else { 0 }) {
            Some(excess) => BACKOFF.delay(excess),
            None => Duration::ZERO,
        };
        if outcome == Outcome::Applied && repeats >= UNDELAYED_REPAIRS {
            outcome = Outcome::Failed(Problem::contested());
        }
        state.last = Some(Box::new(LastAttempt {
            attempt: Arc::new(Attempt { intent, outcome }),
            ended: Instant::now(),
            repeats,
            backoff,
            refused_since,
        }));
    }

    /// Drops the objects for which nothing is queued and nothing is worth remembering.
    fn sweep(&self) {
        let mut objects = self.objects.lock();
        objects.retain(|_, state| {
            let is_still_needed = |last: &LastAttempt| match last.attempt.outcome {
                Outcome::Altered { .. } => true,
                Outcome::Applied if state.is_first_copy => last.ended.elapsed() < FIRST_COPY_TTL,
                _ => last.ended.elapsed() < ATTEMPT_TTL,
            };
            let is_autoscaled = state.scaler.as_deref().is_some_and(|(.., at)| at.elapsed() < ATTEMPT_TTL);
            state.in_flight
                || state.queued.is_some()
                || is_autoscaled
                || state.in_backlog
                || state.last.as_deref().is_some_and(is_still_needed)
        });
        objects.shrink_to_fit();
        self.backlog.lock().shrink_to_fit();
    }

    async fn run(&self, member: &str, writer: &LiveWriter, triggers: &Triggers) {
        let attempt = async |key: Key| {
            let Some((action, last)) = self.begin(&key) else { return };
            let outcome = writer.perform(member, &key, &action, last.as_deref()).await;
            self.end(&key, &action, outcome);
            triggers.enqueue_for_member(&key);
        };
        let mut running = FuturesUnordered::new();
        loop {
            let share = FLEET_CONCURRENCY / triggers.hub.clusters.len().max(1);
            let concurrency = writer.view.settings.member_concurrency.min(share).max(1);
            let taken = running.len();
            tokio::select! {
                biased;
                Some(()) = running.next() => {}
                key = self.next(taken, concurrency), if taken < concurrency => running.push(attempt(key)),
            }
        }
    }
}

/// Every member's queue. Dropping this value ends the queues' tasks.
pub struct MemberQueues {
    writer: Arc<LiveWriter>,
    triggers: Arc<Triggers>,
    queues: DashMap<Arc<str>, (Arc<MemberQueue>, AbortOnDropHandle<()>)>,
}

impl MemberQueues {
    pub fn new(writer: LiveWriter, triggers: Arc<Triggers>) -> Self {
        Self { writer: Arc::new(writer), triggers, queues: DashMap::new() }
    }

    /// A member's queue, started on first use.
    pub fn of(&self, member: &Arc<str>) -> Arc<MemberQueue> {
        if let Some(entry) = self.queues.get(member) {
            return entry.0.clone();
        }
        let start = || {
            let queue = Arc::new(MemberQueue::default());
            let (running, member) = (queue.clone(), member.clone());
            let (writer, triggers) = (self.writer.clone(), self.triggers.clone());
            let task = tokio::spawn(async move { running.run(&member, &writer, &triggers).await });
            (queue, AbortOnDropHandle::new(task))
        };
        self.queues.entry(member.clone()).or_insert_with(start).0.clone()
    }

    /// How many actions for objects that match `filter` are queued or in flight, over all members.
    pub fn count_pending(&self, filter: &impl Fn(&Key) -> bool) -> usize {
        let is_pending =
            |(key, state): &(&Key, &ObjectState)| (state.in_flight || state.queued.is_some()) && filter(key);
        self.queues.iter().map(|entry| entry.0.objects.lock().iter().filter(is_pending).count()).sum()
    }

    /// Forgets old attempts, and the queues of members that have left.
    pub fn sweep(&self, is_member: impl Fn(&str) -> bool) {
        self.queues.retain(|member, (queue, _)| {
            queue.sweep();
            is_member(member)
        });
    }
}

#[cfg(test)]
mod tests {
    use federate_api::Resource;
    use federate_core::{kinds::Namespace, model::Manifest};

    use super::*;

    /// Submits the same action again, and returns how long the queue delayed it.
    async fn attempt(queue: &MemberQueue, key: &Key, outcome: Outcome) -> Duration {
        let submitted = Instant::now();
        queue.submit(key, queue.activity(key).finished_requests, Action::Verify, false);
        drop(queue.scheduled.next().await);
        let (action, _) = queue.begin(key).unwrap();
        queue.end(key, &action, outcome);
        submitted.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_and_repeated_repairs_are_slowed_and_reported() {
        let (queue, key) = (MemberQueue::default(), Resource::NAMESPACE.key("", "shop"));
        let mut delays = Vec::new();
        for _ in 0..10 {
            delays.push(attempt(&queue, &key, Outcome::Failed(Problem::refused("no"))).await);
        }
        assert!(
            delays[0].is_zero() && delays[..8].is_sorted() && delays[9] > Duration::from_secs(20),
            "{delays:?}"
        );

        attempt(&queue, &key, Outcome::Applied).await;
        for _ in 0..UNDELAYED_REPAIRS {
            assert_eq!(attempt(&queue, &key, Outcome::Applied).await, Duration::ZERO);
        }
        assert!(attempt(&queue, &key, Outcome::Applied).await > Duration::ZERO);
        assert_eq!(queue.activity(&key).last.unwrap().outcome, Outcome::Failed(Problem::contested()));
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_and_an_update_overtake_first_copies_and_have_a_slot_kept_free() {
        let (queue, key) = (MemberQueue::default(), |name| Resource::NAMESPACE.key("", name));
        let manifest = Arc::new(Manifest::from_hub(&Namespace, serde_json::json!({}), "prod"));
        let apply = |uid: Option<&str>| Action::Apply {
            manifest: manifest.clone(),
            replicas: None,
            uid: uid.map(Into::into),
            adopts: false,
            is_overridden: false,
        };
        for (name, uid, is_urgent) in
            [("a", None, false), ("b", None, false), ("update", Some("u"), false), ("b", None, true)]
        {
            queue.submit(&key(name), 0, apply(uid), is_urgent);
        }
        for (name, running) in [("b", 15), ("update", 15), ("a", 14)] {
            if name == "a" {
                let into_last_slot = tokio::time::timeout(Duration::from_secs(1), queue.next(15, 16));
                assert!(into_last_slot.await.is_err());
            }
            assert_eq!(queue.next(running, 16).await, key(name));
            let (action, _) = queue.begin(&key(name)).unwrap();
            queue.end(&key(name), &action, Outcome::Applied);
        }
        for (wait, remembered) in [(FIRST_COPY_TTL, 1), (ATTEMPT_TTL, 0)] {
            assert!(tokio::time::timeout(wait, queue.next(0, 1)).await.is_err());
            queue.sweep();
            assert_eq!(queue.objects.lock().len(), remembered);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stale_or_withdrawn_action_is_never_sent() {
        let (queue, key) = (MemberQueue::default(), Resource::NAMESPACE.key("", "shop"));
        let before = queue.activity(&key).finished_requests;
        attempt(&queue, &key, Outcome::Applied).await;
        queue.submit(&key, before, Action::Verify, false);
        assert!(queue.begin(&key).is_none());

        queue.submit(&key, queue.activity(&key).finished_requests, Action::Verify, false);
        queue.submit(&key, before, Action::NoOp, false);
        assert!(queue.begin(&key).is_none());
    }
}
