//! Writes each Cluster's status, when it has changed.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use federate_api::{Cluster, ClusterStatus, Orphans};
use federate_informer::{Fleet, Key, Member, Verb};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use tokio::{sync::Notify, time::Instant};

use super::{LEFT, READY, is_leaving};
use crate::{
    Clock,
    hub::{Hub, status_patch},
    model::Copy,
};

/// How often orphans are counted, and failed writes tried again.
const PERIOD: Duration = Duration::from_secs(3);
const ORPHAN_EXAMPLES: usize = 10;

pub struct Publisher<'a> {
    hub: &'a Hub,
    fleet: &'a Fleet<Copy>,
    clock: &'a dyn Clock,
    changed: &'a Notify,
}

/// A count of one member's orphans.
struct Census {
    /// The caches' revisions when it was taken.
    revisions: Vec<u64>,
    taken: Instant,
    orphans: Option<Orphans>,
}

impl<'a> Publisher<'a> {
    pub fn new(hub: &'a Hub, fleet: &'a Fleet<Copy>, clock: &'a dyn Clock, changed: &'a Notify) -> Self {
        Self { hub, fleet, clock, changed }
    }

    pub async fn run(&self) -> Infallible {
        let mut censuses = HashMap::new();
        loop {
            censuses.retain(|name: &String, _| self.fleet.member(name).is_some());
            let mut changes = Vec::new();
            for (key, cluster) in self.hub.clusters.all().into_iter().filter(|_| self.hub.is_synced()) {
                let status =
                    self.status(&cluster, &mut censuses).filter(|new| Some(new) != cluster.status.as_ref());
                changes.extend(status.map(|status| self.publish(key, cluster.resource_version(), status)));
            }
            stream::iter(changes).buffer_unordered(8).count().await;
            let _ = tokio::time::timeout(PERIOD, self.changed.notified()).await;
        }
    }

    async fn publish(&self, key: Key, version: Option<String>, status: ClusterStatus) {
        let patch = status_patch(version.unwrap_or_default(), &status);
        let result = self.hub.clusters.write(&self.hub.client, &key, Verb::PatchStatus(&patch)).await;
        if let (Ok(()), Some(ready)) = (result, status.conditions.first()) {
            let orphans = status.orphans.map(|orphans| orphans.count);
            tracing::info!(member = &*key.name, reason = ready.reason, orphans, "{}", ready.message);
        }
    }

    fn status(&self, cluster: &Cluster, censuses: &mut HashMap<String, Census>) -> Option<ClusterStatus> {
        let old = cluster.status.clone().unwrap_or_default();
        let Some(member) = self.fleet.member(&cluster.name_any()) else {
            let left = self.ready(cluster, false, LEFT, "`federate unjoin` is under way".into());
            return is_leaving(cluster).then(|| ClusterStatus { conditions: vec![left], ..old });
        };
        let health = member.health();
        let ready = match (health.ready, health.fault) {
            (true, _) => self.ready(cluster, true, READY, "the member answers probes".into()),
            (false, Some(fault)) => self.ready(cluster, false, &format!("{:?}", fault.reason), fault.message),
            (false, None) => return None,
        };
        self.take_census(&member, censuses);
        Some(ClusterStatus {
            conditions: vec![ready],
            version: health.topology.version,
            zones: health.topology.zones,
            region: health.topology.region,
            orphans: censuses.get(&**member.name()).map_or(old.orphans, |census| census.orphans.clone()),
        })
    }

    fn ready(&self, cluster: &Cluster, ready: bool, reason: &str, message: String) -> Condition {
        let status = if ready { "True" } else { "False" };
        let since =
            cluster.condition(READY).filter(|old| old.status == status).map(|old| &old.last_transition_time);
        Condition {
            type_: READY.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            last_transition_time: since.cloned().unwrap_or_else(|| Time(self.clock.now())),
            observed_generation: None,
        }
    }

    fn take_census(&self, member: &Member<Copy>, censuses: &mut HashMap<String, Census>) {
        let on_hub =
            self.hub.objects.iter().map(|cache| cache.revision()).chain([self.hub.tombstones.revision()]);
        let revisions: Vec<_> = member.stores().iter().map(|store| store.revision()).chain(on_hub).collect();
        let is_fresh = |census: &Census| census.revisions == revisions || census.taken.elapsed() < PERIOD;
        if censuses.get(&**member.name()).is_some_and(is_fresh)
            || member.stores().iter().any(|s| !s.is_synced())
        {
            return;
        }
        let copies = member.stores().iter().flat_map(|store| store.all());
        let orphans: Vec<Key> = copies
            .filter(|(key, copy)| !copy.terminating && self.hub.object(key).is_none())
            .map(|(key, _)| key)
            .filter(|key| self.hub.tombstone(key).is_none())
            .collect();
        let orphans = (!orphans.is_empty()).then(|| Orphans {
            count: orphans.len().try_into().unwrap_or(u32::MAX),
            examples: orphans.iter().take(ORPHAN_EXAMPLES).map(Key::to_string).collect(),
        });
        censuses.insert(member.name().to_string(), Census { revisions, taken: Instant::now(), orphans });
    }
}
