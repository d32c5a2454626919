//! Runs the same actions live and as a dry run, against scripted API servers.

use federate_api::{
    Removal,
    keys::{FIELD_MANAGER, MANAGED_BY, RELEASED_BY},
};
use federate_client::{Query, Request, Transport, WatchStream};
use federate_core::{
    kinds::{Deployment, Job, Namespace},
    model::Digest,
    plan::Problem,
};
use federate_state::Environment;
use futures::future::BoxFuture;
use kube::core::Status;
use parking_lot::Mutex;

use super::*;

const FEDERATION: &str = "prod";

/// An API server that has at most one object, stores nothing, and logs the writes that are not dry runs.
#[derive(Default)]
struct Server {
    object: Option<Value>,
    /// Validation rejects a field of the spec in every apply.
    rejects_applies: bool,
    writes: Mutex<Vec<&'static str>>,
}

impl Server {
    fn answer(&self, verb: Verb<'_>) -> (Option<&'static str>, Result<Value, Error>) {
        let existing = self.object.clone().ok_or_else(|| Status::failure("", "").with_code(404).into());
        match verb {
            Verb::Get => (None, existing),
            Verb::DryRun(verb) => (None, self.answer(*verb).1),
            Verb::MetadataOnly(verb) | Verb::By(_, verb) => self.answer(*verb),
            Verb::Apply(_) if self.rejects_applies => {
                let status =
                    json!({"code": 422, "message": "no", "details": {"causes": [{"field": "spec.x"}]}});
                (Some("apply"), Err(serde_json::from_value::<Status>(status).unwrap().into()))
            }
            Verb::Apply(object) if object["metadata"]["resourceVersion"] == "1" && existing.is_ok() => {
                (Some("apply"), Err(Status::failure("", "").with_code(409).into()))
            }
            Verb::Apply(_) => (Some("apply"), Ok(ours())),
            Verb::Create(object) | Verb::RequestToken(object) => (Some("create"), Ok(object.clone())),
            Verb::Merge(_) | Verb::Patch(_) | Verb::PatchStatus(_) => (Some("patch"), existing),
            Verb::Replace(_) => (Some("replace"), existing),
            Verb::Delete { .. } | Verb::Orphan { .. } => (Some("delete"), existing),
        }
    }
}

impl Transport for Server {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
        let list = |items| json!({"metadata": {"resourceVersion": "7"}, "items": items});
        let answer = match request {
            Request::Object(key, Verb::Get) if &*key.name != "shop" => Server::default().answer(Verb::Get).1,
            Request::Object(_, verb) => {
                let (write, answer) = self.answer(verb);
                self.writes.lock().extend(write);
                answer
            }
            // Every namespace holds a foreign ConfigMap.
            Request::List { query, .. } if query.resource.kind == "ConfigMap" => {
                Ok(list(json!([{"metadata": {"namespace": "shop", "name": "theirs", "uid": "t"}}])))
            }
            Request::List { .. } => Ok(list(json!([]))),
            Request::Path(_) => {
                let verbs = ["create", "delete", "get", "list", "patch", "update", "watch"];
                let kind = json!({"name": "configmaps", "singularName": "configmap", "kind": "ConfigMap", "namespaced": true, "verbs": verbs});
                Ok(json!({"groups": [], "groupVersion": "v1", "resources": [kind]}))
            }
        };
        Box::pin(std::future::ready(answer))
    }

    fn watch<'a>(&'a self, _: &'a Query, _: u64, _: u32) -> BoxFuture<'a, Result<WatchStream, Error>> {
        Box::pin(std::future::pending())
    }
}

fn foreign() -> Value {
    let metadata = json!({"uid": "u", "resourceVersion": "7", "creationTimestamp": "2025-01-01T00:00:00Z"});
    json!({"metadata": metadata, "spec": {"replicas": 1}})
}

/// An object on which our field manager has set `label`.
fn labelled(label: &str, operation: &str) -> Value {
    let mut object = foreign();
    let fields = json!({"f:metadata": {"f:labels": {format!("f:{label}"): {}}}});
    object["metadata"]["labels"] = json!({label: FEDERATION});
    object["metadata"]["managedFields"] =
        json!([{"manager": FIELD_MANAGER, "operation": operation, "fieldsV1": fields}]);
    object
}

fn ours() -> Value {
    labelled(MANAGED_BY, "Apply")
}

fn released() -> Value {
    let mut object = labelled(RELEASED_BY, "Update");
    object["metadata"]["annotations"] = json!({RELEASED_BY: FEDERATION});
    object
}

struct Case {
    kind: &'static dyn Kind,
    key: Key,
    member: Arc<Server>,
    hub: Arc<Server>,
    admission: OverrideAdmission,
}

impl Case {
    fn new(kind: &'static dyn Kind, object: Option<Value>, rejects_applies: bool) -> Self {
        Self {
            kind,
            key: kind.resource().key(if kind.is_namespaced() { "apps" } else { "" }, "shop"),
            member: Arc::new(Server { object, rejects_applies, ..Server::default() }),
            hub: Arc::new(Server { object: Some(foreign()), ..Server::default() }),
            admission: OverrideAdmission::default(),
        }
    }

    /// An apply of an overridden copy, which the hub is asked about too.
    fn apply(&self, uid: Option<&str>, adopts: bool) -> Action {
        Action::Apply {
            manifest: Arc::new(Manifest::from_hub(self.kind, json!({"spec": {}}), FEDERATION)),
            replicas: None,
            uid: uid.map(Into::into),
            adopts,
            is_overridden: true,
        }
    }

