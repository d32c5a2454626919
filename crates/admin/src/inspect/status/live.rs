//! Each object's state in each member, from the controller's own planning and live reads of the members.
//!
//! Only the controller remembers how its writes ended. So where a copy differs from the hub's object, the controller's
//! writer is run in dry-run mode to find out why.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use federate_api::{Cluster, Key, Mode, Observed, keys::PAUSED};
use federate_client::Client;
use federate_controllers::sync::DryRunWriter;
use federate_core::{
    model::Distribution,
    plan,
    plan::{Action, Activity, Attempt, HubWrite, MemberView, Outcome, Plan, Snapshot},
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    hub_only::{self, Warnings},
    placement, pods,
    report::{CopyStatus, Member, Object, Pods, Released, Report, State},
    selection::{Selection, is_forbidden},
    uncached::{FaultReader, Faults},
};
use crate::{
    CommandError,
    inspect::{
        Inspector,
        released::{ReleasedCopies, ReleasedFilter},
    },
};

/// Limits on one round of dry runs, so that a status of a fleet in which much is wrong still ends soon.
const MAX_DRY_RUNS: usize = 1000;
const CONCURRENCY: usize = 16;
const MEMBER_TIMEOUT: Duration = Duration::from_secs(5);
/// A copy may need a dry run for its namespace, then a search for its autoscaler, and then its own dry run.
const ROUNDS: usize = 3;
/// How long `--watch` reuses the outcome of a dry run, and the list of released copies.
const CACHE_TTL: Duration = Duration::from_secs(20);

/// What the dry runs found for each member and object, and when the first of them ended.
type DryRuns = HashMap<(Arc<str>, Key), (Activity, Instant)>;

/// An object's problems as a whole, and its copies.
type Findings = (Vec<String>, Vec<CopyStatus>);

/// Reads objects' status for an administrator.
pub struct LiveReader {
    pub inspector: Inspector,
    dry_runs: Mutex<DryRuns>,
    faults: FaultReader,
    /// The released copies, and when they were listed.
    released: Mutex<Option<(ReleasedCopies, Instant)>>,
}

impl LiveReader {
    pub fn new(inspector: Inspector) -> Self {
        Self {
            inspector,
            dry_runs: Mutex::default(),
            faults: FaultReader::default(),
            released: Mutex::default(),
        }
    }

    /// Adds the selected objects to `report`, which must already list the members.
    pub async fn fill(
        &self,
        hub: &Client,
        selection: &Selection,
        clusters: &[Cluster],
        report: &mut Report,
    ) -> Result<(), CommandError> {
        let view = &self.inspector.view;
        // The caches would otherwise go on showing what this user may no longer read.
        if let Some(error) = view.hub.error().filter(is_forbidden) {
            return Err(CommandError::Hub(error));
        }
        self.inspector.await_members().await;
        self.dry_runs.lock().retain(|_, (_, at)| at.elapsed() < CACHE_TTL);
        let objects = view
            .hub
            .objects()
            .into_iter()
            .filter(|(_, object)| object.manifest.is_some() || object.has_our_finalizer());
        // The dry run of a Namespace tells whether its contents can be written.
        let is_relevant = |key: &Key| {
            selection.includes(key) || selection.object.as_ref().and_then(Key::parent).as_ref() == Some(key)
        };
        let keys: Vec<_> = objects.map(|(key, _)| key).filter(is_relevant).collect();
        self.dry_run_pending_actions(&keys).await;

        let (orphans, unread) = self.inspector.orphans();
        for member in &mut report.members {
            member.live =
                view.fleet.member(&member.name).is_some() && !unread.iter().any(|name| **name == member.name);
        }
        let unreachable = Vec::from_iter(
            report.members.iter().filter(|member| member.is_unreachable()).map(|member| member.name.clone()),
        );
        let warnings =
            if unreachable.is_empty() { Warnings::default() } else { Warnings::list(hub, selection).await? };

        let mut found = BTreeMap::<Key, Findings>::new();
        let keys: Vec<_> = keys.into_iter().filter(|key| selection.includes(key)).collect();
        let faults = self.faults.read(view, &self.inspector.federation, &keys).await;
        for key in keys {
            let findings = self.object_status(&key, &report.members, &warnings, &faults);
            found.extend(findings.map(|findings| (key, findings)));
        }
        self.add_tombstones(selection, &mut found);
        for orphan in orphans.iter().filter(|orphan| selection.includes(&orphan.key)) {
            let (_, copies) = found.entry(orphan.key.clone()).or_default();
            let is_permanent = view.hub.kind_of(&orphan.key).is_some_and(|kind| kind.is_permanent());
            let reason = is_permanent.then(|| "keeps it; delete it there once nothing uses it".to_owned());
            copies.push(CopyStatus::new(&orphan.member, State::Orphaned, reason));
        }
        report.objects = found
            .into_iter()
            .map(|(key, (problems, copies))| {
                Object::new(&key, view.hub.object(&key).as_deref(), problems, copies)
            })
            .collect();
        if !unreachable.is_empty() {
            report.notes.push(format!(
                "Shown as the hub knows them, since they cannot be read from here: {}.",
                plan::name_some(&unreachable)
            ));
        }
        report.applications = placement::applications(view, selection);
        report.hub_only = placement::hub_only(view, selection);
        self.add_released(selection, report).await;
        if let Some(key) = &selection.object {
            pods::fill(view, key, clusters, report).await;
        }
        Ok(())
    }

