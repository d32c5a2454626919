//! The time from a snapshot of 1,000 members to a new Deployment's placement record. The budget is 2 ms.

#![allow(clippy::unwrap_used, reason = "a benchmark fails as a test does")]

use std::{hint::black_box, sync::Arc};

use criterion::Criterion;
use federate_api::{
    Amounts, Inventory, Mode, Node, Observed,
    keys::{REGION, ZONE},
};
use federate_core::{
    Settings,
    kinds::{Deployment, Kind},
    model::HubObject,
    outage::Outage,
    plan::{Gate, HubWrite, MemberView, Snapshot},
    policy::{Basis, ClusterInfo, Decision, Policy, Rules},
};
use serde_json::{Value, json};

const REPLICAS: u32 = 5000;

/// A member of five nodes, in one of 20 regions, 60 zones and 3 sites. Every tenth has no GPU.
fn member(index: u32) -> MemberView {
    let gpus = if index.is_multiple_of(10) { 0 } else { 1 + index % 4 };
    let allocatable =
        Arc::new(Amounts::read(&json!({"cpu": 32, "memory": "128Gi", "pods": 110, "nvidia.com/gpu": gpus})));
    let nodes = Inventory {
        nodes: vec![Node { allocatable, is_available: true, ..Node::default() }; 5],
        unready_since: None,
    };
    let labels = [(REGION, 20), (ZONE, 60), ("site", 3)]
        .map(|(key, values)| (key.to_owned(), (index % values).to_string()));
    let cluster_info = ClusterInfo {
        labels: Some(labels.into()),
        free: Some(nodes.free(&Default::default()).into()),
        nodes: Some(nodes.into()),
        ..ClusterInfo::default()
    };
    MemberView {
        name: format!("member-{index:04}").into(),
        cluster_info: cluster_info.into(),
        ready: true,
        outage: Outage::None,
        copy: Observed::Absent,
        last_known: None,
        loading_for: None,
        is_reading_capacity: false,
        problem: None,
        lacks_api: false,
        namespace: Gate::Open,
        dependencies: Default::default(),
        is_in_use: false,
        is_routed: false,
        activity: Default::default(),
    }
}

fn snapshot(scheduling: &Value) -> Snapshot {
    let key = Deployment.resource().key("shop", "web");
    let pod = json!({"containers": [{"resources": {"requests": {"cpu": "2", "memory": "4Gi", "nvidia.com/gpu": "1"}}}]});
    let object = json!({"metadata": {"uid": "1", "resourceVersion": "1"}, "spec": {"replicas": REPLICAS, "template": {"spec": pod}}});
    let policy = Policy::annotated(serde_json::from_value(json!({"scheduling": scheduling})).unwrap());
    let members = Vec::from_iter((0..1000).map(member));
    let cluster_infos = members.iter().map(|member| (member.name.to_string(), member.cluster_info.clone()));
    Snapshot {
        object: HubObject::read(&Deployment, &key, object, "prod").map(Arc::new),
        decision: Some(Decision::Follow {
            mode: Mode::Divided,
            members: None,
            basis: Basis::Stated,
            policy: Some(policy.into()),
        }),
        rules: Rules::new([], cluster_infos.collect()).into(),
        key,
        members,
        kind: &Deployment,
        settings: Settings::default(),
        now: jiff::Timestamp::UNIX_EPOCH,
        random: 0,
        namespace: None,
        assignment: None,
        backends: Vec::new(),
        needs_naming: false,
        neighbours: Vec::new(),
        sharers: Vec::new(),
        bound_in: Default::default(),
        departed_copies: Default::default(),
        revisions: Vec::new(),
        previous_template: None,
        selected_replicas: Default::default(),
        allowance: None,
        repeated_use: Amounts::NONE,
        staging: None,
        tombstone: None,
        may_cascade: false,
        guarded_since: None,
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let spread = json!([{"topologyKey": REGION, "minDomains": 10}, {"topologyKey": ZONE, "minDomains": 30}]);
    let tiers = ["0", "1"].map(|site| json!({"labelSelector": {"matchLabels": {"site": site}}}));
    for (label, scheduling) in [
        ("no scheduling", json!({})),
        ("count and spread", json!({"count": 100, "spread": spread})),
        ("by capacity", json!({"byCapacity": true})),
        ("every field", json!({"count": 500, "spread": spread, "tiers": tiers, "byCapacity": true})),
    ] {
        let snapshot = snapshot(&scheduling);
        let Some(HubWrite::StoreRecord { record, .. }) = federate_core::plan(&snapshot).first else {
            panic!("nothing is placed")
        };
        assert_eq!(record.split.values().sum::<u32>(), REPLICAS);
        criterion.bench_function(&format!("1000 members/{label}"), |b| {
            b.iter(|| federate_core::plan(black_box(&snapshot)))
        });
    }
    criterion.final_summary();
}
