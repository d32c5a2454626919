//! What the built-in roles `edit` and `admin` gain and lose on a hub.

use federate_api::{Key, keys::HUB_ONLY};
use federate_client::{Client, Error, Verb};
use federate_core::{
    kinds::{ClusterRole, Kind},
    model::items,
};
use serde_json::{Value, json};

/// Kubernetes leaves a stock role alone if this annotation is `false`, and so do we.
const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// The ClusterRole that adds Placements to `edit`, and so to `admin`. `view` does not get them, since an override may hold
/// a Secret's values.
pub fn for_tenants() -> (Key, Value) {
    let labels = json!({HUB_ONLY: "true", "rbac.authorization.k8s.io/aggregate-to-edit": "true"});
    let verbs = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];
    let rule = json!({"apiGroups": ["federate.dev"], "resources": ["placements"], "verbs": verbs});
    let key = ClusterRole.resource().key("", "federate:aggregate-to-edit");
    (key, json!({"metadata": {"labels": labels}, "rules": [rule]}))
}

/// Whether this is a role that an administrator has chosen to keep as it is.
pub fn is_customized(key: &Key, live: &Value) -> bool {
    key.resource == ClusterRole.resource() && live["metadata"]["annotations"][AUTOUPDATE] == "false"
}

/// Takes impersonation from `edit` and `admin`. A tenant who could impersonate would have the rights on the hub of any
/// chart's ServiceAccount in their namespace, and admission cannot stop reads.
pub(super) async fn forbid_impersonation(hub: &Client) -> Result<(), Error> {
    let key = ClusterRole.resource().key("", "system:aggregate-to-edit");
    let role = hub.get(&key).await?.unwrap_or_default();
    let mut rules = items(&role["rules"]).to_vec();
    rules.retain(|rule| !items(&rule["verbs"]).contains(&"impersonate".into()));
    if rules.len() < items(&role["rules"]).len() {
        // Without the annotation, each start of an API server would put the rule back.
        let metadata = json!({"resourceVersion": role["metadata"]["resourceVersion"], "annotations": {AUTOUPDATE: "false"}});
        hub.call(&key, Verb::Merge(&json!({"metadata": metadata, "rules": rules}))).await?;
    }
    Ok(())
}
