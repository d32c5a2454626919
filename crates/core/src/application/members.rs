//! Chooses the members of an application that is stateful, runs together or has a count, and changes as few as it can.

use std::{cmp::Reverse, sync::Arc};

use federate_api::{ApplicationRecord, Drain, Failover, Names, Scheduling, Shape};
use jiff::Timestamp;

use super::{
    ranking::{Ranked, pick},
    shape::smallest_served,
    workload::Workload,
};
use crate::{
    outage::Outage,
    policy::{
        ClusterInfo,
        standing::{Topologies, is_tainted},
    },
};

/// What an application's members are chosen by.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberState {
    /// The member's name.
    pub name: String,
    /// The member is online.
    pub is_ready: bool,
    /// The member may be given an application that it does not run yet.
    pub is_open: bool,
    /// The member has been offline for long enough that its replicas are replaced.
    pub is_lost: bool,
    /// The drain that is in force.
    pub drain: Option<Drain>,
    /// The member's labels, taints and nodes.
    pub cluster_info: Arc<ClusterInfo>,
}

impl MemberState {
    /// The drain that moves replicas. While most members are lost at once, only a forced one does.
    pub fn drain_in_force(drain: Option<Drain>, outages: &[Outage]) -> Option<Drain> {
        drain.filter(|drain| *drain == Drain::Force || !outages.contains(&Outage::Frozen))
    }
}

/// The input of the choice.
pub(super) struct Choice<'a> {
    pub namespace: &'a str,
    pub shape: Shape,
    pub workloads: &'a [Workload],
    pub states: &'a [MemberState],
    pub now: Timestamp,
}

