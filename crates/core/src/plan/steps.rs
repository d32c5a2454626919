//! The points at which a kind takes part in planning.
//!
//! Every method has a default that does nothing special. A kind's steps choose members and content, and can make a
//! member wait. The rules that protect copies stay with the planner: pauses, Namespace bounds, storing the record
//! before any write to a member, and every removal.

use std::time::Duration;

use federate_api::{Names, Record};
use serde_json::{Value, json};

use super::{Action, Event, MemberView, Plan, Problem, Progress, RevisionWrite, Snapshot, State};
use crate::model::HubObject;

/// What one kind adds to planning, in the order in which the planner asks.
pub trait KindSteps: Sync {
    /// Completes `record`, whose mode and members the policy has already decided. Returns an Event to post when the
    /// record is stored. An error is how long to leave the object alone because too little is known.
    fn place(
        &self,
        _input: Placing<'_>,
        _record: &mut Record,
        _plan: &mut Plan,
    ) -> Result<Option<Event>, Duration> {
        Ok(None)
    }

    /// The members that are leaving the `old` record and whose copies must not be reused if they rejoin it.
    fn stale_copies(&self, _object: &HubObject, _old: &Record) -> Names {
        Names::new()
    }

    /// Whether the object can update the copy of an earlier object of its name. If not, that copy is deleted first.
    fn reuses_earlier_copy(&self, _object: &HubObject) -> bool {
        true
    }

    /// Which members may be written to now. The error is a plan that stores something on the hub first.
    fn recipients<'a>(
        &self,
        _snapshot: &Snapshot,
        _object: &'a HubObject,
        _record: &Record,
        _plan: &mut Plan,
    ) -> Result<Recipients<'a>, Box<Plan>> {
        Ok(Recipients::All)
    }

    /// The fields of `spec` that are particular to one member. Null fields are ignored. No override can undo these.
    fn member_spec(
        &self,
        _snapshot: &Snapshot,
        _object: &HubObject,
        _record: &Record,
        _member: &str,
    ) -> Option<Value> {
        None
    }

    /// Like [`Self::member_spec`], as a JSON merge patch of the whole object, for a kind that needs more.
    fn member_patch(
        &self,
        snapshot: &Snapshot,
        object: &HubObject,
        record: &Record,
        member: &str,
    ) -> Option<Value> {
        let mut spec = self.member_spec(snapshot, object, record, member)?;
        spec.as_object_mut()?.retain(|_, value| !value.is_null());
        Some(json!({"spec": spec}))
    }

    /// The action and state that replace an apply to `member`, if an apply could run something a second time.
    fn instead_of_apply(
        &self,
        _snapshot: &Snapshot,
        _object: &HubObject,
        _record: &Record,
        _member: &MemberView,
    ) -> Option<(Action, State)> {
        None
    }

    /// What to do in a member whose copy is in sync.
    fn when_in_sync(
        &self,
        _snapshot: &Snapshot,
        _object: &HubObject,
        _record: &Record,
        _member: &MemberView,
    ) -> Option<Action> {
        None
    }

    /// Whether a member's problem is normal for the kind, and so gets no Event.
    fn is_expected(&self, _problem: &Problem) -> bool {
        false
    }

    /// Why the object, or a part of it, does not run where it should.
    fn unplaced(&self, _snapshot: &Snapshot, _object: &HubObject, _record: &Record) -> Option<Unplaced> {
        None
    }

    /// Adds to the hub object's new status what the copies alone do not show.
    fn complete_status(&self, _snapshot: &Snapshot, _progress: &Progress<'_>, _status: &mut Value) {}

    /// How long until the hub object's new `status` is outdated even if nothing else changes.
    fn status_expires_in(&self, _progress: &Progress<'_>, _status: &Value) -> Option<Duration> {
        None
    }

    /// The next write to the object's stored revisions. `status` is the status that the hub object should have, or
    /// `None` while that is not known.
    fn revise(
        &self,
        _snapshot: &Snapshot,
        _object: &HubObject,
        _status: Option<&Value>,
    ) -> Option<RevisionWrite> {
        None
    }

    /// Whether the copies of a deleted hub object may be removed yet.
    fn may_remove_copies(&self, _object: &HubObject) -> bool {
        true
    }

    /// How long a deletion may take before a warning names the members that it waits for.
    fn deletion_timeout(&self) -> Duration {
        Duration::from_secs(3)
    }

    /// The next write to the stored revisions of an object that is gone.
    fn after_deletion(&self, _snapshot: &Snapshot) -> Option<RevisionWrite> {
        None
    }
}

/// The input of [`KindSteps::place`].
#[derive(Clone, Copy)]
pub struct Placing<'a> {
    pub snapshot: &'a Snapshot,
    /// The snapshot's hub object.
    pub object: &'a HubObject,
    /// The members in which a Tombstone has yet to delete the copy of an earlier object of this name.
    pub pending_deletions: &'a Names,
}

/// The members of a placement that may be written to now.
pub enum Recipients<'a> {
    All,
    /// Only `member`, if there is one. The other members show `why` after their names.
    Only {
        member: Option<&'a str>,
        why: &'static str,
    },
}

/// Why an object does not run where it should.
pub enum Unplaced {
    /// No member can take the object.
    NoMember,
    /// Another reason, as a whole sentence.
    Because(String),
}
