//! A placement policy: a Placement, a ClusterPlacement, or an object's own Federation v1 annotations.

use federate_api::{
    Key, Placement, PlacementSpec, PlacementStatus, Scheduling,
    keys::{ABORT, PROMOTE},
    resource_version,
};
use federate_planner::Preference;
use jiff::Timestamp;
use serde_json::Value;

/// The [`Policy::id`] of Federation v1's annotations.
pub const ANNOTATIONS: &str = "annotations";

/// A Placement, a ClusterPlacement, or an object's own annotations.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The name under which a placement record refers to the policy.
    pub id: String,
    /// What the policy selects, and where it sends that.
    pub spec: PlacementSpec,
    /// `None` for a policy that was read from annotations.
    pub stored: Option<Stored>,
}

/// The identity and status of a Placement or a ClusterPlacement.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    /// The policy's key.
    pub key: Key,
    /// The policy's UID.
    pub uid: String,
    /// The policy's resource version.
    pub version: u64,
    /// `metadata.generation`.
    pub generation: i64,
    /// `metadata.creationTimestamp`.
    pub created: Timestamp,
    /// The status that the policy currently has.
    pub status: Option<PlacementStatus>,
    /// The entries of the annotation [`PROMOTE`].
    pub promoted: Vec<String>,
    /// The entries of the annotation [`ABORT`].
    pub aborted: Vec<String>,
}

impl Policy {
    /// Reads a Placement or a ClusterPlacement, which have the same schema.
    pub fn read(key: &Key, object: Value) -> Option<Self> {
        let version = resource_version(&object)?;
        let Placement { metadata, spec, status } = serde_json::from_value(object).ok()?;
        let (generation, created) = (metadata.generation?, metadata.creation_timestamp?.0);
        let uid = metadata.uid.unwrap_or_default();
        let [promoted, aborted] = [PROMOTE, ABORT].map(|key| {
            let list = metadata.annotations.as_ref().and_then(|annotations| annotations.get(key));
            list.iter().flat_map(|list| list.split(',')).map(|entry| entry.trim().to_owned()).collect()
        });
        let stored =
            Stored { key: key.clone(), uid, version, generation, created, status, promoted, aborted };
        Some(Self { id: format!("{}/{}", key.resource.kind, key.name), spec, stored: Some(stored) })
    }

    /// The policy that an object's Federation v1 annotations describe.
    pub fn annotated(spec: PlacementSpec) -> Self {
        Self { id: ANNOTATIONS.into(), spec, stored: None }
    }

    /// The key of the Placement or ClusterPlacement; `None` for annotations.
    pub fn key(&self) -> Option<&Key> {
        self.stored.as_ref().map(|stored| &stored.key)
    }

    /// How the policy chooses among its members.
    pub fn scheduling(&self) -> &Scheduling {
        self.spec.scheduling.as_ref().unwrap_or(Scheduling::NONE)
    }

    /// Whether an entry of the policy's `resources` names this kind.
    pub fn names_kind(&self, kind: &str) -> bool {
        self.spec.resources.iter().flatten().any(|selector| selector.kind.as_deref() == Some(kind))
    }

    /// Whether every entry of the policy's `resources` names this kind.
    pub fn is_only_for(&self, kind: &str) -> bool {
        let is_kind = |selector: &federate_api::ResourceSelector| selector.kind.as_deref() == Some(kind);
        self.spec.resources.as_ref().is_some_and(|selectors| selectors.iter().all(is_kind))
    }

    /// Whether the policy sets replica preferences.
    pub fn has_preferences(&self) -> bool {
        self.spec.replicas.as_ref().is_some_and(|replicas| replicas.preferences.is_some())
    }

    /// A member's replica preference: its own entry, or else the entry `*`, or else no replicas. Without preferences,
    /// all members are equal.
    pub fn preference(&self, member: &str) -> Preference {
        let Some(all) = self.spec.replicas.as_ref().and_then(|replicas| replicas.preferences.as_ref()) else {
            return Preference::EVEN;
        };
        let entry = all.get(member).or_else(|| all.get("*"));
        entry.map_or(Preference::NONE, |entry| Preference {
            weight: entry.weight,
            min: entry.min_replicas,
            max: entry.max_replicas,
        })
    }

    /// Whether the policy could select a member whose labels are unknown.
    pub fn may_choose(&self, member: &str) -> bool {
        let names = self.spec.clusters.as_ref().and_then(|clusters| clusters.names.as_ref());
        names.is_none_or(|names| names.iter().any(|name| name == member))
    }

    /// Whether the policy would select a member that had these labels.
    pub fn chooses(&self, member: &str, labels: &federate_api::Labels) -> bool {
        self.spec.clusters.as_ref().is_none_or(|clusters| clusters.matches(member, labels))
    }

    /// Every member name in the policy: in `clusters.names`, in overrides, in waves, in tiers and in preferences.
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        let overrides = self.spec.overrides.iter().filter_map(|rule| rule.clusters.as_ref());
        let waves = self
            .spec
            .rollout
            .iter()
            .flat_map(|rollout| &rollout.waves)
            .filter_map(|wave| wave.clusters.as_ref());
        let selectors =
            self.spec.clusters.iter().chain(overrides).chain(waves).chain(&self.scheduling().tiers);
        let preferences = self.spec.replicas.iter().flat_map(|replicas| &replicas.preferences);
        let preferred = preferences.flat_map(|all| all.keys()).filter(|name| *name != "*");
        selectors.flat_map(|selector| selector.names.iter().flatten()).chain(preferred)
    }

    /// Whether the policy names this member anywhere.
    pub fn mentions(&self, member: &str) -> bool {
        self.names().any(|name| name == member)
    }
}
