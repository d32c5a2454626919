//! Builds a policy's status: how many objects it selects, which changes are held, and which of its names no member has.

use federate_api::{PlacementStatus, ReleasePhase, ReleaseStatus, Sample};
use jiff::Timestamp;

use crate::{
    conditions::condition,
    policy::{Policy, RemovalGuard, Rules},
};

/// Keeps the status of a ClusterPlacement over many namespaces well within the size of an object.
const MAX_RELEASES: usize = 200;

/// The status that a policy should have; `None` for a policy that is made from annotations.
pub fn status(
    policy: &Policy,
    rules: &Rules,
    removal_guard: &RemovalGuard,
    mut releases: Vec<ReleaseStatus>,
    now: Timestamp,
) -> Option<PlacementStatus> {
    let stored = policy.stored.as_ref()?;
    let counts = removal_guard.match_counts.get(&stored.key).copied().unwrap_or_default();
    let chosen = rules.cluster_infos.iter().filter(|(name, cluster_info)| {
        cluster_info.labels.as_ref().is_some_and(|labels| policy.chooses(name, labels))
    });
    let members = chosen.count().try_into().unwrap_or(u32::MAX);
    let held = removal_guard.held().filter(|(_, pending)| pending.policy.as_ref() == Some(&stored.key));
    let held = Sample::of(held.map(|(key, pending)| pending.describe(key)));

    let unknown = rules.check_names(policy);
    let (reason, message) = match () {
        () if held.is_some() => ("Held", "changes wait for `federate approve`"),
        () if members == 0 => ("NoMembers", "it selects no member, so its objects keep their last placement"),
        () if counts.objects == 0 => ("NoObjects", "it selects no object"),
        () if counts.objects == counts.outranked => ("Outranked", "other policies win all of its objects"),
        () => ("Applied", "it places its objects"),
    };
    let old = stored.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let applied = condition(old, "Applied", reason == "Applied", reason, message, now);
    let known =
        unknown.map(|warning| condition(old, "MembersKnown", false, warning.reason, &warning.message, now));
    releases.sort_by_key(|release| (release.phase == ReleasePhase::Complete, release.namespace.clone()));
    releases.truncate(MAX_RELEASES);
    Some(PlacementStatus {
        releases,
        observed_generation: stored.generation,
        objects: counts.objects,
        outranked: counts.outranked,
        members,
        held,
        conditions: [applied].into_iter().chain(known).collect(),
    })
}
