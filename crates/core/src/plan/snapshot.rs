//! The input of planning: everything that is known about one object, on the hub and in each member.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use federate_api::{Amounts, Counts, Key, Observed};
use jiff::Timestamp;
use serde_json::Value;

use super::{Action, Plan, Problem, Staging, Wanted};
use crate::{
    Settings,
    application::Assignment,
    model::{CachedTombstone, Digest, HubObject, MemberObject, RequiredBackend, StoredRevision, kind::Kind},
    outage::Outage,
    policy::{ClusterInfo, Decision, Policy, Rules, bound},
    quota::Allowance,
};

/// No trigger enqueues an object when others in its namespace leave it more of a quota, so it polls.
const QUOTA_RECHECK: Duration = Duration::from_secs(5);

/// One object across the federation, at one moment.
#[derive(Clone)]
pub struct Snapshot {
    /// The object's key.
    pub key: Key,
    /// The object's kind.
    pub kind: &'static dyn Kind,
    /// The controller's flags.
    pub settings: Settings,
    /// The time at which the snapshot was taken.
    pub now: Timestamp,
    /// A random number, for choices that should be spread evenly.
    pub random: usize,
    /// The hub object; `None` if it does not exist.
    pub object: Option<Arc<HubObject>>,
    /// The hub Namespace that holds the object.
    pub namespace: Option<Arc<HubObject>>,
    /// All policies and members.
    pub rules: Arc<Rules>,
    /// Where the object should go; `None` unless it is live and can be placed.
    pub decision: Option<Decision>,
    /// What its application asks of a workload that the mode `auto` places. For a claim, it is that of the first user.
    pub assignment: Option<Box<Assignment>>,
    /// The Services without which the object would harm a member.
    pub backends: Vec<RequiredBackend>,
    /// See [`Subject::needs_naming`](crate::policy::Subject).
    pub needs_naming: bool,
    /// The other hub objects that the record depends on. For a Service or a PodDisruptionBudget, these are the workloads of its namespace. For a
    /// Namespace or CRD that would stay on the hub, they are its contents. For a workload they are its autoscalers, and
    /// for an autoscaler its workload.
    pub neighbours: Vec<Arc<HubObject>>,
    /// For a claim or an object that mounts claims: the other objects that shared claims connect it to, sorted by key.
    pub sharers: Vec<(Key, Arc<HubObject>, Decision)>,
    /// For each claim in `sharers` that is bound in exactly one member: that member. A claim is left out if its state
    /// in some member is unknown.
    pub bound_in: BTreeMap<Key, String>,
    /// A workload's copy in each former member, as it was when that member left. A restart forgets them.
    pub departed_copies: BTreeMap<String, Arc<MemberObject>>,
    /// The stored revisions of a workload.
    pub revisions: Vec<(Key, Arc<StoredRevision>)>,
    /// The pod template of the revision that [`revision_to_read`](super::revision_to_read) names. It takes a live read.
    pub previous_template: Option<Value>,
    /// For a PodDisruptionBudget: the replicas of the selected workloads' copies, in each member that shows them all.
    pub selected_replicas: Counts,
    /// How many pods the namespace's quotas allow. It is there for a divided object that asks for more than its record
    /// has, and for the workload of an autoscaler.
    pub allowance: Option<Allowance>,
    /// For a ResourceQuota: what duplicated workloads use of it beyond their first member.
    pub repeated_use: Amounts,
    /// For an object whose policy has a rollout.
    pub staging: Option<Box<Staging>>,
    /// The Tombstone for the object's key.
    pub tombstone: Option<Arc<CachedTombstone>>,
    /// For a deleted object: a live read showed that the object is not being orphaned with its Namespace or CRD.
    pub may_cascade: bool,
    /// Since when an admission policy on the hub has kept the garbage collector from removing `orphan`.
    pub guarded_since: Option<Timestamp>,
    /// The members that could have a copy, sorted by name.
    pub members: Vec<MemberView>,
}

impl Snapshot {
    /// The policy whose overrides apply.
    pub fn policy(&self) -> Option<&Policy> {
        self.decision.as_ref()?.policy()
    }

    /// How many of `wanted` pods the quotas allow, given that `running` pods stay in any case.
    pub(crate) fn allowed_pods(&self, wanted: u32, running: u32, plan: &mut Plan) -> u32 {
        let allowed =
            self.allowance.as_ref().map_or(wanted, |allowance| wanted.min(allowance.pods.max(running)));
        if allowed < wanted {
            self.recheck_for_quota(plan);
        }
        allowed
    }

