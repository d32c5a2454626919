//! A member of the federation.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to reach a member, and which cluster to expect there.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[kube(
    group = "federate.dev",
    version = "v1alpha1",
    kind = "Cluster",
    status = "ClusterStatus",
    doc = "A member of the federation.",
    derive = "PartialEq",
    validation = Rule::new("self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')")
        .message("a member's name is at most 63 characters and has no dot"),
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"Region","type":"string","jsonPath":".status.region"}"#,
    printcolumn = r#"{"name":"Orphans","type":"integer","jsonPath":".status.orphans.count"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Server","type":"string","jsonPath":".spec.server","priority":1}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// The URL of the member's API server. It overrides the one in the credential.
    #[x_kube(validation = Rule::new("self.startsWith('https://')").message("must be an https:// URL"))]
    pub server: String,
    /// The Secret in federate-system whose key `kubeconfig` holds the credential.
    pub secret_ref: SecretRef,
    /// The UID of the member's kube-system namespace. Nothing is written to a cluster that has another.
    #[serde(rename = "clusterUID")]
    pub cluster_uid: String,
}

/// Names a Secret in federate-system.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
}

/// What the controller last learned of a member.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Ready is true while the member answers probes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The member's Kubernetes version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The zones of its nodes, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    /// The region that most of its nodes are in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Copies in the member that nothing on the hub accounts for. They are never deleted unasked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphans: Option<Orphans>,
}

/// A member's orphaned copies.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, JsonSchema)]
pub struct Orphans {
    /// How many there are.
    pub count: u32,
    /// The first few, as `Kind namespace/name`.
    pub examples: Vec<String>,
}

impl Cluster {
    /// The condition of this type, if the controller has set it.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
    }
}
