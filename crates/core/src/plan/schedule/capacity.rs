//! Learns how many of a workload's replicas fit in each member, from pods that do not start: because they stay
//! unschedulable, because the member refuses them, or because it has no ready node.
//!
//! A finding is stored in the record, and is valid for a time that doubles with each failed retry. Without that,
//! replicas that fit nowhere would move from member to member for ever.

use std::{sync::Arc, time::Duration};

use federate_api::{Full, Mode, Record};
use jiff::Timestamp;

use super::{autoscale, suitability};
use crate::{
    model::Manifest,
    plan::{Action, MemberView, Plan, Snapshot, Wanted},
    policy::scheduling::is_replaceable,
};

/// How long findings are valid: with the default flags, 5 minutes at first and at most 80.
fn validity(snapshot: &Snapshot, tries: u32) -> Duration {
    snapshot.settings.unschedulable_after * (5 << tries.min(4))
}

/// How long until `time`; `None` once it has passed.
fn until(snapshot: &Snapshot, time: Timestamp) -> Option<Duration> {
    Duration::try_from(time.duration_since(snapshot.now)).ok().filter(|left| !left.is_zero())
}

/// The most replicas that fit in a member, if it is known to be full.
pub fn room(snapshot: &Snapshot, record: &Record, member: &str) -> Option<u32> {
    record.full.as_ref().filter(|full| until(snapshot, full.until).is_some())?.room.get(member).copied()
}

/// Whether something that began at `since` has lasted for long enough that pods move. If not, asks to be planned then.
pub fn has_lasted(snapshot: &Snapshot, since: Option<Timestamp>, plan: &mut Plan) -> bool {
    let due = since.and_then(|since| since.checked_add(snapshot.settings.unschedulable_after).ok());
    let left = due.and_then(|due| until(snapshot, due));
    left.into_iter().for_each(|left| plan.recheck_in(left));
    due.is_some() && left.is_none()
}

/// Whether a member has refused the object itself for long enough that its pods move.
pub fn is_refused(snapshot: &Snapshot, member: &MemberView) -> bool {
    member.activity.refused_for >= Some(snapshot.settings.unschedulable_after)
}

fn is_trying_release(snapshot: &Snapshot, member: &MemberView) -> bool {
    snapshot
        .staging
        .as_ref()
        .is_some_and(|staging| staging.is_changed() && staging.failure(&snapshot.key).is_none())
        && matches!(snapshot.wanted_in(member), Wanted::Current)
}

/// What one member shows now.
#[derive(Clone, Copy, Default)]
pub struct Finding {
    /// The pods that are known to run.
    pub ready: u32,
    /// How many fit, if the member has been asked for more.
    pub room: Option<u32>,
}

/// Whether pods that do not start in one member can move to another.
fn can_move(snapshot: &Snapshot, record: &Record) -> bool {
    let is_replaceable =
        || snapshot.object.as_ref().is_some_and(|object| is_replaceable(object, snapshot.policy()));
    match record.mode {
        Mode::Divided => !record.manual,
        _ => record.application.is_none() && is_replaceable(),
    }
}

/// Whether a member's nodes cannot hold the workload's present pods, and another's can. Ready pods of an earlier template
/// then say nothing of its room.
fn has_outgrown(snapshot: &Snapshot, record: &Record, member: &MemberView) -> bool {
    let fits = |own: &MemberView| suitability::standing(snapshot, own).misfit.is_none();
    let mut others = snapshot
        .members
        .iter()
        .filter(|other| record.includes(&other.name) && other.cluster_info.nodes.is_some());
    member.copy.present().is_some_and(|copy| !copy.is_rolled_out()) && !fits(member) && others.any(fits)
}

