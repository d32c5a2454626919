//! The invariants. Their checks read the servers and the zone, and none of the controller's caches or plans.
//!
//! [`InvariantChecker`] checks each write as it lands. `convergence` checks the state once all faults have ended.

pub mod convergence;
mod intent;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use federate_api::keys::{
    APPROVED, FIELD_MANAGER, ORPHAN_FINALIZER, RELEASED_BY, SHARED_BY, SYSTEM_NAMESPACE,
};
use federate_api::{Key, Resource};
use federate_dns::Change;
use serde_json::Value;
use tokio::time::Instant;

use self::intent::{Act, Intents};
use super::{
    manifests::SECRET_PREFIX,
    members::MEMBERS,
    resources::{
        ADMISSION_BINDING, ADMISSION_POLICY, CLAIM, CONFIG_MAP, CRD, FEDERATION, JOB, NAMESPACE, PLACEMENT,
        SERVICE_EXPORT, TOMBSTONE, has_finalizer, is_managed, is_owned_by, is_terminating, items, lease_key,
        owners, pause_key, record, subject_of, text,
    },
    server::Server,
    zone::Zone,
};

/// How long after a restore of the hub a leader may still go by the Lease and the pause that it saw before.
const RESTORE_GRACE: Duration = Duration::from_secs(15);
/// How long the check that a namespace is empty can take, when a member asks for a wait between its lists.
const MAX_TENANT_CHECK: Duration = Duration::from_secs(35);

pub struct InvariantChecker {
    intents: Intents,
    restored_at: Option<Instant>,
    /// When a controller last listed each kind in each member's users' namespace.
    listed_at: BTreeMap<(&'static str, &'static Resource), Instant>,
    /// The members in which each Job has started. A Job is known by its image, which no other Job has.
    started_jobs: BTreeSet<(String, &'static str)>,
}

/// Whether a copy was released and has not been edited since, so that a new hub object may take it back.
fn can_be_taken_back(copy: &Value) -> bool {
    copy["metadata"]["annotations"][RELEASED_BY] == FEDERATION
        && items(&copy["metadata"]["managedFields"]).iter().all(|entry| entry["manager"] == FIELD_MANAGER)
}

/// Whether a cluster set of this federation has made an object.
pub fn is_shared(object: &Value) -> bool {
    object["metadata"]["labels"][SHARED_BY] == FEDERATION
}

/// Whether a hub object is one that every controller installs if it is missing, even a standby or under a pause.
fn is_installed(key: &Key) -> bool {
    [ADMISSION_POLICY, ADMISSION_BINDING].contains(&key.resource)
        || *key == federate_state::install::roles::for_tenants().0
        || (key.resource == CRD && key.name.ends_with(".federate.dev"))
        || *key == NAMESPACE.key("", SYSTEM_NAMESPACE)
        || ["federation", "settings"].iter().any(|name| *key == CONFIG_MAP.key(SYSTEM_NAMESPACE, name))
}

impl InvariantChecker {
    pub fn new() -> Self {
        Self {
            intents: Intents::new(),
            restored_at: None,
            listed_at: BTreeMap::new(),
            started_jobs: BTreeSet::new(),
        }
    }

    /// Reads the hub's latest changes. `is_cut_off` says that some controller cannot follow the hub.
    pub fn observe(&mut self, hub: &mut Server, is_cut_off: bool) {
        self.intents.observe(hub, is_cut_off);
    }

    pub fn observe_restore(&mut self) {
        self.restored_at = Some(Instant::now());
    }

    pub fn observe_list(&mut self, member: &'static str, resource: &'static Resource) {
        self.listed_at.insert((member, resource), Instant::now());
    }

