//! Selects members for a number of pods, and divides the pods among them.
//!
//! What runs is kept first, as far as the limits allow. The rest goes to ever more members, until it has all been placed:
//! to each tier in turn, then to members that are full, then to those that could never hold it. Failing that, pods stay
//! where they were evicted from, because nothing moves without a destination.

use std::collections::BTreeSet;

use federate_planner::{Choice, Eligible, Preference, Selection, select};

use super::division::{cluster, divide_by_key};
use crate::policy::{
    ClusterInfo,
    standing::{Standing, Topologies},
};

/// A member that could be given pods, with its limits.
#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub cluster_info: &'a ClusterInfo,
    pub preference: Preference,
    /// The member's share before this allocation.
    pub share: u32,
    /// The member's surplus before this allocation.
    pub surplus: u32,
    /// The member takes no more pods than it has.
    pub is_closed: bool,
    /// The most pods that the member should have while others have room.
    pub soft_limit: Option<u32>,
    /// The member's pods should move, if another member can take them.
    pub is_evicted: bool,
    pub standing: Standing,
}

/// What holds for all members.
#[derive(Clone, Debug, Default)]
pub struct Constraints<'a> {
    /// Decides ties.
    pub key: String,
    /// Running pods move to where new ones would go.
    pub rebalance: bool,
    /// The most members that get pods.
    pub count: Option<u32>,
    pub topologies: Topologies<'a>,
    /// All members weigh the same, so pods that do not reach every member go to different domains.
    pub spans_domains: bool,
}

/// A candidate, with what the selection has made of it.
struct Slot<'a> {
    candidate: &'a Candidate<'a>,
    /// The pods that stay unless a limit moves them.
    current: u32,
    /// The spread depends on a pod here.
    is_required: bool,
    /// The member is within the count.
    is_selected: bool,
    /// The member is among those that spread the pods best.
    is_preferred: bool,
    can_hold: bool,
}

impl Slot<'_> {
    fn hard_limit(&self) -> u32 {
        let Candidate { preference, is_closed, share, .. } = *self.candidate;
        preference.max.unwrap_or(u32::MAX).min(if is_closed || !self.is_selected { share } else { u32::MAX })
    }

    fn firm_limit(&self) -> u32 {
        if self.candidate.is_evicted || !self.is_selected { 0 } else { self.hard_limit() }
    }

    fn soft_limit(&self) -> u32 {
        let of_nodes =
            if self.can_hold { u32::MAX } else { self.candidate.share.max(self.candidate.preference.min) };
        self.firm_limit().min(self.candidate.soft_limit.unwrap_or(u32::MAX)).min(of_nodes)
    }

    fn min(&self) -> u32 {
        self.candidate.preference.min.max(self.is_required.into()).min(self.soft_limit())
    }

    fn kept(&self) -> u32 {
        self.current.min(self.soft_limit()).max(self.min())
    }

    fn takes_pods(&self) -> bool {
        let Preference { weight, min, .. } = self.candidate.preference;
        self.firm_limit() > 0 && (weight > 0 || min > 0 || self.current > 0)
    }
}

