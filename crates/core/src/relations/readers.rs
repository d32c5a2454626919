//! Follows references backwards: whose snapshots a change may alter.

use std::collections::BTreeSet;

use federate_api::{Key, Mode, Record};

use super::{
    application,
    dependencies::{dependencies, dependents, grants},
    objects::{Keyed, Objects, claim_group, targets},
    reference::{Relation, Target},
};
use crate::{
    kinds::{Claim, DisruptionBudget, Kind},
    model::{CachedTombstone, HubObject},
    quota::{LIMIT_RANGE, QUOTA},
};

/// The objects that refer to a changed object or are read together with it, each with the relation. A key may repeat.
/// `hub` must already show the change. See also [`readers_of_namespace`].
pub fn readers_of_object(
    hub: &impl Objects,
    key: &Key,
    old: Option<&HubObject>,
    new: Option<&HubObject>,
) -> Vec<(Key, Relation)> {
    let is_visible = old.zip(new).is_none_or(|(old, new)| !look_alike(old, new, PartialEq::eq));
    // Each object of a claim group works out the others' decisions, and a held removal depends on the manifest.
    let digest = |object: Option<&HubObject>| Some(object?.manifest.as_ref()?.digest);
    let mut readers = Vec::new();
    if is_visible || digest(old) != digest(new) {
        let group = old.into_iter().chain(new).flat_map(|object| claim_readers(hub, key, object));
        readers.extend(group.map(|key| (key, Relation::Claim)));
    }
    if [QUOTA, LIMIT_RANGE].contains(&key.resource) && digest(old) != digest(new) {
        let contents = hub.resolve(&Target::AllIn(key.namespace.clone())).into_iter();
        let limited =
            contents.filter(|(_, object)| object.needs().is_some() || object.autoscaler().is_some());
        readers.extend(limited.map(|(key, _)| (key, Relation::Quota)));
    }
    let Some(object) = new.or(old).filter(|_| is_visible) else { return readers };

    let mut including = Target::including(key, object);
    if key.is_namespace() {
        // A CRD reads its instances as limited by their Namespaces.
        let contents = hub.resolve(&Target::AllIn(key.name.clone()));
        let kinds: BTreeSet<_> = contents.iter().map(|(key, _)| key.resource).collect();
        including.extend(kinds.into_iter().filter_map(Target::instances_of));
    }
    // Which of the objects that name or select others are concerned is found below.
    let is_direct = |relation| !matches!(relation, Relation::Uses | Relation::Selects);
    readers.extend(hub.referrers(&including).into_iter().filter(|(_, relation)| is_direct(*relation)));
    let versions = || old.into_iter().chain(new);
    if old.zip(new).is_none_or(|(old, new)| !look_alike(old, new, application::reads_alike)) {
        let applications = versions().flat_map(|object| application::readers(hub, key, object));
        readers.extend(applications.map(|key| (key, Relation::Application)));
    }
    let linked = versions().flat_map(|object| linked_readers(hub, key, object));
    readers.extend(linked.map(|key| (key, Relation::Uses)));

    let scaled = old.into_iter().chain(new).flat_map(|object| targets(key, object, Relation::ScaleTarget));
    readers
        .extend(scaled.flat_map(|target| hub.resolve(&target)).map(|(key, _)| (key, Relation::ScaleTarget)));
    readers
}

/// The objects that read this namespace's Namespace, its copies and its Placements: the objects in it, and those that
/// are deleted and have a Tombstone. They read all of the Namespace, so every change concerns them.
pub fn readers_of_namespace(hub: &impl Objects, namespace: &Key) -> Vec<Key> {
    let contents = hub.resolve(&Target::AllIn(namespace.name.clone())).into_iter().map(|(key, _)| key);
    contents.chain(hub.tombstones_in(&namespace.name).iter().map(|tombstone| tombstone.of.clone())).collect()
}

