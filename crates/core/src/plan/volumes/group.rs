//! The claims and the objects that mount them, which must be in one member, and the members that they all allow.
//!
//! Each object is planned on its own. Their plans agree because each is computed from the same group.

use federate_api::{Drain, Failover, Key, Mode, Names, Record, check_name};
use federate_planner::Preference;

use super::members::names_of;
use crate::{
    model::HubObject,
    outage::Outage,
    plan::{
        Event, MemberView, Snapshot, name_some,
        schedule::{division, replicas::placed},
    },
    policy::{Decision, Policy, standing::Standing},
};

/// The reason of the warning on an object that cannot be placed with its volumes.
pub const CONFLICT: &str = "VolumeConflict";

/// A claim, or an object that mounts claims.
#[derive(Clone, Copy)]
pub struct Sharer<'a> {
    pub key: &'a Key,
    pub object: &'a HubObject,
    pub decision: &'a Decision,
}

impl<'a> Sharer<'a> {
    /// The object's record, unless that was copied from the export of an earlier Job.
    pub fn record(&self) -> Option<&'a Record> {
        placed(self.object).filter(|old| old.runs_of.as_ref().is_none_or(|uid| *uid == self.object.uid))
    }

    fn is_placed(&self) -> bool {
        match self.decision {
            Decision::Follow { mode, .. } => *mode != Mode::None,
            Decision::Keep { .. } => placed(self.object).is_some(),
        }
    }

    pub fn is_claim(&self) -> bool {
        self.object.mounts.as_ref().is_some_and(|mounts| mounts.is_claim)
    }

    /// Whether the object mounts claims and runs only where their volumes are.
    pub fn is_confined(&self) -> bool {
        self.object.mounts.as_ref().is_some_and(|mounts| mounts.can_confine)
            && match self.decision {
                Decision::Follow { mode, .. } => *mode == Mode::Divided,
                Decision::Keep { .. } => placed(self.object)
                    .is_some_and(|old| old.mode == Mode::Divided || old.volumes_in.is_some()),
            }
    }

    pub fn has_ended(&self) -> bool {
        self.object.has_ended()
    }

    /// Whether the object runs once and its runs have been assigned to members, which is final.
    pub fn has_runs(&self) -> bool {
        self.object.runs_once() && self.record().is_some_and(|old| !old.runs.is_empty())
    }

    pub fn policy(&self) -> Option<&'a Policy> {
        self.decision.policy()
    }

    fn preference(&self, member: &str) -> Preference {
        match (self.decision, self.policy()) {
            (Decision::Follow { .. }, Some(policy))
                if self.is_confined() && self.object.distribution.can_divide() =>
            {
                policy.preference(member)
            }
            _ => Preference::EVEN,
        }
    }

    /// Whether the object's placement allows it in this member.
    pub fn allows(&self, member: &str) -> bool {
        let members = match self.decision {
            Decision::Follow { members, .. } => members.as_ref(),
            Decision::Keep { .. } => placed(self.object).and_then(|old| old.members.as_ref()),
        };
        let Preference { weight, min, max } = self.preference(member);
        members.is_none_or(|members| members.contains(member)) && max != Some(0) && (weight > 0 || min > 0)
    }

    /// The members that have the object's volumes according to its record, or else the members that have its pods.
    pub fn location(&self, snapshot: &Snapshot) -> Names {
        let Some(old) = self.record() else { return Names::new() };
        match &old.volumes_in {
            _ if self.object.runs_once() => {
                old.runs.keys().filter(|name| check_name(name).is_ok()).cloned().collect()
            }
            Some(names) => names.clone(),
            _ if self.is_claim() => Names::new(),
            _ if old.mode == Mode::Divided => old.split.keys().cloned().collect(),
            _ => names_of(snapshot, |member| old.includes(&member.name)),
        }
    }
}

/// The objects that shared claims connect.
pub struct Group<'a> {
    pub snapshot: &'a Snapshot,
    /// The object that is being planned.
    pub own: Sharer<'a>,
    /// Every object of the group, including `own`, sorted by key.
    pub all: Vec<Sharer<'a>>,
}

impl<'a> Group<'a> {
    /// `None` unless the snapshot's object is a claim or mounts one, and is propagated.
    pub fn of(snapshot: &'a Snapshot) -> Option<Self> {
        let object = snapshot.object.as_deref().filter(|object| object.mounts.is_some())?;
        let own = Some(Sharer { key: &snapshot.key, object, decision: snapshot.decision.as_ref()? })
            .filter(Sharer::is_placed)?;
        let others = snapshot.sharers.iter().map(|(key, object, decision)| Sharer { key, object, decision });
        let mut all: Vec<_> = others.filter(Sharer::is_placed).chain([own]).collect();
        all.sort_by_key(|sharer| sharer.key);
        Some(Self { snapshot, own, all })
    }

