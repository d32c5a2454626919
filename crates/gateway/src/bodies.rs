//! Reads and edits the few fields of request and response bodies that concern the gateway, in JSON or protobuf.

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    reply::{self, Failure, Result},
    route::Params,
    versions::own_version,
};

/// Begins every protobuf body of the Kubernetes API.
const MAGIC: &[u8] = b"k8s\0";

/// `runtime.Unknown`, which wraps an object.
#[derive(Clone, PartialEq, Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "1")]
    type_meta: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    raw: Vec<u8>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
struct AnyObject {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preconditions {
    #[prost(string, optional, tag = "1")]
    pub uid: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub resource_version: Option<String>,
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeleteOptions {
    #[prost(int64, optional, tag = "1")]
    grace_period_seconds: Option<i64>,
    #[prost(message, optional, tag = "2")]
    pub preconditions: Option<Preconditions>,
    #[prost(bool, optional, tag = "3")]
    orphan_dependents: Option<bool>,
    #[prost(string, optional, tag = "4")]
    propagation_policy: Option<String>,
    #[prost(string, repeated, tag = "5")]
    dry_run: Vec<String>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Eviction {
    #[prost(message, optional, tag = "2")]
    delete_options: Option<DeleteOptions>,
}

fn decode<T: Message + Default + for<'a> Deserialize<'a>>(body: &[u8]) -> Option<T> {
    match body.strip_prefix(MAGIC) {
        Some(wrapped) => T::decode(&*Envelope::decode(wrapped).ok()?.raw).ok(),
        None => serde_json::from_slice(body).ok(),
    }
}

fn unreadable() -> Failure {
    Failure::bad_request("the body is not valid JSON or protobuf")
}

impl Metadata {
    pub fn of(body: &[u8]) -> Option<Self> {
        decode::<AnyObject>(body)?.metadata
    }
}

impl DeleteOptions {
    /// A DELETE's options. As on an API server, the query counts only if there is no body.
    pub fn of_delete(body: &[u8], params: &Params) -> Result<Self> {
        if !body.is_empty() {
            return decode(body).ok_or_else(unreadable);
        }
        let given = |name| Some(params.get(name)).filter(|value| !value.is_empty());
        let seconds = given("gracePeriodSeconds").map(str::parse).transpose();
        Ok(Self {
            grace_period_seconds: seconds
                .map_err(|_| Failure::bad_request("gracePeriodSeconds is not a number"))?,
            preconditions: None,
            orphan_dependents: given("orphanDependents").map(|_| params.is_set("orphanDependents")),
            propagation_policy: given("propagationPolicy").map(str::to_owned),
            dry_run: Vec::from_iter(params.all("dryRun").map(str::to_owned)),
        })
    }

    pub fn of_eviction(body: &[u8]) -> Result<Self> {
        Ok(decode::<Eviction>(body).ok_or_else(unreadable)?.delete_options.unwrap_or_default())
    }

    /// The options as JSON. They name `uid` unless the caller named one, so that no other object of the name is deleted.
    pub fn for_object(mut self, uid: &str) -> Value {
        self.preconditions.get_or_insert_default().uid.get_or_insert_with(|| uid.to_owned());
        json!(self)
    }
}

/// Puts an object's own resource version back where a write names one that a gateway issued.
pub fn restore_versions(body: Bytes, is_delete: bool, is_eviction: bool) -> Bytes {
    // Ours have at least 20 digits.
    if !body.split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() >= 20) {
        return body;
    }
    let restored = match body.strip_prefix(MAGIC) {
        Some(wrapped) => restore_in_protobuf(wrapped, is_delete, is_eviction),
        None => restore_in_json(&body),
    };
    restored.map_or(body, Bytes::from)
}

fn restore_in_json(body: &[u8]) -> Option<Vec<u8>> {
    const VERSION: &str = "/metadata/resourceVersion";
    let mut value: Value = serde_json::from_slice(body).ok()?;
    let operations = value.as_array().into_iter().flatten().enumerate();
    let in_patch = operations
        .filter(|(_, operation)| operation["path"] == VERSION)
        .map(|(index, _)| format!("/{index}/value"));
    let fixed = [VERSION, "/preconditions/resourceVersion", "/deleteOptions/preconditions/resourceVersion"];
    let mut has_changed = false;
    for pointer in Vec::from_iter(in_patch.chain(fixed.map(str::to_owned))) {
        if let Some(field) = value.pointer_mut(&pointer)
            && let Some(own) = field.as_str().and_then(own_version)
        {
            (*field, has_changed) = (own.into(), true);
        }
    }
    has_changed.then(|| reply::encode(&value))
}

/// A field that is repeated in a protobuf message replaces the earlier one, so nothing else needs to be understood.
fn restore_in_protobuf(wrapped: &[u8], is_delete: bool, is_eviction: bool) -> Option<Vec<u8>> {
    let mut envelope = Envelope::decode(wrapped).ok()?;
    let restored = |options: DeleteOptions| {
        let resource_version = Some(own_version(&options.preconditions?.resource_version?)?);
        Some(DeleteOptions {
            preconditions: Some(Preconditions { uid: None, resource_version }),
            ..Default::default()
        })
    };
    let addition = if is_delete {
        restored(DeleteOptions::decode(&*envelope.raw).ok()?)?.encode_to_vec()
    } else if is_eviction {
        Eviction { delete_options: Some(restored(Eviction::decode(&*envelope.raw).ok()?.delete_options?)?) }
            .encode_to_vec()
    } else {
        let resource_version =
            own_version(&AnyObject::decode(&*envelope.raw).ok()?.metadata?.resource_version)?;
        AnyObject { metadata: Some(Metadata { name: String::new(), resource_version }) }.encode_to_vec()
    };
    envelope.raw.extend(addition);
    Some([MAGIC, &envelope.encode_to_vec()].concat())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn issued(own: u64) -> String {
        ((9u128 << 100) | u128::from(own)).to_string()
    }

    fn wrap(message: &impl Message) -> Bytes {
        [MAGIC, &Envelope { type_meta: Vec::new(), raw: message.encode_to_vec() }.encode_to_vec()]
            .concat()
            .into()
    }

    #[test]
    fn a_write_gets_the_objects_own_version_and_keeps_the_rest() {
        let restore = |body: Value| {
            serde_json::from_slice::<Value>(&restore_versions(body.to_string().into(), false, false)).unwrap()
        };
        let object = |version: &str| json!({"metadata": {"resourceVersion": version, "annotations": {"seen": issued(7)}}});
        assert_eq!(restore(object(&issued(7))), object("7"));
        let patch =
            |version: &str| json!([{"op": "test", "path": "/metadata/resourceVersion", "value": version}]);
        assert_eq!(restore(patch(&issued(8))), patch("8"));

        let metadata = |version: &str| Metadata { name: "web".into(), resource_version: version.into() };
        let body = wrap(&AnyObject { metadata: Some(metadata(&issued(7))) });
        assert_eq!(Metadata::of(&restore_versions(body, false, false)), Some(metadata("7")));
        let options = |version: &str| DeleteOptions {
            preconditions: Some(Preconditions {
                uid: Some("u".into()),
                resource_version: Some(version.into()),
            }),
            dry_run: vec!["All".into()],
            ..Default::default()
        };
        let body = restore_versions(wrap(&options(&issued(7))), true, false);
        assert_eq!(DeleteOptions::of_delete(&body, &Params::default()).unwrap(), options("7"));
    }

    #[test]
    fn options_come_from_the_query_only_without_a_body() {
        let params = Params::parse(Some("dryRun=All&gracePeriodSeconds=0"));
        let options = DeleteOptions::of_delete(b"", &params).unwrap().for_object("u");
        assert_eq!((&options["dryRun"], &options["gracePeriodSeconds"]), (&json!(["All"]), &json!(0)));
        assert_eq!(options["preconditions"]["uid"], "u");
        assert_eq!(DeleteOptions::of_delete(b"{}", &params).unwrap(), DeleteOptions::default());
        assert!(DeleteOptions::of_delete(b"dryRun: [All]", &params).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_body_that_cannot_be_read_passes_unchanged(noise in prop::collection::vec(any::<u8>(), 0..40), is_delete: bool) {
            let body = Bytes::from([MAGIC, &noise, b"11111111111111111111111"].concat());
            prop_assert_eq!(restore_versions(body.clone(), is_delete, false), body);
        }
    }
}
