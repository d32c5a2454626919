//! Builds the cached forms of hub objects and of copies from JSON, by the rules of their kinds.

use std::sync::Arc;

use federate_api::{
    Key, Labels,
    compat::federation_v1,
    keys,
    keys::{FIELD_MANAGER, HUB_ONLY, MANAGED_BY, MEMBERS_FINALIZER, SYSTEM_NAMESPACE},
    resource_version,
};
use serde_json::{Map, Value, json};

use super::{
    Digest, Exposure, ExposureSpec, HubObject, Manifest, MemberObject, Mounts, NamespaceSettings, PodNeeds,
    Stable, WorkloadSpec,
    capability::Capabilities,
    deletion::DeletionMarks,
    digest::drop_others_fields,
    items,
    kind::Kind,
    links::{Links, Pods, used_by_pods},
    member_object::our_entry,
    owned_fields,
    policy::Policy,
    propagation::{KUBE_SYSTEM, is_bootstrap, is_control_planes, is_generated, is_reserved},
    remove, text, time,
};

/// Whether our field manager set the label, by an apply or by a create.
fn is_labelled_by_us(metadata: &Value, label: &str) -> bool {
    let label = format!("f:{label}");
    items(&metadata["managedFields"]).iter().any(|entry| {
        entry["manager"] == FIELD_MANAGER && entry["fieldsV1"]["f:metadata"]["f:labels"].get(&label).is_some()
    })
}

/// Annotations that tools keep for their own use on the hub. `last-applied-configuration` also repeats a
/// Secret's data.
const HUB_ANNOTATIONS: [&str; 11] = [
    keys::PREFIX,
    keys::CLUSTERCTL_BLOCK_MOVE,
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/",
    "meta.helm.sh/",
    "deprecated.daemonset.template.generation",
    "helm.sh/",
    "argocd.argoproj.io/",
    "federation.kubernetes.io/",
    "federation.alpha.kubernetes.io/",
    "ingress.federation.kubernetes.io/",
];

const ACCOUNT_TOKEN: &str = "kubernetes.io/service-account-token";

fn labels(map: &Value) -> Labels {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}

fn links(kind: &dyn Kind, key: &Key, object: &Value) -> Option<Box<Links>> {
    let mut links = kind.links(key, object);
    let pointer = kind.capabilities().pod_spec.and_then(|pod_spec| pod_spec.pointer.strip_suffix("/spec"));
    let template = pointer.and_then(|pointer| object.pointer(pointer));
    if let Some(template) =
        template.filter(|template| !kind.is_custom() || template["spec"]["containers"].is_array())
    {
        links.uses = used_by_pods(&key.namespace, &template["spec"]);
        let labels = if kind.is_workload() { Labels::new() } else { labels(&template["metadata"]["labels"]) };
        links.pods = (!kind.is_custom()).then_some(Pods { labels, nature: kind.properties().pod_nature });
    }
    (links != Links::default()).then(|| Box::new(links))
}

