//! Finds how far the objects that a workload depends on have come in each member.

use std::sync::Arc;

use federate_api::Key;
use federate_core::{
    model::{HubObject, is_default_account, linked},
    plan::{Activity, MemberView},
    relations,
};

use super::{PolicySnapshot, View};

impl View {
    /// Sets [`MemberView::dependencies`]. A dependency that some member lacks is planned, so that the workload waits for
    /// exactly as long as the controller is about to deliver it.
    pub(super) fn check_dependencies(
        &self,
        key: &Key,
        object: &HubObject,
        members: &mut [MemberView],
        policies: &PolicySnapshot,
        activity: &dyn Fn(&Arc<str>, &Key) -> Activity,
    ) {
        if object.is_dry_run() || object.has_ended() {
            return;
        }
        for (other, dependency) in relations::dependencies(&*self.hub, key, object) {
            let is_settled = dependency.is_paused_or_resuming()
                || (is_delivered(&other, &dependency, policies) && !self.is_in_release(&other, policies));
            let Some(kind) =
                self.hub.kind_of(&other).filter(|_| !is_settled && dependency.account().is_none())
            else {
                continue;
            };
            let snapshot = self.snapshot(&other, kind, activity);
            let plan = federate_core::plan(&snapshot);
            // A member's own default account is the right one to run as, even if it lacks the hub's fields.
            let is_named = object.uses().contains(&other) && !is_default_account(&other);
            // Budgets and autoscalers go where the pods are, and so come after them.
            let must_arrive = dependency.autoscaler().is_none()
                && (dependency.pod_selector().is_none() || other.resource == linked::SERVICE);
            for member in members.iter_mut() {
                member.dependencies.add(&member.name, &snapshot, &plan, is_named, must_arrive);
            }
        }
    }
}

/// Whether every member that is online has an object exactly as the hub has it, which is the common case.
fn is_delivered(key: &Key, object: &HubObject, policies: &PolicySnapshot) -> bool {
    let mut online = policies
        .members
        .iter()
        .filter(|member| member.admits(key) && member.with_health(|health| health.ready));
    let (Some(manifest), Some(record)) = (&object.manifest, object.record()) else { return false };
    record.overridden.is_empty()
        && online.all(|member| {
            member.get(key).present().is_some_and(|copy| copy.digest == manifest.digest && !copy.terminating)
        })
}
