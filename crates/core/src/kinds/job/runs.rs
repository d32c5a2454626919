//! Assigns the runs of a Job or a Pod to members, so that it runs at most once in each.
//!
//! The runs are chosen and recorded, and only one that has never had a pod on a node [moves]. A Job's copy is created suspended, its UID is recorded, and only then is it
//! resumed. So a missing copy with no recorded UID has never run, and can be created. A missing copy with a UID may
//! have run, and is never created again. How each run ended is recorded too, and outlives its copy.

use std::{collections::BTreeMap, time::Duration};

use federate_api::{Ending, Mode, Names, Observed, Record, Run};
use federate_planner::Preference;

use super::moves;
use crate::{
    model::{HubObject, JobSize, RunOnce},
    plan::{
        Action, Event, MemberView, Outcome, Plan, Snapshot,
        schedule::{allocate::allocate, division, suitability},
    },
};

/// The failure reason of a run whose copy disappeared before it ended.
pub const VANISHED: &str = "PartVanished";

/// How long a new Job waits for a member's cache before it is placed without knowing what that member has.
const LOADING_GRACE: Duration = Duration::from_secs(3);
const RECHECK: Duration = Duration::from_millis(500);

const UNKNOWN: &str = Record::UNKNOWN_MEMBER;

type Runs = BTreeMap<String, Run>;

/// Sets the record's runs and hosts. `stale` are the members whose copies belong to an earlier object of this name. The
/// Event reports a move, and the error is how long to wait because too little is known.
pub fn place(
    snapshot: &Snapshot,
    object: &HubObject,
    run_once: RunOnce,
    stale: &Names,
    record: &mut Record,
    plan: &mut Plan,
) -> Result<Option<Event>, Duration> {
    let own = object.record().filter(|old| old.runs_of.as_ref() == Some(&object.uid));
    let mut runs = own.map(|old| old.runs.clone()).unwrap_or_default();
    if runs.is_empty() && record.mode != Mode::None {
        runs = match rebuild(snapshot, run_once, stale, record)? {
            Some(found) => found,
            None => choose(snapshot, run_once, record, plan),
        };
    }
    for member in snapshot.members.iter().filter(|member| !stale.contains(&*member.name)) {
        runs.get_mut(&*member.name).into_iter().for_each(|run| update_run(member, run));
    }
    let event = own.and_then(|old| moves::move_stuck(snapshot, old, stale, &mut runs, record, plan));
    if record.mode != Mode::None {
        let is_chosen = |name: &str| record.includes(name) && snapshot.rules.cluster_infos.contains_key(name);
        // An undivided run that has never started is cancelled when its member leaves the placement, as long as another
        // run is left.
        let is_cancelled = |name: &str, run: &Run| *run == Run::default() && !is_chosen(name);
        if !runs.iter().all(|(name, run)| is_cancelled(name, run)) {
            runs.retain(|name, run| !is_cancelled(name, run));
        }
        let hosts = runs.iter().filter(|(name, run)| run.end.is_none() || record.includes(name));
        record.hosts = Some(hosts.map(|(name, _)| name.clone()).collect());
    }
    if let Some(job_size) = run_once.job_size.filter(|_| !run_once.has_ended && is_divided(&runs)) {
        let running = runs.values().filter(|run| run.end.is_none()).filter_map(|run| run.parallelism);
        let parallelism = match snapshot.allowance {
            // A suspended Job gives up its part of a quota, and asks for it again when it is resumed.
            Some(_) if job_size.is_suspended => 0,
            _ => snapshot.allowed_pods(job_size.parallelism, running.fold(0, u32::saturating_add), plan),
        };
        share_parallelism(snapshot, JobSize { parallelism, ..job_size }, &mut runs);
        // Only an indexed Job's completions can be edited, and an indexed Job has one run.
        if let Some(mut only) = runs.first_entry().filter(|_| job_size.is_indexed) {
            only.get_mut().completions = job_size.completions;
        }
    }
    // No run is larger than the Job, even if the record is forged.
    if let Some(job_size) = run_once.job_size {
        for run in runs.values_mut() {
            run.parallelism = run.parallelism.map(|own| own.min(job_size.parallelism));
            run.completions = run.completions.min(job_size.completions);
        }
    }
    record.runs_of = (!runs.is_empty()).then(|| object.uid.clone());
    if record.volumes_in.is_some() && !runs.is_empty() {
        record.volumes_in = Some(runs.keys().filter(|name| *name != UNKNOWN).cloned().collect());
    }
    record.runs = runs;
    Ok(event)
}

fn is_divided(runs: &Runs) -> bool {
    runs.values().any(|run| run.parallelism.is_some())
}

/// Whether a run must not create pods: its UID is yet to be stored, or another run of the same divided Job has failed.
pub fn is_suspended(record: &Record, run: &Run) -> bool {
    let has_failed =
        || record.runs.values().any(|run| run.end.as_ref().is_some_and(|end| end.failure.is_some()));
    run.uid.is_none() || (run.parallelism.is_some() && has_failed())
}

