//! Creates Tombstones, and carries out the deletions and releases that they record.

use federate_api::{ObjectRef, OwedMember, Removal, TombstoneSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::remove::step;
use crate::{
    model::{CachedTombstone, HubObject},
    plan::{Action, Event, HubWrite, MemberView, Plan, Snapshot},
};

/// A new Tombstone for the snapshot's object in these members.
pub fn for_members<'a>(
    snapshot: &Snapshot,
    action: Removal,
    members: impl Iterator<Item = &'a MemberView>,
) -> TombstoneSpec {
    let members = members.map(|member| OwedMember {
        name: member.name.to_string(),
        copy_uid: member.last_known.as_ref().map(|copy| copy.uid.to_string()),
        copy_digest: member.last_known.as_deref().map(CachedTombstone::digest_of),
        restored: false,
        approved: false,
        replicas: None,
        patch: None,
    });
    TombstoneSpec {
        object: ObjectRef::of(&snapshot.key),
        action,
        deleted_at: Time(snapshot.now),
        members: members.collect(),
        awaits_uid: None,
        staged: false,
    }
}

/// Whether the snapshot's Tombstone was stored in advance for this live object, and not for an earlier one of its name.
pub fn belongs_to(snapshot: &Snapshot, object: &HubObject) -> bool {
    snapshot.tombstone.as_ref().is_some_and(|stored| stored.spec.awaits_uid.as_ref() == Some(&object.uid))
}

/// The write that gives a live object the `wanted` Tombstone, unless the stored one awaits the same UID in the same
/// members. Usually none is wanted: the record has taken over what still matters of an earlier object's Tombstone.
pub fn replace(snapshot: &Snapshot, wanted: Option<TombstoneSpec>) -> Option<Plan> {
    let scope = |spec: &TombstoneSpec| {
        (spec.awaits_uid.clone(), Vec::from_iter(spec.members.iter().map(|owed| owed.name.clone())))
    };
    let stored = snapshot.tombstone.as_ref().map(|stored| scope(&stored.spec));
    (wanted.as_ref().map(scope) != stored).then(|| HubWrite::Tombstone(wanted).into())
}

fn entry<'a>(tombstone: &'a TombstoneSpec, member: &MemberView) -> Option<&'a OwedMember> {
    tombstone.members.iter().find(|owed| owed.name == *member.name)
}

fn spares(tombstone: &TombstoneSpec, owed: &OwedMember, member: &MemberView) -> bool {
    CachedTombstone::spares(tombstone, owed, member.copy.present().map(|copy| &**copy))
}

/// Whether a Tombstone's removal in this member may be handed to a record or to another Tombstone. A removal that was
/// restored from a backup may not, even once approved: only its own Tombstone compares the copy before deleting it.
pub fn is_pending_in(tombstone: &TombstoneSpec, member: &MemberView) -> bool {
    entry(tombstone, member).is_some_and(|owed| !owed.restored && !spares(tombstone, owed, member))
}

/// Plans the removals that a Tombstone lists, and drops each member from the Tombstone once it is done.
pub fn plan(snapshot: &Snapshot, tombstone: &TombstoneSpec) -> Plan {
    let (mut plan, mut events_on_store) = (Plan::default(), Vec::new());
    let mut remaining = tombstone.members.clone();
    for member in &snapshot.members {
        let description = || CachedTombstone::describe(&snapshot.key, tombstone.action, &member.name);
        let step = match entry(tombstone, member) {
            None => None,
            Some(owed) if spares(tombstone, owed, member) => {
                events_on_store.extend(owed.restored.then(|| {
                    let why = "it may have changed since. `federate prune` lists what is left";
                    Event::normal(
                        "Spared",
                        format!("A Tombstone from a backup does not {}: {why}.", description()),
                    )
                }));
                None
            }
            Some(owed) if owed.is_held() && member.copy.present().is_some() => {
                let message = format!(
                    "A Tombstone from a backup would {}, and waits for `federate approve`.",
                    description()
                );
                plan.events.push(Event::warning("Held", message));
                Some(Action::NoOp)
            }
            Some(_) => step(member, tombstone.action, &mut plan.events),
        };
        if step.is_none() {
            remaining.retain(|owed| owed.name != *member.name);
        }
        plan.actions.push(step.unwrap_or(Action::NoOp));
    }
    if remaining == tombstone.members && !remaining.is_empty() {
        return plan;
    }
    let rest = (!remaining.is_empty()).then(|| TombstoneSpec { members: remaining, ..tombstone.clone() });
    Plan { events: events_on_store, ..HubWrite::Tombstone(rest).into() }
}
