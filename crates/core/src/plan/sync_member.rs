//! Chooses the action for one member, and reports how far that member's copy has come.

use std::time::Duration;

use federate_api::{Mode, Observed, Record, Removal};

use super::{
    Action, MemberStatus, MemberView, Outcome, Plan, Problem, Snapshot, State, Wanted, application,
    copy_step::step,
    deletion::remove,
    member_manifest::{self, MemberManifest},
    schedule::{
        autoscale::{self, ReplicaOwner},
        capacity,
    },
    steps::KindSteps,
};
use crate::model::{Digest, HubObject};

/// No trigger enqueues an object when the objects that it waits for have left a member, so it polls.
const IN_USE_RECHECK: Duration = Duration::from_secs(1);

/// A live hub object with its stored placement record.
#[derive(Clone, Copy)]
pub struct PlacedObject<'a> {
    pub snapshot: &'a Snapshot,
    pub steps: &'a dyn KindSteps,
    pub object: &'a HubObject,
    pub record: &'a Record,
    /// The digest of the hub's manifest.
    pub revision: Digest,
}

impl<'a> PlacedObject<'a> {
    /// The next step in a member that should have a copy. `is_queued` means that the member waits for its turn. Also
    /// returns whether the member has the version that it should have now, which in a release may be the stable one.
    pub fn sync_member(
        self,
        member: &'a MemberView,
        wanted: &Result<MemberManifest, Problem>,
        is_queued: bool,
    ) -> (Action, MemberStatus<'a>, bool) {
        let Self { object, record, .. } = self;
        let (name, copy) = (&*member.name, member.copy.present().map(|copy| &**copy));
        let mut surplus = record.surplus_in(name);
        let mut replicas = match wanted {
            Ok(wanted) => wanted.replicas,
            Err(_) => member_manifest::planned_replicas(object, record, name),
        };
        let owner = autoscale::replica_owner(record, member, replicas);
        let scale = |replicas| self.scale_only(member, replicas, self.snapshot.allows(name));
        let version = self.snapshot.wanted_in(member);
        let (action, state) = match (wanted, self.instead_of_apply(member)) {
            _ if !member.ready => (Action::NoOp, State::Offline),
            _ if matches!(version, Wanted::Absent) => (
                remove::step(member, Removal::Delete, &mut Vec::new()).unwrap_or(Action::NoOp),
                State::Queued,
            ),
            _ if matches!(version, Wanted::Unchanged) => match wanted {
                Ok(wanted) => {
                    let (_, state) = step(member, wanted, None);
                    let is_behind = state != State::InSync && member.copy != Observed::Unsynced;
                    (scale(replicas), if is_behind { State::Queued } else { state })
                }
                Err(_) => (scale(replicas.filter(|_| record.mode == Mode::Divided)), State::Queued),
            },
            (_, Some(replacement)) => replacement,
            (Ok(_), _) if is_queued => (scale(replicas), State::Queued),
            (Ok(wanted), _) => match &owner {
                ReplicaOwner::Federation => self.deliver(member, wanted, replicas),
                ReplicaOwner::Autoscaler(find_scaler) => match self.deliver(member, wanted, None) {
                    (_, State::InSync) => (find_scaler.clone(), State::InSync),
                    other => other,
                },
                ReplicaOwner::Unknown(find) => match member.outcome_of(find) {
                    Some(Outcome::Failed(problem)) => (find.clone(), State::Blocked(problem.clone())),
                    _ => (find.clone(), State::Pending),
                },
            },
            (Err(_), _) if member.copy == Observed::Unsynced && member.problem.is_none() => {
                (Action::NoOp, State::Pending)
            }
            // An override may have set a duplicated copy's replicas.
            (Err(problem), _) => {
                (scale(replicas.filter(|_| record.mode == Mode::Divided)), State::Blocked(problem.clone()))
            }
        };
        let is_current = matches!(version, Wanted::Current);
        let (action, mut state) =
            member.dependencies.gate(member, (action, state), is_current, || scale(replicas));
        let is_settled = match (&state, &action, version) {
            (State::InSync, ..) | (State::Queued, _, Wanted::Unchanged) => true,
            (State::Queued, _, Wanted::Absent) => member.copy == Observed::Absent,
            // Only its replicas are to change.
            (State::Pending, Action::Apply { manifest, .. }, _) => {
                member.copy.present().is_some_and(|copy| copy.digest == manifest.digest)
            }
            _ => false,
        };
        let is_released =
            || self.snapshot.staging.as_ref().is_some_and(|own| own.change(&self.snapshot.key).is_some());
        if state == State::InSync && !is_current && (matches!(version, Wanted::Stable(_)) || is_released()) {
            state = State::Queued;
        }
        // Pods that lack a dependency or the rest of their application do not count as ready, whatever they report.
        let can_work = member.dependencies.problem.is_none()
            && !application::is_cut_off(self.snapshot, object, &member.name);
        let copy = copy.filter(|_| can_work || object.runs_once());
        let state = match (&action, state) {
            (Action::Apply { .. } | Action::Scale { .. }, _) | (_, State::Pending)
                if member.cluster_info.paused =>
            {
                // A member that was joined paused counts as offline, or every object would look unhealthy.
                if copy.is_none() { State::Offline } else { State::Blocked(Problem::waiting("is paused")) }
            }
            (_, State::Blocked(problem))
                if problem.is_conflict() && object.adopts && !self.snapshot.adopts() =>
            {
                State::Blocked(Problem::may_not_adopt(!self.snapshot.is_adoptable(object)))
            }
            (_, state) => state,
        };
        if let ReplicaOwner::Autoscaler(_) = owner {
            (replicas, surplus) = (member.copy.present().and_then(|copy| copy.replicas), 0);
        }
        let share = replicas.unwrap_or(0).saturating_sub(surplus);
        let (last_known, is_unsynced) = (member.last_known.as_deref(), member.copy == Observed::Unsynced);
        (
            action,
            MemberStatus { member: name, share, surplus, state, copy, last_known, is_unsynced },
            is_settled,
        )
    }

