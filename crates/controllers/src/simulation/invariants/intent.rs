//! Tracks which writes to members the hub's objects and Tombstones allow, and which they allowed a moment ago.

use std::{collections::BTreeMap, time::Duration};

use federate_api::Key;
use federate_api::{
    Names, Record,
    keys::{MEMBERS_FINALIZER, ORPHAN_FINALIZER, SYSTEM_NAMESPACE},
};
use serde_json::Value;
use tokio::time::Instant;

use crate::simulation::{
    manifests::policy_key,
    members::MEMBERS,
    resources::{
        RELEASE, TOMBSTONE, has_finalizer, is_terminating, items, orphan_guard_keys, record, subject_of, text,
    },
    server::{NetworkFault, Server},
};

/// How long a controller that reaches the hub may still act on an intent that has ended: the longest backoff of a
/// relist, with room for a lagging event and a request in flight.
const GRACE: Duration = Duration::from_secs(10);
/// A request that was sent to a silent server fails only after this long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A deletion that is not this much newer than the guard of `orphan` is treated as a release.
const GUARD_WARM_UP: Duration = Duration::from_secs(2);

/// What a controller does to a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Act {
    Write,
    Delete,
    Release,
}

/// A clock that runs only while every controller can follow the hub. The grace period is measured on it.
struct ConnectedTime {
    earlier: Duration,
    /// When the present stretch began, or will begin; `None` during an outage.
    since: Option<Instant>,
    is_silent: bool,
    /// When the last request that was sent into silence has timed out.
    stuck_until: Instant,
}

impl ConnectedTime {
    fn now(&self) -> Duration {
        self.earlier + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn set_fault(&mut self, fault: NetworkFault) {
        self.earlier = self.now();
        if std::mem::replace(&mut self.is_silent, fault == NetworkFault::Silent) {
            self.stuck_until = Instant::now() + REQUEST_TIMEOUT;
        }
        let is_connected = matches!(fault, NetworkFault::None | NetworkFault::Lagging);
        self.since = is_connected.then(|| self.stuck_until.max(Instant::now()));
    }
}

pub struct Intents {
    time: ConnectedTime,
    /// What the hub allows now, for each object.
    current: BTreeMap<Key, Vec<(&'static str, Act)>>,
    /// What the hub has allowed, and when that ended.
    ended: BTreeMap<(Key, &'static str, Act), Duration>,
    /// The members that the policy selects now.
    selected: Option<Names>,
    /// The policy's earlier selections, and when each ended.
    ended_selections: BTreeMap<Names, Duration>,
}

pub fn names(list: &Value) -> Names {
    items(list).iter().map(|name| text(name).to_owned()).collect()
}

/// The members that the policy selects, if there is a policy and it selects any.
pub fn selected_members(hub: &Server) -> Option<Names> {
    let listed = names(&hub.get(&policy_key())?["spec"]["clusters"]["names"]);
    Some(listed).filter(|listed| MEMBERS.iter().any(|member| listed.contains(*member)))
}

/// The work that a Tombstone owes.
pub fn owed(tombstone: &Value) -> impl Iterator<Item = (&'static str, Act)> {
    let act = if tombstone["spec"]["action"] == "Delete" { Act::Delete } else { Act::Release };
    let is_owed = |name: &&str| items(&tombstone["spec"]["members"]).iter().any(|owed| owed["name"] == *name);
    MEMBERS.into_iter().filter(is_owed).map(move |name| (name, act))
}

/// What the deletion of a hub object allows in every member.
fn removals(hub: &Server, key: &Key, object: &Value) -> Vec<Act> {
    let orphans = |object: &Value| is_terminating(object) && has_finalizer(object, ORPHAN_FINALIZER);
    let time =
        |object: &Value, field: &str| text(&object["metadata"][field]).parse::<jiff::Timestamp>().unwrap();
    let is_guarded = orphan_guard_keys().iter().all(|guard| {
        hub.get(guard).is_some_and(|guard| {
            time(guard, "creationTimestamp") + GUARD_WARM_UP < time(object, "deletionTimestamp")
        })
    });
    if orphans(object)
        || !is_guarded
        || key.parent().and_then(|namespace| hub.get(&namespace)).is_some_and(orphans)
    {
        vec![Act::Release]
    } else {
        vec![Act::Delete]
    }
}

fn allowed_by(hub: &Server, key: &Key, object: &Value) -> Vec<(&'static str, Act)> {
    if !has_finalizer(object, MEMBERS_FINALIZER) {
        return Vec::new();
    }
    if is_terminating(object) {
        return removals(hub, key, object)
            .into_iter()
            .flat_map(|act| MEMBERS.map(|name| (name, act)))
            .collect();
    }
    let Some(record) = record(object) else { return Vec::new() };
    let writes = MEMBERS.into_iter().filter(|name| record.concerns(name)).map(|name| (name, Act::Write));
    let deletes =
        MEMBERS.into_iter().filter(|name| record.leaving.contains(*name) || record.inherited.contains(*name));
    let deletes = deletes.chain(MEMBERS.into_iter().filter(|_| is_new_in_a_release(hub, key)));
    writes.chain(deletes.map(|name| (name, Act::Delete))).collect()
}

/// Whether a release has brought an object that no member had, so that members without that release may lose it.
fn is_new_in_a_release(hub: &Server, key: &Key) -> bool {
    let entry = format!("{}/{}/{}", key.resource.group, key.resource.kind, key.name);
    hub.within(SYSTEM_NAMESPACE).any(|(own, release)| {
        own.resource == RELEASE && release["spec"]["changes"][&entry]["newSince"].is_string()
    })
}

/// Until a staged deletion is complete, members keep or get back the stable version.
fn allowed_by_tombstone(tombstone: &Value) -> impl Iterator<Item = (&'static str, Act)> {
    let keeps = MEMBERS.into_iter().filter(|_| tombstone["spec"]["staged"] == true);
    owed(tombstone).chain(keeps.map(|name| (name, Act::Write)))
}

impl Intents {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            time: ConnectedTime {
                earlier: Duration::ZERO,
                since: Some(now),
                is_silent: false,
                stuck_until: now,
            },
            current: BTreeMap::new(),
            ended: BTreeMap::new(),
            selected: None,
            ended_selections: BTreeMap::new(),
        }
    }

