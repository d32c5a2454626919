//! Joins a member with the commands that a user would run.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::agents;
use crate::commands::{AGENTS, CONTROLLER, Commands, component};
use crate::credentials::CONTROLLER_MANAGER;
use crate::daemon::{self, Daemon};
use crate::error::{Error, Result};
use crate::probe::{self, START_TIMEOUT};
use crate::start;
use crate::state::{Cluster, HUB_DIRECT};

/// Has the hub dial the member.
pub(crate) async fn join(commands: Commands<'_>, member: &Cluster) -> Result<()> {
    let Commands { layout, state } = commands;
    // Even a bare member needs its token controller for this.
    start::member_controllers(commands, member).await?;
    let mut join = federate(commands, "join", member);
    join.arg("--cluster-kubeconfig").arg(layout.kubeconfig(&member.name()));
    run(member, join, b"").await?;
    let mut unneeded = AGENTS.map(|agent| component(layout, member, agent)).to_vec();
    unneeded.extend(state.bare_members.then(|| component(layout, member, CONTROLLER_MANAGER)));
    start::stop(&unneeded).await
}

/// Applies an invitation in the member, and starts its agents.
pub(crate) async fn invite(commands: Commands<'_>, member: &Cluster) -> Result<()> {
    let Commands { layout, state } = commands;
    let (controller, hub) = (Daemon::new(layout, CONTROLLER), start::admin(layout, &state.hub).await?);
    probe::until(&controller, &[], START_TIMEOUT, || probe::tunnel_published(&hub)).await?;
    let manifest = run(member, federate(commands, "invite", member), b"").await?;
    let mut apply = Command::new(&state.binaries.kubectl);
    apply.args(["apply", "--filename=-", "--kubeconfig"]).arg(layout.kubeconfig(&member.name()));
    apply.arg("--cache-dir").arg(layout.run().join("kubectl"));
    run(member, apply, &manifest).await?;
    agents::start(commands, member, start::admin(layout, member).await?).await
}

fn federate(Commands { layout, state }: Commands<'_>, verb: &str, member: &Cluster) -> Command {
    let mut command = Command::new(&state.federate);
    command.args([verb, &member.name(), "--kubeconfig"]).arg(layout.kubeconfig(HUB_DIRECT));
    command
}

/// Returns the command's standard output.
async fn run(member: &Cluster, mut command: Command, input: &[u8]) -> Result<Vec<u8>> {
    // In its own process group it gets no Ctrl-C, which would be reported as its failure.
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true);
    let failed = |reason: &str| Error::Join { member: member.name(), reason: reason.to_owned() };
    let finish = async {
        let mut child = command.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A command that exits without reading says why itself.
            let _ = stdin.write_all(input).await;
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(START_TIMEOUT, finish).await.map_err(|_| failed("it timed out"))?;
    let output = output.map_err(|error| failed(&error.to_string()))?;
    if !output.status.success() {
        return Err(failed(daemon::error_line(&String::from_utf8_lossy(&output.stderr))));
    }
    Ok(output.stdout)
}
