//! Divides a workload's replicas among members, moving none that need not move.

use std::time::Duration;

use federate_api::{Drain, Mode, Observed, Record};
use federate_planner::Preference;

use super::{
    allocate::{Candidate, allocate},
    capacity, confinement,
    division::{self, cluster},
    released, shares, suitability,
};
use crate::{
    outage::Outage,
    plan::{Event, Gate, MemberView, Outcome, Plan, Snapshot, name_some},
    policy::{
        ClusterInfo, Decision,
        standing::{Standing, scheduling_of},
    },
};

/// How long a new workload waits for a member's cache before it is divided without that member.
const LOADING_GRACE: Duration = Duration::from_secs(3);
/// No trigger enqueues a workload when a member gets a node that could hold its pods.
const NODES_RECHECK: Duration = Duration::from_secs(60);

/// How a split was reached. The lists are in the order of the snapshot's members.
pub struct Division {
    /// Each member's replicas before this split.
    pub before: Vec<u32>,
    /// Replicas that the policy allows, but that no member can take just now.
    pub unplaced: u32,
    /// Why each member would lose replicas.
    pub causes: Vec<&'static str>,
}

/// Sets the record's split. The error is how long to wait because too little is known.
pub fn divide(
    snapshot: &Snapshot,
    total: u32,
    old: Option<&Record>,
    record: &mut Record,
    plan: &mut Plan,
) -> Result<Division, Duration> {
    let members = &snapshot.members;
    let recorded = old.filter(|old| old.mode == Mode::Divided && !old.restored);
    let released = snapshot.object.as_deref().map(|object| released::running(snapshot, object, plan));
    let before = match (released.transpose()?.flatten(), recorded) {
        (Some(running), _) => running,
        (None, Some(old)) => members.iter().map(|member| old.share(&member.name, total)).collect(),
        (None, None) => read_from_copies(snapshot, total, record)?,
    };
    record.full = recorded.and_then(|old| capacity::learn_from_replicas(snapshot, old, record, total, plan));
    // A quota evicts nothing.
    let running = shares::sum(before.iter().copied())
        .max(shares::sum(recorded.iter().flat_map(|old| old.split.values().copied())));
    let allowed = snapshot.allowed_pods(total, running.try_into().unwrap_or(u32::MAX), plan);
    record.allowed = (allowed < total).then_some(allowed);
    let total = allowed;

    let split_rules = SplitRules::new(snapshot, record, recorded, total);
    let (mut candidates, causes): (Vec<_>, _) = members
        .iter()
        .zip(&before)
        .map(|(member, share)| split_rules.candidate(member, *share, plan))
        .unzip();
    // An unjoined member keeps its share under manual failover, since its pods still run. It also does when no member
    // is left to replace them in.
    let unjoined = recorded
        .iter()
        .flat_map(|old| &old.split)
        .filter(|(name, _)| !snapshot.rules.cluster_infos.contains_key(*name))
        .filter(|(name, _)| confinement::allows(snapshot, record, name))
        .filter(|_| record.manual || members.is_empty());
    let names = Vec::from_iter(unjoined.clone().map(|(name, _)| name));
    if record.manual && !names.is_empty() {
        plan.events.push(manual_failover_warning(
            &name_some(&names),
            "has left the federation",
            "set failover: Auto",
        ));
    }
    let unknown = ClusterInfo::default();
    candidates.extend(unjoined.map(|(name, share)| Candidate {
        name,
        cluster_info: &unknown,
        preference: Preference::EVEN,
        share: *share,
        surplus: 0,
        is_closed: true,
        soft_limit: None,
        is_evicted: false,
        standing: Standing::default(),
    }));

    // Scaling down takes first from unreachable members, or it could stop every replica that is serving.
    let mut excess = candidates
        .iter()
        .map(|candidate| u64::from(candidate.share))
        .sum::<u64>()
        .saturating_sub(total.into());
    for (index, candidate) in candidates.iter_mut().enumerate() {
        if members.get(index).is_none_or(|member| !member.ready || member.problem.is_some()) {
            let cut = candidate.share.min(excess.try_into().unwrap_or(u32::MAX));
            candidate.share -= cut;
            excess -= u64::from(cut);
        }
    }

    let holders = candidates.iter().filter(|candidate| candidate.share > 0).count() as u32;
    let mut constraints = suitability::constraints(snapshot, record, total, holders);
    constraints.rebalance = split_rules.rebalance;
    if holders > 0 && (record.manual || split_rules.is_frozen) {
        constraints.topologies.min_domains.fill(0);
    }
    let shares = allocate(total, &candidates, &constraints);
    let placed: u32 = shares.iter().sum();
    let allowed = if placed < total {
        let clusters: Vec<_> =
            candidates.iter().map(|candidate| cluster(candidate.name, candidate.preference, 0)).collect();
        division::divide(snapshot, total, &clusters, true).iter().sum()
    } else {
        total
    };
    let split = candidates.iter().zip(shares).filter(|(_, share)| *share > 0);
    record.split = split.map(|(candidate, share)| (candidate.name.to_owned(), share)).collect();
    Ok(Division { before, unplaced: allowed.saturating_sub(placed), causes })
}

