//! Filters and scores one member for one object's pods. Every choice of members orders them by this.

use federate_api::{Labels, Scheduling, Taint, TaintEffect, domain, keys::REGION};

use super::{ClusterInfo, Policy};
use crate::model::{HubObject, Misfit};

/// How well a member suits an object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    /// Why no node could ever hold the object's pods. `None` also if the nodes are not known.
    pub misfit: Option<Misfit>,
    /// The nodes seem unable to hold the pods, and yet some are ready there. `misfit` is then `None`.
    pub is_proven: bool,
    /// The index of the member's tier.
    pub tier: u32,
    /// The member has a taint that the policy does not tolerate, be it only PreferNoSchedule.
    pub is_avoided: bool,
    /// How many more pods fit, if the policy goes by capacity and that is known.
    pub room: Option<u32>,
}

/// The lesser is the better member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    cannot_hold: bool,
    is_full: bool,
    turn: (bool, u32),
}

impl Standing {
    /// Rates a member.
    pub fn of(object: &HubObject, policy: Option<&Policy>, name: &str, member: &ClusterInfo) -> Self {
        let (scheduling, labels) = (scheduling_of(policy), member.labels.as_ref().unwrap_or(&NO_LABELS));
        // A patch may give the member's pods other needs than the hub's have.
        let mut patches =
            policy.iter().flat_map(|policy| &policy.spec.overrides).filter(|own| own.images.is_none());
        let is_patched = patches.any(|rule| rule.clusters.as_ref().is_none_or(|to| to.matches(name, labels)));
        let known = object.needs().zip(member.nodes.as_deref());
        let misfit = known.and_then(|(needs, nodes)| needs.misfit(nodes));
        let is_doubtful = is_patched && !matches!(misfit, None | Some(Misfit::NoNode | Misfit::NoReadyNode));
        let free = member.free.as_deref().filter(|_| scheduling.by_capacity && !is_doubtful);
        Self {
            misfit: misfit.filter(|_| !is_doubtful),
            is_proven: false,
            tier: scheduling.tier_of(name, labels),
            is_avoided: worst_taint(policy, member).is_some(),
            room: known.zip(free).map(|((needs, nodes), free)| needs.room(nodes, free)),
        }
    }

    /// When the member's turn comes to be filled.
    pub fn turn(&self) -> (bool, u32) {
        (self.is_avoided, self.tier)
    }

    /// Orders members by whether they could hold the pods, whether they have room, and their turn.
    pub fn score(&self) -> Score {
        Score { cannot_hold: self.misfit.is_some(), is_full: self.room == Some(0), turn: self.turn() }
    }
}

static NO_LABELS: Labels = Labels::new();

/// How an object with this policy, or with none, is scheduled.
pub fn scheduling_of(policy: Option<&Policy>) -> &Scheduling {
    policy.map_or(Scheduling::NONE, Policy::scheduling)
}

/// The member's taint of the strongest effect that a policy does not tolerate.
pub fn worst_taint<'a>(policy: Option<&Policy>, member: &'a ClusterInfo) -> Option<&'a Taint> {
    let tolerations = &scheduling_of(policy).tolerations;
    member.taints.iter().filter(|taint| !taint.is_tolerated_by(tolerations)).max_by_key(|taint| taint.effect)
}

/// Whether a taint keeps new pods out of a member.
pub fn is_tainted(policy: Option<&Policy>, member: &ClusterInfo) -> bool {
    worst_taint(policy, member).is_some_and(|taint| taint.effect >= TaintEffect::NoSchedule)
}

/// The labels to spread over, each with the number of domains that is required.
#[derive(Clone, Debug, Default)]
pub struct Topologies<'a> {
    keys: Vec<&'a str>,
    /// In the order of the keys.
    pub min_domains: Vec<u32>,
}

impl<'a> Topologies<'a> {
    /// The policy's spread, which can ask for no more domains than there are `pods`. Without one, regions are spanned
    /// where that is free.
    pub fn new(scheduling: &'a Scheduling, pods: u32) -> Self {
        let required = |min: u32| Some(min.min(pods)).filter(|min| *min > 1).unwrap_or(0);
        let spread = scheduling.spread.iter().map(|over| (&*over.topology_key, required(over.min_domains)));
        let (keys, min_domains) = spread.chain(scheduling.spread.is_empty().then_some((REGION, 0))).unzip();
        Self { keys, min_domains }
    }

    /// Whether any domains are required.
    pub fn is_required(&self) -> bool {
        self.min_domains.iter().any(|min| *min > 0)
    }

    /// A member's domain under each key.
    pub fn domains<'m>(&self, member: &'m ClusterInfo) -> Vec<Option<&'m str>> {
        self.keys.iter().map(|key| domain(member.labels.as_ref()?, key)).collect()
    }

    /// The first key of which these members have too few values, with how many they have and should have.
    pub fn shortfall<'m>(
        &self,
        members: impl Iterator<Item = &'m ClusterInfo> + Clone,
    ) -> Option<(&'a str, usize, u32)> {
        self.keys.iter().zip(&self.min_domains).filter(|(_, min)| **min > 0).find_map(|(key, min)| {
            let domains = members.clone().filter_map(|member| domain(member.labels.as_ref()?, key));
            let found = std::collections::HashSet::<_>::from_iter(domains).len();
            (found < *min as usize).then_some((*key, found, *min))
        })
    }
}
