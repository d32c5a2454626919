//! How controllers find each other: each keeps a Lease that says where its tunnel is. Commands read the tunnel's address
//! and key there too. A move and a backup leave Leases out, so these always describe the hub that holds them.

use std::{collections::HashMap, convert::Infallible, net::SocketAddr, time::Duration};

use federate_api::{
    Key, Resource,
    agent::Endpoint,
    keys::{HUB_ONLY, SYSTEM_NAMESPACE, TUNNEL},
};
use federate_client::{Client, Error, Query, Verb};
use federate_state::cache::Cache;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const LEASE: &Resource = &Resource::new("coordination.k8s.io", "v1", "Lease", "leases");
const RENEW_PERIOD: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Another controller's Lease is deleted once it has stayed the same through this many of our own renewals. So neither
/// clocks that differ nor an outage of the hub expire it.
const MISSED_RENEWALS: u32 = 4;

/// What a controller publishes about its tunnel.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    /// What agents dial.
    pub endpoint: Endpoint,
    /// The image that agents should run.
    pub agent_image: String,
    /// Where the other controllers reach this one's tunnel.
    pub(crate) peer: SocketAddr,
}

/// One controller's Lease.
pub struct Replica {
    pub published: Published,
    renewed: Option<Timestamp>,
    /// Its UID and resource version.
    metadata: Value,
}

impl Replica {
    fn read(lease: &Value) -> Option<Self> {
        let metadata = &lease["metadata"];
        Some(Self {
            published: serde_json::from_str(metadata["annotations"][TUNNEL].as_str()?).ok()?,
            renewed: lease["spec"]["renewTime"].as_str().and_then(|time| time.parse().ok()),
            metadata: json!({"metadata": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}}),
        })
    }
}

fn query() -> Query {
    Query { labels: Some(format!("{TUNNEL}=true")), ..Query::within(LEASE, SYSTEM_NAMESPACE) }
}

/// A replica's ID is the name of its Lease.
pub fn key(id: &str) -> Key {
    LEASE.key(SYSTEM_NAMESPACE, id)
}

pub fn cache() -> Cache<Replica> {
    Cache::new(query(), |_, lease| Replica::read(&lease))
}

/// The tunnel of the controller that has last renewed its Lease. `None` if no controller runs with a tunnel.
pub async fn published(hub: &Client) -> Result<Option<Published>, Error> {
    let leases = hub.list(&query()).await?;
    let newest = leases.iter().filter_map(Replica::read).max_by_key(|replica| replica.renewed);
    Ok(newest.map(|replica| replica.published))
}

/// Renews this controller's Lease, and deletes those of controllers that have crashed.
pub async fn renew(hub: &Client, id: &str, own: &Published, replicas: &Cache<Replica>) -> Infallible {
    let (key, mut missed) = (key(id), HashMap::<Key, (Value, u32)>::new());
    loop {
        let lease = key.object(json!({
            "metadata": {"labels": {HUB_ONLY: "true", TUNNEL: "true"}, "annotations": {TUNNEL: json!(own).to_string()}},
            "spec": {"holderIdentity": id, "renewTime": format!("{:.6}", Timestamp::now())},
        }));
        if let Err(error) = hub.call(&key, Verb::Apply(&lease)).await {
            tracing::debug!(%error, "cannot renew the tunnel's Lease");
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        }
        let before = std::mem::take(&mut missed);
        for (other, replica) in replicas.all().into_iter().filter(|(other, _)| *other != key) {
            let count =
                before.get(&other).filter(|(seen, _)| *seen == replica.metadata).map_or(0, |(_, n)| n + 1);
            if count >= MISSED_RENEWALS {
                // A renewal meanwhile makes this fail, as it should.
                let _ = hub.delete(&other, &replica.metadata).await;
            }
            missed.insert(other, (replica.metadata.clone(), count));
        }
        tokio::time::sleep(RENEW_PERIOD).await;
    }
}
