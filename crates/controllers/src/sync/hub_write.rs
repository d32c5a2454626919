//! The sync controller's writes to the hub: placement records, finalizers, pause acknowledgements, Tombstones and status.
//!
//! Every write names the resource version that it was planned from, so a newer intent is never overwritten.

use std::time::Duration;

use federate_api::{Key, Tombstone, TombstoneSpec, keys};
use federate_client::{Error, Verb};
use federate_core::{
    model::{CachedTombstone, items},
    plan::{HubWrite, Report, Snapshot},
};
use federate_state::patch::status_patch;
use serde_json::json;

use super::{SyncController, dependents, kinds::ingress};

/// How often a paused object checks whether its last write has ended.
const DRAIN_POLL: Duration = Duration::from_millis(50);

fn planned_version(snapshot: &Snapshot) -> String {
    snapshot.object.as_ref().map_or(0, |object| object.version).to_string()
}

impl SyncController {
    /// Stores what must outlive the process. Members are acted on only by a later plan.
    pub(super) async fn write_state(&self, snapshot: &Snapshot, write: HubWrite) -> Result<(), Error> {
        let (key, hub, version) = (&snapshot.key, &self.view.hub, &*planned_version(snapshot));
        match write {
            HubWrite::StoreRecord { finalizers, record } => {
                let annotations = json!({keys::PLACEMENT: record.to_string(), keys::APPROVED: null});
                let metadata =
                    json!({"resourceVersion": version, "finalizers": finalizers, "annotations": annotations});
                self.write_object(key, Verb::Merge(&json!({"metadata": metadata}))).await?;
                self.triggers.enqueue(key);
            }
            HubWrite::Acknowledge(is_paused) => self.acknowledge_pause(key, version, is_paused).await?,
            HubWrite::Handshake(global) => {
                self.write_object(key, Verb::Merge(&ingress::handshake_patch(version, global))).await?;
                self.triggers.enqueue(key);
            }
            HubWrite::Finalize { mut finalizers } => {
                let now = self.view.clock.now();
                if let Some(object) = hub.object(key).filter(|object| object.orphans())
                    && dependents::may_skip_collector(&self.view.hub_client, key, &object, now).await
                {
                    finalizers.retain(|name| name != keys::ORPHAN_FINALIZER);
                }
                let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
                self.view.hub_client.call(key, Verb::Merge(&patch)).await?;
            }
            HubWrite::Tombstone(spec) => {
                self.write_tombstone(key, snapshot.tombstone.as_deref(), spec).await?
            }
        }
        Ok(())
    }

    /// Writes what the members' actions need not wait for.
    pub(super) async fn write_report(&self, snapshot: &Snapshot, report: Report) -> Result<(), Error> {
        let (key, version) = (&snapshot.key, &*planned_version(snapshot));
        match report {
            Report::Status(status) => {
                let patch = status_patch(version, status);
                let is_subresource =
                    snapshot.kind.capabilities().status.is_none_or(|status| status.is_subresource());
                let verb = if is_subresource { Verb::PatchStatus } else { Verb::Patch };
                self.write_object(key, verb(&patch)).await
            }
            Report::StatusFrom(member) => {
                let metadata =
                    json!({"resourceVersion": version, "annotations": {keys::STATUS_FROM: member}});
                self.write_object(key, Verb::Merge(&json!({"metadata": metadata}))).await?;
                self.triggers.enqueue(key);
                Ok(())
            }
            Report::Problem(text) => {
                let metadata = json!({"resourceVersion": version, "annotations": {keys::PROBLEM: text}});
                self.write_object(key, Verb::Merge(&json!({"metadata": metadata}))).await
            }
            Report::Disown(applier) => {
                let (annotation, value) = applier.disowning();
                self.annotate_even_if_paused(key, version, (annotation, Some(value))).await
            }
            Report::TrackOrphan => self.track_orphan(key, version).await,
        }
    }

