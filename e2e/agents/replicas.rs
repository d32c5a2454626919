//! Two controllers behind a balancer that knows one of them at a time.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{
    Rewrites, Site,
    balancer::{Balancer, HOST, IDLE_TIMEOUT},
};
use crate::support::{
    Scenario, await_eq, await_text, block_on, decode,
    objects::deployment,
    pool::disposable,
    process::{Process, Replica, await_metric},
    sandbox::closed_port,
};

#[test]
fn agents_reach_every_controller_through_a_proxy_and_outlast_idling_restarts_and_a_new_hub_key() {
    let url = format!("--tunnel-url=https://{HOST}");
    let sandbox = &disposable(1, &[&url]);
    let (s, site) = (Scenario::new(sandbox, "balanced"), Site::new(sandbox, "member-1"));
    s.hub.apply(&deployment("web", 2));
    s.await_rollout("deployments/web");
    let mut rewrites = Rewrites::count_from_now(&s);

    let (first, key_file) = sandbox.tunnel().unwrap();
    let balancer = Balancer::start(first);
    site.invite(&format!("--https-proxy {}", balancer.proxy_url()));
    let secret = |key: &str| {
        decode(&site.system.field(&format!("secrets/{}", site.agent_name()), &format!("/data/{key}")))
    };
    let start_agent = || {
        let mut command = site.agent_command();
        Process::start(
            command.env("HTTPS_PROXY", secret("https-proxy")).env_remove("NO_PROXY").env_remove("no_proxy"),
        )
    };
    let [one, two] = [start_agent(), start_agent()];
    site.await_joined();

    let start_replica = |key_file: &std::path::Path| {
        let (_, tunnel) = closed_port();
        let flags = format!("{url} --tunnel-listen {tunnel} --tunnel-key-file {}", key_file.display());
        (Replica::start(&s, &flags), tunnel)
    };
    let (standby, second) = start_replica(&key_file);
    await_metric(sandbox.controller_address(), &site.connected(2));
    standby.await_metric(&site.connected(2));
    standby.await_metric(r#"federate_member_ready{member="member-1"} 1"#);

    // A connection that timed out would be opened again.
    await_eq(|| balancer.state.lock().last_opened.elapsed() > IDLE_TIMEOUT + Duration::from_secs(3), true);
    let since = || site.hub.condition(&site.cluster(), "Ready")["lastTransitionTime"].clone();
    let ready_since = since();
    drop(one);
    standby.await_metric(&site.connected(1));
    rewrites.assert_none(&s, "one-agent");

    block_on(sandbox.stop_controller()).unwrap();
    balancer.state.lock().backend = second;
    standby.await_metric("federate_leader 1");
    rewrites.assert_none(&s, "new-leader");
    assert_eq!(since(), ready_since);

    let opened = balancer.state.lock().opened;
    balancer.state.lock().forgotten_at = Instant::now();
    await_eq(|| balancer.state.lock().opened >= opened + 3, true);
    rewrites.assert_none(&s, "redialled");

    // The agent has forgotten the old key once it can reach a controller that has only the new one.
    let (new_key, file) =
        (rcgen::KeyPair::generate().unwrap().serialize_pem(), sandbox.dir().join("new.key"));
    let fingerprint = federate_tunnel::PrivateKey::parse(&new_key).unwrap().fingerprint().to_owned();
    let mut leader = standby;
    for keys in [new_key.clone() + &std::fs::read_to_string(&key_file).unwrap(), new_key] {
        std::fs::write(&file, keys).unwrap();
        let (next, tunnel) = start_replica(&file);
        balancer.state.lock().backend = tunnel;
        leader.process.signal(Signal::TERM);
        next.await_metric("federate_leader 1");
        next.await_metric(&site.connected(1));
        let current =
            || serde_json::from_str::<serde_json::Value>(&secret("state")).unwrap()["current"].to_string();
        await_text(current, &fingerprint);
        leader = next;
    }
    rewrites.assert_none(&s, "new-key");

    drop(two);
    site.await_reason("TunnelLost");
    assert_eq!(s.split("deployments/web"), [2]);
}
