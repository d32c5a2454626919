//! The `up`, `down` and `simulate-nodes` commands.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::Context;
use federate_admin::inspect::text::shell_word;
use federate_sandbox::{Error, Options, Sandbox};
use futures::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::output::{Page, say};

const DEFAULT_DIR: &str = ".federate";
const EXAMPLE: &str = "examples/hello.yaml";

/// Start a local hub, its members and the controller; or restart one member
#[derive(Debug, clap::Args)]
pub struct UpArgs {
    /// Restart only this member of a running sandbox, such as member-2
    #[arg(conflicts_with_all = ["members", "agents", "bin_dir", "controller_args"])]
    member: Option<String>,
    /// Where the sandbox keeps its data, credentials and logs
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// How many members to run [default: as many as last time, or 3]
    #[arg(long, value_name = "N")]
    members: Option<usize>,
    /// How many of the last members dial in through an agent [default: as last time, or 0]
    #[arg(long, value_name = "N")]
    agents: Option<usize>,
    /// Return once the sandbox is ready, and leave it running
    #[arg(long)]
    detach: bool,
    /// Take etcd, the Kubernetes servers and kubectl from here instead of downloading them
    #[arg(long, value_name = "DIR")]
    bin_dir: Option<PathBuf>,
    /// Extra flags for `federate run` [default: the same as last time]
    #[arg(last = true, value_name = "RUN_FLAGS")]
    controller_args: Vec<String>,
}

/// Stop the sandbox, or one member; its data stays
#[derive(Debug, clap::Args)]
pub struct DownArgs {
    /// Stop only this member, such as member-2
    member: Option<String>,
    /// The sandbox's directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
}

/// Simulate the nodes of one sandbox member
#[derive(Debug, clap::Args)]
pub struct SimulateArgs {
    /// The member's kubeconfig
    #[arg(long)]
    kubeconfig: PathBuf,
    /// The member's number, which decides its zone and addresses
    #[arg(long)]
    member: u8,
    /// The socket that the member's API server uses as its proxy for nodes
    #[arg(long)]
    kubelet_socket: Option<PathBuf>,
}

/// Runs `federate up`.
pub async fn up(args: UpArgs) -> anyhow::Result<()> {
    if let Some(member) = &args.member {
        let sandbox = Sandbox::open(&args.dir)?;
        sandbox.stop_member(member).await?;
        sandbox.start_member(member).await?;
        say(format!("{member} is running."));
        return Ok(());
    }
    let interrupt = interruption().context("cannot listen for Ctrl-C")?.shared();
    let federate = std::env::current_exe().context("cannot find this program's own executable")?;
    let options = Options {
        members: args.members,
        agents: args.agents,
        bin_dir: args.bin_dir,
        controller_args: Some(args.controller_args).filter(|flags| !flags.is_empty()),
        progress: |step| say(step),
        ..Options::new(&args.dir, federate)
    };
    let sandbox = match Sandbox::up(&options, interrupt.clone()).await {
        // In the foreground, Ctrl-C is the usual way to stop the sandbox.
        Err(Error::Interrupted) if !args.detach => {
            say("Stopped before the sandbox was ready.");
            return Ok(());
        }
        result => result?,
    };
    Page::lines(next_steps(&sandbox, &args.dir, args.detach).await.lines()).print();
    if args.detach {
        return Ok(());
    }
    tokio::select! {
        () = interrupt => Sandbox::down(sandbox.dir()).await?,
        stopped = sandbox.stopped() => if let Err(crash) = stopped {
            Sandbox::down(sandbox.dir()).await?;
            return Err(crash.into());
        },
    }
    say_stopped(&args.dir);
    Ok(())
}

/// Runs `federate down`.
pub async fn down(args: DownArgs) -> anyhow::Result<()> {
    if let Some(member) = &args.member {
        Sandbox::open(&args.dir)?.stop_member(member).await?;
        say(format!("{member} is stopped; `federate up{} {member}` brings it back.", dir_flag(&args.dir)));
    } else {
        Sandbox::down(&args.dir).await?;
        say_stopped(&args.dir);
    }
    Ok(())
}

/// Runs `federate simulate-nodes`.
pub async fn simulate(args: SimulateArgs) -> anyhow::Result<()> {
    Ok(federate_sandbox::simulate(&args.kubeconfig, args.member, args.kubelet_socket.as_deref()).await?)
}

/// Completes on Ctrl-C, SIGTERM or a closed terminal. From this call on, none of them ends the process.
fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

fn say_stopped(dir: &Path) {
    say(format!("The sandbox is stopped; `federate up{}` resumes it with its data.", dir_flag(dir)));
}

/// Commands that show a federation at work.
async fn example_commands(sandbox: &Sandbox) -> String {
    if sandbox.members().is_empty() {
        return "federate join NAME --cluster-kubeconfig FILE".into();
    }
    let deploy = if Path::new(EXAMPLE).exists() {
        format!("apply -f {EXAMPLE}")
    } else {
        "create deployment hello --image=nginx --replicas=6\n  kubectl expose deployment hello --port=80 --type=LoadBalancer".to_owned()
    };
    let port = sandbox.dns_address().port();
    let name = sandbox.dns_name("hello", "default").await;
    let dig = name.map(|name| format!("\n  dig @127.0.0.1 -p {port} +short {name}")).unwrap_or_default();
    format!("kubectl {deploy}\n  kubectl rollout status deployment/hello\n  kubectl get pods{dig}")
}

async fn next_steps(sandbox: &Sandbox, dir: &Path, detached: bool) -> String {
    let (kubectl, example_commands) = (sandbox.kubectl(), example_commands(sandbox).await);
    let own_bin = own_dir_unless_on_path();
    let bins = kubectl.parent().into_iter().chain(own_bin.as_deref());
    let down = format!("`federate down{}`", dir_flag(dir));
    let (place, stop) =
        if detached { ("", down) } else { (" in another terminal", format!("Ctrl-C or {down}")) };
    format!(
        "
The sandbox is ready. Try this{place}:

  export KUBECONFIG={hub}
  export PATH={bin}:\"$PATH\"
  kubectl get clusters
  {example_commands}

Its nodes are simulated, so no container really runs. Logs are in {logs}.
Stop it with {stop}.",
        hub = quoted(&sandbox.kubeconfig("hub")),
        bin = Vec::from_iter(bins.map(quoted)).join(":"),
        logs = sandbox.logs().display(),
    )
}

/// The directory of this program, if a shell would not find it there, as after `cargo sandbox`.
fn own_dir_unless_on_path() -> Option<PathBuf> {
    let dir = env::current_exe().ok()?.parent()?.to_owned();
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).all(|listed| listed != dir).then_some(dir)
}

fn dir_flag(dir: &Path) -> String {
    if dir == Path::new(DEFAULT_DIR) { String::new() } else { format!(" --dir {}", quoted(dir)) }
}

/// A path as one word of a shell command, and never as a flag.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shell_word(&if text.starts_with('-') { format!("./{text}") } else { text.into_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_paths_survive_the_shell() {
        for path in ["/plain/.federate", "/my files/it's $HOME"] {
            let script = format!("printf %s {}", quoted(Path::new(path)));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), path);
        }
        assert_eq!(dir_flag(Path::new("-old")), " --dir ./-old");
    }
}
