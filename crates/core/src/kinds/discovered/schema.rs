//! The part of a CRD's schema that decides whether the hub stores a status as it is sent.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::{clip, items};

/// The schema of a status, or of one value in it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Schema {
    properties: BTreeMap<String, Schema>,
    /// The schema of a list's items, or of a map's values.
    elements: Option<Box<Schema>>,
    keeps_unknown: bool,
    required: Vec<String>,
    /// The strings of an `enum`. Empty if any is allowed.
    choices: Vec<String>,
    max_length: Option<usize>,
    is_string: bool,
    /// As JSON text.
    default: Option<String>,
}

static ANY: Schema = Schema::any();

impl Schema {
    /// The schema that takes every value.
    pub const fn any() -> Self {
        Self {
            properties: BTreeMap::new(),
            elements: None,
            keeps_unknown: true,
            required: Vec::new(),
            choices: Vec::new(),
            max_length: None,
            is_string: false,
            default: None,
        }
    }

    /// The schema of the status, given the schema of the whole object.
    pub fn of_status(root: &Value) -> Self {
        match root["properties"].get("status") {
            Some(status) => Self::read(status),
            None => {
                Self { keeps_unknown: root["x-kubernetes-preserve-unknown-fields"] == true, ..Self::any() }
            }
        }
    }

    fn read(schema: &Value) -> Self {
        let strings =
            |list: &Value| items(list).iter().filter_map(Value::as_str).map(str::to_owned).collect();
        let properties = schema["properties"].as_object().into_iter().flatten();
        let keeps_unknown = schema["x-kubernetes-preserve-unknown-fields"] == true
            || schema["x-kubernetes-embedded-resource"] == true
            || schema["additionalProperties"] == true;
        let elements =
            [&schema["items"], &schema["additionalProperties"]].into_iter().find(|s| s.is_object());
        Self {
            properties: properties.map(|(name, inner)| (name.clone(), Self::read(inner))).collect(),
            elements: elements.map(|inner| Box::new(Self::read(inner))),
            keeps_unknown,
            required: strings(&schema["required"]),
            choices: strings(&schema["enum"]),
            max_length: schema["maxLength"].as_u64().and_then(|limit| limit.try_into().ok()),
            is_string: schema["type"] == "string",
            default: schema.get("default").map(Value::to_string),
        }
    }

    /// The schema of an object's field; `None` if the hub would prune the field.
    fn known(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or(self.elements.as_deref()).or(self.keeps_unknown.then_some(&ANY))
    }

    /// The schema of an object's field.
    pub fn field(&self, name: &str) -> &Self {
        self.known(name).unwrap_or(&ANY)
    }

    /// The schema of a list's items.
    pub fn item(&self) -> &Self {
        self.elements.as_deref().unwrap_or(&ANY)
    }

    /// Whether the schema names this field itself.
    pub fn declares(&self, name: &str) -> bool {
        self.properties.contains_key(name)
    }

    pub fn requires(&self, name: &str) -> bool {
        self.required.iter().any(|required| required == name)
    }

    /// Whether `object` has every required field.
    pub fn is_complete(&self, object: &Value) -> bool {
        self.required.iter().all(|name| object.get(name).is_some())
    }

    pub fn is_string(&self) -> bool {
        self.is_string
    }

    /// The first of `candidates` that the schema allows.
    pub fn choose<'a>(&self, candidates: &[&'a str]) -> Option<&'a str> {
        let is_allowed =
            |text: &&str| self.choices.is_empty() || self.choices.iter().any(|choice| choice == text);
        candidates.iter().copied().find(is_allowed)
    }

    /// Prunes and defaults `value` as the hub would, so that it can be compared with what the hub has. Strings are cut to
    /// their greatest length.
    pub fn fit(&self, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, inner| self.known(name).map(|schema| schema.fit(inner)).is_some());
                for (name, schema) in &self.properties {
                    if let Some(default) = schema.default.as_ref().filter(|_| !fields.contains_key(name)) {
                        let mut default = serde_json::from_str(default).unwrap_or_default();
                        schema.fit(&mut default);
                        fields.insert(name.clone(), default);
                    }
                }
            }
            Value::Array(list) => list.iter_mut().for_each(|inner| self.item().fit(inner)),
            Value::String(_) => {
                if let Some(limit) = self.max_length {
                    *value = clip(value, limit).into();
                }
            }
            _ => {}
        }
    }
}
