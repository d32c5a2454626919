//! Creates objects on the target, and reads them back.

use std::time::Duration;

use federate_api::keys::{MOVED_BY, PLACEMENT};
use federate_informer::{Key, Verb};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    check::clash,
    inventory::{Deletion, Item, Listing},
    order, pace,
    portable::{self, Uids},
    refused, remove,
    target::{Target, of_target},
};
use crate::{
    CommandError as Error,
    catalog::is_established,
    hub::CRD,
    install::contains,
    kinds,
    membership::poll,
    model::{items, text},
};

const NEW_SECOND: Duration = Duration::from_millis(1100);

fn not_taken(key: &Key) -> impl Fn(federate_informer::Error) -> Error {
    move |error| refused(format!("the target did not take {key}: {}", kinds::explain(key, &error)))
}

/// The UIDs of what the target has already, owners that are not moved among them.
pub fn known_uids(all: &[Item], present: &Listing) -> Uids {
    let mut uids = Uids::new();
    for item in all {
        let owners =
            item.owners().iter().map(|owner| (text(&owner["uid"]), present.key_of_owner(&item.key, owner)));
        for (uid, key) in owners.chain([(item.uid(), Some(item.key.clone()))]) {
            uids.extend(key.and_then(|key| Some((uid.to_owned(), present.get(&key)?.uid().to_owned()))));
        }
    }
    uids
}

/// Whether the target has this object's content.
pub fn has_arrived(item: &Item, present: &Listing, uids: &Uids, id: &str) -> bool {
    present.get(&item.key).is_some_and(|found| match found.is_moved_by(id) {
        true => contains(&found.object, &portable::for_target(item, uids)),
        false => item.is_default_namespace() || portable::is_twin(item, found),
    })
}

/// An object that is on the target, perhaps still without its status and managedFields.
struct Made<'a> {
    item: &'a Item,
    /// The target's object, or its metadata alone.
    live: Value,
}

impl AsRef<Item> for Made<'_> {
    fn as_ref(&self) -> &Item {
        self.item
    }
}