/// The settings of one split that are the same for every member.
struct SplitRules<'a> {
    snapshot: &'a Snapshot,
    record: &'a Record,
    recorded: Option<&'a Record>,
    rebalance: bool,
    /// Running replicas move to a member that comes back, for the weights or for the spread.
    fails_back: bool,
    /// Most members were lost at once, so the fault is probably ours and no replica is evicted for it.
    is_frozen: bool,
    /// The recorded split has all the replicas, so any change moves some.
    is_move: bool,
}

impl<'a> SplitRules<'a> {
    fn new(snapshot: &'a Snapshot, record: &'a Record, recorded: Option<&'a Record>, total: u32) -> Self {
        let wants_rebalance = matches!(&snapshot.decision, Some(Decision::Follow { policy: Some(policy), .. })
            if policy.spec.replicas.as_ref().is_some_and(|replicas| replicas.rebalance));
        let is_frozen = snapshot.members.iter().any(|member| member.outage == Outage::Frozen);
        let rebalance = wants_rebalance && !is_frozen && !record.manual;
        let is_move =
            recorded.is_some_and(|old| shares::sum(old.split.values().copied()) == u64::from(total));
        let fails_back = rebalance || (is_move && !scheduling_of(snapshot.policy()).spread.is_empty());
        Self { snapshot, record, recorded, rebalance, fails_back, is_frozen, is_move }
    }

    fn preference(&self, member: &str, share: u32) -> Preference {
        match &self.snapshot.decision {
            _ if !self.record.includes(member) => Preference::NONE,
            Some(Decision::Follow { policy: Some(policy), .. }) => policy.preference(member),
            // The preferences are unknown or not yet approved, so the current split serves as the weights.
            Some(Decision::Keep { .. })
                if self.record.weighted
                    && self.record.split.keys().any(|name| self.record.includes(name)) =>
            {
                Preference { weight: share, ..Preference::EVEN }
            }
            _ => Preference::EVEN,
        }
    }

    /// Whether a member's turn in a rollout has yet to show that the new template works. Replicas that move should
    /// then go to the members that have the old one. New replicas are spread as usual.
    fn is_trying_template(&self, member: &MemberView) -> bool {
        self.is_move && self.record.max_unavailable.contains_key(&*member.name)
    }

