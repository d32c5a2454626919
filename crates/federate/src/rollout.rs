//! `federate rollout`.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use federate_admin::rollout::{PolicyRelease, Selection};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};

use crate::{
    kubeconfig::{HubArgs, Rights},
    output::Page,
    say,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A watch that begins right after an apply would otherwise report the release before it.
const LEAST_WATCH: Duration = Duration::from_secs(4);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each release's waves, and what it waits for. Exits with 3 if one has failed.
    Status {
        #[command(flatten)]
        target: Target,
        /// Show the releases of every namespace.
        #[arg(short = 'A', long, conflicts_with = "namespace")]
        all_namespaces: bool,
        /// Show each change, until every release is complete, halted or rolled back.
        #[arg(short, long)]
        watch: bool,
    },
    /// Approve the next wave that needs it.
    Promote(Decision),
    /// Return a release's members to the stable release. The hub's objects stay as they are.
    Abort(Decision),
}

#[derive(clap::Args)]
pub struct Target {
    /// NAME, placement/NAME or clusterplacement/NAME [default: every policy with a rollout].
    #[arg(value_name = "PLACEMENT")]
    policy: Option<String>,
    /// The namespace of the released objects [default: the context's].
    #[arg(short, long)]
    namespace: Option<String>,
}

#[derive(clap::Args)]
pub struct Decision {
    #[command(flatten)]
    target: Target,
    /// Fail unless this is the release that is under way.
    #[arg(long, value_name = "ID")]
    release: Option<String>,
}

pub async fn run(hub: &HubArgs, command: Command) -> Result<ExitCode> {
    let select = |target: Target| Selection {
        namespace: Some(hub.namespace(target.namespace)),
        policy: target.policy,
    };
    let client = hub.connect_as(Rights::AnyUser).await?;
    match command {
        Command::Promote(Decision { target, release }) => {
            let (release, wave) = select(target).promote(&client, release.as_deref()).await?;
            say(format!("The wave {wave} of the release {} is approved.", release.status.id));
        }
        Command::Abort(Decision { target, release }) => {
            let release = select(target).abort(&client, release.as_deref()).await?;
            say(format!(
                "The release {} is aborted; `federate rollout status --watch` follows its rollback.",
                release.status.id
            ));
        }
        Command::Status { target, all_namespaces, watch } => {
            let mut selection = select(target);
            selection.namespace.take_if(|_| all_namespaces);
            let (started, mut shown) = (Instant::now(), None);
            loop {
                let releases = selection.read(&client).await?;
                let statuses = Some(Vec::from_iter(releases.iter().map(|release| release.status.clone())));
                let is_open = statuses == shown || page(&releases, shown.is_some()).print();
                if !watch
                    || !is_open
                    || (started.elapsed() >= LEAST_WATCH && releases.iter().all(PolicyRelease::has_ended))
                {
                    return Ok(ExitCode::from(if releases.iter().any(PolicyRelease::has_failed) {
                        3
                    } else {
                        0
                    }));
                }
                shown = statuses;
                sleep(POLL_INTERVAL).await;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn page(releases: &[PolicyRelease], follows_another: bool) -> Page {
    let mut lines = Vec::from_iter(follows_another.then(String::new));
    lines.extend(releases.is_empty().then(|| "Nothing has been released.".into()));
    for PolicyRelease { policy, status, .. } in releases {
        let place = if policy.namespace.is_empty() && !status.namespace.is_empty() {
            format!(" in {}", status.namespace)
        } else {
            String::new()
        };
        let id = if status.id.is_empty() { String::new() } else { format!(", release {}", status.id) };
        lines.push(format!("{policy}{place}{id}: {:?}", status.phase));
        lines.extend((!status.objects.is_empty()).then(|| format!("  Changes: {}", status.objects)));
        let width = status.waves.iter().map(|wave| wave.name.len()).max().unwrap_or(0);
        lines.extend(
            status
                .waves
                .iter()
                .map(|wave| format!("  {:width$}  {:16}  {}", wave.name, wave.state, wave.members)),
        );
        lines.extend((!status.message.is_empty()).then(|| format!("  {}", status.message)));
        lines.extend(status.soak_ends.as_ref().map(|ends| {
            format!(
                "  Soak left: {:#}",
                SignedDuration::from_secs(ends.0.duration_since(Timestamp::now()).as_secs().max(0))
            )
        }));
    }
    Page::lines(lines)
}
