//! Makes a waiting member's missing copy from the revision that ran before the rollout, since the new one is unproven.

use std::sync::Arc;

use federate_api::{Key, Observed, Record};

use super::candidate::{Candidate, is_behind};
use crate::{
    model::{Manifest, StoredRevision},
    plan::{MemberView, Problem, Snapshot, member_manifest::MemberManifest},
};

/// The stored revisions that the snapshot's object owns.
fn revisions(snapshot: &Snapshot) -> impl Iterator<Item = &(Key, Arc<StoredRevision>)> {
    let uid = snapshot.object.as_ref().map(|object| &object.uid);
    snapshot.revisions.iter().filter(move |(_, stored)| stored.owner_uid.as_ref() == uid)
}

fn recorded<'a>(snapshot: &'a Snapshot, record: &Record) -> Option<&'a (Key, Arc<StoredRevision>)> {
    let name = record.previous_revision.as_deref()?;
    revisions(snapshot).find(|(key, _)| *key.name == *name)
}

/// The name of the previous revision's ReplicaSet. It is chosen when a rollout begins, and outlasts further edits.
pub fn choose(
    snapshot: &Snapshot,
    hub_manifest: &Manifest,
    record: &Record,
    candidates: &[Candidate<'_>],
) -> Option<String> {
    let is_running = |stored: &StoredRevision| {
        let waiting = candidates.iter().filter(|candidate| is_behind(candidate));
        let mut copies = waiting.filter_map(|(member, _)| member.copy.present());
        copies.any(|copy| copy.template == stored.template && copy.rollout.available > 0)
    };
    let running = || revisions(snapshot).filter(|(_, it)| is_running(it)).min_by_key(|(_, it)| it.number);
    // Overrides keep copies from matching any revision. The record is written before a new revision is stored.
    let newest = || {
        let newest = revisions(snapshot).max_by_key(|(_, stored)| stored.number);
        newest.filter(|(_, stored)| stored.template != hub_manifest.template)
    };
    recorded(snapshot, record).or_else(running).or_else(newest).map(|(key, _)| key.name.to_string())
}

/// The ReplicaSet whose template the plan needs as [`Snapshot::previous_template`], if it needs one.
pub fn revision_to_read(snapshot: &Snapshot) -> Option<&(Key, Arc<StoredRevision>)> {
    let record = snapshot.object.as_ref()?.record()?;
    let lacks_copy = |member: &MemberView| member.copy == Observed::Absent && record.includes(&member.name);
    recorded(snapshot, record).filter(|_| snapshot.members.iter().any(lacks_copy))
}

/// A member's manifest with the previous revision's template and today's overrides; `None` if the member must wait.
pub fn manifest(
    snapshot: &Snapshot,
    hub_manifest: &Manifest,
    record: &Record,
    member: &MemberView,
) -> Option<Result<MemberManifest, Problem>> {
    let (object, (_, stored)) = (snapshot.object.as_deref()?, recorded(snapshot, record)?);
    // The template has not changed, so it may be an override that is being rolled out.
    if stored.template == hub_manifest.template && record.overridden.contains(&*member.name) {
        return None;
    }
    let mut content = hub_manifest.content();
    *content.pointer_mut("/spec/template")? = snapshot.previous_template.clone()?;
    let previous = Arc::new(Manifest::from_rendered(snapshot.kind, content));
    Some(
        MemberManifest::new(snapshot, object, (&previous, None), record, member, None)
            .map(MemberManifest::unchecked),
    )
}
