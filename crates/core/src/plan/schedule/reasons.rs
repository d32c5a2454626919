//! Explains scheduling to users: why a member runs an object's pods or does not, and which settings cannot apply.

use federate_api::{Mode, Record, ReplicaMode, Shape, domain};

use super::{capacity, confinement, suitability};
use crate::{
    model::{HubObject, PodNature},
    plan::{Event, MemberView, Snapshot},
    policy::{
        Basis, Decision,
        scheduling::{is_scheduled, runs_whole},
        standing::{is_tainted, scheduling_of, worst_taint},
    },
};

/// One member's part in an object's scheduling.
#[derive(Debug, PartialEq)]
pub struct Reason {
    /// The member runs pods of the object.
    pub is_chosen: bool,
    /// A clause that can follow "because".
    pub why: String,
}

/// Why a member that the object's policy selects runs its pods under `record`, or runs none. `None` for any other member,
/// and for an object that is not scheduled.
pub fn explain(snapshot: &Snapshot, record: &Record, member: &MemberView) -> Option<Reason> {
    let (object, policy, name) = (snapshot.object.as_deref()?, snapshot.policy(), &*member.name);
    let (cluster_info, scheduling) = (&*member.cluster_info, scheduling_of(policy));
    let labels = cluster_info.labels.as_ref()?;
    let is_selected = snapshot.allows(name) && policy.is_none_or(|policy| policy.chooses(name, labels));
    if !(is_selected && matches!(snapshot.decision, Some(Decision::Follow { .. })))
        || record.mode == Mode::None
        || object.total() == Some(0)
        || !is_scheduled(snapshot.key.resource.kind, object, snapshot.kind.is_custom(), policy)
    {
        return None;
    }
    let is_host = |name: &str| {
        record.includes(name) && object.total().is_none_or(|total| record.share(name, total) > 0)
    };
    let hosts = || snapshot.members.iter().filter(|other| is_host(&other.name));
    let standing = suitability::standing(snapshot, member);
    let tier = (!scheduling.tiers.is_empty()).then(|| match standing.tier as usize {
        index if index < scheduling.tiers.len() => format!("is in tier {}", index + 1),
        _ => "is in no tier".to_owned(),
    });
    let confined_by = confinement::members(snapshot, record).map(|_| {
        if record.volumes_in.is_some() { "the workload's volumes are" } else { "the application runs" }
    });

    if is_host(name) {
        let spread = scheduling.spread.iter().filter_map(|over| {
            Some(format!("has {}={}", over.topology_key, domain(labels, &over.topology_key)?))
        });
        let room = standing.room.map(|room| format!("has room for {room} more"));
        let runs = member
            .last_known
            .as_ref()
            .filter(|copy| copy.replicas != Some(0))
            .map(|_| "runs it already".to_owned());
        let facts = Vec::from_iter(runs.into_iter().chain(tier).chain(spread).chain(room));
        let why = match (confined_by, standing.misfit) {
            (_, None) if standing.room == Some(0) && object.pods_in(name, None) == 0 => {
                "no member has room, so the pods will be pending there".to_owned()
            }
            (Some(by), None) => format!("{by} there"),
            (_, Some(misfit)) => format!("new pods will be pending there: {misfit}"),
            _ if facts.is_empty() && cluster_info.nodes.is_some() => "its nodes can hold the pods".to_owned(),
            _ if facts.is_empty() => "it is selected".to_owned(),
            _ => format!("it {}", facts.join(", and ")),
        };
        return Some(Reason { is_chosen: true, why });
    }
    let preference = policy.map(|policy| policy.preference(name));
    let is_later = || hosts().all(|host| suitability::standing(snapshot, host).turn() < standing.turn());
    let why = match (worst_taint(policy, cluster_info), &standing.misfit, tier) {
        _ if !member.ready => "it is offline".to_owned(),
        _ if cluster_info.cordoned => "it is cordoned, drained or paused".to_owned(),
        (Some(taint), ..) if is_tainted(policy, cluster_info) || is_later() => {
            format!("its taint {} is not tolerated", taint.key)
        }
        (_, Some(misfit), _) => misfit.to_string(),
        _ if standing.room == Some(0) => "its nodes have no room".to_owned(),
        _ if capacity::room(snapshot, record, name).is_some() => "the pods did not start there".to_owned(),
        _ if preference.is_some_and(|own| own.max == Some(0) || own.weight == 0) => {
            "the preferences give it none".to_owned()
        }
        (.., Some(tier)) if is_later() => format!("it {tier}, and earlier ones take every pod"),
        _ if let Some(by) = confined_by => format!("{by} elsewhere"),
        _ if let Some(count) = scheduling.count.filter(|count| hosts().count() >= *count as usize) => {
            format!("the count of {count} is reached")
        }
        _ => "other members take every pod".to_owned(),
    };
    Some(Reason { is_chosen: false, why })
}

/// The warning that the object's policy has a setting which the object cannot follow.
pub fn not_applicable(snapshot: &Snapshot, object: &HubObject, record: &Record) -> Option<Event> {
    let Some(Decision::Follow { policy: Some(policy), mode, basis, .. }) = &snapshot.decision else {
        return None;
    };
    let (kind, scheduling) = (snapshot.key.resource.kind, policy.scheduling());
    let replicas = policy.spec.replicas.as_ref();
    let asks_division = replicas.is_some_and(|own| own.mode == Some(ReplicaMode::Divided) || own.rebalance)
        || policy.has_preferences();
    let is_everywhere = *basis == Basis::Auto
        && (record.application.as_ref().is_some_and(|own| own.shape == Shape::AddOn)
            || object.pods().is_some_and(|pods| pods.nature == PodNature::PerNode));
    let is_whole = runs_whole(object, *mode, *basis);
    let (setting, why) = match () {
        () if asks_division && is_whole && object.is_custom_workload() => (
            "replicas",
            format!(
                "a custom resource is divided only by a policy that names the kind {kind} and has the mode Divided"
            ),
        ),
        () if asks_division && is_whole && (object.needs().is_some() || policy.is_only_for(kind))
            // An autoscaler, a disruption budget and a ScaledJob divide their own numbers.
            && object.distribution.divides_nothing() && record.hosts.is_none() =>
        {
            let why = match snapshot.kind.is_custom() {
                true => "it has no replica count at the specReplicasPath of a scale subresource".to_owned(),
                false => format!("a {kind} cannot be divided"),
            };
            ("replicas", format!("{why}, so each member gets all of it"))
        }
        () if !scheduling.chooses() => return None,
        () if !is_scheduled(kind, object, snapshot.kind.is_custom(), Some(policy))
            && policy.is_only_for(kind) =>
        {
            ("scheduling", format!("a {kind} has no pods, so every selected member gets it"))
        }
        () if is_everywhere && (scheduling.count.is_some() || scheduling.by_capacity) => (
            "scheduling",
            "it runs in every member under the mode Auto; set the mode Duplicated to choose some".to_owned(),
        ),
        () if is_whole
            && object.needs().is_some()
            && scheduling.by_capacity
            && scheduling.count.is_none() =>
        {
            ("byCapacity", "it runs whole in every selected member; set a count to choose some".to_owned())
        }
        () => return None,
    };
    Some(Event::warning(
        "NotApplicable",
        format!("The setting {setting} of {} does not apply to it: {why}.", policy.id),
    ))
}
