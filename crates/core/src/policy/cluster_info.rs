//! What policies and planning know of one member from its Cluster object and its nodes.

use std::sync::Arc;

use federate_api::{
    Amounts, Cluster, ClusterSelector, Drain, Inventory, Key, Labels, Names, Taint,
    conditions::{FAILOVER, PAUSED, READY},
    keys::CLUSTER_SET,
};
use jiff::Timestamp;
use kube::ResourceExt;

use super::observed::{self, History};

/// A member, as its Cluster describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterInfo {
    /// The member's labels, with its region and zones. `None` until those have been read: such a member is neither
    /// added to a placement nor taken from one.
    pub labels: Option<Labels>,
    /// See [`federate_api::ClusterStatus::settled_labels`].
    pub settled_labels: Option<Labels>,
    /// The values that the member's observed labels have had, except for labels that the Cluster sets itself.
    pub history: History,
    /// The cluster sets whose selectors the member matched before its observed labels changed.
    pub lapsed_sets: Names,
    /// See [`federate_api::ClusterSpec::former_names`].
    pub former_names: Vec<String>,
    /// See [`federate_api::ClusterSpec::namespaces`].
    pub namespaces: Option<Vec<String>>,
    /// The member gets no more replicas, because it is cordoned, drained or paused.
    pub cordoned: bool,
    /// The member is paused, or its pause is still acknowledged.
    pub paused: bool,
    /// The drain that is under way.
    pub drain: Option<Drain>,
    /// When the Ready condition became false.
    pub offline_since: Option<Timestamp>,
    /// When the member last came back from an outage.
    pub returned_at: Option<Timestamp>,
    /// The Cluster's status says that the member's replicas are replaced.
    pub is_lost: bool,
    /// See [`federate_api::ClusterSpec::taints`].
    pub taints: Vec<Taint>,
    /// The member's nodes, if they can be read.
    pub nodes: Option<Arc<Inventory>>,
    /// What each of `nodes` has left once the pods that are planned for the member have started. It takes work to find,
    /// so it is there only while pods are being placed by capacity.
    pub free: Option<Arc<[Amounts]>>,
}

impl ClusterInfo {
    /// Whether an object may be placed in the member, which may have been joined for some namespaces only.
    pub fn admits(&self, key: &Key) -> bool {
        let namespace = if key.is_namespace() { &key.name } else { &key.namespace };
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.iter().any(|name| *name == **namespace))
    }

    /// The member's labels; `None` while a label that the selector needs has yet to be read. A confined member's cloud
    /// is never read, so it is not waited for.
    pub fn labels_for(&self, selector: Option<&ClusterSelector>) -> Option<&Labels> {
        let selector = selector.filter(|_| self.namespaces.is_none());
        self.labels.as_ref().filter(|labels| !selector.is_some_and(|to| observed::awaits_cloud(to, labels)))
    }

    /// Whether a selector has stopped matching the member only because its observed labels changed.
    pub fn has_lapsed_from(&self, selector: &ClusterSelector, name: &str) -> bool {
        let Some(labels) = self.labels.as_ref().filter(|now| !selector.matches(name, now)) else {
            return false;
        };
        let once_matched = |labels: &Labels| observed::once_matched(selector, name, labels, &self.history);
        let in_set = |set: &String| labels.clone().into_iter().chain([(CLUSTER_SET.into(), set.clone())]);
        once_matched(labels) || self.lapsed_sets.iter().any(|set| once_matched(&in_set(set).collect()))
    }

    /// Reads a Cluster.
    pub fn of(cluster: &Cluster) -> Self {
        let status = cluster.status.clone().unwrap_or_default();
        let ready = cluster.condition(READY);
        let is_ready = ready.is_some_and(|ready| ready.status == "True");
        let paused = cluster.spec.paused || cluster.condition(PAUSED).is_some();
        let mut history = observed::history(&status);
        history.retain(|key, _| !cluster.labels().contains_key(key));
        let mut labels = observed::labels(&status);
        labels.extend(cluster.labels().clone());
        // The Cluster's own label only asks for a set.
        labels.remove(CLUSTER_SET);
        Self {
            labels: observed::is_known(&status).then_some(labels),
            history,
            lapsed_sets: Names::new(),
            former_names: cluster.spec.former_names.clone(),
            settled_labels: status.settled_labels,
            namespaces: cluster.spec.namespaces.clone(),
            cordoned: cluster.spec.cordoned || cluster.spec.drain.is_some() || paused,
            paused,
            drain: cluster.spec.drain,
            offline_since: ready.filter(|_| !is_ready).map(|ready| ready.last_transition_time.0),
            returned_at: status.returned_at.map(|time| time.0),
            is_lost: cluster.condition(FAILOVER).is_some_and(|failover| failover.status == "True"),
            taints: cluster.spec.taints.clone(),
            nodes: None,
            free: None,
        }
    }
}
