//! Reading and acting on members' pods, Jobs and claims with kubectl.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{assert_has, await_pods, gateway, name, warnings};
use crate::support::{
    Scenario, await_eq, await_text,
    objects::{deployment, job, list, object, volume_claim, workload},
    sandbox::local,
};

fn owner(object: &Value) -> (&Value, &Value) {
    let owner = &object["metadata"]["ownerReferences"][0];
    (&owner["name"], &owner["uid"])
}

fn identity(object: &Value) -> (&Value, &Value) {
    (&object["metadata"]["name"], &object["metadata"]["uid"])
}

#[test]
fn kubectl_gets_describes_and_reads_the_pods_of_every_member() {
    let s = Scenario::divided(local(), "shown");
    let g = gateway(&s);
    g.apply(&deployment("web", 6));
    let names = await_pods(&g, 6);
    let in_members = s.members.iter().flat_map(|member| {
        member.list("pods").into_iter().map(|pod| format!("{}.{}", name(&pod), member.name))
    });
    assert_eq!(BTreeSet::from_iter(names.clone()), in_members.collect());
    assert_eq!(s.hub.list("pods"), [] as [Value; 0]);

    let (pod, revision) = (&names[0], &s.hub.list("replicasets")[0]);
    let (own_name, member) = pod.rsplit_once('.').unwrap();
    assert_eq!(owner(&g.get(&format!("pods/{pod}"))), identity(revision));
    assert_eq!(name(&g.get(&format!("pods/{own_name}"))), *pod);
    assert_has(&g.kubectl(&format!("describe replicaset {}", name(revision))), &["6 Running"]);

    for chunk in [0, 1, 4] {
        let table = g.kubectl(&format!("get pods --chunk-size={chunk}"));
        let mut rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
        assert_eq!(rows.next().unwrap(), ["NAME", "READY", "STATUS", "RESTARTS", "AGE", "MEMBER"]);
        let mut shown = Vec::from_iter(rows.filter(|row| row[0].ends_with(row[5])).map(|row| row[0]));
        shown.sort_unstable();
        assert_eq!(shown, names, "{table}");
    }
    assert_eq!(g.list("pods?limit=1").len(), 1);
    let selected = |flags: &str| g.kubectl(&format!("get pods -o name {flags}")).lines().count();
    let by_name = format!("--field-selector metadata.name={pod}");
    assert_eq!(
        ["-l app=web", "-l app=other", &by_name, &by_name.replace('=', "!=")].map(selected),
        [6, 0, 1, 5]
    );
    assert_has(&g.kubectl("get pods -A -o wide"), &[pod, &format!("{member}-node-")]);

    await_text(
        || g.kubectl(&format!("describe pod {pod}")),
        &format!("Successfully assigned shown/{own_name}"),
    );
    await_text(|| g.kubectl("describe deployment web"), "member-3: Scaled up replica set");
    assert_has(&g.kubectl("get events"), &["MEMBER", &format!("pod/{pod}")]);
    assert_has(&g.kubectl(&format!("logs {pod}")), &["(app:1) is simulated"]);
    assert_eq!(g.kubectl("logs -l app=web --prefix").lines().count(), 6);
    assert_has(
        &g.try_kubectl(&format!("logs --previous {pod}")).unwrap_err(),
        &["previous terminated container"],
    );
    assert_has(&g.kubectl("top pods"), &[pod, "1m", "1Mi"]);
    assert_has(&warnings(&g, &format!("top pod {pod}"), ""), &["these figures are simulated"]);
    s.assert_settled();
}

#[test]
fn the_owners_of_many_pods_are_found() {
    let s = Scenario::divided(local(), "crowded");
    let g = gateway(&s);
    // More ReplicaSets in one member than are read one by one.
    s.set_policy(&crate::support::objects::placement("one", crate::support::objects::on(&[1])));
    s.hub.apply(&list((0..20).map(|index| deployment(&format!("web-{index}"), 1))));
    await_eq(|| s.members[0].list("pods").len(), 20);
    let revisions = s.hub.list("replicasets");
    let pods = g.list("pods");
    assert_eq!(pods.len(), 20);
    assert!(pods.iter().all(|pod| revisions.iter().any(|revision| identity(revision) == owner(pod))));
    s.hub.kubectl("delete deployments --all");
}

#[test]
fn a_pod_is_deleted_evicted_and_debugged_but_not_edited() {
    let s = Scenario::divided(local(), "acted-on");
    let g = gateway(&s);
    g.apply(&deployment("web", 3));
    let [deleted, evicted, debugged] = await_pods(&g, 3).try_into().unwrap();
    let has = |pod: &str| g.has(&format!("pods/{pod}"));
    g.kubectl(&format!("delete pod {deleted} --dry-run=server"));
    assert!(g.field(&format!("pods/{deleted}"), "/metadata/deletionTimestamp").is_null() && has(&deleted));
    g.kubectl(&format!("delete pod {deleted}"));
    assert!(!has(&deleted));

    let eviction = object("policy/v1", "Eviction", &evicted, json!({})).to_string();
    g.try_kubectl_with(
        &format!("create --raw /api/v1/namespaces/acted-on/pods/{evicted}/eviction -f -"),
        &eviction,
    )
    .unwrap();
    await_eq(|| has(&evicted), false);

    g.kubectl(&format!("debug {debugged} --image=tools --container=look --profile=general"));
    assert_eq!(g.field(&format!("pods/{debugged}"), "/spec/ephemeralContainers/0/image"), "tools");
    assert_has(
        &g.try_kubectl(&format!("label pod {debugged} a=b")).unwrap_err(),
        &["change the object that makes it"],
    );
    g.request(http::Method::DELETE, "/api/v1/namespaces/acted-on/pods", &Value::Null).unwrap();
    assert!(has(&debugged), "a collection is deleted on the hub only");
    await_pods(&g, 3);
    s.assert_settled();
}

