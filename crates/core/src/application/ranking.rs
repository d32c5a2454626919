//! Picks an application's members by how they suit all of its workloads.

use federate_api::Names;
use federate_planner::{Choice, Eligible, Selection, select};

use super::workload::Workload;
use crate::policy::{
    ClusterInfo,
    standing::{Standing, Topologies},
};

/// A member that the application may use.
pub(super) struct Ranked<'a, B, A> {
    pub name: &'a str,
    pub cluster_info: &'a ClusterInfo,
    /// The application has the member, and may keep it.
    pub is_staying: bool,
    /// Some of the application's pods have been found not to fit.
    pub is_short_of_room: bool,
    /// The lesser comes first, whatever suits the pods.
    pub before: B,
    /// The lesser comes first among members that suit the pods equally.
    pub after: A,
}

/// How one member suits the workloads together.
struct Suitability {
    /// It could never hold a workload that would have to run in it.
    is_unfit: bool,
    /// It has no room for such a workload.
    is_full: bool,
    /// How many workloads it could never hold.
    misfits: usize,
    turn: (bool, u32),
    /// How many thousandths of the application fit; `None` unless that goes by capacity.
    room: Option<u64>,
}

impl Suitability {
    fn of(workloads: &[&Workload], name: &str, cluster_info: &ClusterInfo, is_only_member: bool) -> Self {
        // The room that a workload's own pods take is there for it.
        let all = Vec::from_iter(workloads.iter().map(|own| {
            let standing = own.standing(name, cluster_info);
            (
                own,
                Standing {
                    room: standing.room.map(|room| room.saturating_add(own.object.pods_in(name, None))),
                    ..standing
                },
            )
        }));
        let has_served = workloads.iter().any(|own| own.is_served());
        let needed = || all.iter().filter(|(own, _)| is_only_member || own.is_served() || !has_served);
        let part = |(own, standing): &(&&Workload, Standing)| {
            Some(u64::from(standing.room?) * 1000 / u64::from(own.replicas.max(1)))
        };
        Self {
            is_unfit: needed().any(|(_, standing)| standing.misfit.is_some()),
            is_full: needed().any(|(_, standing)| standing.room == Some(0)),
            misfits: all.iter().filter(|(_, standing)| standing.misfit.is_some()).count(),
            turn: all.iter().map(|(_, standing)| standing.turn()).max().unwrap_or_default(),
            room: needed().filter_map(part).min(),
        }
    }
}

/// Up to `count` members, or `at_most` for the sake of the spread. A member that is unfit or full, or whose tier is not
/// yet needed, is not taken only to reach the count.
pub(super) fn pick<B: Ord + Copy, A: Ord + Copy>(
    key: &str,
    workloads: &[&Workload],
    members: &[Ranked<'_, B, A>],
    topologies: &Topologies<'_>,
    (count, at_most): (u32, u32),
) -> Names {
    let rated = Vec::from_iter(
        members.iter().map(|own| (own, Suitability::of(workloads, own.name, own.cluster_info, count == 1))),
    );
    let class = |suitability: &Suitability| (suitability.is_unfit, suitability.is_full, suitability.turn);
    // The classes are taken in order, up to the first in which the application is not known to lack room.
    let mut classes = Vec::from_iter(
        rated.iter().filter(|(own, _)| !own.is_short_of_room).map(|(_, own)| (class(own), own.room)),
    );
    classes.sort();
    let mut fitting = 0;
    let enough = classes.iter().find(|(_, room)| {
        fitting += room.unwrap_or(1000);
        fitting >= 1000
    });
    let is_new = !members.iter().any(|own| own.is_staying);
    let first = classes.first().map(|(class, _)| *class);
    let last_usable =
        classes.iter().map(|(class, _)| *class).rfind(|(is_unfit, is_full, _)| !is_unfit && !is_full);
    let needed = enough.map(|(class, _)| *class).filter(|class| Some(*class) <= last_usable).or(last_usable);
    let last = needed.filter(|_| is_new).or(first);
    let good = rated
        .iter()
        .filter(|(own, suitability)| own.is_staying || last.is_none_or(|last| class(suitability) <= last));

    let eligible = Vec::from_iter(rated.iter().map(|(member, own)| Eligible {
        name: member.name,
        is_current: member.is_staying,
        is_last_resort: own.is_unfit || own.is_full,
        score: (member.before, class(own), own.misfits, member.after),
        weight: own.room.unwrap_or(0),
        domains: topologies.domains(member.cluster_info),
    }));
    let (wanted, min_domains) = (count.min(good.count() as u32), &topologies.min_domains);
    let at_most = if topologies.is_required() { at_most } else { count };
    let choices = select(&Selection { key, wanted, at_most, min_domains, clusters: &eligible });
    members
        .iter()
        .zip(choices)
        .filter(|(_, choice)| *choice != Choice::Skipped)
        .map(|(own, _)| own.name.to_owned())
        .collect()
}
