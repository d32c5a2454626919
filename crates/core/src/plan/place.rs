//! Turns the policy's decision on a live object into a placement record, and stores the record before any member is
//! written to.

use std::time::Duration;

use federate_api::{Counts, Failover, Mode, Names, Record, RecordError, Removal};

use super::{
    Event, HubWrite, Plan, Snapshot, application, backends,
    deletion::{finalizers, helm_hook, remove, tombstone},
    deliver, rollout,
    schedule::{autoscale, reasons, replicas, suitability},
    steps::{KindSteps, Placing},
    summary,
    sync_member::PlacedObject,
    volumes,
};
use crate::{
    model::HubObject,
    policy::{Basis, Decision, bound, overrides},
};

/// Plans a hub object that is not being deleted.
pub fn plan(snapshot: &Snapshot, steps: &dyn KindSteps, object: &HubObject) -> Plan {
    let Some(decision) = &snapshot.decision else {
        // Creating an object again cancels the Tombstone of the earlier one, even if the new object stays on the hub.
        let stays = object.manifest.is_none()
            || snapshot.namespace.as_ref().is_some_and(|namespace| namespace.hub_only);
        let is_cancelled = stays && snapshot.tombstone.is_some() && !tombstone::belongs_to(snapshot, object);
        if is_cancelled {
            return HubWrite::Tombstone(None).into();
        }
        return Plan { events: Vec::from_iter(summary::kept_event(snapshot, object)), ..Plan::default() };
    };
    let mut plan = Plan::default();
    if let Decision::Keep { why, .. } = decision {
        plan.events.push(why.clone());
    }
    if let Some(Err(RecordError::Newer(_))) = object.record {
        return plan;
    }

    let mut record = base_record(snapshot, object, decision);
    if object.manifest.is_none() && object.record.is_none() && record.policy.is_none() {
        // The Namespace `default` has no copies, and needs a record only if a policy limits where its contents go.
        return plan;
    }
    let mut events_on_store = match complete_record(snapshot, steps, object, &mut record, &mut plan) {
        Ok(event) => Vec::from_iter(event),
        Err(wait) => {
            plan.recheck_in(wait);
            return plan;
        }
    };

    let finalizers = finalizers::wanted(snapshot, object, &record);
    if object.record() != Some(&record) || object.finalizers != finalizers || object.approved.is_some() {
        events_on_store.extend(application::announcement(snapshot, object, &record));
        if record.mode == Mode::None && record.members.is_none() {
            events_on_store.push(summary::not_placed_event(snapshot));
        }
        return Plan {
            events: events_on_store,
            ..HubWrite::StoreRecord { finalizers, record: Box::new(record) }.into()
        };
    }
    let Some(manifest) = &object.manifest else { return plan };
    if let Some(write) = tombstone::replace(snapshot, helm_hook::tombstone_for(snapshot, object, &record)) {
        return write;
    }
    deliver::plan(
        PlacedObject { snapshot, steps, object, record: &record, revision: manifest.digest },
        manifest,
        plan,
    )
}

/// Completes a record from [`base_record`] with what depends on the object's kind, volumes and copies. Returns an Event to
/// post when the record is stored. The error is how long to wait because too little is known.
fn complete_record(
    snapshot: &Snapshot,
    steps: &dyn KindSteps,
    object: &HubObject,
    record: &mut Record,
    plan: &mut Plan,
) -> Result<Option<Event>, Duration> {
    let pending = pending_deletions_of_predecessor(snapshot, object);
    suitability::await_nodes(snapshot, object, replicas::placed(object), record)?;
    application::place(snapshot, object, record, plan)?;
    volumes::user::place(snapshot, record, plan)?;
    let mut event = steps.place(Placing { snapshot, object, pending_deletions: &pending }, record, plan)?;
    backends::place(snapshot, object, record);
    if let Some(policy) = snapshot.policy() {
        record.overridden = overrides::members(policy, &snapshot.key, object, &snapshot.rules, record);
    }
    if let Some(old) = object.record().filter(|_| object.manifest.is_some() && !snapshot.kind.is_permanent())
    {
        record.leaving = leaving(snapshot, old, record);
        let stale = steps.stale_copies(object, old);
        let earlier = old.inherited.iter().chain(&stale).chain(&record.inherited);
        record.inherited = earlier.filter(|name| record.includes(name)).cloned().collect();
    }
    for member in pending {
        if record.includes(&member) {
            record.inherited.insert(member);
        } else if record.mode != Mode::None {
            record.leaving.insert(member);
        }
    }
    // A custom resource that is not divided keeps its replicas to itself, once any that it gave up have been replaced.
    let was_divided = object.record().is_some_and(|old| !old.split.is_empty() || !old.surplus.is_empty());
    let has_replicas = snapshot.kind.is_workload()
        || (object.is_custom_workload() && (record.mode == Mode::Divided || was_divided));
    if let Some(total) =
        autoscale::total(snapshot, object, record).filter(|_| has_replicas && record.mode != Mode::None)
    {
        event = replicas::spread(snapshot, object, total, record, plan)?;
        application::keep_pods_for_callers(snapshot, object, record);
        record.standby = suitability::standby(snapshot, object, record);
        plan.events.extend(suitability::unmet_spread(snapshot, record));
    }
    plan.events.extend(suitability::kept_from_nodes(snapshot, object, record));
    plan.events.extend(reasons::not_applicable(snapshot, object, record));
    Ok(event)
}

