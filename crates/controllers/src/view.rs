//! The whole federation as the caches show it: policies' verdicts, and a snapshot of any one object.
//! The controller and the read-only commands both plan from here.

use std::{collections::HashMap, sync::Arc, time::Duration};

use federate_api::{Mode, Names, keys::CLUSTER_SET};
use federate_informer::{Fleet, Key, Member, Observed, Resource, Store};
use parking_lot::Mutex;

use crate::{
    Clock, Settings,
    cluster::{Outage, Pulse},
    hub::{CLUSTER, Hub},
    kinds::{Autoscaler, ENDPOINT_SLICE, Kind, Reach},
    model::{Copy, HubObject, Shape},
    plan::{Activity, Gate, MemberView, Outcome, Problem, Snapshot},
    policy::{Decision, Proposal, Review, Rules, Site, Subject, propose},
    traffic::Routed,
};

/// How long a member may lack an API before that is reported: its CRD may be on the way.
const API_GRACE: Duration = Duration::from_secs(5);

/// The rules and the members at one moment. A plan and the review that it relies on must share one.
pub struct Edition {
    revisions: [u64; 5],
    pub rules: Arc<Rules>,
    /// Sorted by name, as the rules' sites are.
    pub members: Vec<Arc<Member<Copy>>>,
    /// With the object caches' revisions when it was made.
    review: Mutex<Option<(Vec<u64>, Arc<Review>)>>,
}

pub struct View {
    pub settings: Settings,
    pub clock: Arc<dyn Clock>,
    pub hub: Arc<Hub>,
    pub fleet: Fleet<Copy>,
    pub routed: Routed,
    edition: Mutex<Option<Arc<Edition>>>,
}

impl View {
    pub fn new(settings: Settings, clock: Arc<dyn Clock>, hub: Arc<Hub>, fleet: Fleet<Copy>) -> Self {
        Self { settings, clock, hub, fleet, routed: Routed::default(), edition: Mutex::default() }
    }

    pub fn edition(&self) -> Arc<Edition> {
        let [placements, cluster_placements] = &self.hub.policies;
        let mut cached = self.edition.lock();
        let revisions = [
            placements.revision(),
            cluster_placements.revision(),
            self.hub.clusters.revision(),
            self.hub.sets.revision(),
            self.fleet.revision(),
        ];
        if let Some(edition) = cached.as_ref().filter(|edition| edition.revisions == revisions) {
            return edition.clone();
        }
        let members = self.fleet.members();
        let sets = self.hub.sets.all();
        let formed = || sets.iter().filter_map(|(key, set)| Some((&*key.name, set.members()?)));
        let set_of: HashMap<_, _> = formed()
            .flat_map(|(set, members)| members.into_iter().map(move |member| (member, set)))
            .collect();
        let site = |member: &Arc<Member<Copy>>| {
            let cluster = self.hub.clusters.last_known(&CLUSTER.key("", member.name()));
            let mut site = cluster.map(|cluster| Site::of(&cluster)).unwrap_or_default();
            if let (Some(labels), Some(set)) = (&mut site.labels, set_of.get(&**member.name())) {
                labels.insert(CLUSTER_SET.into(), (*set).to_owned());
            }
            (member.name().to_string(), Arc::new(site))
        };
        let mut rules = Rules::new(
            [placements.all(), cluster_placements.all()].concat(),
            members.iter().map(site).collect(),
        );
        rules.sets = formed().map(|(set, _)| set.to_owned()).collect();
        cached
            .insert(Arc::new(Edition {
                revisions,
                rules: Arc::new(rules),
                members,
                review: Mutex::default(),
            }))
            .clone()
    }

