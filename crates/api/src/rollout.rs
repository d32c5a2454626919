//! A policy's `rollout`: the order and the pace at which changes reach members.

use std::time::Duration;

use jiff::SignedDuration;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ClusterSelector;

/// How changes spread.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.maxClusters) || has(self.waves)").message("give waves or maxClusters"))]
pub struct Rollout {
    /// How many members of a wave get a release at a time. The next get it once those are healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 2147483647))]
    pub max_clusters: Option<u32>,
    /// A member is in the first wave that selects it. Members that no wave selects go last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 32))]
    #[x_kube(
        validation = Rule::new("self.all(a, self.exists_one(b, a.name == b.name))").message("two waves have the same name"),
        validation = Rule::new("self.all(wave, has(wave.clusters) || wave.name == self[size(self) - 1].name)")
            .message("only the last wave may omit clusters, since it takes every member that is left")
    )]
    pub waves: Vec<Wave>,
    /// What a failed release does. The default is Rollback with waves, and otherwise Halt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<OnFailure>,
    /// How long members may be unhealthy without progress before the release fails. The default is 10m. A Deployment's
    /// rollout has its own progressDeadlineSeconds instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 24))]
    #[x_kube(validation = Rule::new("self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$') && self.matches('[1-9]')").message("write a time such as 90s, 10m or 1h30m"))]
    pub progress_deadline: Option<String>,
}

/// Members that get a release together.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct Wave {
    /// The wave's name.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?$"))]
    pub name: String,
    /// The wave's members. The last wave may omit it, for all that are left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<ClusterSelector>,
    /// How long the members must stay healthy before the wave ends, such as 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 24))]
    #[x_kube(validation = Rule::new("self.matches('^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$') && self != ''").message("write a time such as 90s, 10m or 1h30m"))]
    pub soak: Option<String>,
    /// The wave starts only once `federate rollout promote` names the release.
    #[serde(default)]
    pub approval: bool,
}

/// Rollback or Halt.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "documented variants would make the schema a oneOf")]
pub enum OnFailure {
    Rollback,
    Halt,
}

fn duration(text: Option<&str>) -> Option<Duration> {
    Some(text?.parse::<SignedDuration>().ok()?.unsigned_abs())
}

impl Wave {
    /// The name of the wave of the members that no other selects. No wave can be given it.
    pub const REST: &str = "(rest)";

    /// The soak, or zero.
    pub fn soak_time(&self) -> Duration {
        duration(self.soak.as_deref()).unwrap_or_default()
    }
}

impl Rollout {
    /// The waves, followed by [`Wave::REST`].
    pub fn all_waves(&self) -> Vec<Wave> {
        self.waves.iter().cloned().chain([Wave { name: Wave::REST.into(), ..Wave::default() }]).collect()
    }

    /// Whether a failed release is undone.
    pub fn rolls_back(&self) -> bool {
        self.on_failure.map_or(!self.waves.is_empty(), |choice| choice == OnFailure::Rollback)
    }

    /// See the field `progress_deadline`.
    pub fn deadline(&self) -> Duration {
        duration(self.progress_deadline.as_deref()).unwrap_or(Duration::from_secs(600))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_that_the_schema_allows_is_read() {
        for (text, seconds) in [("0s", 0), ("90s", 90), ("1h30m", 5400), ("9999h99999m999999s", 42_996_339)] {
            assert_eq!(duration(Some(text)), Some(Duration::from_secs(seconds)), "{text}");
        }
    }
}
