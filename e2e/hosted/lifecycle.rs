//! Installs and upgrades on a real API server, whose nodes are simulated.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Release, helms, items, text};
use crate::support::{
    await_eq,
    objects::{list, object},
};

const INSTALL: &str = "install hub CHART";
const UPGRADE: &str = "upgrade hub CHART";

impl Release {
    /// Upgrades, and checks which workloads restart.
    #[track_caller]
    fn assert_upgrade(&self, values: &Value, restarts: &[&str]) {
        let templates = || {
            let named = |workload: Value| {
                (text(&workload["metadata"]["name"]).to_owned(), workload["spec"]["template"].clone())
            };
            BTreeMap::from_iter(self.workloads().into_iter().map(named))
        };
        let before = templates();
        self.run(UPGRADE, values).unwrap();
        let changed = templates().into_iter().filter(|(name, template)| before[name] != *template);
        assert_eq!(Vec::from_iter(changed.map(|(name, _)| name)), restarts);
    }

    /// The pods exist only if Pod Security admitted them.
    #[track_caller]
    fn await_pods(&self, count: usize) {
        for workload in self.workloads() {
            let name = text(&workload["metadata"]["name"]);
            let kind = if name == "hub-etcd" { "statefulset" } else { "deployment" };
            self.host.kubectl(&format!("rollout status {kind}/{name} --timeout=90s"));
        }
        await_eq(|| self.host.list("pods").len(), count);
    }

    fn provide_volumes(&self) {
        self.host.apply(&list((0..3).map(|number| {
            let name = format!("{}-{number}", self.namespace);
            let spec = json!({
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "8Gi"},
                "storageClassName": self.namespace,
                "hostPath": {"path": format!("/simulated/{name}")},
            });
            object("v1", "PersistentVolume", &name, json!({"spec": spec}))
        })));
    }

    fn run_life_cycle(&self) {
        await_eq(|| self.host.has("serviceaccounts/default"), true);
        let refusal = self.host.try_kubectl("run unconfined --image=app:1").unwrap_err();
        assert!(refusal.contains("restricted"), "{refusal}");

        self.provide_volumes();
        let mut values = json!({"etcd": {"storage": {"className": self.namespace}}});
        self.run(INSTALL, &values).unwrap();
        self.await_pods(9);
        for workload in self.workloads() {
            let container = &workload["spec"]["template"]["spec"]["containers"][0];
            assert!(container["resources"]["requests"]["memory"].is_string(), "{container}");
            let added = items(&container["securityContext"]["capabilities"]["add"]);
            assert_eq!(added == ["NET_BIND_SERVICE"], container["name"] == "apiserver");
        }
        self.assert_upgrade(&values, &[]);

        values["controller"] = json!({"image": "federate:next"});
        self.assert_upgrade(&values, &["hub-apiserver", "hub-controller", "hub-etcd", "hub-operator"]);
        (values["initImage"], values["controller"]["image"]) =
            ("federate:next".into(), "federate:later".into());
        self.assert_upgrade(&values, &["hub-controller", "hub-operator"]);
        values["apiServer"] = json!({"url": "https://hub.example"});
        values["gateway"] = json!({"url": "https://gateway.example", "service": {"type": "NodePort"}});
        values["certificates"] = json!({"generation": 2});
        self.assert_upgrade(&values, &["hub-operator"]);
        self.await_pods(9);

        let failure = self.run(&format!("{UPGRADE} --set etcd.replicas=5"), &values).unwrap_err();
        assert!(failure.contains("cannot resize"), "{failure}");
    }
}

#[test]
#[ignore = "slow; `just release-check` runs it"]
fn slow_helm_3_installs_and_upgrades_under_restricted_pod_security() {
    Release::new(&helms()[0], "helm-3").run_life_cycle();
}

#[test]
#[ignore = "slow; `just release-check` runs it"]
fn slow_helm_4_installs_and_upgrades_under_restricted_pod_security() {
    Release::new(&helms()[1], "helm-4").run_life_cycle();
}

#[test]
#[ignore = "slow; `just release-check` runs it"]
fn slow_an_external_etcd_replaces_the_charts() {
    let release = Release::new(&helms()[1], "external");
    let endpoints = ["https://a.example:2379", "https://b.example:2379"];
    release
        .run(INSTALL, &json!({"etcd": {"external": {"endpoints": endpoints, "secret": "theirs"}}}))
        .unwrap();
    release.await_pods(6);
    assert!(!release.host.has("secrets/hub-etcd-tls"));
    let servers = format!("--etcd-servers={}", endpoints.join(","));
    assert!(super::args(&release.workloads(), "hub-apiserver").contains(&servers));
    let volumes = release.host.field("deployments/hub-apiserver", "/spec/template/spec/volumes");
    let volume = items(&volumes).iter().find(|volume| volume["name"] == "etcd").unwrap();
    assert_eq!(volume["secret"]["secretName"], "theirs");
}
