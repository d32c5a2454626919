//! An API server in memory: versions, preconditions, finalizers, selectors, and a log for watches.
//!
//! It validates only that a namespace exists and that immutable fields stay. An apply owns each list whole.

use std::{collections::BTreeMap, sync::Arc};

use federate_api::keys::{FIELD_MANAGER, ORPHAN_FINALIZER, RELEASED_BY, SYSTEM_NAMESPACE};
use federate_api::{Key, Resource};
use federate_client::{Error, Query, Verb, version_of};
use jiff::Timestamp;
use kube::core::Status;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::resources::{self, CRD, JOB, LEASE, NAMESPACE, SERVICE, is_terminating, items, remove};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub type Objects = BTreeMap<Key, Arc<Value>>;

/// The state of the network between the controllers and one server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NetworkFault {
    None,
    /// Each watch lags by its own amount.
    Lagging,
    /// Some requests and replies get lost, or are answered with 429 or 500.
    Lossy,
    /// Connections are refused.
    Down,
    /// Nothing is answered, and watches stay open.
    Silent,
    /// Every request is answered with this HTTP status.
    Status(u16),
    /// Every write is answered with this HTTP status.
    WriteStatus(u16),
    /// Every write is carried out, and its reply is lost.
    LostReplies,
    /// Lists of this kind are answered only once the fault ends.
    SlowLists(&'static Resource),
}

/// The wall clock, which advances with tokio's virtual clock.
#[derive(Clone, Copy)]
pub struct WallClock(pub Instant);

impl WallClock {
    pub fn now(self) -> Timestamp {
        START + self.0.elapsed()
    }
}

/// One change to one object.
pub struct WatchEvent {
    pub key: Key,
    pub version: u64,
    pub at: Instant,
    pub old: Option<Arc<Value>>,
    pub new: Option<Arc<Value>>,
}

/// The changes to one kind, oldest first.
#[derive(Default)]
pub struct WatchLog {
    pub events: Vec<WatchEvent>,
    /// Signals a new event, a new fault, or that watches are closed.
    pub changed: Arc<Notify>,
}

pub struct Server {
    pub name: &'static str,
    pub objects: Objects,
    pub version: u64,
    logs: BTreeMap<&'static Resource, WatchLog>,
    pub fault: NetworkFault,
    /// Raising this number closes every open watch.
    pub watch_epoch: u32,
    /// Watches opened before this moment get no more events and never end.
    pub half_open_before: Option<Instant>,
    /// The objects that have changed since the invariant checker last looked.
    pub unchecked: Vec<(Key, Arc<Value>)>,
    /// When an object other than a Lease last changed.
    pub changed_at: Instant,
    /// Whether the cluster's own controllers have something new to look at.
    pub needs_reconcile: bool,
    /// Whether the cluster's own controllers are running.
    pub runs_controllers: bool,
    /// How many pods of one Deployment can be scheduled.
    pub pod_capacity: u64,
    clock: WallClock,
    uids: u32,
}

pub fn refusal(code: u16) -> Error {
    Status::failure("simulated", "").with_code(code).into()
}

/// Whether labels match a selector of the terms `a=b`, `a`, `!a` and `a in (b,c)`.
fn matches_labels(mut selector: &str, labels: &Value) -> bool {
    while !selector.is_empty() {
        let comma = selector.find(',').unwrap_or(selector.len());
        let end = if selector[..comma].contains('(') { selector.find(')').unwrap() + 1 } else { comma };
        let term = &selector[..end];
        let matches = if let Some((label, values)) = term.split_once(" in ") {
            values.trim_matches(['(', ')']).split(',').any(|value| labels[label] == value)
        } else if let Some((label, value)) = term.split_once('=') {
            labels[label] == value
        } else {
            labels[term.trim_start_matches('!')].is_null() == term.starts_with('!')
        };
        if !matches {
            return false;
        }
        selector = selector[end..].trim_start_matches(',');
    }
    true
}

fn selects(query: &Query, key: &Key, object: &Value) -> bool {
    let matches_field = |selector: &String| {
        let (path, value) = selector.split_once('=').unwrap();
        path.split('.').fold(object, |parent, field| &parent[field]) == value
    };
    key.resource == query.resource
        && (query.namespace.is_empty() || query.namespace == *key.namespace)
        && query.fields.as_ref().is_none_or(matches_field)
        && query.labels.as_ref().is_none_or(|labels| matches_labels(labels, &object["metadata"]["labels"]))
}

