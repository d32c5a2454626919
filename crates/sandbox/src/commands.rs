//! The command line of every daemon.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::credentials::{
    COMPONENTS, CONTROLLER_MANAGER, GATEWAY_USER, SCHEDULER, SIMULATOR, component_kubeconfig, component_user,
    front_proxy, tunnel_key,
};
use crate::daemon::{Daemon, Launch};
use crate::error::Result;
use crate::layout::{Layout, write};
use crate::state::{Cluster, HUB, HUB_DIRECT, State};

pub(crate) const ETCD: &str = "etcd";
pub(crate) const CONTROLLER: &str = "controller";
/// `.test` is reserved, so this zone collides with no real one.
const DNS_ZONE: &str = "federate.test";
pub(crate) const API_SERVER: &str = "apiserver";
/// The processes that stand in for the two pods of an agent's Deployment.
pub(crate) const AGENTS: [&str; 2] = ["agent-1", "agent-2"];

const AUDIT_POLICY: &str = "audit-policy.json";

/// The hub stores objects for others to run, so it must not act on them, add to them or call their webhooks.
const HUB_DISABLED_ADMISSION: &str = "MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ResourceQuota,\
    LimitRanger,ServiceAccount,StorageObjectInUseProtection,DefaultStorageClass,DefaultIngressClass,\
    PersistentVolumeClaimResize,Priority,DefaultTolerationSeconds,RuntimeClass";
const HUB_CONTROLLERS: &str = "namespace,garbagecollector,clusterrole-aggregation,ttl-after-finished";
/// No pod can answer a webhook, and no controller would lift a new node's not-ready taint.
const MEMBER_DISABLED_ADMISSION: &str =
    "MutatingAdmissionWebhook,ValidatingAdmissionWebhook,TaintNodesByCondition";
/// Without the node lifecycle controller, nodes stay Ready with no heartbeats, however long a member was
/// stopped. The others serve only real kubelets and disks, and some poll ten times a second.
const MEMBER_CONTROLLERS: &str = "*,-nodelifecycle,-ttl,-attachdetach,-persistentvolume-expander,\
    -csrsigning,-csrapproving,-csrcleaner";

/// One of a cluster's daemons.
pub(crate) fn component(layout: &Layout, cluster: &Cluster, component: &str) -> Daemon {
    Daemon::new(layout, &format!("{}-{component}", cluster.name()))
}

/// Writes the files that the API servers' flags name.
pub(crate) fn write_config(layout: &Layout, state: &State) -> Result<()> {
    let mut quiet_users = COMPONENTS.map(component_user).to_vec();
    quiet_users.push("system:apiserver".to_owned());
    let audit = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [
            {"level": "None", "users": quiet_users},
            {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
        ],
    });
    write(&layout.config(AUDIT_POLICY), &audit.to_string())?;
    // A simulated address may be a real host on the user's network. So whatever an API server would send to a node, pod
    // or Service goes to the member's simulator, or to a socket that cannot exist, whose name explains the failure.
    state.clusters().try_for_each(|cluster| {
        let socket = if cluster.is_hub() {
            "/dev/null/the-hub-runs-no-pods".into()
        } else {
            kubelet_socket(&cluster.name())
        };
        let egress = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": {
                "proxyProtocol": "HTTPConnect",
                "transport": {"uds": {"udsName": socket}},
            }}],
        });
        write(&egress_config(layout, cluster), &egress.to_string())
    })
}

fn egress_config(layout: &Layout, cluster: &Cluster) -> PathBuf {
    layout.config(&format!("{}-egress.json", cluster.name()))
}

/// The path is relative to the daemons' working directory, since that of a socket may have only about 100 bytes.
pub(crate) fn kubelet_socket(member: &str) -> String {
    format!("{member}-kubelet.sock")
}

/// Builds the command lines of one sandbox.
#[derive(Clone, Copy)]
pub(crate) struct Commands<'a> {
    pub layout: &'a Layout,
    pub state: &'a State,
}

