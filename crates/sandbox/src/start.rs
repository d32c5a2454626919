//! Starts and stops daemons in the order that they depend on each other. The caller holds the lock.

use futures::future::join_all;
use kube::Client;

use crate::agents;
use crate::commands::{AGENTS, API_SERVER, CONTROLLER, Commands, ETCD, component};
use crate::credentials::{COMPONENTS, component_kubeconfig};
use crate::daemon::Daemon;
use crate::error::Result;
use crate::layout::Layout;
use crate::probe::{self, START_TIMEOUT};
use crate::simulator;
use crate::state::Cluster;

/// Starts etcd and waits for its port: an API server that finds it closed backs off for a second or more.
pub(crate) async fn etcd(commands: Commands<'_>) -> Result<()> {
    let port = commands.state.etcd_port;
    probe::until(&commands.etcd().start()?, &[], START_TIMEOUT, || probe::listening(port)).await
}

/// Starts whatever of a cluster is not running, and waits until it is usable.
pub(crate) async fn cluster(commands: Commands<'_>, cluster: &Cluster) -> Result<()> {
    let client = admin(commands.layout, cluster).await?;
    let server = commands.api_server(cluster).start()?;
    let etcd = Daemon::new(commands.layout, ETCD);
    probe::until(&server, &[etcd], START_TIMEOUT, || probe::found(&client, "", "readyz")).await?;
    if cluster.is_hub() {
        return commands.controller_manager(cluster).start().map(drop);
    }
    agents::start(commands, cluster, client.clone()).await?;
    if commands.state.bare_members {
        return Ok(());
    }
    let simulator = commands.simulator(cluster).start()?;
    let scheduler = commands.scheduler(cluster).start()?;
    member_controllers(commands, cluster).await?;
    let node = simulator::node_name(cluster.number, simulator::NODES);
    probe::until(&simulator, &[server, scheduler], START_TIMEOUT, || {
        probe::found(&client, "/api/v1/nodes", &node)
    })
    .await
}

/// Starts a member's controller manager, and waits until pods can be created in `default`.
pub(crate) async fn member_controllers(commands: Commands<'_>, member: &Cluster) -> Result<()> {
    let client = admin(commands.layout, member).await?;
    let manager = commands.controller_manager(member).start()?;
    let server = component(commands.layout, member, API_SERVER);
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    probe::until(&manager, &[server], START_TIMEOUT, || probe::found(&client, accounts, "default")).await
}

/// Starts the controller, in place of one that runs with other flags, and waits until it is ready.
pub(crate) async fn controller(
    commands: Commands<'_>,
    args: &[String],
    env: &[(String, String)],
) -> Result<()> {
    let launch = commands.controller(args);
    if args != commands.state.controller_args {
        launch.daemon.stop().await?;
    }
    let port = commands.state.controller_port;
    probe::until(&launch.start_with_env(env)?, &[], START_TIMEOUT, || probe::controller_ready(port)).await
}

pub(crate) async fn admin(layout: &Layout, cluster: &Cluster) -> Result<Client> {
    probe::client(&component_kubeconfig(layout, cluster, "admin")).await
}

/// Every daemon that a cluster can have.
pub(crate) fn daemons_of(layout: &Layout, cluster: &Cluster) -> Vec<Daemon> {
    COMPONENTS
        .into_iter()
        .chain(AGENTS)
        .chain([API_SERVER])
        .map(|name| component(layout, cluster, name))
        .collect()
}

/// Stops all of `daemons`, even if one fails.
///
/// The controller goes first, or it would record the members' end as an outage. etcd goes last, or the API
/// servers would hang on it.
pub(crate) async fn stop(daemons: &[Daemon]) -> Result<()> {
    let stop_order = |daemon: &Daemon| match daemon.name.as_str() {
        CONTROLLER => 0,
        ETCD => 2,
        _ => 1,
    };
    let mut results = Vec::new();
    for position in 0..=2 {
        results
            .extend(join_all(daemons.iter().filter(|d| stop_order(d) == position).map(Daemon::stop)).await);
    }
    results.into_iter().collect()
}

/// Stops what a failed start has started, and leaves what was running before it.
pub(crate) struct Rollback<'a> {
    layout: &'a Layout,
    running_before: Vec<Daemon>,
}

impl<'a> Rollback<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        let mut running_before = Daemon::recorded(layout);
        running_before.retain(|daemon| daemon.pid().is_some());
        Self { layout, running_before }
    }

    pub async fn if_failed(self, result: Result<()>) -> Result<()> {
        if result.is_err() {
            let mut started = Daemon::recorded(self.layout);
            started.retain(|daemon| !self.running_before.contains(daemon));
            if let Err(error) = stop(&started).await {
                tracing::warn!(%error, "a failed start left a process behind");
            }
        }
        result
    }
}
