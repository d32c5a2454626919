//! Taints and tolerations. They mean for a member what they mean for a node.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keeps away the workloads that do not tolerate it.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    /// What tolerations name.
    #[schemars(length(max = 317), regex(pattern = r"^([a-z0-9.-]+/)?[A-Za-z0-9][A-Za-z0-9_.-]*$"))]
    pub key: String,
    /// What a toleration with the operator Equal must have too.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), regex(pattern = r"^[A-Za-z0-9_.-]*$"))]
    pub value: String,
    /// PreferNoSchedule makes the member the last choice, NoSchedule gives it no new workloads or replicas, and NoExecute
    /// also takes workloads away.
    pub effect: TaintEffect,
}

/// PreferNoSchedule, NoSchedule or NoExecute.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "documented variants would make the schema a oneOf")]
pub enum TaintEffect {
    PreferNoSchedule,
    NoSchedule,
    NoExecute,
}

/// Lets workloads ignore the taints that it matches.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[x_kube(
    validation = Rule::new("self.operator == 'Exists' ? !has(self.value) : has(self.key)")
        .message("Exists takes no value, and Equal needs a key")
)]
pub struct Toleration {
    /// The taint's key. Omit it, with the operator Exists, for every taint.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// Equal compares the value too.
    #[serde(default)]
    pub operator: TolerationOperator,
    /// The taint's value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub value: String,
    /// The taint's effect. Omit it for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<TaintEffect>,
}

/// Equal or Exists.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "documented variants would make the schema a oneOf")]
pub enum TolerationOperator {
    #[default]
    Equal,
    Exists,
}

impl Taint {
    /// Whether any of these tolerations matches the taint.
    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| {
            (toleration.key.is_empty() || toleration.key == self.key)
                && (toleration.operator == TolerationOperator::Exists || toleration.value == self.value)
                && toleration.effect.is_none_or(|effect| effect == self.effect)
        })
    }
}
