//! Keeps the fleet's members equal to the hub's Clusters, and reconnects a member when its address or credential
//! changes.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use federate_api::{
    Cluster,
    conditions::READY,
    is_leaving,
    keys::{KUBECONFIG, SYSTEM_NAMESPACE, TAKEN_OVER_AT},
    resources::{CLUSTER, CRD},
};
use federate_client::Error;
use federate_core::model::time;
use federate_informer::{Fault, Health, HubClaim, Link, Reason, Topology};
use kube::ResourceExt;
use tokio::sync::{Notify, watch};

use crate::{claim::claim, install::Identity, view::View};

const RETRY_DELAY: Duration = Duration::from_secs(5);

/// Adds members to the fleet and removes them.
pub struct ClusterController {
    view: Arc<View>,
    identity: Identity,
    /// See [`HubClaim::rewrites`].
    rewrites_claims: bool,
    /// Signals that a Cluster or a credential has changed.
    pub(crate) changed: Notify,
    loaded: watch::Sender<bool>,
}

/// The Cluster and the credential with which a member was connected.
struct Connected {
    cluster: Arc<Cluster>,
    credential: Result<Credential, Fault>,
}

#[derive(Clone, PartialEq)]
enum Credential {
    Kubeconfig(Arc<Vec<u8>>),
    /// The tunnel checks the agent's key, so a new key needs no new connection.
    Agent,
}

impl ClusterController {
    pub(crate) fn new(view: Arc<View>, identity: Identity, rewrites_claims: bool) -> Self {
        Self { view, identity, rewrites_claims, changed: Notify::new(), loaded: watch::Sender::new(false) }
    }

    /// Waits until the hub's Clusters have been added to the fleet for the first time.
    pub async fn loaded(&self) {
        let _ = self.loaded.subscribe().wait_for(|loaded| *loaded).await;
    }

    pub(crate) async fn run(&self) -> Infallible {
        let mut connected = BTreeMap::new();
        loop {
            if self.view.hub.clusters.is_synced() && self.view.hub.credentials.is_synced() {
                self.connect_members(&mut connected).await;
                self.loaded.send_replace(true);
                if self.remove_deleted_members(&mut connected).await.is_err() {
                    let _ = tokio::time::timeout(RETRY_DELAY, self.changed.notified()).await;
                    continue;
                }
            }
            self.changed.notified().await;
        }
    }

    /// Connects new and changed members, and removes those that are being unjoined. If several Clusters name one API
    /// server, only the oldest is connected.
    async fn connect_members(&self, connected: &mut BTreeMap<String, Connected>) {
        let mut clusters: Vec<_> =
            self.view.hub.clusters.all().into_iter().map(|(_, cluster)| cluster).collect();
        clusters.sort_by_key(|cluster| cluster.creation_timestamp());
        let mut name_by_uid = HashMap::from([(self.identity.hub_uid.clone(), "the hub".to_owned())]);
        for cluster in clusters {
            let name = cluster.name_any();
            if is_leaving(&cluster) {
                connected.remove(&name);
                self.view.remove_member(&name);
                continue;
            }
            let first = name_by_uid.entry(cluster.spec.cluster_uid.clone()).or_insert_with(|| name.clone());
            let credential = if *first == name {
                self.credential(&cluster)
            } else {
                Err(Fault {
                    reason: Reason::Duplicate,
                    message: format!("it is the same cluster as {first}"),
                })
            };
            let is_current =
                |old: &Connected| address(&old.cluster) == address(&cluster) && old.credential == credential;
            if !connected.get(&name).is_some_and(is_current) {
                let link = self.link(&cluster, credential.clone()).await;
                let health =
                    self.view.fleet.member(&name).map_or_else(|| stored_health(&cluster), |old| old.health());
                self.view.fleet.connect(&name, link, cluster.spec.namespaces.clone(), health);
            }
            connected.insert(name, Connected { cluster, credential });
        }
    }

    fn credential(&self, cluster: &Cluster) -> Result<Credential, Fault> {
        match &cluster.spec.agent {
            Some(agent) if agent.keys.is_empty() => {
                return Err(invalid(
                    "its agent's key has been revoked; apply what `federate invite` prints there",
                ));
            }
            Some(_) => return Ok(Credential::Agent),
            None => {}
        }
        let name = secret_name(cluster);
        let secret = self
            .view
            .hub
            .credentials
            .last_known(&self.view.hub.credentials.resource().key(SYSTEM_NAMESPACE, name));
        secret
            .map(Credential::Kubeconfig)
            .ok_or_else(|| invalid_credential(cluster, format!("it is missing, or has no key {KUBECONFIG}")))
    }

