//! Kubernetes' strategic merge patch, for the lists that have a merge key in the built-in kinds.
//!
//! A list is known by its field's name, so a pod template is merged in a custom resource too.

use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";

/// The key that identifies the elements of a list. `parent` is the name of the field that holds the list's object.
fn merge_key(parent: &str, field: &str) -> Option<&'static str> {
    Some(match (parent, field) {
        ("containers" | "initContainers", "ports") => "containerPort",
        ("spec", "ports") => "port",
        (_, "volumeMounts") => "mountPath",
        (_, "volumeDevices") => "devicePath",
        (_, "hostAliases") => "ip",
        (_, "topologySpreadConstraints") => "topologyKey",
        (_, "containers" | "initContainers" | "env" | "volumes" | "resourceClaims" | "schedulingGates") => {
            "name"
        }
        (_, "imagePullSecrets" | "matchConditions") | ("", "secrets" | "webhooks") => "name",
        _ => return None,
    })
}

/// Merges a patch into an object. No error quotes a value.
pub fn merge(object: &mut Value, patch: Value) -> Result<(), String> {
    match patch {
        Value::Object(patch) => merge_object(object, patch, ""),
        _ => Err("is not an object".into()),
    }
}

fn merge_object(target: &mut Value, mut patch: Map<String, Value>, name: &str) -> Result<(), String> {
    let mut fields = match (patch.remove(DIRECTIVE), target.take()) {
        (None, Value::Object(fields)) => fields,
        (None, _) => Map::new(),
        (Some(directive), _) if directive == "replace" => Map::new(),
        (Some(_), _) => return Err(format!("has a {DIRECTIVE} other than delete and replace")),
    };
    for (field, value) in patch {
        if ["$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/"]
            .iter()
            .any(|other| field.starts_with(other))
        {
            return Err(format!("has a directive other than {DIRECTIVE}"));
        }
        if value.is_null() || value[DIRECTIVE] == "delete" {
            fields.remove(&field);
            continue;
        }
        let slot = fields.entry(&field).or_insert(Value::Null);
        match (value, merge_key(name, &field)) {
            (Value::Object(inner), _) => merge_object(slot, inner, &field)?,
            (Value::Array(elements), Some(key)) => merge_list(slot, elements, &field, key)?,
            (other, _) => *slot = other,
        }
    }
    *target = fields.into();
    Ok(())
}

/// New elements go last, so that a variable can refer to those that the manifest has.
fn merge_list(target: &mut Value, mut patch: Vec<Value>, field: &str, key: &str) -> Result<(), String> {
    let replaces =
        patch.extract_if(.., |element| element[DIRECTIVE] == "replace" && element[key].is_null()).count() > 0;
    let mut elements = match target.take() {
        Value::Array(elements) if !replaces => elements,
        _ => Vec::new(),
    };
    for element in patch {
        let (id, is_deleted) = (element[key].clone(), element[DIRECTIVE] == "delete");
        let (Value::Object(element), false) = (element, id.is_null()) else {
            return Err(format!("has an element of {field} with no {key}"));
        };
        if is_deleted {
            elements.retain(|old| old[key] != id);
            continue;
        }
        let position = elements.iter().position(|old| old[key] == id).unwrap_or(elements.len());
        elements.extend((position == elements.len()).then_some(Value::Null));
        merge_object(&mut elements[position], element, field)?;
    }
    *target = elements.into();
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn merged(mut object: Value, patch: Value) -> Result<Value, String> {
        merge(&mut object, patch).map(|()| object)
    }

    #[test]
    fn lists_with_a_key_are_merged_and_others_replaced() {
        let object = json!({"spec": {"tolerations": [1], "containers": [
            {"name": "proxy"},
            {"name": "web", "image": "web:2", "ports": [{"containerPort": 80, "name": "a"}], "env": [{"name": "A", "value": "1"}]},
        ]}});
        let patch = json!({"spec": {"tolerations": [2], "containers": [
            {"name": "web", "ports": [{"containerPort": 80, "name": null}], "env": [{"name": "B", "value": "2"}]},
            {"name": "proxy", "$patch": "delete"},
        ]}});
        let wanted = json!({"spec": {"tolerations": [2], "containers": [
            {"name": "web", "image": "web:2", "ports": [{"containerPort": 80}], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]},
        ]}});
        assert_eq!(merged(object, patch), Ok(wanted));
        let replaced = merged(
            json!({"env": [{"name": "A"}], "a": {"b": 1}}),
            json!({"env": [{"$patch": "replace"}, {"name": "B"}], "a": {"$patch": "replace", "c": 1}}),
        );
        assert_eq!(replaced, Ok(json!({"env": [{"name": "B"}], "a": {"c": 1}})));
    }

    #[test]
    fn what_cannot_be_merged_is_refused() {
        assert_eq!(
            merged(json!({}), json!({"env": [{"value": "hunter2"}]})),
            Err("has an element of env with no name".into())
        );
        assert!(merged(json!({}), json!({"a": {"$retainKeys": ["b"]}})).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_patch_keeps_other_elements_and_changes_nothing_twice(old in prop::collection::btree_map("[a-d]", 0..9, 0..4), new in prop::collection::btree_map("[a-d]", 0..9, 0..4)) {
            let env = |pairs: &std::collections::BTreeMap<String, i32>| json!({"env": Value::from_iter(pairs.iter().map(|(name, value)| json!({"name": name, "value": value})))});
            let mut once = merged(env(&old), env(&new)).unwrap();
            prop_assert_eq!(merged(once.clone(), env(&new)), Ok(once.clone()));
            once["env"].as_array_mut().unwrap().sort_by_key(Value::to_string);
            prop_assert_eq!(once, env(&old.into_iter().chain(new).collect()));
        }
    }
}