impl HubObject {
    /// Reads a hub object; `None` if it is not propagated and carries none of our marks, so that it need not be cached.
    pub fn read(kind: &dyn Kind, key: &Key, object: Value, federation: &str) -> Option<Self> {
        let metadata = &object["metadata"];
        let annotation = |key: &str| metadata["annotations"][key].as_str();
        let is_set = |key: &str| annotation(key) == Some("true");
        let is_released = !kind.is_namespaced() && is_set(keys::RELEASED);
        let namespace = if key.is_namespace() { &*key.name } else { &*key.namespace };
        let is_labelled = metadata["labels"][HUB_ONLY] == "true";
        let hub_only = is_released || is_labelled || (is_reserved(namespace) && namespace != KUBE_SYSTEM);
        let is_machine_made = kind.stays_on_hub(key, &object)
            || is_generated(metadata)
            || (!kind.is_namespaced() && is_bootstrap(metadata))
            || (is_reserved(namespace) && is_control_planes(metadata))
            || namespace == SYSTEM_NAMESPACE
            || (is_labelled && is_labelled_by_us(metadata, HUB_ONLY))
            || (is_labelled && annotation(keys::REVISION_OF).is_some());
        let is_hubs_token = namespace == KUBE_SYSTEM && object["type"] == ACCOUNT_TOKEN;
        let why_kept = match () {
            () if is_machine_made || is_released => None,
            () if is_labelled => Some("it is labelled federate.dev/hub-only"),
            () if hub_only => Some("its namespace is never propagated"),
            () if is_hubs_token => Some("it is a token of one of the hub's own accounts"),
            () => None,
        };
        let propagated = !(hub_only || is_machine_made || is_hubs_token);
        let finalizers: Vec<_> =
            items(&metadata["finalizers"]).iter().map(|name| text(name).to_owned()).collect();
        let has_finalizer = finalizers.iter().any(|name| name == MEMBERS_FINALIZER);
        let is_marked = [keys::PLACEMENT, keys::PAUSED, keys::PAUSE_ACKNOWLEDGED]
            .into_iter()
            .any(|key| annotation(key).is_some());
        if !(propagated || why_kept.is_some() || has_finalizer || key.is_namespace() || is_marked) {
            return None;
        }
        let capabilities = kind.capabilities();
        let workload = capabilities.workload.map(|workload| WorkloadSpec {
            pod_labels: labels(workload.pod_labels.get(&object)),
            is_stateful: object["spec"]["strategy"]["type"] == "Recreate"
                || capabilities.pod_spec.is_some_and(|pod_spec| pod_spec.mounts_claim(&object)),
        });
        let revision = capabilities
            .revisions
            .filter(|_| propagated)
            .map(|kind| kind.current_revision(key, &object).into());
        let mounts = match capabilities.pod_spec {
            Some(pod_spec) => Mounts::of_pods(pod_spec, key, &object),
            None => kind.properties().is_volume_claim.then(|| Mounts::of_claim(key)),
        };
        let exposure = capabilities.exposure.map(|exposed| ExposureSpec {
            selector: labels(exposed.selector(&object)),
            dns: exposed.dns_spec(&object).map(Box::new),
        });
        let namespace = key.is_namespace().then(|| NamespaceSettings {
            allows_adoption: is_set(keys::ALLOW_ADOPTION),
            allowed_hostnames: annotation(keys::ALLOWED_HOSTNAMES).map(str::to_owned),
            default_placement: annotation(keys::DEFAULT_PLACEMENT).map(str::to_owned),
            is_emptied: items(&object["spec"]["finalizers"]).is_empty(),
        });
        Some(Self {
            uid: metadata["uid"].as_str()?.to_owned(),
            version: resource_version(&object)?,
            generation: metadata["generation"].as_i64().unwrap_or(0),
            created: time(&metadata["creationTimestamp"]),
            deleted_at: time(&metadata["deletionTimestamp"]),
            finalizers,
            deletion_marks: DeletionMarks::read(metadata),
            is_hook: annotation(keys::HELM_HOOK).is_some()
                && !(has_finalizer || key.is_namespace() || kind.is_permanent()),
            hub_only,
            is_released,
            why_kept,
            is_paused: is_set(keys::PAUSED),
            is_pause_acknowledged: is_set(keys::PAUSE_ACKNOWLEDGED),
            adopts: is_set(keys::ADOPT),
            record: annotation(keys::PLACEMENT).map(str::parse),
            replicas: kind.replicas(&object),
            distribution: kind.distribution(&object),
            propagation_rule: kind.propagation_rule(&object),
            labels: labels(&metadata["labels"]),
            mounts: mounts.map(Box::new),
            pod_needs: capabilities
                .pod_spec
                .and_then(|pod_spec| object.pointer(pod_spec.pointer))
                .filter(|spec| spec["containers"].is_array())
                .map(PodNeeds::read)
                .filter(|needs| needs != PodNeeds::none())
                .map(Box::new),
            links: links(kind, key, &object),
            annotated: federation_v1::policy(
                annotation(federation_v1::CLUSTER_SELECTOR),
                kind.properties().preferences_annotation.and_then(annotation),
            )
            .map(|spec| spec.map(|spec| Arc::new(Policy::annotated(spec)))),
            approved: annotation(keys::APPROVED).map(|names| names.split(',').map(str::to_owned).collect()),
            problem: annotation(keys::PROBLEM).map(str::to_owned),
            status_from: annotation(keys::STATUS_FROM).map(Box::from),
            workload: workload.map(Box::new),
            revision,
            exposure: exposure.map(Box::new),
            namespace: namespace.map(Box::new),
            status_json: capabilities.status.map(|_| object["status"].to_string().into()),
            manifest: propagated.then(|| Arc::new(Manifest::from_hub(kind, object, federation))),
        })
    }
}

impl Stable {
    /// The object as the hub had it, as far as policies can tell.
    pub fn as_hub_object(&self, kind: &dyn Kind) -> Option<HubObject> {
        let mut object = self.of.object(self.content());
        (object["metadata"]["uid"], object["metadata"]["resourceVersion"]) = ("".into(), "0".into());
        HubObject::read(kind, &self.of, object, "")
    }
}

