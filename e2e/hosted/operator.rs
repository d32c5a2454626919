//! The chart's operator, as a local process with the arguments and the rights that the chart gives it.

use std::process::{Child, Command};

use rustls::{
    RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::{Value, json};

use super::{HOST, Release, args, helm, helms, text};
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

    /// The addresses in the administrator's usual and direct kubeconfigs.
    fn servers(&self) -> [String; 2] {
        ["kubeconfig", "direct.kubeconfig"].map(|key| {
            let kubeconfig: Value =
                serde_saphyr::from_str(&self.secret("hub-admin", key)).unwrap_or_default();
            text(&kubeconfig["clusters"][0]["cluster"]["server"]).to_owned()
        })
    }

    /// Whether a server with the `ca.crt` of one Secret accepts a client with the `tls.crt` of another.
    fn trusts(&self, server: &str, client: &str) -> bool {
        let read = |name, key| CertificateDer::from_pem_slice(self.secret(name, key).as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(read(server, "ca.crt")).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into());
        verifier.build().unwrap().verify_client_cert(&read(client, "tls.crt"), &[], UnixTime::now()).is_ok()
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
    assert_eq!(release.servers(), ["https://127.0.0.1:6443"; 2]);
    let kept = || {
        [
            ("hub-keys", "encryption.json"),
            ("hub-authority", "ca.key"),
            ("hub-controller-tls", "tls.crt"),
            ("hub-proxy-authority", "ca.key"),
            ("hub-proxy-tls", "tls.crt"),
        ]
        .map(|(name, key)| release.secret(name, key))
    };
    let before = kept();
    assert!(before.iter().all(|value| !value.is_empty()));

    drop(operator);
    values["apiServer"] = json!({"url": "https://hub.example"});
    let operator = release.sync(&values);
    await_eq(|| release.servers(), ["https://hub.example"; 2]);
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
fn a_release_gains_a_separate_proxy_authority_and_keeps_its_other_keys() {
    let release = Release::new(&helms()[0], "proxied");
    let mut values =
        json!({"etcd": {"external": {"endpoints": ["https://etcd.example"], "secret": "theirs"}}});
    let operator = release.sync(&values);
    let authorities = || release.host.field("configmaps/hub-state", "/data/authorities");
    await_eq(|| authorities().is_string(), true);
    let kept = || {
        ["hub-keys", "hub-authority", "hub-admin-tls", "hub-controller-tls", "hub-controller-manager-tls"]
            .map(|name| release.host.field(&format!("secrets/{name}"), "/data"))
    };
    let (before, first) = (kept(), authorities());

    // This leaves the Secrets of a release that has no gateway.
    drop(operator);
    release.host.kubectl("delete secret hub-proxy-authority hub-proxy-tls");
    release.host.merge("secrets/hub-admin", &json!({"data": {"direct.kubeconfig": null}}));
    let operator = release.sync(&values);
    await_eq(|| authorities() == first, false);
    assert_eq!(release.servers(), ["https://127.0.0.1:6443"; 2]);
    assert!(release.trusts("hub-proxy-authority", "hub-proxy-tls"));
    assert!(release.trusts("hub-proxy-tls", "hub-proxy-tls"));
    assert!(!release.trusts("hub-proxy-tls", "hub-admin-tls"));
    assert!(!release.trusts("hub-apiserver-tls", "hub-proxy-tls"));

    drop(operator);
    values["gateway"] = json!({"url": "https://gateway.example"});
    values["tunnel"] = json!({"url": "https://tunnel.example"});
    let _operator = release.sync(&values);
    await_eq(|| release.servers(), ["https://gateway.example", "https://127.0.0.1:6443"]);
    let tunnel_key = await_text(|| release.secret("hub-tunnel-key", "tunnel.key"), "PRIVATE KEY");
    assert_eq!(kept(), before);

    release.host.merge("secrets/hub-proxy-tls", &json!({"stringData": {"tls.crt": "damaged"}}));
    await_text(|| release.secret("hub-proxy-tls", "tls.crt"), "BEGIN CERTIFICATE");
    assert!(release.trusts("hub-proxy-authority", "hub-proxy-tls"));
    assert_eq!(release.secret("hub-tunnel-key", "tunnel.key"), tunnel_key);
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
    assert!(release.trusts("hub-proxy-authority", "hub-proxy-tls"));
    assert!(
        release
            .host
            .field("deployments/hub-apiserver", "/spec/template/spec/volumes")
            .to_string()
            .contains("mine-apiserver")
    );
}
