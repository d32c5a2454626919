//! HorizontalPodAutoscalers. The autoscaler in each member scales that member's copy, by that member's metrics.
//!
//! The autoscaler of a divided workload goes only where the workload has pods, with its bounds split as the replicas
//! are. `plan/schedule/autoscale.rs` has the workload's side of this, and
//! `crates/controllers/src/sync/kinds/autoscaler.rs` finds the autoscalers in members.

use std::time::Duration;

use federate_api::{Mode, Names, Record, Resource};
use serde_json::{Value, json};

use super::{
    Capabilities, HubStatus, Kind,
    conditions::{self, Reports},
};
use crate::{
    model::{AutoscalerBounds, Distribution, HubObject, count, group_of, text},
    plan::{
        Event, Plan, Progress, Snapshot,
        schedule::{
            autoscale::{divide_bounds, handover_target},
            maximums,
        },
        steps::{KindSteps, Placing},
    },
};

/// The kind HorizontalPodAutoscaler.
pub struct Autoscaler;

impl Autoscaler {
    /// Reads an autoscaler's target and bounds.
    pub fn bounds(object: &Value) -> AutoscalerBounds {
        let (spec, target) = (&object["spec"], &object["spec"]["scaleTargetRef"]);
        let min = count(&spec["minReplicas"]).unwrap_or(1);
        AutoscalerBounds {
            autoscaler: text(&object["metadata"]["name"]).to_owned(),
            group: group_of(text(&target["apiVersion"])).to_owned(),
            kind: text(&target["kind"]).to_owned(),
            name: text(&target["name"]).to_owned(),
            min,
            max: count(&spec["maxReplicas"]).unwrap_or(0).max(min),
            scales_from_zero: false,
        }
    }
}

/// The API group of KEDA's kinds, and the fields that bound their replicas.
pub(super) const KEDA: &str = "keda.sh";
pub(super) const KEDA_MIN: &str = "minReplicaCount";
pub(super) const KEDA_MAX: &str = "maxReplicaCount";

/// The bounds in the spec of a ScaledObject or a ScaledJob, with KEDA's defaults.
pub(super) fn keda_counts(spec: &Value) -> (u32, u32) {
    (count(&spec[KEDA_MIN]).unwrap_or(0), count(&spec[KEDA_MAX]).unwrap_or(100))
}

/// How an object of a kind that has no module is spread. KEDA's ScaledObject is an autoscaler.
pub(super) fn distribution_of_custom(resource: &Resource, object: &Value) -> Distribution {
    if !resource.is(KEDA, "ScaledObject") {
        return Distribution::Whole;
    }
    let target = &object["spec"]["scaleTargetRef"];
    let given = |field: &str| Some(text(&target[field])).filter(|value| !value.is_empty());
    let (min, max) = keda_counts(&object["spec"]);
    Distribution::Autoscaler(Box::new(AutoscalerBounds {
        autoscaler: text(&object["metadata"]["name"]).to_owned(),
        group: given("apiVersion").map_or("apps", group_of).to_owned(),
        kind: given("kind").unwrap_or("Deployment").to_owned(),
        name: text(&target["name"]).to_owned(),
        min,
        max: max.max(min),
        scales_from_zero: true,
    }))
}

impl Kind for Autoscaler {
    fn resource(&self) -> &'static Resource {
        const { &Resource::new("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers") }
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities { status: Some(self), ..Capabilities::NONE }
    }

    fn distribution(&self, object: &Value) -> Distribution {
        Distribution::Autoscaler(Box::new(Self::bounds(object)))
    }
}

impl HubStatus for Autoscaler {
    /// Metrics are left out: they change all the time, and each change would be a write to the hub.
    fn summarize(&self, live: &Value) -> Option<Value> {
        let mut summary = conditions::summarize(live).unwrap_or_else(|| json!({}));
        summary[maximums::SUMMARY_MAX] = count(&live["spec"]["maxReplicas"]).into();
        Some(summary)
    }

