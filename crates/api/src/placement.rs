//! Policies: which members get which objects, and how.

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, ValidationRule},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    ClusterSelector, LabelSelector, ReleaseStatus, Rollout, Sample, Scheduling,
    schema::{any_object, any_value},
};

/// Which objects go to which members, and how their replicas are spread.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "federate.dev",
    version = "v1alpha1",
    kind = "Placement",
    namespaced,
    status = "PlacementStatus",
    doc = "Places objects of its own namespace.",
    printcolumn = r#"{"name":"Priority","type":"integer","jsonPath":".spec.priority"}"#,
    printcolumn = r#"{"name":"Objects","type":"integer","jsonPath":".status.objects"}"#,
    printcolumn = r#"{"name":"Members","type":"integer","jsonPath":".status.members"}"#,
    printcolumn = r#"{"name":"Held","type":"integer","jsonPath":".status.held.count"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Applied\")].reason"}"#,
    printcolumn = r#"{"name":"Release","type":"string","jsonPath":".status.releases[0].phase"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PlacementSpec {
    /// The policy applies to objects that match any of these selectors. Omit it for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub resources: Option<Vec<ResourceSelector>>,
    /// Among policies of one kind, the highest wins an object, and then the first by name.
    #[serde(default)]
    pub priority: i32,
    /// The members that get the objects. Omit it for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<ClusterSelector>,
    /// How workloads' replicas are spread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<Replicas>,
    /// Which of the selected members run the workloads. Omit it for all that can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduling: Option<Scheduling>,
    /// Whether replicas move by themselves. The default is Auto, but Manual for a CronJob, and for a
    /// workload that mounts a PersistentVolumeClaim or uses the Recreate strategy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
    /// How changes to the selected objects spread. Omit it for all members at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// Changes to some members' copies, made in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub overrides: Vec<Override>,
    /// For a ClusterPlacement: it wins no object, but bounds the members of those that it selects, and adds its overrides
    /// after any other policy's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enforced: bool,
}

/// Selects hub objects. Every field that is given must match.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("has(self.apiVersion) || has(self.kind) || has(self.name) || has(self.__namespace__) || has(self.labelSelector)")
        .message("select by apiVersion, kind, namespace, name or labelSelector")
)]
pub struct ResourceSelector {
    /// Only its group is compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^([a-z0-9.-]+/)?v[a-z0-9]+$"))]
    pub api_version: Option<String>,
    /// A kind, such as Deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[A-Z][A-Za-z0-9]*$"))]
    pub kind: Option<String>,
    /// The namespace that the object is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// The object's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// The object's labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
}

/// How a workload's replicas are spread.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[x_kube(
    validation = Rule::new("!has(self.mode) || self.mode == 'Divided' || !(has(self.preferences) || (has(self.rebalance) && self.rebalance))")
        .message("preferences and rebalance need mode Divided")
)]
pub struct Replicas {
    /// Auto places the selected workloads of a namespace as one application. Divided makes each workload's `replicas`
    /// the fleet's total; Duplicated runs that many in each member. The default is Divided with preferences or
    /// rebalance, and otherwise Auto, unless the Namespace's default is divided or duplicated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<ReplicaMode>,
    /// Moves running replicas to match the preferences.
    #[serde(default)]
    pub rebalance: bool,
    /// By member name, with "*" for the rest. A member with no entry runs none. Omit it for an even split.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("minProperties" = 1, "maxProperties" = 1000))]
    #[x_kube(
        validation = Rule::new("self.exists(name, self[name].weight > 0 || self[name].minReplicas > 0)")
            .message("give some member a weight or minReplicas")
    )]
    pub preferences: Option<BTreeMap<String, ReplicaPreference>>,
}

/// Auto, Divided or Duplicated.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "documented variants would make the schema a oneOf")]
pub enum ReplicaMode {
    Auto,
    Divided,
    Duplicated,
}

/// Auto or Manual.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "documented variants would make the schema a oneOf")]
pub enum Failover {
    Auto,
    Manual,
}

/// One member's weight and bounds for a workload's replicas.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas").message("minReplicas is above maxReplicas"))]
pub struct ReplicaPreference {
    /// The member's share of what is left after the minimums.
    #[serde(default = "one")]
    #[schemars(with = "i32", range(min = 0, max = 2147483647))]
    pub weight: u32,
    /// The replicas that the member gets before weights count.
    #[serde(default)]
    #[schemars(with = "i32", range(min = 0, max = 2147483647))]
    pub min_replicas: u32,
    /// The most replicas that the member gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0, max = 2147483647))]
    pub max_replicas: Option<u32>,
}

fn one() -> u32 {
    1
}

