//! Plans for hand-made snapshots: the races and gaps that a real cluster cannot be made to show on cue.

mod autoscaling;
mod deletion;
mod failover;
mod forged;
mod handover;
mod keda;
mod kind_steps;
mod placement;
mod policy;
mod release_health;
mod restored;
mod runs;
mod scheduling;
mod turns;
mod volumes;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use federate_api::{
    Observed, Record, keys,
    resources::{CLUSTER_PLACEMENT, PLACEMENT},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::*;
use crate::{
    Settings,
    kinds::{Deployment, Kind, Namespace},
    model::{Digest, HubObject, Manifest, MemberObject, Rollout},
    outage::Outage,
    policy::{ClusterInfo, Policy, Rules, Subject, propose},
};

const NAMES: [&str; 3] = ["a", "b", "c"];

fn at(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(1_000_000 + seconds)
}

fn hub_object(kind: &dyn Kind, namespace: &str, name: &str, mut object: Value) -> Arc<HubObject> {
    let identity = json!({"metadata": {"name": name, "uid": "hub", "resourceVersion": "1", "generation": 2}});
    json_patch::merge(&mut object, &identity);
    Arc::new(HubObject::read(kind, &kind.resource().key(namespace, name), object, "prod").unwrap())
}

/// A new Deployment in a claimed Namespace, and three empty members.
fn new_workload(replicas: u32) -> Snapshot {
    let member = |name: &str| MemberView {
        name: name.into(),
        cluster_info: Arc::new(ClusterInfo { labels: Some(Default::default()), ..ClusterInfo::default() }),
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
        activity: Activity::default(),
    };
    let claimed = json!({"metadata": {"finalizers": [keys::MEMBERS_FINALIZER], "annotations": {keys::PLACEMENT: r#"{"v":1,"mode":"duplicated"}"#}}});
    Snapshot {
        key: Deployment.resource().key("shop", "web"),
        kind: &Deployment,
        settings: Settings::default(),
        now: at(100),
        random: 0,
        object: Some(hub_object(&Deployment, "shop", "web", json!({"spec": {"replicas": replicas}}))),
        namespace: Some(hub_object(&Namespace, "", "shop", claimed)),
        rules: Arc::default(),
        decision: None,
        assignment: None,
        backends: Vec::new(),
        needs_naming: false,
        neighbours: Vec::new(),
        sharers: Vec::new(),
        bound_in: BTreeMap::new(),
        departed_copies: BTreeMap::new(),
        revisions: Vec::new(),
        previous_template: None,
        selected_replicas: BTreeMap::new(),
        allowance: None,
        repeated_use: Default::default(),
        staging: None,
        tombstone: None,
        may_cascade: true,
        guarded_since: Some(at(0)),
        members: NAMES.map(member).into(),
    }
}

/// A Deployment that is settled with this split.
fn running(split: [u32; 3]) -> Snapshot {
    let mut snapshot = new_workload(split.iter().sum());
    (0..3).for_each(|index| snapshot.run(index, split[index], split[index]));
    snapshot.claim();
    snapshot
}

/// Decides as the view does, with no removal held, and plans.
fn plan(snapshot: &Snapshot) -> Plan {
    let mut snapshot = snapshot.clone();
    let policies = snapshot.rules.policies().map(|policy| (policy.key().unwrap().clone(), policy.clone()));
    let cluster_infos =
        snapshot.members.iter().map(|member| (member.name.to_string(), member.cluster_info.clone()));
    snapshot.rules = Arc::new(Rules::new(policies, cluster_infos.collect()));
    let subject = snapshot
        .object
        .as_deref()
        .and_then(|object| Subject::new(&snapshot.key, object, snapshot.namespace.as_deref()));
    snapshot.decision = subject.map(|subject| {
        propose(subject, &snapshot.rules, &snapshot.settings, snapshot.now).decide(subject, false)
    });
    crate::plan(&snapshot)
}

/// A Placement in `shop`, or a ClusterPlacement if the name begins with `fleet`.
fn policy(name: &str, created: i64, spec: Value) -> (federate_api::Key, Arc<Policy>) {
    let key =
        if name.starts_with("fleet") { CLUSTER_PLACEMENT.key("", name) } else { PLACEMENT.key("shop", name) };
    let metadata =
        json!({"name": name, "resourceVersion": "1", "generation": 1, "creationTimestamp": at(created)});
    let policy = Policy::read(&key, json!({"metadata": metadata, "spec": spec})).unwrap();
    (key, Arc::new(policy))
}

impl Snapshot {
    fn set_policies(&mut self, policies: &[(&str, i64, Value)]) {
        let policies = policies.iter().map(|(name, created, spec)| policy(name, *created, spec.clone()));
        self.rules = Arc::new(Rules::new(policies, BTreeMap::new()));
    }

    fn set_policy(&mut self, spec: Value) {
        self.set_policies(&[("web", 0, spec)]);
    }

    fn cluster_info(&mut self, member: usize) -> &mut ClusterInfo {
        Arc::make_mut(&mut self.members[member].cluster_info)
    }

    /// Settles the record, and returns the split and the surplus.
    fn claim_move(&mut self) -> ([u32; 3], [u32; 3]) {
        let record = self.claim();
        (by_member(&record.split), by_member(&record.surplus))
    }

    fn edit(&mut self, change: impl FnOnce(&mut HubObject)) {
        change(Arc::make_mut(self.object.as_mut().unwrap()));
    }

    /// Gives a member an up-to-date copy.
    fn run(&mut self, member: usize, replicas: u32, ready: u32) {
        self.put(
            member,
            MemberObject {
                uid: NAMES[member].into(),
                created: at(10),
                template: self.object.as_ref().unwrap().manifest.as_ref().unwrap().template,
                digest: self.object.as_ref().unwrap().manifest.as_ref().unwrap().digest,
                replicas: Some(replicas),
                rollout: Rollout {
                    seen: true,
                    replicas,
                    updated: replicas,
                    ready,
                    available: ready,
                    ..Rollout::default()
                },
                ..MemberObject::blank(7)
            },
        );
    }

    fn put(&mut self, member: usize, copy: MemberObject) {
        let copy = Arc::new(copy);
        self.members[member].last_known = Some(copy.clone());
        self.members[member].copy = Observed::Present(copy);
    }

    fn alter(&mut self, member: usize, change: impl FnOnce(&mut MemberObject)) {
        let mut copy = MemberObject::clone(self.members[member].last_known.as_ref().unwrap());
        change(&mut copy);
        self.put(member, copy);
    }

    /// Replaces the object with a new one of any kind.
    fn holding(mut self, kind: &'static dyn Kind, object: Value) -> Self {
        (self.kind, self.key) = (kind, kind.resource().key("shop", "web"));
        self.object = Some(hub_object(kind, "shop", "web", object));
        self
    }

    /// One field of the spec that each member is about to be sent.
    fn sent(&self, field: &str) -> Vec<Value> {
        let read = |action| match action {
            Action::Apply { manifest, .. } => manifest.content()["spec"][field].clone(),
            _ => Value::Null,
        };
        plan(self).actions.into_iter().map(read).collect()
    }

    fn take_offline(&mut self, member: usize) {
        self.members[member].ready = false;
        self.members[member].copy = Observed::Unsynced;
    }

    /// Stores the record and finalizers that the plan asks for, if any, and returns the record.
    fn claim(&mut self) -> Record {
        if let Some(HubWrite::StoreRecord { finalizers, record }) = plan(self).first {
            self.edit(|object| {
                (object.finalizers, object.record, object.approved) = (finalizers, Some(Ok(*record)), None)
            });
        }
        assert_eq!(plan(self).first, None, "a claim must be a fixed point");
        self.object.as_ref().unwrap().record().unwrap().clone()
    }

    fn claim_split(&mut self) -> [u32; 3] {
        by_member(&self.claim().split)
    }

    fn status(&self) -> Value {
        match plan(self).report {
            Some(Report::Status(status)) => status,
            other => panic!("no status, but {other:?}"),
        }
    }
}

fn by_member(split: &BTreeMap<String, u32>) -> [u32; 3] {
    NAMES.map(|name| split.get(name).copied().unwrap_or(0))
}

/// Each member's action in a word.
fn actions(snapshot: &Snapshot) -> Vec<String> {
    let actions = plan(snapshot).actions.into_iter().chain(std::iter::repeat(Action::NoOp));
    let word = |action| match action {
        Action::Apply { replicas, .. } => format!("Apply {}", replicas.unwrap_or(0)),
        Action::Scale { replicas, .. } => format!("Scale {replicas}"),
        Action::Inspect { .. } => "Inspect".into(),
        Action::Recall { .. } => "Recall".into(),
        Action::FindScaler { .. } => "FindScaler".into(),
        Action::Remove { removal, .. } => format!("{removal:?}"),
        other => format!("{other:?}"),
    };
    actions.take(snapshot.members.len()).map(word).collect()
}
