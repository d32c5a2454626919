//! Moves a federation to another hub, or to a directory and back.
//!
//! ```text
//! source:  Waiting ──► Copying ──────────────► Removing ──────────► Moved
//! target:              Receiving (paused, frozen) ────────► resumed
//!          └──── `--abort` undoes these ─────┘
//! ```
//!
//! Each hub keeps its phase in its [`PauseState`], and every step can be repeated. The target is paused until the
//! source is empty. The target takes the members over only then, so even resuming it by hand cannot make two hubs
//! write.

mod access;
mod agents;
mod backup;
mod blockers;
mod check;
mod concurrency;
mod copy;
pub(crate) mod freeze;
mod inventory;
mod kinds;
mod order;
mod portable;
mod receive;
mod remove;
mod sanitize;
mod target;

use std::{path::Path, time::Duration};

use federate_client::Client;
use federate_state::pause::{Journal, PauseState, Phase};
use inventory::Inventory;
use serde_json::json;
use target::TargetHub;
use tokio::time::Instant;

use crate::{
    CommandError as Error, Progress, journal,
    membership::{connect_all, federation_name, identity},
    wait::await_controller,
};

/// How to move or restore.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long to wait for all blockers together.
    pub timeout: Duration,
    /// Only shows what would be done, and checks the target.
    pub dry_run: bool,
    /// Leaves the target paused.
    pub paused: bool,
    /// Goes ahead although the target adds fields to objects, and so to their copies.
    pub accept_changes: bool,
}

fn refused(why: impl Into<String>) -> Error {
    Error::Refused(why.into())
}

/// Pauses a hub for a move, and waits until its controller has stopped writing.
async fn pause_for_move(hub: &Client, from: Option<&Journal>, to: &Journal) -> Result<(), Error> {
    journal::replace(hub, from, Some(to), json!({"paused": "true"})).await?;
    await_controller(hub, async || Ok(PauseState::get(hub).await?.acknowledged)).await.map(drop)
}

async fn enter(source: &Client, journal: &mut Journal, phase: Phase) -> Result<(), Error> {
    let next = Journal { phase, ..journal.clone() };
    journal::replace(source, Some(journal), Some(&next), json!({})).await?;
    *journal = next;
    Ok(())
}

async fn resume_source(source: &Client, journal: &Journal) -> Result<(), Error> {
    freeze::thaw(source).await.map_err(Error::Hub)?;
    journal::replace(source, Some(journal), None, json!({"paused": journal.was_paused.to_string()})).await
}

/// Moves everything from `source` to `target`, or finishes the move that was begun.
pub async fn move_hub(
    source: &Client,
    target: &Client,
    options: Options,
    progress: Progress<'_>,
) -> Result<(), Error> {
    federation_name(source).await?;
    let target =
        TargetHub { accepts_changes: options.accept_changes, ..TargetHub::open(target, progress).await? };
    if source.cluster_uid().await.map_err(Error::Hub)? == target.uid {
        return Err(refused("the source and the target are the same cluster; check --to-kubeconfig"));
    }
    let pause_state = PauseState::get(source).await.map_err(Error::Hub)?;
    let begun = journal::of(&pause_state)?;
    match begun.as_ref().map(|journal| (journal.phase, journal.peer == target.uid)) {
        Some((Phase::Moved, true)) => {
            progress.say("The federation has already moved there.");
            return Ok(());
        }
        Some((Phase::Moved, false)) => journal::check_no_move(&pause_state)?,
        Some((Phase::Receiving, _)) => {
            return Err(refused("this hub is the target of an unfinished move; finish or abort that"));
        }
        Some((Phase::Aborting, _)) => {
            return Err(refused("an abort is unfinished; run it again with --abort"));
        }
        Some((_, false)) => {
            return Err(refused("a move to another hub is unfinished; finish it, or pass --abort"));
        }
        Some((phase, true)) if options.dry_run => {
            progress.say(format!(
                "A move there is unfinished, in the phase {phase:?}. Running it again finishes it."
            ));
            return Ok(());
        }
        _ => {}
    }

    let (mut journal, mut inventory) = match begun {
        Some(journal) if journal.phase != Phase::Waiting => {
            progress.say("Going on with the move that was begun");
            freeze::freeze(source).await?;
            (journal, Inventory::read(source).await?)
        }
        waiting => match begin(source, &target, waiting.clone(), pause_state.paused, options).await {
            Ok(Some(begun)) => begun,
            Ok(None) => return Ok(()),
            Err(error)
                if waiting.is_some()
                    && PauseState::get(source).await.is_ok_and(|now| now.journal.is_some()) =>
            {
                return Err(refused(format!(
                    "{error}. The source is still paused: run the move again, or with --abort"
                )));
            }
            Err(error) => return Err(error),
        },
    };
    if journal.phase == Phase::Waiting {
        enter(source, &mut journal, Phase::Copying).await?;
    }
    if !target.has_received(&journal.id).await? {
        let unfinished =
            |error| refused(format!("{error}. Both hubs are paused: run the move again, or with --abort"));
        if journal.phase == Phase::Copying {
            target.fill(&inventory, &journal.id).await.map_err(unfinished)?;
            while inventory.is_outdated(source).await? {
                progress.say("An admission policy has changed on the source.");
                inventory = Inventory::read(source).await?;
                target.fill(&inventory, &journal.id).await.map_err(unfinished)?;
            }
            enter(source, &mut journal, Phase::Removing).await?;
        } else {
            target.catch_up(&inventory, &journal.id).await?;
        }
        target.complete_default_namespace(&inventory).await?;
        let copy_late = async |left: &Inventory| target.catch_up(left, &journal.id).await;
        freeze::without_guards(source, remove::empty_source(source, inventory, copy_late, progress)).await?;
        target.finish(&journal.id, journal.was_paused || options.paused).await?;
    }
    enter(source, &mut journal, Phase::Moved).await?;
    progress.say("The federation has moved. The source refuses writes until `federate resume` is run on it.");
    Ok(())
}

