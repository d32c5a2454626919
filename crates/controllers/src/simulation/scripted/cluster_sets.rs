//! A cluster set while members are lost, leave, and the controller restarts.

use federate_api::{Key, Resource};
use serde_json::{Value, json};

use super::{A, B, C, cluster, run, wait};
use crate::simulation::{
    harness::Simulation,
    invariants::{convergence::imported_endpoints, is_shared},
    members::MEMBERS,
    resources::{CLUSTER_SET, DEPLOYMENT, SERVICE, SERVICE_EXPORT, SERVICE_IMPORT, SHOP, SLICE},
    server::NetworkFault,
    world::ServerId,
};

const RESOURCE_EXPORT: &Resource =
    &Resource::new("federate.dev", "v1alpha1", "ResourceExport", "resourceexports");
const RESOURCE_IMPORT: &Resource =
    &Resource::new("federate.dev", "v1alpha1", "ResourceImport", "resourceimports");

fn select(sim: &Simulation, set: &Key, names: &[&str]) {
    sim.upsert(set, json!({"spec": {"clusterID": "hub", "clusters": {"names": names}}}));
}

/// Runs a script once every member is in one set, runs one pod of `web`, and has a ServiceExport from the hub.
fn run_in_set(script: impl AsyncFnOnce(&Simulation, &Key)) {
    run(async |sim| {
        let set = CLUSTER_SET.key("", "prod");
        select(sim, &set, &MEMBERS);
        sim.until_eq(|| sim.field(&set, "/status/readyClusters"), 3).await;
        sim.create(SERVICE, "web", 0);
        sim.create(DEPLOYMENT, "web", 3);
        sim.upsert(&SERVICE_EXPORT.key(SHOP, "web"), json!({"spec": {}}));
        sim.until_eq(|| [A, B, C].map(|member| sources(sim, member)), ["a b c"; 3]).await;
        let conditions = || sim.across(&SERVICE_EXPORT.key(SHOP, "web"), "/status/conditions/0");
        sim.until(|| conditions().iter().all(Value::is_object)).await;
        script(sim, &set).await;
    });
}

/// The source of each endpoint that a member has imported.
fn sources(sim: &Simulation, member: usize) -> String {
    imported_endpoints(&sim.world().members[member], "web").join(" ")
}

/// The members whose exports the hub has recorded.
fn recorded(sim: &Simulation) -> Vec<&'static str> {
    let world = sim.world();
    let is_recorded =
        |name: &&str| world.hub.all(RESOURCE_EXPORT).any(|(_, export)| export["spec"]["clusterID"] == *name);
    MEMBERS.into_iter().filter(is_recorded).collect()
}

/// A member has nothing that the set made, and still has what users made.
#[track_caller]
fn assert_clean(sim: &Simulation, member: usize) {
    assert!(!sim.world().members[member].objects.values().any(|object| is_shared(object)));
    assert!(sim.presence(&SERVICE.key(SHOP, "web"))[member]);
    assert_eq!(sim.across(&SERVICE_EXPORT.key(SHOP, "web"), "/status/conditions")[member], json!([]));
}

#[test]
fn a_lost_members_endpoints_are_withdrawn_until_it_is_back() {
    run_in_set(async |sim, set| {
        sim.set_fault(C, NetworkFault::Silent);
        wait(14).await;
        assert_eq!(sources(sim, A), "a b c");
        sim.until_eq(|| sources(sim, A), "a b").await;
        sim.until_eq(|| sim.field(set, "/status/readyClusters"), 2).await;
        let ready = sim.condition(set, "Ready");
        assert_eq!([&ready["status"], &ready["reason"]], ["False", "NoReadyCluster"]);
        assert_eq!(sim.field(set, "/status/totalClusters"), 3);
        assert_eq!(sim.field(set, "/status/clusterStatuses/2/conditions/0/reason"), "Disconnected");
        sim.world().heal();
        sim.until_eq(|| sources(sim, A), "a b c").await;
    });
}