    /// Reviews every object, unless none has changed since the last time.
    pub fn review(&self, edition: &Edition) -> Arc<Review> {
        let mut cached = edition.review.lock();
        let revisions = self.hub.object_revisions();
        if let Some((_, review)) = cached.as_ref().filter(|(then, _)| *then == revisions) {
            return review.clone();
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
        let proposals = subjects.map(|subject| (subject, self.propose(subject, edition)));
        let review = Arc::new(Review::new(proposals, &edition.rules, self.settings.max_removals));
        cached.insert((revisions, review)).1.clone()
    }

    /// See [`Subject::new`]. Whether a binding's accounts are propagated takes a look at other Namespaces.
    pub fn subject<'a>(
        &self,
        key: &'a Key,
        object: &'a HubObject,
        parent: Option<&'a HubObject>,
    ) -> Option<Subject<'a>> {
        let mut subject = Subject::new(key, object, parent)?;
        if let Reach::Within(namespaces) = &object.reach {
            let is_propagated = |name: &String| {
                self.hub
                    .object(&Resource::NAMESPACE.key("", name))
                    .is_some_and(|namespace| !namespace.hub_only)
            };
            subject.needs_naming = !namespaces.iter().all(is_propagated);
        }
        Some(subject)
    }

    /// Whether some member that has not failed has a cache for which `is_awaited` holds.
    pub fn awaits(&self, is_awaited: impl Fn(&Store<Copy>) -> bool) -> bool {
        self.fleet.members().iter().any(|member| {
            member.with_health(|health| health.fault.is_none())
                && member.stores().iter().any(|store| is_awaited(store))
        })
    }

    fn propose(&self, subject: Subject<'_>, edition: &Edition) -> Proposal {
        propose(subject, &edition.rules, &self.settings, self.clock.now())
    }

    fn decide(&self, subject: Subject<'_>, edition: &Edition) -> Decision {
        let proposal = self.propose(subject, edition);
        // One review serves a whole edit, though each removal that is recorded changes the caches.
        let verdict = |review: &Review| {
            review
                .pending
                .get(subject.key)
                .filter(|pending| pending.removed == proposal.removed)
                .map(|pending| pending.is_held)
        };
        let is_held = !proposal.removed.is_empty() && {
            let known = edition.review.lock().as_ref().and_then(|(_, review)| verdict(review));
            known.or_else(|| verdict(&self.review(edition))).unwrap_or(true)
        };
        proposal.decide(subject, is_held)
    }

    /// A member's copies that nothing on the hub accounts for.
    pub fn orphans(&self, member: &Member<Copy>) -> Vec<(Key, Arc<Copy>)> {
        let stores = member.stores();
        let copies =
            stores.iter().filter(|store| store.resource() != ENDPOINT_SLICE).flat_map(|store| store.all());
        copies.filter(|(key, copy)| !copy.terminating && self.is_orphan(key, member.name())).collect()
    }

    pub fn is_orphan(&self, key: &Key, member: &str) -> bool {
        match self.hub.object(key) {
            Some(object) => object.record().is_some_and(|record| !record.concerns(member)),
            None => self.hub.has_forgotten(key),
        }
    }

    /// What each of the edition's members' state means for its replicas.
    pub fn outages(&self, edition: &Edition) -> Vec<Outage> {
        let now = self.clock.now();
        let pulse = |(member, site): (&Arc<Member<Copy>>, &Arc<Site>)| {
            member.with_health(|health| Pulse::of(health, site, &self.settings, now))
        };
        let pulses: Vec<_> = edition.members.iter().zip(edition.rules.sites.values()).map(pulse).collect();
        pulses.iter().map(|pulse| pulse.outage(&pulses, self.settings.failover_after)).collect()
    }

    /// One object across the federation. `activity` tells what a member's lane is doing for a key. Whether a
    /// deletion may cascade takes a live read, and is left to the caller.
    pub fn snapshot(
        &self,
        key: &Key,
        kind: &'static dyn Kind,
        activity: impl Fn(&Arc<str>, &Key) -> Activity,
    ) -> Snapshot {
        let edition = self.edition();
        let object = self.hub.object(key);
        let namespace = key.parent().and_then(|namespace| self.hub.object(&namespace));
        let subject = object.as_deref().and_then(|object| self.subject(key, object, namespace.as_deref()));
        let tombstone = self.hub.tombstone(key);
        let is_going = |object: &HubObject| {
            object.deleted_at.is_some() || object.record().is_some_and(|r| !r.leaving.is_empty())
        };
        let in_use = if object.as_deref().is_none_or(is_going) {
            self.in_use(key, subject, &edition)
        } else {
            Names::new()
        };

        let members = edition.members.iter().zip(edition.rules.sites.values()).zip(self.outages(&edition));
        let members =
            members.filter(|((member, _), _)| member.admits(key)).map(|((member, site), outage)| {
                MemberView {
                    site: site.clone(),
                    outage,
                    is_in_use: in_use.contains(&**member.name()),
                    is_routed: self.routed.leads_to(key, member.name()),
                    ..member_view(member, key, kind, &activity)
                }
            });
        Snapshot {
            key: key.clone(),
            kind,
            settings: self.settings,
            now: self.clock.now(),
            random: rand::random::<u32>() as usize,
            decision: subject.map(|subject| self.decide(subject, &edition)),
            neighbours: subject.map(|subject| self.neighbours(subject, kind)).unwrap_or_default(),
            needs_naming: subject.is_some_and(|subject| subject.needs_naming),
            revisions: if kind.has_revisions() { self.hub.revisions_of(key) } else { Vec::new() },
            members: members.collect(),
            rules: edition.rules.clone(),
            namespace_allows_cascade: false,
            guarded_since: self.hub.guarded_since(),
            object,
            namespace,
            tombstone,
        }
    }

    fn contents(&self, namespace: &str, only: impl Fn(&dyn Kind) -> bool) -> Vec<(Key, Arc<HubObject>)> {
        let mut contents = self.hub.within(namespace, only);
        contents.retain(|(_, object)| object.manifest.is_some());
        contents
    }

    /// The other objects that this one's record depends on.
    fn neighbours(&self, Subject { key, object, .. }: Subject<'_>, kind: &dyn Kind) -> Vec<Arc<HubObject>> {
        let stays = object.record().is_some_and(|record| record.mode == Mode::None);
        let found = match &object.shape {
            _ if stays && key.is_namespace() => self.contents(&key.name, |_| true),
            _ if stays && kind.is_permanent() => {
                let defined = self.hub.definitions.last_known(key).and_then(|defined| defined.kind);
                defined
                    .and_then(|kind| self.hub.cache_of(kind.resource()))
                    .map(|shelf| shelf.all())
                    .unwrap_or_default()
            }
            Shape::Divisible => {
                let mut autoscalers =
                    self.contents(&key.namespace, |kind| kind.resource() == Autoscaler.resource());
                autoscalers.retain(|(_, found)| {
                    found.deleted_at.is_none()
                        && matches!(&found.shape, Shape::Autoscaler(bounds) if bounds.scales(key))
                });
                autoscalers
            }
            Shape::Autoscaler(bounds) => {
                let shelf = self.hub.shelf(&bounds.group, &bounds.kind);
                let target = shelf
                    .and_then(|shelf| shelf.last_known(&shelf.resource().key(&key.namespace, &bounds.name)));
                return Vec::from_iter(target.filter(|target| target.shape == Shape::Divisible));
            }
            _ if !kind.is_workload() && !object.pod_labels.is_empty() => {
                self.contents(&key.namespace, |kind| kind.is_workload())
            }
            _ => Vec::new(),
        };
        found.into_iter().map(|(_, object)| object).collect()
    }

    /// Members that must keep their copy for now, because of other objects that have yet to leave them.
    fn in_use(&self, key: &Key, subject: Option<Subject<'_>>, edition: &Edition) -> Names {
        let mut members = Names::new();
        if key.is_namespace() {
            let graves =
                self.hub.tombstones.all().into_iter().filter(|(_, grave)| grave.of.namespace == key.name);
            graves.for_each(|(_, grave)| {
                members.extend(grave.spec.members.iter().map(|owed| owed.name.clone()))
            });
            let contents = self.contents(&key.name, |_| subject.is_some());
            for record in contents.iter().filter_map(|(_, object)| object.record()) {
                let names = edition.rules.sites.keys();
                members.extend(
                    names.filter(|name| record.includes(name) || record.leaving.contains(*name)).cloned(),
                );
            }
        } else if let Some(subject) = subject
            .filter(|subject| subject.object.replicas.is_none() && subject.object.shape == Shape::Whole)
        {
            // Pods that wait for their replacements still need their configuration and their Service.
            for (key, object) in self.contents(&key.namespace, |kind| kind.is_workload()) {
                let Some(record) = object.record() else { continue };
                members.extend(record.leaving.iter().cloned());
                let proposal = Subject::new(&key, &object, subject.namespace)
                    .map(|workload| self.propose(workload, edition));
                if let Some(next) = proposal.and_then(|proposal| proposal.target.ok()?.members) {
                    let names = edition.rules.sites.keys();
                    members
                        .extend(names.filter(|name| record.includes(name) && !next.contains(*name)).cloned());
                }
            }
        }
        members
    }
}

