//! Works out where one object would go, and when it must keep its last placement instead.

use std::{sync::Arc, time::Duration};

use federate_api::{
    DefaultPlacement, Key, Mode, Names, Record, RecordError, ReplicaMode,
    keys::{CLUSTER_SET, DEFAULT_PLACEMENT, IMPORTED_FOR},
};
use jiff::Timestamp;

use super::{
    ANNOTATIONS, Basis, ClusterInfo, Policy, Rules, Subject, Target, approval::ApprovalReason, bound,
    dependency, enforced, limits, overrides, rules::is_limit, scheduling,
};
use crate::{
    Settings,
    model::{
        HubObject,
        event::{Event, name_some},
    },
};

/// A delete and a create sent together may be seen together, and creation times are cut to the second.
const SIMULTANEOUS: Duration = Duration::from_secs(2);

/// Where policies would put an object, before the removal guard has weighed that.
#[derive(Clone, Debug)]
pub struct Proposal {
    /// The policy that takes precedence for the object.
    pub policy: Option<Arc<Policy>>,
    /// The proposed placement. The error is a mistake in a policy or annotation, which only an edit can correct.
    pub target: Result<Target, Event>,
    /// Members that would lose their copy, and for which nobody has approved that.
    pub removed: Names,
    /// Why the removals need approval, however few they are.
    pub hold: Option<ApprovalReason>,
    /// The recorded policy no longer applies, and nothing shows that the user meant what replaces it.
    pub is_lost: bool,
}

/// The placement that is to be recorded for an object.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The object is placed as its policy or default says.
    Follow {
        /// Whether replicas are divided.
        mode: Mode,
        /// The selected members; `None` is all.
        members: Option<Names>,
        /// What the mode and the members follow from.
        basis: Basis,
        /// The policy that takes precedence for the object.
        policy: Option<Arc<Policy>>,
    },
    /// The object keeps its last placement.
    Keep {
        /// The warning that tells the user why.
        why: Event,
        /// The recorded policy, if it still applies. Its overrides stay in force.
        policy: Option<Arc<Policy>>,
        /// See [`Proposal::is_lost`].
        is_lost: bool,
        /// Members whose removal waits for approval.
        held: Names,
    },
}

impl Decision {
    /// The policy whose overrides and settings apply.
    pub fn policy(&self) -> Option<&Policy> {
        let (Self::Follow { policy, .. } | Self::Keep { policy, .. }) = self;
        policy.as_deref()
    }
}

/// Applies the policies and defaults to one object.
pub fn propose(subject: Subject<'_>, rules: &Rules, settings: &Settings, now: Timestamp) -> Proposal {
    let Subject { key, object, namespace, needs_naming, .. } = subject;
    if let Some(set) = object.labels.get(IMPORTED_FOR).filter(|_| namespace.is_none() && !needs_naming) {
        return follow_set(set, subject, rules);
    }
    let invalid = |why: String| Event::warning("InvalidPlacement", why);
    let annotated = object.annotated.as_ref().filter(|_| !needs_naming);
    let winner = match annotated {
        Some(annotated) => annotated
            .clone()
            .map(|policy| Some(rules.resolve(policy)))
            .map_err(|error| invalid(error.to_string())),
        None => Ok(rules.selecting(subject).next().cloned()),
    };
    let policy = winner.clone().ok().flatten();
    let target = winner.and_then(|policy| {
        if let Some(Err(error @ RecordError::Newer(_))) = &object.record {
            return Err(invalid(error.to_string()));
        }
        let (mode, basis) = match &policy {
            None if needs_naming || subject.is_system() => (Mode::None, Basis::Stated),
            policy => mode(policy.as_deref(), namespace, settings).map_err(invalid)?,
        };
        let is_whole = object.is_custom_workload() && !policy.as_ref().is_some_and(|own| divides(own, key));
        let mode = if is_whole && mode == Mode::Divided { Mode::Duplicated } else { mode };
        if let Some(target) = preliminary_target(subject, policy.is_some(), rules) {
            return Ok(target);
        }
        let stays = Target { mode, members: None, basis };
        match mode {
            Mode::None if needs_naming => Ok(stays),
            Mode::None if is_limit(key) && !subject.is_system() => {
                Ok(limits::with_namespace(subject, rules).unwrap_or(stays))
            }
            Mode::None => Ok(dependency::target(subject, rules).unwrap_or(stays)),
            _ => Ok(Target { members: members(subject, policy.as_deref(), mode, rules)?, ..stays }),
        }
    });

    let target = target
        .and_then(|target| enforced::narrow(subject, target, rules))
        .and_then(|target| scheduling::narrow(subject, policy.as_deref(), target, rules, now));

    let has_lapsed = |name: &str, cluster_info: &ClusterInfo| {
        let mut selectors =
            policy.iter().chain(rules.enforcing(key, object)).filter_map(|own| own.spec.clusters.as_ref());
        selectors.any(|to| cluster_info.has_lapsed_from(to, name))
            || (target.as_ref().is_ok_and(|own| scheduling::runs_whole(object, own.mode, own.basis))
                && scheduling::may_follow_observation(object, policy.as_deref(), rules))
    };
    let (removed, observed) = removals(subject, target.as_ref().ok(), rules, has_lapsed);
    let is_lost =
        annotated.is_none() && is_lost(subject, policy.as_deref(), target.as_ref().ok(), rules, now);
    if target.is_ok() && is_approved(object, &removed) {
        return Proposal { policy, target, removed: Names::new(), hold: None, is_lost: false };
    }
    let forbidding = removed.iter().find_map(|member| rules.forbidding(key, object, member));
    let hold = ApprovalReason::of(
        subject,
        forbidding.or(policy.as_ref()).map(|own| &**own),
        (&removed, target.as_ref().is_ok_and(|target| target.members.as_ref().is_some_and(Names::is_empty))),
        observed,
        rules,
    );
    let is_divided = target.as_ref().is_ok_and(|target| target.mode == Mode::Divided);
    let hold =
        hold.or(
            (is_divided && has_run_whole(object, policy.as_deref(), now)).then_some(ApprovalReason::Division)
        );
    Proposal { policy, target, removed, hold, is_lost }
}

