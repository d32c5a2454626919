//! Finds an object's place in the releases of its policy.

use std::sync::Arc;

use federate_api::{Key, Mode, Resource};
use federate_core::{
    model::{CachedRelease, Digest, HubObject, Stable, linked},
    plan::{Staging, Undo},
    policy::{Decision, Policy, overrides},
    relations,
};
use serde_json::json;

use super::{PolicySnapshot, View};

fn is_config(key: &Key) -> bool {
    [linked::CONFIG_MAP, linked::SECRET].contains(&key.resource)
}

impl View {
    /// `None` unless the object's changes go through waves. `decision` is that of a live object.
    pub(super) fn staging(
        &self,
        key: &Key,
        object: Option<&HubObject>,
        decision: Option<&Decision>,
        policies: &PolicySnapshot,
    ) -> Option<Staging> {
        let Some(object) = object.filter(|object| object.deleted_at.is_none()) else {
            return self.staged_deletion(key, policies);
        };
        let mut staging = self.staged_content(key, object, decision?)?;
        if let (Some(release), Some(_)) = (&staging.release, object.revision()) {
            let configs = object.uses().iter().filter(|used| is_config(used));
            let changed = configs.filter_map(|used| self.changed_config(used, &staging.policy, policies));
            let changed = Vec::from_iter(changed);
            if !changed.is_empty() {
                staging.restart =
                    Some(format!("{:.16}", Digest::of(&json!([release.spec.salt, changed])).to_string()));
                staging.version = Some(Stable::version_of(
                    object.manifest.as_ref()?.digest,
                    &staging.overrides,
                    staging.restart.as_deref(),
                ));
            }
        }
        Some(staging)
    }

    /// [`Self::staging`] for an object that is looked up by its key.
    pub fn staging_of(&self, key: &Key, policies: &PolicySnapshot) -> Option<Staging> {
        let (object, namespace) = (self.hub.object(key), relations::namespace_of(&*self.hub, key));
        let subject = object.as_deref().and_then(|object| self.subject(key, object, namespace.as_deref()));
        let decision = subject.map(|subject| self.decide_by_policy(subject, policies));
        self.staging(key, object.as_deref(), decision.as_ref(), policies)
    }

    /// Whether a live object is meant for members, and cannot be placed until its Namespace is.
    pub fn is_undecided(&self, key: &Key) -> bool {
        let namespace = relations::namespace_of(&*self.hub, key);
        let is_kept = namespace.as_ref().is_some_and(|own| own.hub_only || own.deleted_at.is_some());
        self.hub.object(key).is_some_and(|object| {
            object.manifest.is_some()
                && object.deleted_at.is_none()
                && !is_kept
                && self.subject(key, &object, namespace.as_deref()).is_none()
        })
    }

    /// Whether a live object differs from its stable version.
    pub(super) fn is_in_release(&self, key: &Key, policies: &PolicySnapshot) -> bool {
        !self.hub.releases.is_empty()
            && self.staging_of(key, policies).is_some_and(|staging| staging.is_changed())
    }

    /// The staging of a live object, with no new restart.
    fn staged_content(&self, key: &Key, object: &HubObject, decision: &Decision) -> Option<Staging> {
        let namespace = CachedRelease::namespace_of(key);
        let policy = match decision {
            Decision::Follow { mode: Mode::None, .. } => return None,
            Decision::Keep { policy: None, .. } => {
                // The policy is lost or not yet approved, and the last one's Release holds its rollout.
                let recorded = object.record()?.policy.as_ref()?;
                self.hub.release(recorded, namespace).map(|_| recorded)?
            }
            _ => &decision.policy().filter(|policy| policy.spec.rollout.is_some())?.id,
        };
        // Helm waits for a hook before it applies the rest of a release.
        let manifest = object.manifest.as_ref().filter(|_| !object.is_hook)?;
        let stable = self.hub.stable(key).filter(|stable| stable.of == *key);
        let overrides = match decision.policy() {
            Some(policy) => overrides::selecting(policy, key, object),
            None => stable.as_ref().map(|stable| stable.overrides.clone()).unwrap_or_default(),
        };
        let restart = match &stable {
            Some(stable) => stable.spec.restart.clone(),
            None => object.record().and_then(|record| record.restarted_for.clone()),
        };
        let version = Stable::version_of(manifest.digest, &overrides, restart.as_deref());
        let is_relabelled = || {
            stable.as_ref().is_some_and(|stable| {
                stable.version == version || stable.differs_only_in_metadata(manifest.content(), &overrides)
            })
        };
        Some(Staging {
            version: Some(version),
            undo: Undo::of(self.hub.kind_of(key)?, key, Some(object), stable.is_some(), is_relabelled),
            restarts_users: is_config(key) && stable.is_some() && !is_relabelled(),
            release: self.hub.release(policy, namespace),
            policy: policy.clone(),
            overrides,
            restart,
            stable,
        })
    }

    /// The staging of an object that is being deleted or gone, for as long as its policy and its Namespace are there.
    fn staged_deletion(&self, key: &Key, policies: &PolicySnapshot) -> Option<Staging> {
        let stable = self.hub.stable(key).filter(|stable| stable.of == *key)?;
        let is_live =
            |namespace: Key| self.hub.object(&namespace).is_some_and(|own| own.deleted_at.is_none());
        let is_staging =
            |policy: &Arc<Policy>| policy.id == stable.spec.policy && policy.spec.rollout.is_some();
        let is_held = self.hub.object(key).is_some_and(|object| object.has_our_finalizer());
        let is_pending = is_held || self.hub.tombstone(key).is_some_and(|stored| stored.spec.staged);
        if !is_pending
            || *key.resource == Resource::NAMESPACE
            || !key.parent().is_none_or(is_live)
            || !policies.rules.within_reach_of(key).any(is_staging)
        {
            return None;
        }
        Some(Staging {
            policy: stable.spec.policy.clone(),
            version: None,
            overrides: Vec::new(),
            restart: None,
            release: self.hub.release(&stable.spec.policy, &key.namespace),
            undo: Undo::of(self.hub.kind_of(key)?, key, None, true, || false),
            restarts_users: is_config(key),
            stable: Some(stable),
        })
    }

    /// The name and new version of a ConfigMap or Secret that a release of this policy edits or deletes.
    fn changed_config(
        &self,
        key: &Key,
        policy: &str,
        policies: &PolicySnapshot,
    ) -> Option<(String, Option<String>)> {
        let staging = self.staging_of(key, policies).filter(|staging| staging.policy == policy);
        let version = staging.as_ref().and_then(|staging| staging.version).map(|version| version.to_string());
        // While a release is being stored, the stable version of the one may change before that of its users.
        let release = self.hub.release(policy, &key.namespace).filter(|release| release.spec.completing);
        let is_being_stored = release.is_some_and(|release| {
            let change = release.spec.changes.get(&federate_api::ReleaseSpec::entry_for(key));
            change.is_some_and(|change| change.restarts_users && change.version == version)
        });
        let is_edited = staging.is_some_and(|staging| staging.restarts_users);
        (is_edited || is_being_stored).then(|| (key.to_string(), version))
    }
}
