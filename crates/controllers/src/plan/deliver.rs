//! Brings each member's copy in line with the recorded placement, and sums up how far that has come.

use std::{sync::Arc, time::Duration};

use federate_api::{Mode, Record, Removal};
use federate_informer::Observed;
use jiff::Timestamp;

use super::{
    Action, Gate, HubWrite, MemberView, Notice, Outcome, Plan, Problem, Report, Snapshot, capacity,
    handshake::{self, Handshake},
    notice, remove,
};
use crate::{
    model::{Copy, Digest, HubObject, Manifest, count},
    policy::{Decision, overrides},
};

/// Nothing wakes an object when the ones that it waits for have left a member.
const IN_USE_RECHECK: Duration = Duration::from_secs(1);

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
    pub share: u32,
    /// What it runs beyond that until replacements are ready.
    pub surplus: u32,
    pub state: State,
    pub copy: Option<&'a Copy>,
    /// The copy as last seen, even if that is not current.
    pub last_known: Option<&'a Copy>,
    pub is_unsynced: bool,
}

/// What a hub status is made from.
pub struct Progress<'a> {
    pub object: &'a HubObject,
    pub mode: Mode,
    pub parts: &'a [Part<'a>],
    /// Available replicas in members that are leaving the placement.
    pub available_in_leaving: u32,
    /// Why the object, or some of its replicas, is not where it was asked to be.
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
    Notice::normal(
        "NotPlaced",
        "It stays on the hub, because no policy selects it and its default placement is none.",
    )
}

/// Completes a plan for an object whose record is stored.
pub fn plan(
    snapshot: &Snapshot,
    object: &HubObject,
    manifest: &Arc<Manifest>,
    record: &Record,
    mut plan: Plan,
) -> Plan {
    let only = match handshake::step(snapshot, object, record) {
        Handshake::Open => None,
        Handshake::Waiting(first) => Some(first),
        Handshake::Store(plan) => return *plan,
    };
    let (mut parts, mut inherited) = (Vec::new(), record.inherited.clone());
    let mut available_in_leaving = 0u32;
    for member in &snapshot.members {
        let action = if record.includes(&member.name) {
            let (mut action, mut part) = serve(snapshot, object, manifest, record, member);
            if member.ready && only.is_some_and(|first| first != Some(&member.name)) {
                (action, part.state) =
                    (Action::Hold, State::Blocked(Problem::waiting("waits for the first member's address")));
            }
            if let State::Blocked(problem) = &part.state {
                // A namespace that a member already had is no fault, and its annotation says enough.
                plan.notices.extend(
                    problem
                        .notice(&member.name)
                        .filter(|_| !(snapshot.key.is_namespace() && problem.is_conflict())),
                );
                plan.blocked.push((member.name.clone(), problem.clone()));
            }
            if part.state == State::InSync || member.copy == Observed::Absent {
                inherited.remove(&*member.name);
            }
            parts.push(part);
            action
        } else if record.leaving.contains(&*member.name) {
            let surplus = record.surplus_in(&member.name);
            let available = member.copy.present().map_or(0, |copy| copy.rollout.available.min(surplus));
            available_in_leaving = available_in_leaving.saturating_add(available);
            withdraw(member, manifest.digest, surplus, &mut plan)
        } else {
            Action::Hold
        };
        plan.actions.push(action);
    }
    if inherited != record.inherited {
        let record = Box::new(Record { inherited, ..record.clone() });
        return HubWrite::Claim { finalizers: object.finalizers.clone(), record }.into();
    }

    let unplaced = unplaced(snapshot, object, record, &parts);
    plan.notices.extend(unplaced.clone().filter(|notice| notice.reason == "Unplaced"));
    // A status written while members are pending would be outdated within milliseconds.
    if parts.iter().any(|part| part.state == State::Pending) {
        return plan;
    }
    plan.report = notice::annotation(snapshot.kind, object, &plan);
    if snapshot.kind.has_status() {
        let progress = Progress {
            object,
            mode: record.mode,
            parts: &parts,
            available_in_leaving,
            unplaced,
            now: snapshot.now,
        };
        let old = serde_json::from_str(&object.status).unwrap_or_default();
        plan.report = snapshot.kind.status(&progress, &old).filter(|new| *new != old).map(Report::Status);
    }
    plan
}

/// The next step in a member that should have a copy.
fn serve<'a>(
    snapshot: &Snapshot,
    object: &HubObject,
    manifest: &Arc<Manifest>,
    record: &Record,
    member: &'a MemberView,
) -> (Action, Part<'a>) {
    let (name, surplus) = (&*member.name, record.surplus_in(&member.name));
    let mut replicas =
        object.replicas.map(|total| record.share(name, total).saturating_add(surplus).min(i32::MAX as u32));
    let (action, state) = match own_version(snapshot, object, manifest, record, member, replicas) {
        _ if !member.ready => (Action::Hold, State::Offline),
        Ok((manifest, own_replicas)) => {
            replicas = own_replicas;
            match step(member, &manifest, replicas) {
                (hold, State::InSync) => {
                    (capacity::inspection(snapshot, record, member, &manifest).unwrap_or(hold), State::InSync)
                }
                (apply, state) if record.inherited.contains(name) => {
                    (delete_predecessor(member, &state).unwrap_or(apply), state)
                }
                (apply, state) => {
                    scale_if_refused(member, &manifest, replicas, &state).unwrap_or((apply, state))
                }
            }
        }
        Err(_) if member.copy == Observed::Unsynced && member.problem.is_none() => {
            (Action::Hold, State::Pending)
        }
        Err(problem) => {
            // An override may have set a duplicated copy's replicas.
            let wanted = replicas.filter(|_| record.mode == Mode::Divided);
            (scale_only(member, manifest.digest, wanted, snapshot.allows(name)), State::Blocked(problem))
        }
    };
    let (share, copy) =
        (replicas.unwrap_or(0).saturating_sub(surplus), member.copy.present().map(|copy| &**copy));
    let (last_known, is_unsynced) = (member.last_known.as_deref(), member.copy == Observed::Unsynced);
    (action, Part { member: name, share, surplus, state, copy, last_known, is_unsynced })
}