impl Manifest {
    /// Reduces a hub object to what members get.
    pub fn from_hub(kind: &dyn Kind, mut object: Value, federation: &str) -> Self {
        kind.prepare(&mut object);
        let mut take_map = |field: &str| match object.get_mut("metadata").and_then(|m| remove(m, field)) {
            Some(Value::Object(map)) => map,
            _ => Map::new(),
        };
        let (mut labels, mut annotations) = (take_map("labels"), take_map("annotations"));
        labels.retain(|key, _| !key.starts_with(keys::PREFIX));
        labels.insert(MANAGED_BY.into(), federation.into());
        annotations.retain(|key, _| !HUB_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix)));

        object["metadata"] = json!({"labels": labels, "annotations": annotations});
        Self::from_rendered(kind, object)
    }

    /// The reverse of [`Manifest::render`].
    pub fn from_rendered(kind: &dyn Kind, mut object: Value) -> Self {
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            let is_filled = |map: &Value| map.as_object().is_none_or(|map| !map.is_empty());
            metadata
                .retain(|field, map| ["labels", "annotations"].contains(&field.as_str()) && is_filled(map));
        }
        for field in ["apiVersion", "kind", "status"] {
            remove(&mut object, field);
        }
        Self::new(object, kind.scale())
    }
}

impl MemberObject {
    /// Summarises a member's object; `None` if it is not ours.
    pub fn read(kind: &dyn Kind, object: Value, federation: &str) -> Option<Self> {
        let (mut copy, content) = Self::with_content(kind, object, federation)?;
        (copy.digest, copy.template) = Digest::with_template(content);
        Some(copy)
    }

    /// The fields of a copy that we own, in the form of a [`Manifest`]'s content; `None` if it is not ours.
    pub fn content(kind: &dyn Kind, object: Value, federation: &str) -> Option<Value> {
        Some(Self::with_content(kind, object, federation)?.1)
    }

    fn with_content(kind: &dyn Kind, mut object: Value, federation: &str) -> Option<(Self, Value)> {
        let entry = our_entry(&object, MANAGED_BY, federation)?;
        let mut managers = object["metadata"]["managedFields"].take();
        let Capabilities { scale, workload, run_once, status, exposure, .. } = kind.capabilities();
        let is_rescaled = scale.is_some_and(|scale| {
            let mut ours = items(&managers).iter().filter(|entry| entry["manager"] == FIELD_MANAGER);
            !ours.any(|entry| scale.is_among(&entry["fieldsV1"]))
        });
        let fields = managers[entry]["fieldsV1"].take();
        let by_managed_fields = |object: Value| {
            let mut ours = owned_fields(object, &fields);
            items(&managers)
                .iter()
                .for_each(|other| drop_others_fields(&mut ours, &fields, &other["fieldsV1"]));
            if let Some(scale) = scale {
                scale.remove(&mut ours);
            }
            ours
        };
        let metadata = &object["metadata"];
        let copy = Self {
            uid: metadata["uid"].as_str()?.into(),
            created: time(&metadata["creationTimestamp"])?,
            terminating: metadata["deletionTimestamp"].is_string(),
            replicas: scale.and_then(|scale| scale.get(&object)),
            is_rescaled,
            rollout: match workload {
                Some(workload) => (workload.rollout)(&object),
                None => status.and_then(|status| status.rollout(&object)).unwrap_or_default(),
            },
            exposure: exposure.and_then(|_| Exposure::of_balancer(&object)).map(Box::new),
            run_progress: run_once.map(|run_once| Box::new(run_once.run_progress(&object))),
            summary: status.and_then(|status| Some(status.summarize(&object)?.to_string().into())),
            ..Self::blank(resource_version(&object)?)
        };
        Some((copy, kind.own_fields(object, &by_managed_fields)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::Deployment;

    #[test]
    fn a_copy_depends_only_on_what_the_user_meant() {
        let plain = json!({"metadata": {"name": "web"}, "spec": {"replicas": 1, "paused": true}});
        let busy = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {
                "name": "web", "uid": "u", "generation": 7, "resourceVersion": "9",
                "finalizers": ["orphan"], "ownerReferences": [{"uid": "o"}], "labels": {MANAGED_BY: "other"},
                "annotations": {
                    "deployment.kubernetes.io/revision": "3",
                    "federate.dev/placement": "{}",
                    "meta.helm.sh/release-name": "shop",
                    "argocd.argoproj.io/tracking-id": "shop",
                    "kubectl.kubernetes.io/last-applied-configuration": "{}",
                },
            },
            "spec": {"replicas": 5, "paused": true},
            "status": {"replicas": 5},
        });
        let manifest = Manifest::from_hub(&Deployment, busy, "prod");
        assert_eq!(manifest, Manifest::from_hub(&Deployment, plain, "prod"));
        assert_eq!(
            manifest.render(&Deployment.resource().key("shop", "web"), Some(2)),
            json!({
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": "web", "namespace": "shop", "labels": {MANAGED_BY: "prod"}},
                "spec": {"replicas": 2, "paused": true},
            })
        );
    }
}
