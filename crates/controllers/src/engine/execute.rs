//! Carries out a plan: hands members' actions to their lanes, and writes to the hub.

use std::time::Duration;

use federate_api::{Tombstone, TombstoneSpec, keys, v1};
use federate_informer::{Error, Key, Verb};
use serde_json::json;

use super::Engine;
use crate::{
    hub::{Grave, status_patch},
    model::Global,
    plan::{Action, HubWrite, Notice, Plan, Report, Snapshot},
};

/// How often a paused object looks whether its last write has ended.
const DRAIN_POLL: Duration = Duration::from_millis(50);

impl Engine {
    pub(super) async fn execute(&self, snapshot: &Snapshot, plan: Plan) -> Result<(), Error> {
        let (key, grave) = (&snapshot.key, &snapshot.tombstone);
        let actions = plan.actions.into_iter().chain(std::iter::repeat(Action::Hold));
        let is_urgent = self.waker.is_edited(key);
        let mut is_handed_over = plan.first.is_none();
        for (member, action) in snapshot.members.iter().zip(actions) {
            is_handed_over &=
                self.lanes.of(&member.name).submit(key, member.activity.turn, action, is_urgent);
        }
        // A change that came after the snapshot is yet to be delivered.
        let is_current =
            || self.view.hub.object(key).map(|o| o.version) == snapshot.object.as_ref().map(|o| o.version);
        if is_urgent && is_handed_over && is_current() {
            self.waker.forget_edit(key);
        }
        let is_over = (plan.is_delivered || snapshot.object.is_none()) && is_current();
        if let Some(since) = is_over.then(|| self.waker.take_change(key)).flatten().filter(|_| plan.is_delivered) {
            self.metrics.time_propagation(since.elapsed());
        }
        if let Some(delay) = plan.recheck {
            self.waker.queue.deliver_after(key.clone(), delay);
        }

        let mut notices = plan.notices;
        let is_news = plan.first.is_some();
        let version = snapshot.object.as_ref().map_or(0, |object| object.version).to_string();
        let refusal = |error: &Error| {
            let message = format!("the hub refused the controller's write: {}", snapshot.kind.explain(error));
            (!error.is_outage() && !matches!(error.code(), Some(404 | 409)))
                .then(|| Notice::warning("HubRefused", message))
        };
        let revised = match plan.revision {
            Some(write) => Some(self.revise(snapshot, write).await),
            None => None,
        };
        // The status waits for the revisions, unless the hub will not take those.
        let revision_refusal = revised.as_ref().and_then(|result| refusal(result.as_ref().err()?));
        let report = plan.report.filter(|_| revised.is_none() || revision_refusal.is_some());
        notices.extend(revision_refusal);
        let written = match (plan.first, report) {
            (Some(write), _) => self.store(key, &version, grave.as_deref(), write).await,
            (None, Some(Report::Status(status))) => {
                let patch = status_patch(version, status);
                let verb =
                    if snapshot.kind.has_status_subresource() { Verb::PatchStatus } else { Verb::Patch };
                self.write_object(key, verb(&patch)).await
            }
            (None, Some(Report::Problem(text))) => {
                let metadata = json!({"resourceVersion": version, "annotations": {keys::PROBLEM: text}});
                self.write_object(key, Verb::Merge(&json!({"metadata": metadata}))).await
            }
            (None, None) => Ok(()),
        };
        if let Err(error) = &written {
            // What a write would have announced has not happened.
            notices.retain(|_| !is_news);
            notices.extend(refusal(error));
        }
        let subject = match (&snapshot.object, &grave) {
            (Some(object), _) => Some((key.clone(), &object.uid)),
            (None, grave) => grave.as_ref().map(|grave| (Grave::key(key), &grave.uid)),
        };
        if let Some((subject, uid)) = subject {
            for notice in &notices {
                self.reporter.report(&subject, uid, notice).await;
            }
            if notices.iter().any(|notice| notice.is_warning) {
                self.waker.queue.deliver_after(key.clone(), super::report::REPEAT_AFTER / 3);
            }
        }
        match written.and(revised.unwrap_or(Ok(()))) {
            // The watch will tell what became of the object.
            Err(error)
                if error.code() == Some(404) && grave.is_none() && self.view.hub.object(key).is_none() =>
            {
                Ok(())
            }
            other => other,
        }
    }

