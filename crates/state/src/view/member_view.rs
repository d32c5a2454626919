//! Describes one member as far as one object is concerned: the copy, and what keeps the copy from being written.

use std::{sync::Arc, time::Duration};

use federate_api::{Key, Observed};
use federate_core::{
    kinds::Kind,
    model::{KUBE_SYSTEM, MemberObject},
    outage::Outage,
    plan::{Activity, Dependencies, Gate, MemberView, Outcome, Problem},
};
use federate_informer::Member;

use crate::explain::explain;

/// How long a member may lack an API before that is reported, since the CRD may be on its way there.
const API_GRACE: Duration = Duration::from_secs(5);

/// The fields that depend on other members, on other objects or on DNS are left at their defaults.
pub fn member_view(
    member: &Member<MemberObject>,
    key: &Key,
    kind: &dyn Kind,
    activity: &impl Fn(&Arc<str>, &Key) -> Activity,
) -> MemberView {
    // The member's queue is read before its cache: a request that the queue shows as done has already reached the
    // cache.
    let own = activity(member.name(), key);
    let (ready, is_failing) = member.with_health(|health| (health.ready, health.fault.is_some()));
    let store = member.store(key);
    let (store, error) = (store.as_deref(), store.as_ref().and_then(|store| store.error()));
    let unsynced_for = store.map_or(Some(Duration::ZERO), |store| Some(store.unsynced_since()?.elapsed()));
    let lacks_api = ready && error.as_ref().is_some_and(|error| error.code() == Some(404));
    let problem = match error {
        _ if lacks_api && unsynced_for < Some(API_GRACE) => {
            Some(Problem::waiting("does not serve its kind yet"))
        }
        _ if lacks_api => Some(Problem::lacks_api(key.resource)),
        Some(error) if !error.is_outage() => Some(Problem::refused(explain(kind, &error))),
        _ if is_failing => Some(Problem::waiting("does not answer")),
        _ => None,
    };
    let gate = match (problem.clone().filter(|_| lacks_api), key.parent()) {
        (Some(problem), _) => Gate::Blocked(problem),
        (_, Some(namespace)) => namespace_gate(member, &activity(member.name(), &namespace), &namespace),
        (None, None) => Gate::Open,
    };
    MemberView {
        name: member.name().clone(),
        cluster_info: Arc::default(),
        ready,
        outage: Outage::None,
        copy: if lacks_api { Observed::Absent } else { member.get(key) },
        lacks_api,
        last_known: store.and_then(|store| store.last_known(key)),
        loading_for: unsynced_for.filter(|_| ready && problem.is_none()),
        is_reading_capacity: false,
        problem,
        namespace: gate,
        dependencies: Dependencies::default(),
        is_in_use: false,
        is_routed: false,
        activity: own,
    }
}

/// Whether a member has the namespace into which a copy is to be written.
fn namespace_gate(member: &Member<MemberObject>, activity: &Activity, namespace: &Key) -> Gate {
    match (member.get(namespace), activity.last.as_ref().map(|attempt| &attempt.outcome)) {
        _ if ["default", KUBE_SYSTEM].contains(&&*namespace.name) || member.is_confined() => Gate::Open,
        (Observed::Present(copy), _) if copy.terminating => {
            Gate::Blocked(Problem::waiting("is still deleting an earlier namespace of this name"))
        }
        (Observed::Present(_), _) => Gate::Open,
        // A namespace that we did not create is not ours to change, but can hold our copies.
        (_, Some(Outcome::Failed(problem))) if problem.is_conflict() => Gate::Open,
        (_, Some(Outcome::Failed(problem))) => Gate::Blocked(Problem {
            detail: format!("lacks the namespace, and {}", problem.detail),
            ..*problem
        }),
        _ => Gate::Pending,
    }
}
