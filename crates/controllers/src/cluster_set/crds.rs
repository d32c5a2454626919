//! The kinds and labels that cluster sets use, and CRDs for the clusters that lack those kinds.

use std::sync::LazyLock;

use federate_api::{
    ClusterSet, Key, Resource,
    keys::HUB_ONLY,
    resource_import_crd,
    resources::{CLUSTER_SET, definition_of},
};
use federate_client::{Client, Query, Verb};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::served::Served;
use crate::{
    derived::Failure,
    schemas::{conditions, definition, keyed, list, object},
};

const MCS: &str = "multicluster.x-k8s.io";

pub const EXPORT: &Resource = &Resource::new("federate.dev", "v1alpha1", "ResourceExport", "resourceexports");
pub const IMPORT: &Resource = &Resource::new("federate.dev", "v1alpha1", "ResourceImport", "resourceimports");
// The next three are in our preferred versions. `Served` finds the versions that a member has.
pub const SERVICE_EXPORT: &Resource = &Resource::new(MCS, "v1beta1", "ServiceExport", "serviceexports");
pub const SERVICE_IMPORT: &Resource = &Resource::new(MCS, "v1beta1", "ServiceImport", "serviceimports");
pub const PROPERTY: &Resource =
    &Resource::new("about.k8s.io", "v1alpha1", "ClusterProperty", "clusterproperties");
pub const SLICE: &Resource = &Resource::new("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");

/// The label of an EndpointSlice that names its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// The label of a derived Service or an imported EndpointSlice that names its ServiceImport.
pub const IMPORT_NAME: &str = "multicluster.kubernetes.io/service-name";
/// The label of an imported EndpointSlice that names the exporting member.
pub const SOURCE_CLUSTER: &str = "multicluster.kubernetes.io/source-cluster";
/// The types of the conditions that this controller writes on a ServiceExport.
pub const EXPORT_CONDITIONS: [&str; 3] = ["Valid", "Ready", "Conflict"];

/// Each `spec.kind` of a ResourceExport that holds a network policy, with the kind of the policy object.
pub const POLICIES: [(&str, &Resource); 2] = [
    (
        "ClusterNetworkPolicy",
        &Resource::new(
            "policy.networking.k8s.io",
            "v1alpha2",
            "ClusterNetworkPolicy",
            "clusternetworkpolicies",
        ),
    ),
    (
        "AntreaClusterNetworkPolicy",
        &Resource::new("crd.antrea.io", "v1beta1", "ClusterNetworkPolicy", "clusternetworkpolicies"),
    ),
];

