//! The names and rights of a federation's account in a member, which `join` creates and an agent's manifest declares.

use federate_api::{Key, Resource, keys::SYSTEM_NAMESPACE};
use federate_core::kinds::{Binding, ClusterRole, Kind, ServiceAccount};
use federate_state::claim::{account_name, claim_key};
use serde_json::{Value, json};

/// Bound in a namespace, this role gives every right there and none elsewhere.
pub const ADMIN_ROLE: &str = "cluster-admin";
/// A binding's role cannot be changed.
pub const CANNOT_CHANGE_SCOPE: &str = "a member cannot change between all namespaces and some; unjoin it first, which leaves its workloads running";

pub struct AccountKeys {
    pub namespace: Key,
    pub account: Key,
    pub claim: Key,
    /// The ClusterRoleBinding, which owns the rest.
    pub binding: Key,
    /// The ClusterRole of a confined account.
    pub role: Key,
}

/// An RBAC rule for one object.
pub fn rule(key: &Key, verbs: &[&str]) -> Value {
    json!({"apiGroups": [key.resource.group], "resources": [key.resource.plural], "resourceNames": [key.name], "verbs": verbs})
}

impl AccountKeys {
    pub fn of(federation: &str) -> Self {
        let name = account_name(federation);
        Self {
            namespace: Resource::NAMESPACE.key("", SYSTEM_NAMESPACE),
            account: ServiceAccount.resource().key(SYSTEM_NAMESPACE, &name),
            claim: claim_key(federation),
            binding: Binding::ClusterWide.resource().key("", &name),
            role: ClusterRole.resource().key("", &name),
        }
    }

    /// The RoleBinding that grants a confined account one of its namespaces.
    pub fn binding_in(&self, namespace: &str) -> Key {
        Binding::Namespaced.resource().key(namespace, &self.binding.name)
    }

    /// The content of a binding that gives the account a role.
    pub fn granting(&self, kind: &str, role: &str, metadata: &Value) -> Value {
        json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": self.binding.resource.group, "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": SYSTEM_NAMESPACE, "name": self.account.name}],
        })
    }

    /// Beyond its namespaces, a confined account may read which cluster this is, update the hub claim, and remove itself.
    pub fn confined_rules(&self) -> Vec<Value> {
        vec![
            rule(&Resource::NAMESPACE.key("", "kube-system"), &["get"]),
            rule(&self.claim, &["get", "patch"]),
            rule(&self.binding, &["get", "delete"]),
        ]
    }
}
