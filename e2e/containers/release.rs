//! A release of the chart in the host cluster.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::Value;

use super::{cluster, dir, kubeconfig, node, run, text};
use crate::support::{Cluster, await_eq, decode};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

/// The release `hub` in one namespace. The kubeconfig of its hub is named after that namespace.
pub struct Release {
    pub host: Cluster,
    namespace: &'static str,
}

impl Release {
    pub fn within(namespace: &'static str) -> Self {
        Self { host: cluster("host", namespace), namespace }
    }

    /// The release that the members are joined to.
    pub fn main() -> Self {
        Self::within("hub")
    }

    #[track_caller]
    pub fn helm(&self, words: &str) {
        let host = kubeconfig("host");
        run("helm", &format!("{words} --namespace {} --kubeconfig {}", self.namespace, host.display()))
            .unwrap();
    }

    /// Installs with the run's values, and does not wait.
    #[track_caller]
    pub fn install(&self, chart: &str, flags: &str) {
        self.helm(&format!("install hub {chart} --values {} {flags}", dir().join("values.yaml").display()));
    }

    /// Upgrades as docs/operations.md says.
    #[track_caller]
    pub fn upgrade(&self, flags: &str) {
        self.helm(&format!("upgrade hub {CHART} --reset-then-reuse-values --wait --timeout 8m {flags}"));
        self.await_ready();
    }

    /// Waits until every workload is rolled out and no old pod is left.
    #[track_caller]
    pub fn await_ready(&self) {
        self.host.kubectl("rollout status statefulsets,deployments --timeout=5m");
        let is_settled = |pod: &Value| {
            let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
            let conditions = pod["status"]["conditions"].as_array();
            pod["metadata"]["deletionTimestamp"].is_null()
                && conditions.is_some_and(|all| all.iter().any(is_ready))
        };
        let unsettled = || self.host.list("pods").into_iter().find(|pod| !is_settled(pod));
        await_eq(|| unsettled().map(|pod| pod["metadata"]["name"].clone()), None);
    }

    /// Fetches the administrator's kubeconfig, and opens one namespace of the hub with it.
    pub fn fetch_hub(&self, namespace: &str) -> Cluster {
        let fetched = decode(&self.host.field("secrets/hub-admin", "/data/kubeconfig"));
        std::fs::write(kubeconfig(self.namespace), fetched).unwrap();
        cluster(self.namespace, namespace)
    }

    /// Fetches the kubeconfig that goes past the gateway, as `direct`.
    pub fn fetch_direct(&self) {
        let fetched = decode(&self.host.field("secrets/hub-admin", "/data/direct.kubeconfig"));
        std::fs::write(kubeconfig("direct"), fetched).unwrap();
    }

    /// How often the containers of each pod have been restarted, by the pod's name and UID.
    pub fn restarts(&self) -> BTreeMap<String, u64> {
        let count = |pod: &Value| {
            let lists =
                ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].as_array());
            let restarts =
                lists.into_iter().flatten().flatten().filter_map(|status| status["restartCount"].as_u64());
            (format!("{} {}", text(&pod["metadata"]["name"]), text(&pod["metadata"]["uid"])), restarts.sum())
        };
        self.host.list("pods").iter().map(count).collect()
    }

    pub fn dns_address(&self) -> SocketAddr {
        self.node_port("hub-dns")
    }

    pub fn node_port(&self, service: &str) -> SocketAddr {
        let port =
            self.host.field(&format!("services/{service}"), "/spec/ports/0/nodePort").as_u64().unwrap();
        (node(&self.host).1, port.try_into().unwrap()).into()
    }

    /// Whether the server behind a NodePort Service presents the certificate in the Secret `own`, to the holder of the
    /// one in the Secret `client`.
    pub fn presents(&self, service: &str, own: &str, client: &str) -> Result<bool, String> {
        let pem =
            |secret, key| decode(&self.host.field(&format!("secrets/{secret}"), &format!("/data/{key}")));
        let certificate = |secret, key| CertificateDer::from_pem_slice(pem(secret, key).as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(client, "ca.crt")).unwrap();
        let key = PrivateKeyDer::from_pem_slice(pem(client, "tls.key").as_bytes()).unwrap();
        let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = config.with_client_auth_cert(vec![certificate(client, "tls.crt")], key).unwrap();
        let mut connection =
            ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        let handshake = TcpStream::connect(self.node_port(service))
            .and_then(|mut socket| connection.complete_io(&mut socket));
        handshake.map_err(|error| error.to_string())?;
        Ok(connection.peer_certificates().unwrap()[0] == certificate(own, "tls.crt"))
    }

    /// The operator's metrics; empty while it does not answer.
    pub fn metrics(&self) -> String {
        let path =
            format!("/api/v1/namespaces/{}/services/hub-operator:metrics/proxy/metrics", self.namespace);
        self.host.try_kubectl(&format!("get --raw {path}")).unwrap_or_default()
    }

    /// The values of one of them.
    pub fn metric(&self, name: &str) -> Vec<f64> {
        let page = self.metrics();
        let samples = page.lines().filter(|line| line.starts_with(name));
        samples.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect()
    }

    /// The logs of a component's pods.
    pub fn log(&self, component: &str) -> String {
        let words =
            format!("logs --tail=-1 --all-containers --selector app.kubernetes.io/component={component}");
        self.host.try_kubectl(&words).unwrap_or_else(|failure| failure)
    }
}