    /// Plans an object under its stored record. The outcomes of dry runs stand in for those of the controller's writes.
    fn plan(&self, key: &Key) -> Option<(Snapshot, Plan)> {
        let view = &self.inspector.view;
        let activity = |member: &Arc<str>, key: &Key| {
            self.dry_runs
                .lock()
                .get(&(member.clone(), key.clone()))
                .map(|(activity, _)| activity.clone())
                .unwrap_or_default()
        };
        let snapshot = view.snapshot(key, view.hub.kind_of(key)?, activity);
        let plan = federate_core::plan_as_recorded(&snapshot);
        Some((snapshot, plan))
    }

    /// Makes a dry run of each apply and each search for an autoscaler that these objects' plans ask for.
    async fn dry_run_pending_actions(&self, keys: &[Key]) {
        let writer = DryRunWriter::new(self.inspector.view.clone(), self.inspector.federation.clone())
            .with_member_timeout(MEMBER_TIMEOUT);
        let mut keys = keys.to_vec();
        for _ in 0..ROUNDS {
            let (mut pending, mut undelivered) = (Vec::new(), Vec::new());
            for (snapshot, plan) in keys.iter().filter_map(|key| self.plan(key)) {
                for (member, action) in snapshot.members.iter().zip(plan.actions) {
                    let is_untried = match action {
                        Action::Apply { .. } => member.outcome_of(&action).is_none(),
                        Action::FindScaler { is_known, .. } => !is_known,
                        _ => false,
                    };
                    if is_untried && pending.len() < MAX_DRY_RUNS {
                        pending.push((member.name.clone(), snapshot.key.clone(), action));
                    }
                }
                undelivered.extend((!plan.is_delivered).then_some(snapshot.key));
            }
            keys = undelivered;
            let dry_run = async |(member, key, action): (Arc<str>, Key, Action)| {
                let Some(outcome) = writer.perform(&member, &key, &action).await else { return };
                let mut dry_runs = self.dry_runs.lock();
                let (activity, _) =
                    dry_runs.entry((member, key)).or_insert_with(|| (Activity::default(), Instant::now()));
                match outcome {
                    Outcome::Scaled { by, to } => activity.scaler = Some((by, to)),
                    outcome => activity.last = Some(Arc::new(Attempt { intent: action.intent(), outcome })),
                }
            };
            stream::iter(pending).for_each_concurrent(CONCURRENCY, dry_run).await;
        }
    }