    /// Acknowledges a pause once the object's writes have ended, or withdraws the acknowledgement. A released Namespace
    /// also waits until DNS has seen the release.
    async fn acknowledge_pause(&self, key: &Key, version: &str, is_paused: bool) -> Result<(), Error> {
        let hub = &self.view.hub;
        let awaits_dns = key.is_namespace()
            && hub.object(key).is_some_and(|namespace| namespace.is_released)
            && self.view.dns_routes.get().is_some_and(|routes| !routes.has_released(&key.name));
        if is_paused && (self.view.gate.in_flight.has_any_for(key) || awaits_dns) {
            self.triggers.queue.deliver_after(key.clone(), DRAIN_POLL);
            return Ok(());
        }
        self.annotate_even_if_paused(key, version, (keys::PAUSE_ACKNOWLEDGED, is_paused.then_some("true")))
            .await
    }

    /// Only a pause of the whole federation stops this write.
    async fn annotate_even_if_paused(
        &self,
        key: &Key,
        version: &str,
        (name, value): (&str, Option<&str>),
    ) -> Result<(), Error> {
        let hub = &self.view.hub;
        let _permit = self.view.gate.admit(None, None)?;
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {name: value}}});
        hub.cache_of(key.resource)
            .ok_or(Error::Malformed)?
            .write(&self.view.ungated_client, key, Verb::Merge(&patch))
            .await?;
        self.triggers.enqueue(key);
        Ok(())
    }

    /// Adds the `orphan` finalizer to our entry in the object's managedFields. [`Report::TrackOrphan`] says why.
    async fn track_orphan(&self, key: &Key, version: &str) -> Result<(), Error> {
        let live = self.view.hub_client.call(key, Verb::Get).await?;
        let mut managers = items(&live["metadata"]["managedFields"]).to_vec();
        let is_ours = |entry: &mut serde_json::Value| {
            entry["manager"] == keys::FIELD_MANAGER
                && entry["operation"] == "Update"
                && entry["subresource"].is_null()
        };
        let earlier = managers.extract_if(.., is_ours).next();
        let mut ours = earlier.unwrap_or_else(|| {
            json!({"manager": keys::FIELD_MANAGER, "operation": "Update", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1"})
        });
        json_patch::merge(
            &mut ours,
            &json!({"fieldsV1": {"f:metadata": {"f:finalizers": {r#"v:"orphan""#: {}}}}}),
        );
        managers.push(ours);
        let patch = json!({"metadata": {"resourceVersion": version, "managedFields": managers}});
        self.write_object(key, Verb::Merge(&patch)).await
    }

    /// Writes a hub object through its cache, so that the next plan sees the write.
    async fn write_object(&self, key: &Key, verb: Verb<'_>) -> Result<(), Error> {
        let hub = &self.view.hub;
        hub.cache_of(key.resource).ok_or(Error::Malformed)?.write(&self.view.hub_client, key, verb).await
    }

    /// Creates, updates or deletes the Tombstone of `object`.
    async fn write_tombstone(
        &self,
        object: &Key,
        old: Option<&CachedTombstone>,
        new: Option<TombstoneSpec>,
    ) -> Result<(), Error> {
        let (key, client) = (CachedTombstone::key(object), &self.view.hub_client);
        match (old, new) {
            (None, None) => return Ok(()),
            // The watch enqueues the object once the Tombstone has left the cache.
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
                patch["spec"]["staged"] = spec.staged.then_some(true).into();
                self.view.hub.tombstones.write(client, &key, Verb::Merge(&patch)).await?;
            }
            (None, Some(spec)) => {
                let mut tombstone = json!(Tombstone::new(&key.name, spec));
                tombstone["metadata"]["labels"] = json!({keys::HUB_ONLY: "true"});
                self.view.hub.tombstones.write(client, &key, Verb::Create(&tombstone)).await?;
            }
        }
        self.triggers.queue.deliver(object.clone());
        Ok(())
    }
}
