//! Well-known names.

/// The prefix of every label, annotation and finalizer of ours.
pub const PREFIX: &str = "federate.dev/";

/// The namespace that holds our state on the hub, and our account in a member.
pub const SYSTEM_NAMESPACE: &str = "federate-system";
/// The field manager, and user agent, of everything that we write.
pub const FIELD_MANAGER: &str = "federate";

/// Label on a copy: the name of the federation that manages it.
pub const MANAGED_BY: &str = "federate.dev/managed-by";
/// Annotation on a copy that an orphaning delete has released: the name of the federation. A label of the same
/// key and value lets such copies be listed.
pub const RELEASED_BY: &str = "federate.dev/released-by";
/// Annotation on a claim that a member made for our copy of a StatefulSet, set when that copy is deleted: the name of
/// the federation, a slash, and the claim's UID.
pub const CLAIMED_FOR: &str = "federate.dev/claimed-for";
/// Annotation on a released copy: a hash of who managed which of its fields then, by which a later edit is noticed.
pub const RELEASED_FIELDS: &str = "federate.dev/released-fields";
/// Label on a hub object: `"true"` keeps it on the hub.
pub const HUB_ONLY: &str = "federate.dev/hub-only";
/// Label on what `join` makes in a member: the name of the federation.
pub const JOINED_TO: &str = "federate.dev/joined-to";

/// Label on the ClusterProfiles that the controller publishes, and on their CRD if it has installed that: the name of the
/// federation.
pub const PUBLISHED_BY: &str = "federate.dev/published-by";
/// Label on a Lease in `federate-system`: `"true"` marks one controller's tunnel. An annotation of the same key has its
/// address and its key's fingerprint.
pub const TUNNEL: &str = "federate.dev/tunnel";

/// Label on a Cluster: the cluster set that the member should join. Selectors see the set that the member is actually
/// in.
pub const CLUSTER_SET: &str = "federate.dev/cluster-set";
/// Label on what a cluster set has made, on the hub and in members: the name of the federation.
pub const SHARED_BY: &str = "federate.dev/shared-by";
/// Label on a network policy that a cluster set has made on the hub: the set that gets it.
pub const IMPORTED_FOR: &str = "federate.dev/imported-for";
/// Label on a member's Node: `"true"` makes its address one of the member's gateways.
pub const GATEWAY: &str = "federate.dev/gateway";
/// Label on a copy of a member's cloud-config: the name of the federation.
pub const SYNCED_BY: &str = "federate.dev/synced-by";
/// The label by which a member's platform is selected.
pub const PLATFORM: &str = "federate.dev/platform";
/// The label by which a member's `cloud-provider` argument is selected.
pub const CLOUD_PROVIDER: &str = "federate.dev/cloud-provider";

/// Annotation on a ResourceImport: the UID of the CRD of the exports that it was last made from.
pub const EXPORTS_CRD: &str = "federate.dev/exports-crd";
/// Annotation on a hub object: its [`Record`](crate::Record).
pub const PLACEMENT: &str = "federate.dev/placement";
/// Annotation on a hub object whose Events `kubectl describe` does not show: what is wrong with it.
pub const PROBLEM: &str = "federate.dev/problem";
/// Annotation on a custom resource on the hub: the member whose status it shows.
pub const STATUS_FROM: &str = "federate.dev/status-from";
/// Annotation on a hub object: its held change may go ahead, and remove copies from these members, joined
/// by commas. The controller removes it once it has been read.
pub const APPROVED: &str = "federate.dev/approved";
/// Annotation on a Namespace: the [`Mode`](crate::Mode) of its objects that have no policy.
pub const DEFAULT_PLACEMENT: &str = "federate.dev/default-placement";
/// Annotation on a Service: further DNS names for it, joined by commas.
pub const HOSTNAME: &str = "federate.dev/hostname";
/// Annotation on a Namespace: the host names that its objects may claim, joined by commas. `*.NAME` allows
/// everything below NAME.
pub const ALLOWED_HOSTNAMES: &str = "federate.dev/allowed-hostnames";
/// Annotation on an Ingress: `"true"` or `"false"`, whether its members share one global load balancer.
pub const GLOBAL_INGRESS: &str = "federate.dev/global-ingress";
/// Annotation on a ReplicaSet on the hub: the Deployment whose revision it stores. On a ControllerRevision it is `KIND/NAME`.
pub const REVISION_OF: &str = "federate.dev/revision-of";
/// Annotation on the copy of a ServiceAccount: the `imagePullSecrets` that came from the hub, joined by commas.
pub const PULL_SECRETS: &str = "federate.dev/pull-secrets";
/// Annotation on an APIService: its `spec.service` for members, as `NAMESPACE/NAME:PORT`.
pub const MEMBER_SERVICE: &str = "federate.dev/member-service";
/// Annotation on an APIService: its `spec.caBundle` for members, or `insecure` for `insecureSkipTLSVerify`.
pub const MEMBER_TRUST: &str = "federate.dev/member-trust";
/// Annotation on a Cluster: the kubeconfig file that it was joined from, for the commands that `status` prints.
pub const JOINED_FROM: &str = "federate.dev/joined-from";
/// Annotation on a Cluster: the context in that file.
pub const JOINED_AS: &str = "federate.dev/joined-context";
/// Annotation on a Cluster: `unjoin` is under way, and the controller must leave the member alone.
pub const LEAVING: &str = "federate.dev/leaving";

