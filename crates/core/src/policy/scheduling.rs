//! The part of scheduling that decides which members have a copy, and whose removals so pass the removal guard: taints,
//! and the count of an object that runs whole. Divided objects and applications choose among the members that are left.

use federate_api::{Failover, Mode, Names, Record, Shape, TaintEffect};
use federate_planner::{Choice, Eligible, Selection, select};
use jiff::Timestamp;

use super::{
    ClusterInfo, Policy, Rules,
    standing::{Standing, Topologies, is_tainted, scheduling_of, worst_taint},
    subject::{Basis, Subject, Target},
};
use crate::model::{HubObject, event::Event};

/// The reason of the warning on an object whose constraints no choice of members meets.
pub const UNSCHEDULABLE: &str = "Unschedulable";

/// Whether scheduling applies to an object. It does to all that describe pods. Other objects go to every selected member,
/// since pods may need them in any. A custom resource that a policy singles out stands for the pods of its operator.
pub fn is_scheduled(kind: &str, object: &HubObject, is_custom: bool, policy: Option<&Policy>) -> bool {
    let is_singled_out = |policy: &Policy| {
        policy.is_only_for(kind) || (object.is_custom_workload() && policy.names_kind(kind))
    };
    object.needs().is_some() || (is_custom && policy.is_some_and(is_singled_out))
}

/// Whether a taint takes an object away from a member. The users of a claim stay with their volumes, and a stateful
/// application with its data.
pub fn is_evicted(object: &HubObject, policy: Option<&Policy>, member: &ClusterInfo) -> bool {
    let application = object.record().and_then(|old| old.application.as_ref());
    worst_taint(policy, member).is_some_and(|taint| taint.effect == TaintEffect::NoExecute)
        && !object.mounts.as_ref().is_some_and(|mounts| mounts.can_confine || mounts.has_templates())
        && application.is_none_or(|own| own.shape != Shape::Stateful)
}

/// Whether a taint keeps a member from getting an object that runs whole. A divided object may have a copy there, and gets
/// no replicas.
fn is_kept_out(object: &HubObject, policy: Option<&Policy>, name: &str, member: &ClusterInfo) -> bool {
    let was_member =
        |old: &Record| old.members.as_ref().map_or(old.mode != Mode::None, |all| all.contains(name));
    is_tainted(policy, member) && !object.record().is_some_and(was_member)
}

/// Narrows the `members` of a workload that its application runs whole in each. No member loses a copy by this.
pub fn keep_out_of_tainted(
    object: &HubObject,
    policy: Option<&Policy>,
    members: &mut Option<Names>,
    rules: &Rules,
) {
    let all = || rules.cluster_infos.iter().filter(|_| rules.has_taints);
    for (name, _) in all().filter(|(name, member)| is_kept_out(object, policy, name, member)) {
        members.get_or_insert_with(|| all().map(|(name, _)| name.clone()).collect()).remove(name);
    }
}

/// Whether each of an object's members gets all of it, and no application or volume chooses among them.
pub fn runs_whole(object: &HubObject, mode: Mode, basis: Basis) -> bool {
    let is_divided =
        object.distribution.can_divide() || object.mounts.as_ref().is_some_and(|mounts| mounts.can_confine);
    let is_in_application = basis == Basis::Auto && object.pods().is_some();
    !is_in_application && (mode != Mode::Divided || !is_divided)
}

/// Whether a whole copy that counts towards a `count` is replaced when its member is lost or drained, or starts none of its
/// pods. One that may have data, or must not run twice, is not.
pub fn is_replaceable(object: &HubObject, policy: Option<&Policy>) -> bool {
    let is_manual = policy.and_then(|policy| policy.spec.failover).map(|own| own == Failover::Manual);
    scheduling_of(policy).count.is_some()
        && object.workload.is_some()
        && object.distribution.has_divisible_replicas()
        && !is_manual.unwrap_or(object.defaults_to_manual_failover())
}

