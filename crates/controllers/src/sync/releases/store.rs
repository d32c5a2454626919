//! Writes Releases and stable versions to the hub.

use federate_api::{Key, Release, ReleasePhase, ReleaseSpec, ReleaseStatus, keys::HUB_ONLY};
use federate_client::{Error, Verb};
use federate_core::{
    model::{CachedRelease, Stable, StoredAs},
    plan::Event,
    release::Object,
};
use federate_state::view::PolicySnapshot;
use serde_json::json;

use super::Scope;
use crate::sync::SyncController;

impl SyncController {
    pub(super) async fn record(
        &self,
        scope: &Scope,
        old: Option<&CachedRelease>,
        spec: ReleaseSpec,
        policies: &PolicySnapshot,
    ) -> Result<(), (Key, Error)> {
        let key = CachedRelease::key(&scope.0, &scope.1);
        let (ReleaseStatus { id, phase, message, .. }, is_undone) = (spec.report.clone(), spec.undone);
        let mut object = json!(Release::new(&key.name, spec));
        object["metadata"]["labels"] = json!({HUB_ONLY: "true"});
        let written = self.write(&self.view.hub.releases, &key, object, old.map(|old| &old.stored_as)).await;
        written.map_err(|error| (key, error))?;
        if is_undone && old.is_some_and(|old| !old.spec.undone) {
            self.metrics.count_rollback();
        }
        self.triggers.enqueue_release(&scope.1);
        if !id.is_empty() && old.is_some_and(|old| old.spec.report.phase != phase) {
            let (reason, is_warning) = match phase {
                ReleasePhase::AwaitingApproval => ("AwaitingApproval", false),
                ReleasePhase::Complete => ("Released", false),
                ReleasePhase::Halted => ("Halted", true),
                ReleasePhase::RolledBack => ("RolledBack", true),
                _ => return Ok(()),
            };
            let event = Event::normal(reason, format!("Release {id} in {:?}: {message}", scope.1));
            self.announce(scope, policies, Event { is_warning, ..event }).await;
        }
        Ok(())
    }

    /// Stores a version as an object's stable one, or deletes the stable one.
    pub(super) async fn store(&self, of: Key, version: Option<Object>) -> Result<(), (Key, Error)> {
        let (hub, key) = (&*self.view.hub, Stable::key(&of));
        let old = hub.stable(&of);
        let result = match (version, &old) {
            (Some(Object { manifest: Some(manifest), staging, .. }), _) => {
                let object = Stable::render(
                    &of,
                    &staging.policy,
                    manifest.content(),
                    &staging.overrides,
                    staging.restart,
                );
                self.write(hub.stables_for(&of), &key, object, old.as_ref().map(|old| &old.stored_as)).await
            }
            (None, Some(old)) => self
                .delete(&key, &old.stored_as)
                .await
                .or_else(|error| if error.code() == Some(404) { Ok(()) } else { Err(error) }),
            _ => Ok(()),
        };
        result.map_err(|error| (key, error))
    }

    async fn write<T>(
        &self,
        cache: &federate_state::cache::Cache<T>,
        key: &Key,
        object: serde_json::Value,
        old: Option<&StoredAs>,
    ) -> Result<(), Error> {
        let mut object = key.object(object);
        let Some(old) = old else {
            return cache.write(&self.view.hub_client, key, Verb::Create(&object)).await;
        };
        object["metadata"]["resourceVersion"] = old.version.to_string().into();
        cache.write(&self.view.hub_client, key, Verb::Replace(&object)).await
    }

    pub(super) async fn delete(&self, key: &Key, StoredAs { uid, version }: &StoredAs) -> Result<(), Error> {
        self.view.hub_client.call(key, Verb::Delete { uid, version: Some(*version) }).await.map(drop)
    }
}
