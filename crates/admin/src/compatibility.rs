//! Opens what each format stored on a real hub and member. The fixtures never change.

use std::path::{Path, PathBuf};

use federate_api::{Cluster, ClusterSet, Key, Placement, Record, Tombstone, keys};
use federate_core::{
    kinds,
    model::{HubObject, Manifest, MemberObject, StoredRevision, released},
};
use federate_state::install::contains;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::hub_move::stored_objects;

const FEDERATION: &str = "prod";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/compatibility").join(name)
}

fn hub(format: u8) -> Vec<(Key, Value)> {
    stored_objects(&fixture(&format!("{format}/backup")))
}

fn in_member(name: &str) -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap()
}

fn reread<T: Serialize + DeserializeOwned>(object: &Value) -> Value {
    json!(serde_json::from_value::<T>(object.clone()).unwrap())
}

#[test]
fn our_own_kinds_open_whole() {
    let mut kinds = Vec::new();
    for (key, object) in
        [hub(1), hub(2)].concat().iter().filter(|(key, _)| key.resource.group == "federate.dev")
    {
        let read = match key.resource.kind {
            "Cluster" => reread::<Cluster>(object),
            "ClusterSet" => reread::<ClusterSet>(object),
            "Placement" | "ClusterPlacement" => reread::<Placement>(object),
            "Tombstone" => reread::<Tombstone>(object),
            _ => continue,
        };
        assert!(
            contains(&read["spec"], &object["spec"]) && contains(&read["status"], &object["status"]),
            "{key}: {read}"
        );
        kinds.push(key.resource.kind);
    }
    kinds.sort();
    kinds.dedup();
    assert_eq!(kinds, ["Cluster", "ClusterPlacement", "ClusterSet", "Placement", "Tombstone"]);
}

#[test]
fn tombstones_and_revisions_are_found_under_their_names() {
    let (mut cached_tombstones, mut revisions) = (0, 0);
    for (key, object) in [hub(1), hub(2)].concat() {
        if key.resource == federate_api::resources::TOMBSTONE {
            cached_tombstones += federate_core::model::CachedTombstone::read(&key, object).iter().count();
        } else if key.resource.kind == "ReplicaSet" {
            revisions += StoredRevision::read(&key, object).iter().count();
        }
    }
    assert_eq!((cached_tombstones, revisions), (2, 4));
}

#[test]
fn records_open_whole() {
    let objects = [hub(1), hub(2)].concat();
    let stored =
        objects.iter().filter_map(|(_, object)| object["metadata"]["annotations"][keys::PLACEMENT].as_str());
    let third = std::fs::read_to_string(fixture("3/records.txt")).unwrap();
    let stored = Vec::from_iter(stored.chain(third.lines()));
    assert!(
        ["volumesIn", "handover", "application", "follows", "sharesBudget"]
            .iter()
            .all(|field| stored.iter().any(|text| text.contains(field)))
    );
    assert!(stored.iter().any(|text| text.contains("maxClusters")));
    for text in stored {
        let mut expected: Value = serde_json::from_str(text).unwrap();
        // The policy has the limit too, and a Release finds the members that are updating from their copies.
        expected.as_object_mut().unwrap().retain(|field, _| !["maxClusters", "updating"].contains(&&**field));
        let written = text.parse::<Record>().unwrap().to_string();
        assert!(
            written == text
                || (text.contains("maxClusters") && json!(written.parse::<Value>().unwrap()) == expected),
            "{written}"
        );
    }
}

/// A copy whose digest differed from its manifest's would be written again by an upgrade.
#[test]
fn copies_are_ours_and_up_to_date() {
    for (format, count, orphans) in [(1, 6, true), (2, 3, false)] {
        let (hub, copies) = (hub(format), in_member(&format!("{format}/copies.json")));
        assert_eq!(copies.len(), count);
        for copy in copies {
            let is_original = |(key, _): &&(Key, Value)| {
                copy["kind"] == key.resource.kind && copy["metadata"]["name"] == *key.name
            };
            let (key, object) = hub.iter().find(is_original).unwrap();
            let kind = kinds::special(key.resource.group, key.resource.kind).unwrap();
            let read = HubObject::read(kind, key, object.clone(), FEDERATION).unwrap();
            assert!(
                read.record().is_some() && read.has_our_finalizer() && read.orphans() == orphans,
                "{key}"
            );
            let manifest = Manifest::from_hub(kind, object.clone(), FEDERATION);
            assert_eq!(MemberObject::read(kind, copy, FEDERATION).unwrap().digest, manifest.digest, "{key}");
        }
    }
}

/// A released copy that counted as edited would be neither taken back nor pruned.
#[test]
fn released_copies_are_recognised_and_unedited() {
    let copies = in_member("2/released.json");
    let states =
        copies.iter().map(|copy| (released::is_released(copy, FEDERATION), released::is_edited(copy)));
    assert_eq!(Vec::from_iter(states), [(true, false); 2]);
}
