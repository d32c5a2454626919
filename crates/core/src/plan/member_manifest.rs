//! Builds one member's manifest: a version's content, with the member's overrides and its share of whatever is divided.

use std::sync::Arc;

use federate_api::{Mode, Override, Record, keys::RESTARTED_FOR};
use serde_json::{Value, json};

use super::{Action, MemberView, Problem, Snapshot};
use crate::{
    model::{HubObject, Manifest, Stable},
    policy::overrides,
};

/// What one member's copy should be.
pub struct MemberManifest {
    pub manifest: Arc<Manifest>,
    /// `None` for a kind that cannot be scaled.
    pub replicas: Option<u32>,
    adopts: bool,
    is_overridden: bool,
}

/// A version of an object, and what one member adds to it.
pub struct Parts<'a> {
    pub manifest: Arc<Manifest>,
    /// The winning policy's overrides for the member, each with its index.
    pub overrides: Vec<(usize, &'a Override)>,
    /// Those come from a Placement.
    pub is_tenants: bool,
    /// See [`RESTARTED_FOR`].
    pub restart: Option<&'a str>,
    pub replicas: Option<u32>,
    /// An override may set the replicas.
    pub is_whole: bool,
    /// The fields that the kind sets for the member.
    pub patch: Option<Value>,
}

fn unknown_overrides() -> Problem {
    Problem::overridden("its overrides are not known")
}

impl<'a> Parts<'a> {
    /// The stable version, with no replicas or patch.
    pub fn of_stable(snapshot: &Snapshot, stable: &'a Stable, member: &MemberView) -> Result<Self, Problem> {
        let mut overrides = Vec::new();
        for (index, rule) in stable.overrides.iter().enumerate() {
            let labels = member.cluster_info.labels.as_ref().ok_or_else(unknown_overrides)?;
            let mut names =
                member.cluster_info.former_names.iter().map(String::as_str).chain([&*member.name]);
            if rule.clusters.as_ref().is_none_or(|to| names.any(|name| to.matches(name, labels))) {
                overrides.push((index, rule));
            }
        }
        Ok(Self {
            manifest: Arc::new(Manifest::from_rendered(snapshot.kind, stable.content())),
            overrides,
            is_tenants: stable.spec.policy.starts_with("Placement/"),
            restart: stable.spec.restart.as_deref(),
            replicas: None,
            is_whole: true,
            patch: None,
        })
    }
}

impl MemberManifest {
    /// Builds one member's manifest from `stable`, or else from `manifest`. `patch` holds the fields that the kind sets for
    /// this member. The error is why the member's copy must stay as it is.
    pub fn new(
        snapshot: &Snapshot,
        object: &HubObject,
        (manifest, stable): (&Arc<Manifest>, Option<&Stable>),
        record: &Record,
        member: &MemberView,
        patch: Option<Value>,
    ) -> Result<Self, Problem> {
        let name = &*member.name;
        if !snapshot.allows(name) {
            let bound = snapshot.forbidding(name).map_or("the Namespace's placement", |policy| &policy.id);
            return Err(Problem::waiting(format!("is outside {bound}")));
        }
        let (replicas, is_whole) = (planned_replicas(object, record, name), record.mode != Mode::Divided);
        if let Some(stable) = stable {
            let parts = Parts { replicas, is_whole, patch, ..Parts::of_stable(snapshot, stable, member)? };
            return Self::build(snapshot, member, object, parts);
        }
        let overrides = match (snapshot.policy(), &member.cluster_info.labels) {
            _ if !record.overridden.contains(name) => Vec::new(),
            (Some(policy), Some(labels)) => {
                overrides::matching(policy, &snapshot.key, object, overrides::Member { name, labels })
                    .collect()
            }
            _ => return Err(unknown_overrides()),
        };
        let parts = Parts {
            manifest: manifest.clone(),
            overrides,
            is_tenants: snapshot
                .policy()
                .and_then(|policy| policy.key())
                .is_some_and(|key| key.parent().is_some()),
            restart: snapshot
                .staging
                .as_ref()
                .map_or(&record.restarted_for, |staging| &staging.restart)
                .as_deref(),
            replicas,
            is_whole,
            patch,
        };
        Self::build(snapshot, member, object, parts)
    }

