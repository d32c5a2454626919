//! One application's page: why it runs where it does, what is wrong, its objects, its pods and one pod's log.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use federate_admin::{
    inspect::status::{Object, State},
    overview::{Overview, Pod},
};
use federate_core::plan::name_some;
use maud::{Markup, html};

use super::{
    fleet,
    layout::{self, Tone, some_of},
    matrix::{self, Row},
    view::{ApplicationId, View},
};

const MAX_REASONS: usize = 20;
const MAX_PODS: usize = 50;

pub struct Application<'a> {
    overview: &'a Overview,
    view: &'a View,
    id: &'a ApplicationId,
    objects: Vec<&'a Object>,
}

pub struct Log<'a> {
    pub pod: &'a Pod,
    pub container: &'a str,
    pub lines: Result<String, String>,
}

fn tone_of(pod: &Pod) -> Tone {
    match &*pod.status {
        "Terminating" | "ContainerCreating" | "PodInitializing" => Tone::Pending,
        status if pod.is_ready || status == "Succeeded" => Tone::Good,
        _ => Tone::Bad,
    }
}

impl<'a> Application<'a> {
    /// `None` unless the overview has the view's application, so a URL opens nothing that the first page lacks.
    pub fn find(overview: &'a Overview, view: &'a View) -> Option<Self> {
        let id = view.application.as_ref()?;
        let is_own = |object: &&Object| object.namespace == id.namespace && object.policy == id.policy;
        let objects = Vec::from_iter(overview.report.objects.iter().filter(is_own));
        (!objects.is_empty()).then_some(Self { overview, view, id, objects })
    }

    pub fn missing() -> Markup {
        html! { p #missing { "There is no such application, or you may not see it. " a #back href="./" { "Show the fleet" } } }
    }

    pub fn namespace(&self) -> &str {
        &self.id.namespace
    }

    fn found(&self) -> impl Iterator<Item = &'a Object> {
        self.objects.iter().copied().filter(|object| self.view.finds(&object.reference()))
    }

    /// Those of a namespace's pods that the view shows, the failing ones first.
    pub fn own(&self, mut pods: Vec<Pod>) -> Vec<Pod> {
        let owners = HashSet::<_>::from_iter(self.found().map(Object::reference));
        pods.retain(|pod| owners.contains(&pod.owner) && self.view.shows_member(&pod.member));
        pods.sort_by(|a, b| (tone_of(b), &a.name).cmp(&(tone_of(a), &b.name)));
        pods
    }

    /// The pod and the container whose log is shown: those that the view names, or else the first.
    pub fn logged<'p>(&self, pods: &'p [Pod]) -> Option<(&'p Pod, &'p str)> {
        let pod = pods.iter().find(|pod| self.view.pod.is_empty() || pod.name == self.view.pod)?;
        let container = pod.containers.iter().find(|name| **name == self.view.container);
        Some((pod, container.or(pod.containers.first())?))
    }

    /// What is wrong, with one line for the members that have the same to say of an object.
    fn reasons(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for object in self.found() {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for copy in object.copies.iter().filter(|copy| self.view.shows_member(&copy.member)) {
                if copy.state != State::InSync && (copy.state != State::Placed || copy.reason.is_some()) {
                    groups
                        .entry(copy.reason.as_deref().unwrap_or(copy.state.label()))
                        .or_default()
                        .push(copy.member.clone());
                }
            }
            let name = object.reference();
            lines.extend(object.problems.iter().map(|problem| format!("{name}: {problem}")));
            lines.extend(
                groups.iter().map(|(why, members)| format!("{name} in {}: {why}", name_some(members))),
            );
        }
        lines
    }

    pub fn page(&self, pods: Result<&[Pod], &String>, log: Option<Log<'_>>) -> Markup {
        let Self { overview, view, id, .. } = *self;
        let mut explained = overview.report.applications.iter();
        let explained = explained.find(|own| own.namespace == id.namespace && own.policy == id.policy);
        let releases = overview.releases.iter().filter(|release| release.status.namespace == id.namespace);
        let rows = self.found().filter_map(|object| Row::new(object.reference(), None, &[object], view));
        let reasons = self.reasons();
        let copies = self.objects.iter().flat_map(|object| &object.copies);
        let offline = copies.filter(|copy| copy.state == State::Offline).map(|copy| copy.member.clone());
        let offline = Vec::from_iter(BTreeSet::from_iter(offline));
        html! {
            div #title {
                h1 { (id.to_string()) }
                p { @match (explained, &id.policy) {
                    (Some(own), _) => (own.explanation),
                    (None, Some(policy)) => { "It is placed by " (policy) "." }
                    (None, None) => "No policy selects it, so the default placement applies.",
                } }
            }
            section #reasons hidden[reasons.is_empty()] {
                h2 { "What is wrong" }
                div.card { (some_of(&reasons, MAX_REASONS)) }
            }
            (fleet::releases(releases))
            h2 #objects { "Objects" }
            (layout::search(view, "Object"))
            (matrix::table("Object", rows.collect(), &matrix::by_region(&overview.report.members), view))
            section #pods hidden[id.namespace.is_empty()] {
                h2 { "Pods" }
                @if !offline.is_empty() { p.alert { "The pods in " (name_some(&offline)) " are left out, because the hub has lost contact." } }
                @match pods {
                    Err(error) => p.alert { "The pods cannot be read: " (error) },
                    Ok([]) => p.quiet { "There are none to show. Pods are read through the gateway, which the kubeconfig must name." },
                    Ok(pods) => (self.pods(pods, log.as_ref())),
                }
            }
            section #log hidden[log.is_none() && view.pod.is_empty()] {
                @match &log {
                    Some(log) => (self.log(log)),
                    None => p.quiet { "There is no pod " (view.pod) " to show the log of." },
                }
            }
        }
    }

    fn link(&self, pod: &Pod, container: &str) -> String {
        View { pod: pod.name.clone(), container: container.into(), ..self.view.clone() }.href() + "#log"
    }

    fn pods(&self, pods: &[Pod], log: Option<&Log<'_>>) -> Markup {
        html! {
            div #pod-list.scroll.short { table {
                thead { tr { @for name in ["Pod", "Member", "Status", "Restarts"] { th scope="col" { (name) } } } }
                tbody { @for pod in pods.iter().take(MAX_PODS) { tr {
                    @let is_logged = log.is_some_and(|log| log.pod.name == pod.name);
                    th scope="row" { a id={ "pod-" (pod.name) } href=(self.link(pod, "")) aria-current=[is_logged.then_some("true")] { (pod.name) } }
                    td { (pod.member) }
                    td { (tone_of(pod).badge(&pod.status)) }
                    td { (pod.restarts) }
                } } }
            } }
            @if pods.len() > MAX_PODS { p.quiet { "And " (pods.len() - MAX_PODS) " more. Find one object, or choose a member on the first page." } }
        }
    }

    fn log(&self, Log { pod, container, lines }: &Log<'_>) -> Markup {
        html! {
            h2 { "Log " span.quiet { (pod.name) } }
            nav aria-label="Containers" { @for name in &pod.containers {
                a id={ "container-" (name) } href=(self.link(pod, name)) aria-current=[(name == container).then_some("true")] { (name) }
            } }
            @match lines {
                Ok(lines) => div #lines.scroll.short.tail tabindex="0" role="log" aria-label="The last lines" {
                    pre { (if lines.is_empty() { "It has logged nothing." } else { lines }) }
                },
                Err(error) => p.alert { "The log cannot be read: " (error) },
            }
        }
    }
}
