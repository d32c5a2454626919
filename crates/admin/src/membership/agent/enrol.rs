//! Makes a member of an agent that shows an invitation's token. A controller runs this, with the agent's own rights in
//! the member. Every step can be repeated, since both of a member's agents arrive at once and either may be cut off.

use federate_api::{
    Cluster, ClusterSpec,
    agent::Agent,
    keys::{JOINED_TO, SYSTEM_NAMESPACE, TAKEN_OVER_AT},
    resources::CLUSTER,
};
use federate_client::{Client, Query};
use federate_core::kinds::{ConfigMap, Kind, Secret};
use federate_tunnel::Candidate;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    invitation::{Invitation, Stored},
    keys::set_keys,
    objects::AgentObjects,
};
use crate::{
    CommandError as Error,
    membership::{
        account::Account,
        clusters,
        credentials::{credential_key, secret_ref},
        federation_name,
        registration::{Applicant, Present, Registration},
    },
};

/// A join lists the hub's workloads, so hundreds at once would overload the hub.
static JOINS: Semaphore = Semaphore::const_new(4);

/// Succeeds once the candidate's key is a member's and nothing is left to do. A refusal leaves the token unused.
pub async fn enrol(hub: &Client, candidate: &Candidate) -> Result<(), Error> {
    // The agent that comes second finds the first one's work done.
    match attempt(hub, candidate).await {
        Err(_) if is_member(hub, candidate).await? => attempt(hub, candidate).await,
        result => result,
    }
}

async fn is_member(hub: &Client, Candidate { name, key, .. }: &Candidate) -> Result<bool, Error> {
    let cluster = hub.get(&CLUSTER.key("", name)).await.map_err(Error::Hub)?;
    let agent = cluster.and_then(|cluster| serde_json::from_value::<Cluster>(cluster).ok()?.spec.agent);
    Ok(agent.is_some_and(|agent| agent.keys.contains(key)))
}

async fn attempt(hub: &Client, candidate: &Candidate) -> Result<(), Error> {
    let Candidate { name, token, key, .. } = candidate;
    let mut stored = Stored::read(hub, name).await?;
    if !is_member(hub, candidate).await? {
        if let Some(why) = stored.invitation.refusal(name, token, key, Timestamp::now()) {
            return Err(Error::Refused(why));
        }
        let _permit = JOINS.acquire().await;
        register(hub, candidate, &mut stored).await?;
    } else if stored.invitation.is_done || !stored.invitation.is_for(token) {
        return Ok(());
    }
    remove_old_access(hub, candidate, &stored.invitation).await?;
    if stored.update(hub, |invitation| invitation.is_done = true).await? {
        return Ok(());
    }
    match Stored::read(hub, name).await?.invitation {
        // `revoke` deletes the invitation first, and may have looked at the Cluster before it had this key.
        now if now.token_hash.is_empty() => {
            set_keys(hub, name, Some(std::slice::from_ref(key)), &[]).await?;
            Err(Error::Refused("its invitation has been revoked".into()))
        }
        _ => Ok(()),
    }
}

async fn register(
    hub: &Client,
    Candidate { name, key, member, .. }: &Candidate,
    stored: &mut Stored,
) -> Result<(), Error> {
    let (present, terms) = (Present::read(hub).await?, stored.invitation.terms.clone());
    let federation = &*present.identity.federation;
    let account = Account::new(member, federation);
    // A binding's role cannot be changed, and kubectl applies the rest of a manifest all the same.
    if account.is_confined().await? == terms.namespaces.is_empty() {
        return Err(Error::Refused(format!(
            "its account's rights are not those of the invitation; {}, and apply the manifest again",
            AgentObjects::removal(federation)
        )));
    }
    let access = ClusterSpec { agent: Some(Agent { keys: vec![key.clone()] }), ..ClusterSpec::default() };
    let applicant = Applicant { name, member, terms: &terms, access, annotations: json!({}) };
    let mut registration = Registration::plan(hub, &present, applicant).await?;
    let namespaces = registration.cluster.spec.namespaces.clone();
    for namespace in namespaces.iter().flatten() {
        match member.peek(Query::within(ConfigMap.resource(), namespace)).await {
            Err(error) if error.code() == Some(403) => {
                return Err(Error::Refused(format!(
                    "it has no rights in the namespace {namespace}; create that in the member, and apply the manifest again"
                )));
            }
            answer => drop(answer.map_err(Error::Member)?),
        }
    }

    let uid = registration.cluster.spec.cluster_uid.clone();
    let mark_used = |invitation: &mut Invitation| {
        (invitation.used_by, invitation.cluster_uid) = (Some(key.clone()), Some(uid))
    };
    if stored.invitation.used_by.is_none() && !stored.update(hub, mark_used).await? {
        // The member's other agent has the same key, and may have come first.
        *stored = Stored::read(hub, name).await?;
        if stored.invitation.used_by.as_ref() != Some(key) {
            return Err(Error::Refused("its invitation has just been used or replaced".into()));
        }
    }
    AgentObjects::of(federation).attach_to(&account, namespaces.as_deref()).await?;
    // The other hub may still reach the member, and yields only to a later time than its own.
    let since = terms.take_over.then(Timestamp::now);
    account.claim_for(&present.identity.hub_uid, since).await?;
    since.iter().for_each(|since| registration.annotate(TAKEN_OVER_AT, since));
    registration.rename().await?;
    registration.store(&mut Vec::new()).await.map(drop)
}

/// Revokes the token with which the member was dialled, and the rights that its new terms lack.
async fn remove_old_access(
    hub: &Client,
    Candidate { name, member, .. }: &Candidate,
    invitation: &Invitation,
) -> Result<(), Error> {
    let federation = federation_name(hub).await?;
    let account = Account::new(member, &federation);
    if invitation.terms.namespaces.is_empty() {
        account.delete_tokens(&account.tokens().await?).await?;
    } else if let Some(token) = &invitation.old_token {
        account.delete_own(&Secret.resource().key(SYSTEM_NAMESPACE, token)).await?;
    }
    for namespace in &invitation.dropped_namespaces {
        match account.delete_own(&account.keys.binding_in(namespace)).await {
            // The account has no rights there, which is the aim.
            Err(Error::Member(error)) if error.code() == Some(403) => {}
            other => other?,
        }
    }
    let key = credential_key(&secret_ref(name));
    if let Some(secret) = hub.get(&key).await.map_err(Error::Hub)?
        && secret["metadata"]["labels"][JOINED_TO].is_string()
        && clusters(hub).await?.iter().all(|cluster| !cluster.uses_secret(&key.name))
    {
        hub.discard(&key, &secret).await.map_err(Error::Hub)?;
    }
    Ok(())
}
