//! Brings each member's copy in line with the recorded placement, and sums up how far that has come.

use std::sync::Arc;

use federate_api::{Mode, Record, keys::DEFAULT_PLACEMENT};
use federate_informer::Observed;
use jiff::Timestamp;

use super::{Action, Gate, MemberView, Notice, Outcome, Plan, Problem, Report, Snapshot, notice};
use crate::model::{Copy, HubObject, Manifest};

/// How far one member is.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// Its copy is the hub's present revision.
    InSync,
    /// A first attempt is queued or under way, or its cache is loading.
    Pending,
    Blocked(Problem),
    Offline,
}

/// One member's part in an object.
#[derive(Debug)]
pub struct Part<'a> {
    pub member: &'a str,
    /// What it should run, for a workload.
    pub replicas: Option<u32>,
    pub state: State,
    pub copy: Option<&'a Copy>,
}

/// What a hub status is made from.
pub struct Progress<'a> {
    pub object: &'a HubObject,
    pub mode: Mode,
    pub parts: &'a [Part<'a>],
    /// Why the object, or some of its replicas, has no place.
    pub unplaced: Option<Notice>,
    pub now: Timestamp,
}

impl<'a> Progress<'a> {
    /// The parts of members that are not offline.
    pub fn online(&self) -> impl Iterator<Item = &'a Part<'a>> + use<'a> {
        self.parts.iter().filter(|part| part.state != State::Offline)
    }
}

pub fn stays_on_hub() -> Notice {
    let message = format!(
        "It stays on the hub, because its placement is none; see the Namespace's {DEFAULT_PLACEMENT}."
    );
    Notice::normal("NotPlaced", message)
}

pub fn plan(
    snapshot: &Snapshot,
    object: &HubObject,
    manifest: &Arc<Manifest>,
    record: &Record,
    notices: Vec<Notice>,
) -> Plan {
    let mut plan = Plan { notices, ..Plan::default() };
    let mut parts = Vec::new();
    for member in snapshot.members.iter().filter(|_| record.mode != Mode::None) {
        let replicas = match record.mode {
            Mode::Divided => Some(record.split.get(&*member.name).copied().unwrap_or(0)),
            _ => object.replicas,
        };
        let (action, state) = step(member, manifest, replicas);
        if let State::Blocked(problem) = &state {
            plan.notices.extend(problem.notice(&member.name));
        }
        plan.actions.push(action);
        parts.push(Part {
            member: &member.name,
            replicas,
            state,
            copy: member.copy.present().map(|copy| &**copy),
        });
    }

    // A status written while members are pending would be outdated within milliseconds.
    if parts.iter().any(|part| part.state == State::Pending) {
        return plan;
    }
    plan.report = notice::annotation(snapshot.kind, object, &plan.notices);
    if snapshot.kind.is_workload() {
        let unplaced = match record.mode {
            Mode::None => Some(stays_on_hub()),
            _ if parts.iter().any(|part| part.state != State::Offline) => None,
            _ => Some(Notice::warning("NoMembers", "No member is online.")),
        };
        let progress = Progress { object, mode: record.mode, parts: &parts, unplaced, now: snapshot.now };
        let old = serde_json::from_str(&object.status).unwrap_or_default();
        plan.report = snapshot.kind.status(&progress, &old).filter(|new| *new != old).map(Report::Status);
    }
    plan
}

fn step(member: &MemberView, manifest: &Arc<Manifest>, replicas: Option<u32>) -> (Action, State) {
    let hold = |state| (Action::Hold, state);
    let uid = member.copy.present().map(|copy| copy.uid.clone());
    let apply = Action::Apply { manifest: manifest.clone(), replicas, uid };
    let outcome = member.outcome_of(&apply);
    match (&member.copy, &member.namespace) {
        _ if !member.ready => return hold(State::Offline),
        (Observed::Unsynced, _) => {
            return hold(member.problem.clone().map_or(State::Pending, State::Blocked));
        }
        (Observed::Absent, Gate::Open) => {}
        (Observed::Absent, Gate::Pending) => return hold(State::Pending),
        (Observed::Absent, Gate::Shut(problem)) => return hold(State::Blocked(problem.clone())),
        (Observed::Present(copy), _) if copy.terminating => {
            return hold(State::Blocked(Problem::waiting("is still deleting an earlier copy")));
        }
        (Observed::Present(copy), _) => {
            let as_applied = (copy.digest, copy.replicas) == (manifest.digest, replicas);
            if as_applied
                || outcome == Some(&Outcome::Altered { digest: copy.digest, replicas: copy.replicas })
            {
                return hold(State::InSync);
            }
        }
    }
    let state = match outcome {
        Some(Outcome::Failed(problem)) => State::Blocked(problem.clone()),
        _ => State::Pending,
    };
    (apply, state)
}
