//! Services. Each member allocates its own addresses and ports, and the hub's status lists every member's load
//! balancer. `no_local_endpoints` warns about members in which a Service has no pods.
//!
//! The I/O is in `crates/controllers/src`: `dns` publishes the names of Services that have a load balancer,
//! `cluster_set` exports Services to the other members of a set, and `sync/kinds/service.rs` checks whether a Service
//! has endpoints in a member.

mod no_local_endpoints;

use std::time::Duration;

use federate_api::{Key, LabelSelector, Labels, Record, Resource, keys::HOSTNAME};
pub use no_local_endpoints::warning as no_local_endpoints_warning;
use serde_json::{Value, json};

use super::{Capabilities, Exposed, HubStatus, Kind, load_balancer};
use crate::{
    model::{DnsSpec, Entry, HubObject, Links, MemberObject, items, owned_fields, remove, remove_at, text},
    plan::{
        Event, Plan, Progress,
        steps::{KindSteps, Placing},
    },
};

/// The kind Service.
pub struct Service;

impl Kind for Service {
    fn resource(&self) -> &'static Resource {
        const { &Resource::new("", "v1", "Service", "services") }
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities { status: Some(self), exposure: Some(self), ..Capabilities::NONE }
    }

    fn links(&self, _: &Key, object: &Value) -> Links {
        let labels = serde_json::from_value(self.selector(object).clone()).ok();
        let selector = labels.filter(|labels: &Labels| !labels.is_empty());
        let selector =
            selector.map(|match_labels| LabelSelector { match_labels, ..LabelSelector::default() });
        Links { selector, ..Links::default() }
    }

    fn stays_on_hub(&self, key: &Key, _: &Value) -> bool {
        (&*key.namespace, &*key.name) == ("default", "kubernetes")
    }

    fn prepare(&self, object: &mut Value) {
        self.strip_allocations(object);
        if object["spec"]["clusterIP"] != "None" {
            remove_at(object, "/spec", &["clusterIP"]);
        }
    }

    fn strip_allocations(&self, object: &mut Value) {
        // The API server allocates after it records field managers, so only the values that a user wrote have a
        // manager.
        let written: Vec<Value> = items(&object["metadata"]["managedFields"])
            .iter()
            .filter_map(|entry| Some(owned_fields(object["spec"].clone(), entry["fieldsV1"].get("f:spec")?)))
            .collect();
        let Some(spec) = object.get_mut("spec") else { return };

        remove(spec, "clusterIPs");
        if spec["clusterIP"] != "None" && written.iter().all(|part| part["clusterIP"] != spec["clusterIP"]) {
            remove(spec, "clusterIP");
        }
        for field in ["ipFamilies", "ipFamilyPolicy", "healthCheckNodePort"] {
            if written.iter().all(|part| part[field].is_null()) {
                remove(spec, field);
            }
        }
        // A dual-stack hub appends the second family to the one that the user wrote, and a member that lacks that
        // family would refuse the list. A dual-stack member refuses to be given only the first once it has both.
        if spec["ipFamilyPolicy"] == "PreferDualStack" && spec["ipFamilies"] == json!(["IPv4", "IPv6"]) {
            remove(spec, "ipFamilies");
        }
        for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
            let mut written_ports = written.iter().flat_map(|part| items(&part["ports"]));
            if !written_ports.any(|chosen| chosen["nodePort"] == port["nodePort"]) {
                remove(port, "nodePort");
            }
        }
    }
}

impl Exposed for Service {
    fn selector<'a>(&self, object: &'a Value) -> &'a Value {
        &object["spec"]["selector"]
    }

    fn dns_spec(&self, object: &Value) -> Option<DnsSpec> {
        let hostnames = text(&object["metadata"]["annotations"][HOSTNAME])
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty());
        (object["spec"]["type"] == "LoadBalancer").then(|| DnsSpec {
            has_standard_names: true,
            hostnames: hostnames.map(str::to_owned).collect(),
            backends: vec![text(&object["metadata"]["name"]).to_owned()],
            ..DnsSpec::default()
        })
    }
}

impl HubStatus for Service {
    /// The summary is present only while the copy waits for an address. An override may have changed the copy's type.
    fn summarize(&self, live: &Value) -> Option<Value> {
        let is_waiting =
            live["spec"]["type"] == "LoadBalancer" && Entry::all_in(&live["status"]).next().is_none();
        is_waiting.then(|| "waiting".into())
    }

    fn aggregate(&self, progress: &Progress<'_>, old: &Value) -> Option<Value> {
        Some(load_balancer::status(progress, old, true))
    }

    fn faults(&self, _: &HubObject, copies: &[&MemberObject]) -> Vec<Option<String>> {
        load_balancer::faults(copies, |copy| copy.summary.is_some())
    }

    fn shown_fault(&self, object: &HubObject) -> Option<String> {
        let has_none = object.dns_spec().is_some() && Entry::all_in(&object.status()).next().is_none();
        has_none.then(|| "No member has an address for its load balancer.".into())
    }
}

impl KindSteps for Service {
    fn place(
        &self,
        input: Placing<'_>,
        record: &mut Record,
        _: &mut Plan,
    ) -> Result<Option<Event>, Duration> {
        Ok(no_local_endpoints::check(input.snapshot, input.object, record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_hub_allocated_goes_and_what_the_user_chose_stays() {
        let mut service = json!({
            "metadata": {"managedFields": [{"fieldsV1": {"f:spec": {"f:ports": {
                r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:nodePort": {}},
                r#"k:{"port":81,"protocol":"TCP"}"#: {".": {}, "f:port": {}},
            }}}}]},
            "spec": {
                "clusterIP": "10.0.0.9", "clusterIPs": ["10.0.0.9"], "ipFamilies": ["IPv4"],
                "ipFamilyPolicy": "SingleStack", "healthCheckNodePort": 31000,
                "ports": [
                    {"port": 80, "protocol": "TCP", "nodePort": 30080},
                    {"port": 81, "protocol": "TCP", "nodePort": 31999},
                ],
            },
        });
        Service.prepare(&mut service);
        let ports =
            json!([{"port": 80, "protocol": "TCP", "nodePort": 30080}, {"port": 81, "protocol": "TCP"}]);
        assert_eq!(service["spec"], json!({"ports": ports}));
    }
}
