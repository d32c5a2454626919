//! Applies an object's scheduling policy to its snapshot, for replicas and for the parts of a Job alike.

use std::time::Duration;

use federate_api::{Counts, Mode, Record};

use super::{allocate::Constraints, confinement, shares};
use crate::{
    model::{HubObject, Misfit},
    plan::{Event, MemberView, Snapshot},
    policy::{
        Decision,
        scheduling::UNSCHEDULABLE,
        standing::{Standing, Topologies, scheduling_of},
    },
};

const READING_RECHECK: Duration = Duration::from_millis(250);

/// How well a member suits the snapshot's object. Pods that are ready there outweigh what its nodes seem to say, since the
/// member's admission may change them.
pub fn standing(snapshot: &Snapshot, member: &MemberView) -> Standing {
    let Some(object) = snapshot.object.as_deref() else { return Standing::default() };
    let mut standing = Standing::of(object, snapshot.policy(), &member.name, &member.cluster_info);
    let is_proven = member.last_known.as_ref().is_some_and(|copy| {
        object.manifest.as_ref().is_some_and(|manifest| manifest.template == copy.template)
            && copy.rollout.ready > copy.rollout.replicas.saturating_sub(copy.rollout.updated)
    });
    if is_proven && standing.misfit.as_ref().is_some_and(|misfit| *misfit != Misfit::NoReadyNode) {
        (standing.misfit, standing.room, standing.is_proven) = (None, None, true);
    }
    standing
}

/// The constraints on `total` pods, which are in `holders` members so far. An application or a volume has met the count
/// already, and a placement that is kept gives up no member.
pub fn constraints<'a>(snapshot: &'a Snapshot, record: &Record, total: u32, holders: u32) -> Constraints<'a> {
    let is_chosen = confinement::members(snapshot, record).is_some();
    let is_kept = matches!(snapshot.decision, Some(Decision::Keep { .. }));
    let scheduling = scheduling_of(snapshot.policy());
    Constraints {
        key: format!("{}/{}", snapshot.key.namespace, snapshot.key.name),
        rebalance: false,
        count: scheduling
            .count
            .filter(|_| !is_chosen)
            .map(|count| if is_kept { count.max(holders) } else { count }),
        topologies: Topologies::new(scheduling, if is_kept { 0 } else { total }),
        spans_domains: !record.weighted && !scheduling.by_capacity,
    }
}

/// Waits, for a few seconds after a start, until the members' nodes are known, if the object is about to get pods.
pub fn await_nodes(
    snapshot: &Snapshot,
    object: &HubObject,
    old: Option<&Record>,
    record: &Record,
) -> Result<(), Duration> {
    let adds_pods = || match old {
        Some(old) => {
            old.mode == Mode::Divided
                && object.total().map(u64::from) > Some(shares::sum(old.split.values().copied()))
        }
        None => true,
    };
    let is_awaited = |member: &MemberView| member.is_reading_capacity && record.includes(&member.name);
    let is_placed_by_nodes = object.needs().is_some() || object.mounts.is_some();
    if is_placed_by_nodes && snapshot.members.iter().any(is_awaited) && adds_pods() {
        Err(READING_RECHECK)
    } else {
        Ok(())
    }
}

/// See [`Record::standby`]. A member of a later tier that runs more than its minimum has taken overflow, and is no standby.
pub fn standby(snapshot: &Snapshot, object: &HubObject, record: &Record) -> Counts {
    let (Some(Decision::Follow { policy: Some(policy), .. }), Some(total)) =
        (&snapshot.decision, object.replicas)
    else {
        let kept = object.record().filter(|_| matches!(snapshot.decision, Some(Decision::Keep { .. })));
        let mut standby = kept.map(|old| old.standby.clone()).unwrap_or_default();
        standby.retain(|name, _| kept.is_some_and(|old| old.split.get(name) == record.split.get(name)));
        return standby;
    };
    let members = snapshot.members.iter().filter(|_| !policy.scheduling().tiers.is_empty());
    let tiers = members.filter_map(|member| {
        let (name, share) = (&*member.name, record.share(&member.name, total));
        let is_spare = share > 0 && (record.mode != Mode::Divided || share <= policy.preference(name).min);
        let tier = policy.scheduling().tier_of(name, member.cluster_info.labels.as_ref()?);
        (is_spare && tier > 0).then(|| (name.to_owned(), tier))
    });
    tiers.collect()
}

/// The warning that a workload's replicas are in fewer domains than its policy requires.
pub fn unmet_spread(snapshot: &Snapshot, record: &Record) -> Option<Event> {
    let total = shares::sum(record.split.values().copied()).try_into().unwrap_or(u32::MAX);
    let hosts = snapshot.members.iter().filter(|member| record.split.contains_key(&*member.name));
    let topologies = Topologies::new(scheduling_of(snapshot.policy()), total);
    let (key, found, min) = topologies.shortfall(hosts.map(|member| &*member.cluster_info))?;
    let why = match () {
        () if record.volumes_in.is_some() => "it stays with its volumes",
        () if record.manual => "its failover is Manual",
        () if record.application.as_ref().is_some_and(|own| !own.members.is_empty()) => {
            "it stays with its application"
        }
        () => "no other member can take its pods now",
    };
    Some(Event::warning(
        "SpreadUnmet",
        format!("It runs in {found} of the {min} values of {key} that it must spread over, because {why}."),
    ))
}

/// The warning that an object's pods are kept to a member that cannot hold them, while another member could.
pub fn kept_from_nodes(snapshot: &Snapshot, object: &HubObject, record: &Record) -> Option<Event> {
    let names = confinement::members(snapshot, record).filter(|_| !object.has_ended())?;
    let is_host = |member: &&MemberView| {
        let pods = object.total().map_or(0, |total| record.share(&member.name, total));
        (pods > 0 || record.is_running_in(&member.name))
            && !member.last_known.as_ref().is_some_and(|copy| copy.is_rolled_out())
    };
    let (host, misfit) = snapshot
        .members
        .iter()
        .filter(is_host)
        .find_map(|own| Some((own, standing(snapshot, own).misfit?)))?;
    let mut others =
        snapshot.members.iter().filter(|own| own.cluster_info.nodes.is_some() && !names.contains(&*own.name));
    let other = others.find(|own| standing(snapshot, own).misfit.is_none())?;
    let (with, remedy) = match record.volumes_in {
        Some(_) => ("volumes", "Give that member such a node"),
        None => ("application", "If it does not call the rest, give it a Placement of its own"),
    };
    let (host, other) = (&host.name, &other.name);
    Some(Event::warning(
        UNSCHEDULABLE,
        format!(
            "It stays with its {with} in {host}, where {misfit}, although {other} could hold its pods. {remedy}."
        ),
    ))
}
