//! The `federate` command.

// Everything is printed through `output`.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod adoption;
mod agent;
mod approve;
mod cluster_set;
mod dns;
mod drain;
mod hosted;
mod hub_move;
mod input;
mod kubeconfig;
mod listen;
mod manifests;
mod membership;
mod output;
mod pause;
mod plan;
mod prune;
mod rollout;
mod run;
#[cfg(feature = "sandbox")]
mod sandbox;
mod signals;
#[cfg(test)]
#[path = "../../../e2e/compatibility/snapshot.rs"]
mod snapshot;
mod status;
mod ui;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use federate_admin::Progress;
use output::{LogFormat, Page, say};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// With glibc's allocator, allocation took a quarter of the controller's CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One Kubernetes API for many clusters.
#[derive(Parser)]
#[command(version, after_help = examples(&[
    "federate up                                          # a local hub and three members",
    "federate join eu --cluster-kubeconfig eu.kubeconfig",
    "federate status deployment/web -n shop",
]))]
struct Cli {
    #[command(flatten)]
    hub: kubeconfig::HubArgs,
    /// Log every failed request too.
    #[arg(short, long, global = true)]
    verbose: bool,
    /// How logs are written to standard error.
    #[arg(long, global = true, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

fn examples(lines: &[&str]) -> String {
    format!("Examples:\n  {}", lines.join("\n  "))
}

#[derive(Subcommand)]
enum Command {
    /// Start a local hub, members and the controller; or restart one member.
    #[cfg(feature = "sandbox")]
    #[command(after_help = examples(&["federate up --detach --members 5", "federate up --agents 1", "federate up member-2"]))]
    Up(sandbox::UpArgs),
    /// Stop the sandbox, or one of its members. Data stays.
    #[cfg(feature = "sandbox")]
    #[command(after_help = examples(&["federate down", "federate down member-2"]))]
    Down(sandbox::DownArgs),
    /// Run the controller against a hub. Of several, one leads and the others stand by.
    #[command(args_override_self = true, after_help = examples(&[
        "federate run --kubeconfig hub.kubeconfig --default-placement none",
        "federate run --dns-provider aws-route53 --dns-zone-name example.com --log-format json",
    ]))]
    Run(Box<run::Args>),
    /// Add a cluster to the federation.
    #[command(after_help = examples(&[
        "federate join eu --cluster-kubeconfig eu.kubeconfig --label tier=prod",
        "federate join edge --cluster-kubeconfig edge.kubeconfig --namespaces shop,blog",
    ]))]
    Join(membership::JoinArgs),
    /// Print the manifest with which a cluster dials in, so that the hub needs no route to it and no credential.
    #[command(after_help = examples(&[
        "federate invite edge --label tier=edge    # and on to kubectl --context edge apply -f -",
        "federate invite edge --namespaces shop --ttl 24h --https-proxy http://proxy.example:3128",
    ]))]
    Invite(agent::InviteArgs),
    /// Connect a member to its hub. That manifest runs it, and here --kubeconfig names the member.
    #[command(after_help = examples(&["federate agent --federation-name prod --listen :9470"]))]
    Agent(agent::AgentArgs),
    /// Cut a member's agent off, or withdraw an invitation.
    #[command(after_help = examples(&["federate revoke edge"]))]
    Revoke(agent::RevokeArgs),
    /// Take a member out of the federation. Its workloads stay unless purged.
    #[command(after_help = examples(&["federate unjoin eu", "federate unjoin eu --purge"]))]
    Unjoin(membership::UnjoinArgs),
    /// Replace a member's credential or its agent's key, with no gap.
    #[command(after_help = examples(&["federate rotate eu", "federate rotate edge --cluster-kubeconfig edge.kubeconfig"]))]
    Rotate(membership::RotateArgs),
    /// Show members, and each object's state in each. Exits with 3 unless all is well.
    #[command(after_help = examples(&[
        "federate status",
        "federate status deployment/web -n shop    # with its failing pods",
        "federate status --member eu",
        "federate status -n shop -o json",
    ]))]
    Status(status::Args),
    /// Show the fleet in a browser. The page is read-only, and has your own rights.
    #[command(after_help = examples(&["federate ui", "federate ui -n shop --listen 127.0.0.1:8080"]))]
    Ui(ui::Args),
    /// Show orphans and released copies, and delete the orphans.
    #[command(after_help = examples(&["federate prune --dry-run", "federate prune --member eu -n shop --yes", "federate prune -n shop --released"]))]
    Prune(prune::Args),
    /// Show what applying manifests or policies would do in each member. Writes nothing.
    #[command(after_help = examples(&["federate plan -f app.yaml", "helm template shop ./chart | federate plan -n shop -f -"]))]
    Plan(plan::Args),
    /// Approve changes that are held because they remove too much; or list them.
    #[command(after_help = examples(&["federate approve", "federate approve placement/web -n shop"]))]
    Approve(approve::Args),
    /// Follow, approve or abort a release that goes through waves.
    #[command(subcommand, after_help = examples(&[
        "federate rollout status -n shop --watch",
        "federate rollout promote web -n shop",
        "federate rollout abort clusterplacement/careful -n shop",
    ]))]
    Rollout(rollout::Command),
    /// Give a member no more replicas.
    #[command(after_help = examples(&["federate cordon eu"]))]
    Cordon(drain::MemberArgs),
    /// Let a member take replicas again.
    #[command(after_help = examples(&["federate uncordon eu"]))]
    Uncordon(drain::MemberArgs),
    /// Cordon a member and move its replicas away, each once its replacement is ready.
    #[command(after_help = examples(&["federate drain eu --timeout 20m"]))]
    Drain(drain::Args),
    /// Stop all writes, or those to one member, and wait until they have ended.
    #[command(after_help = examples(&["federate pause", "federate pause eu"]))]
    Pause(pause::Args),
    /// End a pause.
    #[command(after_help = examples(&["federate resume", "federate resume eu"]))]
    Resume(pause::Args),
    /// Move the federation to another hub, back it up, or restore it. Members are not disturbed.
    #[command(after_help = examples(&[
        "federate move --to-kubeconfig new.kubeconfig --dry-run",
        "federate move --to-kubeconfig new.kubeconfig --abort",
        "federate move --to-directory backup",
        "federate move --from-directory backup --kubeconfig new.kubeconfig",
    ]))]
    Move(hub_move::Args),
    /// Manage what already runs in members from the hub, without changing it.
    #[command(after_help = examples(&["federate adopt -n shop --dry-run", "federate adopt -n shop --member eu"]))]
    Adopt(adoption::AdoptArgs),
    /// Stop managing a namespace, or everything. Workloads and DNS records stay.
    #[command(after_help = examples(&["federate release -n shop", "federate release --all"]))]
    Release(adoption::ReleaseArgs),
    /// Work with cluster sets.
    #[command(subcommand, name = "clusterset", after_help = examples(&[
        "federate clusterset convert -f antrea.yaml    # or from standard input, and on to kubectl apply -f -",
    ]))]
    ClusterSet(cluster_set::Command),
    /// Print a shell's completion script.
    #[command(after_help = examples(&["source <(federate completions bash)"]))]
    Completions {
        /// Which shell.
        shell: clap_complete::Shell,
    },
    #[cfg(feature = "sandbox")]
    #[command(hide = true)]
    SimulateNodes(sandbox::SimulateArgs),
    #[command(subcommand, hide = true)]
    Hosted(hosted::Command),
}

