//! `federate join`.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{
    Cluster, ClusterSpec, Key, Labels, SecretRef, check_name,
    conditions::READY,
    keys::{CLUSTER_SET, JOINED_AS, JOINED_FROM, LEAVING, REGION, ZONE},
    resources,
    resources::CLUSTER,
};
use federate_client::{Client, Verb};
use federate_core::model::is_reserved;
use federate_informer::Topology;
use federate_state::install::Identity;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Error,
    account::Account,
    clusters,
    credentials::{credential_key, kubeconfig, published_authorities, store_credential, try_token},
    identity_if_no_move,
    naming::NameAssignment,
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
    /// Added to the member's Cluster. Existing labels stay.
    pub labels: &'a BTreeMap<String, String>,
    /// Takes the member from another hub of the same federation name, whose credential then stops working.
    pub take_over: bool,
    /// The cluster set to add the member to, which is created if it is missing.
    pub cluster_set: Option<&'a str>,
    /// Confines the account to these namespaces. If empty, a new member is not confined, and an existing member keeps
    /// its namespaces.
    pub namespaces: &'a [String],
    /// Nothing is written to the member until it is resumed.
    pub paused: bool,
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
    let Identity { federation, hub_uid, .. } = identity_if_no_move(hub).await?;
    let existing = clusters(hub).await?;
    let known = existing.iter().find(|cluster| cluster.name_any() == name);
    let endpoint = endpoint_to_store(join).await?;
    let mut spec = ClusterSpec {
        namespaces: check_namespaces(join.namespaces)?
            .or(known.and_then(|known| known.spec.namespaces.clone())),
        server: endpoint.server.clone().unwrap_or_default(),
        secret_ref: SecretRef { name: format!("cluster-{name}") },
        cluster_uid: join.member.cluster_uid().await.map_err(Error::Member)?,
        former_names: known.map(|known| known.spec.former_names.clone()).unwrap_or_default(),
        cordoned: false,
        paused: join.paused,
        drain: None,
        taints: Vec::new(),
        cloud_config_namespaces: Vec::new(),
    };
    if spec.cluster_uid == hub_uid {
        return Err(Error::Refused(
            "that cluster is the hub itself; give a member's kubeconfig or context".into(),
        ));
    }
    existing.iter().try_for_each(|cluster| check_conflict(cluster, name, &spec))?;

    if let Some(set) = join.cluster_set {
        check_set(set, &spec, known)?;
    }

    let mut naming = None;
    if known.is_none() {
        let planned =
            NameAssignment::plan(hub, &federation, &existing, name, join.member, &spec.cluster_uid).await?;
        spec.former_names = planned.former_names();
        naming = Some(planned);
    }

    let key = CLUSTER.key("", name);
    let mut labels = if spec.namespaces.is_some() && known.is_none() {
        topology_labels(join.member).await
    } else {
        Labels::new()
    };
    labels.extend(join.labels.clone());
    labels.extend(join.cluster_set.map(|set| (CLUSTER_SET.to_owned(), set.to_owned())));
    let annotations = json!({JOINED_FROM: join.source.0, JOINED_AS: join.source.1});
    let cluster =
        key.object(json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}));
    let dry_run = hub.call(&key, Verb::DryRun(&Verb::Apply(&cluster))).await.map_err(Error::Hub)?;
    let joined =
        serde_json::from_value(dry_run).map_err(|_| Error::Hub(federate_client::Error::Malformed))?;

    let account = Account::new(join.member, &federation);
    let is_claimed_by_another_hub =
        account.claiming_hub().await?.is_some_and(|claiming_hub| claiming_hub != hub_uid);
    if is_claimed_by_another_hub && !join.take_over {
        return Err(Error::Refused(format!(
            "another hub named {federation} has joined that cluster; pass --take-over to cut that hub off"
        )));
    }
    if join.dry_run {
        return Ok(joined);
    }
    if is_claimed_by_another_hub {
        account.revoke().await?;
    }

    let (mut in_member, mut on_hub) = (Vec::new(), Vec::new());
    let result = async {
        let stored = hub.get(&credential_key(&spec)).await.map_err(Error::Hub)?.unwrap_or_default();
        let token = account.ensure(&hub_uid, spec.namespaces.as_deref(), &mut in_member).await?;
        let reached =
            try_token(&endpoint, &token).await?.map_err(|error| token_refusal(join, &spec, &error))?;
        if reached.cluster_uid().await.map_err(Error::Member)? != spec.cluster_uid {
            return Err(Error::Refused(format!(
                "{} is another cluster; correct --cluster-server",
                spec.server
            )));
        }
        let kubeconfig = kubeconfig(&endpoint, &token);
        if let Some(naming) = &mut naming {
            naming.rewrite().await?;
        }
        store_credential(hub, &spec, &federation, &kubeconfig, &stored, &mut on_hub).await?;

        if let Some(key) = join.cluster_set.map(|set| resources::CLUSTER_SET.key("", set)) {
            match hub.call(&key, Verb::Create(&key.object(json!({"spec": {"clusterID": federation}})))).await
            {
                Err(error) if error.code() == Some(409) => {}
                created => on_hub.push((key, created.map_err(Error::Hub)?)),
            }
        }
        let mut update = cluster.clone();
        update["metadata"]["annotations"][LEAVING] = Value::Null;
        hub.call(&key, if known.is_some() { Verb::Merge(&update) } else { Verb::Create(&cluster) })
            .await
            .map_err(Error::Hub)
    }
    .await;
    if result.is_err() {
        undo(hub, on_hub).await;
        undo(join.member, in_member).await;
    }
    result?;
    if let Some(naming) = naming
        && let Err(error) = naming.finish().await
    {
        tracing::warn!(%error, "cannot remove what the hub has under the member's former names");
    }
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

