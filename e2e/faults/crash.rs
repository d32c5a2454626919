//! A controller that gets SIGKILL after each of its writes, before it has heard the answer.

use serde_json::json;

use super::{Proxied, SECOND, await_reason, deleted};
use crate::support::{Scenario, await_eq, block_on, objects::deployment, pool::pooled, proxy::Fault};

const FLAGS: &[&str] = &["--offline-after", "6s", "--failover-after", "7s"];
const APP: &str = "deployments/app";

/// Does `begin`, and kills the controller at each write in the namespace until `is_done`. Returns how often that was.
fn with_kills(proxied: &Proxied<'_>, begin: impl FnOnce(), is_done: impl Fn() -> bool) -> usize {
    let stall = Fault::StallAfterWrite("/namespaces/killed/".into());
    let stalled = || Vec::from_iter(proxied.all().filter(|proxy| proxy.is_stalled()));
    proxied.all().filter(|proxy| proxy.is_forwarding()).for_each(|proxy| proxy.set(stall.clone()));
    begin();
    let mut kills = 0;
    loop {
        await_eq(|| !stalled().is_empty() || is_done(), true);
        if stalled().is_empty() {
            proxied.all().filter(|proxy| proxy.is_forwarding()).for_each(|proxy| proxy.set(Fault::None));
            return kills;
        }
        block_on(proxied.sandbox.kill_controller()).unwrap();
        stalled().iter().for_each(|proxy| proxy.set(stall.clone()));
        proxied.restart(FLAGS);
        kills += 1;
        assert!(kills < 40, "a restart undoes the progress that was made");
    }
}

#[test]
fn a_kill_after_every_write_loses_and_repeats_nothing() {
    let sandbox = &pooled(2, FLAGS);
    let proxied = &Proxied::new(sandbox, sandbox, FLAGS);
    let s = Scenario::new(proxied.sandbox, "killed");
    s.await_copies(&s.ns());
    let kills = with_kills(proxied, || s.hub.apply(&deployment("app", 4)), || s.split(APP) == [2, 2]);
    assert!(kills >= 2, "{kills}");
    s.await_rollout(APP);
    let uids = s.across(APP, "/metadata/uid");

    let cut = || proxied.members[1].set(Fault::Status(503));
    let kills = with_kills(proxied, cut, || s.split(APP) == [4, 2]);
    assert!(kills >= 2, "{kills}");
    proxied.members[1].set(Fault::None);
    await_reason(&s, SECOND, "Ready");
    await_eq(|| s.split(APP), [4, 0]);
    s.assert_settled();
    assert_eq!(s.across(APP, "/metadata/uid"), uids);
    // No restart has made a member's write again: each has its first copy and one change of replicas.
    for member in &s.members {
        assert_eq!(member.field(APP, "/metadata/generation"), json!(2), "{}", member.name);
        assert_eq!(s.writes_to(member).iter().filter(|write| write.name == "app").count(), 2);
    }

    let delete = || drop(s.hub.kubectl("delete deployment app --wait=false"));
    let kills = with_kills(proxied, delete, || !s.hub.has(APP));
    assert!(kills >= 1, "{kills}");
    for member in &s.members {
        assert_eq!((member.has(APP), deleted(&s, member)), (false, vec!["app".to_owned()]));
    }
    s.assert_settled();
    assert_members_are_read_by_label_and_in_pages(proxied);
}

/// Checks every read that the controller has sent to the first member.
fn assert_members_are_read_by_label_and_in_pages(proxied: &Proxied<'_>) {
    let requests = proxied.members[0].requests();
    let reads = |plural: &str| {
        Vec::from_iter(requests.iter().filter(|request| request.contains(&format!("/v1/{plural}?"))))
    };
    for request in ["secrets", "pods", "deployments"].into_iter().flat_map(reads) {
        // The member's free resources are summed from its pods, which are not watched unless a policy asks.
        let is_for_totals = request.contains("/pods?") && request.contains("fieldSelector=spec.nodeName");
        assert!(
            request.contains("labelSelector=") || (is_for_totals && !request.contains("watch=")),
            "{request}"
        );
        assert!(request.contains("limit=") || request.contains("watch=true"), "{request}");
    }
    assert!(!reads("secrets").is_empty() && !reads("pods").is_empty());
    assert!(reads("deployments").iter().any(
        |request| request.starts_with("GET /apis/apps/v1/deployments?") && request.contains("watch=true")
    ));
}
