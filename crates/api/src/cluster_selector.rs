//! Selects members by name, labels or cluster set.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use crate::{LabelSelector, Labels};

/// Selects members. Every field that is given must match.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.names) || has(self.labelSelector) || has(self.clusterSet)").message("give names, labelSelector or clusterSet, or omit clusters for all"))]
pub struct ClusterSelector {
    /// The members' names.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1), inner(regex(pattern = r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")))]
    pub names: Option<Vec<String>>,
    /// The members' labels, which include topology.kubernetes.io/region and topology.kubernetes.io/zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
    /// The cluster set that the members are in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub cluster_set: Option<String>,
}

impl ClusterSelector {
    /// Whether the selector matches this member.
    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        self.names.as_ref().is_none_or(|names| names.iter().any(|listed| listed == name))
            && self.label_selector.as_ref().is_none_or(|selector| selector.matches(labels))
            && self.cluster_set.as_ref().is_none_or(|set| labels.get(crate::keys::CLUSTER_SET) == Some(set))
    }
}
