//! A Deployment's status on the hub. It reads as one cluster's status would, so that kubectl, Helm and Argo CD judge
//! the rollout correctly.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::Deployment;
use crate::{
    kinds::{
        HubStatus, pod_template,
        status::{PROPAGATED, Status},
        workload::{self, Counts, has_seen},
    },
    model::{Digest, MemberObject, ROLLOUT_COMPLETE, count, items, text, time},
    plan::{Progress, State, name_some},
};

impl HubStatus for Deployment {
    fn summarize(&self, live: &Value) -> Option<Value> {
        pod_template::summarize_claims(live)
    }

    fn aggregate(&self, progress: &Progress<'_>, old: &Value) -> Option<Value> {
        let spec = &progress.object.manifest.as_ref()?.content()["spec"];
        let wanted = progress.object.replicas?;
        let counts = Counts::of(progress);
        let mut status = workload::status(progress, counts, old);
        let mut stalled = stalled(progress, spec, &status);
        // A timeout for another reason must not be stored as a timeout of these turns.
        let untimed = UntimedTurns::of(progress).filter(|_| stalled.is_empty());
        if let Some(turns) = &untimed
            && turns.time_left(spec, old, progress.now) == Some(Duration::ZERO)
        {
            stalled.clone_from(&turns.members);
        }
        let note = untimed.map(|turns| turns.note).unwrap_or_default();
        if !stalled.is_empty() {
            // kubectl and Helm look for a failure only in a generation that has been observed.
            status.observe(progress.object.generation, true);
        }
        status.number("updatedReplicas", counts.updated);
        status.number("unavailableReplicas", wanted.saturating_sub(counts.available));

        // `kubectl wait` trusts a condition when there is no observedGeneration at all.
        let is_placed = status.is_observed() && progress.online().next().is_some();
        if is_placed && counts.available >= wanted.saturating_sub(max_unavailable(spec, wanted)) {
            status.condition(
                "Available",
                "True",
                "MinimumReplicasAvailable",
                "Enough replicas are available.",
            );
        } else {
            status.condition(
                "Available",
                "False",
                "MinimumReplicasUnavailable",
                "Too few replicas are available.",
            );
        }

        let done = Counts { replicas: wanted, updated: wanted, ready: wanted, available: wanted };
        let (verdict, reason, message) = if spec["paused"] == true {
            ("Unknown", "DeploymentPaused", "The rollout is paused.".to_owned())
        } else if !stalled.is_empty() {
            (
                "False",
                "ProgressDeadlineExceeded",
                format!("The rollout timed out in {}.{note}", name_some(&stalled)),
            )
        } else if let Some(failure) = &progress.release_failure {
            // kubectl and Argo CD know a failed rollout only by this reason.
            ("False", "ProgressDeadlineExceeded", failure.message.clone())
        } else if is_placed && counts == done && progress.online().all(has_seen) {
            ("True", ROLLOUT_COMPLETE, "The rollout is complete.".to_owned())
        } else {
            ("True", "ReplicaSetUpdated", format!("The rollout is not complete.{note}"))
        };
        status.condition("Progressing", verdict, reason, message);
        status.date_conditions();
        Some(status.finish())
    }
}

/// The members in which the rollout has timed out, or that have refused the write for as long as the deadline.
fn stalled<'a>(progress: &Progress<'a>, spec: &Value, status: &Status<'_>) -> Vec<&'a str> {
    let is_overdue = status
        .old_condition(PROPAGATED, "False")
        .and_then(|old| time(&old["lastUpdateTime"]))
        .is_some_and(|since| progress.now.duration_since(since).as_secs() > deadline_seconds(spec));
    let stalled = progress.online().filter(|member_status| match &member_status.state {
        State::Blocked(problem) => is_overdue && !problem.is_waiting(),
        _ => has_seen(member_status) && member_status.copy.is_some_and(MemberObject::is_stalled),
    });
    stalled.map(|member_status| member_status.member).collect()
}

fn deadline_seconds(spec: &Value) -> i64 {
    count(&spec["progressDeadlineSeconds"]).unwrap_or(600).into()
}

