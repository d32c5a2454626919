//! Has the members of a divided Deployment take turns, so that its `maxUnavailable` and `maxSurge` hold for the fleet.
//!
//! A member gets the new template together with its part of those limits, and keeps that part until all of its pods
//! are updated and available. Outside its turn a copy has the hub's own strategy.

use std::sync::Arc;

use federate_api::{Counts, Mode, Names, Observed, Record};
use serde_json::json;

use super::{
    budget::{Allowance, Limits, Usage, share_out},
    candidate::{Candidate, is_at_rest, is_behind},
};
use crate::{
    model::Manifest,
    plan::{Outcome, Snapshot, member_manifest::MemberManifest},
};

/// Replaces the turns in `record`.
pub fn assign(hub_manifest: &Manifest, candidates: &[Candidate<'_>], record: &mut Record) {
    let has_old_pods = |candidate @ (member, _): &Candidate<'_>| {
        let runs_pods = member.copy.present().is_some_and(|copy| copy.replicas != Some(0));
        member.is_writable() && runs_pods && is_behind(candidate) && replicas(record, candidate) > 0
    };
    let is_loading = candidates.iter().any(|(member, _)| member.loading_for.is_some());
    let is_needed = (record.shares_budget && is_loading) || candidates.iter().any(has_old_pods);

    let mut turns = None;
    if record.mode == Mode::Divided && candidates.len() > 1 && (is_needed || record.shares_budget) {
        let mut members = Vec::from_iter(candidates.iter().map(|candidate| usage(record, candidate)));
        let total = members.iter().fold(0u32, |sum, member| sum.saturating_add(member.replicas));
        let total = total.saturating_sub(online_surplus(record, candidates));
        turns = Limits::of(&hub_manifest.content()["spec"]["strategy"], total)
            .filter(|_| is_needed || members.iter().any(|member| member.held.is_some()))
            .map(|limits| {
                // With no surge, the missing pods of a member that refused the previous revision can leave no turn for
                // any other, so it tries the new one. With surge, it must not hold what the others can use.
                for (usage, candidate) in members.iter_mut().zip(candidates) {
                    usage.wants_more |=
                        limits.surge == Some(0) && usage.replicas > 0 && has_refused(candidate);
                }
                (limits, share_out(limits, &members))
            });
    }

    (record.max_unavailable, record.max_surge) = (Counts::new(), Counts::new());
    record.shares_budget = turns.is_some();
    let Some((limits, turns)) = turns else { return };
    for ((member, _), turn) in candidates.iter().zip(turns) {
        let Some(Allowance { unavailable, surge }) = turn else { continue };
        record.max_unavailable.insert(member.name.to_string(), unavailable);
        record.max_surge.extend(limits.surge.map(|_| (member.name.to_string(), surge)));
    }
}

/// Whether a member has no copy because its last write failed, or because it lacks a dependency.
fn has_refused((member, wanted): &Candidate<'_>) -> bool {
    let has_failed =
        member.activity.last.as_ref().is_some_and(|last| matches!(last.outcome, Outcome::Failed(_)));
    let is_blocked = has_failed || member.dependencies.problem.is_some();
    member.is_writable() && wanted.is_some() && member.copy == Observed::Absent && is_blocked
}

/// The replicas that have been moved and still run. They are not among the Deployment's own.
fn online_surplus(record: &Record, candidates: &[Candidate<'_>]) -> u32 {
    let online = candidates.iter().filter(|(member, _)| member.ready);
    online.fold(0, |sum, (member, _)| sum.saturating_add(record.surplus_in(&member.name)))
}

/// The pods that a member should run. Those that an offline member has had replaced do not count.
fn replicas(record: &Record, (member, wanted): &Candidate<'_>) -> u32 {
    let share = record.share(&member.name, 0);
    let planned = wanted.and_then(|wanted| wanted.replicas).unwrap_or(share);
    match member.copy.present() {
        _ if !member.ready => share,
        Some(copy) if copy.is_rescaled => copy.replicas.unwrap_or(planned),
        _ => planned,
    }
}

fn usage(record: &Record, candidate @ (member, wanted): &Candidate<'_>) -> Usage {
    let (name, replicas) = (&*member.name, replicas(record, candidate));
    let pods = member.copy.present().filter(|copy| !copy.terminating).map(|copy| &copy.rollout);
    let is_behind = is_behind(candidate);
    let could_start = wanted.is_some() && is_behind;
    let has_ended = replicas == 0 || (is_at_rest(member) && !could_start);
    let held = record.max_unavailable.get(name).filter(|_| !has_ended).map(|unavailable| Allowance {
        unavailable: *unavailable,
        surge: record.max_surge.get(name).copied().unwrap_or(0),
    });
    let is_replacing = held.is_some() && pods.is_some_and(|pods| pods.updated < pods.replicas);
    Usage {
        replicas,
        unavailable: replicas.saturating_sub(pods.map_or(0, |pods| pods.available)),
        extra: pods.map_or(0, |pods| pods.replicas.saturating_sub(replicas)),
        held,
        wants_more: member.is_writable() && pods.is_some() && replicas > 0 && (could_start || is_replacing),
        has_started: !is_behind,
    }
}

/// The members that must wait for their turn. A member with no replicas waits for the end, since failover may send it
/// some and the template is unproven. So does one with no copy, if the previous revision is known.
pub fn queued(record: &Record, candidates: &[Candidate<'_>]) -> Names {
    let waits = |candidate @ (member, _): &&Candidate<'_>| match member.copy {
        _ if !record.shares_budget || record.max_unavailable.contains_key(&*member.name) => false,
        Observed::Absent => record.previous_revision.is_some(),
        _ => is_behind(candidate),
    };
    candidates.iter().filter(waits).map(|(member, _)| member.name.to_string()).collect()
}

/// Puts a member's part of the limits into its manifest, if it is that member's turn.
pub fn limit(snapshot: &Snapshot, record: &Record, member: &str, wanted: &mut MemberManifest) {
    let Some(unavailable) = record.max_unavailable.get(member) else { return };
    let mut content = wanted.manifest.content();
    // An override may have chosen another strategy.
    let Some(limits) = content.pointer_mut("/spec/strategy/rollingUpdate") else { return };
    json_patch::merge(limits, &json!({"maxUnavailable": unavailable}));
    if let Some(surge) = record.max_surge.get(member) {
        json_patch::merge(limits, &json!({"maxSurge": surge}));
    }
    wanted.manifest = Arc::new(Manifest::from_rendered(snapshot.kind, content));
}