/// A change to some members' copies. Text values may hold ${cluster.name}, ${cluster.region},
/// ${cluster.cloudProvider} and ${cluster.labels.KEY}.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("[has(self.patch), has(self.mergePatch), has(self.strategicMergePatch), has(self.images)].exists_one(given, given)")
        .message("give one of patch, mergePatch, strategicMergePatch and images")
)]
pub struct Override {
    /// The members that the override applies to. Omit it for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<ClusterSelector>,
    /// Which of the policy's objects the override applies to. Omit it for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 8))]
    pub resources: Option<Vec<ResourceSelector>>,
    /// A JSON patch (RFC 6902).
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub patch: Option<Vec<PatchOperation>>,
    /// A JSON merge patch (RFC 7386). Lists are replaced whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub merge_patch: Option<Value>,
    /// A strategic merge patch. Lists such as containers, env and ports are merged by their keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub strategic_merge_patch: Option<Value>,
    /// Rewrites the beginning of each container's image. The first entry that matches applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub images: Option<Vec<ImageRewrite>>,
}

/// Replaces the beginning of an image's full name, and keeps its tag or digest.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct ImageRewrite {
    /// A registry or repository, in full. The image web:1 begins with docker.io/library/.
    #[schemars(length(min = 1, max = 255))]
    pub from: String,
    /// What takes its place.
    #[schemars(length(min = 1, max = 255))]
    pub to: String,
}

/// One step of a JSON patch.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[x_kube(
    validation = Rule::new("has(self.from) == (self.op in ['move', 'copy'])").message("move and copy need from, and nothing else takes it"),
    validation = Rule::new("!(self.path in ['/apiVersion', '/kind', '/metadata/name', '/metadata/namespace', '/metadata/labels/federate.dev~1managed-by']) || self.op == 'test'")
        .message("an override cannot change an object's kind, name, namespace or managed-by label")
)]
pub struct PatchOperation {
    /// What to do.
    #[schemars(extend("enum" = ["add", "remove", "replace", "move", "copy", "test"]))]
    pub op: String,
    /// Where, as a JSON pointer.
    #[schemars(length(max = 1024), regex(pattern = r"^/([^~]|~[01])*$"))]
    pub path: String,
    /// For move and copy: from where.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), regex(pattern = r"^/([^~]|~[01])*$"))]
    pub from: Option<String>,
    /// For add, replace and test: the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub value: Option<Value>,
}

/// What a policy matches.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct PlacementStatus {
    /// The generation that these figures are for.
    #[serde(default)]
    pub observed_generation: i64,
    /// How many objects the policy selects.
    #[serde(default)]
    pub objects: u32,
    /// How many of the selected objects follow another policy or their own annotations.
    #[serde(default)]
    pub outranked: u32,
    /// How many members the policy selects.
    #[serde(default)]
    pub members: u32,
    /// Changes that wait for `federate approve`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Sample>,
    /// Applied is false while the policy is held, or matches no member or no object. MembersKnown is there, and
    /// false, while the policy has a name that is no member's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The last release in each namespace, for a policy with a rollout. Those that are not complete come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<ReleaseStatus>,
}

/// Our definition, with the rules for the whole spec and one more.
fn crd_with_rule(rule: &str, message: &str) -> CustomResourceDefinition {
    let mut crd = <Placement as kube::CustomResourceExt>::crd();
    let schemas = crd.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut());
    for spec in schemas.filter_map(|schema| schema.properties.as_mut()?.get_mut("spec")) {
        let by_capacity = (
            "!(self.?scheduling.?byCapacity.orValue(false) && self.?replicas.?rebalance.orValue(false))",
            "byCapacity cannot be combined with rebalance, since replicas would move with every pod that starts",
        );
        let rules = [(rule, message), by_capacity].map(|(rule, message)| ValidationRule {
            rule: rule.into(),
            message: Some(message.into()),
            ..Default::default()
        });
        spec.x_kubernetes_validations.get_or_insert_default().extend(rules);
    }
    crd
}

/// The definition of Placement.
pub fn placement_crd() -> CustomResourceDefinition {
    crd_with_rule("!has(self.enforced) || !self.enforced", "only a ClusterPlacement can be enforced")
}

/// The definition of ClusterPlacement: a Placement without a namespace.
pub fn cluster_placement_crd() -> CustomResourceDefinition {
    let mut crd = crd_with_rule(
        "!has(self.enforced) || !self.enforced || !(has(self.replicas) || has(self.failover) || has(self.rollout) || has(self.scheduling))",
        "an enforced policy wins no object, so it cannot set replicas, failover, rollout or scheduling",
    );
    crd.metadata.name = Some("clusterplacements.federate.dev".into());
    crd.spec.scope = "Cluster".into();
    crd.spec.names.kind = "ClusterPlacement".into();
    crd.spec.names.plural = "clusterplacements".into();
    crd.spec.names.singular = Some("clusterplacement".into());
    for schema in crd.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        schema.title = None;
        schema.description = Some("Places objects of any namespace, and Namespaces themselves.".into());
    }
    crd
}
