//! `federate plan`: what applying manifests would do. The manifests are put into the caches, and the controller's planning
//! is run until the placement records stop changing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use federate_api::{Key, Record};
use federate_core::{
    model::{HubObject, text},
    plan,
    plan::{Action, Activity, Dependencies, Gate, HubWrite, Plan, Snapshot},
};
use federate_state::view::View;

use super::{
    Inspector,
    describe::{Preview, describe_scheduling},
    dry_run::Document,
};
use crate::CommandError;

/// The most rounds of planning. Six are enough: for a Namespace, its workloads, their dependencies, what they back, the
/// Namespace again if policies place its contents, and the Services. The rest is margin.
const MAX_ROUNDS: usize = 10;

impl Inspector {
    /// Previews these documents, and every other object that they affect. Nothing is stored. The inspector is
    /// consumed, because its caches no longer show the hub as it is.
    pub async fn preview(
        self,
        documents: &[Document],
        default_namespace: &str,
    ) -> Result<Vec<Preview>, CommandError> {
        let known = self.resources();
        let keys = documents
            .iter()
            .map(|document| document.key(&known, default_namespace))
            .collect::<Result<Vec<_>, _>>()?;
        let before: BTreeMap<_, _> = self
            .keys()
            .into_iter()
            .map(|key| (key.clone(), (self.version(&key), self.plan_summary(&key))))
            .collect();
        let already_held: Vec<_> = self
            .view
            .removal_guard(&self.view.policy_snapshot())
            .held()
            .map(|(key, _)| key.clone())
            .collect();
        let defines_kinds =
            documents.iter().any(|document| document.object["kind"] == "CustomResourceDefinition");
        for (key, document) in keys.iter().zip(documents) {
            if key.is_none() && !defines_kinds {
                self.check_kind(document).await?;
            }
            if let Some(key) = key {
                self.apply_to_caches(key, document, |namespace| keys.contains(&Some(namespace.clone())))
                    .await?;
            }
        }
        self.await_members().await;
        let mut reasons = BTreeMap::new();
        let held = self.settle(&already_held, &mut reasons);
        let is_defined_here = |document: &Document| {
            let defines = |crd: &Document| crd.object["spec"]["names"]["kind"] == document.object["kind"];
            documents.iter().any(defines)
        };

        let mut previews = Vec::new();
        for (key, document) in keys.iter().zip(documents) {
            previews.push(match key {
                Some(key) => self.describe(key, reasons.remove(key)).await,
                None => Preview {
                    object: format!(
                        "{} {}",
                        text(&document.object["kind"]),
                        text(&document.object["metadata"]["name"])
                    ),
                    notes: vec![match is_defined_here(document) {
                        true => "It can be previewed once the hub has its CRD.".into(),
                        false => "It stays on the hub, because its kind is never propagated.".into(),
                    }],
                    ..Preview::default()
                },
            });
        }
        for key in self.keys() {
            // An object that someone else has changed meanwhile is left out.
            let is_affected = before.get(&key).is_some_and(|(version, plan_summary)| {
                *version == self.version(&key) && *plan_summary != self.plan_summary(&key)
            });
            if is_affected && !keys.contains(&Some(key.clone())) {
                previews.push(self.describe(&key, reasons.remove(&key)).await);
            }
        }
        for preview in previews.iter_mut().filter(|preview| held.contains(&preview.object)) {
            preview
                .warnings
                .push("This removal, and what follows from it, waits for `federate approve`.".into());
        }
        let applications = self.describe_applications(&previews);
        Ok(applications.into_iter().chain(previews).collect())
    }

    /// Explains each application that has a workload among `previews`.
    fn describe_applications(&self, previews: &[Preview]) -> Vec<Preview> {
        let shown = BTreeSet::from_iter(previews.iter().map(|preview| preview.object.as_str()));
        let all = self.view.all_applications();
        let applications = all.iter().flat_map(|of_namespace| of_namespace.iter());
        applications
            .filter(|own| own.workloads.iter().any(|workload| shown.contains(&*workload.key.to_string())))
            .map(|application| Preview {
                object: format!("Application {}", application.name()),
                notes: vec![application.explain()],
                ..Preview::default()
            })
            .collect()
    }

