//! Clients for the hub and the members, with the credentials that the controller has.

use std::{
    iter::once,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{
    Key, Resource,
    keys::{DEFAULT_PLACEMENT, KUBECONFIG, SYSTEM_NAMESPACE},
};
use federate_client::{Client, Verb};
use federate_sandbox::Sandbox;
use futures::future::try_join_all;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

pub const CLUSTER: &Resource = &Resource::new("federate.dev", "v1alpha1", "Cluster", "clusters");
pub const CONFIG_MAP: &Resource = &Resource::new("", "v1", "ConfigMap", "configmaps");
pub const SECRET: &Resource = &Resource::new("", "v1", "Secret", "secrets");
/// A busy API server takes seconds to render its few megabytes of metrics.
const METRICS_DEADLINE: Duration = Duration::from_secs(30);

/// One API server. Every request has a deadline.
pub struct Cluster {
    pub name: String,
    /// The controller's own kind of client, so that the HTTP stack favours neither side of a comparison.
    pub client: Client,
    /// For what is not JSON.
    raw: kube::Client,
}

impl Cluster {
    async fn connect(name: &str, kubeconfig: &Path) -> Result<Self> {
        let file = Kubeconfig::read_from(kubeconfig)?;
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        Ok(Self { name: name.to_owned(), client: Client::connect(config.clone())?, raw: config.try_into()? })
    }

    /// Acts on one object.
    pub async fn call(&self, key: &Key, verb: Verb<'_>) -> Result<Value> {
        self.client.call(key, verb).await.with_context(|| format!("{key} in {}", self.name))
    }

    pub async fn create(&self, key: &Key, content: Value) -> Result<()> {
        self.call(key, Verb::Create(&key.object(content))).await.map(drop)
    }

    pub async fn create_namespace(&self, name: &str, placement: &str) -> Result<()> {
        let metadata = json!({"annotations": {DEFAULT_PLACEMENT: placement}});
        self.create(&Resource::NAMESPACE.key("", name), json!({"metadata": metadata})).await
    }

    /// The server's metrics, in Prometheus' text format.
    pub async fn metrics(&self) -> Result<String> {
        let request = self.raw.request_text(http::Request::get("/metrics").body(Vec::new())?);
        let failed = || format!("cannot read the metrics of {}", self.name);
        tokio::time::timeout(METRICS_DEADLINE, request).await.with_context(failed)?.with_context(failed)
    }
}

/// A hub and its members.
pub struct Clusters {
    pub hub: Cluster,
    pub members: Vec<Cluster>,
}

impl Clusters {
    pub async fn of(sandbox: &Sandbox) -> Result<Self> {
        let connect = async |name: &str| Cluster::connect(name, &sandbox.kubeconfig(name)).await;
        let hub = connect(federate_sandbox::HUB_DIRECT).await?;
        let mut members = try_join_all(sandbox.members().iter().map(|name| connect(name))).await?;
        // A server verifies an administrator's certificate on every request, but caches a token.
        for member in &mut members {
            let secret = hub
                .call(&SECRET.key(SYSTEM_NAMESPACE, &format!("cluster-{}", member.name)), Verb::Get)
                .await?;
            let stored = BASE64_STANDARD.decode(secret["data"][KUBECONFIG].as_str().unwrap_or_default())?;
            let file = Kubeconfig::from_yaml(str::from_utf8(&stored)?)?;
            member.client = Client::connect(
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?,
            )?;
        }
        Ok(Self { hub, members })
    }

    /// Clusters that somebody else runs.
    pub async fn given(hub: &Path, members: &[PathBuf]) -> Result<Self> {
        let connect = async |path: &Path| Cluster::connect(&path.display().to_string(), path).await;
        Ok(Self {
            hub: connect(hub).await?,
            members: try_join_all(members.iter().map(|path| connect(path))).await?,
        })
    }

    /// The hub, then the members.
    pub fn all(&self) -> impl Iterator<Item = &Cluster> {
        once(&self.hub).chain(&self.members)
    }
}