/// Updates a run from the state of its copy.
fn update_run(member: &MemberView, run: &mut Run) {
    let vanished = || Some(Ending { failure: Some(VANISHED.into()), ..Ending::default() });
    let is_gone = !member.activity.in_flight && member.outcome_of(&Action::Verify) == Some(&Outcome::Gone);
    match (&member.copy, &run.uid) {
        _ if run.end.is_some() => {}
        (Observed::Present(copy), Some(uid)) if **uid != *copy.uid => run.end = vanished(),
        (Observed::Present(copy), None) if copy.terminating => {}
        (Observed::Present(copy), _) => {
            run.uid = Some(copy.uid.to_string());
            run.end = copy.run_progress.as_ref().and_then(|run_progress| run_progress.end.clone());
        }
        (Observed::Absent, Some(_)) if is_gone => run.end = vanished(),
        _ => {}
    }
}

/// Rebuilds the runs from the copies, for an object whose record was removed. `None` if the object has not started
/// anywhere, and so is new.
fn rebuild(
    snapshot: &Snapshot,
    run_once: RunOnce,
    stale: &Names,
    record: &Record,
) -> Result<Option<Runs>, Duration> {
    let members = || snapshot.members.iter().filter(|member| !stale.contains(&*member.name));
    let has_begun = run_once.has_started || members().any(|member| member.last_known.is_some());
    let is_awaited = |member: &MemberView| match has_begun {
        true => member.copy == Observed::Unsynced && record.includes(&member.name),
        false => member.loading_for.is_some_and(|elapsed| elapsed < LOADING_GRACE),
    };
    if members().any(is_awaited) {
        return Err(if has_begun { LOADING_GRACE } else { RECHECK });
    }
    if !has_begun {
        return Ok(None);
    }
    let job_size = run_once.job_size.filter(|job_size| record.mode == Mode::Divided && !job_size.is_indexed);
    let found = members().filter_map(|member| {
        let run_progress = member.last_known.as_ref()?.run_progress.as_ref()?;
        let (parallelism, completions) =
            job_size.map_or((None, None), |_| (run_progress.parallelism, run_progress.completions));
        Some((member.name.to_string(), Run { parallelism, completions, ..Run::default() }))
    });
    let mut runs: Runs = found.collect();
    let completions = runs.values().filter_map(|run| run.completions).fold(0, u32::saturating_add);
    let is_short =
        runs.is_empty() || job_size.is_some_and(|job_size| Some(completions) < job_size.completions);
    if is_short && !run_once.has_ended {
        let end = Some(Ending { failure: Some(VANISHED.into()), ..Ending::default() });
        runs.insert(UNKNOWN.into(), Run { end, ..Run::default() });
    }
    Ok(Some(runs))
}

/// The runs of a new object. Empty if no member can take one yet.
fn choose(snapshot: &Snapshot, run_once: RunOnce, record: &Record, plan: &mut Plan) -> Runs {
    let chosen = snapshot.members.iter().filter(|member| moves::is_allowed(snapshot, record, member));
    let Some(job_size) = run_once.job_size.filter(|_| record.mode == Mode::Divided) else {
        return chosen.map(|member| (member.name.to_string(), Run::default())).collect();
    };
    let candidates = Vec::from_iter(chosen.filter_map(|member| moves::candidate(snapshot, record, member)));
    // Completions go only to members that get pods, and no member gets a pod with nothing to complete.
    let slots = if job_size.is_indexed {
        1
    } else {
        job_size.parallelism.min(job_size.completions.unwrap_or(u32::MAX)).max(1)
    };
    let slots = if job_size.is_suspended { slots } else { snapshot.allowed_pods(slots, 0, plan) };
    let constraints = suitability::constraints(snapshot, record, slots, 0);
    let slots =
        candidates.iter().zip(allocate(slots, &candidates, &constraints)).filter(|(_, slots)| *slots > 0);
    let assignments: Vec<_> = slots
        .map(|(candidate, slots)| {
            division::cluster(candidate.name, Preference { weight: slots, min: slots, max: None }, 0)
        })
        .collect();
    let completions = job_size.completions.map(|total| division::divide(snapshot, total, &assignments, true));
    let run = |(index, assigned): (usize, &federate_planner::Cluster<'_>)| {
        let completions = completions.as_ref().and_then(|shares| shares.get(index).copied());
        (
            assigned.name.to_owned(),
            Run { parallelism: Some(assigned.preference.min), completions, ..Run::default() },
        )
    };
    assignments.iter().enumerate().map(run).collect()
}

/// Keeps the runs' parallelism adding up to the Job's, which can be edited. If that is too low for every run to have a
/// pod, a run that has ended gives up its share.
fn share_parallelism(snapshot: &Snapshot, job_size: JobSize, runs: &mut Runs) {
    let candidate = |(name, run): (&'_ String, &Run)| {
        let current = run.parallelism.unwrap_or(0);
        let preference = match run.end {
            Some(_) => Preference { weight: 0, min: 0, max: Some(current) },
            None => Preference {
                weight: run.completions.unwrap_or(1).max(1),
                min: 1,
                max: moves::preference(snapshot, name).max.filter(|max| *max > 0),
            },
        };
        (name.clone(), preference, current)
    };
    let candidates: Vec<_> = runs.iter().map(candidate).collect();
    let clusters: Vec<_> = candidates
        .iter()
        .map(|(name, preference, current)| division::cluster(name, *preference, *current))
        .collect();
    for (run, share) in
        runs.values_mut().zip(division::divide(snapshot, job_size.parallelism, &clusters, false))
    {
        run.parallelism = Some(share);
    }
}
