//! `federate rotate` and `federate revoke`, for a member that has an agent.

use federate_api::{Cluster, agent::Agent, check_name, resources::CLUSTER};
use federate_client::{Client, Verb};
use federate_state::install::Identity;
use federate_tunnel::protocol::{self, Keys, LINGER};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::invitation;
use crate::{
    CommandError as Error,
    membership::{connect::connect, registration::Present},
    wait::poll,
};

/// An agent that was refused a moment ago dials again within this time.
const SWITCH_SECONDS: u64 = 30;

/// Replaces a member's keys. With `expected`, it fails if they are any others.
pub async fn set_keys(
    hub: &Client,
    name: &str,
    expected: Option<&[String]>,
    keys: &[String],
) -> Result<(), Error> {
    let test = expected.map(|keys| json!({"op": "test", "path": "/spec/agent/keys", "value": keys}));
    let patch = Value::from_iter(
        test.into_iter().chain([json!({"op": "add", "path": "/spec/agent/keys", "value": keys})]),
    );
    hub.call(&CLUSTER.key("", name), Verb::Patch(&patch)).await.map(drop).map_err(|error| {
        match error.code() {
            Some(422) => {
                Error::Refused(format!("another command has just changed {name}'s keys; run this again"))
            }
            _ => Error::Hub(error),
        }
    })
}

/// Has the agent make a new key, which never leaves the member. The old key is admitted until the agent has changed over.
pub async fn rotate(
    hub: &Client,
    identity: &Identity,
    cluster: &Cluster,
    agent: &Agent,
) -> Result<(), Error> {
    let name = &cluster.name_any();
    let member = connect(Some(hub), identity, cluster, &Value::Null).await.map_err(|why| {
        Error::Refused(format!(
            "{name}'s agent cannot be reached ({why}); fix that, or run `federate invite {name}`"
        ))
    })?;
    let Keys { current, new } = protocol::new_key(&member).await.map_err(Error::Member)?;
    if !agent.keys.contains(&current) {
        return Err(Error::Refused(format!("{name}'s agent has just changed its key; run this again")));
    }
    let both = [current, new.clone()];
    set_keys(hub, name, Some(&agent.keys), &both).await?;
    let has_switched = || async {
        Ok(protocol::status(&member).await.ok().filter(|status| status.key.as_ref() == Some(&new)))
    };
    poll(SWITCH_SECONDS, has_switched).await?.ok_or_else(|| {
        Error::Refused(format!(
            "{name}'s agent has not changed to its new key, so both are admitted; run this again"
        ))
    })?;
    // Removing a key closes its connections at once, with the requests that are on them.
    tokio::time::sleep(LINGER * 2).await;
    set_keys(hub, name, Some(&both), &[new]).await
}

/// What `federate revoke` has taken away.
pub struct Revoked {
    /// An invitation that could still have been used.
    pub invitation: bool,
    /// The keys of the member's agent.
    pub keys: bool,
}

/// Cuts a member's agents off, and withdraws its invitation. The member stays, and its replicas do not fail over.
pub async fn revoke(hub: &Client, name: &str) -> Result<Revoked, Error> {
    check_name(name)?;
    crate::membership::identity_if_no_move(hub).await?;
    let invitation = invitation::discard(hub, name).await?;
    let present = Present::read(hub).await?;
    let keys = match present.named(name).map(|cluster| &cluster.spec.agent) {
        Some(Some(_)) => set_keys(hub, name, None, &[]).await.map(|()| true)?,
        _ if invitation => false,
        Some(None) => {
            return Err(Error::Refused(format!(
                "{name} has no agent and no open invitation; `federate rotate {name}` replaces its token"
            )));
        }
        None => return Err(Error::Refused(format!("{name} is not a member, and has no open invitation"))),
    };
    Ok(Revoked { invitation, keys })
}
