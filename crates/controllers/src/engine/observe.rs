//! Takes the snapshot that one reconcile plans from.

use federate_api::keys::{MEMBERS_FINALIZER, ORPHAN_FINALIZER};
use federate_informer::{Error, Key};

use super::Engine;
use crate::{
    kinds::Kind,
    model::{items, time},
    plan::Snapshot,
};

impl Engine {
    pub(super) async fn observe(&self, key: &Key, kind: &'static dyn Kind) -> Result<Snapshot, Error> {
        let mut snapshot = self.view.snapshot(key, kind, |member, key| self.lanes.of(member).look(key));
        if snapshot.object.as_ref().is_some_and(|o| o.deleted_at.is_some() && o.is_claimed() && !o.orphans())
        {
            snapshot.namespace_allows_cascade = self.namespace_allows_cascade(key).await?;
        }
        Ok(snapshot)
    }

    /// The hub deletes an orphaned Namespace's contents as a cascade. Watches of two kinds are unordered, so
    /// only a live read can tell that from a cascade that the user asked for.
    async fn namespace_allows_cascade(&self, key: &Key) -> Result<bool, Error> {
        let hub = &self.view.hub;
        let Some(parent) = key.parent() else { return Ok(true) };
        let Some(namespace) = hub.client.get(&parent).await? else { return Ok(false) };
        let metadata = &namespace["metadata"];
        let Some(deleted_at) = time(&metadata["deletionTimestamp"]) else { return Ok(true) };
        let has = |finalizer: &str| items(&metadata["finalizers"]).iter().any(|name| name == finalizer);
        Ok(has(MEMBERS_FINALIZER)
            && !has(ORPHAN_FINALIZER)
            && hub.guarded_since().is_some_and(|since| since < deleted_at))
    }
}
