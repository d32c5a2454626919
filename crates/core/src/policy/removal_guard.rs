//! Groups all pending removals by the edit that caused them, and holds each group that needs approval.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use federate_api::{Key, Names};

use super::{
    ClusterInfo, Policy, Proposal, Rules, Subject, approval::ApprovalReason, bound, scheduling::is_evicted,
};
use crate::model::event::name_some;

/// The edit behind a removal.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Cause {
    /// A member's labels, whether they were edited or observed, or its taints.
    Labels { member: String },
    /// The placement of the Namespace that holds the object.
    Bound(Key),
    /// A policy, or the object itself.
    Edited(Key),
}

/// One object's change that has yet to be recorded.
#[derive(Debug)]
pub struct Pending {
    /// The members that would lose their copy.
    pub removed: Names,
    /// The enforced policy that asks for the change, or else the policy that takes precedence for the object.
    pub policy: Option<Key>,
    /// The change waits for approval.
    pub is_held: bool,
    /// See [`Proposal::is_lost`].
    pub is_lost: bool,
}

impl Pending {
    /// The change in a few words.
    pub fn describe(&self, key: &Key) -> String {
        let members = name_some(&Vec::from_iter(&self.removed));
        match (self.removed.is_empty(), &self.policy) {
            (false, _) if key.is_namespace() => format!("remove {key} and its contents from {members}"),
            (false, _) => format!("remove {key} from {members}"),
            (true, Some(policy)) if !self.is_lost => format!("divide {key}, as {policy} says"),
            (true, Some(policy)) => format!("hand {key} to {policy}"),
            (true, None) => format!("hand {key} to its Namespace's default"),
        }
    }
}

/// How many objects one policy selects.
#[derive(Clone, Copy, Debug, Default)]
pub struct MatchCounts {
    /// The objects that the policy selects.
    pub objects: u32,
    /// Those of them that another policy wins.
    pub outranked: u32,
}

/// The verdict on every object's pending change, at one moment.
#[derive(Debug, Default)]
pub struct RemovalGuard {
    /// The changes that remove a copy, divide a custom resource or follow a lost policy, by object.
    pub pending: BTreeMap<Key, Pending>,
    /// By policy.
    pub match_counts: HashMap<Key, MatchCounts>,
    /// Members whose labels have changed, and that still have copies which the change removes.
    pub relabelled: Names,
}

impl RemovalGuard {
    /// Weighs all objects' proposals. `limit` is the most copies that one edit may remove without approval.
    pub fn new<'a>(
        proposals: impl Iterator<Item = (Subject<'a>, Proposal)>,
        rules: &Rules,
        limit: usize,
    ) -> Self {
        let mut removal_guard = Self::default();
        let mut removals = HashMap::<Cause, Vec<(&Key, bool)>>::new();
        for (subject, proposal) in proposals {
            removal_guard.count_matches(subject, &proposal, rules);
            // An object whose policy is lost removes nothing, so it counts towards no edit.
            for member in proposal.removed.iter().filter(|_| !proposal.is_lost) {
                let cause = cause(subject, &proposal, member, rules);
                // A Manual workload must not run twice, so it moves unasked only after an edit of its own policy.
                let is_manual = subject.object.record().is_some_and(|record| record.manual);
                let needs_approval =
                    proposal.hold.is_some() || (is_manual && !matches!(cause, Cause::Edited(_)));
                removals.entry(cause).or_default().push((subject.key, needs_approval));
            }
            let is_division = proposal.hold == Some(ApprovalReason::Division);
            if proposal.target.is_ok() && (proposal.is_lost || is_division || !proposal.removed.is_empty()) {
                let Proposal { policy, removed, is_lost, .. } = proposal;
                let is_held = is_lost
                    || is_division
                    || subject.object.record().is_some_and(|record| record.held == removed);
                let forbidding =
                    removed.iter().find_map(|name| rules.forbidding(subject.key, subject.object, name));
                let policy = forbidding.or(policy.as_ref()).and_then(|policy| policy.key().cloned());
                removal_guard
                    .pending
                    .insert(subject.key.clone(), Pending { removed, policy, is_held, is_lost });
            }
        }
        for (cause, objects) in removals {
            if objects.len() > limit || objects.iter().any(|(_, needs_approval)| *needs_approval) {
                for (key, _) in objects {
                    removal_guard.pending.entry(key.clone()).and_modify(|pending| pending.is_held = true);
                }
            }
            if let Cause::Labels { member } = cause {
                removal_guard.relabelled.insert(member);
            }
        }
        removal_guard
    }

    fn count_matches(&mut self, subject: Subject<'_>, proposal: &Proposal, rules: &Rules) {
        let winner = proposal.policy.as_ref().and_then(|policy| policy.key());
        let selecting = rules.selecting(subject).filter(|_| subject.object.manifest.is_some());
        for key in selecting.filter_map(|policy| policy.key()) {
            let counts = self.match_counts.entry(key.clone()).or_default();
            counts.objects += 1;
            counts.outranked += u32::from(winner != Some(key));
        }
        let enforcing =
            rules.enforcing(subject.key, subject.object).filter(|_| subject.object.manifest.is_some());
        for key in enforcing.filter_map(|policy| policy.key()) {
            self.match_counts.entry(key.clone()).or_default().objects += 1;
        }
    }

    /// The changes that wait for approval.
    pub fn held(&self) -> impl Iterator<Item = (&Key, &Pending)> {
        self.pending.iter().filter(|(_, pending)| pending.is_held)
    }
}

fn cause(subject: Subject<'_>, proposal: &Proposal, member: &str, rules: &Rules) -> Cause {
    let Subject { key, namespace, .. } = subject;
    if let (Some(bound), Some(parent)) = (bound(key, namespace), key.parent())
        && !bound.includes(member)
    {
        return Cause::Bound(parent);
    }
    let is_evicted = |own: &Arc<ClusterInfo>| is_evicted(subject.object, proposal.policy.as_deref(), own);
    if matches!(&proposal.hold, Some(ApprovalReason::Observed(members)) if members.contains(member))
        || rules.cluster_infos.get(member).is_some_and(is_evicted)
    {
        return Cause::Labels { member: member.into() };
    }
    let settled =
        rules.cluster_infos.get(member).and_then(|cluster_info| cluster_info.settled_labels.as_ref());
    let is_selected = |policy: &Policy| {
        let labels = rules.cluster_infos.get(member).and_then(|cluster_info| cluster_info.labels.as_ref());
        labels.is_some_and(|labels| policy.chooses(member, labels))
    };
    match rules.forbidding(key, subject.object, member).or(proposal.policy.as_ref()) {
        Some(policy)
            if settled.is_some_and(|labels| policy.chooses(member, labels))
                && !(policy.scheduling().count.is_some() && is_selected(policy)) =>
        {
            Cause::Labels { member: member.into() }
        }
        policy => Cause::Edited(policy.and_then(|policy| policy.key()).unwrap_or(key).clone()),
    }
}
