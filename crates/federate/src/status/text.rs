//! Renders a status report as text. Healthy members and objects are counted and unhealthy ones are listed, so the length
//! of the text follows the number of problems and not the size of the fleet.

use std::{borrow::Borrow, collections::BTreeMap};

use federate_admin::inspect::status::{
    Application, CopyStatus, HubOnly, Member, Object, Released, Report, State,
};
use federate_api::Shape;

/// With more members or objects than this, only the members and objects that need attention are listed.
const MAX_ROWS: usize = 20;
/// The most names on one line, and the most lines under one object.
const MAX_ITEMS: usize = 3;

pub fn render(report: &Report, is_one_object: bool, shows_all: bool) -> Vec<String> {
    let controller = match (report.controller.running, &report.controller.leader) {
        (Some(false), _) => Some(
            "No controller is running: nothing is propagated, and members' readiness may be out of date."
                .into(),
        ),
        (_, Some(leader)) if !is_one_object => Some(format!("Controller: {leader}")),
        _ => None,
    };
    let pause =
        report.paused.then(|| "The federation is paused: nothing is written until `federate resume`.".into());
    let mut lines =
        Vec::from_iter(controller.into_iter().chain(pause).flat_map(|line| [line, String::new()]));
    if is_one_object {
        report.objects.iter().for_each(|object| detail(object, &mut lines));
        failing_pods(report, &mut lines);
    } else {
        members(&report.members, shows_all, &mut lines);
        former_members(&report.former_members, &mut lines);
        objects(&report.objects, shows_all, &mut lines);
    }
    applications(&report.applications, is_one_object || shows_all, &mut lines);
    hub_only(&report.hub_only, shows_all, &mut lines);
    released(&report.released, shows_all, &mut lines);
    lines.extend(report.notes.iter().cloned());
    lines
}

/// A longer cell overflows its column, and does not widen it.
const MAX_COLUMN_WIDTH: usize = 200;

fn table<const N: usize>(rows: &[[String; N]], lines: &mut Vec<String>) {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
    });
    let pad = |row: &[String; N]| {
        String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")))
    };
    lines.extend(rows.iter().map(|row| pad(row).trim_end().to_owned()));
}

fn members(all: &[Member], shows_all: bool, lines: &mut Vec<String>) {
    if all.is_empty() {
        return;
    }
    let listed = all.iter().filter(|member| {
        shows_all || all.len() <= MAX_ROWS || !member.ready || member.cordoned || member.paused
    });
    let mut rows = vec![["MEMBER", "STATE", "VERSION", "REGION", ""].map(String::from)];
    rows.extend(listed.map(|member| {
        let marks = [(member.cordoned, ", cordoned"), (member.paused, ", paused")]
            .map(|(is, mark)| if is { mark } else { "" });
        let state = format!("{}{}", member.reason, marks.concat());
        let scope = member.namespaces.as_ref().map(|names| format!("only {}", names.join(", ")));
        let remark = (!member.ready).then(|| member.message.clone()).or(scope).unwrap_or_default();
        [
            member.name.clone(),
            state,
            member.version.clone().unwrap_or_default(),
            member.region.clone().unwrap_or_default(),
            remark,
        ]
    }));
    if rows.len() > 1 {
        table(&rows, lines);
    }
    lines.push(format!(
        "Members: {} of {} ready.",
        all.iter().filter(|member| member.ready).count(),
        all.len()
    ));
    lines.push(String::new());
}

fn former_members(names: &[String], lines: &mut Vec<String>) {
    for name in names {
        lines.push(format!(
            "{name} has no Cluster, but our account is left in it; run `federate unjoin {name}`."
        ));
    }
    lines.extend((!names.is_empty()).then(String::new));
}

/// Scattered applications come first. Those that tie no workloads together are shown only with `shows_all`.
fn applications(all: &[Application], shows_all: bool, lines: &mut Vec<String>) {
    let mut listed: Vec<_> =
        all.iter().filter(|own| shows_all || own.scattered || own.shape != Shape::Independent).collect();
    listed.sort_by_key(|own| !own.scattered);
    let describe = |own: &Application| {
        let scattered = if own.scattered { " (scattered)" } else { "" };
        format!("{}{scattered}: {}", own.namespace, own.explanation)
    };
    list(listed.into_iter().map(describe).collect(), "applications", shows_all, lines);
}

fn hub_only(all: &[HubOnly], shows_all: bool, lines: &mut Vec<String>) {
    let describe = |own: &HubOnly| {
        let namespace =
            if own.namespace.is_empty() { String::new() } else { format!(" in {}", own.namespace) };
        format!("{}/{}{namespace}: {}", own.kind.to_lowercase(), own.name, own.reason)
    };
    list(all.iter().map(describe).collect(), "objects on the hub alone", shows_all, lines);
}

