//! The placement record: where a hub object's copies belong. The record is written to the hub before any member is
//! changed, so a restart finds the same plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Not,
    str::FromStr,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{ApplicationRecord, check_name};

const VERSION: u64 = 1;

/// How an object is spread over its members.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Every member gets the object; `replicas` is the fleet's total.
    #[default]
    Divided,
    /// Every member gets the object whole.
    Duplicated,
    /// The object stays on the hub. Copies made earlier are left as they are.
    None,
}

/// The value of the annotation [`PLACEMENT`](crate::keys::PLACEMENT).
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// How the object is spread.
    pub mode: Mode,
    /// The policy that placed the object: `Placement/NAME`, `ClusterPlacement/NAME` or `annotations`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// The members that get the object. `None` stands for every member, or for none in [`Mode::None`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<Names>,
    /// For a kind that does not go to all of `members`, such as a Job: the members that get a copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Names>,
    /// Members that have left the placement, and whose copies are yet to be deleted.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub leaving: Names,
    /// Members whose removal waits for approval. A held removal stays held even if the number of similar removals falls
    /// below the limit.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub held: Names,
    /// Members that were offline when a predecessor of this object was deleted. Their old copy is updated in place if
    /// it can be, and otherwise deleted as the Tombstone asked.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub inherited: Names,
    /// A divided workload's replicas by member. A member that is not listed runs none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub split: Counts,
    /// The record comes from a backup, so what the copies actually run takes precedence over `split` and, in DNS,
    /// `members`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub restored: bool,
    /// Replicas that have moved, and keep running in these members until their replacements are available.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub surplus: Counts,
    /// Members that were found to lack capacity for the workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full: Option<Full>,
    /// Members whose copies have overrides. If the policy is lost, those copies are only scaled.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub overridden: Names,
    /// Failover is Manual, so the replicas never move automatically.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub manual: bool,
    /// The policy had preferences. If it is lost, `split` is used as the weights.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub weighted: bool,
    /// When the policy was first found missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_at: Option<Timestamp>,
    /// For a Service: the members that run other workloads but have no pods of the Service, as of the last warning.
    #[serde(default, rename = "podless", skip_serializing_if = "BTreeSet::is_empty")]
    pub no_local_endpoints: Names,
    /// For a Job or a Pod that runs once: its part in each member. A part that has had a pod on a node is never moved or
    /// created again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub runs: BTreeMap<String, Run>,
    /// The UID of the hub object that `runs` belongs to. An object that is created from an exported manifest has
    /// another UID, and has yet to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_of: Option<String>,
    /// The stable value of [`RESTARTED_FOR`](crate::keys::RESTARTED_FOR). It outlasts the policy's rollout, so that
    /// removing that restarts no pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarted_for: Option<String>,
    /// For a PersistentVolumeClaim, and for a workload that mounts one and is not duplicated: the members that have the
    /// volumes. That is one member, unless the workloads were already in different members when this was first
    /// recorded. The set is empty until a member can be chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volumes_in: Option<Names>,
    /// Replacements for the pods that autoscalers had added in members that the workload is leaving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    /// The members share one budget: a PodDisruptionBudget's, or a Deployment's while they take turns in a rollout.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub shares_budget: bool,
    /// Members' parts of a shared `maxUnavailable`. For a Deployment, these are the members whose turn it is. For a
    /// PodDisruptionBudget, a member that is not listed has 0.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub max_unavailable: Counts,
    /// Members' parts of a Deployment's `maxSurge`, unless that is a percentage.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub max_surge: Counts,
    /// Members' parts of a PodDisruptionBudget's `minAvailable`. A member that is not listed has the whole number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub min_available: Counts,
    /// The replicas that a quota allows a divided workload, if it asks for more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<u32>,
    /// Members' parts of an autoscaler's `maxReplicas`, if they are not in proportion to its workload's split.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub max_replicas: Counts,
    /// The members whose pods are only a warm standby, each with the index of its tier.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub standby: Counts,
    /// While members wait in a rollout: the ReplicaSet on the hub that stores the revision that ran before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<String>,
    /// For a workload that the mode `auto` has placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub application: Option<ApplicationRecord>,
    /// For an object that is placed only because workloads depend on it: the most that have done so at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<u32>,
}

