//! Several objects that are planned in turn, against members that do at once what they are told.

use super::*;
use crate::{kinds, policy::Decision};

pub const CLAIM: &str = "PersistentVolumeClaim";

/// The objects of one namespace. Each snapshot holds one of them with its copies.
#[derive(Clone)]
pub struct App {
    /// Holds the members, the policies and the time.
    pub fleet: Snapshot,
    pub objects: BTreeMap<String, Snapshot>,
    /// Chooses the order of planning.
    pub order: usize,
    /// The members that have a bound claim which no cache shows.
    pub released: Vec<usize>,
}

/// A manifest of this kind whose pods mount these claims.
pub fn user(kind: &str, replicas: u32, claims: &[&str]) -> Value {
    let volume = |name| json!({"persistentVolumeClaim": {"claimName": name}});
    let pod = json!({"restartPolicy": "Always", "volumes": Value::from_iter(claims.iter().map(volume))});
    match kind {
        "Pod" => json!({"spec": pod}),
        "CronJob" => json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": pod}}}}}),
        "Job" => json!({"spec": {"parallelism": replicas, "template": {"spec": pod}}}),
        _ => json!({"spec": {"replicas": replicas, "template": {"spec": pod}}}),
    }
}

impl App {
    pub fn new() -> Self {
        Self { fleet: new_workload(0), objects: BTreeMap::new(), order: 0, released: Vec::new() }
    }

    /// Creates an object, or edits it. Nothing is planned yet.
    pub fn put(&mut self, kind: &str, name: &str, manifest: Value) {
        let kind = *kinds::SPECIAL.iter().find(|known| known.resource().kind == kind).unwrap();
        let mut object = HubObject::clone(&hub_object(kind, "shop", name, manifest));
        object.created = Some(self.fleet.now);
        let key = kind.resource().key("shop", name);
        let snapshot = self.objects.entry(name.into()).or_insert(Snapshot {
            key,
            kind,
            object: None,
            ..new_workload(0)
        });
        if let Some(old) = snapshot.object.take() {
            (object.record, object.finalizers, object.created) =
                (old.record.clone(), old.finalizers.clone(), old.created);
        }
        snapshot.object = Some(Arc::new(object));
    }

    pub fn claim(&mut self, name: &str) {
        self.put(CLAIM, name, json!({}));
    }

    pub fn user(&mut self, kind: &str, name: &str, replicas: u32, claims: &[&str]) {
        self.put(kind, name, user(kind, replicas, claims));
    }

    pub fn object(&mut self, name: &str) -> &mut Snapshot {
        self.objects.get_mut(name).unwrap()
    }

    /// Gives an object a record, and the copies that this asks for.
    pub fn placed_as(&mut self, name: &str, record: Value) {
        let mut text = json!({"v": 1});
        json_patch::merge(&mut text, &record);
        let record: Record = text.to_string().parse().unwrap();
        let snapshot = self.object(name);
        let object = snapshot.object.clone().unwrap();
        for (index, member) in NAMES.into_iter().enumerate().filter(|(_, member)| record.includes(member)) {
            let replicas = object.replicas.map(|total| record.share(member, total));
            create(snapshot, index, object.manifest.as_ref().unwrap(), replicas);
        }
        snapshot.edit(|object| object.record = Some(Ok(record)));
    }

    pub fn record(&self, name: &str) -> &Record {
        self.objects[name].object.as_ref().unwrap().record().unwrap()
    }

    /// The snapshot that the view would take.
    fn snapshot(&self, name: &str) -> Snapshot {
        let mut snapshot = self.objects[name].clone();
        let rules = &self.fleet.rules;
        let policies = rules.policies().map(|policy| (policy.key().unwrap().clone(), policy.clone()));
        let cluster_infos =
            self.fleet.members.iter().map(|member| (member.name.to_string(), member.cluster_info.clone()));
        (snapshot.rules, snapshot.now) =
            (Arc::new(Rules::new(policies, cluster_infos.collect())), self.fleet.now);
        let view = |member: &MemberView| {
            let own = snapshot.members.iter().find(|own| own.name == member.name).unwrap().clone();
            let copy = if member.ready { own.copy.clone() } else { Observed::Unsynced };
            MemberView {
                cluster_info: member.cluster_info.clone(),
                ready: member.ready,
                outage: member.outage,
                copy,
                ..own
            }
        };
        snapshot.members = self.fleet.members.iter().map(view).collect();
        let decide = |other: &Snapshot| -> Decision {
            let subject =
                Subject::new(&other.key, other.object.as_ref().unwrap(), other.namespace.as_deref()).unwrap();
            let proposal = propose(subject, &snapshot.rules, &snapshot.settings, snapshot.now);
            let is_held =
                !proposal.removed.is_empty() && [CLAIM, "StatefulSet"].contains(&other.key.resource.kind);
            proposal.decide(subject, is_held)
        };
        let mut group = vec![&self.objects[name]];
        while let Some(next) = self.objects.values().find(|other| {
            let shares = |known: &&Snapshot| {
                known.object.as_ref().unwrap().shares_claim(other.object.as_ref().unwrap())
            };
            group.iter().all(|known| known.key != other.key) && group.iter().any(shares)
        }) {
            group.push(next);
        }
        let sharers =
            group[1..].iter().map(|other| (other.key.clone(), other.object.clone().unwrap(), decide(other)));
        for claim in group[1..].iter().filter(|other| other.key.resource.kind == CLAIM) {
            let is_bound =
                |member: &&MemberView| member.last_known.as_deref().is_some_and(kinds::Claim::is_bound);
            if let [only] = Vec::from_iter(claim.members.iter().filter(is_bound))[..] {
                snapshot.bound_in.insert(claim.key.clone(), only.name.to_string());
            }
        }
        (snapshot.sharers, snapshot.decision) = (sharers.collect(), Some(decide(group[0])));
        snapshot
    }

