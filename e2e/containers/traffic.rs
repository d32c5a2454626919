//! A client that resolves our DNS name and calls real servers.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use hickory_proto::rr::RecordType;

use super::{
    MEMBERS, federate,
    load::during,
    node,
    release::Release,
    run,
    site::{Site, call},
    take_federation,
};
use crate::support::{await_eq, lookup};

/// As in the run's values.
const TTL: Duration = Duration::from_secs(5);
/// How soon docs/failover.md says that a lost member leaves DNS.
const WITHDRAWAL: Duration = Duration::from_secs(30);
const PORT: u16 = 8001;

/// A client that keeps each answer for its whole TTL, takes its addresses in turn, and never tries a second one.
fn client(site: &Site) -> impl FnMut() -> Result<String, String> + Send + use<> {
    let (dns, name) = (Release::main().dns_address(), site.dns_name());
    let (mut addresses, mut expiry, mut turn) = (Vec::new(), Instant::now(), 0);
    move || {
        if expiry <= Instant::now() {
            expiry = Instant::now() + TTL;
            addresses = lookup::ask(dns, &name, RecordType::A).ok_or("DNS did not answer")?;
        }
        turn += 1;
        let address = &addresses[turn % addresses.len()];
        call((address.parse::<std::net::IpAddr>().map_err(|_| address.clone())?, PORT).into(), "GET", "/", "")
    }
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn no_request_fails_through_a_rollout_and_a_drain() {
    let _federation = take_federation();
    let site = Site::new("traffic");
    site.serve(4, PORT);
    let outcomes = during(client(&site), || {
        site.hub.kubectl("set env deployment/web VERSION=2");
        site.await_rollout("web");
        await_eq(|| site.split(), [2, 2]);
        federate(&format!("drain {}", MEMBERS[0]));
        await_eq(|| site.split(), [0, 4]);
    });
    federate(&format!("uncordon {}", MEMBERS[0]));
    outcomes.assert_no_failure("requests");
    let servers = BTreeSet::from_iter(outcomes.0.iter().filter_map(|(_, outcome)| outcome.as_ref().ok()));
    assert_eq!(servers.len(), 4, "each member answers in each version: {servers:?}");
}

/// A member whose node is frozen until this is dropped.
struct Lost(String);

impl Drop for Lost {
    fn drop(&mut self) {
        let _ = run("docker", &format!("unpause {}", self.0));
    }
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn requests_recover_from_a_lost_member_in_the_documented_time() {
    let _federation = take_federation();
    let site = Site::new("loss");
    site.serve(4, PORT);
    let (lost, successes, mut request) = (Lost(node(&site.members[0]).0), AtomicUsize::new(0), client(&site));
    let counted = || {
        let outcome = request();
        if outcome.is_ok() {
            successes.fetch_add(1, Ordering::Relaxed)
        } else {
            successes.swap(0, Ordering::Relaxed)
        };
        outcome
    };
    let mut lost_at = Instant::now();
    let outcomes = during(counted, || {
        run("docker", &format!("pause {}", lost.0)).unwrap();
        lost_at = Instant::now();
        site.members[1].await_field("deployments/web", "/status/availableReplicas", 4);
        await_eq(|| successes.load(Ordering::Relaxed) > 50, true);
    });
    drop(lost);
    let (last_failure, _) =
        outcomes.0.iter().rfind(|(_, outcome)| outcome.is_err()).expect("the loss was never felt");
    let outage = *last_failure - lost_at;
    println!("the last request that failed began {outage:.1?} after the loss, with a TTL of {TTL:?}");
    assert!(outage < WITHDRAWAL + TTL, "{outage:?}");
    await_eq(|| site.split(), [0, 4]);
}
