//! An object's status as far as the hub alone knows it: from its placement record, its conditions and the controller's
//! Events. This serves users who may not read the members, and members that cannot be reached from this machine.

use std::collections::{BTreeSet, HashMap};

use federate_api::{Key, Mode, Resource, keys::FIELD_MANAGER};
use federate_client::{Client, Query};
use federate_core::{
    kinds::{self, Discovered, Kind},
    model::{HubObject, count, items, text, time},
    plan::{MemberDetail, Problem, ProblemReason, first_annotated_reason},
};
use federate_state::events;
use serde_json::{Value, json};

use super::{
    report::{CopyStatus, EVERY_MEMBER, Member, OTHER_MEMBERS, Object, Report, State},
    selection::{Selection, unless_forbidden},
    uncached,
};
use crate::CommandError;

/// A warning Event about one member.
struct Warning {
    /// `None` if the warning is not about a problem with the member's copy.
    reason: Option<ProblemReason>,
    about: MemberDetail,
}

/// The controller's warnings about members, by the UID of the object, newest first.
#[derive(Default)]
pub struct Warnings(HashMap<String, Vec<Warning>>);

impl Warnings {
    /// Empty for a user who may not list Events.
    pub async fn list(hub: &Client, selection: &Selection) -> Result<Self, CommandError> {
        let query = Query {
            fields: Some(format!("source={FIELD_MANAGER},type=Warning")),
            ..Query::within(&Resource::EVENT, selection.namespace.as_deref().unwrap_or_default())
        };
        Ok(Self::from_events(unless_forbidden(hub.list(&query).await)?.unwrap_or_default()))
    }

    fn from_events(mut events: Vec<Value>) -> Self {
        events.sort_by_key(|event| std::cmp::Reverse(time(&event["lastTimestamp"])));
        let mut warnings = Self::default();
        for event in events {
            let Some(about) = events::member_detail(&event) else { continue };
            let warning = Warning { reason: ProblemReason::parse(text(&event["reason"])), about };
            warnings.0.entry(text(&event["involvedObject"]["uid"]).to_owned()).or_default().push(warning);
        }
        warnings
    }

    fn of(&self, object: &HubObject) -> impl Iterator<Item = &Warning> {
        self.0.get(&object.uid).into_iter().flatten()
    }
}

fn conditions(object: &HubObject) -> Vec<Value> {
    items(&object.status()["conditions"]).to_vec()
}

/// The status of the copy in the member `name`. `member` is `None` for a user who may not list Clusters.
///
/// An Event outlives its problem. So Events are used only for an object that has no `Propagated` condition, and they give
/// a reason without changing the state.
pub fn copy_status(
    object: &HubObject,
    name: &str,
    member: Option<&Member>,
    warnings: &Warnings,
) -> CopyStatus {
    let propagated = conditions(object).into_iter().find(|condition| condition["type"] == "Propagated");
    let is_leaving =
        object.deleted_at.is_some() || object.record().is_some_and(|record| record.leaving.contains(name));
    match (propagated, member) {
        (_, Some(member)) if !member.ready => CopyStatus::new(name, State::Offline, None),
        _ if is_leaving => CopyStatus::new(name, State::Removing, None),
        (Some(condition), _) => {
            match Problem::from_condition(text(&condition["reason"]), text(&condition["message"])) {
                Some((member, problem)) if member == name => CopyStatus::blocked(name, &problem),
                _ => CopyStatus::new(name, State::Placed, None),
            }
        }
        (None, _) => {
            let last = warnings.of(object).find(|warning| warning.about.member == name);
            let reason = last.map(|warning| format!("{} (at the last warning)", warning.about.detail));
            CopyStatus::new(name, State::Placed, reason)
        }
    }
}

