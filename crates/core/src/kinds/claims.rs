//! Tells the claims that a member has made for our copy of a StatefulSet from the member's own.

use federate_api::keys::CLAIMED_FOR;
use jiff::Timestamp;
use serde_json::Value;

use crate::model::{items, text};

/// Whether this object was marked when its StatefulSet was deleted.
pub fn is_marked(object: &Value, federation: &str) -> bool {
    object["metadata"]["annotations"][CLAIMED_FOR] == mark(object, federation)
}

/// The mark names the claim's UID, so that a claim which someone clones or restores from it is theirs.
pub fn mark(claim: &Value, federation: &str) -> String {
    format!("{federation}/{}", text(&claim["metadata"]["uid"]))
}

/// Whether the StatefulSet controller created this claim from a template, whose claims have one of these prefixes.
/// A claim that someone made in advance under such a name, to bring data in, is theirs.
pub fn is_made_from_template<'a>(claim: &Value, prefixes: impl IntoIterator<Item = &'a String>) -> bool {
    let has_prefix = |prefix: &String| {
        text(&claim["metadata"]["name"])
            .strip_prefix(prefix)
            .is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
    };
    let is_creator = |entry: &Value| {
        entry["manager"] == "kube-controller-manager"
            && entry["fieldsV1"]["f:spec"]["f:accessModes"].is_object()
    };
    prefixes.into_iter().any(has_prefix) && items(&claim["metadata"]["managedFields"]).iter().any(is_creator)
}

/// Whether a claim is no older than a StatefulSet. An older one was made for another set, whose names may be the same.
pub fn is_made_since(claim: &Value, set_created: Timestamp) -> bool {
    text(&claim["metadata"]["creationTimestamp"])
        .parse::<Timestamp>()
        .is_ok_and(|created| created >= set_created)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mark_holds_only_for_the_claim_that_got_it() {
        let claim = |uid: &str| json!({"metadata": {"uid": uid, "annotations": {CLAIMED_FOR: "prod/first"}}});
        assert!(is_marked(&claim("first"), "prod"));
        assert!(!is_marked(&claim("clone"), "prod") && !is_marked(&claim("first"), "test"));
    }

    #[test]
    fn only_claims_that_the_controller_made_from_a_template_count() {
        let made = |name: &str, creator: &str| {
            let managers = json!([
                {"manager": creator, "fieldsV1": {"f:spec": {"f:accessModes": {}}}},
                {"manager": "kube-controller-manager", "fieldsV1": {"f:spec": {"f:volumeName": {}}}},
            ]);
            is_made_from_template(
                &json!({"metadata": {"name": name, "managedFields": managers}}),
                &["data-db-".to_owned()],
            )
        };
        assert!(made("data-db-12", "kube-controller-manager"));
        assert!(!made("data-db-0", "kubectl-create"));
        assert!(
            !made("data-db-replica-0", "kube-controller-manager")
                && !made("logs-db-0", "kube-controller-manager")
        );
    }
}
