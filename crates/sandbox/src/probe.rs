//! Asks daemons whether they are ready.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant};

use federate_api::keys::{SYSTEM_NAMESPACE, TUNNEL};
use federate_client::kubeconfig::{config, select};
use kube::Client;
use kube::api::ListParams;
use kube::config::Kubeconfig;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::daemon::Daemon;
use crate::error::{Error, Result, root_cause};

/// An API server starts in seconds, but a dozen may be sharing two cores with a build.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(180);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_millis(150);

/// Success, or the reason why not yet.
pub(crate) type Outcome<T = ()> = std::result::Result<T, String>;

/// Repeats `probe` until it passes. Fails at once if `subject`, or a daemon that it `needs`, exits.
pub(crate) async fn until<F: Future<Output = Outcome>>(
    subject: &Daemon,
    needs: &[Daemon],
    timeout: Duration,
    probe: impl Fn() -> F,
) -> Result<()> {
    let deadline = Instant::now() + timeout;
    loop {
        let outcome = tokio::time::timeout(ATTEMPT_TIMEOUT, probe()).await;
        needs.iter().chain([subject]).try_for_each(Daemon::check_alive)?;
        let Err(reason) = outcome.unwrap_or_else(|_| Err("it did not answer".to_owned())) else {
            return Ok(());
        };
        if Instant::now() >= deadline {
            return Err(Error::NotReady { daemon: subject.name.clone(), reason, log: subject.log.clone() });
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// A client that makes one attempt per call. As with kubectl, no proxy is used for a server on loopback.
pub(crate) async fn client(kubeconfig: &Path) -> Result<Client> {
    let unusable = |error: &dyn std::error::Error| Error::Kubeconfig {
        path: kubeconfig.into(),
        reason: root_cause(error),
    };
    let file = Kubeconfig::read_from(kubeconfig).map_err(|e| unusable(&e))?;
    let (cluster, user) = select(&file, None).map_err(|e| unusable(&e))?;
    let mut config = config(&cluster, user).map_err(|e| unusable(&e))?;
    config.default_retry = false;
    Client::try_from(config).map_err(|e| unusable(&e))
}

/// Passes if a GET of `collection/name` succeeds.
pub(crate) async fn found(client: &Client, collection: &str, name: &str) -> Outcome {
    get(client, collection, name).await.map(drop).map_err(|error| summary(&error))
}

/// Passes if the hub's `Cluster` of this name is Ready. With `has_agent`, it must be reached in that way, and without, it
/// may be gone.
pub(crate) async fn cluster_ready(hub: &Client, name: &str, has_agent: Option<bool>) -> Outcome {
    let text = match get(hub, "/apis/federate.dev/v1alpha1/clusters", name).await {
        Err(kube::Error::Api(status)) if status.code == 404 && has_agent.is_none() => return Ok(()),
        answer => answer.map_err(|error| summary(&error))?,
    };
    let cluster: Value = serde_json::from_str(&text).map_err(|error| error.to_string())?;
    if has_agent.is_some_and(|wanted| wanted != cluster["spec"]["agent"].is_object()) {
        return Err(format!("{name}'s agent has not joined; its log says why"));
    }
    let mut conditions = cluster["status"]["conditions"].as_array().into_iter().flatten();
    match conditions.find(|condition| condition["type"] == "Ready") {
        Some(ready) if ready["status"] == "True" => Ok(()),
        Some(ready) => Err(format!("{name} is not Ready: {}", ready["message"].as_str().unwrap_or_default())),
        None => Err(format!("{name} has no Ready condition")),
    }
}

/// Passes if a controller has published its tunnel on the hub.
pub(crate) async fn tunnel_published(hub: &Client) -> Outcome {
    let leases =
        kube::Api::<k8s_openapi::api::coordination::v1::Lease>::namespaced(hub.clone(), SYSTEM_NAMESPACE);
    let listed =
        leases.list_metadata(&ListParams::default().labels(TUNNEL)).await.map_err(|error| summary(&error))?;
    if listed.items.is_empty() { Err("it has not published its tunnel".into()) } else { Ok(()) }
}

pub(crate) async fn listening(port: u16) -> Outcome {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map(drop).map_err(|error| error.to_string())
}

/// Passes if the controller's `/readyz` answers 200.
pub(crate) async fn controller_ready(port: u16) -> Outcome {
    let mut status = *b"HTTP/1.x 000";
    let exchange = async {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
        stream.read_exact(&mut status).await
    };
    exchange.await.map_err(|error| error.to_string())?;
    if status.ends_with(b" 200") { Ok(()) } else { Err(format!("/readyz says {}", status.escape_ascii())) }
}

async fn get(client: &Client, collection: &str, name: &str) -> kube::Result<String> {
    let request = kube::core::Request::new(collection).get(name, &Default::default());
    // kube logs every failed request as an error, and a starting server fails hundreds.
    client
        .request_text(request.map_err(kube::Error::BuildRequest)?)
        .with_subscriber(NoSubscriber::new())
        .await
}

fn summary(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("it answers with status {}", status.code),
        other => root_cause(other),
    }
}
