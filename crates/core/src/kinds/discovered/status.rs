//! The hub status of a custom resource: the status of its worst member, whole. A divided one has the fleet's counts.

use std::cmp::Reverse;

use federate_api::Mode;
use serde_json::{Value, json};

use super::{
    health::{Level, Verdict},
    render::{Rendering, is_placeholder},
    replicas,
    schema::Schema,
    summary::Summary,
    ticks::differ_only_by_ticks,
};
use crate::{
    kinds::{HubStatus, Scale, load_balancer},
    model::{HubObject, MemberObject, Rollout},
    plan::{MemberStatus, Progress, State},
};

/// The status rules of one custom kind.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CustomStatus {
    pub schema: Schema,
    pub is_subresource: bool,
    /// The kind is Gateway, whose `addresses` list those of every member.
    pub merges_addresses: bool,
    /// The `statusReplicasPath` of the scale subresource.
    pub replicas: Option<&'static Scale>,
}

/// How much of a status the members' operators write. A member that has less has yet to report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    Nothing,
    Fields,
    Signals,
}

fn extent(summary: &Summary) -> Extent {
    match summary {
        _ if summary.verdict.has_signal => Extent::Signals,
        _ if summary.status.is_null() => Extent::Nothing,
        _ => Extent::Fields,
    }
}

/// The online members of an object, with their summaries.
struct Members<'a> {
    all: Vec<(&'a MemberStatus<'a>, Summary)>,
    expected: Extent,
}

impl<'a> Members<'a> {
    fn of(progress: &Progress<'a>) -> Self {
        let read = |member: &'a MemberStatus<'a>| (member, member.copy.map(Summary::of).unwrap_or_default());
        // An operator may call a copy unready, or ignore it, while it has no replicas.
        let has_shares =
            progress.record.mode == Mode::Divided && progress.online().any(|member| member.share > 0);
        let all: Vec<_> =
            progress.online().filter(|member| !has_shares || member.share > 0).map(read).collect();
        Self {
            expected: all.iter().map(|(_, summary)| extent(summary)).max().unwrap_or(Extent::Nothing),
            all,
        }
    }

    /// Of members that are equally bad the first is taken, so that the choice does not depend on history.
    fn worst(&self) -> Option<&(&'a MemberStatus<'a>, Summary)> {
        self.all.iter().min_by_key(|(member, summary)| {
            let floor = match () {
                () if member.state != State::InSync => Level::Undelivered,
                () if is_unreported(summary, self.expected) => Level::Unreported,
                () => Level::Good,
            };
            (Reverse(summary.verdict.level.max(floor)), summary.verdict.achieved)
        })
    }

    /// The status that shows best which conditions the kind has.
    fn model(&self) -> Option<&Value> {
        let summaries =
            self.all.iter().map(|(_, summary)| summary).filter(|summary| !summary.status.is_null());
        summaries
            .min_by_key(|summary| Reverse((extent(summary), summary.verdict.achieved)))
            .map(|best| &best.status)
    }
}

fn is_unreported(summary: &Summary, expected: Extent) -> bool {
    summary.verdict.is_outdated || extent(summary) < expected
}

/// What becomes of the hub's status.
enum Shown<'a> {
    Member(&'a str, Value),
    /// A placeholder, or the empty status that replaces one. No member is named for it, so that an operator on the hub
    /// can take the status over without a fight.
    Placeholder(Value),
    /// The status is not ours. If no member's operator writes one, an operator on the hub may.
    Untouched,
}

