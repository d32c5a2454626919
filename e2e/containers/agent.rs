//! A member that the hub's network cannot reach, with its agents in real pods.

use std::net::IpAddr;

use serde_json::Value;

use super::{MEMBERS, cluster, load::during, node, release::Release, run, site::Site, take_federation, text};
use crate::support::{Cluster, await_eq, await_text, objects::config_map};

const PORT: u16 = 8007;
const SYSTEM: &str = "federate-system";
/// The default of `--failover-after`, and a margin for the probe that notices a loss.
const USUAL_FAILOVER_SECONDS: u64 = 45;

/// A member's node drops all that comes from the host cluster, until this is dropped.
struct Cut {
    node: String,
    host: IpAddr,
}

impl Cut {
    fn change(&self, verb: &str) -> Result<String, String> {
        let rule = format!("PREROUTING --source {} --jump DROP", self.host);
        run("docker", &format!("exec {} iptables --table mangle {verb} {rule}", self.node))
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        let _ = self.change("--delete");
    }
}

fn name(object: &Value) -> String {
    text(&object["metadata"]["name"]).into()
}

/// Whether the host cluster's node can open a connection to a member's API server.
fn is_reachable(release: &Release, member: &Cluster) -> bool {
    let (from, to) = (node(&release.host).0, node(member).1);
    run("docker", &format!("exec {from} curl --silent --insecure --max-time 5 https://{to}:6443/livez"))
        .is_ok()
}

/// Waits until a write reaches the member and a command runs in its pod, both from the hub.
#[track_caller]
fn await_service(site: &Site, step: &str) {
    site.hub.apply(&config_map("probe", step));
    site.members[1].await_field("configmaps/probe", "/data/key", step);
    let exec = format!("exec {}.{} -- printenv NODE", name(&site.members[1].list("pods")[0]), MEMBERS[1]);
    await_text(|| site.hub.try_kubectl(&exec).unwrap_or_else(|failure| failure), &node(&site.members[1]).0);
    site.hub.kubectl(&exec);
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn a_member_behind_nat_rides_out_restarts_of_its_agents_the_leader_and_the_connection() {
    let _federation = take_federation();
    let (release, site) = (Release::main(), Site::new("behind-nat"));
    let (hub, system) = (cluster("hub", SYSTEM), cluster(MEMBERS[1], SYSTEM));
    assert_eq!(site.members.each_ref().map(|member| is_reachable(&release, member)), [true, false]);
    assert_eq!(MEMBERS.map(|member| hub.has(&format!("secrets/cluster-{member}"))), [true, false]);
    site.serve(4, PORT);
    assert_eq!(site.split(), [2, 2]);
    await_service(&site, "joined");
    let pods = site.pods();
    let reason = || hub.condition(&format!("clusters/{}", MEMBERS[1]), "Ready")["reason"].clone();

    // One agent at a time goes unnoticed.
    let observe =
        || Some(reason()).filter(|reason| reason == "Ready").map(|_| String::new()).ok_or("not Ready".into());
    let restart_each = || {
        for pod in system.list("pods") {
            system.kubectl(&format!("delete pod {}", name(&pod)));
            system.kubectl("rollout status deployments --timeout=120s");
            await_service(&site, &name(&pod));
        }
    };
    during(observe, restart_each).assert_no_failure("looks at the member");

    system.kubectl("delete pods --all --grace-period=1");
    await_service(&site, "both-agents");

    let holder = || hub.field("leases/federate", "/spec/holderIdentity");
    let before = holder();
    let leader =
        release.host.list("pods").iter().map(name).find(|pod| text(&before).starts_with(pod.as_str()));
    release.host.kubectl(&format!("delete pod {}", leader.unwrap()));
    await_eq(|| holder() != before, true);
    release.await_ready();
    await_service(&site, "leader");

    let cut = Cut { node: node(&site.members[1]).0, host: node(&release.host).1 };
    cut.change("--insert").unwrap();
    await_eq(reason, "TunnelLost");
    let lost = std::time::Instant::now();
    await_eq(|| lost.elapsed().as_secs() > USUAL_FAILOVER_SECONDS || site.pods() != pods, true);
    assert_eq!(reason(), "TunnelLost");
    drop(cut);
    await_eq(reason, "Ready");
    await_service(&site, "connection");
    assert_eq!(site.pods(), pods);
}
