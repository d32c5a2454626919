//! Summarises the state of an object's copies in its status, its Events and its problem annotation.

use std::{collections::BTreeSet, time::Duration};

use federate_api::Mode;

use super::{
    Event, MemberStatus, Plan, Progress, Report, Snapshot, State, annotation, application, backends,
    name_some,
    schedule::{autoscale, replicas::unassigned_replicas},
    steps::{KindSteps, Unplaced},
    sync_member::PlacedObject,
    volumes,
};
use crate::{
    application::SCATTERED,
    model::{Digest, HubObject, KUBE_SYSTEM},
    policy::{Decision, standing::is_tainted},
};

const UNPLACED: &str = "Unplaced";
/// The reason of the Event on an object that stays on the hub.
pub const NOT_PLACED: &str = "NotPlaced";

/// Why an object in [`Mode::None`] stays on the hub.
pub fn not_placed_event(snapshot: &Snapshot) -> Event {
    let is_in_kube_system = *snapshot.key.namespace == *KUBE_SYSTEM;
    let message = if is_in_kube_system
        && snapshot.object.as_ref().is_none_or(|object| object.pods().is_none())
    {
        format!(
            "It stays on the hub, because no propagated workload in {KUBE_SYSTEM} depends on it. To propagate it, give its name in a policy's resources."
        )
    } else if snapshot.needs_naming {
        format!(
            "It stays on the hub, which it also governs. To propagate it, name the kind {} in a policy's resources.",
            snapshot.key.resource.kind
        )
    } else {
        "It stays on the hub, because no policy selects it and its default placement is none.".to_owned()
    };
    Event::normal(NOT_PLACED, message)
}

/// Tells the author of a new object that it is never propagated. Nothing is stored on such an object, so only its
/// age shows that the Event is due.
pub fn kept_event(snapshot: &Snapshot, object: &HubObject) -> Option<Event> {
    const NEW_FOR: Duration = Duration::from_secs(60);
    let is_new = snapshot.now.duration_since(object.created?).unsigned_abs() < NEW_FOR;
    Some(Event::normal(NOT_PLACED, why_kept(snapshot, object).filter(|_| is_new)?))
}

fn why_kept(snapshot: &Snapshot, object: &HubObject) -> Option<String> {
    object
        .why_kept_in(snapshot.namespace.as_deref())
        .map(|why| format!("It stays on the hub, because {why}."))
}

/// A sentence on why no member is meant to have an object that a user wrote; `None` for any other object.
pub fn why_on_hub(snapshot: &Snapshot) -> Option<String> {
    let object = snapshot.object.as_deref()?;
    let is_unplaced = object.manifest.is_some()
        && matches!(snapshot.decision, Some(Decision::Follow { .. }))
        && object.record().is_some_and(|record| record.mode == Mode::None && record.members.is_none());
    why_kept(snapshot, object).or_else(|| is_unplaced.then(|| not_placed_event(snapshot).message))
}

/// Whether an object that is only propagated along with a workload may be needed by one later in the same file.
fn may_be_needed(snapshot: &Snapshot, object: &HubObject) -> bool {
    use crate::model::linked::{ACCOUNT, CLAIM, CLUSTER_ROLE, CONFIG_MAP, ROLE, SECRET, SERVICE};
    let can_be_used =
        [ACCOUNT, CLAIM, CLUSTER_ROLE, CONFIG_MAP, ROLE, SECRET, SERVICE].contains(&snapshot.key.resource);
    let is_linked = object.links.as_ref().is_some_and(|links| {
        !links.accounts.is_empty() || !links.backends.is_empty() || links.selector.is_some()
    });
    (snapshot.needs_naming || *snapshot.key.namespace == *KUBE_SYSTEM) && (can_be_used || is_linked)
}

/// What the author of an object that has just been written should know at once: that it stays on the hub, or is held.
pub fn warning_for_author(snapshot: &Snapshot) -> Option<String> {
    let object = snapshot.object.as_deref()?;
    why_kept(snapshot, object).or_else(|| match snapshot.decision.as_ref()? {
        Decision::Keep { why, .. } => Some(why.message.clone()),
        // A Namespace goes wherever its contents do.
        Decision::Follow { mode: Mode::None, members: None, .. }
            if !snapshot.key.is_namespace() && !may_be_needed(snapshot, object) =>
        {
            Some(not_placed_event(snapshot).message)
        }
        Decision::Follow { .. } => None,
    })
}

/// Adds to `plan` what the hub object should show, given the state of each member.
pub fn add_to<'a>(
    mut plan: Plan,
    placed: PlacedObject<'a>,
    statuses: &'a [MemberStatus<'a>],
    available_in_leaving: u32,
) -> Plan {
    let PlacedObject { snapshot, steps, object, record, .. } = placed;
    let total = autoscale::total(snapshot, object, record).unwrap_or(0);
    let conflict = plan.events.iter().find(|event| event.reason == volumes::CONFLICT).cloned();
    let unplaced = conflict
        .or_else(|| unplaced(placed, total, statuses))
        .or_else(|| application::problem(snapshot, object, record));
    let is_news =
        |event: &Event| [UNPLACED, SCATTERED].contains(&event.reason) && !plan.events.contains(event);
    plan.events.extend(unplaced.clone().filter(is_news));
    let release_failure = snapshot.staging.as_ref().and_then(|staging| staging.failure(&snapshot.key));
    plan.events.extend(release_failure.clone());
    let is_in_release = snapshot.staging.as_ref().is_some_and(|staging| staging.is_changed());
    let progress = Progress {
        object,
        record,
        total,
        statuses,
        available_in_leaving,
        unplaced,
        release_failure,
        is_in_release,
        now: snapshot.now,
    };
    plan.is_delivered = progress.online().next().is_some()
        && progress.online().all(|member_status| member_status.state == State::InSync);
    report(snapshot, steps, &progress, &mut plan);
    plan
}

