//! An invitation as the hub stores it: a ConfigMap with a hash of the token, and the terms of the join.

use federate_api::{
    Key,
    keys::{HUB_ONLY, SYSTEM_NAMESPACE},
};
use federate_client::{Client, Query, Verb};
use federate_core::{
    kinds::{ConfigMap, Kind},
    model::text,
};
use federate_tunnel::fingerprint;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{CommandError as Error, membership::registration::Terms};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Invitation {
    pub token_hash: String,
    pub expires: Timestamp,
    pub terms: Terms,
    /// The fingerprint of the key that has used the token.
    pub used_by: Option<String>,
    /// The cluster that has last used an invitation of this name. It tells what a deleted Cluster has left behind.
    #[serde(rename = "clusterUID")]
    pub cluster_uid: Option<String>,
    /// The join is finished, so not even that key can use the token again.
    pub is_done: bool,
    /// Namespaces that the member was confined to, and no longer is.
    pub dropped_namespaces: Vec<String>,
    /// The member's Secret with the token that the hub has dialled it with.
    pub old_token: Option<String>,
}

impl Invitation {
    /// Why this key cannot join with this token now. It tells nothing of the invitation to one who lacks the token.
    pub fn refusal(&self, name: &str, token: &str, key: &str, now: Timestamp) -> Option<String> {
        let why = match &self.used_by {
            _ if !self.is_for(token) => format!("its token is not that of {name}'s latest invitation"),
            Some(user) if user != key || self.is_done => "its token has already been used".into(),
            _ if now >= self.expires => format!("its token expired at {:.0}", self.expires),
            _ => return None,
        };
        Some(format!("{why}; run `federate invite {name}` again, and apply what it prints"))
    }

    /// Whether its token can still be used.
    pub fn is_open(&self) -> bool {
        !self.is_done && Timestamp::now() < self.expires
    }

    fn parse(object: &Value) -> Self {
        serde_json::from_str(text(&object["data"]["invitation"])).unwrap_or_default()
    }

    pub fn is_for(&self, token: &str) -> bool {
        self.token_hash == fingerprint(token.as_bytes())
    }
}

const PREFIX: &str = "invitation-";

fn key(name: &str) -> Key {
    ConfigMap.resource().key(SYSTEM_NAMESPACE, &format!("{PREFIX}{name}"))
}

/// An invitation, and the ConfigMap that it was read from.
pub struct Stored {
    pub invitation: Invitation,
    object: Value,
    key: Key,
}

impl Stored {
    /// One that is missing or damaged accepts no token.
    pub async fn read(hub: &Client, name: &str) -> Result<Self, Error> {
        let object = hub.get(&key(name)).await.map_err(Error::Hub)?.unwrap_or_default();
        Ok(Self { invitation: Invitation::parse(&object), object, key: key(name) })
    }

    /// Stores a change. Returns false if the invitation has been changed or deleted since it was read.
    pub async fn update(
        &mut self,
        hub: &Client,
        change: impl FnOnce(&mut Invitation),
    ) -> Result<bool, Error> {
        change(&mut self.invitation);
        let patch = json!({
            "metadata": {"resourceVersion": self.object["metadata"]["resourceVersion"]},
            "data": {"invitation": json!(self.invitation).to_string()},
        });
        match hub.call(&self.key, Verb::Merge(&patch)).await {
            Err(error) if matches!(error.code(), Some(404 | 409)) => return Ok(false),
            written => self.object = written.map_err(Error::Hub)?,
        }
        Ok(true)
    }
}

/// Replaces any earlier invitation of that name.
pub async fn store(hub: &Client, name: &str, invitation: &Invitation) -> Result<(), Error> {
    let content = json!({"metadata": {"labels": {HUB_ONLY: "true"}}, "data": {"invitation": json!(invitation).to_string()}});
    hub.call(&key(name), Verb::Apply(&key(name).object(content))).await.map(drop).map_err(Error::Hub)
}

/// Deletes a member's invitation. Returns whether its token could still have been used.
pub async fn discard(hub: &Client, name: &str) -> Result<bool, Error> {
    let Stored { invitation, object, key } = Stored::read(hub, name).await?;
    if !object.is_null() {
        hub.discard(&key, &object).await.map_err(Error::Hub)?;
    }
    Ok(invitation.is_open())
}

/// Every stored invitation, by its member's name.
pub async fn list(hub: &Client) -> Result<Vec<(String, Invitation)>, federate_client::Error> {
    let objects = hub.list(&Query::within(ConfigMap.resource(), SYSTEM_NAMESPACE)).await?;
    let read = |object: &Value| {
        let name = text(&object["metadata"]["name"]).strip_prefix(PREFIX)?;
        Some((name.to_owned(), Invitation::parse(object)))
    };
    Ok(objects.iter().filter_map(read).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_admits_one_key_until_its_join_is_done_or_it_expires() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let open = Invitation { token_hash: fingerprint(b"t"), expires: at(100), ..Invitation::default() };
        let used = Invitation { used_by: Some("k".into()), ..open.clone() };
        let done = Invitation { is_done: true, ..used.clone() };
        for (invitation, token, key, now, wanted) in [
            (&open, "t", "k", 99, None),
            (&used, "t", "k", 99, None),
            (&open, "t", "k", 100, Some("its token expired at 1970-01-01T00:01:40Z")),
            (&used, "t", "other", 99, Some("its token has already been used")),
            (&done, "t", "k", 99, Some("its token has already been used")),
            (&done, "wrong", "k", 100, Some("its token is not that of edge's latest invitation")),
            (&Invitation::default(), "", "k", -1, Some("its token is not that of edge's latest invitation")),
        ] {
            let refusal = invitation.refusal("edge", token, key, at(now));
            assert_eq!(refusal.as_deref().and_then(|why| why.split(';').next()), wanted);
        }
    }
}
