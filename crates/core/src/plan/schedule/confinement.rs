//! The members to which its volumes or its application confine an object's pods.

use federate_api::{Names, Record};
use federate_planner::Preference;

use crate::{
    plan::{MemberView, Snapshot},
    policy::standing::is_tainted,
};

/// The only members that may run the object's pods; `None` if its policy alone decides. Volumes cannot move, so they take
/// precedence.
pub fn members<'a>(snapshot: &'a Snapshot, record: &'a Record) -> Option<&'a Names> {
    let runs_once = snapshot.object.as_ref().is_some_and(|object| object.runs_once());
    let assignment = snapshot.assignment.as_ref().filter(|_| record.application.is_some() || runs_once);
    record.volumes_in.as_ref().or_else(|| assignment?.members.as_ref())
}

/// Whether the object's pods may run in this member.
pub fn allows(snapshot: &Snapshot, record: &Record, member: &str) -> bool {
    members(snapshot, record).is_none_or(|names| names.contains(member))
}

/// Whether the rest of the object's application runs in this member, and needs a pod of the object there.
pub fn needs_pod(snapshot: &Snapshot, record: &Record, member: &str) -> bool {
    snapshot.assignment.as_ref().is_some_and(|assignment| assignment.is_in_each)
        && record.volumes_in.is_none()
        && members(snapshot, record).is_some_and(|names| names.contains(member))
}

/// Adjusts a member's preference: no pods outside the confinement, and some where they are needed.
pub fn prefer(snapshot: &Snapshot, record: &Record, member: &str, wanted: Preference) -> Preference {
    match &record.volumes_in {
        _ if !allows(snapshot, record, member) => Preference::NONE,
        Some(names) if names.len() == 1 => Preference {
            weight: wanted.weight.max(1),
            min: wanted.min,
            max: wanted.max.filter(|max| *max > 0),
        },
        _ if needs_pod(snapshot, record, member) && wanted.max != Some(0) => {
            Preference { min: wanted.min.max(1), ..wanted }
        }
        _ => wanted,
    }
}

/// Whether a cordon or a taint keeps new pods out of a member. Either only sends pods elsewhere, so it does not stop pods that
/// can run nowhere else. A drain does.
pub fn is_cordoned(snapshot: &Snapshot, record: &Record, member: &MemberView) -> bool {
    let is_closed =
        |own: &MemberView| own.cluster_info.cordoned || is_tainted(snapshot.policy(), &own.cluster_info);
    let has_alternative = || match (&record.volumes_in, members(snapshot, record)) {
        (Some(names), _) => names.len() != 1 || !names.contains(&*member.name),
        (None, Some(names)) => {
            let mut others = snapshot.members.iter().filter(|other| names.contains(&*other.name));
            !names.contains(&*member.name) || others.any(|other| !is_closed(other))
        }
        (None, None) => true,
    };
    is_closed(member) && (member.cluster_info.drain.is_some() || has_alternative())
}