    /// `None` for an object that is not propagated.
    fn object_status(
        &self,
        key: &Key,
        members: &[Member],
        warnings: &Warnings,
        uncached: &Faults,
    ) -> Option<Findings> {
        let (snapshot, plan) = self.plan(key)?;
        let object =
            snapshot.object.as_deref().filter(|o| snapshot.decision.is_some() || o.has_our_finalizer())?;
        let of_copies: Vec<_> =
            plan.blocked.iter().filter_map(|(member, problem)| problem.event(member)).collect();
        let of_object = plan.events.iter().filter(|event| event.is_warning && !of_copies.contains(event));
        let mut problems: Vec<_> = of_object.map(|event| event.message.clone()).collect();
        problems.extend(object.record().is_none().then(|| "No controller has placed it yet.".into()));
        problems.extend(snapshot.is_paused().then(|| format!("It is paused by the annotation {PAUSED}.")));
        problems.extend(placement::withheld_rights(&self.inspector.view, &snapshot));
        // Planning would take a member that only this machine cannot reach for one that is offline.
        if !members.iter().any(Member::is_unreachable) && is_placement_outdated(&snapshot) {
            problems.push("Its placement is due to change, which the controller has yet to do.".into());
        }
        let mut copies = Vec::new();
        for (index, member) in snapshot.members.iter().enumerate() {
            let listed = members.iter().find(|listed| listed.name == *member.name);
            let is_concerned = object.record().is_some_and(|record| match record.mode {
                Mode::None => member.copy.present().is_some(),
                _ => record.concerns(&member.name),
            });
            match listed {
                _ if !is_concerned => {}
                Some(listed) if listed.live => copies.extend(copy_status(&snapshot, &plan, index, member)),
                _ => {
                    let copy = hub_only::copy_status(object, &member.name, listed, warnings);
                    if copy.state == State::Placed && problems.is_empty() {
                        problems = hub_only::problems(snapshot.kind, key, object);
                    }
                    copies.push(copy);
                }
            }
        }
        mark_faults(&snapshot, uncached, &mut copies);
        // An operator on the hub may have written the status, and then no copy accounts for it.
        if snapshot.kind.is_custom() && problems.is_empty() && copies.iter().all(CopyStatus::is_healthy) {
            problems.extend(snapshot.kind.shown_fault(object));
        }
        Some((problems, copies))
    }

    /// Adds the deleted objects whose copies some members still have.
    fn add_tombstones(&self, selection: &Selection, found: &mut BTreeMap<Key, Findings>) {
        for (_, tombstone) in self.inspector.view.hub.tombstones.all() {
            // A Helm hook has a Tombstone while it still exists.
            if tombstone.spec.awaits_uid.is_some() || !selection.includes(&tombstone.of) {
                continue;
            }
            let copies = tombstone.spec.members.iter().map(|owed| {
                let (state, reason) = match owed.is_held() {
                    true => {
                        (State::Waiting, "keeps it: a Tombstone from a backup waits for `federate approve`")
                    }
                    false if tombstone.spec.staged => (
                        State::Waiting,
                        "keeps it until a release deletes it everywhere; see `federate rollout status`",
                    ),
                    false => (State::Removing, "has yet to hear of the deletion"),
                };
                CopyStatus::new(&owed.name, state, Some(reason.into()))
            });
            found.entry(tombstone.of.clone()).or_insert_with(|| (Vec::new(), copies.collect()));
        }
    }

    /// Adds the hub objects that `federate release` has released, and the copies that an orphaning delete has.
    async fn add_released(&self, selection: &Selection, report: &mut Report) {
        let objects = self.inspector.view.hub.objects().into_iter();
        let released = objects.filter(|(key, object)| object.is_released && selection.includes(key));
        let released = Vec::from_iter(released.map(|(key, _)| key.to_string()));
        report.notes.extend(
            (!released.is_empty())
                .then(|| format!("Released, and no longer propagated: {}.", plan::name_some(&released))),
        );
        let ReleasedCopies { copies, gaps } = self.released_copies(selection).await;
        report.released = Released::group(&copies);
        report.notes.extend(gaps);
    }

    async fn released_copies(&self, selection: &Selection) -> ReleasedCopies {
        let cached = self.released.lock().clone().filter(|(_, at)| at.elapsed() < CACHE_TTL);
        if let Some((released, _)) = cached {
            return released;
        }
        let (namespace, object) = (selection.namespace.as_deref(), selection.object.as_ref());
        let released = self.inspector.released(ReleasedFilter { member: None, namespace, object }).await;
        *self.released.lock() = Some((released.clone(), Instant::now()));
        released
    }
}

