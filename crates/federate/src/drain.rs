//! `federate cordon`, `uncordon` and `drain`.

use std::time::Duration;

use anyhow::{Result, bail};
use federate_admin::inspect::{Inspector, Maintenance, Obstacle, Remaining, set_maintenance};
use federate_api::Drain;
use tokio::time::{Instant, sleep};

use crate::{kubeconfig::HubArgs, run::duration, say};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Keeps the last line short. Further workloads are only counted.
const MAX_NAMED_WORKLOADS: usize = 5;

#[derive(clap::Args)]
pub struct MemberArgs {
    /// The member's name.
    name: String,
}

#[derive(clap::Args)]
pub struct Args {
    /// The member's name.
    name: String,
    /// Also move workloads whose failover is Manual, move replicas while failover is frozen, and stop waiting for a DNS
    /// provider that is down.
    #[arg(long)]
    force: bool,
    /// How long to watch. The drain itself goes on until `uncordon` or `cordon`.
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = duration)]
    timeout: Duration,
}

pub async fn cordon(hub: &HubArgs, MemberArgs { name }: MemberArgs) -> Result<()> {
    set_maintenance(&hub.connect().await?, &name, Maintenance::Cordoned).await?;
    say(format!("{name} cordoned"));
    Ok(())
}

pub async fn uncordon(hub: &HubArgs, MemberArgs { name }: MemberArgs) -> Result<()> {
    set_maintenance(&hub.connect().await?, &name, Maintenance::Open).await?;
    say(format!("{name} uncordoned"));
    Ok(())
}

pub async fn drain(hub: &HubArgs, Args { name, force, timeout }: Args) -> Result<()> {
    let (hub, drain) = (hub.connect().await?, if force { Drain::Force } else { Drain::Safe });
    let deadline = Instant::now() + timeout;
    let inspector = Inspector::open(hub.clone()).await?;
    set_maintenance(&hub, &name, Maintenance::Draining(drain)).await?;
    say(format!("{name} cordoned"));

    let mut shown = Vec::new();
    loop {
        sleep(POLL_INTERVAL).await;
        let remaining = inspector.remaining(&name, drain).await.into_iter();
        let (duplicated, divided): (Vec<_>, Vec<_>) =
            remaining.partition(|left| left.obstacle == Obstacle::Duplicated);
        if divided.is_empty() {
            say(format!("{name} drained"));
            if !duplicated.is_empty() {
                say(format!("Still running there: {}", summarise(&duplicated)));
            }
            return Ok(());
        }
        if divided != shown {
            let replicas: u64 = divided.iter().map(|left| u64::from(left.replicas)).sum();
            say(format!("{replicas} to go"));
            divided
                .iter()
                .filter(|left| !shown.contains(*left))
                .for_each(|left| say(format!("  {}", describe(left))));
        }
        if divided.iter().all(|left| matches!(left.obstacle, Obstacle::Manual | Obstacle::Frozen)) {
            bail!(
                "{name} still runs {}; pass --force if it is safe to run them elsewhere",
                summarise(&divided)
            );
        }
        if Instant::now() >= deadline {
            bail!(
                "{name} still runs {}; the drain goes on, and `federate uncordon {name}` ends it",
                summarise(&divided)
            );
        }
        shown = divided;
    }
}

fn describe(left: &Remaining) -> String {
    format!("{} ({}, {})", left.workload, left.replicas, left.obstacle)
}

fn summarise(remaining: &[Remaining]) -> String {
    let more = remaining
        .len()
        .checked_sub(MAX_NAMED_WORKLOADS)
        .filter(|more| *more > 0)
        .map(|more| format!("{more} more"));
    remaining.iter().take(MAX_NAMED_WORKLOADS).map(describe).chain(more).collect::<Vec<_>>().join(", ")
}
