//! Members' nodes, and the room on them.

use serde_json::{Value, json};

use super::{WEB, tiers};
use crate::{
    faults::restart_controller,
    support::{
        Cluster, Scenario, await_eq, await_text,
        objects::{CONTAINER, deployment, job, list, object, placement, service},
        pool::pooled,
        sandbox::TestSandbox,
    },
};

const GPU: &str = "nvidia.com/gpu";

fn add_node(member: &Cluster, name: &str, gpus: u32, arch: &str) {
    let size = json!({"cpu": "8", "memory": "32Gi", "pods": "110", GPU: gpus.to_string()});
    let status =
        json!({"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]});
    let fields = json!({"metadata": {"labels": {"kubernetes.io/arch": arch}}, "status": status});
    member.request(http::Method::POST, "/api/v1/nodes", &object("v1", "Node", name, fields)).unwrap();
}

fn with_gpus(mut workload: Value, gpus: u32) -> Value {
    workload.pointer_mut(CONTAINER).unwrap()["resources"] = json!({"limits": {GPU: gpus}});
    workload
}

/// Each member's pods that are on a node, and those that are not.
fn pods(s: &Scenario<'_>) -> Vec<(usize, usize)> {
    let count = |member: &Cluster| {
        let (bound, pending): (Vec<_>, Vec<_>) =
            member.list("pods").into_iter().partition(|pod| pod["spec"]["nodeName"].is_string());
        (bound.len(), pending.len())
    };
    s.members.iter().map(count).collect()
}

#[test]
fn gpu_pods_go_where_a_node_could_hold_them_and_by_capacity_spend_no_room_twice() {
    // No earlier test has left pods in it.
    let sandbox = &TestSandbox::start(3, &[]);
    let s = Scenario::new(sandbox, "gpus");
    for (member, name, gpus, arch) in
        [(0, "a", 25, "amd64"), (0, "b", 25, "amd64"), (1, "a", 30, "amd64"), (2, "a", 20, "arm64")]
    {
        add_node(&s.members[member], name, gpus, arch);
    }
    restart_controller(sandbox, &[]);
    let free_gpus = || {
        let table = s.hub.kubectl("get clusters -o wide");
        let column = table.find("FREE-GPUS").unwrap();
        Vec::from_iter(table.lines().skip(1).map(|row| row[column..].split(' ').next().unwrap().to_owned()))
    };
    await_eq(free_gpus, ["50", "30", "20"]);
    assert_eq!(
        s.hub.field("clusters/member-2", "/status/free"),
        json!({"cpu": "72", "memory": "288Gi", "gpus": 30})
    );

    // With no policy. Only member-2 has a node of 26 GPUs, although member-1 has more in all.
    let mut arm = deployment("web", 3);
    arm["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/arch": "arm64"});
    let mut large = with_gpus(job("large", "app", json!({"parallelism": 3, "completions": 3})), 26);
    let printed = s.federate_with("plan -n gpus -f -", &large.to_string()).unwrap();
    assert!(printed.contains("Skipped member-1, member-3: no node has 26 of nvidia.com/gpu."), "{printed}");
    s.hub.apply(&large);
    s.hub.await_field("jobs/large", "/status/succeeded", 3);
    assert_eq!(s.presence("jobs/large"), [false, true, false]);
    s.hub.apply(&list([service("web", json!({})), arm]));
    await_eq(|| s.record(WEB)["application"]["members"].clone(), json!(["member-3"]));
    s.await_rollout(WEB);
    assert_eq!(s.split(WEB), [0, 0, 3]);

    // The application's member cannot hold this Job's pods.
    large["metadata"]["name"] = "later".into();
    s.hub.apply(&large);
    s.hub.await_field("jobs/later", "/status/succeeded", 3);
    assert_eq!(s.presence("jobs/later"), [false, true, false]);

    // A pod with this image stays on its node, and so keeps its GPU.
    let s = Scenario::new(sandbox, "training");
    s.set_policy(&placement("all", json!({"scheduling": {"byCapacity": true}})));
    let jobs = |numbers: std::ops::Range<u32>| {
        list(numbers.map(|n| with_gpus(job(&format!("train-{n}"), "broken", json!({})), 1)))
    };
    let whole_nodes = [0, 1, 2, 3].map(|n| with_gpus(job(&format!("whole-{n}"), "app", json!({})), 25));
    let printed = s.federate_with("plan -n training -f -", &list(whole_nodes).to_string()).unwrap();
    assert!(printed.contains("Chosen member-1: it has room for 2 more."), "{printed}");
    assert_eq!(
        printed.matches("no member has room, so the pods will be pending there").count(),
        1,
        "{printed}"
    );
    s.hub.apply(&jobs(0..60));
    restart_controller(sandbox, &[]);
    s.hub.apply(&jobs(60..100));
    await_eq(|| pods(&s), [(50, 0), (30, 0), (20, 0)]);
    assert!(!s.hub.get("events").to_string().contains("Moved"));
    await_eq(free_gpus, ["0", "0", "0"]);

    s.hub.apply(&jobs(100..101));
    await_text(
        || s.members.iter().map(|member| member.get("pods").to_string()).collect(),
        "Insufficient nvidia.com/gpu",
    );
    assert_eq!(pods(&s).iter().map(|(_, pending)| pending).sum::<usize>(), 1);
}

/// Each member has two nodes of 32 CPUs, and so room for two of these replicas.
#[test]
fn an_applications_own_pods_do_not_count_against_its_room() {
    let sandbox = &pooled(2, &[]);
    let s = Scenario::new(sandbox, "own-room");
    s.set_policy(&placement("all", json!({"scheduling": {"byCapacity": true, "tiers": tiers(&[1, 2])}})));
    let mut web = deployment("web", 2);
    web.pointer_mut(CONTAINER).unwrap()["resources"] = json!({"requests": {"cpu": "20"}});
    s.hub.apply(&web);
    s.await_rollout(WEB);
    s.hub.apply(&service("web", json!({})));
    await_eq(|| s.record(WEB)["application"]["members"].clone(), json!(["member-1"]));
    assert_eq!(s.split(WEB), [2, 0]);
    // The next test in this sandbox may need the room.
    s.hub.kubectl("delete deployment web");
    await_eq(|| pods(&s), [(0, 0); 2]);
}
