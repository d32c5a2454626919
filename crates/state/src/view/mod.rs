//! The whole federation as the caches show it: the policies' decisions, and a snapshot of any one object. The
//! controller and the commands both plan from this view.

mod applications;
mod capacity;
mod departed;
mod dependencies;
mod member_view;
mod probes;
mod quota;
mod snapshot;
mod staging;
mod warnings;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use federate_api::{Key, keys::CLUSTER_SET, resources::CLUSTER};
use federate_client::Client;
use federate_core::{
    Settings,
    kinds::{ENDPOINT_SLICE, PropagationRule},
    model::{HubObject, MemberObject},
    outage::Outage,
    policy::{ClusterInfo, Decision, Proposal, RemovalGuard, Rules, Subject, propose},
    relations,
};
use federate_informer::{Fleet, Member, Store};
use parking_lot::Mutex;

use crate::{Clock, Connector, Environment, gate::WriteGate, hub::HubCaches};

/// What planning needs to know of DNS, so that a copy is removed only after clients have stopped using it.
pub trait DnsRoutes: Send + Sync {
    /// Whether clients may be sent to this object's copy in this member.
    fn leads_to(&self, key: &Key, member: &str) -> bool;

    /// Whether the DNS records of a released Namespace would now outlive the Namespace's objects.
    fn has_released(&self, namespace: &str) -> bool;
}

/// The policies and the members at one moment. A plan and the removal guard that it relies on must use the same
/// snapshot.
pub struct PolicySnapshot {
    /// The revisions of the caches from which the snapshot was made.
    revisions: [u64; 5],
    /// The policies, and what they know of each member.
    pub rules: Arc<Rules>,
    /// Sorted by name, as [`Rules::cluster_infos`] is.
    pub members: Vec<Arc<Member<MemberObject>>>,
    /// The last removal guard, with the [`HubCaches::object_revisions`] from which it was computed.
    removal_guard: Mutex<Option<(Vec<u64>, Arc<RemovalGuard>)>>,
    applications: Mutex<Option<applications::Cached>>,
    /// [`ClusterInfo::free`] is set for the members whose pods are known.
    has_room: bool,
}

impl PolicySnapshot {
    fn new(revisions: [u64; 5], rules: Rules, members: Vec<Arc<Member<MemberObject>>>) -> Self {
        let (removal_guard, applications) = Default::default();
        Self { revisions, rules: Arc::new(rules), members, removal_guard, applications, has_room: false }
    }
}

/// The cached hub and members, and the clients of the hub.
pub struct View {
    /// The controller's flags, or for a command those that the controller has stored.
    pub settings: Settings,
    /// The wall clock.
    pub clock: Arc<dyn Clock>,
    /// Makes members' clients.
    pub connector: Arc<dyn Connector>,
    /// The hub's objects.
    pub hub: Arc<HubCaches>,
    /// The hub's API server. Writes through this client pass the gate.
    pub hub_client: Client,
    /// The hub's API server without the gate, for the writes that a pause must not stop, such as its acknowledgement.
    pub ungated_client: Client,
    /// Refuses writes during a pause.
    pub gate: Arc<WriteGate>,
    /// The members, with their health and their copies.
    pub fleet: Fleet<MemberObject>,
    /// Set before anything is planned, if DNS is on.
    pub dns_routes: OnceLock<Arc<dyn DnsRoutes>>,
    policy_snapshot: Mutex<Option<Arc<PolicySnapshot>>>,
    departed_copies: departed::DepartedCopies,
}

impl View {
    pub(crate) fn new(
        settings: Settings,
        Environment { hub: client, connector, clock }: Environment,
        arrival: String,
        hub: Arc<HubCaches>,
        fleet: Fleet<MemberObject>,
    ) -> Self {
        let gate = WriteGate::new(hub.clone(), arrival);
        Self {
            settings,
            clock,
            connector,
            hub,
            hub_client: gate.wrap(&client, None),
            ungated_client: client,
            gate,
            fleet,
            dns_routes: OnceLock::new(),
            policy_snapshot: Mutex::default(),
            departed_copies: departed::DepartedCopies::default(),
        }
    }

    /// Takes a member out of the fleet, and remembers the replicas that it ran.
    pub(crate) fn remove_member(&self, name: &str) {
        if let Some(member) = self.fleet.member(name) {
            self.departed_copies.note(&member, &self.hub);
            self.fleet.remove(name);
        }
    }

    /// The current policies and members. The snapshot is reused until one of them changes.
    pub fn policy_snapshot(&self) -> Arc<PolicySnapshot> {
        let [placements, cluster_placements] = &self.hub.policies;
        let mut cached = self.policy_snapshot.lock();
        let revisions = [
            placements.revision(),
            cluster_placements.revision(),
            self.hub.clusters.revision(),
            self.hub.sets.revision(),
            self.fleet.revision(),
        ];
        if let Some(policy_snapshot) = cached.as_ref().filter(|cached| cached.revisions == revisions) {
            return policy_snapshot.clone();
        }
        let members = self.fleet.members();
        let sets = self.hub.sets.all();
        let formed_sets = || sets.iter().filter_map(|(key, set)| Some((&*key.name, set.members()?)));
        let set_of: HashMap<_, _> = formed_sets()
            .flat_map(|(set, members)| members.into_iter().map(move |member| (member, set)))
            .collect();
        let cluster_info = |member: &Arc<Member<MemberObject>>| {
            let cluster = self.hub.clusters.last_known(&CLUSTER.key("", member.name()));
            let mut cluster_info = cluster.map(|cluster| ClusterInfo::of(&cluster)).unwrap_or_default();
            cluster_info.nodes = member.nodes().inventory();
            if let (Some(labels), Some(set)) = (&mut cluster_info.labels, set_of.get(&**member.name())) {
                labels.insert(CLUSTER_SET.into(), (*set).to_owned());
            }
            let lapsed = sets.iter().filter(|(key, set)| {
                set_of.get(&**member.name()) != Some(&&*key.name)
                    && set
                        .spec
                        .clusters
                        .as_ref()
                        .is_some_and(|to| cluster_info.has_lapsed_from(to, member.name()))
            });
            cluster_info.lapsed_sets = lapsed.map(|(key, _)| key.name.to_string()).collect();
            (member.name().to_string(), Arc::new(cluster_info))
        };
        let mut rules = Rules::new(
            [placements.all(), cluster_placements.all()].concat(),
            members.iter().map(cluster_info).collect(),
        );
        rules.sets = formed_sets().map(|(set, _)| set.to_owned()).collect();
        capacity::set_pod_watches(&rules, &members);
        cached.insert(Arc::new(PolicySnapshot::new(revisions, rules, members))).clone()
    }

