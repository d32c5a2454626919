//! The kinds that the simulated servers hold, and helpers that read their objects.
//!
//! The simulation defines these itself, so that a mistake in the controller's model cannot hide from the checks.

use federate_api::{Key, Resource};
use federate_api::{
    Record,
    keys::{MANAGED_BY, PLACEMENT as RECORD, SYSTEM_NAMESPACE},
};
use serde_json::{Value, json};

pub const FEDERATION: &str = "prod";
/// The namespace that users work in.
pub const SHOP: &str = "shop";

const ADMISSION: &str = "admissionregistration.k8s.io";
const MULTICLUSTER: &str = "multicluster.x-k8s.io";

pub const NAMESPACE: &Resource = &Resource::NAMESPACE;
pub const EVENT: &Resource = &Resource::EVENT;
pub const NODE: &Resource = &Resource::NODE;
pub const CONFIG_MAP: &Resource = &Resource::new("", "v1", "ConfigMap", "configmaps");
pub const SECRET: &Resource = &Resource::new("", "v1", "Secret", "secrets");
pub const SERVICE: &Resource = &Resource::new("", "v1", "Service", "services");
pub const POD: &Resource = &Resource::new("", "v1", "Pod", "pods");
pub const CLAIM: &Resource = &Resource::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const DEPLOYMENT: &Resource = &Resource::new("apps", "v1", "Deployment", "deployments");
pub const REPLICA_SET: &Resource = &Resource::new("apps", "v1", "ReplicaSet", "replicasets");
pub const BUDGET: &Resource = &Resource::new("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const JOB: &Resource = &Resource::new("batch", "v1", "Job", "jobs");
pub const INGRESS: &Resource = &Resource::new("networking.k8s.io", "v1", "Ingress", "ingresses");
pub const SLICE: &Resource = &Resource::new("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");
pub const LEASE: &Resource = &Resource::new("coordination.k8s.io", "v1", "Lease", "leases");
pub const CRD: &Resource =
    &Resource::new("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const ADMISSION_POLICY: &Resource =
    &Resource::new(ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub const ADMISSION_BINDING: &Resource =
    &Resource::new(ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
pub const CLUSTER: &Resource = &Resource::new("federate.dev", "v1alpha1", "Cluster", "clusters");
pub const CLUSTER_SET: &Resource = &Resource::new("federate.dev", "v1alpha1", "ClusterSet", "clustersets");
pub const PLACEMENT: &Resource = &Resource::new("federate.dev", "v1alpha1", "Placement", "placements");
pub const RELEASE: &Resource = &Resource::new("federate.dev", "v1alpha1", "Release", "releases");
pub const TOMBSTONE: &Resource = &Resource::new("federate.dev", "v1alpha1", "Tombstone", "tombstones");
pub const SERVICE_EXPORT: &Resource =
    &Resource::new(MULTICLUSTER, "v1beta1", "ServiceExport", "serviceexports");
pub const SERVICE_IMPORT: &Resource =
    &Resource::new(MULTICLUSTER, "v1beta1", "ServiceImport", "serviceimports");

/// What discovery lists besides custom kinds. Each is namespaced, except for the first.
const DISCOVERABLE: [&Resource; 11] =
    [NAMESPACE, CONFIG_MAP, SECRET, SERVICE, POD, CLAIM, DEPLOYMENT, REPLICA_SET, JOB, INGRESS, SLICE];

/// Whether every server has this kind without a CRD. As in Kubernetes 1.33, mutating policies are not served.
pub fn is_built_in(resource: &Resource) -> bool {
    let Resource { group, kind, .. } = *resource;
    (!group.contains('.') || (group.ends_with(".k8s.io") && group != "about.k8s.io"))
        && !kind.starts_with("MutatingAdmissionPolicy")
}

/// The built-in kinds and those that `crds` define, each with whether it is namespaced.
pub fn served<'a>(crds: impl Iterator<Item = &'a Value>) -> Vec<(&'static Resource, bool)> {
    let defined = crds.map(|crd| {
        let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
        let version = items(&spec["versions"]).iter().find(|version| version["storage"] == true).unwrap();
        let resource = Resource::intern(
            text(&spec["group"]),
            text(&version["name"]),
            text(&names["kind"]),
            text(&names["plural"]),
        );
        (resource.unwrap(), spec["scope"] == "Namespaced")
    });
    DISCOVERABLE.into_iter().map(|resource| (resource, resource != NAMESPACE)).chain(defined).collect()
}

/// The discovery document at `path`.
pub fn discovery(path: &str, served: &[(&'static Resource, bool)]) -> Value {
    if path == "/apis" {
        let versions: std::collections::BTreeMap<_, _> =
            served.iter().map(|(resource, _)| (resource.group, resource.version)).collect();
        let groups = versions.into_iter().filter(|(group, _)| !group.is_empty());
        let groups = groups.map(|(name, version)| json!({"name": name, "versions": [{"version": version}]}));
        return json!({"groups": Value::from_iter(groups)});
    }
    let api_version = path.trim_start_matches("/apis/").trim_start_matches("/api/");
    let in_group = served.iter().filter(|(resource, _)| resource.api_version() == api_version);
    let entries = in_group.map(|(resource, is_namespaced)| {
        let verbs = ["list", "watch", "patch", "delete"];
        json!({"name": resource.plural, "kind": resource.kind, "namespaced": is_namespaced, "verbs": verbs})
    });
    json!({"resources": Value::from_iter(entries)})
}

pub fn lease_key() -> Key {
    LEASE.key(SYSTEM_NAMESPACE, "federate")
}

pub fn pause_key() -> Key {
    CONFIG_MAP.key(SYSTEM_NAMESPACE, "pause")
}

/// The admission policy that keeps the garbage collector from stripping `orphan`, and its binding.
pub fn orphan_guard_keys() -> [Key; 2] {
    [ADMISSION_POLICY, ADMISSION_BINDING].map(|resource| resource.key("", "keep-orphan.federate.dev"))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Removes the field `name` from the map at a JSON pointer, if both exist.
pub fn remove(object: &mut Value, map: &str, name: &str) {
    if let Some(Value::Object(fields)) = object.pointer_mut(map) {
        fields.remove(name);
    }
}

/// Whether an object has this federation's `managed-by` label.
pub fn is_managed(object: &Value) -> bool {
    object["metadata"]["labels"][MANAGED_BY] == FEDERATION
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn has_finalizer(object: &Value, name: &str) -> bool {
    items(&object["metadata"]["finalizers"]).iter().any(|finalizer| finalizer == name)
}

pub fn owners(object: &Value) -> &[Value] {
    items(&object["metadata"]["ownerReferences"])
}

pub fn is_owned_by(object: &Value, owner: &Value) -> bool {
    owners(object).iter().any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

/// The `ownerReferences` of a dependent of `owner`.
pub fn owned_by(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}])
}

pub fn replicas(workload: &Value) -> u64 {
    workload["spec"]["replicas"].as_u64().unwrap_or(0)
}

/// A hub object's placement record.
pub fn record(object: &Value) -> Option<Record> {
    object["metadata"]["annotations"][RECORD].as_str()?.parse().ok()
}

/// The condition of this type in an object's status, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|found| found["type"] == type_).unwrap_or(&Value::Null)
}

/// The object whose deletion a Tombstone stands for.
pub fn subject_of(tombstone: &Value) -> Key {
    let object = &tombstone["spec"]["object"];
    let [group, version, kind, plural, namespace, name] =
        ["group", "version", "kind", "plural", "namespace", "name"].map(|field| text(&object[field]));
    Resource::intern(group, version, kind, plural).unwrap().key(namespace, name)
}
