//! `federate approve`: lists the changes that wait for approval, and approves them. The removal guard holds changes of
//! placement, an application holds the moves of its established workloads, and a restore holds the Tombstones from
//! its backup.

use std::sync::Arc;

use federate_api::{
    Key, Resource, Shape,
    keys::APPROVED,
    resources::{CLUSTER, CLUSTER_PLACEMENT, PLACEMENT},
};
use federate_client::Verb;
use federate_core::{
    application::{Application, Assignment, Workload},
    kinds,
    model::CachedTombstone,
    plan::name_some,
    policy::Pending,
};
use serde_json::json;

use super::{Inspector, text::shell_word};
use crate::CommandError;

/// What an approval names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// A policy, a member's Cluster, or one object.
    Object(Key),
    /// The applications of a namespace.
    Application(String),
    /// Every Tombstone from a backup.
    Tombstones,
}

const APPLICATION: &str = "application";
const TOMBSTONES: &str = "tombstones";

/// As arguments of `federate approve`, quoted for a shell. The kind comes first, so no name passes for a flag.
impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let key = match self {
            Self::Object(key) => key,
            Self::Application(namespace) => return write!(f, "{APPLICATION} -n {}", shell_word(namespace)),
            Self::Tombstones => return f.write_str(TOMBSTONES),
        };
        let Resource { group, kind, .. } = *key.resource;
        // Two custom kinds may have one name.
        let is_plain = group == "federate.dev" || kinds::special(group, kind).is_some() || group.is_empty();
        let suffix = if is_plain { String::new() } else { format!(".{group}") };
        f.write_str(&shell_word(&format!("{}{suffix}/{}", kind.to_lowercase(), key.name)))?;
        if key.namespace.is_empty() { Ok(()) } else { write!(f, " -n {}", shell_word(&key.namespace)) }
    }
}

/// One object's change that waits for approval.
pub struct Held {
    /// The change in a few words.
    pub description: String,
    /// The scopes that approve the change, beginning with its cause.
    pub scopes: Vec<Scope>,
    change: Change,
}

impl Held {
    /// Whether the change is to this namespace, or to an object in it.
    pub fn is_in(&self, namespace: &str) -> bool {
        let key = match &self.change {
            Change::Placement { key, .. } => key,
            Change::Tombstone { tombstone, .. } => &tombstone.of,
        };
        namespace == if key.is_namespace() { &*key.name } else { &*key.namespace }
    }
}

enum Change {
    Placement { key: Key, removed: String },
    Tombstone { tombstone: Arc<CachedTombstone>, members: Vec<String> },
}

impl Inspector {
    /// Reads `KIND/NAME`, as kubectl would.
    pub fn scope(&self, text: &str, namespace: &str) -> Result<Scope, CommandError> {
        match text {
            TOMBSTONES => return Ok(Scope::Tombstones),
            APPLICATION => return Ok(Scope::Application(namespace.to_owned())),
            _ => {}
        }
        // A Tombstone can outlive its kind.
        let mut known = self.resources();
        let tombstones = self.view.hub.tombstones.all();
        known.extend(
            tombstones
                .iter()
                .map(|(_, tombstone)| (tombstone.of.resource, !tombstone.of.namespace.is_empty())),
        );
        super::find_resource(&known, text, namespace).map(Scope::Object).ok_or_else(|| {
            CommandError::Refused(format!(
                "{text:?} names nothing to approve; write placement/NAME, clusterplacement/NAME, cluster/NAME, an object's KIND/NAME, {APPLICATION} or {TOMBSTONES}"
            ))
        })
    }

    /// Everything that waits for approval.
    pub fn held(&self) -> Vec<Held> {
        let removal_guard = self.view.removal_guard(&self.view.policy_snapshot());
        let held = |(key, pending): (&Key, &Pending)| {
            let members = pending.removed.iter().map(|name| CLUSTER.key("", name));
            let (relabelled, others): (Vec<_>, Vec<_>) =
                members.partition(|cluster| removal_guard.relabelled.contains(&*cluster.name));
            let lost = self.recorded_policy(key).filter(|_| pending.is_lost);
            let scopes = relabelled
                .into_iter()
                .chain(pending.policy.clone())
                .chain(lost)
                .chain([key.clone()])
                .chain(others);
            Held {
                description: pending.describe(key),
                scopes: scopes.map(Scope::Object).collect(),
                change: Change::Placement {
                    key: key.clone(),
                    removed: Vec::from_iter(pending.removed.iter().cloned()).join(","),
                },
            }
        };
        let tombstones = self.view.hub.tombstones.all();
        removal_guard
            .held()
            .map(held)
            .chain(self.held_workloads())
            .chain(tombstones.into_iter().filter_map(|(_, tombstone)| self.held_tombstone(tombstone)))
            .collect()
    }