    fn writer<'a>(&'a self, mode: Mode<'a>) -> Writer<'a> {
        let target = Target {
            key: &self.key,
            kind: self.kind,
            member_name: "eu",
            member: Client::new(self.member.clone()),
            hub: Client::new(self.hub.clone()),
            hub_namespace: None,
            now: Timestamp::UNIX_EPOCH,
        };
        Writer::new(target, FEDERATION, &self.admission, mode)
    }

    async fn perform_live(&self, action: &Action) -> Outcome {
        let hub = Client::new(self.hub.clone());
        let (cache, metrics) = (Store::new(self.key.resource), Metrics::new().unwrap());
        let recorder = EventRecorder::new(hub.clone(), Environment::real(hub).clock);
        let last = Attempt { intent: 0, outcome: Outcome::Released { replicas: 1 } };
        let state = LiveState {
            cache: &cache,
            ticket: cache.ticket(),
            last: Some(&last),
            metrics: &metrics,
            recorder: &recorder,
        };
        self.writer(Mode::Live(state)).perform(action).await
    }

    /// The writes that have reached the member and the hub.
    fn writes(&self) -> [String; 2] {
        [&self.member, &self.hub].map(|server| server.writes.lock().join(" "))
    }
}

#[tokio::test]
async fn a_dry_run_makes_none_of_the_writes_that_a_live_attempt_makes() {
    let create: fn(&Case) -> Action = |case| case.apply(None, false);
    let adopt = |case: &Case| case.apply(None, true);
    let update = |case: &Case| case.apply(Some("u"), false);
    let scale = |_: &Case| Action::Scale { revision: Digest::default(), replicas: 2, uid: "u".into() };
    let delete = |_: &Case| Action::Remove { removal: Removal::Delete, uid: "u".into(), version: 7 };
    let release = |_: &Case| Action::Remove { removal: Removal::Release, uid: "u".into(), version: 7 };
    for (case, action, live_writes) in [
        (Case::new(&Deployment, None, false), create, ["apply", ""]),
        (Case::new(&Deployment, Some(ours()), false), update, ["apply", ""]),
        (Case::new(&Deployment, Some(ours()), true), update, ["apply replace apply", ""]),
        (Case::new(&Deployment, Some(ours()), false), scale, ["patch", ""]),
        (Case::new(&Deployment, Some(ours()), false), delete, ["delete", ""]),
        (Case::new(&Deployment, Some(ours()), false), release, ["patch", ""]),
        (Case::new(&Deployment, Some(foreign()), false), adopt, ["patch apply", ""]),
        (Case::new(&Deployment, Some(released()), false), create, ["apply patch", ""]),
        (Case::new(&Deployment, Some(released()), true), create, ["apply delete", ""]),
        (Case::new(&Job, Some(released()), false), create, ["delete", ""]),
        // The namespace holds a foreign object, so it is released, and an Event on the hub says so.
        (Case::new(&Namespace, Some(ours()), false), delete, ["patch", "apply"]),
    ] {
        let action = action(&case);
        let outcome = case.writer(Mode::DryRun).perform(&action).await;
        assert_eq!(case.writes(), ["", ""], "{action:?}");
        let was_blocked = matches!(&outcome, Outcome::Failed(problem) if problem.is_waiting());
        assert!(!was_blocked, "the dry run tried a real write for {action:?}");

        case.perform_live(&action).await;
        assert_eq!(case.writes(), live_writes, "{action:?}");
    }
}

#[tokio::test]
async fn the_clients_of_a_dry_run_refuse_every_write() {
    let case = Case::new(&Deployment, Some(ours()), false);
    let (writer, body) = (case.writer(Mode::DryRun), json!({}));
    for client in [&writer.target.member, &writer.target.hub] {
        for verb in [
            Verb::Create(&body),
            Verb::Apply(&body),
            Verb::Merge(&body),
            Verb::Patch(&body),
            Verb::PatchStatus(&body),
            Verb::By("other", &Verb::Replace(&body)),
            Verb::MetadataOnly(&Verb::Merge(&body)),
            Verb::Orphan { uid: "u", version: None },
            Verb::Delete { uid: "u", version: None },
        ] {
            assert!(client.call(&case.key, verb).await.is_err(), "{verb:?}");
            assert!(client.call(&case.key, Verb::DryRun(&verb)).await.is_ok(), "{verb:?}");
        }
    }
    assert_eq!(case.writes(), ["", ""]);
}

#[tokio::test]
async fn a_dry_run_finds_the_problem_that_a_live_attempt_finds() {
    let mut owned = foreign();
    owned["metadata"]["ownerReferences"] = json!([{"kind": "App", "name": "a"}]);
    for (object, rejects_applies, uid, adopts, problem) in [
        (Some(foreign()), false, None, false, Problem::conflict(false)),
        (Some(owned), false, None, true, Problem::not_adopted("App a owns it".into())),
        (None, true, None, false, Problem { is_invalid: true, ..Problem::refused("no") }),
        (Some(ours()), true, Some("u"), false, Problem { is_invalid: true, ..Problem::refused("no") }),
    ] {
        let case = Case::new(&Deployment, object, rejects_applies);
        let (action, expected) = (case.apply(uid, adopts), Outcome::Failed(problem));
        assert_eq!(case.writer(Mode::DryRun).perform(&action).await, expected);
        assert_eq!(case.perform_live(&action).await, expected);
    }
}
