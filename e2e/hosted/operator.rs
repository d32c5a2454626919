//! The chart's operator, as a local process with the arguments and the rights that the chart gives it.

use std::process::{Child, Command};

use serde_json::{Value, json};

use super::{HOST, Release, args, helm, helms};
use crate::support::{
    await_eq, await_text, decode,
    objects::{list, object},
};

struct Operator(Child, tempfile::TempDir);

impl Operator {
    fn log(&self) -> String {
        std::fs::read_to_string(self.1.path().join("log")).unwrap()
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Release {
    /// Applies the rendered chart as a GitOps tool would, and starts its operator.
    fn sync(&self, values: &Value) -> Operator {
        let rendered =
            helm(&self.helm, &format!("template hub CHART --namespace {}", self.namespace), values);
        self.host.try_kubectl_with("apply --server-side -f -", &rendered.unwrap()).unwrap();
        let mut kubeconfig: Value =
            serde_json::from_str(&self.host.kubectl("config view --raw --flatten -o json")).unwrap();
        kubeconfig["users"][0]["user"] =
            json!({"token": self.host.kubectl("create token hub-operator").trim()});
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(HOST), kubeconfig.to_string()).unwrap();
        let flags =
            args(&self.workloads(), "hub-operator").into_iter().filter(|flag| !flag.starts_with("--listen"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_federate"));
        command
            .args(["hosted", "operator", "--listen=127.0.0.1:0", "--kubeconfig"])
            .arg(dir.path().join(HOST))
            .args(flags);
        Operator(command.stderr(std::fs::File::create(dir.path().join("log")).unwrap()).spawn().unwrap(), dir)
    }

    fn secret(&self, name: &str, key: &str) -> String {
        decode(&self.host.field(&format!("secrets/{name}"), &format!("/data/{key}")))
    }
}

#[test]
fn a_rendered_chart_gets_its_keys_once_and_its_certificates_again_when_they_are_due() {
    let release = Release::new(&helms()[0], "synced");
    // The operator would try to reach the chart's own etcd.
    let mut values =
        json!({"etcd": {"external": {"endpoints": ["https://etcd.example"], "secret": "theirs"}}});
    let operator = release.sync(&values);
    await_eq(|| release.host.field("configmaps/hub-state", "/data/authorities").is_string(), true);
    assert!(release.secret("hub-admin", "kubeconfig").contains("https://127.0.0.1:6443"));
    let kept = || {
        [("hub-keys", "encryption.json"), ("hub-authority", "ca.key"), ("hub-controller-tls", "tls.crt")]
            .map(|(name, key)| release.secret(name, key))
    };
    let before = kept();
    assert!(before.iter().all(|value| !value.is_empty()));

    drop(operator);
    values["apiServer"] = json!({"url": "https://hub.example"});
    let operator = release.sync(&values);
    await_text(|| release.secret("hub-admin", "kubeconfig"), "https://hub.example");
    await_text(|| operator.log(), "hub-apiserver-tls");
    assert_eq!(kept(), before);

    let mut expired = rcgen::CertificateParams::default();
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let expired = expired.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
    release.host.merge("secrets/hub-controller-tls", &json!({"stringData": {"tls.crt": expired}}));
    await_eq(|| [&expired, &before[2]].contains(&&release.secret("hub-controller-tls", "tls.crt")), false);

    release.host.kubectl("delete secret hub-keys");
    await_text(|| operator.log(), "hub-keys is missing");
    assert!(!release.host.has("secrets/hub-keys"));
}

#[test]
fn certificates_that_users_bring_are_only_read() {
    let release = Release::new(&helms()[0], "brought");
    let operator = release.sync(&json!({
        "etcd": {"external": {"endpoints": ["https://etcd.example"], "secret": "theirs"}},
        "certificates": {"hub": {"secretPrefix": "mine"}},
    }));
    await_text(|| operator.log(), "the Secret mine-admin is missing");
    let pair = rcgen::generate_simple_self_signed([]).unwrap();
    let data = json!({"ca.crt": pair.cert.pem(), "tls.crt": pair.cert.pem(), "tls.key": pair.signing_key.serialize_pem()});
    let names = ["admin", "apiserver", "controller", "controller-manager"].map(|part| format!("mine-{part}"));
    let secret = |name: &String| object("v1", "Secret", name, json!({"stringData": data}));
    release.host.apply(&list(names.iter().map(secret)));

    await_eq(|| release.host.field("configmaps/hub-state", "/data/authorities").is_string(), true);
    let kubeconfig: Value = serde_saphyr::from_str(&release.secret("hub-admin", "kubeconfig")).unwrap();
    assert_eq!(decode(&kubeconfig["users"][0]["user"]["client-certificate-data"]), pair.cert.pem());
    assert!(names.iter().all(|name| release.secret(name, "tls.crt") == pair.cert.pem()));
    assert!(!release.host.has("secrets/hub-authority"));
    assert!(
        release
            .host
            .field("deployments/hub-apiserver", "/spec/template/spec/volumes")
            .to_string()
            .contains("mine-apiserver")
    );
}
