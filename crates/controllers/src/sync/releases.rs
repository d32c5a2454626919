//! Stores the state of staged releases, and each object's stable version.
//!
//! A pass judges the members by the same plans that reconciles make, so it sees their refusals. It writes only to the hub,
//! and the reconciles that follow act on what it has stored.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use federate_api::{Key, Release, ReleasePhase, ReleaseSpec, ReleaseStatus, Rollout, keys::HUB_ONLY};
use federate_client::{Error, Verb};
use federate_core::{
    model::{CachedRelease, CachedTombstone, Stable, StoredAs},
    plan::{Activity, Event, Staging},
    policy::Policy,
    release::{self, Member, Memory, Object, Observation, Step},
};
use federate_state::{explain::explain_for, view::PolicySnapshot};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use serde_json::json;

use super::{SyncController, errors::is_stale, kinds::stateful_set};

const PERIOD: Duration = Duration::from_millis(500);
/// A pass takes at most this share of the time, however large its releases are.
const REST_FACTOR: u32 = 4;
const CONCURRENCY: usize = 8;

/// A policy's ID, and a namespace.
type Scope = (String, String);

#[derive(Default)]
struct Passes {
    memories: HashMap<Scope, Memory>,
    /// The revisions of the caches at a pass that found every release complete.
    idle_at: Option<Vec<u64>>,
}

impl SyncController {
    pub(super) async fn run_releases(&self) -> Infallible {
        let mut passes = Passes::default();
        loop {
            let started = tokio::time::Instant::now();
            if self.view.hub.is_synced() {
                self.pass(&mut passes).await;
            }
            tokio::time::sleep((started.elapsed() * REST_FACTOR).clamp(PERIOD, PERIOD * 10)).await;
        }
    }

    async fn pass(&self, passes: &mut Passes) {
        let (hub, policies) = (&*self.view.hub, self.view.policy_snapshot());
        let has_state = !hub.releases.is_empty() || hub.stables.iter().any(|cache| !cache.is_empty());
        if !has_state && policies.rules.policies().all(|policy| policy.spec.rollout.is_none()) {
            return;
        }
        let mut revisions = hub.object_revisions();
        revisions.extend(
            hub.policies
                .iter()
                .map(|cache| cache.revision())
                .chain(hub.stables.iter().map(|cache| cache.revision())),
        );
        revisions.extend([hub.releases.revision(), hub.tombstones.revision()]);
        if passes.idle_at.as_ref() == Some(&revisions) {
            return;
        }
        let scopes = self.scopes(&policies);
        let mut is_idle = self.collect_garbage(&scopes).await;
        passes.memories.retain(|scope, _| scopes.contains_key(scope));
        let steps = scopes.iter().map(|(scope, objects)| {
            let mut memory = passes.memories.remove(scope).unwrap_or_default();
            let policies = &policies;
            async move { (scope, self.step(scope, objects, policies, &mut memory).await, memory) }
        });
        for (scope, result, memory) in join_all(Vec::from_iter(steps)).await {
            passes.memories.insert(scope.clone(), memory);
            is_idle &= matches!(result, Ok(true));
            if let Some((key, error)) =
                result.err().filter(|(_, error)| !error.is_outage() && !is_stale(error))
            {
                let message = format!(
                    "the hub refused to store the release in {:?}: {}",
                    scope.1,
                    explain_for(&key, &error)
                );
                self.announce(scope, &policies, Event::warning("HubRefused", message)).await;
            }
        }
        passes.idle_at = is_idle.then_some(revisions);
    }

    /// The staged objects, deleted ones included.
    fn scopes(&self, policies: &PolicySnapshot) -> BTreeMap<Scope, Vec<(Key, Staging)>> {
        let hub = &*self.view.hub;
        let with_rollout = policies.rules.policies().filter(|policy| policy.spec.rollout.is_some());
        let mut namespaces =
            BTreeSet::from_iter(with_rollout.filter_map(|policy| Some(policy.key()?.namespace.to_string())));
        namespaces
            .extend(hub.releases.all().iter().map(|(_, release)| release.spec.report.namespace.clone()));
        let live = match namespaces.contains("") {
            true => hub.objects(),
            false => namespaces.iter().flat_map(|namespace| hub.within(namespace, |_| true)).collect(),
        };
        let deleted = hub.tombstones.all().into_iter().filter(|(_, stored)| stored.spec.staged);
        let keys = BTreeSet::from_iter(
            live.into_iter().map(|(key, _)| key).chain(deleted.map(|(_, stored)| stored.of.clone())),
        );
        let mut scopes = BTreeMap::<_, Vec<_>>::new();
        for key in keys {
            if let Some(staging) = self.view.staging_of(&key, policies) {
                scopes
                    .entry((staging.policy.clone(), CachedRelease::namespace_of(&key).to_owned()))
                    .or_default()
                    .push((key, staging));
            }
        }
        scopes
    }

