//! A member's health, as its probes show it, and its topology.

use std::time::Duration;

use federate_client::{Client, Error, Request};
use tokio::time::Instant;

use crate::nodes::{self, Location};

/// How long a member's probes may fail.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// A ready member stays ready until its probes have failed for this long.
    pub offline_after: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { offline_after: Duration::from_secs(15) }
    }
}

impl Timing {
    pub(crate) fn probe_period(&self) -> Duration {
        (self.offline_after / 5).min(Duration::from_secs(3))
    }

    /// Short enough that no single lost probe takes a member offline.
    pub(crate) fn probe_deadline(&self) -> Duration {
        self.offline_after / 2
    }
}

/// Why a member cannot be used. These are the reasons of a Cluster's Ready condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Reason {
    /// The API server does not answer.
    Unreachable,
    /// No agent of the member answers. Its API server and its pods may well run.
    TunnelLost,
    /// The API server answers with errors.
    Unhealthy,
    /// The API server answers 429. The server is alive, so a ready member stays ready.
    Throttling,
    /// The member refuses our credential, or its certificate does not verify.
    CredentialRefused,
    /// The stored credential is missing, malformed or unsafe.
    CredentialInvalid,
    /// The cluster at the member's address is not the cluster that was joined.
    IdentityChanged,
    /// The member's hub claim names another hub.
    TakenOver,
    /// The cluster is the hub itself, or another member under a second name.
    Duplicate,
}

impl Reason {
    /// The reason as the Ready condition stores it. `Deserialize` reads the same names back.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unreachable => "Unreachable",
            Self::TunnelLost => "TunnelLost",
            Self::Unhealthy => "Unhealthy",
            Self::Throttling => "Throttling",
            Self::CredentialRefused => "CredentialRefused",
            Self::CredentialInvalid => "CredentialInvalid",
            Self::IdentityChanged => "IdentityChanged",
            Self::TakenOver => "TakenOver",
            Self::Duplicate => "Duplicate",
        }
    }
}

/// A [`Reason`] with its details.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The kind of fault.
    pub reason: Reason,
    /// One sentence for the operator.
    pub message: String,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let reason = match (&error, error.code()) {
            (_, Some(401 | 403)) => Reason::CredentialRefused,
            (_, Some(429)) => Reason::Throttling,
            (Error::Certificate(_), _) => Reason::CredentialRefused,
            (Error::Unreachable(_) | Error::Timeout(_) | Error::NotSent(_), _) => Reason::Unreachable,
            _ => Reason::Unhealthy,
        };
        let message = match reason {
            Reason::CredentialRefused => {
                format!("{error}; run `federate join` again, or `federate rotate` with --cluster-kubeconfig")
            }
            _ => error.to_string(),
        };
        Self { reason, message }
    }
}

/// A member's version, region and zones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// The Kubernetes version.
    pub version: Option<String>,
    /// The nodes' zones, sorted.
    pub zones: Vec<String>,
    /// The region with the most nodes.
    pub region: Option<String>,
}

impl Topology {
    /// Reads a cluster's version and, if `from_nodes` is set, its region and zones.
    pub async fn read(client: &Client, from_nodes: bool) -> Result<Self, Error> {
        let location = if from_nodes { nodes::read_location(client).await? } else { Location::default() };
        Self::read_version(client, location).await
    }

    /// Reads a cluster's version, and combines it with a location that is already known.
    pub(crate) async fn read_version(client: &Client, location: Location) -> Result<Self, Error> {
        let version = client.send(Request::Path("/version")).await?;
        Ok(Self {
            version: version["gitVersion"].as_str().map(|text| text.chars().take(63).collect()),
            zones: location.zones,
            region: location.region,
        })
    }
}

/// What probes have shown. The default is a member of which nothing is known yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// False for a member that is offline, or has never answered.
    pub ready: bool,
    /// What is wrong, from the first failed probe on.
    pub fault: Option<Fault>,
    /// When the first probe of the present run of failures was sent.
    pub failing_since: Option<Instant>,
    /// When a probe last got through to an agent after the tunnel had been lost, in the present run of failures.
    pub tunnel_back_at: Option<Instant>,
    /// When the probes of the last outage began to fail, and when that outage ended.
    pub last_outage: Option<(Instant, Instant)>,
    /// The last topology that could be read.
    pub topology: Topology,
}

impl Health {
    /// Whether another hub manages the member. The member's workloads may well be healthy.
    pub fn is_taken_over(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.reason == Reason::TakenOver)
    }

    pub(crate) fn record_success(&mut self) {
        if let Some(since) = self.failing_since.filter(|_| !self.ready) {
            self.last_outage = Some((since, Instant::now()));
        }
        (self.ready, self.fault, self.failing_since, self.tunnel_back_at) = (true, None, None, None);
    }

    /// Keeps the old region and zones if the new ones are empty. A cluster that has scaled to no nodes has not moved,
    /// and policies must not deselect it.
    pub(crate) fn set_topology(&mut self, Topology { version, zones, region }: Topology) {
        self.topology.version = version;
        if !zones.is_empty() || region.is_some() {
            (self.topology.zones, self.topology.region) = (zones, region);
        }
    }

    pub(crate) fn record_failure(&mut self, fault: Fault, sent: Instant, timing: Timing) {
        if fault.reason == Reason::Throttling && self.ready {
            return self.record_success();
        }
        let since = *self.failing_since.get_or_insert(sent);
        let is_transient = matches!(
            fault.reason,
            Reason::Unreachable | Reason::TunnelLost | Reason::Unhealthy | Reason::CredentialRefused
        );
        self.ready &= is_transient && since.elapsed() < timing.offline_after;
        let was_tunnel_lost = self.fault.as_ref().is_some_and(|known| known.reason == Reason::TunnelLost);
        if was_tunnel_lost && fault.reason != Reason::TunnelLost {
            self.tunnel_back_at = Some(sent);
        }
        // The message varies during one outage, and each new message would be a write to the hub.
        if !is_transient || self.fault.as_ref().is_none_or(|known| known.reason != fault.reason) {
            self.fault = Some(fault);
        }
    }
}

#[cfg(test)]
mod tests {
    use federate_client::WriteBlocked;

    use super::*;

    #[test]
    fn a_stored_reason_reads_back() {
        use Reason::*;
        for reason in [
            Unreachable,
            TunnelLost,
            Unhealthy,
            Throttling,
            CredentialRefused,
            CredentialInvalid,
            IdentityChanged,
            TakenOver,
            Duplicate,
        ] {
            assert_eq!(serde_json::from_value::<Reason>(reason.as_str().into()).unwrap(), reason);
        }
    }

    #[test]
    fn a_faults_reason_follows_the_errors_variant_and_not_its_text() {
        let text = || "no route to certificates.example".to_owned();
        for (error, reason) in [
            (Error::Certificate(text()), Reason::CredentialRefused),
            (Error::Unreachable(text()), Reason::Unreachable),
            (Error::NotSent(WriteBlocked::Throttled), Reason::Unreachable),
            (Error::Malformed, Reason::Unhealthy),
        ] {
            assert_eq!(Fault::from(error).reason, reason);
        }
    }
}
