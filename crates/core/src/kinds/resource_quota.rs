//! ResourceQuotas. Every member gets the whole quota, and the hub shows what the fleet uses of it.

use federate_api::{Amounts, Resource, format_quantity};
use serde_json::{Value, json};

use super::{Capabilities, HubStatus, Kind, Properties};
use crate::{
    plan::{Progress, Snapshot, steps::KindSteps},
    quota::{QUOTA, fleet_use},
};

pub struct ResourceQuota;

fn quantities(amounts: &Amounts) -> Value {
    amounts.iter().map(|(name, amount)| (name, format_quantity(name, amount))).collect()
}

/// The resources of `hard` that some member has reported on.
fn used(progress: &Progress<'_>, hard: &Value, repeated: &Amounts) -> Value {
    let used = fleet_use(progress.online().filter_map(|member| member.copy), repeated);
    quantities(&used.iter().filter(|(name, _)| hard.get(name).is_some()).collect())
}

impl Kind for ResourceQuota {
    fn resource(&self) -> &'static Resource {
        QUOTA
    }

    fn properties(&self) -> Properties {
        Properties { shows_events: false, ..Properties::NAMESPACED }
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities { status: Some(self), ..Capabilities::NONE }
    }
}

impl HubStatus for ResourceQuota {
    fn summarize(&self, live: &Value) -> Option<Value> {
        Some(quantities(&Amounts::read(live["status"].get("used")?)))
    }

    fn aggregate(&self, progress: &Progress<'_>, _: &Value) -> Option<Value> {
        // A member whose cache is being filled again would be missing from the sum.
        if progress.online().any(|member| member.is_unsynced) {
            return None;
        }
        Some(json!({"hard": progress.object.manifest.as_ref()?.content()["spec"]["hard"]}))
    }
}

impl KindSteps for ResourceQuota {
    fn complete_status(&self, snapshot: &Snapshot, progress: &Progress<'_>, status: &mut Value) {
        let used = used(progress, &status["hard"], &snapshot.repeated_use);
        status["used"] = Some(used).filter(|used| *used != json!({})).into();
    }
}
