//! An application of fixture pods, in a namespace of its own.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use hickory_proto::rr::RecordType;
use serde_json::{Value, json};

use super::{MEMBERS, cluster, node, release::Release, variable};
use crate::support::{
    Cluster, await_eq, lookup,
    objects::{deployment, object, service},
};

/// A namespace on the hub and in each member. It is deleted when its test ends.
pub struct Site {
    pub namespace: &'static str,
    pub hub: Cluster,
    pub members: [Cluster; 2],
}

/// A Deployment of the fixture. Its pods serve on for a moment when they are deleted, as any pod behind a Service must.
pub fn servers(name: &str, replicas: u32) -> Value {
    let mut servers = deployment(name, replicas);
    servers["spec"]["template"]["spec"]["containers"][0] = json!({
        "name": "app",
        "image": variable("FEDERATE_KIND_FIXTURE"),
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}, {"name": "VERSION", "value": "1"}],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
        "lifecycle": {"preStop": {"sleep": {"seconds": 4}}},
    });
    servers
}

/// One request on a new connection. Returns the body of a 200.
pub fn call(address: SocketAddr, method: &str, path: &str, body: &str) -> Result<String, String> {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let exchange = || {
        let mut socket = TcpStream::connect_timeout(&address, TIMEOUT)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.write_all(
            format!("{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer).map(|_| answer)
    };
    let answer = exchange().map_err(|error| format!("{address}: {error}"))?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.starts_with("HTTP/1.0 200") => Ok(body.into()),
        _ => Err(format!("{address}: {answer:?}")),
    }
}

impl Site {
    pub fn new(namespace: &'static str) -> Self {
        let hub = cluster("hub", namespace);
        hub.apply(&object("v1", "Namespace", namespace, json!({})));
        Self { namespace, hub, members: MEMBERS.map(|name| cluster(name, namespace)) }
    }

    /// Gives the Deployment `web` a load balancer in each member. kind has none, but kube-proxy serves whatever address
    /// the status names, so the node's own stands in. Tests that run at once need different ports.
    pub fn expose(&self, port: u16) {
        self.hub.apply(&service(
            "web",
            json!({"type": "LoadBalancer", "ports": [{"port": port, "targetPort": 8080}]}),
        ));
        for member in &self.members {
            await_eq(|| member.has("services/web"), true);
            member
                .set_status("services/web", &json!({"loadBalancer": {"ingress": [{"ip": node(member).1}]}}));
        }
    }

    /// Runs `web` in both members, and waits until each answers and is in DNS.
    pub fn serve(&self, replicas: u32, port: u16) {
        self.hub.apply(&servers("web", replicas));
        self.expose(port);
        self.await_rollout("web");
        let addresses = self.members.each_ref().map(|member| node(member).1);
        addresses.iter().for_each(|ip| await_eq(|| call((*ip, port).into(), "GET", "/", "").err(), None));
        let (dns, both) =
            (Release::main().dns_address(), lookup::sorted(addresses.map(|ip| ip.to_string()).into()));
        await_eq(|| lookup::ask(dns, &self.dns_name(), RecordType::A), Some(both));
    }

    pub fn dns_name(&self) -> String {
        format!("web.{}.kind.svc.federate.test", self.namespace)
    }

    #[track_caller]
    pub fn await_rollout(&self, name: &str) {
        self.hub.kubectl(&format!("rollout status deployment/{name} --timeout=150s"));
    }

    /// The UIDs of each member's pods.
    pub fn pods(&self) -> [Vec<Value>; 2] {
        self.members
            .each_ref()
            .map(|member| member.list("pods").iter().map(|pod| pod["metadata"]["uid"].clone()).collect())
    }

    /// The number of pods in each member.
    pub fn split(&self) -> [usize; 2] {
        self.pods().map(|pods| pods.len())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // The test may have fetched a new kubeconfig.
        let hub = cluster("hub", self.namespace);
        let deleted = hub
            .try_kubectl(&format!("delete namespace {} --ignore-not-found --timeout=150s", self.namespace));
        if !std::thread::panicking() {
            deleted.unwrap();
            self.members
                .iter()
                .for_each(|member| member.await_gone(&format!("namespaces/{}", self.namespace)));
        }
    }
}
