//! The parts of a hub status that all workloads share.

use federate_api::Mode;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    model::{Rollout, items, stamp},
    plan::{Part, Progress, State, name_some},
};

/// Replica counts on the scale of the hub's `spec.replicas`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub replicas: u32,
    pub updated: u32,
    pub ready: u32,
    pub available: u32,
}

impl Counts {
    /// Sums a divided workload, and takes a duplicated one's worst member. Offline members do not count.
    pub fn of(progress: &Progress<'_>) -> Self {
        let wanted = progress.object.replicas.unwrap_or(0);
        if progress.mode != Mode::Divided {
            let worst =
                |a: Self, b: Self| Self { replicas: a.replicas.max(b.replicas), ..a.zip(b, u32::min) };
            let parts = progress.online().map(|part| Self::in_member(part).rescaled(part.share, wanted));
            return parts.reduce(worst).unwrap_or_default();
        }
        let leaving = progress.available_in_leaving;
        let leaving = Self { replicas: leaving, updated: 0, ready: leaving, available: leaving };
        let sum = progress.online().map(Self::in_member).fold(leaving, |a, b| a.zip(b, u32::saturating_add));
        sum.zip(
            Self { replicas: i32::MAX as u32, updated: wanted, ready: wanted, available: wanted },
            u32::min,
        )
    }

    fn zip(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            replicas: combine(self.replicas, other.replicas),
            updated: combine(self.updated, other.updated),
            ready: combine(self.ready, other.ready),
            available: combine(self.available, other.available),
        }
    }

    /// Caps the good counts at what the member should run, so that one's excess cannot hide another's lack.
    /// Replicas that wait to be replaced still serve, but do not complete a rollout.
    fn in_member(part: &Part<'_>) -> Self {
        let Some(Rollout { replicas, updated, ready, available, .. }) = part.copy.map(|copy| &copy.rollout)
        else {
            return Self::default();
        };
        let serving = part.share.saturating_add(part.surplus).min(*replicas).min(*ready);
        Self {
            replicas: *replicas,
            updated: if has_seen(part) { part.share.min(*replicas).min(*updated) } else { 0 },
            ready: serving,
            available: serving.min(*available),
        }
    }

    /// From a member whose replicas an override has set, in proportion. A lack never rounds away.
    fn rescaled(self, share: u32, wanted: u32) -> Self {
        let scale = |count: u32, round_up: u32| match share {
            _ if share == wanted => count,
            0 => wanted,
            _ => ((u64::from(count) * u64::from(wanted) + u64::from(round_up)) / u64::from(share))
                .min(i32::MAX as u64) as u32,
        };
        Self {
            replicas: scale(self.replicas, share.saturating_sub(1)),
            ..self.zip(self, |count, _| scale(count, 0))
        }
    }
}

/// Whether the member's own controller has seen the hub's present revision.
pub fn has_seen(part: &Part<'_>) -> bool {
    part.state == State::InSync && part.copy.is_some_and(|copy| copy.rollout.seen)
}

/// A status in the making, which keeps the old one's timestamps where nothing changed.
pub struct Status<'a> {
    old: &'a Value,
    now: Timestamp,
    fields: Value,
    conditions: Vec<Value>,
}

impl<'a> Status<'a> {
    /// Starts with what every workload reports.
    pub fn new(progress: &Progress<'_>, counts: Counts, old: &'a Value) -> Self {
        let mut status = Self { old, now: progress.now, fields: json!({}), conditions: Vec::new() };
        status.number("replicas", counts.replicas);
        status.number("readyReplicas", counts.ready);
        status.number("availableReplicas", counts.available);
        if progress.online().all(has_seen) {
            status.fields["observedGeneration"] = progress.object.generation.into();
        } else if let Some(earlier) = old.get("observedGeneration") {
            status.fields["observedGeneration"] = earlier.clone();
        }
        status.propagation(progress);

        let failure = progress.online().find_map(|part| {
            Some((part.member, part.copy?.rollout.trouble.as_ref()?.replica_failure.as_ref()?))
        });
        if let Some((member, message)) = failure {
            status.condition("ReplicaFailure", "True", "FailedCreate", format!("{member}: {message}"));
        }
        status
    }

    fn propagation(&mut self, progress: &Progress<'_>) {
        let problem = progress.parts.iter().find_map(|part| match &part.state {
            State::Blocked(problem) => Some((problem.reason, problem.sentence(part.member))),
            _ => None,
        });
        match (progress.unplaced.clone().map(|notice| (notice.reason, notice.message)), problem) {
            (Some((reason, message)), _) | (None, Some((reason, message))) => {
                self.condition("Propagated", "False", reason, message);
            }
            _ => self.condition(
                "Propagated",
                "True",
                "InSync",
                "Every member that is online has this revision.",
            ),
        }
        let offline: Vec<_> = progress
            .parts
            .iter()
            .filter(|part| part.state == State::Offline)
            .map(|part| part.member)
            .collect();
        if !offline.is_empty() {
            let message = format!("Offline, and not counted: {}.", name_some(&offline));
            self.condition("MembersOffline", "True", "Offline", message);
        }
    }

    /// Whether any revision has been seen by every member.
    pub fn is_observed(&self) -> bool {
        self.fields.get("observedGeneration").is_some()
    }

    /// Sets a count. The API server omits zeros.
    pub fn number(&mut self, field: &str, value: u32) {
        if value > 0 {
            self.fields[field] = value.into();
        }
    }

    pub fn condition(&mut self, type_: &str, status: &str, reason: &str, message: impl Into<String>) {
        let message = message.into();
        let old =
            items(&self.old["conditions"]).iter().find(|old| old["type"] == type_ && old["status"] == status);
        let same = old.filter(|old| old["reason"] == reason && old["message"] == message);
        let time = |from: Option<&Value>, field: &str| {
            from.and_then(|old| old.get(field).cloned()).unwrap_or_else(|| stamp(self.now).into())
        };
        self.conditions.push(json!({
            "type": type_, "status": status, "reason": reason, "message": message,
            "lastTransitionTime": time(old, "lastTransitionTime"),
            "lastUpdateTime": time(same, "lastUpdateTime"),
        }));
    }

    pub fn finish(mut self) -> Value {
        self.conditions.sort_by_key(|condition| condition["type"].to_string());
        self.fields["conditions"] = self.conditions.into();
        self.fields
    }
}
