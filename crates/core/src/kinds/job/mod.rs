//! Jobs. `runs` assigns a Job's runs to members, `moves` moves those that cannot start, and `steps` keeps each from starting twice.
//!
//! The hub's status is the sum of the recorded runs, and is final once the Job has ended.

mod moves;
mod runs;
mod steps;

use federate_api::{Ending, Resource, Run};
use runs::VANISHED;
use serde_json::Value;

use super::{Capabilities, HubStatus, Kind, PodSpec, Properties, RunsOnce, pod_template, status::Status};
use crate::{
    model::{
        Distribution, HubObject, JobSize, MemberObject, RunOnce, RunProgress, count, items, remove,
        remove_at, stamp, text, time,
    },
    plan::{Progress, State, name_some},
};

/// The labels that an API server adds, unless the user chose the selector.
const GENERATED_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];

/// The kind Job.
pub struct Job;

/// How a Job with this status ended; `None` if it has not.
fn ending(status: &Value) -> Option<Ending> {
    let is_final = |condition: &&Value| {
        condition["status"] == "True" && (condition["type"] == "Complete" || condition["type"] == "Failed")
    };
    let condition = items(&status["conditions"]).iter().find(is_final)?;
    Some(Ending {
        failure: (condition["type"] == "Failed").then(|| Ending::reason(text(&condition["reason"]))),
        succeeded: count(&status["succeeded"]).unwrap_or(0),
        failed: count(&status["failed"]).unwrap_or(0),
    })
}

fn drop_generated_labels(job: &mut Value) {
    if job["spec"]["manualSelector"] == true {
        return;
    }
    remove_at(job, "/spec", &["selector"]);
    remove_at(job, "/metadata/labels", &GENERATED_LABELS);
    remove_at(job, "/spec/template/metadata/labels", &GENERATED_LABELS);
    let Some(template) = job.pointer_mut("/spec/template") else { return };
    if let Some(Value::Object(metadata)) = template.get_mut("metadata") {
        metadata.retain(|_, value| !value.is_null() && value.as_object().is_none_or(|map| !map.is_empty()));
        if metadata.is_empty() {
            remove(template, "metadata");
        }
    }
}

impl Kind for Job {
    fn resource(&self) -> &'static Resource {
        const { &Resource::new("batch", "v1", "Job", "jobs") }
    }

    fn properties(&self) -> Properties {
        Properties {
            preferences_annotation: Some(federate_api::compat::federation_v1::JOB_PREFERENCES),
            ..Properties::NAMESPACED
        }
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities {
            status: Some(self),
            run_once: Some(self),
            pod_spec: Some(&PodSpec::IN_TEMPLATE),
            ..Capabilities::NONE
        }
    }

    fn distribution(&self, object: &Value) -> Distribution {
        let (spec, status) = (&object["spec"], &object["status"]);
        let job_size = JobSize {
            parallelism: count(&spec["parallelism"]).unwrap_or(1),
            completions: count(&spec["completions"]),
            is_indexed: spec["completionMode"] == "Indexed",
            is_suspended: spec["suspend"] == true,
        };
        Distribution::Once(RunOnce {
            job_size: Some(job_size),
            has_started: status["startTime"].is_string(),
            has_ended: ending(status).is_some(),
        })
    }

    fn prepare(&self, object: &mut Value) {
        pod_template::deduplicate(object, pod_template::IN_WORKLOAD);
        drop_generated_labels(object);
        // When the hub's Job expires, its copies are deleted with it. A copy that expired by itself could be gone
        // before we saw it end.
        remove_at(object, "/spec", &["ttlSecondsAfterFinished"]);
    }

    fn strip_allocations(&self, object: &mut Value) {
        drop_generated_labels(object);
    }

    fn own_fields(&self, live: Value, by_managed_fields: &dyn Fn(Value) -> Value) -> Value {
        let mut ours = by_managed_fields(live);
        drop_generated_labels(&mut ours);
        ours
    }
}

impl RunsOnce for Job {
    fn run_progress(&self, live: &Value) -> RunProgress {
        let (spec, status) = (&live["spec"], &live["status"]);
        let number = |field: &str| count(&status[field]).unwrap_or(0);
        RunProgress {
            parallelism: count(&spec["parallelism"]),
            completions: count(&spec["completions"]),
            started_at: time(&status["startTime"]),
            active: number("active"),
            ready: number("ready").min(number("active")),
            succeeded: number("succeeded"),
            failed: number("failed"),
            end: ending(status),
        }
    }
}

