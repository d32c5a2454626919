//! The only reader of members' nodes. It keeps a small summary of each node, and no Node.
//!
//! Nodes are polled and not watched, because they are large and change far more often than the summary does. The
//! summary has three parts, and each poll makes the cheapest lists that cover the parts that are due:
//!
//! | Part | Needs | Is read | Every |
//! |---|---|---|---|
//! | The [`Inventory`], and the location in [`Topology`](crate::Topology) | Every node | Always | 30 s, and less often in a large fleet or member |
//! | [`Providers`] | The first 20 nodes | While subscribed to | 10 s, plus 10 s per 100 members |
//! | [`Network`] | Every node | While subscribed to | 30 s |

mod inventory;
mod summary;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use federate_api::{Inventory, Resource};
use federate_client::{Client, Error, Query, Request};
pub(crate) use inventory::intern;
use parking_lot::Mutex;
pub(crate) use summary::Location;
pub use summary::{Network, Providers};
use summary::{SAMPLE_SIZE, Summary};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};

/// Every period is a multiple of this one, so that parts fall due together and can share a list.
const TICK: Duration = Duration::from_secs(10);
/// Zones and networks change rarely, and listing every node of a large cluster is costly.
const TICKS_PER_FULL_LIST: usize = 3;
/// Providers are read one tick less often for each this many members, which bounds the reads in the whole fleet.
const MEMBERS_PER_TICK: usize = 100;
/// The period of the whole list grows by itself for each this many nodes.
const NODES_PER_PERIOD: usize = 1000;

/// The result of a part's latest read. `None` before the first read, and while the member is not ready.
pub type Latest<T> = Option<Result<Arc<T>, Error>>;

/// Keeps a part of the summary up to date until dropped. Its sender lives as long as the [`Member`](crate::Member).
pub type Subscription<T> = watch::Receiver<Latest<T>>;

/// A selection of the summary's parts.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Parts {
    pub location: bool,
    pub providers: bool,
    pub network: bool,
}

/// Holds the summary of one member's nodes.
#[derive(Default)]
pub struct NodeReader {
    providers: watch::Sender<Latest<Providers>>,
    network: watch::Sender<Latest<Network>>,
    subscribed: Notify,
    /// `None` until the first whole list has ended, and then what the last one that succeeded has shown.
    inventory: Mutex<Option<Option<Arc<Inventory>>>>,
    first_awaited: OnceLock<Instant>,
}

impl NodeReader {
    /// The nodes as last seen; `None` if they have never been read.
    pub fn inventory(&self) -> Option<Arc<Inventory>> {
        self.inventory.lock().clone().flatten()
    }

    /// Whether the first whole list has yet to end.
    pub fn is_unread(&self) -> bool {
        self.inventory.lock().is_none()
    }

    /// Whether the first whole list has yet to end, and has been awaited for less than `grace`.
    pub(crate) fn is_loading(&self, grace: Duration) -> bool {
        self.is_unread() && self.first_awaited.get_or_init(Instant::now).elapsed() < grace
    }

    /// Lists every node, and updates the inventory. An inventory that has not changed keeps its allocation.
    async fn read_whole(&self, client: &Client) -> Result<Summary, Error> {
        let (mut summary, mut nodes) = (Summary::default(), inventory::Builder::default());
        let add = |node: serde_json::Value| {
            summary.add(&node);
            nodes.add(&node);
        };
        let listed = client.visit(&Query::all(&Resource::NODE), add).await;
        let (new, mut stored) = (nodes.finish(), self.inventory.lock());
        let stored = stored.get_or_insert_default();
        if listed.is_ok() && stored.as_deref() != Some(&new) {
            *stored = Some(Arc::new(new));
        }
        listed.map(|_| summary)
    }

    /// Subscribes to what the nodes show of the cloud provider. The subscription is notified when the result differs
    /// from the previous one.
    pub fn providers(&self) -> Subscription<Providers> {
        self.subscribe(&self.providers)
    }

    /// Subscribes to the pod network. The subscription is notified after every read, whatever the result.
    pub fn network(&self) -> Subscription<Network> {
        self.subscribe(&self.network)
    }

    fn subscribe<T>(&self, part: &watch::Sender<Latest<T>>) -> Subscription<T> {
        clear_if_unused(part);
        let subscription = part.subscribe();
        self.subscribed.notify_one();
        subscription
    }