    /// The member's limits, and why it would lose replicas.
    fn candidate<'m>(
        &self,
        member: &'m MemberView,
        share: u32,
        plan: &mut Plan,
    ) -> (Candidate<'m>, &'static str) {
        let (name, manual) = (&*member.name, self.record.manual);
        let is_drained = match member.cluster_info.drain {
            Some(Drain::Force) => true,
            Some(Drain::Safe) => !manual && !self.is_frozen,
            None => false,
        };
        match member.outage {
            Outage::Pending(left) if share > 0 => plan.recheck_in(left),
            Outage::Due if share > 0 && manual && !is_drained => {
                plan.events.push(manual_failover_warning(
                    name,
                    "is lost",
                    &format!("run `federate drain {name} --force`"),
                ));
            }
            _ => {}
        }
        let failback_delay =
            member.cluster_info.returned_at.filter(|_| self.fails_back).and_then(|returned| {
                let since = self.snapshot.now.duration_since(returned).try_into().unwrap_or_default();
                self.snapshot.settings.failback_after.checked_sub(since).filter(|left| !left.is_zero())
            });
        failback_delay.into_iter().for_each(|left| plan.recheck_in(left));
        // The member is back, but its Cluster's status does not yet say since when.
        let has_just_returned = self.fails_back && member.cluster_info.offline_since.is_some();
        // A restart forgets why a member has no copy, and a restart must move nothing.
        let lacks_copy = self.fails_back
            && member.last_known.is_none()
            && self.recorded.is_some_and(|old| old.includes(name));
        let standing = suitability::standing(self.snapshot, member);
        let is_unread = self.fails_back && member.is_reading_capacity;
        if is_unread || (self.fails_back && standing.misfit.is_some()) {
            plan.recheck_in(if is_unread { LOADING_GRACE } else { NODES_RECHECK });
        }
        let is_unstable = failback_delay.is_some()
            || is_unread
            || has_just_returned
            || lacks_copy
            || member.problem.is_some()
            || is_unfit(member)
            || self.is_trying_template(member);
        let room = capacity::room(self.snapshot, self.record, name);

        let needs_pod = confinement::needs_pod(self.snapshot, self.record, name);
        // The rest of the application would run here without the workload.
        let takes_first_pod = needs_pod && share == 0 && member.cluster_info.drain.is_none();
        let is_limited = is_unstable || (takes_first_pod && member.cluster_info.cordoned);
        let is_due = member.outage == Outage::Due && !manual;
        let candidate = Candidate {
            name,
            cluster_info: &member.cluster_info,
            preference: confinement::prefer(self.snapshot, self.record, name, self.preference(name, share)),
            share,
            surplus: self.recorded.map_or(0, |old| old.surplus_in(name)),
            is_closed: !member.ready
                || (confinement::is_cordoned(self.snapshot, self.record, member) && !takes_first_pod)
                || !self.snapshot.allows(name)
                || (self.recorded.is_none() && member.copy == Observed::Unsynced),
            soft_limit: [room, is_limited.then_some(share.max(needs_pod.into()))].into_iter().flatten().min(),
            is_evicted: is_due || is_drained,
            standing,
        };
        let cause = match () {
            () if !self.record.includes(name) => "no longer selected",
            () if is_due => "lost",
            () if is_drained => "drained",
            () if self.record.volumes_in.as_ref().is_some_and(|names| !names.contains(name)) => {
                "its volumes are elsewhere"
            }
            () if member.cluster_info.nodes.as_ref().is_some_and(|own| own.unready_since.is_some()) => {
                "no ready node"
            }
            () if room.is_some() && is_unfit(member) => "refused",
            () if room.is_some() => "full",
            () if self.record.application.as_ref().is_some_and(|own| !own.members.is_empty()) => {
                "to run with its application"
            }
            () if scheduling_of(self.snapshot.policy()).chooses() => "scheduling",
            () => "preferences",
        };
        (candidate, cause)
    }
}

/// Whether a member has shown that it would not run more of this workload.
fn is_unfit(member: &MemberView) -> bool {
    match &member.copy {
        _ if member.dependencies.problem.is_some() => true,
        Observed::Present(copy) => {
            copy.rollout.failure.as_ref().is_some_and(|failure| failure.replica_failure.is_some())
        }
        _ => {
            matches!(member.namespace, Gate::Blocked(_))
                || member
                    .activity
                    .last
                    .as_ref()
                    .is_some_and(|last| matches!(last.outcome, Outcome::Failed(_)))
        }
    }
}

fn manual_failover_warning(member: &str, what: &str, remedy: &str) -> Event {
    let detail = format!(
        "{what}, and its replicas are not replaced because failover is Manual; once they have stopped, {remedy}."
    );
    Event::member_warning("ManualFailover", member, detail)
}

/// Each member's replicas according to the copies. Without a record, a workload is new or its record was removed, and
/// only the copies can tell which.
fn read_from_copies(snapshot: &Snapshot, total: u32, record: &Record) -> Result<Vec<u32>, Duration> {
    let members = &snapshot.members;
    let concerned = || members.iter().filter(|member| record.concerns(&member.name));
    let known: Vec<Option<u32>> = members
        .iter()
        .map(|member| match (&member.copy, &member.last_known) {
            _ if !record.concerns(&member.name) => Some(0),
            (Observed::Absent, _) => Some(0),
            (_, copy) => copy.as_ref().map(|copy| copy.replicas.unwrap_or(1)),
        })
        .collect();
    let is_new = concerned().all(|member| member.last_known.is_none());
    let is_any_synced = concerned().any(|member| member.copy != Observed::Unsynced);
    let timeout = if is_new && is_any_synced { LOADING_GRACE } else { Duration::MAX };
    if concerned().any(|member| member.loading_for.is_some_and(|elapsed| elapsed < timeout)) {
        return Err(LOADING_GRACE / 6);
    }
    if is_new {
        return Ok(vec![0; members.len()]);
    }

    // The replicas that the reachable members do not run are assumed to run in the others.
    let unaccounted = total.saturating_sub(known.iter().flatten().fold(0, |sum, n| sum.saturating_add(*n)));
    let candidates = members.iter().zip(&known).map(|(member, known)| {
        cluster(&member.name, if known.is_none() { Preference::EVEN } else { Preference::NONE }, 0)
    });
    let guesses = division::divide(snapshot, unaccounted, &candidates.collect::<Vec<_>>(), false);
    Ok(known.iter().zip(guesses).map(|(known, guess)| known.unwrap_or(guess)).collect())
}
