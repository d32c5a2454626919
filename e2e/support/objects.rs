//! Small manifests.

use serde_json::{Value, json};

/// The first container of a workload, as a JSON pointer.
pub const CONTAINER: &str = "/spec/template/spec/containers/0";
pub const IMAGE: &str = "/spec/template/spec/containers/0/image";

pub fn deployment(name: &str, replicas: u32) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [{"name": "app", "image": "app:1"}]},
            },
        },
    })
}

pub fn service(name: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"app": name});
    if spec["ports"].is_null() {
        spec["ports"] = json!([{"port": 80}]);
    }
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}})
}

pub fn secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"key": value}})
}

pub fn volume_claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

/// A policy and its binding, which refuse writes of one resource in one namespace with a CEL message.
pub fn refusal(namespace: &str, resource: &str, operations: &[&str], message: &str) -> Value {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace}, "spec": spec});
    let policy = json!({
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "resourceRules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": operations}],
        },
        "validations": [{"expression": "false", "messageExpression": message}],
    });
    let binding = json!({"policyName": namespace, "validationActions": ["Deny"]});
    let items =
        [object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

pub fn placement(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "federate.dev/v1alpha1", "kind": "Placement", "metadata": {"name": name}, "spec": spec})
}

pub fn cluster_placement(name: &str, spec: Value) -> Value {
    let mut policy = placement(name, spec);
    policy["kind"] = "ClusterPlacement".into();
    policy
}

/// A policy's spec that selects these members, by number.
pub fn on(members: &[u8]) -> Value {
    json!({"clusters": {"names": members.iter().map(|number| format!("member-{number}")).collect::<Vec<_>>()}})
}

pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)})
}
