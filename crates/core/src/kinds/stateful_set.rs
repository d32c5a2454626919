//! StatefulSets. Each member runs a whole StatefulSet, since its pods' names and volumes belong together.

use federate_api::Resource;
use serde_json::{Value, json};

use super::{
    Capabilities, HubStatus, Kind, Properties, pod_template,
    stored_revision::Templates,
    workload::{self, Counts, has_seen},
};
use crate::plan::Progress;

use crate::model::PodNature;

/// The rules for StatefulSets.
pub struct StatefulSet;

impl Kind for StatefulSet {
    fn resource(&self) -> &'static Resource {
        const { &Resource::new("apps", "v1", "StatefulSet", "statefulsets") }
    }

    fn properties(&self) -> Properties {
        Properties { pod_nature: PodNature::Stateful, ..Properties::NAMESPACED }
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities { status: Some(self), revisions: Some(&Templates), ..Capabilities::WORKLOAD }
    }

    fn prepare(&self, object: &mut Value) {
        pod_template::deduplicate(object, pod_template::IN_WORKLOAD);
    }
}

impl HubStatus for StatefulSet {
    /// The summary is present only while the pods are of more than one revision.
    fn summarize(&self, live: &Value) -> Option<Value> {
        (live["status"]["currentRevision"] != live["status"]["updateRevision"]).then(|| json!("updating"))
    }

    fn aggregate(&self, progress: &Progress<'_>, old: &Value) -> Option<Value> {
        let counts = Counts::of(progress);
        let mut status = workload::status(progress, counts, old);
        status.fields["replicas"] = counts.replicas.into();
        status.fields["availableReplicas"] = counts.available.into();
        status.number("updatedReplicas", counts.updated);

        // Tools call an update done when the two revisions are equal, and members name theirs differently.
        let revision = format!("{:.10}", progress.object.manifest.as_ref()?.template.to_string());
        let is_done = progress.online().all(|member_status| {
            has_seen(member_status) && member_status.copy.is_some_and(|c| c.summary.is_none())
        });
        let earlier =
            old["currentRevision"].as_str().filter(|earlier| *earlier != revision).unwrap_or("earlier");
        status.fields["currentRevision"] = if is_done { &revision } else { earlier }.into();
        status.fields["updateRevision"] = revision.into();
        status.number(
            "currentReplicas",
            if is_done { counts.updated } else { counts.replicas.saturating_sub(counts.updated) },
        );
        Some(status.finish())
    }
}
