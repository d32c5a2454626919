//! Connects a command to members, with the credentials that the hub holds.

use std::time::Duration;

use federate_api::{Cluster, conditions::READY};
use federate_client::{Client, credential};
use federate_informer::{Link, Reason};
use federate_state::{claim::claim, credential::kubeconfig_in, install::Identity};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde_json::Value;

use super::{Error, clusters, credentials::stored_credential};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const CONCURRENCY: usize = 32;
const TAKEN_OVER: &str = "another hub has taken it over, so use that hub";

/// A member, and its client or why there is none.
pub struct MemberConnection {
    pub name: String,
    pub cluster: Cluster,
    pub client: Result<Client, String>,
}

impl MemberConnection {
    /// Whether another hub has taken the member over: by its hub claim, or, if it cannot be reached, by its last
    /// status.
    pub fn is_taken_over(&self) -> bool {
        let was = || {
            self.cluster
                .condition(READY)
                .is_some_and(|ready| ready.reason == format!("{:?}", Reason::TakenOver))
        };
        self.client.as_ref().is_err_and(|why| why == TAKEN_OVER || was())
    }
}

/// Connects to a member. Fails unless the server is the cluster that was joined, and no other hub has taken it over.
/// If it cannot be dialled, it is reached through the gateway of `hub`.
pub async fn connect(
    hub: Option<&Client>,
    identity: &Identity,
    cluster: &Cluster,
    secret: &Value,
) -> Result<Client, String> {
    let (name, has_agent) = (cluster.name_any(), cluster.spec.agent.is_some());
    let client = match hub {
        Some(hub) if has_agent => hub.of_member(&name),
        _ => {
            let kubeconfig = kubeconfig_in(secret).ok_or("its credential is missing")?;
            let direct = credential::connect(&kubeconfig, &cluster.spec.server)
                .await
                .map_err(|error| error.to_string())?;
            hub.into_iter().fold(direct, |direct, hub| direct.or_through(hub, &name))
        }
    };
    let (cluster_uid, claim) = (cluster.spec.cluster_uid.clone(), Some(claim(identity, cluster)));
    let link = Link { client: client.retrying(), cluster_uid, claim, has_agent };
    let verified = link.verify(&link.client.with_deadline(CONNECT_TIMEOUT)).await;
    // The remedy after the semicolon is dropped, since the caller adds its own.
    verified.map_err(|fault| match fault.reason {
        Reason::TakenOver => TAKEN_OVER.to_owned(),
        _ => fault.message.split(';').next().unwrap_or_default().to_owned(),
    })?;
    Ok(link.client)
}

/// Tries to connect to every member. The results are sorted by name.
pub async fn connect_all(hub: &Client, identity: &Identity) -> Result<Vec<MemberConnection>, Error> {
    let try_one = async |cluster: Cluster| {
        let secret = stored_credential(hub, &cluster.spec).await?;
        Ok(MemberConnection {
            name: cluster.name_any(),
            client: connect(Some(hub), identity, &cluster, &secret).await,
            cluster,
        })
    };
    stream::iter(clusters(hub).await?).map(try_one).buffered(CONCURRENCY).try_collect().await
}