/// Everything up to the first write to the target. After a failure, the source is as it was. `None` for a dry run.
async fn begin(
    source: &Client,
    target: &TargetHub<'_>,
    waiting: Option<Journal>,
    is_paused: bool,
    options: Options,
) -> Result<Option<(Journal, Inventory)>, Error> {
    let progress = target.progress;
    progress.say("Reading the source");
    let first = Inventory::read(source).await?;
    let members = connect_all(source, &identity(source).await?).await?;
    if let Some(member) = members.iter().find(|member| member.is_taken_over()) {
        return Err(refused(format!(
            "another hub has taken {} over, so this one is out of date; move that hub",
            member.name
        )));
    }
    let tunnel = agents::successor(source, target.client, &members, progress).await?;
    describe(&first, options.dry_run, progress)?;
    if options.dry_run {
        blockers::of(&first).iter().for_each(|blocker| progress.say(blocker));
    }
    target.check(&first, None, options.dry_run).await?;
    if options.dry_run {
        progress.say("The target would take all of it. Nothing was changed.");
        return Ok(None);
    }

    let journal = waiting.clone().unwrap_or_else(|| Journal {
        id: format!("{:012x}", rand::random::<u64>() >> 16),
        phase: Phase::Waiting,
        peer: target.uid.clone(),
        was_paused: is_paused,
        former_name: None,
        tunnel: None,
    });
    let journal = Journal { tunnel, ..journal };
    progress.say("Pausing the source");
    let paused_inventory = async {
        pause_for_move(source, waiting.as_ref(), &journal).await?;
        if let Some(tunnel) = &journal.tunnel {
            progress.say(format!("Waiting for the agents to reach {}", tunnel.url));
            agents::await_reached(&members, tunnel).await?;
        }
        let last =
            blockers::wait_and_freeze(source, &first, Instant::now() + options.timeout, progress).await?;
        target.check(&last, Some(&first), false).await.map(|()| last)
    };
    match paused_inventory.await {
        Ok(last) => Ok(Some((journal, last))),
        Err(error) if journal::get(source).await? != Some(journal.clone()) => Err(error),
        Err(error) => {
            resume_source(source, &journal).await?;
            Err(refused(format!("{error}. The source is as it was, and the target is untouched")))
        }
    }
}

fn describe(inventory: &Inventory, in_full: bool, progress: Progress<'_>) -> Result<(), Error> {
    let waves = order::waves(&inventory.items)?;
    progress.say(format!("The federation {} has {} objects.", inventory.federation, inventory.items.len()));
    for (index, wave) in waves.iter().enumerate().filter(|_| in_full) {
        progress.say(format!(
            "  {}. {}",
            index + 1,
            inventory::count_kinds(wave.items.iter().map(|item| &item.key))
        ));
    }
    Ok(())
}