/// Members' names.
pub type Names = BTreeSet<String>;
/// Replicas by member.
pub type Counts = BTreeMap<String, u32>;

/// The members that ran out of capacity for one workload.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Full {
    /// How many replicas fit in each member.
    pub room: Counts,
    /// When the members are given more replicas again.
    pub until: Timestamp,
    /// How many attempts in a row have failed.
    pub tries: u32,
}

/// How the pods of an autoscaled workload are replaced when it moves.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    /// The pods that ran in the fleet when the move began. Absent once their replacements are available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<u32>,
    /// What each member is to run. After the move, an entry lasts until an autoscaler sets that copy's replicas.
    pub replicas: Counts,
    /// The `spec.replicas` that the handover applies to. Absent under an autoscaler on the hub, which overrides that
    /// field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec_replicas: Option<u32>,
}

/// One member's part of a Job or Pod.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// The member's share of a divided Job's `parallelism`. `None` if the member runs the whole Job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallelism: Option<u32>,
    /// The member's share of a divided Job's `completions`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completions: Option<u32>,
    /// The UID of the member's copy. A Job's copy is suspended until this is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The pods that succeeded in earlier runs of the same Job in this member, whose place the run has taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<u32>,
    /// How the run ended, once it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Ending>,
}

/// How a [`Run`] ended.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    /// Why the run failed; absent if it completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Pods that succeeded.
    pub succeeded: u32,
    /// Pods that failed.
    pub failed: u32,
}

impl Ending {
    /// A member's reason for a failure, cut to what a condition's reason may hold.
    pub fn reason(text: &str) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "_,:".contains(c) { c } else { '_' };
        text.chars().take(64).map(plain).collect()
    }
}

impl Record {
    /// The key in `runs` of a part whose member is not known.
    pub const UNKNOWN_MEMBER: &str = "an unknown member";

    /// Whether this member should have a copy.
    pub fn includes(&self, member: &str) -> bool {
        let listed = self.hosts.as_ref().or(self.members.as_ref());
        listed.map_or(self.mode != Mode::None, |members| members.contains(member))
    }

    /// Whether this member has a run that has yet to end, and so stays whatever policies say.
    pub fn is_running_in(&self, member: &str) -> bool {
        self.runs.get(member).is_some_and(|run| run.end.is_none())
    }

    /// Whether a copy in this member is accounted for: wanted, on its way out, or left as it was.
    pub fn concerns(&self, member: &str) -> bool {
        self.mode == Mode::None || self.includes(member) || self.leaving.contains(member)
    }

    /// A member's share of a workload of `total` replicas.
    pub fn share(&self, member: &str, total: u32) -> u32 {
        match self.mode {
            Mode::Divided => self.split.get(member).copied().unwrap_or(0),
            _ if self.includes(member) => total,
            _ => 0,
        }
    }

    /// A member's share, or its replicas in the [`Handover`] if those are more.
    pub fn target(&self, member: &str, total: u32) -> u32 {
        let handed = self.handover.as_ref().and_then(|handover| handover.replicas.get(member));
        self.share(member, total).max(handed.copied().unwrap_or(0))
    }

    /// What a member keeps running beyond its share.
    pub fn surplus_in(&self, member: &str) -> u32 {
        self.surplus.get(member).copied().unwrap_or(0)
    }

