//! Reads manifests as `kubectl apply -f` does.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use federate_controllers::survey::Document;
use serde_json::Value;

/// What is read from a directory.
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// Every object in these files and directories, in order. `-` is standard input.
pub fn read(paths: &[PathBuf], recursive: bool) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in paths {
        if path.as_os_str() == "-" {
            let mut bytes = Vec::new();
            std::io::stdin()
                .read_to_end(&mut bytes)
                .map_err(|error| anyhow!("cannot read standard input: {error}"))?;
            documents.extend(parse("standard input", &bytes)?);
        } else {
            read_path(path, recursive, &mut documents)?;
        }
    }
    if documents.is_empty() {
        bail!("there is no object in what -f names; give YAML or JSON manifests");
    }
    Ok(documents)
}

fn read_path(path: &Path, recursive: bool, documents: &mut Vec<Document>) -> Result<()> {
    let unreadable = |error: std::io::Error| anyhow!("cannot read {}: {error}", path.display());
    if !path.is_dir() {
        documents.extend(parse(&path.display().to_string(), &std::fs::read(path).map_err(unreadable)?)?);
        return Ok(());
    }
    let mut entries = path.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(unreadable)?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries {
        // A link to a directory is not followed, so there are no cycles.
        let (path, is_directory) = (entry.path(), entry.file_type().map_err(unreadable)?.is_dir());
        let is_manifest = path.is_file()
            && path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known));
        if is_manifest || (is_directory && recursive) {
            read_path(&path, recursive, documents)?;
        }
    }
    Ok(())
}

fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Document>> {
    let located = |(line, why): Fault| anyhow!("{name}, line {line}: {why}");
    let text = decode(bytes).map_err(located)?;
    // YAML can begin with a brace too, but a file that is neither gets JSON's error.
    let values = match text.trim_start().starts_with('{') {
        true => json_values(&text).or_else(|fault| yaml_values(&text).map_err(|_| fault)),
        false => yaml_values(&text),
    };
    let mut documents = Vec::new();
    for (line, value) in values.map_err(located)? {
        flatten(value, &format!("{name}, line {line}"), &mut documents)?;
    }
    Ok(documents)
}

/// A line, and what is wrong there.
type Fault = (usize, String);

fn lines_in(text: &[u8]) -> usize {
    1 + text.iter().filter(|byte| **byte == b'\n').count()
}

/// UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell writes it.
fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (units, odd) = bytes.as_chunks::<2>();
        let text = String::from_utf16(&units.iter().copied().map(unit).collect::<Vec<_>>()).ok();
        text.filter(|_| odd.is_empty()).ok_or((1, "it is not valid UTF-16; save it as UTF-8".to_owned()))
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).map(str::to_owned).map_err(|error| {
            (lines_in(&rest[..error.valid_up_to()]), "it is not UTF-8; save it as that".to_owned())
        }),
    }
}

/// The line is given separately, and a parser's own may be relative to one document.
fn without_position(message: &str) -> String {
    message.rsplit_once(" at line ").map_or(message, |(why, _)| why).to_owned()
}

fn json_values(text: &str) -> Result<Vec<(usize, Value)>, Fault> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let mut values = Vec::new();
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        match stream.next() {
            Some(Ok(value)) => values.push((lines_in(&text.as_bytes()[..start]), value)),
            Some(Err(error)) => return Err((error.line(), without_position(&error.to_string()))),
            None => return Ok(values),
        }
    }
}

/// Splits at separator lines before parsing, as kubectl does.
fn yaml_values(text: &str) -> Result<Vec<(usize, Value)>, Fault> {
    let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    // Files that were joined end to end may have a byte order mark each.
    let lines: Vec<_> = text.lines().map(|line| line.trim_start_matches('\u{feff}')).collect();
    let mut values = Vec::new();
    let mut offset = 0;
    for document in lines.split(|line| line.strip_prefix("---").is_some_and(is_blank)) {
        if let Some(first) = document.iter().position(|line| !is_blank(line) && !line.starts_with('%')) {
            // No snippet, since the file may hold a Secret.
            let options = serde_saphyr::options! {
                legacy_octal_numbers: true,
                duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
                with_snippet: false,
            };
            let value = serde_saphyr::from_str_with_options(&(document.join("\n") + "\n"), options).map_err(
                |error| {
                    let line = error.location().map_or(first + 1, |location| location.line() as usize);
                    (offset + line.min(document.len()), without_position(&error.to_string()))
                },
            )?;
            values.push((offset + first + 1, value));
        }
        offset += document.len() + 1;
    }
    Ok(values)
}

