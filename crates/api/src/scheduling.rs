//! How a policy chooses among the members that it selects.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ClusterSelector, Labels, Toleration};

/// Which of the selected members run the workloads. Objects without pods go to all of them.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("!has(self.count) || !has(self.spread) || self.spread.all(over, over.minDomains <= self.count)")
        .message("minDomains is above count")
)]
pub struct Scheduling {
    /// Each workload, or each application under the mode Auto, runs in this many members.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 2147483647))]
    pub count: Option<u32>,
    /// Labels whose values the chosen members must differ in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub spread: Vec<Spread>,
    /// Groups of members, which fill in order and shrink in reverse. A member that none names goes last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub tiers: Vec<ClusterSelector>,
    /// The taints of Clusters that the workloads ignore.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub tolerations: Vec<Toleration>,
    /// Places new pods by the free room on the members' nodes. The members' pods are watched for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_capacity: bool,
}

/// Spreads a workload over the values of one label.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Spread {
    /// A label of members, such as topology.kubernetes.io/region.
    #[schemars(length(max = 317), regex(pattern = r"^([a-z0-9.-]+/)?[A-Za-z0-9][A-Za-z0-9_.-]*$"))]
    pub topology_key: String,
    /// How many of its values a workload must run in, if it has as many replicas.
    #[serde(default = "two")]
    #[schemars(with = "i32", range(min = 1, max = 2147483647))]
    pub min_domains: u32,
}

fn two() -> u32 {
    2
}

impl Scheduling {
    /// What a policy without the field means.
    pub const NONE: &Self = &Self {
        count: None,
        spread: Vec::new(),
        tiers: Vec::new(),
        tolerations: Vec::new(),
        by_capacity: false,
    };

    /// The index of the first tier that has a member, or the number of tiers if none does.
    pub fn tier_of(&self, member: &str, labels: &Labels) -> u32 {
        self.tiers.iter().take_while(|tier| !tier.matches(member, labels)).count() as u32
    }

    /// Whether anything is set but tolerations.
    pub fn chooses(&self) -> bool {
        self.count.is_some() || self.by_capacity || !self.spread.is_empty() || !self.tiers.is_empty()
    }
}

/// A member's value of a label. A member that spans several zones is in no one of them.
pub fn domain<'a>(labels: &'a Labels, key: &str) -> Option<&'a str> {
    labels.get(key).map(String::as_str).filter(|value| !value.contains(','))
}
