//! Cluster sets and the cloud observer.

mod cloud;
mod conformance;
mod membership;
mod records;
mod versions;

use serde_json::{Value, json};

use crate::support::{
    Cluster, Scenario,
    objects::object,
    pool::{Pooled, pooled},
    sandbox::TestSandbox,
};

const SET: &str = "clustersets/prod";
const POLICY: &str = "clusternetworkpolicies/prod.deny";

fn cluster_set(name: &str, spec: Value) -> Value {
    object("federate.dev/v1alpha1", "ClusterSet", name, json!({"spec": spec}))
}

/// Makes the set `prod` of every member.
pub fn form_set(s: &Scenario<'_>) {
    s.hub
        .apply(&cluster_set("prod", json!({"clusterID": "hub", "clusters": {"names": s.sandbox.members()}})));
    s.hub.await_field(SET, "/status/readyClusters", s.members.len());
}

/// A federation whose two members are the set `prod`.
fn set_of_two() -> Pooled {
    let sandbox = pooled(2, &[]);
    form_set(&Scenario::without_namespace(&sandbox, "default"));
    sandbox
}

/// A namespace that every member has.
fn everywhere<'a>(sandbox: &'a TestSandbox, namespace: &str) -> Scenario<'a> {
    let s = Scenario::duplicated(sandbox, namespace);
    s.await_copies(&s.ns());
    s
}

pub fn export(name: &str, spec: Value) -> Value {
    object("multicluster.x-k8s.io/v1beta1", "ServiceExport", name, json!({"spec": spec}))
}

/// A condition's status and reason.
fn status_and_reason(cluster: &Cluster, object: &str, type_: &str) -> String {
    let condition = cluster.condition(object, type_);
    ["status", "reason"].map(|field| condition[field].as_str().unwrap_or_default()).join(" ")
}

fn imported_slices(member: &Cluster, service: &str) -> Vec<Value> {
    member.list(&format!("endpointslices?labelSelector=multicluster.kubernetes.io/service-name%3D{service}"))
}

/// The source of each imported endpoint that is ready, sorted.
pub fn sources(member: &Cluster, service: &str) -> Vec<String> {
    let mut sources = Vec::new();
    for slice in imported_slices(member, service) {
        let source =
            slice["metadata"]["labels"]["multicluster.kubernetes.io/source-cluster"].as_str().unwrap();
        let ready =
            slice["endpoints"].as_array().into_iter().flatten().filter(|e| e["conditions"]["ready"] == true);
        sources.extend(ready.map(|_| source.to_owned()));
    }
    sources.sort();
    sources
}

/// Gives each member the network policy's CRD, as its network plugin would.
fn install_policy_crd(s: &Scenario<'_>) {
    let mut crd =
        open_crd("policy.networking.k8s.io", "v1alpha2", "ClusterNetworkPolicy", "clusternetworkpolicies");
    crd["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, for a test"});
    s.members.iter().for_each(|member| install_crd(member, &crd));
}

fn open_crd(group: &str, version: &str, kind: &str, plural: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let spec = json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.{group}"),
        json!({"spec": spec}),
    )
}

fn install_crd(member: &Cluster, crd: &Value) {
    member.apply(crd);
    member.await_established(crd["metadata"]["name"].as_str().unwrap());
}

fn policy_export(payload: Value) -> Value {
    let spec = json!({"clusterSet": "prod", "kind": "ClusterNetworkPolicy", "name": "deny", "clusterNetworkPolicy": payload});
    object("federate.dev/v1alpha1", "ResourceExport", "deny", json!({"spec": spec}))
}
