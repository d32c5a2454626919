//! Tests on kind, for what simulated nodes cannot show: the chart in containers, and pods that take requests.
//!
//! `e2e/kind/run` installs the release `hub` in a host cluster, joins two members, and names its directory in
//! `FEDERATE_KIND_DIR`. The kubeconfig `hub` there leads to the gateway's node port, and `direct` to the API server's.
//! Each test leaves the release and the members healthy.

mod agent;
mod chart;
mod clients;
mod gateway;
mod load;
mod release;
mod site;
mod traffic;
mod workloads;

use std::{
    net::IpAddr,
    path::PathBuf,
    process::Command,
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use federate_core::model::text;

use crate::support::{Cluster, outcome};

/// The hub cannot dial the second, which has an agent.
const MEMBERS: [&str; 2] = ["real-1", "real-2"];

static FEDERATION: RwLock<()> = RwLock::new(());

/// For a test that keeps to its own namespace.
fn share_federation() -> RwLockReadGuard<'static, ()> {
    FEDERATION.read().unwrap_or_else(PoisonError::into_inner)
}

/// For a test that disturbs the hub or a member.
fn take_federation() -> RwLockWriteGuard<'static, ()> {
    FEDERATION.write().unwrap_or_else(PoisonError::into_inner)
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; `just e2e-kind` runs this test"))
}

fn dir() -> PathBuf {
    variable("FEDERATE_KIND_DIR").into()
}

fn kubeconfig(name: &str) -> PathBuf {
    dir().join(format!("{name}.kubeconfig"))
}

fn cluster(name: &str, namespace: &str) -> Cluster {
    Cluster::open(name, "kubectl".into(), kubeconfig(name), namespace)
}

/// A cluster's one node: its name, which is also its container's, and its address on Docker's network.
fn node(cluster: &Cluster) -> (String, IpAddr) {
    let node = &cluster.list("nodes")[0];
    (
        text(&node["metadata"]["name"]).into(),
        text(&node["status"]["addresses"][0]["address"]).parse().unwrap(),
    )
}

fn run(program: &str, words: &str) -> Result<String, String> {
    outcome(Command::new(program).args(words.split_whitespace()).output().unwrap())
}

#[track_caller]
fn federate(words: &str) -> String {
    run(env!("CARGO_BIN_EXE_federate"), &format!("{words} --kubeconfig {}", kubeconfig("hub").display()))
        .unwrap()
}