fn check_set(set: &str, spec: &ClusterSpec, known: Option<&Cluster>) -> Result<(), Error> {
    check_name(set)?;
    if spec.namespaces.is_some() {
        return Err(Error::Refused(
            "a member of a cluster set needs all namespaces; drop --cluster-set or --namespaces".into(),
        ));
    }
    match known.and_then(Cluster::set_membership).filter(|old| old.name != set && !old.leaving) {
        Some(old) => Err(Error::Refused(format!(
            "it is in the cluster set {}, and can be in only one; take it out of that first",
            old.name
        ))),
        None => Ok(()),
    }
}

/// Sorted and distinct; `None` if there are none.
fn check_namespaces(names: &[String]) -> Result<Option<Vec<String>>, Error> {
    for name in names {
        if check_name(name).is_err() || is_reserved(name) {
            return Err(Error::Refused(format!(
                "{name:?} is not a namespace that can be propagated; correct --namespaces"
            )));
        }
    }
    let distinct: std::collections::BTreeSet<_> = names.iter().cloned().collect();
    Ok(Some(Vec::from_iter(distinct)).filter(|names| !names.is_empty()))
}

/// A confined account cannot read nodes, so the member's region, and its zone if it has only one, are stored as labels
/// now.
async fn topology_labels(member: &Client) -> Labels {
    let Topology { zones, region, .. } = Topology::read(member, true).await.unwrap_or_default();
    let zone = <[String; 1]>::try_from(zones).ok().map(|[zone]| (ZONE.to_owned(), zone));
    region.map(|region| (REGION.to_owned(), region)).into_iter().chain(zone).collect()
}

fn check_conflict(other: &Cluster, name: &str, spec: &ClusterSpec) -> Result<(), Error> {
    let is_ready = other.condition(READY).is_some_and(|ready| ready.status == "True");
    match (other.name_any(), other.spec.cluster_uid == spec.cluster_uid) {
        (joined_as, true) if joined_as != name => Err(Error::Refused(format!(
            "that cluster is already joined as {joined_as}; use that name, or unjoin it first"
        ))),
        // A member that is not ready may have been rebuilt, and is accepted anew.
        (joined_as, false) if joined_as == name && is_ready => Err(Error::Refused(format!(
            "{name} is another cluster, which is ready; pick another name, or unjoin it first"
        ))),
        _ => Ok(()),
    }
}

async fn undo(client: &Client, created: Vec<(Key, Value)>) {
    for (key, object) in created.into_iter().rev() {
        if let Err(error) = client.discard(&key, &object).await {
            tracing::warn!(object = %key, %error, "cannot remove what the failed join made");
        }
    }
}
