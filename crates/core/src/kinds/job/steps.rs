//! The planning steps that keep a Job, or a Pod that is not restarted, from running twice in a member.
//!
//! Pods use these steps too, so each step does nothing for an object that does not run once.

use std::time::Duration;

use federate_api::{Names, Observed, Record};
use serde_json::{Value, json};

use super::{Job, moves, runs};
use crate::{
    model::HubObject,
    plan::{
        Action, Event, MemberView, Plan, Snapshot, State,
        steps::{KindSteps, Placing, Unplaced},
    },
};

impl KindSteps for Job {
    fn place(
        &self,
        input: Placing<'_>,
        record: &mut Record,
        plan: &mut Plan,
    ) -> Result<Option<Event>, Duration> {
        let Placing { snapshot, object, pending_deletions } = input;
        let Some(run_once) = object.run_once() else { return Ok(None) };
        let earlier = object.record().into_iter().flat_map(|old| old.inherited.union(&old.leaving));
        runs::place(
            snapshot,
            object,
            run_once,
            &earlier.chain(pending_deletions).cloned().collect(),
            record,
            plan,
        )
    }

    /// A copy that is not one of the recorded runs may have run already.
    fn stale_copies(&self, object: &HubObject, old: &Record) -> Names {
        old.leaving
            .iter()
            .filter(|name| object.runs_once() && !old.runs.contains_key(*name))
            .cloned()
            .collect()
    }

    fn reuses_earlier_copy(&self, object: &HubObject) -> bool {
        !object.runs_once()
    }

    fn member_spec(&self, _: &Snapshot, object: &HubObject, record: &Record, member: &str) -> Option<Value> {
        // A Pod has no size, and cannot be suspended.
        object.run_once()?.job_size?;
        let run = record.runs.get(member)?;
        let suspend = runs::is_suspended(record, run).then_some(true);
        Some(json!({"parallelism": run.parallelism, "completions": run.completions, "suspend": suspend}))
    }

    /// A missing copy is created only if its run has no UID, which proves that it has never started.
    fn instead_of_apply(
        &self,
        _: &Snapshot,
        object: &HubObject,
        record: &Record,
        member: &MemberView,
    ) -> Option<(Action, State)> {
        let run_once = object.run_once()?;
        match record.runs.get(&*member.name).filter(|run| run.end.is_none()) {
            Some(_) if member.copy != Observed::Absent => None,
            Some(run) if run.uid.is_some() => Some((Action::Verify, State::Pending)),
            Some(_) if !run_once.has_ended => None,
            _ => Some((Action::NoOp, State::InSync)),
        }
    }

    fn when_in_sync(
        &self,
        snapshot: &Snapshot,
        _: &HubObject,
        record: &Record,
        member: &MemberView,
    ) -> Option<Action> {
        moves::recall(snapshot, record, member)
    }

    fn unplaced(&self, snapshot: &Snapshot, object: &HubObject, record: &Record) -> Option<Unplaced> {
        let run_once = object.run_once()?;
        let is_held_back = |allowed: u32| {
            let planned = record.runs.values().filter_map(|run| run.parallelism).fold(0, u32::saturating_add);
            let asked = run_once
                .job_size
                .filter(|size| !size.is_suspended)
                .map(|size| size.parallelism.min(size.completions.unwrap_or(u32::MAX)));
            !record.runs.is_empty() && allowed <= planned && Some(planned) < asked
        };
        let is_unjoined = |name: &&String| !snapshot.rules.cluster_infos.contains_key(*name);
        match record.runs.keys().filter(|name| record.is_running_in(name)).find(is_unjoined) {
            Some(name) => Some(Unplaced::Because(format!(
                "Its part in {name} is out of sight until that is joined again, and is never moved."
            ))),
            None if let Some(allowance) =
                snapshot.allowance.as_ref().filter(|own| is_held_back(own.pods)) =>
            {
                Some(Unplaced::Because(format!("It runs fewer pods at once than it asks for: {allowance}.")))
            }
            None => (!run_once.has_ended && record.runs.is_empty()).then_some(Unplaced::NoMember),
        }
    }
}