    /// Every hub object, Namespaces first.
    fn keys(&self) -> Vec<Key> {
        self.view.hub.objects().into_iter().map(|(key, _)| key).collect()
    }

    /// Plans an object as if the steps that only prepare for its copies were done: Tombstones, revisions, namespaces
    /// and dependencies.
    pub(super) fn plan(&self, key: &Key) -> Option<(Snapshot, Plan)> {
        let mut snapshot =
            self.view.snapshot_with_room(key, self.view.hub.cache_of(key.resource)?.kind, |_, _| {
                Activity::default()
            });
        snapshot.tombstone = None;
        // The preview is of the release's end.
        snapshot.staging.iter_mut().for_each(|staging| staging.complete());
        snapshot.revisions.clear();
        // A hook's Tombstone would have to be stored first.
        snapshot.object = snapshot.object.map(|object| match object.is_hook {
            true => Arc::new(HubObject { is_hook: false, ..HubObject::clone(&object) }),
            false => object,
        });
        for member in snapshot.members.iter_mut().filter(|member| !member.lacks_api) {
            (member.namespace, member.dependencies) = (Gate::Open, Dependencies::default());
        }
        let plan = federate_core::plan(&snapshot);
        Some((snapshot, plan))
    }

    fn version(&self, key: &Key) -> Option<u64> {
        self.view.hub.object(key).map(|object| object.version)
    }

    /// The parts of an object's plan whose change makes the object worth showing.
    fn plan_summary(&self, key: &Key) -> Option<(Option<Record>, Vec<Action>, Vec<plan::Event>)> {
        let (snapshot, plan) = self.plan(key)?;
        let applies = plan.actions.into_iter().filter(|action| matches!(action, Action::Apply { .. }));
        Some((snapshot.object?.record().cloned(), applies.collect(), plan.events))
    }

    /// Stores planned records in the caches until none changes. A removal that the documents cause and that the removal
    /// guard would hold is treated as approved, to show its effect. Returns the objects that have such a removal.
    /// `reasons` gets the explanation of each choice by capacity, as of the moment that it is made.
    fn settle(&self, already_held: &[Key], reasons: &mut BTreeMap<Key, Vec<String>>) -> BTreeSet<String> {
        let mut held = BTreeSet::new();
        for _ in 0..MAX_ROUNDS {
            let removal_guard = self.view.removal_guard(&self.view.policy_snapshot());
            for (key, pending) in
                removal_guard.held().filter(|(key, pending)| !pending.is_lost && !already_held.contains(key))
            {
                if let (Some(cache), Some(object)) =
                    (self.view.hub.cache_of(key.resource), self.view.hub.object(key))
                {
                    cache.pin(
                        key,
                        Some(Arc::new(HubObject {
                            approved: Some(pending.removed.clone()),
                            ..HubObject::clone(&object)
                        })),
                    );
                    held.insert(key.to_string());
                }
            }
            let updated = self.keys().into_iter().filter_map(|key| {
                let (snapshot, plan) = self.plan(&key)?;
                if let Some(HubWrite::StoreRecord { record, .. }) = &plan.first
                    && snapshot.goes_by_capacity()
                    && View::is_contended(&snapshot, &plan)
                {
                    reasons.insert(key.clone(), describe_scheduling(&snapshot, record));
                }
                let mut object = HubObject::clone(&*snapshot.object?);
                match plan.first? {
                    HubWrite::StoreRecord { finalizers, record } => {
                        (object.finalizers, object.record, object.approved) =
                            (finalizers, Some(Ok(*record)), None);
                    }
                    HubWrite::Handshake(global) => object.set_handshake(global),
                    HubWrite::Finalize { .. } | HubWrite::Tombstone(_) | HubWrite::Acknowledge(_) => {
                        return None;
                    }
                }
                self.view.hub.cache_of(key.resource)?.pin(&key, Some(Arc::new(object)));
                Some(key)
            });
            if updated.count() == 0 {
                break;
            }
        }
        held
    }
}
