//! What `federate status` finds. Scripts rely on its JSON form, so fields may be added but never changed.

use federate_api::{Free, Names, Shape};
use federate_core::{
    model::HubObject,
    plan::{Problem, ProblemReason},
};
use serde::Serialize;

use crate::inspect::prune::Leftover;

/// What stands for the members' names, for a user who may not list Clusters.
pub(crate) const EVERY_MEMBER: &str = "every member";
pub(super) const OTHER_MEMBERS: &str = "every other member";

/// The state of a federation, or of part of it.
#[derive(Serialize, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// A controller runs and is not paused, every member is ready, and every object is healthy.
    pub healthy: bool,
    /// The federation is paused.
    pub paused: bool,
    /// Whether a controller runs, and which.
    pub controller: Controller,
    /// Empty for a user who may not list Clusters.
    pub members: Vec<Member>,
    /// Sorted by namespace, name and kind.
    pub objects: Vec<Object>,
    /// The applications of the selected workloads that the mode `auto` places.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub applications: Vec<Application>,
    /// What users wrote and is not propagated, sorted like `objects`. It does not count towards health.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hub_only: Vec<HubOnly>,
    /// Copies that an orphaning delete has left running, sorted like `objects`. They do not count towards health.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub released: Vec<Released>,
    /// Members whose Cluster was deleted without an `unjoin`, so that our account is left in them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_members: Vec<String>,
    /// The error to exit with, when the hub lacks what was asked for and only released copies of it are left.
    #[serde(skip)]
    pub not_found: Option<String>,
    /// When one workload is selected, its failing pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failing_pods: Vec<Pod>,
    /// Sentences about what could not be read or is not shown.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// The federation's controller, as its Lease shows it.
#[derive(Serialize, Debug, Default, PartialEq)]
pub struct Controller {
    /// `None` for a user who may not read the Lease.
    pub running: Option<bool>,
    /// The name of the instance that leads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
}

/// A member, as its Cluster describes it.
#[derive(Serialize, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Member {
    pub name: String,
    pub ready: bool,
    pub reason: String,
    pub message: String,
    pub version: Option<String>,
    pub region: Option<String>,
    /// What its nodes have left for pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free: Option<Free>,
    pub cordoned: bool,
    pub paused: bool,
    /// The member was read just now. Otherwise, its copies are shown as the hub knows them.
    pub live: bool,
    /// The only namespaces that the member takes, if it was joined with `--namespaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
}

/// One object, on the hub or left in members.
#[derive(Serialize, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct Object {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    /// The policy that has placed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    pub healthy: bool,
    /// What is wrong with its placement as a whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// Empty for an object that stays on the hub.
    pub copies: Vec<CopyStatus>,
}

/// The workloads that one policy, or the default, selects in one namespace.
#[derive(Serialize, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Application {
    pub namespace: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    pub shape: Shape,
    /// Empty unless the application is stateful or runs together.
    #[serde(skip_serializing_if = "Names::is_empty")]
    pub members: Names,
    /// A workload does not run where the application needs it.
    pub scattered: bool,
    /// Where the application runs, why, and how to choose otherwise.
    pub explanation: String,
}

/// An object that stays on the hub.
#[derive(Serialize, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct HubOnly {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    /// A sentence that says why.
    pub reason: String,
}

/// The released copies of one object.
#[derive(Serialize, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct Released {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    pub members: Vec<String>,
}

/// One object in one member.
#[derive(Serialize, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct CopyStatus {
    pub member: String,
    pub state: State,
    #[serde(flatten)]
    pub pods: Option<Pods>,
    /// Why the copy is in this state, in words that follow the member's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The member's share of a divided workload, for a user who may not read the members.
    #[serde(skip)]
    pub share: Option<u32>,
}

/// A workload's pods in one member.
#[derive(Serialize, Clone, Copy, Debug, Default, PartialEq)]
pub struct Pods {
    /// The pods that are available.
    pub ready: u32,
    /// The pods that the member should run.
    pub wanted: u32,
}

/// The state of one copy.
#[derive(Serialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// The copy matches the hub's object.
    InSync,
    /// The copy matches the hub's object, but does not work: it lacks available pods, its run has failed, or its
    /// status reports a fault.
    NotReady,
    /// The copy is missing or outdated, and nothing is known to prevent its update.
    OutOfSync,
    /// The copy waits for something, such as its turn in a rollout.
    Waiting,
    /// A foreign object has the copy's name.
    Conflict,
    /// The member will not accept the copy.
    Refused,
    /// The copy is being deleted or released.
    Removing,
    /// Nothing on the hub accounts for the copy.
    Orphaned,
    /// The member is not ready.
    Offline,
    /// The member could not be read, and the hub knows of no problem there.
    Placed,
}

