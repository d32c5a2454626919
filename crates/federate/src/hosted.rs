//! `federate hosted`: the commands that the Helm chart runs. They change with the chart, so `--help` does not list them.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use axum::{Router, extract::State, http::StatusCode, routing::get};
use federate_admin::hosted::{
    Operator, Release,
    etcd::{self, Etcd},
};

use crate::{
    kubeconfig::{HubArgs, Rights},
    listen,
    signals::stop_signal,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep a release's keys and certificates, and maintain its etcd. The kubeconfig is the host cluster's.
    Operator {
        /// The release, in JSON.
        #[arg(long, value_parser = |text: &str| serde_json::from_str::<Release>(text))]
        release: Release,
        /// Where to serve /healthz, /readyz and /metrics.
        #[arg(long, value_parser = listen::address)]
        listen: SocketAddr,
    },
    /// Wait until a member of etcd can start on its volume.
    PrepareEtcd {
        #[command(flatten)]
        cluster: EtcdArgs,
        /// This member's host name.
        #[arg(long)]
        member: String,
        /// As etcd's --data-dir.
        #[arg(long)]
        data_dir: PathBuf,
        /// As etcd's --initial-cluster-state.
        #[arg(long, value_parser = ["new", "existing"])]
        state: String,
    },
    /// Wait until etcd has a quorum.
    AwaitEtcd(EtcdArgs),
}

#[derive(clap::Args)]
pub struct EtcdArgs {
    /// The host names of all members.
    #[arg(long, required = true, value_delimiter = ',')]
    hosts: Vec<String>,
    /// A directory with ca.crt, tls.crt and tls.key.
    #[arg(long)]
    tls: PathBuf,
}

impl EtcdArgs {
    fn members(&self) -> Result<Vec<Etcd>> {
        let read = |name| {
            let path = self.tls.join(name);
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Etcd::at_each(&self.hosts, &[read("ca.crt")?, read("tls.crt")?, read("tls.key")?])?)
    }
}

pub async fn run(host: &HubArgs, command: Command) -> Result<()> {
    let (stop, is_init_container) = (stop_signal()?, !matches!(command, Command::Operator { .. }));
    let work = async {
        match command {
            Command::Operator { release, listen } => operate(host, release, listen).await,
            Command::PrepareEtcd { cluster, member, data_dir, state } => {
                Ok(etcd::prepare_member(&member, &data_dir, &state, cluster.members()?).await?)
            }
            Command::AwaitEtcd(cluster) => {
                etcd::await_quorum(&cluster.members()?).await;
                Ok(())
            }
        }
    };
    tokio::select! {
        result = work => result,
        // An init container that succeeded would let the next container start.
        () = stop => if is_init_container { anyhow::bail!("stopped while it was waiting") } else { Ok(()) },
    }
}

async fn operate(host: &HubArgs, release: Release, address: SocketAddr) -> Result<()> {
    let listener = listen::bind(address, "--listen").await?;
    let host = host.await_server("the host cluster", Rights::AnyUser).await?;
    let operator = Arc::new(Operator::new(host.retrying(), release));
    let ready = |State(operator): State<Arc<Operator>>| async move {
        if operator.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
    };
    let routes = Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(|State(operator): State<Arc<Operator>>| async move { operator.metrics() }))
        .with_state(operator.clone());
    match tokio::join!(operator.run(), listen::serve(listener, routes)).0 {}
}
