//! `federate join`, `unjoin` and `rotate`.

use std::{io::IsTerminal, path::PathBuf};

use anyhow::{Result, bail};
use federate_admin::{
    inspect::{Inspector, JoinEffect, JoinPreview},
    membership,
    membership::{Direct, Join, Purge, Terms, Unjoin},
};
use federate_api::check_name;

use crate::{
    kubeconfig::{HubArgs, connect_member, read_certificate},
    output::confirm,
    say,
};

#[derive(clap::Args)]
pub struct JoinArgs {
    /// The member's name in the federation.
    name: String,
    /// An administrator's kubeconfig for the member. It is used once and never stored.
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: PathBuf,
    /// The member's context [default: the current one].
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,
    /// The API server's own address, if the kubeconfig names a proxy that takes no ServiceAccount token.
    #[arg(long, value_name = "URL", value_parser = https_url)]
    cluster_server: Option<String>,
    /// The authorities of --cluster-server's certificate [default: those that the member gives its pods].
    #[arg(long, value_name = "FILE", requires = "cluster_server")]
    cluster_certificate_authority: Option<PathBuf>,
    #[command(flatten)]
    terms: TermsArgs,
    /// Make the checks, and show what the member would be sent. Writes nothing.
    #[arg(long)]
    dry_run: bool,
}

/// The flags that `join` and `invite` share.
#[derive(clap::Args)]
pub struct TermsArgs {
    /// A label for the member's Cluster. May be repeated.
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Take the cluster from another hub of the same federation name.
    #[arg(long)]
    take_over: bool,
    /// Grant and use only these namespaces. `join` creates missing ones.
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Add the member to this cluster set, which is created if it is missing.
    #[arg(long, value_name = "NAME")]
    cluster_set: Option<String>,
    /// Write nothing to the member until `federate resume NAME`.
    #[arg(long)]
    paused: bool,
}

impl From<TermsArgs> for Terms {
    fn from(TermsArgs { labels, take_over, namespaces, cluster_set, paused }: TermsArgs) -> Self {
        Self { labels: labels.into_iter().collect(), take_over, namespaces, cluster_set, paused }
    }
}

#[derive(clap::Args)]
pub struct RotateArgs {
    /// The member's name.
    name: String,
    /// An administrator's kubeconfig for the member, required if the member was joined with --namespaces, or if its
    /// certificate is no longer trusted.
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The member's context [default: the current one].
    #[arg(long, value_name = "NAME", requires = "cluster_kubeconfig")]
    cluster_context: Option<String>,
}

#[derive(clap::Args)]
pub struct UnjoinArgs {
    /// The member's name.
    name: String,
    /// Delete the federation's copies there. It lists them first, and on a terminal it asks.
    #[arg(long)]
    purge: bool,
    /// Purge without asking.
    #[arg(short, long, requires = "purge")]
    yes: bool,
    /// Only show what the purge would delete.
    #[arg(long, requires = "purge", conflicts_with = "yes")]
    dry_run: bool,
    /// Go ahead although the member has pending deletions or cannot be reached, and list what stays.
    #[arg(long)]
    force: bool,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

pub fn https_url(text: &str) -> Result<String, &'static str> {
    let url = text.parse::<hyper::Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    url.map(|_| text.into()).ok_or("write it as https://HOST or https://HOST:PORT")
}

pub async fn join(hub: &HubArgs, args: JoinArgs) -> Result<()> {
    let name = &args.name;
    check_name(name)?;
    let hub = hub.connect().await?;
    let (member, endpoint, context) =
        connect_member(&args.cluster_kubeconfig, args.cluster_context.as_deref()).await?;
    let path = std::path::absolute(&args.cluster_kubeconfig)?;
    let authorities = args.cluster_certificate_authority.as_deref().map(read_certificate).transpose()?;
    let join = Join {
        direct: args
            .cluster_server
            .as_deref()
            .map(|server| Direct { server, authorities: authorities.as_deref() }),
        name,
        source: (&path.to_string_lossy(), &context),
        member: &member,
        endpoint: &endpoint,
        terms: args.terms.into(),
        dry_run: args.dry_run,
    };
    let cluster = membership::join(&hub, &join).await?;
    if !cluster.spec.former_names.is_empty() {
        let former = cluster.spec.former_names.join(", ");
        say(format!(
            "This cluster was joined as {former} before. It keeps its shares of Manual workloads, and policies that name it so apply to it."
        ));
    }
    if args.dry_run {
        show(name, &Inspector::open(hub).await?.preview_join(cluster, &member).await?);
    } else if join.terms.paused {
        say(format!("{name} joined, and gets nothing until `federate resume {name}`"));
    } else {
        say(format!("{name} joined"));
    }
    Ok(())
}

fn show(name: &str, previews: &[JoinPreview]) {
    for JoinPreview { key, effect } in previews {
        let effect = match effect {
            JoinEffect::Created => "create",
            JoinEffect::Managed => "manage its copy again",
            JoinEffect::Conflict if key.is_namespace() => "use its own",
            JoinEffect::Conflict => "conflict: its own is left alone",
        };
        say(format!("{key}: {effect}"));
    }
    say(format!("{name} can be joined, and would be sent {} objects. Nothing was changed.", previews.len()));
}

fn show_purge(name: &str, Purge { deleted, stays, .. }: &Purge) {
    if !deleted.is_empty() {
        say(format!("The purge deletes these in {name}:"));
        deleted.iter().for_each(|key| say(format!("  {key}")));
    }
    if !stays.is_empty() {
        say("It leaves:");
        stays.iter().for_each(|line| say(format!("  {line}")));
    }
}

pub async fn unjoin(
    hub: &HubArgs,
    UnjoinArgs { name, purge, yes, dry_run, force }: UnjoinArgs,
) -> Result<()> {
    check_name(&name)?;
    let hub = hub.connect().await?;
    let unjoin = Unjoin { name: &name, purge, confirmed: None, force };
    let mut confirmed = None;
    if purge {
        let preview = membership::preview_purge(&hub, &unjoin).await?;
        let count = preview.deleted.len();
        show_purge(&name, &preview);
        if dry_run {
            say(format!("Would delete {count}. Nothing was changed."));
            return Ok(());
        }
        if !yes && std::io::stdin().is_terminal() {
            if count > 0 && !confirm(format!("Delete these {count} from {name}, with their data?")).await? {
                bail!("nothing was changed; to purge {name}, answer yes or pass --yes");
            }
            confirmed = Some(preview);
        }
    }
    let report = membership::unjoin(&hub, &Unjoin { confirmed: confirmed.as_ref(), ..unjoin }).await?;
    match (report.purged, report.kept) {
        (0, 0) => say(format!("{name} unjoined")),
        (0, kept) => say(format!("{name} unjoined; copies left running there: {kept}")),
        (purged, _) => say(format!("{name} unjoined; copies deleted: {purged}")),
    }
    if !report.stays.is_empty() {
        say(format!("Left in {name}:"));
        report.stays.iter().for_each(|line| say(format!("  {line}")));
    }
    Ok(())
}

pub async fn rotate(hub: &HubArgs, args: RotateArgs) -> Result<()> {
    check_name(&args.name)?;
    let hub = hub.connect().await?;
    let administrator = match &args.cluster_kubeconfig {
        Some(path) => Some(connect_member(path, args.cluster_context.as_deref()).await?),
        None => None,
    };
    let administrator = administrator.map(|(client, endpoint, _)| (client, endpoint));
    membership::rotate(&hub, &args.name, administrator.as_ref()).await?;
    say(format!("{} has a new credential, and the old one is revoked", args.name));
    Ok(())
}