/// What the object's status, or its problem annotation, says is wrong.
pub fn problems(kind: &dyn Kind, key: &Key, object: &HubObject) -> Vec<String> {
    let is_bad = |condition: &&Value| match text(&condition["type"]) {
        _ if kind.is_custom() => false,
        "Propagated" => condition["status"] == "False" && condition["reason"] != "NotPlaced",
        "Available" | "Progressing" | "MembersReady" | "Ready" => condition["status"] == "False",
        "Failed" | "ReplicaFailure" => condition["status"] == "True",
        _ => false,
    };
    let conditions = conditions(object);
    let mut problems: Vec<_> = conditions
        .iter()
        .filter(is_bad)
        .map(|c| format!("{}: {}", text(&c["type"]), text(&c["message"])))
        .collect();
    let status = object.status();
    let is_placed = object.record().is_some_and(|record| record.mode != Mode::None);
    let available = count(&status["availableReplicas"]).unwrap_or(0);
    if let Some(wanted) =
        object.replicas.filter(|wanted| kind.is_workload() && is_placed && available < *wanted)
    {
        problems.push(format!("{available} of its {wanted} pods are available."));
    }
    problems.extend(kind.shown_fault(object).filter(|_| is_placed || kind.is_custom()));
    problems.extend(uncached::in_status(key.resource, &status).map(|why| format!("Its status has {why}")));
    // It is no fault that an object stays on the hub, or that a member already had a namespace.
    let is_harmless = |annotation: &&String| {
        let reason = first_annotated_reason(annotation);
        reason == "NotPlaced" || (key.is_namespace() && reason == ProblemReason::Conflict.as_str())
    };
    let annotation = object.problem.as_ref().filter(|annotation| !is_harmless(annotation));
    problems.extend(annotation.map(|text| text.replace('\n', " ")));
    problems
}