    /// Asks to be planned again soon, if a quota applies.
    pub(crate) fn recheck_for_quota(&self, plan: &mut Plan) {
        self.allowance.iter().for_each(|_| plan.recheck_in(QUOTA_RECHECK));
    }

    /// Whether the policy of the object, or of one that shares its volumes, places pods by capacity.
    pub fn goes_by_capacity(&self) -> bool {
        let decisions = self.decision.iter().chain(self.sharers.iter().map(|(.., decision)| decision));
        decisions.filter_map(Decision::policy).any(|policy| policy.scheduling().by_capacity)
            && self.object.as_ref().is_some_and(|object| object.needs().is_some() || object.mounts.is_some())
    }

    /// Whether the object or its Namespace is paused.
    pub fn is_paused(&self) -> bool {
        self.object.iter().chain(&self.namespace).any(|object| object.is_paused_or_resuming())
    }

    /// Whether the object asks to take over foreign objects, and is allowed to.
    pub fn adopts(&self) -> bool {
        let may = match &self.namespace {
            Some(namespace) => namespace.namespace.as_ref().is_some_and(|settings| settings.allows_adoption),
            None => self.key.namespace.is_empty(),
        };
        may && self.object.as_ref().is_some_and(|object| object.adopts && self.is_adoptable(object))
    }

    /// Whether an object like this one can ever take over a foreign object.
    pub(super) fn is_adoptable(&self, object: &HubObject) -> bool {
        self.kind.properties().is_adoptable && !object.runs_once()
    }

    /// Whether the Namespace's placement and every enforced policy allow the object in this member. The object's own
    /// record is no proof, since a tenant can edit it.
    pub fn allows(&self, member: &str) -> bool {
        bound(&self.key, self.namespace.as_deref()).is_none_or(|bound| bound.includes(member))
            && self.forbidding(member).is_none()
    }

    /// See [`Rules::forbidding`].
    pub fn forbidding(&self, member: &str) -> Option<&Policy> {
        Some(self.rules.forbidding(&self.key, self.object.as_ref()?, member)?)
    }

    /// Which version a member should have.
    pub fn wanted_in(&self, member: &MemberView) -> Wanted<'_> {
        let copy = member.last_known.as_deref();
        self.staging.as_ref().map_or(Wanted::Current, |staging| staging.wanted(&self.key, &member.name, copy))
    }
}

/// What is known about one object in one member.
#[derive(Clone, Debug)]
pub struct MemberView {
    /// The member's name.
    pub name: Arc<str>,
    /// What the member's Cluster says.
    pub cluster_info: Arc<ClusterInfo>,
    /// False while the member is offline.
    pub ready: bool,
    /// Whether the member's replicas are to be replaced.
    pub outage: Outage,
    /// The copy in the member's cache.
    pub copy: Observed<Arc<MemberObject>>,
    /// The copy as last seen, even if the cache is not current.
    pub last_known: Option<Arc<MemberObject>>,
    /// How long the member's cache of this kind has been loading; `None` once it has loaded or failed.
    pub loading_for: Option<Duration>,
    /// The member's nodes, or its pods if the object goes by capacity, are about to be known.
    pub is_reading_capacity: bool,
    /// Why a ready member's copies of this kind cannot be listed or written at the moment.
    pub problem: Option<Problem>,
    /// The member does not serve the kind, and so has no copy.
    pub lacks_api: bool,
    /// Whether the member has the object's namespace and API.
    pub namespace: Gate,
    /// What the member lacks of the objects that the copy's pods depend on.
    pub dependencies: Dependencies,
    /// The copy must not be deleted yet, because other objects have yet to leave this member.
    pub is_in_use: bool,
    /// DNS may still send clients to the copy.
    pub is_routed: bool,
    /// The requests that were made for the object in this member.
    pub activity: Activity,
}

/// What a member lacks of the objects that a workload's pods depend on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dependencies {
    /// A dependency is on its way to the member.
    pub is_pending: bool,
    /// That dependency must arrive before the workload's new revision does.
    pub must_wait: bool,
    /// Why the member cannot be given a dependency.
    pub problem: Option<Problem>,
    /// The pods name that dependency, so they would start without it or with the member's own object of that name.
    pub is_named: bool,
    /// The pods name a new object that a release has yet to bring to the member.
    pub awaits_release: bool,
}

