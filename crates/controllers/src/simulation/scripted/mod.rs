//! Histories that are written out, for what depends on minutes passing, on the exact moment of a fault, or on hundreds
//! of objects. The controller has its default flags, and every write is checked against the invariants.

mod applications;
mod budgets;
mod cluster_sets;
mod dns;
mod election;
mod failover;
mod network;
mod outage;
mod restart;
mod scale;
mod scheduling;
mod waves;

use std::time::Duration;

use federate_api::{Key, Resource};
use federate_api::{
    Record,
    keys::{RELEASED_BY, SYSTEM_NAMESPACE},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    harness::{Simulation, TICK, simulate},
    invariants::convergence,
    manifests::{content_pointer, manifest},
    members::MEMBERS,
    resources::{
        self, CLUSTER, DEPLOYMENT, EVENT, FEDERATION, NAMESPACE, PLACEMENT, SECRET, SHOP, is_managed,
        replicas, text,
    },
    server::NetworkFault,
    world::{ServerId, World, Write},
};
use federate_core::DefaultDeletion;

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

/// Runs a script in a federation that cascades by default. A failure prints the trace.
fn run(script: impl AsyncFnOnce(&Simulation)) {
    run_with(|_| {}, script);
}

fn run_with(configure: impl FnOnce(&mut World), script: impl AsyncFnOnce(&Simulation)) {
    let configure = |world: &mut World| {
        world.flags.settings.default_deletion = Some(DefaultDeletion::Cascade);
        configure(world);
    };
    let outcome = simulate(0, configure, async |sim| {
        script(sim).await;
        Ok(())
    });
    outcome.result.unwrap_or_else(|why| panic!("{}\n{why}", outcome.trace.join("\n")));
}

async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

fn cluster(member: usize) -> Key {
    CLUSTER.key("", MEMBERS[member])
}

/// What scripts do and read.
impl Simulation {
    /// Merges `content` into a hub object, or creates the object.
    #[track_caller]
    fn upsert(&self, key: &Key, content: Value) {
        assert!(self.world().hub.upsert(key, &content), "the hub refuses {key}");
        self.world().note(&format!("{key} is applied"));
    }

    /// Applies the first revision of an object in the users' namespace. See [`manifest`] for `size`.
    #[track_caller]
    fn create(&self, resource: &'static Resource, name: &str, size: usize) -> Key {
        let key = resource.key(SHOP, name);
        self.upsert(&key, manifest(&key, 1, size));
        key
    }

    /// Creates a namespace with one object in it.
    fn create_in(&self, namespace: &str, resource: &'static Resource) -> (Key, Key) {
        let keys = (NAMESPACE.key("", namespace), resource.key(namespace, "app"));
        self.upsert(&keys.0, json!({}));
        self.upsert(&keys.1, manifest(&keys.1, 1, 3));
        keys
    }

    /// Sets the field that edits change, on the hub or in a member.
    fn set_content(&self, server: ServerId, key: &Key, content: &str) {
        self.world()
            .server(server)
            .edit(key, |object| *object.pointer_mut(content_pointer(key)).unwrap() = content.into());
        self.world().note(&format!("{key} is edited in {server:?}"));
    }

    fn scale(&self, key: &Key, replicas: u64) {
        self.upsert(key, json!({"spec": {"replicas": replicas}}));
    }

    fn delete(&self, key: &Key, cascades: bool) {
        self.world().hub.delete(key, cascades);
        self.world().note(&format!("{key} is deleted, cascading: {cascades}"));
    }

    /// Creates a Placement for the objects of one name.
    fn place(&self, name: &str, mut spec: Value) {
        spec["resources"] = json!([{"name": name}]);
        self.upsert(&PLACEMENT.key(SHOP, name), json!({"spec": spec}));
    }

    /// Edits a Cluster's spec, as `federate cordon`, `drain` and `pause` do.
    fn edit_cluster(&self, member: usize, spec: Value) {
        self.upsert(&cluster(member), json!({"spec": spec}));
    }

    fn set_fault(&self, member: usize, fault: NetworkFault) {
        self.world().set_fault(ServerId::Member(member), fault);
    }

    /// Deletes a member's credential, which takes the member offline at once. [`World::join`] brings it back.
    async fn remove_credential(&self, member: usize) {
        self.delete(&SECRET.key(SYSTEM_NAMESPACE, MEMBERS[member]), true);
        self.until_eq(|| self.cluster_reason(member, "Ready"), "CredentialInvalid").await;
    }

    fn kill(&self) {
        self.world().restart(0, None);
    }

