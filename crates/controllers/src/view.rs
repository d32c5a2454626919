//! The whole federation as the caches show it: policies' verdicts, and a snapshot of any one object.
//! The controller and the read-only commands both plan from here.

use std::{collections::HashMap, sync::Arc};

use federate_api::{Mode, Names};
use federate_informer::{Fleet, Key, Member, Observed};
use parking_lot::Mutex;

use crate::{
    Clock, Settings,
    cluster::{Outage, Pulse},
    hub::{CLUSTER, Hub},
    kinds::{self, Kind},
    model::{Copy, HubObject},
    plan::{Activity, Gate, MemberView, Outcome, Problem, Snapshot},
    policy::{Decision, Proposal, Review, Rules, Site, Subject, propose},
    traffic::Routed,
};

/// The rules and the members at one moment. A plan and the review that it relies on must share one.
pub struct Edition {
    revisions: [u64; 4],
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
            self.fleet.revision(),
        ];
        if let Some(edition) = cached.as_ref().filter(|edition| edition.revisions == revisions) {
            return edition.clone();
        }
        let members = self.fleet.members();
        let site = |member: &Arc<Member<Copy>>| {
            let cluster = self.hub.clusters.last_known(&CLUSTER.key("", member.name()));
            (
                member.name().to_string(),
                Arc::new(cluster.map(|cluster| Site::of(&cluster)).unwrap_or_default()),
            )
        };
        let rules = Rules::new(
            [placements.all(), cluster_placements.all()].concat(),
            members.iter().map(site).collect(),
        );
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
        let revisions: Vec<_> = self.hub.objects.iter().map(|cache| cache.revision()).collect();
        if let Some((_, review)) = cached.as_ref().filter(|(then, _)| *then == revisions) {
            return review.clone();
        }
        let objects: Vec<_> = self.hub.objects.iter().flat_map(|cache| cache.all()).collect();
        let namespaces: HashMap<_, _> = objects
            .iter()
            .filter(|(key, _)| key.is_namespace())
            .map(|(key, object)| (&key.name, &**object))
            .collect();
        let subjects = objects
            .iter()
            .filter_map(|(key, object)| Subject::new(key, object, namespaces.get(&key.namespace).copied()));
        let proposals = subjects.map(|subject| (subject, self.propose(subject, edition)));
        let review = Arc::new(Review::new(proposals, &edition.rules, self.settings.max_removals));
        cached.insert((revisions, review)).1.clone()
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
        let subject = object.as_deref().and_then(|object| Subject::new(key, object, namespace.as_deref()));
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
        let members = members.map(|((member, site), outage)| MemberView {
            site: site.clone(),
            outage,
            is_in_use: in_use.contains(&**member.name()),
            is_routed: self.routed.leads_to(key, member.name()),
            ..member_view(member, key, kind, &activity)
        });
        Snapshot {
            key: key.clone(),
            kind,
            settings: self.settings,
            now: self.clock.now(),
            random: rand::random::<u32>() as usize,
            decision: subject.map(|subject| self.decide(subject, &edition)),
            neighbours: subject.map(|subject| self.neighbours(subject, kind)).unwrap_or_default(),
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
        let caches = kinds::ALL
            .iter()
            .filter(|kind| only(**kind))
            .filter_map(|kind| self.hub.cache_of(kind.resource()));
        caches
            .flat_map(|cache| cache.within(namespace))
            .filter(|(_, object)| object.manifest.is_some())
            .collect()
    }

    /// The other objects that this one's record depends on.
    fn neighbours(&self, Subject { key, object, .. }: Subject<'_>, kind: &dyn Kind) -> Vec<Arc<HubObject>> {
        let found = if key.is_namespace() && object.record().is_some_and(|record| record.mode == Mode::None) {
            self.contents(&key.name, |_| true)
        } else if !kind.is_workload() && !object.pod_labels.is_empty() {
            self.contents(&key.namespace, |kind| kind.is_workload())
        } else {
            Vec::new()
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
        } else if let Some(subject) = subject.filter(|subject| subject.object.replicas.is_none()) {
            // Pods that wait for their replacements still need their configuration and their Service.
            for (key, object) in self.contents(&key.namespace, |kind| kind.is_workload()) {
                let Some(record) = object.record() else { continue };
                members.extend(record.leaving.iter().cloned());
                let proposal = Subject::new(&key, &object, Some(subject.namespace))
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
    let store = member.store(key.resource);
    let problem = match store.and_then(|store| store.error()) {
        Some(error) if !error.is_outage() => Some(Problem::refused(kind.explain(&error))),
        _ if is_failing => Some(Problem::waiting("does not answer")),
        _ => None,
    };
    let unsynced_since = store.and_then(|store| store.unsynced_since());
    let gate = |namespace: Key| namespace_gate(member, &activity(member.name(), &namespace), &namespace);
    MemberView {
        name: member.name().clone(),
        site: Arc::default(),
        ready,
        outage: Outage::None,
        copy: member.get(key),
        last_known: store.and_then(|store| store.last_known(key)),
        loading_for: unsynced_since.filter(|_| ready && problem.is_none()).map(|since| since.elapsed()),
        problem,
        namespace: key.parent().map_or(Gate::Open, gate),
        is_in_use: false,
        is_routed: false,
        activity: own,
    }
}

fn namespace_gate(member: &Member<Copy>, activity: &Activity, namespace: &Key) -> Gate {
    match (member.get(namespace), activity.last.as_ref().map(|attempt| &attempt.outcome)) {
        _ if &*namespace.name == "default" => Gate::Open,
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
