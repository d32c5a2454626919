//! Label selectors, in Kubernetes' form and with the comparisons that Federation v1 added.

use std::collections::BTreeMap;

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

/// Labels. A member's zones are one value, joined by commas, which no real label value can hold.
pub type Labels = BTreeMap<String, String>;

/// Requirements on labels, all of which must hold.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must have these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: Labels,
    /// Further requirements.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<Requirement>,
}

/// A requirement on one label.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[x_kube(
    validation = Rule::new("(self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) || self.values.size() == 0)")
        .message("Exists and DoesNotExist take no values, and the other operators need some"),
    validation = Rule::new("!(self.operator in ['Gt', 'Lt']) || (has(self.values) && self.values.size() == 1 && self.values[0].matches('^-?[0-9]{1,18}$'))")
        .message("Gt and Lt take one integer")
)]
pub struct Requirement {
    /// The label.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// How the label is compared. A missing label satisfies only NotIn and DoesNotExist.
    pub operator: Operator,
    /// The values that the label is compared with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63)))]
    pub values: Vec<String>,
}

/// How a label is compared.
#[derive(schemars::JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "documented variants would make the schema a oneOf")]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl LabelSelector {
    /// Whether these labels meet every requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        let label = |key: &str| labels.get(key).map(String::as_str);
        self.match_labels.iter().all(|(key, wanted)| values(label(key)).any(|value| value == wanted))
            && self.match_expressions.iter().all(|requirement| requirement.is_met_by(label(&requirement.key)))
    }
}

fn values(label: Option<&str>) -> impl Iterator<Item = &str> {
    label.into_iter().flat_map(|value| value.split(','))
}

impl Requirement {
    /// Whether the label meets the requirement if it has this value, or none.
    pub fn is_met_by(&self, value: Option<&str>) -> bool {
        let is_listed = || values(value).any(|value| self.values.iter().any(|listed| listed == value));
        let order = || {
            let number = |text: &str| text.parse::<i64>().ok();
            Some(number(value?)?.cmp(&number(self.values.first()?)?))
        };
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }
}
