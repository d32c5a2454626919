//! Lets a fail-closed webhook configuration or an APIService leave a member before its Service and pods do.
//!
//! Both are planned to leave at the same change, by reconciles that run in any order. In between, the member would refuse
//! every request that the webhook concerns.

use std::{collections::HashMap, time::Duration};

use federate_api::{Key, Removal, resources::CRD};
use federate_core::{
    plan::{Action, MemberView, Plan, Snapshot},
    relations,
};
use federate_state::view::View;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The longest wait. The caller may be staying, because other pods serve it or it is paused.
const MAX_WAIT: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_millis(250);

/// When each object began to wait.
#[derive(Default)]
pub struct BackendRemovals(Mutex<HashMap<Key, Instant>>);

impl BackendRemovals {
    /// Takes out of `plan` the actions that would remove a backend from a member that still calls it.
    pub fn delay(&self, view: &View, snapshot: &Snapshot, plan: &mut Plan) {
        let key = &snapshot.key;
        let mut removals = Vec::from_iter(
            snapshot.members.iter().zip(&mut plan.actions).filter(|(member, action)| removes(member, action)),
        );
        let object = snapshot.object.as_ref().filter(|_| !removals.is_empty());
        let mut callers =
            object.map(|object| relations::callers(&*view.hub, key, object)).unwrap_or_default();
        // A CRD stays in a member whatever becomes of its conversion webhook.
        callers.retain(|caller| caller.resource != CRD);
        removals.retain(|(member, _)| {
            let has = |caller| {
                view.fleet.member(&member.name).is_some_and(|member| member.get(caller).present().is_some())
            };
            callers.iter().any(has)
        });
        let mut waiting = self.0.lock();
        if removals.is_empty() {
            waiting.remove(key);
        } else if waiting.entry(key.clone()).or_insert_with(Instant::now).elapsed() < MAX_WAIT {
            removals.into_iter().for_each(|(_, action)| *action = Action::NoOp);
            plan.recheck = Some(plan.recheck.map_or(RECHECK, |planned| planned.min(RECHECK)));
        }
    }
}

/// Whether an action deletes a copy, or takes its last pod.
fn removes(member: &MemberView, action: &Action) -> bool {
    match action {
        Action::Remove { removal, .. } => *removal == Removal::Delete,
        Action::Scale { replicas: 0, .. } | Action::Apply { replicas: Some(0), .. } => {
            member.copy.present().is_some_and(|copy| copy.replicas > Some(0))
        }
        _ => false,
    }
}
