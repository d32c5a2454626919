//! How a release judges a copy that is between two replica counts.

use super::*;
use crate::release::Verdict;

#[test]
fn a_copy_without_replicas_proves_nothing_while_it_may_be_about_to_get_some() {
    for (mode, when_stored) in [("Divided", [false, true, true]), ("Duplicated", [false; 3])] {
        let mut snapshot = running([0; 3]);
        snapshot.set_policy(json!({"replicas": {"mode": mode}, "scheduling": {"tiers": [{"names": ["a"]}]}}));
        snapshot.claim();
        let are_healthy = |snapshot: &Snapshot| {
            let plan = Plan { settled: NAMES.map(String::from).into(), ..crate::plan_as_recorded(snapshot) };
            [0, 1, 2]
                .map(|member| Verdict::of(snapshot, &plan, &snapshot.members[member]) == Verdict::Healthy(0))
        };
        assert_eq!(are_healthy(&snapshot), [true; 3], "{mode}");
        snapshot.edit(|object| object.replicas = Some(3));
        assert_eq!(are_healthy(&snapshot), [false; 3], "{mode}");
        snapshot.claim();
        assert_eq!(are_healthy(&snapshot), when_stored, "{mode}");
    }
}