impl Commands<'_> {
    pub fn etcd(self) -> Launch {
        let ports = [self.state.etcd_port, self.state.etcd_peer_port];
        let [client, peer] = ports.map(url);
        let pki = self.layout.pki(ETCD);
        let mut args = vec![
            "--name=sandbox".to_owned(),
            path_flag("data-dir", self.layout.etcd_data()),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=sandbox={peer}"),
        ];
        for side in ["", "peer-"] {
            args.extend([
                format!("--{side}client-cert-auth"),
                path_flag(&format!("{side}trusted-ca-file"), pki.join("ca.crt")),
                path_flag(&format!("{side}cert-file"), pki.join("server.crt")),
                path_flag(&format!("{side}key-file"), pki.join("server.key")),
            ]);
        }
        // Frequent snapshots bound the memory that the raft log holds, and the time to replay it.
        args.extend(words(
            "--logger=zap --log-level=warn --enable-grpc-gateway=false --snapshot-count=10000",
        ));
        let program = self.state.binaries.etcd.clone();
        Launch { daemon: Daemon::new(self.layout, ETCD), program, args, ports: ports.to_vec() }
    }

    pub fn api_server(self, cluster: &Cluster) -> Launch {
        let name = cluster.name();
        let (pki, etcd) = (self.layout.pki(&name), self.layout.pki(ETCD));
        let mut args = vec![
            format!("--secure-port={}", cluster.port),
            path_flag("tls-cert-file", pki.join("server.crt")),
            path_flag("tls-private-key-file", pki.join("server.key")),
            path_flag("client-ca-file", pki.join("ca.crt")),
            format!("--service-account-issuer=https://{name}.sandbox.invalid"),
            path_flag("service-account-key-file", pki.join("service-account.pub")),
            path_flag("service-account-signing-key-file", pki.join("service-account.key")),
            format!("--etcd-servers={}", url(self.state.etcd_port)),
            format!("--etcd-prefix=/{name}/{}", cluster.wipes),
            path_flag("etcd-cafile", etcd.join("ca.crt")),
            path_flag("etcd-certfile", etcd.join("client.crt")),
            path_flag("etcd-keyfile", etcd.join("client.key")),
            path_flag("egress-selector-config-file", egress_config(self.layout, cluster)),
        ];
        args.extend(words(
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --anonymous-auth=false --authorization-mode=RBAC --allow-privileged=true --profiling=false \
             --shutdown-watch-termination-grace-period=1s",
        ));
        // etcd 3.4 cannot serve streaming lists.
        if cluster.is_hub() {
            args.extend([
                "--feature-gates=WatchList=false,MutatingAdmissionPolicy=true".to_owned(),
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true".to_owned(),
                format!("--disable-admission-plugins={HUB_DISABLED_ADMISSION}"),
                // The hub takes the Services of the whole fleet, whatever their families.
                "--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112".to_owned(),
                "--service-node-port-range=30000-65535".to_owned(),
                path_flag("requestheader-client-ca-file", front_proxy(self.layout).join("ca.crt")),
                format!("--requestheader-allowed-names={GATEWAY_USER}"),
                "--requestheader-username-headers=X-Remote-User".to_owned(),
                "--requestheader-group-headers=X-Remote-Group".to_owned(),
            ]);
        } else {
            // Distinct ranges, so that an address copied from another cluster is refused.
            args.push(format!("--service-cluster-ip-range=10.{}.0.0/16", 96 + u16::from(cluster.number)));
            args.push("--feature-gates=WatchList=false".to_owned());
            args.push(format!("--disable-admission-plugins={MEMBER_DISABLED_ADMISSION}"));
        }
        if self.state.audit {
            args.push(path_flag("audit-policy-file", self.layout.config(AUDIT_POLICY)));
            args.push(path_flag("audit-log-path", self.layout.audit_log(&name)));
            args.extend(words("--audit-log-maxsize=20 --audit-log-maxbackup=1"));
        }
        let program = cluster.server(&self.state.binaries.api_server);
        Launch {
            daemon: component(self.layout, cluster, API_SERVER),
            program,
            args,
            ports: vec![cluster.port],
        }
    }

    pub fn controller_manager(self, cluster: &Cluster) -> Launch {
        let mut args = quiet_client_flags();
        args.push("--feature-gates=WatchListClient=false".to_owned());
        if cluster.is_hub() {
            // Given no signing key it runs no token controller, so members' RBAC gains nothing on the hub.
            args.push(format!("--controllers={HUB_CONTROLLERS}"));
        } else {
            let pki = self.layout.pki(&cluster.name());
            args.extend([
                format!("--controllers={MEMBER_CONTROLLERS}"),
                path_flag("service-account-private-key-file", pki.join("service-account.key")),
                path_flag("root-ca-file", pki.join("ca.crt")),
            ]);
        }
        self.client(
            cluster,
            CONTROLLER_MANAGER,
            &cluster.server(&self.state.binaries.controller_manager),
            args,
        )
    }

    pub fn scheduler(self, member: &Cluster) -> Launch {
        self.client(member, SCHEDULER, &member.server(&self.state.binaries.scheduler), quiet_client_flags())
    }

    pub fn simulator(self, member: &Cluster) -> Launch {
        let args = vec![
            "simulate-nodes".to_owned(),
            format!("--member={}", member.number),
            format!("--kubelet-socket={}", kubelet_socket(&member.name())),
        ];
        self.client(member, SIMULATOR, &self.state.federate, args)
    }

    pub fn agent(self, member: &Cluster, name: &str, federation: &str) -> Launch {
        let args = vec!["agent".to_owned(), format!("--federation-name={federation}")];
        self.client(member, name, &self.state.federate, args)
    }

    pub fn controller(self, extra_args: &[String]) -> Launch {
        let port = self.state.controller_port;
        let mut args = vec![
            "run".to_owned(),
            path_flag("kubeconfig", self.layout.kubeconfig(HUB_DIRECT)),
            format!("--listen=127.0.0.1:{port}"),
        ];
        let mut ports = vec![port];
        if let Some(port) = self.state.gateway_port {
            let (hub, proxy) = (self.layout.pki(HUB), front_proxy(self.layout));
            args.extend([
                format!("--gateway-listen=127.0.0.1:{port}"),
                path_flag("gateway-tls-cert-file", hub.join("server.crt")),
                path_flag("gateway-tls-key-file", hub.join("server.key")),
                path_flag("gateway-client-ca-file", hub.join("ca.crt")),
                path_flag("gateway-proxy-cert-file", proxy.join("client.crt")),
                path_flag("gateway-proxy-key-file", proxy.join("client.key")),
            ]);
            ports.push(port);
        }
        if let Some(port) = self.state.tunnel_port {
            args.push(format!("--tunnel-listen=127.0.0.1:{port}"));
            args.push(path_flag("tunnel-key-file", tunnel_key(self.layout)));
            ports.push(port);
        }
        if let Some(suffix) = embedded_dns_suffix(extra_args) {
            let port = self.state.dns_port;
            args.extend([
                "--dns-provider=embedded".into(),
                format!("--dns-zone-name={suffix}"),
                format!("--dns-listen=127.0.0.1:{port}"),
            ]);
            ports.push(port);
        }
        args.extend_from_slice(extra_args);
        let program = self.state.federate.clone();
        Launch { daemon: Daemon::new(self.layout, CONTROLLER), program, args, ports }
    }

    /// A daemon that talks to its cluster and listens nowhere.
    fn client(self, cluster: &Cluster, name: &str, program: &Path, mut args: Vec<String>) -> Launch {
        args.push(path_flag("kubeconfig", component_kubeconfig(self.layout, cluster, name)));
        let daemon = component(self.layout, cluster, name);
        Launch { daemon, program: program.to_owned(), args, ports: Vec::new() }
    }
}

/// No listener and no lease to renew, and a rate limit that does not pace a large rollout.
fn quiet_client_flags() -> Vec<String> {
    words("--secure-port=0 --leader-elect=false --kube-api-qps=500 --kube-api-burst=1000").collect()
}

fn words(flags: &str) -> impl Iterator<Item = String> {
    flags.split_whitespace().map(str::to_owned)
}

fn path_flag(name: &str, path: PathBuf) -> String {
    format!("--{name}={}", path.display())
}

fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// The suffix that the sandbox's own DNS server answers for; `None` if these flags choose a provider or an
/// address themselves.
pub(crate) fn embedded_dns_suffix(controller_args: &[String]) -> Option<&str> {
    let value = |flag: &str| {
        let words = controller_args.iter().flat_map(|arg| arg.splitn(2, '='));
        words.skip_while(|word| *word != flag).nth(1)
    };
    let is_ours = value("--dns-provider").is_none_or(|provider| provider == "embedded")
        && value("--dns-listen").is_none();
    is_ours.then(|| value("--dns-suffix").or(value("--dns-zone-name")).unwrap_or(DNS_ZONE))
}
