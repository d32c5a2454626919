//! What the engine keeps of hub objects and of their copies.

mod copy;
mod digest;
mod exposure;
mod manifest;
mod object;

pub use copy::{Copy, Rollout, is_ours};
pub use digest::{Digest, owned_fields};
pub use exposure::{Entry, Exposure, Front, Global};
pub use manifest::Manifest;
pub use object::HubObject;
use serde_json::Value;

/// The elements of what should be a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A field that should be a string; empty if it is not.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A field that should be a replica count.
pub fn count(value: &Value) -> Option<u32> {
    value.as_i64().and_then(|number| i32::try_from(number).ok()).and_then(|number| number.try_into().ok())
}

/// A field that should be a timestamp.
pub fn time(value: &Value) -> Option<jiff::Timestamp> {
    value.as_str()?.parse().ok()
}

/// A timestamp as the API server stores it.
pub fn stamp(time: jiff::Timestamp) -> String {
    format!("{time:.0}")
}

/// Takes a field out of what should be an object.
pub fn remove(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}
