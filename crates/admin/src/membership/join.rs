//! `federate join`.

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{
    Cluster, ClusterSpec, Key, Labels, check_name,
    keys::{JOINED_AS, JOINED_FROM, REGION, ZONE},
};
use federate_client::Client;
use federate_informer::Topology;
use federate_state::install::Identity;
use serde_json::{Value, json};

use super::{
    Error,
    account::Account,
    agent::{AgentObjects, discard_invitation},
    credentials::{
        kubeconfig, published_authorities, secret_ref, store_credential, stored_credential, try_token,
    },
    registration::{Applicant, Present, Registration, Terms},
};

/// A cluster to add.
pub struct Join<'a> {
    /// The member's name in the federation.
    pub name: &'a str,
    /// The cluster, with the user's own credentials. These are used now and never stored.
    pub member: &'a Client,
    /// The member's address and CA, with no file paths.
    pub endpoint: &'a kube::config::Cluster,
    /// Where the controller is to reach the API server, if `endpoint` is a proxy in front of it.
    pub direct: Option<Direct<'a>>,
    /// What the member joins with. After a takeover, the other hub's credential stops working.
    pub terms: Terms,
    /// Makes the checks, and writes nothing.
    pub dry_run: bool,
    /// The kubeconfig file and context that `member` came from, for the commands that `status` prints.
    pub source: (&'a str, &'a str),
}

/// A member's API server at its own address.
#[derive(Clone, Copy)]
pub struct Direct<'a> {
    /// The URL.
    pub server: &'a str,
    /// The server's authorities in PEM. By default, those that the member gives its pods.
    pub authorities: Option<&'a [u8]>,
}

/// Creates an account in the member and registers the member on the hub. Running the command again repairs what is
/// missing. After a failure, what this run created is removed, but a rename in placement records stays. Returns the
/// Cluster that was stored, or would be in a dry run.
pub async fn join(hub: &Client, join: &Join<'_>) -> Result<Cluster, Error> {
    let name = join.name;
    check_name(name)?;
    let (present, mut terms) = (Present::read(hub).await?, join.terms.clone());
    let Identity { federation, hub_uid, .. } = &present.identity;
    let endpoint = endpoint_to_store(join).await?;
    if !terms.namespaces.is_empty() && present.named(name).is_none() {
        terms.labels = topology_labels(join.member).await.into_iter().chain(terms.labels).collect();
    }
    let server = endpoint.server.clone().unwrap_or_default();
    let applicant = Applicant {
        name,
        member: join.member,
        terms: &terms,
        access: ClusterSpec { server, secret_ref: Some(secret_ref(name)), ..ClusterSpec::default() },
        annotations: json!({JOINED_FROM: join.source.0, JOINED_AS: join.source.1}),
    };
    let mut registration = Registration::plan(hub, &present, applicant).await?;
    if join.dry_run {
        return Ok(registration.cluster);
    }
    let (account, spec) = (Account::new(join.member, federation), registration.cluster.spec.clone());
    if registration.takes_over {
        account.revoke().await?;
    }

    let (mut in_member, mut on_hub) = (Vec::new(), Vec::new());
    let result = async {
        let stored = stored_credential(hub, &spec).await?;
        let token = account.ensure(hub_uid, spec.namespaces.as_deref(), &mut in_member).await?;
        let reached =
            try_token(&endpoint, &token).await?.map_err(|error| token_refusal(join, &spec, &error))?;
        if reached.cluster_uid().await.map_err(Error::Member)? != spec.cluster_uid {
            return Err(Error::Refused(format!(
                "{} is another cluster; correct --cluster-server",
                spec.server
            )));
        }
        registration.rename().await?;
        store_credential(hub, &spec, federation, &kubeconfig(&endpoint, &token), &stored, &mut on_hub)
            .await?;
        registration.store(&mut on_hub).await
    }
    .await;
    if result.is_err() {
        undo(hub, on_hub).await;
        undo(join.member, in_member).await;
    }
    let joined = result?;
    // The member may have dialled in until now.
    discard_invitation(hub, name).await?;
    AgentObjects::of(federation).remove(&account).await?;
    Ok(joined)
}

async fn endpoint_to_store(join: &Join<'_>) -> Result<kube::config::Cluster, Error> {
    let Some(Direct { server, authorities }) = join.direct else { return Ok(join.endpoint.clone()) };
    let authorities = match authorities {
        Some(pem) => BASE64_STANDARD.encode(pem),
        None => published_authorities(join.member).await?.ok_or_else(|| {
            Error::Refused(
                "cannot read the member's kube-system/kube-root-ca.crt; pass --cluster-certificate-authority"
                    .into(),
            )
        })?,
    };
    Ok(kube::config::Cluster {
        server: Some(server.into()),
        certificate_authority_data: Some(authorities),
        proxy_url: join.endpoint.proxy_url.clone(),
        ..Default::default()
    })
}

fn token_refusal(join: &Join<'_>, spec: &ClusterSpec, error: &federate_client::Error) -> Error {
    let server = &spec.server;
    Error::Refused(match (join.direct, error) {
        (None, _) => format!(
            "the member does not accept its own ServiceAccount tokens at {server}: {error}; if that is a proxy, such \
             as GKE's Connect gateway or Rancher's, pass the API server's own address as --cluster-server"
        ),
        (Some(_), federate_client::Error::Certificate(_)) => format!(
            "the certificate of {server} is not trusted: {error}; check --cluster-server, or pass \
             --cluster-certificate-authority"
        ),
        (Some(_), _) => {
            format!("cannot use the member's new token at {server}: {error}; check --cluster-server")
        }
    })
}

/// A confined account cannot read nodes, so the member's region, and its zone if it has only one, are stored as labels
/// now.
async fn topology_labels(member: &Client) -> Labels {
    let Topology { zones, region, .. } = Topology::read(member, true).await.unwrap_or_default();
    let zone = <[String; 1]>::try_from(zones).ok().map(|[zone]| (ZONE.to_owned(), zone));
    region.map(|region| (REGION.to_owned(), region)).into_iter().chain(zone).collect()
}

async fn undo(client: &Client, created: Vec<(Key, Value)>) {
    for (key, object) in created.into_iter().rev() {
        if let Err(error) = client.discard(&key, &object).await {
            tracing::warn!(object = %key, %error, "cannot remove what the failed join made");
        }
    }
}
