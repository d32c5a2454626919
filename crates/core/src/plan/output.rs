//! The result of planning one object, and the writes that it can make to the hub.

use std::{sync::Arc, time::Duration};

use federate_api::{Key, Names, Record, TombstoneSpec};
use serde_json::Value;

use super::{Action, Event, Problem};
use crate::model::{IngressHandshake, deletion::Applier};

/// The next step for one object.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// A write that must succeed first. The object is planned again after it.
    pub first: Option<HubWrite>,
    /// What to do in each of the snapshot's members, in the same order. If the list is empty, no member is touched.
    pub actions: Vec<Action>,
    /// The next write to the object's stored revisions. It is made before the report.
    pub revision: Option<RevisionWrite>,
    /// What to show on the hub object, if that has changed.
    pub report: Option<Report>,
    /// The Events to post on the hub object.
    pub events: Vec<Event>,
    /// Members that cannot be given what they should have, and why.
    pub blocked: Vec<(Arc<str>, Problem)>,
    /// Members that wait for their turn in a rollout, or for a release.
    pub queued: Names,
    /// For an object whose policy has a rollout: the members that have the version that they should have now.
    pub settled: Names,
    /// Every member that is online has the current revision.
    pub is_delivered: bool,
    /// When to plan again even if nothing changes.
    pub recheck: Option<Duration>,
}

impl Plan {
    /// Asks to be planned again within `delay`.
    pub(crate) fn recheck_in(&mut self, delay: Duration) {
        self.recheck = Some(self.recheck.map_or(delay, |sooner| sooner.min(delay)));
    }
}

/// A change to the state that is stored on the hub.
#[derive(Debug, PartialEq)]
pub enum HubWrite {
    /// Sets the object's finalizers and placement record, and uses up an approval.
    StoreRecord {
        /// All finalizers that the object should have.
        finalizers: Vec<String>,
        /// The new record.
        record: Box<Record>,
    },
    /// Confirms that the writes for a paused object have ended, or withdraws that confirmation.
    Acknowledge(bool),
    /// Stores the state of a global Ingress's handshake.
    Handshake(IngressHandshake),
    /// Removes our finalizer from a deleted object. `orphan` is removed too if the object is known to have no dependents.
    Finalize {
        /// The finalizers that remain.
        finalizers: Vec<String>,
    },
    /// Stores or removes the object's Tombstone.
    Tombstone(Option<TombstoneSpec>),
}

impl From<HubWrite> for Plan {
    fn from(write: HubWrite) -> Self {
        Self { first: Some(write), ..Self::default() }
    }
}

/// A write to the hub object that the actions in members need not wait for.
#[derive(Debug, PartialEq)]
pub enum Report {
    /// The new status.
    Status(Value),
    /// The member to name as the one whose status the object shows; `None` removes the name.
    StatusFrom(Option<String>),
    /// The new problem annotation, for a kind that has neither a status of ours nor visible Events.
    Problem(Option<String>),
    /// Stops a tool from considering a terminating object applied.
    Disown(Applier),
    /// Lists `orphan` among our managed fields although the object lacks the finalizer. If an orphaning delete adds the
    /// finalizer, the garbage collector removes it from the object and from that list. For a kind that no admission
    /// policy can guard, this is the only trace that such a delete leaves.
    TrackOrphan,
}

/// One write to a Deployment's stored revisions.
#[derive(Debug, PartialEq)]
pub enum RevisionWrite {
    /// Creates or replaces the ReplicaSet of the current revision.
    Store {
        /// The revision's number.
        number: u64,
        /// The resource version of the ReplicaSet to replace; `None` to create one.
        over: Option<u64>,
    },
    /// Annotates the Deployment with its revision's number.
    Number(u64),
    /// Scales an earlier revision to zero.
    Retire {
        /// The revision's ReplicaSet.
        key: Key,
        /// The resource version precondition.
        version: u64,
    },
    /// Sets a revision's status.
    Show {
        /// The revision's ReplicaSet.
        key: Key,
        /// The resource version precondition.
        version: u64,
        /// The `observedGeneration` to set.
        observed: i64,
        /// The value of every replica count in the status.
        ready: u32,
    },
    /// Deletes a revision.
    Drop {
        /// The revision's ReplicaSet.
        key: Key,
        /// The UID precondition.
        uid: String,
    },
}
