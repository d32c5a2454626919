//! Plays seeded histories of hub changes, and compares the relations with a full pass over all objects.

mod full_pass;
mod objects;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use federate_api::{
    Key,
    keys::{PAUSE_ACKNOWLEDGED, PLACEMENT as RECORD},
    resources::{CLUSTER, CLUSTER_PLACEMENT, CRD},
};
use federate_client::{Client, Error, Query, Request, Transport, Verb, WatchStream};
use federate_core::{
    Settings, kinds,
    kinds::{Claim, Deployment, Kind, Namespace, Service},
    model::{CachedTombstone, HubObject, StoredRevision},
    plan::{Activity, Snapshot},
    relations,
    relations::{ReferenceIndex, Relation},
};
use federate_informer::{Change, Fault, FleetEvent, Health, Reason, Store};
use futures::future::BoxFuture;
use serde_json::{Value, json};

use crate::{
    Clock, Environment,
    caches::{Caches, Purpose},
    hub::HubCaches,
    install::Identity,
};

const MEMBERS: [&str; 3] = ["a", "b", "c"];

/// A hub that answers a write with the written object.
struct Echo;

impl Transport for Echo {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
        let Request::Object(_, Verb::Replace(object)) = request else { panic!("only writes are expected") };
        Box::pin(std::future::ready(Ok(object.clone())))
    }

    fn watch<'a>(&'a self, _: &'a Query, _: u64, _: u32) -> BoxFuture<'a, Result<WatchStream, Error>> {
        Box::pin(std::future::pending())
    }
}

struct Stopped;

impl Clock for Stopped {
    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::UNIX_EPOCH
    }
}

/// Real caches and triggers, which the test feeds in place of the watches.
struct Fixture {
    caches: Caches,
    version: u64,
}

impl Fixture {
    fn new() -> Self {
        let environment =
            Environment { clock: Arc::new(Stopped), ..Environment::real(Client::new(Arc::new(Echo))) };
        let identity = Identity { federation: "prod".into(), hub_uid: "hub".into(), arrival: String::new() };
        let caches = Caches::new(environment, &identity, Settings::default(), Purpose::Command);
        let hub = &caches.view.hub;

        let crd = CRD.key("", objects::CRD_NAME);
        hub.definitions.pretend(&crd, objects::definition());
        let custom = hub.definitions.last_known(&crd).unwrap().kind;
        let kinds = kinds::SPECIAL.iter().copied().chain(custom);
        hub.set_kind_caches(kinds.map(|kind| caches.kind_registry.new_cache(kind)).collect());

        for name in MEMBERS {
            hub.clusters.pretend(&CLUSTER.key("", name), objects::cluster(name));
            let fault = Fault { reason: Reason::CredentialInvalid, message: String::new() };
            caches.view.fleet.connect(name, Err(fault), None, Health::default());
            let key = CLUSTER_PLACEMENT.key("", name);
            hub.policies_like(&key).pretend(&key, objects::policy(&key));
        }
        assert_eq!((hub.clusters.len(), hub.policies[1].len()), (3, 3));
        Self { caches, version: 0 }
    }

    fn hub(&self) -> &HubCaches {
        &self.caches.view.hub
    }

    fn complete(&mut self, key: &Key, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        object["metadata"]["generation"] = self.version.into();
        object["metadata"]["uid"] = "uid".into();
        key.object(object)
    }

