//! Benchmarks of a whole federation on real API servers. README.md beside this file gives the method.
//!
//! Each scenario is a module that gets a sandbox of its own and returns a report. The other modules are
//! the helpers that scenarios share.

mod canary;
mod cluster;
mod dns;
mod failover;
mod fleet;
mod gateway;
mod handover;
mod isolation;
mod lightweight;
mod live;
#[path = "../support/lookup.rs"]
mod lookup;
mod moving;
mod observer;
mod propagation;
mod sandbox;
mod scale;
mod sets;
#[path = "../support/tls.rs"]
mod tls;
mod tunnel;
mod usage;
mod workload;
mod writes;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, ValueEnum, builder::RangedU64ValueParser};

/// Measures federate beside the API servers' own limits.
#[derive(Parser)]
#[command(name = "fleet")]
struct Args {
    /// What to measure.
    #[arg(value_enum, default_values_t = Scenario::value_variants().to_vec())]
    scenarios: Vec<Scenario>,
    /// How many objects to create, for propagation, scale, fleet, tunnel and DNS.
    #[arg(long, default_value_t = 1000, value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    objects: usize,
    /// How many members to start [default: 5 for propagation, 1000 for fleet, 500 simulated ones for tunnel].
    #[arg(long)]
    members: Option<usize>,
    /// Measure propagation through this running hub, of any product, in place of a sandbox.
    #[arg(long, value_name = "KUBECONFIG", requires = "member_kubeconfigs", conflicts_with_all = ["members", "scenarios"])]
    hub: Option<PathBuf>,
    /// One of that hub's members. Repeat it for each.
    #[arg(long = "member", value_name = "KUBECONFIG", requires = "hub")]
    member_kubeconfigs: Vec<PathBuf>,
    /// A process of that hub's control plane on this machine, whose CPU and memory count. May be repeated.
    #[arg(long = "pid", value_name = "PID", requires = "hub")]
    pids: Vec<u32>,
    /// `cargo bench` passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// Deployments through the hub, beside the same writes made with no controller.
    Propagation,
    /// How soon a frozen member's replicas are replaced.
    Failover,
    /// How soon DNS follows an endpoint, and what it writes at rest.
    Dns,
    /// How soon a standby takes over from a leader that stops or crashes.
    Handover,
    /// How soon an exported endpoint reaches the rest of its set, and what that writes to the hub.
    Sets,
    /// 5,000 objects from one hub to another, beside creating them directly.
    Move,
    /// Deployments on members that run controllers and pods.
    Live,
    /// Ten times the objects, four times the members, a restart, and edits beside a backlog.
    Scale,
    /// A million copies in simulated members.
    Fleet,
    /// What a slow member, and a member's unrelated objects, cost.
    Isolation,
    /// Requests and a list of 5,000 pods through the gateway, beside the same made directly.
    Gateway,
    /// Propagation through agents beside the direct route, and 500 agents that redial at once.
    Tunnel,
}

#[tokio::main]
async fn main() -> ExitCode {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if let Err(error) = run(Args::parse()).await {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run(args: Args) -> Result<()> {
    if let Some(hub) = &args.hub {
        let clusters = cluster::Clusters::given(hub, &args.member_kubeconfigs).await?;
        println!("\n{}", propagation::run_on(&clusters, args.objects, &args.pids).await?);
        return Ok(());
    }
    for scenario in &args.scenarios {
        match scenario {
            Scenario::Dns => println!("\n{}", dns::run(args.objects).await?),
            Scenario::Failover => println!("\n{}", failover::run().await?),
            Scenario::Gateway => println!("\n{}", gateway::run().await?),
            Scenario::Handover => println!("\n{}", handover::run().await?),
            Scenario::Move => println!("\n{}", moving::run().await?),
            Scenario::Sets => println!("\n{}", sets::run().await?),
            Scenario::Live => println!("\n{}", live::run().await?),
            Scenario::Scale => println!("\n{}", scale::run(args.objects).await?),
            Scenario::Fleet => {
                println!("\n{}", fleet::run(args.objects, args.members.unwrap_or(1000)).await?)
            }
            Scenario::Tunnel => {
                println!("\n{}", tunnel::run(args.objects, args.members.unwrap_or(500)).await?)
            }
            Scenario::Isolation => println!("\n{}", isolation::run().await?),
            Scenario::Propagation => {
                println!("\n{}", propagation::run(args.objects, args.members.unwrap_or(5)).await?)
            }
        }
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build, so the times, CPU and memory are not representative.");
    }
    Ok(())
}

/// How a line about a target begins.
fn verdict(is_met: bool) -> &'static str {
    if is_met { "met   " } else { "MISSED" }
}
