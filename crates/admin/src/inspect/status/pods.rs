//! Lists a workload's failing pods. The hub has no pods, so each member is read.

use std::{path::Path, time::Duration};

use federate_api::{
    Cluster, Key, Resource,
    keys::{JOINED_AS, JOINED_FROM},
};
use federate_client::{Client, Error, Query};
use federate_controllers::sync::pod_selector;
use federate_core::{
    kinds,
    kinds::Kind,
    model::{clip, count, items, text, time},
};
use federate_state::view::View;
use futures::future::join_all;
use kube::ResourceExt;
use serde_json::Value;

use super::report::{Pod, Report};
use crate::inspect::text::shell_word;

/// The most pods listed for one member. Any others most likely fail for the same reason.
const MAX_PODS: usize = 5;
const MEMBER_TIMEOUT: Duration = Duration::from_secs(5);

/// Adds the failing pods of the object `key` to `report`, which must be about that object alone.
pub async fn fill(view: &View, key: &Key, clusters: &[Cluster], report: &mut Report) {
    let read = async |cluster: &Cluster| {
        let member = view.fleet.member(&cluster.name_any());
        let member = member.filter(|member| member.get(key).present().is_some())?;
        let client = member.client_for(key)?.with_deadline(MEMBER_TIMEOUT);
        Some((cluster.name_any(), failing(&client, key, cluster).await))
    };
    for (member, result) in join_all(clusters.iter().map(read)).await.into_iter().flatten() {
        match result {
            Ok((pods, more)) => {
                if pods.iter().any(|pod| !pod.has_ended) {
                    report.objects.iter_mut().for_each(|object| object.mark_not_ready(&member));
                }
                report.failing_pods.extend(pods);
                report.notes.extend((more > 0).then(|| format!("{member} has {more} more failing pods.")));
            }
            Err(error) => report.notes.push(format!("The pods in {member} cannot be read: {error}")),
        }
    }
}

/// A member's first few failing pods, and how many more it has.
async fn failing(client: &Client, key: &Key, cluster: &Cluster) -> Result<(Vec<Pod>, usize), Error> {
    let mut query = Query::within(kinds::Pod.resource(), &key.namespace);
    let mut live = client.get(key).await?.unwrap_or_default();
    if key.resource.is("batch", "CronJob") {
        let is_own = |job: &Value| {
            items(&job["metadata"]["ownerReferences"])
                .iter()
                .any(|owner| owner["uid"] == live["metadata"]["uid"])
        };
        let jobs = client.list(&Query::within(kinds::Job.resource(), &key.namespace)).await?;
        let short = jobs.into_iter().find(|job| is_own(job) && kinds::Job::shortfall(job).is_some());
        live = short.unwrap_or_default();
    }
    if key.resource == query.resource {
        query.fields = Some(format!("metadata.name={}", key.name));
    } else if live["spec"]["template"]["spec"]["containers"].is_array() {
        query.labels = Some(pod_selector(&live).ok_or(Error::Malformed)?);
    } else {
        return Ok(Default::default());
    }
    let (mut found, mut more) = (Vec::new(), 0);
    let collect = |pod: Value| match diagnose(&pod, &key.namespace, cluster) {
        Some(failing) if found.len() < MAX_PODS => {
            found.push((failing, text(&pod["metadata"]["uid"]).to_owned()))
        }
        other => more += usize::from(other.is_some()),
    };
    client.visit(&query, collect).await?;
    for (pod, uid) in &mut found {
        let about = Query {
            fields: Some(format!("involvedObject.uid={uid}")),
            ..Query::within(&Resource::EVENT, &key.namespace)
        };
        let when = |event: &Value| time(&event["lastTimestamp"]).or(time(&event["eventTime"]));
        let last = client.list(&about).await?.into_iter().max_by_key(when);
        pod.last_event =
            last.map(|event| format!("{}: {}", clip(&event["reason"], 64), clip(&event["message"], 300)));
    }
    Ok((found.into_iter().map(|(pod, _)| pod).collect(), more))
}

fn condition<'a>(status: &'a Value, type_: &str) -> Option<&'a Value> {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == type_)
}

fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]))
}

