//! Compares one member's copy with its manifest.

use federate_api::Observed;

use super::{Action, Gate, MemberView, Outcome, Problem, State, member_manifest::MemberManifest};

/// The apply that would bring a member's copy in sync, or no action if the copy is in sync or must wait.
pub fn step(member: &MemberView, wanted: &MemberManifest, replicas: Option<u32>) -> (Action, State) {
    let hold = |state| (Action::NoOp, state);
    let apply = wanted.apply(member, replicas);
    let outcome = member.outcome_of(&apply);
    match (&member.copy, &member.namespace) {
        (Observed::Unsynced, _) => {
            return hold(member.problem.clone().map_or(State::Pending, State::Blocked));
        }
        (Observed::Absent, Gate::Open) => {}
        (Observed::Absent, Gate::Pending) => return hold(State::Pending),
        (Observed::Absent, Gate::Blocked(problem)) => return hold(State::Blocked(problem.clone())),
        (Observed::Present(copy), _) if copy.terminating => {
            return hold(State::Blocked(Problem::waiting("is still deleting an earlier copy")));
        }
        (Observed::Present(copy), _) => {
            let is_as_altered = matches!(outcome, Some(Outcome::Altered { digest, replicas: admitted })
                if copy.equals(*digest, replicas.and(*admitted)));
            if copy.equals(wanted.manifest.digest, replicas) || is_as_altered {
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
