//! What deleting a namespace takes: whether the deletion of a hub Namespace's contents may cascade to the members, and
//! whether a member's namespace holds anything that is not ours to delete with it, or to affect.

use std::collections::{HashMap, HashSet};

use federate_api::{
    Key,
    keys::{
        JOINED_TO, MANAGED_BY, MEMBERS_FINALIZER, ORPHAN_FINALIZER, SHARED_BY, SYNCED_BY, SYSTEM_NAMESPACE,
    },
};
use federate_client::{Client, Error, Query, discovery, discovery::Served};
use federate_core::{
    kinds::{Endpoints, Kind, Pod},
    model::{applied_digest, group_of, is_ours, items, released::is_released, text, time},
    plan::Event,
};
use federate_state::view::View;
use kube::core::Status;
use serde_json::Value;

/// Kinds that only record what the namespace's other objects are doing.
const TRANSIENT_KINDS: [(&str, &str); 3] =
    [("", "Event"), ("events.k8s.io", "Event"), ("coordination.k8s.io", "Lease")];
/// What Kubernetes itself puts in every namespace.
const BUILT_IN_OBJECTS: [(&str, &str); 2] =
    [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")];

/// Whether the Namespace of a deleted hub object lets the deletion cascade to the object's copies.
///
/// The hub deletes the contents of an orphaned Namespace as a cascade. Watches of different kinds are not ordered, so only
/// a live read can tell such a deletion from a cascade that the user asked for.
pub async fn allows_cascade(view: &View, key: &Key) -> Result<bool, Error> {
    let Some(parent) = key.parent() else { return Ok(true) };
    let Some(namespace) = view.hub_client.get(&parent).await? else { return Ok(false) };
    let metadata = &namespace["metadata"];
    let Some(deleted_at) = time(&metadata["deletionTimestamp"]) else { return Ok(true) };
    let has = |finalizer: &str| items(&metadata["finalizers"]).iter().any(|name| name == finalizer);
    Ok(has(MEMBERS_FINALIZER)
        && !has(ORPHAN_FINALIZER)
        && view.hub.guarded_since().is_some_and(|since| since < deleted_at))
}

/// The warning that a member's namespace was released and not deleted, because it holds `foreign`.
pub fn kept_event(member: &str, foreign: &Key) -> Event {
    Event::member_warning(
        "NamespaceKept",
        member,
        format!("keeps this namespace, because it holds {foreign}."),
    )
}

/// An object that is not ours, and that keeps its namespace unless its owners are deleted with the namespace.
struct Candidate {
    key: Key,
    uid: String,
    owners: Vec<Value>,
}

/// Finds an object of any kind that must keep a member's namespace from being deleted. That is any object but ours, those
/// that ours own, and those that the member puts in every namespace. A kind that cannot be listed is an error, since it
/// might have such an object.
pub async fn find_foreign_object(
    client: &Client,
    namespace: &str,
    federation: &str,
) -> Result<Option<Key>, Error> {
    find_foreign_object_except(client, namespace, federation, |_| false).await
}

/// The same for a Namespace that was deleted on the hub, which also deletes the claims of our StatefulSets. Those claims
/// keep a namespace that only leaves a member, since no user has asked for their data to be deleted.
pub async fn find_survivor_of_deletion(
    client: &Client,
    namespace: &str,
    federation: &str,
) -> Result<Option<Key>, Error> {
    find_foreign_object_except(client, namespace, federation, |object| {
        federate_core::kinds::claims::is_marked(object, federation)
    })
    .await
}

async fn find_foreign_object_except(
    client: &Client,
    namespace: &str,
    federation: &str,
    is_exempt: impl Fn(&Value) -> bool,
) -> Result<Option<Key>, Error> {
    let kinds = served_kinds(client).await?;
    let mut candidates = Vec::new();
    let is_listed = |kind: &&Served| {
        kind.is_namespaced && !TRANSIENT_KINDS.contains(&(kind.resource.group, kind.resource.kind))
    };
    for Served { resource, .. } in kinds.iter().filter(is_listed) {
        let collect = |mut object: Value| {
            let key = resource
                .key_of(&object)
                .filter(|key| !is_deletable(key, &object, federation) && !is_exempt(&object));
            candidates.extend(key.map(|key| Candidate {
                key,
                uid: text(&object["metadata"]["uid"]).to_owned(),
                owners:
                    serde_json::from_value(object["metadata"]["ownerReferences"].take()).unwrap_or_default(),
            }));
        };
        client.visit(&Query::within(resource, namespace).metadata(), collect).await?;
    }

    // An owner inside the namespace is checked like any object. If it is no candidate, it is deleted with the namespace
    // or is gone already.
    let mut owned = Vec::new();
    for candidate in candidates {
        let mut is_foreign = candidate.owners.is_empty();
        for owner in &candidate.owners {
            is_foreign =
                is_foreign || is_foreign_cluster_owner(client, &kinds, owner, namespace, federation).await?;
        }
        match is_foreign {
            true if !is_in_every_namespace(client, &candidate.key).await? => return Ok(Some(candidate.key)),
            true => {}
            false => owned.push(candidate),
        }
    }
    Ok(in_owner_cycle(&owned).map(|candidate| candidate.key.clone()))
}

/// Finds a pod that runs as a member's ServiceAccount, and that neither is ours nor descends from a copy. Returns the
/// pod's topmost owner, or the pod itself.
pub async fn find_foreign_user(
    client: &Client,
    account: &Key,
    federation: &str,
) -> Result<Option<Key>, Error> {
    let fields = Some(format!(
        "spec.serviceAccountName={},status.phase!=Succeeded,status.phase!=Failed",
        account.name
    ));
    let pods = client
        .list(&Query { fields, ..Query::within(Pod.resource(), &account.namespace).metadata() })
        .await?;
    let kinds = if pods.is_empty() { Vec::new() } else { served_kinds(client).await? };
    let mut owners_of_ours = HashSet::new();
    for mut object in pods {
        let Some(mut key) = Pod.resource().key_of(&object) else { continue };
        let mut chain = HashSet::new();
        while !is_ours(&object, federation) && !is_released(&object, federation) {
            let owner = &object["metadata"]["ownerReferences"][0];
            let is_owners_kind =
                |kind: &&Served| kind.resource.is(group_of(text(&owner["apiVersion"])), text(&owner["kind"]));
            let Some(kind) = kinds.iter().find(is_owners_kind) else { return Ok(Some(key)) };
            key = kind
                .resource
                .key(if kind.is_namespaced { &account.namespace } else { "" }, text(&owner["name"]));
            if owners_of_ours.contains(&key) {
                break;
            }
            match client.get(&key).await? {
                Some(found) if chain.insert(key.clone()) => object = found,
                _ => return Ok(Some(key)),
            }
        }
        owners_of_ours.extend(chain);
    }
    Ok(None)
}

async fn served_kinds(client: &Client) -> Result<Vec<Served>, Error> {
    let mut kinds = Vec::new();
    for group in discovery::groups(client, |_| true).await? {
        match group.served {
            Ok(served) => kinds.extend(served),
            Err(error) if error.code() == Some(404) => {}
            Err(error @ Error::Refused(_)) => {
                let why = format!(
                    "its API group {} cannot be read, so what the namespace holds is unknown: {error}",
                    group.name
                );
                return Err(Status::failure(&why, "FailedDependency").with_code(424).into());
            }
            Err(error) => return Err(error),
        }
    }
    Ok(kinds)
}

/// Whether an object's own metadata shows that it may be deleted with its namespace.
fn is_deletable(key: &Key, object: &Value, federation: &str) -> bool {
    let (metadata, is_core) = (&object["metadata"], key.resource.group.is_empty());
    let is_derived =
        [SHARED_BY, SYNCED_BY].iter().any(|label| applied_digest(object, label, federation).is_some());
    // A Service's Endpoints have no owner, but inherit its labels.
    let inherits = |label: &&str| metadata["labels"][label] == federation;
    let is_of_our_service =
        key.resource == Endpoints.resource() && [MANAGED_BY, SHARED_BY].iter().any(inherits);
    is_ours(object, federation)
        || is_derived
        || is_of_our_service
        || metadata["deletionTimestamp"].is_string()
        || (is_core && BUILT_IN_OBJECTS.contains(&(key.resource.kind, &key.name)))
}

/// Whether an owner is a foreign cluster-scoped object, or is of a kind that cannot be read.
async fn is_foreign_cluster_owner(
    client: &Client,
    kinds: &[Served],
    owner: &Value,
    namespace: &str,
    federation: &str,
) -> Result<bool, Error> {
    let is_owners_kind =
        |kind: &&Served| kind.resource.is(group_of(text(&owner["apiVersion"])), text(&owner["kind"]));
    let Some(kind) = kinds.iter().find(is_owners_kind) else { return Ok(true) };
    let key = kind.resource.key("", text(&owner["name"]));
    if kind.is_namespaced || (key.is_namespace() && *key.name == *namespace) {
        return Ok(false);
    }
    let live = client.get(&key).await?;
    Ok(live.is_some_and(|live| live["metadata"]["uid"] == owner["uid"] && !is_ours(&live, federation)))
}

/// Whether the member puts such an object in every namespace, as a service mesh does its root certificate. The sign is an
/// object of the same name both in `default` and in our own namespace, where nobody puts anything by hand.
async fn is_in_every_namespace(client: &Client, key: &Key) -> Result<bool, Error> {
    for namespace in [SYSTEM_NAMESPACE, "default"] {
        let namesake = client.get(&key.resource.key(namespace, &key.name)).await?;
        if namesake.is_none_or(|namesake| namesake["metadata"]["labels"][JOINED_TO].is_string()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Finds an object whose chain of owners ends in a cycle among `objects`, so that no garbage collector would delete it.
fn in_owner_cycle(objects: &[Candidate]) -> Option<&Candidate> {
    let mut left: HashMap<&str, &Candidate> =
        objects.iter().map(|candidate| (&*candidate.uid, candidate)).collect();
    loop {
        let has_owner_left = |candidate: &Candidate| {
            candidate.owners.iter().any(|owner| left.contains_key(text(&owner["uid"])))
        };
        let free: HashSet<_> =
            left.iter().filter(|(_, candidate)| !has_owner_left(candidate)).map(|(uid, _)| *uid).collect();
        if free.is_empty() {
            return objects.iter().find(|candidate| left.contains_key(&*candidate.uid));
        }
        left.retain(|uid, _| !free.contains(uid));
    }
}

#[cfg(test)]
mod tests {
    use federate_core::kinds::{ConfigMap, Kind};
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_that_own_each_other_keep_a_namespace_and_a_chain_does_not() {
        let owned = |(name, owner): (&str, &str)| Candidate {
            key: ConfigMap.resource().key("shop", name),
            uid: name.into(),
            owners: vec![json!({"uid": owner})],
        };
        assert!(in_owner_cycle(&[("pod", "set"), ("set", "our copy")].map(owned)).is_none());
        let cycle = [("set", "our copy"), ("a", "b"), ("b", "a")].map(owned);
        assert_eq!(in_owner_cycle(&cycle).map(|candidate| &*candidate.key.name), Some("a"));
    }
}
