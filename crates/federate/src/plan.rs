//! `federate plan`.

use std::path::PathBuf;

use anyhow::Result;
use federate_admin::inspect::{Effect, Inspector, Preview};

use crate::{kubeconfig::HubArgs, manifests, say};

#[derive(clap::Args)]
pub struct Args {
    /// A file or directory of manifests or policies, or - for standard input. May be repeated.
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Read directories within directories too.
    #[arg(short = 'R', long)]
    recursive: bool,
    /// For objects that name no namespace [default: the context's].
    #[arg(short, long)]
    namespace: Option<String>,
}

pub async fn plan(hub: &HubArgs, args: Args) -> Result<()> {
    let documents = manifests::read(&args.files, args.recursive)?;
    let inspector = Inspector::open(hub.connect().await?).await?;
    let previews = inspector.preview(&documents, &hub.namespace(args.namespace)).await?;
    previews.iter().for_each(show);

    let count = |is: fn(&Effect) -> bool| {
        previews.iter().flat_map(|preview| &preview.effects).filter(|(_, effect)| is(effect)).count()
    };
    say("");
    say(format!(
        "Copies: {} to create, {} to change, {} to scale, {} to remove. Nothing was written.",
        count(|effect| matches!(effect, Effect::Create { .. })),
        count(|effect| matches!(effect, Effect::Change { .. })),
        count(|effect| matches!(effect, Effect::Scale { .. })),
        count(|effect| matches!(effect, Effect::Remove { .. })),
    ));
    Ok(())
}

fn show(preview: &Preview) {
    match &preview.placement {
        Some(placement) => say(format!("{}: {placement}", preview.object)),
        None => say(&preview.object),
    }
    let width = preview.effects.iter().map(|(member, _)| member.len()).max().unwrap_or(0);
    preview
        .effects
        .iter()
        .for_each(|(member, effect)| say(format!("  {member:width$}  {}", describe(effect))));
    for (members, lines) in &preview.diffs {
        say(format!("  In {}:", members.join(", ")));
        lines.iter().for_each(|line| say(format!("    {line}")));
    }
    preview.notes.iter().for_each(|note| say(format!("  {note}")));
    preview.warnings.iter().for_each(|warning| say(format!("  warning: {warning}")));
}

fn describe(effect: &Effect) -> String {
    let with = |verb: &str, replicas: &Option<u32>| match replicas {
        Some(1) => format!("{verb}, 1 replica"),
        Some(replicas) => format!("{verb}, {replicas} replicas"),
        None => verb.to_owned(),
    };
    match effect {
        Effect::Create { replicas } => with("create", replicas),
        Effect::Change { from: Some(from), to: Some(to) } if from != to => {
            format!("change, and scale {from} -> {to}")
        }
        Effect::Change { to, .. } => with("change", to),
        Effect::Scale { from, to, waits: false } => format!("scale {from} -> {to}"),
        Effect::Scale { from, to, waits: true } => {
            format!("scale {from} -> {to}, as replacements become ready")
        }
        Effect::Remove { waits: false } => "remove".into(),
        Effect::Remove { waits: true } => "remove, once it is online and replacements are ready".into(),
        Effect::Keep { replicas } => with("unchanged", replicas),
        Effect::Skip { why } => format!("skip: {why}"),
    }
}
