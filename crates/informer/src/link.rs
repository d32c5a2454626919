//! The connection to a member, and the checks that the cluster behind it is the joined cluster and belongs to this
//! hub.

use federate_api::{Key, agent::STATUS_PATH};
use federate_client::{Client, Request, Verb};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Fault, Reason};

/// A member's client, and the identity that the member must have.
#[derive(Clone)]
pub struct Link {
    /// The client of the member's API server.
    pub client: Client,
    /// The UID that the member's `kube-system` namespace must have.
    pub cluster_uid: String,
    /// The hub claim to check, if any.
    pub claim: Option<HubClaim>,
    /// The client goes through the member's agent.
    pub has_agent: bool,
}

/// The ConfigMap in a member that names the member's hub. If the ConfigMap is missing or may not be read, the member
/// counts as ours.
#[derive(Clone)]
pub struct HubClaim {
    /// The ConfigMap's key.
    pub key: Key,
    /// This hub's cluster UID.
    pub hub_uid: String,
    /// When this hub took the member over. A takeover prevails over another hub's older claim.
    pub since: Option<Timestamp>,
    /// Whether to overwrite another hub's older claim. The overwrite is what stops the other hub.
    pub rewrites: bool,
}

impl HubClaim {
    /// Fails if the member belongs to another hub. Returns the ConfigMap after any overwrite, or null if there is
    /// none.
    pub async fn check(&self, client: &Client) -> Result<Value, Fault> {
        let claim = match client.get(&self.key).await {
            Err(error) if error.code() == Some(403) => None,
            other => other?,
        };
        let claim = claim.unwrap_or_default();
        if self.is_met_by(&claim) {
            return Ok(claim);
        }
        let theirs = claim["data"]["since"].as_str().and_then(|text| text.parse::<Timestamp>().ok());
        if self.since <= theirs {
            return Err(Fault {
                reason: Reason::TakenOver,
                message: "another hub has taken it over; stop this hub, or run `federate join --take-over`"
                    .into(),
            });
        }
        if !self.rewrites {
            return Ok(claim);
        }
        let patch = json!({
            "metadata": {"resourceVersion": claim["metadata"]["resourceVersion"]},
            "data": {"hub": self.hub_uid, "since": self.since},
        });
        // A standby or a paused controller cannot write the claim. The next check tries again.
        Ok(client.call(&self.key, Verb::Merge(&patch)).await.unwrap_or(claim))
    }

    /// Whether this ConfigMap names no other hub.
    pub fn is_met_by(&self, claim: &Value) -> bool {
        claim["data"]["hub"].as_str().is_none_or(|hub| hub == self.hub_uid)
    }
}

impl Link {
    /// Checks the address, the credential, the member's etcd, the member's identity and the hub claim. Returns the
    /// hub claim's UID.
    pub async fn verify(&self, client: &Client) -> Result<Option<String>, Fault> {
        if client.cluster_uid().await? != self.cluster_uid {
            return Err(Fault {
                reason: Reason::IdentityChanged,
                message: "the cluster at this address is not the one that was joined; run `federate join` again to accept it"
                    .into(),
            });
        }
        let Some(claim) = &self.claim else { return Ok(None) };
        Ok(claim.check(client).await?["metadata"]["uid"].as_str().map(str::to_owned))
    }

    /// Like `verify`, but takes a single read if the hub claim still has the UID in `verified`.
    ///
    /// A request through an agent can fail on either side of it, and a timeout does not tell which. So the agent is then
    /// asked for a sign of life, and the API server is blamed only if it gives one.
    pub(crate) async fn probe(
        &self,
        client: &Client,
        verified: Option<String>,
    ) -> Result<Option<String>, Fault> {
        let mut fault = match self.probe_server(client, verified).await {
            Err(fault) if self.has_agent => fault,
            other => return other,
        };
        match fault.reason {
            Reason::Unreachable | Reason::Unhealthy => {
                if let Err(error) = client.send(Request::Path(STATUS_PATH)).await {
                    fault = Fault { reason: Reason::TunnelLost, message: error.to_string() };
                }
            }
            Reason::CredentialRefused | Reason::IdentityChanged => {
                let cause = fault.message.split(';').next().unwrap_or_default();
                fault.message = format!("{cause}; apply what `federate invite` prints there");
            }
            _ => {}
        }
        Err(fault)
    }

    async fn probe_server(&self, client: &Client, verified: Option<String>) -> Result<Option<String>, Fault> {
        if let (Some(claim), Some(uid)) = (&self.claim, &verified) {
            match claim.check(client).await {
                Ok(found) if found["metadata"]["uid"] == *uid => return Ok(verified),
                Err(fault) if fault.reason != Reason::TakenOver => return Err(fault),
                _ => {}
            }
        }
        self.verify(client).await
    }
}