/// How long until the turns that `status` shows as under way time out. `None` if the hub is timing no turn.
pub fn expires_in(progress: &Progress<'_>, status: &Value) -> Option<Duration> {
    let turns = UntimedTurns::of(progress)?;
    let content = progress.object.manifest.as_ref()?.content();
    turns.time_left(&content["spec"], status, progress.now).filter(|left| !left.is_zero())
}

/// The unfinished turns to which the members' own controllers apply no deadline, so that the hub must.
///
/// A controller that returns to an earlier template and replaces all of its pods at once goes on saying that its rollout
/// is complete. It says the same when a pod is lost after a rollout, but that member holds no turn.
struct UntimedTurns<'a> {
    members: Vec<&'a str>,
    /// The end of the hub's `Progressing` message. It changes with the members, their templates and their pod counts, so
    /// the condition's `lastUpdateTime` is the time of the last progress.
    note: String,
}

impl<'a> UntimedTurns<'a> {
    /// `None` if there is no such turn.
    fn of(progress: &Progress<'a>) -> Option<Self> {
        let (mut members, mut templates) = (Vec::new(), Vec::new());
        let (mut ready, mut available) = (0u64, 0u64);
        for member_status in progress.online() {
            if let Some(copy) = member_status.copy
                && progress.record.max_unavailable.contains_key(member_status.member)
                && has_seen(member_status)
                && copy.rollout.is_reported_complete
                && !copy.is_rolled_out()
            {
                members.push(member_status.member);
                templates.push(copy.template.to_string());
                ready += u64::from(copy.rollout.ready);
                available += u64::from(copy.rollout.available);
            }
        }
        if members.is_empty() {
            return None;
        }
        // Overrides can give each member another template.
        let template = Digest::of(&Value::from(templates)).to_string();
        let names = name_some(&members);
        let note = format!(
            " Template {template:.10} waits for pods in {names}: {ready} ready, {available} available."
        );
        Some(Self { members, note })
    }

    /// The time until the deadline by a hub status, or zero once it has passed. `None` if that status does not show
    /// these turns as they are now.
    fn time_left(&self, spec: &Value, status: &Value, now: Timestamp) -> Option<Duration> {
        let condition = items(&status["conditions"]).iter().find(|condition| {
            condition["type"] == "Progressing" && text(&condition["message"]).ends_with(&self.note)
        })?;
        // Reporting the timeout resets `lastUpdateTime`, so the timeout stands until the note changes.
        if condition["status"] == "False" {
            return Some(Duration::ZERO);
        }
        let waited = now.duration_since(time(&condition["lastUpdateTime"])?).as_secs();
        // The stored time is rounded down, so one more second ensures that the whole deadline has passed.
        let left = deadline_seconds(spec) + 1 - waited;
        Some(Duration::from_secs(u64::try_from(left).unwrap_or(0)))
    }
}

/// `maxUnavailable` as the Deployment controller resolves it: rounded down, but 1 if no pod could be replaced
/// otherwise.
fn max_unavailable(spec: &Value, replicas: u32) -> u32 {
    let limits = &spec["strategy"]["rollingUpdate"];
    let hundredths = |limit: &Value| match limit.as_str().and_then(|text| text.strip_suffix('%')) {
        Some(percent) => percent.parse::<u64>().unwrap_or(0).saturating_mul(replicas.into()),
        None => u64::from(count(limit).unwrap_or(0)) * 100,
    };
    match (hundredths(&limits["maxUnavailable"]) / 100, hundredths(&limits["maxSurge"])) {
        _ if limits.is_null() => 0,
        (0, 0) => 1,
        (unavailable, _) => unavailable.try_into().unwrap_or(u32::MAX),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_percentage_is_rounded_down_and_any_other_text_is_none(percent in 0..=100u32, replicas: u32, other in "%?-?[0-9]{0,30}[a-z ]%?") {
            let of = |limit: &str| max_unavailable(&serde_json::json!({"strategy": {"rollingUpdate": {"maxUnavailable": limit, "maxSurge": 1}}}), replicas);
            prop_assert_eq!(u64::from(of(&format!("{percent}%"))), u64::from(replicas) * u64::from(percent) / 100);
            prop_assert_eq!(of(&other), 0);
        }
    }
}
