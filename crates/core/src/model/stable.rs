//! The cached forms of a staged release: its state, and each object's stable version.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{
    Key, ObjectRef, Override, ReleaseSpec, Resource, StableVersionSpec,
    keys::{self, HUB_ONLY, SYSTEM_NAMESPACE},
    resource_version,
    resources::{RELEASE, STABLE_VERSION},
};
use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Digest, linked, remove, text};

/// More than the JSON of any object that an API server stores.
const MAX_CONTENT_BYTES: u64 = 16 << 20;

/// The UID and resource version of an object in `federate-system`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredAs {
    /// The UID.
    pub uid: String,
    /// The resource version.
    pub version: u64,
}

impl StoredAs {
    fn read(object: &Value) -> Option<Self> {
        Some(Self { uid: object["metadata"]["uid"].as_str()?.into(), version: resource_version(object)? })
    }
}

/// A Release.
#[derive(Clone, Debug)]
pub struct CachedRelease {
    /// The Release itself.
    pub stored_as: StoredAs,
    /// Its state.
    pub spec: ReleaseSpec,
}

impl CachedRelease {
    /// The key of the Release of one policy in one namespace.
    pub fn key(policy: &str, namespace: &str) -> Key {
        RELEASE.key(SYSTEM_NAMESPACE, &format!("release-{}", Digest::of(&json!([policy, namespace]))))
    }

    /// Reads a Release.
    pub fn read(_: &Key, object: Value) -> Option<Self> {
        Some(Self {
            stored_as: StoredAs::read(&object)?,
            spec: ReleaseSpec::deserialize(&object["spec"]).ok()?,
        })
    }

    /// The namespace whose releases an object is part of. A Namespace is part of its own.
    pub fn namespace_of(key: &Key) -> &str {
        if key.is_namespace() { &key.name } else { &key.namespace }
    }
}

/// One object as it was when a release last completed.
#[derive(Clone, Debug)]
pub struct Stable {
    /// The object.
    pub of: Key,
    /// The StableVersion or Secret that holds it.
    pub stored_as: StoredAs,
    /// What is stored.
    pub spec: StableVersionSpec,
    /// The parsed overrides.
    pub overrides: Vec<Override>,
    /// See [`Stable::version_of`].
    pub version: Digest,
}

impl Stable {
    /// The hash of everything that a release can change of one object.
    pub fn version_of(content: Digest, overrides: &[Override], restart: Option<&str>) -> Digest {
        Digest::of(&json!([content.to_string(), overrides, restart]))
    }

    /// Where the stable version of an object is stored. A Secret's is in a Secret, so that it stays encrypted.
    pub fn key(of: &Key) -> Key {
        let resource = if of.resource == linked::SECRET { linked::SECRET } else { STABLE_VERSION };
        let digest = Digest::of(&json!([of.resource.group, of.resource.kind, of.namespace, of.name]));
        resource.key(SYSTEM_NAMESPACE, &format!("stable-{digest}"))
    }

    /// The object that stores a version.
    pub fn render(
        of: &Key,
        policy: &str,
        mut content: Value,
        overrides: &[Override],
        restart: Option<String>,
    ) -> Value {
        let key = Self::key(of);
        let data = (key.resource == linked::SECRET).then(|| remove(&mut content, "data"));
        let spec = StableVersionSpec {
            object: ObjectRef::of(of),
            policy: policy.into(),
            content: content.to_string(),
            overrides: json!(overrides).to_string(),
            restart,
        };
        key.object(match data {
            None => json!({"metadata": {"labels": {HUB_ONLY: "true"}}, "spec": StableVersionSpec { content: compress(&spec.content), ..spec }}),
            Some(data) => json!({
                "metadata": {
                    "labels": {HUB_ONLY: "true", keys::STABLE_VERSION: "true"},
                    "annotations": {keys::STABLE_VERSION: json!(StableVersionSpec { overrides: String::new(), ..spec.clone() }).to_string()},
                },
                "data": pack(data, &spec.overrides),
            }),
        })
    }