/// Members that have yet to delete the copy of an earlier object of this name.
fn pending_deletions_of_predecessor(snapshot: &Snapshot, object: &HubObject) -> Names {
    let stored = snapshot
        .tombstone
        .as_ref()
        .filter(|stored| stored.spec.action == Removal::Delete && !tombstone::belongs_to(snapshot, object));
    let pending = snapshot
        .members
        .iter()
        .filter(|member| stored.is_some_and(|stored| tombstone::is_pending_in(&stored.spec, member)));
    pending.map(|member| member.name.to_string()).collect()
}

/// A record with only what the decision determines: the mode, the members and the policy's settings.
fn base_record(snapshot: &Snapshot, object: &HubObject, decision: &Decision) -> Record {
    let (old, policy) = (object.record(), snapshot.policy());
    let is_manual_by_default = object.defaults_to_manual_failover();
    let manual = policy.and_then(|policy| policy.spec.failover).map(|failover| failover == Failover::Manual);
    let mut record = match decision {
        Decision::Follow { mode, members, basis, .. } => Record {
            mode: *mode,
            follows: if let Basis::Dependency { most } = basis { Some(*most) } else { None },
            policy: policy.map(|policy| policy.id.clone()),
            members: members.clone(),
            manual: manual.unwrap_or(is_manual_by_default),
            weighted: policy.is_some_and(|policy| policy.has_preferences()),
            ..Record::default()
        },
        Decision::Keep { is_lost, held, .. } => {
            let last_placement = last_placement(snapshot, old, *is_lost);
            Record {
                manual: manual.unwrap_or(last_placement.manual || is_manual_by_default),
                held: held.clone(),
                // Only the placement is kept. The other fields are computed again for the kinds that use them, so that
                // a forged value has no effect on other kinds.
                mode: last_placement.mode,
                policy: last_placement.policy,
                members: last_placement.members,
                split: if object.distribution.has_split() { last_placement.split } else { Counts::new() },
                overridden: last_placement.overridden,
                weighted: last_placement.weighted,
                follows: last_placement.follows,
                lost_at: last_placement.lost_at,
                leaving: last_placement.leaving,
                inherited: last_placement.inherited,
                ..Record::default()
            }
        }
    };
    if record.mode != Mode::None && !object.distribution.can_divide() {
        record.mode = Mode::Duplicated;
    }
    record.manual &= record.mode == Mode::Divided && object.total().is_some();
    record.restarted_for = match snapshot.staging.as_ref().and_then(|staging| staging.stable.as_ref()) {
        Some(stable) => stable.spec.restart.clone(),
        None => old.filter(|_| object.revision().is_some()).and_then(|old| old.restarted_for.clone()),
    };
    if let Some(old) = old.filter(|_| snapshot.kind.capabilities().revisions.is_some()) {
        rollout::carry_over(old, &mut record);
    }
    record
}

/// The last placement, or an empty one if there was none. The object follows its Namespace out of a member only if it
/// has another member. Otherwise it stays, and the Namespace waits.
fn last_placement(snapshot: &Snapshot, old: Option<&Record>, is_lost: bool) -> Record {
    let mut record =
        old.cloned().unwrap_or_else(|| Record { members: Some(Names::new()), ..Record::default() });
    record.lost_at = record.lost_at.or(Some(snapshot.now)).filter(|_| is_lost);
    let bound = bound(&snapshot.key, snapshot.namespace.as_deref());
    if let Some(bound) = bound.filter(|bound| bound.leaving.iter().any(|name| record.includes(name))) {
        let everyone = || snapshot.rules.cluster_infos.keys().cloned().collect();
        let remaining = &record.members.clone().unwrap_or_else(everyone) - &bound.leaving;
        if !remaining.is_empty() {
            record.members = Some(remaining);
        }
    }
    record
}

/// Members that have left the recorded placement, until their copies are known to be gone.
fn leaving(snapshot: &Snapshot, old: &Record, new: &Record) -> Names {
    let leaving = snapshot.members.iter().filter(|member| {
        let has_just_left = new.mode != Mode::None && old.includes(&member.name);
        let is_still_there = || remove::step(member, Removal::Delete, &mut Vec::<Event>::new()).is_some();
        !new.includes(&member.name)
            && (has_just_left || (old.leaving.contains(&*member.name) && is_still_there()))
    });
    leaving.filter(|_| new.mode != Mode::None).map(|member| member.name.to_string()).collect()
}