impl CustomStatus {
    /// `generation` is the one that the hub object has while it shows the result.
    fn show<'a>(&self, progress: &Progress<'a>, old: &Value, generation: i64) -> Shown<'a> {
        let (members, named) = (Members::of(progress), progress.object.status_from.as_deref());
        let rendering = |member, is_delivered, pending| Rendering {
            member,
            schema: &self.schema,
            generation,
            is_delivered,
            pending,
        };
        let is_blank = old.as_object().is_none_or(|fields| fields.is_empty());
        let shown_before = named.filter(|_| !is_blank && !is_placeholder(old));
        let cleared = || if is_placeholder(old) { Shown::Placeholder(json!({})) } else { Shown::Untouched };
        let Some((worst, summary)) = members.worst() else {
            return shown_before.filter(|_| progress.record.mode != Mode::None).map_or_else(
                cleared,
                |member| {
                    Shown::Member(
                        member,
                        rendering(member, false, Some("None of its members is online.")).unknown(old),
                    )
                },
            );
        };
        let (member, is_delivered) = (worst.member, worst.state == State::InSync);
        let sentence = match &worst.state {
            State::Blocked(problem) => problem.sentence(member),
            _ => format!("{member} has yet to report it for this revision."),
        };
        let pending = rendering(member, is_delivered, Some(&sentence));
        let has_own = extent(summary) == members.expected && !summary.status.is_null();
        let status = match members.model() {
            Some(_) if has_own && is_delivered && !summary.verdict.is_outdated => {
                rendering(member, true, None).own(summary)
            }
            Some(_) if has_own => pending.own(summary),
            Some(model) => pending.unknown(model),
            None if shown_before.is_some() => pending.unknown(old),
            None if !is_delivered && self.is_subresource && (is_blank || is_placeholder(old)) => {
                return pending.placeholder(progress.now).map_or(Shown::Untouched, Shown::Placeholder);
            }
            None => return cleared(),
        };
        Shown::Member(member, status)
    }

    fn status(&self, progress: &Progress<'_>, old: &Value, generation: i64) -> Option<Value> {
        let mut status = match self.show(progress, old, generation) {
            Shown::Member(_, status) | Shown::Placeholder(status) => status,
            Shown::Untouched => return None,
        };
        if self.merges_addresses {
            load_balancer::merge_gateway_addresses(progress, old, &mut status);
        }
        if let Some(path) = self.replicas.filter(|_| progress.record.mode == Mode::Divided)
            && progress.online().any(|member| member.copy.is_some_and(|copy| copy.summary.is_some()))
        {
            replicas::sum(progress, path, &mut status);
        }
        self.schema.fit(&mut status);
        Some(status)
    }
}

impl HubStatus for CustomStatus {
    fn summarize(&self, live: &Value) -> Option<Value> {
        serde_json::to_value(Summary::read(live, &self.schema, self.is_subresource)?).ok()
    }

    fn rollout(&self, live: &Value) -> Option<Rollout> {
        Some(replicas::rollout(live, self.replicas?, &self.schema, self.is_subresource))
    }

    fn is_subresource(&self) -> bool {
        self.is_subresource
    }

    fn aggregate(&self, progress: &Progress<'_>, old: &Value) -> Option<Value> {
        let generation = progress.object.generation;
        let count = |status: &Value| self.replicas?.get(&json!({"status": status}));
        let is_news = |new: &Value| !differ_only_by_ticks(old, new) || count(old) != count(new);
        let status = self.status(progress, old, generation).filter(is_news)?;
        // Without the subresource, this very write raises the generation.
        if self.is_subresource {
            Some(status)
        } else {
            self.status(progress, old, generation.saturating_add(1))
        }
    }

    fn source<'a>(&self, progress: &Progress<'a>, old: &Value) -> Option<&'a str> {
        match self.show(progress, old, progress.object.generation) {
            Shown::Member(member, _) => Some(member),
            Shown::Placeholder(_) | Shown::Untouched => None,
        }
    }

    fn faults(&self, object: &HubObject, copies: &[&MemberObject]) -> Vec<Option<String>> {
        let summaries: Vec<_> = copies.iter().map(|copy| Summary::of(copy)).collect();
        let expected = summaries.iter().map(extent).max().unwrap_or(Extent::Nothing);
        let fault = |summary: &Summary| match summary.verdict.level {
            Level::Good => {
                is_unreported(summary, expected).then(|| "has yet to report on this revision".into())
            }
            _ => Some(format!("reports {}", summary.verdict.why)),
        };
        let is_divided = object.record().is_some_and(|record| record.mode == Mode::Divided);
        let is_idle = |copy: &MemberObject| is_divided && copy.replicas == Some(0);
        summaries
            .iter()
            .zip(copies)
            .map(|(summary, copy)| fault(summary).filter(|_| !is_idle(copy)))
            .collect()
    }

    fn shown_fault(&self, object: &HubObject) -> Option<String> {
        let verdict = Verdict::of(&object.status(), self.is_subresource.then_some(object.generation));
        let whose = object.status_from.as_ref().map(|member| format!(", which is that of {member},"));
        match verdict.level {
            Level::Good => verdict.is_outdated.then(|| "Its status is for an earlier revision.".into()),
            _ => Some(format!("Its status{} has {}", whose.unwrap_or_default(), verdict.why)),
        }
    }
}