impl WatchEvent {
    /// The JSON text that a watch of `query` receives, if the change concerns that watch.
    pub fn as_seen_by(&self, query: &Query) -> Option<String> {
        let selected = |object: &Option<Arc<Value>>| object.clone().filter(|o| selects(query, &self.key, o));
        Some(match selected(&self.new) {
            Some(new) => {
                format!(r#"{{"type":"MODIFIED","object":{}}}"#, serde_json::to_string(&new).unwrap())
            }
            None => {
                let mut last = Value::clone(&*selected(&self.old)?);
                last["metadata"]["resourceVersion"] = self.version.to_string().into();
                format!(r#"{{"type":"DELETED","object":{last}}}"#)
            }
        })
    }
}

/// The fields of a value, in the notation of managedFields.
fn field_set(value: &Value) -> Value {
    let each = value.as_object().into_iter().flatten();
    Value::Object(each.map(|(name, inner)| (format!("f:{name}"), field_set(inner))).collect())
}

/// Notes in an applied object's managedFields that an update by `manager` has set this part of the object.
pub fn record_update(object: &mut Value, manager: &str, part: &Value) {
    if let Some(Value::Array(managers)) = object["metadata"].get_mut("managedFields") {
        managers.push(json!({"manager": manager, "operation": "Update", "fieldsV1": field_set(part)}));
    }
}

/// Removes the fields that the last apply set and this apply leaves out.
fn prune(object: &mut Value, last_applied: &Value, body: &Value) {
    let Some(fields) = object.as_object_mut() else { return };
    for (path, inner) in last_applied.as_object().into_iter().flatten() {
        let name = &path[2..];
        match fields.get_mut(name) {
            Some(map @ Value::Object(_)) => prune(map, inner, &body[name]),
            Some(_) if body[name].is_null() => drop(fields.remove(name)),
            _ => {}
        }
    }
}

/// The result of a forced server-side apply.
fn apply(old: Option<&Value>, body: &Value) -> Value {
    let mut object = old.cloned().unwrap_or_default();
    if let Some(old) = old {
        prune(&mut object, &old["metadata"]["managedFields"][0]["fieldsV1"], body);
    }
    json_patch::merge(&mut object, body);
    let mut owned = field_set(body);
    for field in ["f:apiVersion", "f:kind"] {
        remove(&mut owned, "", field);
    }
    for field in ["f:name", "f:namespace", "f:uid", "f:resourceVersion"] {
        remove(&mut owned, "/f:metadata", field);
    }
    object["metadata"]["managedFields"] =
        json!([{"manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": owned}]);
    object
}

/// Refuses a change to a Job's pod template, or to the data of an immutable object.
fn check_immutable(key: &Key, old: &Value, new: &Value) -> Result<(), Error> {
    let field = match () {
        () if key.resource == JOB && old["spec"]["template"] != new["spec"]["template"] => "spec.template",
        () if old["immutable"] == true && old["data"] != new["data"] => "data",
        () => return Ok(()),
    };
    let status =
        json!({"code": 422, "message": "field is immutable", "details": {"causes": [{"field": field}]}});
    Err(serde_json::from_value::<Status>(status).unwrap().into())
}

impl Server {
    pub fn new(name: &'static str, clock: WallClock) -> Self {
        let mut server = Self {
            name,
            objects: Objects::new(),
            version: 1,
            logs: BTreeMap::new(),
            fault: NetworkFault::None,
            watch_epoch: 0,
            half_open_before: None,
            unchecked: Vec::new(),
            changed_at: Instant::now(),
            needs_reconcile: false,
            runs_controllers: true,
            pod_capacity: u64::MAX,
            clock,
            uids: 0,
        };
        server.wipe();
        server
    }

    /// The present, as an API server writes it.
    pub fn timestamp(&self) -> String {
        format!("{:.0}", self.clock.now())
    }

    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key).map(|object| &**object)
    }

    /// Every object of one kind.
    pub fn all(&self, resource: &'static Resource) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects
            .iter()
            .filter(move |(key, _)| key.resource == resource)
            .map(|(key, object)| (key, &**object))
    }