fn flatten(mut object: Value, origin: &str, documents: &mut Vec<Document>) -> Result<()> {
    let kind = object["kind"].as_str().unwrap_or_default().to_owned();
    if let (Some(item_kind), true) = (kind.strip_suffix("List"), object.get("items").is_some()) {
        let api_version = object["apiVersion"].take();
        let items = match object["items"].take() {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            _ => bail!("{origin}: its items are not a list"),
        };
        for (index, mut item) in items.into_iter().enumerate() {
            // The items of a typed list need not repeat their type.
            if item.is_object() && item["kind"].is_null() {
                (item["kind"], item["apiVersion"]) = (item_kind.into(), api_version.clone());
            }
            flatten(item, &format!("{origin}, item {}", index + 1), documents)?;
        }
    } else if !object.is_null() {
        for field in ["/apiVersion", "/kind", "/metadata/name"] {
            if object.pointer(field).and_then(Value::as_str).is_none_or(str::is_empty) {
                bail!(
                    "{origin}: this is not a Kubernetes object, since it has no {} as text",
                    field[1..].replace('/', ".")
                );
            }
        }
        documents.push(Document { origin: origin.to_owned(), object });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TWO: &str = "apiVersion: v1\nkind: A\nmetadata: {name: a}\ntext: |\n  x\n---\napiVersion: v1\nkind: A\nmetadata: {name: b}\nmode: 0644\nflag: no\n";

    fn objects(bytes: impl AsRef<[u8]>) -> Vec<Value> {
        parse("f", bytes.as_ref()).unwrap().into_iter().map(|document| document.object).collect()
    }

    #[test]
    fn a_manifest_is_the_same_however_it_was_saved() {
        let a = json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "text": "x\n"});
        let b =
            json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "b"}, "mode": 420, "flag": false});
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{TWO}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
        };
        let untyped = json!({"metadata": {"name": "a"}, "text": "x\n"});
        let texts = [
            TWO.to_owned(),
            TWO.replace('\n', "\r\n"),
            format!("\u{feff}{}", TWO.replace("---\n", "---\n\u{feff}")),
            format!("# header\n---\n---\n{}---\nnull\n--- \n# end", TWO.replace("---", "--- # next")),
            format!("{a:#}\n{b}"),
            format!("{a}\n---\n{b}"),
            json!({"apiVersion": "v1", "kind": "List", "items": [a, {"kind": "List", "items": [b]}]})
                .to_string(),
            json!({"apiVersion": "v1", "kind": "AList", "items": [untyped, b]}).to_string(),
        ];
        for bytes in texts
            .map(String::into_bytes)
            .into_iter()
            .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
        {
            assert_eq!(objects(&bytes), [a.clone(), b.clone()], "{}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn a_broken_file_is_named_with_its_line() {
        for (bytes, start) in [
            (format!("{TWO}---\nkind: A\ndata: hunter2: x\n").into_bytes(), "f, line 14: "),
            (
                format!("{TWO}---\n# next\nkind: A\n").into_bytes(),
                "f, line 14: this is not a Kubernetes object",
            ),
            (b"{\n\"kind\": \"A\",\n]".to_vec(), "f, line 3: "),
            (b"a: 1\nb: \xe9\n".to_vec(), "f, line 2: it is not UTF-8"),
            (b"- 1\n".to_vec(), "f, line 1: this is not a Kubernetes object"),
            (br#"{"kind": "List", "items": [7]}"#.to_vec(), "f, line 1, item 1: this is not"),
        ] {
            let error = parse("f", &bytes).unwrap_err().to_string();
            assert!(
                error.starts_with(start) && !error.contains('\n') && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_directory_gives_its_manifests_in_order() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("inner")).unwrap();
        for (name, text) in [("b.yml", TWO), ("a.json", "null"), ("README.md", ": ["), ("inner/c.yaml", TWO)]
        {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let count = |recursive| read(&[directory.path().into()], recursive).unwrap().len();
        assert_eq!((count(false), count(true)), (2, 4));
    }
}
