//! Members' pods and their logs. They are read through the gateway as the user, so the hub authorises each request.

use std::collections::HashMap;

use federate_client::{Client, Error, Query};
use federate_core::{
    kinds::{self, Kind},
    model::{items, text},
};
use serde_json::Value;

use crate::inspect::status::pods::Diagnosis;

const LOG_LINES: i64 = 100;
const LOG_BYTES: i64 = 256 << 10;

/// A member's pod.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Pod {
    pub namespace: String,
    /// As the gateway shows it: `NAME.MEMBER`.
    pub name: String,
    pub member: String,
    /// The hub object that it belongs to, as in `deployment/web`.
    pub owner: String,
    pub is_ready: bool,
    /// It has ended, or is being deleted.
    pub is_over: bool,
    /// Its phase, or the reason why it does not run.
    pub status: String,
    pub restarts: u32,
    /// A failing container comes first.
    pub containers: Vec<String>,
}

fn owner_of(object: &Value) -> Option<String> {
    let owner = items(&object["metadata"]["ownerReferences"]).first()?;
    Some(format!("{}/{}", text(&owner["kind"]).to_lowercase(), text(&owner["name"])))
}

impl Pod {
    /// `None` for one of the hub's own Pods, which has no owner.
    fn read(pod: &Value) -> Option<Self> {
        let (name, status) = (text(&pod["metadata"]["name"]), &pod["status"]);
        let Diagnosis { is_ready, failing_container, reason, restarts } = Diagnosis::of(status);
        let is_deleted = pod["metadata"]["deletionTimestamp"].is_string();
        let containers =
            items(&pod["spec"]["containers"]).iter().chain(items(&pod["spec"]["initContainers"]));
        let mut containers = Vec::from_iter(containers.map(|container| text(&container["name"]).to_owned()));
        containers.sort_by_key(|name| failing_container.is_none_or(|failing| failing["name"] != *name));
        Some(Self {
            namespace: text(&pod["metadata"]["namespace"]).into(),
            name: name.into(),
            member: name.rsplit_once('.')?.1.into(),
            owner: owner_of(pod)?,
            is_ready,
            is_over: is_deleted || ["Succeeded", "Failed"].contains(&text(&status["phase"])),
            status: if is_deleted { "Terminating".into() } else { reason },
            restarts,
            containers,
        })
    }
}

/// The pods of one namespace, or of all if it is empty. There are none if `hub` leads to no gateway.
pub async fn list_pods(hub: &Client, namespace: &str) -> Result<Vec<Pod>, Error> {
    let (gateway, mut pods) = (hub.with_members_objects(), Vec::new());
    gateway
        .visit_pages(&Query::within(kinds::Pod.resource(), namespace), |pod| pods.extend(Pod::read(&pod)))
        .await?;
    // A revision stands between a Deployment and its pods, and a member's Job between a CronJob and its pods.
    for resource in [kinds::ReplicaSet.resource(), kinds::Job.resource()] {
        let prefix = format!("{}/", resource.kind.to_lowercase());
        if pods.iter().all(|pod| !pod.owner.starts_with(&prefix)) {
            continue;
        }
        let mut owners = HashMap::new();
        let note = |object: Value| {
            let metadata = &object["metadata"];
            let key =
                (text(&metadata["namespace"]).to_owned(), format!("{prefix}{}", text(&metadata["name"])));
            owners.extend(owner_of(&object).map(|owner| (key, owner)));
        };
        gateway.visit_pages(&Query::within(resource, namespace), note).await?;
        for pod in &mut pods {
            if let Some(owner) = owners.get(&(pod.namespace.clone(), pod.owner.clone())) {
                pod.owner.clone_from(owner);
            }
        }
    }
    Ok(pods)
}

/// The last lines that one of a pod's containers has logged.
pub async fn log_tail(hub: &Client, pod: &Pod, container: &str) -> Result<String, Error> {
    let key = kinds::Pod.resource().key(&pod.namespace, &pod.name);
    let bytes = hub.with_members_objects().log_tail(&key, container, LOG_LINES, LOG_BYTES).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
