//! Reads and writes a replica count, wherever its kind keeps it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::{count, remove};

/// The names of the nested fields that lead to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldPath(pub &'static [&'static str]);

impl FieldPath {
    /// The value at the path; null if there is none.
    pub fn get(self, object: &Value) -> &Value {
        self.0.iter().fold(object, |value, field| &value[field])
    }
}

/// Where a kind keeps its replica count.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scale {
    replicas: FieldPath,
}

impl Scale {
    /// The count is `spec.replicas`.
    pub const SPEC_REPLICAS: Self = Self { replicas: FieldPath(&["spec", "replicas"]) };

    /// The count at a path of a CRD's scale subresource, such as `.spec.size`, if that lies below the field `root`. Equal
    /// paths give the same value.
    pub fn at(path: &str, root: &str) -> Option<&'static Self> {
        /// Each field is one level of recursion when a count is set.
        const MAX_DEPTH: usize = 16;
        static KNOWN: Mutex<BTreeMap<&'static str, &'static Scale>> = Mutex::new(BTreeMap::new());
        let below = path.strip_prefix('.')?.strip_prefix(root)?.strip_prefix('.')?;
        if below.split('.').count() > MAX_DEPTH {
            return None;
        }
        let mut known = KNOWN.lock();
        if !known.contains_key(path) {
            let path: &'static str = path.to_owned().leak();
            let replicas = FieldPath(Vec::from_iter(path.split('.').skip(1)).leak());
            known.insert(path, Box::leak(Box::new(Self { replicas })));
        }
        known.get(path).copied()
    }

    /// The count in `object`, if it has a valid one.
    pub fn get(&self, object: &Value) -> Option<u32> {
        count(self.replicas.get(object))
    }

    /// Sets the count, and creates the fields that lead to it.
    pub fn set(&self, object: &mut Value, replicas: u64) {
        let nest = |inner: Value, field: &&str| {
            let mut outer = Map::new();
            outer.insert((*field).into(), inner);
            Value::Object(outer)
        };
        json_patch::merge(object, &self.replicas.0.iter().rev().fold(replicas.into(), nest));
    }

    /// Removes the count, and leaves the fields that lead to it.
    pub fn remove(&self, object: &mut Value) {
        if let Some((last, parents)) = self.replicas.0.split_last()
            && let Some(parent) = parents.iter().try_fold(object, |value, field| value.get_mut(field))
        {
            remove(parent, last);
        }
    }

    /// Whether the count is among `fields`, the `fieldsV1` of a managedFields entry.
    pub(crate) fn is_among(&self, fields: &Value) -> bool {
        let owned = self.replicas.0.iter().try_fold(fields, |set, field| {
            let mut entries = set.as_object()?.iter();
            entries.find_map(|(path, inner)| (path.strip_prefix("f:") == Some(field)).then_some(inner))
        });
        owned.is_some_and(Value::is_object)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_count_is_found_at_its_own_path_and_at_no_other() {
        let scale = Scale { replicas: FieldPath(&["spec", "pool", "size"]) };
        let mut object = json!({"spec": {"replicas": 1}});
        assert_eq!(scale.get(&object), None);
        scale.set(&mut object, 3);
        assert_eq!((scale.get(&object), Scale::SPEC_REPLICAS.get(&object)), (Some(3), Some(1)));
        scale.remove(&mut object);
        assert_eq!(object, json!({"spec": {"replicas": 1, "pool": {}}}));

        let fields = json!({"f:spec": {"f:pool": {"f:size": {}}}});
        assert!(scale.is_among(&fields) && !Scale::SPEC_REPLICAS.is_among(&fields));
    }
}
