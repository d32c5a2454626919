//! What the engine keeps of a Tombstone.

use federate_api::{Tombstone, TombstoneSpec, keys::SYSTEM_NAMESPACE};
use federate_informer::{Key, Resource, version_of};
use serde_json::{Value, json};

use super::Digest;
use crate::{hub::TOMBSTONE, kinds};

/// A Tombstone, with the object that it stands for.
#[derive(Clone)]
pub struct Grave {
    pub of: Key,
    pub uid: String,
    pub version: u64,
    pub spec: TombstoneSpec,
}

impl Grave {
    /// Reads a Tombstone, unless it is malformed.
    pub fn read(key: &Key, object: Value) -> Option<Self> {
        let version = version_of(&object).ok()?;
        let Tombstone { metadata, spec } = serde_json::from_value(object).ok()?;
        let object = &spec.object;
        let resource = match kinds::special(&object.group, &object.kind) {
            Some(kind) => kind.resource(),
            None => Resource::intern(
                &object.group,
                object.version.as_ref()?,
                &object.kind,
                object.plural.as_ref()?,
            )?,
        };
        let of = resource.key(&object.namespace, &object.name);
        (Self::key(&of) == *key).then_some(Self { of, uid: metadata.uid?, version, spec })
    }

    /// Where an object's Tombstone is stored.
    pub fn key(of: &Key) -> Key {
        let digest = Digest::of(&json!([of.resource.group, of.resource.kind, of.namespace, of.name]));
        TOMBSTONE.key(SYSTEM_NAMESPACE, &format!("{}-{digest}", of.resource.kind.to_lowercase()))
    }
}