/// Whether a policy asks for a custom kind to be divided. A scale subresource alone is no reason: a database may have one.
fn divides(policy: &Policy, key: &Key) -> bool {
    policy.names_kind(key.resource.kind)
        && policy.spec.replicas.as_ref().is_some_and(|replicas| replicas.mode == Some(ReplicaMode::Divided))
}

/// Whether a custom workload has been whole under this policy for long enough to have data.
fn has_run_whole(object: &HubObject, policy: Option<&Policy>, now: Timestamp) -> bool {
    const NEW_FOR: Duration = Duration::from_secs(120);
    let is_whole =
        |old: &Record| old.mode == Mode::Duplicated && old.policy.as_ref() == policy.map(|own| &own.id);
    object.is_custom_workload()
        && object.record().is_some_and(is_whole)
        && object.created.is_none_or(|created| now.duration_since(created).unsigned_abs() >= NEW_FOR)
}

fn is_approved(object: &HubObject, removed: &Names) -> bool {
    object.approved.as_ref().is_some_and(|approved| removed.is_subset(approved))
}

/// The members that would lose their copy, and the subset that is no longer selected because observed labels changed.
fn removals(
    Subject { key, object, namespace, .. }: Subject<'_>,
    target: Option<&Target>,
    rules: &Rules,
    has_lapsed: impl Fn(&str, &ClusterInfo) -> bool,
) -> (Names, Names) {
    let (mut removed, mut observed) = (Names::new(), Names::new());
    let members = target.and_then(|target| target.members.as_ref());
    let (Some(members), Some(record), Some(_)) = (members, object.record(), &object.manifest) else {
        return (removed, observed);
    };
    for (name, cluster_info) in &rules.cluster_infos {
        if !record.includes(name) || members.contains(name) || !cluster_info.admits(key) {
            continue;
        }
        // Removing the Namespace from a member was itself approved.
        if bound(key, namespace).is_some_and(|bound| bound.leaving.contains(name)) {
            continue;
        }
        // A running Job or Pod keeps its copy until it ends. The copy is then removed without approval, unless the
        // record still lists the member.
        let is_running = record.is_running_in(name);
        let is_listed = record.members.as_ref().is_none_or(|members| members.contains(name));
        if (is_listed || !is_running) && has_lapsed(name, cluster_info) {
            observed.insert(name.clone());
        } else if is_running {
            continue;
        }
        removed.insert(name.clone());
    }
    (removed, observed)
}

