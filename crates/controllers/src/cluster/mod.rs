//! The cluster controller: `Cluster` objects decide who is in the fleet, and show what is known of each.

mod roster;
mod status;

use federate_api::{Cluster, keys::LEAVING};
use kube::ResourceExt;
pub use roster::Roster;
pub use status::Publisher;

pub const READY: &str = "Ready";
/// The Ready condition's reason once the controller has let go of a member that is being unjoined.
pub const LEFT: &str = "Leaving";

fn is_leaving(cluster: &Cluster) -> bool {
    cluster.annotations().contains_key(LEAVING)
}
