//! Brings the same Deployments to the members by three routes, one after another on the same servers.
//!
//! Each route has a namespace of its own, which is emptied before the next begins. The controller runs only
//! for the last, so it never sees the others' objects, and they never pay for its watches.

mod phase;
mod report;
mod route;
mod verify;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use federate_sandbox::{Options, Sandbox};

use self::{
    phase::{Load, Phase},
    report::Report,
    route::Route,
};
use crate::{canary::median, cluster::Clusters, sandbox, usage, workload, writes::WriteCounts};

pub async fn run(objects: usize, members: usize) -> Result<Report> {
    let configure = |options: &mut Options| {
        options.members = Some(members);
        options.bare_members = true;
    };
    sandbox::with_sandbox(configure, async |sandbox| measure(sandbox, objects).await).await
}

async fn measure(sandbox: &Sandbox, objects: usize) -> Result<Report> {
    let clusters = &Clusters::of(sandbox).await?;
    // Its admission policies stay on the hub.
    sandbox.stop_controller().await?;

    let phase = Phase::prepare(clusters, Route::Floor, objects).await?;
    let floor = counted(clusters, &phase).await?;
    let floor_edits = phase.edit().await?;
    phase.clear().await?;
    drop(phase);

    let phase = Phase::prepare(clusters, Route::Bare, objects).await?;
    let bare = counted(clusters, &phase).await?;
    phase.clear().await?;
    drop(phase);

    sandbox.start_controller(&[]).await?;
    let controller = sandbox.controller_pid().context("the controller has exited")?;
    let phase = Phase::prepare(clusters, Route::Federate, objects).await?;
    let cpu_before = usage::cpu_time(controller)?;
    let federate = counted(clusters, &phase).await?;
    let cpu = usage::cpu_time(controller)? - cpu_before;
    let federate_edits = phase.edit().await?;
    let peak_memory = usage::peak_memory(controller)?;

    let members = clusters.members.len();
    let (bare, usage) = (Some(bare), Some((cpu, peak_memory)));
    Ok(Report { objects, members, floor, bare, federate, floor_edits, federate_edits, usage })
}

/// The floor and the hub's route, on clusters that somebody else runs. It removes what it has created.
pub async fn run_on(clusters: &Clusters, objects: usize, pids: &[u32]) -> Result<Report> {
    let cpu_time = || pids.iter().map(|pid| usage::cpu_time(*pid)).sum::<Result<Duration>>();
    let measure = async |route| {
        let phase = Phase::prepare(clusters, route, objects).await?;
        let before = cpu_time()?;
        let load = counted(clusters, &phase).await?;
        let (cpu, edits) = (cpu_time()? - before, phase.edit().await?);
        let peak_memory = pids.iter().map(|pid| usage::peak_memory(*pid)).sum::<Result<u64>>()?;
        phase.clear().await?;
        route.delete_namespace(clusters).await?;
        anyhow::Ok((load, edits, (!pids.is_empty()).then_some((cpu, peak_memory))))
    };
    let (floor, floor_edits, _) = measure(Route::Floor).await?;
    let (federate, federate_edits, usage) = measure(Route::Peer).await?;
    let members = clusters.members.len();
    Ok(Report { objects, members, floor, bare: None, federate, floor_edits, federate_edits, usage })
}

/// The hub's route alone: the time until every copy exists, and that of the median edit.
pub async fn through_hub(clusters: &Clusters, objects: usize) -> Result<(Duration, Duration)> {
    let phase = Phase::prepare(clusters, Route::Federate, objects).await?;
    let (load, _) = counted(clusters, &phase).await?;
    Ok((load.copies, median(&mut phase.edit().await?)))
}

/// Times a load between two moments of rest, and counts the writes between them.
async fn counted(clusters: &Clusters, phase: &Phase<'_>) -> Result<(Load, WriteCounts)> {
    let before = WriteCounts::at_rest(clusters).await?;
    let load = phase.load().await?;
    let writes = WriteCounts::at_rest(clusters).await?.since(&before);
    // Counters that miss requests would meet any target.
    let copies = (phase.objects * clusters.members.len()) as u64;
    let on_hub = if load.statuses.is_some() { 2 * phase.objects as u64 } else { 0 };
    ensure!(
        writes.members.total() >= copies && writes.hub.total() >= on_hub,
        "the API servers counted fewer writes than the watches saw"
    );
    phase.verify(0).await?;
    Ok((load, writes))
}