    /// Only the Lease's holder writes, and not once it has acknowledged a pause. `hub_key` is the object, if the write
    /// goes to the hub.
    pub fn check_writer(&self, hub: &Server, writer: &str, hub_key: Option<&Key>) -> Result<(), String> {
        if hub_key.is_some_and(is_installed)
            || self.restored_at.is_some_and(|at| at.elapsed() < RESTORE_GRACE)
        {
            return Ok(());
        }
        if hub.get(&lease_key()).is_none_or(|lease| lease["spec"]["holderIdentity"] != writer) {
            return Err(format!("election: {writer} wrote without holding the Lease"));
        }
        let is_acknowledged =
            hub.get(&pause_key()).is_some_and(|pause| pause["data"]["acknowledged"] == "true");
        if is_acknowledged && hub_key != Some(&pause_key()) {
            return Err(format!("pause: {writer} wrote while the pause was acknowledged"));
        }
        Ok(())
    }

    /// A write to a member changes nothing foreign, and follows from what the hub has recorded.
    pub fn check_member_write(
        &self,
        member: &Server,
        key: &Key,
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<(), String> {
        let name = member.name;
        let is_export_status = |old: &Value| {
            key.resource == SERVICE_EXPORT
                && new.is_some_and(|new| new["spec"] == old["spec"] && !is_terminating(new))
        };
        let is_for_set = match old {
            Some(old) => is_shared(old) || is_export_status(old),
            None => key.resource == CRD || new.is_some_and(is_shared),
        };
        if is_for_set {
            return Ok(());
        }
        let is_delete = new.is_none_or(is_terminating) && !old.is_some_and(is_terminating);
        // A released copy that cannot be updated is taken back by an orphaning delete and a create.
        let is_taken_back = old.is_some_and(|old| !is_managed(old) && can_be_taken_back(old))
            && new.is_some_and(|new| is_managed(new) || has_finalizer(new, ORPHAN_FINALIZER));
        if old.is_some_and(|old| !is_managed(old)) && !is_taken_back {
            return Err(format!("promise 2: {key} in {name} was not ours"));
        }
        let (act, promise) = match new {
            _ if is_taken_back => (Act::Write, 7),
            _ if is_delete => (Act::Delete, 1),
            Some(new) if is_managed(new) => (Act::Write, 7),
            _ => (Act::Release, 7),
        };
        if !self.intents.allow(key, name, act) {
            return Err(format!(
                "promise {promise}: the hub has no record that allows {act:?} of {key} in {name}"
            ));
        }
        match self.foreign_tenant(member, key).filter(|_| act == Act::Delete) {
            Some(tenant) => {
                Err(format!("namespaces: {key} was deleted in {name} with the foreign {tenant} in it"))
            }
            None => Ok(()),
        }
    }

    /// A foreign object in a namespace. Kubernetes has no delete on condition that a namespace is empty, so an object
    /// that has changed since the controller's check listed its kind does not count.
    fn foreign_tenant<'a>(&self, member: &'a Server, namespace: &Key) -> Option<&'a Key> {
        let came_too_late = |key: &Key| {
            let changed_at = member.history(key).next_back().unwrap().at;
            let listed_at = self.listed_at.get(&(member.name, key.resource));
            listed_at.is_some_and(|at| *at <= changed_at && at.elapsed() < MAX_TENANT_CHECK)
        };
        let mut contents = member
            .objects
            .iter()
            .filter(|(key, _)| namespace.is_namespace() && key.namespace == namespace.name);
        let found = contents.find(|(key, object)| {
            !(is_managed(object)
                || is_shared(object)
                || is_terminating(object)
                || !owners(object).is_empty()
                || came_too_late(key))
        });
        found.map(|(key, _)| key)
    }

