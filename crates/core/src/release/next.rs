//! Chooses the next write to the stored state of one policy's releases in one namespace.

use std::collections::BTreeMap;

use federate_api::{Key, ReleaseChange, ReleasePhase as Phase, ReleaseSpec, ReleaseStatus};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::{Memory, Object, Observation, Verdict, waves::Stepper};
use crate::{model::Digest, plan::name_some};

/// How long edits must have stopped before they become a release, so that one `helm upgrade` is one release.
const QUIET: SignedDuration = SignedDuration::from_secs(3);

/// What to write.
pub enum Step {
    /// Nothing, for now.
    Wait,
    /// The Release.
    Record(Box<ReleaseSpec>),
    /// These objects' stable versions. `None` deletes one.
    Store(Vec<(Key, Option<Object>)>),
}

/// The next step for the stored release.
pub fn next(stored: &ReleaseSpec, seen: &Observation, memory: &mut Memory) -> Step {
    let mut release = ReleaseSpec { rollout: seen.rollout.clone(), ..stored.clone() };
    let is_as_released =
        |object: &Object| object.change(stored).is_some_and(|change| object.staging.is_version_of(change));
    memory.released.retain(|_, object| is_as_released(object));
    let released = seen.objects.iter().filter(|object| is_as_released(object));
    memory.released.extend(released.map(|object| (object.key.clone(), object.clone())));
    if release.completing {
        let writes =
            Vec::from_iter(seen.objects.iter().filter_map(|object| stabilize(object, stored, memory)));
        if !writes.is_empty() {
            return Step::Store(writes);
        }
        return Step::Record(finished(release, "Every member that is online has it.").into());
    }
    // An object that members already have as it is needs no release.
    let is_first_stable = |object: &&Object| {
        object.staging.stable.is_none() && object.change(stored).is_none() && object.is_everywhere
    };
    let first = Vec::from_iter(
        seen.objects.iter().filter(is_first_stable).map(|object| (object.key.clone(), Some(object.clone()))),
    );
    if !first.is_empty() {
        return Step::Store(first);
    }
    let changed = Vec::from_iter(seen.objects.iter().filter(|object| object.staging.is_changed()));
    let version =
        |object: &&Object| (object.entry(), object.staging.version.map(|version| version.to_string()));
    let edits = BTreeMap::from_iter(changed.iter().map(version));
    let is_recorded = edits.iter().eq(stored.changes.iter().map(|(entry, change)| (entry, &change.version)));
    if !seen.objects.iter().all(|object| object.is_known) {
        return Step::Wait;
    }
    if edits.is_empty() {
        if !is_recorded || release.report.phase != Phase::Complete {
            release = finished(release, "The hub's objects are those of the stable release.");
            release.report.waves.clear();
        }
    } else if is_recorded {
        memory.edits = None;
        for object in changed.iter().filter(|object| object.has_pods == Some(true)) {
            release.changes.entry(object.entry()).and_modify(|change| change.had_pods = true);
        }
        Stepper { seen, memory, release: &mut release }.step();
    } else {
        memory.edits.take_if(|(earlier, _)| *earlier != edits);
        let (_, since) = memory.edits.get_or_insert((edits, seen.now));
        if seen.now.duration_since(*since) < QUIET {
            (release.report.phase, release.report.soak_ends) = (Phase::Pending, None);
            release.report.message = "It begins once the edits have stopped.".into();
        } else {
            release = begin(&release, &changed, seen);
            // The first wave is reached in the same write, so that its members do not return to the stable release between.
            Stepper { seen, memory, release: &mut release }.step();
        }
    }
    if release == *stored { Step::Wait } else { Step::Record(release.into()) }
}

/// The write that makes a completed change stable. If the object has been edited since and the controller has restarted, the
/// version that members have is lost, and the older stable version must not be sent to them.
fn stabilize(object: &Object, release: &ReleaseSpec, memory: &Memory) -> Option<(Key, Option<Object>)> {
    let change = object.change(release)?;
    let stable = object.staging.stable.as_ref().map(|stable| stable.version.to_string());
    let released = memory.released.get(&object.key).filter(|_| change.version.is_some());
    (stable != change.version && (released.is_some() || stable.is_some()))
        .then(|| (object.key.clone(), released.cloned()))
}

fn finished(release: ReleaseSpec, message: &str) -> ReleaseSpec {
    let ReleaseSpec { policy, rollout, salt, report, .. } = release;
    let report = ReleaseStatus { phase: Phase::Complete, message: message.into(), soak_ends: None, ..report };
    ReleaseSpec { policy, rollout, salt, report, ..ReleaseSpec::default() }
}

/// A new release of these objects, which replaces the `last`.
fn begin(last: &ReleaseSpec, changed: &[&Object], seen: &Observation) -> ReleaseSpec {
    let change = |object: &&Object| {
        let is_new = object.staging.stable.is_none() && !object.has_copies;
        let earlier = object.change(last).and_then(|earlier| earlier.new_since.clone());
        let now = || jiff::Timestamp::from_second(seen.now.as_second()).ok().map(Time).filter(|_| is_new);
        let change = ReleaseChange {
            version: object.staging.version.map(|version| version.to_string()),
            new_since: earlier.or_else(now),
            restarts_users: object.staging.restarts_users,
            had_pods: object.has_pods == Some(true),
        };
        (object.entry(), change)
    };
    let changes = BTreeMap::from_iter(changed.iter().map(change));
    // What the last release has broken is no excuse for this one.
    let was_unwell = |object: &&Object| {
        let counts = |name: &String| {
            !last.reached.contains(name)
                && seen.members.iter().any(|member| member.name == *name && member.is_online)
        };
        let mut verdicts = object.verdicts.iter().filter(|(name, _)| counts(name));
        !object.staging.is_changed()
            && (last.excused.contains(&object.entry())
                || verdicts.any(|(_, verdict)| !matches!(verdict, Verdict::Healthy(_) | Verdict::Unknown)))
    };
    // The last ID is part of the new one, so that no approval or abort holds for a second attempt.
    let id = format!("{:.10}", Digest::of(&json!([last.salt, last.report.id, changes])).to_string());
    let objects = name_some(&Vec::from_iter(changed.iter().map(|object| object.name())));
    let mut release = finished(last.clone(), "");
    release.report = ReleaseStatus { id, objects, phase: Phase::Pending, ..release.report };
    ReleaseSpec {
        changes,
        supersedes: !last.reached.is_empty(),
        excused: seen.objects.iter().filter(was_unwell).map(Object::entry).collect(),
        ..release
    }
}
