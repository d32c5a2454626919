//! The objects that make up a namespace's applications.

use std::sync::Arc;

use federate_api::{Key, Record};

use super::{
    objects::{Keyed, Objects, claim_group, live_referrers, targets},
    reference::{Relation, Target},
};
use crate::{
    application::Surroundings,
    model::{HubObject, KUBE_SYSTEM},
};

/// Whether anything could tie the workloads of a namespace to each other: a Service, data or an add-on. If not, no
/// workload reads another, however many there are.
pub fn has_applications(hub: &impl Objects, namespace: &Arc<str>) -> bool {
    **namespace == *KUBE_SYSTEM || !hub.referrers(&[Target::ApplicationsIn(namespace.clone())]).is_empty()
}

/// The live objects of a namespace that make pods.
pub fn pod_makers(hub: &impl Objects, namespace: &Arc<str>) -> Vec<Keyed> {
    let mut all = hub.resolve(&Target::PodsIn(namespace.clone()));
    all.retain(|(_, object)| object.manifest.is_some() && object.deleted_at.is_none());
    all
}

/// A workload's autoscaler on the hub.
pub fn autoscaler_of(hub: &impl Objects, workload: &Key) -> Option<Arc<HubObject>> {
    let autoscalers = live_referrers(hub, Relation::ScaleTarget, &Target::object(workload));
    autoscalers.into_iter().next().map(|(_, autoscaler)| autoscaler)
}

/// The Services, backends and cluster-wide bindings of a namespace.
pub fn surroundings(hub: &impl Objects, namespace: &Arc<str>) -> Surroundings {
    let mut found = Surroundings::default();
    let with = |key: &Key, other: &Key| (other.namespace == *namespace).then(|| (other.clone(), key.clone()));
    for (key, object) in
        live_referrers(hub, Relation::Application, &Target::ApplicationsIn(namespace.clone()))
    {
        found.backends.extend(object.backends().iter().filter_map(|backend| with(&key, &backend.service)));
        found.bound_accounts.extend(object.bound_accounts().iter().filter_map(|account| with(&key, account)));
        found.services.extend((!object.selector().is_empty()).then(|| (key, object.selector().clone())));
    }
    found.services.sort();
    found.backends.sort();
    found.bound_accounts.sort();
    found
}

/// Whether two records of a workload are the same to the rest of its application, which reads where the workload runs,
/// but neither its shares nor the progress of its rollout.
pub(super) fn reads_alike(a: &Record, b: &Record) -> bool {
    (a.mode, a.restored, &a.policy, &a.members, &a.hosts, &a.volumes_in, &a.application, &a.full)
        == (b.mode, b.restored, &b.policy, &b.members, &b.hosts, &b.volumes_in, &b.application, &b.full)
        && a.allowed == b.allowed
        && a.split.keys().eq(b.split.keys())
        && a.surplus.keys().eq(b.surplus.keys())
}

/// The objects that read the applications that an object is part of or shapes: their workloads, and those workloads'
/// claims.
pub(super) fn readers(hub: &impl Objects, key: &Key, object: &HubObject) -> Vec<Key> {
    let shaped = targets(key, object, Relation::Application).filter_map(|target| match target {
        Target::ApplicationsIn(namespace) => Some(namespace),
        _ => None,
    });
    let is_part = object.pods().is_some() || object.autoscaler().is_some();
    let own = (is_part && has_applications(hub, &key.namespace)).then(|| key.namespace.clone());
    let mut namespaces: Vec<_> = shaped.chain(own).collect();
    namespaces.dedup();
    let workloads = namespaces.iter().flat_map(|namespace| pod_makers(hub, namespace));
    let with_claims = |(key, workload): Keyed| {
        claim_group(hub, &key, &workload).into_iter().map(|(sharer, _)| sharer).chain([key])
    };
    workloads.filter(|(_, workload)| !workload.has_ended_in_place()).flat_map(with_claims).collect()
}
