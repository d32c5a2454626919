//! The first page: what awaits approval, the releases under way, the members and the applications.

use std::collections::BTreeMap;

use federate_admin::{
    inspect::{
        status::{Member, Report},
        text::shell_word,
    },
    overview::Overview,
    rollout::PolicyRelease,
};
use federate_api::ReleasePhase;
use federate_core::plan::name_some;
use maud::{Markup, html};

use super::{
    layout::{self, Tone, some_of},
    matrix::{self, Row},
    view::{ApplicationId, View},
};

/// The most approvals, and the most releases, that are shown.
const MAX_ITEMS: usize = 20;

/// `program` begins each command that the page suggests.
pub fn page(overview: &Overview, view: &View, program: &str) -> Markup {
    let report = &overview.report;
    let members = matrix::by_region(&report.members);
    html! {
        h1 #title.spoken { "The fleet" }
        (approvals(overview, program))
        (releases(overview.releases.iter()))
        section #members hidden[members.is_empty()] {
            h2 { "Members " span.quiet { (members.iter().filter(|member| member.ready).count()) " of " (members.len()) " ready" } }
            div #regions.regions.scroll.short { @for region in members.chunk_by(|a, b| a.region == b.region) {
                div.region {
                    h3 { (region[0].region.as_deref().unwrap_or("No region")) }
                    ul { @for own in region { (member(own, view)) } }
                }
            } }
        }
        h2 #applications { "Applications " span.quiet {
            (report.objects.iter().filter(|object| object.healthy).count()) " of " (report.objects.len()) " objects healthy"
        } }
        (layout::search(view, "Application or object"))
        (matrix::table("Application", rows(report, view), &members, view))
        (unpropagated(report))
        div #notes.quiet { (some_of(&report.notes, MAX_ITEMS)) }
    }
}

/// What the table lacks, since the hub keeps no copies of it.
fn unpropagated(report: &Report) -> Markup {
    let name = |kind: &str, namespace: &str, name: &str| {
        let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
        format!("{}/{name}{place}", kind.to_lowercase())
    };
    let kept = report
        .hub_only
        .iter()
        .map(|own| format!("{}: {}", name(&own.kind, &own.namespace, &own.name), own.reason));
    let released = report.released.iter().map(|own| {
        let (name, members) = (name(&own.kind, &own.namespace, &own.name), name_some(&own.members));
        format!("{name}: It was deleted on the hub, and its released copies run on in {members}.")
    });
    let lines = Vec::from_iter(released.chain(kept));
    html! {
        section #unpropagated hidden[lines.is_empty()] {
            h2 { "Not propagated" }
            div.card { (some_of(&lines, MAX_ITEMS)) }
        }
    }
}

fn rows<'a>(report: &'a Report, view: &View) -> Vec<Row<'a>> {
    let mut applications = BTreeMap::<_, Vec<_>>::new();
    report
        .objects
        .iter()
        .for_each(|object| applications.entry(ApplicationId::of(object)).or_default().push(object));
    let mut rows = Vec::new();
    for (id, objects) in applications {
        let label = id.to_string();
        if view.finds(&label) || objects.iter().any(|object| view.finds(&object.reference())) {
            let href = View { member: view.member.clone(), ..View::of(id) }.href();
            rows.extend(Row::new(label, Some(href), &objects, view));
        }
    }
    rows
}

fn member(member: &Member, view: &View) -> Markup {
    let marks = [(member.cordoned, ", cordoned"), (member.paused, ", paused")];
    let marks = String::from_iter(marks.into_iter().filter(|(applies, _)| *applies).map(|(_, mark)| mark));
    let tone = match (member.ready, marks.is_empty()) {
        (false, _) => Tone::Bad,
        (true, false) => Tone::Pending,
        (true, true) => Tone::Good,
    };
    let href = View { member: member.name.clone(), page: 0, ..view.clone() }.href();
    html! {
        li title=[&member.version] {
            a id={ "member-" (member.name) } href={ (href) "#applications" } aria-current=[(view.member == member.name).then_some("true")] {
                (member.name)
            }
            (tone.badge(&format!("{}{marks}", member.reason)))
            span.quiet.room {
                @if !member.ready { (member.message) }
                @else if let Some(free) = &member.free {
                    (free.cpu) " CPU, " (free.memory) @if free.gpus > 0 { ", " (free.gpus) " GPU" } " free"
                } @else { "Room unknown" }
            }
        }
    }
}

