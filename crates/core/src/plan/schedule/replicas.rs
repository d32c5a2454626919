//! Spreads a workload's replicas, and stops a moved replica only after its replacement is available.
//!
//! A move changes the recorded split at once. The members that lose replicas keep them as a recorded surplus, which
//! shrinks only as the replacements become available. No timer ends a surplus.

use std::time::Duration;

use federate_api::{Counts, Drain, Mode, Observed, Record};

use super::{
    capacity, departed, handover, released,
    shares::{Shares, missing_replicas, sum},
    split::{self, Division},
};
use crate::{
    model::HubObject,
    plan::{Event, MemberView, Plan, Snapshot, name_some},
};

/// No trigger enqueues a workload when the last cached DNS answer expires, so it polls.
const ROUTED_RECHECK: Duration = Duration::from_secs(1);

/// Sets the record's split and surplus, and returns the Event that reports a move. The error is how long to wait
/// because too little is known.
pub fn spread(
    snapshot: &Snapshot,
    object: &HubObject,
    total: u32,
    record: &mut Record,
    plan: &mut Plan,
) -> Result<Option<Event>, Duration> {
    // If there are released copies, the old split is ignored: it did not count them, and it has started no pods.
    let old = placed(object).filter(|_| !released::has_any(snapshot));
    let members = &snapshot.members;
    let Division { before, unplaced, causes } = match (record.mode, old) {
        (Mode::Divided, _) => split::divide(snapshot, total, old, record, plan)?,
        (_, old) => {
            let whole = old.filter(|old| old.mode == record.mode);
            record.full =
                whole.and_then(|old| capacity::learn_from_replicas(snapshot, old, record, total, plan));
            let before =
                members.iter().map(|member| old.unwrap_or(record).share(&member.name, total)).collect();
            Division { before, unplaced: 0, causes: Vec::new() }
        }
    };
    let after = members.iter().map(|member| record.share(&member.name, total)).collect();
    let departed = departed::list(snapshot, old, record);
    let shares =
        Shares { before, after, unplaced, departed: departed.iter().map(|member| member.share).collect() };
    let pods = handover::plan(snapshot, total, old, &shares, &departed, record);
    let &Shares { ref before, ref after, unplaced, departed: ref given_up } =
        pods.as_ref().unwrap_or(&shares);
    let old_surplus = |member: &MemberView| old.map_or(0, |old| old.surplus_in(&member.name));

    let gained = sum(after.iter().zip(before).map(|(after, before)| after.saturating_sub(*before)));
    let old_surpluses = members.iter().map(old_surplus).chain(departed.iter().map(|member| member.surplus));
    let on_the_move = gained + sum(old_surpluses) + u64::from(unplaced);
    let mut to_keep = on_the_move.min(missing_replicas(members, after, record, total) + u64::from(unplaced));

    // Replicas that are or may be available are kept first. A forced drain keeps no others.
    record.surplus = Counts::new();
    for only_serving in [true, false] {
        for (index, member) in members.iter().enumerate() {
            let mut running = before[index].saturating_add(old_surplus(member));
            let is_forced_out = member.ready && member.cluster_info.drain == Some(Drain::Force);
            if (only_serving || is_forced_out) && (member.copy != Observed::Unsynced || !member.ready) {
                running = running.min(member.copy.present().map_or(0, |copy| copy.rollout.available));
            }
            let extra = running.saturating_sub(after[index]).saturating_sub(record.surplus_in(&member.name));
            let kept = extra.min(to_keep.try_into().unwrap_or(u32::MAX));
            if kept > 0 && record.concerns(&member.name) {
                *record.surplus.entry(member.name.to_string()).or_default() += kept;
                to_keep -= u64::from(kept);
            }
        }
    }
    for (member, given_up) in departed.iter().zip(given_up) {
        let kept = given_up.saturating_add(member.surplus).min(to_keep.try_into().unwrap_or(u32::MAX));
        record.surplus.extend((kept > 0).then(|| (member.name.to_owned(), kept)));
        to_keep -= u64::from(kept);
    }
    let Shares { before, after, .. } = &shares;
    // A member keeps its last pod until DNS no longer sends clients there. Scaling the workload to zero does not wait.
    for (index, member) in
        members.iter().enumerate().filter(|(index, member)| after[*index] == 0 && member.is_routed)
    {
        let has_pods = before[index] > 0 || old_surplus(member) > 0;
        if has_pods && total > 0 && member.ready && record.concerns(&member.name) {
            record.surplus.entry(member.name.to_string()).or_insert(1);
            plan.recheck_in(ROUTED_RECHECK);
        }
    }
    Ok(describe_move(members, before, after, &causes))
}

/// The object's record, if it places the object in any member.
pub fn placed(object: &HubObject) -> Option<&Record> {
    object
        .record()
        .filter(|old| old.mode != Mode::None && old.members.as_ref().is_none_or(|names| !names.is_empty()))
}

/// How many of `total` replicas the record's split gives to no member.
pub fn unassigned_replicas(record: &Record, total: u32) -> u32 {
    let assigned = record.split.values().fold(0u32, |sum, share| sum.saturating_add(*share));
    if record.mode == Mode::Divided { total.saturating_sub(assigned) } else { 0 }
}

/// The Event that reports a move, if some members lose replicas and others gain them. The slices are parallel.
pub fn describe_move(
    members: &[MemberView],
    before: &[u32],
    after: &[u32],
    causes: &[&str],
) -> Option<Event> {
    let (mut from, mut to) = (Vec::new(), Vec::new());
    for (((member, before), after), cause) in members.iter().zip(before).zip(after).zip(causes) {
        match after.abs_diff(*before) {
            0 => {}
            change if after > before => to.push(format!("{} (+{change})", member.name)),
            change => from.push(format!("{} (-{change}, {cause})", member.name)),
        }
    }
    let message = || format!("Replicas move from {} to {}.", name_some(&from), name_some(&to));
    (!from.is_empty() && !to.is_empty()).then(|| Event::normal("Moved", message()))
}