/// Annotation on a hub object: `"true"` stops all writes for it, and for its contents if it is a Namespace.
pub const PAUSED: &str = "federate.dev/paused";
/// Annotation on a paused hub object: the controller's writes for it have ended.
pub const PAUSE_ACKNOWLEDGED: &str = "federate.dev/pause-acknowledged";
/// Annotation on a hub object: no move begins while it is there.
pub const BLOCK_MOVE: &str = "federate.dev/block-move";
/// Cluster API's annotation of the same meaning.
pub const CLUSTERCTL_BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
/// Annotation on a hub object: the move or restore that created it.
pub const MOVED_BY: &str = "federate.dev/moved-by";
/// Annotation on a Cluster: when this hub took the member over. Of two hubs, the one with the later time manages the
/// member.
pub const TAKEN_OVER_AT: &str = "federate.dev/taken-over-at";
/// Annotation on a hub object: `"true"` takes over foreign objects of the same name in members.
pub const ADOPT: &str = "federate.dev/adopt";
/// Annotation on a Namespace: `"true"` lets its objects [`ADOPT`].
pub const ALLOW_ADOPTION: &str = "federate.dev/allow-adoption";
/// Annotation on a Namespace or another cluster-scoped hub object: `federate release` has released its copies.
pub const RELEASED: &str = "federate.dev/released";

/// Annotation on a policy: the releases that may enter their approval waves, joined by commas. Each is an ID, or an ID, a
/// slash and one wave.
pub const PROMOTE: &str = "federate.dev/promote";
/// Annotation on a policy: the IDs of the releases that are to be rolled back, joined by commas.
pub const ABORT: &str = "federate.dev/abort";
/// Annotation in the pod template of a copy: it changes when a release changes a ConfigMap or Secret that the pods use.
pub const RESTARTED_FOR: &str = "federate.dev/restarted-for";
/// Annotation on a Secret in `federate-system`: the rest of the stable version of the Secret whose data it holds. A label of
/// the same key lets such Secrets be listed.
pub const STABLE_VERSION: &str = "federate.dev/stable-version";

/// Helm's annotation on a hook.
pub const HELM_HOOK: &str = "helm.sh/hook";

/// Finalizer that holds a hub object until its copies are deleted or released.
pub const MEMBERS_FINALIZER: &str = "federate.dev/members";
/// Finalizer that holds a ClusterSet until the objects that the set created are gone.
pub const SET_FINALIZER: &str = "federate.dev/set-members";
/// Kubernetes' own finalizer. The API server strips it when a delete asks for a cascade.
pub const ORPHAN_FINALIZER: &str = "orphan";

/// The label by which a member's region is selected.
pub const REGION: &str = "topology.kubernetes.io/region";
/// The label by which a member's zones are selected.
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// The key of a member's credential in its Secret.
pub const KUBECONFIG: &str = "kubeconfig";

#[cfg(test)]
mod tests {
    use super::PREFIX;

    #[test]
    fn the_reference_page_lists_every_key() {
        let page = include_str!("../../../docs/reference.md");
        let constants = [include_str!("keys.rs"), include_str!("compat/federation_v1.rs")]
            .into_iter()
            .flat_map(str::lines);
        let values =
            constants.filter(|line| line.starts_with("pub const")).filter_map(|line| line.split('"').nth(1));
        let keys: Vec<_> = values.filter(|value| value.contains('/') && *value != PREFIX).collect();
        let missing: Vec<_> = keys
            .iter()
            .filter(|key| !page.contains(&format!("`{}`", key.trim_start_matches(PREFIX))))
            .collect();
        assert!(keys.len() > 20 && missing.is_empty(), "{missing:?}");
    }
}