fn approvals(overview: &Overview, program: &str) -> Markup {
    let promotions =
        overview.releases.iter().filter(|release| release.status.phase == ReleasePhase::AwaitingApproval);
    let promotions = promotions.map(|PolicyRelease { policy, status, .. }| {
        let name = shell_word(&format!("{}/{}", policy.resource.kind.to_lowercase(), policy.name));
        let (namespace, id) = (shell_word(&status.namespace), shell_word(&status.id));
        (
            format!("rollout promote {name} -n {namespace} --release {id}"),
            std::slice::from_ref(&status.message),
        )
    });
    let held = overview.held.iter().map(|(scope, changes)| (format!("approve {scope}"), &changes[..]));
    let all = Vec::from_iter(held.chain(promotions));
    html! {
        section #approvals hidden[all.is_empty()] {
            h2 { "Awaiting approval" }
            @for (command, changes) in all.iter().take(MAX_ITEMS) {
                div.card { (some_of(changes, 5)) code.command { (program) " " (command) } }
            }
            @if all.len() > MAX_ITEMS {
                p.quiet { "And " (all.len() - MAX_ITEMS) " more, which " code { "federate approve" } " and " code { "federate rollout status -A" } " list." }
            }
        }
    }
}

/// The releases that are under way or have failed, those that have failed first.
pub fn releases<'a>(all: impl Iterator<Item = &'a PolicyRelease>) -> Markup {
    let mut open = Vec::from_iter(all.filter(|release| release.status.phase != ReleasePhase::Complete));
    open.sort_by_key(|release| !release.has_failed());
    let tone = |state: &str| match state {
        "Done" | "Skipped" => Tone::Good,
        "Halted" | "RolledBack" => Tone::Bad,
        _ => Tone::Pending,
    };
    html! {
        section #releases hidden[open.is_empty()] {
            h2 { "Releases" }
            @for release in open.iter().take(MAX_ITEMS) {
                @let PolicyRelease { policy, status, .. } = release;
                div.card {
                    h3 {
                        (policy.to_string())
                        @if policy.namespace.is_empty() && !status.namespace.is_empty() { " in " (status.namespace) }
                        " " ((if release.has_failed() { Tone::Bad } else { Tone::Pending }).badge(&format!("{:?}", status.phase)))
                    }
                    ol.waves { @for wave in &status.waves {
                        li { strong { (wave.name) } " " (tone(&wave.state).badge(&wave.state)) span.quiet { (wave.members) } }
                    } }
                    p { (status.message) @if let Some(ends) = &status.soak_ends { " The soak ends at " (format!("{:.0}", ends.0)) "." } }
                    @if !status.objects.is_empty() { p.quiet { "Changes: " (status.objects) } }
                }
            }
            @if open.len() > MAX_ITEMS { p.quiet { "And " (open.len() - MAX_ITEMS) " more." } }
        }
    }
}

#[cfg(test)]
mod tests {
    use federate_admin::inspect::status::{CopyStatus, Object, Pods, State};

    use super::*;

    /// 1,000 objects in 200 namespaces on 50 members. The object 700 is refused in the last member.
    fn large() -> Overview {
        let member = |index: usize| Member {
            name: format!("m{index}"),
            ready: true,
            region: Some(format!("region-{}", index % 5)),
            ..Member::default()
        };
        let object = |index: usize| Object {
            api_version: "apps/v1".into(),
            kind: "Deployment".into(),
            namespace: format!("team-{}", index / 5),
            name: format!("app-{index}"),
            policy: None,
            healthy: index != 700,
            problems: Vec::new(),
            copies: Vec::from_iter((0..50).map(|member| {
                let is_refused = (index, member) == (700, 49);
                CopyStatus {
                    member: format!("m{member}"),
                    state: if is_refused { State::Refused } else { State::InSync },
                    pods: (!is_refused).then_some(Pods { ready: 2, wanted: 2 }),
                    reason: None,
                    share: None,
                }
            })),
        };
        let report = Report {
            members: (0..50).map(member).collect(),
            objects: (0..1000).map(object).collect(),
            ..Report::default()
        };
        Overview { report, ..Overview::default() }
    }

    fn row_labels(query: &str) -> Vec<String> {
        let page = page(&large(), &View::parse(query), "").into_string();
        page.split(r#"<th scope="row" title=""#)
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap().to_owned())
            .collect()
    }

    #[test]
    fn a_large_fleet_is_paged_with_its_problem_first_and_no_row_lost() {
        let mut all = Vec::from_iter((0..4).flat_map(|page| row_labels(&format!("page={page}"))));
        assert_eq!((&*all[0], row_labels("").len()), ("team-140", 50));
        assert_eq!(row_labels("page=99999"), row_labels("page=3"));
        let first_page = page(&large(), &View::default(), "").into_string();
        assert!(first_page.contains(r#"Ready</th><th class="member" scope="col"><span>m49<"#));
        all.sort();
        all.dedup();
        assert_eq!(all.len(), 200);
    }

    #[test]
    fn a_search_finds_an_application_by_its_objects_and_a_member_hides_the_others_problems() {
        assert_eq!(row_labels("q=Deployment/APP-999"), ["team-199"]);
        assert_eq!((&*row_labels("member=m49")[0], &*row_labels("member=m0")[0]), ("team-140", "team-0"));
        assert!(row_labels("member=absent").is_empty());
    }
}
