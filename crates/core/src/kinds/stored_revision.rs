//! Converts between a workload's revisions and the objects that store them on the hub: ReplicaSets for a Deployment, and
//! ControllerRevisions for a StatefulSet or DaemonSet.

use federate_api::{
    Key, Resource,
    keys::{self, HUB_ONLY, REVISION_OF},
    resource_version,
};
use serde_json::{Map, Value, json};

use crate::{
    kinds::{Revisions, pod_template},
    model::{Digest, REVISION_NUMBER, Revision, StoredRevision, TEMPLATE_HASH, count, remove_at, text},
};

/// ControllerRevisions.
pub const CONTROLLER_REVISION: &Resource =
    &Resource::new("apps", "v1", "ControllerRevision", "controllerrevisions");
const REPLICA_SET: &Resource = &Resource::new("apps", "v1", "ReplicaSet", "replicasets");
/// The kinds that have revisions.
const OWNERS: [&Resource; 3] = [
    &Resource::new("apps", "v1", "Deployment", "deployments"),
    &Resource::new("apps", "v1", "StatefulSet", "statefulsets"),
    &Resource::new("apps", "v1", "DaemonSet", "daemonsets"),
];

/// The revisions of a kind with a pod template.
pub struct Templates;

impl Revisions for Templates {
    fn current_revision(&self, key: &Key, object: &Value) -> Revision {
        Revision::read(key, object)
    }
}

/// The user's annotations. Ours, and those that `kubectl rollout undo` keeps, are left out, since an undo would restore
/// outdated values.
fn user_annotations(object: &Value) -> Map<String, Value> {
    let mut user_annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    user_annotations.retain(|key, _| {
        !key.starts_with(keys::PREFIX)
            && !key.starts_with("deployment.kubernetes.io/")
            && ![
                keys::CLUSTERCTL_BLOCK_MOVE,
                "deprecated.daemonset.template.generation",
                "kubectl.kubernetes.io/last-applied-configuration",
            ]
            .contains(&key.as_str())
    });
    user_annotations
}

fn number(object: &Value) -> Option<u64> {
    text(&object["metadata"]["annotations"][REVISION_NUMBER]).parse().ok()
}

impl Revision {
    /// The kind of object that stores the revisions of a workload.
    pub fn stored_in(workload: &Key) -> &'static Resource {
        if workload.resource == OWNERS[0] { REPLICA_SET } else { CONTROLLER_REVISION }
    }

    /// The revision that a workload currently describes.
    fn read(key: &Key, deployment: &Value) -> Self {
        let spec = &deployment["spec"];
        // A StatefulSet and a DaemonSet may have the same name and template.
        let name = if key.resource == OWNERS[0] {
            key.name.to_string()
        } else {
            format!("{}/{}", key.resource.kind, key.name)
        };
        let hash = Digest::of(&json!([name, Digest::of(&spec["template"]).to_string()]));
        Self {
            hash: format!("{:.10}", hash.to_string()),
            user_annotations: Digest::of(&user_annotations(deployment).into()),
            number: number(deployment),
            limit: count(&spec["revisionHistoryLimit"]).unwrap_or(10) as usize,
            is_paused: spec["paused"] == true,
        }
    }

    /// The prefix of the names of a Deployment's ReplicaSets, shortened so that a hash fits after it.
    pub fn prefix(deployment: &str) -> String {
        format!("{}-", format!("{deployment:.242}").trim_end_matches('.'))
    }

    /// The key of the object that stores the revision.
    pub fn key(&self, deployment: &Key) -> Key {
        Self::stored_in(deployment).key(&deployment.namespace, &(Self::prefix(&deployment.name) + &self.hash))
    }

    /// The object that stores the revision. Helm compares templates exactly, so `deployment` must be the hub's
    /// object and not its manifest.
    pub fn render(&self, key: &Key, deployment: &Value, number: u64) -> Value {
        let (spec, hash) = (&deployment["spec"], json!({TEMPLATE_HASH: self.hash}));
        let owner = json!({
            "apiVersion": key.resource.api_version(), "kind": key.resource.kind, "name": key.name,
            "uid": deployment["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true,
        });
        let mut stored = json!({
            "metadata": {
                "labels": spec["template"]["metadata"]["labels"],
                "annotations": user_annotations(deployment),
                "ownerReferences": [owner],
            },
            "spec": {"replicas": spec["replicas"], "selector": spec["selector"], "template": spec["template"]},
        });
        let ours = json!({
            "metadata": {
                "labels": {TEMPLATE_HASH: self.hash, HUB_ONLY: "true"},
                "annotations": {REVISION_NUMBER: number.to_string(), REVISION_OF: key.name},
            },
            "spec": {"selector": {"matchLabels": hash}, "template": {"metadata": {"labels": hash}}},
        });
        json_patch::merge(&mut stored, &ours);
        if Self::stored_in(key) == CONTROLLER_REVISION {
            stored["metadata"]["annotations"][REVISION_OF] =
                format!("{}/{}", key.resource.kind, key.name).into();
            // `kubectl rollout undo` sends this as a strategic merge patch.
            let mut data = json!({"spec": {"template": spec["template"]}});
            json_patch::merge(&mut data, &json!({"spec": {"template": {"$patch": "replace"}}}));
            stored = json!({"metadata": stored["metadata"], "data": data, "revision": number});
        }
        self.key(key).object(stored)
    }
}

impl StoredRevision {
    /// The pod template in a revision's ReplicaSet, as members got it.
    pub fn pod_template(replica_set: &Value) -> Value {
        let mut object = json!({"spec": {"template": replica_set["spec"]["template"]}});
        remove_at(&mut object, "/spec/template/metadata/labels", &[TEMPLATE_HASH]);
        pod_template::deduplicate(&mut object, pod_template::IN_WORKLOAD);
        object["spec"]["template"].take()
    }

    /// Reads a ReplicaSet or a ControllerRevision; `None` if it does not store a revision.
    pub fn read(key: &Key, object: Value) -> Option<Self> {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let of = metadata["annotations"][REVISION_OF].as_str()?;
        let (kind, of) = of.split_once('/').unwrap_or((OWNERS[0].kind, of));
        let owner = OWNERS.into_iter().find(|owner| owner.kind == kind)?.key(&key.namespace, of);
        let is_ours = key.resource == Revision::stored_in(&owner)
            && key.name.starts_with(&Revision::prefix(of))
            && metadata["deletionTimestamp"].is_null();
        is_ours.then_some(Self {
            of: owner,
            uid: metadata["uid"].as_str()?.to_owned(),
            version: resource_version(&object)?,
            generation: metadata["generation"].as_i64().unwrap_or(0),
            owner_uid: metadata["ownerReferences"][0]["uid"].as_str().map(str::to_owned),
            number: number(&object).unwrap_or(0),
            user_annotations: Digest::of(&user_annotations(&object).into()),
            template: Digest::of(&Self::pod_template(&object)),
            replicas: count(&object["spec"]["replicas"]).unwrap_or(0),
            shown_status: (
                status["observedGeneration"].as_i64().unwrap_or(0),
                count(&status["readyReplicas"]).unwrap_or(0),
            ),
        })
    }
}
