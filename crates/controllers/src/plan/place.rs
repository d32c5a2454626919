//! Decides where a live object belongs, and records that on the hub.

use federate_api::{
    Mode, Record, RecordError,
    keys::{DEFAULT_PLACEMENT, MEMBERS_FINALIZER, ORPHAN_FINALIZER},
};

use super::{HubWrite, Notice, Plan, Snapshot, deliver, split};
use crate::{DefaultDeletion, model::HubObject};

pub fn plan(snapshot: &Snapshot, object: &HubObject) -> Plan {
    let namespace = if snapshot.key.is_namespace() { Some(object) } else { snapshot.namespace.as_deref() };
    let (Some(manifest), Some(namespace)) = (&object.manifest, namespace.filter(|ns| !ns.hub_only)) else {
        return forget_tombstone(snapshot).unwrap_or_default();
    };
    if let Some(Err(error @ RecordError::Newer(_))) = &object.record {
        return Plan {
            notices: vec![Notice::warning("InvalidPlacement", error.to_string())],
            ..Plan::default()
        };
    }

    let mut notices = Vec::new();
    let mode = match namespace.default_placement.as_deref().map(str::parse::<Mode>) {
        None => snapshot.settings.default_placement,
        Some(Ok(mode)) => mode,
        Some(Err(error)) => {
            let message = format!("the Namespace's annotation {DEFAULT_PLACEMENT} is ignored: {error}");
            notices.push(Notice::warning("InvalidPlacement", message));
            match object.record() {
                Some(last) => last.mode,
                None => return Plan { notices, ..Plan::default() },
            }
        }
    };
    let record = match (mode, object.replicas) {
        (Mode::None, _) => Record { mode, ..Record::default() },
        // Contents follow their Namespace's deletion, which is only readable once our finalizers are on it.
        _ if !snapshot.key.is_namespace() && namespace.manifest.is_some() && !namespace.is_claimed() => {
            return Plan::default();
        }
        (Mode::Divided, Some(total)) => match split::divide(snapshot, object, total) {
            Ok(split) => Record { mode, split },
            Err(wait) => return Plan { recheck: Some(wait), ..Plan::default() },
        },
        _ => Record { mode: Mode::Duplicated, ..Record::default() },
    };

    let finalizers = finalizers(snapshot, object, mode);
    if object.record() != Some(&record) || object.finalizers != finalizers {
        notices.extend((mode == Mode::None).then(deliver::stays_on_hub));
        return Plan { notices, ..HubWrite::Claim { finalizers, record }.into() };
    }
    forget_tombstone(snapshot).unwrap_or_else(|| deliver::plan(snapshot, object, manifest, &record, notices))
}

/// An object that is created again cancels what was owed for its predecessor.
fn forget_tombstone(snapshot: &Snapshot) -> Option<Plan> {
    snapshot.tombstone.as_ref().map(|_| HubWrite::Tombstone(None).into())
}

fn finalizers(snapshot: &Snapshot, object: &HubObject, mode: Mode) -> Vec<String> {
    let mut finalizers = object.finalizers.clone();
    if mode == Mode::None && !object.is_claimed() {
        return finalizers;
    }
    if !object.is_claimed() {
        finalizers.push(MEMBERS_FINALIZER.into());
    }
    // With `orphan`, an owned object would be orphaned when its owner is deleted with a cascade.
    match (
        snapshot.settings.default_deletion == DefaultDeletion::Orphan && !object.has_owners,
        object.orphans(),
    ) {
        (true, false) => finalizers.push(ORPHAN_FINALIZER.into()),
        (false, true) => finalizers.retain(|name| name != ORPHAN_FINALIZER),
        _ => {}
    }
    finalizers
}
