//! Says what an object's plan would do in each member.

use std::collections::BTreeMap;

use federate_api::{Key, Mode, Observed, Record};
use federate_controllers::sync::{DryRunWriter, TakeoverPreview};
use federate_core::{
    model::{HubObject, MemberObject, linked},
    plan::{Action, MemberView, Problem, Snapshot, explain, why_on_hub},
    policy::Decision,
};

use super::{Inspector, diff};

/// What would happen to one object.
#[derive(Debug, Default)]
pub struct Preview {
    /// The object's kind and name.
    pub object: String,
    /// The mode, and the policy that decides.
    pub placement: Option<String>,
    /// Each member's name, and what would happen there.
    pub effects: Vec<(String, Effect)>,
    /// The lines of each diff, with the members to which it applies.
    pub diffs: Vec<(Vec<String>, Vec<String>)>,
    /// Sentences that inform, such as why the object is not propagated.
    pub notes: Vec<String>,
    /// Sentences about what may be a mistake.
    pub warnings: Vec<String>,
}

/// What would happen in one member. Replicas are given for workloads.
#[derive(Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Effect {
    Create {
        replicas: Option<u32>,
    },
    Change {
        from: Option<u32>,
        to: Option<u32>,
    },
    /// With `waits`, replicas are removed only as their replacements become available.
    Scale {
        from: u32,
        to: u32,
        waits: bool,
    },
    /// With `waits`, the copy stays until its replacements are available, or the member is back online.
    Remove {
        waits: bool,
    },
    Keep {
        replicas: Option<u32>,
    },
    Skip {
        why: String,
    },
}

impl Inspector {
    /// Describes the plan for an object, or the effect of a policy, as the caches now show it. `reasons` explain a
    /// choice of members that was made by the room of an earlier moment.
    pub(super) async fn describe(&self, key: &Key, reasons: Option<Vec<String>>) -> Preview {
        let mut preview = Preview { object: key.to_string(), ..Preview::default() };
        let Some((snapshot, plan)) = self.plan(key) else {
            preview.notes.extend(self.describe_policy(key));
            let rules = self.view.policy_snapshot().rules.clone();
            let policy = rules.policies().find(|policy| policy.key() == Some(key));
            preview.warnings.extend(policy.and_then(|policy| Some(rules.check_names(policy)?.message)));
            return preview;
        };
        let object = snapshot.object.as_deref();
        let Some(record) = object
            .filter(|object| object.manifest.is_some() && snapshot.decision.is_some())
            .and_then(HubObject::record)
        else {
            preview.notes.push(match (object, why_on_hub(&snapshot)) {
                (Some(object), _) if object.deleted_at.is_some() => "It is being deleted.".into(),
                (_, Some(why)) => why,
                _ if plan.recheck.is_some() => "It waits until its members have been read.".into(),
                _ => "It is never propagated.".into(),
            });
            return preview;
        };
        let mode = match (
            record.mode,
            snapshot.kind.is_workload() || object.is_some_and(|object| object.distribution.can_divide()),
        ) {
            (Mode::None, _) if record.members.is_none() => "stays on the hub",
            (Mode::Divided, _) => "divided",
            (_, true) if record.application.is_some() && record.hosts.is_some() => "placed whole",
            (_, true) => "duplicated",
            (_, false) => "copied",
        };
        preview.placement = Some(
            record.policy.as_ref().map_or_else(|| mode.to_owned(), |policy| format!("{mode} by {policy}")),
        );
        let of_copies: Vec<_> =
            plan.blocked.iter().filter_map(|(member, problem)| problem.event(member)).collect();
        let of_object = plan
            .events
            .iter()
            .filter(|event| !of_copies.contains(event))
            .cloned()
            .chain(federate_core::kinds::no_local_endpoints_warning(record));
        preview.warnings = of_object.map(|event| event.message).collect();
        for (index, member) in snapshot.members.iter().enumerate() {
            let problem =
                plan.blocked.iter().find(|(name, _)| *name == member.name).map(|(_, problem)| problem);
            let mut effect =
                effect(&snapshot, record, member, plan.actions.get(index).unwrap_or(&Action::NoOp), problem);
            if let Effect::Create { replicas } = effect {
                effect = self.effect_if_taken(&snapshot, member, replicas).await.unwrap_or(effect);
            }
            if let (Effect::Change { .. }, Some(Action::Apply { manifest, .. })) =
                (&effect, plan.actions.get(index))
                && let Some(old) = self.content_in(&member.name, &snapshot).await
            {
                let lines = diff::lines(&old, &manifest.content(), key.resource == linked::SECRET);
                match preview.diffs.iter_mut().find(|(_, own)| *own == lines) {
                    Some((members, _)) => members.push(member.name.to_string()),
                    None => preview.diffs.push((vec![member.name.to_string()], lines)),
                }
            }
            preview.effects.push((member.name.to_string(), effect));
        }
        preview.notes.extend(self.describe_policies(&snapshot));
        preview.notes.extend(reasons.unwrap_or_else(|| describe_scheduling(&snapshot, record)));
        preview
    }

    /// The caches hold only a copy's digest, so the member is read.
    async fn content_in(&self, member: &str, snapshot: &Snapshot) -> Option<serde_json::Value> {
        let live =
            self.view.fleet.member(member)?.client_for(&snapshot.key)?.get(&snapshot.key).await.ok()??;
        MemberObject::content(snapshot.kind, live, &self.federation)
    }

