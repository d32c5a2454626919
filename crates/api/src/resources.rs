//! Our own kinds, and the CRDs that define kinds.

use crate::{Key, Resource};

/// Members.
pub const CLUSTER: &Resource = &Resource::new("federate.dev", "v1alpha1", "Cluster", "clusters");
/// Removals that are pending in offline members.
pub const TOMBSTONE: &Resource = &Resource::new("federate.dev", "v1alpha1", "Tombstone", "tombstones");
/// The state of staged releases.
pub const RELEASE: &Resource = &Resource::new("federate.dev", "v1alpha1", "Release", "releases");
/// The versions that members keep while they wait for a release.
pub const STABLE_VERSION: &Resource =
    &Resource::new("federate.dev", "v1alpha1", "StableVersion", "stableversions");
/// One namespace's policies.
pub const PLACEMENT: &Resource = &Resource::new("federate.dev", "v1alpha1", "Placement", "placements");
/// Policies for all namespaces.
pub const CLUSTER_PLACEMENT: &Resource =
    &Resource::new("federate.dev", "v1alpha1", "ClusterPlacement", "clusterplacements");
/// CustomResourceDefinitions.
pub const CRD: &Resource =
    &Resource::new("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
/// Cluster sets.
pub const CLUSTER_SET: &Resource = &Resource::new("federate.dev", "v1alpha1", "ClusterSet", "clustersets");

/// The CRD that would define a kind.
pub fn definition_of(resource: &Resource) -> Key {
    CRD.key("", &format!("{}.{}", resource.plural, resource.group))
}
