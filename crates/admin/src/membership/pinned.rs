//! Work that a placement record pins to one member: the share of a workload whose failover is Manual, a Job's run, or a
//! PersistentVolumeClaim. If the hub does not remember a joining cluster, its copies of such objects show which former
//! member it is.

use federate_api::{Key, Names, Record, keys::PLACEMENT};
use federate_client::{Client, Query};
use federate_core::{
    kinds::SPECIAL,
    model::{is_ours, text},
    plan::name_some,
};
use serde_json::Value;

use super::Error;

/// The kinds that can be pinned to a member, besides workloads.
const PINNED_KINDS: [&str; 4] = ["Job", "CronJob", "Pod", "PersistentVolumeClaim"];

/// The objects that are pinned to a name that no known cluster has.
pub struct PinnedWork(Vec<PinnedObject>);

struct PinnedObject {
    key: Key,
    record: Record,
    names: Names,
}

impl PinnedObject {
    fn of(key: Key, record: Record, is_known: impl Fn(&str) -> bool) -> Option<Self> {
        let shares = record.split.keys().filter(|_| record.manual);
        let all = shares.chain(record.runs.keys()).chain(record.hosts.iter().flatten());
        let names: Names = all.filter(|name| !is_known(name)).cloned().collect();
        (!names.is_empty()).then_some(Self { key, record, names })
    }

    /// The names that a cluster with this copy can have had. Empty if the copy does not tell.
    fn names_for(&self, copy: &Value) -> Names {
        let fits = |name: &&String| match self.record.runs.get(*name) {
            Some(run) => run.uid.as_deref() == copy["metadata"]["uid"].as_str(),
            None => self.record.runs.is_empty() && copy["spec"]["replicas"] != 0,
        };
        self.names.iter().filter(fits).cloned().collect()
    }
}

impl PinnedWork {
    pub async fn read(hub: &Client, is_known: impl Fn(&str) -> bool) -> Result<Self, Error> {
        let mut pinned = Vec::new();
        let kinds =
            SPECIAL.iter().filter(|kind| kind.is_workload() || PINNED_KINDS.contains(&kind.resource().kind));
        for kind in Vec::from_iter(kinds) {
            let visit = |object: Value| {
                let record = text(&object["metadata"]["annotations"][PLACEMENT]).parse().ok();
                let found = kind.resource().key_of(&object).zip(record);
                pinned.extend(found.and_then(|(key, record)| PinnedObject::of(key, record, &is_known)));
            };
            hub.visit(&Query::all(kind.resource()).metadata(), visit).await.map_err(Error::Hub)?;
        }
        Ok(Self(pinned))
    }

    pub fn has_any_for(&self, name: &str) -> bool {
        self.0.iter().any(|object| object.names.contains(name))
    }

    /// The former name of the cluster that is being joined as `asked`, if its copies show one.
    pub async fn identify(
        &self,
        member: &Client,
        federation: &str,
        asked: &str,
    ) -> Result<Option<String>, Error> {
        let mut candidates = Vec::new();
        for object in &self.0 {
            let copy = match member.get(&object.key).await {
                // A confined agent has no copies outside its namespaces.
                Err(error) if error.code() == Some(403) => None,
                other => other.map_err(Error::Member)?,
            };
            candidates
                .extend(copy.filter(|copy| is_ours(copy, federation)).map(|copy| object.names_for(&copy)));
        }
        most_likely(&candidates, asked)
    }
}

/// The name that most copies point to. A tie is an error, unless the user `asked` for one of the tied names.
fn most_likely(candidates: &[Names], asked: &str) -> Result<Option<String>, Error> {
    let votes = |name: &String| candidates.iter().filter(|names| names.contains(name)).count();
    let names = std::collections::BTreeSet::from_iter(candidates.iter().flatten());
    let most = names.iter().map(|name| votes(name)).max();
    match &Vec::from_iter(names.into_iter().filter(|name| Some(votes(name)) == most))[..] {
        [] => Ok(None),
        [only] => Ok(Some((*only).clone())),
        tied if tied.iter().any(|name| *name == asked) => Ok(Some(asked.into())),
        tied => Err(Error::Refused(format!(
            "that cluster runs what is recorded for one of {}; join it under the name that it had, and then unjoin it to rename it",
            name_some(tied)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use federate_core::kinds::{Job, Kind};
    use serde_json::json;

    use super::*;

    /// Each record has this cluster's copy. `b` is a member.
    fn identify(copies: &[(Value, Value)], asked: &str) -> Result<Option<String>, String> {
        let candidates = copies.iter().filter_map(|(record, copy)| {
            let record = serde_json::from_value(record.clone()).unwrap();
            Some(
                PinnedObject::of(Job.resource().key("shop", "x"), record, |name| name == "b")?
                    .names_for(copy),
            )
        });
        most_likely(&Vec::from_iter(candidates), asked).map_err(|error| error.to_string())
    }

    #[test]
    fn a_cluster_is_identified_by_its_replicas_and_runs() {
        let share = |split: Value, replicas: u32| {
            (
                json!({"mode": "divided", "manual": true, "split": split}),
                json!({"spec": {"replicas": replicas}}),
            )
        };
        let run = |uid: &str| {
            let runs = json!({"a": {"uid": "in-a"}, "c": {"uid": "in-c"}});
            (json!({"mode": "duplicated", "runs": runs}), json!({"metadata": {"uid": uid}}))
        };
        let both = || share(json!({"a": 1, "c": 1}), 1);
        assert_eq!(identify(&[share(json!({"a": 1, "b": 1}), 1)], "eu"), Ok(Some("a".into())));
        assert_eq!(identify(&[share(json!({"a": 1}), 0), run("other")], "a"), Ok(None));
        assert_eq!(identify(&[both(), run("in-c")], "a"), Ok(Some("c".into())));
        assert_eq!(identify(&[both()], "c"), Ok(Some("c".into())));
        assert!(identify(&[both()], "eu").unwrap_err().contains("one of a, c;"));
    }
}