fn list(items: Vec<String>, what: &str, shows_all: bool, lines: &mut Vec<String>) {
    let more = if shows_all { 0 } else { items.len().saturating_sub(MAX_ROWS) };
    let shown = items.len() - more;
    lines.extend(items.into_iter().take(shown));
    lines
        .extend((more > 0).then(|| format!("... and {more} more {what}; narrow it with -n, or pass --all.")));
}

fn released(all: &[Released], shows_all: bool, lines: &mut Vec<String>) {
    if all.is_empty() {
        return;
    }
    let listed = &all[..if shows_all { all.len() } else { all.len().min(MAX_ROWS) }];
    let mut rows = vec![["NAMESPACE", "RELEASED", "MEMBERS"].map(String::from)];
    rows.extend(listed.iter().map(|Released { kind, namespace, name, members, .. }| {
        [namespace.clone(), format!("{}/{name}", kind.to_lowercase()), abbreviate(members)]
    }));
    lines.extend((!lines.is_empty()).then(String::new));
    table(&rows, lines);
    if listed.len() < all.len() {
        lines.push(format!("... and {} more; narrow it with -n, or pass --all.", all.len() - listed.len()));
    }
    let copies: usize = all.iter().map(|object| object.members.len()).sum();
    lines.push(format!(
        "Released copies: {copies}, which keep running and which `federate prune --released` deletes."
    ));
}

fn abbreviate(names: &[impl Borrow<str>]) -> String {
    let more =
        names.len().checked_sub(MAX_ITEMS).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    names[..names.len().min(MAX_ITEMS)].join(", ") + &more.unwrap_or_default()
}

fn ready<'a>(copies: impl IntoIterator<Item = &'a CopyStatus>) -> String {
    let pods = copies
        .into_iter()
        .filter_map(|copy| copy.pods)
        .map(|pods| (u64::from(pods.ready), u64::from(pods.wanted)));
    pods.reduce(|a, b| (a.0 + b.0, a.1 + b.1))
        .map(|(ready, wanted)| format!("{ready}/{wanted}"))
        .unwrap_or_default()
}

/// An offline member does not count, because the members' table already shows it once for all objects.
fn needs_attention(object: &Object) -> bool {
    let is_notable = |copy: &CopyStatus| {
        !matches!(copy.state, State::InSync | State::Offline)
            && (copy.state != State::Placed || copy.reason.is_some())
    };
    !object.problems.is_empty() || object.copies.iter().any(is_notable)
}

fn objects(all: &[Object], shows_all: bool, lines: &mut Vec<String>) {
    let mut listed: Vec<_> =
        all.iter().filter(|object| shows_all || all.len() <= MAX_ROWS || needs_attention(object)).collect();
    let more = if shows_all { 0 } else { listed.len().saturating_sub(MAX_ROWS) };
    if more > 0 {
        listed.sort_by_key(|object| object.healthy);
        listed.truncate(MAX_ROWS);
    }
    let mut rows = vec![["NAMESPACE", "OBJECT", "READY", "COPIES"].map(String::from)];
    rows.extend(listed.iter().map(|object| {
        let mut counts = BTreeMap::<_, usize>::new();
        object.copies.iter().for_each(|copy| *counts.entry(copy.state).or_default() += 1);
        let counts: Vec<_> =
            counts.into_iter().map(|(state, count)| format!("{count} {}", state.label())).collect();
        let copies = if counts.is_empty() { "none".into() } else { counts.join(", ") };
        [object.namespace.clone(), object.reference(), ready(&object.copies), copies]
    }));
    let mut aligned = Vec::new();
    table(&rows, &mut aligned);
    let mut aligned = aligned.into_iter();
    lines.extend(aligned.next().filter(|_| !listed.is_empty()));
    for (row, object) in aligned.zip(listed) {
        lines.push(row);
        lines.extend(
            object
                .problems
                .iter()
                .cloned()
                .chain(copy_problems(object))
                .take(MAX_ITEMS)
                .map(|line| format!("    {line:.200}")),
        );
    }
    if more > 0 {
        lines.push(format!("... and {more} more that need attention; narrow it with -n, or pass --all."));
    }
    // An orphan that `prune` leaves has a reason.
    let is_prunable = |copy: &&CopyStatus| copy.state == State::Orphaned && copy.reason.is_none();
    let orphans = all.iter().flat_map(|object| &object.copies).filter(is_prunable).count();
    let hint = if orphans > 0 {
        format!(" Orphaned copies: {orphans}, which `federate prune` deletes.")
    } else {
        String::new()
    };
    lines.push(format!(
        "Objects: {} of {} healthy.{hint}",
        all.iter().filter(|object| object.healthy).count(),
        all.len()
    ));
}

