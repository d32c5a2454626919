//! Simulates a member's kubelets and its cloud's load balancers.
//!
//! It writes only nodes and statuses, and keeps nothing that it cannot read back, so it can be restarted at
//! any time. No container runs, and nothing answers at the addresses that it hands out.

mod addresses;
mod balancers;
mod kubelet;
mod pods;

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future::OptionFuture};
use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use kube::runtime::controller::{Action, Config, Controller};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::error::{Error, Result, root_cause};
use crate::limits::MAX_MEMBERS;
use crate::probe;

pub(crate) const NODES: u8 = 2;
/// Enough to keep up with the scheduler without crowding out the member's other clients.
const CONCURRENCY: u16 = 8;
const RETRY: Duration = Duration::from_secs(1);

/// Simulates the nodes of `member-<member>`, which `kubeconfig` names. It returns only if it cannot start.
/// The nodes answer for logs and metrics at `socket`, which must be the API server's egress proxy.
pub async fn simulate(kubeconfig: &Path, member: u8, socket: Option<&Path>) -> Result<()> {
    if !(1..=MAX_MEMBERS).contains(&member.into()) {
        return Err(Error::MemberCount(member.into()));
    }
    let client = probe::client(kubeconfig).await?;
    let kubelet = socket.map(kubelet::Server::bind).transpose()?;
    for node in 1..=NODES {
        register(&client, member, node).await?;
    }
    let (known, pods) = pods::run(client.clone(), member);
    let answers = OptionFuture::from(kubelet.map(|kubelet| kubelet.run(known)));
    tokio::join!(pods, answers, balancers::run(client, member));
    Ok(())
}

pub(crate) fn node_name(member: u8, node: u8) -> String {
    format!("member-{member}-node-{node}")
}

/// Members pair up: each pair is the two zones of one region.
fn region_and_zone(member: u8) -> (String, String) {
    let region = format!("region-{}", member.div_ceil(2));
    let zone = format!("{region}{}", if member % 2 == 1 { 'a' } else { 'b' });
    (region, zone)
}

/// Creates a node. An existing node keeps the user's edits.
async fn register(client: &Client, member: u8, node: u8) -> Result<()> {
    let name = node_name(member, node);
    let (region, zone) = region_and_zone(member);
    let capacity = json!({"cpu": "32", "memory": "128Gi", "ephemeral-storage": "1Ti", "pods": "500"});
    let manifest = json!({
        "metadata": {"name": name, "labels": {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "topology.kubernetes.io/region": region,
            "topology.kubernetes.io/zone": zone,
        }},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [{"type": "InternalIP", "address": addresses::node(member, node)}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet::PORT}},
            "nodeInfo": {"kubeletVersion": "simulated", "operatingSystem": "linux", "architecture": "amd64"},
            "conditions": [{
                "type": "Ready",
                "status": "True",
                "reason": "Simulated",
                "lastHeartbeatTime": now(),
                "lastTransitionTime": now(),
            }],
        },
    });
    let failed = |reason| Error::Node { node: name.clone(), reason };
    let manifest: Node = serde_json::from_value(manifest).map_err(|error| failed(error.to_string()))?;
    match Api::all(client.clone()).create(&PostParams::default(), &manifest).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        Err(error) => Err(failed(root_cause(&error))),
    }
}

/// Calls `step` on every object that changes, and again later if it fails or asks to.
async fn run_controller<K, F>(controller: Controller<K>, step: impl Fn(Arc<K>) -> F)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    F: Future<Output = kube::Result<Action>> + Send + 'static,
{
    let controller = controller.with_config(Config::default().concurrency(CONCURRENCY));
    let results = controller.run(|object, _| step(object), |_, _, _| Action::requeue(RETRY), Arc::new(()));
    results
        .for_each(async |result| match result {
            Ok(_) | Err(kube::runtime::controller::Error::ObjectNotFound(_)) => {}
            Err(error) => tracing::warn!(cause = root_cause(&error), "a step failed and will be retried"),
        })
        .await;
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_two_members_share_a_region_and_the_third_does_not() {
        let places = [1, 2, 3].map(region_and_zone);
        let places = places.each_ref().map(|(region, zone)| (region.as_str(), zone.as_str()));
        assert_eq!(places, [("region-1", "region-1a"), ("region-1", "region-1b"), ("region-2", "region-2a")]);
    }
}
