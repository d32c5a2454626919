//! Which hubs an agent dials, and with which keys. No I/O.
//!
//! An invitation, a new key and a new hub are each tried beside the current route, and replace it only when the hub at
//! their end confirms them. So a change that fails halfway leaves the member connected.

use federate_api::agent::Endpoint;
use serde::{Deserialize, Serialize};

use crate::{key::fingerprint, protocol::Verdict};

/// What `federate invite` puts in the agent's Secret.
#[derive(Clone, Deserialize, Serialize)]
pub struct Invitation {
    /// The member's name.
    pub name: String,
    /// Where to dial.
    pub hub: Endpoint,
    /// Admits one key, once.
    pub token: String,
}

/// One way to reach a hub.
#[derive(Clone, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Route {
    pub name: String,
    pub hub: Endpoint,
    /// The agent's private key, in PEM.
    pub key: String,
}

/// What all of a member's agents share.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// A hash of the last token that was taken up.
    invitation: String,
    pub current: Option<Route>,
    /// With its token.
    invited: Option<(Route, String)>,
    new_key: Option<Route>,
    pub successor: Option<Route>,
}

impl State {
    /// Every route to keep connected.
    pub fn routes(&self) -> impl Iterator<Item = &Route> + Clone {
        let invited = self.invited.as_ref().map(|(route, _)| route);
        [self.current.as_ref(), invited, self.new_key.as_ref(), self.successor.as_ref()].into_iter().flatten()
    }

    pub fn token_for(&self, route: &Route) -> Option<&String> {
        self.invited.as_ref().filter(|(invited, _)| invited == route).map(|(_, token)| token)
    }

    pub fn has_taken_up(&self, invitation: &Invitation) -> bool {
        self.invitation == fingerprint(invitation.token.as_bytes())
    }

    /// Each invitation gets its own key, since it may follow the revocation of the last one.
    pub fn take_up(&mut self, invitation: &Invitation, key: &str) {
        if !self.has_taken_up(invitation) {
            let Invitation { name, hub, token } = invitation.clone();
            self.invitation = fingerprint(token.as_bytes());
            self.invited = Some((Route { name, hub, key: key.into() }, token));
        }
    }

    /// Does nothing before a hub has confirmed the first key.
    pub fn propose_key(&mut self, key: &str) {
        self.new_key = self.current.clone().map(|current| Route { key: key.into(), ..current });
    }

    /// Acts on what the hub at the end of `route` has said.
    pub fn obey(&mut self, route: &Route, verdict: &Verdict) {
        let is_admitted = verdict.refusal.is_none();
        if self.current.as_ref() == Some(route) {
            // A hub that a move has emptied refuses everyone, and forgets its successor when it is reused.
            if is_admitted || verdict.successor.is_some() {
                let hub = verdict.successor.clone().filter(|hub| *hub != route.hub);
                self.successor = hub.map(|hub| Route { hub, ..route.clone() });
            }
        } else if is_admitted && verdict.is_confirmed && self.routes().any(|known| known == route) {
            self.invited.take_if(|(invited, _)| invited == route);
            (self.current, self.new_key, self.successor) = (Some(route.clone()), None, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn hub(name: &str) -> Endpoint {
        Endpoint { url: name.into(), key: name.into() }
    }

    fn invitation(token: &str) -> Invitation {
        Invitation { name: "edge".into(), hub: hub("old"), token: token.into() }
    }

    fn route(to: &str, key: &str) -> Route {
        Route { name: "edge".into(), hub: hub(to), key: key.into() }
    }

    fn verdict(is_admitted: bool, is_confirmed: bool, successor: Option<&str>) -> Verdict {
        let refusal = (!is_admitted).then(String::new);
        Verdict { refusal, is_confirmed, successor: successor.map(hub), ..Verdict::default() }
    }

    fn joined() -> State {
        let mut state = State::default();
        state.take_up(&invitation("t1"), "k1");
        state.obey(&route("old", "k1"), &verdict(true, true, None));
        state
    }

    fn routes(state: &State) -> Vec<String> {
        state.routes().map(|route| format!("{}/{}", route.hub.url, route.key)).collect()
    }

    #[test]
    fn an_invitation_is_taken_up_once_and_replaces_the_old_key_only_when_confirmed() {
        let mut state = joined();
        state.take_up(&invitation("t1"), "k2");
        assert_eq!((routes(&state), state.token_for(&route("old", "k1"))), (vec!["old/k1".into()], None));
        state.take_up(&invitation("t2"), "k2");
        state.obey(&route("old", "k2"), &verdict(false, false, None));
        assert_eq!(routes(&state), ["old/k1", "old/k2"]);
        assert_eq!(state.token_for(&route("old", "k2")).unwrap(), "t2");
        state.obey(&route("old", "k2"), &verdict(true, true, None));
        assert_eq!(routes(&state), ["old/k2"]);
    }

    #[test]
    fn a_move_can_be_aborted_until_the_new_hub_confirms() {
        let (mut state, old, new) = (joined(), route("old", "k1"), route("new", "k1"));
        state.obey(&old, &verdict(true, false, Some("new")));
        state.obey(&new, &verdict(true, false, None));
        assert_eq!(routes(&state), ["old/k1", "new/k1"]);
        state.obey(&old, &verdict(true, false, None));
        state.obey(&new, &verdict(true, true, None));
        assert_eq!(routes(&state), ["old/k1"]);

        state.obey(&old, &verdict(false, false, Some("new")));
        state.obey(&old, &verdict(false, false, None));
        state.obey(&new, &verdict(true, true, None));
        state.obey(&old, &verdict(true, true, Some("third")));
        assert_eq!(routes(&state), ["new/k1"]);
    }

    #[test]
    fn the_stored_state_reads_back() {
        let route = r#"{"name":"edge","hub":{"url":"old","key":"old"},"key":"k1"}"#;
        let text = format!(
            r#"{{"invitation":"i","current":{route},"invited":[{route},"t"],"newKey":{route},"successor":{route}}}"#
        );
        assert_eq!(serde_json::to_string(&serde_json::from_str::<State>(&text).unwrap()).unwrap(), text);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_current_route_changes_only_to_one_that_its_hub_has_just_confirmed(
            steps in prop::collection::vec((0..4u8, 0..4usize, any::<(bool, bool)>(), prop::option::of("old|new")), 0..30),
        ) {
            let mut state = joined();
            for (index, (step, which, (is_admitted, is_confirmed), successor)) in steps.into_iter().enumerate() {
                let (before, fresh) = (state.current.clone(), format!("fresh{index}"));
                let route = state.routes().cycle().nth(which).unwrap().clone();
                match step {
                    0 => state.take_up(&invitation(&fresh), &fresh),
                    1 => state.propose_key(&fresh),
                    _ => state.obey(&route, &verdict(is_admitted, is_confirmed, successor.as_deref())),
                }
                let wanted = if step > 1 && is_admitted && is_confirmed { Some(route) } else { before };
                prop_assert!(state.current == wanted);
            }
        }
    }
}
