//! Reuses sandboxes between tests that each need a whole federation to themselves.
//!
//! When a test has passed, its sandbox is reset: the controller is killed, and the Clusters are deleted with every
//! object that the audit logs show the test to have created. The next test joins as many of the members as it needs.
//! The sandbox is thrown away instead if the test failed or changed an object that was there before it. So no test
//! depends on which test ran earlier.

use std::{collections::HashSet, ops::Deref};

use federate_sandbox::Sandbox;
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::SemaphorePermit;

use super::{
    Cluster, Scenario,
    audit::{AuditedWrite, CANARY},
    await_eq, block_on,
    cluster::collection_path,
    sandbox::{TestSandbox, reserve},
};

const SYSTEM: &str = "federate-system";

/// None has a running controller or a joined member.
static IDLE: Mutex<Vec<TestSandbox>> = Mutex::new(Vec::new());

/// A sandbox that is one test's until this is dropped. The test must leave the controller and all servers running.
pub struct Pooled {
    sandbox: Option<TestSandbox>,
    is_reusable: bool,
    _reservation: Option<SemaphorePermit<'static>>,
}

/// An empty federation of Ready members, whose controller has just started with these flags.
pub fn pooled(members: usize, controller_args: &[&str]) -> Pooled {
    pooled_with_timers(members, controller_args, "")
}

/// The same, with [shorter timers](TestSandbox::set_timers).
pub fn pooled_with_timers(members: usize, controller_args: &[&str], timers: &str) -> Pooled {
    let reservation = reserve(members);
    let mut sandbox = match take_idle(members) {
        Some(mut idle) => {
            idle.use_members(members);
            let s = Scenario::without_namespace(&idle, SYSTEM);
            for member in idle.members() {
                let kubeconfig = idle.kubeconfig(&member);
                s.federate(&format!("join {member} --cluster-kubeconfig {}", kubeconfig.display())).unwrap();
            }
            idle
        }
        None => TestSandbox::start_unreserved(|_| (), members, controller_args),
    };
    sandbox.set_timers(timers);
    if !timers.is_empty() {
        block_on(sandbox.stop_controller()).unwrap();
    }
    block_on(sandbox.start_controller(controller_args)).unwrap();
    let hub = Cluster::new(&sandbox, "hub", SYSTEM);
    for member in sandbox.members() {
        await_eq(|| hub.condition(&format!("clusters/{member}"), "Ready")["status"].clone(), "True");
    }
    for cluster in ["hub".to_owned()].into_iter().chain(sandbox.members()) {
        sandbox.with_audit_log(&cluster, |log| log.clear());
    }
    Pooled { sandbox: Some(sandbox), is_reusable: true, _reservation: reservation }
}

/// Like [`pooled`], for a test whose changes a reset cannot see or undo, such as a wiped member or a move.
pub fn disposable(members: usize, controller_args: &[&str]) -> Pooled {
    let mut sandbox = pooled(members, controller_args);
    sandbox.is_reusable = false;
    sandbox
}

/// The smallest idle sandbox that has enough members. If there is none, a smaller one is stopped to make room for
/// the sandbox that the caller will start. Hubs without members are kept apart, as they need no reservation.
fn take_idle(members: usize) -> Option<TestSandbox> {
    let size = |sandbox: &TestSandbox| Sandbox::members(sandbox).len();
    let taken = {
        let mut idle = IDLE.lock();
        let candidates = idle.iter().map(size).enumerate().filter(|(_, size)| (*size == 0) == (members == 0));
        let (index, _) = candidates.min_by_key(|(_, size)| (*size < members, *size))?;
        idle.remove(index)
    };
    Some(taken).filter(|taken| size(taken) >= members)
}

impl Deref for Pooled {
    type Target = TestSandbox;

    fn deref(&self) -> &TestSandbox {
        self.sandbox.as_ref().unwrap()
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        let Some(sandbox) = self.sandbox.take().filter(|_| self.is_reusable && !std::thread::panicking())
        else {
            return;
        };
        assert!(sandbox.controller_pid().is_some(), "the controller has exited");
        match reset(&sandbox) {
            Ok(()) => IDLE.lock().push(sandbox),
            Err(why) => println!("the sandbox is not reused: {why}"),
        }
    }
}

