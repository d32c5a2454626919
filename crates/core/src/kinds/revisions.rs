//! Keeps one ReplicaSet on the hub for each of a Deployment's revisions, and one ControllerRevision for each of a
//! StatefulSet's or DaemonSet's.
//!
//! `kubectl rollout history` and `undo` read these. Helm 3 calls a Deployment ready when its newest ReplicaSet lacks at
//! most `maxUnavailable` pods, which could hide one broken member. So that ReplicaSet shows no status until the rollout
//! is complete, which also saves a write for each pod.

use federate_api::Key;
use serde_json::Value;

use crate::{
    model::{HubObject, Revision},
    plan::{RevisionWrite, Snapshot, steps::KindSteps},
};

/// Deletes a revision that an orphaning delete left behind, or that belongs to an earlier Deployment of this name. The
/// garbage collector deletes all others.
pub fn clear(snapshot: &Snapshot) -> Option<RevisionWrite> {
    let current = snapshot.object.as_ref().map(|object| &object.uid);
    let (key, stored) = snapshot.revisions.iter().find(|(_, stored)| {
        stored.owner_uid.as_ref().is_none_or(|owner| current.is_some_and(|current| current != owner))
    })?;
    Some(RevisionWrite::Drop { key: key.clone(), uid: stored.uid.clone() })
}

/// The next write for a live workload. `is_complete` says whether its rollout is complete, if that is known.
pub fn next(snapshot: &Snapshot, object: &HubObject, is_complete: Option<bool>) -> Option<RevisionWrite> {
    // A ControllerRevision has no replicas or status, and its workload does not show its number.
    let is_deployment = Revision::stored_in(&snapshot.key).kind == "ReplicaSet";
    let (revision, replicas) = (object.revision()?, if is_deployment { object.replicas? } else { 0 });
    if snapshot.namespace.as_ref().is_some_and(|namespace| namespace.deleted_at.is_some()) {
        return None;
    }
    if let Some(write) = clear(snapshot) {
        return Some(write);
    }
    let current = revision.key(&snapshot.key);
    let (mut own, mut earlier): (Vec<_>, Vec<_>) =
        snapshot.revisions.iter().partition(|(key, _)| *key == current);
    earlier.sort_by_key(|(_, stored)| stored.number);
    let next_number = earlier.last().map_or(0, |(_, stored)| stored.number).saturating_add(1);

    // As in one cluster, edits to a paused Deployment make one revision, when it is resumed.
    let Some((key, stored)) = own.pop() else {
        return (!revision.is_paused).then_some(RevisionWrite::Store { number: next_number, over: None });
    };
    let number = stored.number.max(next_number);
    if (stored.number, stored.user_annotations, stored.replicas)
        != (number, revision.user_annotations, replicas)
    {
        return Some(RevisionWrite::Store { number, over: Some(stored.version) });
    }
    if is_deployment && revision.number != Some(number) {
        return Some(RevisionWrite::Number(number));
    }
    // Members that wait in a rollout still run the previous revision, so the limit spares it.
    let previous = object.record().and_then(|record| record.previous_revision.as_deref());
    let mut expired = earlier.iter().rev().skip(revision.limit).rev();
    if let Some((key, stored)) = expired.find(|(key, _)| Some(&*key.name) != previous) {
        return Some(RevisionWrite::Drop { key: key.clone(), uid: stored.uid.clone() });
    }
    let show = |key: &Key, version, (observed, ready)| RevisionWrite::Show {
        key: key.clone(),
        version,
        observed,
        ready,
    };
    for (key, stored) in earlier {
        if stored.replicas > 0 {
            return Some(RevisionWrite::Retire { key: key.clone(), version: stored.version });
        }
        if stored.shown_status != (0, 0) {
            return Some(show(key, stored.version, (0, 0)));
        }
    }
    let wanted = if is_complete.filter(|_| is_deployment)? { (stored.generation, replicas) } else { (0, 0) };
    (stored.shown_status != wanted).then(|| show(key, stored.version, wanted))
}

/// The steps of a kind whose revisions are ControllerRevisions.
pub struct History;

impl KindSteps for History {
    fn revise(&self, snapshot: &Snapshot, object: &HubObject, _: Option<&Value>) -> Option<RevisionWrite> {
        next(snapshot, object, None)
    }

    fn after_deletion(&self, snapshot: &Snapshot) -> Option<RevisionWrite> {
        clear(snapshot)
    }
}