/// A placement that must be recorded before the policy is followed. It removes no copy, so that the removal guard still
/// sees the removals of the next step.
fn preliminary_target(subject: Subject<'_>, has_policy: bool, rules: &Rules) -> Option<Target> {
    let record = subject.object.record()?;
    let mut members = record.members.clone()?;
    // A Manual workload keeps its share in an unjoined member, and that member has joined again. A workload that mounts
    // claims stays with its volumes in any case.
    let is_back = |name: &&String| {
        let cluster_info =
            rules.cluster_infos.get(*name).filter(|cluster_info| cluster_info.admits(subject.key));
        record.manual
            && record.volumes_in.is_none()
            && !record.restored
            && cluster_info.is_some()
            && !members.contains(*name)
    };
    let back: Names = record.split.keys().filter(is_back).cloned().collect();
    // Passing to a ClusterPlacement drops the Placement's overrides even if a removal is then held.
    let is_due = !back.is_empty() || (has_policy && limits::was_placed_by_tenant(subject));
    members.extend(back);
    let basis = if record.application.is_some() { Basis::Auto } else { Basis::Stated };
    is_due.then_some(Target { mode: record.mode, members: Some(members), basis })
}

/// An object that a cluster set shares goes to exactly the set's members. Taking a member out of the set is an intent,
/// so a removal is held only where the member left because its observed labels changed.
fn follow_set(set: &str, subject: Subject<'_>, rules: &Rules) -> Proposal {
    let members = rules.cluster_infos.iter().filter(|(name, cluster_info)| match &cluster_info.labels {
        Some(labels) if rules.sets.contains(set) => labels.get(CLUSTER_SET).is_some_and(|own| own == set),
        _ => subject.object.record().is_some_and(|record| record.includes(name)),
    });
    let target = Target {
        mode: Mode::Duplicated,
        members: Some(members.map(|(name, _)| name.clone()).collect()),
        basis: Basis::Stated,
    };
    let (_, mut removed) =
        removals(subject, Some(&target), rules, |_, cluster_info| cluster_info.lapsed_sets.contains(set));
    if is_approved(subject.object, &removed) {
        removed.clear();
    }
    let hold = (!removed.is_empty()).then(|| ApprovalReason::Observed(removed.clone()));
    Proposal { policy: None, target: Ok(target), removed, hold, is_lost: false }
}

fn mode(
    policy: Option<&Policy>,
    namespace: Option<&HubObject>,
    settings: &Settings,
) -> Result<(Mode, Basis), String> {
    if let Some(replicas) = policy.and_then(|policy| policy.spec.replicas.as_ref()) {
        match replicas.mode {
            Some(ReplicaMode::Auto) => return Ok((Mode::Divided, Basis::Auto)),
            Some(ReplicaMode::Duplicated) => return Ok((Mode::Duplicated, Basis::Stated)),
            None if !replicas.rebalance && replicas.preferences.is_none() => {}
            _ => return Ok((Mode::Divided, Basis::Stated)),
        }
    }
    let written = namespace
        .and_then(|namespace| namespace.namespace.as_ref()?.default_placement.as_deref())
        .map(str::parse)
        .transpose();
    let written = written
        .map_err(|error| format!("the Namespace's annotation {DEFAULT_PLACEMENT} is malformed: {error}"))?;
    Ok(match written.unwrap_or(settings.default_placement) {
        DefaultPlacement::Duplicated => (Mode::Duplicated, Basis::Stated),
        DefaultPlacement::Divided => (Mode::Divided, Basis::Stated),
        DefaultPlacement::None if policy.is_none() => (Mode::None, Basis::Stated),
        // Federation v1 divided each workload on its own.
        _ if policy.is_some_and(|policy| policy.id == ANNOTATIONS) => (Mode::Divided, Basis::Stated),
        DefaultPlacement::Auto | DefaultPlacement::None => (Mode::Divided, Basis::Auto),
    })
}

