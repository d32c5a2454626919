//! Gathers what a namespace's ResourceQuotas are counted from.

use federate_api::{Amounts, Key, Mode, Resource};
use federate_core::{
    model::HubObject,
    policy::Decision,
    quota::{self, Allowance, Consumer, LIMIT_RANGE, QUOTA},
    relations::{self, Keyed},
};
use serde_json::Value;

use super::{PolicySnapshot, View};

fn spec_of(object: &HubObject) -> Option<Value> {
    Some(object.manifest.as_ref()?.content().get_mut("spec")?.take())
}

/// Whether a divided object asks for more pods than its record has, or is a Job that will when it is resumed.
fn asks_for_more(object: &HubObject, autoscaler: Option<&HubObject>) -> bool {
    let old = object.record().filter(|old| old.mode == Mode::Divided);
    let sum = |counts: &mut dyn Iterator<Item = u32>| counts.fold(0, u32::saturating_add);
    match (object.run_once(), object.replicas) {
        (Some(run), _) => run.job_size.filter(|_| !run.has_ended).is_some_and(|size| {
            size.is_suspended
                || old.filter(|old| old.runs_of.as_ref() == Some(&object.uid)).is_none_or(|old| {
                    sum(&mut old.runs.values().filter_map(|run| run.parallelism)) < size.parallelism
                })
        }),
        (None, Some(replicas)) if object.distribution.has_divisible_replicas() => {
            let least = autoscaler.and_then(HubObject::autoscaler).map_or(0, |bounds| bounds.min);
            old.is_none_or(|old| sum(&mut old.split.values().copied()) < replicas.max(least))
        }
        _ => false,
    }
}

impl View {
    /// The live objects of one kind in a namespace that are propagated, or are about to be.
    fn limits(&self, resource: &Resource, namespace: &str) -> Vec<Keyed> {
        let mut all = self.hub.cache_of(resource).map(|cache| cache.within(namespace)).unwrap_or_default();
        all.retain(|(_, object)| object.manifest.is_some() && object.deleted_at.is_none());
        all
    }

    fn consumers(&self, namespace: &str, policies: &PolicySnapshot) -> Vec<Consumer> {
        let ranges = Vec::from_iter(
            self.limits(LIMIT_RANGE, namespace).iter().filter_map(|(_, range)| spec_of(range)),
        );
        let objects = self.hub.within(namespace, |kind| kind.capabilities().pod_spec.is_some());
        let consumers = objects.iter().filter_map(|(key, object)| {
            let copies =
                Vec::from_iter(policies.members.iter().map(|member| member.get(key).present().cloned()));
            let copies = policies
                .members
                .iter()
                .zip(&copies)
                .map(|(member, copy)| (&**member.name(), copy.as_deref()));
            Consumer::new((key, object), self.hub.kind_of(key)?, copies, &ranges)
        });
        consumers.collect()
    }

    /// See [`Snapshot::allowance`](federate_core::plan::Snapshot::allowance). A quota that a ClusterPlacement overrides is
    /// each member's own.
    pub(super) fn allowance(
        &self,
        (key, object): (&Key, &HubObject),
        decision: Option<&Decision>,
        policies: &PolicySnapshot,
    ) -> Option<Allowance> {
        if object.needs().is_none() && object.autoscaler().is_none() {
            return None;
        }
        let mut quotas = self.limits(QUOTA, &key.namespace);
        quotas.retain(|(_, quota)| quota.record().is_none_or(|record| record.overridden.is_empty()));
        quotas.first()?;
        let workload = match object.autoscaler() {
            Some(bounds) => {
                let scalable =
                    self.hub.within(&key.namespace, |kind| kind.resource().is(&bounds.group, &bounds.kind));
                scalable.into_iter().map(|(key, _)| key).find(|key| bounds.scales(key))?
            }
            None if matches!(
                decision,
                Some(Decision::Follow { mode: Mode::Duplicated | Mode::None, .. })
            ) =>
            {
                return None;
            }
            None if asks_for_more(object, relations::autoscaler_of(&*self.hub, key).as_deref()) => {
                key.clone()
            }
            None => return None,
        };
        let consumers = self.consumers(&key.namespace, policies);
        let allowances = quotas.iter().filter_map(|(key, quota)| {
            let copies = Vec::from_iter(
                policies.members.iter().filter_map(|member| member.get(key).present().cloned()),
            );
            quota::allowance(
                (&key.name, &spec_of(quota)?),
                copies.iter().map(|copy| &**copy),
                &consumers,
                &workload,
            )
        });
        let allowance = allowances.min_by_key(|allowance| allowance.pods)?;
        if object.autoscaler().is_none() {
            return Some(allowance);
        }
        let mut autoscalers = self.hub.within(&key.namespace, |_| true);
        autoscalers.retain(|(_, other)| other.autoscaler().is_some() && other.manifest.is_some());
        let index = autoscalers.iter().take_while(|(other, _)| other != key).count();
        Some(allowance.shared(index as u32, autoscalers.len() as u32))
    }

    /// See [`Snapshot::repeated_use`](federate_core::plan::Snapshot::repeated_use).
    pub(super) fn repeated_use(&self, key: &Key, object: &HubObject, policies: &PolicySnapshot) -> Amounts {
        let spec = Some(object).filter(|_| key.resource == QUOTA).and_then(spec_of);
        spec.map(|spec| quota::repeated_use(&spec, &self.consumers(&key.namespace, policies)))
            .unwrap_or_default()
    }
}
