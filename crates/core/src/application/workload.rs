//! One object that makes pods, as its application sees it.

use std::{sync::Arc, time::Duration};

use federate_api::{ApplicationRecord, Failover, Key, Mode, Names, Record, Scheduling};
use jiff::Timestamp;

use super::cause::Cause;
use crate::{
    model::{HubObject, PodNature, items, time},
    policy::{Basis, ClusterInfo, Decision, standing::Standing},
};

/// How long a workload must have been available before it loses a member only with approval.
const ESTABLISHED_AFTER: Duration = Duration::from_secs(120);

/// An object of a built-in kind that makes pods.
#[derive(Debug)]
pub struct Workload {
    /// The object's key.
    pub key: Key,
    /// The object.
    pub object: Arc<HubObject>,
    /// What policies decide, before the application is taken into account.
    pub(super) decision: Decision,
    /// The pods that the object asks for, within its autoscaler's bounds and its quotas.
    pub(super) replicas: u32,
    /// A Service that selects the pods.
    pub(super) service: Option<Key>,
    /// What makes the workload part of an add-on.
    pub(super) add_on: Option<Cause>,
}

impl Workload {
    /// `autoscaler` is the one on the hub that scales the object, if there is one.
    pub fn new(key: Key, object: Arc<HubObject>, decision: Decision, autoscaler: Option<&HubObject>) -> Self {
        let replicas = match (object.replicas.unwrap_or(1), autoscaler.and_then(HubObject::autoscaler)) {
            (asked, Some(bounds)) if asked > 0 || bounds.scales_from_zero => {
                asked.min(bounds.max).max(bounds.min).max(1)
            }
            (asked, _) => asked,
        };
        let allowed = object.record().and_then(|old| old.allowed);
        let replicas = replicas.min(allowed.map_or(u32::MAX, |allowed| allowed.max(1)));
        Self { key, object, decision, replicas, service: None, add_on: None }
    }

    /// The ID of the policy that makes the workload's application; `None` if the workload is in no application.
    pub(super) fn application(&self) -> Option<Option<&str>> {
        match &self.decision {
            Decision::Follow { basis: Basis::Auto, policy, .. } => {
                Some(policy.as_ref().map(|policy| policy.id.as_str()))
            }
            Decision::Follow { .. } => None,
            Decision::Keep { .. } => {
                self.record().filter(|old| old.application.is_some()).map(|old| old.policy.as_deref())
            }
        }
    }

    /// The workload as `KIND/NAME`, which commands accept.
    pub(super) fn reference(&self) -> String {
        format!("{}/{}", self.key.resource.kind.to_lowercase(), self.key.name)
    }

    fn nature(&self) -> PodNature {
        self.object.pods().map(|pods| pods.nature).unwrap_or_default()
    }

    pub(super) fn is_per_node(&self) -> bool {
        self.nature() == PodNature::PerNode
    }

    /// Whether the workload can decide the application's shape. A Job cannot: one that a chart runs as a hook would
    /// otherwise move the whole application, and move it back.
    pub(super) fn counts(&self) -> bool {
        self.replicas > 0 && !self.object.runs_once()
    }

    /// Whether the workload counts, and runs only in the application's members.
    pub(super) fn is_active(&self) -> bool {
        self.counts() && !self.is_per_node()
    }

    pub(super) fn is_served(&self) -> bool {
        self.is_active() && self.service.is_some()
    }

    /// Whether the workload is a StatefulSet, or its pods mount a claim.
    pub fn has_data(&self) -> bool {
        !self.is_per_node() && (self.nature() == PodNature::Stateful || self.object.mounts.is_some())
    }

    /// The scheduling of the policy that the workload follows.
    pub(super) fn scheduling(&self) -> Option<&Scheduling> {
        self.decision
            .policy()
            .filter(|_| matches!(self.decision, Decision::Follow { .. }))?
            .spec
            .scheduling
            .as_ref()
    }

    /// How well a member suits the workload.
    pub(super) fn standing(&self, name: &str, member: &ClusterInfo) -> Standing {
        Standing::of(&self.object, self.decision.policy(), name, member)
    }

    pub(super) fn failover(&self) -> Option<Failover> {
        self.decision.policy()?.spec.failover
    }

    /// Whether the replicas stay in a member that is lost.
    pub(super) fn is_manual(&self) -> bool {
        self.failover().map_or(self.object.defaults_to_manual_failover(), |own| own == Failover::Manual)
    }

    /// Whether the workload's policy and Namespace allow it in this member.
    pub(super) fn allows(&self, member: &str) -> bool {
        let members = match &self.decision {
            Decision::Follow { members, .. } => members.as_ref(),
            Decision::Keep { .. } => self.object.record().and_then(|old| old.members.as_ref()),
        };
        members.is_none_or(|members| members.contains(member))
    }

    /// The record, if it places the workload and does not come from a backup.
    pub(super) fn record(&self) -> Option<&Record> {
        self.object.record().filter(|old| {
            old.mode != Mode::None
                && !old.restored
                && old.members.as_ref().is_none_or(|names| !names.is_empty())
        })
    }

    pub(super) fn recorded(&self) -> Option<&ApplicationRecord> {
        self.record()?.application.as_ref()
    }

    /// Whether the workload was placed by something other than `auto`, such as an earlier release.
    pub(super) fn predates_application(&self) -> bool {
        self.record().is_some_and(|old| old.application.is_none())
    }

    /// The members that have the workload's pods or data according to its record. `all` are all members' names.
    pub(super) fn location<'a>(&self, all: impl Iterator<Item = &'a String>) -> Names {
        let Some(old) = self.record() else { return Names::new() };
        match (&old.volumes_in, &old.hosts) {
            (Some(names), _) => names.clone(),
            _ if old.mode == Mode::Divided => old.split.keys().cloned().collect(),
            (_, Some(hosts)) => hosts.clone(),
            _ => all.filter(|name| old.includes(name)).cloned().collect(),
        }
    }

    /// Whether the workload is old enough to have been available for [`ESTABLISHED_AFTER`].
    pub(super) fn is_old(&self, now: Timestamp) -> bool {
        self.predates_application()
            || self.recorded().is_some_and(|old| old.held)
            || self.established_at().is_none_or(|at| at <= now)
    }

    fn established_at(&self) -> Option<Timestamp> {
        self.object.created?.checked_add(ESTABLISHED_AFTER).ok()
    }

    /// Whether users may rely on the workload where it is. The status does not say for how long pods were available
    /// before a failure, so an old workload counts unless it has been unavailable since it was new.
    pub(super) fn is_established(&self, now: Timestamp) -> bool {
        let has_never_served = || {
            let status = self.object.status();
            let is_down_from_start = items(&status["conditions"]).iter().any(|condition| {
                condition["type"] == "Available"
                    && condition["status"] == "False"
                    && time(&condition["lastTransitionTime"]) < self.established_at()
            });
            is_down_from_start && status["availableReplicas"].as_u64().unwrap_or(0) == 0
        };
        self.is_old(now) && (self.predates_application() || !has_never_served())
    }
}
