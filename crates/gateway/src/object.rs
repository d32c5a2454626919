//! Objects, lists and tables as an API server sends them. Only metadata is parsed, and the rest is kept as text.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned, ser::SerializeMap};
use serde_json::{Value, json, value::RawValue};

use crate::reply::JSON;

pub const META_VERSION: &str = "meta.k8s.io/v1";

/// The form in which a client wants objects. The gateway answers in JSON, which every client accepts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Whole,
    Metadata,
    Table,
}

impl Format {
    pub fn accepted(accept: &str) -> Self {
        let format = |range: &str| {
            let mut parts = range.split(';').map(str::trim);
            parts.next().filter(|media| [JSON, "*/*"].contains(media))?;
            match parts.clone().find_map(|part| part.strip_prefix("as=")) {
                None => Some(Self::Whole),
                Some(_) if !parts.any(|part| part == "v=v1") => None,
                Some("Table") => Some(Self::Table),
                Some("PartialObjectMetadata" | "PartialObjectMetadataList") => Some(Self::Metadata),
                Some(_) => None,
            }
        };
        accept.split(',').find_map(format).unwrap_or(Self::Whole)
    }

    pub fn accept(self, is_list: bool) -> &'static str {
        match self {
            Self::Whole => JSON,
            Self::Metadata if is_list => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            Self::Metadata => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            Self::Table => "application/json;as=Table;g=meta.k8s.io;v=v1",
        }
    }
}

/// A JSON object whose values are unparsed.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Fields(BTreeMap<Box<str>, Box<RawValue>>);

impl Fields {
    /// A field, or the default if it is absent or of another type.
    pub fn get<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        self.0.get(name).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    pub fn set(&mut self, name: &str, value: &impl Serialize) {
        self.0.extend(serde_json::value::to_raw_value(value).ok().map(|raw| (name.into(), raw)));
    }

    /// Whether a field's text contains `part`, which saves parsing those that do not.
    pub fn mentions(&self, name: &str, part: &str) -> bool {
        self.0.get(name).is_some_and(|raw| raw.get().contains(part))
    }
}

/// An owner reference, or the object of an Event.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
}

impl Reference {
    /// The controller among an object's owners, or else the first.
    pub fn chief(owners: Vec<Self>) -> Option<Self> {
        owners.into_iter().min_by_key(|owner| owner.controller != Some(true))
    }
}

/// One object, or one row of a table with its object.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Fields")]
pub struct Object {
    pub fields: Fields,
    pub metadata: Fields,
    pub namespace: String,
    /// The name in its source, until [`Object::rename`].
    pub name: String,
    pub uid: String,
    /// The resource version in its source.
    pub version: u64,
    /// The row's cells, and their columns.
    pub row: Option<(Vec<Value>, Columns)>,
}

pub type Columns = Arc<[Value]>;

impl From<Fields> for Object {
    fn from(mut fields: Fields) -> Self {
        let metadata: Fields = fields.get("metadata");
        fields.0.remove("metadata");
        let text = |name| metadata.get::<String>(name);
        let (namespace, name, uid) = (text("namespace"), text("name"), text("uid"));
        let version = text("resourceVersion").parse().unwrap_or_default();
        Self { fields, metadata, namespace, name, uid, version, row: None }
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let (of_type, rest): (Vec<_>, Vec<_>) =
            self.fields.0.iter().partition(|(name, _)| ["apiVersion", "kind"].contains(&&***name));
        of_type.into_iter().try_for_each(|(name, raw)| map.serialize_entry(name, raw))?;
        map.serialize_entry("metadata", &self.metadata)?;
        rest.into_iter().try_for_each(|(name, raw)| map.serialize_entry(name, raw))?;
        map.end()
    }
}

impl Object {
    pub fn owner(&self) -> Option<Reference> {
        Reference::chief(self.metadata.get("ownerReferences"))
    }

    /// An object with only the metadata, fully parsed.
    pub fn parsed_metadata(&self) -> Value {
        json!({"metadata": serde_json::to_value(&self.metadata).unwrap_or_default()})
    }

    pub fn rename(&mut self, name: String) {
        self.metadata.set("name", &name);
        self.set_cell("Name", |_| name.clone());
        self.name = name;
    }

    /// Edits the text in one column, if the object is a row that has it.
    pub fn set_cell(&mut self, column: &str, edit: impl FnOnce(&str) -> String) {
        if let Some((cells, columns)) = &mut self.row
            && let Some((cell, _)) =
                cells.iter_mut().zip(columns.iter()).find(|(_, own)| own["name"] == column)
        {
            *cell = edit(cell.as_str().unwrap_or_default()).into();
        }
    }

    pub fn reduce_to_metadata(&mut self) {
        self.fields = Fields::default();
        self.fields.set("apiVersion", &META_VERSION);
        self.fields.set("kind", &"PartialObjectMetadata");
    }
}

/// A list or a table.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Page {
    pub metadata: PageMetadata,
    items: Option<Vec<Object>>,
    column_definitions: Option<Columns>,
    rows: Option<Vec<Row>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    pub r#continue: String,
}

#[derive(Deserialize)]
struct Row {
    cells: Vec<Value>,
    object: Object,
}

impl Page {
    /// The objects. `columns` is updated if the page defines them, which in a watch only the first does.
    pub fn into_objects(self, columns: &mut Columns) -> Vec<Object> {
        if let Some(own) = self.column_definitions.filter(|own| !own.is_empty()) {
            *columns = own;
        }
        let rows = self.rows.into_iter().flatten();
        let rows = rows.map(|Row { cells, object }| Object { row: Some((cells, columns.clone())), ..object });
        self.items.into_iter().flatten().chain(rows).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_json_form_that_a_client_accepts_is_chosen() {
        let table =
            "application/json;as=Table;v=v1;g=meta.k8s.io,application/json;as=Table;v=v1beta1;g=meta.k8s.io";
        let metadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, \
                        application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        assert_eq!([table, metadata].map(Format::accepted), [Format::Table, Format::Metadata]);
        for accept in
            ["", "application/vnd.kubernetes.protobuf,application/json", "application/json;as=Table;v=v9"]
        {
            assert_eq!(Format::accepted(accept), Format::Whole, "{accept}");
        }
    }

    #[test]
    fn an_object_changes_only_where_it_is_edited() {
        let text = r#"{"kind":"Pod","metadata":{"labels":7,"name":"web"},"spec":{"z":1.50,"a":"\u00e9"}}"#;
        let mut object: Object = serde_json::from_str(text).unwrap();
        assert_eq!(object.metadata.get::<BTreeMap<String, String>>("labels"), BTreeMap::new());
        object.rename("web.\"eu".into());
        assert_eq!(serde_json::to_string(&object).unwrap(), text.replace("web", "web.\\\"eu"));
    }
}
