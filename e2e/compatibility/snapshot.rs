//! Compares a public surface, one fact a line, with the file that records it.

use std::{collections::BTreeSet, fs, path::Path};

/// A line that goes is a break. `UPDATE_SNAPSHOTS=1` records the lines that are new, and removes none.
#[track_caller]
pub fn assert_unchanged(file: &str, lines: impl IntoIterator<Item = String>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/compatibility").join(file);
    let recorded: BTreeSet<_> = fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
    let present = BTreeSet::from_iter(lines);
    let gone = &recorded - &present;
    assert!(gone.is_empty(), "users may rely on these lines of {file}, which no longer hold: {gone:#?}");
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        return fs::write(path, String::from_iter(present.iter().map(|line| format!("{line}\n")))).unwrap();
    }
    let new = &present - &recorded;
    assert!(new.is_empty(), "run with UPDATE_SNAPSHOTS=1 to add these to {file}: {new:#?}");
}
