//! Carries out a plan: hands the members' actions to their queues, writes to the hub, and posts Events.

use federate_client::Error;
use federate_core::{
    kinds::Kind,
    model::CachedTombstone,
    plan::{Action, Event, Plan, Snapshot},
};
use federate_state::{events::REPEAT_AFTER, explain::explain};

use super::{SyncController, errors::is_stale, kinds::revisions};

impl SyncController {
    /// Makes one attempt. An error means that the hub failed a write, and that the object must be reconciled again.
    pub(super) async fn execute(&self, snapshot: &Snapshot, plan: Plan) -> Result<(), Error> {
        let (key, hub) = (&snapshot.key, &self.view.hub);
        let is_edited = self.triggers.pending.is_edited(key);
        let are_all_accepted = self.submit_actions(snapshot, plan.actions, is_edited);
        if is_edited && are_all_accepted && plan.first.is_none() && self.is_current(snapshot) {
            self.triggers.pending.forget_edit(key);
        }
        self.record_latency(snapshot, plan.is_delivered);
        if let Some(delay) = plan.recheck {
            self.triggers.queue.deliver_after(key.clone(), delay);
        }

        let mut events = plan.events;
        let revision_result = match plan.revision {
            Some(write) => Some(revisions::write_revision(&self.view, &self.triggers, snapshot, write).await),
            None => None,
        };
        // The status waits until the revisions are written, unless the hub refuses them.
        let revision_refusal =
            revision_result.as_ref().and_then(|result| refusal_event(snapshot.kind, result.as_ref().err()?));
        let report = plan.report.filter(|_| revision_result.is_none() || revision_refusal.is_some());
        events.extend(revision_refusal);

        let changes_state = plan.first.is_some();
        let result = match (plan.first, report) {
            (Some(write), _) => self.write_state(snapshot, write).await,
            (None, Some(report)) => self.write_report(snapshot, report).await,
            (None, None) => Ok(()),
        };
        if let Err(error) = &result {
            // The plan's Events announce a change that has not been stored.
            if changes_state {
                events.clear();
            }
            events.extend(refusal_event(snapshot.kind, error));
        }
        self.post_events(snapshot, &events).await;

        let is_gone = || snapshot.tombstone.is_none() && hub.object(key).is_none();
        match result.and(revision_result.unwrap_or(Ok(()))) {
            // The watch reports what became of the object.
            Err(error) if error.code() == Some(404) && is_gone() => Ok(()),
            other => other,
        }
    }

    /// Returns whether every member's queue accepted its action, and no member's cache was still loading.
    fn submit_actions(&self, snapshot: &Snapshot, actions: Vec<Action>, is_urgent: bool) -> bool {
        let actions = actions.into_iter().chain(std::iter::repeat(Action::NoOp));
        let mut are_all_accepted = true;
        for (member, action) in snapshot.members.iter().zip(actions) {
            let queue = self.member_queues.of(&member.name);
            let is_accepted =
                queue.submit(&snapshot.key, member.activity.finished_requests, action, is_urgent);
            are_all_accepted &= is_accepted && member.loading_for.is_none();
        }
        are_all_accepted
    }

    /// Whether the hub object is unchanged since the snapshot. A later change has yet to be delivered.
    fn is_current(&self, snapshot: &Snapshot) -> bool {
        let cached = self.view.hub.object(&snapshot.key);
        cached.map(|object| object.version) == snapshot.object.as_ref().map(|object| object.version)
    }

    /// Stops timing the object's last change once every member has it, or the object is gone.
    fn record_latency(&self, snapshot: &Snapshot, is_delivered: bool) {
        if (is_delivered || snapshot.object.is_none())
            && self.is_current(snapshot)
            && let Some(since) = self.triggers.pending.take_change(&snapshot.key)
            && is_delivered
        {
            self.metrics.time_propagation(since.elapsed());
        }
    }

    /// Posts Events on the hub object, or on its Tombstone if the object is gone.
    async fn post_events(&self, snapshot: &Snapshot, events: &[Event]) {
        let key = &snapshot.key;
        let (subject, uid) = match (&snapshot.object, &snapshot.tombstone) {
            (Some(object), _) => (key.clone(), &object.uid),
            (None, Some(tombstone)) => (CachedTombstone::key(key), &tombstone.uid),
            (None, None) => return,
        };
        for event in events {
            self.recorder.report(&subject, uid, event).await;
        }
        // A warning that still holds must be posted again before the hub expires it.
        if events.iter().any(|event| event.is_warning) {
            self.triggers.queue.deliver_after(key.clone(), REPEAT_AFTER / 3);
        }
    }
}

/// The warning for a write that the hub refused. An outage and a stale version pass by themselves, and get none.
fn refusal_event(kind: &dyn Kind, error: &Error) -> Option<Event> {
    (!error.is_outage() && !is_stale(error)).then(|| {
        Event::warning(
            "HubRefused",
            format!("the hub refused the controller's write: {}", explain(kind, error)),
        )
    })
}