impl Choice<'_> {
    /// What every workload of the application should record.
    pub fn record(&self) -> ApplicationRecord {
        let shape = self.shape;
        let asked = self.scheduling().count;
        let width = match (shape, asked) {
            (Shape::Independent, Some(count)) if self.active().next().is_some() => count,
            (Shape::AddOn | Shape::Independent, _) => {
                return ApplicationRecord { shape, ..ApplicationRecord::default() };
            }
            _ => smallest_served(self.workloads)
                .map_or(0, |smallest| smallest.replicas)
                .min(asked.unwrap_or(u32::MAX)),
        };
        let (latest, current) = (self.latest(), self.current());
        let data = self.data();
        let leaving: Names =
            current.iter().chain(&data).filter(|name| self.must_leave(name, &current)).cloned().collect();
        let is_kept = |name: &String| !leaving.contains(name) && self.is_allowed(name);
        let count = match shape {
            Shape::Stateful => 1,
            Shape::Independent => width,
            _ if current.is_empty() || !current.iter().all(is_kept) || self.may_spread(width) => width,
            _ if self.overflows(&current) => width.min(current.len() as u32 + 1),
            _ => width.min(current.len().try_into().unwrap_or(u32::MAX)),
        };
        let staying: Names = current.iter().chain(&data).filter(|name| is_kept(name)).cloned().collect();
        let at_most = if shape == Shape::Stateful { 1 } else { width };
        let mut members = self.best((count, at_most), &staying, &leaving);
        if members.is_empty() {
            // Nothing moves without a destination.
            let stranded = leaving.iter().filter(|name| self.is_allowed(name)).cloned().collect();
            members = self.best((count, at_most), &stranded, &Names::new());
        }
        let members = self.with_nodes_for_all(&members, width, &leaving).unwrap_or(members);

        let mut record = ApplicationRecord {
            shape,
            width,
            limited_by: self.limited_by(width),
            ..ApplicationRecord::default()
        };
        record.vacated = match latest {
            Some(latest) if latest.members == members => latest.vacated.clone(),
            // A member that is exchanged for another is left without approval, like one that is full.
            _ if staying.len() <= members.len() => &(&leaving | &staying) - &members,
            _ => &leaving - &members,
        };
        record.members = members;
        if let Some(latest) = latest {
            let is_same = (latest.shape, &latest.members, latest.width) == (shape, &record.members, width)
                && latest.limited_by == record.limited_by;
            record.revision = latest.revision.saturating_add((!is_same).into());
        }
        record
    }

    /// The member that the application would choose if it needed only one.
    pub fn first(&self) -> Option<String> {
        self.best((1, 1), &self.current(), &Names::new()).pop_first()
    }

    /// The policy's scheduling, unless the workloads keep their last placement.
    fn scheduling(&self) -> &Scheduling {
        self.workloads.iter().find_map(Workload::scheduling).unwrap_or(Scheduling::NONE)
    }

    /// Whether some of a workload's pods have been found not to fit in this member.
    fn is_short_of_room(&self, workload: &Workload, name: &str) -> bool {
        let full = workload.record().and_then(|old| old.full.as_ref());
        full.is_some_and(|full| full.until > self.now && full.room.contains_key(name))
    }

    /// Whether the application needs one more member, because its own are all too small for some workload.
    fn overflows(&self, members: &Names) -> bool {
        self.scheduling().chooses()
            && self.active().any(|workload| members.iter().all(|name| self.is_short_of_room(workload, name)))
    }

    fn active(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.iter().filter(|workload| workload.is_active())
    }

    fn location(&self, workload: &Workload) -> Names {
        workload.location(self.states.iter().map(|state| &state.name))
    }

    fn state(&self, name: &str) -> Option<&MemberState> {
        self.states.iter().find(|state| state.name == name)
    }

    /// The most recent choice that any workload has recorded.
    fn latest(&self) -> Option<&ApplicationRecord> {
        let recorded = self.workloads.iter().filter_map(Workload::recorded);
        recorded.filter(|old| !old.members.is_empty()).min_by_key(|old| Reverse(old.revision))
    }

    fn has_earlier_workloads(&self) -> bool {
        self.active().any(Workload::predates_application)
    }

    /// The application's members so far. Workloads that were placed before it existed keep theirs, if those fit together.
    fn current(&self) -> Names {
        let latest = self.latest().map(|latest| latest.members.clone());
        if !self.has_earlier_workloads() {
            return latest.unwrap_or_default();
        }
        let placed = || self.active().filter(|workload| workload.record().is_some());
        let served = placed().filter(|workload| workload.is_served()).map(|own| self.location(own));
        let common = served.reduce(|common, names| &common & &names).unwrap_or_default();
        let fits = !common.is_empty() && placed().all(|workload| self.location(workload).is_subset(&common));
        latest.filter(|_| !fits).unwrap_or(common)
    }

    /// The members that have a stateful application's data.
    fn data(&self) -> Names {
        let holders = self.active().filter(|workload| workload.has_data());
        holders.flat_map(|workload| self.location(workload)).collect()
    }

    /// Whether the application takes further members. As with replicas, a member that joins or returns is no reason.
    fn may_spread(&self, width: u32) -> bool {
        // Data that is scaled to zero would find its callers gone when it returns.
        let has_idle_data = self.workloads.iter().any(|own| own.has_data() && !own.object.runs_once());
        let has_grown = |latest: &ApplicationRecord| {
            // If no workload was the limit, the policy's count was.
            let is_still_there = latest
                .limited_by
                .as_ref()
                .is_none_or(|limit| self.active().any(|own| own.reference() == *limit));
            is_still_there && !has_idle_data && (width > latest.width || latest.shape != self.shape)
        };
        !self.has_earlier_workloads() && self.latest().is_none_or(has_grown)
    }

    /// See [`ApplicationRecord::limited_by`]. Of several, the recorded one stays, so that no record is rewritten for it.
    fn limited_by(&self, width: u32) -> Option<String> {
        let limits = |own: &&Workload| match self.shape {
            Shape::Stateful => own.has_data(),
            _ => own.is_served() && own.replicas == width,
        };
        let limiting = || self.active().filter(limits).map(Workload::reference);
        let recorded = self.latest().and_then(|latest| latest.limited_by.as_ref());
        limiting().find(|own| Some(own) == recorded).or_else(|| limiting().next())
    }

    /// Whether policies allow the application in a member. One that has left the federation may join again. Data does not
    /// leave for a taint, even if that keeps a new workload out.
    fn is_allowed(&self, name: &str) -> bool {
        let Some(state) = self.state(name) else { return true };
        let has_data = || self.shape == Shape::Stateful && self.data().contains(name);
        self.active().all(|own| {
            own.allows(name)
                || (!own.has_data() && is_tainted(own.decision.policy(), &state.cluster_info) && has_data())
        })
    }

    /// The workloads that have no available pod, and that no known node of these members could ever hold.
    fn without_nodes(&self, members: &Names) -> usize {
        let is_lacking = |own: &&Workload| {
            members.iter().all(|name| {
                self.state(name).is_some_and(|state| own.standing(name, &state.cluster_info).misfit.is_some())
            }) && own.object.status()["availableReplicas"].as_u64().unwrap_or(0) == 0
        };
        self.active().filter(is_lacking).count()
    }

    /// `members` with one more, or with one exchanged, if that gives nodes to a workload that has none. The workload may have
    /// arrived after the members were chosen.
    fn with_nodes_for_all(&self, members: &Names, width: u32, leaving: &Names) -> Option<Names> {
        let lacking = Some(self.without_nodes(members)).filter(|count| *count > 0)?;
        if self.shape == Shape::Stateful || !self.fails_over() || members.is_empty() {
            return None;
        }
        let count = width.min(members.len() as u32 + 1);
        let staying = self.best((count - 1, count - 1), members, leaving);
        let unknown = self
            .states
            .iter()
            .filter(|state| state.cluster_info.nodes.is_none())
            .map(|state| state.name.clone());
        let excluded = unknown.chain(leaving | members).collect();
        Some(self.best((count, count), &staying, &excluded))
            .filter(|other| other.len() == count as usize && self.without_nodes(other) < lacking)
    }

    fn fails_over(&self) -> bool {
        match self.shape {
            Shape::Stateful => self.active().all(|workload| workload.failover() == Some(Failover::Auto)),
            _ => !self.active().any(|workload| workload.is_served() && workload.is_manual()),
        }
    }

    fn must_leave(&self, name: &str, current: &Names) -> bool {
        // Deleting such a StatefulSet's copy would delete its data.
        let is_pinned =
            || self.active().any(|own| own.object.mounts.as_ref().is_some_and(|mounts| mounts.owns_claims));
        let is_due = match self.state(name) {
            Some(state) if state.drain == Some(Drain::Force) => true,
            Some(state) if !state.is_lost && state.drain.is_none() => {
                self.shape != Shape::Stateful && self.is_full(name, current.len() == 1) && self.fails_over()
            }
            _ => self.fails_over(),
        };
        is_due && !is_pinned()
    }

    /// Whether a member has no room for a workload that must run there.
    fn is_full(&self, name: &str, is_only_member: bool) -> bool {
        self.active().filter(|workload| is_only_member || workload.is_served()).any(|workload| {
            let full = workload.record().and_then(|old| old.full.as_ref());
            full.is_some_and(|full| full.until > self.now && full.room.get(name) == Some(&0))
        })
    }

    /// Up to `count` members, or `at_most` for the sake of the spread: those with the data, then the `staying` ones, then
    /// those that suit the pods, then those in which most old workloads run. Ties are broken by namespace.
    fn best(&self, (count, at_most): (u32, u32), staying: &Names, excluded: &Names) -> Names {
        let locations: Vec<_> = self.active().map(|own| (own, self.location(own))).collect();
        let chosen_before = self.latest().map(|latest| &latest.members);
        let rank = |name: &String| {
            let here = || locations.iter().filter(|(_, names)| names.contains(name)).map(|(own, _)| own);
            let old = || here().filter(|workload| workload.is_old(self.now));
            let data =
                [old().filter(|own| own.has_data()).count(), here().filter(|own| own.has_data()).count()];
            let is_ready = self.state(name).is_some_and(|state| state.is_ready);
            let was_chosen = staying.contains(name) && chosen_before.is_some_and(|old| old.contains(name));
            (Reverse((data, was_chosen)), Reverse((is_ready, old().count())))
        };
        let others = self.states.iter().filter(|state| {
            let name = &state.name;
            let is_in_use = || locations.iter().any(|(_, names)| names.contains(name));
            let is_open = state.is_open
                && !self.active().any(|own| is_tainted(own.decision.policy(), &state.cluster_info));
            let is_usable = is_open || (!state.is_lost && state.drain.is_none() && is_in_use());
            is_usable
                && !staying.contains(name)
                && !excluded.contains(name)
                && self.is_allowed(name)
                && !self.is_full(name, count == 1)
        });
        let unknown = ClusterInfo::default();
        let ranked = Vec::from_iter(staying.iter().chain(others.map(|state| &state.name)).map(|name| {
            let cluster_info = self.state(name).map_or(&unknown, |state| &state.cluster_info);
            let (before, after) = rank(name);
            Ranked {
                name,
                cluster_info,
                is_staying: staying.contains(name),
                is_short_of_room: self.active().any(|own| self.is_short_of_room(own, name)),
                before,
                after,
            }
        }));
        let may_move = staying.is_empty() || self.fails_over();
        let topologies = Topologies::new(self.scheduling(), if may_move { at_most } else { 0 });
        pick(self.namespace, &Vec::from_iter(self.active()), &ranked, &topologies, (count, at_most))
    }
}