/// Narrows a target. The error says which constraint the members cannot meet.
pub fn narrow(
    subject: Subject<'_>,
    policy: Option<&Policy>,
    target: Target,
    rules: &Rules,
    now: Timestamp,
) -> Result<Target, Event> {
    let (Subject { key, object, is_custom, .. }, scheduling) = (subject, scheduling_of(policy));
    let is_constrained = scheduling.count.is_some() || !scheduling.spread.is_empty();
    if !(is_constrained || rules.has_taints)
        || target.mode == Mode::None
        || !is_scheduled(key.resource.kind, object, is_custom, policy)
    {
        return Ok(target);
    }
    let has_copy = |name: &str| object.record().is_some_and(|record| record.includes(name));
    let is_whole = runs_whole(object, target.mode, target.basis);
    let selected = rules.cluster_infos.iter().filter(|(name, member)| {
        member.admits(key) && target.members.as_ref().is_none_or(|members| members.contains(*name))
    });
    let (eligible, tainted): (Vec<_>, Vec<_>) = selected.partition(|(name, member)| {
        !(is_evicted(object, policy, member) || (is_whole && is_kept_out(object, policy, name, member)))
    });
    if tainted.is_empty() && !is_constrained {
        return Ok(target);
    }

    let fail = |why: String| {
        let taints = match tainted.len() {
            0 => String::new(),
            count => format!(", without the {count} whose taints it does not tolerate"),
        };
        Err(Event::warning(UNSCHEDULABLE, format!("{why}{taints}")))
    };
    let members = || eligible.iter().map(|(_, member)| &***member);
    if eligible.len() < scheduling.count.unwrap_or(1) as usize {
        return fail(match scheduling.count {
            Some(count) => {
                format!("its count is {count}, and it has {} members to choose from", eligible.len())
            }
            None => "it has no member to choose from".to_owned(),
        });
    }
    let topologies = Topologies::new(scheduling, u32::MAX);
    if let Some((key, found, min)) = topologies.shortfall(members()) {
        return fail(format!("it must spread over {min} values of {key}, and its members have {found}"));
    }
    let names = eligible.iter().map(|(name, _)| String::clone(name));
    let Some(count) = scheduling.count.filter(|_| is_whole) else {
        return Ok(Target { members: Some(names.collect()), ..target });
    };

    let fails_over = is_replaceable(object, policy);
    let full = object.record().and_then(|old| old.full.as_ref()).filter(|full| full.until > now);
    let candidates = Vec::from_iter(eligible.iter().map(|(name, member)| {
        let standing = Standing::of(object, policy, name, member);
        let is_full = full.is_some_and(|full| full.room.get(*name) == Some(&0));
        let is_away = member.is_lost || member.drain.is_some() || is_full;
        let is_current = has_copy(name) && !(fails_over && is_away);
        let is_closed = member.cordoned || member.offline_since.is_some() || is_full || standing.is_avoided;
        // A member that is away keeps its place if no other can take it.
        let score = (!is_current && is_closed, !has_copy(name) && is_closed, standing.score());
        Eligible {
            name,
            is_current,
            is_last_resort: is_closed && fails_over,
            score,
            weight: standing.room.unwrap_or(0).into(),
            domains: topologies.domains(member),
        }
    }));
    // A copy goes on running in a member that is unjoined, so one that must not run twice keeps its place there.
    let is_pinned = !fails_over && policy.is_none_or(|policy| policy.spec.failover != Some(Failover::Auto));
    let recorded = object.record().and_then(|old| old.members.as_ref()).filter(|_| is_pinned);
    let unjoined = Vec::from_iter(
        recorded
            .into_iter()
            .flatten()
            .filter(|name| !rules.knows(name) && policy.is_some_and(|policy| policy.may_choose(name))),
    );
    let count = count
        .saturating_sub(unjoined.len() as u32)
        .max(candidates.iter().filter(|own| own.is_current).count().min(count as usize) as u32);
    let (key, min_domains) = (&format!("{}/{}", key.namespace, key.name), &topologies.min_domains);
    let choices =
        select(&Selection { key, wanted: count, at_most: count, min_domains, clusters: &candidates });
    // An outage is no intent, so a lost member keeps its copy. It is one too many when the member returns.
    let chosen = eligible.iter().zip(choices).filter(|((name, member), choice)| {
        *choice != Choice::Skipped || (fails_over && member.is_lost && has_copy(name))
    });
    Ok(Target {
        members: Some(chosen.map(|((name, _), _)| *name).chain(unjoined).cloned().collect()),
        ..target
    })
}

/// Whether a change in the observed labels of an object's members may be why its spread takes one of them away.
pub fn may_follow_observation(object: &HubObject, policy: Option<&Policy>, rules: &Rules) -> bool {
    let scheduling = scheduling_of(policy);
    scheduling.spread.iter().filter(|_| scheduling.count.is_some()).any(|over| {
        let mut own = rules
            .cluster_infos
            .iter()
            .filter(|(name, _)| object.record().is_some_and(|old| old.includes(name)));
        own.any(|(_, member)| member.history.get(&over.topology_key).is_some_and(|values| values.len() > 1))
    })
}
