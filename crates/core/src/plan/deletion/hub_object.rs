//! Carries out the deletion of a hub object that our finalizer holds.

use std::time::Duration;

use federate_api::{Removal, TombstoneSpec, keys::MEMBERS_FINALIZER};

use super::{remove::step, staged, tombstone::for_members};
use crate::{
    model::{HubObject, deletion::Applier},
    plan::{
        Action, Event, HubWrite, MemberView, Plan, Report, Snapshot, annotation, name_some, steps::KindSteps,
    },
};

/// Removes the copies in the members that can be written to, stores a Tombstone for the other members, and then removes
/// our finalizer.
pub fn plan(snapshot: &Snapshot, steps: &dyn KindSteps, object: &HubObject) -> Plan {
    if !steps.may_remove_copies(object) {
        return Plan::default();
    }
    let removal = intent(snapshot, object);
    if let Some(staged) = staged::tombstone(snapshot, steps, object).filter(|_| removal == Removal::Delete) {
        return finish(snapshot, object, Some(staged));
    }
    let mut plan = Plan::default();
    let mut waiting = Vec::new();
    for member in &snapshot.members {
        let step = if member.is_writable() && may_have_copy(object, member) {
            step(member, removal, &mut plan.events)
        } else {
            None
        };
        waiting.extend(step.as_ref().map(|_| &*member.name));
        plan.actions.push(step.unwrap_or(Action::NoOp));
    }
    if !waiting.is_empty() {
        let waited = object.deleted_at.map(|at| snapshot.now.duration_since(at)).unwrap_or_default();
        let is_late = waited.unsigned_abs() > steps.deletion_timeout();
        if is_late {
            plan.events
                .push(Event::warning("Deleting", format!("The deletion waits for {}.", name_some(&waiting))));
        }
        if !plan.events.is_empty() {
            plan.report = annotation::report(snapshot.kind, object, &plan, None);
        }
        // Helm does not wait for a deletion, so its next install is stopped at once. kubectl waits unless it is
        // interrupted.
        let applier = object.deletion_marks.applier.filter(|applier| is_late || *applier == Applier::Helm);
        plan.report = applier.map(Report::Disown).or(plan.report);
        plan.recheck = Some(steps.deletion_timeout() + Duration::from_secs(1));
        return plan;
    }

    finish(snapshot, object, tombstone(snapshot, object, removal))
}

/// Stores the Tombstone that is wanted, and then removes our finalizer.
fn finish(snapshot: &Snapshot, object: &HubObject, wanted: Option<TombstoneSpec>) -> Plan {
    let scope =
        |spec: &TombstoneSpec| (spec.action, spec.members.clone(), spec.awaits_uid.clone(), spec.staged);
    if wanted.as_ref().map(scope) != snapshot.tombstone.as_ref().map(|stored| scope(&stored.spec)) {
        return HubWrite::Tombstone(wanted).into();
    }
    // `orphan` stays: it also makes the hub's garbage collector detach the object's dependents on the hub.
    let others = object.finalizers.iter().filter(|name| *name != MEMBERS_FINALIZER);
    HubWrite::Finalize { finalizers: others.cloned().collect() }.into()
}

/// Whether the user asked to delete the copies or to release them. A missing `orphan` proves a cascade only if the
/// finalizer was guarded, because the garbage collector removes it too.
fn intent(snapshot: &Snapshot, object: &HubObject) -> Removal {
    let guarded = match snapshot.kind.properties().is_guarded {
        true => snapshot.guarded_since.is_some_and(|since| Some(since) < object.deleted_at),
        false => object.deletion_marks.remembers_orphan,
    };
    if guarded && !object.orphans() && snapshot.may_cascade { Removal::Delete } else { Removal::Release }
}

/// Whether a member may have a copy. A member that never had one does not delay the deletion.
fn may_have_copy(object: &HubObject, member: &MemberView) -> bool {
    member.last_known.is_some() || object.record().is_none_or(|record| record.concerns(&member.name))
}

/// The Tombstone for the members that are offline or paused; `None` if there are none.
fn tombstone(snapshot: &Snapshot, object: &HubObject, action: Removal) -> Option<TombstoneSpec> {
    let offline =
        snapshot.members.iter().filter(|member| !member.is_writable() && may_have_copy(object, member));
    Some(for_members(snapshot, action, offline)).filter(|spec| !spec.members.is_empty())
}
