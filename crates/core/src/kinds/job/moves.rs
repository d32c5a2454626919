//! Moves a part of a divided Job whose pods cannot start.
//!
//! [`Action::Recall`] suspends the copy, and answers [`Outcome::Recalled`] only if none of its pods was ever on a node.
//! The part is then recorded in another member, and the old copy is deleted. Until that record is stored nothing else
//! has changed, so after a restart the copy is simply resumed.
//!
//! A member has one copy of a Job, whose completions cannot be edited. So the new member is one that has no part, or
//! whose own part has succeeded.

use std::{collections::BTreeMap, time::Duration};

use federate_api::{Failover, Mode, Names, Observed, Record, Run};
use federate_planner::Preference;

use crate::{
    model::RunProgress,
    plan::{
        Action, Event, MemberView, Outcome, Plan, Snapshot,
        schedule::{
            allocate::{Candidate, Constraints, allocate},
            capacity::{self, Finding},
            confinement, suitability,
        },
    },
};

/// No trigger enqueues a Job when another member gets room for it.
const ROOM_RECHECK: Duration = Duration::from_secs(15);

type Runs = BTreeMap<String, Run>;

pub fn preference(snapshot: &Snapshot, member: &str) -> Preference {
    snapshot.policy().map_or(Preference::EVEN, |policy| policy.preference(member))
}

/// Whether the object's policy, application and volumes allow a run in this member.
pub fn is_allowed(snapshot: &Snapshot, record: &Record, member: &MemberView) -> bool {
    let name = &*member.name;
    record.members.as_ref().is_none_or(|members| members.contains(name))
        && snapshot.allows(name)
        && confinement::allows(snapshot, record, name)
}

/// A member that can be given a part now.
pub fn candidate<'a>(snapshot: &Snapshot, record: &Record, member: &'a MemberView) -> Option<Candidate<'a>> {
    let is_open =
        member.ready && !confinement::is_cordoned(snapshot, record, member) && member.problem.is_none();
    is_open.then(|| Candidate {
        name: &member.name,
        cluster_info: &member.cluster_info,
        preference: confinement::prefer(snapshot, record, &member.name, preference(snapshot, &member.name)),
        share: 0,
        surplus: 0,
        is_closed: false,
        soft_limit: None,
        is_evicted: false,
        standing: suitability::standing(snapshot, member),
    })
}

/// The member that is to take a part which cannot start; `None` unless one is likely to do better.
fn destination<'a>(snapshot: &'a Snapshot, record: &Record, runs: &Runs, busy: &Names) -> Option<&'a str> {
    let is_free = |member: &&MemberView| {
        let name = &*member.name;
        runs.get(name).map_or(member.copy == Observed::Absent, |run| run.end.is_some())
            && is_allowed(snapshot, record, member)
            && capacity::room(snapshot, record, name).is_none()
            && !busy.contains(name)
    };
    let mut candidates = Vec::from_iter(
        snapshot.members.iter().filter(is_free).filter_map(|own| candidate(snapshot, record, own)),
    );
    candidates.retain(|own| own.standing.misfit.is_none() && own.standing.room != Some(0));
    // A part that has succeeded keeps its copy, and so its pods' logs, if another member will do.
    if candidates.iter().any(|own| !runs.contains_key(own.name)) {
        candidates.retain(|own| !runs.contains_key(own.name));
    }
    let constraints = Constraints { key: snapshot.key.to_string(), ..Constraints::default() };
    candidates
        .iter()
        .zip(allocate(1, &candidates, &constraints))
        .find(|(_, pods)| *pods > 0)
        .map(|(own, _)| own.name)
}

fn may_move(snapshot: &Snapshot, record: &Record, runs: &Runs) -> bool {
    let size =
        snapshot.object.as_ref().and_then(|object| object.run_once().filter(|own| !own.has_ended)?.job_size);
    record.mode == Mode::Divided
        && size.is_some_and(|size| !size.is_suspended)
        && snapshot.policy().is_none_or(|policy| policy.spec.failover != Some(Failover::Manual))
        && runs.values().all(|run| run.end.as_ref().is_none_or(|end| end.failure.is_none()))
        && runs.values().any(|run| run.end.is_none())
}

