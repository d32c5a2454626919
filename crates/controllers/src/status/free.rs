//! A member's free resources in its Cluster's status. Pods come and go all the time, so only a marked change is written.

use federate_api::{Amounts, Free, UNIT, format_quantity, parse_quantity};
use federate_informer::pods::Totals;

/// CPU and memory are written again once they have changed by this fraction of what the nodes offer.
const MARKED: u64 = 20;
const MEBIBYTE: u64 = UNIT << 20;
const GIBIBYTE: u64 = UNIT << 30;

fn gpus(amounts: &Amounts) -> u32 {
    let is_gpu =
        |name: &str| name.ends_with("/gpu") || ["gpu.intel.com/i915", "gpu.intel.com/xe"].contains(&name);
    let all = amounts.iter().filter(|(name, _)| is_gpu(name)).map(|(_, amount)| amount / UNIT);
    all.fold(0, u64::saturating_add).min(i32::MAX as u64) as u32
}

/// What the status should show, given what it shows now. Amounts are rounded down.
pub fn shown(totals: &Totals, old: Option<&Free>) -> Free {
    let quantity =
        |resource: &str, step: u64| format_quantity(resource, totals.free.get(resource) / step * step);
    let is_large = |resource: &str, unit: u64| totals.allocatable.get(resource) / MARKED >= 2 * unit;
    let new = Free {
        cpu: quantity("cpu", if is_large("cpu", UNIT) { UNIT } else { UNIT / 100 }),
        memory: quantity("memory", if is_large("memory", GIBIBYTE) { GIBIBYTE } else { MEBIBYTE }),
        gpus: gpus(&totals.free),
    };
    let is_near = |resource: &str, text: &str| {
        let tolerance = totals.allocatable.get(resource) / MARKED;
        parse_quantity(text).is_some_and(|old| old.abs_diff(totals.free.get(resource)) <= tolerance)
    };
    let old =
        old.filter(|old| old.gpus == new.gpus && is_near("cpu", &old.cpu) && is_near("memory", &old.memory));
    old.cloned().unwrap_or(new)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_marked_change_is_shown() {
        let totals = |cpu: &str, gpus: u32| Totals {
            allocatable: Amounts::read(
                &json!({"cpu": "100", "memory": "8Gi", "nvidia.com/gpu": 4, "amd.com/gpu": 1}),
            ),
            free: Amounts::read(
                &json!({"cpu": cpu, "memory": "3000001Ki", "nvidia.com/gpu": gpus, "amd.com/gpu": 1}),
            ),
        };
        let first = shown(&totals("50500m", 4), None);
        assert_eq!(first, Free { cpu: "50".into(), memory: "2929Mi".into(), gpus: 5 });
        assert_eq!(
            ["45", "55"].map(|cpu| shown(&totals(cpu, 4), Some(&first))),
            [first.clone(), first.clone()]
        );
        assert_eq!(shown(&totals("44", 4), Some(&first)).cpu, "44");
        assert_eq!(shown(&totals("50", 3), Some(&first)).gpus, 4);
    }
}