    /// Starts a process, or kills it and starts it again, and waits until it is ready.
    async fn start(&self, process: usize) {
        self.world().restart(process, Some(Duration::ZERO));
        sleep(TICK).await;
        self.until(|| self.is_ready(process)).await;
    }

    /// Waits until the controller has nothing left to write. Panics if the writes never cease.
    async fn rest(&self) {
        self.settle().await.unwrap();
    }

    #[track_caller]
    fn assert_converged(&self, keys: &[Key]) {
        convergence::check(&self.world(), keys).unwrap();
    }

    /// A field of a hub object; null if either is missing.
    fn field(&self, key: &Key, pointer: &str) -> Value {
        self.world().hub.get(key).and_then(|object| object.pointer(pointer)).cloned().unwrap_or_default()
    }

    /// A field of each member's copy.
    fn across(&self, key: &Key, pointer: &str) -> [Value; 3] {
        let world = self.world();
        world
            .members
            .each_ref()
            .map(|member| member.get(key).and_then(|copy| copy.pointer(pointer)).cloned().unwrap_or_default())
    }

    fn contents(&self, key: &Key) -> [Value; 3] {
        self.across(key, content_pointer(key))
    }

    fn uids(&self, key: &Key) -> [Value; 3] {
        self.across(key, "/metadata/uid")
    }

    fn is_on_hub(&self, key: &Key) -> bool {
        self.world().hub.get(key).is_some()
    }

    /// Which members have an object of this name.
    fn presence(&self, key: &Key) -> [bool; 3] {
        self.world().members.each_ref().map(|member| member.get(key).is_some())
    }

    /// Waits until every member has each object.
    async fn until_delivered(&self, keys: &[Key]) {
        self.until(|| keys.iter().all(|key| self.presence(key) == [true; 3])).await;
    }

    /// Each member's replicas of a workload.
    fn split(&self, key: &Key) -> [u64; 3] {
        self.world().members.each_ref().map(|member| member.get(key).map_or(0, replicas))
    }

    /// Waits until the hub shows a Deployment as rolled out, as `kubectl rollout status` does.
    async fn until_rolled_out(&self, key: &Key) {
        assert_eq!(key.resource, DEPLOYMENT);
        let counts = ["/status/replicas", "/status/updatedReplicas", "/status/availableReplicas"];
        self.until(|| {
            self.field(key, "/status/observedGeneration") == self.field(key, "/metadata/generation")
                && counts.iter().all(|count| self.field(key, count) == self.field(key, "/spec/replicas"))
        })
        .await;
    }

    fn record(&self, key: &Key) -> Record {
        self.world().hub.get(key).and_then(resources::record).unwrap_or_default()
    }

    /// A hub object's condition, or null.
    fn condition(&self, key: &Key, type_: &str) -> Value {
        resources::condition(&self.field(key, ""), type_).clone()
    }

    fn cluster_reason(&self, member: usize, type_: &str) -> Value {
        self.condition(&cluster(member), type_)["reason"].clone()
    }

    /// The first Event on the hub whose message has this text.
    fn event(&self, message: &str) -> Option<Value> {
        let world = self.world();
        let mut events = world.hub.all(EVENT).map(|(_, event)| event);
        events.find(|event| text(&event["message"]).contains(message)).cloned()
    }

    /// Whether any replica has moved, by the Event that every move makes.
    fn has_moved(&self) -> bool {
        self.world().hub.all(EVENT).any(|(_, event)| event["reason"] == "Moved")
    }

    /// How many writes the controllers have sent, apart from those of the Lease.
    fn write_count(&self) -> usize {
        self.world().writes.len()
    }

    /// The writes to one server after the first `skipped` of all writes.
    fn writes_to(&self, server: ServerId, skipped: usize) -> Vec<Write> {
        self.world().writes[skipped..].iter().filter(|write| write.server == server).cloned().collect()
    }

    /// The names of the objects in [`Self::writes_to`] a member.
    fn names_written(&self, member: usize, skipped: usize) -> Vec<String> {
        self.writes_to(ServerId::Member(member), skipped)
            .iter()
            .map(|write| write.key.name.to_string())
            .collect()
    }

    #[track_caller]
    fn assert_released(&self, key: &Key) {
        for member in &self.world().members {
            let copy = member.get(key).unwrap_or_else(|| panic!("{key} is gone from {}", member.name));
            assert!(
                !is_managed(copy) && copy["metadata"]["annotations"][RELEASED_BY] == FEDERATION,
                "{copy}"
            );
        }
    }

    /// Whether a process's `/metrics` has this line.
    fn has_metric(&self, process: usize, line: &str) -> bool {
        self.controller(process)
            .is_some_and(|controller| controller.metrics().lines().any(|found| found == line))
    }
}
