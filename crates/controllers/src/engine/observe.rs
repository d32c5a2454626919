//! Gathers what planning needs, from the caches.

use std::sync::Arc;

use federate_informer::{Error, Key, Member, Observed};

use super::{
    Engine,
    lane::{Lane, Turn},
};
use crate::{
    hub::Grave,
    kinds::Kind,
    model::{Copy, HubObject, items},
    plan::{Gate, MemberView, Outcome, Problem, Snapshot},
};

/// A snapshot, and the handles that executing its plan needs.
pub struct Observation {
    pub snapshot: Snapshot,
    pub grave: Option<Arc<Grave>>,
    /// In the order of the snapshot's members.
    pub lanes: Vec<(Arc<Lane>, Turn)>,
}

impl Engine {
    pub(super) async fn observe(&self, key: &Key, kind: &'static dyn Kind) -> Result<Observation, Error> {
        let object = self.hub.object(key);
        let namespace_allows_cascade = self.namespace_allows_cascade(key, object.as_deref()).await?;
        let grave = self.hub.tombstone(key);
        let is_going = grave.is_some() || object.as_ref().is_some_and(|object| object.deleted_at.is_some());
        let mut inside = if is_going && key.is_namespace() { self.hub.tombstones.all() } else { Vec::new() };
        inside.retain(|(_, grave)| grave.of.namespace == key.name);

        let (mut members, mut lanes) = (Vec::new(), Vec::new());
        for member in self.fleet.members() {
            let lane = self.lanes.of(member.name());
            let (mut view, turn) = view(&member, &lane, key, kind);
            view.owed_inside =
                inside.iter().any(|(_, grave)| grave.spec.members.iter().any(|owed| owed.name == *view.name));
            members.push(view);
            lanes.push((lane, turn));
        }
        let snapshot = Snapshot {
            key: key.clone(),
            kind,
            settings: self.settings,
            now: self.clock.now(),
            object,
            namespace: key.parent().and_then(|namespace| self.hub.object(&namespace)),
            tombstone: grave.as_ref().map(|grave| grave.spec.clone()),
            namespace_allows_cascade,
            guarded_since: self.hub.guarded_since(),
            members,
        };
        Ok(Observation { snapshot, grave, lanes })
    }

    /// The hub deletes an orphaned Namespace's contents as a cascade. Watches of two kinds are unordered, so
    /// only a live read can tell that from a cascade that the user asked for.
    async fn namespace_allows_cascade(&self, key: &Key, object: Option<&HubObject>) -> Result<bool, Error> {
        if !object
            .is_some_and(|object| object.deleted_at.is_some() && object.is_claimed() && !object.orphans())
        {
            return Ok(false);
        }
        let Some(parent) = key.parent() else { return Ok(true) };
        let Some(namespace) = self.hub.client.get(&parent).await? else { return Ok(false) };
        let metadata = &namespace["metadata"];
        let Some(deleted_at) = crate::model::time(&metadata["deletionTimestamp"]) else { return Ok(true) };
        let has = |finalizer: &str| items(&metadata["finalizers"]).iter().any(|name| name == finalizer);
        Ok(has(federate_api::keys::MEMBERS_FINALIZER)
            && !has(federate_api::keys::ORPHAN_FINALIZER)
            && self.hub.guarded_since().is_some_and(|since| since < deleted_at))
    }
}

fn view(member: &Member<Copy>, lane: &Lane, key: &Key, kind: &dyn Kind) -> (MemberView, Turn) {
    // The lane is read first: a request that it shows as done has already reached the cache.
    let (turn, in_flight, last_attempt) = lane.look(key);
    let (ready, failing) = member.with_health(|health| (health.ready, health.fault.is_some()));
    let store = member.store(key.resource);
    let problem = match store.and_then(|store| store.error()) {
        Some(error) if !error.is_outage() => Some(Problem::refused(kind.explain(&error))),
        _ if failing => Some(Problem::waiting("does not answer")),
        _ => None,
    };
    let unsynced_since = store.and_then(|store| store.unsynced_since());
    let view = MemberView {
        name: member.name().clone(),
        ready,
        copy: member.get(key),
        last_known: store.and_then(|store| store.last_known(key)),
        loading_for: unsynced_since.filter(|_| ready && problem.is_none()).map(|since| since.elapsed()),
        problem,
        namespace: key.parent().map_or(Gate::Open, |namespace| namespace_gate(member, lane, &namespace)),
        owed_inside: false,
        in_flight,
        last_attempt,
    };
    (view, turn)
}

fn namespace_gate(member: &Member<Copy>, lane: &Lane, namespace: &Key) -> Gate {
    let (_, _, last_attempt) = lane.look(namespace);
    match (member.get(namespace), last_attempt.as_ref().map(|attempt| &attempt.outcome)) {
        _ if &*namespace.name == "default" => Gate::Open,
        (Observed::Present(copy), _) if copy.terminating => {
            Gate::Shut(Problem::waiting("is still deleting an earlier namespace of this name"))
        }
        (Observed::Present(_), _) => Gate::Open,
        // A namespace that was there before us is not ours to change, but takes our copies.
        (_, Some(Outcome::Failed(problem))) if problem.is_conflict() => Gate::Open,
        (_, Some(Outcome::Failed(problem))) => {
            Gate::Shut(Problem { detail: format!("lacks the namespace, and {}", problem.detail), ..*problem })
        }
        _ => Gate::Pending,
    }
}
