//! Keeps an agent's [`State`] in its Secret, beside the invitation. The manifest sets only the invitation, so applying it
//! again leaves the state alone.

use std::convert::Infallible;

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{Key, agent::INVITATION_KEY};
use federate_client::{Client, Error, Query, Verb};
use federate_informer::Change;
use federate_state::cache::Cache;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::state::{Invitation, State};

const STATE_KEY: &str = "state";
/// Another agent's write makes one attempt fail, and agents write rarely.
const MAX_ATTEMPTS: usize = 5;

#[derive(Clone, Default)]
pub struct Stored {
    pub invitation: Option<Invitation>,
    pub state: State,
}

impl Stored {
    fn read(secret: &Value) -> Self {
        fn field<T: DeserializeOwned>(encoded: &Value) -> Option<T> {
            serde_json::from_slice(&BASE64_STANDARD.decode(encoded.as_str()?).ok()?).ok()
        }
        let data = &secret["data"];
        Self { invitation: field(&data[INVITATION_KEY]), state: field(&data[STATE_KEY]).unwrap_or_default() }
    }
}

pub struct Store {
    member: Client,
    pub key: Key,
    cache: Cache<Stored>,
    /// `None` until the Secret has been read, and empty while it is missing.
    pub stored: watch::Sender<Option<Stored>>,
}

impl Store {
    pub fn new(member: Client, key: Key) -> Self {
        let fields = Some(format!("metadata.name={}", key.name));
        let query = Query { fields, ..Query::within(key.resource, &key.namespace) };
        let cache = Cache::new(query, |_, secret| Some(Stored::read(&secret)));
        Self { member, key, cache, stored: watch::Sender::new(None) }
    }

    /// Follows the Secret. While the API server is down, the last state stays.
    pub async fn follow(&self) -> Infallible {
        let on_change = |change: Change<'_, Stored>| match (change, self.cache.error()) {
            (Change::Failed, Some(error)) => tracing::warn!(%error, "cannot read {}", self.key),
            (Change::Failed, None) => {}
            _ => {
                let stored = self.cache.last_known(&self.key).as_deref().cloned();
                self.stored.send_replace(Some(stored.unwrap_or_default()));
            }
        };
        self.cache.run(&self.member, on_change).await
    }

    pub fn state(&self) -> State {
        self.stored.borrow().as_ref().map(|stored| stored.state.clone()).unwrap_or_default()
    }

    /// Changes the newest version of the state, and returns the result.
    pub async fn update(&self, change: impl Fn(&mut Stored)) -> Result<State, Error> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let secret = self.member.call(&self.key, Verb::Get).await?;
            let mut stored = Stored::read(&secret);
            let before = stored.state.clone();
            change(&mut stored);
            if stored.state == before {
                return Ok(before);
            }
            let patch = json!({
                "metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]},
                "data": {STATE_KEY: BASE64_STANDARD.encode(json!(stored.state).to_string())},
            });
            match self.member.call(&self.key, Verb::Merge(&patch)).await {
                Err(error) if error.code() == Some(409) && attempts < MAX_ATTEMPTS => {}
                written => return written.map(|_| stored.state),
            }
        }
    }
}
