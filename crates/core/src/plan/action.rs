//! The requests that a plan makes of one member.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use federate_api::Removal;

use crate::model::{Digest, Manifest};

/// What to do in one member.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Does nothing.
    NoOp,
    /// Updates the copy, or creates one where the name is free.
    Apply {
        /// The content to apply.
        manifest: Arc<Manifest>,
        /// The replica count to set. `None` leaves an existing copy's count alone.
        replicas: Option<u32>,
        /// The UID of the copy to update; `None` to create one.
        uid: Option<Box<str>>,
        /// A foreign object of the same name is taken over.
        adopts: bool,
        /// Overrides have changed the content, so the hub's admission has yet to see it.
        is_overridden: bool,
    },
    /// Sets a copy's replica count, and leaves its content alone.
    Scale {
        /// The digest of the content that the copy should have. A new digest makes this a new attempt.
        revision: Digest,
        /// The replica count to set.
        replicas: u32,
        /// The UID of the copy.
        uid: Box<str>,
    },
    /// Counts a workload's unschedulable pods.
    Inspect {
        /// The workload's content, for its selector.
        manifest: Arc<Manifest>,
        /// The copy's replica count. The result is valid only for this count.
        replicas: u32,
        /// How long a pod must have been unschedulable to be counted.
        min_age: Duration,
    },
    /// Suspends a Job's copy if its pods cannot start, and confirms that none did meanwhile. The next apply resumes it.
    Recall {
        /// The UID of the copy.
        uid: Box<str>,
        /// How long the pods must have been unschedulable or missing.
        min_age: Duration,
    },
    /// Looks for an autoscaler of a copy whose replica count someone else has set.
    FindScaler {
        /// The count that the copy has.
        replicas: u32,
        /// An autoscaler was found before, so the check is not urgent.
        is_known: bool,
    },
    /// Deletes or releases exactly this version of this copy.
    Remove {
        /// Whether to delete or to release.
        removal: Removal,
        /// The UID precondition.
        uid: Box<str>,
        /// The resource version precondition.
        version: u64,
    },
    /// Looks in the member for an object of this name that no cache shows: a claim that may hold data, or a released
    /// workload that may be running.
    FindEarlier,
    /// Looks for a released copy or another object of this name, and failing that for a claim.
    FindData {
        /// The name of the first claim that a StatefulSet's templates create.
        claim: Option<String>,
    },
    /// Confirms with a live read that the member has no copy, because a cache may be behind.
    Verify,
}

impl Action {
    /// A hash that is equal for two attempts at the same request. It is not stable across processes.
    pub fn intent(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        std::mem::discriminant(self).hash(&mut hasher);
        match self {
            Self::Apply { manifest, replicas, adopts, .. } => {
                (manifest.digest, replicas, adopts).hash(&mut hasher)
            }
            Self::Remove { removal, uid, version } => (removal, uid, version).hash(&mut hasher),
            Self::Scale { revision, replicas, .. } => (revision, replicas).hash(&mut hasher),
            Self::Recall { uid, .. } => uid.hash(&mut hasher),
            Self::NoOp
            | Self::Verify
            | Self::FindEarlier
            | Self::FindData { .. }
            | Self::Inspect { .. }
            | Self::FindScaler { .. } => {}
        }
        hasher.finish()
    }
}