/// The progress of a run that has been resumed, and shows no sign of a pod that started.
fn unstarted<'a>(member: &'a MemberView, run: &Run) -> Option<&'a RunProgress> {
    let copy = member.copy.present().filter(|copy| run.uid.as_deref() == Some(&copy.uid))?;
    let progress = copy.run_progress.as_deref().filter(|_| run.end.is_none() && run.parallelism > Some(0))?;
    Some(progress).filter(|own| (own.ready, own.succeeded, own.failed) == (0, 0, 0))
}

fn recall_of(snapshot: &Snapshot, run: &Run) -> Option<Action> {
    Some(Action::Recall { uid: run.uid.as_deref()?.into(), min_age: snapshot.settings.unschedulable_after })
}

/// The action that recalls a member's part, if that has long been waiting and has somewhere to go.
pub fn recall(snapshot: &Snapshot, record: &Record, member: &MemberView) -> Option<Action> {
    let run = record.runs.get(&*member.name)?;
    let since = unstarted(member, run)?.started_at;
    let is_due = may_move(snapshot, record, &record.runs)
        && capacity::has_lasted(snapshot, since, &mut Plan::default());
    is_due.then(|| destination(snapshot, record, &record.runs, &record.leaving))??;
    recall_of(snapshot, run)
}

/// Moves the parts that have been recalled, or whose copy the member refuses, and notes those members as full. `stale` are
/// the members that still have an earlier copy.
pub fn move_stuck(
    snapshot: &Snapshot,
    old: &Record,
    stale: &Names,
    runs: &mut Runs,
    record: &mut Record,
    plan: &mut Plan,
) -> Option<Event> {
    if !may_move(snapshot, record, runs) {
        return None;
    }
    let mut findings = vec![Finding::default(); snapshot.members.len()];
    record.full = capacity::learn(snapshot, old.full.as_ref(), &findings, plan);
    let mut moves = Vec::new();
    for (member, finding) in
        snapshot.members.iter().zip(&mut findings).filter(|(own, _)| !stale.contains(&*own.name))
    {
        let Some(run) = runs.get(&*member.name).filter(|run| run.end.is_none() && run.parallelism.is_some())
        else {
            continue;
        };
        let progress = unstarted(member, run);
        if progress.is_some_and(|own| capacity::has_lasted(snapshot, own.started_at, plan)) {
            plan.recheck_in(ROOM_RECHECK);
        }
        let is_stopped = match recall_of(snapshot, run) {
            Some(recall) => progress.is_some() && member.outcome_of(&recall) == Some(&Outcome::Recalled),
            // A copy that turns up after all is suspended, since no UID was recorded for it.
            None => member.copy == Observed::Absent && capacity::is_refused(snapshot, member),
        };
        let to = (is_stopped && !member.activity.in_flight)
            .then(|| destination(snapshot, record, runs, stale))
            .flatten();
        let Some((to, run)) = to.and_then(|to| Some((to, runs.remove(&*member.name)?))) else { continue };
        let replaced =
            runs.get(to).into_iter().flat_map(|own| [own.earlier, own.end.as_ref().map(|end| end.succeeded)]);
        let earlier = replaced.chain([run.earlier]).flatten().reduce(u32::saturating_add);
        if runs.insert(to.to_owned(), Run { earlier, uid: None, ..run }).is_some() {
            record.inherited.insert(to.to_owned());
        }
        finding.room = Some(0);
        moves.push(format!("Its part in {} could not start, and moves to {to}.", member.name));
    }
    record.full = capacity::learn(snapshot, old.full.as_ref(), &findings, plan);
    (!moves.is_empty()).then(|| Event::normal("Moved", moves.join(" ")))
}
