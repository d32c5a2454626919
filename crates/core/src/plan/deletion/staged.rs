//! Carries out a deletion that is part of a release.
//!
//! The hub object goes at once, so that it can be created again. Its Tombstone and its stable version keep the copies of the
//! members that wait, and bring back those of a release that fails.

use federate_api::{Observed, OwedMember, Removal, TombstoneSpec};

use super::{remove, tombstone};
use crate::{
    model::{HubObject, Stable},
    plan::{
        Action, HubWrite, MemberView, Plan, Problem, Snapshot, State, Wanted, copy_step,
        member_manifest::{MemberManifest, Parts},
        steps::KindSteps,
    },
    policy::bound,
};

/// The Tombstone of an object whose deletion goes through waves. That of a Namespace, or within one that is being deleted,
/// does not, and neither does the clean-up of a run that has ended.
pub fn tombstone(snapshot: &Snapshot, steps: &dyn KindSteps, object: &HubObject) -> Option<TombstoneSpec> {
    snapshot.staging.as_ref().filter(|_| !snapshot.key.is_namespace() && !object.has_ended())?;
    let record = object.record()?;
    let members = || {
        snapshot.members.iter().filter(|member| member.last_known.is_some() || record.includes(&member.name))
    };
    let mut spec = tombstone::for_members(snapshot, Removal::Delete, members());
    for (owed, member) in spec.members.iter_mut().zip(members()) {
        let planned = object.replicas.map(|total| record.share(&member.name, total));
        owed.replicas = member.last_known.as_ref().and_then(|copy| copy.replicas).or(planned);
        owed.patch =
            steps.member_patch(snapshot, object, record, &member.name).map(|patch| patch.to_string());
    }
    Some(TombstoneSpec { staged: true, ..spec }).filter(|spec| !spec.members.is_empty())
}

/// Plans a staged Tombstone. Once the release has completed or its policy is gone, it becomes an ordinary one.
pub fn plan(snapshot: &Snapshot, spec: &TombstoneSpec) -> Plan {
    let owed = |member: &MemberView| spec.members.iter().find(|owed| owed.name == *member.name);
    if snapshot.staging.is_none() {
        let members =
            snapshot.members.iter().filter(|member| member.last_known.is_some() || owed(member).is_some());
        return HubWrite::Tombstone(Some(tombstone::for_members(snapshot, Removal::Delete, members))).into();
    }
    let mut plan = Plan::default();
    for member in &snapshot.members {
        let has_part = owed(member).is_some() || member.last_known.is_some() || joins_users(snapshot, member);
        let (action, state) = match snapshot.wanted_in(member) {
            _ if !member.ready || !has_part => (Action::NoOp, State::Offline),
            Wanted::Current | Wanted::Absent => match remove::step(member, Removal::Delete, &mut plan.events)
            {
                // The check that a copy is gone is repeated from time to time, which is no news for the release.
                Some(Action::Verify) => (Action::Verify, State::InSync),
                Some(action) => (action, State::Pending),
                None => (Action::NoOp, State::InSync),
            },
            Wanted::Unchanged => (Action::NoOp, State::InSync),
            Wanted::Stable(stable) => keep(snapshot, stable, member, owed(member))
                .unwrap_or_else(|problem| (Action::NoOp, State::Blocked(problem))),
        };
        match state {
            State::InSync => drop(plan.settled.insert(member.name.to_string())),
            State::Blocked(problem) => plan.blocked.push((member.name.clone(), problem)),
            _ => {}
        }
        plan.actions.push(action);
    }
    plan
}

/// Whether a member that has joined the policy since needs the object, because the stable version of a workload uses it.
fn joins_users(snapshot: &Snapshot, member: &MemberView) -> bool {
    let is_config =
        ["ConfigMap", "Secret", "ServiceAccount"].iter().any(|kind| snapshot.key.resource.is("", kind));
    let policy = snapshot.staging.as_ref().and_then(|staging| {
        snapshot.rules.within_reach_of(&snapshot.key).find(|own| own.id == staging.policy)
    });
    let is_chosen = policy
        .zip(member.cluster_info.labels.as_ref())
        .is_some_and(|(policy, labels)| policy.chooses(&member.name, labels));
    is_config
        && is_chosen
        && bound(&snapshot.key, snapshot.namespace.as_deref())
            .is_none_or(|bound| bound.includes(&member.name))
}

/// Keeps a member at the stable version.
fn keep(
    snapshot: &Snapshot,
    stable: &Stable,
    member: &MemberView,
    owed: Option<&OwedMember>,
) -> Result<(Action, State), Problem> {
    let former =
        stable.as_hub_object(snapshot.kind).ok_or_else(|| Problem::waiting("has no stable version"))?;
    if snapshot.rules.forbidding(&snapshot.key, &former, &member.name).is_some() {
        return Ok((Action::NoOp, State::InSync));
    }
    let replicas = match &member.copy {
        Observed::Present(copy) => copy.replicas.filter(|_| !copy.is_rescaled),
        _ => owed.and_then(|owed| owed.replicas),
    };
    let patch = owed.and_then(|owed| serde_json::from_str(owed.patch.as_ref()?).ok());
    let parts = Parts { replicas, patch, ..Parts::of_stable(snapshot, stable, member)? };
    let wanted = MemberManifest::build(snapshot, member, &former, parts)?;
    Ok(copy_step::step(member, &wanted, wanted.replicas))
}
