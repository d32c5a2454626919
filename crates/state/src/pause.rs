//! The ConfigMap `federate-system/pause`, which holds the federation's pause and the journal of a move.

use federate_api::{
    Key,
    keys::{HUB_ONLY, SYSTEM_NAMESPACE},
};
use federate_client::{Client, Error, Query, Verb, version_of};
use federate_core::{
    kinds::{ConfigMap, Kind},
    model::text,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cache::Cache;

/// The content of the ConfigMap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PauseState {
    /// The ConfigMap's resource version; `None` if the ConfigMap does not exist.
    pub version: Option<u64>,
    /// A user has paused the federation.
    pub paused: bool,
    /// The controller has seen the pause, and its writes have ended.
    pub acknowledged: bool,
    /// A [`Journal`] as JSON. Any journal pauses the federation, even one that cannot be parsed.
    pub journal: Option<String>,
    /// The ID of the last move or restore that wrote to this hub. A controller restarts with empty caches when the ID
    /// changes: watches of different kinds are unordered, and a partly seen federation would be planned wrongly.
    pub arrival: String,
}

/// How far a move has come on one of its two hubs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    /// Identifies the move on both hubs.
    pub id: String,
    /// The step that is under way.
    pub phase: Phase,
    /// The other hub's UID; empty for a restore.
    pub peer: String,
    /// Whether this hub was paused before the move.
    pub was_paused: bool,
    /// On the target: the name of the target's federation before the move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_name: Option<String>,
    /// On the source: the target's tunnel, which agents are to change to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<federate_api::agent::Endpoint>,
}

/// A step of a move between two hubs, the source and the target.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// The source is paused, and the target untouched.
    Waiting,
    /// The source refuses writes and still has every object.
    Copying,
    /// The copied objects are being deleted from the target.
    Aborting,
    /// The target has every object, and the source is being emptied. The move can no longer be aborted.
    Removing,
    /// The source is empty, and refuses writes until it is resumed.
    Moved,
    /// This hub is the target.
    Receiving,
}

impl PauseState {
    /// Where the pause is stored on the hub.
    pub fn key() -> Key {
        ConfigMap.resource().key(SYSTEM_NAMESPACE, "pause")
    }

    /// Reads the ConfigMap. Null reads as not paused.
    pub fn read(object: &Value) -> Self {
        let data = &object["data"];
        Self {
            version: version_of(object).ok(),
            paused: data["paused"] == "true",
            acknowledged: data["acknowledged"] == "true",
            journal: data["move"].as_str().map(str::to_owned),
            arrival: text(&data["arrival"]).to_owned(),
        }
    }

    /// Reads the ConfigMap from the API server.
    pub async fn get(hub: &Client) -> Result<Self, Error> {
        Ok(Self::read(&hub.get(&Self::key()).await?.unwrap_or_default()))
    }

    /// Whether a user or a move has paused the federation.
    pub fn is_paused(&self) -> bool {
        self.paused || self.journal.is_some()
    }

    /// Whether a move is filling or emptying this hub, or has emptied it. Controllers restart after such a move.
    pub fn is_filled_or_emptied_by_move(&self) -> bool {
        matches!(self.phase(), Some(Phase::Receiving | Phase::Removing | Phase::Moved))
    }

    /// The phase of the move; `None` if there is no journal, or if it cannot be parsed.
    pub fn phase(&self) -> Option<Phase> {
        Some(self.parsed_journal()?.phase)
    }

    /// `None` if there is no journal, or if it cannot be parsed.
    pub fn parsed_journal(&self) -> Option<Journal> {
        serde_json::from_str(self.journal.as_deref()?).ok()
    }

    /// An empty cache of the ConfigMap.
    pub fn cache() -> Cache<Self> {
        let Key { namespace, name, resource } = Self::key();
        let query =
            Query { fields: Some(format!("metadata.name={name}")), ..Query::within(resource, &namespace) };
        Cache::new(query, |_, object| Some(Self::read(&object)))
    }

    /// Sets these keys of the ConfigMap's `data`, unless the ConfigMap has changed since it was read. Null removes a
    /// key.
    pub async fn write(&self, hub: &Client, mut data: Value) -> Result<Value, Error> {
        let Some(version) = self.version else {
            data.as_object_mut().into_iter().for_each(|data| data.retain(|_, value| !value.is_null()));
            let object =
                Self::key().object(json!({"metadata": {"labels": {HUB_ONLY: "true"}}, "data": data}));
            return hub.call(&Self::key(), Verb::Create(&object)).await;
        };
        hub.call(
            &Self::key(),
            Verb::Merge(&json!({"metadata": {"resourceVersion": version.to_string()}, "data": data})),
        )
        .await
    }
}
