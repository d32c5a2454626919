//! The agent. `store` holds its `state`, `redial` keeps each of that state's routes connected, and each `connection`
//! passes the hub's requests to `forward`.

mod connection;
mod forward;
mod redial;
mod shared;
mod state;
mod store;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use federate_api::Key;
use federate_client::Client;
use futures::{StreamExt, stream::FuturesUnordered};
use shared::{Contact, Shared};
pub use state::Invitation;
use state::Route;
use store::{Store, Stored};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{key::PrivateKey, protocol::LINGER};

const RETRY_DELAY: Duration = Duration::from_secs(2);
/// Longer than any caller on the hub waits for an answer to begin.
const FORWARD_DEADLINE: Duration = Duration::from_secs(600);

/// One of a member's agents.
pub struct Agent(Arc<Shared>);

impl Agent {
    /// An agent for the API server behind `member`, with its invitation and keys in that server's `secret`.
    pub fn new(member: &Client, secret: Key) -> Self {
        Self(Arc::new(Shared {
            member: member.with_deadline(FORWARD_DEADLINE),
            store: Store::new(member.clone(), secret),
            contacts: Default::default(),
        }))
    }

    /// Whether a hub admits this agent now.
    pub fn is_connected(&self) -> bool {
        self.0.contacts.lock().values().any(|contact| *contact == Contact::Admitted)
    }

    /// Serves the hub until `stop` completes, and for a few seconds more, so that the requests under way can end.
    pub async fn run(&self, stop: impl Future<Output = ()>) {
        tokio::select! {
            never = self.0.store.follow() => match never {},
            never = self.take_up_invitations() => match never {},
            () = self.follow_routes(stop) => {}
        }
    }

    async fn take_up_invitations(&self) -> Infallible {
        let store = &self.0.store;
        let mut changes = store.stored.subscribe();
        loop {
            let stored = changes.borrow_and_update().clone();
            match stored {
                Some(Stored { invitation: Some(invitation), state }) if !state.has_taken_up(&invitation) => {
                    if let Err(error) = self.take_up().await {
                        tracing::warn!(error, "cannot store a key in {}", store.key);
                        sleep(RETRY_DELAY).await;
                        continue;
                    }
                }
                Some(Stored { invitation: None, state }) if state.routes().next().is_none() => {
                    tracing::warn!("{} has no invitation; apply what `federate invite` prints", store.key);
                }
                _ => {}
            }
            let _ = changes.changed().await;
        }
    }

    async fn take_up(&self) -> Result<(), String> {
        let key = PrivateKey::generate().map_err(|error| error.to_string())?;
        let take_up = |Stored { invitation, state }: &mut Stored| {
            invitation.iter().for_each(|invitation| state.take_up(invitation, &key));
        };
        self.0.store.update(take_up).await.map(drop).map_err(|error| error.to_string())
    }

    async fn follow_routes(&self, stop: impl Future<Output = ()>) {
        let (mut changes, mut stop) = (self.0.store.stored.subscribe(), std::pin::pin!(stop));
        // Dropping a guard tells its route that it is no longer wanted.
        let (mut wanted, mut running) = (HashMap::<Route, _>::new(), FuturesUnordered::new());
        loop {
            let state = self.0.store.state();
            wanted.retain(|route, _| state.routes().any(|kept| kept == route));
            for route in state.routes() {
                wanted.entry(route.clone()).or_insert_with(|| {
                    let unwanted = CancellationToken::new();
                    running.push(self.serve_route(route.clone(), unwanted.clone()));
                    unwanted.drop_guard()
                });
            }
            tokio::select! {
                _ = changes.changed() => {}
                Some(()) = running.next() => {}
                () = &mut stop => break,
            }
        }
        drop(wanted);
        running.count().await;
    }

    async fn serve_route(&self, route: Route, unwanted: CancellationToken) {
        let closing = CancellationToken::new();
        let close = async {
            unwanted.cancelled().await;
            sleep(LINGER).await;
            closing.cancel();
        };
        tokio::join!(redial::keep_connected(self.0.clone(), route, closing.clone()), close);
    }
}
