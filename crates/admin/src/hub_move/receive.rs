//! The steps of a move or a restore on the target: pausing it, filling it, and handing it the members.

use std::{collections::HashSet, time::Duration};

use federate_api::{
    Record,
    keys::{PLACEMENT, TAKEN_OVER_AT},
    resources::{CLUSTER, CLUSTER_PLACEMENT},
};
use federate_client::{Query, Verb};
use federate_core::{model::text, policy::ANNOTATIONS};
use federate_informer::HubClaim;
use federate_state::{
    claim::claim,
    install,
    pause::{Journal, PauseState, Phase},
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::sleep;

use super::{
    copy, freeze,
    inventory::{Inventory, Item, Listing},
    kinds::is_exempt_from_freeze,
    pause_for_move, portable, refused, remove,
    target::{TargetHub, as_target_error},
};
use crate::{
    Acknowledged, CommandError as Error, journal,
    membership::{MemberConnection, connect_all, identity},
    wait::await_controller,
};

/// Longer than the time within which the controller takes a new policy for the successor of a lost policy.
const POLICY_AGE_DELAY: Duration = Duration::from_secs(3);
/// Longer than a hub that still runs takes to notice that its hub claim was replaced.
const TAKEOVER_DELAY: Duration = Duration::from_secs(4);

/// Whether some object's placement is frozen for the loss of its policy.
fn has_lost_policy(all: &[Item]) -> bool {
    let policies = all.iter().filter(|item| item.key.resource.group == CLUSTER.group);
    let policies: HashSet<_> = policies
        .map(|Item { key, .. }| (&*key.namespace, format!("{}/{}", key.resource.kind, key.name)))
        .collect();
    all.iter().any(|item| {
        let record = text(&item.object["metadata"]["annotations"][PLACEMENT]).parse::<Record>();
        record.ok().and_then(|record| record.policy).filter(|id| id != ANNOTATIONS).is_some_and(|id| {
            !policies.contains(&(
                if id.starts_with(CLUSTER_PLACEMENT.kind) { "" } else { &item.key.namespace },
                id,
            ))
        })
    })
}

impl TargetHub<'_> {
    /// Makes the target a paused and frozen hub of this federation, and returns its objects.
    async fn prepare(&self, inventory: &Inventory, id: &str) -> Result<Listing, Error> {
        let former_name = install::stored_name(self.client).await.map_err(Error::Target)?;
        let pause_state = self.pause_state().await?;
        let old = journal::of(&pause_state)?;
        if former_name.is_none() && old.is_none() {
            let installed =
                install::prepare(self.client, Some(&inventory.federation), &inventory.settings).await;
            installed.map_err(|error| refused(format!("the target is unfit: {error}")))?;
        }
        let journal = match old.clone() {
            Some(journal) if journal.phase == Phase::Receiving && journal.id == id => journal,
            Some(journal) if journal.phase != Phase::Moved => {
                return Err(refused("another move is unfinished on the target; finish or abort that"));
            }
            _ => {
                let (peer, was_paused) = (inventory.hub_uid.clone(), pause_state.paused && old.is_none());
                Journal {
                    id: id.to_owned(),
                    phase: Phase::Receiving,
                    peer,
                    was_paused,
                    former_name,
                    tunnel: None,
                }
            }
        };
        pause_for_move(self.client, old.as_ref(), &journal).await.map_err(as_target_error)?;
        freeze::freeze(self.client).await.map_err(as_target_error)?;
        self.rename(&inventory.federation).await.map_err(Error::Target)?;
        Listing::read(self.client).await.map_err(as_target_error)
    }

    /// Sets the federation's name. The ConfigMap that holds it is immutable, so it is replaced.
    async fn rename(&self, name: &str) -> Result<(), federate_client::Error> {
        let key = install::name_key();
        match self.client.get(&key).await? {
            Some(stored) if stored["data"]["name"] == name => return Ok(()),
            Some(stored) => self.client.discard(&key, &stored).await?,
            None => {}
        }
        self.client.call(&key, Verb::Apply(&key.object(install::name_content(name)))).await.map(drop)
    }

    /// Creates the whole inventory on the target, and verifies it.
    pub async fn fill(&self, inventory: &Inventory, id: &str) -> Result<(), Error> {
        self.progress.say("Pausing the target");
        let (mut present, all) = (self.prepare(inventory, id).await?, &inventory.items);
        // An earlier attempt's admission policies may since have been edited or deleted on the source.
        let policies =
            present.items().filter(|item| item.is_moved_by(id) && is_exempt_from_freeze(item.key.resource));
        let policies = Vec::from_iter(policies.cloned());
        if !policies.is_empty() {
            remove::all(self.client, &policies, self.progress).await?;
            present = Listing::read(self.client).await.map_err(as_target_error)?;
        }
        self.progress.say(format!("Creating {} objects on the target", all.len()));
        let uids = self.create(all, &present, copy::known_uids(all, &present), id).await?;
        self.progress.say("Verifying the target");
        self.verify(all, &uids, id).await?;
        self.repeat_deletions(all, &uids).await?;
        if has_lost_policy(all) {
            sleep(POLICY_AGE_DELAY).await;
        }
        Ok(())
    }

    /// Copies what the target lacks of a partly emptied source, so that nothing is removed without having been copied.
    pub async fn catch_up(&self, inventory: &Inventory, id: &str) -> Result<(), Error> {
        if !self.is_receiving(id).await? {
            return Err(refused(
                "the target has lost this move, and the source is no longer whole; restore a backup",
            ));
        }
        let unfinished = |error| refused(format!("{error}. Both hubs are paused: run the move again"));
        self.add_late(inventory, id).await.map_err(unfinished)
    }

    async fn add_late(&self, inventory: &Inventory, id: &str) -> Result<(), Error> {
        let present = self.prepare(inventory, id).await?;
        let uids = copy::known_uids(&inventory.items, &present);
        let is_late = |item: &&Item| {
            let has_lost_fields =
                present.get(&item.key).is_some_and(|found| portable::has_lost_fields(item, found));
            item.deletion.is_none() && (has_lost_fields || !copy::has_arrived(item, &present, &uids, id))
        };
        let late: Vec<_> = inventory.items.iter().filter(is_late).cloned().collect();
        let uids = self.create(&late, &present, uids, id).await?;
        self.verify(&late, &uids, id).await
    }

    /// Merges the source's labels and annotations into the `default` Namespace, and stores the default deletion mode.
    /// An abort could not undo that, so call this only once the move can no longer be aborted.
    pub async fn complete_default_namespace(&self, inventory: &Inventory) -> Result<(), Error> {
        install::store_deletion(self.client, &inventory.settings).await.map_err(Error::Target)?;
        for item in inventory.items.iter().filter(|item| item.is_default_namespace()) {
            let mut metadata = portable::for_target(item, &portable::Uids::new())["metadata"].take();
            federate_core::model::remove_at(&mut metadata, "", &["finalizers", "ownerReferences"]);
            self.client
                .call(&item.key, Verb::Merge(&json!({"metadata": metadata})))
                .await
                .map_err(Error::Target)?;
        }
        Ok(())
    }

    /// Takes the members over, and resumes the target unless `stays_paused` is set.
    pub async fn finish(&self, id: &str, stays_paused: bool) -> Result<(), Error> {
        let journal = self.journal().await?.filter(|journal| journal.id == id);
        let journal = journal.ok_or_else(|| {
            refused("another `federate move` has been at work on the target; run this again")
        })?;
        self.progress.say("Taking the members over");
        // Only a restore has to wait, since the source of a move has been paused all along.
        if self.take_over_members().await.map_err(as_target_error)? && journal.peer.is_empty() {
            sleep(TAKEOVER_DELAY).await;
        }
        let paused = stays_paused || journal.was_paused;
        self.progress.say(if paused {
            "The target stays paused until `federate resume`."
        } else {
            "Resuming the target"
        });
        self.reopen(&journal, id, paused).await.map_err(as_target_error)
    }

    /// Returns whether any member was reached.
    async fn take_over_members(&self) -> Result<bool, Error> {
        let patch = json!({"metadata": {"annotations": {TAKEN_OVER_AT: Timestamp::now()}}});
        for cluster in self.client.list(&Query::all(CLUSTER).metadata()).await.map_err(Error::Hub)? {
            let key = CLUSTER.key("", text(&cluster["metadata"]["name"]));
            self.client.call(&key, Verb::Merge(&patch)).await.map_err(Error::Hub)?;
        }
        let (identity, mut has_any) = (identity(self.client).await?, false);
        for MemberConnection { cluster, client, .. } in connect_all(self.client, &identity).await? {
            let claim = HubClaim { rewrites: true, ..claim(&identity, &cluster) };
            let taken = async {
                let stored = claim.check(&client?).await.map_err(|fault| fault.message)?;
                claim.is_met_by(&stored).then_some(()).ok_or_else(|| "its claim cannot be written".to_owned())
            };
            match taken.await {
                Ok(()) => has_any = true,
                Err(why) => self.progress.say(format!(
                    "{} cannot be reached from here ({why}); the controller takes it over once it answers",
                    cluster.name_any()
                )),
            }
        }

        Ok(has_any)
    }

    async fn reopen(&self, journal: &Journal, arrival: &str, paused: bool) -> Result<(), Error> {
        freeze::thaw(self.client).await.map_err(Error::Hub)?;
        journal::replace(
            self.client,
            Some(journal),
            None,
            json!({"paused": paused.to_string(), "arrival": arrival}),
        )
        .await?;
        let has_begun = async || Ok(PauseState::get(self.client).await?.acknowledged == paused);
        if await_controller(self.client, has_begun).await? == Acknowledged::NoController {
            self.progress.say("No controller runs on the target; start `federate run` there, with the same flags as before.");
        }
        Ok(())
    }

    /// Removes what an unfinished move from `peer` has created. Returns false if there is no such move.
    pub async fn undo(&self, peer: &str) -> Result<bool, Error> {
        let journal =
            self.journal().await?.filter(|journal| journal.phase == Phase::Receiving && journal.peer == peer);
        let Some(journal) = journal else { return Ok(false) };
        freeze::freeze(self.client).await.map_err(as_target_error)?;
        loop {
            let present = Listing::read(self.client).await.map_err(as_target_error)?;
            let made =
                present.items().filter(|item| item.is_moved_by(&journal.id) && !remove::is_terminating(item));
            let made: Vec<_> = made.cloned().collect();
            if made.is_empty() {
                break;
            }
            self.progress.say(format!("Removing {} objects from the target", made.len()));
            remove::all(self.client, &made, self.progress).await?;
        }
        if let Some(name) = &journal.former_name {
            self.rename(name).await.map_err(Error::Target)?;
        }
        self.reopen(&journal, &format!("aborted-{}", journal.id), journal.was_paused)
            .await
            .map_err(as_target_error)?;
        self.progress.say("The target is as it was.");
        Ok(true)
    }
}
