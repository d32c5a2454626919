//! Turns a member's health into the durations from which an outage is judged.

use std::time::Duration;

use federate_core::{Settings, outage::ProbeHistory, policy::ClusterInfo};
use federate_informer::{Health, Reason};
use jiff::Timestamp;

/// A member that was offline before this process started has been failing since the time that its Cluster records.
pub fn probe_history(
    health: &Health,
    cluster_info: &ClusterInfo,
    settings: &Settings,
    now: Timestamp,
) -> ProbeHistory {
    let failing = health.failing_since.map(|since| since.elapsed());
    let stored = cluster_info
        .offline_since
        .filter(|_| !health.ready)
        .and_then(|since| now.duration_since(since).try_into().ok());
    let reason = health.fault.as_ref().map(|fault| fault.reason);
    ProbeHistory {
        is_lost: !health.ready
            && matches!(reason, Some(Reason::Unreachable | Reason::Unhealthy | Reason::TunnelLost)),
        min_wait: match health.tunnel_back_at.zip(health.failing_since) {
            _ if reason == Some(Reason::TunnelLost) => settings.tunnel_failover_after,
            // The time without a tunnel says nothing of the API server, which therefore gets its whole time.
            Some((back, since)) => settings.tunnel_failover_after.min(back - since + settings.failover_after),
            None => Duration::ZERO,
        },
        failing,
        began: failing.max(stored.map(|offline: Duration| offline + settings.offline_after)),
        last_outage: health.last_outage.map(|(start, end)| (start.elapsed(), end.elapsed())),
    }
}
