//! What the tunnel knows of the hub: members' keys, the other controllers, and a move. It has caches of its own, since
//! agents stay connected while a move restarts the controller.

use std::{collections::BTreeSet, convert::Infallible};

use federate_api::{Cluster, agent::Endpoint, resources::CLUSTER};
use federate_client::{Client, Error, Query};
use federate_informer::Change;
use federate_state::{
    cache::Cache,
    pause::{PauseState, Phase},
};
use serde_json::Value;
use tokio::sync::watch;

use super::replicas::{self, Replica};

pub struct Roster {
    /// The fingerprints in each Cluster that has an agent.
    keys: Cache<Vec<String>>,
    pause: Cache<PauseState>,
    pub replicas: Cache<Replica>,
    /// Signals a change that a verdict may depend on.
    pub changed: watch::Sender<()>,
}

fn keys_in(cluster: Value) -> Option<Vec<String>> {
    Some(serde_json::from_value::<Cluster>(cluster).ok()?.spec.agent?.keys)
}

impl Roster {
    pub fn new() -> Self {
        Self {
            keys: Cache::new(Query::all(CLUSTER), |_, cluster| keys_in(cluster)),
            pause: PauseState::cache(),
            replicas: replicas::cache(),
            changed: watch::Sender::new(()),
        }
    }

    pub async fn run(&self, hub: &Client) -> Infallible {
        // Statuses and renewals change these objects all the time, and every connection would wake for each.
        fn signal<T>(changed: &watch::Sender<()>, is_same: fn(&T, &T) -> bool) -> impl Fn(Change<'_, T>) {
            move |change| match change {
                Change::Object { old: Some(old), new: Some(new), .. } if is_same(old, new) => {}
                _ => changed.send_replace(()),
            }
        }
        tokio::join!(
            self.keys.run(hub, signal(&self.changed, PartialEq::eq)),
            self.pause.run(hub, signal(&self.changed, |old: &PauseState, new| old.journal == new.journal)),
            self.replicas.run(hub, signal(&self.changed, |_, _| true)),
        )
        .0
    }

    /// Waits for the first lists. From then on, what was last seen holds while the hub is down.
    pub async fn loaded(&self) {
        let is_loaded = |_: &()| {
            [self.keys.revision(), self.pause.revision(), self.replicas.revision()].iter().all(|n| *n > 0)
        };
        let _ = self.changed.subscribe().wait_for(is_loaded).await;
    }

    pub fn admits(&self, name: &str, key: &str) -> bool {
        self.keys.last_known(&CLUSTER.key("", name)).is_some_and(|keys| keys.iter().any(|known| known == key))
    }

    /// Why a key is not admitted under this name.
    pub fn explain(&self, name: &str, key: &str) -> String {
        let all = self.keys.all();
        match all.iter().find(|(_, keys)| keys.iter().any(|known| known == key)) {
            Some((owner, _)) => format!("its key belongs to the member {}, and not to {name}", owner.name),
            None if self.pause_state().phase() == Some(Phase::Moved) => {
                "the federation has moved to another hub".into()
            }
            None if self.keys.last_known(&CLUSTER.key("", name)).is_some() => {
                format!(
                    "its key is not one of {name}'s, or was revoked; apply what `federate invite {name}` prints"
                )
            }
            None => format!(
                "this hub has no member {name} with an agent; apply what `federate invite {name}` prints"
            ),
        }
    }

    pub fn replica_ids(&self) -> BTreeSet<String> {
        self.replicas.all().into_iter().map(|(key, _)| key.name.to_string()).collect()
    }

    fn pause_state(&self) -> std::sync::Arc<PauseState> {
        self.pause.last_known(&PauseState::key()).unwrap_or_default()
    }

    /// The tunnel of the hub that the federation is moving to, or has moved to.
    pub fn successor(&self) -> Option<Endpoint> {
        self.pause_state().parsed_journal().filter(|journal| journal.phase != Phase::Aborting)?.tunnel
    }

    /// Whether an agent may rely on this hub alone: it has the member with this key, and no move can still be undone.
    ///
    /// Two caches could show a Cluster of a move without that move's journal, so the hub is asked. The journal is there
    /// before such a Cluster and, after an abort, outlasts it.
    pub async fn confirms(&self, hub: &Client, name: &str, key: &str) -> Result<bool, Error> {
        if self.pause_state().journal.is_some() {
            return Ok(false);
        }
        let uid_if_admitted = async || {
            let cluster = hub.get(&CLUSTER.key("", name)).await?.unwrap_or_default();
            let uid = cluster["metadata"]["uid"].clone();
            Ok::<_, Error>(
                keys_in(cluster).is_some_and(|keys| keys.iter().any(|known| known == key)).then_some(uid),
            )
        };
        let first = uid_if_admitted().await?;
        Ok(first.is_some()
            && PauseState::get(hub).await?.journal.is_none()
            && uid_if_admitted().await? == first)
    }
}
