//! The pod counts of a custom resource that has a scale subresource.

use serde_json::{Value, json};

use super::{
    health::{Level, Verdict},
    schema::Schema,
    summary::Summary,
};
use crate::{
    kinds::Scale,
    model::{Rollout, count},
    plan::Progress,
};

/// The subresource says nothing of readiness, but most kinds name their counts as a Deployment does.
const READY: [&str; 2] = ["readyReplicas", "availableReplicas"];

/// A copy's counts. A kind that counts no ready replicas has all of them ready while its status is good.
pub fn rollout(live: &Value, replicas: &Scale, schema: &Schema, has_subresource: bool) -> Rollout {
    let status = &live["status"];
    let verdict = Verdict::of(status, live["metadata"]["generation"].as_i64().filter(|_| has_subresource));
    let replicas = replicas.get(live).unwrap_or(0);
    // A count of 0 is usually omitted.
    let counts = READY.iter().filter_map(|name| count(&status[name]));
    let is_counted = READY.iter().any(|name| schema.declares(name));
    let ready = counts.min().unwrap_or(if is_counted || verdict.level != Level::Good { 0 } else { replicas });
    Rollout {
        seen: !verdict.is_outdated,
        replicas,
        updated: replicas,
        ready,
        available: ready,
        ..Rollout::default()
    }
}

/// Replaces the counts in one member's status by the fleet's: the subresource's, and every field named `…Replicas`.
pub fn sum(progress: &Progress<'_>, replicas: &Scale, status: &mut Value) {
    let copies = Vec::from_iter(progress.online().filter_map(|member| member.copy));
    let add = |sum: u32, count: u32| sum.saturating_add(count).min(i32::MAX as u32);
    let mut sums = std::collections::BTreeMap::<String, u32>::new();
    for summary in copies.iter().map(|copy| Summary::of(copy)) {
        for (name, value) in
            summary.status.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("Replicas"))
        {
            if let Some(own) = count(value) {
                sums.entry(name.clone()).and_modify(|sum| *sum = add(*sum, own)).or_insert(own);
            }
        }
    }
    let mut counts = json!({"status": sums});
    replicas.set(&mut counts, copies.iter().map(|copy| copy.rollout.replicas).fold(0, add).into());
    json_patch::merge(status, &counts["status"]);
}
