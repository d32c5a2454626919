//! ClusterProfiles, as their readers use them.

use serde_json::{Value, json};

use super::SYSTEM;
use crate::support::{
    Cluster, await_eq,
    sandbox::{GATEWAY, local},
};

#[test]
fn each_member_has_a_profile_that_leads_to_it() {
    let (sandbox, dir) = (local(), tempfile::tempdir().unwrap());
    let hub = Cluster::new(sandbox, GATEWAY, SYSTEM);
    let federation = hub.field("configmaps/federation", "/data/name");
    let mut kubeconfig: Value =
        serde_json::from_str(&hub.kubectl("config view --raw --flatten -o json")).unwrap();
    for member in sandbox.members() {
        let path =
            format!("/apis/multicluster.x-k8s.io/v1alpha1/namespaces/{SYSTEM}/clusterprofiles/{member}");
        await_eq(|| hub.condition(&path, "ControlPlaneHealthy")["status"].clone(), "True");
        await_eq(
            || {
                hub.field(&path, "/status/version/kubernetes")
                    .as_str()
                    .map(|version| version.starts_with("1."))
            },
            Some(true),
        );
        let profile = hub.get(&path);
        assert_eq!(profile["spec"], json!({"displayName": member, "clusterManager": {"name": federation}}));
        assert_eq!(profile["metadata"]["labels"]["x-k8s.io/cluster-manager"], federation);

        kubeconfig["clusters"][0]["cluster"] = profile["status"]["accessProviders"][0]["cluster"].clone();
        std::fs::write(dir.path().join(&member), kubeconfig.to_string()).unwrap();
        let (reached, direct) = (
            Cluster::open(&member, sandbox.kubectl(), dir.path().join(&member), SYSTEM),
            Cluster::new(sandbox, &member, SYSTEM),
        );
        let uid = "get namespace kube-system -o jsonpath={.metadata.uid}";
        assert_eq!(reached.kubectl(uid), direct.kubectl(uid));
        assert!(!direct.has("customresourcedefinitions/clusterprofiles.multicluster.x-k8s.io"));
    }
    // Nobody wrote the CRD, so nobody is told that it stays on the hub.
    let crd = "customresourcedefinitions/clusterprofiles.multicluster.x-k8s.io";
    let refused = super::federate(sandbox, &format!("status {crd}")).unwrap_err();
    assert!(refused.contains("check the name") && hub.has(crd), "{refused}");
}