#[test]
fn losing_most_members_withdraws_no_endpoint() {
    run_in_set(async |sim, _| {
        [B, C].into_iter().for_each(|member| sim.set_fault(member, NetworkFault::Down));
        sim.rest().await;
        assert_eq!((sim.cluster_reason(B, "Failover"), sources(sim, A)), ("Frozen".into(), "a b c".into()));
    });
}

#[test]
fn a_member_that_left_while_offline_is_cleaned_when_it_is_back() {
    run_in_set(async |sim, set| {
        sim.remove_credential(C).await;
        select(sim, set, &["a", "b"]);
        sim.until_eq(|| recorded(sim), ["a", "b"]).await;
        sim.until_eq(|| sim.world().members[A].all(RESOURCE_IMPORT).count(), 1).await;
        sim.start(0).await;
        assert!(sim.presence(set)[C]);
        sim.world().join(C);
        sim.until_eq(|| sim.field(&cluster(C), "/status/clusterSet"), Value::Null).await;
        assert_clean(sim, C);
        assert_eq!(sources(sim, A), "a b");
    });
}

#[test]
fn a_set_that_is_deleted_while_the_controller_and_a_member_are_away_leaves_only_what_users_made() {
    run_in_set(async |sim, set| {
        sim.remove_credential(C).await;
        sim.kill();
        sim.delete(set, true);
        sim.start(0).await;
        sim.until(|| !sim.is_on_hub(set)).await;
        [A, B].into_iter().for_each(|member| assert_clean(sim, member));
        assert_eq!([RESOURCE_EXPORT, RESOURCE_IMPORT].map(|kind| sim.world().hub.all(kind).count()), [0, 0]);
        sim.start(0).await;
        sim.world().join(C);
        sim.until_eq(|| sim.field(&cluster(C), "/status/clusterSet"), Value::Null).await;
        assert_clean(sim, C);
    });
}

#[test]
fn drift_is_repaired_and_neither_a_restart_nor_an_endpoint_writes_a_record() {
    run_in_set(async |sim, _| {
        let (export, import) = (SERVICE_EXPORT.key(SHOP, "web"), SERVICE_IMPORT.key(SHOP, "web"));
        sim.until_eq(|| sim.condition(&export, "Ready")["reason"].clone(), "Exported").await;
        sim.world().members[A].delete(&import, true);
        let slices = Vec::from_iter(sim.world().members[B].all(SLICE).map(|(key, _)| key.clone()));
        slices.iter().for_each(|slice| sim.world().members[B].delete(slice, true));
        sim.rest().await;
        assert_eq!(sim.across(&import, "/spec/type"), ["ClusterSetIP"; 3]);
        assert_eq!([A, B, C].map(|member| sources(sim, member)), ["a b c"; 3]);

        let before = sim.write_count();
        sim.start(0).await;
        sim.rest().await;
        assert_eq!(sim.write_count(), before);

        sim.scale(&DEPLOYMENT.key(SHOP, "web"), 6);
        sim.until_eq(|| sources(sim, A), "a a b b c c").await;
        assert!(
            sim.writes_to(ServerId::Hub, before)
                .iter()
                .all(|write| write.key.resource.group != "federate.dev")
        );

        sim.delete(&export, true);
        sim.until_eq(|| (sim.presence(&import), sources(sim, A)), ([false; 3], String::new())).await;
    });
}

#[test]
fn a_refused_import_stays_reported_across_a_restart_and_until_it_is_fixed() {
    run_in_set(async |sim, set| {
        let import = SERVICE_IMPORT.key(SHOP, "web");
        let reason = || sim.field(set, "/status/clusterStatuses/2/conditions/1/reason");
        sim.world().members[C].delete(&import, true);
        sim.world().members[C].upsert(&import, &json!({"spec": {"type": "Headless"}}));
        sim.until_eq(reason, "Refused").await;
        wait(5).await;

        let before = sim.write_count();
        sim.start(0).await;
        wait(35).await;
        assert_eq!((sim.write_count(), reason()), (before, "Refused".into()));

        sim.kill();
        sim.world().members[C].delete(&import, true);
        sim.start(0).await;
        sim.until_eq(reason, Value::Null).await;
    });
}
