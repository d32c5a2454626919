//! Benchmarks of a whole federation on real API servers. docs/performance.md gives the method.
//!
//! Each scenario is a module that gets a sandbox of its own and returns a report. The other modules are
//! the instruments that scenarios share.

mod cluster;
mod dns;
mod failover;
mod handover;
#[path = "../support/lookup.rs"]
mod lookup;
mod moving;
mod observer;
mod propagation;
mod rig;
mod sets;
mod usage;
mod workload;
mod writes;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum, builder::RangedU64ValueParser};

/// Measures federate beside the API servers' own limits.
#[derive(Parser)]
#[command(name = "fleet")]
struct Args {
    /// What to measure.
    #[arg(value_enum, default_values_t = Scenario::value_variants().to_vec())]
    scenarios: Vec<Scenario>,
    /// How many objects to create, for propagation and DNS.
    #[arg(long, default_value_t = 1000, value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    objects: usize,
    /// How many members to start, for propagation.
    #[arg(long, default_value_t = 5)]
    members: usize,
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
    for scenario in &args.scenarios {
        match scenario {
            Scenario::Dns => println!("\n{}", dns::run(args.objects).await?),
            Scenario::Failover => println!("\n{}", failover::run().await?),
            Scenario::Handover => println!("\n{}", handover::run().await?),
            Scenario::Move => println!("\n{}", moving::run().await?),
            Scenario::Sets => println!("\n{}", sets::run().await?),
            Scenario::Propagation => println!("\n{}", propagation::run(args.objects, args.members).await?),
        }
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build, so the times, CPU and memory are not representative.");
    }
    Ok(())
}
