//! Lists the fields that a change sets, alters or removes.

use json_patch::PatchOperation::{Add, Remove, Replace};
use serde_json::Value;

/// The most characters of one value that are shown.
const MAX_VALUE: usize = 200;

/// One line for each field, by its JSON pointer. The values of a Secret are left out.
pub fn lines(old: &Value, new: &Value, is_secret: bool) -> Vec<String> {
    let show = |value: Option<&Value>| match value.map(Value::to_string) {
        _ if is_secret => "(hidden)".into(),
        Some(text) if text.chars().count() > MAX_VALUE => format!("{text:.MAX_VALUE$}…"),
        text => text.unwrap_or_default(),
    };
    // The paths of an array's removals assume that the earlier ones were made.
    let mut present = old.clone();
    let line = |operation: json_patch::PatchOperation| {
        let (path, before) = (operation.path(), show(present.pointer(operation.path().as_str())));
        let line = match &operation {
            Add(added) => format!("+ {path}: {}", show(Some(&added.value))),
            Replace(replaced) => format!("~ {path}: {before} -> {}", show(Some(&replaced.value))),
            Remove(_) => format!("- {path}: {before}"),
            _ => return None,
        };
        json_patch::patch(&mut present, &[operation]).ok().map(|()| line)
    };
    json_patch::diff(old, new).0.into_iter().filter_map(line).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_changed_field_has_a_line_and_a_secrets_has_no_value() {
        let (old, new) =
            (json!({"a": "hunter2", "list": [1, 2, 3]}), json!({"a": "hunter3", "b": {}, "list": [1]}));
        assert_eq!(
            lines(&old, &new, false),
            [r#"~ /a: "hunter2" -> "hunter3""#, "+ /b: {}", "- /list/1: 2", "- /list/1: 3"]
        );
        assert_eq!(lines(&old, &new, true)[0], "~ /a: (hidden) -> (hidden)");
    }
}