/// Parses the command line. Under the name `kubectl-federate`, the program is a kubectl plugin and its usage says so.
fn parse() -> Cli {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-federate");
    let command = if is_plugin { Cli::command().bin_name("kubectl federate") } else { Cli::command() };
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

#[tokio::main]
async fn main() -> ExitCode {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let Cli { hub, verbose, log_format, command } = parse();
    output::start(log_format, verbose);
    // Each member takes several sockets, and a move hundreds. The usual soft limits are 256 and 1024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let mut code = ExitCode::SUCCESS;
    let result = match command {
        #[cfg(feature = "sandbox")]
        Command::Up(args) => sandbox::up(args).await,
        #[cfg(feature = "sandbox")]
        Command::Down(args) => sandbox::down(args).await,
        #[cfg(feature = "sandbox")]
        Command::SimulateNodes(args) => sandbox::simulate(args).await,
        Command::Run(args) => run::run(&hub, *args).await,
        Command::Hosted(command) => hosted::run(&hub, command).await,
        Command::Join(args) => membership::join(&hub, args).await,
        Command::Invite(args) => agent::invite(&hub, args).await,
        Command::Agent(args) => agent::agent(&hub, args).await,
        Command::Revoke(args) => agent::revoke(&hub, args).await,
        Command::Unjoin(args) => membership::unjoin(&hub, args).await,
        Command::Rotate(args) => membership::rotate(&hub, args).await,
        Command::Status(args) => status::status(&hub, args).await.map(|exit_code| code = exit_code),
        Command::Ui(args) => ui::ui(&hub, args).await,
        Command::Prune(args) => prune::prune(&hub, args).await,
        Command::Plan(args) => plan::plan(&hub, args).await,
        Command::Approve(args) => approve::approve(&hub, args).await,
        Command::Rollout(command) => rollout::run(&hub, command).await.map(|exit_code| code = exit_code),
        Command::Cordon(args) => drain::cordon(&hub, args).await,
        Command::Uncordon(args) => drain::uncordon(&hub, args).await,
        Command::Drain(args) => drain::drain(&hub, args).await,
        Command::Pause(args) => pause::set(&hub, args, true).await,
        Command::Resume(args) => pause::set(&hub, args, false).await,
        Command::Move(args) => hub_move::run(&hub, args).await,
        Command::Adopt(args) => adoption::adopt(&hub, args).await,
        Command::Release(args) => adoption::release(&hub, args).await,
        Command::ClusterSet(command) => cluster_set::run(command),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "federate", &mut script);
            Page::lines(String::from_utf8_lossy(&script).lines()).print();
            Ok(())
        }
    };
    if let Err(error) = result {
        match log_format {
            LogFormat::Text => output::warn(format!("error: {error:#}")),
            LogFormat::Json => tracing::error!("{error:#}"),
        }
        // An exec plugin that hangs would keep the runtime from shutting down.
        std::process::exit(1);
    }
    code
}

