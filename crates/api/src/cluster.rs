//! A member of the federation.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Labels, Taint, agent::Agent};

/// How to reach a member, and which cluster to expect there.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "federate.dev",
    version = "v1alpha1",
    kind = "Cluster",
    status = "ClusterStatus",
    doc = "A member of the federation.",
    derive = "PartialEq",
    validation = Rule::new("self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')")
        .message("a member's name is at most 63 characters and has no dot"),
    validation = Rule::new(
        "has(self.spec.agent) ? !has(self.spec.server) && !has(self.spec.secretRef) \
         : has(self.spec.server) && has(self.spec.secretRef)"
    )
    .message("a member has either spec.server and spec.secretRef, or spec.agent"),
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"Region","type":"string","jsonPath":".status.region"}"#,
    printcolumn = r#"{"name":"Failover","type":"string","jsonPath":".status.conditions[?(@.type==\"Failover\")].reason"}"#,
    printcolumn = r#"{"name":"Cordoned","type":"boolean","jsonPath":".spec.cordoned"}"#,
    printcolumn = r#"{"name":"Paused","type":"boolean","jsonPath":".spec.paused"}"#,
    printcolumn = r#"{"name":"Held","type":"integer","jsonPath":".status.held.count"}"#,
    printcolumn = r#"{"name":"Orphans","type":"integer","jsonPath":".status.orphans.count"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Free-CPU","type":"string","jsonPath":".status.free.cpu","priority":1}"#,
    printcolumn = r#"{"name":"Free-Memory","type":"string","jsonPath":".status.free.memory","priority":1}"#,
    printcolumn = r#"{"name":"Free-GPUs","type":"integer","jsonPath":".status.free.gpus","priority":1}"#,
    printcolumn = r#"{"name":"Set","type":"string","jsonPath":".status.clusterSet.name","priority":1}"#,
    printcolumn = r#"{"name":"Platform","type":"string","jsonPath":".status.cloud.platform","priority":1}"#,
    printcolumn = r#"{"name":"Server","type":"string","jsonPath":".spec.server","priority":1}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// The URL of the member's API server. It overrides the URL in the credential.
    #[x_kube(validation = Rule::new("self.startsWith('https://')").message("must be an https:// URL"))]
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub server: String,
    /// The Secret in federate-system whose key `kubeconfig` holds the credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// Set in place of server and secretRef for a member that dials in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
    /// The UID of the member's kube-system namespace. Nothing is written to a cluster with a different UID.
    #[serde(rename = "clusterUID")]
    pub cluster_uid: String,
    /// Set by `federate join`: the names that this cluster was joined under before. A policy that uses one of these
    /// names applies to this member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
    /// Set by `federate join --namespaces`: the member gets only objects in these namespaces, and nothing
    /// cluster-scoped.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100), inner(regex(pattern = r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")))]
    pub namespaces: Option<Vec<String>>,
    /// Set by `federate cordon`: the member is given no more replicas of divided workloads.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cordoned: bool,
    /// Set by `federate pause`: nothing is written to the member. The condition Paused acknowledges the pause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Set by `federate drain`: the member's replicas of divided workloads move away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    /// Keep away the workloads whose policy does not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub taints: Vec<Taint>,
    /// Namespaces in the member that get a copy of its cloud provider's ConfigMap, named cloud-config.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(regex(pattern = r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")))]
    pub cloud_config_namespaces: Vec<String>,
}

/// Force also moves workloads whose failover is Manual, and moves them while failover is frozen.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would make the schema a oneOf")]
pub enum Drain {
    Safe,
    Force,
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
    /// Ready is true while the member answers probes. Failover tells what becomes of its replicas otherwise.
    /// Paused is there once the writes to a paused member have ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The member's Kubernetes version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The zones of the member's nodes, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    /// The region that most of the member's nodes are in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Copies in the member that nothing on the hub accounts for. They are never deleted unasked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphans: Option<Sample>,
    /// Removals from this member that wait for `federate approve`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Sample>,
    /// The member's labels, region and zones as they were when no removal was last pending on them. The difference
    /// tells which removals a label edit caused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled_labels: Option<Labels>,
    /// Every value that the member's region, zones, platform and cloud provider have had, by label, with <none> for a
    /// missing one. A removal that a change of these may have caused waits for `federate approve`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub observed_labels: BTreeMap<String, Vec<String>>,
    /// When the member last came back from being offline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returned_at: Option<Time>,
    /// The cluster set that the member is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_set: Option<SetMembership>,
    /// The cloud that the member runs on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud: Option<Cloud>,
    /// What the member's nodes have left for pods. It is rewritten only when it has changed markedly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free: Option<Free>,
}

/// The allocatable resources of the nodes that take pods, less the requests of their pods.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, JsonSchema)]
pub struct Free {
    /// A quantity of CPUs.
    pub cpu: String,
    /// A quantity of memory.
    pub memory: String,
    /// GPUs of any vendor.
    pub gpus: u32,
}

/// A member's membership of a cluster set. It is stored before the set writes to the member, and kept until the set's
/// objects there are deleted.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, JsonSchema)]
pub struct SetMembership {
    /// The set's name.
    pub name: String,
    /// The member has left the set, and the set's objects in it are yet to be deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
}

/// A member's cloud. What is not known is absent.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cloud {
    /// Such as AWS, GCP or None.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<String>,
    /// The name of the member's in-tree provider, such as aws or gce.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    /// Whether a cloud controller manager does the provider's work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<bool>,
    /// The cloud-provider argument: external, or the provider's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud_provider: Option<String>,
    /// The cloud-config argument.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud_config: Option<String>,
    /// Why the last check failed. The other fields are then from an earlier check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The namespaces that may have a copy of the member's cloud-config.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub synced_to: Vec<String>,
}

/// A count of things, and the first few.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, JsonSchema)]
pub struct Sample {
    /// How many there are.
    pub count: u32,
    /// Up to ten examples.
    pub examples: Vec<String>,
}

impl Sample {
    /// `None` if there is nothing to count.
    pub fn of(items: impl IntoIterator<Item = impl ToString>) -> Option<Self> {
        let mut items = items.into_iter().fuse();
        let examples: Vec<_> = items.by_ref().take(10).map(|item| item.to_string()).collect();
        let count = u32::try_from(examples.len() + items.count()).unwrap_or(u32::MAX);
        (count > 0).then_some(Self { count, examples })
    }
}

impl Cluster {
    /// See [`ClusterStatus::cluster_set`].
    pub fn set_membership(&self) -> Option<&SetMembership> {
        self.status.as_ref()?.cluster_set.as_ref()
    }

    /// Whether the member's credential is in the Secret of this name.
    pub fn uses_secret(&self, name: &str) -> bool {
        self.spec.secret_ref.as_ref().is_some_and(|secret| secret.name == name)
    }

    /// The condition of this type, if the controller has set it.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

/// Whether `federate unjoin` has begun on this member.
pub fn is_leaving(cluster: &Cluster) -> bool {
    kube::ResourceExt::annotations(cluster).contains_key(crate::keys::LEAVING)
}