    /// Reads what [`Stable::render`] made.
    pub fn read(key: &Key, mut object: Value) -> Option<Self> {
        let is_secret = key.resource == linked::SECRET;
        let mut spec: StableVersionSpec = match is_secret {
            true => {
                serde_json::from_str(text(&object["metadata"]["annotations"][keys::STABLE_VERSION])).ok()?
            }
            false => {
                let spec: StableVersionSpec = serde_json::from_value(object["spec"].take()).ok()?;
                StableVersionSpec { content: decompress(&spec.content)?, ..spec }
            }
        };
        let mut content: serde_json::Map<String, Value> = serde_json::from_str(&spec.content).ok()?;
        if is_secret {
            let data;
            (data, spec.overrides) = unpack(&object["data"])?;
            content.extend((!data.is_empty()).then(|| ("data".into(), data.into())));
            spec.content = json!(content).to_string();
        }
        let ObjectRef { group, kind, version, plural, namespace, name } = &spec.object;
        let of = Resource::intern(group, version.as_ref()?, kind, plural.as_ref()?)?.key(namespace, name);
        let overrides: Vec<_> = serde_json::from_str(&spec.overrides).ok()?;
        let version =
            Self::version_of(Digest::with_template(content.into()).0, &overrides, spec.restart.as_deref());
        Some(Self { of, stored_as: StoredAs::read(&object)?, spec, overrides, version })
    }

    /// Whether another version of an object that has no containers gives members the same but for labels and annotations.
    pub fn differs_only_in_metadata(&self, mut content: Value, overrides: &[Override]) -> bool {
        let mut own = self.content();
        for object in [&mut own, &mut content] {
            remove(object, "metadata");
        }
        let is_patch = |rule: &&Override| rule.images.is_none();
        own == content && self.overrides.iter().filter(is_patch).eq(overrides.iter().filter(is_patch))
    }

    /// The content as a tree.
    pub fn content(&self) -> Value {
        serde_json::from_str(&self.spec.content).unwrap_or_default()
    }
}

/// JSON within JSON is escaped twice, which would take a large ConfigMap past the size of an object.
fn compress(text: &str) -> String {
    let mut bytes = Vec::new();
    // Reading from memory cannot fail.
    let _ = GzEncoder::new(text.as_bytes(), Compression::fast()).read_to_end(&mut bytes);
    BASE64_STANDARD.encode(bytes)
}

fn decompress(stored: &str) -> Option<String> {
    std::io::read_to_string(GzDecoder::new(&*BASE64_STANDARD.decode(stored).ok()?).take(MAX_CONTENT_BYTES))
        .ok()
}

/// Turns the data of a Secret into that of its stable version. Values go under their position, and the keys and the
/// overrides under `index`. So no key is one that the controller would take for a member's credential.
fn pack(data: Option<Value>, overrides: &str) -> Value {
    let data = data.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
    let index = BASE64_STANDARD.encode(json!([Vec::from_iter(data.keys()), overrides]).to_string());
    let values = data.into_values().enumerate().map(|(position, value)| (position.to_string(), value));
    values.chain([("index".to_owned(), index.into())]).collect()
}

fn unpack(packed: &Value) -> Option<(serde_json::Map<String, Value>, String)> {
    let (keys, overrides): (Vec<String>, _) =
        serde_json::from_slice(&BASE64_STANDARD.decode(text(&packed["index"])).ok()?).ok()?;
    let entry = |(position, key): (usize, String)| Some((key, packed.get(position.to_string())?.clone()));
    Some((keys.into_iter().enumerate().map(entry).collect::<Option<_>>()?, overrides))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_config_map_fits_however_it_is_escaped() {
        let text = String::from_iter((0..125_000).map(|line| format!("\"{:05}\"\n", line * 7919 % 99_991)));
        let stored = Stable::render(
            &linked::CONFIG_MAP.key("shop", "big"),
            "",
            json!({"data": {"a": text}}),
            &[],
            None,
        );
        assert!(stored.to_string().len() < 1 << 20);
    }

    #[test]
    fn a_stored_version_reads_back_whole_and_a_secrets_values_are_only_in_data() {
        let patched: Override =
            serde_json::from_value(json!({"mergePatch": {"data": {"b": "hunter3"}}})).unwrap();
        let odd = json!({"a": "hunter2", "index": "b3du", "0": ""});
        for resource in [linked::SECRET, linked::CONFIG_MAP] {
            for (content, overrides) in [
                (json!({"data": odd}), vec![patched.clone()]),
                (json!({"data": odd}), vec![]),
                (json!({"type": "Opaque"}), vec![]),
            ] {
                let of = resource.key("shop", "db");
                let mut stored =
                    Stable::render(&of, "Placement/web", content.clone(), &overrides, Some("r".into()));
                assert!(!stored["metadata"].to_string().contains("hunter"));
                assert_eq!(stored["kind"] == "Secret", resource == linked::SECRET);
                (stored["metadata"]["uid"], stored["metadata"]["resourceVersion"]) = ("u".into(), "1".into());
                let read = Stable::read(&Stable::key(&of), stored).unwrap();
                assert_eq!((&read.of, read.content(), &read.overrides), (&of, content.clone(), &overrides));
                assert_eq!(read.version, Stable::version_of(Digest::of(&content), &overrides, Some("r")));
            }
        }
    }
}
