//! Takes out of a backup whatever would remove a copy unasked. Users may have changed their minds since it was
//! made, so nothing in it shows what they want now. No I/O.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use federate_api::{
    Cluster, ClusterSet, Key, Mode,
    keys::{APPROVED, CLUSTER_SET as SET_LABEL},
    resources::{CLUSTER, CLUSTER_PLACEMENT, CLUSTER_SET, PLACEMENT, RELEASE, TOMBSTONE},
};
use federate_core::{
    kinds,
    kinds::{Discovered, Ingress, Kind, Service},
    model::{HubObject, gateway, remove, remove_at, text},
    policy::{ClusterInfo, Policy, Rules, Subject, propose},
};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    inventory::{Inventory, Item},
    portable::edit_record,
};

/// Makes a backup fit to be restored, and returns how many of its removals are now held.
pub fn sanitize(inventory: &mut Inventory, now: Timestamp) -> usize {
    let uids: HashSet<_> = inventory.items.iter().map(|item| item.uid().to_owned()).collect();
    let mut held = 0;
    for item in &mut inventory.items {
        remove_at(&mut item.object, "/metadata/annotations", &[APPROVED]);
        sanitize_record(item);
        if item.key.resource == RELEASE {
            keep_new_copies(&mut item.object);
        }
        if item.key.resource == TOMBSTONE {
            held += usize::from(hold_tombstone(&mut item.object, &uids));
        }
    }
    held + hold_removals(inventory, now)
}

/// Marks a placement record as restored, so that the live copies override its split and its members in DNS, and clears
/// its pending removals.
fn sanitize_record(item: &mut Item) {
    let resource = item.key.resource;
    let affects_dns = [Service.resource(), Ingress.resource()].contains(&resource)
        || gateway::has_role(resource)
        || kinds::special(resource.group, resource.kind).is_some_and(|kind| kind.is_workload());
    edit_record(&mut item.object, |record| {
        record.restored = match record.mode {
            Mode::Divided => affects_dns || !record.split.is_empty(),
            Mode::Duplicated => affects_dns && record.members.is_some(),
            Mode::None => false,
        };
        record.restored |= record.volumes_in.is_some();
        record.handover = None;
        record.leaving.clear();
        record.inherited.clear();
        record.surplus.clear();
        record.full = None;
    });
}

/// Keeps a rollback from removing the objects that a release brought, since the release may have completed.
fn keep_new_copies(release: &mut Value) {
    let changes = release.pointer_mut("/spec/changes").and_then(Value::as_object_mut);
    changes.into_iter().flatten().for_each(|(_, change)| drop(remove(change, "newSince")));
}

/// Holds a Tombstone for approval, and returns whether it did. The Tombstone of a Helm hook that is in the backup is
/// not held, since it does nothing until someone deletes the restored hook.
fn hold_tombstone(tombstone: &mut Value, uids: &HashSet<String>) -> bool {
    let Some(spec) = tombstone.get_mut("spec") else { return false };
    if uids.contains(text(&spec["awaitsUID"])) {
        return false;
    }
    remove(spec, "awaitsUID");
    remove(spec, "staged");
    let members = spec.get_mut("members").and_then(Value::as_array_mut);
    for owed in members.into_iter().flatten().filter_map(Value::as_object_mut) {
        owed.insert("restored".into(), true.into());
        owed.remove("approved");
    }
    true
}

/// Holds the removals that the backup's policies ask for and its records had yet to follow, as during a pause.
fn hold_removals(inventory: &mut Inventory, now: Timestamp) -> usize {
    let rules = rules(&inventory.items);
    let read = |Item { key, object, .. }: &Item| {
        let kind = Discovered::built_in(key.resource, !key.namespace.is_empty()).rules()?;
        Some((key.clone(), HubObject::read(kind, key, object.clone(), &inventory.federation)?))
    };
    let objects: HashMap<Key, HubObject> = inventory.items.iter().filter_map(read).collect();
    let mut held = 0;
    for item in &mut inventory.items {
        let parent = item.key.parent().and_then(|namespace| objects.get(&namespace));
        let subject = objects.get(&item.key).and_then(|object| Subject::new(&item.key, object, parent));
        let removed = subject.map(|subject| propose(subject, &rules, &inventory.settings, now).removed);
        if let Some(removed) = removed.filter(|removed| !removed.is_empty()) {
            edit_record(&mut item.object, |record| record.held = removed);
            held += 1;
        }
    }
    held
}

