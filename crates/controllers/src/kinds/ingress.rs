//! Ingresses.

use federate_api::{keys::GLOBAL_INGRESS, v1};
use federate_informer::Resource;
use serde_json::Value;

use super::{Kind, balancer};
use crate::{
    model::{Front, Global, items},
    plan::Progress,
};

pub struct Ingress;

impl Kind for Ingress {
    fn resource(&self) -> &'static Resource {
        const { &Resource::new("networking.k8s.io", "v1", "Ingress", "ingresses") }
    }

    fn front(&self, object: &Value) -> Option<Front> {
        let (spec, annotations) = (&object["spec"], &object["metadata"]["annotations"]);
        let word = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let paths = items(&spec["rules"]).iter().flat_map(|rule| items(&rule["http"]["paths"]));
        let backends = paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]);
        let is_gce = spec["ingressClassName"] == "gce" || annotations["kubernetes.io/ingress.class"] == "gce";
        let is_global = annotations[GLOBAL_INGRESS].as_str().map_or(is_gce, |choice| choice == "true");
        Some(Front {
            has_standard_names: false,
            hostnames: items(&spec["rules"]).iter().filter_map(|rule| word(&rule["host"])).collect(),
            backends: backends.filter_map(|backend| word(&backend["service"]["name"])).collect(),
            global: is_global.then(|| Global {
                first: word(&annotations[v1::FIRST_CLUSTER]),
                address: word(&annotations[v1::GLOBAL_STATIC_IP]),
            }),
        })
    }

    fn has_status(&self) -> bool {
        true
    }

    fn status(&self, progress: &Progress<'_>, old: &Value) -> Option<Value> {
        Some(balancer::status(progress, old, false))
    }
}
