//! Real clients of the hub.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use super::{MEMBERS, cluster, kubeconfig, share_federation, text, variable};
use crate::support::{await_eq, outcome};

const CONFIGURATION: &str = include_str!("../kind/containers/main.tf");

/// Runs OpenTofu against the hub, on the configuration in `dir`.
pub fn tofu(dir: &Path, words: &str) -> String {
    let mut command = Command::new("tofu");
    command.current_dir(dir).args(words.split(' ')).arg("-no-color");
    command.env("KUBE_CONFIG_PATH", kubeconfig("hub")).env("TF_VAR_image", variable("FEDERATE_KIND_FIXTURE"));
    outcome(command.output().unwrap()).unwrap_or_else(|failure| panic!("tofu {words}: {failure}"))
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn opentofu_applies_plans_no_change_and_destroys() {
    let _federation = share_federation();
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("main.tf"), CONFIGURATION).unwrap();
    let tofu = |words: &str| tofu(dir.path(), words);
    let members = MEMBERS.map(|name| cluster(name, "tofu"));
    let available = || {
        members
            .iter()
            .filter_map(|member| member.field("deployments/web", "/status/availableReplicas").as_u64())
            .sum::<u64>()
    };

    tofu("init");
    tofu("apply -auto-approve");
    assert_eq!(available(), 2, "the provider returned before the pods were available");
    tofu("plan -detailed-exitcode");
    tofu("apply -auto-approve -var replicas=4");
    await_eq(available, 4);
    tofu("plan -detailed-exitcode -var replicas=4");

    let token = serde_json::from_str::<Value>(&tofu("output -json")).unwrap()["token"]["value"].take();
    let (hub, authority) = (cluster("hub", "tofu"), dir.path().join("ca.crt"));
    std::fs::write(&authority, text(&token["ca.crt"])).unwrap();
    let own = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": hub.kubectl("config view -o jsonpath={.clusters[0].cluster.server}"), "certificate-authority": authority}}],
        "users": [{"name": "u", "user": {"token": token["token"]}}],
    });
    std::fs::write(kubeconfig("deployer"), own.to_string()).unwrap();
    let who = cluster("deployer", "tofu").kubectl("auth whoami");
    assert!(who.contains("system:serviceaccount:federation-only:deployer"), "{who}");

    tofu("destroy -auto-approve");
    members.iter().for_each(|member| member.await_gone("namespaces/tofu"));
}