/// Discovery does not say which kinds are custom, and this user may not read CRDs. So the status of any kind that has no
/// module is judged as a custom resource's.
fn with_status(kind: &'static dyn Kind) -> &'static dyn Kind {
    let resource = kind.resource();
    let as_custom = || {
        Discovered::custom(resource, kind.is_namespaced(), &json!({"subresources": {"status": {}}})).rules()
    };
    kinds::special(resource.group, resource.kind).or_else(as_custom).unwrap_or(kind)
}

/// Adds the selected objects that this user may list to `report`.
pub async fn fill(
    hub: &Client,
    selection: &Selection,
    kinds: &[&'static dyn Kind],
    report: &mut Report,
) -> Result<(), CommandError> {
    let warnings = Warnings::list(hub, selection).await?;
    let namespace = selection.namespace.as_deref().unwrap_or_default();
    let mut is_any_permitted = false;
    for &kind in kinds
        .iter()
        .filter(|kind| selection.object.as_ref().is_none_or(|key| key.resource == kind.resource()))
    {
        let kind = with_status(kind);
        let query = Query::within(kind.resource(), if kind.is_namespaced() { namespace } else { "" });
        let Some(listed) = unless_forbidden(hub.list(&query).await)? else { continue };
        is_any_permitted = true;
        for live in listed {
            let Some(key) = kind.resource().key_of(&live).filter(|key| selection.includes(key)) else {
                continue;
            };
            let is_behind = !kind.is_custom()
                && live["status"]["observedGeneration"]
                    .as_u64()
                    .is_some_and(|seen| Some(seen) < live["metadata"]["generation"].as_u64());
            let Some(object) =
                HubObject::read(kind, &key, live, "").filter(|object| object.manifest.is_some())
            else {
                continue;
            };
            let mut problems = problems(kind, &key, &object);
            problems.extend(is_behind.then(|| "Its latest change has yet to reach every member.".into()));
            report.objects.push(object_status(&key, &object, problems, &report.members, &warnings));
        }
    }
    if !is_any_permitted {
        return Err(CommandError::Refused(match &selection.namespace {
            Some(namespace) => format!("this user may list nothing in {namespace}"),
            None => "this user may list nothing across namespaces; name a namespace with -n".into(),
        }));
    }
    report.notes.push("This user may not read the members, so this is what the hub knows.".into());
    report.notes.extend(
        report.controller.running.is_none().then(|| "It cannot tell whether a controller runs.".into()),
    );
    Ok(())
}

/// `members` is empty for a user who may not list Clusters. The members' names then come from the placement record.
fn object_status(
    key: &Key,
    object: &HubObject,
    mut problems: Vec<String>,
    members: &[Member],
    warnings: &Warnings,
) -> Object {
    let Some(record) = object.record() else {
        problems.push("No controller has placed it yet.".into());
        return Object::new(key, None, problems, Vec::new());
    };
    let admits = |member: &&Member| {
        member.namespaces.as_ref().is_none_or(|names| names.iter().any(|name| *name == *key.namespace))
    };
    let mut names: Vec<&str> = members.iter().filter(admits).map(|member| member.name.as_str()).collect();
    if members.is_empty() {
        let listed = record
            .members
            .iter()
            .chain(&record.hosts)
            .flatten()
            .chain(record.split.keys())
            .chain(&record.leaving);
        names.extend(listed.map(String::as_str).collect::<BTreeSet<_>>());
    }
    names.retain(|name| record.includes(name) || record.leaving.contains(*name));
    if names.is_empty() && record.mode != Mode::None && record.members.is_none() && members.is_empty() {
        // A record that selects every member names none, but the warnings name those that have a conflict or a refusal.
        let is_fault =
            |warning: &&Warning| warning.reason.is_some_and(|reason| State::from(reason) != State::Waiting);
        let warned = warnings.of(object).filter(is_fault).map(|warning| warning.about.member.as_str());
        names.extend(warned.collect::<BTreeSet<_>>());
        names.push(if names.is_empty() { EVERY_MEMBER } else { OTHER_MEMBERS });
    }
    let total = object.total().filter(|_| record.mode == Mode::Divided && object.replicas.is_some());
    let copies = names.into_iter().map(|name| CopyStatus {
        share: total.map(|total| record.share(name, total)),
        ..copy_status(object, name, members.iter().find(|member| member.name == name), warnings)
    });
    Object::new(key, Some(object), problems, copies.collect())
}

#[cfg(test)]
mod tests {
    use federate_api::keys::{PLACEMENT, PROBLEM};
    use federate_core::kinds::{ConfigMap, Deployment, Namespace};

    use super::*;

    /// An object that is placed in every member, with `extra` merged into it.
    fn placed(kind: &dyn Kind, extra: Value) -> (Key, HubObject) {
        let key = kind.resource().key(if kind.is_namespaced() { "shop" } else { "" }, "web");
        let annotations = json!({PLACEMENT: r#"{"v":1,"mode":"duplicated"}"#});
        let mut object =
            json!({"metadata": {"uid": "u", "resourceVersion": "1", "annotations": annotations}});
        json_patch::merge(&mut object, &extra);
        let object = HubObject::read(kind, &key, object, "").unwrap();
        (key, object)
    }

    #[test]
    fn a_warning_is_read_from_its_annotations_whatever_its_message_says() {
        let event = |reason: &str, member: &str, detail: &str, second: u8| {
            json!({
                "metadata": {"annotations": {events::MEMBER: member, events::DETAIL: detail}},
                "involvedObject": {"uid": "u"},
                "reason": reason,
                "message": "us is named here, and nowhere else",
                "lastTimestamp": format!("2025-01-01T00:00:0{second}Z"),
            })
        };
        let warnings = Warnings::from_events(vec![
            event("Conflict", "eu", "has its own", 1),
            event("Refused", "eu", "refused it: quota", 2),
            event("Contested", "asia", "keeps changing it", 3),
            json!({"involvedObject": {"uid": "u"}, "reason": "Refused", "message": "us has no annotations"}),
        ]);
        let (key, object) = placed(&ConfigMap, json!({}));
        let status = object_status(&key, &object, Vec::new(), &[], &warnings);
        let expected = [
            CopyStatus::new("eu", State::Placed, Some("refused it: quota (at the last warning)".into())),
            CopyStatus::new("every other member", State::Placed, None),
        ];
        assert_eq!((&status.copies[..], status.healthy), (&expected[..], true));
    }

    #[test]
    fn a_condition_sets_the_state_of_the_member_that_it_is_about() {
        let status = |reason: &str, message: &str, member: &str| {
            let condition =
                json!({"type": "Propagated", "status": "False", "reason": reason, "message": message});
            let (_, object) = placed(&Deployment, json!({"status": {"conditions": [condition]}}));
            let copy = copy_status(&object, member, None, &Warnings::default());
            (copy.state, copy.reason)
        };
        for (problem, state) in [
            (Problem::conflict(false), State::Conflict),
            (Problem::refused("quota"), State::Refused),
            (Problem::overridden("bad patch"), State::Refused),
            (Problem::pod_security("is lax"), State::Refused),
            (Problem::lacks_api(Deployment.resource()), State::Refused),
            (Problem::contested(), State::Waiting),
            (Problem::waiting("is paused"), State::Waiting),
        ] {
            let (reason, message) = (problem.reason.as_str(), problem.sentence("eu-1"));
            assert_eq!(status(reason, &message, "eu-1"), (state, Some(problem.detail)));
            assert_eq!(status(reason, &message, "eu"), (State::Placed, None));
        }
        assert_eq!(status("NoMembers", "its policy selects no member", "its"), (State::Placed, None));
    }

    #[test]
    fn a_status_that_shows_a_fault_is_a_problem_for_every_kind() {
        const WIDGET: &Resource = &Resource::new("shop.example", "v1", "Widget", "widgets");
        let widget = with_status(Discovered::built_in(WIDGET, true).rules().unwrap());
        let special = |group, kind| kinds::special(group, kind).unwrap();
        let (set, cron_job) = (special("apps", "StatefulSet"), special("batch", "CronJob"));
        let (early, late) = ("2026-01-01T00:00:00Z", "2026-01-01T00:01:00Z");
        let ran = |success: Option<&str>, active: &[u8]| json!({"lastScheduleTime": late, "lastSuccessfulTime": success, "active": active});
        for (kind, status, expected) in [
            (widget, json!({"phase": "Degraded"}), "Its status has phase Degraded"),
            (widget, json!({"conditions": [{"type": "Progressing", "status": "False"}]}), ""),
            (set, json!({"availableReplicas": 1}), "1 of its 2 pods are available."),
            (set, json!({"availableReplicas": 2}), ""),
            (special("", "PersistentVolumeClaim"), json!({"phase": "Lost"}), "Its status has phase Lost"),
            (cron_job, json!({}), ""),
            (cron_job, ran(Some(late), &[]), ""),
            (cron_job, ran(Some(early), &[1]), ""),
            (cron_job, ran(Some(early), &[]), "Its last Job did not succeed."),
            (cron_job, ran(None, &[1]), "None of its Jobs has succeeded yet."),
        ] {
            let (key, object) = placed(kind, json!({"spec": {"replicas": 2}, "status": status}));
            assert_eq!(problems(kind, &key, &object).concat(), expected, "{status}");
        }
    }

    #[test]
    fn an_annotated_conflict_is_a_problem_except_for_a_namespace() {
        let annotated = |kind: &dyn Kind, text: &str| {
            let (key, object) = placed(kind, json!({"metadata": {"annotations": {PROBLEM: text}}}));
            problems(kind, &key, &object)
        };
        assert_eq!(annotated(&ConfigMap, "Conflict: eu has\nits own"), ["Conflict: eu has its own"]);
        assert_eq!(annotated(&Namespace, "Refused: eu refused it"), ["Refused: eu refused it"]);
        assert!(annotated(&Namespace, "Conflict: eu has its own").is_empty());
        assert!(annotated(&ConfigMap, "NotPlaced: It stays on the hub").is_empty());
    }
}