    /// Starts the schedule for one period in which the member is ready.
    pub(crate) fn schedule(&self) -> Schedule<'_> {
        Schedule { reader: self, ticks: 0, next_tick: Some(Instant::now()) }
    }

    /// Reads these parts. Returns the location, or `None` if that was not asked for or could not be read.
    pub(crate) async fn read(&self, client: &Client, parts: Parts) -> Option<Location> {
        if parts.network || parts.location {
            let summary = self.read_whole(client).await;
            if parts.network {
                self.network.send_replace(Some(
                    summary.as_ref().map(|all| Arc::new(all.network())).map_err(Error::clone),
                ));
            }
            // The cheaper lists below may succeed where this one failed, as in a very large member.
            if let Ok(summary) = summary {
                if parts.providers {
                    self.set_providers(Ok(summary.providers()));
                }
                return parts.location.then(|| summary.location());
            }
        }
        if parts.providers {
            let sample = read_sample(client).await;
            self.set_providers(
                sample.as_ref().map(|sample| sample.summary.providers()).map_err(Error::clone),
            );
            if let Ok(Sample { summary, is_complete: true }) = sample {
                return parts.location.then(|| summary.location());
            }
        }
        if parts.location { read_location(client).await.ok() } else { None }
    }

    fn set_providers(&self, result: Result<Providers, Error>) {
        self.providers.send_if_modified(|latest| {
            let is_same = match (&*latest, &result) {
                (Some(Ok(old)), Ok(new)) => **old == *new,
                (Some(Err(old)), Err(new)) => old.code() == new.code(),
                _ => false,
            };
            *latest = Some(result.map(Arc::new));
            !is_same
        });
    }
}

/// A part without subscribers is not refreshed, so a later subscriber must not see it.
fn clear_if_unused<T>(part: &watch::Sender<Latest<T>>) {
    if part.is_closed() {
        part.send_replace(None);
    }
}

/// Whether a part has a subscriber, and either its period is over or it has no result yet.
fn is_due<T>(part: &watch::Sender<Latest<T>>, is_period_over: bool) -> bool {
    clear_if_unused(part);
    !part.is_closed() && (is_period_over || part.borrow().is_none())
}

/// Tells when each part is due. Dropping the schedule clears the summary, which would otherwise go stale.
pub(crate) struct Schedule<'a> {
    reader: &'a NodeReader,
    ticks: usize,
    /// `None` during a tick's reads. The next tick counts from their end, so a slow member is not read nonstop.
    next_tick: Option<Instant>,
}

impl Schedule<'_> {
    /// Waits until some part is due: at a tick, or at once for a part's first subscriber.
    pub async fn next(&mut self, members: usize, location_multiplier: u32) -> Parts {
        loop {
            let next_tick = *self.next_tick.get_or_insert_with(|| Instant::now() + TICK);
            let _ = timeout_at(next_tick, self.reader.subscribed.notified()).await;
            let is_tick = next_tick <= Instant::now();
            let every = |ticks: usize| is_tick && self.ticks.is_multiple_of(ticks);
            let nodes = self.reader.inventory().map_or(0, |own| own.nodes.len());
            let periods = (1 + nodes / NODES_PER_PERIOD).max(location_multiplier as usize);
            let due = Parts {
                location: every(TICKS_PER_FULL_LIST * periods),
                providers: is_due(&self.reader.providers, every(1 + members / MEMBERS_PER_TICK)),
                network: is_due(&self.reader.network, every(TICKS_PER_FULL_LIST)),
            };
            if is_tick {
                (self.ticks, self.next_tick) = (self.ticks + 1, None);
            }
            if due != Parts::default() {
                return due;
            }
        }
    }
}

impl Drop for Schedule<'_> {
    fn drop(&mut self) {
        self.reader.providers.send_replace(None);
        self.reader.network.send_replace(None);
    }
}

/// Reads a cluster's location once, from its nodes' metadata.
pub(crate) async fn read_location(client: &Client) -> Result<Location, Error> {
    let mut summary = Summary::default();
    client.visit(&Query::all(&Resource::NODE).metadata(), |node| summary.add(&node)).await?;
    Ok(summary.location())
}

/// The first page of a member's nodes.
struct Sample {
    summary: Summary,
    /// The page holds every node.
    is_complete: bool,
}

async fn read_sample(client: &Client) -> Result<Sample, Error> {
    let query = Query::all(&Resource::NODE);
    let page = client.send(Request::List { query: &query, limit: SAMPLE_SIZE, resume: None }).await?;
    let (nodes, mut summary) = (page["items"].as_array(), Summary::default());
    nodes.into_iter().flatten().for_each(|node| summary.add(node));
    let is_last_page = page["metadata"]["continue"].as_str().is_none_or(str::is_empty);
    Ok(Sample { summary, is_complete: nodes.is_some() && is_last_page })
}
