//! Deletes the stored state of what is no longer staged.

use std::collections::{BTreeMap, BTreeSet};

use federate_api::Key;
use federate_core::{
    model::{CachedRelease, CachedTombstone},
    plan::Staging,
};
use futures::{StreamExt, stream};

use super::{CONCURRENCY, Scope};
use crate::sync::SyncController;

impl SyncController {
    /// Deletes the stable versions and Releases of what is no longer staged. Returns whether there were none.
    pub(super) async fn collect_garbage(&self, scopes: &BTreeMap<Scope, Vec<(Key, Staging)>>) -> bool {
        let (hub, client) = (&*self.view.hub, &self.view.hub_client);
        let staged = BTreeSet::from_iter(scopes.values().flatten().map(|(key, _)| key));
        let (mut unused, mut kept) = (Vec::new(), BTreeSet::new());
        for (key, stable) in hub
            .stables
            .iter()
            .flat_map(|cache| cache.all())
            .filter(|(_, stable)| !staged.contains(&stable.of))
        {
            // Caches are not in step with each other, so one may lack an object or the Tombstone that took its place.
            let is_gone = async |key: &Key| {
                client.get(key).await.is_ok_and(|live| live.is_none_or(|live| live["spec"]["staged"] != true))
            };
            let is_unknown = hub.cache_of(stable.of.resource).is_some_and(|cache| !cache.is_synced())
                || self.view.is_undecided(&stable.of);
            let is_unused = !is_unknown
                && (hub.tombstone(&stable.of).is_some() || is_gone(&CachedTombstone::key(&stable.of)).await);
            if is_unused {
                unused.push((key, stable.stored_as.clone()));
            } else {
                kept.insert((stable.spec.policy.clone(), CachedRelease::namespace_of(&stable.of).to_owned()));
            }
        }
        for (key, release) in hub.releases.all() {
            let scope = (release.spec.policy.clone(), release.spec.report.namespace.clone());
            if !scopes.contains_key(&scope) && !kept.contains(&scope) {
                unused.push((key, release.stored_as.clone()));
            }
        }
        let is_done = unused.is_empty() && kept.is_empty();
        stream::iter(unused)
            .for_each_concurrent(CONCURRENCY, |(key, stored)| async move {
                drop(self.delete(&key, &stored).await)
            })
            .await;
        is_done
    }
}