/// Each candidate's part of `total`. The parts add up to it unless the hard limits do not.
pub fn allocate(total: u32, candidates: &[Candidate<'_>], constraints: &Constraints<'_>) -> Vec<u32> {
    // Replicas that had no member go first to the members that have kept them running.
    let had_unplaced = sum(candidates.iter().map(|candidate| candidate.share)) < total;
    // If no member could hold the pods, a cluster autoscaler may yet add a node in any.
    let is_held_anywhere = candidates.iter().any(|own| {
        own.standing.misfit.is_none()
            && !own.standing.is_proven
            && own.preference.max != Some(0)
            && !own.is_evicted
    });
    let mut slots = Vec::from_iter(candidates.iter().map(|candidate| Slot {
        candidate,
        current: candidate.share.saturating_add(if had_unplaced { candidate.surplus } else { 0 }),
        is_required: false,
        is_selected: true,
        is_preferred: true,
        can_hold: candidate.standing.misfit.is_none() || !is_held_anywhere,
    }));
    select_members(total, &mut slots, constraints);

    let mut division = Division { total, key: &constraints.key, slots: &slots, shares: vec![0; slots.len()] };
    let turns = BTreeSet::from_iter(candidates.iter().map(|candidate| candidate.standing.turn()));
    let turn = |slot: &Slot<'_>| slot.candidate.standing.turn();
    for now in &turns {
        division.step(|slot, so_far| {
            let kept = if constraints.rebalance { slot.min() } else { slot.kept() };
            let (min, max) = match turn(slot).cmp(now) {
                std::cmp::Ordering::Less => (so_far, so_far),
                std::cmp::Ordering::Equal => (slot.min(), if slot.is_preferred { kept } else { slot.min() }),
                std::cmp::Ordering::Greater => (slot.min(), slot.min()),
            };
            (Preference { min, max: Some(max), ..slot.candidate.preference }, max)
        });
    }
    for now in &turns {
        let is_open = |slot: &Slot<'_>| turn(slot) <= *now;
        if slots.iter().any(|slot| slot.candidate.standing.room.is_some()) {
            division.grow_into_room(is_open);
        }
        division.grow(|slot| is_open(slot) && slot.candidate.standing.room.is_none() && slot.is_preferred);
        division.grow(|slot| is_open(slot) && slot.candidate.standing.room.is_none());
    }
    // What fits nowhere waits in the last tier, which is the one that a cluster autoscaler is most likely to grow.
    let usable = slots.iter().filter(|slot| slot.can_hold && slot.takes_pods() && !slot.candidate.is_closed);
    let last = usable.map(turn).filter(|(is_avoided, _)| !is_avoided).max();
    division.grow(|slot| Some(turn(slot)) == last);
    division.fall_back(|slot| if slot.can_hold && Some(turn(slot)) == last { slot.firm_limit() } else { 0 });
    division.fall_back(|slot| if slot.can_hold { slot.firm_limit() } else { 0 });
    division.fall_back(|slot| slot.firm_limit());
    division.fall_back(|slot| slot.hard_limit());
    division.shares
}

fn sum(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}

/// Marks the slots that are within the count, that the spread requires, and that spread the pods best.
fn select_members(total: u32, slots: &mut [Slot<'_>], constraints: &Constraints<'_>) {
    let Constraints { rebalance, count, ref topologies, spans_domains, .. } = *constraints;
    if count.is_some() || topologies.is_required() {
        let (wanted, at_most) = (count.unwrap_or(0), count.unwrap_or(total));
        let choices = choose(slots, constraints, (wanted, at_most), &topologies.min_domains);
        for (slot, choice) in slots.iter_mut().zip(choices) {
            slot.is_required = choice == Choice::Required;
            slot.is_selected = count.is_none() || choice != Choice::Skipped;
        }
    }
    let kept = sum(slots.iter().map(Slot::kept));
    if spans_domains && !rebalance && kept != total {
        let holders = sum(slots.iter().map(|slot| slot.kept().min(1)));
        let wanted = holders.saturating_add(total.saturating_sub(kept));
        let choices = choose(slots, constraints, (wanted, total), &vec![0; topologies.min_domains.len()]);
        slots
            .iter_mut()
            .zip(choices)
            .for_each(|(slot, choice)| slot.is_preferred = choice != Choice::Skipped);
    }
}

fn choose(
    slots: &[Slot<'_>],
    constraints: &Constraints<'_>,
    (wanted, at_most): (u32, u32),
    min_domains: &[u32],
) -> Vec<Choice> {
    let eligible = Vec::from_iter(slots.iter().filter(|slot| slot.takes_pods()).map(|slot| {
        let Candidate { name, cluster_info, preference, standing, .. } = slot.candidate;
        let (is_full, has_pods) = (slot.soft_limit() == 0, slot.current > 0);
        let may_move =
            constraints.rebalance && !slot.candidate.is_closed && slot.candidate.soft_limit.is_none();
        let is_current = slot.is_required || (has_pods && !is_full && !may_move);
        Eligible {
            name,
            is_current,
            is_last_resort: is_full || standing.room == Some(0),
            // Among full members, one that has pending pods keeps them.
            score: (
                !slot.is_required,
                !slot.can_hold,
                is_full,
                is_full && !has_pods,
                preference.min == 0,
                standing.score(),
            ),
            weight: u64::from(preference.weight) * u64::from(standing.room.unwrap_or(1)),
            domains: constraints.topologies.domains(cluster_info),
        }
    }));
    let selection = Selection { key: &constraints.key, wanted, at_most, min_domains, clusters: &eligible };
    let mut choices = select(&selection).into_iter();
    let choice =
        |slot: &Slot<'_>| slot.takes_pods().then(|| choices.next()).flatten().unwrap_or(Choice::Skipped);
    slots.iter().map(choice).collect()
}

/// The shares so far. No step takes away what an earlier one gave.
struct Division<'a> {
    total: u32,
    key: &'a str,
    slots: &'a [Slot<'a>],
    shares: Vec<u32>,
}

impl Division<'_> {
    /// Divides again, unless all is placed. `limits` gives a slot's preference and the pods that it has.
    fn step(&mut self, limits: impl Fn(&Slot<'_>, u32) -> (Preference, u32)) {
        if sum(self.shares.iter().copied()) >= self.total {
            return;
        }
        let (mut clusters, mut shares) = (Vec::new(), Vec::new());
        for (slot, so_far) in self.slots.iter().zip(&mut self.shares) {
            let (preference, current) = limits(slot, *so_far);
            if preference.max != Some(0) {
                clusters.push(cluster(slot.candidate.name, preference, current));
                shares.push(so_far);
            }
        }
        for (share, divided) in shares.into_iter().zip(divide_by_key(self.key, self.total, &clusters, false))
        {
            *share = divided;
        }
    }

    /// Adds pods to the open slots by their weights, within their soft limits.
    fn grow(&mut self, is_open: impl Fn(&Slot<'_>) -> bool) {
        self.step(|slot, so_far| {
            let max = if is_open(slot) { slot.soft_limit().max(so_far) } else { so_far };
            (Preference { max: Some(max), ..slot.candidate.preference }, so_far)
        });
    }

    /// Adds pods to the open slots that are known to have room, in proportion to that.
    fn grow_into_room(&mut self, is_open: impl Fn(&Slot<'_>) -> bool) {
        self.step(|slot, so_far| {
            let Candidate { preference, share, ref standing, .. } = *slot.candidate;
            let fit = standing.room.filter(|_| is_open(slot)).map_or(0, |room| room.saturating_add(share));
            let max = Some(fit.min(slot.soft_limit()).max(so_far));
            (Preference { weight: preference.weight.saturating_mul(fit), min: preference.min, max }, so_far)
        });
    }

    /// Gives what is left to the slots that had it, and then by weight, up to `limit`.
    fn fall_back(&mut self, limit: impl Fn(&Slot<'_>) -> u32) {
        self.step(|slot, so_far| {
            (
                Preference { min: so_far, max: Some(limit(slot).max(so_far)), ..slot.candidate.preference },
                slot.current,
            )
        });
    }
}

#[cfg(test)]
mod tests;