/// One line for each group of members whose copies have the same state and reason.
fn copy_problems(object: &Object) -> impl Iterator<Item = String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let is_notable = |copy: &&CopyStatus| {
        copy.state != State::InSync
            && (copy.reason.is_some() || !matches!(copy.state, State::Offline | State::Placed))
    };
    for copy in object.copies.iter().filter(is_notable) {
        groups.entry((copy.state, copy.reason.as_deref())).or_default().push(copy.member.as_str());
    }
    groups.into_iter().map(|((state, reason), names)| {
        format!("{}: {}", abbreviate(&names), reason.unwrap_or(state.label()))
    })
}

fn detail(object: &Object, lines: &mut Vec<String>) {
    let place = if object.namespace.is_empty() { String::new() } else { format!(" in {}", object.namespace) };
    lines.push(format!(
        "{}{place} is {}.",
        object.reference(),
        if object.healthy { "healthy" } else { "not healthy" }
    ));
    lines.extend(object.problems.iter().cloned());
    if object.copies.is_empty() {
        return lines.push("It has no copies.".into());
    }
    let mut rows = vec![["MEMBER", "STATE", "READY", ""].map(String::from)];
    let row = |copy: &CopyStatus| {
        [
            copy.member.clone(),
            copy.state.label().into(),
            ready([copy]),
            copy.reason.clone().unwrap_or_default(),
        ]
    };
    rows.extend(object.copies.iter().map(row));
    lines.push(String::new());
    table(&rows, lines);
}

fn failing_pods(report: &Report, lines: &mut Vec<String>) {
    for pod in report.failing_pods.iter().take(MAX_ROWS) {
        lines.push(String::new());
        lines.push(format!("Pod {} in {}: {}, {} restarts", pod.name, pod.member, pod.reason, pod.restarts));
        lines.extend(pod.last_event.as_ref().map(|event| format!("  Last event: {event}")));
        lines.push(format!("  {}", pod.logs));
    }
    if report.failing_pods.len() > MAX_ROWS {
        lines.push(format!("... and {} more; -o yaml lists them.", report.failing_pods.len() - MAX_ROWS));
    }
}

#[cfg(test)]
mod tests {
    use federate_admin::inspect::status::Pods;

    use super::*;

    /// 1,000 objects on 50 members, of which the last is offline.
    fn fleet(state_of: impl Fn(usize, usize) -> (State, Option<&'static str>)) -> Report {
        let member = |index| Member {
            paused: false,
            name: format!("m{index}"),
            ready: index < 49,
            reason: if index < 49 { "Ready" } else { "Unreachable" }.into(),
            message: "no answer".into(),
            version: None,
            region: None,
            free: None,
            cordoned: false,
            live: true,
            namespaces: None,
        };
        let object = |index| {
            let copy = |member| {
                let (state, reason) =
                    if member == 49 { (State::Offline, None) } else { state_of(index, member) };
                CopyStatus {
                    member: format!("m{member}"),
                    state,
                    pods: Some(Pods { ready: 1, wanted: 1 }),
                    reason: reason.map(Into::into),
                    share: None,
                }
            };
            Object {
                api_version: "apps/v1".into(),
                kind: "Deployment".into(),
                namespace: "shop".into(),
                name: format!("app-{index}"),
                policy: None,
                healthy: false,
                problems: Vec::new(),
                copies: (0..50).map(copy).collect(),
            }
        };
        Report {
            members: (0..50).map(member).collect(),
            objects: (0..1000).map(object).collect(),
            ..Report::default()
        }
    }

    #[test]
    fn a_large_fleet_with_one_problem_lists_only_that() {
        let refused = (State::Refused, Some("refused it: quota"));
        let report =
            fleet(|object, member| if object == 700 && member < 9 { refused } else { (State::InSync, None) });
        let expected = "\
MEMBER  STATE        VERSION  REGION
m49     Unreachable                   no answer
Members: 49 of 50 ready.

NAMESPACE  OBJECT              READY  COPIES
shop       deployment/app-700  50/50  40 in sync, 9 refused, 1 offline
    m0, m1, m2 and 6 more: refused it: quota
Objects: 0 of 1000 healthy.";
        assert_eq!(render(&report, false, false).join("\n"), expected);
    }

    #[test]
    fn a_problem_in_every_object_still_fits_a_screen() {
        let text = render(&fleet(|_, _| (State::OutOfSync, None)), false, false).join("\n");
        assert!(text.lines().count() < 50 && text.contains("and 980 more that need attention"), "{text}");
    }
}
