//! Decides which members get a Deployment's new pod template now, and which wait with their old copy.
//!
//! `turns` keeps a divided Deployment within its own `maxUnavailable` and `maxSurge`, which `budget` shares out. `previous`
//! finds the revision from which a waiting member's missing copy is made. A policy's waves come before all this, and have
//! already decided which version each manifest is of.
//!
//! The copies show which members are behind. The record says which may go ahead, and is stored before they are written
//! to. So neither a restart nor an outage can widen a rollout that has failed.

mod budget;
mod candidate;
mod previous;
mod turns;

use federate_api::{Names, Observed, Record};

pub use self::previous::revision_to_read;
use super::{Problem, Snapshot, Wanted, member_manifest::MemberManifest};

/// Each member's manifest, in the order of the snapshot's members. `None` for a member outside the placement.
pub type Manifests = [Option<Result<MemberManifest, Problem>>];

/// The state of one object's rollout.
#[derive(Default)]
pub struct Rollout {
    /// The members that must wait, by the stored record.
    pub queued: Names,
    /// The record that is to be stored before any member is written to, if it differs from the stored one.
    pub next: Option<Record>,
}

/// Copies the turns into a record that is being computed anew. Only [`plan`] changes them.
pub fn carry_over(old: &Record, new: &mut Record) {
    new.shares_budget = old.shares_budget;
    new.max_unavailable.clone_from(&old.max_unavailable);
    new.max_surge.clone_from(&old.max_surge);
    new.previous_revision.clone_from(&old.previous_revision);
}

/// Plans the rollout, and changes `manifests` to what the stored record lets each member have.
pub fn plan(snapshot: &Snapshot, record: &Record, manifests: &mut Manifests) -> Rollout {
    let hub_manifest = snapshot.object.as_ref().and_then(|object| object.manifest.as_ref());
    let Some(hub_manifest) = hub_manifest.filter(|_| snapshot.kind.capabilities().revisions.is_some()) else {
        return Rollout::default();
    };
    let included = snapshot.members.iter().zip(&*manifests);
    let may_be_written = |member| matches!(snapshot.wanted_in(member), Wanted::Current | Wanted::Stable(_));
    let candidates = included.filter_map(|(member, wanted)| {
        Some((member, wanted.as_ref()?.as_ref().ok().filter(|_| may_be_written(member))))
    });
    let candidates = Vec::from_iter(candidates);

    let mut next = record.clone();
    turns::assign(hub_manifest, &candidates, &mut next);
    let may_be_under_way = record.previous_revision.is_some()
        && candidates.iter().any(|(member, _)| member.loading_for.is_some());
    next.previous_revision = (may_be_under_way || next.shares_budget)
        .then(|| previous::choose(snapshot, hub_manifest, record, &candidates))
        .flatten();
    let mut queued = turns::queued(record, &candidates);

    for (member, wanted) in snapshot.members.iter().zip(manifests) {
        let Some(Ok(own)) = wanted else { continue };
        let lacks_copy = member.copy == Observed::Absent && queued.contains(&*member.name);
        let stable = snapshot
            .staging
            .as_ref()
            .filter(|staging| staging.is_changed())
            .and_then(|own| own.stable.as_deref());
        if let (true, Some(object), Some(stable)) = (lacks_copy, &snapshot.object, stable) {
            queued.remove(&*member.name);
            *wanted = Some(MemberManifest::new(
                snapshot,
                object,
                (hub_manifest, Some(stable)),
                record,
                member,
                None,
            ));
        } else if lacks_copy && let Some(repair) = previous::manifest(snapshot, hub_manifest, record, member)
        {
            queued.remove(&*member.name);
            *wanted = Some(repair);
        } else {
            turns::limit(snapshot, record, &member.name, own);
        }
    }
    Rollout { queued, next: Some(next).filter(|next| next != record) }
}
