//! The `federate` command.

mod approve;
mod dns;
mod drain;
mod kubeconfig;
mod manifests;
mod membership;
mod plan;
mod run;
mod sandbox;

use std::{io::IsTerminal, process::ExitCode};

use clap::{Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// One Kubernetes API for many clusters.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    hub: kubeconfig::HubArgs,
    /// Log every failed request too.
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a local hub, members and the controller; or restart one member.
    Up(sandbox::UpArgs),
    /// Stop the sandbox, or one of its members. Data stays.
    Down(sandbox::DownArgs),
    /// Run the controller against a hub.
    #[command(args_override_self = true)]
    Run(Box<run::Args>),
    /// Add a cluster to the federation.
    Join(membership::JoinArgs),
    /// Take a member out of the federation. Its workloads stay unless purged.
    Unjoin(membership::UnjoinArgs),
    /// Show what applying manifests or policies would do in each member. Writes nothing.
    Plan(plan::Args),
    /// Release changes that are held because they remove too much; or list them.
    Approve(approve::Args),
    /// Give a member no more replicas.
    Cordon(drain::MemberArgs),
    /// Open a member to replicas again.
    Uncordon(drain::MemberArgs),
    /// Cordon a member and move its replicas away, each once its replacement is ready.
    Drain(drain::Args),
    #[command(hide = true)]
    SimulateNodes(sandbox::SimulateArgs),
}

#[tokio::main]
async fn main() -> ExitCode {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let Cli { hub, verbose, command } = Cli::parse();
    // Only our own logs are kept: kube's quote the bodies that it cannot parse, Secrets among them.
    let ours = Targets::new().with_target("federate", if verbose { Level::DEBUG } else { Level::INFO });
    let format =
        tracing_subscriber::fmt::layer().with_target(false).with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry().with(format.with_writer(std::io::stderr)).with(ours).init();

    let result = match command {
        Command::Up(args) => sandbox::up(args).await,
        Command::Down(args) => sandbox::down(args).await,
        Command::Run(args) => run::run(&hub, *args).await,
        Command::Join(args) => membership::join(&hub, args).await,
        Command::Unjoin(args) => membership::unjoin(&hub, args).await,
        Command::Plan(args) => plan::plan(&hub, args).await,
        Command::Approve(args) => approve::approve(&hub, args).await,
        Command::Cordon(args) => drain::cordon(&hub, args).await,
        Command::Uncordon(args) => drain::uncordon(&hub, args).await,
        Command::Drain(args) => drain::drain(&hub, args).await,
        Command::SimulateNodes(args) => sandbox::simulate(args).await,
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        // An exec plugin that hangs would keep the runtime from shutting down.
        std::process::exit(1);
    }
    ExitCode::SUCCESS
}

/// Prints a line. Unlike `println!`, it survives a closed terminal or pipe.
fn say(line: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stdout(), "{line}");
}
