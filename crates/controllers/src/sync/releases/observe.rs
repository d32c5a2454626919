//! Gathers what one step of a release is decided by.

use std::sync::Arc;

use federate_api::{Key, Rollout};
use federate_core::{
    plan::{Activity, Staging},
    policy::Policy,
    release::{Member, Object, Observation},
};
use federate_state::view::PolicySnapshot;

use crate::sync::SyncController;

impl SyncController {
    /// `None` while an object changes under the pass, or a deletion has yet to be recorded.
    pub(super) fn observe_release(
        &self,
        objects: &[(Key, Staging)],
        rollout: Rollout,
        policy: Option<&Arc<Policy>>,
        policies: &PolicySnapshot,
    ) -> Option<Observation> {
        let observe = |(key, _): &(Key, Staging)| {
            let activity = |member: &Arc<str>, key: &Key| Activity {
                cordons: self.cordons.of(member, key),
                ..self.member_queues.of(member).activity(key)
            };
            let snapshot = self.view.snapshot(key, self.view.hub.kind_of(key)?, activity);
            let is_unrecorded = snapshot
                .object
                .as_ref()
                .is_some_and(|object| object.deleted_at.is_some() && object.has_our_finalizer());
            Object::new(&snapshot, &federate_core::plan_as_recorded(&snapshot)).filter(|_| !is_unrecorded)
        };
        let waves = rollout.all_waves();
        let members =
            policies.members.iter().zip(policies.rules.cluster_infos.values()).map(|(member, info)| {
                let mut selecting = waves.iter().filter_map(|wave| {
                    match (&wave.clusters, info.labels_for(wave.clusters.as_ref())) {
                        (None, _) => Some(Some(wave)),
                        (Some(_), None) => Some(None),
                        (Some(selector), Some(labels)) => {
                            selector.matches(member.name(), labels).then_some(Some(wave))
                        }
                    }
                });
                Member {
                    name: member.name().to_string(),
                    wave: selecting.next().flatten().map(|wave| wave.name.clone()),
                    is_online: member.with_health(|health| health.ready) && !info.paused,
                }
            });
        let stored = policy.and_then(|policy| policy.stored.as_ref());
        Some(Observation {
            members: members.collect(),
            objects: objects.iter().map(observe).collect::<Option<_>>()?,
            promoted: stored.map(|stored| stored.promoted.clone()).unwrap_or_default(),
            aborted: stored.map(|stored| stored.aborted.clone()).unwrap_or_default(),
            now: self.view.clock.now(),
            rollout,
        })
    }
}