/// The policies and the members as the restored hub will first see them.
fn rules(all: &[Item]) -> Rules {
    let of = |resource| all.iter().filter(move |item| item.key.resource == resource);
    let cluster_info = |item: &Item| {
        let cluster: Cluster = serde_json::from_value(item.object.clone()).ok()?;
        Some((item.key.name.to_string(), ClusterInfo::of(&cluster)))
    };
    let mut cluster_infos: BTreeMap<_, _> = of(CLUSTER).filter_map(cluster_info).collect();
    for item in of(CLUSTER_SET) {
        let set = serde_json::from_value::<ClusterSet>(item.object.clone()).ok();
        for member in set.iter().filter_map(ClusterSet::members).flatten() {
            if let Some(labels) =
                cluster_infos.get_mut(member).and_then(|cluster_info| cluster_info.labels.as_mut())
            {
                labels.insert(SET_LABEL.into(), item.key.name.to_string());
            }
        }
    }
    let policy =
        |item: &Item| Some((item.key.clone(), Arc::new(Policy::read(&item.key, item.object.clone())?)));
    let policies = of(PLACEMENT).chain(of(CLUSTER_PLACEMENT)).filter_map(policy);
    Rules::new(
        policies,
        cluster_infos.into_iter().map(|(name, cluster_info)| (name, Arc::new(cluster_info))).collect(),
    )
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use federate_api::{Record, keys};
    use serde_json::json;

    use super::*;
    use crate::hub_move::backup;

    /// The backup that the first release wrote.
    fn backup() -> Inventory {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/compatibility/1/backup");
        backup::read(&directory).unwrap().inventory
    }

    fn first<'a>(inventory: &'a mut Inventory, kind: &str) -> &'a mut Value {
        &mut inventory.items.iter_mut().find(|item| item.key.resource.kind == kind).unwrap().object
    }

    #[test]
    fn a_tombstone_is_held_unless_it_awaits_a_hook_that_is_restored() {
        let hook = first(&mut backup(), "ConfigMap")["metadata"]["uid"].clone();
        for (awaited, is_held) in [(Value::Null, true), ("gone".into(), true), (hook, false)] {
            let mut inventory = backup();
            let spec = &mut first(&mut inventory, "Tombstone")["spec"];
            (spec["awaitsUID"], spec["members"][0]["approved"]) = (awaited, is_held.into());
            assert_eq!(sanitize(&mut inventory, Timestamp::now()), usize::from(is_held));
            let Value::Object(spec) = &first(&mut inventory, "Tombstone")["spec"] else { panic!("no spec") };
            assert_eq!(spec.contains_key("awaitsUID"), !is_held);
            let owed = &spec["members"][0];
            assert_eq!((owed["restored"] == true, owed["approved"] == true), (is_held, false));
        }
    }

    #[test]
    fn a_removal_that_was_yet_to_begin_is_held_though_it_was_approved() {
        let mut inventory = backup();
        let mut narrowed = first(&mut inventory, "Placement").clone();
        narrowed["metadata"]["name"] = "narrowed".into();
        narrowed["spec"] =
            json!({"priority": 99, "resources": [{"name": "probe"}], "clusters": {"names": ["member-1"]}});
        let record = r#"{"v":1,"mode":"duplicated","policy":"Placement/narrowed"}"#;
        let annotations = json!({keys::PLACEMENT: record, APPROVED: "member-2"});
        let probe = json!({"metadata": {"uid": "probe", "resourceVersion": "1", "annotations": annotations}});
        let key = kinds::ConfigMap.resource().key("shop", "probe");
        for (key, object) in [(PLACEMENT.key("shop", "narrowed"), narrowed), (key, probe)] {
            inventory.items.push(Item { key, object, has_status_subresource: false, deletion: None });
        }
        assert_eq!(sanitize(&mut inventory, Timestamp::now()), 2, "this, and the Tombstone");
        let annotations = &inventory.items.last().unwrap().object["metadata"]["annotations"];
        let record: Record = text(&annotations[keys::PLACEMENT]).parse().unwrap();
        assert_eq!((record.held, &annotations[APPROVED]), (["member-2".into()].into(), &Value::Null));
    }
}
