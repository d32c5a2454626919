//! Chooses which version of an object each member should have while its policy has a rollout.
//!
//! A member gets the hub's version only if that is the stable one, or if the stored Release names both that version and
//! the member. So an edit reaches nobody before it is recorded, whatever the order of events.

use std::sync::Arc;

use federate_api::{Key, Override, ReleaseChange, ReleaseSpec};
use jiff::SignedDuration;

use super::Event;
use crate::model::{CachedRelease, Digest, HubObject, MemberObject, Stable, kind::Kind};

/// How far a member's clock may be behind the hub's, for a new object's copy to count as new.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);

/// One object's place in the releases of its policy.
#[derive(Clone, Debug)]
pub struct Staging {
    /// The policy's ID.
    pub policy: String,
    /// See [`Stable::version_of`]. `None` if the object is deleted.
    pub version: Option<Digest>,
    /// The overrides that are part of that version.
    pub overrides: Vec<Override>,
    /// The value of [`RESTARTED_FOR`](federate_api::keys::RESTARTED_FOR) in that version.
    pub restart: Option<String>,
    /// `None` for a new object, and for one that differs from its copies and has never been stored.
    pub stable: Option<Arc<Stable>>,
    /// `None` until the controller has first looked at the policy and the namespace.
    pub release: Option<Arc<CachedRelease>>,
    /// What a rollback does about the object.
    pub undo: Undo,
    /// See [`ReleaseChange::restarts_users`].
    pub restarts_users: bool,
}

/// What a rollback can do about one change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Undo {
    /// Members return to the stable version, or lose the copy of a new object.
    Revert,
    /// The new object stays, since it may hold data by now. The rest is rolled back around it.
    Leave,
    /// The change cannot be taken back, and the rest may depend on it. Only an abort rolls the rest back.
    Halt,
}

impl Undo {
    /// `object` is `None` for a deletion. `is_relabelled` says whether only its labels and annotations have changed, as when a
    /// chart has a new version.
    pub fn of(
        kind: &dyn Kind,
        key: &Key,
        object: Option<&HubObject>,
        has_stable: bool,
        is_relabelled: impl FnOnce() -> bool,
    ) -> Self {
        let runs_once = object.map_or(kind.capabilities().run_once.is_some(), HubObject::runs_once);
        let is_volume = kind.properties().is_volume_claim || key.resource.is("", "PersistentVolume");
        match object {
            _ if runs_once => Self::Halt,
            _ if is_volume || kind.is_permanent() => {
                if is_relabelled() {
                    Self::Revert
                } else {
                    Self::Halt
                }
            }
            None if kind.is_custom() => Self::Halt,
            Some(object) if !has_stable && (kind.is_custom() || key.is_namespace() || object.adopts) => {
                Self::Leave
            }
            _ => Self::Revert,
        }
    }
}

/// What one member should have.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a> {
    /// What the hub has, which for a deleted object is nothing.
    Current,
    /// The stable version.
    Stable(&'a Stable),
    /// Whatever it has. It is still scaled.
    Unchanged,
    /// No copy, since the object is new.
    Absent,
}

impl Staging {
    /// Whether the hub's version is not the stable one.
    pub fn is_changed(&self) -> bool {
        self.stable.as_ref().map(|stable| stable.version) != self.version
    }

    /// Assumes that a release has brought the hub's version to every member.
    pub fn complete(&mut self) {
        self.version = self.stable.as_ref().map(|stable| stable.version);
    }

    /// The Release's entry for the object, of whichever version.
    pub fn change(&self, key: &Key) -> Option<(&ReleaseSpec, &ReleaseChange)> {
        let release = &self.release.as_ref()?.spec;
        Some((release, release.changes.get(&ReleaseSpec::entry_for(key))?))
    }

    /// Whether an entry is for the hub's version.
    pub fn is_version_of(&self, change: &ReleaseChange) -> bool {
        change.version == self.version.map(|version| version.to_string())
    }

    /// What a member with this copy should have.
    pub fn wanted(&self, key: &Key, member: &str, copy: Option<&MemberObject>) -> Wanted<'_> {
        let change = self.change(key);
        // Contents cannot arrive before their namespace, and a new one changes nothing that runs.
        if !self.is_changed() || (key.is_namespace() && self.stable.is_none() && copy.is_none()) {
            return Wanted::Current;
        }
        if let Some((release, change)) = change
            && (release.completing || release.reached.contains(member))
        {
            match release.undone {
                false if self.is_version_of(change) => return Wanted::Current,
                // The member has a version that the hub has lost, and waits for the next release to be recorded.
                false => return Wanted::Unchanged,
                true if self.undo == Undo::Halt => return Wanted::Unchanged,
                true => {}
            }
        }
        let is_new = |copy: &MemberObject| {
            let since = change.and_then(|(_, change)| change.new_since.as_ref());
            since.is_some_and(|since| copy.created.duration_since(since.0) > -CLOCK_SKEW)
        };
        match (&self.stable, copy) {
            // An earlier release that has not completed may have changed it, and that cannot be undone.
            (Some(_), Some(_)) if self.undo == Undo::Halt => Wanted::Unchanged,
            (Some(_), None) if self.undo == Undo::Halt && self.version.is_none() => Wanted::Unchanged,
            (Some(stable), _) => Wanted::Stable(stable),
            (None, Some(copy)) if self.undo == Undo::Revert && is_new(copy) => Wanted::Absent,
            (None, _) => Wanted::Unchanged,
        }
    }

    /// Why the hub's version has halted or was rolled back, if it has.
    pub fn failure(&self, key: &Key) -> Option<Event> {
        let (release, _) =
            self.change(key).filter(|(_, change)| self.is_changed() && self.is_version_of(change))?;
        let (reason, verb) =
            if release.undone { ("RolledBack", "was rolled back") } else { ("Halted", "has halted") };
        Some(Event::warning(
            reason,
            format!("Release {} {verb}: {}.", release.report.id, release.failure.as_ref()?),
        ))
    }
}
