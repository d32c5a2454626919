//! What a hub and an agent say to each other. Every message is a request of the hub's, or the answer to one.
//!
//! Agents are upgraded apart from their hub, so fields may be added to these messages, and unknown ones are ignored.

use std::{collections::BTreeSet, time::Duration};

use federate_api::agent::{Endpoint, STATUS_PATH};
use federate_client::{Client, Error, Request};
use http::HeaderName;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// `GET` gives a [`Hello`].
pub(crate) const HELLO_PATH: &str = "/federate.dev/agent/hello";
/// `POST` takes a [`Verdict`].
pub(crate) const VERDICT_PATH: &str = "/federate.dev/agent/verdict";
/// `POST` gives [`Keys`].
pub(crate) const NEW_KEY_PATH: &str = "/federate.dev/agent/new-key";
/// Marks an answer that is the agent's own failure, and not its API server's answer. The body has the cause.
pub(crate) const FAILURE_HEADER: HeaderName = HeaderName::from_static("federate-agent-failure");

/// The most that one of these messages may hold.
pub(crate) const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// Both ends ping after this much silence, which is below any balancer's idle timeout. They give the connection up after
/// as much again.
pub(crate) const PING_PERIOD: Duration = Duration::from_secs(5);
/// For a connection to open, and for each of these messages.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
/// From the first byte to the first verdict. A first join reads much of the hub, and may wait for other joins.
pub(crate) const ADMISSION_TIMEOUT: Duration = Duration::from_secs(120);
/// A controller has a few dozen watches and up to 256 writes under way. The gateway has limits of its own.
pub(crate) const MAX_STREAMS: u32 = 4096;
/// The most that waits for one slow reader. At 100 ms of latency, a stream carries 2.5 MB/s.
pub(crate) const STREAM_WINDOW: u32 = 256 << 10;
/// Room for every stream's whole window, so that streams that nobody reads never hold up another.
pub(crate) const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
/// How long an agent keeps serving a connection that it no longer needs, while its successor opens.
pub const LINGER: Duration = Duration::from_secs(2);

/// What a connection is for.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub(crate) enum Purpose {
    /// Admission, and the [`Verdict`]s that the agent acts on.
    Control,
    /// One controller's own requests.
    Requests,
    /// What one controller's gateway sends for users.
    Streams,
}

/// Who an agent claims to be.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Hello {
    pub name: String,
    pub purpose: Purpose,
    /// What the agent has dialled.
    pub hub: Endpoint,
    /// The invitation's token, until the hub has confirmed it.
    pub token: Option<String>,
    /// The agent waits for [`Verdict::is_confirmed`].
    pub is_tentative: bool,
}

/// The hub's decision about a connection. It is sent again whenever it changes.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Verdict {
    /// Why the agent is not admitted. The hub then closes the connection.
    pub refusal: Option<String>,
    /// The controllers that the agent should connect to.
    pub replicas: BTreeSet<String>,
    /// The agent may forget its earlier hub and key.
    pub is_confirmed: bool,
    /// The hub that takes this one's place, or this hub's new address or key.
    pub successor: Option<Endpoint>,
}

/// What an agent tells of itself.
#[derive(Debug, Deserialize, Serialize)]
pub struct Status {
    /// The fingerprint of the key that a hub has confirmed.
    pub key: Option<String>,
    /// The hub that the agent has stored as its next one.
    pub successor: Option<Successor>,
}

/// An agent's next hub.
#[derive(Debug, Deserialize, Serialize)]
pub struct Successor {
    /// Its address and key.
    pub hub: Endpoint,
    /// Why the agent has not reached it. `None` once it has answered.
    pub failure: Option<String>,
}

/// Fingerprints of an agent's keys. It uses no other until it is asked for a new one again.
#[derive(Debug, Deserialize, Serialize)]
pub struct Keys {
    /// The one in use.
    pub current: String,
    /// The one that replaces it as soon as the hub accepts it.
    pub new: String,
}

/// Asks the agent behind a member's client for its status.
pub async fn status(member: &Client) -> Result<Status, Error> {
    decode(member.send(Request::Path(STATUS_PATH)).await?)
}

/// Has the agent behind a member's client make and store a new key.
pub async fn new_key(member: &Client) -> Result<Keys, Error> {
    decode(member.post(NEW_KEY_PATH).await?)
}

fn decode<T: DeserializeOwned>(answer: serde_json::Value) -> Result<T, Error> {
    serde_json::from_value(answer).map_err(|_| Error::Malformed)
}

/// Reads a body of at most [`MAX_MESSAGE_BYTES`].
pub(crate) async fn read(body: hyper::body::Incoming) -> Option<bytes::Bytes> {
    use http_body_util::{BodyExt, Limited};
    Some(Limited::new(body, MAX_MESSAGE_BYTES).collect().await.ok()?.to_bytes())
}
