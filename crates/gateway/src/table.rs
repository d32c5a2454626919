//! Builds one table from rows whose sources may have different columns.

use serde::Serialize;
use serde_json::{Value, json};

use crate::object::{Columns, META_VERSION, Object};

const MEMBER: &str = "Member";

pub struct Layout(Vec<Value>);

#[derive(Serialize)]
pub struct Row<'a> {
    cells: Vec<Value>,
    object: &'a Object,
}

impl Layout {
    /// These columns and one for the member. That goes last, but before a message, which may be long.
    pub fn new(columns: &Columns) -> Self {
        let mut columns = columns.to_vec();
        let place = columns.iter().position(|column| column["name"] == "Message").unwrap_or(columns.len());
        let description = "The member that has the object.";
        columns.insert(place, json!({"name": MEMBER, "type": "string", "format": "", "description": description, "priority": 0}));
        Self(columns)
    }

    pub fn columns(&self) -> &[Value] {
        &self.0
    }

    /// `member` is empty for an object of the hub.
    pub fn row<'a>(&self, object: &'a Object, member: &str) -> Row<'a> {
        let cell = |column: &Value| {
            if column["name"] == MEMBER {
                return Some(member).filter(|member| !member.is_empty()).map(Value::from);
            }
            let (cells, own) = object.row.as_ref()?;
            cells.get(own.iter().position(|own| own["name"] == column["name"])?).cloned()
        };
        Row {
            cells: self.0.iter().map(|column| cell(column).unwrap_or_else(|| "<none>".into())).collect(),
            object,
        }
    }

    /// A table of one row.
    pub fn single<'a>(&'a self, object: &'a Object, member: &str) -> impl Serialize + use<'a> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Table<'a> {
            kind: &'static str,
            api_version: &'static str,
            metadata: Value,
            column_definitions: &'a [Value],
            rows: [Row<'a>; 1],
        }
        Table {
            kind: "Table",
            api_version: META_VERSION,
            metadata: json!({"resourceVersion": object.metadata.get::<String>("resourceVersion")}),
            column_definitions: &self.0,
            rows: [self.row(object, member)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_follow_their_columns_names() {
        let columns = |names: &[&str]| Columns::from_iter(names.iter().map(|name| json!({"name": name})));
        let mut object: Object = serde_json::from_str("{}").unwrap();
        object.row =
            Some((vec![json!("hello"), json!("x"), json!("web")], columns(&["Message", "Older", "Name"])));
        let layout = Layout::new(&columns(&["Name", "Newer", "Message"]));
        assert_eq!(layout.row(&object, "eu").cells, ["web", "<none>", "eu", "hello"]);
        assert_eq!(layout.row(&object, "").cells[2], "<none>");
    }
}