    /// Changes a store as a watch event does.
    fn update<T>(&self, store: &Store<T>, key: &Key, new: Option<T>, notify: impl Fn(Change<'_, T>)) {
        let (old, new) = (store.last_known(key), new.map(Arc::new));
        match new.clone() {
            Some(new) => store.remember(store.ticket(), key, self.version, new),
            None => store.pin(key, None),
        }
        if old.is_some() || new.is_some() {
            notify(Change::Object { key, old: old.as_deref(), new: new.as_deref() });
        }
    }

    /// Someone else writes an object, or deletes it.
    fn apply(&mut self, key: &Key, object: Option<Value>) {
        let cache = self.hub().cache_of(key.resource).unwrap();
        let new =
            object.and_then(|object| HubObject::read(cache.kind, key, self.complete(key, object), "prod"));
        self.update(&cache, key, new, |change| self.caches.triggers.on_object(change));
    }

    /// The controller writes an object, and the watch then finds the answer in the cache.
    async fn write(&mut self, key: &Key, object: Value) {
        let (cache, object) = (self.hub().cache_of(key.resource).unwrap(), self.complete(key, object));
        cache.write(&self.caches.view.ungated_client, key, Verb::Replace(&object)).await.unwrap();
        if let Some(cached) = cache.at_version(key, self.version).as_deref() {
            self.caches.triggers.on_object(Change::Object { key, old: Some(cached), new: Some(cached) });
        }
    }

    fn set_tombstone(&mut self, of: &Key, member: Option<&str>) {
        let key = CachedTombstone::key(of);
        let object = member.map(|member| self.complete(&key, objects::tombstone(of, member)));
        let new = object.map(|object| CachedTombstone::read(&key, object).unwrap());
        self.update(&self.hub().tombstones, &key, new, |change| self.caches.triggers.on_tombstone(change));
    }

    fn set_revision(&mut self, key: &Key, of: Option<&str>) {
        let object = of.map(|of| self.complete(key, objects::revision(of)));
        let new = object.map(|object| StoredRevision::read(key, object).unwrap());
        self.update(&self.hub().revisions[0], key, new, |change| self.caches.triggers.on_revision(change));
    }

    /// Empties the queue, and returns the keys that were in it, whatever their delays.
    async fn enqueued(&self) -> BTreeSet<Key> {
        let (queue, mut keys) = (&self.caches.triggers.queue, BTreeSet::new());
        while !queue.is_empty() {
            keys.insert(queue.next().await.key().clone());
        }
        keys
    }

    fn snapshot(&self, key: &Key) -> Snapshot {
        self.caches.view.snapshot(key, self.hub().kind_of(key).unwrap(), |_, _| Activity::default())
    }

    /// The objects whose removals the removal guard now holds.
    fn held(&self) -> BTreeSet<Key> {
        let view = &self.caches.view;
        view.removal_guard(&view.policy_snapshot()).held().map(|(key, _)| key.clone()).collect()
    }

    /// The snapshot of each of these objects that exists or has a Tombstone. No other has anything to plan.
    fn observe(&self, keys: &[Key]) -> BTreeMap<Key, Observation> {
        let snapshots = keys.iter().map(|key| self.snapshot(key));
        let snapshots =
            snapshots.filter(|snapshot| snapshot.object.is_some() || snapshot.tombstone.is_some());
        snapshots.map(|snapshot| (snapshot.key.clone(), Observation::of(snapshot))).collect()
    }
}

/// The parts of a snapshot that come from hub objects, and the plan.
#[derive(Debug, PartialEq)]
struct Observation {
    own: [Option<Arc<HubObject>>; 2],
    neighbours: Vec<HubObject>,
    sharers: Vec<(Key, HubObject)>,
    decisions: String,
    in_use: Vec<bool>,
    needs_naming: bool,
    revisions: Vec<(Key, Arc<StoredRevision>)>,
    tombstone: Option<u64>,
    plan: federate_core::plan::Plan,
}

impl Observation {
    fn of(mut snapshot: Snapshot) -> Self {
        // Changes of these fields enqueue no other object. The plan is compared too, to show that it does not read them.
        let shared = |object: &HubObject| {
            let mut object = object.clone();
            (object.version, object.generation, object.manifest) = (0, 0, None);
            (object.problem, object.status_json) = (None, None);
            object.revision = None;
            object
        };
        snapshot.random = 0;
        let decisions = snapshot.sharers.iter().map(|(.., decision)| decision).chain(&snapshot.decision);
        Self {
            plan: federate_core::plan(&snapshot),
            decisions: format!("{:?} {:?}", Vec::from_iter(decisions), snapshot.assignment),
            neighbours: snapshot.neighbours.iter().map(|object| shared(object)).collect(),
            sharers: snapshot.sharers.iter().map(|(key, object, _)| (key.clone(), shared(object))).collect(),
            in_use: snapshot.members.iter().map(|member| member.is_in_use).collect(),
            needs_naming: snapshot.needs_naming,
            tombstone: snapshot.tombstone.map(|tombstone| tombstone.version),
            revisions: snapshot.revisions,
            own: [snapshot.object, snapshot.namespace],
        }
    }
}

fn assert_equals_full_pass(hub: &HubCaches, context: &str) {
    for cache in hub.kind_caches().iter() {
        let mut rebuilt = ReferenceIndex::default();
        cache.all().iter().for_each(|(key, object)| rebuilt.update(key, None, Some(object)));
        assert_eq!(*cache.index(), rebuilt, "{context}");
    }
    let all = hub.objects();
    for (key, object) in &all {
        let indexed = full_pass::Reads {
            neighbours: relations::neighbours(hub, key, object),
            sharers: relations::sharers(hub, key, object),
            possible_users: relations::possible_users(hub, key, object),
            are_accounts_propagated: relations::are_accounts_propagated(hub, key, object),
        };
        assert_eq!(indexed, full_pass::reads(&all, key, object), "{key}, {context}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_index_equals_a_full_pass_and_every_altered_snapshot_is_enqueued() {
    // The relations by which a change has altered the snapshot of some other object.
    let mut exercised = BTreeSet::new();
    for seed in 0..12 {
        let (mut fixture, mut rng) = (Fixture::new(), fastrand::Rng::with_seed(seed));
        let keys = objects::keys(fixture.hub());
        let mut drafts: BTreeMap<_, _> =
            keys.iter().map(|key| (key, objects::Draft::new(&mut rng))).collect();
        for (key, draft) in &drafts {
            fixture.apply(key, Some(draft.render(key)));
        }
        fixture.enqueued().await;
        let (mut held_before, mut before) = (fixture.held(), fixture.observe(&keys));
        for step in 0..150 {
            // The first keys are the Namespaces, which most relations involve.
            let key = &keys[if rng.u8(..8) == 0 { rng.usize(..2) } else { rng.usize(..keys.len()) }];
            let draft = drafts.get_mut(key).unwrap();
            draft.edit(&mut rng);
            let old = fixture.hub().object(key);
            match rng.u8(..16) {
                0 => fixture.apply(key, None),
                1 => fixture.set_tombstone(key, rng.choice([Some("a"), Some("b"), None]).unwrap()),
                2 => {
                    let revision = kinds::ReplicaSet.resource().key("shop", "web-b-1");
                    fixture.set_revision(&revision, rng.choice([Some("web"), Some("web-b"), None]).unwrap());
                }
                3..8 => fixture.write(key, draft.render(key)).await,
                _ => fixture.apply(key, Some(draft.render(key))),
            }
            let context = format!("seed {seed}, step {step}, after a change of {key}");
            assert_equals_full_pass(fixture.hub(), &context);

            let (held, after, enqueued) = (fixture.held(), fixture.observe(&keys), fixture.enqueued().await);
            // The removal guard judges all the removals of one edit together, which is no relation between two objects.
            let is_rejudged =
                |other: &Key| other != key && held.contains(other) != held_before.contains(other);
            let new = fixture.hub().object(key);
            let readers = relations::readers_of_object(fixture.hub(), key, old.as_deref(), new.as_deref());
            for (altered, now) in after.iter().filter(|(key, now)| before.get(*key) != Some(now)) {
                let is_exempt = is_rejudged(altered) || now.sharers.iter().any(|(key, _)| is_rejudged(key));
                assert!(is_exempt || enqueued.contains(altered), "{altered} was not enqueued: {context}");
                exercised
                    .extend(readers.iter().filter(|(key, _)| key == altered).map(|(_, relation)| *relation));
            }
            (held_before, before) = (held, after);
        }
    }
    use Relation::*;
    assert_eq!(
        exercised,
        [Contents, ScaleTarget, Workloads, PossibleUsers, AccountNamespace, Claim, Uses, Application].into()
    );
}

fn with_claim(name: &str) -> Value {
    json!({"spec": {"template": {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": name}}]}}}})
}

/// A claim and one user of it, with nothing enqueued.
async fn claim_and_user(claim: Value) -> (Fixture, [Key; 2]) {
    let keys = [Claim.resource().key("shop", "data"), Deployment.resource().key("shop", "db")];
    let mut fixture = Fixture::new();
    fixture.apply(&keys[0], Some(claim));
    fixture.apply(&keys[1], Some(with_claim("data")));
    fixture.enqueued().await;
    (fixture, keys)
}

#[tokio::test(start_paused = true)]
async fn ending_a_claims_pause_enqueues_its_users() {
    let acknowledged = json!({"metadata": {"annotations": {PAUSE_ACKNOWLEDGED: "true"}}});
    let (mut fixture, keys) = claim_and_user(acknowledged).await;
    fixture.write(&keys[0], json!({})).await;
    assert_eq!(fixture.enqueued().await, keys.into());
}

#[tokio::test(start_paused = true)]
async fn editing_only_the_manifest_of_a_claims_user_enqueues_the_claim() {
    let (mut fixture, keys) = claim_and_user(json!({})).await;
    let mut edited = with_claim("data");
    edited["spec"]["minReadySeconds"] = 1.into();
    fixture.apply(&keys[1], Some(edited));
    assert_eq!(fixture.enqueued().await, keys.into());
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_keeps_its_namespace_in_a_member_and_its_removal_enqueues_the_namespace() {
    let (namespace, deleted) = (Namespace.resource().key("", "shop"), Service.resource().key("shop", "web"));
    let mut fixture = Fixture::new();
    for (owed_to, in_use) in [(Some("b"), [false, true, false]), (None, [false; 3])] {
        fixture.set_tombstone(&deleted, owed_to);
        assert_eq!(Observation::of(fixture.snapshot(&namespace)).in_use, in_use);
        assert_eq!(fixture.enqueued().await, [namespace.clone(), deleted.clone()].into());
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_a_claims_copies_enqueues_its_users() {
    let (fixture, keys) = claim_and_user(json!({})).await;
    let (triggers, key) = (&fixture.caches.triggers, &keys[0]);
    let [pending, bound] = ["Pending", "Bound"].map(|phase| objects::claim_copy(key, phase));
    assert_eq!([&pending, &bound].map(Claim::is_bound), [false, true]);
    triggers.resync();
    fixture.enqueued().await;

    let changed = |old| Change::Object { key, old, new: Some(&bound) };
    for change in [changed(Some(&pending)), changed(None), Change::Synced] {
        triggers.on_member(&FleetEvent::Store(Claim.resource(), change));
        triggers.resync();
        assert_eq!(fixture.enqueued().await, keys.clone().into());
    }
}

#[tokio::test(start_paused = true)]
async fn plain_deployments_read_no_other_object_and_take_no_room_in_the_index() {
    let mut fixture = Fixture::new();
    let placed = |replicas: u32, image: &str| {
        let mut object = objects::placed();
        object["spec"] =
            json!({"replicas": replicas, "template": {"spec": {"containers": [{"image": image}]}}});
        object
    };
    fixture.apply(&Namespace.resource().key("", "shop"), Some(objects::placed()));
    let service = Service.resource().key("shop", "web");
    fixture.apply(&service, Some(json!({"spec": {"selector": {"app": "web"}}})));
    let keys = Vec::from_iter((0..1000).map(|n| Deployment.resource().key("shop", &format!("web-{n}"))));
    keys.iter().for_each(|key| fixture.apply(key, Some(placed(1, "v1"))));
    fixture.enqueued().await;
    assert_eq!(*fixture.hub().cache_of(Deployment.resource()).unwrap().index(), ReferenceIndex::default());

    let (key, snapshot) = (&keys[0], fixture.snapshot(&keys[0]));
    assert!(snapshot.decision.is_some() && snapshot.neighbours.is_empty() && snapshot.sharers.is_empty());
    let mut edited = placed(1, "v2");
    edited["status"] = json!({"readyReplicas": 1});
    fixture.apply(key, Some(edited.clone()));
    assert_eq!(fixture.enqueued().await, [key.clone()].into());

    // The Service makes them one application, whose workloads read in which members the others run.
    let mut set_share = |fixture: &mut Fixture, share: u32| {
        let record = json!({"v": 1, "mode": "divided", "split": {"a": share}});
        edited["metadata"]["annotations"][RECORD] = record.to_string().into();
        fixture.apply(key, Some(edited.clone()));
    };
    set_share(&mut fixture, 1);
    assert_eq!(fixture.enqueued().await, keys.iter().chain([&service]).cloned().collect());

    // Only a change that the Service reads enqueues the Service, and then after a delay.
    let began = tokio::time::Instant::now();
    set_share(&mut fixture, 2);
    assert_eq!(fixture.enqueued().await, [key.clone(), service].into());
    assert!(began.elapsed() >= Duration::from_secs(1));
}
