//! Builds a hub status, with the conditions that every kind that runs pods reports.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    model::{items, stamp},
    plan::{Progress, State, name_some},
};

pub const PROPAGATED: &str = "Propagated";

/// A status under construction. It keeps the old status's timestamps where nothing changed.
pub struct Status<'a> {
    old: &'a Value,
    now: Timestamp,
    pub fields: Value,
    conditions: Vec<Value>,
}

impl<'a> Status<'a> {
    /// Starts a status with the conditions that say whether members have the object, and which are offline.
    pub fn new(progress: &Progress<'_>, old: &'a Value) -> Self {
        let mut status = Self { old, now: progress.now, fields: json!({}), conditions: Vec::new() };
        let in_state = |state: State| -> Vec<_> {
            progress
                .statuses
                .iter()
                .filter(|member_status| member_status.state == state)
                .map(|member_status| member_status.member)
                .collect()
        };
        let problem = progress.statuses.iter().find_map(|member_status| match &member_status.state {
            State::Blocked(problem) => {
                Some((problem.reason.as_str(), problem.sentence(member_status.member)))
            }
            _ => None,
        });
        let queued = Some(in_state(State::Queued)).filter(|names| !names.is_empty()).map(|names| {
            let until = if progress.is_in_release {
                "its release reaches them"
            } else {
                "the updated members are ready"
            };
            ("Staged", format!("This revision is held back from {} until {until}.", name_some(&names)))
        });
        // Helm 4 and Flux take this condition for a failure, in any kind.
        if let Some(failure) = &progress.release_failure {
            status.condition("Stalled", "True", failure.reason, &failure.message);
        }
        match progress
            .release_failure
            .clone()
            .or_else(|| progress.unplaced.clone())
            .map(|event| (event.reason, event.message))
            .or(problem)
            .or(queued)
        {
            Some((reason, message)) => status.condition(PROPAGATED, "False", reason, message),
            None => status.condition(
                PROPAGATED,
                "True",
                "InSync",
                "Every member that is online has this revision.",
            ),
        }
        let offline = in_state(State::Offline);
        if !offline.is_empty() {
            let message = format!("Offline, and not counted: {}.", name_some(&offline));
            status.condition("MembersOffline", "True", "Offline", message);
        }
        status
    }

    /// Sets `observedGeneration` to the hub's generation if members have seen it, and otherwise keeps the old value.
    pub fn observe(&mut self, generation: i64, is_seen: bool) {
        // kubectl and Helm look for a failure only in a generation that has been observed.
        let has_failed = self.conditions.iter().any(|condition| condition["type"] == "Stalled");
        self.fields["observedGeneration"] =
            if is_seen || has_failed { generation.into() } else { self.old["observedGeneration"].clone() };
    }

    /// Whether any revision has been seen by every member.
    pub fn is_observed(&self) -> bool {
        !self.fields["observedGeneration"].is_null()
    }

    /// Sets a count that the API server omits when it is zero.
    pub fn number(&mut self, field: &str, value: u32) {
        if value > 0 {
            self.fields[field] = value.min(i32::MAX as u32).into();
        }
    }

    /// Adds a condition with the fleet's totals, for a status whose counts are those of one member.
    pub fn totals(&mut self, members: impl Iterator<Item = (&'a str, u32, u32)>) {
        let (mut available, mut wanted, mut short) = (0u64, 0u64, Vec::new());
        for (member, has, should_have) in members {
            (available, wanted) = (available + u64::from(has), wanted + u64::from(should_have));
            short.extend((has < should_have).then_some(member));
        }
        let message = format!("{available} of {wanted} pods are available in the fleet");
        if short.is_empty() {
            self.condition("MembersReady", "True", "AllReady", format!("{message}."));
        } else {
            self.condition(
                "MembersReady",
                "False",
                "SomeShort",
                format!("{message}; short: {}.", name_some(&short)),
            );
        }
    }

    pub fn condition(&mut self, type_: &str, status: &str, reason: &str, message: impl Into<String>) {
        let since = self.old_condition(type_, status).and_then(|old| old.get("lastTransitionTime").cloned());
        self.conditions.push(json!({
            "type": type_, "status": status, "reason": reason, "message": message.into(),
            "lastTransitionTime": since.unwrap_or_else(|| stamp(self.now).into()),
        }));
    }

    pub fn old_condition(&self, type_: &str, status: &str) -> Option<&'a Value> {
        items(&self.old["conditions"]).iter().find(|old| old["type"] == type_ && old["status"] == status)
    }

    /// Adds `lastUpdateTime`, which only a Deployment's conditions have, to the conditions so far.
    pub fn date_conditions(&mut self) {
        for condition in &mut self.conditions {
            let is_same =
                |old: &&Value| ["type", "status", "reason", "message"].iter().all(|f| old[f] == condition[f]);
            let earlier =
                items(&self.old["conditions"]).iter().find(is_same).and_then(|old| old.get("lastUpdateTime"));
            condition["lastUpdateTime"] = earlier.cloned().unwrap_or_else(|| stamp(self.now).into());
        }
    }

    pub fn finish(mut self) -> Value {
        self.conditions.sort_by_key(|condition| condition["type"].to_string());
        self.fields["conditions"] = self.conditions.into();
        self.fields
    }
}
