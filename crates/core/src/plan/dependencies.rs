//! Makes a workload wait for the objects that its pods depend on, and keeps it from being ready without them.

use federate_api::{Key, Observed};

use super::{Action, Dependencies, HubWrite, MemberView, Plan, Problem, Snapshot, State};

impl Dependencies {
    /// Takes one dependency's state in `member` from that dependency's snapshot and plan. `is_named` means that the pods
    /// name it, and `must_arrive` that it does not itself wait for the pods.
    pub fn add(
        &mut self,
        member: &str,
        dependency: &Snapshot,
        plan: &Plan,
        is_named: bool,
        must_arrive: bool,
    ) {
        let Some(index) = dependency.members.iter().position(|own| *own.name == *member) else { return };
        let view = &dependency.members[index];
        if let Some((_, problem)) = plan.blocked.iter().find(|(name, _)| **name == *member) {
            if self.problem.is_none() || (is_named && !self.is_named) {
                (self.problem, self.is_named) = (Some(lacks(&dependency.key, problem)), is_named);
            }
            return;
        }
        if plan.queued.contains(member) && !matches!(plan.actions.get(index), Some(Action::Apply { .. })) {
            self.awaits_release |= is_named && view.copy == Observed::Absent;
            return;
        }
        let record = match &plan.first {
            Some(HubWrite::StoreRecord { record, .. }) => Some(&**record),
            _ => dependency.object.as_ref().and_then(|object| object.record()),
        };
        let is_due = match plan.actions.get(index) {
            Some(Action::Apply { .. }) => true,
            Some(_) => view.copy.present().is_none(),
            None => plan.first.is_some() && view.copy.present().is_none(),
        };
        let is_pending = is_due && record.is_some_and(|record| record.includes(member));
        self.is_pending |= is_pending;
        self.must_wait |= is_pending && must_arrive;
    }

    /// The action and state of a workload's copy, given those that it would have without dependencies. `scale` changes
    /// only the copy's replicas, which never waits. `is_current` is false for a stable version.
    pub(super) fn gate(
        &self,
        member: &MemberView,
        (action, state): (Action, State),
        is_current: bool,
        scale: impl FnOnce() -> Action,
    ) -> (Action, State) {
        let is_new = member.copy == Observed::Absent;
        let is_edit = matches!(&action, Action::Apply { manifest, .. }
            if member.copy.present().is_none_or(|copy| copy.digest != manifest.digest));
        let is_held = is_edit && is_new && self.is_named;
        match (&self.problem, state) {
            (_, state @ (State::Offline | State::Blocked(_))) => (action, state),
            _ if is_edit && self.must_wait => (scale(), State::Pending),
            _ if is_edit && is_current && self.awaits_release => (scale(), State::Queued),
            // Nothing is reported before every outcome is known, or a restart would change the status and change it back.
            (_, State::InSync | State::Pending) if self.is_pending => {
                (if is_held { Action::NoOp } else { action }, State::Pending)
            }
            (Some(problem), _) if is_held => (Action::NoOp, State::Blocked(problem.clone())),
            (Some(problem), State::InSync | State::Queued) => (action, State::Blocked(problem.clone())),
            (_, state) => (action, state),
        }
    }
}

fn lacks(dependency: &Key, problem: &Problem) -> Problem {
    Problem { detail: format!("lacks {dependency}: it {}", problem.detail), is_invalid: false, ..*problem }
}