pub fn service_export() -> (&'static Resource, Value) {
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let properties = json!({
        "spec": object(json!({"exportedLabels": map, "exportedAnnotations": map}), &[]),
        "status": object(json!({"conditions": conditions()}), &[]),
    });
    let columns = [
        ("Valid", r#".status.conditions[?(@.type=="Valid")].reason"#),
        ("Conflict", r#".status.conditions[?(@.type=="Conflict")].reason"#),
    ];
    let mut crd = definition(SERVICE_EXPORT, "Namespaced", &["v1alpha1", "v1beta1"], properties, &columns);
    crd["spec"]["names"]["shortNames"] = json!(["svcex", "svcexport"]);
    (SERVICE_EXPORT, crd)
}

pub fn service_import() -> (&'static Resource, Value) {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer", "format": "int32"}));
    let pair = json!({"type": "array", "items": text, "maxItems": 2});
    let spec = json!({
        "type": {"type": "string", "enum": ["ClusterSetIP", "Headless"]},
        "ports": list(object(json!({"name": text, "protocol": text, "appProtocol": text, "port": number}), &["port"])),
        "ips": pair, "ipFamilies": pair, "sessionAffinity": text, "internalTrafficPolicy": text, "trafficDistribution": text,
        "sessionAffinityConfig": object(json!({"clientIP": object(json!({"timeoutSeconds": number}), &[])}), &[]),
    });
    let clusters = keyed(object(json!({"cluster": text}), &["cluster"]), "cluster");
    let properties = json!({
        "spec": object(spec, &["type", "ports"]),
        "status": object(json!({"clusters": clusters, "conditions": conditions()}), &[]),
    });
    let columns = [("Type", ".spec.type"), ("IP", ".spec.ips")];
    let mut crd = definition(SERVICE_IMPORT, "Namespaced", &["v1alpha1", "v1beta1"], properties, &columns);
    crd["spec"]["names"]["shortNames"] = json!(["svcim", "svcimport"]);
    (SERVICE_IMPORT, crd)
}

pub fn property() -> (&'static Resource, Value) {
    let value = json!({"spec": object(json!({"value": {"type": "string", "minLength": 1}}), &["value"]), "status": {"type": "object"}});
    (PROPERTY, definition(PROPERTY, "Cluster", &["v1alpha1", "v1beta1"], value, &[("Value", ".spec.value")]))
}

/// Our own CRDs that a member of a set needs.
pub fn federate_crds() -> [(&'static Resource, Value); 2] {
    // Generating the schemas would be most of the work of each member's periodic check.
    static CRDS: LazyLock<[(&Resource, Value); 2]> = LazyLock::new(|| {
        let own = |crd: CustomResourceDefinition| json!({"spec": crd.spec});
        [(CLUSTER_SET, own(ClusterSet::crd())), (IMPORT, own(resource_import_crd()))]
    });
    CRDS.clone()
}

/// A CRD that lets the hub store a network policy of any content. Members validate the policy against their own CRD.
pub fn schemaless(resource: &'static Resource) -> (&'static Resource, Value) {
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    (resource, definition(resource, "Cluster", &[resource.version], json!({"spec": any, "status": any}), &[]))
}

/// Creates a CRD unless the cluster has a CRD of that name, whoever installed it. Returns how the kind is served.
pub async fn install_if_missing(
    client: &Client,
    (resource, mut crd): (&'static Resource, Value),
    is_hub: bool,
) -> Result<Served, Failure> {
    let key = definition_of(resource);
    if let Some(live) = client.get(&key).await.map_err(Failure::of(&key))? {
        return Ok(Served::of(resource, &live));
    }
    if is_hub {
        crd["metadata"]["labels"] = json!({HUB_ONLY: "true"});
    }
    let created = client.call(&key, Verb::Create(&key.object(crd))).await.map_err(Failure::of(&key))?;
    Ok(Served::of(resource, &created))
}

/// Waits briefly for a new CRD to be served. Fails if the cluster's CRD lacks this version.
pub async fn await_served(client: &Client, resource: &'static Resource) -> Result<(), Failure> {
    const TRIES: u32 = 30;

    let mut result = Ok(());
    for _ in 0..TRIES {
        result = client.peek(Query::all(resource)).await.map(drop);
        if result.as_ref().err().is_none_or(|error| error.code() != Some(404)) {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    let version = Key {
        name: format!("{} in {}", definition_of(resource).name, resource.version).into(),
        ..definition_of(resource)
    };
    result.map_err(Failure::of(&version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fields_that_the_schema_lacks_are_pruned() {
        let spec = json!({
            "type": "ClusterSetIP", "ips": ["10.0.0.1", "fd00::1"], "ipFamilies": ["IPv4", "IPv6"],
            "ports": [{"port": 80, "appProtocol": "h2c"}], "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 5}},
        });
        let (import, mut crd) = service_import();
        for served in [Served::assumed(import), Served::of(import, &crd)] {
            assert_eq!(served.prune_to_schema("spec", spec.clone()), spec);
        }
        crd["spec"]["versions"][1]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] = json!({
            "type": {}, "ips": {"maxItems": 1}, "ports": {"items": {"properties": {"port": {}}}},
            "sessionAffinityConfig": {"properties": {}, "x-kubernetes-preserve-unknown-fields": true},
        });
        let fitted = json!({
            "type": "ClusterSetIP", "ips": ["10.0.0.1"], "ports": [{"port": 80}],
            "sessionAffinityConfig": spec["sessionAffinityConfig"],
        });
        assert_eq!(Served::of(import, &crd).prune_to_schema("spec", spec), fitted);
    }
}
