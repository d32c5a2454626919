//! Tests that change a federation's membership or break one of its parts.

mod cluster;
mod crash;
mod disaster;
mod join;
mod kinds;
mod network;
mod outage;
mod restart;
mod soak;
mod tasks;
mod unjoin;

use std::io::{Read, Write};

use crate::support::decode;
use serde_json::{Value, json};

use crate::support::{
    Cluster, Scenario, await_eq, block_on,
    objects::{list, object, service},
    proxy::Proxy,
    sandbox::TestSandbox,
};

/// Shortens outages, and still takes no healthy member offline on a busy machine.
/// Failover has tests of its own.
pub const FAST_OFFLINE: &[&str] = &["--offline-after", "6s", "--failover-after", "1h"];
const SYSTEM: &str = "federate-system";
/// Tests break this member, and watch the first one carry on.
const SECOND: &str = "member-2";

/// A sandbox whose controller reaches every cluster through a proxy.
struct Proxied<'a> {
    sandbox: &'a TestSandbox,
    hub: Proxy,
    members: Vec<Proxy>,
    kubeconfig: String,
}

impl<'a> Proxied<'a> {
    /// `owner` is the sandbox that runs the members, which must be joined to this one's hub.
    fn new(sandbox: &'a TestSandbox, owner: &TestSandbox, flags: &[&str]) -> Self {
        let (hub, kubeconfig) = Proxy::before_hub(sandbox);
        let before = |member: &String| {
            let proxy = Proxy::before(&Cluster::new(owner, member, ""));
            proxy.route_member(member, sandbox);
            proxy
        };
        let members = owner.members().iter().map(before).collect();
        let proxied = Self { sandbox, hub, members, kubeconfig: kubeconfig.display().to_string() };
        proxied.restart(flags);
        proxied
    }

    fn all(&self) -> impl Iterator<Item = &Proxy> {
        [&self.hub].into_iter().chain(&self.members)
    }

    fn restart(&self, flags: &[&str]) {
        restart_controller(self.sandbox, &[&["--kubeconfig", &self.kubeconfig], flags].concat());
    }
}

/// The name of the account, and of each of its parts, that `join` makes in a member.
pub fn account(sandbox: &TestSandbox) -> String {
    let federation = system(sandbox, "hub").field("configmaps/federation", "/data/name");
    format!("federate-{}", federation.as_str().unwrap())
}

/// The parts of that [`account`], as objects of [`system`].
pub fn account_parts(sandbox: &TestSandbox) -> [String; 4] {
    let account = account(sandbox);
    let bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
    [bindings, "serviceaccounts", "secrets", "configmaps"].map(|plural| format!("{plural}/{account}"))
}

/// A cluster, seen from our own namespace.
pub fn system(sandbox: &TestSandbox, cluster: &str) -> Cluster {
    Cluster::new(sandbox, cluster, SYSTEM)
}

pub fn try_join(s: &Scenario<'_>, member: &str, flags: &str) -> Result<String, String> {
    let kubeconfig = s.sandbox.kubeconfig(member);
    s.federate(&format!("join {member} --cluster-kubeconfig {} {flags}", kubeconfig.display()))
}

#[track_caller]
pub fn rejoin(s: &Scenario<'_>, member: &str) {
    try_join(s, member, "").unwrap();
    await_reason(s, member, "Ready");
}

/// Waits for a member's Ready condition to have this reason, and returns its message.
#[track_caller]
pub fn await_reason(s: &Scenario<'_>, member: &str, reason: &str) -> String {
    let mut ready = Value::Null;
    let look = || {
        ready = s.hub.condition(&format!("clusters/{member}"), "Ready");
        json!([ready["status"], ready["reason"]])
    };
    await_eq(look, json!([if reason == "Ready" { "True" } else { "False" }, reason]));
    ready["message"].as_str().unwrap().to_owned()
}

/// The kubeconfig that the hub holds for a member.
pub fn stored_credential(sandbox: &TestSandbox, member: &str) -> Value {
    let stored = system(sandbox, "hub").field(&format!("secrets/cluster-{member}"), "/data/kubeconfig");
    serde_json::from_str(&decode(&stored)).unwrap()
}

pub fn store_credential(sandbox: &TestSandbox, member: &str, kubeconfig: &Value) {
    let patch = json!({"stringData": {"kubeconfig": kubeconfig.to_string()}});
    system(sandbox, "hub").patch(&format!("secrets/cluster-{member}"), &patch);
}

/// The administrator's kubeconfig, with no file paths.
pub fn admin_credential(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.kubectl("config view --raw --flatten -o json")).unwrap()
}

/// Takes a running member offline at once, by deleting its credential. [`rejoin`] brings it back.
#[track_caller]
pub fn remove_credential(s: &Scenario<'_>, member: &str) {
    system(s.sandbox, "hub").kubectl(&format!("delete secret cluster-{member}"));
    assert!(await_reason(s, member, "CredentialInvalid").contains("it is missing"));
}

/// Applies objects to the hub, and waits for their copies.
#[track_caller]
fn install(s: &Scenario<'_>, items: &[Value]) {
    s.hub.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
    for item in items {
        let (kind, name) = (item["kind"].as_str().unwrap(), item["metadata"]["name"].as_str().unwrap());
        s.await_copies(&format!("{}s/{name}", kind.to_lowercase()));
    }
}

/// Puts a load balancer and an Ingress before an app, and waits until both have addresses.
fn expose(s: &Scenario<'_>, app: &str) {
    let spec = json!({"defaultBackend": {"service": {"name": app, "port": {"number": 80}}}});
    let ingress = object("networking.k8s.io/v1", "Ingress", app, json!({"spec": spec}));
    s.hub.apply(&list([service(app, json!({"type": "LoadBalancer"})), ingress]));
    for object in ["services", "ingresses"].map(|plural| format!("{plural}/{app}")) {
        s.await_copies(&object);
        await_eq(|| s.hub.field(&object, "/status/loadBalancer/ingress/0/ip").is_string(), true);
    }
}

#[track_caller]
fn assert_released(member: &Cluster, object: &str) {
    let copy = member.get(object);
    let is_kept = !copy.is_null() && copy["metadata"]["deletionTimestamp"].is_null();
    assert!(is_kept && !member.is_managed(object), "{object} in {} is {copy}", member.name);
}

/// The names of what the controller has deleted in a member, within a scenario's namespace.
fn deleted(s: &Scenario<'_>, member: &Cluster) -> Vec<String> {
    s.writes_to(member)
        .into_iter()
        .filter(|write| write.verb == "delete" && write.code < 300)
        .map(|write| write.name)
        .collect()
}

/// Kubernetes keeps time in whole seconds. This waits until a new timestamp would be later than this one.
pub fn await_second_after(timestamp: &Value) {
    let then: jiff::Timestamp = timestamp.as_str().unwrap().parse().unwrap();
    await_eq(|| jiff::Timestamp::now().as_second() > then.as_second(), true);
}

pub fn restart_controller(sandbox: &TestSandbox, flags: &[&str]) {
    block_on(sandbox.kill_controller()).unwrap();
    block_on(sandbox.start_controller(flags)).unwrap();
}

/// The status and body of one of the controller's endpoints.
pub fn fetch(sandbox: &TestSandbox, path: &str) -> (u16, String) {
    let mut stream = std::net::TcpStream::connect(sandbox.controller_address()).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}