    /// The action and state that replace an apply, if an apply could run something a second time.
    fn instead_of_apply(self, member: &MemberView) -> Option<(Action, State)> {
        let Self { snapshot, steps, object, record, .. } = self;
        if !steps.reuses_earlier_copy(object) && record.inherited.contains(&*member.name) {
            if !matches!(snapshot.wanted_in(member), Wanted::Current) {
                return Some((Action::NoOp, State::Queued));
            }
            let action = remove::step(member, Removal::Delete, &mut Vec::new()).unwrap_or(Action::NoOp);
            return Some((action, State::Blocked(Problem::waiting("is still deleting an earlier copy"))));
        }
        steps.instead_of_apply(snapshot, object, record, member)
    }

    /// Applies the manifest, unless the copy is in sync or an earlier failure calls for another action.
    fn deliver(self, member: &MemberView, wanted: &MemberManifest, replicas: Option<u32>) -> (Action, State) {
        match step(member, wanted, replicas) {
            (hold, State::InSync) => {
                let inspect = capacity::inspection(self.snapshot, self.record, member, &wanted.manifest)
                    .or_else(|| self.steps.when_in_sync(self.snapshot, self.object, self.record, member));
                (inspect.unwrap_or(hold), State::InSync)
            }
            (apply, state)
                if self.record.inherited.contains(&*member.name)
                    && matches!(self.snapshot.wanted_in(member), Wanted::Current) =>
            {
                (delete_predecessor(member, &state).unwrap_or(apply), state)
            }
            (apply, state) => {
                self.scale_if_refused(member, wanted, replicas, &state).unwrap_or((apply, state))
            }
        }
    }

    /// Scales a copy whose content cannot be updated. Failover and scaling must not wait for content that a member
    /// refuses.
    fn scale_if_refused(
        self,
        member: &MemberView,
        wanted: &MemberManifest,
        replicas: Option<u32>,
        state: &State,
    ) -> Option<(Action, State)> {
        let revision = wanted.manifest.digest;
        let is_content_behind =
            member.copy.present().is_some_and(|copy| copy.digest != revision && !copy.terminating);
        let scale = Some(Self { revision, ..self }.scale_only(member, replicas, true))
            .filter(|action| is_content_behind && *action != Action::NoOp)?;
        let problem = match (state, member.outcome_of(&scale)) {
            (State::Blocked(problem), _) | (_, Some(Outcome::Failed(problem))) => problem,
            _ => return None,
        };
        let shrinks = replicas < member.copy.present().and_then(|copy| copy.replicas);
        // An override may have set a duplicated copy's replicas.
        let may_scale = problem.is_refusal()
            || (problem.is_override_failure() && self.record.mode == Mode::Divided)
            || (problem.is_pod_security() && shrinks);
        may_scale.then(|| (scale, State::Blocked(problem.clone())))
    }

    /// Changes a copy's replica count and nothing else, unless an autoscaler owns the count.
    fn scale_only(self, member: &MemberView, replicas: Option<u32>, may_grow: bool) -> Action {
        match (autoscale::replica_owner(self.record, member, replicas), member.copy.present(), replicas) {
            (ReplicaOwner::Autoscaler(find) | ReplicaOwner::Unknown(find), ..) => find,
            (_, Some(copy), Some(replicas))
                if Some(replicas) < copy.replicas || (may_grow && Some(replicas) > copy.replicas) =>
            {
                Action::Scale { revision: self.revision, replicas, uid: copy.uid.clone() }
            }
            _ => Action::NoOp,
        }
    }

    /// The next step in a member that has left the placement. Its copy shrinks with its surplus, and is deleted once
    /// nothing needs it.
    pub fn withdraw(self, member: &MemberView, plan: &mut Plan) -> Action {
        let surplus = self.record.surplus_in(&member.name);
        if surplus > 0 {
            return self.scale_only(member, Some(surplus), false);
        }
        if member.ready && (member.is_in_use || (member.is_routed && member.copy != Observed::Absent)) {
            plan.recheck_in(IN_USE_RECHECK);
            if member.is_routed && member.copy.present().is_some_and(|copy| copy.exposure.is_some()) {
                return Action::NoOp;
            }
        }
        remove::step(member, Removal::Delete, &mut plan.events).unwrap_or(Action::NoOp)
    }
}

/// Deletes the copy of an earlier object of this name, once an update of that copy has proved impossible.
fn delete_predecessor(member: &MemberView, state: &State) -> Option<Action> {
    let delete = remove::step(member, Removal::Delete, &mut Vec::new())
        .filter(|action| matches!(action, Action::Remove { .. }))?;
    let is_invalid = matches!(state, State::Blocked(problem) if problem.is_invalid);
    (is_invalid || member.outcome_of(&delete).is_some()).then_some(delete)
}
