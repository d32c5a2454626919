//! The chart in `deploy/`, which puts a hub in a host cluster. A sandbox's member is the host, so no
//! container runs. The module `containers` has the tests in which they do.

mod flags;
mod gateway;
mod lifecycle;
mod operator;
mod values;

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use federate_core::model::{items, text};
use serde_json::{Value, json};

use crate::support::{Cluster, block_on, objects::object, outcome, sandbox::TestSandbox};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");
const HOST: &str = "member-1";

/// A sandbox of one member, which lives while any of these tests holds it.
fn sandbox() -> Arc<TestSandbox> {
    static CURRENT: Mutex<Weak<TestSandbox>> = Mutex::new(Weak::new());
    let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
    let sandbox = current.upgrade().unwrap_or_else(|| Arc::new(TestSandbox::start(1, &[])));
    *current = Arc::downgrade(&sandbox);
    sandbox
}

/// Helm 3 and Helm 4.
fn helms() -> [PathBuf; 2] {
    block_on(federate_sandbox::helms()).unwrap()
}

/// Runs Helm with these words, in which `CHART` stands for the chart. It finds no cluster but the one named.
fn helm(program: &Path, words: &str, values: &Value) -> Result<String, String> {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home.path());
    for word in words.split_whitespace() {
        if word == "CHART" {
            let file = home.path().join("values.json");
            std::fs::write(&file, values.to_string()).unwrap();
            command.args([CHART, "--values"]).arg(file);
        } else {
            command.arg(word);
        }
    }
    outcome(command.output().unwrap())
}

fn render(values: &Value) -> Vec<Value> {
    serde_saphyr::from_multiple(&helm(&helms()[0], "template hub CHART", values).unwrap()).unwrap()
}

/// The arguments of a rendered workload's container.
fn args(objects: &[Value], name: &str) -> Vec<String> {
    let is_it =
        |object: &&Value| object["metadata"]["name"] == name && object["spec"]["template"].is_object();
    let container = &objects.iter().find(is_it).unwrap()["spec"]["template"]["spec"]["containers"][0];
    serde_json::from_value(container["args"].clone()).unwrap()
}

/// The release `hub`, in a namespace of the host that enforces the restricted Pod Security level.
struct Release {
    helm: PathBuf,
    host: Cluster,
    namespace: String,
    sandbox: Arc<TestSandbox>,
}

impl Release {
    fn new(helm: &Path, namespace: &str) -> Self {
        let sandbox = sandbox();
        let host = Cluster::new(&sandbox, HOST, namespace);
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        host.apply(&object("v1", "Namespace", namespace, json!({"metadata": {"labels": labels}})));
        Self { helm: helm.into(), host, namespace: namespace.into(), sandbox }
    }

    fn run(&self, words: &str, values: &Value) -> Result<String, String> {
        let kubeconfig = self.sandbox.kubeconfig(HOST);
        let words = format!("{words} --namespace {} --kubeconfig {}", self.namespace, kubeconfig.display());
        helm(&self.helm, &words, values)
    }

    fn workloads(&self) -> Vec<Value> {
        [self.host.list("statefulsets"), self.host.list("deployments")].concat()
    }
}