    /// Sentences on the policies that select an object and do not place it, and on its waves.
    fn describe_policies(&self, snapshot: &Snapshot) -> Vec<String> {
        let Snapshot { key, rules, .. } = snapshot;
        let Some(object) = snapshot.object.as_deref() else { return Vec::new() };
        let winner = snapshot.decision.as_ref().and_then(Decision::policy);
        let subject = self.view.subject(key, object, snapshot.namespace.as_deref());
        let shadowed =
            subject.into_iter().flat_map(|subject| rules.selecting(subject)).filter_map(|policy| {
                let winner = winner.filter(|winner| winner.id != policy.id)?;
                Some(format!("{} selects it too, and is shadowed by {}.", policy.id, winner.id))
            });
        let enforced = rules.enforcing(key, object).map(|policy| format!("{} is enforced on it.", policy.id));
        let staging =
            self.view.staging_of(key, &self.view.policy_snapshot()).filter(|staging| staging.is_changed());
        let staged = staging
            .map(|staging| format!("Members get this in a release, by the rollout of {}.", staging.policy));
        shadowed.chain(enforced).chain(staged).collect()
    }

    fn describe_policy(&self, key: &Key) -> Option<String> {
        let policy_snapshot = self.view.policy_snapshot();
        let policy = policy_snapshot.rules.policies().find(|policy| policy.key() == Some(key))?;
        let status = federate_core::policy::status(
            policy,
            &policy_snapshot.rules,
            &self.view.removal_guard(&policy_snapshot),
            Vec::new(),
            self.view.clock.now(),
        )?;
        Some(format!(
            "Objects selected: {}. Members selected: {}. {}.",
            status.objects,
            status.members,
            status.conditions.first()?.reason
        ))
    }

    /// The effect of a create if the member already has an object of the name. The caches hold only our copies, so the member
    /// is read.
    async fn effect_if_taken(
        &self,
        snapshot: &Snapshot,
        member: &MemberView,
        replicas: Option<u32>,
    ) -> Option<Effect> {
        let writer = DryRunWriter::new(self.view.clone(), self.federation.clone());
        Some(
            match writer.preview_takeover(&member.name, &snapshot.key, replicas, snapshot.adopts()).await? {
                TakeoverPreview::TakenOver { from, to } => Effect::Change { from, to },
                TakeoverPreview::LeftAlone(problem) => Effect::Skip { why: format!("it {}", problem.detail) },
            },
        )
    }
}

/// A sentence for each reason why members run an object's pods or do not.
pub(super) fn describe_scheduling(snapshot: &Snapshot, record: &Record) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for member in &snapshot.members {
        if let Some(reason) = explain(snapshot, record, member) {
            groups.entry((!reason.is_chosen, reason.why)).or_default().push(&*member.name);
        }
    }
    let sentence = |((is_skipped, why), names): ((bool, String), Vec<&str>)| {
        format!("{} {}: {why}.", if is_skipped { "Skipped" } else { "Chosen" }, names.join(", "))
    };
    groups.into_iter().map(sentence).collect()
}

fn effect(
    snapshot: &Snapshot,
    record: &Record,
    member: &MemberView,
    action: &Action,
    problem: Option<&Problem>,
) -> Effect {
    let name = &*member.name;
    let skip = |why: &str| Effect::Skip { why: why.into() };
    let (copy, surplus) = (member.copy.present(), record.surplus_in(name));
    if record.leaving.contains(name) && member.copy != Observed::Absent {
        return Effect::Remove { waits: surplus > 0 || !member.ready };
    }
    if !record.includes(name) {
        return match (&snapshot.decision, &record.policy) {
            _ if record.mode == Mode::None && snapshot.needs_naming => {
                skip("it also governs the hub, and no policy names its kind")
            }
            _ if record.hosts.is_some()
                && record.members.as_ref().is_none_or(|members| members.contains(name)) =>
            {
                skip("it has no part there")
            }
            _ if record.mode == Mode::None => skip("no policy selects it, and its default placement is none"),
            _ if let Some(policy) = snapshot.forbidding(name) => {
                skip(&format!("not allowed by the enforced {}", policy.id))
            }
            (Some(Decision::Keep { .. }), _) => skip("not in its last placement"),
            _ if explain(snapshot, record, member).is_some() => skip("not chosen"),
            (_, Some(policy)) if snapshot.allows(name) => skip(&format!("not selected by {policy}")),
            _ => skip("outside its Namespace's placement"),
        };
    }
    let from = copy.and_then(|copy| copy.replicas);
    let to = match action {
        Action::Apply { replicas, .. } => *replicas,
        Action::Scale { replicas, .. } => Some(*replicas),
        _ => from,
    };
    let to = to.map(|replicas| replicas.saturating_sub(surplus));
    match (action, copy, problem) {
        _ if !member.ready => skip("offline; it catches up when it returns"),
        (Action::NoOp, _, Some(problem)) => skip(&format!("it {}", problem.detail)),
        (Action::Apply { .. }, None, _) => Effect::Create { replicas: to },
        (_, None, _) => skip("it has not answered"),
        (Action::Apply { manifest, .. }, Some(copy), _) if manifest.digest != copy.digest => {
            Effect::Change { from, to }
        }
        _ if from != to => Effect::Scale { from: from.unwrap_or(0), to: to.unwrap_or(0), waits: surplus > 0 },
        _ => Effect::Keep { replicas: to },
    }
}
