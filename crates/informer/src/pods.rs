//! Sums up what a member's pods request of its nodes.
//!
//! Pods are watched only while scheduling asks for that. For the totals in a Cluster's status they are listed now and
//! then, and no pod is kept.

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use federate_api::{Amounts, Inventory, PODS, PodOwner, Resource, UNIT, Usage};
use federate_client::{Client, Error, Query};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{
    Store, Watch,
    lazy_watch::{Demand, WatchDemand},
    nodes::intern,
};

const POD: &Resource = &Resource::new("", "v1", "Pod", "pods");
/// The pods that hold room on a node.
const BOUND: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
/// The shortest time between two sums of a member's free resources.
const TOTALS_PERIOD: Duration = Duration::from_secs(30);
/// A member with many pods is listed less often, so that each costs it this much rest.
const REST_PER_POD: Duration = Duration::from_millis(20);

/// What is kept of one pod.
struct Bound {
    node: Arc<str>,
    requests: Arc<Amounts>,
    owner: PodOwner,
}

/// The names and requests that pods share.
#[derive(Default)]
struct Shared {
    nodes: HashSet<Arc<str>>,
    requests: HashSet<Arc<Amounts>>,
}

impl Shared {
    fn read(&mut self, pod: &Value) -> Option<Bound> {
        fn shared<T: Eq + std::hash::Hash + ?Sized>(known: &mut HashSet<Arc<T>>, value: Arc<T>) -> Arc<T> {
            // What no pod has any more goes before the set grows.
            if known.len() == known.capacity() {
                known.retain(|value| Arc::strong_count(value) > 1);
                known.reserve(known.len());
            }
            intern(known, value)
        }
        Some(Bound {
            node: shared(&mut self.nodes, pod["spec"]["nodeName"].as_str()?.into()),
            requests: shared(&mut self.requests, Amounts::taken_by_pod(&pod["spec"]).into()),
            owner: owner(&pod["metadata"]),
        })
    }
}

/// A Deployment's ReplicaSet is named after the Deployment and the hash in its pods' labels.
fn owner(metadata: &Value) -> PodOwner {
    let text = |value| Value::as_str(value).unwrap_or_default();
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    let controller = owners.find(|owner| owner["controller"] == true);
    let (kind, name) =
        controller.map_or(("Pod", text(&metadata["name"])), |own| (text(&own["kind"]), text(&own["name"])));
    let hash = metadata["labels"]["pod-template-hash"].as_str().filter(|_| kind == "ReplicaSet");
    match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(deployment) => PodOwner::new("Deployment", text(&metadata["namespace"]), deployment),
        None => PodOwner::new(kind, text(&metadata["namespace"]), name),
    }
}

impl Bound {
    fn add_to(&self, usage: &mut Usage) {
        usage.by_node.entry(self.node.clone()).or_default().add(&self.requests, 1);
        *usage.by_owner.entry(self.owner).or_default() += 1;
    }

    fn take_from(&self, usage: &mut Usage) {
        let on_node = usage.by_node.entry(self.node.clone()).or_default();
        on_node.subtract(&self.requests, 1);
        if on_node.get(PODS) == 0 {
            usage.by_node.remove(&self.node);
        }
        let siblings = usage.by_owner.remove(&self.owner).filter(|pods| *pods > 1);
        usage.by_owner.extend(siblings.map(|pods| (self.owner, pods - 1)));
    }
}

/// A running watch. It keeps the sums up to date with each event.
struct Watched {
    store: Store<Bound>,
    usage: Arc<Mutex<Usage>>,
    since: Instant,
}

impl Watched {
    fn new() -> Self {
        let usage = Arc::new(Mutex::new(Usage::default()));
        let sums = usage.clone();
        let store = Store::new(POD).with_indexer(move |_, old: Option<&Bound>, new| {
            let mut usage = sums.lock();
            old.into_iter().for_each(|pod| pod.take_from(&mut usage));
            new.into_iter().for_each(|pod| pod.add_to(&mut usage));
        });
        Self { store, usage, since: Instant::now() }
    }
}

/// The sums over the nodes of a member that take pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// What the nodes offer.
    pub allocatable: Amounts,
    /// What their pods leave of it.
    pub free: Amounts,
}

/// Reads one member's pods, as far as anyone has asked for that.
pub struct PodReader {
    demand: Arc<WatchDemand>,
    watched: Mutex<Option<Arc<Watched>>>,
    wants_totals: AtomicBool,
    totals_wanted: Notify,
    totals: Mutex<Option<Arc<Totals>>>,
}

fn query() -> Query {
    Query { fields: Some(BOUND.into()), ..Query::all(POD) }
}

impl PodReader {
    pub(crate) fn new() -> Self {
        Self {
            demand: WatchDemand::new(Demand::Unwanted),
            watched: Mutex::default(),
            wants_totals: AtomicBool::new(false),
            totals_wanted: Notify::new(),
            totals: Mutex::default(),
        }
    }

    /// Starts or stops the watch.
    pub fn set_watched(&self, is_wanted: bool) {
        self.demand.set(if is_wanted { Demand::Wanted } else { Demand::Unwanted });
    }