    /// Deletes the stable versions and Releases of what is no longer staged. Returns whether there were none.
    async fn collect_garbage(&self, scopes: &BTreeMap<Scope, Vec<(Key, Staging)>>) -> bool {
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

    async fn delete(&self, key: &Key, StoredAs { uid, version }: &StoredAs) -> Result<(), Error> {
        self.view.hub_client.call(key, Verb::Delete { uid, version: Some(*version) }).await.map(drop)
    }

    fn policy<'a>(&self, (id, namespace): &Scope, policies: &'a PolicySnapshot) -> Option<&'a Arc<Policy>> {
        let is_it = |policy: &&Arc<Policy>| {
            policy.id == *id
                && policy.key().is_some_and(|key| key.namespace.is_empty() || *key.namespace == **namespace)
        };
        policies.rules.policies().find(is_it)
    }

    async fn announce(&self, scope: &Scope, policies: &PolicySnapshot, event: Event) {
        if let Some(stored) = self.policy(scope, policies).and_then(|policy| policy.stored.as_ref()) {
            self.recorder.report(&stored.key, &stored.uid, &event).await;
        }
    }

    /// Makes one scope's next write. Returns whether it has nothing to do until the hub changes.
    async fn step(
        &self,
        scope: &Scope,
        objects: &[(Key, Staging)],
        policies: &PolicySnapshot,
        memory: &mut Memory,
    ) -> Result<bool, (Key, Error)> {
        let (hub, policy) = (&*self.view.hub, self.policy(scope, policies));
        let stored = hub.release(&scope.0, &scope.1);
        let rollout = policy.and_then(|policy| policy.spec.rollout.clone());
        let Some(rollout) = rollout.or_else(|| Some(stored.as_ref()?.spec.rollout.clone())) else {
            return Ok(true);
        };
        let Some(stored) = stored else {
            let report = ReleaseStatus {
                namespace: scope.1.clone(),
                phase: ReleasePhase::Pending,
                ..ReleaseStatus::default()
            };
            let salt = format!("{:032x}", fastrand::u128(..));
            let spec =
                ReleaseSpec { policy: scope.0.clone(), rollout, salt, report, ..ReleaseSpec::default() };
            return self.record(scope, None, spec, policies).await.map(|()| false);
        };
        // An object that has passed from another policy unchanged must name this one, for its deletion to be staged.
        let has_passed = |(_, own): &&(Key, Staging)| {
            !own.is_changed() && own.stable.as_ref().is_some_and(|stable| stable.spec.policy != scope.0)
        };
        let passed = Vec::from_iter(objects.iter().filter(has_passed).map(|(key, _)| (key.clone(), true)));
        let is_complete =
            stored.spec.report.phase == ReleasePhase::Complete && stored.spec.rollout == rollout;
        if is_complete && passed.is_empty() && objects.iter().all(|(_, staging)| !staging.is_changed()) {
            return Ok(true);
        }
        let Some(seen) = self.observe_release(objects, rollout, policy, policies) else { return Ok(false) };
        if stored.spec.undone && stored.spec.report.phase != ReleasePhase::RolledBack {
            self.replace_stuck_pods(&stored.spec, objects);
        }
        match if passed.is_empty() { release::next(&stored.spec, &seen, memory) } else { Step::Store(passed) }
        {
            Step::Wait => {}
            Step::Record(spec) => self.record(scope, Some(&stored), *spec, policies).await?,
            Step::Store(writes) => {
                let writes = writes.into_iter().filter_map(|(key, is_kept)| {
                    Some((seen.objects.iter().find(|own| own.key == key)?, is_kept))
                });
                let writes = Vec::from_iter(writes.map(|(object, is_kept)| self.store(object, is_kept)));
                stream::iter(writes).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
            }
        }
        Ok(false)
    }

    /// `None` while an object changes under the pass, or a deletion has yet to be recorded.
    fn observe_release(
        &self,
        objects: &[(Key, Staging)],
        rollout: Rollout,
        policy: Option<&Arc<Policy>>,
        policies: &PolicySnapshot,
    ) -> Option<Observation> {
        let observe = |(key, _): &(Key, Staging)| {
            let activity = |member: &Arc<str>, key: &Key| Activity {
                cordons: self.cordons.of(member, key),
                ..self.member_queues.of(member).activity(key)
            };
            let snapshot = self.view.snapshot(key, self.view.hub.kind_of(key)?, activity);
            let is_unrecorded = snapshot
                .object
                .as_ref()
                .is_some_and(|object| object.deleted_at.is_some() && object.has_our_finalizer());
            Object::new(&snapshot, &federate_core::plan_as_recorded(&snapshot)).filter(|_| !is_unrecorded)
        };
        let waves = rollout.all_waves();
        let members =
            policies.members.iter().zip(policies.rules.cluster_infos.values()).map(|(member, info)| {
                let mut selecting = waves.iter().filter_map(|wave| {
                    match (&wave.clusters, info.labels_for(wave.clusters.as_ref())) {
                        (None, _) => Some(Some(wave)),
                        (Some(_), None) => Some(None),
                        (Some(selector), Some(labels)) => {
                            selector.matches(member.name(), labels).then_some(Some(wave))
                        }
                    }
                });
                Member {
                    name: member.name().to_string(),
                    wave: selecting.next().flatten().map(|wave| wave.name.clone()),
                    is_online: member.with_health(|health| health.ready) && !info.paused,
                }
            });
        let stored = policy.and_then(|policy| policy.stored.as_ref());
        Some(Observation {
            members: members.collect(),
            objects: objects.iter().map(observe).collect::<Option<_>>()?,
            promoted: stored.map(|stored| stored.promoted.clone()).unwrap_or_default(),
            aborted: stored.map(|stored| stored.aborted.clone()).unwrap_or_default(),
            now: self.view.clock.now(),
            rollout,
        })
    }

    async fn record(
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

    /// Stores the hub's version as the stable one, or with `is_kept` false deletes the stable one.
    async fn store(
        &self,
        Object { key: of, staging, .. }: &Object,
        is_kept: bool,
    ) -> Result<(), (Key, Error)> {
        let (hub, key) = (&*self.view.hub, Stable::key(of));
        let old = hub.stable(of);
        let manifest = hub.object(of).and_then(|object| object.manifest.clone()).filter(|manifest| {
            Some(Stable::version_of(manifest.digest, &staging.overrides, staging.restart.as_deref()))
                == staging.version
        });
        let result = match (manifest, &old) {
            (Some(manifest), _) if is_kept => {
                let object = Stable::render(
                    of,
                    &staging.policy,
                    manifest.content(),
                    &staging.overrides,
                    staging.restart.clone(),
                );
                self.write(hub.stables_for(of), &key, object, old.as_ref().map(|old| &old.stored_as)).await
            }
            (_, Some(old)) if !is_kept => self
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

    /// Nothing waits for these requests, since a member may hang.
    fn replace_stuck_pods(&self, release: &ReleaseSpec, objects: &[(Key, Staging)]) {
        let is_undone_set = |(key, staging): &&(Key, Staging)| {
            key.resource.is("apps", "StatefulSet") && staging.is_changed() && staging.stable.is_some()
        };
        for (key, _) in objects.iter().filter(is_undone_set) {
            for member in release.reached.iter().filter_map(|name| self.view.fleet.member(name)) {
                if let (Some(client), Some(copy)) =
                    (member.client_for(key), member.get(key).present().filter(|copy| !copy.is_rolled_out()))
                {
                    let (client, key, uid) =
                        (client.with_deadline(PERIOD * 4), key.clone(), copy.uid.clone());
                    tokio::spawn(async move { stateful_set::delete_stuck_pods(&client, &key, &uid).await });
                }
            }
        }
    }
}
