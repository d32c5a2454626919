//! Deletions and releases that are pending in members that were offline when a hub object was deleted.

use std::ops::Not;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Key;

/// What to do with which copies, once their members return.
#[derive(CustomResource, Serialize, Deserialize, Clone, Debug, PartialEq, JsonSchema)]
#[kube(
    group = "federate.dev",
    version = "v1alpha1",
    kind = "Tombstone",
    namespaced,
    doc = "A deletion or release that offline members have yet to receive.",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Action","type":"string","jsonPath":".spec.action"}"#,
    printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.object.kind"}"#,
    printcolumn = r#"{"name":"Object namespace","type":"string","jsonPath":".spec.object.namespace"}"#,
    printcolumn = r#"{"name":"Object","type":"string","jsonPath":".spec.object.name"}"#,
    printcolumn = r#"{"name":"Awaits","type":"string","jsonPath":".spec.awaitsUID"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct TombstoneSpec {
    /// The hub object that was deleted.
    pub object: ObjectRef,
    /// What the deletion asked to be done with the copies.
    pub action: Removal,
    /// When the object left the hub. Copies created later are not removed.
    pub deleted_at: Time,
    /// The members in which the action is pending.
    pub members: Vec<OwedMember>,
    /// For a Helm hook, which has no finalizer to hold it: nothing is removed while the hub has the object with this
    /// UID.
    #[serde(rename = "awaitsUID", skip_serializing_if = "Option::is_none")]
    pub awaits_uid: Option<String>,
    /// The deletion is part of a release, so each member keeps its copy until that reaches it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub staged: bool,
}

/// Names an object of any kind.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, JsonSchema)]
pub struct ObjectRef {
    /// The API group; empty for the core group.
    #[serde(default)]
    pub group: String,
    /// The kind.
    pub kind: String,
    /// The API version within the group, for when the hub no longer has the kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The kind's name in URLs, also for when the hub no longer has the kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plural: Option<String>,
    /// The namespace; empty for a cluster-scoped object.
    #[serde(default)]
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl ObjectRef {
    /// Names the object with this key.
    pub fn of(Key { namespace, name, resource }: &Key) -> Self {
        Self {
            group: resource.group.into(),
            kind: resource.kind.into(),
            version: Some(resource.version.into()),
            plural: Some(resource.plural.into()),
            namespace: namespace.to_string(),
            name: name.to_string(),
        }
    }
}

/// How a copy stops being managed: Delete removes it, Release removes the managed-by label and leaves it running.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, Hash, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would make the schema a oneOf")]
pub enum Removal {
    Delete,
    Release,
}

/// A member in which the action is pending.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OwedMember {
    /// The member's name.
    pub name: String,
    /// The UID of the member's copy when last seen. That copy is always removed, whatever the member's clock says.
    #[serde(rename = "copyUID", skip_serializing_if = "Option::is_none")]
    pub copy_uid: Option<String>,
    /// A hash of that copy's content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_digest: Option<String>,
    /// The entry comes from a backup. It waits for approval, and deletes only a copy with the recorded UID and content.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub restored: bool,
    /// `federate approve` has approved the restored entry.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub approved: bool,
    /// For a staged deletion: the copy's replicas, with which it is made again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub replicas: Option<u32>,
    /// For a staged deletion: the member's part of a divided autoscaler or budget, as a merge patch in JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

impl OwedMember {
    /// Whether the entry waits for approval.
    pub fn is_held(&self) -> bool {
        self.restored && !self.approved
    }
}
