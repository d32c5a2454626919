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
        let parts = progress.online().map(Self::in_member);
        let sum = |a: u32, b: u32| a.saturating_add(b).min(i32::MAX as u32);
        let combine = |a: Self, b: Self| match progress.mode {
            Mode::Divided => Self {
                replicas: sum(a.replicas, b.replicas),
                updated: sum(a.updated, b.updated),
                ready: sum(a.ready, b.ready),
                available: sum(a.available, b.available),
            },
            Mode::Duplicated | Mode::None => Self {
                replicas: a.replicas.max(b.replicas),
                updated: a.updated.min(b.updated),
                ready: a.ready.min(b.ready),
                available: a.available.min(b.available),
            },
        };
        parts.reduce(combine).unwrap_or_default()
    }

    /// Caps the good counts at the member's share, so that one member's surplus cannot hide another's lack.
    fn in_member(part: &Part<'_>) -> Self {
        let Some(Rollout { replicas, updated, ready, available, .. }) = part.copy.map(|copy| &copy.rollout)
        else {
            return Self::default();
        };
        let cap = part.replicas.unwrap_or(0).min(*replicas);
        Self {
            replicas: *replicas,
            updated: if has_seen(part) { cap.min(*updated) } else { 0 },
            ready: cap.min(*ready),
            available: cap.min(*ready).min(*available),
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