    /// The removals that the policies ask for, over all objects. The result is reused until any object changes.
    pub fn removal_guard(&self, policies: &PolicySnapshot) -> Arc<RemovalGuard> {
        let mut cached = policies.removal_guard.lock();
        let revisions = self.hub.object_revisions();
        if let Some((_, removal_guard)) = cached.as_ref().filter(|(then, _)| *then == revisions) {
            return removal_guard.clone();
        }
        let objects = self.hub.objects();
        let namespaces: HashMap<_, _> = objects
            .iter()
            .filter(|(key, _)| key.is_namespace())
            .map(|(key, object)| (&key.name, &**object))
            .collect();
        let subjects = objects
            .iter()
            .filter_map(|(key, object)| self.subject(key, object, namespaces.get(&key.namespace).copied()));
        let proposals = subjects.map(|subject| (subject, self.propose(subject, policies)));
        let removal_guard =
            Arc::new(RemovalGuard::new(proposals, &policies.rules, self.settings.max_removals));
        cached.insert((revisions, removal_guard)).1.clone()
    }

    /// [`Subject::new`], completed with what takes a lookup: whether the kind is custom, and whether the
    /// ServiceAccounts of a role binding are propagated.
    pub fn subject<'a>(
        &'a self,
        key: &'a Key,
        object: &'a HubObject,
        parent: Option<&'a HubObject>,
    ) -> Option<Subject<'a>> {
        let mut subject = Subject::new(key, object, parent)?;
        subject.dependents = Some(&*self.hub);
        // A CRD's group has a dot.
        subject.is_custom = key.resource.group.contains('.')
            && self.hub.cache_of(key.resource).is_none_or(|cache| cache.kind.is_custom());
        if let PropagationRule::Within(_) = object.propagation_rule {
            subject.needs_naming = !relations::are_accounts_propagated(&*self.hub, key, object);
        }
        Some(subject)
    }

    /// Whether `is_awaited` holds for a cache of any member that is not failing.
    pub fn awaits(&self, is_awaited: impl Fn(&Store<MemberObject>) -> bool) -> bool {
        self.fleet.members().iter().any(|member| {
            member.with_health(|health| health.fault.is_none())
                && member.stores().iter().any(|store| is_awaited(store))
        })
    }

    fn propose(&self, subject: Subject<'_>, policies: &PolicySnapshot) -> Proposal {
        propose(subject, &policies.rules, &self.settings, self.clock.now())
    }

    /// The decision of the policies and the removal guard. A workload's application may yet change its mode.
    fn decide_by_policy(&self, subject: Subject<'_>, policies: &PolicySnapshot) -> Decision {
        let proposal = self.propose(subject, policies);
        // One removal guard serves a whole policy edit, although each removal that is recorded changes the caches.
        let is_held_by = |removal_guard: &RemovalGuard| {
            removal_guard
                .pending
                .get(subject.key)
                .filter(|pending| pending.removed == proposal.removed)
                .map(|pending| pending.is_held)
        };
        let is_held = !proposal.removed.is_empty() && {
            let known = policies
                .removal_guard
                .lock()
                .as_ref()
                .and_then(|(_, removal_guard)| is_held_by(removal_guard));
            known.or_else(|| is_held_by(&self.removal_guard(policies))).unwrap_or(true)
        };
        proposal.decide(subject, is_held)
    }

    /// A member's copies that nothing on the hub accounts for.
    pub fn orphans(&self, member: &Member<MemberObject>) -> Vec<(Key, Arc<MemberObject>)> {
        let stores = member.stores();
        let copies =
            stores.iter().filter(|store| store.resource() != ENDPOINT_SLICE).flat_map(|store| store.all());
        copies.filter(|(key, copy)| !copy.terminating && self.is_orphan(key, member.name())).collect()
    }

    /// Whether nothing on the hub accounts for a copy of this object in this member.
    pub fn is_orphan(&self, key: &Key, member: &str) -> bool {
        match self.hub.object(key) {
            Some(object) => object.record().is_some_and(|record| !record.concerns(member)),
            None => self.hub.has_forgotten(key),
        }
    }

    /// Whether each of [`PolicySnapshot::members`] has an outage that moves its replicas.
    pub fn outages(&self, policies: &PolicySnapshot) -> Vec<Outage> {
        let now = self.clock.now();
        let history = |(member, cluster_info): (&Arc<Member<MemberObject>>, &Arc<ClusterInfo>)| {
            member.with_health(|health| probes::probe_history(health, cluster_info, &self.settings, now))
        };
        let histories: Vec<_> =
            policies.members.iter().zip(policies.rules.cluster_infos.values()).map(history).collect();
        histories.iter().map(|history| history.outage(&histories, self.settings.failover_after)).collect()
    }
}