    /// The workloads that stay where they are although their application belongs elsewhere.
    fn held_workloads(&self) -> Vec<Held> {
        let held = |application: &Application, key: &Key| {
            let assignment = application.assign(key, self.view.clock.now())?;
            let losing = Vec::from_iter(assignment.held?);
            let has_data = application.workload(key).is_some_and(Workload::has_data);
            let description = match (application.record.shape, losing.is_empty(), has_data) {
                (_, false, true) => format!("move {key} out of {}, without its data", name_some(&losing)),
                (_, false, false) => format!("move {key} out of {}", name_some(&losing)),
                (Shape::AddOn, _, true) => {
                    format!("run {key} in every member, each new copy with empty volumes")
                }
                (Shape::AddOn, _, false) => format!("run {key} in every member"),
                (shape, ..) => format!("place {key} as its application ({shape}) needs"),
            };
            // A change to a workload with data is approved only by its name.
            let whole = (!has_data).then(|| Scope::Application(application.namespace.clone()));
            let removed =
                if losing.is_empty() { Assignment::NO_REMOVAL.to_owned() } else { losing.join(",") };
            Some(Held {
                description,
                scopes: whole.into_iter().chain([Scope::Object(key.clone())]).collect(),
                change: Change::Placement { key: key.clone(), removed },
            })
        };
        let all = self.view.all_applications();
        let applications = all.iter().flat_map(|of_namespace| of_namespace.iter());
        applications
            .flat_map(|own| own.workloads.iter().filter_map(|workload| held(own, &workload.key)))
            .collect()
    }

    /// A Tombstone's scopes include no member or namespace, so that an approval meant for an edit cannot approve it.
    fn held_tombstone(&self, tombstone: Arc<CachedTombstone>) -> Option<Held> {
        let members = Some(self.awaiting_approval(&tombstone)).filter(|members| !members.is_empty())?;
        let removal = CachedTombstone::describe(&tombstone.of, tombstone.spec.action, &name_some(&members));
        let Key { resource, namespace, name } = &tombstone.of;
        let resource = self
            .view
            .hub
            .kind_cache(resource.group, resource.kind)
            .map_or(*resource, |kind_cache| kind_cache.resource());
        Some(Held {
            description: format!(
                "{removal} (a backup has its deletion at {:.0}; it may have been applied again since)",
                tombstone.spec.deleted_at.0
            ),
            scopes: vec![Scope::Object(resource.key(namespace, name)), Scope::Tombstones],
            change: Change::Tombstone { tombstone, members },
        })
    }

    /// The policy that an object's placement record names. The object's author can forge the record, so any other kind of
    /// object in it is ignored.
    fn recorded_policy(&self, key: &Key) -> Option<Key> {
        let object = self.view.hub.object(key)?;
        let policies = [(PLACEMENT, true), (CLUSTER_PLACEMENT, false)];
        super::find_resource(&policies, object.record()?.policy.as_ref()?, &key.namespace)
    }

    /// Approves exactly this change: if it has grown since, it stays held. A pause does not stop an approval, which is
    /// the user's own write and takes effect after the pause. Returns the members whose copy stays all the same, because
    /// it has changed since a backup's Tombstone was made.
    pub async fn approve(&self, held: &Held) -> Result<Vec<String>, CommandError> {
        let (key, removed) = match &held.change {
            Change::Placement { key, removed } => (key, removed),
            Change::Tombstone { tombstone, members } => {
                return self.approve_tombstone(tombstone, members).await;
            }
        };
        let patch = json!({"metadata": {"annotations": {APPROVED: removed}}});
        match self.view.ungated_client.call(key, Verb::Merge(&patch)).await {
            Err(error) if error.code() != Some(404) => Err(CommandError::Hub(error)),
            _ => Ok(Vec::new()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_is_one_word_of_a_command_whatever_its_name() {
        let scope = |name| Scope::Object(PLACEMENT.key("shop", name)).to_string();
        assert_eq!(scope("-web"), "placement/-web -n shop");
        assert_eq!(scope("a; $(b)\x1b"), r"'placement/a; $(b)'$'\x1b' -n shop");
    }
}