/// What a member queue has done for one object.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// The number of finished requests. A plan that saw a lower number is outdated.
    pub finished_requests: u64,
    /// A request has been sent and has not ended.
    pub in_flight: bool,
    /// The last request that ended.
    pub last: Option<Arc<Attempt>>,
    /// For how long the member has refused every request.
    pub refused_for: Option<Duration>,
    /// The latest count of unschedulable pods, until it expires.
    pub inspection: Option<Inspection>,
    /// See [`Outcome::Scaled`]. A finding of [`Scaler::Nothing`] expires soon.
    pub scaler: Option<(Scaler, u32)>,
    /// If the member's admission altered the last manifest that it accepted: the digest of that manifest's pod
    /// template, and the digest of the copy as admitted.
    pub altered: Option<(Digest, Digest)>,
    /// For a PodDisruptionBudget that holds for the fleet.
    pub cordons: Cordons,
}

/// What a member's cordoned nodes hold of the pods that a budget selects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cordons {
    /// So many ready pods, as far as is known.
    Pods(u32),
    /// The member's credential may not read nodes.
    Forbidden,
}

impl Default for Cordons {
    fn default() -> Self {
        Self::Pods(0)
    }
}

/// What sets a copy's replicas in its member.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaler {
    /// No autoscaler targets the copy.
    Nothing,
    /// An autoscaler that leaves a workload alone while the workload has no replicas.
    AboveZero {
        /// The autoscaler's `maxReplicas`.
        max: u32,
    },
    /// An autoscaler that also scales to and from zero.
    ToZero {
        /// The autoscaler's `maxReplicas`.
        max: u32,
    },
}

impl Scaler {
    /// The autoscaler's `maxReplicas`, if there is one.
    pub fn max(self) -> Option<u32> {
        match self {
            Self::Nothing => None,
            Self::AboveZero { max } | Self::ToZero { max } => Some(max),
        }
    }
}

/// The result of [`Action::Inspect`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Inspection {
    /// The copy's replica count at the time.
    pub replicas: u32,
    /// The pods that had been unschedulable for too long.
    pub unschedulable: u32,
}

/// Whether something that a copy needs is in place.
#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    /// The copy can be created.
    Open,
    /// The prerequisite is on its way.
    Pending,
    /// The prerequisite is missing, for this reason.
    Blocked(Problem),
}

/// The last request made for an object in a member.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    /// See [`Action::intent`].
    pub intent: u64,
    /// How the request ended.
    pub outcome: Outcome,
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The copy now equals the manifest.
    Applied,
    /// The member accepted the manifest, but its admission changed it. Applying again would change nothing.
    Altered {
        /// The digest of the copy as admitted.
        digest: Digest,
        /// The replica count as admitted.
        replicas: Option<u32>,
    },
    /// The result of [`Action::Inspect`].
    Inspected(Inspection),
    /// The result of [`Action::FindScaler`].
    Scaled {
        /// What sets the copy's replicas.
        by: Scaler,
        /// The replica count that the copy had.
        to: u32,
    },
    /// [`Action::FindEarlier`] found a PersistentVolumeClaim of this name.
    HasClaim {
        /// The claim is bound to a volume.
        is_bound: bool,
    },
    /// [`Action::FindData`] found an object of this name that is not ours.
    Foreign,
    /// The member has a released copy that can be taken back.
    Released {
        /// The replicas that the released copy runs.
        replicas: u32,
    },
    /// [`Action::Recall`] has stopped the run, and none of its pods was ever on a node.
    Recalled,
    /// The member has no copy of ours.
    Gone,
    /// The plan was made from an outdated cache. The object is enqueued again when the cache catches up.
    Stale,
    /// The request failed.
    Failed(Problem),
}

impl MemberView {
    /// Whether the member is online and not paused.
    pub fn is_writable(&self) -> bool {
        self.ready && !self.cluster_info.paused
    }

    /// Whether [`Action::FindEarlier`] has a final result. A request that got no answer must be repeated.
    pub fn has_answered_for_earlier(&self) -> bool {
        self.outcome_of(&Action::FindEarlier).is_some_and(|outcome| match outcome {
            Outcome::Failed(problem) => !problem.is_waiting(),
            other => *other != Outcome::Stale,
        })
    }

    /// How the last attempt at this same action ended.
    pub fn outcome_of(&self, action: &Action) -> Option<&Outcome> {
        self.activity.last.as_ref().filter(|last| last.intent == action.intent()).map(|last| &last.outcome)
    }
}
