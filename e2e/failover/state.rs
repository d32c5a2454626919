//! What a member has gained since a workload was placed there: a volume, or more pods. Both need two members.

use serde_json::{Value, json};

use super::FLAGS;
use crate::support::{
    Scenario, await_eq, await_text,
    objects::{autoscaler, deployment, job, list, object, volume_claim},
    pool::pooled,
};

const CLAIM: &str = "persistentvolumeclaims/data";
const DB: &str = "deployments/db";

fn with_claim(mut workload: Value) -> Value {
    workload["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    workload
}

#[test]
fn the_users_of_a_claim_stay_with_its_volume() {
    let sandbox = &pooled(2, FLAGS);
    let s = Scenario::new(sandbox, "one-claim");
    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}});
    let volume = object("v1", "PersistentVolume", "one-claim", json!({"spec": spec}));
    s.members.iter().for_each(|member| member.apply(&volume));
    let (db, migrate) = (with_claim(deployment("db", 2)), with_claim(job("migrate", "app", json!({}))));
    s.hub.apply(&list([volume_claim("data"), db.clone(), migrate]));
    s.await_rollout(DB);
    s.hub.await_field("jobs/migrate", "/status/succeeded", 1);
    s.hub.await_field(CLAIM, "/status/phase", "Bound");
    let home = s.presence(CLAIM);
    let running = Vec::from_iter(home.iter().map(|is_home| if *is_home { 2 } else { 0 }));
    assert_eq!((s.presence("jobs/migrate"), s.split(DB)), (home.clone(), running.clone()));
    assert_eq!(running.iter().sum::<i64>(), 2);

    let member = &s.members[usize::from(home[1])].name;
    s.federate(&format!("cordon {member}")).unwrap();
    s.hub.kubectl("scale deployment db --replicas=0");
    await_eq(|| s.split(DB), [0, 0]);
    s.hub.kubectl("scale deployment db --replicas=2");
    await_eq(|| s.split(DB), running.clone());
    s.hub.kubectl("delete deployment/db job/migrate");
    s.hub.apply(&db);
    s.await_rollout(DB);
    assert_eq!((s.split(DB), s.presence(CLAIM)), (running.clone(), home.clone()));

    // Nothing on the hub remembers a claim that is released.
    s.hub.kubectl("delete deployment db");
    s.hub.kubectl("delete pvc data --cascade=orphan");
    s.hub.apply(&list([volume_claim("data"), db]));
    s.await_rollout(DB);
    await_eq(|| s.presence(CLAIM), home);
    assert_eq!(s.split(DB), running);
    s.assert_settled();
}

#[test]
fn a_drain_replaces_the_pods_that_autoscalers_run() {
    let sandbox = &pooled(2, FLAGS);
    let (s, both) = (Scenario::new(sandbox, "autoscaled"), ["deployments/ours", "deployments/theirs"]);
    s.hub.apply(&list([deployment("ours", 2), autoscaler("ours", 2, 8), deployment("theirs", 2)]));
    both.iter().for_each(|workload| s.await_rollout(workload));
    s.await_copies("horizontalpodautoscalers/ours");
    for member in &s.members {
        member.apply(&autoscaler("theirs", 1, 5));
        // What the autoscalers do when their pods are busy.
        member.kubectl("scale deployment ours theirs --replicas=3");
    }
    let available = || both.map(|workload| s.across(workload, "/status/availableReplicas"));
    await_eq(available, [[3, 3]; 2]);

    // The quota has room for the planned shares, and not for what ran.
    s.members[0].kubectl("create quota some --hard=pods=6");
    s.members[0].await_field("resourcequotas/some", "/status/used/pods", "6");
    let stuck = || s.federate("drain member-2 --timeout 2s").unwrap_err();
    await_text(
        stuck,
        "Deployment autoscaled/ours (3, waiting for replacements: member-1 has 3 of 6 available",
    );
    await_eq(|| both.map(|workload| s.split(workload)), [[6, 3], [5, 3]]);

    s.members[0].kubectl("delete quota some");
    assert!(s.federate("drain member-2").unwrap().contains("member-2 drained"));
    assert_eq!(available().map(|counts| counts[0].clone()), [6, 5]);
    assert_eq!(both.map(|workload| s.split(workload)), [[6, 0], [5, 0]]);
    s.members[0].await_field("horizontalpodautoscalers/ours", "/spec/minReplicas", 2);
    s.assert_settled();
}