/// The findings in a workload's `old` record, updated from its copies. `record` is the one that is being made.
pub fn learn_from_replicas(
    snapshot: &Snapshot,
    old: &Record,
    record: &Record,
    total: u32,
    plan: &mut Plan,
) -> Option<Full> {
    if !can_move(snapshot, record) {
        return None;
    }
    let findings = Vec::from_iter(snapshot.members.iter().map(|member| {
        let (share, copy) = (old.share(&member.name, total), member.copy.present());
        let (replicas, ready) = copy.map_or((0, 0), |copy| (copy.replicas.unwrap_or(0), copy.rollout.ready));
        let unready_since = member.cluster_info.nodes.as_ref().and_then(|nodes| nodes.unready_since);
        if member.ready && share.max(replicas) > 0 && has_lasted(snapshot, unready_since, plan) {
            return Finding { ready: 0, room: (share > 0).then_some(0) };
        }
        let stuck = member.activity.inspection.filter(|found| found.replicas == replicas);
        let stuck = stuck.map_or(0, |found| found.unschedulable);
        if stuck > 0 && !is_trying_release(snapshot, member) && has_outgrown(snapshot, record, member) {
            return Finding { ready: 0, room: Some(0) };
        }
        let created =
            copy.filter(|copy| copy.rollout.seen && copy.rollout.replicas < replicas).and_then(|copy| {
                let since = copy.rollout.failure.as_ref()?.refused_since;
                has_lasted(snapshot, since, plan).then_some(copy.rollout.replicas)
            });
        let room = match created {
            // Moving the pods away would hide from a release that its version cannot start.
            _ if is_trying_release(snapshot, member) => None,
            _ if share > replicas && is_refused(snapshot, member) => Some(replicas),
            None if stuck == 0 || ready >= replicas => None,
            _ => Some(created.unwrap_or(replicas).saturating_sub(stuck).max(ready)),
        };
        Finding { ready, room }
    }));
    learn(snapshot, old.full.as_ref(), &findings, plan)
}

/// The `old` findings, updated with those of the snapshot's members.
pub fn learn(snapshot: &Snapshot, old: Option<&Full>, findings: &[Finding], plan: &mut Plan) -> Option<Full> {
    let later =
        |from: Timestamp, tries| from.checked_add(validity(snapshot, tries)).unwrap_or(Timestamp::MAX);
    // An expired finding is kept for the same time again, to recognise a retry that fails.
    let old = old.filter(|old| until(snapshot, later(old.until, old.tries)).is_some());
    // An expiry beyond the longest validity is forged. The factor of two allows for another controller's clock.
    let mut full =
        old.filter(|old| until(snapshot, old.until) <= Some(2 * validity(snapshot, u32::MAX))).cloned();
    for (member, &Finding { ready, room: found }) in snapshot.members.iter().zip(findings) {
        let is_valid = full.as_ref().is_some_and(|full| until(snapshot, full.until).is_some());
        let known = full.as_mut().filter(|_| is_valid).and_then(|full| full.room.get_mut(&*member.name));
        match (known, found) {
            (Some(known), found) if found.is_none_or(|found| found >= *known) => *known = (*known).max(ready),
            (_, Some(found)) => {
                let (mut room, tries) = match full {
                    Some(full) if is_valid => (full.room, full.tries),
                    expired => (Default::default(), expired.map_or(0, |full| full.tries.saturating_add(1))),
                };
                room.insert(member.name.to_string(), found);
                full = Some(Full { room, until: later(snapshot.now, tries), tries });
            }
            _ => {}
        }
    }
    let next = full
        .as_ref()
        .and_then(|full| until(snapshot, full.until).or(until(snapshot, later(full.until, full.tries))));
    next.into_iter().for_each(|delay| plan.recheck_in(delay));
    full
}

/// The action that counts a member's unschedulable pods, if it runs fewer than its share and the rest could move.
pub fn inspection(
    snapshot: &Snapshot,
    record: &Record,
    member: &MemberView,
    manifest: &Arc<Manifest>,
) -> Option<Action> {
    let copy = member.copy.present()?;
    let total = snapshot.object.as_ref()?.total()?;
    let wanted =
        Some(record.share(&member.name, total)).filter(|share| *share > 0 && can_move(snapshot, record))?;
    let is_short = copy.rollout.seen
        && (copy.rollout.ready < autoscale::handover_target(record, &member.name).unwrap_or(wanted)
            || has_outgrown(snapshot, record, member));
    let is_other = |other: &MemberView| {
        other.name != member.name && (record.mode != Mode::Divided || record.includes(&other.name))
    };
    (is_short && snapshot.members.iter().any(is_other)).then(|| Action::Inspect {
        manifest: manifest.clone(),
        replicas: copy.replicas.unwrap_or(0),
        min_age: snapshot.settings.unschedulable_after,
    })
}
