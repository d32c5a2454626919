//! Brings each member's copy in line with the recorded placement.

use std::sync::Arc;

use federate_api::{Names, Observed, Record, Removal};

use super::{
    Action, HubWrite, MemberStatus, MemberView, Plan, Problem, State, Wanted,
    deletion::remove,
    member_manifest::MemberManifest,
    rollout::{self, Rollout},
    steps::Recipients,
    summary,
    sync_member::PlacedObject,
};
use crate::model::Manifest;

/// The next step in every member, and the state in which each was found.
pub struct Delivery<'a> {
    placed: PlacedObject<'a>,
    plan: Plan,
    statuses: Vec<MemberStatus<'a>>,
    /// Available replicas in members that are leaving the placement.
    available_in_leaving: u32,
    /// What [`Record::inherited`] should now be.
    inherited: Names,
    /// See [`Rollout::next`].
    next: Option<Record>,
}

impl Delivery<'_> {
    /// The plan, with what the hub object should show.
    pub fn summarize(self) -> Plan {
        summary::add_to(self.plan, self.placed, &self.statuses, self.available_in_leaving)
    }
}

/// Completes `plan` for an object whose record is stored.
pub fn plan(placed: PlacedObject<'_>, manifest: &Arc<Manifest>, mut plan: Plan) -> Plan {
    let PlacedObject { snapshot, steps, object, record, .. } = placed;
    let recipients = match steps.recipients(snapshot, object, record, &mut plan) {
        Ok(recipients) => recipients,
        Err(hub_write) => return *hub_write,
    };
    let delivery = sync_members(placed, manifest, &recipients, plan);
    if delivery.inherited == record.inherited && delivery.next.is_none() {
        return delivery.summarize();
    }
    let record = Record { inherited: delivery.inherited, ..delivery.next.unwrap_or_else(|| record.clone()) };
    HubWrite::StoreRecord { finalizers: object.finalizers.clone(), record: Box::new(record) }.into()
}

/// Adds to `plan` an action for each member.
pub fn sync_members<'a>(
    placed: PlacedObject<'a>,
    manifest: &Arc<Manifest>,
    recipients: &Recipients<'_>,
    mut plan: Plan,
) -> Delivery<'a> {
    let PlacedObject { snapshot, steps, object, record, .. } = placed;
    let wanted = |member: &MemberView| {
        record.includes(&member.name).then(|| {
            let patch = steps.member_patch(snapshot, object, record, &member.name);
            let stable =
                if let Wanted::Stable(stable) = snapshot.wanted_in(member) { Some(stable) } else { None };
            MemberManifest::new(snapshot, object, (manifest, stable), record, member, patch)
        })
    };
    let mut manifests: Vec<_> = snapshot.members.iter().map(wanted).collect();
    let Rollout { mut queued, next } = rollout::plan(snapshot, record, &mut manifests);

    let (mut statuses, mut inherited) = (Vec::new(), record.inherited.clone());
    let mut available_in_leaving = 0u32;
    for (member, wanted) in snapshot.members.iter().zip(&manifests) {
        let action = if let Some(wanted) = wanted {
            let (mut action, mut member_status, is_settled) =
                placed.sync_member(member, wanted, queued.contains(&*member.name));
            if snapshot.staging.is_some() {
                plan.settled.extend(is_settled.then(|| member.name.to_string()));
                let waits = !matches!(snapshot.wanted_in(member), Wanted::Current)
                    && member_status.state != State::InSync;
                queued
                    .extend((waits || member_status.state == State::Queued).then(|| member.name.to_string()));
            }
            if let Recipients::Only { member: only, why } = *recipients
                && member.ready
                && only != Some(&member.name)
            {
                (action, member_status.state) = (Action::NoOp, State::Blocked(Problem::waiting(why)));
            }
            if let State::Blocked(problem) = &member_status.state {
                plan.events.extend(problem.event(&member.name).filter(|_| !steps.is_expected(problem)));
                plan.blocked.push((member.name.clone(), problem.clone()));
            }
            if is_rid_of_predecessor(placed, member, &member_status) {
                inherited.remove(&*member.name);
            }
            statuses.push(member_status);
            action
        } else if record.leaving.contains(&*member.name) {
            let surplus = record.surplus_in(&member.name);
            let available = member.copy.present().map_or(0, |copy| copy.rollout.available.min(surplus));
            available_in_leaving = available_in_leaving.saturating_add(available);
            placed.withdraw(member, &mut plan)
        } else {
            Action::NoOp
        };
        plan.actions.push(action);
    }
    plan.queued = queued;
    Delivery { placed, plan, statuses, available_in_leaving, inherited, next }
}

/// Whether a member no longer has the copy of an earlier object of this name, because that copy was updated or is gone.
fn is_rid_of_predecessor(
    placed: PlacedObject<'_>,
    member: &MemberView,
    member_status: &MemberStatus<'_>,
) -> bool {
    if placed.steps.reuses_earlier_copy(placed.object) {
        member_status.state == State::InSync || member.copy == Observed::Absent
    } else {
        remove::step(member, Removal::Delete, &mut Vec::new()).is_none()
    }
}
