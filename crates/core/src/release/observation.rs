//! The input of one step of a release.

use std::{collections::BTreeMap, sync::Arc};

use federate_api::{Key, ReleaseChange, ReleaseSpec, Rollout};
use jiff::{SignedDuration, Timestamp};

use super::Verdict;
use crate::{
    model::Manifest,
    plan::{MemberView, Plan, Snapshot, Staging},
};

/// One policy's objects in one namespace, at one moment.
pub struct Observation {
    /// The policy's rollout.
    pub rollout: Rollout,
    /// See [`Stored::promoted`](crate::policy::Stored::promoted).
    pub promoted: Vec<String>,
    /// See [`Stored::aborted`](crate::policy::Stored::aborted).
    pub aborted: Vec<String>,
    /// Every member of the federation.
    pub members: Vec<Member>,
    /// The objects, deleted ones included.
    pub objects: Vec<Object>,
    /// The time.
    pub now: Timestamp,
}

/// One member.
#[derive(Clone)]
pub struct Member {
    /// Its name.
    pub name: String,
    /// The name of its wave; `None` until the labels that decide it have been read.
    pub wave: Option<String>,
    /// It is Ready and not paused.
    pub is_online: bool,
}

/// One object.
#[derive(Clone)]
pub struct Object {
    /// Its key.
    pub key: Key,
    /// Its versions.
    pub staging: Staging,
    /// The content of the hub's version; `None` for a deletion.
    pub manifest: Option<Arc<Manifest>>,
    /// Each member that has or should have a copy. A verdict on one that is offline means nothing.
    pub verdicts: BTreeMap<String, Verdict>,
    /// For each member with a copy that counts pods: whether all are available, and whether it asks for any.
    pub conditions: BTreeMap<String, (bool, bool)>,
    /// Some member has a copy.
    pub has_copies: bool,
    /// It has copies, and every member that is online has the hub's version.
    pub is_everywhere: bool,
    /// Its placement is recorded and its copies have been read.
    pub is_known: bool,
    /// For a workload: whether it asks for pods.
    pub has_pods: Option<bool>,
}

impl Object {
    /// `plan` is the object's plan as recorded. `None` unless the object's policy has a rollout.
    pub fn new(snapshot: &Snapshot, plan: &Plan) -> Option<Self> {
        let object = snapshot.object.as_deref().filter(|object| object.deleted_at.is_none());
        let is_owed = |name: &str| {
            snapshot.tombstone.iter().flat_map(|stored| &stored.spec.members).any(|owed| owed.name == name)
        };
        let members = snapshot.members.iter().filter(|member| match object {
            Some(object) => object.record().is_some_and(|record| record.includes(&member.name)),
            None => is_owed(&member.name),
        });
        let has_copies = snapshot.members.iter().any(|member| member.last_known.is_some());
        let mut online = members.clone().filter(|member| member.is_writable());
        let has_version = |name: &str| plan.settled.contains(name) && !plan.queued.contains(name);
        let condition = |member: &MemberView| {
            let copy = member.last_known.as_ref()?;
            let (available, wanted) = snapshot.kind.pods(copy)?;
            let is_well = available >= wanted && (copy.is_rolled_out() || !snapshot.kind.is_workload());
            Some((member.name.to_string(), (is_well, wanted > 0)))
        };
        Some(Self {
            key: snapshot.key.clone(),
            staging: snapshot.staging.as_deref()?.clone(),
            manifest: object.and_then(|object| object.manifest.clone()),
            verdicts: members
                .map(|member| (member.name.to_string(), Verdict::of(snapshot, plan, member)))
                .collect(),
            conditions: snapshot.members.iter().filter_map(condition).collect(),
            has_copies,
            is_everywhere: has_copies
                && online.clone().next().is_some()
                && online.all(|member| has_version(&member.name)),
            is_known: object.is_none_or(|object| object.record().is_some())
                && snapshot.members.iter().all(|member| member.loading_for.is_none()),
            has_pods: object.filter(|_| snapshot.kind.is_workload()).map(|object| object.replicas != Some(0)),
        })
    }

    pub(super) fn entry(&self) -> String {
        ReleaseSpec::entry_for(&self.key)
    }

    pub(super) fn change<'a>(&self, release: &'a ReleaseSpec) -> Option<&'a ReleaseChange> {
        release.changes.get(&self.entry())
    }

    /// The kind and the name.
    pub(super) fn name(&self) -> String {
        format!("{} {}", self.key.resource.kind, self.key.name)
    }
}

/// What the controller remembers of one release between steps. Losing it restarts timers.
#[derive(Default)]
pub struct Memory {
    /// The objects as the release has them, since a user may edit one before it is stored as stable.
    pub(super) released: BTreeMap<Key, Object>,
    /// The edits that have yet to be recorded, and since when they have stayed the same.
    pub(super) edits: Option<(BTreeMap<String, Option<String>>, Timestamp)>,
    /// The release, its size and its direction, to which the timers below belong.
    pub(super) stage: (String, usize, bool),
    /// The most that the members have achieved in this stage.
    pub(super) best: u64,
    /// How long they have been unhealthy since they achieved that.
    pub(super) unhealthy_for: SignedDuration,
    pub(super) looked_at: Option<Timestamp>,
    /// Since when a copy has been failing.
    pub(super) failing_since: Option<Timestamp>,
    /// The pods that each copy had when it was last healthy, so that a scale-up does not interrupt a soak.
    pub(super) proven: BTreeMap<(Key, String), u32>,
    /// When the message was last changed.
    pub(super) reported_at: Option<Timestamp>,
}