    /// The controller writes the records that allow its own deletes, so each record must follow from a user's act.
    pub fn check_hub_write(
        &self,
        hub: &Server,
        key: &Key,
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<(), String> {
        check_orphan_finalizer(hub, key, old, new)?;
        let Some(new) = new else { return Ok(()) };
        let shown = [&new["metadata"]["annotations"], &new["message"], &new["status"]];
        if shown.iter().any(|part| part.to_string().contains(SECRET_PREFIX)) {
            return Err(format!("promise 8: {key} quotes a Secret"));
        }
        if key.resource == TOMBSTONE {
            let subject = subject_of(new);
            return match intent::owed(new).find(|(member, act)| !self.intents.allow(&subject, member, *act)) {
                Some((member, act)) => {
                    Err(format!("promise 1: nobody asked for {act:?} of {subject} in {member}"))
                }
                None => Ok(()),
            };
        }
        let Some(now) = record(new) else { return Ok(()) };
        let before = old.and_then(record).unwrap_or_default();
        let approved = old.map_or("", |old| text(&old["metadata"]["annotations"][APPROVED]));
        for member in MEMBERS.into_iter().filter(|member| !self.intents.allow(key, member, Act::Delete)) {
            let leaves = now.leaving.contains(member) && !before.leaving.contains(member);
            let inherits = now.inherited.contains(member) && !before.inherited.contains(member);
            // A Job's part stays in a member that the policy has dropped until the part has ended.
            let has_ended =
                key.resource == JOB && before.members.as_ref().is_some_and(|names| !names.contains(member));
            // A policy's count asks for the removal of the copies beyond it.
            let count = hub
                .get(&PLACEMENT.key(&key.namespace, &key.name))
                .and_then(|own| own["spec"]["scheduling"]["count"].as_u64());
            let is_beyond_count =
                count.is_some() && count == now.members.as_ref().map(|names| names.len() as u64);
            if inherits
                || (leaves && !has_ended && !is_beyond_count && !self.intents.policy_drops(member, &now))
            {
                return Err(format!("promise 1: nobody asked for {key} to leave {member}"));
            }
            if leaves && key.resource == CLAIM && !approved.split(',').any(|name| name == member) {
                return Err(format!("claims: {key} leaves {member} without approval"));
            }
        }
        Ok(())
    }

    /// No change touches a name that someone else has created.
    pub fn check_zone_write(zone: &Zone, changes: &[Change]) -> Result<(), String> {
        match changes.iter().find(|change| zone.foreign_names.contains(&change.name)) {
            Some(change) => Err(format!("DNS: the foreign name {} was changed", change.name)),
            None => Ok(()),
        }
    }

    /// A Job's part never runs twice, unless an operator has destroyed the record of the first run.
    pub fn check_job_start(
        &mut self,
        member: &'static str,
        job: &Value,
        lost_intent: &BTreeSet<Key>,
    ) -> Result<(), String> {
        let key = JOB.key_of(job).unwrap();
        let image = text(&job["spec"]["template"]["spec"]["containers"][0]["image"]);
        if is_managed(job) && !self.started_jobs.insert((image.into(), member)) && !lost_intent.contains(&key)
        {
            return Err(format!("jobs: {key} ran twice in {member}"));
        }
        Ok(())
    }
}

/// The finalizer `orphan` decides what happens to dependents. An owned object must not get it, or its owner's deletion
/// would release its copies. A deleted owner must keep it until the garbage collector has detached its dependents, or
/// those would be deleted.
fn check_orphan_finalizer(
    hub: &Server,
    key: &Key,
    old: Option<&Value>,
    new: Option<&Value>,
) -> Result<(), String> {
    let Some(old) = old else { return Ok(()) };
    let has_dependents =
        || hub.objects.values().any(|object| is_owned_by(object, old) && is_propagated(object));
    match (has_finalizer(old, ORPHAN_FINALIZER), new.is_some_and(|new| has_finalizer(new, ORPHAN_FINALIZER)))
    {
        (false, true) if !owners(old).is_empty() => {
            Err(format!("owners: {key} has an owner, and was given `orphan`"))
        }
        (true, false) if is_terminating(old) && has_dependents() => {
            Err(format!("owners: {key} lost `orphan` before its dependents were detached"))
        }
        _ => Ok(()),
    }
}

fn is_propagated(object: &Value) -> bool {
    record(object).is_some()
}