    /// Whether every member and policy name is well formed. Whoever can edit an object can write its record, and these
    /// names are shown to operators.
    fn has_valid_names(&self) -> bool {
        // No `..`, so that a new field cannot be missed.
        let Self {
            members,
            hosts,
            leaving,
            held,
            inherited,
            overridden,
            no_local_endpoints,
            split,
            surplus,
            full,
            runs,
            volumes_in,
            handover,
            max_unavailable,
            max_surge,
            min_available,
            max_replicas,
            standby,
            application,
            follows: _,
            allowed: _,
            policy,
            mode: _,
            restored: _,
            manual: _,
            weighted: _,
            lost_at: _,
            runs_of: _,
            restarted_for: _,
            shares_budget: _,
            previous_revision: _,
        } = self;
        let sets = [members, hosts, volumes_in].into_iter().flatten();
        let sets = sets.chain(application.iter().flat_map(|own| [&own.members, &own.vacated]));
        let sets = sets.chain([leaving, held, inherited, overridden, no_local_endpoints]).flatten();
        let counts = [split, surplus, max_unavailable, max_surge, min_available, max_replicas]
            .into_iter()
            .chain([standby])
            .chain(full.iter().map(|full| &full.room));
        let counts = counts.chain(handover.iter().map(|handover| &handover.replicas)).flat_map(Counts::keys);
        let mut names = sets.chain(counts).chain(runs.keys());
        // A Job's hosts are taken from its runs.
        names.all(|name| check_name(name).is_ok() || self.is_unknown_host(name))
            && policy.as_deref().is_none_or(is_policy)
    }

    fn is_unknown_host(&self, name: &str) -> bool {
        name == Self::UNKNOWN_MEMBER && self.runs.get(name).is_some_and(|run| run.end.is_some())
    }

    /// Gives `new` all that is recorded of `old`, and returns whether that changed anything. If both are named,
    /// their replicas add up, and otherwise `old`'s entry wins.
    pub fn rename_member(&mut self, old: &str, new: &str) -> bool {
        fn rename<T>(map: &mut BTreeMap<String, T>, old: &str, new: &str) -> bool {
            map.remove(old).map(|value| map.insert(new.to_owned(), value)).is_some()
        }
        if old == new {
            return false;
        }
        // No `..`, so that a new field cannot be missed.
        let Self {
            members,
            hosts,
            leaving,
            held,
            inherited,
            overridden,
            no_local_endpoints,
            split,
            surplus,
            full,
            runs,
            volumes_in,
            handover,
            max_unavailable,
            max_surge,
            min_available,
            max_replicas,
            standby,
            application,
            follows: _,
            allowed: _,
            mode: _,
            policy: _,
            restored: _,
            manual: _,
            weighted: _,
            lost_at: _,
            runs_of: _,
            restarted_for: _,
            shares_budget: _,
            previous_revision: _,
        } = self;
        let mut is_changed = rename(runs, old, new) | rename(standby, old, new);
        is_changed |= full.as_mut().is_some_and(|full| rename(&mut full.room, old, new));
        let optional = [members, hosts, volumes_in].into_iter().flatten();
        let optional =
            optional.chain(application.iter_mut().flat_map(|own| [&mut own.members, &mut own.vacated]));
        for names in optional.chain([leaving, held, inherited, overridden, no_local_endpoints]) {
            if names.remove(old) {
                names.insert(new.to_owned());
                is_changed = true;
            }
        }
        for counts in [split, surplus, max_unavailable, max_surge, min_available, max_replicas]
            .into_iter()
            .chain(handover.as_mut().map(|handover| &mut handover.replicas))
        {
            if let Some(count) = counts.remove(old) {
                let sum = counts.entry(new.to_owned()).or_default();
                *sum = sum.saturating_add(count);
                is_changed = true;
            }
        }
        is_changed
    }
}

/// Whether this could be a policy's ID. An API server takes only DNS subdomains as the names of policies.
fn is_policy(id: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte);
    match id.split_once('/') {
        Some(("Placement" | "ClusterPlacement", name)) => {
            (1..=253).contains(&name.len()) && name.bytes().all(is_plain)
        }
        _ => id == "annotations",
    }
}

/// Why an annotation gave no [`Record`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// Not ours, or damaged. The placement can still be read from the copies.
    #[error("the placement record is malformed")]
    Malformed,
    /// Written by a later release, whose meaning this release must not guess.
    #[error("the placement record has version {0}, which needs a newer federate")]
    Newer(u64),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u64,
    #[serde(flatten)]
    body: T,
}

impl FromStr for Record {
    type Err = RecordError;

