//! Stops a part of a Job that cannot start, with proof that none of its pods ever reached a node.
//!
//! The Job controller deletes the pods of a suspended Job and counts none of them, so a pod that was scheduled at the last
//! moment would leave no trace in the Job. Their history is therefore read from a watch, which begins at a list in which
//! all were unscheduled and must show all of them deleted.

use std::{collections::HashSet, time::Duration};

use federate_client::{Error, Query, Verb, parse};
use federate_core::{
    kinds::{Kind, Pod},
    model::{count, items, text},
    plan::Outcome,
};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Target, Writer};
use crate::sync::{
    errors::is_stale,
    kinds::workload::{has_waited, is_unschedulable, pod_selector},
};

/// How long the member's Job controller gets to stop the pods, and then how long their history may take.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);
/// The watch replays the past, so it need only last long enough to catch up.
const WATCH_SECONDS: u32 = 2;

/// Whether a Job's status shows a pod that has run.
fn has_run(job: &Value) -> bool {
    let status = &job["status"];
    ["ready", "succeeded", "failed"].iter().any(|field| count(&status[field]) > Some(0))
        || ["succeeded", "failed"]
            .iter()
            .any(|field| !items(&status["uncountedTerminatedPods"][field]).is_empty())
}

impl Writer<'_> {
    /// See [`Action::Recall`](federate_core::plan::Action::Recall). Anything short of proof is [`Outcome::Stale`].
    pub(super) async fn recall(&self, uid: &str, min_age: Duration) -> Result<Outcome, Error> {
        let Target { ref member, key, now, .. } = self.target;
        let read = async || {
            Ok::<_, Error>(self.get().await?.filter(|job| job["metadata"]["uid"] == uid && !has_run(job)))
        };
        let Some(job) = read().await?.filter(|_| !self.is_dry_run()) else { return Ok(Outcome::Stale) };
        let Some(labels) = pod_selector(&job) else { return Ok(Outcome::Stale) };
        let query = Query { labels: Some(labels), ..Query::within(Pod.resource(), &key.namespace) };
        let (mut pods, mut is_stuck) =
            (HashSet::new(), has_waited(&job["status"]["startTime"], min_age, now));
        let note = |pod: Value| {
            is_stuck &= pod["spec"]["nodeName"].is_null() && is_unschedulable(&pod, min_age, now);
            pods.insert(text(&pod["metadata"]["uid"]).to_owned());
        };
        let version = member.visit(&query, note).await?;
        if !is_stuck {
            return Ok(Outcome::Stale);
        }

        let patch = json!({"metadata": {"resourceVersion": job["metadata"]["resourceVersion"]}, "spec": {"suspend": true}});
        match self.write(Verb::Merge(&patch)).await {
            Err(error) if is_stale(&error) => return Ok(Outcome::Stale),
            other => drop(self.record_answer(other?)),
        }
        let stopped = async {
            while let Some(job) = read().await? {
                let mut conditions = items(&job["status"]["conditions"]).iter();
                if conditions.any(|own| own["type"] == "Suspended" && own["status"] == "True")
                    && member.list(&query.clone().metadata()).await?.is_empty()
                {
                    return Ok(true);
                }
                sleep(POLL).await;
            }
            Ok::<_, Error>(false)
        };
        let never_scheduled = async {
            let mut events = member.watch(&query, version, WATCH_SECONDS).await?;
            while let Some(event) = events.next().await {
                let event: Value = parse(&event?)?;
                let (pod, uid) = (&event["object"], text(&event["object"]["metadata"]["uid"]));
                match text(&event["type"]) {
                    _ if !pod["spec"]["nodeName"].is_null() => return Ok(false),
                    "ADDED" => drop(pods.insert(uid.to_owned())),
                    "DELETED" => drop(pods.remove(uid)),
                    "ERROR" => return Ok(false),
                    _ => {}
                }
            }
            Ok::<_, Error>(pods.is_empty())
        };
        let is_proven = timeout(PATIENCE, stopped).await.unwrap_or(Ok(false))?
            && timeout(PATIENCE, never_scheduled).await.unwrap_or(Ok(false))?
            && read().await?.is_some_and(|job| job["spec"]["suspend"] == true);
        Ok(if is_proven { Outcome::Recalled } else { Outcome::Stale })
    }
}
