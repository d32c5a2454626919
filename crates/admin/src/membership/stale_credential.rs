//! The credential of a member whose Cluster was deleted without `unjoin`. The member still has our account.

use federate_api::{
    Cluster, ClusterSpec, Key, Resource, SecretRef,
    keys::{JOINED_TO, SYSTEM_NAMESPACE},
};
use federate_client::{Client, Query, credential};
use federate_core::{
    kinds::{ConfigMap, Kind, Secret},
    model::text,
};
use federate_state::credential::kubeconfig_in;
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde_json::Value;

use super::{
    CLUSTER_UID, Error,
    account::{Account, decoded},
    connect::{CONCURRENCY, CONNECT_TIMEOUT},
    credentials::endpoint_in,
};

pub struct StaleCredential {
    /// The member's name.
    pub name: String,
    pub key: Key,
    pub secret: Value,
    /// The cluster's UID. `None` if the Secret does not have it, and the cluster does not answer.
    pub uid: Option<String>,
    server: String,
    client: Option<Client>,
}

impl StaleCredential {
    /// Lists the stale credentials whose member name `is_wanted` accepts.
    pub async fn list(
        hub: &Client,
        clusters: &[Cluster],
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Self>, Error> {
        let query =
            Query { labels: Some(JOINED_TO.into()), ..Query::within(Secret.resource(), SYSTEM_NAMESPACE) };
        let secrets = hub.list(&query.metadata()).await.map_err(Error::Hub)?;
        let unused = secrets.iter().filter_map(|secret| {
            let key = Secret.resource().key_of(secret)?;
            let name = key.name.strip_prefix("cluster-").filter(|name| is_wanted(name))?.to_owned();
            let uses = |cluster: &Cluster| cluster.uses_secret(&key.name) || cluster.name_any() == name;
            (!clusters.iter().any(uses)).then_some((name, key))
        });
        let read = |(name, key)| Self::read(hub, name, key);
        let found: Vec<_> =
            stream::iter(Vec::from_iter(unused)).map(read).buffered(CONCURRENCY).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn read(hub: &Client, name: String, key: Key) -> Result<Option<Self>, Error> {
        let Some(secret) = hub.get(&key).await.map_err(Error::Hub)? else { return Ok(None) };
        let server = endpoint_in(&secret).and_then(|endpoint| endpoint.server).unwrap_or_default();
        let client = credential::connect(&kubeconfig_in(&secret).unwrap_or_default(), &server).await.ok();
        let client = client.map(|client| client.retrying().with_deadline(CONNECT_TIMEOUT));
        let uid = match (decoded(&secret, CLUSTER_UID), &client) {
            (None, Some(client)) => client.cluster_uid().await.ok(),
            (stored, _) => stored,
        };
        Ok(Some(Self { name, key, secret, uid, server, client }))
    }

    /// Reconstructs the deleted Cluster from the Secret and the member.
    pub async fn cluster(&self, hub: &Client, federation: &str) -> Result<Cluster, Error> {
        let spec = ClusterSpec {
            server: self.server.clone(),
            secret_ref: Some(SecretRef { name: self.key.name.to_string() }),
            cluster_uid: self.uid.clone().unwrap_or_default(),
            namespaces: self.namespaces(hub, federation).await?,
            ..ClusterSpec::default()
        };
        Ok(Cluster::new(&self.name, spec))
    }

    /// The namespaces that the account is confined to, if it is. Such an account cannot list namespaces, so each of the
    /// hub's namespaces is tried.
    async fn namespaces(&self, hub: &Client, federation: &str) -> Result<Option<Vec<String>>, Error> {
        let Some(member) = &self.client else { return Ok(None) };
        // A member that does not answer is reported when it is next tried.
        if !Account::new(member, federation).is_confined().await.unwrap_or(false) {
            return Ok(None);
        }
        let mut granted = Vec::new();
        for namespace in hub.list(&Query::all(&Resource::NAMESPACE).metadata()).await.map_err(Error::Hub)? {
            let name = text(&namespace["metadata"]["name"]);
            match member.peek(Query::within(ConfigMap.resource(), name)).await {
                Err(error) if error.code() == Some(403) => {}
                other => granted.push(other.map(|_| name.to_owned()).map_err(Error::Member)?),
            }
        }
        Ok(Some(granted))
    }
}
