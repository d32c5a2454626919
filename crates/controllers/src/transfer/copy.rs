//! Creates objects on the target, and reads them back.

use std::time::Duration;

use federate_api::keys::{MOVED_BY, PLACEMENT};
use federate_informer::{Key, Verb};
use serde_json::json;
use tokio::time::sleep;

use super::{
    check::clash,
    inventory::{Deletion, Item, Listing},
    order,
    portable::{self, Uids},
    refused, remove,
    target::{Target, of_target},
};
use crate::{
    CommandError as Error, catalog::is_established, hub::CRD, install::contains, kinds, membership::poll,
    model::text,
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

impl Target<'_> {
    /// Creates what is missing, wave by wave, and completes what an earlier run left half done.
    pub async fn create(
        &self,
        all: &[Item],
        present: &Listing,
        mut uids: Uids,
        id: &str,
    ) -> Result<Uids, Error> {
        let mut tally = self.progress.tally(all.len());
        for wave in order::waves(all)? {
            if wave.needs_new_second {
                sleep(NEW_SECOND).await;
            }
            let made =
                tally.run(wave.items.iter().map(|item| self.create_one(item, present, &uids, id))).await?;
            uids.extend(made);
            for definition in wave.items.iter().filter(|item| item.key.resource == CRD) {
                self.await_established(definition).await?;
            }
        }
        Ok(uids)
    }

    async fn create_one(
        &self,
        item: &Item,
        present: &Listing,
        uids: &Uids,
        id: &str,
    ) -> Result<(String, String), Error> {
        let (key, mut wanted) = (&item.key, portable::for_target(item, uids));
        let write =
            async |verb: Verb<'_>| self.client.call(key, Verb::Brief(&verb)).await.map_err(not_taken(key));
        // A Job's record names its own UID, so it may be the one thing that is yet to be written.
        let is_intact = |found: &Item| {
            let mut wanted = wanted.clone();
            crate::model::remove_at(&mut wanted, "/metadata/annotations", &[PLACEMENT]);
            contains(&found.object, &wanted)
        };
        let live = match present.get(key) {
            Some(found) if found.is_moved_by(id) && is_intact(found) => found.object.clone(),
            Some(found) if !found.is_moved_by(id) => {
                return match has_arrived(item, present, uids, id) {
                    true => Ok((item.uid().to_owned(), found.uid().to_owned())),
                    false => Err(clash(&[key.to_string()])),
                };
            }
            outdated => {
                if let Some(found) = outdated {
                    remove::one(self.client, found).await.map_err(Error::Target)?;
                }
                wanted["metadata"]["annotations"][MOVED_BY] = id.into();
                write(Verb::Create(&wanted)).await?
            }
        };
        let pair = (item.uid().to_owned(), text(&live["metadata"]["uid"]).to_owned());

        let status = portable::status(item, &live["metadata"]["generation"])
            .filter(|status| !contains(&live["status"], status));
        if let Some(status) = &status {
            write(Verb::PatchStatus(&json!([{"op": "add", "path": "/status", "value": status}]))).await?;
        }
        // Last, since each write is recorded there.
        let mut metadata = json!({"managedFields": portable::managers(item, uids)});
        let record = &wanted["metadata"]["annotations"][PLACEMENT];
        if text(record).contains(item.uid()) || *record != live["metadata"]["annotations"][PLACEMENT] {
            let own = portable::for_target(item, &[pair.clone()].into());
            metadata["annotations"] = json!({PLACEMENT: own["metadata"]["annotations"][PLACEMENT]});
        }
        if status.is_some() || !contains(&live["metadata"], &metadata) {
            write(Verb::Merge(&json!({"metadata": metadata}))).await?;
        }
        Ok(pair)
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
            match self.client.call(&item.key, verb).await {
                Err(error) if !matches!(error.code(), Some(404 | 409)) => {
                    return Err(not_taken(&item.key)(error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
