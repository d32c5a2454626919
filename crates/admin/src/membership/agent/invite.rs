//! `federate invite`.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use federate_api::{Cluster, ClusterSpec, agent::Agent, check_name, resources::CLUSTER};
use federate_client::{Client, Verb};
use federate_core::model::text;
use federate_state::credential::kubeconfig_in;
use federate_tunnel::fingerprint;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    invitation::{self, Invitation, Stored},
    manifest::Manifest,
    objects::AgentObjects,
};
use crate::{
    CommandError as Error,
    membership::{
        credentials::stored_credential,
        registration::{Present, Terms, write},
        rights::CANNOT_CHANGE_SCOPE,
    },
};

/// A cluster to invite.
pub struct Invite<'a> {
    /// The member's name in the federation.
    pub name: &'a str,
    /// What the member joins with.
    pub terms: Terms,
    /// How long the token can be used.
    pub ttl: Duration,
    /// The agent's image. By default, the one that the controller names.
    pub image: Option<&'a str>,
    /// The proxy through which the agent dials.
    pub https_proxy: Option<&'a str>,
}

/// An invitation that the hub has stored.
pub struct Invited {
    /// What to apply in the member. It holds the token.
    pub objects: Vec<Value>,
    /// When the token stops working.
    pub expires: Timestamp,
    /// The namespaces that the member is confined to, which must exist there.
    pub namespaces: Vec<String>,
}

/// Stores a hash of a new token, in place of any earlier one for this name. A present member stays as it is until an agent
/// shows the token.
pub async fn invite(
    hub: &Client,
    Invite { name, mut terms, ttl, image, https_proxy }: Invite<'_>,
) -> Result<Invited, Error> {
    check_name(name)?;
    let present = Present::read(hub).await?;
    let tunnel = federate_tunnel::published(hub).await.map_err(Error::Hub)?.ok_or_else(|| {
        Error::Refused(
            "no controller of this hub serves a tunnel; set the chart's tunnel.url, or run it with --tunnel-listen".into(),
        )
    })?;
    let (known, key) = (present.named(name), CLUSTER.key("", name));
    let namespaces = terms.check(known)?;
    if known.is_some_and(|known| known.spec.namespaces.is_none()) && namespaces.is_some() {
        return Err(Error::Refused(CANNOT_CHANGE_SCOPE.into()));
    }
    if terms.take_over && namespaces.is_some() {
        return Err(Error::Refused(format!(
            "a confined agent may not revoke another hub's tokens; {}, and invite it without --take-over",
            AgentObjects::removal(&present.identity.federation)
        )));
    }
    // Bad labels are refused now, and not in the agent's log.
    let spec = ClusterSpec {
        agent: Some(Agent::default()),
        namespaces: namespaces.clone(),
        ..ClusterSpec::default()
    };
    let content = terms.content(&key, &spec, json!({}), known.is_some());
    hub.call(&key, Verb::DryRun(&write(&content, known.is_some()))).await.map_err(Error::Hub)?;

    terms.namespaces = namespaces.clone().unwrap_or_default();
    // The manifest of an earlier invitation may have been applied, and its join left unfinished.
    let earlier = Stored::read(hub, name).await?.invitation;
    let cluster_uid = earlier.cluster_uid.clone();
    let earlier = if earlier.is_done { Invitation::default() } else { earlier };
    let granted = known.and_then(|known| known.spec.namespaces.clone()).into_iter().flatten();
    let mut dropped_namespaces =
        Vec::from_iter(granted.chain(earlier.dropped_namespaces).chain(earlier.terms.namespaces));
    dropped_namespaces.retain(|namespace| namespaces.is_some() && !terms.namespaces.contains(namespace));
    let token = hex::encode(rand::random::<[u8; 32]>());
    let invitation = Invitation {
        token_hash: fingerprint(token.as_bytes()),
        expires: Timestamp::now().saturating_add(ttl).unwrap_or(Timestamp::MAX),
        old_token: old_token(hub, known).await?.or(earlier.old_token),
        dropped_namespaces,
        cluster_uid,
        terms,
        ..Invitation::default()
    };
    invitation::store(hub, name, &invitation).await?;
    let manifest = Manifest {
        federation: &present.identity.federation,
        invitation: &federate_tunnel::Invitation { name: name.into(), hub: tunnel.endpoint, token },
        namespaces: namespaces.as_deref(),
        image: image.unwrap_or(&tunnel.agent_image),
        https_proxy,
        old_token: invitation.old_token.as_deref(),
    };
    Ok(Invited {
        objects: manifest.objects(),
        expires: invitation.expires,
        namespaces: invitation.terms.namespaces.clone(),
    })
}

/// The member's Secret from which the hub's stored token came. A token names it, and a confined account cannot list Secrets.
async fn old_token(hub: &Client, known: Option<&Cluster>) -> Result<Option<String>, Error> {
    let Some(known) = known else { return Ok(None) };
    let name_in = |secret: &Value| {
        let kubeconfig: Value = serde_json::from_slice(&kubeconfig_in(secret)?).ok()?;
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(text(&kubeconfig["users"][0]["user"]["token"]).split('.').nth(1)?)
            .ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        Some(claims["kubernetes.io/serviceaccount/secret.name"].as_str()?.to_owned())
    };
    Ok(name_in(&stored_credential(hub, &known.spec).await?))
}
