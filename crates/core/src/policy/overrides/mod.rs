//! Applies a policy's overrides to a manifest, for one member.

mod images;
mod strategic;

use federate_api::{
    Key, Labels, Names, Override, Record,
    keys::{CLOUD_PROVIDER, PREFIX, REGION},
};
use serde_json::{Value, json};

use super::{Policy, Rules, subject::selects};
use crate::model::HubObject;

/// A JSON patch's `copy` can double an object at every step. An API server would refuse an object beyond these limits.
const MAX_BYTES: usize = 3 << 20;
const MAX_DEPTH: usize = 100;
/// Each `copy` or `move` operation makes us measure the whole object again.
const MAX_COPY_OPERATIONS: usize = 64;

/// A member, as overrides see it.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// The member's name.
    pub name: &'a str,
    /// The member's labels, observed ones included.
    pub labels: &'a Labels,
}

/// A policy's overrides for one object in one member, each with its index.
pub fn matching<'a>(
    policy: &'a Policy,
    key: &'a Key,
    object: &'a HubObject,
    member: Member<'a>,
) -> impl Iterator<Item = (usize, &'a Override)> {
    policy.spec.overrides.iter().enumerate().filter(move |(_, rule)| {
        selects(rule.resources.as_deref(), key, object)
            && rule.clusters.as_ref().is_none_or(|clusters| clusters.matches(member.name, member.labels))
    })
}

/// A policy's overrides for one object in any member, as a stable version stores them.
pub fn selecting(policy: &Policy, key: &Key, object: &HubObject) -> Vec<Override> {
    let rules = policy.spec.overrides.iter().filter(|rule| selects(rule.resources.as_deref(), key, object));
    rules.map(|rule| Override { resources: None, ..rule.clone() }).collect()
}

/// The members of a placement whose copies have overrides. A member whose labels are unknown stays as recorded.
pub fn members(policy: &Policy, key: &Key, object: &HubObject, rules: &Rules, placement: &Record) -> Names {
    let overridden = rules.cluster_infos.iter().filter(|(name, cluster_info)| {
        placement.includes(name)
            && match &cluster_info.labels {
                Some(labels) => matching(policy, key, object, Member { name, labels }).next().is_some(),
                None => object.record().is_some_and(|old| old.overridden.contains(*name)),
            }
    });
    overridden.map(|(name, _)| name.clone()).collect()
}

/// Applies overrides to a whole object. No error quotes a value, since it may be a Secret's.
pub fn apply<'a>(
    mut object: Value,
    rules: impl Iterator<Item = (usize, &'a Override)>,
    member: Member<'_>,
) -> Result<Value, String> {
    // The hub object always has annotations, so a patch may count on the map.
    if object["metadata"]["annotations"].is_null() {
        object["metadata"]["annotations"] = json!({});
    }
    let identity = identity(&object);
    let mut copies = 0;
    for (index, rule) in rules {
        apply_one(&mut object, rule, member, &mut copies)
            .and_then(|()| check(&object, &identity))
            .map_err(|why| format!("override {} {why}", index + 1))?;
    }
    Ok(object)
}

fn apply_one(
    object: &mut Value,
    rule: &Override,
    member: Member<'_>,
    copies: &mut usize,
) -> Result<(), String> {
    if let Some(patch) = &rule.merge_patch {
        json_patch::merge(object, &expand(patch.clone(), member)?);
    }
    if let Some(patch) = &rule.strategic_merge_patch {
        strategic::merge(object, expand(patch.clone(), member)?)?;
    }
    if let Some(rewrites) = &rule.images {
        images::rewrite_all(object, rewrites, &|text| expand_text(text, member))?;
    }
    for step in rule.patch.iter().flatten() {
        let fails = |why: &str| {
            format!("cannot {} {}: {why}", step.op, step.path.chars().take(200).collect::<String>())
        };
        if step.value.is_none() && ["add", "replace"].contains(&step.op.as_str()) {
            return Err(fails("it has no value"));
        }
        let value = expand(step.value.clone().unwrap_or_default(), member)?;
        let operation = json!({"op": step.op, "path": step.path, "from": step.from, "value": value});
        let operation =
            serde_json::from_value(operation).map_err(|_| fails("it is no JSON patch operation"))?;
        json_patch::patch(object, &[operation]).map_err(|error| fails(&error.kind.to_string()))?;
        *copies += usize::from(step.from.is_some());
        if step.from.is_some() && (*copies > MAX_COPY_OPERATIONS || !fits(object)) {
            return Err(fails(&format!(
                "the object grows too large or too deep, or has had {MAX_COPY_OPERATIONS} copies and moves"
            )));
        }
    }
    if fits(object) {
        Ok(())
    } else {
        Err(format!("makes the object larger than 3 MiB, or nested deeper than {MAX_DEPTH} levels"))
    }
}

