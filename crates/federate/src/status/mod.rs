//! The `federate status` command: its arguments, its output formats and its exit code.

mod text;

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use federate_admin::{
    CommandError,
    inspect::status::{Filter, Report, StatusReader},
};

use crate::{
    kubeconfig::{HubArgs, Rights},
    output::{Page, warn},
};

/// The exit code for an unhealthy federation. Code 1 is an error, and code 2 a mistake in the arguments.
const UNHEALTHY: u8 = 3;
const WATCH_PERIOD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// One object, in detail.
    #[arg(value_name = "KIND/NAME")]
    object: Option<String>,
    /// Only this namespace [default: all, or for one object the context's].
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only this member, and the copies in it.
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// Print everything, for scripts.
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// List every object, however many there are.
    #[arg(short, long)]
    all: bool,
    /// Print it again whenever it changes.
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

impl Args {
    fn render(&self, report: &Report) -> Result<Page> {
        Ok(match self.output {
            Some(Format::Json) if self.watch => Page::json_line(report)?,
            Some(Format::Json) => Page::json(report)?,
            Some(Format::Yaml) => Page::lines(["---"]).then(Page::yaml(report)?),
            None => {
                let page = Page::lines(text::render(report, self.object.is_some(), self.all));
                if self.watch { page.replacing_the_last() } else { page }
            }
        })
    }
}

pub async fn status(hub: &HubArgs, args: Args) -> Result<ExitCode> {
    let namespace = if args.object.is_some() {
        Some(hub.namespace(args.namespace.clone()))
    } else {
        args.namespace.clone()
    };
    let filter = Filter { namespace, object: args.object.clone(), member: args.member.clone() };
    let reader = StatusReader::open(hub.connect_as(Rights::AnyUser).await?, filter).await?;
    let mut report = reader.read().await?;
    let mut is_output_open = args.render(&report)?.print();
    let mut is_failing = false;
    while args.watch && is_output_open && report.not_found.is_none() {
        tokio::time::sleep(WATCH_PERIOD).await;
        match reader.read().await {
            Ok(next) if next == report && !is_failing => {}
            Ok(next) => {
                (report, is_failing) = (next, false);
                is_output_open = args.render(&report)?.print();
            }
            Err(CommandError::Hub(error)) if error.is_outage() => {
                if !std::mem::replace(&mut is_failing, true) {
                    warn(format!("The hub does not answer ({error}); still watching."));
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    if let Some(why) = report.not_found {
        bail!(why);
    }
    Ok(if report.healthy { ExitCode::SUCCESS } else { UNHEALTHY.into() })
}
