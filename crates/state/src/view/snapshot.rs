//! Takes the snapshot from which one object is planned: the object, the objects related to it, and its copies.

use std::sync::Arc;

use federate_api::{Counts, Key, Names, Observed};
use federate_core::{
    application::Assignment,
    kinds::{Claim, Kind},
    model::HubObject,
    plan::{Activity, MemberView, Snapshot},
    policy::{Decision, Subject},
    relations,
    relations::Objects,
};

use super::{PolicySnapshot, View, capacity, member_view::member_view};

impl View {
    /// One object across the federation. `activity` tells what a member's queue is doing for a key. The caller sets
    /// [`Snapshot::may_cascade`] and [`Snapshot::previous_template`], which take live reads.
    ///
    /// Read other hub objects only through [`relations`], so that their changes enqueue this object.
    pub fn snapshot(
        &self,
        key: &Key,
        kind: &'static dyn Kind,
        activity: impl Fn(&Arc<str>, &Key) -> Activity,
    ) -> Snapshot {
        self.snapshot_by(&self.policy_snapshot(), key, kind, &activity)
    }

    pub(super) fn snapshot_by(
        &self,
        policies: &PolicySnapshot,
        key: &Key,
        kind: &'static dyn Kind,
        activity: &dyn Fn(&Arc<str>, &Key) -> Activity,
    ) -> Snapshot {
        let hub = &*self.hub;
        let object = hub.object(key);
        let namespace = relations::namespace_of(hub, key);
        let subject = object.as_deref().and_then(|object| self.subject(key, object, namespace.as_deref()));
        let tombstone = hub.tombstone(key);
        let in_use = match subject {
            _ if key.is_namespace() => self.namespace_in_use(key, object.as_deref(), subject, policies),
            Some(subject) => self.in_use_by_workloads(subject, policies),
            None => Names::new(),
        };

        let members =
            policies.members.iter().zip(policies.rules.cluster_infos.values()).zip(self.outages(policies));
        let members =
            members.filter(|((member, _), _)| member.admits(key)).map(|((member, cluster_info), outage)| {
                MemberView {
                    cluster_info: cluster_info.clone(),
                    outage,
                    is_in_use: in_use.contains(&**member.name()),
                    is_routed: self
                        .dns_routes
                        .get()
                        .is_some_and(|routes| routes.leads_to(key, member.name())),
                    ..member_view(member, key, kind, &activity)
                }
            });
        let mut members: Vec<_> = members.collect();
        let (decision, mut assignment) = subject.map(|subject| self.decide(subject, policies)).unzip();
        let mut sharers = Vec::new();
        if let Some(subject) = subject {
            self.check_dependencies(key, subject.object, &mut members, policies, activity);
            for (key, object, decision, of_user) in self.sharers(subject, policies) {
                if subject.key.resource == Claim.resource() {
                    assignment = Some(assignment.flatten().or(of_user));
                }
                sharers.push((key, object, decision));
            }
        }
        let mut snapshot = Snapshot {
            key: key.clone(),
            allowance: subject.and_then(|own| self.allowance((key, own.object), decision.as_ref(), policies)),
            repeated_use: subject.map(|own| self.repeated_use(key, own.object, policies)).unwrap_or_default(),
            kind,
            settings: self.settings,
            now: self.clock.now(),
            random: fastrand::usize(..),
            staging: self.staging(key, object.as_deref(), decision.as_ref(), policies).map(Box::new),
            decision,
            assignment: assignment.flatten().map(Box::new),
            backends: subject.map(|own| relations::required_backends(hub, own.object)).unwrap_or_default(),
            neighbours: subject.map(|own| relations::neighbours(hub, key, own.object)).unwrap_or_default(),
            bound_in: sharers
                .iter()
                .filter_map(|(key, ..)| Some((key.clone(), bound_in(key, policies)?)))
                .collect(),
            sharers,
            departed_copies: self.departed_copies.of(key),
            needs_naming: subject.is_some_and(|subject| subject.needs_naming),
            revisions: if kind.capabilities().revisions.is_some() {
                hub.revisions_of(key)
            } else {
                Vec::new()
            },
            previous_template: None,
            selected_replicas: subject.map(|own| self.selected_replicas(own, policies)).unwrap_or_default(),
            members,
            rules: policies.rules.clone(),
            may_cascade: false,
            guarded_since: hub.guarded_since(),
            object,
            namespace,
            tombstone,
        };
        if snapshot.object.as_ref().is_some_and(|object| object.needs().is_some() || object.mounts.is_some())
        {
            let room = snapshot.goes_by_capacity().then_some(policies.has_room);
            for (member, view) in
                policies.members.iter().filter(|member| member.admits(key)).zip(&mut snapshot.members)
            {
                view.is_reading_capacity = capacity::is_reading(member, &view.cluster_info, room);
            }
        }
        snapshot
    }

