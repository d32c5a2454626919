//! Looks up the applications of a namespace, and what they ask of one object.

use std::sync::Arc;

use federate_api::{Key, Resource};
use federate_core::{
    application::{Application, Assignment, MemberState, Workload},
    model::linked,
    outage::Outage,
    policy::{Basis, ClusterInfo, Decision, Subject, scheduling},
    relations,
};
use federate_informer::Member;

use super::{PolicySnapshot, View};

/// The applications that were last looked up, with what they were computed from. Objects are enqueued by namespace, so
/// one entry serves a whole resync.
pub(super) struct Cached {
    namespace: Arc<str>,
    object_revisions: Vec<u64>,
    states: Vec<MemberState>,
    applications: Arc<[Application]>,
}

impl View {
    /// The applications of one namespace.
    pub fn applications(&self, namespace: &Arc<str>, policies: &PolicySnapshot) -> Arc<[Application]> {
        let hub = &*self.hub;
        let (object_revisions, states) = (hub.object_revisions(), self.member_states(namespace, policies));
        if let Some(cached) = &*policies.applications.lock()
            && (&cached.namespace, &cached.object_revisions, &cached.states)
                == (namespace, &object_revisions, &states)
        {
            return cached.applications.clone();
        }
        let parent = hub.object(&Resource::NAMESPACE.key("", namespace));
        let workloads = relations::pod_makers(hub, namespace).into_iter().filter_map(|(key, object)| {
            let decision = self.decide_by_policy(self.subject(&key, &object, parent.as_deref())?, policies);
            let autoscaler = relations::autoscaler_of(hub, &key);
            Some(Workload::new(key, object, decision, autoscaler.as_deref()))
        });
        let surroundings = relations::surroundings(hub, namespace);
        let applications: Arc<[_]> =
            Application::all_in(namespace, workloads.collect(), &surroundings, &states, self.clock.now())
                .into();
        let cached = Cached {
            namespace: namespace.clone(),
            object_revisions,
            states,
            applications: applications.clone(),
        };
        *policies.applications.lock() = Some(cached);
        applications
    }

    /// The applications of every namespace.
    pub fn all_applications(&self) -> Vec<Arc<[Application]>> {
        let policies = self.policy_snapshot();
        let namespaces = self.hub.within("", |kind| *kind.resource() == Resource::NAMESPACE);
        namespaces.iter().map(|(key, _)| self.applications(&key.name, &policies)).collect()
    }

    /// Where an object goes, and what its application asks of it if it is in one.
    pub(super) fn decide(
        &self,
        subject: Subject<'_>,
        policies: &PolicySnapshot,
    ) -> (Decision, Option<Assignment>) {
        let mut decision = self.decide_by_policy(subject, policies);
        let assignment = self.assignment(subject, &decision, policies);
        if let (Decision::Follow { mode, members, policy, .. }, Some(assignment)) =
            (&mut decision, &assignment)
        {
            *mode = assignment.mode;
            if assignment.members.is_none() && scheduling::runs_whole(subject.object, *mode, Basis::Stated) {
                scheduling::keep_out_of_tainted(subject.object, policy.as_deref(), members, &policies.rules);
            }
        }
        (decision, assignment)
    }

    fn assignment(
        &self,
        subject: Subject<'_>,
        decision: &Decision,
        policies: &PolicySnapshot,
    ) -> Option<Assignment> {
        let Subject { key, object, .. } = subject;
        object.pods()?;
        let is_auto = match decision {
            Decision::Follow { basis, .. } => *basis == Basis::Auto,
            Decision::Keep { .. } => object.record().is_some_and(|old| old.application.is_some()),
        };
        if !is_auto {
            return None;
        }
        let has_count = decision.policy().is_some_and(|policy| policy.scheduling().count.is_some());
        if !has_count
            && !relations::has_applications(&*self.hub, &key.namespace)
            && Assignment::is_alone(object)
        {
            return Some(Assignment::alone(object.record(), object.runs_once()));
        }
        let applications = self.applications(&key.namespace, policies);
        applications.iter().find_map(|application| application.assign(key, self.clock.now()))
    }

    fn member_states(&self, namespace: &str, policies: &PolicySnapshot) -> Vec<MemberState> {
        let outages = self.outages(policies);
        let content: Key = linked::SERVICE.key(namespace, "");
        let members = policies.members.iter().zip(policies.rules.cluster_infos.values()).zip(&outages);
        let state = |((member, cluster_info), outage): ((&Arc<Member<_>>, &Arc<ClusterInfo>), &Outage)| {
            let (is_ready, is_failing) = member.with_health(|health| (health.ready, health.fault.is_some()));
            MemberState {
                name: member.name().to_string(),
                is_ready,
                is_open: is_ready && !is_failing && !cluster_info.cordoned && !cluster_info.paused,
                is_lost: *outage == Outage::Due,
                cluster_info: cluster_info.clone(),
                drain: MemberState::drain_in_force(cluster_info.drain, &outages),
            }
        };
        members.filter(|((member, _), _)| member.admits(&content)).map(state).collect()
    }
}