fn member_view(
    member: &Member<Copy>,
    key: &Key,
    kind: &dyn Kind,
    activity: &impl Fn(&Arc<str>, &Key) -> Activity,
) -> MemberView {
    // The lane is read first: a request that it shows as done has already reached the cache.
    let own = activity(member.name(), key);
    let (ready, is_failing) = member.with_health(|health| (health.ready, health.fault.is_some()));
    let store = member.store(key);
    let (store, error) = (store.as_deref(), store.as_ref().and_then(|store| store.error()));
    let unsynced_for = store.map_or(Some(Duration::ZERO), |store| Some(store.unsynced_since()?.elapsed()));
    let lacks_api = ready && error.as_ref().is_some_and(|error| error.code() == Some(404));
    let problem = match error {
        _ if lacks_api && unsynced_for < Some(API_GRACE) => {
            Some(Problem::waiting("does not serve its kind yet"))
        }
        _ if lacks_api => Some(Problem::lacks_api(key.resource)),
        Some(error) if !error.is_outage() => Some(Problem::refused(kind.explain(&error))),
        _ if is_failing => Some(Problem::waiting("does not answer")),
        _ => None,
    };
    let gate = match (problem.clone().filter(|_| lacks_api), key.parent()) {
        (Some(problem), _) => Gate::Shut(problem),
        (_, Some(namespace)) => namespace_gate(member, &activity(member.name(), &namespace), &namespace),
        (None, None) => Gate::Open,
    };
    MemberView {
        name: member.name().clone(),
        site: Arc::default(),
        ready,
        outage: Outage::None,
        copy: if lacks_api { Observed::Absent } else { member.get(key) },
        lacks_api,
        last_known: store.and_then(|store| store.last_known(key)),
        loading_for: unsynced_for.filter(|_| ready && problem.is_none()),
        problem,
        namespace: gate,
        is_in_use: false,
        is_routed: false,
        activity: own,
    }
}

fn namespace_gate(member: &Member<Copy>, activity: &Activity, namespace: &Key) -> Gate {
    match (member.get(namespace), activity.last.as_ref().map(|attempt| &attempt.outcome)) {
        _ if &*namespace.name == "default" || member.is_confined() => Gate::Open,
        (Observed::Present(copy), _) if copy.terminating => {
            Gate::Shut(Problem::waiting("is still deleting an earlier namespace of this name"))
        }
        (Observed::Present(_), _) => Gate::Open,
        // A namespace that was there before us is not ours to change, but takes our copies.
        (_, Some(Outcome::Failed(problem))) if problem.is_conflict() => Gate::Open,
        (_, Some(Outcome::Failed(problem))) => {
            Gate::Shut(Problem { detail: format!("lacks the namespace, and {}", problem.detail), ..*problem })
        }
        _ => Gate::Pending,
    }
}
