//! What users rely on stays as it was. docs/testing.md lists the fixtures, and the tests that open them.

mod old_sandbox;
mod snapshot;

use std::path::Path;

use serde_json::Value;

use crate::support::{Cluster, sandbox::local};

/// Each fact of a schema, such as a type or a rule, with its place.
fn facts(place: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for (name, inner) in fields.iter().filter(|(name, inner)| {
                !(inner.is_string() && ["description", "message"].contains(&name.as_str()))
            }) {
                facts(
                    &if name == "properties" { place.to_owned() } else { format!("{place}.{name}") },
                    inner,
                    found,
                );
            }
        }
        Value::Array(items) => items.iter().for_each(|item| facts(place, item, found)),
        scalar => found.push(format!("{place} {scalar}")),
    }
}

#[test]
fn no_schema_changes_unnoticed() {
    let mut found = Vec::new();
    for crd in Cluster::new(local(), "hub", "default").list("customresourcedefinitions") {
        let spec = &crd["spec"];
        for version in spec["versions"].as_array().unwrap().iter().filter(|_| spec["group"] == "federate.dev")
        {
            let place =
                format!("{}/{}", spec["names"]["kind"].as_str().unwrap(), version["name"].as_str().unwrap());
            found.push(format!("{place} {} {} {}", spec["scope"], spec["names"], version["subresources"]));
            facts(&place, &version["schema"]["openAPIV3Schema"], &mut found);
        }
    }
    snapshot::assert_unchanged("crds.txt", found);
}

fn files(root: &Path, directory: &Path) -> Vec<String> {
    let each = |path: std::path::PathBuf| match path.is_dir() {
        true => files(root, &path),
        false => vec![path.strip_prefix(root).unwrap().display().to_string()],
    };
    directory.read_dir().unwrap().flat_map(|entry| each(entry.unwrap().path())).collect()
}

/// A later release must find an old sandbox's keys and data where they are.
#[test]
fn a_sandbox_keeps_its_files_in_place() {
    let root = local().dir();
    let others =
        ["sandbox.json", "hub.kubeconfig", "member-1.kubeconfig", "bin/kubectl", "etcd/member/snap/db"];
    let others = others.into_iter().filter(|file| root.join(file).exists()).map(str::to_owned);
    let keys =
        ["etcd", "hub", "member-1"].into_iter().flat_map(|owner| files(root, &root.join("pki").join(owner)));
    snapshot::assert_unchanged("sandbox-files.txt", others.chain(keys));
}
