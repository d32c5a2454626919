//! Drives applications with a model of the planner that stores each assignment as a record.

use std::{collections::BTreeMap, sync::Arc};

use federate_api::{Counts, Drain, Key, Mode, Names, Record, Shape};
use jiff::{SignedDuration, Timestamp};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::{
    kinds,
    model::{HubObject, linked},
    policy::{Basis, Decision},
};

const MEMBERS: [&str; 4] = ["a", "b", "c", "d"];

fn names(text: &str) -> Names {
    text.chars().map(String::from).collect()
}

struct Fixture {
    namespace: &'static str,
    objects: BTreeMap<Key, HubObject>,
    surroundings: Surroundings,
    states: Vec<MemberState>,
    now: Timestamp,
}

impl Fixture {
    fn new() -> Self {
        let state = |name: &str| MemberState {
            name: name.into(),
            is_ready: true,
            is_open: true,
            is_lost: false,
            drain: None,
            cluster_info: Default::default(),
        };
        Self {
            namespace: "shop",
            objects: BTreeMap::new(),
            surroundings: Surroundings::default(),
            states: MEMBERS.map(state).into(),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    fn add(&mut self, kind: &str, name: &str, replicas: u32) -> Key {
        let kind = kinds::special(if kind == "Job" { "batch" } else { "apps" }, kind).unwrap();
        let key = kind.resource().key(self.namespace, name);
        let object = json!({
            "metadata": {"name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": self.now},
            "spec": {
                "replicas": replicas,
                "template": {"metadata": {"labels": {"app": name}}, "spec": {"serviceAccountName": name}},
            },
        });
        self.objects.insert(key.clone(), HubObject::read(kind, &key, object, "prod").unwrap());
        key
    }

    fn serve(&mut self, name: &str) {
        self.surroundings
            .services
            .push((linked::SERVICE.key(self.namespace, name), [("app".into(), name.into())].into()));
    }

    fn add_served(&mut self, name: &str, replicas: u32) -> Key {
        self.serve(name);
        self.add("Deployment", name, replicas)
    }

    fn bind(&mut self, name: &str) {
        let binding = kinds::special("rbac.authorization.k8s.io", "ClusterRoleBinding").unwrap().resource();
        self.surroundings
            .bound_accounts
            .push((linked::ACCOUNT.key(self.namespace, name), binding.key("", "admin")));
    }

    fn object(&mut self, key: &Key) -> &mut HubObject {
        self.objects.get_mut(key).unwrap()
    }

    /// Gives a workload the record of a release that had no applications.
    fn place_earlier(&mut self, key: &Key, members: &str) {
        let object = self.object(key);
        let mode = if object.distribution.can_divide() { Mode::Divided } else { Mode::Duplicated };
        let split = split(object, &names(members));
        object.record = Some(Ok(Record { mode, split, ..Record::default() }));
    }

    fn set_lost(&mut self, member: &str, is_lost: bool) {
        let state = self.states.iter_mut().find(|state| state.name == member).unwrap();
        (state.is_ready, state.is_open, state.is_lost) = (!is_lost, !is_lost, is_lost);
    }

    fn age(&mut self) {
        self.now += SignedDuration::from_mins(3);
    }

    fn application(&self) -> Application {
        let decision =
            Decision::Follow { mode: Mode::Divided, members: None, basis: Basis::Auto, policy: None };
        let workload = |(key, object): (&Key, &HubObject)| {
            Workload::new(key.clone(), Arc::new(object.clone()), decision.clone(), None)
        };
        let workloads = self.objects.iter().map(workload).collect();
        Application::all_in(self.namespace, workloads, &self.surroundings, &self.states, self.now).remove(0)
    }

    fn assignment(&self, key: &Key) -> Assignment {
        self.application().assign(key, self.now).unwrap()
    }

    /// Stores one workload's assignment, and returns whether that changed its record.
    fn plan(&mut self, key: &Key) -> bool {
        let (assignment, location) = (self.assignment(key), self.location(key));
        let object = self.object(key);
        let mut record =
            Record { mode: assignment.mode, application: assignment.record, ..Record::default() };
        if object.distribution.is_whole() {
            (record.mode, record.hosts) = (Mode::Duplicated, assignment.members);
        } else if record.mode == Mode::Divided {
            let members = match assignment.members {
                // Replicas that may stay where they are do so.
                Some(members)
                    if !assignment.is_in_each && !location.is_empty() && location.is_subset(&members) =>
                {
                    location
                }
                Some(members) if assignment.held.is_none() => members,
                _ if location.is_empty() => names("abcd"),
                _ => location,
            };
            record.split = split(object, &members);
        }
        object.record.replace(Ok(record.clone())) != Some(Ok(record))
    }

    /// Plans the workloads, beginning with the one at `first`, until none changes.
    fn settle_from(&mut self, first: usize) {
        let keys = Vec::from_iter(self.objects.keys().cloned());
        for _ in 0..4 {
            let order = keys.iter().cycle().skip(first).take(keys.len());
            if order.filter(|key| self.plan(key)).count() == 0 {
                return;
            }
        }
        panic!("the records keep changing");
    }

    fn settle(&mut self) {
        self.settle_from(0);
    }

    fn location(&self, key: &Key) -> Names {
        let (object, all) = (&self.objects[key], names("abcd").into_iter());
        let Some(record) = object.record() else { return Names::new() };
        all.filter(|name| record.share(name, object.replicas.unwrap_or(1)) > 0).collect()
    }
}

fn split(object: &HubObject, members: &Names) -> Counts {
    let mut split = Counts::new();
    let replicas = object.replicas.filter(|_| object.distribution.can_divide()).unwrap_or(0);
    members
        .iter()
        .cycle()
        .take(replicas as usize)
        .for_each(|name| *split.entry(name.clone()).or_default() += 1);
    split
}

#[test]
fn the_first_row_that_applies_decides_and_is_explained() {
    let mut app = Fixture::new();
    app.add("Deployment", "worker", 5);
    assert_eq!(app.application().record.shape, Shape::Independent);
    app.add_served("web", 3);
    app.add_served("api", 2);
    app.add_served("idle", 0);
    app.add("StatefulSet", "idle-db", 0);
    app.add("Job", "hook", 1);
    app.bind("hook");
    let together = app.application();
    assert_eq!((together.record.shape, together.record.members.len()), (Shape::Together, 2));
    assert!(together.explain().contains("Deployment shop/api, with 2 replicas"), "{}", together.explain());

    let db = app.add("StatefulSet", "db", 3);
    assert_eq!((app.application().cause, app.application().record.members.len()), (Some(Cause::Data(db)), 1));
    let agent = app.add("DaemonSet", "agent", 1);
    assert_eq!(app.assignment(&agent).members, None);
    app.bind("agent");
    assert!(matches!(app.application().cause, Some(Cause::Bound(key, _)) if key == agent));
    assert!(app.objects.keys().all(|key| app.assignment(key).mode == Mode::Duplicated));
}

#[test]
fn a_backend_or_kube_system_makes_an_add_on() {
    let mut app = Fixture::new();
    app.add_served("hook", 1);
    let caller = federate_api::resources::CRD.key("", "widgets.example");
    app.surroundings.backends.push((linked::SERVICE.key("shop", "other"), caller.clone()));
    assert_eq!(app.application().record.shape, Shape::Together);
    app.surroundings.backends.push((linked::SERVICE.key("shop", "hook"), caller));
    assert_eq!(app.application().record.shape, Shape::AddOn);

    let mut app = Fixture { namespace: "kube-system", ..Fixture::new() };
    app.add("Deployment", "dns", 1);
    assert_eq!(app.application().cause, Some(Cause::KubeSystem));
}

#[test]
fn an_established_workload_loses_a_member_only_with_approval() {
    let mut app = Fixture::new();
    let web = app.add_served("web", 4);
    app.settle();
    app.age();
    let cache = app.add_served("cache", 1);
    app.settle();
    let (home, held) = (app.location(&cache), app.assignment(&web));
    assert_eq!((app.location(&web), held.held.clone()), (names("abcd"), Some(&names("abcd") - &home)));
    assert_eq!(held.scattered.unwrap().reason, SCATTERED);

    app.object(&web).approved = Some(home.clone());
    assert!(app.assignment(&web).held.is_some(), "the approval names other members");
    app.object(&web).approved = held.held;
    app.settle();
    assert_eq!((app.location(&web), app.assignment(&web).scattered), (home, None));
}

#[test]
fn a_workload_that_has_never_been_available_moves_at_any_age() {
    let mut app = Fixture::new();
    let web = app.add_served("web", 4);
    app.settle();
    let down =
        json!({"conditions": [{"type": "Available", "status": "False", "lastTransitionTime": app.now}]});
    app.object(&web).status_json = Some(down.to_string().into());
    app.age();
    let db = app.add("StatefulSet", "db", 1);
    app.settle();
    assert_eq!((app.location(&web), app.location(&db).len()), (app.location(&db), 1));
}

#[test]
fn scaling_down_needs_no_approval_for_the_members_that_it_empties() {
    let mut app = Fixture::new();
    let web = app.add_served("web", 4);
    app.settle();
    app.age();
    app.object(&web).replicas = Some(1);
    assert_eq!((app.assignment(&web).held, app.assignment(&web).members.unwrap().len()), (None, 1));
}

#[test]
fn an_application_fails_over_together_and_does_not_return() {
    let mut app = Fixture::new();
    let keys = [app.add_served("api", 1), app.add_served("web", 3), app.add("Deployment", "worker", 2)];
    app.settle();
    app.age();
    let first = app.location(&keys[0]).pop_first().unwrap();
    app.set_lost(&first, true);
    // The member returns before the other workloads are planned.
    app.plan(&keys[0]);
    app.set_lost(&first, false);
    app.settle();
    let second = app.location(&keys[0]);
    assert!(second.len() == 1 && !second.contains(&first));
    assert!(keys.iter().all(|key| app.location(key) == second));
}

#[test]
fn data_stays_in_a_lost_or_drained_member_until_the_drain_is_forced() {
    let mut app = Fixture::new();
    let keys = [app.add("StatefulSet", "db", 3), app.add_served("web", 3)];
    app.settle();
    let home = app.location(&keys[0]);
    let index = MEMBERS.iter().position(|name| home.contains(*name)).unwrap();
    app.set_lost(MEMBERS[index], true);
    app.states[index].drain = Some(Drain::Safe);
    app.settle();
    assert!(keys.iter().all(|key| app.location(key) == home));

    app.age();
    app.states[index].drain = Some(Drain::Force);
    app.settle();
    assert!(app.location(&keys[0]).is_disjoint(&home) && app.location(&keys[1]) == app.location(&keys[0]));
}

#[test]
fn an_established_database_is_not_copied_when_its_account_is_bound() {
    let mut app = Fixture::new();
    let db = app.add("StatefulSet", "db", 1);
    app.settle();
    let home = app.location(&db);
    app.age();
    app.bind("db");
    app.settle();
    assert_eq!((app.location(&db), app.assignment(&db).held), (home, Some(Names::new())));
}

#[test]
fn a_databases_callers_are_not_copied_before_it_and_only_their_own_approval_counts() {
    let mut app = Fixture::new();
    let (db, web) = (app.add("StatefulSet", "db", 1), app.add_served("web", 2));
    app.settle();
    let home = app.location(&db);
    app.age();
    app.bind("web");
    app.object(&db).approved = Some(names("abcd"));
    app.settle();
    assert_eq!([app.location(&db), app.location(&web)], [home.clone(), home]);

    app.object(&db).approved = Some([Assignment::NO_REMOVAL.to_owned()].into());
    app.settle();
    assert_eq!([app.location(&db), app.location(&web)], [names("abcd"), names("abcd")]);
}

#[test]
fn a_held_workload_keeps_its_failover_and_data_is_approved_by_name() {
    let mut app = Fixture::new();
    let (db, web) = (app.add("StatefulSet", "db", 1), app.add_served("web", 4));
    [&db, &web].into_iter().for_each(|key| app.place_earlier(key, "abcd"));
    assert!(app.assignment(&web).held.is_some() && !app.assignment(&web).is_manual);
    let message = app.assignment(&db).scattered.unwrap().message;
    assert!(message.contains("`federate approve statefulset/db -n shop` removes it from"), "{message}");
}

#[test]
fn an_application_does_not_spread_while_the_workload_that_limits_it_is_away() {
    for (kind, is_deleted) in
        [("StatefulSet", false), ("StatefulSet", true), ("Deployment", false), ("Deployment", true)]
    {
        let mut app = Fixture::new();
        app.serve("one");
        let (one, web) = (app.add(kind, "one", 1), app.add_served("web", 3));
        app.settle();
        app.age();
        let home = app.location(&one);
        match is_deleted {
            true => drop(app.objects.remove(&one)),
            false => app.object(&one).replicas = Some(0),
        }
        app.settle();
        assert_eq!(app.location(&web), home, "{kind} {is_deleted}");

        match is_deleted {
            true => drop(app.add(kind, "one", 1)),
            false => app.object(&one).replicas = Some(1),
        }
        app.settle();
        assert_eq!((app.location(&one), app.assignment(&web).scattered), (home, None), "{kind} {is_deleted}");
        app.object(&one).replicas = Some(2);
        app.settle();
        assert_eq!(app.location(&web).len(), if kind == "Deployment" { 2 } else { 1 });
    }
}

#[test]
fn what_an_earlier_release_placed_stays_however_new_it_is() {
    let mut app = Fixture::new();
    let (web, api) = (app.add_served("web", 3), app.add_served("api", 1));
    app.place_earlier(&web, "bc");
    app.place_earlier(&api, "a");
    app.settle();
    assert_eq!((app.location(&web), app.location(&api)), (names("bc"), names("a")));
    assert!([&web, &api].iter().any(|key| app.assignment(key).scattered.is_some()));

    let mut app = Fixture::new();
    let web = app.add_served("web", 4);
    app.place_earlier(&web, "bc");
    app.settle();
    assert_eq!((app.location(&web), app.assignment(&web).scattered), (names("bc"), None));
}

#[test]
fn one_workload_announces_each_shape() {
    let mut app = Fixture::new();
    app.add("Deployment", "api", 2);
    app.add("Deployment", "web", 2);
    let announcers =
        |app: &Fixture| app.objects.keys().filter(|key| app.assignment(key).announcement.is_some()).count();
    assert_eq!(announcers(&app), 0);
    app.settle();
    app.serve("web");
    assert_eq!(announcers(&app), 1);
    app.settle();
    app.add_served("added", 1);
    assert_eq!(announcers(&app), 0);
}

/// Workloads as replicas, whether a Service selects them, and whether they are StatefulSets.
fn workloads() -> impl Strategy<Value = Vec<(u32, bool, bool)>> {
    prop::collection::vec((0..6u32, any::<bool>(), prop::bool::weighted(0.15)), 1..6)
}

fn add(app: &mut Fixture, index: usize, (replicas, is_served, is_stateful): (u32, bool, bool)) -> Key {
    let name = format!("w{index}");
    if is_served {
        app.serve(&name);
    }
    app.add(if is_stateful { "StatefulSet" } else { "Deployment" }, &name, replicas)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_service_is_in_each_member_after_any_arrival_order_and_a_failover(
        workloads in workloads(),
        first in 0..6usize,
        lost in prop::sample::select(&MEMBERS[..]),
    ) {
        let (mut app, mut keys) = (Fixture::new(), Vec::new());
        for (index, workload) in workloads.iter().enumerate() {
            keys.push(add(&mut app, index, *workload));
            app.plan(&keys[index]);
        }
        let mut at_once = Fixture::new();
        workloads.iter().enumerate().for_each(|(index, workload)| drop(add(&mut at_once, index, *workload)));
        app.settle_from(first);
        prop_assert_eq!(app.application().record.members, at_once.application().record.members);
        let running = || keys.iter().zip(&workloads).filter(|(_, (replicas, ..))| *replicas > 0);
        let is_stateful = running().any(|(_, workload)| workload.2);
        let width = running().filter(|(_, workload)| workload.1).map(|(_, workload)| workload.0 as usize).min();
        for available in [4, 3] {
            app.settle_from(first);
            let used: Names = running().flat_map(|(key, _)| app.location(key)).collect();
            for (key, (_, is_served, _)) in running() {
                prop_assert!(!is_served || app.location(key) == used, "{key}");
                prop_assert_eq!(app.assignment(key).scattered, None);
            }
            match width {
                _ if is_stateful => prop_assert_eq!(used.len(), 1),
                Some(width) => {
                    prop_assert_eq!(used.len(), width.min(available));
                    prop_assert!(available == 4 || !used.contains(lost));
                }
                None => {}
            }
            app.age();
            app.set_lost(lost, true);
        }
    }

    #[test]
    fn an_upgrade_moves_nothing_and_reports_whatever_cannot_work(
        workloads in workloads(),
        places in prop::collection::vec("a?b?c?d|a|b", 6),
        is_bound in prop::bool::weighted(0.2),
    ) {
        let mut app = Fixture::new();
        let keys = Vec::from_iter(workloads.iter().enumerate().map(|(index, own)| add(&mut app, index, *own)));
        keys.iter().zip(&places).for_each(|(key, place)| app.place_earlier(key, place));
        if is_bound {
            app.bind("w0");
        }
        let before = Vec::from_iter(keys.iter().map(|key| app.location(key)));
        app.settle();
        prop_assert_eq!(&Vec::from_iter(keys.iter().map(|key| app.location(key))), &before);

        let used: Names = before.iter().flatten().cloned().collect();
        let is_cut_off = workloads.iter().zip(&before).any(|(own, names)| own.1 && own.0 > 0 && *names != used);
        prop_assert!(!is_cut_off || keys.iter().any(|key| app.assignment(key).scattered.is_some()));
    }
}
