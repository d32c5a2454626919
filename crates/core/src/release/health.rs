//! Judges one member's copy of one object, by the version that the member should have now.

use federate_api::{Mode, Observed};

use crate::{
    model::{HubObject, MemberObject},
    plan::{Action, MemberView, Plan, Snapshot},
};

/// How one copy is doing. Each reason follows the object's name and the member's.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It has the version and works, with so many available pods.
    Healthy(u32),
    /// It has the version, and only so many of its pods are available.
    Short(u32, String),
    /// It is not there yet, which the release's deadline limits.
    Waiting(String),
    /// It is not there yet, and has a deadline of its own or none.
    Running(String),
    /// The member's copies are being listed again.
    Unknown,
    /// It will not get there.
    Failed(String),
}

impl Verdict {
    /// `plan` is the object's plan as recorded.
    pub fn of(snapshot: &Snapshot, plan: &Plan, member: &MemberView) -> Self {
        let problem = plan.blocked.iter().find(|(name, _)| *name == member.name).map(|(_, problem)| problem);
        match problem {
            _ if snapshot.is_paused() => return Self::Running("is paused".into()),
            None if member.copy == Observed::Unsynced => return Self::Unknown,
            Some(problem) if problem.is_conflict() && snapshot.key.is_namespace() => return Self::Healthy(0),
            Some(problem) if problem.is_invalid => return Self::Failed(problem.detail.clone()),
            Some(problem) => return Self::Waiting(problem.detail.clone()),
            None if plan.settled.contains(&*member.name) => {}
            None if plan.queued.contains(&*member.name) => return Self::Running("waits for its turn".into()),
            None => return Self::Waiting("has yet to get it".into()),
        }
        let Some(object) = snapshot.object.as_deref().filter(|object| object.deleted_at.is_none()) else {
            return Self::Healthy(0);
        };
        if object.runs_once() {
            let run = object.record().and_then(|record| record.runs.get(&*member.name));
            return match run.map(|run| run.end.as_ref().map(|end| &end.failure)) {
                None | Some(Some(None)) => Self::Healthy(0),
                Some(Some(Some(why))) => Self::Failed(format!("ran it, and it failed: {why}")),
                Some(None) => Self::Running("is still running it".into()),
            };
        }
        match &member.copy {
            Observed::Present(copy)
                if copy.replicas == Some(0) && awaits_replicas(snapshot, plan, object, member) =>
            {
                Self::Running("has yet to be scaled up".into())
            }
            Observed::Present(copy) if snapshot.kind.is_custom() => of_custom(snapshot, object, member, copy),
            Observed::Present(copy) => of_pods(snapshot, object, copy),
            _ => Self::Healthy(0),
        }
    }
}

/// Whether a member may be about to get replicas. A copy that has none is healthy in any version, which proves nothing then.
fn awaits_replicas(snapshot: &Snapshot, plan: &Plan, object: &HubObject, member: &MemberView) -> bool {
    let is_undivided =
        object.record().is_some_and(|record| record.mode == Mode::Divided && record.split.is_empty());
    let action = snapshot.members.iter().zip(&plan.actions).find(|(own, _)| own.name == member.name);
    (is_undivided && object.replicas > Some(0))
        || matches!(
            action,
            Some((_, Action::Apply { replicas: Some(1..), .. } | Action::Scale { replicas: 1.., .. }))
        )
}

fn of_custom(snapshot: &Snapshot, object: &HubObject, member: &MemberView, copy: &MemberObject) -> Verdict {
    // Other members show whether the kind's operator writes a status at all.
    let others = snapshot
        .members
        .iter()
        .filter(|other| other.name != member.name)
        .filter_map(|other| other.copy.present());
    let copies = Vec::from_iter([copy].into_iter().chain(others.map(|other| &**other)));
    snapshot
        .kind
        .faults(object, &copies)
        .into_iter()
        .next()
        .flatten()
        .map_or(Verdict::Healthy(0), Verdict::Waiting)
}

fn of_pods(snapshot: &Snapshot, object: &HubObject, copy: &MemberObject) -> Verdict {
    let Some((available, wanted)) = snapshot.kind.pods(copy) else { return Verdict::Healthy(0) };
    let is_workload = snapshot.kind.is_workload();
    if copy.is_rolled_out() || (!is_workload && available >= wanted) {
        return Verdict::Healthy(available);
    }
    let content = object.manifest.as_ref().map(|manifest| manifest.content()).unwrap_or_default();
    let (spec, count) = (&content["spec"], format!("has {available} of {wanted} pods available"));
    // Such a workload keeps old pods until its user replaces them.
    let is_manual = spec["updateStrategy"]["type"] == "OnDelete"
        || spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64() > Some(0);
    let is_replacing = is_workload && !is_manual && copy.rollout.updated < copy.rollout.replicas;
    let has_own_deadline = spec["progressDeadlineSeconds"].is_number() && !copy.rollout.is_reported_complete;
    match () {
        () if is_manual && (!is_workload || (copy.rollout.seen && available >= wanted)) => {
            Verdict::Healthy(available)
        }
        () if copy.is_stalled() => Verdict::Failed(format!("is past its progress deadline, and {count}")),
        () if spec["paused"] == true => Verdict::Running("has a paused rollout".into()),
        // The counts may be those of the last version, or only the replicas may have changed.
        () if is_workload && !copy.rollout.seen => Verdict::Short(available, "has yet to act on it".into()),
        () if is_replacing && has_own_deadline => Verdict::Running("is replacing its pods".into()),
        () if is_replacing => {
            Verdict::Waiting(format!("has updated {} of {wanted} pods", copy.rollout.updated))
        }
        () if available >= wanted && copy.rollout.replicas > wanted => Verdict::Healthy(available),
        () if has_own_deadline => Verdict::Running(count),
        () => Verdict::Short(available, count),
    }
}