    /// See [`Snapshot::selected_replicas`].
    fn selected_replicas(&self, subject: Subject<'_>, policies: &PolicySnapshot) -> Counts {
        let workloads = relations::protected_workloads(&*self.hub, subject.key, subject.object);
        let members = policies.members.iter().filter(|_| !workloads.is_empty());
        let counts = members.filter_map(|member| {
            let mut placed =
                workloads.iter().filter(|(_, it)| it.record().is_some_and(|it| it.includes(member.name())));
            let sum = placed.try_fold(0u32, |sum, (key, _)| {
                Some(sum.saturating_add(member.get(key).present()?.replicas?))
            });
            Some((member.name().to_string(), sum?))
        });
        counts.collect()
    }

    /// See [`Snapshot::sharers`].
    fn sharers(
        &self,
        subject: Subject<'_>,
        policies: &PolicySnapshot,
    ) -> Vec<(Key, Arc<HubObject>, Decision, Option<Assignment>)> {
        let sharers = relations::sharers(&*self.hub, subject.key, subject.object).into_iter();
        let decided = sharers.filter_map(|(key, object)| {
            let (decision, assignment) =
                self.decide(self.subject(&key, &object, subject.namespace)?, policies);
            Some((key, object, decision, assignment))
        });
        decided.collect()
    }

    /// The members that must keep a namespace for now, because objects in the namespace have yet to leave them.
    fn namespace_in_use(
        &self,
        key: &Key,
        object: Option<&HubObject>,
        subject: Option<Subject<'_>>,
        policies: &PolicySnapshot,
    ) -> Names {
        let is_going = |object: &HubObject| {
            object.deleted_at.is_some() || object.record().is_some_and(|record| !record.leaving.is_empty())
        };
        let mut members = Names::new();
        if !object.is_none_or(is_going) {
            return members;
        }
        for tombstone in self.hub.tombstones_in(&key.name) {
            members.extend(tombstone.spec.members.iter().map(|owed| owed.name.clone()));
        }
        let contents = subject.map(|own| relations::possible_users(&*self.hub, key, own.object));
        for record in contents.iter().flatten().filter_map(|(_, object)| object.record()) {
            let names = policies.rules.cluster_infos.keys();
            members.extend(
                names.filter(|name| record.includes(name) || record.leaving.contains(*name)).cloned(),
            );
        }
        members
    }

    /// The members that must keep a copy for now, because workloads that may use it are leaving them or are about to.
    fn in_use_by_workloads(&self, subject: Subject<'_>, policies: &PolicySnapshot) -> Names {
        let mut members = Names::new();
        let mut users = relations::possible_users(&*self.hub, subject.key, subject.object);
        if subject.object.record().is_some_and(|record| !record.leaving.is_empty())
            && subject.object.autoscaler().is_none()
        {
            users.extend(relations::dependents(&*self.hub, subject.key, subject.object));
        }
        for (key, object) in users {
            let Some(record) = object.record() else { continue };
            members.extend(record.leaving.iter().cloned());
            let namespace = relations::namespace_of(&*self.hub, &key);
            let workload = Subject::new(&key, &object, namespace.as_deref());
            let proposal = workload.map(|workload| self.propose(workload, policies));
            if let Some(next) = proposal.and_then(|proposal| proposal.target.ok()?.members) {
                let names = policies.rules.cluster_infos.keys();
                members.extend(names.filter(|name| record.includes(name) && !next.contains(*name)).cloned());
            }
        }
        members
    }
}

/// See [`Snapshot::bound_in`].
fn bound_in(key: &Key, policies: &PolicySnapshot) -> Option<String> {
    let mut bound = Vec::new();
    for member in
        policies.members.iter().filter(|member| key.resource == Claim.resource() && member.admits(key))
    {
        match member.store(key)?.last_known(key) {
            Some(copy) => bound.extend(Claim::is_bound(&copy).then(|| member.name().to_string())),
            None if member.get(key) == Observed::Unsynced => return None,
            None => {}
        }
    }
    bound.pop().filter(|_| bound.is_empty())
}