    fn aggregate(&self, progress: &Progress<'_>, old: &Value) -> Option<Value> {
        let reports = Reports::of(progress);
        // The counts must be comparable with the hub's bounds: the sum if the bounds were split, and the largest if
        // not.
        let combine = if progress.record.hosts.is_some() { u32::saturating_add } else { u32::max };
        let total = |field| reports.field(field).filter_map(count).fold(0, combine).min(i32::MAX as u32);
        let conditions = reports.conditions(progress.object.generation, old);
        Some(json!({
            "currentReplicas": Some(total("currentReplicas")).filter(|current| *current > 0),
            "desiredReplicas": total("desiredReplicas"),
            "conditions": (!conditions.is_empty()).then_some(conditions),
        }))
    }
}

impl KindSteps for Autoscaler {
    fn place(
        &self,
        input: Placing<'_>,
        record: &mut Record,
        plan: &mut Plan,
    ) -> Result<Option<Event>, Duration> {
        let Placing { snapshot, object, .. } = input;
        if let Some(bounds) = object.autoscaler().filter(|_| record.mode != Mode::None) {
            record.hosts = hosts(snapshot, record);
            let old = object.record().map(|old| old.max_replicas.clone()).unwrap_or_default();
            record.max_replicas = maximums::share(snapshot, bounds, record, &old, plan);
        }
        Ok(None)
    }

    fn member_spec(
        &self,
        snapshot: &Snapshot,
        object: &HubObject,
        record: &Record,
        member: &str,
    ) -> Option<Value> {
        let (min, max) = bounds_in(snapshot, record, object.autoscaler()?, member)?;
        Some(json!({"minReplicas": min, "maxReplicas": max}))
    }
}

/// The members that get an autoscaler: those where its workload has pods. `None` means every member of its placement.
fn hosts(snapshot: &Snapshot, record: &Record) -> Option<Names> {
    let target = snapshot.neighbours.first()?.record()?;
    let with_pods = match target.mode {
        Mode::Divided => Vec::from_iter(target.split.keys().chain(target.surplus.keys())),
        _ => Vec::from_iter(target.hosts.as_ref()?),
    };
    Some(with_pods.into_iter().filter(|name| record.includes(name)).cloned().collect())
}

/// One member's `minReplicas` and `maxReplicas`; `None` if they equal the hub's. While pods move, the minimum makes the
/// autoscaler start the replacements, and the maximum lets it keep the old pods until then.
pub(super) fn bounds_in(
    snapshot: &Snapshot,
    record: &Record,
    bounds: &AutoscalerBounds,
    member: &str,
) -> Option<(u32, u32)> {
    let target = snapshot.neighbours.first()?.record()?;
    let (handover_target, surplus) = (handover_target(target, member), target.surplus_in(member));
    if target.mode != Mode::Divided {
        return handover_target
            .map(|handover_target| (handover_target.clamp(bounds.min, bounds.max), bounds.max));
    }
    let Some((min, max)) =
        divide_bounds(snapshot, bounds, target, |name| record.includes(name)).remove(member)
    else {
        // The member's pods are leaving, and keep their share of the maximum until they are gone.
        let surplus = surplus.max(1);
        let total = target.split.values().fold(0u64, |sum, n| sum + u64::from(*n));
        let part = (u64::from(bounds.max) * u64::from(surplus) / total.max(1)).min(bounds.max.into()) as u32;
        let is_counted_in_pods = target.handover.as_ref().is_some_and(|handover| handover.pods.is_some());
        return Some((surplus.min(bounds.min), if is_counted_in_pods { surplus } else { part.max(surplus) }));
    };
    Some(match handover_target {
        Some(handover_target) => (
            min.max(handover_target.min(max)),
            max.max(handover_target.saturating_add(surplus).min(bounds.max)),
        ),
        None => (min, maximums::in_member(snapshot, record, member).map_or(max, |part| part.max(min).max(1))),
    })
}