    /// Every object in one namespace.
    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a Value)> {
        let from_start = self.objects.range(NAMESPACE.key(namespace, "")..);
        from_start
            .take_while(move |(key, _)| *key.namespace == *namespace)
            .map(|(key, object)| (key, &**object))
    }

    pub fn serves(&self, resource: &Resource) -> bool {
        resources::is_built_in(resource)
            || self.objects.contains_key(&CRD.key("", &format!("{}.{}", resource.plural, resource.group)))
    }

    pub fn list(&self, query: &Query) -> Result<Value, Error> {
        if !self.serves(query.resource) {
            return Err(refusal(404));
        }
        let found = self.all(query.resource).filter(|(key, object)| selects(query, key, object));
        let mut list = json!({"metadata": {"resourceVersion": self.version.to_string()}});
        list["items"] = found
            .map(|(_, object)| match query.metadata_only {
                true => Value::from_iter([("metadata", object["metadata"].clone())]),
                false => object.clone(),
            })
            .collect();
        Ok(list)
    }

    /// Answers a request for a path outside any collection.
    pub fn read_path(&self, path: &str) -> Value {
        match path {
            "/version" => json!({"gitVersion": "v1.33.0"}),
            _ => resources::discovery(path, &resources::served(self.all(CRD).map(|(_, crd)| crd))),
        }
    }

    pub fn log(&mut self, resource: &'static Resource) -> &mut WatchLog {
        self.logs.entry(resource).or_default()
    }

    /// Every change to one object since the last restore, oldest first.
    pub fn history(&self, key: &Key) -> impl DoubleEndedIterator<Item = &WatchEvent> {
        let events = self.logs.get(key.resource).into_iter().flat_map(|log| &log.events);
        events.filter(move |event| event.key == *key)
    }

    fn wake_watches(&self) {
        self.logs.values().for_each(|log| log.changed.notify_waiters());
    }

    pub fn set_fault(&mut self, fault: NetworkFault) {
        self.fault = fault;
        self.wake_watches();
    }

    pub fn set_pod_capacity(&mut self, pods: u64) {
        (self.pod_capacity, self.needs_reconcile) = (pods, true);
    }

    /// Loses every object, and gets the namespaces of a new cluster. Those have new UIDs.
    pub fn wipe(&mut self) {
        self.restore(Objects::new(), 1);
        for namespace in ["default", "kube-system", SYSTEM_NAMESPACE] {
            self.store(&NAMESPACE.key("", namespace), json!({}));
        }
    }

    pub fn close_watches(&mut self) {
        self.watch_epoch += 1;
        self.wake_watches();
    }

    /// Goes back to an earlier state, as a restore of etcd does. Resource versions go back too.
    pub fn restore(&mut self, objects: Objects, version: u64) {
        let replaced = std::mem::replace(&mut self.objects, objects);
        let all = replaced.iter().chain(&self.objects);
        self.unchecked.extend(all.map(|(key, object)| (key.clone(), object.clone())));
        self.logs.values_mut().for_each(|log| log.events.clear());
        (self.version, self.needs_reconcile) = (version, true);
        self.close_watches();
    }

    fn commit(&mut self, key: &Key, new: Option<Arc<Value>>) {
        self.version += 1;
        let old = match new.clone() {
            Some(new) => self.objects.insert(key.clone(), new),
            None => self.objects.remove(key),
        };
        if key.resource != LEASE {
            (self.changed_at, self.needs_reconcile) = (Instant::now(), true);
            self.unchecked.extend(old.clone().or(new.clone()).map(|object| (key.clone(), object)));
        }
        let event = WatchEvent { key: key.clone(), version: self.version, at: Instant::now(), old, new };
        let log = self.log(key.resource);
        log.events.push(event);
        log.changed.notify_waiters();
    }

    /// Fills in what an API server sets on a new object.
    fn initialize(&mut self, key: &Key, content: Value) -> Value {
        self.uids += 1;
        let mut object = key.object(content);
        let uid = format!("{}-{}", self.name, self.uids);
        let metadata = json!({"uid": uid, "creationTimestamp": self.timestamp(), "generation": 1});
        json_patch::merge(&mut object["metadata"], &metadata);
        if key.is_namespace() {
            object["spec"] = json!({"finalizers": ["kubernetes"]});
        } else if key.resource == CRD {
            let conditions = json!([{"type": "Established", "status": "True"}]);
            object["status"] = json!({"acceptedNames": object["spec"]["names"], "conditions": conditions});
        } else if key.resource == SERVICE {
            let address = format!("10.96.{}.{}", self.uids / 256, self.uids % 256);
            let allocated = json!({"clusterIP": address, "clusterIPs": [address], "ipFamilies": ["IPv4"]});
            json_patch::merge(&mut object["spec"], &allocated);
        }
        object
    }

    /// Creates or replaces an object without any check. A terminating object with no finalizer left is removed.
    pub fn store(&mut self, key: &Key, mut object: Value) -> Value {
        match self.get(key) {
            Some(old) if *old == object => return object,
            Some(old) if old["spec"] == object["spec"] => {}
            Some(old) => {
                object["metadata"]["generation"] =
                    (old["metadata"]["generation"].as_i64().unwrap() + 1).into()
            }
            None => object = self.initialize(key, object),
        }
        object["metadata"]["resourceVersion"] = (self.version + 1).to_string().into();
        let is_held =
            [&object["metadata"], &object["spec"]].iter().any(|part| !items(&part["finalizers"]).is_empty());
        self.commit(key, (is_held || !is_terminating(&object)).then(|| Arc::new(object.clone())));
        object
    }

    /// Whether an object can be created under this key.
    pub fn check_creatable(&self, key: &Key) -> Result<(), Error> {
        match key.parent().map(|namespace| self.get(&namespace)) {
            _ if !self.serves(key.resource) => Err(refusal(404)),
            Some(None) => Err(refusal(404)),
            Some(Some(namespace)) if is_terminating(namespace) => Err(refusal(403)),
            _ => Ok(()),
        }
    }

    /// Merges `content` into an object, or creates the object. Returns false if the server refuses the creation.
    pub fn upsert(&mut self, key: &Key, content: &Value) -> bool {
        let Some(mut object) = self.get(key).cloned().or(self.check_creatable(key).ok().map(|()| json!({})))
        else {
            return false;
        };
        json_patch::merge(&mut object, content);
        self.store(key, object);
        true
    }

    /// Edits an object, if it exists.
    pub fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut Value)) {
        if let Some(mut object) = self.get(key).cloned() {
            edit(&mut object);
            self.store(key, object);
        }
    }

    /// Deletes an object with no options, which leaves the finalizer `orphan` as it is.
    pub fn delete_without_options(&mut self, key: &Key) {
        let now = self.timestamp();
        self.edit(key, |object| {
            if !is_terminating(object) {
                object["metadata"]["deletionTimestamp"] = now.into();
            }
        });
    }

    /// Deletes an object with the propagation policy `Background` if it `cascades`, and otherwise with `Orphan`.
    pub fn delete(&mut self, key: &Key, cascades: bool) {
        let now = self.timestamp();
        self.edit(key, |object| {
            let metadata = &mut object["metadata"];
            let mut finalizers = items(&metadata["finalizers"]).to_vec();
            finalizers.retain(|name| name != ORPHAN_FINALIZER);
            finalizers.extend((!cascades).then(|| ORPHAN_FINALIZER.into()));
            metadata["finalizers"] = finalizers.into();
            if metadata["deletionTimestamp"].is_null() {
                metadata["deletionTimestamp"] = now.into();
            }
        });
    }

    /// Answers a request for one object.
    pub fn handle(&mut self, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
        match verb {
            Verb::Get => self.get(key).cloned().ok_or_else(|| refusal(404)),
            Verb::MetadataOnly(verb) | Verb::By(_, verb) => self.handle(key, *verb),
            Verb::DryRun(verb) => self.validate(key, *verb),
            Verb::Delete { uid, version } | Verb::Orphan { uid, version } => {
                let object = self.handle(key, Verb::Get)?;
                let is_current = version.is_none_or(|version| version_of(&object).ok() == Some(version));
                if object["metadata"]["uid"] != uid || !is_current {
                    return Err(refusal(409));
                }
                self.delete(key, matches!(verb, Verb::Delete { .. }));
                Ok(object)
            }
            _ => self.validate(key, verb).map(|new| self.store(key, new)),
        }
    }

    /// The object that a create or an update would store.
    fn validate(&self, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
        let old = self.get(key);
        let existing = || old.cloned().ok_or_else(|| refusal(404));
        let new = match verb {
            Verb::Create(_) if old.is_some() => {
                return Err(Status::failure("simulated", "AlreadyExists").with_code(409).into());
            }
            Verb::Create(object) => object.clone(),
            Verb::Apply(body) if old.is_none() && body["metadata"]["uid"].is_string() => {
                return Err(refusal(409));
            }
            Verb::Apply(body) => apply(old, body),
            Verb::Merge(patch) => {
                let mut object = existing()?;
                json_patch::merge(&mut object, patch);
                if patch["metadata"]["annotations"][RELEASED_BY].is_string() {
                    record_update(
                        &mut object,
                        FIELD_MANAGER,
                        &json!({"metadata": {"labels": {RELEASED_BY: true}}}),
                    );
                }
                object
            }
            Verb::Patch(patch) | Verb::PatchStatus(patch) => {
                let (mut object, patch) =
                    (existing()?, serde_json::from_value::<json_patch::Patch>(patch.clone()).unwrap());
                json_patch::patch(&mut object, &patch).map_err(|_| refusal(422))?;
                object
            }
            Verb::Replace(object) => {
                let mut replaced = existing()?;
                json_patch::merge(&mut replaced["metadata"], &object["metadata"]);
                for field in ["spec", "data"].into_iter().filter(|field| !object[field].is_null()) {
                    replaced[field] = object[field].clone();
                }
                replaced
            }
            _ => panic!("a dry run of {verb:?} is not simulated"),
        };
        match old {
            None => self.check_creatable(key)?,
            Some(old)
                if ["uid", "resourceVersion"].iter().any(|id| new["metadata"][id] != old["metadata"][id]) =>
            {
                return Err(refusal(409));
            }
            Some(old) => check_immutable(key, old, &new)?,
        }
        Ok(new)
    }
}