impl Job {
    /// Why a member's Job is not running as it should, in words that follow the member's name. `None` for one that has
    /// ended or is suspended.
    pub fn shortfall(live: &Value) -> Option<String> {
        let RunProgress { active, ready, parallelism, end, .. } = Self.run_progress(live);
        match () {
            () if end.is_some() || live["spec"]["suspend"] == true || parallelism == Some(0) => None,
            () if active == 0 => Some("has no pod running".into()),
            () => (ready < active).then(|| format!("has {ready} of {active} pods ready")),
        }
    }
}

impl HubStatus for Job {
    /// The [shortfall](Job::shortfall), if there is one.
    fn summarize(&self, live: &Value) -> Option<Value> {
        Self::shortfall(live).map(Value::from)
    }

    fn faults(&self, _: &HubObject, copies: &[&MemberObject]) -> Vec<Option<String>> {
        copies.iter().map(|copy| copy.summary().as_str().map(str::to_owned)).collect()
    }

    fn aggregate(&self, progress: &Progress<'_>, old: &Value) -> Option<Value> {
        if ending(old).is_some() {
            return None;
        }
        let runs = &progress.record.runs;
        let run_counts: Vec<_> = runs.iter().map(|(member, run)| counts_of(progress, member, run)).collect();
        let all = |read: fn(&RunProgress) -> u32| run_counts.iter().map(read);
        let sum = |read| all(read).fold(0, u32::saturating_add);
        let (succeeded, failed) = if runs.values().any(|run| run.parallelism.is_some()) {
            (sum(|run_progress| run_progress.succeeded), sum(|run_progress| run_progress.failed))
        } else {
            (
                all(|run_progress| run_progress.succeeded).min().unwrap_or(0),
                all(|run_progress| run_progress.failed).max().unwrap_or(0),
            )
        };
        let failure =
            runs.iter().find_map(|(member, run)| Some((member, run.end.as_ref()?.failure.as_ref()?)));
        let is_complete = failure.is_none() && !runs.is_empty() && runs.values().all(|run| run.end.is_some());

        // The API server refuses a lower count or another start time, and requires an interim condition before each
        // final one.
        let mut status = Status::new(progress, old);
        status.number("succeeded", succeeded.max(count(&old["succeeded"]).unwrap_or(0)));
        status.number("failed", failed.max(count(&old["failed"]).unwrap_or(0)));
        let has_started = failure.is_some() || run_counts.iter().any(|own| own.started_at.is_some());
        let start = time(&old["startTime"]).or(has_started.then_some(progress.now));
        status.fields["startTime"] = start.map(stamp).into();
        if let Some((member, reason)) = failure {
            let message = match reason.as_str() {
                VANISHED => format!("Its part in {member} vanished before it ended, and is not run again."),
                _ => format!("Its part in {member} failed."),
            };
            for type_ in ["FailureTarget", "Failed"] {
                status.condition(type_, "True", reason, &message);
            }
        } else if is_complete {
            status.fields["completionTime"] = start.max(Some(progress.now)).map(stamp).into();
            for type_ in ["SuccessCriteriaMet", "Complete"] {
                status.condition(type_, "True", "CompletionsReached", "Every member's part is complete.");
            }
        } else {
            status.number("active", sum(|run_progress| run_progress.active));
            status.number("ready", sum(|run_progress| run_progress.ready));
            let short =
                progress.online().filter(|member| member.copy.is_some_and(|copy| copy.summary.is_some()));
            let short: Vec<_> = short.map(|member| member.member).collect();
            if !short.is_empty() {
                let message = format!("Its pods are missing or not ready in {}.", name_some(&short));
                status.condition("MembersReady", "False", "SomeShort", message);
            }
            if progress.object.manifest.as_ref()?.content()["spec"]["suspend"] == true {
                status.condition("Suspended", "True", "JobSuspended", "Job suspended");
            }
        }
        Some(status.finish())
    }
}

/// A run's counts: from the record once the run has ended, and until then from its copy.
fn counts_of(progress: &Progress<'_>, member: &str, run: &Run) -> RunProgress {
    let with_earlier = |succeeded: u32| succeeded.saturating_add(run.earlier.unwrap_or(0));
    if let Some(Ending { succeeded, failed, .. }) = run.end {
        let (started_at, succeeded) = (Some(progress.now), with_earlier(succeeded));
        return RunProgress { started_at, succeeded, failed, ..RunProgress::default() };
    }
    let member_status = progress
        .statuses
        .iter()
        .find(|member_status| member_status.member == member && member_status.state != State::Offline);
    let copy = member_status
        .and_then(|member_status| member_status.copy)
        .filter(|copy| run.uid.as_deref() == Some(&copy.uid));
    let own = copy.and_then(|copy| copy.run_progress.as_deref().cloned()).unwrap_or_default();
    RunProgress { succeeded: with_earlier(own.succeeded), ..own }
}
