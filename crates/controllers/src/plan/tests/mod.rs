//! Plans for hand-made snapshots: the races and gaps that a real cluster cannot be made to show on cue.

mod deletion;
mod placement;

use std::{collections::BTreeMap, sync::Arc};

use federate_api::{Record, keys};
use federate_informer::Observed;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::*;
use crate::{
    Settings,
    kinds::{Deployment, Kind, Namespace},
    model::{Copy, HubObject, Rollout},
};

const NAMES: [&str; 3] = ["a", "b", "c"];

fn at(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(1_000_000 + seconds)
}

fn hub_object(kind: &dyn Kind, namespace: &str, name: &str, mut object: Value) -> Arc<HubObject> {
    let identity = json!({"metadata": {"uid": "hub", "resourceVersion": "1", "generation": 2}});
    json_patch::merge(&mut object, &identity);
    Arc::new(HubObject::read(kind, &kind.resource().key(namespace, name), object, "prod").unwrap())
}

/// A new Deployment in a claimed Namespace, and three empty members.
fn new_workload(replicas: u32) -> Snapshot {
    let member = |name: &str| MemberView {
        name: name.into(),
        ready: true,
        copy: Observed::Absent,
        last_known: None,
        loading_for: None,
        problem: None,
        namespace: Gate::Open,
        owed_inside: false,
        in_flight: false,
        last_attempt: None,
    };
    let claimed = json!({"metadata": {"finalizers": [keys::MEMBERS_FINALIZER]}});
    Snapshot {
        key: Deployment.resource().key("shop", "web"),
        kind: &Deployment,
        settings: Settings::default(),
        now: at(100),
        object: Some(hub_object(&Deployment, "shop", "web", json!({"spec": {"replicas": replicas}}))),
        namespace: Some(hub_object(&Namespace, "", "shop", claimed)),
        tombstone: None,
        namespace_allows_cascade: true,
        guarded_since: Some(at(0)),
        members: NAMES.map(member).into(),
    }
}

/// The same, settled with this split.
fn running(split: [u32; 3]) -> Snapshot {
    let mut snapshot = new_workload(split.iter().sum());
    (0..3).for_each(|index| snapshot.run(index, split[index], split[index]));
    snapshot.claim();
    snapshot
}

impl Snapshot {
    fn edit(&mut self, change: impl FnOnce(&mut HubObject)) {
        change(Arc::make_mut(self.object.as_mut().unwrap()));
    }

    /// Gives a member an up-to-date copy.
    fn run(&mut self, member: usize, replicas: u32, ready: u32) {
        let copy = Arc::new(Copy {
            uid: NAMES[member].into(),
            version: 7,
            created: at(10),
            terminating: false,
            digest: self.object.as_ref().unwrap().manifest.as_ref().unwrap().digest,
            replicas: Some(replicas),
            rollout: Rollout {
                seen: true,
                replicas,
                updated: replicas,
                ready,
                available: ready,
                trouble: None,
            },
        });
        self.members[member].last_known = Some(copy.clone());
        self.members[member].copy = Observed::Present(copy);
    }

    fn take_offline(&mut self, member: usize) {
        self.members[member].ready = false;
        self.members[member].copy = Observed::Unsynced;
    }

    /// Stores the claim that the plan asks for, if any, and returns the record.
    fn claim(&mut self) -> Record {
        if let Some(HubWrite::Claim { finalizers, record }) = plan(self).first {
            self.edit(|object| (object.finalizers, object.record) = (finalizers, Some(Ok(record))));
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
    let actions = plan(snapshot).actions.into_iter().chain(std::iter::repeat(Action::Hold));
    let word = |action| match action {
        Action::Apply { replicas, .. } => format!("Apply {}", replicas.unwrap_or(0)),
        Action::Remove { removal, .. } => format!("{removal:?}"),
        other => format!("{other:?}"),
    };
    actions.take(snapshot.members.len()).map(word).collect()
}