impl Target<'_> {
    /// Creates what is missing, wave by wave, and completes what an earlier run left half done.
    pub async fn create(
        &self,
        all: &[Item],
        present: &Listing,
        mut uids: Uids,
        id: &str,
    ) -> Result<Uids, Error> {
        let mut tally = self.progress.tally(all.len()).in_passes(3);
        for wave in order::waves(all)? {
            if wave.needs_new_second {
                sleep(NEW_SECOND).await;
            }
            // In passes, since the server does a write twice if its cache has yet to see the one before.
            let create = async |item| self.create_one(item, present, &uids, id).await;
            let mut made = pace::each(&mut tally, wave.items.iter().copied(), create).await?;
            uids.extend(
                made.iter().map(|made| (made.item.uid().into(), text(&made.live["metadata"]["uid"]).into())),
            );
            made.retain(|made| made.live["metadata"]["annotations"][MOVED_BY] == id);
            let made = pace::each(&mut tally, made, async |made| self.give_status(made).await).await?;
            pace::each(&mut tally, made, async |made| self.give_managers(made, &uids).await).await?;
            for definition in wave.items.iter().filter(|item| item.key.resource == CRD) {
                self.await_established(definition).await?;
            }
        }
        Ok(uids)
    }

    async fn write(&self, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
        pace::call(self.client, key, Verb::Brief(&verb)).await.map_err(not_taken(key))
    }

    async fn create_one<'a>(
        &self,
        item: &'a Item,
        present: &Listing,
        uids: &Uids,
        id: &str,
    ) -> Result<Made<'a>, Error> {
        let (key, mut wanted) = (&item.key, portable::for_target(item, uids));
        // A Job's record names its own UID, so it may be the one thing that is yet to be written.
        let is_intact = |found: &Item| {
            let mut wanted = wanted.clone();
            crate::model::remove_at(&mut wanted, "/metadata/annotations", &[PLACEMENT]);
            contains(&found.object, &wanted)
        };
        let live = match present.get(key) {
            Some(found) if found.is_moved_by(id) && is_intact(found) => found.object.clone(),
            Some(found) if !found.is_moved_by(id) => match has_arrived(item, present, uids, id) {
                true => found.object.clone(),
                false => return Err(clash(&[key.to_string()])),
            },
            outdated => {
                if let Some(found) = outdated {
                    remove::one(self.client, found).await.map_err(Error::Target)?;
                }
                wanted["metadata"]["annotations"][MOVED_BY] = id.into();
                self.write(key, Verb::Create(&wanted)).await?
            }
        };
        Ok(Made { item, live })
    }

    async fn give_status<'a>(&self, Made { item, mut live }: Made<'a>) -> Result<Made<'a>, Error> {
        let status = portable::status(item, &live["metadata"]["generation"]);
        if let Some(status) = status.filter(|status| !contains(&live["status"], status)) {
            let patch = json!([{"op": "add", "path": "/status", "value": status}]);
            live = self.write(&item.key, Verb::PatchStatus(&patch)).await?;
        }
        Ok(Made { item, live })
    }

    /// The last write, since each is recorded in managedFields. It also puts the object's new UID into its record.
    async fn give_managers(&self, Made { item, live }: Made<'_>, uids: &Uids) -> Result<(), Error> {
        let (mut managers, live) = (portable::managers(item, uids), &live["metadata"]);
        let record = portable::for_target(item, uids)["metadata"]["annotations"][PLACEMENT].take();
        let has_record = record.is_null() || record == live["annotations"][PLACEMENT];
        if has_record && managers == items(&live["managedFields"]) {
            return Ok(());
        }
        if managers.is_empty() {
            // That is how an API server is told of none.
            managers.push(json!({}));
        }
        let mut patch = vec![json!({"op": "add", "path": "/metadata/managedFields", "value": managers})];
        if !has_record {
            let path = format!("/metadata/annotations/{}", PLACEMENT.replace('/', "~1"));
            patch.push(json!({"op": "add", "path": path, "value": record}));
        }
        self.write(&item.key, Verb::Patch(&patch.into())).await.map(drop)
    }

    async fn await_established(&self, definition: &Item) -> Result<(), Error> {
        if !is_established(&definition.object) {
            return Ok(());
        }
        let look = || async {
            Ok(self.client.get(&definition.key).await.map_err(Error::Target)?.filter(is_established))
        };
        let found = poll(30, look).await?;
        found.map(drop).ok_or_else(|| {
            refused(format!("the target does not serve {}; see its conditions", definition.key))
        })
    }

    pub async fn verify(&self, all: &[Item], uids: &Uids, id: &str) -> Result<(), Error> {
        let present = Listing::read(self.client).await.map_err(of_target)?;
        match all.iter().find(|item| !has_arrived(item, &present, uids, id)) {
            Some(item) => {
                Err(refused(format!("{} is not on the target as it was sent; check its admission", item.key)))
            }
            None => all.iter().filter(|item| !item.is_default_namespace()).try_for_each(|item| {
                present.get(&item.key).map_or(Ok(()), |found| self.check_unchanged(item, &found.object))
            }),
        }
    }

    /// Asks again for the deletions that were under way, which the target's controller then carries out. Contents
    /// follow their Namespace's intent, so Namespaces go first.
    pub async fn repeat_deletions(&self, all: &[Item], uids: &Uids) -> Result<(), Error> {
        let mut deleted: Vec<_> =
            all.iter().filter_map(|item| Some((item, item.deletion?, uids.get(item.uid())?))).collect();
        deleted.sort_by_key(|(item, ..)| !item.key.is_namespace());
        for (item, deletion, uid) in deleted {
            let verb = match deletion {
                Deletion::Cascading => Verb::Delete { uid, version: None },
                Deletion::Orphaning => Verb::Orphan(uid),
            };
            match pace::call(self.client, &item.key, verb).await {
                Err(error) if !matches!(error.code(), Some(404 | 409)) => {
                    return Err(not_taken(&item.key)(error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
