//! Removes objects from a paused hub. Their finalizers go first, so no controller ever sees a deletion to act on.

use federate_informer::{Client, Error, Verb, version_of};
use serde_json::json;
use tokio::time::sleep;

use super::{
    inventory::{Inventory, Item},
    order, pace, refused,
};
use crate::{CommandError, Progress, install::guards, kinds, model::items};

/// The API server's own, for a CRD whose instances it has yet to delete.
const CLEAN_UP: &str = "customresourcecleanup.apiextensions.k8s.io";

/// Removes exactly this version. Returns false if the object has changed.
pub async fn one(hub: &Client, item: &Item) -> Result<bool, Error> {
    let key = &item.key;
    let write = async |verb: Verb<'_>| pace::call(hub, key, Verb::Brief(&verb)).await;
    // Without managedFields, this write and the next cost the server far less.
    let strip = async |version: u64| {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version.to_string()},
            {"op": "add", "path": "/metadata/finalizers", "value": []},
            {"op": "add", "path": "/metadata/managedFields", "value": [{}]},
        ]);
        version_of(&write(Verb::Patch(&patch)).await?)
    };
    let removal = async {
        let mut version = version_of(&item.object)?;
        if !item.finalizers().is_empty() {
            version = strip(version).await?;
        }
        let left = write(Verb::Delete { uid: item.uid(), version: Some(version) }).await?;
        // The admission policy of an earlier release puts ours back.
        if items(&left["metadata"]["finalizers"]).iter().any(|name| name != CLEAN_UP) {
            strip(version_of(&left)?).await?;
        }
        Ok::<_, Error>(())
    };
    match removal.await {
        Err(error) if error.code() == Some(409) => Ok(false),
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(true),
    }
}

/// Removes these in the reverse of their creation: admission policies and Clusters first, Namespaces last.
pub async fn all(hub: &Client, all: &[Item], progress: Progress<'_>) -> Result<(), CommandError> {
    let mut tally = progress.tally(all.len());
    for wave in order::waves(all)?.iter().rev() {
        let remove = async |item: &Item| {
            let failed = |error| {
                refused(format!(
                    "{} cannot be removed ({}); mend that, and run this again",
                    item.key,
                    kinds::explain(&item.key, &error)
                ))
            };
            one(hub, item).await.map_err(failed)
        };
        // What holds an object that has changed must wait for the next round.
        if pace::each(&mut tally, wave.items.iter().copied(), remove).await?.contains(&false) {
            break;
        }
        if wave.items.iter().any(|item| item.key.resource == guards::BINDING) {
            sleep(guards::WARM_UP).await;
        }
    }
    Ok(())
}

/// Whether nothing is left to do for it but the API server's own part.
pub fn is_on_its_way_out(item: &Item) -> bool {
    item.object["metadata"]["deletionTimestamp"].is_string()
        && item.finalizers().iter().all(|name| name == CLEAN_UP)
}

/// Roles that only govern the hub stay, since the mover's own rights may come from them.
fn stays(item: &Item) -> bool {
    let is_hubs_role = item.key.resource.group == "rbac.authorization.k8s.io"
        && item.key.namespace.is_empty()
        && !item.is_claimed();
    is_hubs_role || item.is_default_namespace() || is_on_its_way_out(item)
}

/// Removes the inventory from the source, and replaces it with what is there then. Returns whether that is nothing.
pub async fn empty_source(
    source: &Client,
    inventory: &mut Inventory,
    progress: Progress<'_>,
) -> Result<bool, CommandError> {
    inventory.items.retain(|item| !stays(item));
    progress.say(format!("Removing {} objects from the source", inventory.items.len()));
    all(source, &inventory.items, progress).await?;
    *inventory = Inventory::read(source).await?;
    Ok(inventory.items.iter().all(stays))
}
