//! Real clients and real kubelets, on the two sides of the gateway.

use std::{
    fs::File,
    path::Path,
    process::{Child, Command, Stdio},
};

use serde_json::json;

use super::{
    MEMBERS,
    clients::tofu,
    dir, kubeconfig, node,
    release::Release,
    share_federation,
    site::{Site, call, servers},
    text,
};
use crate::support::{await_eq, await_text, decode};

const CONFIGURATION: &str = include_str!("../kind/containers/secret.tf");
const FILE_BYTES: u32 = 50_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    WebSocket,
    Spdy,
}

/// A running kubectl, whose output is kept in files.
struct Kubectl {
    child: Child,
    protocol: Protocol,
    output: tempfile::TempDir,
}

impl Kubectl {
    fn start(site: &Site, protocol: Protocol, words: &str, input: Stdio) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let mut command = Command::new("kubectl");
        for variable in ["KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS"] {
            command.env(variable, (protocol == Protocol::WebSocket).to_string());
        }
        command
            .arg("--kubeconfig")
            .arg(kubeconfig("hub"))
            .arg("--cache-dir")
            .arg(dir().join("kubectl-cache"));
        command.args(["--namespace", site.namespace, "-v=6"]).args(words.split_whitespace());
        let child = command.stdin(input).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Self { child, protocol, output }
    }

    fn read(&self, stream: &str) -> String {
        std::fs::read_to_string(self.output.path().join(stream)).unwrap()
    }

    /// kubectl falls back to SPDY without a word. Its log shows that, since a WebSocket opens with GET and SPDY with POST.
    #[track_caller]
    fn assert_protocol(&self) {
        let (log, verb) = (self.read("stderr"), if self.protocol == Protocol::Spdy { "POST" } else { "GET" });
        let upgrades = Vec::from_iter(log.lines().filter(|line| line.contains("101 Switching Protocols")));
        assert!(!upgrades.is_empty() && upgrades.iter().all(|line| line.contains(verb)), "{log}");
    }

    /// Waits for a command that opens a stream to succeed, and returns what it printed.
    #[track_caller]
    fn finish(mut self) -> String {
        await_eq(|| self.child.try_wait().unwrap().is_some(), true);
        assert!(self.child.wait().unwrap().success(), "{}", self.read("stderr"));
        self.assert_protocol();
        self.read("stdout")
    }
}

impl Drop for Kubectl {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Runs a pod in each member that logs what is added to `/tmp/log`, and returns their names on the hub.
fn run_pods(site: &Site) -> [String; 2] {
    let mut web = servers("web", 2);
    web["spec"]["template"]["spec"]["containers"][0]["command"] =
        json!(["sh", "-c", "echo started > /tmp/log; tail -f /tmp/log & exec fixture"]);
    site.hub.apply(&web);
    site.await_rollout("web");
    assert_eq!(site.split(), [1, 1]);
    [0, 1].map(|number| {
        let pod = &site.members[number].list("pods")[0];
        format!("{}.{}", text(&pod["metadata"]["name"]), MEMBERS[number])
    })
}

fn check_streams(namespace: &'static str, protocol: Protocol) {
    let _federation = share_federation();
    let (site, files) = (Site::new(namespace), tempfile::tempdir().unwrap());
    assert_eq!(
        site.hub.kubectl("config view -o jsonpath={.clusters[0].cluster.server}"),
        format!("https://{}", Release::main().node_port("hub-gateway"))
    );
    let start = |words: String| Kubectl::start(&site, protocol, &words, Stdio::null());
    let [line, sent, received] = ["line", "sent", "received"].map(|name| files.path().join(name));
    // No two words are the same, so a piece that is lost, repeated or out of order shows.
    let bytes = Vec::from_iter((0..FILE_BYTES / 4).flat_map(u32::to_le_bytes));
    std::fs::write(&sent, &bytes).unwrap();

    for (pod, member) in run_pods(&site).iter().zip(&site.members) {
        let follower = start(format!("logs -f {pod}"));
        await_text(|| follower.read("stdout"), "started");
        let greeting = format!("hello, {pod}\n");
        std::fs::write(&line, &greeting).unwrap();
        let (words, input) = (format!("exec -i {pod} -- tee -a /tmp/log"), File::open(&line).unwrap());
        assert_eq!(Kubectl::start(&site, protocol, &words, input.into()).finish(), greeting);
        await_eq(|| follower.read("stdout"), format!("started\n{greeting}"));

        start(format!("cp {} {pod}:/tmp/large", sent.display())).finish();
        start(format!("cp {pod}:/tmp/large {}", received.display())).finish();
        assert!(std::fs::read(&received).unwrap() == bytes, "the file came back from {pod} changed");
        std::fs::remove_file(&received).unwrap();

        let forwarder = start(format!("port-forward --address=127.0.0.1 pod/{pod} :8080"));
        let announcement = await_text(|| forwarder.read("stdout"), "-> 8080");
        let address = announcement.split(' ').find_map(|word| word.parse().ok()).unwrap();
        assert_eq!(call(address, "GET", "/", ""), Ok(format!("{} 1", node(member).0)));
        forwarder.assert_protocol();
    }
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn logs_exec_cp_and_port_forward_work_over_websocket() {
    check_streams("websocket", Protocol::WebSocket);
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn logs_exec_cp_and_port_forward_work_over_spdy() {
    check_streams("spdy", Protocol::Spdy);
}

/// Applies the configuration, waits until both members have its value, and returns the UID of the hub's Secret.
fn apply_secret(site: &Site, dir: &Path, value: &str, flags: &str) -> String {
    tofu(dir, &format!("apply {flags} -var value={value}"));
    for member in &site.members {
        await_eq(|| decode(&member.field("secrets/password", "/data/value")), value);
    }
    text(&site.hub.field("secrets/password", "/metadata/uid")).into()
}

/// The provider creates the new Secret as soon as its DELETE returns, so the old one must be gone by then.
#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn opentofu_replaces_a_secret() {
    let _federation = share_federation();
    let (site, dir) = (Site::new("replace"), tempfile::tempdir().unwrap());
    site.hub.kubectl("annotate namespace replace federate.dev/default-placement=duplicated");
    std::fs::write(dir.path().join("main.tf"), CONFIGURATION).unwrap();
    tofu(dir.path(), "init");
    let first = apply_secret(&site, dir.path(), "first", "-auto-approve");
    let second =
        apply_secret(&site, dir.path(), "second", "-auto-approve -replace=kubernetes_secret_v1.password");
    assert_ne!(first, second);
    tofu(dir.path(), "plan -detailed-exitcode -var value=second");
}
