//! What the hub stores about members that dial in, and the names that it shares with their agents.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The paths that an agent answers itself, and never passes to its API server.
pub const PATH_PREFIX: &str = "/federate.dev/agent/";
/// An agent answers this whatever the state of its API server.
pub const STATUS_PATH: &str = "/federate.dev/agent/status";
/// The key of the invitation in an agent's Secret.
pub const INVITATION_KEY: &str = "invitation";

/// The name of an agent's Secret and Deployment in its member.
pub fn secret_name(federation: &str) -> String {
    format!("federate-{federation}-agent")
}

/// Set for a member that is reached through its agent.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, JsonSchema)]
pub struct Agent {
    /// The fingerprints of the public keys that may connect as this member: two during a rotation, and none after
    /// `federate revoke`.
    #[serde(default)]
    #[schemars(length(max = 4), inner(regex(pattern = r"^sha256:[0-9a-f]{64}$")))]
    pub keys: Vec<String>,
}

/// A hub's tunnel.
#[derive(Serialize, Deserialize, Clone, Debug, Eq, Hash, PartialEq)]
pub struct Endpoint {
    /// What agents dial.
    pub url: String,
    /// The fingerprint of the key that the hub proves there.
    pub key: String,
}
