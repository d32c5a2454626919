//! `federate run`.

mod gateway;
mod testing;
mod tunnel;

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use federate_api::{DefaultPlacement, check_name, keys::SYSTEM_NAMESPACE};
use federate_controllers::{Controller, Profiles};
use federate_core::{DefaultDeletion, Settings};
use federate_state::{Agents, Environment, StartError};
use federate_tunnel::Tunnel;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    kubeconfig::{HubArgs, Rights, retry_while_down},
    listen,
    signals::stop_signal,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /healthz, /readyz and /metrics. :PORT means every address.
    #[arg(long, default_value = "127.0.0.1:9470", value_name = "ADDR", value_parser = listen::address)]
    listen: SocketAddr,
    /// How long to keep running after SIGTERM, while no longer ready, so that a Service can drop this pod first.
    #[arg(long, value_name = "TIME", value_parser = duration)]
    shutdown_delay: Option<Duration>,
    /// The name that marks this federation's copies. The first run stores it [default: generated].
    #[arg(long, value_name = "NAME")]
    federation_name: Option<String>,
    /// For objects whose Namespace does not say: auto, divided, duplicated or none.
    #[arg(long, default_value = "auto", value_name = "MODE")]
    default_placement: DefaultPlacement,
    /// What a DELETE with no options does to the copies. It is stored on the hub [default: as stored, or cascade in a
    /// new federation].
    #[arg(long, value_name = "MODE")]
    default_deletion: Option<Deletion>,
    /// How long a member's probes must fail before it is not Ready.
    #[arg(long, default_value = "15s", value_name = "TIME", value_parser = duration)]
    offline_after: Duration,
    /// From a member's first failed probe until its replicas are replaced elsewhere, if it is not Ready.
    #[arg(long, default_value = "30s", value_name = "TIME", value_parser = duration)]
    failover_after: Duration,
    /// The same for a member whose agents do not answer, if it is longer.
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = duration)]
    tunnel_failover_after: Duration,
    /// How long a member must be back before `rebalance` returns its share.
    #[arg(long, default_value = "60s", value_name = "TIME", value_parser = duration)]
    failback_after: Duration,
    /// How long a pod may be unschedulable before its replica moves.
    #[arg(long, default_value = "60s", value_name = "TIME", value_parser = duration)]
    unschedulable_after: Duration,
    /// The most copies that one policy or label edit may remove without `federate approve`.
    #[arg(long, default_value_t = 20, value_name = "N")]
    max_removals: usize,
    /// The most requests for copies that are under way to one member.
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    member_concurrency: u16,
    /// The hub's namespace that gets a ClusterProfile for each member.
    #[arg(long, default_value = SYSTEM_NAMESPACE, value_name = "NAME", value_parser = |name: &str| check_name(name).map(|()| name.to_owned()))]
    cluster_profile_namespace: String,
    #[command(flatten)]
    dns: crate::dns::Args,
    #[command(flatten)]
    gateway: gateway::Args,
    #[command(flatten)]
    tunnel: tunnel::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Deletion {
    /// They stay, and are released.
    Orphan,
    /// They are deleted.
    Cascade,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let range = Duration::from_secs(1)..=Duration::from_secs(365 * 24 * 3600);
    let duration = humantime::parse_duration(text).ok().filter(|duration| range.contains(duration));
    duration.ok_or_else(|| "give a time between a second and a year, such as 30s or 5m".into())
}