fn reset(sandbox: &TestSandbox) -> Result<(), String> {
    block_on(sandbox.kill_controller()).map_err(|error| error.to_string())?;
    let s = Scenario::without_namespace(sandbox, SYSTEM);
    let federation = s.hub.field("configmaps/federation", "/data/name");
    let account = format!("federate-{}", federation.as_str().unwrap_or_default());
    let mut created = Vec::new();
    for cluster in [&s.hub].into_iter().chain(&s.members) {
        let is_stored = |write: &AuditedWrite| write.code < 300 && !write.is_dry_run;
        let writes =
            sandbox.writes_where(&cluster.name, |write| is_stored(write) && !is_renewed(write, &account));
        let paths = created_objects(&writes).map_err(|path| format!("{path} changed in {}", cluster.name))?;
        created.extend(paths.into_iter().rev().map(|path| (cluster, path)));
    }
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let clusters = s.hub.list("clusters");
    let renewed =
        clusters.iter().map(|cluster| format!("/apis/federate.dev/v1alpha1/clusters/{}", name(cluster)));
    let secrets = s.hub.list("secrets");
    let renewed = renewed.chain(
        secrets.iter().map(|secret| collection_path("", "v1", SYSTEM, &format!("secrets/{}", name(secret)))),
    );
    let lease = collection_path("coordination.k8s.io", "v1", SYSTEM, "leases/federate");
    created.extend(renewed.chain([lease]).map(|path| (&s.hub, path)));
    for (cluster, path) in &created {
        force_delete(cluster, path)?;
    }
    // The next test may define the same kind.
    for (cluster, path) in created.iter().filter(|(_, path)| path.contains("/customresourcedefinitions/")) {
        cluster.await_gone(path);
    }
    s.hub.forget_discovery();
    Ok(())
}

/// Whether a write is to an object that joining, or the controller's next start, puts right, or that is never stored.
fn is_renewed(write: &AuditedWrite, account: &str) -> bool {
    let (resource, name) = (&*write.resource, &*write.name);
    let is_ours = match resource {
        "secrets" => name.starts_with("cluster-"),
        "configmaps" => name == "settings",
        _ => resource == "leases",
    };
    (is_ours && write.namespace == SYSTEM)
        || name == account
        || ["clusters", "clusterprofiles"].contains(&resource)
        || name == "clusterprofiles.multicluster.x-k8s.io"
        || (resource == "namespaces" && [SYSTEM, CANARY].contains(&name))
        || resource.ends_with("reviews")
}

/// The paths of the objects that these writes created, oldest first, or the path of an older object that they changed.
fn created_objects(writes: &[AuditedWrite]) -> Result<Vec<String>, String> {
    let (mut created, mut seen, mut new_namespaces) = (Vec::new(), HashSet::new(), HashSet::new());
    for write in writes {
        let AuditedWrite { group, version, resource, name, .. } = write;
        // The log gives a Namespace its own name as its namespace, except when it is created.
        let namespace = if resource == "namespaces" { "" } else { &write.namespace };
        if !seen.insert((group, resource, namespace, name)) {
            continue;
        }
        let path = format!("{}/{name}", collection_path(group, version, namespace, resource));
        if write.code == 201 && write.subresource.is_empty() {
            new_namespaces.extend((resource == "namespaces").then_some(name.as_str()));
            created.push(path);
        } else if !new_namespaces.contains(namespace) {
            return Err(path);
        }
    }
    Ok(created)
}

/// Deletes an object without waiting for its finalizers.
///
/// A member's Namespace is left terminating, so that what the member's own controllers made in it goes too. It loses
/// its labels, and so is no copy to the next controller.
fn force_delete(cluster: &Cluster, path: &str) -> Result<(), String> {
    let is_namespace = path.rsplit_once('/').is_some_and(|(parent, _)| parent == "/api/v1/namespaces");
    let options = json!({"propagationPolicy": "Background", "gracePeriodSeconds": 0});
    let deleted = cluster.request(Method::DELETE, path, &options);
    // A Namespace that is already terminating may answer with a conflict.
    if deleted.as_ref().is_ok_and(|answer| answer["metadata"]["deletionTimestamp"].is_null()) {
        return Ok(());
    }
    if !is_namespace {
        deleted?;
    }
    let mut patch = json!({"metadata": {"finalizers": null}});
    if is_namespace && cluster.name != "hub" {
        patch["metadata"]["labels"] = Value::Null;
    }
    let mut left = cluster.request(Method::PATCH, path, &patch)?;
    if is_namespace && cluster.name == "hub" && !left.is_null() {
        (left["spec"], left["metadata"]["resourceVersion"]) = (json!({}), Value::Null);
        cluster.request(Method::PUT, &format!("{path}/finalize"), &left)?;
    }
    Ok(())
}
