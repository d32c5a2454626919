//! [Selects](select) clusters, and divides replicas among them. Pure: no I/O, no clock, no randomness.
//!
//! [`plan()`] divides by these rules:
//!
//! 1. Each cluster gets its minimum. If the minimums exceed the total, they are met in order of
//!    weight, heaviest first, until it runs out.
//! 2. The rest is divided by weight, on top of the minimums, by Webster's (Sainte-Laguë) method:
//!    each replica goes to the cluster with the greatest `weight / (2n + 1)`, where `n` is what it
//!    holds above its minimum. A cluster at its maximum, or of weight 0, is passed
//!    over. Replicas that no cluster takes stay unplaced.
//! 3. Without [`Request::rebalance`], running replicas stay where the bounds allow. More are added
//!    by the same rule, and a surplus is removed by its reverse: clusters of weight 0 give theirs
//!    up first, then those furthest above their share.
//!
//! Ties go by a fixed hash of the object's key and the cluster's name, so small workloads spread
//! over the fleet and the order of the clusters does not matter. Time depends on the number of
//! clusters, not of replicas.
//!
//! ```
//! use federate_planner::{Cluster, Preference, Request, plan};
//!
//! let cluster = |name, weight| Cluster {
//!     name,
//!     preference: Preference { weight, ..Preference::EVEN },
//!     current: 0,
//! };
//! let clusters = [cluster("eu", 2), cluster("us", 1)];
//! let shares = plan(&Request { key: "shop/web", replicas: 9, rebalance: false, clusters: &clusters });
//! assert_eq!(shares, [6, 3]);
//! ```

mod plan;
mod request;
mod select;
mod tie;
mod webster;

pub use plan::plan;
pub use request::{Cluster, Preference, Request};
pub use select::{Choice, Eligible, Selection, select};
