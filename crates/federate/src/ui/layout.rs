//! What every page has: its head, the federation's state, and the parts that both pages use.
//!
//! `live.js` replaces each child of `<body>` and `<main>` by its `id`, and gives the focus back by `id`. So those children,
//! and whatever can have the focus, need one.

use std::time::Duration;

use federate_admin::inspect::status::Report;
use maud::{DOCTYPE, Markup, html};

use super::{latest::Reading, view::View};

/// An overview that is older than this is not called healthy.
const STALE_AFTER: Duration = Duration::from_secs(15);

/// How something fares. Each has a sign of its own, so that colour is never the only cue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    /// Nothing is known to run, or to be wrong.
    Neutral,
    Good,
    Pending,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        ["neutral", "good", "pending", "bad"][self as usize]
    }

    pub fn sign(self) -> &'static str {
        ["–", "✓", "…", "!"][self as usize]
    }

    pub fn badge(self, text: &str) -> Markup {
        html! { span.badge.(self.class()) { span aria-hidden="true" { (self.sign()) " " } (text) } }
    }
}

pub fn page(reading: &Reading, namespace: Option<&str>, title: Option<&str>, content: Markup) -> Markup {
    let is_stale = reading.at.elapsed() > STALE_AFTER;
    let (tone, state) = match &reading.overview {
        Err(_) => (Tone::Bad, "Unknown"),
        Ok(_) if is_stale => (Tone::Pending, "Out of date"),
        Ok(overview) if overview.report.healthy => (Tone::Good, "Healthy"),
        Ok(_) => (Tone::Bad, "Needs attention"),
    };
    let alerts = match &reading.overview {
        Err(error) => vec![format!("The fleet cannot be read: {error}")],
        Ok(_) if is_stale => {
            vec![format!("The hub is slow to answer. This is {} s old.", reading.at.elapsed().as_secs())]
        }
        Ok(overview) => alerts(&overview.report),
    };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title.unwrap_or(state)) " · federate" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="style.css";
                script type="module" src="live.js" {}
            }
            body {
                header #top {
                    a #home href="./" { "federate" }
                    @if let Some(namespace) = namespace { span.quiet { "Namespace " (namespace) } }
                    a #skip href="#matrix" { "Skip to the table" }
                    span #state { (tone.badge(state)) }
                }
                p #lost.alert role="alert" hidden { "This page is out of date, because " code { "federate ui" } " does not answer." }
                main {
                    div #alerts { @for alert in alerts { p.alert role="alert" { (alert) } } }
                    (content)
                }
            }
        }
    }
}

fn alerts(report: &Report) -> Vec<String> {
    let alerts = [
        (
            report.controller.running == Some(false),
            "No controller is running: nothing is propagated, and members' readiness may be out of date.",
        ),
        (report.paused, "The federation is paused: nothing is written until `federate resume`."),
    ];
    alerts.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}

/// The form that narrows a table. It keeps the rest of the view.
pub fn search(view: &View, label: &str) -> Markup {
    let kept = View { search: String::new(), page: 0, ..view.clone() };
    html! {
        form #search role="search" action="./" {
            @for (name, value) in kept.params() { input type="hidden" name=(name) value=(value); }
            label { (label) " " input #q type="search" name="q" value=(view.search); }
            button #find { "Find" }
            @if !view.member.is_empty() {
                span { "Only " strong { (view.member) } ". " }
                a #all-members href=(View { member: String::new(), page: 0, ..view.clone() }.href()) { "Show every member" }
            }
        }
    }
}

/// The first `limit` of some lines, and how many more there are.
pub fn some_of(lines: &[impl AsRef<str>], limit: usize) -> Markup {
    html! {
        ul.lines {
            @for line in lines.iter().take(limit) { li { (line.as_ref()) } }
            @if lines.len() > limit { li.quiet { "and " (lines.len() - limit) " more" } }
        }
    }
}
