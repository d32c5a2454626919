//! Decides the next step for one object, of any kind.
//!
//! A [`Plan`] either writes to the hub or acts on members, never both. So whatever must outlive the process is
//! stored before a member is touched.
//!
//! A live object goes through `place`, which computes its placement record with the help of `application`,
//! `backends`, `schedule` and `volumes`. Once the record is stored, `deliver` chooses an action for each member, and `summary` computes what the
//! hub object should show. A deleted object goes through `deletion`. At fixed points on the way, the planner calls the
//! steps of the object's kind, which `steps` describes.

mod action;
mod annotation;
mod application;
mod backends;
mod copy_step;
pub(crate) mod deletion;
mod deliver;
mod dependencies;
mod member_manifest;
mod output;
mod place;
mod rollout;
pub(crate) mod schedule;
mod snapshot;
mod staging;
pub(crate) mod steps;
mod summary;
mod sync_member;
#[cfg(test)]
mod tests;
pub(crate) mod volumes;

pub use action::Action;
pub use annotation::first_annotated_reason;
use deletion::{finalizers, helm_hook, tombstone};
pub use output::{HubWrite, Plan, Report, RevisionWrite};
pub use rollout::revision_to_read;
pub use schedule::reasons::{Reason, explain};
pub use snapshot::{
    Activity, Attempt, Cordons, Dependencies, Gate, Inspection, MemberView, Outcome, Scaler, Snapshot,
};
pub use staging::{Staging, Undo, Wanted};
use steps::{KindSteps, Recipients};
pub use summary::{NOT_PLACED, warning_for_author, why_on_hub};
use sync_member::PlacedObject;

pub use crate::model::{
    event::{Event, MemberDetail, Problem, ProblemReason, name_some},
    progress::{MemberStatus, Progress, State},
};
use crate::policy::Decision;

/// Plans one object. With no hub object and no Tombstone there is no intent, and no member is touched.
pub(crate) fn plan(snapshot: &Snapshot, steps: &dyn KindSteps) -> Plan {
    if let Some(object) =
        snapshot.object.as_ref().filter(|object| object.is_paused != object.is_pause_acknowledged)
    {
        return HubWrite::Acknowledge(object.is_paused).into();
    }
    if snapshot.is_paused() {
        // A pause can delay a deletion for a long time. An install in the meantime must fail, or it would be lost.
        let terminating = snapshot
            .object
            .as_ref()
            .filter(|object| object.deleted_at.is_some() && object.has_our_finalizer());
        let report = terminating.and_then(|object| object.deletion_marks.applier).map(Report::Disown);
        return Plan { report, ..Plan::default() };
    }
    let mut plan = next_step(snapshot, steps);
    if plan.first.is_none() && plan.report.is_none() && finalizers::needs_tracking(snapshot) {
        plan.report = Some(Report::TrackOrphan);
    }
    for (_, action) in
        snapshot.members.iter().zip(&mut plan.actions).filter(|(member, _)| member.cluster_info.paused)
    {
        if matches!(
            action,
            Action::Apply { .. } | Action::Scale { .. } | Action::Remove { .. } | Action::Recall { .. }
        ) {
            *action = Action::NoOp;
        }
    }
    plan
}

fn next_step(snapshot: &Snapshot, steps: &dyn KindSteps) -> Plan {
    match (&snapshot.object, &snapshot.tombstone) {
        (Some(object), _) if object.deleted_at.is_none() => place::plan(snapshot, steps, object),
        (Some(object), _) if object.has_our_finalizer() => {
            deletion::hub_object::plan(snapshot, steps, object)
        }
        (_, Some(stored)) if stored.spec.awaits_uid.is_some() => {
            helm_hook::activate_tombstone(snapshot, &stored.spec)
        }
        (_, Some(stored)) if stored.spec.staged => deletion::staged::plan(snapshot, &stored.spec),
        (_, Some(stored)) => tombstone::plan(snapshot, &stored.spec),
        (_, None) => Plan { revision: steps.after_deletion(snapshot), ..Plan::default() },
    }
}

/// What members would be sent under the stored record, even if that record is about to change.
pub(crate) fn as_recorded(snapshot: &Snapshot, steps: &dyn KindSteps) -> Plan {
    let Some(object) = snapshot.object.as_deref().filter(|object| object.deleted_at.is_none()) else {
        let staged = snapshot.tombstone.as_ref().filter(|stored| stored.spec.staged);
        return staged.map_or_else(Plan::default, |stored| deletion::staged::plan(snapshot, &stored.spec));
    };
    let (Some(manifest), Some(record)) = (&object.manifest, object.record()) else { return Plan::default() };
    let mut plan = Plan::default();
    if let Some(Decision::Keep { why, .. }) = &snapshot.decision {
        plan.events.push(why.clone());
    }
    let placed = PlacedObject { snapshot, steps, object, record, revision: manifest.digest };
    deliver::sync_members(placed, manifest, &Recipients::All, plan).summarize()
}