pub async fn run(hub: &HubArgs, args: Args) -> Result<()> {
    let zone = args.dns.check()?;
    let listener = listen::bind(args.listen, "--listen").await?;
    let gateway = args.gateway.start(hub).await?;
    let settings = Settings {
        default_placement: args.default_placement,
        default_deletion: args.default_deletion.map(|choice| match choice {
            Deletion::Orphan => DefaultDeletion::Orphan,
            Deletion::Cascade => DefaultDeletion::Cascade,
        }),
        offline_after: args.offline_after,
        failover_after: args.failover_after,
        tunnel_failover_after: args.tunnel_failover_after,
        failback_after: args.failback_after,
        unschedulable_after: args.unschedulable_after,
        max_removals: args.max_removals,
        member_concurrency: args.member_concurrency.into(),
        timers: testing::timers()?,
        ..Settings::default()
    };
    let address = listener.local_addr()?;
    let instance = instance(address);
    let current = watch::Sender::new(None);
    let (tunnel, mut tunnel_listener) = args.tunnel.open(&instance).await?.unzip();
    let agents = tunnel.clone().map(|tunnel| Arc::new(move |name: &str| tunnel.client(name)) as Agents);
    let profiles =
        Profiles { namespace: args.cluster_profile_namespace.clone(), gateway_url: args.gateway.url() };
    let mut serving = None;
    let control = async {
        let hub = hub.await_server("the hub", Rights::Administrator).await?;
        let dns = match zone {
            Some(zone) => Some(args.dns.open(zone, &hub).await?),
            None => None,
        };
        let install = || {
            let (environment, name) =
                (Environment::with_agents(hub.clone(), agents.clone()), args.federation_name.as_deref());
            Controller::install(environment, dns.clone(), name, instance.clone(), settings)
        };
        loop {
            let controller = retry_while_down("the hub", &install, StartError::failed_request).await?;
            let controller = Arc::new(controller.with_profiles(profiles.clone()));
            // After the first install, so that a cluster that cannot be a hub is not written to.
            if let Some((tunnel, listener)) = tunnel.clone().zip(tunnel_listener.take()) {
                let client = hub.clone();
                let task = tokio::spawn(async move { tunnel::serve(&tunnel, listener, &client).await });
                serving = Some((AbortOnDropHandle::new(task), hub.clone()));
            }
            tracing::info!(federation = controller.federation(), listen = %address, "running");
            current.send_replace(Some(controller.clone()));
            let show_members = async {
                if let Some(gateway) = &gateway {
                    gateway.show(controller.federation(), controller.loaded_view().await);
                }
            };
            tokio::select! {
                (never, ()) = async { tokio::join!(controller.run(), show_members) } => match never {},
                () = controller.superseded() => tracing::info!("starting afresh, since a move has changed the hub"),
            }
        }
    };

    let (signal, is_stopping) = (stop_signal()?, Arc::new(AtomicBool::new(false)));
    let stop = async {
        signal.await;
        is_stopping.store(true, Ordering::Relaxed);
        tokio::time::sleep(args.shutdown_delay.unwrap_or_default()).await;
    };
    tokio::select! {
        failure = control => return failure,
        never = listen::serve(listener, routes(current.subscribe(), tunnel.clone(), is_stopping.clone())) => match never {},
        () = stop => {}
    }
    let last = current.borrow().clone();
    if let Some(last) = last {
        last.resign().await;
    }
    if let Some(gateway) = gateway {
        gateway.close().await;
    }
    if let Some((tunnel, (task, hub))) = tunnel.zip(serving) {
        drop(task);
        // If this fails, another controller deletes the Lease.
        let _ = tunnel.withdraw(&hub.with_deadline(Duration::from_secs(1))).await;
    }
    Ok(())
}

/// Names this process in the election. A restart has the same name, and so need not wait for its own Lease to
/// expire: holding the same port, in the same network namespace of the same boot, proves that the last process has ended.
fn instance(listen: SocketAddr) -> String {
    let read = |path: &str| std::fs::read_to_string(path).map(|text| text.trim().to_owned()).ok();
    let network = std::fs::read_link("/proc/self/ns/net").ok();
    let place = read("/proc/sys/kernel/random/boot_id").zip(network).map(|(boot, network)| {
        format!("{boot:.8}-{}", network.to_string_lossy().replace(|c: char| !c.is_ascii_digit(), ""))
    });
    let host = read("/proc/sys/kernel/hostname").unwrap_or_else(|| "federate".into());
    format!("{host}_{listen}_{}", place.unwrap_or_else(|| format!("{:016x}", rand::random::<u64>())))
}

/// The controller, once the hub has answered.
type Current = watch::Receiver<Option<Arc<Controller>>>;

fn routes(controller: Current, tunnel: Option<Arc<Tunnel>>, is_stopping: Arc<AtomicBool>) -> Router {
    let verdict = move |is_ready, lack| match (is_stopping.load(Ordering::Relaxed), is_ready) {
        (false, true) => (StatusCode::OK, "ok\n"),
        (false, false) => (StatusCode::SERVICE_UNAVAILABLE, lack),
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
    };
    let dns_verdict = verdict.clone();
    let ready = move |State(controller): State<Current>| async move {
        verdict(
            controller.borrow().as_deref().is_some_and(Controller::is_ready),
            "not in step with the hub\n",
        )
    };
    // The DNS server outlives a controller, and keeps its records while the next one starts.
    let had_records = Arc::new(AtomicBool::new(false));
    let can_answer = move |State(controller): State<Current>| async move {
        let has_records = controller.borrow().as_deref().is_some_and(Controller::has_dns_records);
        dns_verdict(
            had_records.fetch_or(has_records, Ordering::Relaxed) || has_records,
            "no DNS records yet\n",
        )
    };
    let metrics = |State(controller): State<Current>| async move {
        let own =
            controller.borrow().as_deref().map_or_else(Controller::metrics_before_start, Controller::metrics);
        own + &tunnel.map(|tunnel| tunnel.metrics()).unwrap_or_default()
    };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/readyz/dns", get(can_answer))
        .route("/metrics", get(metrics))
        .merge(testing::routes())
        .with_state(controller)
}