/// The deleted object, and its Namespace, whose copy is deleted from a member only after the Tombstones of its contents.
pub fn readers_of_tombstone(tombstone: &CachedTombstone) -> impl Iterator<Item = Key> {
    [tombstone.of.clone()].into_iter().chain(tombstone.of.parent())
}

/// The other objects that read this object's copies: its dependents, and the group of a claim, which reads where the claim
/// is bound.
pub fn readers_of_copy_status(hub: &impl Objects, key: &Key) -> Vec<Key> {
    let Some(object) = hub.get(key).filter(|object| object.account().is_none()) else { return Vec::new() };
    let mut readers: Vec<_> = dependents(hub, key, &object).into_iter().map(|(key, _)| key).collect();
    if key.resource == Claim.resource() {
        readers.extend(claim_readers(hub, key, &object));
    }
    readers
}

/// The objects that depend on this one, and those whose placement may follow from it.
fn linked_readers(hub: &impl Objects, key: &Key, object: &HubObject) -> Vec<Key> {
    // A dependency that a policy or a default places reads its dependents only while it leaves a member.
    let may_follow = |(_, dependency): &Keyed| {
        dependency
            .record()
            .is_none_or(|old| old.mode == Mode::None || old.follows.is_some() || !old.leaving.is_empty())
    };
    if object.account().is_some() {
        return dependencies(hub, key, object).into_iter().filter(may_follow).map(|(key, _)| key).collect();
    }
    let dependents = dependents(hub, key, object).into_iter().map(|(key, _)| key);
    dependents.chain(object.uses().iter().cloned()).chain(grants(hub, key)).collect()
}

/// The PodDisruptionBudgets that read the replica counts of this workload's copies.
pub fn readers_of_copy_replicas(hub: &impl Objects, key: &Key) -> Vec<Key> {
    let Some(workload) = hub.get(key).filter(|object| object.workload.is_some()) else { return Vec::new() };
    let selects =
        |budget: &HubObject| budget.disruption_spec().is_some_and(|it| it.selects(workload.pod_labels()));
    let referrers =
        hub.referrers(&[Target::WorkloadsIn(key.namespace.clone())]).into_iter().map(|(key, _)| key);
    let budgets = referrers.filter(|key| key.resource == DisruptionBudget.resource());
    budgets.filter(|key| hub.get(key).is_some_and(|budget| selects(&budget))).collect()
}

fn claim_readers(hub: &impl Objects, key: &Key, object: &HubObject) -> impl Iterator<Item = Key> {
    let group = claim_group(hub, key, object).into_iter();
    group.filter(|(_, sharer)| !sharer.has_ended_in_place()).map(|(key, _)| key)
}

/// Whether two versions of an object are equal but for the fields that only the object's own plan reads. Those change
/// with every edit and every status write, which must not cause a whole namespace to be planned again.
fn look_alike(old: &HubObject, new: &HubObject, are_records_alike: fn(&Record, &Record) -> bool) -> bool {
    macro_rules! equal {
        ($($field:ident),*) => {{
            // Naming every field makes the compiler ask whether other objects read a new one.
            let HubObject {
                $($field,)* record, manifest, workload, version: _, generation: _, problem: _, status_json: _,
                status_from: _, revision: _,
            } = old;
            $(*$field == new.$field &&)* manifest.is_some() == new.manifest.is_some()
                && match (record, &new.record) {
                    (Some(Ok(old)), Some(Ok(new))) => are_records_alike(old, new),
                    (old, new) => old == new,
                }
                && workload.as_ref().map(|workload| (&workload.pod_labels, workload.is_stateful))
                    == new.workload.as_ref().map(|workload| (&workload.pod_labels, workload.is_stateful))
        }};
    }
    std::ptr::eq(old, new)
        || equal! {
            replicas, uid, created, deleted_at, finalizers, deletion_marks, is_hook, hub_only, is_released,
            is_paused, is_pause_acknowledged, adopts, distribution, propagation_rule, labels, annotated, approved,
            mounts, pod_needs, exposure, namespace, links, why_kept
        }
}
