//! Reads manifests as `kubectl apply -f` does.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use federate_controllers::survey::Document;
use serde_json::Value;

/// What is read from a directory.
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];
/// The largest charts render to some 20 MiB.
const LARGEST_FILE_MIB: usize = 64;

/// Every object in these files and directories, in order. `-` is standard input.
pub fn read(paths: &[PathBuf], recursive: bool) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in paths {
        if path.as_os_str() == "-" {
            documents.extend(parse("standard input", &read_all("standard input", std::io::stdin())?)?);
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
        let name = path.display().to_string();
        documents.extend(parse(&name, &read_all(&name, File::open(path).map_err(unreadable)?)?)?);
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

fn read_all(name: &str, source: impl Read) -> Result<Vec<u8>> {
    let (mut bytes, most) = (Vec::new(), LARGEST_FILE_MIB << 20);
    source
        .take(most as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| anyhow!("cannot read {name}: {error}"))?;
    if bytes.len() > most {
        bail!("{name} is larger than {LARGEST_FILE_MIB} MiB; split it into several files");
    }
    Ok(bytes)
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
    let (mut values, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        (line, counted) = (line + lines_in(&text.as_bytes()[counted..start]) - 1, start);
        match stream.next() {
            Some(Ok(value)) => values.push((line, value)),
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
            // As deep as JSON may be, and room for the largest CRDs.
            budget: serde_saphyr::budget! { max_depth: 127, max_nodes: 2_000_000, max_events: 4_000_000 },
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
    use proptest::{prelude::*, test_runner::RngSeed};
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
    fn what_is_too_large_or_too_deep_is_refused() {
        assert!(read_all("f", std::io::repeat(b' ')).unwrap_err().to_string().contains("larger than 64 MiB"));
        let nested = |depth: usize| {
            let spec = format!("{}1{}", r#"{"a": "#.repeat(depth), "}".repeat(depth));
            let json = format!(
                r#"{{"apiVersion": "v1", "kind": "A", "metadata": {{"name": "a"}}, "spec": {spec}}}"#
            );
            [format!("# YAML\n{json}"), json].map(|text| parse("f", text.as_bytes()).is_ok())
        };
        // With the stack of a main thread, where files are read.
        let read = std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(move || [60, 119, 200, 100_000].map(nested));
        assert_eq!(read.unwrap().join().unwrap(), [[true; 2], [true; 2], [false; 2], [false; 2]]);
        let laughs = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
        assert!(parse("f", format!("{TWO}a0: &a0 x\n{}", String::from_iter(laughs)).as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_survives_any_way_of_saving(values in prop::collection::vec("(no|0644|~|\n|---| |#|: |é|\\PC){0,6}", 1..4), is_json: bool, is_windows: bool) {
            let object = |text| json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "text": text});
            let wanted = Vec::from_iter(values.iter().map(object));
            let save = |object: &Value| if is_json { format!("{object:#}\n") } else { format!("---\n{}", serde_saphyr::to_string(object).unwrap()) };
            let text = String::from_iter(wanted.iter().map(save));
            let utf16 = format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
            prop_assert_eq!(objects(if is_windows { utf16 } else { text.into_bytes() }), wanted);
        }

        #[test]
        fn a_damaged_file_is_read_or_named_in_one_line(at in 0..TWO.len(), damage in prop::collection::vec(any::<u8>(), 0..4)) {
            let mut bytes = TWO.as_bytes().to_vec();
            bytes.splice(at..=at, damage);
            if let Err(error) = parse("f", &bytes).map_err(|error| error.to_string()) {
                prop_assert!(error.starts_with("f, line ") && !error.contains('\n'), "{error}");
            }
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
