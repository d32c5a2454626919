//! What an agent's connections have in common.

use std::collections::HashMap;

use federate_client::Client;
use parking_lot::Mutex;

use super::{state::Route, store::Store};
use crate::{
    key::PrivateKey,
    protocol::{Keys, Status, Successor},
};

/// How the last control connection of a route has fared.
#[derive(Clone, PartialEq)]
pub enum Contact {
    Admitted,
    Refused(String),
    Failed(String),
}

pub struct Shared {
    /// The agent's own API server, with no deadline to speak of: the hub ends the requests that it has given up.
    pub member: Client,
    pub store: Store,
    pub contacts: Mutex<HashMap<Route, Contact>>,
}

fn fingerprint_of(key: &str) -> Option<String> {
    Some(PrivateKey::parse(key).ok()?.fingerprint().to_owned())
}

impl Shared {
    /// Stores a route's contact, and logs it if it is news.
    pub fn record(&self, route: &Route, contact: Contact) {
        let is_news = self.contacts.lock().insert(route.clone(), contact.clone()).as_ref() != Some(&contact);
        // A route that has been replaced is open for a moment more, and the hub rightly refuses its key.
        if !is_news || !self.store.state().routes().any(|wanted| wanted == route) {
            return;
        }
        let (hub, member) = (&*route.hub.url, &*route.name);
        match contact {
            Contact::Admitted => tracing::info!(hub, member, "connected"),
            Contact::Refused(why) => tracing::warn!(hub, member, "the hub refuses this agent: {why}"),
            Contact::Failed(why) => tracing::warn!(hub, member, "cannot reach the hub: {why}"),
        }
    }

    pub fn status(&self) -> Status {
        let state = self.store.state();
        let successor = state.successor.map(|route| {
            let failure = match self.contacts.lock().get(&route) {
                Some(Contact::Admitted | Contact::Refused(_)) => None,
                Some(Contact::Failed(why)) => Some(why.clone()),
                None => Some("it has no answer yet".into()),
            };
            Successor { hub: route.hub, failure }
        });
        Status { key: state.current.and_then(|route| fingerprint_of(&route.key)), successor }
    }

    pub async fn new_key(&self) -> Result<Keys, String> {
        let key = PrivateKey::generate().map_err(|error| error.to_string())?;
        let state = self.store.update(|stored| stored.state.propose_key(&key)).await;
        let state = state.map_err(|error| format!("its agent cannot store a new key: {error}"))?;
        let keys = state.current.and_then(|route| fingerprint_of(&route.key)).zip(fingerprint_of(&key));
        keys.map(|(current, new)| Keys { current, new }).ok_or("its agent has not finished joining".into())
    }
}