/// A pod that is not ready, has not succeeded, and is not being deleted.
#[derive(Serialize, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct Pod {
    pub member: String,
    pub name: String,
    pub reason: String,
    pub restarts: u32,
    pub last_event: Option<String>,
    /// A shell command that shows the pod's log.
    pub logs: String,
    /// The pod has failed for good, so it says nothing of whether the workload is ready now.
    #[serde(skip)]
    pub(super) has_ended: bool,
}

impl From<ProblemReason> for State {
    fn from(reason: ProblemReason) -> Self {
        use ProblemReason::*;
        match reason {
            Conflict => Self::Conflict,
            Refused | NoApi | PodSecurity | OverrideFailed => Self::Refused,
            Contested | WebhookNotServed | Waiting => Self::Waiting,
        }
    }
}

impl State {
    /// The state in a word or two.
    pub fn label(self) -> &'static str {
        match self {
            Self::InSync => "in sync",
            Self::NotReady => "not ready",
            Self::OutOfSync => "out of sync",
            Self::Waiting => "waiting",
            Self::Conflict => "conflict",
            Self::Refused => "refused",
            Self::Removing => "being removed",
            Self::Orphaned => "orphaned",
            Self::Offline => "offline",
            Self::Placed => "placed",
        }
    }
}

impl Report {
    /// Keeps only what is in one member.
    pub(super) fn narrow_to(&mut self, member: &str) {
        self.members.retain(|own| own.name == member);
        for object in &mut self.objects {
            let is_named = object.copies.iter().any(|copy| copy.member == member);
            object.copies.retain(|copy| copy.member == member || (!is_named && copy.is_of_unnamed_members()));
            object.healthy = object.problems.is_empty() && object.copies.iter().all(CopyStatus::is_healthy);
        }
        self.objects.retain(|object| !object.copies.is_empty());
        let objects = &self.objects;
        self.applications.retain(|own| {
            objects.iter().any(|object| object.namespace == own.namespace && object.policy == own.policy)
        });
        self.released.iter_mut().for_each(|object| object.members.retain(|name| name == member));
        self.released.retain(|object| !object.members.is_empty());
        self.failing_pods.retain(|pod| pod.member == member);
        self.hub_only.clear();
        self.former_members.clear();
    }
}

impl Member {
    /// The controller finds the member ready, and yet it cannot be read from this machine.
    pub(super) fn is_unreachable(&self) -> bool {
        self.ready && !self.live
    }
}

impl CopyStatus {
    pub(super) fn is_healthy(&self) -> bool {
        matches!(self.state, State::InSync | State::Orphaned | State::Placed)
    }

    pub(super) fn blocked(member: &str, problem: &Problem) -> Self {
        Self::new(member, problem.reason.into(), Some(problem.detail.clone()))
    }

    pub(crate) fn is_of_unnamed_members(&self) -> bool {
        [EVERY_MEMBER, OTHER_MEMBERS].contains(&&*self.member)
    }

    /// A copy with no counts.
    pub fn new(member: &str, state: State, reason: Option<String>) -> Self {
        Self { member: member.to_owned(), state, pods: None, reason, share: None }
    }
}

impl Released {
    /// Groups copies by object. `copies` must be sorted by key.
    pub(super) fn group(copies: &[Leftover]) -> Vec<Self> {
        let object = |copies: &[Leftover]| {
            let key = &copies.first()?.key;
            Some(Self {
                api_version: key.resource.api_version(),
                kind: key.resource.kind.into(),
                namespace: key.namespace.to_string(),
                name: key.name.to_string(),
                members: copies.iter().map(|copy| copy.member.to_string()).collect(),
            })
        };
        copies.chunk_by(|a, b| a.key == b.key).filter_map(object).collect()
    }
}

impl Object {
    /// Records that a member has failing pods. Only a copy with no pod counts changes, since the counts already tell.
    pub(super) fn mark_not_ready(&mut self, member: &str) {
        let is_affected = |copy: &&mut CopyStatus| {
            copy.member == member && copy.state == State::InSync && copy.pods.is_none()
        };
        for copy in self.copies.iter_mut().filter(is_affected) {
            (copy.state, self.healthy) = (State::NotReady, false);
        }
    }

    /// As kubectl names it: `deployment/web`.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }

    pub(super) fn new(
        key: &federate_api::Key,
        on_hub: Option<&HubObject>,
        problems: Vec<String>,
        copies: Vec<CopyStatus>,
    ) -> Self {
        Self {
            policy: on_hub.and_then(|object| object.record()?.policy.clone()),
            api_version: key.resource.api_version(),
            kind: key.resource.kind.into(),
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            healthy: problems.is_empty() && copies.iter().all(CopyStatus::is_healthy),
            problems,
            copies,
        }
    }
}