/// What a pod's status says.
pub struct Diagnosis<'a> {
    pub is_ready: bool,
    /// The status of the container that keeps the pod from being ready.
    pub failing_container: Option<&'a Value>,
    /// Why the pod is not ready, or else its phase.
    pub reason: String,
    pub restarts: u32,
}

impl<'a> Diagnosis<'a> {
    pub fn of(status: &'a Value) -> Self {
        let is_ready = condition(status, "Ready").is_some_and(|ready| ready["status"] == "True");
        let is_healthy = |c: &&Value| c["ready"] == true || c["state"]["terminated"]["exitCode"] == 0;
        let failing_container = containers(status)
            .filter(|c| !is_healthy(c))
            .min_by_key(|c| c["state"]["waiting"]["reason"] == "PodInitializing");
        let reasons = failing_container
            .into_iter()
            .flat_map(|c| [&c["state"]["waiting"]["reason"], &c["state"]["terminated"]["reason"]]);
        let unscheduled = condition(status, "PodScheduled").map(|scheduled| &scheduled["reason"]);
        let reason = match [&status["reason"]]
            .into_iter()
            .chain(reasons)
            .chain(unscheduled)
            .find(|reason| reason.is_string())
        {
            None if status["phase"] == "Running" && !is_ready => "NotReady".into(),
            reason => clip(reason.unwrap_or(&status["phase"]), 64),
        };
        let restarts =
            containers(status).filter_map(|c| count(&c["restartCount"])).fold(0, u32::saturating_add);
        Self { is_ready, failing_container, reason, restarts }
    }
}

/// `None` for a pod that is ready, has succeeded, or is being deleted.
fn diagnose(pod: &Value, namespace: &str, cluster: &Cluster) -> Option<Pod> {
    let status = &pod["status"];
    let Diagnosis { is_ready, failing_container, reason, restarts } = Diagnosis::of(status);
    if is_ready || status["phase"] == "Succeeded" || pod["metadata"]["deletionTimestamp"].is_string() {
        return None;
    }
    let name = clip(&pod["metadata"]["name"], 253);
    let mut words = vec!["kubectl".to_owned()];
    let annotation = |key: &str| cluster.annotations().get(key).filter(|value| !value.is_empty());
    // The user may have no way to a member that dials in but the gateway.
    let pod = if cluster.spec.agent.is_some() {
        format!("pod/{name}.{}", cluster.name_any())
    } else {
        let path = annotation(JOINED_FROM).filter(|path| Path::new(path).exists());
        words.extend(path.map(|path| format!("--kubeconfig={path}")));
        words.push(format!(
            "--context={}",
            annotation(JOINED_AS).cloned().unwrap_or_else(|| cluster.name_any())
        ));
        format!("pod/{name}")
    };
    words.extend(["logs".into(), format!("--namespace={namespace}"), pod]);
    words.extend(failing_container.map(|container| format!("--container={}", clip(&container["name"], 63))));
    let has_crashed = failing_container
        .is_some_and(|c| c["state"]["waiting"].is_object() && c["lastState"]["terminated"].is_object());
    words.extend(has_crashed.then(|| "--previous".into()));
    Some(Pod {
        member: cluster.name_any(),
        reason,
        restarts,
        last_event: None,
        has_ended: status["phase"] == "Failed",
        logs: words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" "),
        name,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crashing_init_container_is_named_and_a_members_text_stays_one_word() {
        let spec = json!({"server": "", "secretRef": {"name": ""}, "clusterUID": ""});
        let metadata =
            json!({"name": "eu", "annotations": {JOINED_AS: "it's; prod", JOINED_FROM: "/nowhere/at/all"}});
        let cluster = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let crashing = json!({"name": "migrate", "restartCount": 4, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {}}});
        let status = json!({
            "phase": "Pending",
            "initContainerStatuses": [{"name": "first", "state": {"terminated": {"exitCode": 0}}}, crashing],
            "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "PodInitializing"}}}],
        });
        let pod =
            diagnose(&json!({"metadata": {"name": "$(web)"}, "status": status}), "shop", &cluster).unwrap();
        assert_eq!((pod.reason.as_str(), pod.restarts), ("CrashLoopBackOff", 4));
        assert_eq!(
            pod.logs,
            r"kubectl '--context=it'\''s; prod' logs --namespace=shop 'pod/$(web)' --container=migrate --previous"
        );
    }
}
