//! Members that dial in. A member runs no container, so each agent is a process with the rights of its manifest's account.

mod balancer;
mod lifecycle;
mod profiles;
mod refusals;
mod replicas;

use std::{path::PathBuf, process::Command};

use serde_json::{Value, json};

use crate::support::{
    Cluster, Scenario, await_eq,
    objects::config_map,
    outcome,
    process::Process,
    sandbox::{GATEWAY, TestSandbox},
};

const SYSTEM: &str = "federate-system";

/// A member as its own administrator sees it.
struct Site<'a> {
    sandbox: &'a TestSandbox,
    name: &'a str,
    /// Its namespace `federate-system`.
    system: Cluster,
    hub: Cluster,
    federation: String,
}

impl<'a> Site<'a> {
    fn new(sandbox: &'a TestSandbox, name: &'a str) -> Self {
        let [system, hub] = [name, "hub"].map(|cluster| Cluster::new(sandbox, cluster, SYSTEM));
        let federation = hub.field("configmaps/federation", "/data/name").as_str().unwrap().to_owned();
        Self { sandbox, name, system, hub, federation }
    }

    /// The name of the agent's Secret and Deployment.
    fn agent_name(&self) -> String {
        format!("federate-{}-agent", self.federation)
    }

    fn cluster(&self) -> String {
        format!("clusters/{}", self.name)
    }

    /// Runs `invite`, and applies what it prints. Returns that.
    #[track_caller]
    fn invite(&self, flags: &str) -> String {
        let manifest = federate(self.sandbox, &format!("invite {} {flags}", self.name)).unwrap();
        self.apply(&manifest).unwrap();
        manifest
    }

    fn apply(&self, manifest: &str) -> Result<String, String> {
        // Each object names its own namespace.
        let mut apply = Command::new(self.sandbox.kubectl());
        apply.args(["apply", "-f", "-", "--kubeconfig"]).arg(self.sandbox.kubeconfig(self.name));
        apply.arg("--cache-dir").arg(self.sandbox.dir().join("kubectl-cache"));
        outcome(crate::support::run_with(&mut apply, manifest))
    }

    /// A kubeconfig with what a pod of the manifest's account is given.
    fn account_kubeconfig(&self) -> PathBuf {
        self.kubeconfig_with_token("")
    }

    fn kubeconfig_with_token(&self, flags: &str) -> PathBuf {
        let mut kubeconfig: Value =
            serde_json::from_str(&self.system.kubectl("config view --raw --flatten -o json")).unwrap();
        let token = self.system.kubectl(&format!("create token federate-{} {flags}", self.federation));
        kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
        let path = self.sandbox.dir().join(format!("agent-{}.kubeconfig", rand::random::<u32>()));
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
        path
    }

    fn agent_command(&self) -> Command {
        self.agent_command_with(self.account_kubeconfig())
    }

    fn agent_command_with(&self, kubeconfig: PathBuf) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_federate"));
        command.args(["agent", "--federation-name", &self.federation, "--kubeconfig"]).arg(kubeconfig);
        command
    }

    fn start_agent(&self) -> Process {
        Process::start(&mut self.agent_command())
    }

    fn keys(&self) -> Value {
        self.hub.field(&self.cluster(), "/spec/agent/keys")
    }

    #[track_caller]
    fn await_reason(&self, reason: &str) {
        await_eq(|| self.hub.condition(&self.cluster(), "Ready")["reason"].clone(), reason);
    }

    /// Waits until the hub has finished with the member's invitation, and the member is Ready.
    #[track_caller]
    fn await_joined(&self) {
        let invitation =
            || self.hub.field(&format!("configmaps/invitation-{}", self.name), "/data/invitation");
        crate::support::await_text(|| invitation().as_str().unwrap().to_owned(), r#""isDone":true"#);
        self.await_reason("Ready");
    }

    /// The line of a controller's metrics while so many of this member's agents are connected to it.
    fn connected(&self, agents: usize) -> String {
        format!(r#"federate_member_agents{{member="{}"}} {agents}"#, self.name)
    }
}

/// Runs a command with the kubeconfig that users have, which leads to the gateway.
fn federate(sandbox: &TestSandbox, words: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_federate"));
    outcome(
        command
            .args(words.split_whitespace())
            .env("KUBECONFIG", sandbox.kubeconfig(GATEWAY))
            .output()
            .unwrap(),
    )
}

/// Shows that a new object reaches every member, and that no member has had another write since the last call.
struct Rewrites(Vec<usize>);

impl Rewrites {
    fn count_from_now(s: &Scenario<'_>) -> Self {
        s.assert_settled();
        Self(s.members.iter().map(|member| s.writes_to(member).len()).collect())
    }

    #[track_caller]
    fn assert_none(&mut self, s: &Scenario<'_>, probe: &str) {
        s.hub.apply(&config_map(probe, "x"));
        s.await_copies(&format!("configmaps/{probe}"));
        s.assert_settled();
        for (member, before) in s.members.iter().zip(&mut self.0) {
            let writes = s.writes_to(member);
            // The audit log has a user's exec as a create.
            let others =
                writes[*before..].iter().filter(|write| write.name != probe && write.subresource != "exec");
            let others = Vec::from_iter(others);
            assert!(others.is_empty() && writes.len() > *before, "{}: {others:?}", member.name);
            *before = writes.len();
        }
    }
}
