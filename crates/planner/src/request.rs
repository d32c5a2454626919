//! What the planner is asked.

/// The user's wishes for one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preference {
    /// Its part of the replicas left once all minimums are met, relative to the other clusters.
    pub weight: u32,
    /// What it gets before weights count. If this is above `max`, `max` wins.
    pub min: u32,
    /// The most that it may get, overflow included.
    pub max: Option<u32>,
}

impl Preference {
    /// An equal part, with no bounds.
    pub const EVEN: Self = Self { weight: 1, min: 0, max: None };
    /// No replicas, not even those already running.
    pub const NONE: Self = Self { weight: 0, min: 0, max: Some(0) };
}

/// A cluster that may run replicas.
#[derive(Clone, Copy, Debug)]
pub struct Cluster<'a> {
    /// Unique within the request.
    pub name: &'a str,
    /// The user's wishes for it.
    pub preference: Preference,
    /// The replicas that it has now. Ignored when rebalancing.
    pub current: u32,
    /// The most that it is known to have room for. This beats its minimum.
    pub capacity: Option<u32>,
}

/// One workload to divide.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// Names the workload, such as `namespace/name`. It decides ties, so it must not change.
    pub key: &'a str,
    /// The total over all clusters.
    pub replicas: u32,
    /// Whether running replicas may move to fit the weights.
    pub rebalance: bool,
    /// The candidates, in any order.
    pub clusters: &'a [Cluster<'a>],
}
