//! A custom resource's status, from the members' objects to what the hub shows.

use federate_api::{
    Record, Resource,
    keys::{FIELD_MANAGER, MANAGED_BY, STATUS_FROM},
};
use proptest::{collection, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    Discovered,
    health::{Level, Verdict},
    summary::MAX_STATUS_LEN,
};
use crate::{
    kinds::Kind,
    model::{HubObject, MemberObject, gateway},
    plan::{MemberStatus, Problem, Progress, State},
};

const WIDGET: &Resource = &Resource::new("shop.example", "v1", "Widget", "widgets");
const NAMES: [&str; 4] = ["m1", "m2", "m3", "m4"];
/// The generation of every copy. The hub's is 7.
const COPY: i64 = 3;

struct Hub {
    kind: Discovered,
    generation: i64,
    status: Value,
    from: Option<String>,
}

impl Hub {
    fn of(resource: &'static Resource, schema: Option<Value>, subresources: Value) -> Self {
        let mut root = json!({"x-kubernetes-preserve-unknown-fields": true, "properties": {}});
        schema.into_iter().for_each(|schema| root["properties"]["status"] = schema);
        let version = json!({"schema": {"openAPIV3Schema": root}, "subresources": subresources});
        Self {
            kind: Discovered::custom(resource, true, &version),
            generation: 7,
            status: Value::Null,
            from: None,
        }
    }

    fn new() -> Self {
        Self::of(WIDGET, None, json!({"status": {}}))
    }

    fn object(&self) -> HubObject {
        let metadata = json!({"uid": "u", "resourceVersion": "1", "generation": self.generation, "annotations": {STATUS_FROM: self.from}});
        let (key, object) =
            (self.kind.resource.key("shop", "w"), json!({"metadata": metadata, "status": self.status}));
        HubObject::read(&self.kind, &key, object, "prod").unwrap()
    }

