//! Takes each staged release one step further, in periodic passes.
//!
//! A pass judges the members by the same plans that reconciles make, so it sees their refusals. It writes only to the hub,
//! and the reconciles that follow act on what it has stored.

mod garbage;
mod observe;
mod store;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use federate_api::{Key, ReleasePhase, ReleaseSpec, ReleaseStatus};
use federate_client::Error;
use federate_core::{
    model::CachedRelease,
    plan::{Event, Staging},
    policy::Policy,
    release::{self, Memory, Step},
};
use federate_state::{explain::explain_for, view::PolicySnapshot};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};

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
        let has_passed = |own: &Staging| {
            !own.is_changed() && own.stable.as_ref().is_some_and(|stable| stable.spec.policy != scope.0)
        };
        let is_complete =
            stored.spec.report.phase == ReleasePhase::Complete && stored.spec.rollout == rollout;
        if is_complete && objects.iter().all(|(_, staging)| !staging.is_changed() && !has_passed(staging)) {
            return Ok(true);
        }
        let Some(seen) = self.observe_release(objects, rollout, policy, policies) else { return Ok(false) };
        let passed = seen.objects.iter().filter(|object| has_passed(&object.staging));
        let passed = Vec::from_iter(passed.map(|object| (object.key.clone(), Some(object.clone()))));
        let is_at_rest = [ReleasePhase::RolledBack, ReleasePhase::Halted].contains(&stored.spec.report.phase);
        if (stored.spec.undone && stored.spec.report.phase != ReleasePhase::RolledBack)
            || (stored.spec.supersedes && !is_at_rest)
        {
            self.replace_stuck_pods(&stored.spec, objects);
        }
        match if passed.is_empty() { release::next(&stored.spec, &seen, memory) } else { Step::Store(passed) }
        {
            Step::Wait => {}
            Step::Record(spec) => self.record(scope, Some(&stored), *spec, policies).await?,
            Step::Store(writes) => {
                let writes =
                    Vec::from_iter(writes.into_iter().map(|(key, version)| self.store(key, version)));
                stream::iter(writes).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
            }
        }
        Ok(false)
    }

    /// Nothing waits for these requests, since a member may hang.
    fn replace_stuck_pods(&self, release: &ReleaseSpec, objects: &[(Key, Staging)]) {
        let is_changed_set =
            |(key, staging): &&(Key, Staging)| key.resource.is("apps", "StatefulSet") && staging.is_changed();
        for (key, _) in objects.iter().filter(is_changed_set) {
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