/// Failover and scaling must not wait for content that a member refuses.
fn scale_if_refused(
    member: &MemberView,
    manifest: &Manifest,
    replicas: Option<u32>,
    state: &State,
) -> Option<(Action, State)> {
    let is_content_behind =
        member.copy.present().is_some_and(|copy| copy.digest != manifest.digest && !copy.terminating);
    let scale = Some(scale_only(member, manifest.digest, replicas, true))
        .filter(|action| is_content_behind && *action != Action::Hold)?;
    let problem = match (state, member.outcome_of(&scale)) {
        (State::Blocked(problem), _) | (_, Some(Outcome::Failed(problem))) => problem,
        _ => return None,
    };
    problem.is_refusal().then(|| (scale, State::Blocked(problem.clone())))
}

/// The deletion that is owed for an inherited copy, once it has proved that it cannot be updated.
fn delete_predecessor(member: &MemberView, state: &State) -> Option<Action> {
    let delete = remove::step(member, Removal::Delete, &mut Vec::new())
        .filter(|action| matches!(action, Action::Remove { .. }))?;
    let is_invalid = matches!(state, State::Blocked(problem) if problem.is_invalid);
    (is_invalid || member.outcome_of(&delete).is_some()).then_some(delete)
}

fn unplaced(snapshot: &Snapshot, object: &HubObject, record: &Record, parts: &[Part<'_>]) -> Option<Notice> {
    let placed = record.split.values().fold(0u32, |sum, share| sum.saturating_add(*share));
    let missing = object
        .replicas
        .filter(|_| record.mode == Mode::Divided)
        .map_or(0, |total| total.saturating_sub(placed));
    Some(match &snapshot.decision {
        Some(Decision::Keep { why, .. }) => why.clone(),
        _ if record.mode == Mode::None => stays_on_hub(),
        _ if parts.iter().all(|part| part.state == State::Offline) => {
            Notice::warning("NoMembers", "None of its members is online.")
        }
        _ if missing == 0 => return None,
        _ => Notice::warning(
            "Unplaced",
            format!(
                "No member can take {missing} of its replicas: all are at their maximum, cordoned or offline."
            ),
        ),
    })
}

/// The manifest and replicas for one member, or why its copy must stay as it is.
fn own_version(
    snapshot: &Snapshot,
    object: &HubObject,
    manifest: &Arc<Manifest>,
    record: &Record,
    member: &MemberView,
    replicas: Option<u32>,
) -> Result<(Arc<Manifest>, Option<u32>), Problem> {
    let key = &snapshot.key;
    if !snapshot.allows(&member.name) {
        return Err(Problem::waiting("is outside the Namespace's placement"));
    }
    if !record.overridden.contains(&*member.name) {
        return Ok((manifest.clone(), replicas));
    }
    let (Some(policy), Some(labels)) = (snapshot.policy(), &member.site.labels) else {
        return Err(Problem::overridden("its overrides are not known"));
    };
    let site = overrides::Member { name: &member.name, labels };
    let rules = overrides::matching(policy, key, object, site);
    let patched =
        overrides::apply(manifest.render(key, replicas), rules, site).map_err(Problem::overridden)?;
    let own = count(&patched["spec"]["replicas"]).filter(|_| replicas.is_some());
    if own != replicas && (own.is_none() || record.mode == Mode::Divided) {
        return Err(Problem::overridden(
            "an override can only set the replicas of a duplicated workload, to a number",
        ));
    }
    Ok((Arc::new(Manifest::from_rendered(snapshot.kind, patched)), own))
}

fn step(member: &MemberView, manifest: &Arc<Manifest>, replicas: Option<u32>) -> (Action, State) {
    let hold = |state| (Action::Hold, state);
    let uid = member.copy.present().map(|copy| copy.uid.clone());
    let apply = Action::Apply { manifest: manifest.clone(), replicas, uid };
    let outcome = member.outcome_of(&apply);
    match (&member.copy, &member.namespace) {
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

/// Changes a copy's replicas and nothing else.
fn scale_only(member: &MemberView, revision: Digest, replicas: Option<u32>, may_grow: bool) -> Action {
    match (member.copy.present(), replicas) {
        (Some(copy), Some(replicas))
            if Some(replicas) < copy.replicas || (may_grow && Some(replicas) > copy.replicas) =>
        {
            Action::Scale { revision, replicas, uid: copy.uid.clone() }
        }
        _ => Action::Hold,
    }
}

/// A member that has left the placement shrinks with its surplus, and loses its copy once nothing needs it.
fn withdraw(member: &MemberView, revision: Digest, surplus: u32, plan: &mut Plan) -> Action {
    if surplus > 0 {
        return scale_only(member, revision, Some(surplus), false);
    }
    if member.ready && (member.is_in_use || (member.is_routed && member.copy != Observed::Absent)) {
        plan.recheck_in(IN_USE_RECHECK);
        if member.is_routed && member.copy.present().is_some_and(|copy| !copy.balancer().is_empty()) {
            return Action::Hold;
        }
    }
    remove::step(member, Removal::Delete, &mut plan.notices).unwrap_or(Action::Hold)
}
