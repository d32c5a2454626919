//! Moves bound pods through the states that a kubelet would report.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::reflector::Store;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::addresses::{self, Pool};
use super::{NODES, RETRY, node_name, now, run_controller};

/// A pod's phase. A broken image keeps it `Pending`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

struct Kubelet {
    client: Client,
    member: u8,
    pool: Pool,
    pods: Store<Pod>,
}

/// The bound pods, and the work that keeps them up to date.
pub(super) fn run(client: Client, member: u8) -> (Store<Pod>, impl Future<Output = ()>) {
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let controller = Controller::<Pod>::new(Api::all(client.clone()), bound);
    let kubelet = Arc::new(Kubelet { client, member, pool: Pool::pods(member), pods: controller.store() });
    (controller.store(), run_controller(controller, move |pod| kubelet.clone().step(pod)))
}

impl Kubelet {
    async fn step(self: Arc<Self>, pod: Arc<Pod>) -> kube::Result<Action> {
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        if let Some(phase) = next_phase(&pod) {
            let Some(ip) = self.address(&pod) else { return Ok(Action::requeue(RETRY)) };
            // The version keeps a stale cache from giving the pod a second address.
            let patch = json!({
                "metadata": {"resourceVersion": pod.resource_version()},
                "status": status(&pod, phase, &ip, &self.host_address(&pod)),
            });
            api.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Strategic(patch)).await?;
        } else if pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0) {
            let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
            api.delete(&pod.name_any(), &DeleteParams::default().grace_period(0).preconditions(same_pod))
                .await?;
        }
        Ok(Action::await_change())
    }

    fn address(&self, pod: &Pod) -> Option<String> {
        fn of(pod: &Pod) -> Option<&str> {
            pod.status.as_ref()?.pod_ip.as_deref()
        }
        of(pod).map(str::to_owned).or_else(|| {
            self.pool.take(self.pods.state().iter().filter_map(|pod| of(pod))).map(|ip| ip.to_string())
        })
    }

    fn host_address(&self, pod: &Pod) -> String {
        let bound_to = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        let node = (1..=NODES).find(|&node| bound_to == Some(&node_name(self.member, node)));
        // Nodes that the user added share one address.
        addresses::node(self.member, node.unwrap_or(NODES + 1)).to_string()
    }
}

/// The phase to report now, or nothing if the pod's status is already right.
fn next_phase(pod: &Pod) -> Option<Phase> {
    let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
    let phase = status.phase.as_deref().unwrap_or_default();
    if matches!(phase, "Succeeded" | "Failed") {
        return None;
    }
    if pod.metadata.deletion_timestamp.is_some() {
        // Whoever holds it with a finalizer, as a Job does, waits to see it end.
        return (!pod.finalizers().is_empty()).then_some(Phase::Failed);
    }
    let containers = || spec.init_containers.iter().flatten().chain(&spec.containers);
    let reported = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let current = |c: &Container| reported().any(|r| r.name == c.name && Some(&r.image) == c.image.as_ref());
    if !containers().all(current) {
        return Some(if containers().any(is_broken) { Phase::Pending } else { Phase::Running });
    }
    let in_job = pod.owner_references().iter().any(|owner| owner.kind == "Job");
    let runs_once = in_job || spec.restart_policy.as_deref() == Some("Never");
    (runs_once && phase == "Running").then_some(Phase::Succeeded)
}

/// Whether the image's last path element, or its tag, is `broken`.
fn is_broken(container: &Container) -> bool {
    let image = container.image.as_deref().unwrap_or_default();
    image.rsplit('/').next().is_some_and(|name| name.split([':', '@']).any(|part| part == "broken"))
}

fn status(pod: &Pod, phase: Phase, ip: &str, host_ip: &str) -> Value {
    let spec = pod.spec.clone().unwrap_or_default();
    let init = spec.init_containers.unwrap_or_default();
    let initialized = !init.iter().any(is_broken);
    let init_phase = |container: &Container| match container.restart_policy.as_deref() {
        Some("Always") => phase,
        _ if initialized => Phase::Succeeded,
        _ => Phase::Pending,
    };
    let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now()});
    let ready = phase == Phase::Running;
    let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    json!({
        "phase": format!("{phase:?}"),
        "startTime": started.map_or_else(|| json!(now()), |time| json!(time)),
        "hostIP": host_ip,
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "conditions": [
            condition("Initialized", initialized),
            condition("ContainersReady", ready),
            condition("Ready", ready),
        ],
        "initContainerStatuses": init.iter().map(|c| container_status(c, init_phase(c))).collect::<Value>(),
        "containerStatuses": spec.containers.iter().map(|c| container_status(c, phase)).collect::<Value>(),
    })
}

fn container_status(container: &Container, phase: Phase) -> Value {
    let ended = |code: u8, reason: &str| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": now(), "finishedAt": now()}});
    let state = match phase {
        Phase::Pending if is_broken(container) => json!({"waiting": {
            "reason": "ImagePullBackOff",
            "message": "the sandbox never starts an image named broken",
        }}),
        Phase::Pending => json!({"waiting": {"reason": "PodInitializing"}}),
        Phase::Running => json!({"running": {"startedAt": now()}}),
        Phase::Succeeded => ended(0, "Completed"),
        Phase::Failed => ended(143, "Error"),
    };
    json!({
        "name": container.name,
        "image": container.image,
        "imageID": "",
        // Tools such as stern read no log of a container that has no ID.
        "containerID": (phase != Phase::Pending).then(|| format!("simulated://{}", container.name)),
        "ready": phase == Phase::Running,
        "started": phase == Phase::Running,
        "restartCount": 0,
        "state": state,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The phases that a new pod goes through until its status is final.
    fn life(metadata: Value, image: &str) -> Vec<Phase> {
        let spec = json!({
            "initContainers": [{"name": "init", "image": "busybox"}],
            "containers": [{"name": "main", "image": image}],
        });
        let manifest = json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}});
        let mut pod: Pod = serde_json::from_value(manifest).unwrap();
        let steps = std::iter::from_fn(|| {
            let phase = next_phase(&pod)?;
            pod.status = serde_json::from_value(status(&pod, phase, "10.129.0.1", "10.128.1.1")).unwrap();
            Some(phase)
        });
        steps.take(5).collect()
    }

    #[test]
    fn only_an_image_named_or_tagged_broken_stays_pending() {
        for image in ["broken", "broken:1", "example.com:5000/team/broken@sha256:00", "nginx:broken"] {
            assert_eq!(life(json!({}), image), [Phase::Pending], "{image}");
        }
        for image in ["nginx", "unbroken", "broken/nginx"] {
            assert_eq!(life(json!({}), image), [Phase::Running], "{image}");
        }
    }

    #[test]
    fn a_job_pod_runs_and_then_succeeds() {
        let owned =
            json!({"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "1"}]});
        assert_eq!(life(owned.clone(), "nginx"), [Phase::Running, Phase::Succeeded]);
        assert_eq!(life(owned, "broken"), [Phase::Pending]);
    }

    #[test]
    fn a_deleted_pod_is_seen_to_end_only_if_someone_waits_for_it() {
        let when = "2025-01-01T00:00:00Z";
        assert_eq!(life(json!({"deletionTimestamp": when, "finalizers": ["a/b"]}), "nginx"), [Phase::Failed]);
        assert_eq!(life(json!({"deletionTimestamp": when}), "nginx"), []);
    }
}
