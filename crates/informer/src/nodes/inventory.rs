//! Reduces each node to what decides whether a pod fits on it. No I/O.

use std::{collections::HashSet, sync::Arc};

use federate_api::{Amounts, Inventory, Node, Taint, TaintEffect};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

/// Twice as many as Kubernetes supports.
const MAX_NODES: usize = 10_000;
/// Kubernetes and the cluster autoscaler set these taints and remove them again.
const PASSING_TAINTS: [&str; 3] =
    ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "ToBeDeletedByClusterAutoscaler"];

/// Takes nodes one at a time.
#[derive(Default)]
pub(super) struct Builder {
    nodes: Vec<Node>,
    texts: HashSet<Arc<str>>,
    sizes: HashSet<Arc<Amounts>>,
    has_ready_node: bool,
    last_failure: Option<Timestamp>,
}

/// The one copy of `value` in `known`.
pub(crate) fn intern<T: Eq + std::hash::Hash + ?Sized>(known: &mut HashSet<Arc<T>>, value: Arc<T>) -> Arc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        known.insert(value.clone());
        value
    })
}

impl Builder {
    pub fn add(&mut self, node: &Value) {
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        let failure =
            conditions.find(|condition| condition["type"] == "Ready" && condition["status"] != "True");
        self.has_ready_node |= failure.is_none();
        let since = failure.and_then(|condition| condition["lastTransitionTime"].as_str()?.parse().ok());
        self.last_failure = self.last_failure.max(since);
        if self.nodes.len() == MAX_NODES {
            return;
        }
        let taints = node["spec"]["taints"].as_array().into_iter().flatten();
        let (passing, lasting): (Vec<_>, Vec<_>) = taints
            .filter_map(|taint| Taint::deserialize(taint).ok())
            .filter(|taint| taint.effect != TaintEffect::PreferNoSchedule)
            .partition(|taint| PASSING_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix)));
        let mut text = |text: &str| intern(&mut self.texts, text.into());
        let labels = node["metadata"]["labels"].as_object().into_iter().flatten();
        self.nodes.push(Node {
            name: text(node["metadata"]["name"].as_str().unwrap_or_default()),
            labels: labels
                .map(|(key, value)| (text(key), text(value.as_str().unwrap_or_default())))
                .collect(),
            taints: lasting.into(),
            allocatable: intern(&mut self.sizes, Amounts::read(&node["status"]["allocatable"]).into()),
            is_available: failure.is_none() && passing.is_empty() && node["spec"]["unschedulable"] != true,
        });
    }

    pub fn finish(self) -> Inventory {
        Inventory { nodes: self.nodes, unready_since: self.last_failure.filter(|_| !self.has_ready_node) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn passing_taints_and_failures_close_a_node_without_becoming_part_of_it() {
        let taint = |key: &str, effect: &str| json!({"spec": {"taints": [{"key": key, "effect": effect}]}});
        let failed = |at: &str| json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": at}]}});
        let inventory = |nodes: &[Value]| {
            let mut builder = Builder::default();
            nodes.iter().for_each(|node| builder.add(node));
            builder.finish()
        };
        let nodes = [
            taint("gpu", "NoSchedule"),
            taint("gpu", "PreferNoSchedule"),
            taint("node.kubernetes.io/disk-pressure", "NoSchedule"),
            json!({"spec": {"unschedulable": true}}),
            failed("2026-01-02T00:00:00Z"),
            failed("2026-01-01T00:00:00Z"),
        ];
        let all = inventory(&nodes);
        let seen = Vec::from_iter(all.nodes.iter().map(|node| (node.taints.len(), node.is_available)));
        assert_eq!(seen, [(1, true), (0, true), (0, false), (0, false), (0, false), (0, false)]);
        assert_eq!((all.unready_since, inventory(&[]).unready_since), (None, None));
        assert_eq!(inventory(&nodes[4..]).unready_since, "2026-01-02T00:00:00Z".parse().ok());
    }
}