/// Undoes a move while the source is whole, or a restore that is unfinished on `hub`. Without `target`, whatever
/// was created there stays, paused and with no right to the members.
pub async fn abort(hub: &Client, target: Option<&Client>, progress: Progress<'_>) -> Result<(), Error> {
    let journal = journal::get(hub).await?;
    let target = match target {
        Some(client) => Some(TargetHub::open(client, progress).await?),
        None => None,
    };
    let uid = hub.cluster_uid().await.map_err(Error::Hub)?;
    let Some(mut journal) = journal else {
        return match target {
            Some(target) if target.undo(&uid).await? => Ok(()),
            _ => Err(refused("no move is under way on this hub")),
        };
    };
    match journal.phase {
        Phase::Receiving if journal.peer.is_empty() => {
            return TargetHub::open(hub, progress).await?.undo("").await.map(drop);
        }
        Phase::Receiving => {
            return Err(refused("this hub is the move's target; point --kubeconfig at the source"));
        }
        Phase::Removing => {
            return Err(refused("the source is no longer whole; run the move again to finish it"));
        }
        Phase::Moved => return Err(refused("the move is complete; to undo it, move the federation back")),
        _ if target.as_ref().is_some_and(|target| target.uid != journal.peer) => {
            return Err(refused("the move was begun to another hub; check --to-kubeconfig"));
        }
        _ => {}
    }
    let is_touched = journal.phase != Phase::Waiting;
    enter(hub, &mut journal, Phase::Aborting).await?;
    match target {
        Some(target) => drop(target.undo(&uid).await?),
        None if is_touched => {
            progress.say("The target stays paused and half filled; --abort with --to-kubeconfig empties it.")
        }
        None => {}
    }
    resume_source(hub, &journal).await?;
    progress.say("The move is undone, and the source is as it was.");
    Ok(())
}

/// Writes the hub as it is at one moment to a directory. Pauses nothing, and only reads the hub.
pub async fn back_up(
    hub: &Client,
    directory: &Path,
    dry_run: bool,
    progress: Progress<'_>,
) -> Result<(), Error> {
    backup::check_empty(directory)?;
    progress.say("Reading the hub");
    let mut inventory = Inventory::read(hub).await?;
    let pause_state = PauseState::get(hub).await.map_err(Error::Hub)?;
    journal::check_no_move(&pause_state)?;
    match inventory.drop_deleted() {
        0 => {}
        dropped => progress.say(format!("Leaving out {dropped} objects that are being deleted.")),
    }
    describe(&inventory, dry_run, progress)?;
    if !dry_run {
        backup::write(directory, &inventory, pause_state.paused)?;
        progress.say(format!(
            "Wrote {}. Warning: it holds Secrets and the members' credentials, unencrypted.",
            directory.display()
        ));
    }
    Ok(())
}

/// Fills a hub from a directory and takes the members over, or finishes the restore that was begun.
pub async fn restore(
    hub: &Client,
    directory: &Path,
    options: Options,
    progress: Progress<'_>,
) -> Result<(), Error> {
    let backup::Backup { id, mut inventory, was_paused } = backup::read(directory)?;
    let held = sanitize::sanitize(&mut inventory, jiff::Timestamp::now());

    describe(&inventory, options.dry_run, progress)?;
    if held > 0 {
        progress.say(format!(
            "Removals that were unfinished, and that only `federate approve` carries out: {held}."
        ));
    }
    let target =
        TargetHub { accepts_changes: options.accept_changes, ..TargetHub::open(hub, progress).await? };
    if target.has_received(&id).await? {
        progress.say("This backup has already been restored here.");
        return Ok(());
    }
    if !target.is_receiving(&id).await? {
        target.check(&inventory, None, options.dry_run).await?;
    }
    if options.dry_run {
        progress.say("The hub would take all of it. Nothing was changed.");
        return Ok(());
    }
    let unfinished =
        |error| refused(format!("{error}. The hub is paused: run the restore again, or with --abort"));
    target.fill(&inventory, &id).await.map_err(unfinished)?;
    target.complete_default_namespace(&inventory).await?;
    target.finish(&id, was_paused || options.paused).await?;
    progress.say(
        "The federation is restored. `federate prune --dry-run` lists copies that are newer than the backup.",
    );
    Ok(())
}

/// The objects in a backup.
#[cfg(test)]
pub(crate) fn stored_objects(directory: &Path) -> Vec<(federate_api::Key, serde_json::Value)> {
    backup::read(directory).unwrap().inventory.items.into_iter().map(|item| (item.key, item.object)).collect()
}
