//! Shares an autoscaler's `maxReplicas` among members by what they use.
//!
//! The parts start in proportion to the workload's split. They change only when a member is held back by its part, or
//! when a quota leaves the fleet less than the maximum. So an autoscaler with room to spare causes no write.

use federate_api::{Counts, Mode, Observed, Record};
use federate_planner::Preference;

use super::{
    autoscale::divide_bounds,
    division::{self, cluster},
};
use crate::{
    model::{AutoscalerBounds, MemberObject, count, items},
    plan::{Plan, Snapshot},
};

/// The field of a copy's summary that has its `maxReplicas`.
pub const SUMMARY_MAX: &str = "max";

/// What one member's autoscaler reports.
#[derive(Default)]
struct Report {
    max: Option<u32>,
    used: u32,
    desired: u32,
    /// It asked for more than its maximum when it last ran.
    is_limited: bool,
}

impl Report {
    fn of(copy: &MemberObject) -> Self {
        let summary = copy.summary();
        let number = |field: &str| count(&summary["fields"][field]).unwrap_or(0);
        Self {
            max: count(&summary[SUMMARY_MAX]),
            used: number("currentReplicas").max(number("desiredReplicas")),
            desired: number("desiredReplicas"),
            is_limited: items(&summary["conditions"]).iter().any(|condition| {
                condition["type"] == "ScalingLimited"
                    && condition["status"] == "True"
                    && condition["reason"] == "TooManyReplicas"
            }),
        }
    }
}

fn sum(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}

/// See [`Record::max_replicas`]. `old` is what the autoscaler's last record has.
pub fn share(
    snapshot: &Snapshot,
    bounds: &AutoscalerBounds,
    record: &Record,
    old: &Counts,
    plan: &mut Plan,
) -> Counts {
    let workload = snapshot.neighbours.first().and_then(|workload| workload.record());
    // While pods move, the handover sets the bounds.
    let Some(workload) = workload.filter(|own| {
        own.mode == Mode::Divided && own.handover.as_ref().is_none_or(|handover| handover.pods.is_none())
    }) else {
        return Counts::new();
    };
    let even = divide_bounds(snapshot, bounds, workload, |name| record.includes(name));
    let is_valid = old.keys().eq(even.keys())
        && old.values().zip(even.values()).all(|(part, (min, _))| part >= min.max(&1))
        && sum(old.values().copied()) <= bounds.max;
    let old = if is_valid { old.clone() } else { Counts::new() };
    let mut hosts = Vec::new();
    for (name, (min, max)) in &even {
        let member = snapshot.members.iter().find(|member| *member.name == **name);
        let report = match member.map(|member| &member.copy) {
            Some(Observed::Present(copy)) => Report::of(copy),
            Some(Observed::Absent) => Report::default(),
            // The member may be using all of its part.
            _ => return old,
        };
        hosts.push((*name, (*min).max(1), old.get(*name).copied().unwrap_or(*max), report));
    }

    let used = sum(hosts.iter().map(|(_, min, _, report)| report.used.max(*min)));
    let total = snapshot.allowed_pods(bounds.max, used, plan).max(sum(hosts.iter().map(|(_, min, ..)| *min)));
    snapshot.recheck_for_quota(plan);
    // An autoscaler that has been given more needs one of its periods to show how much of that it takes.
    let have_reacted = hosts.iter().all(|(_, _, part, report)| {
        report.max == Some(*part) && !(report.is_limited && report.desired < *part)
    });
    let is_any_limited = hosts.iter().any(|(.., report)| report.is_limited);
    if sum(hosts.iter().map(|(_, _, part, _)| *part)) == total && !(have_reacted && is_any_limited) {
        return old;
    }

    let preference = |name: &str, min, max| Preference { weight: workload.share(name, 0), min, max };
    let demands = Vec::from_iter(hosts.iter().map(|(name, min, part, report)| {
        // This is as far as an autoscaler's default behaviour goes in one step.
        let demand = if report.is_limited { part.saturating_mul(2).max(4) } else { report.used };
        cluster(name, preference(name, *min, Some(demand.max(*min))), 0)
    }));
    let needed = division::divide(snapshot, total, &demands, true);
    let with_spare = hosts
        .iter()
        .zip(needed)
        .map(|((name, min, ..), needed)| cluster(name, preference(name, *min, None), needed));
    let parts = division::divide(snapshot, total, &Vec::from_iter(with_spare), false);
    if old.is_empty() && parts.iter().eq(even.values().map(|(_, max)| max)) {
        return old;
    }
    hosts.iter().map(|(name, ..)| (*name).to_owned()).zip(parts).collect()
}

/// The `maxReplicas` to give a member now; `None` if the record has no part for it. A part grows only by what the other
/// members' copies have given up, so the copies never allow more than the fleet's maximum.
pub fn in_member(snapshot: &Snapshot, record: &Record, member: &str) -> Option<u32> {
    let part = *record.max_replicas.get(member)?;
    let held = |name: &str| {
        let copy = snapshot.members.iter().find(|member| *member.name == *name)?.last_known.as_deref()?;
        Report::of(copy).max
    };
    let others = record.max_replicas.iter().filter(|(name, _)| *name != member);
    let excess = sum(others.map(|(name, part)| held(name).unwrap_or(0).saturating_sub(*part)));
    Some(part.saturating_sub(excess).max(held(member).unwrap_or(0).min(part)))
}
