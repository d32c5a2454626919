//! The cluster controller: `Cluster` objects decide who is in the fleet, and probes whose replicas are lost.

mod outage;
mod roster;

use federate_api::{Cluster, keys::LEAVING};
use kube::ResourceExt;
pub use outage::{Outage, Pulse};
pub use roster::Roster;

pub const FAILOVER: &str = "Failover";
/// The Failover condition's reason while no replicas move.
pub const FROZEN: &str = "Frozen";
pub const READY: &str = "Ready";
/// The Ready condition's reason once the controller has let go of a member that is being unjoined.
pub const LEFT: &str = "Leaving";

pub fn is_leaving(cluster: &Cluster) -> bool {
    cluster.annotations().contains_key(LEAVING)
}
