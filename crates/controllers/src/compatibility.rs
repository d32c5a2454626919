//! Opens what the first release stored on a real hub and member. The fixtures never change.

use std::path::{Path, PathBuf};

use federate_api::{Cluster, ClusterSet, Placement, Tombstone, keys};
use federate_informer::Key;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    install::contains,
    kinds,
    model::{Copy, HubObject, Manifest, StoredRevision},
    transfer::stored_objects,
};

const FEDERATION: &str = "prod";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/compatibility/1").join(name)
}

fn hub() -> Vec<(Key, Value)> {
    stored_objects(&fixture("backup"))
}

fn reread<T: Serialize + DeserializeOwned>(object: &Value) -> Value {
    json!(serde_json::from_value::<T>(object.clone()).unwrap())
}

#[test]
fn our_own_kinds_open_whole() {
    let mut kinds = Vec::new();
    for (key, object) in hub().iter().filter(|(key, _)| key.resource.group == "federate.dev") {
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
    let (mut graves, mut revisions) = (0, 0);
    for (key, object) in hub() {
        if key.resource == crate::hub::TOMBSTONE {
            graves += crate::model::Grave::read(&key, object).iter().count();
        } else if key.resource.kind == "ReplicaSet" {
            revisions += StoredRevision::read(&key, object).iter().count();
        }
    }
    assert_eq!((graves, revisions), (1, 2));
}

/// A copy whose digest differed from its manifest's would be written again by an upgrade.
#[test]
fn records_open_whole_and_copies_are_ours_and_in_step() {
    let copies: Vec<Value> = serde_json::from_slice(&std::fs::read(fixture("copies.json")).unwrap()).unwrap();
    let hub = hub();
    assert!(copies.len() > 5);
    for copy in copies {
        let is_original = |(key, _): &&(Key, Value)| {
            copy["kind"] == key.resource.kind && copy["metadata"]["name"] == *key.name
        };
        let (key, object) = hub.iter().find(is_original).unwrap();
        let kind = kinds::special(key.resource.group, key.resource.kind).unwrap();
        let read = HubObject::read(kind, key, object.clone(), FEDERATION).unwrap();
        assert_eq!(read.record().unwrap().to_string(), object["metadata"]["annotations"][keys::PLACEMENT]);
        assert!(read.is_claimed() && read.orphans(), "{key}");
        let manifest = Manifest::from_hub(kind, object.clone(), FEDERATION);
        assert_eq!(Copy::read(kind, copy, FEDERATION).unwrap().digest, manifest.digest, "{key}");
    }
}
