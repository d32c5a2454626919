//! Computes each Cluster's status: health, topology, free resources, failover, pause, orphans and held removals.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use federate_api::{
    Cluster, ClusterStatus, Key, Sample,
    conditions::{FAILOVER, FROZEN, LEFT, PAUSED, READY},
    is_leaving,
};
use federate_core::{
    conditions::condition,
    model::MemberObject,
    outage::Outage,
    policy::{RemovalGuard, observed},
};
use federate_informer::Member;
use federate_state::view::{PolicySnapshot, View};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tokio::time::Instant;

use super::free;
use crate::status_requests::Request;

/// The shortest time between two counts of a member's orphans.
const COUNT_PERIOD: Duration = Duration::from_secs(2);
/// The time between counts grows by one period for each this many copies in the fleet.
const COPIES_PER_PERIOD: usize = 25_000;

/// A count of one member's orphans.
struct OrphanCount {
    /// The revisions of the caches that were counted.
    revisions: Vec<u64>,
    counted_at: Instant,
    orphans: Option<Sample>,
}

/// A status to write.
pub struct StatusUpdate {
    pub key: Key,
    /// The Cluster that the status was computed from. The write must fail if the hub has a newer version.
    pub cluster: Arc<Cluster>,
    pub status: ClusterStatus,
    /// The requests whose parts are in `status`.
    pub requests: Vec<Request>,
}

/// Computes Clusters' statuses, and keeps the orphan counts between passes.
#[derive(Default)]
pub struct Statuses {
    orphan_counts: HashMap<Arc<str>, OrphanCount>,
}

impl Statuses {
    /// An update for every Cluster whose status is out of date, or has a valid request. Other requests are dropped.
    pub fn updates(
        &mut self,
        view: &View,
        policy_snapshot: &PolicySnapshot,
        removal_guard: &RemovalGuard,
        mut requests: BTreeMap<String, Vec<Request>>,
    ) -> Vec<StatusUpdate> {
        self.orphan_counts.retain(|name, _| policy_snapshot.rules.cluster_infos.contains_key(&**name));
        let outages = view.outages(policy_snapshot);
        let mut updates = Vec::new();
        for (key, cluster) in view.hub.clusters.all() {
            let mut old = cluster.status.clone().unwrap_or_default();
            old.observed_labels = observed::history(&old);
            let status = match policy_snapshot.members.binary_search_by(|member| member.name().cmp(&key.name))
            {
                Ok(index) => self
                    .of_member(view, &policy_snapshot.members[index], outages[index], old)
                    .map(|status| with_guard_state(&key.name, policy_snapshot, removal_guard, status)),
                Err(_) => is_leaving(&cluster).then(|| {
                    let message = "`federate unjoin` is under way";
                    let left = condition(&old.conditions, READY, false, LEFT, message, view.clock.now());
                    ClusterStatus { conditions: vec![left], ..old }
                }),
            };
            let Some(status) = status.or_else(|| cluster.status.clone()) else { continue };
            let mut status = with_pause(view, &cluster, status);
            let mut requests = requests.remove(&*key.name).unwrap_or_default();
            requests.retain(|request| request.applies_to(&cluster));
            requests.iter().for_each(|request| request.apply(&mut status));
            // A request is written even if the cache shows its part already, because the cache may lag.
            if !requests.is_empty() || cluster.status.as_ref() != Some(&status) {
                updates.push(StatusUpdate { key, cluster, status, requests });
            }
        }
        updates
    }