    /// The other objects that have a claim in common with `own`.
    pub fn direct(&self) -> impl Iterator<Item = &Sharer<'a>> {
        self.all
            .iter()
            .filter(|other| other.key != self.own.key && other.object.shares_claim(self.own.object))
    }

    /// The confined users that have not ended.
    pub fn users(&self) -> impl Iterator<Item = &Sharer<'a>> {
        self.all.iter().filter(|sharer| sharer.is_confined() && !sharer.has_ended())
    }

    pub fn member(&self, name: &str) -> Option<&'a MemberView> {
        self.snapshot.members.iter().find(|member| *member.name == *name)
    }

    /// Whether every user has asked to be moved without its volumes when its member is lost or drained.
    pub fn fails_over(&self) -> bool {
        self.users().all(|user| {
            !user.object.distribution.is_whole()
                && user.policy().is_some_and(|policy| policy.spec.failover == Some(Failover::Auto))
        })
    }

    /// Whether the users must leave this member, and start with new volumes elsewhere.
    pub fn evicts(&self, name: &str) -> bool {
        let is_frozen = || self.snapshot.members.iter().any(|member| member.outage == Outage::Frozen);
        let is_due = match self.member(name).map(|member| (member.cluster_info.drain, member.outage)) {
            Some((Some(Drain::Force), _)) => true,
            Some((Some(Drain::Safe), _)) if !is_frozen() => self.fails_over(),
            Some((_, Outage::Due)) | None => self.fails_over(),
            Some(_) => false,
        };
        let wants_pods = |user: &Sharer<'_>| user.object.replicas != Some(0) && !user.has_runs();
        // Evicting such a user would delete data, or delete a copy that has no replacement.
        let is_pinned = |user: &Sharer<'_>| {
            user.object.mounts.as_ref().is_some_and(|mounts| mounts.owns_claims)
                || (user.object.distribution.is_whole() && user.location(self.snapshot).len() > 1)
        };
        is_due && self.users().any(wants_pods) && !self.users().any(is_pinned)
    }

    /// The members that are allowed by every claim, and by every user that may still start a pod.
    pub fn common_members(&self) -> Names {
        let is_concerned = |sharer: &&Sharer<'_>| !sharer.has_ended() && !sharer.has_runs();
        names_of(self.snapshot, |member| {
            self.snapshot.allows(&member.name)
                && self.all.iter().filter(is_concerned).all(|sharer| sharer.allows(&member.name))
        })
    }

    /// The warning that [`Self::common_members`] is empty.
    pub fn disagreement(&self) -> Event {
        let placed = self.all.iter().filter(|sharer| !sharer.has_ended());
        let placed = placed.filter_map(|sharer| Some(format!("{} by {}", sharer.key, sharer.policy()?.id)));
        let message = format!(
            "A claim and its users must be in one member, and their policies have none in common: {}.",
            name_some(&Vec::from_iter(placed))
        );
        Event::warning(CONFLICT, message)
    }

    /// Whether a new volume may be made in this member.
    pub fn is_open(&self, name: &str) -> bool {
        // A cordon does not part a new volume from its application.
        let application =
            self.snapshot.assignment.as_ref().and_then(|assignment| assignment.members.as_ref());
        let is_cordoned = |member: &MemberView| {
            member.cluster_info.cordoned
                && (member.cluster_info.drain.is_some()
                    || !application.is_some_and(|members| members.contains(name)))
        };
        self.member(name)
            .is_some_and(|member| member.ready && !is_cordoned(member) && member.problem.is_none())
    }

    /// One of these members: the application's, or else by the first user's preferences. Ties are broken by namespace, so that claims which a
    /// later user mounts together are probably in the same member already.
    pub fn pick(&self, among: &Names) -> Names {
        self.pick_by(&self.own.key.namespace, among)
    }

    /// Like [`Self::pick`], with ties broken by `key`.
    pub fn pick_by(&self, key: &str, among: &Names) -> Names {
        let application =
            self.snapshot.assignment.as_ref().and_then(|assignment| assignment.members.as_ref());
        let preferred = application.map(|members| members & among).filter(|names| !names.is_empty());
        let among = preferred.as_ref().unwrap_or(among);
        let score = |name: &String| {
            let member = &self.member(name)?.cluster_info;
            self.users().map(|user| Standing::of(user.object, user.policy(), name, member).score()).max()
        };
        let best = among.iter().filter_map(score).min();
        let among = &Names::from_iter(among.iter().filter(|name| score(name) == best).cloned());
        let preference = |name: &str| {
            let wanted = self.users().next().map_or(Preference::EVEN, |user| user.preference(name));
            Preference { weight: wanted.weight.max(1), min: wanted.min, max: None }
        };
        let clusters: Vec<_> =
            among.iter().map(|name| division::cluster(name, preference(name), 0)).collect();
        let shares = division::divide_by_key(key, 1, &clusters, false);
        among.iter().zip(shares).filter(|(_, share)| *share > 0).map(|(name, _)| name.clone()).collect()
    }
}