    pub fn plan(&self, name: &str) -> Plan {
        crate::plan(&self.snapshot(name))
    }

    /// Carries one plan out, and returns whether that changed anything.
    pub fn step(&mut self, name: &str) -> bool {
        let (plan, members, released) = (self.plan(name), self.fleet.members.clone(), self.released.clone());
        let snapshot = self.object(name);
        if let Some(HubWrite::StoreRecord { finalizers, record }) = plan.first {
            let record = record.to_string().parse();
            snapshot.edit(|object| {
                (object.finalizers, object.record, object.approved) = (finalizers, Some(record), None)
            });
            return true;
        }
        let mut is_changed = false;
        for (member, action) in members.iter().zip(plan.actions) {
            let index = NAMES.iter().position(|name| **name == *member.name).unwrap();
            match action {
                Action::Apply { manifest, replicas, .. } => create(snapshot, index, &manifest, replicas),
                Action::Scale { replicas, .. } => {
                    snapshot.alter(index, |copy| copy.replicas = Some(replicas))
                }
                Action::Remove { .. } => {
                    (snapshot.members[index].copy, snapshot.members[index].last_known) =
                        (Observed::Absent, None)
                }
                Action::Verify | Action::FindEarlier => {
                    let is_found = action == Action::FindEarlier && released.contains(&index);
                    let outcome = if is_found { Outcome::HasClaim { is_bound: true } } else { Outcome::Gone };
                    let attempt = Attempt { intent: action.intent(), outcome };
                    snapshot.members[index].activity.last = Some(Arc::new(attempt));
                }
                _ => continue,
            }
            is_changed = true;
        }
        is_changed
    }

    /// Plans until nothing changes, without letting time pass.
    pub fn run(&mut self) {
        for _ in 0..20 {
            let mut names = Vec::from_iter(self.objects.keys().cloned());
            let turn = self.order % names.len().max(1);
            names.rotate_left(turn);
            if names.iter().filter(|name| self.step(name)).count() == 0 {
                return;
            }
        }
        panic!("the writes never cease");
    }

    /// Settles, both before and after every wait for more objects has ended.
    pub fn settle(&mut self) {
        self.run();
        self.fleet.now += Duration::from_secs(10);
        self.run();
    }

    /// The members that have pods of an object, or a copy if it has no replicas.
    pub fn members_of(&self, name: &str) -> Vec<usize> {
        let has_it = |index: &usize| {
            self.objects[name].members[*index]
                .last_known
                .as_ref()
                .is_some_and(|copy| copy.replicas != Some(0))
        };
        (0..3).filter(has_it).collect()
    }

    pub fn warnings(&self, name: &str) -> String {
        let warnings = self.plan(name).events.into_iter().filter(|event| event.is_warning);
        warnings.map(|event| format!("{}: {}\n", event.reason, event.message)).collect()
    }

    /// A Placement for each of these objects, or for all where the name is empty.
    pub fn pin(&mut self, pins: &[(&str, &[usize])]) {
        let policies = pins.iter().map(|(name, members)| {
            let resources = (!name.is_empty()).then(|| json!([{"name": name}]));
            let names = Vec::from_iter(members.iter().map(|index| NAMES[*index]));
            (
                if name.is_empty() { "all" } else { name },
                0,
                json!({"resources": resources, "clusters": {"names": names}}),
            )
        });
        self.fleet.set_policies(&Vec::from_iter(policies));
    }

    pub fn approve(&mut self, name: &str) {
        self.object(name).edit(|object| object.approved = Some(NAMES.map(String::from).into()));
    }
}

fn create(snapshot: &mut Snapshot, index: usize, manifest: &Manifest, replicas: Option<u32>) {
    let (pods, live) = (replicas.unwrap_or(0), manifest.content());
    let kinds::Capabilities { run_once, status, .. } = snapshot.kind.capabilities();
    let copy = MemberObject {
        uid: NAMES[index].into(),
        digest: manifest.digest,
        template: manifest.template,
        replicas,
        rollout: Rollout {
            seen: true,
            replicas: pods,
            updated: pods,
            ready: pods,
            available: pods,
            ..Rollout::default()
        },
        run_progress: run_once.map(|kind| Box::new(kind.run_progress(&live))),
        summary: status.and_then(|kind| Some(kind.summarize(&live)?.to_string().into())),
        ..MemberObject::blank(7)
    };
    snapshot.put(index, copy);
}
