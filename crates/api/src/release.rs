//! The stored state of staged releases. Both kinds live in `federate-system`, where tenants cannot forge them.

use std::{collections::BTreeMap, ops::Not};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Key, Names, ObjectRef, Rollout, schema::any_object};

/// How far the changes to what one policy selects in one namespace have come.
#[derive(CustomResource, Serialize, Deserialize, Clone, Debug, Default, PartialEq, JsonSchema)]
#[kube(
    group = "federate.dev",
    version = "v1alpha1",
    kind = "Release",
    namespaced,
    doc = "The controller's record of the last release of one policy in one namespace.",
    printcolumn = r#"{"name":"Policy","type":"string","jsonPath":".spec.policy"}"#,
    printcolumn = r#"{"name":"Object namespace","type":"string","jsonPath":".spec.report.namespace"}"#,
    printcolumn = r#"{"name":"Release","type":"string","jsonPath":".spec.report.id"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".spec.report.phase"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseSpec {
    /// Placement/NAME or ClusterPlacement/NAME.
    pub policy: String,
    /// The policy's rollout, which holds even if the policy is lost.
    #[schemars(schema_with = "any_object")]
    pub rollout: Rollout,
    /// Goes into every hash that tenants see, so that none can be matched against guesses of a Secret.
    pub salt: String,
    /// The objects that differ from their stable versions, by GROUP/KIND/NAME.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changes: BTreeMap<String, ReleaseChange>,
    /// The members that have been given the release.
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub reached: Names,
    /// Those of them that were given it last.
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub batch: Names,
    /// The waves that have begun, and so need no further approval.
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub entered: Names,
    /// The waves that have ended.
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub passed: Names,
    /// The unchanged objects that were unhealthy before the release, and so do not judge it.
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub excused: Names,
    /// Why the release has failed or was aborted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// It has taken the place of a release that some members had, whose pods may be broken.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub supersedes: bool,
    /// The members are to return to the stable versions.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub undone: bool,
    /// Every wave has ended, and the changes are being stored as the stable versions.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub completing: bool,
    /// What the policy's status shows.
    pub report: ReleaseStatus,
}

impl ReleaseSpec {
    /// An object's key in `changes` and `excused`.
    pub fn entry_for(key: &Key) -> String {
        format!("{}/{}/{}", key.resource.group, key.resource.kind, key.name)
    }
}

/// One object's part in a release.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseChange {
    /// A hash of the new content and overrides. Absent for a deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// For an object that no member had: since when a release has brought it. Only later copies are removed by a rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_since: Option<Time>,
    /// The change is to a ConfigMap's or Secret's data, so the workloads that use it restart.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub restarts_users: bool,
    /// The object asked for pods during the release, so it does not pass with none.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub had_pods: bool,
}

/// A release, as users see it.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseStatus {
    /// The namespace of the objects; empty for cluster-scoped ones.
    #[serde(default)]
    pub namespace: String,
    /// The name by which the release is promoted or aborted. Empty before the first.
    #[serde(default)]
    pub id: String,
    /// How far it has come.
    pub phase: ReleasePhase,
    /// What it waits for, or why it has failed.
    #[serde(default)]
    pub message: String,
    /// Some of the objects that it changes.
    #[serde(default)]
    pub objects: String,
    /// The waves, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<WaveStatus>,
    /// When the present wave's soak ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak_ends: Option<Time>,
}

/// The phase of a release.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "documented variants would make the schema a oneOf")]
pub enum ReleasePhase {
    Pending,
    Progressing,
    Soaking,
    AwaitingApproval,
    Halted,
    RollingBack,
    RolledBack,
    #[default]
    Complete,
}

impl ReleasePhase {
    /// Every phase.
    pub const ALL: [Self; 8] = [
        Self::Pending,
        Self::Progressing,
        Self::Soaking,
        Self::AwaitingApproval,
        Self::Halted,
        Self::RollingBack,
        Self::RolledBack,
        Self::Complete,
    ];
}

/// One wave of a release.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, JsonSchema)]
pub struct WaveStatus {
    /// The wave's name.
    pub name: String,
    /// Some of its members that have, or should have, a changed object.
    pub members: String,
    /// Waiting, Progressing, Soaking, AwaitingApproval, Done, Skipped, Halted or RolledBack.
    pub state: String,
}

/// What members have of an object outside a release. That of a Secret is stored in a Secret instead.
#[derive(CustomResource, Serialize, Deserialize, Clone, PartialEq, JsonSchema)]
#[kube(
    group = "federate.dev",
    version = "v1alpha1",
    kind = "StableVersion",
    namespaced,
    doc = "The version of an object that members keep until a release reaches them, and return to if it fails.",
    printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.object.kind"}"#,
    printcolumn = r#"{"name":"Object namespace","type":"string","jsonPath":".spec.object.namespace"}"#,
    printcolumn = r#"{"name":"Object","type":"string","jsonPath":".spec.object.name"}"#
)]
pub struct StableVersionSpec {
    /// The object.
    pub object: ObjectRef,
    /// The policy that released it.
    pub policy: String,
    /// Its content without replicas, as JSON that is compressed with gzip and then in base64.
    pub content: String,
    /// The policy's overrides that selected it, as JSON text.
    pub overrides: String,
    /// The value with which its pods were last restarted for a ConfigMap or Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<String>,
}

/// Omits the content, which may be a Secret's.
impl std::fmt::Debug for StableVersionSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.object.fmt(f)
    }
}