    async fn link(&self, cluster: &Cluster, credential: Result<Credential, Fault>) -> Result<Link, Fault> {
        let (connector, name) = (&self.view.connector, cluster.name_any());
        let client = match credential? {
            Credential::Kubeconfig(kubeconfig) => {
                let client = connector.connect(&name, &kubeconfig, &cluster.spec.server).await;
                client.map_err(|error| invalid_credential(cluster, error))?
            }
            Credential::Agent => connector
                .through_agent(&name)
                .ok_or_else(|| invalid("it dials in, and this controller runs without --tunnel-listen"))?,
        };
        let client = self.view.gate.wrap(&client, Some(name.into()));
        let claim = HubClaim { rewrites: self.rewrites_claims, ..claim(&self.identity, cluster) };
        Ok(Link {
            client,
            cluster_uid: cluster.spec.cluster_uid.clone(),
            claim: Some(claim),
            has_agent: cluster.spec.agent.is_some(),
        })
    }

    /// Removes the members whose Cluster is gone. Deleting the CRD deletes every Cluster, and is no request to unjoin:
    /// those members stay for as long as their credentials do.
    async fn remove_deleted_members(&self, connected: &mut BTreeMap<String, Connected>) -> Result<(), Error> {
        let is_gone = |name: &&String| self.view.hub.clusters.last_known(&CLUSTER.key("", name)).is_none();
        let gone: Vec<String> = connected.keys().filter(is_gone).cloned().collect();
        if gone.is_empty() {
            return Ok(());
        }
        let crd = self.view.hub_client.get(&CRD.key("", "clusters.federate.dev")).await?.unwrap_or_default();
        let intact_since = time(&crd["metadata"]["creationTimestamp"])
            .filter(|_| crd["metadata"]["deletionTimestamp"].is_null());
        for name in gone {
            let Some(Connected { cluster, .. }) = connected.get(&name) else { continue };
            let created = cluster.creation_timestamp().map(|created| created.0);
            if intact_since.is_some_and(|since| Some(since) <= created) || self.credential(cluster).is_err() {
                connected.remove(&name);
                self.view.remove_member(&name);
            } else {
                tracing::warn!(member = name, "its Cluster was lost with the CRD; join or invite it again");
                // Its key has gone with its Cluster. That must not pass for a lost tunnel, which fails over.
                let member = self.view.fleet.member(&name).filter(|_| cluster.spec.agent.is_some());
                if let Some((member, connection)) = member.zip(connected.get_mut(&name)) {
                    let fault = invalid("its Cluster was lost; apply what `federate invite` prints there");
                    let namespaces = connection.cluster.spec.namespaces.clone();
                    connection.credential = Err(fault.clone());
                    self.view.fleet.connect(&name, Err(fault), namespaces, member.health());
                }
            }
        }
        Ok(())
    }
}

/// The fields of a Cluster whose change needs a new connection.
fn address(cluster: &Cluster) -> (&str, &str, Option<&[String]>, Option<&String>) {
    let spec = &cluster.spec;
    (&spec.server, &spec.cluster_uid, spec.namespaces.as_deref(), cluster.annotations().get(TAKEN_OVER_AT))
}

fn secret_name(cluster: &Cluster) -> &str {
    cluster.spec.secret_ref.as_ref().map_or("", |secret| &secret.name)
}

fn invalid(message: impl Into<String>) -> Fault {
    Fault { reason: Reason::CredentialInvalid, message: message.into() }
}

fn invalid_credential(cluster: &Cluster, why: impl std::fmt::Display) -> Fault {
    invalid(format!(
        "Secret {SYSTEM_NAMESPACE}/{} is unusable: {why}; run `federate join` again",
        secret_name(cluster)
    ))
}

/// The health that the last controller wrote to the Cluster, so that a restart neither rewrites the status nor takes
/// the member offline.
fn stored_health(cluster: &Cluster) -> Health {
    let (Some(status), Some(ready)) = (&cluster.status, cluster.condition(READY)) else {
        return Health::default();
    };
    let reason = serde_json::from_value(ready.reason.clone().into()).ok();
    Health {
        ready: ready.status == "True",
        fault: reason.map(|reason| Fault { reason, message: ready.message.clone() }),
        failing_since: None,
        tunnel_back_at: None,
        last_outage: None,
        topology: Topology {
            version: status.version.clone(),
            zones: status.zones.clone(),
            region: status.region.clone(),
        },
    }
}
