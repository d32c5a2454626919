//! `federate run`.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use axum::{Router, extract::State, http::StatusCode, routing::get};
use federate_api::Mode;
use federate_controllers::{Controller, DefaultDeletion, Environment, Settings};
use federate_informer::Timing;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::kubeconfig::HubArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /healthz, /readyz and /metrics.
    #[arg(long, default_value = "127.0.0.1:9470", value_name = "ADDR")]
    listen: SocketAddr,
    /// The name that marks this federation's copies. The first run stores it [default: generated].
    #[arg(long, value_name = "NAME")]
    federation_name: Option<String>,
    /// For objects whose Namespace does not say: divided, duplicated or none.
    #[arg(long, default_value = "divided", value_name = "MODE")]
    default_placement: Mode,
    /// What a DELETE with no options does to the copies.
    #[arg(long, default_value = "orphan", value_name = "MODE")]
    default_deletion: Deletion,
    /// How long a member's probes must fail before it is not Ready.
    #[arg(long, default_value = "15s", value_name = "TIME", value_parser = duration)]
    offline_after: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Deletion {
    /// They stay, and are released.
    Orphan,
    /// They are deleted.
    Cascade,
}

fn duration(text: &str) -> Result<Duration, String> {
    let range = Duration::from_secs(1)..=Duration::from_secs(365 * 24 * 3600);
    let duration = humantime::parse_duration(text).ok().filter(|duration| range.contains(duration));
    duration.ok_or_else(|| "give a time between a second and a year, such as 30s or 5m".into())
}

pub async fn run(hub: &HubArgs, args: Args) -> Result<()> {
    let listener = TcpListener::bind(args.listen).await.map_err(|error| {
        anyhow!("cannot listen on {} ({error}); choose another address with --listen", args.listen)
    })?;
    let settings = Settings {
        default_placement: args.default_placement,
        default_deletion: match args.default_deletion {
            Deletion::Orphan => DefaultDeletion::Orphan,
            Deletion::Cascade => DefaultDeletion::Cascade,
        },
        timing: Timing { offline_after: args.offline_after },
    };
    let environment = Environment::real(hub.connect().await?);
    let controller =
        Arc::new(Controller::install(environment, args.federation_name.as_deref(), settings).await?);
    tracing::info!(federation = controller.federation(), listen = %listener.local_addr()?, "running");

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        never = controller.run() => match never {},
        served = axum::serve(listener, routes(controller.clone())) => served?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

fn routes(controller: Arc<Controller>) -> Router {
    let ready = |State(controller): State<Arc<Controller>>| async move {
        if controller.is_ready() {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not in step with the hub\n")
        }
    };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route(
            "/metrics",
            get(|State(controller): State<Arc<Controller>>| async move { controller.metrics() }),
        )
        .with_state(controller)
}
