//! One cluster, seen from one namespace.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_client::kubeconfig;
use http::Method;
use kube::config::Kubeconfig;
use serde_json::Value;

use super::{await_eq, block_on, sandbox::TestSandbox};

/// Changes are made with kubectl, as a user would. Reads, which are polled, go straight to the API.
pub struct Cluster {
    pub name: String,
    namespace: String,
    kubectl: PathBuf,
    pub kubeconfig: PathBuf,
    client: kube::Client,
}

/// Standard output if the command succeeded, else all that it printed.
pub fn outcome(output: Output) -> Result<String, String> {
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    if output.status.success() { Ok(stdout.into_owned()) } else { Err(format!("{stdout}{stderr}")) }
}

/// Runs a command to its end, with `input` on its standard input.
pub fn run_with(command: &mut Command, input: &str) -> Output {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that fails early has closed its end, and its output says why.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

/// The path of a collection, in all namespaces if `namespace` is empty.
pub(super) fn collection_path(group: &str, version: &str, namespace: &str, plural: &str) -> String {
    let api = if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
    if namespace.is_empty() {
        format!("{api}/{plural}")
    } else {
        format!("{api}/namespaces/{namespace}/{plural}")
    }
}

fn config(path: &Path) -> kube::Config {
    let (cluster, user) = kubeconfig::select(&Kubeconfig::read_from(path).unwrap(), None).unwrap();
    kubeconfig::config(&cluster, user).unwrap()
}

impl Cluster {
    pub fn new(sandbox: &TestSandbox, name: &str, namespace: &str) -> Self {
        Self::open(name, sandbox.kubectl(), sandbox.kubeconfig(name), namespace)
    }

    /// A cluster outside any sandbox.
    pub fn open(name: &str, kubectl: PathBuf, kubeconfig: PathBuf, namespace: &str) -> Self {
        let client = block_on(async { kube::Client::try_from(config(&kubeconfig)).unwrap() });
        Self { name: name.into(), namespace: namespace.into(), kubectl, kubeconfig, client }
    }

    /// A client that passes every answer on, and never retries.
    pub fn raw_client(&self) -> kube::Client {
        block_on(async {
            let mut config = config(&self.kubeconfig);
            config.default_retry = false;
            kube::Client::try_from(config).unwrap()
        })
    }

    /// A client of the controller's own kind.
    pub fn untyped_client(&self) -> federate_client::Client {
        block_on(async { federate_client::Client::connect(config(&self.kubeconfig)).unwrap() })
    }

    /// Runs kubectl with these words, and `input` on its standard input.
    pub fn try_kubectl_with(&self, words: &str, input: &str) -> Result<String, String> {
        outcome(run_with(&mut self.command(words), input))
    }

    /// kubectl with these words, yet to be started.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.kubectl);
        command.arg("--kubeconfig").arg(&self.kubeconfig).args(["--namespace", &self.namespace]);
        command.arg("--cache-dir").arg(self.kubectl_cache());
        command.args(words.split_whitespace());
        command
    }

    /// The directory is shared by all clusters of a sandbox.
    fn kubectl_cache(&self) -> PathBuf {
        self.kubeconfig.with_file_name("kubectl-cache")
    }

    /// Makes kubectl read again which kinds and versions the sandbox's clusters serve.
    pub fn forget_discovery(&self) {
        let cache = self.kubectl_cache();
        if cache.exists() {
            std::fs::remove_dir_all(cache).unwrap();
        }
    }

    pub fn try_kubectl(&self, words: &str) -> Result<String, String> {
        self.try_kubectl_with(words, "")
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.try_kubectl(words).unwrap()
    }

    /// A client-side `kubectl apply`. Reading the OpenAPI documents is two thirds of its cost, so fields are
    /// validated only where the schema is ours.
    #[track_caller]
    pub fn apply(&self, object: &Value) {
        let text = object.to_string();
        let flags = if text.contains("federate.dev/v1") { "" } else { "--validate=false" };
        self.try_kubectl_with(&format!("apply --openapi-patch=false {flags} -f -"), &text).unwrap();
    }

    /// A JSON patch if `patch` is a list, else a merge patch. `object` is `plural/name`.
    #[track_caller]
    pub fn patch(&self, object: &str, patch: &Value) {
        let type_ = if patch.is_array() { "json" } else { "merge" };
        let words = format!("patch {object} --type {type_} --patch-file /dev/stdin");
        self.try_kubectl_with(&words, &patch.to_string()).unwrap();
    }

    /// A merge patch that starts no kubectl.
    #[track_caller]
    pub fn merge(&self, object: &str, patch: &Value) {
        let request = http::Request::patch(format!("{}?fieldManager=e2e", self.path(object)));
        let request = request.header("content-type", "application/merge-patch+json");
        block_on(self.client.request_text(request.body(patch.to_string().into_bytes()).unwrap())).unwrap();
    }

    /// Writes a status, as the controller of a kind would.
    #[track_caller]
    pub fn set_status(&self, object: &str, status: &Value) {
        let patch = serde_json::json!([{"op": "add", "path": "/status", "value": status}]).to_string();
        let request = http::Request::patch(format!("{}/status", self.path(object)));
        let request = request.header("content-type", "application/json-patch+json").body(patch.into_bytes());
        block_on(self.client.request_text(request.unwrap())).unwrap();
    }

    /// Sends one request to an absolute path, without kubectl. What does not exist is null.
    pub fn request(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let type_ = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("content-type", type_);
        match block_on(self.client.request(request.body(body).unwrap())) {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Value::Null),
            answer => answer.map_err(|error| format!("{path} in {}: {error}", self.name)),
        }
    }

    /// Lists an absolute path, with whole objects or their metadata alone. `None` if that fails or the server hangs.
    pub(super) async fn try_list(&self, path: &str, whole: bool) -> Option<Vec<Value>> {
        let metadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        let request =
            http::Request::get(path).header("accept", if whole { "application/json" } else { metadata });
        let answer = self.client.request::<Value>(request.body(Vec::new()).unwrap());
        let mut list = tokio::time::timeout(Duration::from_secs(2), answer).await.ok()?.ok()?;
        Some(serde_json::from_value(list["items"].take()).unwrap_or_default())
    }

    fn path(&self, object: &str) -> String {
        let namespace = &self.namespace;
        let namespaced = |version: &str| format!("/apis/{version}/namespaces/{namespace}/{object}");
        match object.split(['/', '?']).next().unwrap() {
            "" => object.to_owned(),
            "namespaces" | "nodes" => format!("/api/v1/{object}"),
            "clusters" | "clusterplacements" | "clustersets" => {
                format!("/apis/federate.dev/v1alpha1/{object}")
            }
            "placements" => format!("/apis/federate.dev/v1alpha1/namespaces/{namespace}/{object}"),
            "tombstones" | "resourceexports" | "resourceimports" => {
                format!("/apis/federate.dev/v1alpha1/namespaces/federate-system/{object}")
            }
            "persistentvolumes" => format!("/api/v1/{object}"),
            "deployments" | "replicasets" | "statefulsets" | "daemonsets" => namespaced("apps/v1"),
            "jobs" | "cronjobs" => namespaced("batch/v1"),
            "ingresses" => namespaced("networking.k8s.io/v1"),
            "endpointslices" => namespaced("discovery.k8s.io/v1"),
            "horizontalpodautoscalers" => namespaced("autoscaling/v2"),
            "poddisruptionbudgets" => namespaced("policy/v1"),
            "roles" | "rolebindings" => namespaced("rbac.authorization.k8s.io/v1"),
            "clusterroles" | "clusterrolebindings" => format!("/apis/rbac.authorization.k8s.io/v1/{object}"),
            "customresourcedefinitions" => format!("/apis/apiextensions.k8s.io/v1/{object}"),
            "apiservices" => format!("/apis/apiregistration.k8s.io/v1/{object}"),
            "validatingwebhookconfigurations" | "validatingadmissionpolicies" => {
                format!("/apis/admissionregistration.k8s.io/v1/{object}")
            }
            "serviceexports" | "serviceimports" => namespaced("multicluster.x-k8s.io/v1beta1"),
            "clusterprofiles" => namespaced("multicluster.x-k8s.io/v1alpha1"),
            "leases" => namespaced("coordination.k8s.io/v1"),
            "clusterproperties" => format!("/apis/about.k8s.io/v1beta1/{object}"),
            "clusternetworkpolicies" => format!("/apis/policy.networking.k8s.io/v1alpha2/{object}"),
            "widgets" => namespaced(&format!("{namespace}.example/v1")),
            _ => format!("/api/v1/namespaces/{namespace}/{object}"),
        }
    }

    /// Reads `plural/name`, `plural`, or an absolute path. What does not exist is null.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        match block_on(self.client.request(http::Request::get(self.path(object)).body(Vec::new()).unwrap())) {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            other => other.unwrap(),
        }
    }

    /// One field of an object, by JSON pointer; null if either is missing.
    #[track_caller]
    pub fn field(&self, object: &str, pointer: &str) -> Value {
        self.get(object).pointer(pointer).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn list(&self, plural: &str) -> Vec<Value> {
        self.get(plural)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn has(&self, object: &str) -> bool {
        !self.get(object).is_null()
    }

    /// Whether the object carries the label of a copy.
    #[track_caller]
    pub fn is_managed(&self, object: &str) -> bool {
        self.field(object, "/metadata/labels/federate.dev~1managed-by").is_string()
    }

    /// One of an object's conditions; null if it has none of this type.
    #[track_caller]
    pub fn condition(&self, object: &str, type_: &str) -> Value {
        let conditions = self.field(object, "/status/conditions");
        conditions.as_array().into_iter().flatten().find(|c| c["type"] == type_).cloned().unwrap_or_default()
    }

    /// A DELETE with no options, which kubectl cannot send.
    #[track_caller]
    pub fn delete_without_options(&self, object: &str) {
        block_on(
            self.client.request_text(http::Request::delete(self.path(object)).body(Vec::new()).unwrap()),
        )
        .unwrap();
    }

    #[track_caller]
    pub fn await_field<W: std::fmt::Debug>(&self, object: &str, pointer: &str, wanted: W)
    where
        Value: PartialEq<W>,
    {
        await_eq(|| self.field(object, pointer), wanted);
    }

    /// Waits until a CRD is served. `kubectl wait` cannot do this: it fails on the null conditions of a new CRD.
    #[track_caller]
    pub fn await_established(&self, crd: &str) {
        let crd = format!("customresourcedefinitions/{crd}");
        await_eq(|| self.condition(&crd, "Established")["status"].clone(), "True");
    }

    #[track_caller]
    pub fn await_gone(&self, object: &str) {
        await_eq(|| self.get(object), Value::Null);
    }
}

/// A Secret's value.
pub fn decode(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap()).unwrap()
}