/// Marks the copies that match the hub's object, and yet do not work.
fn mark_faults(snapshot: &Snapshot, uncached: &Faults, copies: &mut [CopyStatus]) {
    let Some(object) = snapshot.object.as_deref() else { return };
    let placed = snapshot
        .members
        .iter()
        .filter(|member| object.record().is_some_and(|record| record.includes(&member.name)));
    let (members, present): (Vec<_>, Vec<_>) =
        placed.filter_map(|member| Some((&member.name, &**member.copy.present()?))).unzip();
    let mut cached = snapshot.kind.faults(object, &present).into_iter();
    for member in members {
        let fault =
            uncached.get(&(member.clone(), snapshot.key.clone())).cloned().or(cached.next().flatten());
        let copy = copies.iter_mut().find(|copy| copy.member == **member && copy.state == State::InSync);
        if let Some(copy) = copy.filter(|_| fault.is_some()) {
            (copy.state, copy.reason) = (State::NotReady, fault);
        }
    }
}

/// Whether the controller's next step would be to change the object's members or their shares.
fn is_placement_outdated(snapshot: &Snapshot) -> bool {
    match (snapshot.object.as_deref().and_then(|object| object.record()), federate_core::plan(snapshot).first)
    {
        (Some(old), Some(HubWrite::StoreRecord { record: new, .. })) => {
            (old.mode, &old.members, &old.split) != (new.mode, &new.members, &new.split)
        }
        _ => false,
    }
}

/// The status of the copy in `member`, which is at `index` in the snapshot. `None` if it has no copy and should have none.
fn copy_status(snapshot: &Snapshot, plan: &Plan, index: usize, member: &MemberView) -> Option<CopyStatus> {
    let (object, name) = (snapshot.object.as_deref()?, &*member.name);
    let (record, present) = (object.record()?, member.copy.present());
    let is_left_alone = snapshot.decision.is_none() || (record.mode == Mode::None && !record.includes(name));
    if is_left_alone && object.deleted_at.is_none() {
        let reason = "keeps a copy that is no longer updated, since the object stays on the hub";
        // A namespace only holds other objects, and each of those is judged by itself.
        let state = if snapshot.key.is_namespace() { State::InSync } else { State::OutOfSync };
        return present.map(|_| CopyStatus::new(name, state, Some(reason.into())));
    }
    if object.deleted_at.is_some() || !record.includes(name) {
        let reason =
            (record.surplus_in(name) > 0).then(|| "keeps it until its replacements are ready".to_owned());
        return (member.copy != Observed::Absent).then(|| CopyStatus::new(name, State::Removing, reason));
    }
    let problem =
        plan.blocked.iter().find(|(blocked, _)| *blocked == member.name).map(|(_, problem)| problem);
    let pods =
        present.and_then(|copy| snapshot.kind.pods(copy)).map(|(ready, wanted)| Pods { ready, wanted });
    let failure = record.runs.get(name).and_then(|run| run.end.as_ref()?.failure.as_ref());
    let replica_failure = present.and_then(|copy| copy.rollout.failure.as_ref()?.replica_failure.as_ref());
    let is_behind = present.is_some_and(|copy| snapshot.kind.is_workload() && !copy.is_rolled_out());
    let is_missing = present.is_none() && !matches!(object.distribution, Distribution::Once(_));
    let (state, reason) = match (problem, plan.actions.get(index)) {
        (Some(problem), _) if problem.is_conflict() && snapshot.key.is_namespace() => {
            (State::InSync, Some(problem.detail.clone()))
        }
        (Some(problem), _) => (problem.reason.into(), Some(problem.detail.clone())),
        _ if member.cluster_info.paused && is_missing => (State::Waiting, Some("is paused".into())),
        _ if plan.queued.contains(name) => (State::Waiting, Some("waits for its turn in the rollout".into())),
        (_, Some(Action::Apply { .. } | Action::Scale { .. })) => (State::OutOfSync, None),
        _ if is_missing => (State::OutOfSync, None),
        _ if failure.is_some() => {
            (State::NotReady, failure.map(|why| format!("ran it, and it failed: {why}")))
        }
        _ if is_behind || pods.is_some_and(|pods| pods.ready < pods.wanted) => {
            let stalled = present
                .is_some_and(|copy| copy.is_stalled())
                .then(|| "is past the progress deadline".to_owned());
            let outdated = pods
                .is_none_or(|pods| pods.ready >= pods.wanted)
                .then(|| "has yet to replace its old pods".to_owned());
            (
                State::NotReady,
                replica_failure.map(|why| format!("cannot make pods: {why}")).or(stalled).or(outdated),
            )
        }
        _ => (State::InSync, None),
    };
    Some(CopyStatus { pods, ..CopyStatus::new(name, state, reason) })
}
