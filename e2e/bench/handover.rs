//! Ends the leader beside a standby, and times an edit that is made at that moment.

use std::{
    fmt,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use federate_api::Resource;
use federate_client::{Query, Verb};
use federate_sandbox::Sandbox;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::{
    cluster::Clusters,
    observer::Observer,
    sandbox,
    workload::{self, DEPLOYMENT},
    writes::WriteCounts,
};

const NAMESPACE: &str = "handover";
const OBJECTS: usize = 200;
const SHUTDOWNS: [(&str, Signal, Duration); 2] =
    [("SIGTERM", Signal::TERM, Duration::from_secs(2)), ("SIGKILL", Signal::KILL, Duration::from_secs(20))];

/// For each ending: how long the edit took, and how many other writes the member got.
pub struct Report(Vec<(Duration, u64)>);

pub async fn run() -> Result<Report> {
    let configure =
        |options: &mut federate_sandbox::Options| (options.members, options.bare_members) = (Some(1), true);
    sandbox::with_sandbox(configure, measure).await
}

fn start_controller(sandbox: &Sandbox) -> Result<Child> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_federate"));
    command
        .args(["run", "--listen=127.0.0.1:0", "--kubeconfig"])
        .arg(sandbox.kubeconfig(federate_sandbox::HUB_DIRECT));
    Ok(command.stderr(Stdio::null()).kill_on_drop(true).spawn()?)
}

async fn measure(sandbox: &Sandbox) -> Result<Report> {
    let clusters = Clusters::of(sandbox).await?;
    let (hub, member, query) = (&clusters.hub, &clusters.members[0], || Query::within(DEPLOYMENT, NAMESPACE));
    sandbox.stop_controller().await?;
    let mut leader = start_controller(sandbox)?;
    let copies = Observer::start(member, query(), |_| true).await?;
    let namespace = Resource::NAMESPACE.key("", NAMESPACE);
    hub.call(&namespace, Verb::Create(&namespace.object(json!({})))).await?;
    for key in (0..OBJECTS).map(|index| workload::key(NAMESPACE, index)) {
        hub.call(&key, Verb::Create(&workload::deployment(&key, workload::REPLICAS))).await?;
    }
    copies.until("every copy", |seen| seen.passing == OBJECTS).await?;

    let edited = Observer::start(member, query(), |copy| copy["metadata"]["generation"] == 2).await?;
    let mut results = Vec::new();
    for (index, (_, signal, _)) in SHUTDOWNS.into_iter().enumerate() {
        let standby = start_controller(sandbox)?;
        // This also gives the standby some seconds to fill its caches.
        let before = WriteCounts::at_rest(&clusters).await?;
        let pid =
            leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("the leader has exited")?;
        let started = Instant::now();
        kill_process(pid, signal)?;
        leader.wait().await?;
        hub.call(&workload::key(NAMESPACE, index), Verb::Patch(&workload::edit())).await?;
        edited.until("the edit", |seen| seen.passing > index).await?;
        let took = started.elapsed();
        results.push((
            took,
            WriteCounts::at_rest(&clusters).await?.since(&before).members.total().saturating_sub(1),
        ));
        leader = standby;
    }
    Ok(Report(results))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{OBJECTS} Deployments on one member, and two controllers\n")?;
        for ((name, _, target), (took, rewrites)) in SHUTDOWNS.iter().zip(&self.0) {
            let verdict = if took <= target && *rewrites == 0 { "met   " } else { "MISSED" };
            let took = took.as_secs_f64();
            writeln!(
                f,
                "{verdict}  {name}: an edit arrives after {took:.2} s (at most {target:?}), with {rewrites} copies rewritten"
            )?;
        }
        Ok(())
    }
}