fn members(
    subject: Subject<'_>,
    policy: Option<&Policy>,
    mode: Mode,
    rules: &Rules,
) -> Result<Option<Names>, Event> {
    let bound = bound(subject.key, subject.namespace).and_then(|record| record.members.as_ref());
    let Some(policy) = policy else { return Ok(bound.cloned()) };
    let was_member = |name: &str| {
        let is_listed =
            |record: &Record| record.members.as_ref().is_some_and(|members| members.contains(name));
        subject.object.record().is_some_and(|record| record.includes(name) || is_listed(record))
    };
    let chosen = rules.cluster_infos.iter().filter(|(name, cluster_info)| {
        let is_selected = cluster_info.labels_for(policy.spec.clusters.as_ref()).map_or_else(
            || was_member(name) && policy.may_choose(name),
            |labels| policy.chooses(name, labels),
        );
        (is_selected || limits::follows_namespace(subject, Some(policy), name))
            && bound.is_none_or(|bound| bound.contains(*name))
            && cluster_info.admits(subject.key)
    });
    let members: Names = chosen.map(|(name, _)| name.clone()).collect();

    let nowhere = |why: &str| Err(Event::warning("NoMembers", format!("its policy ({}) {why}", policy.id)));
    if members.is_empty() {
        return nowhere(if bound.is_some() {
            "selects no member that its Namespace allows"
        } else {
            "selects no member"
        });
    }
    let takes_replicas = |name: &String| {
        let preference = policy.preference(name);
        preference.max != Some(0) && (preference.weight > 0 || preference.min > 0)
    };
    if mode == Mode::Divided
        && subject.object.distribution.can_divide()
        && !members.iter().any(takes_replicas)
    {
        return nowhere("gives replicas to none of its members");
    }
    Ok(Some(members))
}

/// Whether the recorded policy is gone with no intended successor. Deleting a policy must not hand its objects to a
/// default or a catch-all policy that would move them.
fn is_lost(
    subject: Subject<'_>,
    successor: Option<&Policy>,
    target: Option<&Target>,
    rules: &Rules,
    now: Timestamp,
) -> bool {
    let record = subject.object.record().filter(|_| !limits::was_placed_by_tenant(subject));
    let Some(record) = record else { return false };
    let Some(recorded) = record.policy.as_ref().filter(|id| *id != ANNOTATIONS) else { return false };
    let Some(successor) = successor else { return true };
    if rules.within_reach_of(subject.key).any(|policy| policy.id == *recorded) {
        return false;
    }
    let is_newer = |created: Timestamp| {
        created.checked_add(SIMULTANEOUS).is_ok_and(|at| at >= record.lost_at.unwrap_or(now))
    };
    let changes_nothing = target.is_some_and(|target| {
        target.members == record.members
            && (target.mode == record.mode
                || (target.basis == Basis::Auto && record.application.is_some())
                || !subject.object.distribution.can_divide())
            && successor.has_preferences() == record.weighted
            && overrides::members(successor, subject.key, subject.object, rules, record) == record.overridden
    });
    !changes_nothing && !successor.stored.as_ref().is_some_and(|stored| is_newer(stored.created))
}

impl Proposal {
    /// Turns the proposal into a decision. `is_held` is the [`RemovalGuard`](super::RemovalGuard)'s verdict on the
    /// removals.
    pub fn decide(self, subject: Subject<'_>, is_held: bool) -> Decision {
        let Self { policy, target, removed, hold, is_lost } = self;
        let is_held = is_held || (hold.is_some() && !is_lost);
        let recorded = subject.object.record().and_then(|record| record.policy.as_deref());
        let mut why = match target {
            Ok(Target { mode, members, basis }) if !is_lost && !is_held => {
                return Decision::Follow { mode, members, basis, policy };
            }
            Err(mistake) => mistake,
            Ok(_) if is_lost => {
                let next = policy.as_ref().map_or("its Namespace's default", |policy| &policy.id);
                let lost = recorded.unwrap_or_default();
                Event::warning(
                    "PolicyLost",
                    format!("{lost} is gone or no longer selects it; `federate approve` hands it to {next}"),
                )
            }
            Ok(_) if hold == Some(ApprovalReason::Division) => Event::warning(
                "Held",
                "dividing it waits for `federate approve`, since its replicas may have data",
            ),
            Ok(_) => {
                let removed = name_some(&Vec::from_iter(&removed));
                let since = hold.map(|hold| format!(", since {hold}")).unwrap_or_default();
                Event::warning(
                    "Held",
                    format!("its removal from {removed} waits for `federate approve`{since}"),
                )
            }
        };
        why.message = format!("It keeps its last placement: {}.", why.message);
        Decision::Keep {
            why,
            policy: policy.filter(|policy| Some(policy.id.as_str()) == recorded),
            is_lost,
            held: if is_held { removed } else { Names::new() },
        }
    }
}
