//! The `--tunnel-…` flags.

use std::{
    convert::Infallible,
    fs::File,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Result, anyhow, bail};
use federate_admin::membership;
use federate_client::Client;
use federate_tunnel::{Enrol, Options, PrivateKey, Tunnel};
use tokio::net::TcpListener;

use crate::{input, listen, membership::https_url};

#[derive(clap::Args)]
#[group(id = "tunnel")]
#[command(next_help_heading = "Tunnel")]
pub struct Args {
    /// Where to accept members' agents. :PORT means every address [default: no tunnel].
    #[arg(long, value_name = "ADDR", value_parser = listen::address, requires = "tunnel_key_file")]
    tunnel_listen: Option<SocketAddr>,
    /// The private key that agents know this hub by, in PEM. Any further keys in the file are ones that it replaces.
    #[arg(long, value_name = "FILE", requires = "tunnel_listen")]
    tunnel_key_file: Option<PathBuf>,
    /// What agents dial, such as a load balancer [default: the address in --tunnel-listen].
    #[arg(long, value_name = "URL", value_parser = https_url, requires = "tunnel_listen")]
    tunnel_url: Option<String>,
    /// Where the other controllers reach this one [default: the address in --tunnel-listen].
    #[arg(long, value_name = "IP", requires = "tunnel_listen")]
    tunnel_peer_ip: Option<IpAddr>,
    /// The image that `federate invite` names.
    #[arg(long, value_name = "IMAGE", default_value = concat!("federate:", env!("CARGO_PKG_VERSION")), hide_default_value = true)]
    agent_image: String,
}

impl Args {
    /// Checks the flags, and binds the tunnel if they ask for one.
    pub async fn open(&self, instance: &str) -> Result<Option<(Arc<Tunnel>, TcpListener)>> {
        let Some((address, path)) = self.tunnel_listen.zip(self.tunnel_key_file.as_ref()) else {
            return Ok(None);
        };
        if address.ip().is_unspecified() && (self.tunnel_url.is_none() || self.tunnel_peer_ip.is_none()) {
            bail!("--tunnel-listen names no one address; pass --tunnel-url and --tunnel-peer-ip too");
        }
        let name = format!("the tunnel's key {}", path.display());
        let bytes = input::read_all(
            &name,
            File::open(path).map_err(|error| anyhow!("cannot read {name}: {error}"))?,
        )?;
        let text = input::decode(&bytes).unwrap_or_default();
        let mut keys = PrivateKey::parse_all(&text).map_err(|error| anyhow!("cannot use {name}: {error}"))?;
        let listener = listen::bind(address, "--tunnel-listen").await?;
        let address = listener.local_addr()?;
        let tunnel = Tunnel::new(Options {
            instance: instance.into(),
            url: self.tunnel_url.clone().unwrap_or_else(|| format!("https://{address}")),
            key: keys.remove(0),
            former_keys: keys,
            peer: (self.tunnel_peer_ip.unwrap_or(address.ip()), address.port()).into(),
            agent_image: self.agent_image.clone(),
        })?;
        Ok(Some((Arc::new(tunnel), listener)))
    }
}

/// Accepts agents until dropped, and joins those that show an invitation.
pub async fn serve(tunnel: &Arc<Tunnel>, listener: TcpListener, hub: &Client) -> Infallible {
    let retrying = hub.with_own_throttle().retrying();
    let enrol: Enrol = Box::new(move |candidate| {
        let hub = retrying.clone();
        Box::pin(async move { membership::enrol(&hub, &candidate).await.map_err(|error| error.to_string()) })
    });
    tunnel.serve(listener, hub.with_own_throttle(), enrol).await
}
