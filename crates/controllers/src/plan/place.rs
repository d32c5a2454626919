//! Turns the decision on a live object into its record, and has that stored on the hub.

use federate_api::{
    Failover, Mode, Names, Record, RecordError, Removal,
    keys::{MEMBERS_FINALIZER, ORPHAN_FINALIZER},
};

use super::{HubWrite, Notice, Plan, Snapshot, deliver, podless, remove, replicas};
use crate::{
    DefaultDeletion,
    model::HubObject,
    policy::{Decision, bound, overrides},
};

pub fn plan(snapshot: &Snapshot, object: &HubObject) -> Plan {
    let Some(decision) = &snapshot.decision else { return forget_tombstone(snapshot).unwrap_or_default() };
    let mut plan = Plan::default();
    if let Decision::Keep { why, .. } = decision {
        plan.notices.push(why.clone());
    }
    if let Some(Err(RecordError::Newer(_))) = object.record {
        return plan;
    }

    let mut record = outline(snapshot, object, decision);
    if object.manifest.is_none() && object.record.is_none() && record.policy.is_none() {
        // The default Namespace has no copies, and needs a record only to bound its contents.
        return plan;
    }
    let mut news = Vec::new();
    if let (Some(total), Mode::Divided | Mode::Duplicated) = (object.replicas, record.mode) {
        match replicas::spread(snapshot, object, total, &mut record, &mut plan) {
            Ok(moved) => news.extend(moved),
            Err(wait) => {
                plan.recheck_in(wait);
                return plan;
            }
        }
    } else {
        news.extend(podless::check(snapshot, object, &mut record));
    }

    let finalizers = finalizers(snapshot, object, &record);
    if object.record() != Some(&record) || object.finalizers != finalizers || object.approved.is_some() {
        if record.mode == Mode::None && record.members.is_none() {
            news.push(deliver::stays_on_hub());
        }
        return Plan { notices: news, ..HubWrite::Claim { finalizers, record: Box::new(record) }.into() };
    }
    match &object.manifest {
        Some(manifest) => forget_tombstone(snapshot)
            .unwrap_or_else(|| deliver::plan(snapshot, object, manifest, &record, plan)),
        None => plan,
    }
}

/// All of the record but what concerns replicas.
fn outline(snapshot: &Snapshot, object: &HubObject, decision: &Decision) -> Record {
    let old = object.record();
    let mut record = match decision {
        Decision::Follow { mode, members, policy } => Record {
            mode: *mode,
            policy: policy.as_ref().map(|policy| policy.id.clone()),
            members: members.clone(),
            manual: policy
                .as_ref()
                .and_then(|p| p.spec.failover)
                .map_or(object.is_stateful, |f| f == Failover::Manual),
            weighted: policy.as_ref().is_some_and(|policy| policy.has_preferences()),
            ..Record::default()
        },
        Decision::Keep { is_lost, held, .. } => {
            let kept = kept(snapshot, old, *is_lost);
            let failover = snapshot.policy().and_then(|policy| policy.spec.failover);
            let manual = failover.map_or(kept.manual || object.is_stateful, |f| f == Failover::Manual);
            Record { manual, held: held.clone(), ..kept }
        }
    };
    if let Some(policy) = snapshot.policy() {
        record.overridden = overrides::members(policy, &snapshot.key, object, &snapshot.rules, &record);
    }
    if record.mode != Mode::None && object.replicas.is_none() {
        record.mode = Mode::Duplicated;
    }
    record.manual &= record.mode == Mode::Divided;
    if record.mode == Mode::None && snapshot.key.is_namespace() {
        record.members = needed_by_contents(snapshot, old);
    }
    if let Some(old) = old.filter(|_| object.manifest.is_some()) {
        record.leaving = leaving(snapshot, old, &record);
        record.inherited = old.inherited.iter().filter(|name| record.includes(name)).cloned().collect();
    }
    if let Some(grave) = snapshot.tombstone.as_ref().filter(|grave| grave.spec.action == Removal::Delete) {
        for member in snapshot.members.iter().filter(|member| remove::is_owed(&grave.spec, member)) {
            if record.includes(&member.name) {
                record.inherited.insert(member.name.to_string());
            } else if record.mode != Mode::None {
                record.leaving.insert(member.name.to_string());
            }
        }
    }
    record
}

/// The last placement, or no member if there was none. It follows its Namespace out of a member only if it has
/// another: with nowhere to go it stays, and the Namespace waits.
fn kept(snapshot: &Snapshot, old: Option<&Record>, is_lost: bool) -> Record {
    let mut record =
        old.cloned().unwrap_or_else(|| Record { members: Some(Names::new()), ..Record::default() });
    record.lost_at = record.lost_at.or(Some(snapshot.now)).filter(|_| is_lost);
    let bound = bound(&snapshot.key, snapshot.namespace.as_deref());
    if let Some(bound) = bound.filter(|bound| bound.leaving.iter().any(|name| record.includes(name))) {
        let everyone = || snapshot.rules.sites.keys().cloned().collect();
        let remaining = &record.members.clone().unwrap_or_else(everyone) - &bound.leaving;
        if !remaining.is_empty() {
            record.members = Some(remaining);
        }
    }
    record
}

/// A Namespace that would stay on the hub still goes wherever a policy has placed something in it.
fn needed_by_contents(snapshot: &Snapshot, old: Option<&Record>) -> Option<Names> {
    let records = snapshot
        .neighbours
        .iter()
        .filter_map(|object| object.record())
        .filter(|record| record.policy.is_some());
    let records = records.chain(old.filter(|old| old.mode == Mode::None));
    Some(records.flat_map(|record| record.members.iter().flatten().cloned()).collect())
        .filter(|names: &Names| !names.is_empty())
}

/// Members that have left the recorded placement, until their copies are known to be gone.
fn leaving(snapshot: &Snapshot, old: &Record, new: &Record) -> Names {
    let leaving = snapshot.members.iter().filter(|member| {
        let has_just_left = new.mode != Mode::None && old.includes(&member.name);
        let is_still_there = || remove::step(member, Removal::Delete, &mut Vec::<Notice>::new()).is_some();
        !new.includes(&member.name)
            && (has_just_left || (old.leaving.contains(&*member.name) && is_still_there()))
    });
    leaving.filter(|_| new.mode != Mode::None).map(|member| member.name.to_string()).collect()
}

/// An object that is created again ends its predecessor's Tombstone. What still matters of it is in the record.
fn forget_tombstone(snapshot: &Snapshot) -> Option<Plan> {
    snapshot.tombstone.as_ref().map(|_| HubWrite::Tombstone(None).into())
}

fn finalizers(snapshot: &Snapshot, object: &HubObject, record: &Record) -> Vec<String> {
    let mut finalizers = object.finalizers.clone();
    let has_copies = object.manifest.is_some() && (record.mode != Mode::None || record.members.is_some());
    if !object.is_claimed() {
        if !has_copies {
            return finalizers;
        }
        finalizers.push(MEMBERS_FINALIZER.into());
    }
    // With `orphan`, an owned object would be orphaned when its owner is deleted with a cascade.
    match (
        snapshot.settings.default_deletion == DefaultDeletion::Orphan && !object.has_owners,
        object.orphans(),
    ) {
        (true, false) => finalizers.push(ORPHAN_FINALIZER.into()),
        (false, true) => finalizers.retain(|name| name != ORPHAN_FINALIZER),
        _ => {}
    }
    finalizers
}
