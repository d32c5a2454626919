//! Agents that the hub must not admit.

use serde_json::{Value, json};

use super::{Site, federate};
use crate::support::{
    await_text, decode,
    objects::object,
    pool::disposable,
    process::{Process, fetch},
};

impl Site<'_> {
    /// One of the JSON documents in the agent's Secret.
    fn stored(&self, key: &str) -> Value {
        let secret = format!("secrets/{}", self.agent_name());
        serde_json::from_str(&decode(&self.system.field(&secret, &format!("/data/{key}")))).unwrap()
    }

    /// Starts an agent with a Secret of its own, whose `key` holds this.
    fn start_stranger(&self, key: &str, content: &Value) -> Process {
        let federation = format!("stranger-{}", rand::random::<u32>());
        let data = json!({"stringData": {key: content.to_string()}});
        self.system.apply(&object("v1", "Secret", &format!("federate-{federation}-agent"), data));
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_federate"));
        command.args(["agent", "--federation-name", &federation, "--kubeconfig"]);
        Process::start(command.arg(self.sandbox.kubeconfig(self.name)))
    }

    #[track_caller]
    fn assert_refused(&self, key: &str, content: &Value, why: &str) {
        let stranger = self.start_stranger(key, content);
        await_text(|| stranger.log(), why);
    }
}

fn with(mut value: Value, pointer: &str, new: impl Into<Value>) -> Value {
    *value.pointer_mut(pointer).unwrap() = new.into();
    value
}

#[test]
fn a_wrong_used_or_expired_token_and_a_wrong_key_are_refused_with_the_reason_and_rate_limited() {
    let sandbox = &disposable(1, &[]);
    let site = Site::new(sandbox, "member-1");
    site.invite("--ttl 1s");
    let expired = site.stored("invitation");
    let stored = site.hub.field("configmaps/invitation-member-1", "/data/invitation");
    let stored: Value = serde_json::from_str(stored.as_str().unwrap()).unwrap();
    let expires: jiff::Timestamp = stored["expires"].as_str().unwrap().parse().unwrap();
    crate::support::await_eq(|| jiff::Timestamp::now() > expires, true);
    site.assert_refused("invitation", &expired, "its token expired at");

    site.invite("");
    let invitation = site.stored("invitation");
    site.assert_refused("invitation", &expired, "its token is not that of member-1's latest invitation");
    site.assert_refused(
        "invitation",
        &with(invitation.clone(), "/name", "edge"),
        "is not that of edge's latest",
    );
    let elsewhere = with(invitation.clone(), "/hub/key", format!("sha256:{}", "0".repeat(64)));
    site.assert_refused("invitation", &elsewhere, "the server there does not have the hub's key");
    assert!(site.keys().is_null() && !site.hub.has("clusters/edge"));

    let _agent = site.start_agent();
    site.await_joined();
    let keys = site.keys();
    site.assert_refused("invitation", &invitation, "its token has already been used");
    crate::support::await_eq(|| site.stored("state")["current"].is_object(), true);
    let state = site.stored("state");
    let renamed = with(state.clone(), "/current/name", "edge");
    site.assert_refused("state", &renamed, "its key belongs to the member member-1, and not to edge");
    let unknown = with(state, "/current/key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    site.assert_refused("state", &unknown, "its key is not one of member-1's");

    // Strangers at the member's own address, with its name, do not keep it out.
    let strangers = [(); 6].map(|()| site.start_stranger("state", &unknown));
    await_text(|| strangers.iter().map(Process::log).collect(), "too many attempts from its address");
    let second = site.start_agent();
    assert!(!await_text(|| second.log(), "connected").contains("refuses"));
    assert_eq!(site.keys(), keys);
    let metrics = fetch(sandbox.controller_address(), "/metrics");
    assert!(metrics.contains("\nfederate_tunnel_refusals_total ") && !metrics.contains("refusals_total 0"));
    assert!(!sandbox.controller_log().contains(invitation["token"].as_str().unwrap()));

    federate(sandbox, "invite edge").unwrap();
    assert!(federate(sandbox, "status").unwrap().contains("edge is invited until"));
    assert!(federate(sandbox, "unjoin edge").unwrap_err().contains("`federate revoke edge` withdraws"));
    assert!(federate(sandbox, "revoke edge").unwrap().contains("withdrawn"));
    assert!(federate(sandbox, "revoke edge").unwrap_err().contains("edge is not a member"));

    let undone = site.hub.try_kubectl("delete namespace federate-system --dry-run=server").unwrap_err();
    assert!(undone.contains("this is the hub"), "{undone}");

    site.hub.kubectl("delete cluster member-1");
    assert!(federate(sandbox, "status").unwrap().contains("member-1 has no Cluster"));
    assert!(federate(sandbox, "unjoin member-1").unwrap_err().contains("invite it again and then unjoin"));
    assert!(federate(sandbox, "unjoin member-1 --force").unwrap().contains("ClusterRoleBinding"));
    assert!(!federate(sandbox, "status").unwrap().contains("member-1"));
}