    /// Puts the parts together. Enforced policies select by the labels of `object`.
    pub fn build(
        snapshot: &Snapshot,
        member: &MemberView,
        object: &HubObject,
        parts: Parts<'_>,
    ) -> Result<Self, Problem> {
        let Parts { manifest, overrides: own, is_tenants, restart, mut replicas, is_whole, patch } = parts;
        let (key, adopts) = (&snapshot.key, snapshot.adopts());
        // The policy with the highest priority has the last word.
        let enforcing = snapshot.rules.enforcing(key, object).rev();
        let enforcing = Vec::from_iter(enforcing.filter(|policy| !policy.spec.overrides.is_empty()));
        if own.is_empty() && enforcing.is_empty() && restart.is_none() && patch.is_none() {
            return Ok(Self { manifest, replicas, adopts, is_overridden: false });
        }
        let (mut copy, mut is_overridden) = (manifest.render(key, replicas), !own.is_empty());
        if is_overridden || !enforcing.is_empty() {
            let labels = member.cluster_info.labels.as_ref().ok_or_else(unknown_overrides)?;
            let target = overrides::Member { name: &member.name, labels };
            let granted = overrides::rights(key, &copy).filter(|_| is_tenants);
            copy = overrides::apply(copy, own.into_iter(), target).map_err(Problem::overridden)?;
            if granted.is_some() && granted != overrides::rights(key, &copy) {
                return Err(Problem::overridden(
                    "only a ClusterPlacement may override what a role or binding grants",
                ));
            }
            for policy in enforcing {
                let mut rules = overrides::matching(policy, key, object, target).peekable();
                is_overridden |= rules.peek().is_some();
                copy = overrides::apply(copy, rules, target)
                    .map_err(|why| Problem::overridden(format!("in {}, {why}", policy.id)))?;
            }
            let overridden_replicas = snapshot.kind.replicas(&copy);
            if overridden_replicas != replicas && (overridden_replicas.is_none() || !is_whole) {
                return Err(Problem::overridden(
                    "an override can only set the replicas of a duplicated workload, to a number",
                ));
            }
            replicas = overridden_replicas;
        }
        // These fields are set last, so that no override can undo them.
        if let (Some(restart), Some(template)) = (restart, copy.pointer_mut("/spec/template")) {
            json_patch::merge(template, &json!({"metadata": {"annotations": {RESTARTED_FOR: restart}}}));
        }
        if let Some(patch) = patch {
            json_patch::merge(&mut copy, &patch);
        }
        Ok(Self {
            manifest: Arc::new(Manifest::from_rendered(snapshot.kind, copy)),
            replicas,
            adopts,
            is_overridden,
        })
    }

    /// Marks content that is not the hub object's own, so that the hub's admission sees it before a member does.
    pub fn unchecked(self) -> Self {
        Self { is_overridden: true, ..self }
    }

    /// The action that gives a member this content, with these replicas.
    pub fn apply(&self, member: &MemberView, replicas: Option<u32>) -> Action {
        let uid = member.copy.present().map(|copy| copy.uid.clone());
        Action::Apply {
            manifest: self.manifest.clone(),
            replicas,
            uid,
            adopts: self.adopts,
            is_overridden: self.is_overridden,
        }
    }
}

/// The replica count of a member's copy: its share plus its surplus. `None` for a kind that cannot be scaled.
pub fn planned_replicas(object: &HubObject, record: &Record, member: &str) -> Option<u32> {
    let planned = |total| record.target(member, total).saturating_add(record.surplus_in(member));
    object.replicas.map(|total| planned(total).min(i32::MAX as u32))
}
