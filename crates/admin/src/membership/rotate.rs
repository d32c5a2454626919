//! `federate rotate`.

use federate_api::check_name;
use federate_client::Client;
use federate_state::leader;
use kube::{ResourceExt, config::Cluster as Endpoint};

use super::{
    Error,
    account::Account,
    agent, clusters, connect,
    credentials::{
        endpoint_in, kubeconfig, published_authorities, store_credential, stored_credential, try_token,
    },
    identity_if_no_move, not_a_member,
};

/// Replaces the key of a member's agent, or else a member's token and the authorities that its certificate is checked against. The old token works until the
/// new token has been verified and stored, so the command can fail at any point and be run again. `administrator` is a
/// client and its endpoint. Without it, the stored credential does the work.
pub async fn rotate(
    hub: &Client,
    name: &str,
    administrator: Option<&(Client, Endpoint)>,
) -> Result<(), Error> {
    check_name(name)?;
    let identity = identity_if_no_move(hub).await?;
    let federation = &*identity.federation;
    let cluster = clusters(hub).await?.into_iter().find(|cluster| cluster.name_any() == name);
    let cluster = cluster.ok_or_else(|| not_a_member(name))?;
    match (&cluster.spec.agent, administrator) {
        (Some(_), Some(_)) => {
            return Err(Error::Refused(format!(
                "{name}'s agent makes its own key; drop --cluster-kubeconfig"
            )));
        }
        (Some(keys), None) => return agent::rotate(hub, &identity, &cluster, keys).await,
        (None, _) => {}
    }
    let secret = stored_credential(hub, &cluster.spec).await?;
    let rejoin = |why: &str| {
        Error::Refused(format!(
            "{name}'s stored credential cannot be used ({why}); run `federate join` again"
        ))
    };
    let mut stored = endpoint_in(&secret).ok_or_else(|| rejoin("it is missing or malformed"))?;
    stored.server = Some(cluster.spec.server.clone());

    let member = match administrator {
        Some((member, _)) if member.cluster_uid().await.map_err(Error::Member)? == cluster.spec.cluster_uid => {
            member.clone()
        }
        Some(_) => {
            return Err(Error::Refused(format!("that cluster is not {name}; check --cluster-kubeconfig")));
        }
        None if cluster.spec.namespaces.is_some() => {
            return Err(Error::Refused(format!(
                "{name}'s account is confined and cannot make tokens; pass --cluster-kubeconfig"
            )));
        }
        // The new token is tried at the member's own address, so the gateway is of no use.
        None => connect(None, &identity, &cluster, &secret).await.map_err(|why| {
            Error::Refused(format!(
                "{name}'s stored credential cannot be used ({why}); pass --cluster-kubeconfig, or run `federate join` again"
            ))
        })?,
    };
    let account = Account::new(&member, federation);
    if account.claiming_hub().await?.as_ref() != Some(&identity.hub_uid) {
        return Err(Error::Refused(format!("this hub has no account in {name}; run `federate join` again")));
    }
    // Another run may be under way. That run's token is either not in this list, or is never stored.
    let outdated = account.tokens().await?;
    let token = account.renew().await?;
    let mut authorities = Vec::new();
    if stored.insecure_skip_tls_verify != Some(true) {
        authorities.extend(published_authorities(&member).await?);
        let own = administrator.map(|(_, own)| own).filter(|own| own.server == stored.server);
        authorities.extend(own.and_then(|own| own.certificate_authority_data.clone()));
    }
    let (endpoint, client) = choose_authorities(stored, authorities, &token).await?;
    let renewed = kubeconfig(&endpoint, &token);
    store_credential(hub, &cluster.spec, federation, &renewed, &secret, &mut Vec::new()).await?;
    leader::await_renewal(hub).await.map_err(Error::Hub)?;
    Account::new(administrator.map_or(&client, |(member, _)| member), federation)
        .delete_tokens(&outdated)
        .await
}

/// The endpoint with the first of the `authorities` that its certificate verifies against, or else as it is stored. A
/// load balancer in front of the API server may have a certificate from another authority than the member's own.
async fn choose_authorities(
    stored: Endpoint,
    authorities: Vec<String>,
    token: &str,
) -> Result<(Endpoint, Client), Error> {
    for data in authorities {
        let endpoint = Endpoint { certificate_authority_data: Some(data), ..stored.clone() };
        if let Ok(Ok(client)) = try_token(&endpoint, token).await {
            return Ok((endpoint, client));
        }
    }
    let client = try_token(&stored, token).await?.map_err(|error| {
        let server = stored.server.as_deref().unwrap_or_default();
        Error::Refused(format!("cannot use the new token at {server}: {error}; run `federate join` again"))
    })?;
    Ok((stored, client))
}