#[test]
fn a_pod_of_the_hub_shows_once_per_copy_and_answers_to_its_own_name() {
    let s = Scenario::duplicated(local(), "bare");
    let g = gateway(&s);
    g.kubectl("run shell --image=app");
    g.kubectl("wait pod/shell --for=condition=Ready --timeout=120s");
    await_pods(&g, 4);
    let rows = g.kubectl("get pods --no-headers");
    let rows = Vec::from_iter(rows.lines().filter_map(|row| row.split(' ').next()));
    assert_eq!(rows, ["shell.member-1", "shell.member-2", "shell.member-3"]);
    assert_eq!(owner(&g.get("pods/shell.member-2")), identity(&s.hub.get("pods/shell")));
    assert_has(&warnings(&g, "logs shell", ""), &["shell has the copies shell.member-1, shell.member-2"]);
    g.kubectl("delete pod shell");
    assert!(!g.has("pods/shell"));
    await_pods(&g, 0);

    g.kubectl("run once --image=broken --restart=Never");
    s.await_copies("pods/once");
    assert_has(
        &g.try_kubectl("delete pod once.member-1").unwrap_err(),
        &["runs only once; delete the pod once"],
    );
    g.kubectl("delete pod once");
}

#[test]
fn jobs_and_claims_that_members_make_belong_to_hub_objects() {
    let s = Scenario::duplicated(local(), "made");
    let g = gateway(&s);
    // A member's own set, whose claim is named like one of ours would be.
    let mut foreign = workload("StatefulSet", "old-cache", 1);
    foreign["spec"]["volumeClaimTemplates"] = json!([volume_claim("log")]);
    s.await_copies(&s.ns());
    s.members[0].apply(&foreign);
    await_eq(|| s.members[0].has("persistentvolumeclaims/log-old-cache-0"), true);
    let made_at = s.members[0].field("persistentvolumeclaims/log-old-cache-0", "/metadata/creationTimestamp");
    await_eq(
        || {
            made_at.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
                < jiff::Timestamp::now().as_second()
        },
        true,
    );
    let mut similar = workload("StatefulSet", "cache", 0);
    similar["spec"]["volumeClaimTemplates"] = json!([volume_claim("log-old")]);
    g.apply(&similar);
    s.await_copies("statefulsets/cache");
    let mut set = workload("StatefulSet", "db", 1);
    set["spec"]["volumeClaimTemplates"] = json!([volume_claim("data")]);
    let template = job("", "app", json!({}))["spec"].take();
    let spec = json!({"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": template}});
    g.apply(&list([
        set,
        object("batch/v1", "CronJob", "nightly", json!({"spec": spec})),
        job("direct", "app", json!({})),
    ]));
    s.await_copies("cronjobs/nightly");
    s.members[1].kubectl("create job nightly-1 --from=cronjob/nightly");
    s.members[1].apply(&list([job("foreign", "app", json!({})), volume_claim("data-db-7")]));

    let names = |plural| Vec::from_iter(g.list(plural).iter().map(name));
    assert_eq!(names("jobs"), ["direct", "nightly-1.member-2"]);
    await_eq(
        || names("persistentvolumeclaims"),
        ["data-db-0.member-1", "data-db-0.member-2", "data-db-0.member-3"],
    );
    let made = g.get("jobs/nightly-1.member-2");
    assert_eq!(owner(&made), identity(&s.hub.get("cronjobs/nightly")));
    assert_eq!(
        owner(&g.get("persistentvolumeclaims/data-db-0.member-3")),
        identity(&s.hub.get("statefulsets/db"))
    );
    await_eq(
        || {
            g.list("pods?labelSelector=job-name=nightly-1")
                .iter()
                .map(|pod| owner(pod) == identity(&made))
                .eq([true])
        },
        true,
    );
    for job in ["nightly-1.member-2", "direct"] {
        await_text(
            || g.try_kubectl(&format!("logs job/{job}")).unwrap_or_else(|error| error),
            "is simulated",
        );
    }
    await_text(
        || g.try_kubectl("get pod db-0").unwrap_or_else(|error| error),
        "choose among db-0.member-1, db-0.member-2, db-0.member-3",
    );

    assert_eq!(
        names("pods?fieldSelector=metadata.name=db-0"),
        ["db-0.member-1", "db-0.member-2", "db-0.member-3"]
    );

    g.kubectl("delete job nightly-1.member-2");
    assert!(!s.members[1].has("jobs/nightly-1"));
    g.kubectl("delete statefulset db cache");
    assert_eq!(names("persistentvolumeclaims").len(), 3, "claims outlive their StatefulSet");
}