/// Adds what the hub object and its revisions should show.
fn report(snapshot: &Snapshot, steps: &dyn KindSteps, progress: &Progress<'_>, plan: &mut Plan) {
    let (kind, object) = (snapshot.kind, progress.object);
    // A status that is written while members are pending would be outdated within milliseconds.
    if progress.statuses.iter().any(|member_status| member_status.state == State::Pending) {
        plan.revision = steps.revise(snapshot, object, None);
        return;
    }
    if let Some(rules) = kind.capabilities().status {
        let old = object.status();
        let mut status = rules.aggregate(progress, &old);
        status.iter_mut().for_each(|status| steps.complete_status(snapshot, progress, status));
        if let Some(left) = status.as_ref().and_then(|status| steps.status_expires_in(progress, status)) {
            plan.recheck_in(left);
        }
        plan.revision = steps.revise(snapshot, object, status.as_ref());
        let status = status.filter(|new| Digest::of(new) != Digest::of(&old));
        // The name also marks the status as ours, so it is written before the status and removed after it.
        plan.report = match rules.source(progress, &old) {
            source if source != object.status_from.as_deref() && (source.is_some() || status.is_none()) => {
                Some(Report::StatusFrom(source.map(str::to_owned)))
            }
            _ => status.map(Report::Status),
        };
    }
    if plan.report.is_none() {
        let awaits_policy = snapshot.needs_naming && progress.record.mode == Mode::None;
        plan.report =
            annotation::report(kind, object, plan, awaits_policy.then(|| not_placed_event(snapshot)));
    }
}

/// Why the object, or some of its `total` replicas, is not where it was asked to be.
fn unplaced(placed: PlacedObject<'_>, total: u32, statuses: &[MemberStatus<'_>]) -> Option<Event> {
    let PlacedObject { snapshot, steps, object, record, .. } = placed;
    let missing = unassigned_replicas(record, total);
    let has_no_host =
        object.distribution.is_whole() && record.hosts.as_ref().is_some_and(|hosts| hosts.is_empty());
    let no_member_can_take = |what: &str| {
        let placed = record.split.values().fold(0u32, |sum, share| sum.saturating_add(*share));
        if let Some(allowance) = snapshot.allowance.as_ref().filter(|own| own.pods <= placed) {
            return Event::warning(UNPLACED, format!("No member may take {what}: {allowance}."));
        }
        let message = match record.volumes_in.as_ref().filter(|names| !names.is_empty()) {
            Some(names) => format!(
                "No member can take {what}: its volumes are in {}, which is at its maximum, drained, offline or unjoined.",
                name_some(&Vec::from_iter(names))
            ),
            None if snapshot.members.iter().any(|own| is_tainted(snapshot.policy(), &own.cluster_info)) => {
                format!("No member can take {what}: all are tainted, at their maximum, cordoned or offline.")
            }
            None => format!("No member can take {what}: all are at their maximum, cordoned or offline."),
        };
        Event::warning(UNPLACED, message)
    };
    // Manual replicas and claims are not replaced when their member is unjoined, so the record goes on naming it.
    // What runs once reports its own runs, and has nothing left in a member once they have ended.
    let volumes = record.volumes_in.iter().flatten().filter(|_| !object.runs_once());
    let hosts = record.hosts.iter().flatten().filter(|_| record.application.is_some());
    let departed = record
        .split
        .keys()
        .chain(volumes)
        .chain(hosts)
        .filter(|name| !snapshot.rules.cluster_infos.contains_key(*name));
    let departed = Vec::from_iter(BTreeSet::from_iter(departed));
    Some(match (&snapshot.decision, steps.unplaced(snapshot, object, record)) {
        (Some(Decision::Keep { why, .. }), _) => why.clone(),
        _ if record.mode == Mode::None => not_placed_event(snapshot),
        (_, Some(Unplaced::Because(message))) => Event::warning(UNPLACED, message),
        (_, Some(Unplaced::NoMember)) => no_member_can_take("it"),
        _ if !departed.is_empty() => {
            let names = name_some(&departed);
            Event::warning(UNPLACED, format!("It is placed in {names}, which has left the federation."))
        }
        _ if has_no_host => backends::unplaced(snapshot, record)
            .map_or_else(|| no_member_can_take("it"), |message| Event::warning(UNPLACED, message)),
        _ if statuses.iter().all(|member_status| member_status.state == State::Offline) => {
            Event::warning("NoMembers", "None of its members is online.")
        }
        _ if missing == 0 => return None,
        _ => no_member_can_take(&format!("{missing} of its replicas")),
    })
}
