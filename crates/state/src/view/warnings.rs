//! What to tell the author of a write, before the controller has acted on it.

use federate_api::{Key, resources::CLUSTER};
use federate_core::{
    plan::{Activity, name_some, warning_for_author},
    relations,
};

use super::View;

impl View {
    /// Sentences on why an object that was written at `version` stays on the hub, is held, or scatters an application.
    /// `None` while the caches do not yet show enough.
    pub fn warnings(&self, key: &Key, version: u64) -> Option<Vec<String>> {
        let hub = &*self.hub;
        let is_behind = |reached: Option<u64>| reached.is_some_and(|reached| reached < version);
        if hub.pause_state().is_paused() {
            return Some(vec![
                "the federation is paused, so no member gets this until `federate resume`".into(),
            ]);
        }
        let Some(cache) = hub.kind_cache(key.resource.group, key.resource.kind) else {
            let is_cluster = key.resource == CLUSTER;
            let reached = if is_cluster {
                hub.clusters.resource_version()
            } else {
                hub.policies_like(key).resource_version()
            };
            return (!is_behind(reached)).then(|| self.warnings_for_policy(key));
        };
        if is_behind(cache.resource_version()) {
            return None;
        }
        let Some(object) = hub.object(key).filter(|object| object.deleted_at.is_none()) else {
            return Some(Vec::new());
        };
        if hub.is_paused(key) {
            return Some(vec![format!("{key} is paused, so no member gets this change")]);
        }
        let snapshot = self.snapshot(key, cache.kind, |_, _| Activity::default());
        let own = warning_for_author(&snapshot);
        // Nothing is decided until the controller has recorded the Namespace.
        let is_namespace_new = snapshot.namespace.as_ref().is_none_or(|own| own.deleted_at.is_none());
        if own.is_none() && snapshot.decision.is_none() && object.manifest.is_some() && is_namespace_new {
            return None;
        }
        let mut warnings = Vec::from_iter(own.map(|warning| format!("{key}: {warning}")));
        if key.is_namespace() {
            warnings.extend(self.scattered(&key.name));
        } else if object.pods().is_some() || object.exposure.is_some() || object.autoscaler().is_some() {
            warnings.extend(self.scattered(&key.namespace));
        }
        Some(warnings)
    }

    fn warnings_for_policy(&self, key: &Key) -> Vec<String> {
        let policies = self.policy_snapshot();
        let policy = policies.rules.policies().find(|policy| policy.key() == Some(key));
        let guard = self.removal_guard(&policies);
        let is_its = |policy: &Option<Key>| key.resource == CLUSTER || policy.as_ref() == Some(key);
        let held = guard.held().filter(|(_, pending)| is_its(&pending.policy));
        let held = Vec::from_iter(held.map(|(key, pending)| pending.describe(key)));
        let held = (!held.is_empty())
            .then(|| format!("these changes wait for `federate approve`: {}", name_some(&held)));
        let unknown = policy.and_then(|policy| Some(policies.rules.check_names(policy)?.message));
        held.into_iter().chain(unknown).chain(self.scattered(&key.namespace)).collect()
    }

    /// One workload of the namespace that does not run where its application does.
    fn scattered(&self, namespace: &std::sync::Arc<str>) -> Option<String> {
        if !relations::has_applications(&*self.hub, namespace) {
            return None;
        }
        let (applications, now) = (self.applications(namespace, &self.policy_snapshot()), self.clock.now());
        applications.iter().find_map(|application| {
            application.workloads.iter().find_map(|workload| {
                let warning = application.assign(&workload.key, now)?.scattered?;
                Some(format!("the application is scattered. {}: {}", workload.key, warning.message))
            })
        })
    }
}