const PROGRESS: Progress<'static> = Progress(&|line| say(line));

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(command: &clap::Command, parent: &str) -> Vec<String> {
        let name = format!("{parent}{} ", command.get_name());
        let flag = |arg: &clap::Arg| {
            let short = arg.get_short().map(|short| format!("-{short}"));
            let long =
                arg.get_long().map_or_else(|| format!("<{}>", arg.get_id()), |long| format!("--{long}"));
            let defaults =
                arg.get_default_values().iter().map(|value| format!("default={}", value.display()));
            let variable = arg.get_env().map(|name| format!("env={}", name.display()));
            let values = arg
                .get_possible_values()
                .into_iter()
                .filter(|_| arg.get_action().takes_values())
                .map(|value| format!("value={}", value.get_name()));
            let form = format!(
                "{:?} {}",
                arg.get_action(),
                if arg.is_required_set() { "required" } else { "optional" }
            );
            let facts = [form].into_iter().chain(short).chain(defaults).chain(variable).chain(values);
            Vec::from_iter(facts.map(|fact| format!("{name}{long} {fact}")))
        };
        let inner = command
            .get_subcommands()
            .filter(|inner| !inner.is_hide_set())
            .flat_map(|inner| describe(inner, &name));
        command.get_arguments().flat_map(flag).chain(inner).chain([name.trim_end().to_owned()]).collect()
    }

    #[test]
    #[cfg(all(feature = "aws", feature = "google", feature = "sandbox"))]
    fn no_flag_changes_unnoticed() {
        snapshot::assert_unchanged("cli.txt", describe(&Cli::command(), ""));
    }

    #[test]
    fn every_command_has_examples_and_each_of_them_parses() {
        let root = Cli::command();
        for command in root.get_subcommands().filter(|command| !command.is_hide_set()).chain([&root]) {
            let help = command
                .get_after_help()
                .unwrap_or_else(|| panic!("{} has none", command.get_name()))
                .to_string();
            for line in help.lines().skip(1) {
                let (_, words) = line.split_once("federate ").unwrap();
                let words = words.split(['#', ')']).next().unwrap().split_whitespace();
                assert!(Cli::try_parse_from(["federate"].into_iter().chain(words)).is_ok(), "{line}");
            }
        }
    }
}