fn fits(object: &Value) -> bool {
    size(object, 0).is_some_and(|bytes| bytes <= MAX_BYTES)
}

/// Roughly the bytes of a value; `None` if it is nested too deep.
fn size(value: &Value, depth: usize) -> Option<usize> {
    let inner = |value| size(value, depth + 1);
    match value {
        _ if depth > MAX_DEPTH => None,
        Value::String(text) => Some(text.len() + 3),
        Value::Array(items) => items.iter().map(inner).chain([Some(3)]).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| Some(name.len() + 3 + inner(value)?)).chain([Some(3)]).sum()
        }
        _ => Some(5),
    }
}

/// The rights that an RBAC object grants. The hub checks that the object's author has them, and cannot check rights
/// that an override adds.
pub fn rights(key: &Key, object: &Value) -> Option<Value> {
    let is_rbac = key.resource.group == "rbac.authorization.k8s.io";
    is_rbac.then(|| json!([object["rules"], object["roleRef"], object["subjects"]]))
}

/// The fields that an override must not change.
fn identity(object: &Value) -> Value {
    let mut metadata = object["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|field, _| field != "labels" && field != "annotations");
    let mut labels = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    labels.retain(|label, _| label.starts_with(PREFIX));
    json!([object["apiVersion"], object["kind"], metadata, labels])
}

fn check(object: &Value, original: &Value) -> Result<(), String> {
    if identity(object) != *original {
        return Err(format!(
            "changes the kind, a {PREFIX} label, or metadata other than labels and annotations"
        ));
    }
    Ok(())
}

/// Expands the variables in every string. A variable's value is inserted as text, and is not expanded or parsed again.
fn expand(value: Value, member: Member<'_>) -> Result<Value, String> {
    Ok(match value {
        Value::String(text) => expand_text(&text, member)?.into(),
        Value::Array(items) => {
            items.into_iter().map(|item| expand(item, member)).collect::<Result<_, _>>()?
        }
        Value::Object(fields) => {
            let expanded = fields.into_iter().map(|(name, value)| Ok((name, expand(value, member)?)));
            Value::Object(expanded.collect::<Result<_, String>>()?)
        }
        other => other,
    })
}

fn expand_text(mut text: &str, member: Member<'_>) -> Result<String, String> {
    const OPEN: &str = "${cluster.";
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once(OPEN) {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, OPEN]);
            text = after;
            continue;
        }
        let unknown = || {
            "has a variable other than ${cluster.name}, ${cluster.region}, ${cluster.cloudProvider} and ${cluster.labels.KEY}"
                .to_owned()
        };
        let (variable, rest) = after.split_once('}').ok_or_else(unknown)?;
        let label = |key: &str| {
            let missing = || format!("needs the label {:.200}, which the member lacks", key);
            member.labels.get(key).map(String::as_str).ok_or_else(missing)
        };
        let value = match (variable, variable.strip_prefix("labels.")) {
            ("name", _) => member.name,
            ("region", _) => label(REGION)?,
            ("cloudProvider", _) => label(CLOUD_PROVIDER)?,
            (_, Some(key)) => label(key)?,
            _ => return Err(unknown()),
        };
        expanded.extend([before, value]);
        text = rest;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use federate_api::keys::MANAGED_BY;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn try_on_eu(rule: Value) -> Result<Value, String> {
        let labels = [(REGION, "west"), ("size", "007")].map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        let object = json!({"kind": "ConfigMap", "metadata": {"name": "a", "labels": {MANAGED_BY: "prod"}}, "data": {"k": "v"}});
        let rule: Override = serde_json::from_value(rule).unwrap();
        apply(object, [(0, &rule)].into_iter(), Member { name: "eu", labels: &labels })
    }

    #[test]
    fn variables_become_text_and_nothing_else_does() {
        for (written, expanded) in [
            ("${cluster.name}.${cluster.region}", "eu.west"),
            ("${cluster.labels.size}", "007"),
            ("${HOME} $${cluster.name} $", "${HOME} ${cluster.name} $"),
        ] {
            assert_eq!(
                try_on_eu(json!({"mergePatch": {"data": {"k": written}}})).unwrap()["data"]["k"],
                expanded
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_number_survives_the_manifest_and_each_kind_of_override(bits: u64, signed: i64, unsigned: u64) {
            let numbers = json!([f64::from_bits(bits), signed, unsigned]);
            let rule = format!(
                r#"{{"mergePatch": {{"merged": {numbers}}}, "patch": [{{"op": "test", "path": "/own", "value": {numbers}}},
                {{"op": "add", "path": "/added", "value": {numbers}}}, {{"op": "copy", "from": "/own", "path": "/copied"}}]}}"#
            );
            let rule: Override = serde_json::from_str(&rule).unwrap();
            let stored = |object| crate::model::Manifest::from_rendered(&crate::kinds::ConfigMap, object).content();
            let member = Member { name: "eu", labels: &Labels::new() };
            let copy = stored(apply(stored(json!({"own": numbers})), [(0, &rule)].into_iter(), member).unwrap());
            prop_assert_eq!(["own", "merged", "added", "copied"].map(|field| &copy[field]), [&numbers; 4]);
        }

        #[test]
        fn escaped_text_comes_back_as_it_was(text in r"(\$|\$\{cluster\.|name|labels\.|\}|é){0,8}") {
            let member = Member { name: "${cluster.name}", labels: &Labels::new() };
            prop_assert_eq!(expand_text(&text.replace("${cluster.", "$${cluster."), member), Ok(text.clone()));
            let has_variable = text.contains("${cluster.");
            prop_assert!(expand_text(&text, member).is_ok() || has_variable);
        }
    }

    #[test]
    fn a_failure_says_why_without_quoting_values() {
        for (rule, why) in [
            (
                json!({"mergePatch": {"data": {"k": "hunter2 ${cluster.labels.tier}"}}}),
                "needs the label tier",
            ),
            (json!({"mergePatch": {"data": {"k": "${cluster.hunter2"}}}), "has a variable other than"),
            (
                json!({"patch": [{"op": "replace", "path": "/spec/x", "value": "hunter2"}]}),
                "cannot replace /spec/x",
            ),
            (
                json!({"patch": [{"op": "test", "path": "/data/k", "value": "hunter2"}]}),
                "cannot test /data/k",
            ),
            (json!({"patch": [{"op": "add", "path": "/data/k"}]}), "it has no value"),
        ] {
            let error = try_on_eu(rule).unwrap_err();
            assert!(
                error.starts_with("override 1 ") && error.contains(why) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn identity_is_out_of_reach() {
        for rule in [
            json!({"mergePatch": {"kind": "Secret"}}),
            json!({"mergePatch": {"metadata": {"labels": {"federate.dev/shared-by": "prod"}}}}),
            json!({"mergePatch": {"metadata": {"namespace": "kube-system"}}}),
            json!({"mergePatch": {"metadata": {"ownerReferences": []}}}),
            json!({"mergePatch": {"metadata": "text"}}),
            json!({"patch": [{"op": "replace", "path": "/metadata/labels", "value": {}}]}),
            json!({"patch": [{"op": "move", "from": "/metadata/name", "path": "/data/k"}]}),
        ] {
            assert!(try_on_eu(rule.clone()).unwrap_err().contains("changes the kind"), "{rule}");
        }
    }

    #[test]
    fn a_patch_cannot_blow_an_object_up() {
        let doubling =
            (0..64).map(|step| json!({"op": "copy", "from": "/data", "path": format!("/data/{step}")}));
        assert!(try_on_eu(json!({"patch": doubling.collect::<Vec<_>>()})).unwrap_err().contains("too large"));
    }
}
