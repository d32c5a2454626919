//! DaemonSets. The hub's counts are the fleet's sums, except that they never hide a member that lacks pods.

use federate_api::Resource;
use serde_json::{Value, json};

use super::{
    Capabilities, HubStatus, Kind, PodSpec, Properties, pod_template, status::Status,
    stored_revision::Templates,
};
use crate::{
    model::PodNature,
    model::{MemberObject, count},
    plan::{Progress, State},
};

const COUNTS: [&str; 6] = [
    "desiredNumberScheduled",
    "currentNumberScheduled",
    "numberMisscheduled",
    "updatedNumberScheduled",
    "numberReady",
    "numberAvailable",
];
const DESIRED: usize = 0;
const UPDATED: usize = 3;
const READY: usize = 4;
const AVAILABLE: usize = 5;

pub struct DaemonSet;

impl Kind for DaemonSet {
    fn resource(&self) -> &'static Resource {
        const { &Resource::new("apps", "v1", "DaemonSet", "daemonsets") }
    }

    fn properties(&self) -> Properties {
        Properties { pod_nature: PodNature::PerNode, ..Properties::NAMESPACED }
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities {
            status: Some(self),
            revisions: Some(&Templates),
            pod_spec: Some(&PodSpec::IN_TEMPLATE_UNCONFINED),
            ..Capabilities::NONE
        }
    }

    fn prepare(&self, object: &mut Value) {
        pod_template::deduplicate(object, pod_template::IN_WORKLOAD);
    }
}

impl HubStatus for DaemonSet {
    /// Whether the member's controller has seen the current spec, followed by [`COUNTS`].
    fn summarize(&self, live: &Value) -> Option<Value> {
        let is_seen =
            live["status"]["observedGeneration"].as_i64() >= live["metadata"]["generation"].as_i64();
        Some(json!([is_seen, COUNTS.map(|field| count(&live["status"][field]).unwrap_or(0))]))
    }

    fn pods(&self, copy: &MemberObject) -> Option<(u32, u32)> {
        let summary = copy.summary();
        let counts = &summary[1];
        let updated = if summary[0] == true { count(&counts[UPDATED])? } else { 0 };
        Some((count(&counts[AVAILABLE])?.min(updated), count(&counts[DESIRED])?))
    }

    fn aggregate(&self, progress: &Progress<'_>, old: &Value) -> Option<Value> {
        let read = progress.online().map(|member_status| {
            let summary = member_status.copy.and_then(|copy| serde_json::from_value(copy.summary()).ok());
            let (is_seen, mut counts): (bool, [u32; 6]) = summary.unwrap_or_default();
            let is_seen = is_seen && member_status.state == State::InSync;
            counts[UPDATED] *= u32::from(is_seen);
            (member_status.member, is_seen, counts)
        });
        let members: Vec<_> = read.collect();
        let sum = |index: usize| {
            members
                .iter()
                .fold(0u32, |sum, (.., counts)| sum.saturating_add(counts[index]))
                .min(i32::MAX as u32)
        };
        // Helm allows `maxUnavailable` of the total to be missing, which could be all of one member's.
        let as_the_worst = |index: usize| {
            let scaled = members.iter().filter_map(|(.., counts)| {
                (u64::from(sum(DESIRED)) * u64::from(counts[index])).checked_div(counts[DESIRED].into())
            });
            scaled.fold(sum(index).into(), u64::min) as u32
        };

        let mut status = Status::new(progress, old);
        let is_seen = !members.is_empty() && members.iter().all(|(_, is_seen, _)| *is_seen);
        status.observe(progress.object.generation, is_seen);
        for (index, field) in COUNTS.into_iter().enumerate().take(UPDATED) {
            status.fields[field] = sum(index).into();
        }
        status.number(COUNTS[UPDATED], sum(UPDATED));
        status.fields[COUNTS[READY]] = as_the_worst(READY).into();
        status.number(COUNTS[AVAILABLE], as_the_worst(AVAILABLE));
        status.number("numberUnavailable", sum(DESIRED).saturating_sub(as_the_worst(AVAILABLE)));
        status
            .totals(members.iter().map(|(member, _, counts)| (*member, counts[AVAILABLE], counts[DESIRED])));
        Some(status.finish())
    }
}
