//! Finds the room that members have left, for the objects that are placed by capacity.
//!
//! The pods that records plan and that are on no node yet are taken out of it. So a decision counts from the moment it is
//! stored, also across a restart, and two decisions that are stored one after the other never spend the same room.

use std::sync::Arc;

use federate_api::{Amounts, Key, PodOwner};
use federate_core::{
    kinds::Kind,
    model::MemberObject,
    plan::{Action, Activity, HubWrite, Plan, Snapshot},
    policy::{ClusterInfo, Rules},
    relations::Keyed,
};
use federate_informer::Member;

use super::{PolicySnapshot, View};

/// Watches the pods of exactly the members that a policy with `byCapacity` selects.
pub(super) fn set_pod_watches(rules: &Rules, members: &[Arc<Member<MemberObject>>]) {
    let asking = Vec::from_iter(rules.policies().filter(|policy| policy.scheduling().by_capacity));
    for (member, (name, cluster_info)) in members.iter().zip(&rules.cluster_infos) {
        let labels = cluster_info.labels.as_ref();
        member
            .pods()
            .set_watched(labels.is_some_and(|labels| asking.iter().any(|own| own.chooses(name, labels))));
    }
}

/// See [`MemberView::is_reading_capacity`](federate_core::plan::MemberView::is_reading_capacity). What has been read only
/// since `cluster_info` was made is still missing from that.
pub(super) fn is_reading(
    member: &Member<MemberObject>,
    cluster_info: &ClusterInfo,
    room: Option<bool>,
) -> bool {
    member.is_reading_capacity(room.is_some())
        || (cluster_info.nodes.is_none() && member.nodes().inventory().is_some())
        || (room == Some(true)
            && cluster_info.nodes.is_some()
            && cluster_info.free.is_none()
            && member.pods().with_usage(|_| ()).is_some())
}

impl View {
    /// Whether a plan takes room or quota that other objects could take too. It must then be made again from
    /// [`Self::snapshot_with_room`], and no other such plan may be made until it is stored.
    pub fn is_contended(snapshot: &Snapshot, plan: &Plan) -> bool {
        let old = snapshot.object.as_ref().and_then(|object| object.record());
        let takes = match &plan.first {
            Some(HubWrite::StoreRecord { record, .. }) => old.is_none_or(|old| {
                (&old.split, &old.members, &old.hosts, &old.volumes_in, &old.application)
                    != (
                        &record.split,
                        &record.members,
                        &record.hosts,
                        &record.volumes_in,
                        &record.application,
                    )
                    || !old
                        .runs
                        .values()
                        .map(|run| run.parallelism)
                        .eq(record.runs.values().map(|run| run.parallelism))
            }),
            _ => {
                snapshot.goes_by_capacity()
                    && plan.actions.iter().any(|action| matches!(action, Action::Recall { .. }))
            }
        };
        takes && (snapshot.allowance.is_some() || snapshot.goes_by_capacity())
    }

    /// Like [`Self::snapshot`], with the members' free room if the object goes by capacity. That visits every object with
    /// pods.
    pub fn snapshot_with_room(
        &self,
        key: &Key,
        kind: &'static dyn Kind,
        activity: impl Fn(&Arc<str>, &Key) -> Activity,
    ) -> Snapshot {
        let policies = self.policy_snapshot();
        let snapshot = self.snapshot_by(&policies, key, kind, &activity);
        if !snapshot.goes_by_capacity() {
            return snapshot;
        }
        let caches = self.hub.kind_caches();
        let with_pods = caches.iter().filter(|cache| cache.kind.capabilities().pod_spec.is_some());
        let mut objects = Vec::from_iter(with_pods.flat_map(|cache| cache.all()));
        objects.retain(|(_, object)| {
            object.needs().is_some() && object.deleted_at.is_none() && !object.has_ended()
        });
        let mut rules = Rules::clone(&policies.rules);
        for (member, cluster_info) in policies.members.iter().zip(rules.cluster_infos.values_mut()) {
            if let Some(free) = free_room(member, cluster_info, &objects) {
                Arc::make_mut(cluster_info).free = Some(free.into());
            }
        }
        let policies = PolicySnapshot {
            has_room: true,
            ..PolicySnapshot::new(policies.revisions, rules, policies.members.clone())
        };
        self.snapshot_by(&policies, key, kind, &activity)
    }
}

fn free_room(
    member: &Member<MemberObject>,
    cluster_info: &ClusterInfo,
    objects: &[Keyed],
) -> Option<Vec<Amounts>> {
    let inventory = cluster_info.nodes.as_deref()?;
    member.pods().with_usage(|_| ())?;
    let planned = objects.iter().filter(|(_, object)| object.pods_in(member.name(), None) > 0);
    let planned = Vec::from_iter(planned.filter_map(|(key, object)| {
        let copy = member.get(key).present().cloned();
        // A custom resource's pods belong to objects that its operator makes.
        let counted =
            copy.as_ref().filter(|_| object.pods().is_none()).map_or(0, |copy| copy.rollout.replicas);
        let pods = object.pods_in(member.name(), copy.as_deref()).saturating_sub(counted);
        Some((PodOwner::new(key.resource.kind, &key.namespace, &key.name), object.needs()?, pods))
    }));
    // One reading gives both the used room and the pods that are on nodes, so each pod counts exactly once.
    let (mut free, waiting) = member.pods().with_usage(|usage| {
        let waiting = planned.iter().map(|(owner, needs, pods)| {
            (needs, pods.saturating_sub(usage.by_owner.get(owner).copied().unwrap_or(0)))
        });
        (inventory.free(usage), Vec::from_iter(waiting.filter(|(_, pods)| *pods > 0)))
    })?;
    waiting.into_iter().for_each(|(needs, pods)| needs.reserve(inventory, &mut free, pods));
    Some(free)
}
