//! Checks that alerts and dashboards name metrics that exist.

/// The alerts on the controller's metrics, and those on the operator's.
pub fn alerts() -> (&'static str, &'static str) {
    include_str!("../../deploy/alerts.yaml").split_once("- name: federate-chart").unwrap()
}

/// Fails unless `metrics` has every metric of ours that a file names.
#[track_caller]
pub fn assert_all_are_served(file: &str, metrics: &str) {
    let words = file.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named: Vec<_> = words.filter(|word| word.starts_with("federate_")).collect();
    let is_served = |name: &&str| metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name));
    assert!(named.len() > 5 && named.iter().all(is_served), "{named:?}");
}