    fn from_str(text: &str) -> Result<Self, RecordError> {
        let stored: Versioned<serde_json::Value> =
            serde_json::from_str(text).map_err(|_| RecordError::Malformed)?;
        if stored.v > VERSION {
            return Err(RecordError::Newer(stored.v));
        }
        let mut record: Self = serde_json::from_value(stored.body).map_err(|_| RecordError::Malformed)?;
        for failure in record.runs.values_mut().filter_map(|run| run.end.as_mut()?.failure.as_mut()) {
            *failure = Ending::reason(failure);
        }
        if record.has_valid_names() { Ok(record) } else { Err(RecordError::Malformed) }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(&Versioned { v: VERSION, body: self }).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let text = r#"{"v":1,"mode":"divided","split":{"eu":2,"us":1}}"#;
        let record: Record = text.parse().unwrap();
        assert_eq!(record.split, [("eu".into(), 2), ("us".into(), 1)].into());
        assert_eq!(record.to_string(), text);
    }

    /// Every field that names members, each on its own.
    const NAMING: [&str; 18] = [
        r#""members":["NAME"]"#,
        r#""hosts":["NAME"]"#,
        r#""leaving":["NAME"]"#,
        r#""held":["NAME"]"#,
        r#""inherited":["NAME"]"#,
        r#""overridden":["NAME"]"#,
        r#""podless":["NAME"]"#,
        r#""split":{"NAME":2,"us":1}"#,
        r#""surplus":{"NAME":2}"#,
        r#""maxUnavailable":{"NAME":2}"#,
        r#""maxSurge":{"NAME":2}"#,
        r#""minAvailable":{"NAME":2}"#,
        r#""maxReplicas":{"NAME":2}"#,
        r#""standby":{"NAME":1}"#,
        r#""full":{"room":{"NAME":2},"until":"2026-01-01T00:00:00Z","tries":1}"#,
        r#""runs":{"NAME":{"uid":"1"}}"#,
        r#""volumesIn":["NAME"]"#,
        r#""handover":{"replicas":{"NAME":8}}"#,
    ];

    fn naming(field: &str, name: &str) -> Result<Record, RecordError> {
        format!(r#"{{"v":1,"mode":"divided",{}}}"#, field.replace("NAME", name)).parse()
    }

    #[test]
    fn a_member_is_renamed_in_every_field() {
        for field in NAMING {
            let mut record = naming(field, "a").unwrap();
            assert!(!record.rename_member("b", "eu") && !record.rename_member("a", "a"), "{field}");
            assert!(record.rename_member("a", "eu"), "{field}");
            assert_eq!(Ok(record), naming(field, "eu"));
        }
    }

    #[test]
    fn only_the_names_of_members_and_policies_are_read() {
        for text in
            ["$(reboot)", "a; b", r"\u001b[2J", "-a", "", "A", Record::UNKNOWN_MEMBER, &"a".repeat(254)]
        {
            for field in NAMING {
                assert_eq!(naming(field, text), Err(RecordError::Malformed), "{field} {text}");
            }
            assert_eq!(naming(r#""policy":"NAME""#, text), Err(RecordError::Malformed), "{text}");
            assert_eq!(naming(r#""policy":"Placement/NAME""#, text).is_ok(), text == "-a", "{text}");
        }
        for policy in ["annotations", "Placement/web.v2", "ClusterPlacement/a-1"] {
            assert!(naming(r#""policy":"NAME""#, policy).is_ok(), "{policy}");
        }
    }

    #[test]
    fn a_part_in_an_unknown_member_is_read_and_its_reason_is_plain() {
        let fields = r#""hosts":["an unknown member"],"runs":{"an unknown member":{"end":{"failure":"NAME","succeeded":0,"failed":0}}}"#;
        let failure = |text| naming(fields, text).unwrap().runs.pop_first().unwrap().1.end.unwrap().failure;
        assert_eq!(failure("PartVanished").unwrap(), "PartVanished");
        assert_eq!(failure(r"\u001b[2J`id`").unwrap(), "__2J_id_");
    }

    #[test]
    fn a_later_version_is_told_apart_from_damage() {
        assert_eq!(r#"{"v":2,"other":[]}"#.parse::<Record>(), Err(RecordError::Newer(2)));
        for text in ["", "{}", "[]", r#"{"v":1}"#, r#"{"v":1,"mode":"divided","split":{"a":-1}}"#] {
            assert_eq!(text.parse::<Record>(), Err(RecordError::Malformed), "{text}");
        }
    }
}
