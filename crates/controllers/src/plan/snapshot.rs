//! Everything that planning may know.

use std::{sync::Arc, time::Duration};

use federate_api::TombstoneSpec;
use federate_informer::{Key, Observed};
use jiff::Timestamp;

use super::{Action, Problem};
use crate::{
    Settings,
    kinds::Kind,
    model::{Copy, Digest, HubObject},
};

/// One object across the federation, at one moment.
#[derive(Clone)]
pub struct Snapshot {
    pub key: Key,
    pub kind: &'static dyn Kind,
    pub settings: Settings,
    pub now: Timestamp,
    pub object: Option<Arc<HubObject>>,
    /// The hub Namespace that holds it.
    pub namespace: Option<Arc<HubObject>>,
    pub tombstone: Option<TombstoneSpec>,
    /// For a deleted object: a live read showed that its Namespace is not being orphaned.
    pub namespace_allows_cascade: bool,
    /// Since when the hub has kept the garbage collector from stripping `orphan`.
    pub guarded_since: Option<Timestamp>,
    /// Sorted by name.
    pub members: Vec<MemberView>,
}

/// One member, as far as this object goes.
#[derive(Clone, Debug)]
pub struct MemberView {
    pub name: Arc<str>,
    /// False while it is offline.
    pub ready: bool,
    pub copy: Observed<Arc<Copy>>,
    /// The copy as last seen, even if that is not current.
    pub last_known: Option<Arc<Copy>>,
    /// For how long its cache of this kind has been loading, while nothing has gone wrong.
    pub loading_for: Option<Duration>,
    /// Why a ready member's copies of this kind cannot be seen, or cannot be reached just now.
    pub problem: Option<Problem>,
    /// Whether the object's namespace can be written to there.
    pub namespace: Gate,
    /// For a Namespace: Tombstones of its contents still name this member.
    pub owed_inside: bool,
    /// A request for this object is under way.
    pub in_flight: bool,
    pub last_attempt: Option<Arc<Attempt>>,
}

/// Whether something that a copy needs is in place.
#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    Open,
    Pending,
    Shut(Problem),
}

/// The last request made for an object in a member.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    /// See [`Action::intent`].
    pub intent: u64,
    pub outcome: Outcome,
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The copy now equals the manifest.
    Applied,
    /// The member took the manifest, but its admission made this of it. Applying again would change nothing.
    Altered {
        digest: Digest,
        replicas: Option<u32>,
    },
    /// The member has no copy of ours.
    Gone,
    /// The cache is behind, and will wake the object when it has caught up.
    Overtaken,
    Failed(Problem),
}

impl MemberView {
    /// How the last attempt at this same action ended.
    pub fn outcome_of(&self, action: &Action) -> Option<&Outcome> {
        self.last_attempt.as_ref().filter(|last| last.intent == action.intent()).map(|last| &last.outcome)
    }
}