    fn copy(&self, status: &Value) -> MemberObject {
        let fields = json!({"f:metadata": {"f:labels": {format!("f:{MANAGED_BY}"): {}}}});
        let metadata = json!({
            "uid": "c", "resourceVersion": "1", "generation": COPY, "creationTimestamp": "2026-01-01T00:00:00Z",
            "labels": {MANAGED_BY: "prod"},
            "managedFields": [{"manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}],
        });
        MemberObject::read(&self.kind, json!({"metadata": metadata, "status": status}), "prod").unwrap()
    }

    /// Writes until nothing is left to write, and returns how many writes that took.
    fn settle_with(&mut self, members: &[(State, Value)]) -> usize {
        let copies: Vec<_> = members.iter().map(|(_, status)| self.copy(status)).collect();
        let statuses =
            members.iter().zip(&copies).zip(NAMES).map(|(((state, _), copy), member)| MemberStatus {
                member,
                share: 0,
                surplus: 0,
                state: state.clone(),
                copy: Some(copy),
                last_known: Some(copy),
                is_unsynced: false,
            });
        let statuses: Vec<_> = statuses.collect();
        let record: Record = r#"{"v":1,"mode":"duplicated"}"#.parse().unwrap();
        let rules = self.kind.capabilities().status.unwrap();
        for writes in 0..4 {
            let object = self.object();
            let progress = Progress {
                is_in_release: false,
                release_failure: None,
                object: &object,
                record: &record,
                total: 0,
                statuses: &statuses,
                available_in_leaving: 0,
                unplaced: None,
                now: jiff::Timestamp::UNIX_EPOCH,
            };
            let source = rules.source(&progress, &self.status).map(str::to_owned);
            match rules.aggregate(&progress, &self.status) {
                status if source != self.from && (source.is_some() || status.is_none()) => self.from = source,
                Some(status) => {
                    (self.status, self.generation) =
                        (status, self.generation + i64::from(!rules.is_subresource()));
                }
                None => return writes,
            }
        }
        panic!("it keeps writing {}", self.status)
    }

    fn settle(&mut self, statuses: &[Value]) -> usize {
        self.settle_with(&Vec::from_iter(statuses.iter().map(|status| (State::InSync, status.clone()))))
    }

    fn fault(&self) -> Option<String> {
        self.kind.capabilities().status.unwrap().shown_fault(&self.object())
    }
}

fn refused() -> State {
    State::Blocked(Problem::refused("quota"))
}

fn condition(type_: &str, status: &str, message: &str, seen: i64) -> Value {
    json!({"type": type_, "status": status, "reason": "Some", "message": message, "observedGeneration": seen})
}

fn route(accepted: &str, message: &str, seen: i64) -> Value {
    json!({"parents": [{"controllerName": "edge", "conditions": [condition("Accepted", accepted, message, seen)]}]})
}

#[test]
fn a_nested_failure_in_one_member_is_shown_whole_with_the_hubs_generation() {
    let (mut hub, good) = (Hub::new(), route("True", "yes", COPY));
    hub.settle(&[good.clone(), route("False", "no listener", COPY), good.clone()]);
    assert_eq!((&hub.status, hub.from.as_deref()), (&route("False", "m2: no listener", 7), Some("m2")));
    assert_eq!(hub.fault().unwrap(), "Its status, which is that of m2, has Accepted=False: m2: no listener");
    hub.settle(&[good.clone(), good.clone(), good]);
    assert_eq!((&hub.status, hub.fault()), (&route("True", "m1: yes", 7), None));
}

#[test]
fn a_degraded_rollout_outweighs_one_that_progresses_and_its_generation_stays_a_string() {
    let rollout = |phase: &str, available: &str, hash: &str, seen: &str| json!({"phase": phase, "observedGeneration": seen, "canary": {"hash": hash}, "conditions": [{"type": "Available", "status": available}]});
    let mut hub = Hub::new();
    hub.settle(&[rollout("Progressing", "False", "a", "3"), rollout("Degraded", "True", "b", "3")]);
    assert_eq!(hub.status, rollout("Degraded", "True", "b", "7"));
    hub.settle(&[rollout("Healthy", "True", "a", "3"), rollout("Healthy", "True", "b", "2")]);
    assert_eq!(hub.status, rollout("Progressing", "Unknown", "b", "6"));
}

#[test]
fn a_member_that_is_silent_or_refuses_shows_nothing_of_another() {
    let status = |ready, message, seen| json!({"observedGeneration": seen, "conditions": [condition("Ready", ready, message, seen)]});
    let mut good = status("True", "up", COPY);
    good["url"] = "m1.example".into();
    for (other, message) in [
        ((State::InSync, Value::Null), "m2 has yet to report it for this revision."),
        ((State::InSync, json!({"nodes": 1})), "m2 has yet to report it for this revision."),
        ((refused(), Value::Null), "m2 refused it: quota"),
        ((refused(), status("True", "up", COPY)), "m2 refused it: quota"),
    ] {
        let (mut hub, mut expected) = (Hub::new(), status("Unknown", message, 6));
        expected["conditions"][0]["reason"] = "Pending".into();
        hub.settle_with(&[(State::InSync, good.clone()), other]);
        assert_eq!((hub.status, hub.from.as_deref()), (expected, Some("m2")));
    }
}

#[test]
fn a_refusal_shows_even_where_no_operator_reports_and_leaves_no_trace() {
    let mut hub = Hub::new();
    assert_eq!(hub.settle(&[Value::Null, Value::Null]), 0);
    hub.settle_with(&[(State::InSync, Value::Null), (refused(), Value::Null)]);
    assert_eq!(hub.status["observedGeneration"], 6);
    assert!(hub.fault().unwrap().ends_with("Ready=Unknown: m2 refused it: quota"));
    hub.settle(&[Value::Null, Value::Null]);
    assert_eq!((&hub.status, &hub.from), (&json!({}), &None));

    hub.settle_with(&[(refused(), Value::Null)]);
    hub.status = json!({"phase": "Written by an operator on the hub"});
    assert_eq!(hub.settle_with(&[(refused(), Value::Null)]), 0);
}

#[test]
fn success_is_withdrawn_when_no_member_is_left_to_vouch_for_it() {
    for later in [vec![(State::Offline, Value::Null)], vec![(State::InSync, Value::Null)], vec![]] {
        let mut hub = Hub::new();
        hub.settle(&[route("True", "yes", COPY)]);
        hub.settle_with(&later);
        assert!(hub.fault().unwrap().contains("Accepted=Unknown"), "{}", hub.status);
    }
}

#[test]
fn of_two_good_members_the_one_that_is_behind_is_shown() {
    let mut hub = Hub::new();
    hub.settle(&[json!({"phase": "Succeeded"}), json!({"phase": "Running"})]);
    assert_eq!(hub.status, json!({"phase": "Running"}));
    let [accepted, ready] = ["Accepted", "Ready"].map(|type_| json!({"type": type_, "status": "True"}));
    hub.settle(&[json!({"conditions": [accepted, ready]}), json!({"conditions": [accepted]})]);
    assert_eq!(hub.status, json!({"conditions": [accepted]}));
}

#[test]
fn ticks_write_nothing_and_changes_do() {
    let status = |tick: u32, replicas: u32| {
        let mut ready = condition("Ready", "True", &format!("synced in {tick}0ms"), COPY);
        ready["lastHeartbeatTime"] = format!("2026-01-01T00:00:{tick:02}Z").into();
        json!({
            "conditions": [ready], "lastSeen": format!("2026-01-01T00:00:{tick:02}Z"), "syncCount": tick,
            "stats": {"rows": tick}, "uptime": format!("{tick}h"), "readyReplicaCount": replicas,
        })
    };
    let mut hub = Hub::new();
    hub.settle(&[status(1, 2), status(1, 5)]);
    assert_eq!(hub.settle(&[status(12, 2), status(30, 9)]), 0);
    assert_eq!((hub.settle(&[status(13, 3), status(30, 9)]), &hub.status["syncCount"]), (1, &json!(13)));
}

#[test]
fn what_is_written_keeps_to_the_schema() {
    let string = json!({"type": "string"});
    let properties = json!({
        "type": string, "status": {"enum": ["True", "False"]}, "reason": {"enum": ["Some"]}, "message": {"maxLength": 8},
    });
    let schema = json!({"required": ["readyReplicas"], "properties": {
        "readyReplicas": {}, "phase": {"enum": ["Up", "Pending"]}, "mode": {"default": "auto"},
        "conditions": {"items": {"properties": properties}},
    }});
    let status = |phase, ready, message, replicas| json!({"phase": phase, "mode": "auto", "readyReplicas": replicas, "conditions": [{"type": "Ready", "status": ready, "reason": "Some", "message": message}]});
    let mut own = status("Up", "True", "all good", 2);
    own["onlyInTheMember"] = 1.into();
    let mut hub = Hub::of(WIDGET, Some(schema), json!({"status": {}}));
    hub.settle_with(&[(refused(), Value::Null)]);
    assert_eq!(hub.status, Value::Null);
    hub.settle(std::slice::from_ref(&own));
    assert_eq!(hub.status, status("Up", "True", "m1: all ", 2));
    hub.settle(&[own, Value::Null]);
    assert_eq!(hub.status, status("Pending", "False", "m2 has y", 0));
}

#[test]
fn without_the_subresource_the_status_speaks_of_the_generation_that_its_write_makes() {
    let mut hub = Hub::of(WIDGET, None, json!({}));
    hub.settle(&[json!({"observedGeneration": 1, "phase": "Ready"})]);
    assert_eq!((hub.generation, &hub.status), (8, &json!({"observedGeneration": 8, "phase": "Ready"})));
}

#[test]
fn a_huge_status_is_cut_and_keeps_its_failure() {
    let listener = |n: usize| json!({"name": n, "conditions": [condition("Accepted", if n == 900 { "False" } else { "True" }, &"é".repeat(300), COPY)]});
    let status =
        json!({"listeners": Vec::from_iter((0..1000).map(listener)), "blob": "x".repeat(99_000), "url": "u"});
    let mut hub = Hub::new();
    assert!(hub.copy(&status).summary.unwrap().len() < MAX_STATUS_LEN + 1024);
    hub.settle(&[status]);
    assert_eq!((&hub.status["listeners"][0]["name"], &hub.status["url"]), (&json!(900), &json!("u")));
}

#[test]
fn a_gateway_lists_every_members_address_beside_the_worst_status() {
    const GATEWAY: &Resource = &Resource::new(gateway::GROUP, "v1", "Gateway", "gateways");
    let address = |type_: &str, value: &str| json!({"type": type_, "value": value});
    let status = |programmed, addresses: &[&Value]| json!({"addresses": addresses, "conditions": [{"type": "Programmed", "status": programmed}]});
    let [ip, host] = [address("IPAddress", "192.0.2.1"), address("Hostname", "lb.example")];
    let mut hub = Hub::of(GATEWAY, None, json!({"status": {}}));
    hub.settle(&[status("True", &[&ip]), status("False", &[]), status("True", &[&host, &ip])]);
    assert_eq!(hub.status, status("False", &[&host, &ip]));
    let many: Vec<_> = (1..30).map(|n| address("IPAddress", &format!("192.0.2.{n}"))).collect();
    hub.settle(&[status("True", &Vec::from_iter(&many))]);
    assert_eq!(hub.status["addresses"], json!(many[..16]));
}

/// A member, and whether it is well.
fn member() -> impl Strategy<Value = (State, Value, bool)> {
    let state = select(vec![State::InSync, State::InSync, State::InSync, refused()]);
    let parts =
        (select(vec!["True", "True", "False", "Unknown"]), select(vec!["Healthy", "Healthy", "Degraded"]));
    (state, parts, select(vec![COPY, COPY, COPY - 1]), 0..8u8).prop_map(
        |(state, (accepted, phase), seen, id)| {
            let mut status = route(accepted, "m", seen);
            (status["phase"], status["id"], status["nested"]) = (phase.into(), id.into(), json!({"id": id}));
            let is_well =
                state == State::InSync && (accepted, phase, seen) == ("True", "Healthy", COPY) && id > 0;
            (state, if id == 0 { Value::Null } else { status }, is_well)
        },
    )
}

fn anything() -> impl Strategy<Value = Value> {
    let names = [
        "conditions",
        "type",
        "status",
        "message",
        "phase",
        "health",
        "ready",
        "observedGeneration",
        "addresses",
    ];
    let leaves = json!([null, true, -1, 1.5, u64::MAX, i64::MIN, "", "False", "Ready", "é", "3"]);
    select(leaves.as_array().unwrap().clone()).prop_recursive(4, 40, 5, move |inner| {
        let fields =
            collection::vec((select(names.to_vec()), inner.clone()), 0..5).prop_map(Value::from_iter);
        prop_oneof![1 => collection::vec(inner, 0..3).prop_map(Value::from), 2 => fields]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_hub_shows_success_exactly_when_every_member_does_and_never_a_mix(
        history in collection::vec(collection::vec(member(), 1..5), 1..4),
    ) {
        let mut hub = Hub::new();
        for members in history.iter().filter(|members| members.iter().any(|(_, status, _)| !status.is_null())) {
            hub.settle_with(&Vec::from_iter(members.iter().map(|(state, status, _)| (state.clone(), status.clone()))));
            let is_success = Verdict::of(&hub.status, None).level == Level::Good;
            prop_assert_eq!(is_success, members.iter().all(|(.., is_well)| *is_well), "{}", hub.status);
            let (_, shown, _) = &members[NAMES.iter().position(|name| Some(*name) == hub.from.as_deref()).unwrap()];
            prop_assert_eq!((&hub.status["id"], &hub.status["nested"]), (&shown["id"], &shown["nested"]));
        }
    }

    #[test]
    fn any_statuses_settle(history in collection::vec(collection::vec(anything(), 0..4), 1..4)) {
        let mut hub = Hub::new();
        for statuses in history {
            hub.settle(&statuses);
            prop_assert_eq!(hub.settle(&statuses), 0);
        }
    }
}
