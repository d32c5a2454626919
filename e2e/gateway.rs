//! The gateway: members' pods through the hub's kubeconfig.

pub mod access;
pub mod kubelet;
mod outages;
mod pods;
mod streams;
mod watches;
mod writes;

use serde_json::Value;

use crate::support::{Cluster, Scenario, await_eq, run_with, sandbox::GATEWAY};

/// The scenario's namespace as users reach it.
pub fn gateway(s: &Scenario<'_>) -> Cluster {
    Cluster::new(s.sandbox, GATEWAY, &s.namespace)
}

fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().to_owned()
}

/// Waits until the gateway shows this many running pods, and returns their names.
#[track_caller]
pub fn await_pods(gateway: &Cluster, count: usize) -> Vec<String> {
    let mut names = Vec::new();
    let look = || {
        let pods = gateway.list("pods");
        names = Vec::from_iter(pods.iter().map(name));
        (pods.len(), pods.iter().all(|pod| pod["status"]["phase"] == "Running"))
    };
    await_eq(look, (count, true));
    names
}

/// What a kubectl that succeeds prints on standard error.
#[track_caller]
fn warnings(cluster: &Cluster, words: &str, input: &str) -> String {
    let output = run_with(&mut cluster.command(words), input);
    let printed = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{printed}");
    printed
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
}