    /// Every write names the version that it was planned from, so a newer intent is never overwritten.
    async fn store(
        &self,
        key: &Key,
        version: &str,
        grave: Option<&Grave>,
        write: HubWrite,
    ) -> Result<(), Error> {
        match write {
            HubWrite::Claim { finalizers, record } => {
                let annotations = json!({keys::PLACEMENT: record.to_string(), keys::APPROVED: null});
                let metadata =
                    json!({"resourceVersion": version, "finalizers": finalizers, "annotations": annotations});
                let old = self.view.hub.object(key);
                self.write_object(key, Verb::Merge(&json!({"metadata": metadata}))).await?;
                self.waker.wake(key);
                self.waker.wake_neighbours(key, old.as_deref(), self.view.hub.object(key).as_deref());
            }
            HubWrite::Acknowledge(is_paused) => self.acknowledge(key, version, is_paused).await?,
            HubWrite::Handshake(Global { first, address }) => {
                let annotations = json!({v1::FIRST_CLUSTER: first, v1::GLOBAL_STATIC_IP: address});
                self.write_object(
                    key,
                    Verb::Merge(
                        &json!({"metadata": {"resourceVersion": version, "annotations": annotations}}),
                    ),
                )
                .await?;
                self.waker.wake(key);
            }
            HubWrite::Finalize { finalizers } => {
                let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
                self.view.hub.client.call(key, Verb::Merge(&patch)).await?;
            }
            HubWrite::Tombstone(spec) => self.store_tombstone(key, grave, spec).await?,
        }
        Ok(())
    }

    async fn acknowledge(&self, key: &Key, version: &str, is_paused: bool) -> Result<(), Error> {
        let hub = &self.view.hub;
        let awaits_dns = key.is_namespace()
            && hub.object(key).is_some_and(|namespace| namespace.is_released)
            && !self.view.routed.has_released(&key.name);
        if is_paused && (hub.in_flight.has_any_for(key) || awaits_dns) {
            self.waker.queue.deliver_after(key.clone(), DRAIN_POLL);
            return Ok(());
        }
        let _pass = hub.admit(None, None).map_err(|why| Error::Unreachable(why.into()))?;
        let annotations = json!({keys::PAUSE_ACKNOWLEDGED: is_paused.then_some("true")});
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        hub.cache_of(key.resource)
            .ok_or(Error::Malformed)?
            .write(&hub.ungated, key, Verb::Merge(&patch))
            .await?;
        self.waker.wake(key);
        Ok(())
    }

    pub(super) async fn write_object(&self, key: &Key, verb: Verb<'_>) -> Result<(), Error> {
        self.view
            .hub
            .cache_of(key.resource)
            .ok_or(Error::Malformed)?
            .write(&self.view.hub.client, key, verb)
            .await
    }

    async fn store_tombstone(
        &self,
        of: &Key,
        old: Option<&Grave>,
        new: Option<TombstoneSpec>,
    ) -> Result<(), Error> {
        let (key, client) = (Grave::key(of), &self.view.hub.client);
        match (old, new) {
            (None, None) => return Ok(()),
            // The watch wakes the object once the Tombstone has left the cache.
            (Some(old), None) => {
                return client
                    .call(&key, Verb::Delete { uid: &old.uid, version: Some(old.version) })
                    .await
                    .map(drop);
            }
            (Some(old), Some(spec)) => {
                let mut patch =
                    json!({"metadata": {"resourceVersion": old.version.to_string()}, "spec": spec});
                patch["spec"]["awaitsUID"] = spec.awaits_uid.into();
                self.view.hub.tombstones.write(client, &key, Verb::Merge(&patch)).await?;
            }
            (None, Some(spec)) => {
                let mut tombstone = json!(Tombstone::new(&key.name, spec));
                tombstone["metadata"]["labels"] = json!({keys::HUB_ONLY: "true"});
                self.view.hub.tombstones.write(client, &key, Verb::Create(&tombstone)).await?;
            }
        }
        self.waker.queue.deliver(of.clone());
        Ok(())
    }
}
