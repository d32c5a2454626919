//! The controller's settings.

use std::time::Duration;

use federate_api::DefaultPlacement;
use serde::{Deserialize, Serialize};

/// The controller's flags.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// For objects whose Namespace does not say.
    pub default_placement: DefaultPlacement,
    /// What a DELETE with no options does to the copies. `None` leaves that to the choice stored on the hub.
    pub default_deletion: Option<DefaultDeletion>,
    /// A ready member stays ready until its probes have failed for this long.
    pub offline_after: Duration,
    /// From a member's first failed probe until its replicas are replaced.
    pub failover_after: Duration,
    /// The same for a member whose agents do not answer. The longer of the two counts.
    pub tunnel_failover_after: Duration,
    /// How long a member must be back before `rebalance` returns its share.
    pub failback_after: Duration,
    /// How long a pod may be unschedulable before its replica moves.
    pub unschedulable_after: Duration,
    /// The most copies that one edit may remove without approval.
    pub max_removals: usize,
    /// The most requests for copies that are under way to one member.
    pub member_concurrency: usize,
    /// The controller was given `--federation-name` and starts only on a hub of that name, so no move may rename the hub.
    pub is_named_by_flag: bool,
    /// The timers that have no flag.
    pub timers: Timers,
}

/// Timers that only tests change, so that they need not wait the defaults out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timers {
    /// The duration of the leader's Lease.
    pub lease: Duration,
    /// How long each watch lasts, if not the client's default.
    pub watch: Option<Duration>,
    /// How often each member's cloud is observed.
    pub cloud: Duration,
    /// How often the objects installed on the hub are checked, and so how soon a deleted one is restored.
    pub maintenance: Duration,
}

impl Timers {
    /// What every controller outside a test runs with.
    pub const DEFAULT: Self = Self {
        lease: Duration::from_secs(15),
        watch: None,
        cloud: Duration::from_secs(10),
        maintenance: Duration::from_secs(10),
    };
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_placement: DefaultPlacement::Auto,
            default_deletion: None,
            offline_after: Duration::from_secs(15),
            failover_after: Duration::from_secs(30),
            tunnel_failover_after: Duration::from_secs(300),
            failback_after: Duration::from_secs(60),
            unschedulable_after: Duration::from_secs(60),
            max_removals: 20,
            member_concurrency: 16,
            is_named_by_flag: false,
            timers: Timers::DEFAULT,
        }
    }
}

/// What a DELETE with no options does to the copies. kubectl and Helm always say which they want.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DefaultDeletion {
    /// The copies stay, and are released.
    Orphan,
    /// The copies are deleted.
    Cascade,
}
