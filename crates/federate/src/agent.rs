//! `federate invite`, `agent` and `revoke`.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{Router, http::StatusCode, routing::get};
use federate_admin::membership::{self, Invite, Revoked};
use federate_api::{agent::secret_name, check_name, keys::SYSTEM_NAMESPACE};
use federate_core::kinds::{Kind, Secret};
use federate_tunnel::Agent;

use crate::{
    kubeconfig::{HubArgs, Rights},
    listen,
    membership::TermsArgs,
    output::{Page, say, warn},
    run::duration,
    signals::stop_signal,
};

#[derive(clap::Args)]
pub struct InviteArgs {
    /// The member's name in the federation.
    name: String,
    /// How long the token can be used.
    #[arg(long, default_value = "1h", value_name = "TIME", value_parser = duration)]
    ttl: Duration,
    /// The agent's image [default: the controller's --agent-image].
    #[arg(long, value_name = "IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// The proxy through which the agent dials the hub.
    #[arg(long, value_name = "URL", value_parser = proxy_url)]
    https_proxy: Option<String>,
    #[command(flatten)]
    terms: TermsArgs,
}

#[derive(clap::Args)]
pub struct AgentArgs {
    /// The federation whose Secret in federate-system has the invitation.
    #[arg(long, value_name = "NAME")]
    federation_name: String,
    /// Where to serve /healthz and /readyz. :PORT means every address [default: nowhere].
    #[arg(long, value_name = "ADDR", value_parser = listen::address)]
    listen: Option<SocketAddr>,
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// The member's name.
    name: String,
}

fn proxy_url(text: &str) -> Result<String, &'static str> {
    federate_client::kubeconfig::parse_proxy(text)
        .map(|_| text.into())
        .ok_or("write it as an http, https or socks5 URL")
}

pub async fn invite(hub: &HubArgs, args: InviteArgs) -> Result<()> {
    let name = &args.name;
    check_name(name)?;
    let (image, https_proxy) = (args.image.as_deref(), args.https_proxy.as_deref());
    let invite = Invite { name, terms: args.terms.into(), ttl: args.ttl, image, https_proxy };
    let invited = membership::invite(&hub.connect().await?, invite).await?;
    let mut page = Page::lines([
        format!(
            "# Apply this in {name}. Its Secret has a token that can be used once, until {:.0}.",
            invited.expires
        ),
        format!("# `federate revoke {name}` withdraws it, and `federate unjoin {name}` removes the member."),
        format!(
            "# Avoid `kubectl delete -f`, which deletes all of {SYSTEM_NAMESPACE}, other federations' accounts too."
        ),
    ]);
    for object in &invited.objects {
        page = page.then(Page::lines(["---"])).then(Page::yaml(object)?);
    }
    page.print();
    if !invited.namespaces.is_empty() {
        warn(format!(
            "These namespaces must exist in {name} before you apply it: {}",
            invited.namespaces.join(", ")
        ));
    }
    Ok(())
}

/// The kubeconfig, or else the pod's own account, leads to the member.
pub async fn agent(member: &HubArgs, args: AgentArgs) -> Result<()> {
    check_name(&args.federation_name)?;
    let listener = match args.listen {
        Some(address) => Some(listen::bind(address, "--listen").await?),
        None => None,
    };
    let member = member.await_server("the member", Rights::AnyUser).await?;
    let secret = Secret.resource().key(SYSTEM_NAMESPACE, &secret_name(&args.federation_name));
    let agent = Arc::new(Agent::new(&member, secret));
    if let Some(listener) = listener {
        let agent = agent.clone();
        let ready = move || {
            std::future::ready(match agent.is_connected() {
                true => (StatusCode::OK, "ok\n"),
                false => (StatusCode::SERVICE_UNAVAILABLE, "no hub admits this agent; its log says why\n"),
            })
        };
        let routes = Router::new().route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(ready));
        tokio::spawn(listen::serve(listener, routes));
    }
    agent.run(stop_signal()?).await;
    Ok(())
}

pub async fn revoke(hub: &HubArgs, RevokeArgs { name }: RevokeArgs) -> Result<()> {
    check_name(&name)?;
    let Revoked { invitation, keys } = membership::revoke(&hub.connect().await?, &name).await?;
    if invitation {
        say(format!("The invitation of {name} is withdrawn"));
    }
    if keys {
        say(format!(
            "{name}'s agent is cut off, and its pods run on; `federate invite {name}` brings it back"
        ));
    }
    Ok(())
}