    /// See [`InvariantChecker::observe`](super::InvariantChecker::observe).
    pub fn observe(&mut self, hub: &mut Server, is_cut_off: bool) {
        self.time.set_fault(if is_cut_off { NetworkFault::Silent } else { hub.fault });
        let now = self.time.now();
        let mut changed = Vec::new();
        for (key, object) in std::mem::take(&mut hub.unchecked) {
            if key == policy_key() {
                let earlier = std::mem::replace(&mut self.selected, selected_members(hub));
                self.ended_selections.extend(earlier.map(|names| (names, now)));
            } else if key.resource == RELEASE {
                changed.extend(
                    hub.within(text(&object["spec"]["report"]["namespace"]))
                        .map(|(content, _)| content.clone()),
                );
            } else if key.is_namespace() {
                changed.extend(hub.within(&key.name).map(|(content, _)| content.clone()));
            }
            changed.push(if key.resource == TOMBSTONE { subject_of(&object) } else { key });
        }
        if changed.is_empty() {
            return;
        }
        let tombstones = hub.within(SYSTEM_NAMESPACE).filter(|(key, _)| key.resource == TOMBSTONE);
        let tombstones: BTreeMap<_, _> =
            tombstones.map(|(_, tombstone)| (subject_of(tombstone), tombstone)).collect();
        for key in changed {
            let by_object = hub.get(&key).into_iter().flat_map(|object| allowed_by(hub, &key, object));
            let allowed = by_object.chain(
                tombstones.get(&key).into_iter().flat_map(|tombstone| allowed_by_tombstone(tombstone)),
            );
            let earlier = self.current.insert(key.clone(), allowed.collect()).unwrap_or_default();
            self.ended.extend(earlier.into_iter().map(|(member, act)| ((key.clone(), member, act), now)));
        }
    }

    fn is_recent(&self, ended_at: Duration) -> bool {
        self.time.now() < ended_at + GRACE
    }

    pub fn allow(&self, key: &Key, member: &'static str, act: Act) -> bool {
        // A namespace that holds a foreign object is released in place of being deleted.
        (key.is_namespace() && act == Act::Release && self.allow(key, member, Act::Delete))
            || self.current.get(key).is_some_and(|allowed| allowed.contains(&(member, act)))
            || self.ended.get(&(key.clone(), member, act)).is_some_and(|at| self.is_recent(*at))
    }

    /// Whether `record` follows a present or recent selection of the policy that leaves `member` out. The record may
    /// lack a selected member that has never answered.
    pub fn policy_drops(&self, member: &str, record: &Record) -> bool {
        let recent =
            self.ended_selections.iter().filter(|(_, at)| self.is_recent(**at)).map(|(names, _)| names);
        recent.chain(&self.selected).any(|selected| {
            !selected.contains(member)
                && record.members.as_ref().is_some_and(|members| members.is_subset(selected))
        })
    }
}
