//! Changes a member's name in all that the hub stores for objects: records, Tombstones and Ingresses' first members.
//! Each write stands alone, so a rename can be interrupted and run again.

use federate_api::{
    Key, Names, Record,
    compat::federation_v1::FIRST_CLUSTER,
    keys::{PLACEMENT, SYSTEM_NAMESPACE},
    resources::TOMBSTONE,
};
use federate_client::{Client, Query, Verb};
use federate_core::model::{items, text};
use federate_state::{discovery, explain::explain_for};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Error, connect::CONCURRENCY};

/// How often one object is read again because the controller wrote it meanwhile.
const MAX_ATTEMPTS: usize = 20;

/// Replaces each of the `old` names with `new`. No present member may have any of the `old` names.
pub async fn rename(hub: &Client, old: &Names, new: &str) -> Result<(), Error> {
    if old.is_empty() {
        return Ok(());
    }
    let (kinds, _) = discovery::all_kinds(hub).await.map_err(Error::Hub)?;
    let queries = kinds.iter().map(|kind| Query::all(kind.resource()).metadata());
    for query in Vec::from_iter(queries.chain([Query::within(TOMBSTONE, SYSTEM_NAMESPACE)])) {
        let mut due = Vec::new();
        let visit = |object: Value| {
            let key = query.resource.key_of(&object);
            due.extend(key.and_then(|key| Some((patch(&key, &object, old, new)?, key))));
        };
        hub.visit(&query, visit).await.map_err(Error::Hub)?;
        let write = async |(first, key): (Value, Key)| {
            update(hub, &key, first, |object| patch(&key, object, old, new)).await.map_err(|error| {
                let why = explain_for(&key, &error);
                Error::Refused(format!(
                    "the member cannot be renamed in {key} ({why}); fix that, and join again"
                ))
            })
        };
        stream::iter(due).map(write).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
    }
    Ok(())
}

async fn update(
    hub: &Client,
    key: &Key,
    mut patch: Value,
    again: impl Fn(&Value) -> Option<Value>,
) -> Result<(), federate_client::Error> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        match hub.call(key, Verb::Merge(&patch)).await {
            Err(error) if error.code() == Some(409) && attempts < MAX_ATTEMPTS => {}
            Err(error) if error.code() != Some(404) => return Err(error),
            _ => return Ok(()),
        }
        let Some(next) = hub.get(key).await?.as_ref().and_then(&again) else { return Ok(()) };
        patch = next;
    }
}

/// A merge patch of exactly this version of an object, if it has one of the `old` names.
fn patch(key: &Key, object: &Value, old: &Names, new: &str) -> Option<Value> {
    let (metadata, mut patch) = (&object["metadata"], Value::Null);
    if key.resource == TOMBSTONE {
        let mut members = items(&object["spec"]["members"]).to_vec();
        members
            .iter_mut()
            .filter(|owed| old.contains(text(&owed["name"])))
            .for_each(|owed| owed["name"] = new.into());
        if members != items(&object["spec"]["members"]) {
            patch["spec"]["members"] = members.into();
        }
    }
    if let Ok(mut record) = text(&metadata["annotations"][PLACEMENT]).parse::<Record>()
        && old.iter().filter(|old| record.rename_member(old, new)).count() > 0
    {
        patch["metadata"]["annotations"][PLACEMENT] = record.to_string().into();
    }
    if old.contains(text(&metadata["annotations"][FIRST_CLUSTER])) {
        patch["metadata"]["annotations"][FIRST_CLUSTER] = new.into();
    }
    if patch.is_null() {
        return None;
    }
    json_patch::merge(&mut patch, &json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}}));
    Some(patch)
}

#[cfg(test)]
mod tests {
    use federate_core::kinds::{Ingress, Kind};

    use super::*;

    #[test]
    fn every_old_name_goes_and_a_second_pass_writes_nothing() {
        let old = Names::from(["a".into(), "half-done".into()]);
        let annotations = |first: &str, record: &str| json!({"metadata": {"resourceVersion": "7", "annotations": {FIRST_CLUSTER: first, PLACEMENT: record}}});
        let owing = |name: &str| json!({"metadata": {"resourceVersion": "7"}, "spec": {"members": [{"name": name, "copyUID": "u"}, {"name": "b"}]}});
        for (key, before, after) in [
            (
                Ingress.resource().key("shop", "web"),
                annotations("a", r#"{"v":1,"mode":"duplicated","members":["a","b"],"held":["half-done"]}"#),
                annotations("eu", r#"{"v":1,"mode":"duplicated","members":["b","eu"],"held":["eu"]}"#),
            ),
            (TOMBSTONE.key(SYSTEM_NAMESPACE, "t"), owing("a"), owing("eu")),
        ] {
            assert_eq!(patch(&key, &before, &old, "eu").as_ref(), Some(&after));
            assert_eq!(patch(&key, &after, &old, "eu"), None);
        }
    }
}
