//! `federate ui`. `server` answers requests from the overview that `latest` keeps, with the pages `fleet` and `application`.
//! The pages are whole HTML, and `live.js` only fetches them again.

mod application;
mod fleet;
mod latest;
mod layout;
mod matrix;
mod server;
mod view;

use std::net::SocketAddr;

use anyhow::Result;
use federate_admin::{CommandError, overview::OverviewReader};

use self::latest::Latest;
use crate::{
    kubeconfig::{HubArgs, Rights},
    listen,
    output::{say, warn},
    signals::stop_signal,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen, on loopback. Port 0 takes a free one.
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDR", value_parser = loopback)]
    listen: SocketAddr,
    /// Only this namespace [default: all, or the context's if you may not read them all].
    #[arg(short, long)]
    namespace: Option<String>,
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback()).ok_or(
        "the page has no TLS, so write a loopback address such as 127.0.0.1:8080; `ssh -L` reaches it from elsewhere",
    )
}

pub async fn ui(hub_args: &HubArgs, Args { listen, mut namespace }: Args) -> Result<()> {
    let listener = listen::bind(listen, "--listen").await?;
    let hub = hub_args.connect_as(Rights::AnyUser).await?;
    let mut reader = OverviewReader::new(hub.clone(), namespace.clone());
    let first = match reader.read().await {
        Err(CommandError::Refused(_)) if namespace.is_none() => {
            namespace = Some(hub_args.namespace(None));
            reader = OverviewReader::new(hub.clone(), namespace.clone());
            reader.read().await?
        }
        first => first?,
    };
    let (latest, stop) = (Latest::new(first), stop_signal()?);
    let token = format!("{:032x}", rand::random::<u128>());
    say(format!("http://{}/{token}/", listener.local_addr()?));
    warn("Open that in a browser. Whoever has it sees what you may see, until Ctrl-C.");
    let routes = server::routes(server::Site {
        token,
        namespace,
        program: hub_args.command_line(),
        hub,
        latest: latest.clone(),
    });
    tokio::select! {
        never = listen::serve(listener, routes) => match never {},
        never = latest.keep_fresh(reader) => match never {},
        () = stop => Ok(()),
    }
}