    /// The status with the member's health, topology and orphans. `None` until the first probe has ended.
    fn of_member(
        &mut self,
        view: &View,
        member: &Member<MemberObject>,
        outage: Outage,
        old: ClusterStatus,
    ) -> Option<ClusterStatus> {
        let (health, now) = (member.health(), view.clock.now());
        let set = |type_, holds, reason: &str, message: &str| {
            condition(&old.conditions, type_, holds, reason, message, now)
        };
        let stored = |type_: &str| old.conditions.iter().find(|condition| condition.type_ == type_);
        let ready = match (health.ready, &health.fault) {
            (true, _) => set(READY, true, READY, "the member answers probes"),
            (false, Some(fault)) => set(READY, false, fault.reason.as_str(), &fault.message),
            (false, None) => return None,
        };
        let failover = match outage {
            Outage::None => None,
            // After a restart, or when a freeze ends, the stored condition stays until failover is decided again.
            Outage::Pending(_) => stored(FAILOVER).cloned(),
            Outage::Due => Some(set(FAILOVER, true, "Active", "its replicas are replaced in other members")),
            Outage::Frozen => Some(set(
                FAILOVER,
                false,
                FROZEN,
                "most members were lost at once, so no replicas move; `federate drain --force` overrides this",
            )),
        };
        let has_returned = health.ready && stored(READY).is_some_and(|old| old.status == "False");
        self.count_orphans(view, member);
        Some(ClusterStatus {
            conditions: [ready].into_iter().chain(failover).collect(),
            version: health.topology.version,
            zones: health.topology.zones,
            region: health.topology.region,
            orphans: self.orphan_counts.get(member.name()).map_or(old.orphans, |count| count.orphans.clone()),
            returned_at: has_returned.then_some(Time(now)).or(old.returned_at),
            free: member
                .pods()
                .totals()
                .map(|totals| free::shown(&totals, old.free.as_ref()))
                .or(old.free.clone()),
            ..old
        })
    }

    fn count_orphans(&mut self, view: &View, member: &Member<MemberObject>) {
        let (hub, name) = (&view.hub, member.name());
        let stores = member.stores();
        let mut revisions = hub.object_revisions();
        revisions.extend(stores.iter().map(|store| store.revision()).chain([hub.tombstones.revision()]));
        // Counting visits every copy, so a large fleet is counted less often.
        let copies = stores.iter().map(|store| store.len()).sum::<usize>() * hub.clusters.len();
        let period = COUNT_PERIOD * u32::try_from(1 + copies / COPIES_PER_PERIOD).unwrap_or(u32::MAX);
        let is_fresh =
            |count: &OrphanCount| count.revisions == revisions || count.counted_at.elapsed() < period;
        if self.orphan_counts.get(name).is_some_and(is_fresh)
            || !member.health().ready
            || stores
                .iter()
                .any(|store| store.is_loading() || store.error().is_some_and(|error| error.is_outage()))
        {
            return;
        }

        let orphans = Sample::of(view.orphans(member).into_iter().map(|(key, _)| key));
        self.orphan_counts
            .insert(name.clone(), OrphanCount { revisions, counted_at: Instant::now(), orphans });
    }
}

/// Adds what the removal guard stores in a Cluster: the label history, the held removals and the settled labels.
fn with_guard_state(
    name: &str,
    policy_snapshot: &PolicySnapshot,
    removal_guard: &RemovalGuard,
    mut status: ClusterStatus,
) -> ClusterStatus {
    // The history goes in the same write as the zones, so that no object is placed by a value that it lacks.
    status.observed_labels = observed::history(&status);
    let held = removal_guard.held().filter(|(_, pending)| pending.removed.contains(name));
    status.held = Sample::of(held.map(|(key, _)| key));
    if let Some(cluster_info) =
        policy_snapshot.rules.cluster_infos.get(name).filter(|_| !removal_guard.relabelled.contains(name))
    {
        status.settled_labels = cluster_info.labels.clone().or(status.settled_labels);
    }
    status
}

/// Sets the Paused condition of a paused member once no write to the member is in flight.
fn with_pause(view: &View, cluster: &Cluster, mut status: ClusterStatus) -> ClusterStatus {
    status.conditions.retain(|condition| condition.type_ != PAUSED);
    let stored = cluster.condition(PAUSED).cloned();
    if cluster.spec.paused && (stored.is_some() || !view.gate.in_flight.has_any_to(&cluster.name_any())) {
        let new = || condition(&[], PAUSED, true, PAUSED, "nothing is written to it", view.clock.now());
        status.conditions.push(stored.unwrap_or_else(new));
    }
    status
}