    /// Whether the watch is wanted, and its first list has been under way for less than `grace`.
    pub(crate) fn is_loading(&self, grace: Duration) -> bool {
        let is_awaited = |watched: &Arc<Watched>| {
            watched.store.revision() == 0 && watched.store.is_loading() && watched.since.elapsed() < grace
        };
        self.demand.is(Demand::Wanted) && self.watched.lock().as_ref().is_none_or(is_awaited)
    }

    /// Reads the sums as the watch last saw them. `None` unless pods are watched, and have been listed.
    pub fn with_usage<R>(&self, read: impl FnOnce(&Usage) -> R) -> Option<R> {
        let watched = self.watched.lock().clone().filter(|watched| watched.store.revision() > 0)?;
        Some(read(&watched.usage.lock()))
    }

    /// The latest totals. The first call starts their polling.
    pub fn totals(&self) -> Option<Arc<Totals>> {
        if !self.wants_totals.swap(true, Ordering::SeqCst) {
            self.totals_wanted.notify_one();
        }
        self.totals.lock().clone()
    }

    /// Watches whenever that is wanted. `verify_server` runs before every list.
    pub(crate) async fn watch<A: Future<Output = Result<(), Error>>>(
        &self,
        client: &Client,
        verify_server: impl Fn() -> A,
    ) -> Infallible {
        struct ClearOnDrop<'a>(&'a Mutex<Option<Arc<Watched>>>);
        impl Drop for ClearOnDrop<'_> {
            fn drop(&mut self) {
                *self.0.lock() = None;
            }
        }
        loop {
            self.demand.until(Demand::Wanted).await;
            let (watched, shared) = (Arc::new(Watched::new()), Mutex::new(Shared::default()));
            *self.watched.lock() = Some(watched.clone());
            let _cleared = ClearOnDrop(&self.watched);
            let watch = Watch::of(query(), move |_, pod| shared.lock().read(&pod));
            // Boxed, so that a member whose pods are not watched holds no memory for the future.
            tokio::select! {
                biased;
                () = self.demand.until(Demand::Unwanted) => {}
                never = Box::pin(watch.run(client, &watched.store, &verify_server, |_| {})) => match never {},
            }
        }
    }

    /// Keeps the totals up to date, once they are wanted. `multiplier` stretches the period.
    pub(crate) async fn poll_totals(
        &self,
        client: &Client,
        nodes: impl Fn() -> Option<Arc<Inventory>>,
        multiplier: impl Fn() -> u32,
    ) -> Infallible {
        if !self.wants_totals.load(Ordering::SeqCst) {
            self.totals_wanted.notified().await;
        }
        loop {
            let mut rest = TOTALS_PERIOD;
            match nodes().filter(|own| own.nodes.iter().any(|node| !node.allocatable.is_empty())) {
                None => *self.totals.lock() = None,
                Some(nodes) => {
                    let mut totals = self.with_usage(|usage| Totals::of(&nodes, usage));
                    if totals.is_none() {
                        let (mut usage, mut shared) = (Usage::default(), Shared::default());
                        let add =
                            |pod: Value| shared.read(&pod).into_iter().for_each(|pod| pod.add_to(&mut usage));
                        totals = Box::pin(client.visit(&query(), add))
                            .await
                            .ok()
                            .map(|_| Totals::of(&nodes, &usage));
                        let pods = usage.by_node.values().map(|used| used.get(PODS) / UNIT).sum::<u64>();
                        rest = rest.max(REST_PER_POD.saturating_mul(pods.try_into().unwrap_or(u32::MAX)));
                    }
                    *self.totals.lock() = totals.map(Arc::new);
                }
            }
            sleep(rest * multiplier()).await;
        }
    }
}

impl Totals {
    fn of(inventory: &Inventory, usage: &Usage) -> Self {
        let mut totals = Self::default();
        for (node, free) in
            inventory.nodes.iter().zip(inventory.free(usage)).filter(|(node, _)| node.is_available)
        {
            totals.allocatable.add(&node.allocatable, 1);
            totals.free.add(&free, 1);
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_counts_for_its_workload_and_leaves_nothing_behind() {
        let pod = |kind: &str, name: &str| {
            let owners = json!([{"kind": kind, "name": name, "controller": kind != "Other"}]);
            let metadata = json!({"name": "p", "namespace": "shop", "labels": {"pod-template-hash": "5d4"}, "ownerReferences": owners});
            let spec = json!({"nodeName": "n", "containers": [{"resources": {"limits": {"cpu": "2"}}}]});
            Shared::default().read(&json!({"metadata": metadata, "spec": spec})).unwrap()
        };
        let pods = [
            pod("ReplicaSet", "web-5d4"),
            pod("ReplicaSet", "web-5d4"),
            pod("Job", "web-5d4"),
            pod("Other", "x"),
        ];
        let mut usage = Usage::default();
        pods.iter().for_each(|pod| pod.add_to(&mut usage));
        let owners = [("Deployment", "web", 2), ("Job", "web-5d4", 1), ("Pod", "p", 1)];
        assert_eq!(
            usage.by_owner,
            owners.map(|(kind, name, pods)| (PodOwner::new(kind, "shop", name), pods)).into()
        );
        assert_eq!(usage.by_node["n"], Amounts::from_iter([("cpu", 8 * UNIT), (PODS, 4 * UNIT)]));
        pods.iter().for_each(|pod| pod.take_from(&mut usage));
        assert_eq!(usage, Usage::default());
    }
}
