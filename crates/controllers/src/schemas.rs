//! Builds CRDs for SIG Multicluster's APIs, for the clusters that lack them.

use federate_api::Resource;
use serde_json::{Value, json};

pub fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

pub fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

pub fn keyed(items: Value, key: &str) -> Value {
    json!({"type": "array", "items": items, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]})
}

/// A CRD that serves one schema in all of `versions`, and stores the last version.
pub fn definition(
    resource: &Resource,
    scope: &str,
    versions: &[&str],
    properties: Value,
    columns: &[(&str, &str)],
) -> Value {
    let column = |(name, path): &(&str, &str)| json!({"name": name, "type": "string", "jsonPath": path});
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    let columns: Vec<_> = columns.iter().map(column).chain([age]).collect();
    let version = |name: &&str| {
        json!({
            "name": name, "served": true, "storage": Some(name) == versions.last(), "subresources": {"status": {}},
            "additionalPrinterColumns": columns, "schema": {"openAPIV3Schema": object(properties.clone(), &[])},
        })
    };
    json!({
        // A group under k8s.io needs this annotation, and the APIs' owners did not write these schemas.
        "metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, installed by federate where missing"}},
        "spec": {
            "group": resource.group, "scope": scope, "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": Vec::from_iter(versions.iter().map(version)),
        },
    })
}

pub fn conditions() -> Value {
    let text = json!({"type": "string"});
    let fields = json!({
        "type": text, "status": {"type": "string", "enum": ["True", "False", "Unknown"]}, "reason": text, "message": text,
        "lastTransitionTime": {"type": "string", "format": "date-time"}, "observedGeneration": {"type": "integer", "format": "int64"},
    });
    keyed(object(fields, &["type", "status", "reason", "message", "lastTransitionTime"]), "type")
}
