//! A handle on an existing sandbox: where its files are, and how to stop, start and break its parts.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::agents;
use crate::commands::{AGENTS, API_SERVER, CONTROLLER, Commands, ETCD, component};
use crate::credentials::{CONTROLLER_MANAGER, tunnel_key};
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::layout::{self, Layout, POLL};
use crate::probe::START_TIMEOUT;
use crate::start::{self, Rollback};
use crate::state::{Cluster, State};

/// How soon a foreground `up` notices a `down`.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// A sandbox's directory. Dropping the handle leaves the sandbox running.
///
/// Clusters are named `hub`, `member-1`, `member-2` and so on. Starts return once the part is usable, and
/// stops once its processes are gone; both are idempotent, and hold a lock across processes.
#[derive(Clone, Debug)]
pub struct Sandbox {
    layout: Layout,
    /// As of opening. Whatever can change is read again under the lock.
    state: State,
    controller_env: Vec<(String, String)>,
}

impl Sandbox {
    /// Opens the sandbox in `dir`, running or not.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let layout = Layout::new(dir.as_ref())?;
        Ok(Self { state: State::load(&layout)?, layout, controller_env: Vec::new() })
    }

    /// Sets the extra environment of the controllers that this handle starts from now on. It is not stored.
    pub fn set_controller_env(&mut self, env: &[(&str, &str)]) {
        self.controller_env = env.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    }

    /// The directory, as an absolute path.
    pub fn dir(&self) -> &Path {
        self.layout.root()
    }

    /// The names of the members, as of when the sandbox was opened.
    pub fn members(&self) -> Vec<String> {
        self.state.members.iter().map(Cluster::name).collect()
    }

    /// Where a member's API server sends what is meant for a kubelet. For tests.
    #[doc(hidden)]
    pub fn kubelet_socket(&self, member: &str) -> PathBuf {
        self.layout.run().join(crate::commands::kubelet_socket(member))
    }

    /// An administrator's kubeconfig for a cluster. That of `hub` leads to the gateway, and that of
    /// [`HUB_DIRECT`](crate::HUB_DIRECT) to the API server behind it.
    pub fn kubeconfig(&self, cluster: &str) -> PathBuf {
        self.layout.kubeconfig(cluster)
    }

    /// The kubectl that matches the clusters.
    pub fn kubectl(&self) -> PathBuf {
        self.layout.kubectl()
    }

    /// The directory of logs: `controller.log`, `etcd.log`, `member-1-apiserver.log` and so on.
    pub fn logs(&self) -> PathBuf {
        self.layout.logs()
    }

    /// A cluster's current audit log, one JSON event a line. Its predecessor has a time after `-audit`.
    pub fn audit_log(&self, cluster: &str) -> PathBuf {
        self.layout.audit_log(cluster)
    }

    /// Where the controller serves `/healthz`, `/readyz` and `/metrics`.
    pub fn controller_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.state.controller_port).into()
    }

    /// Where the embedded DNS server listens, unless the controller's flags choose otherwise.
    pub fn dns_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.state.dns_port).into()
    }

    /// The global DNS name of a Service, if the embedded server answers for it.
    pub async fn dns_name(&self, service: &str, namespace: &str) -> Option<String> {
        let suffix = crate::commands::embedded_dns_suffix(&self.state.controller_args)?;
        let hub = start::admin(&self.layout, &self.state.hub).await.ok()?;
        Some(format!("{service}.{namespace}.{}.svc.{suffix}", agents::federation_name(hub).await?))
    }

    /// The process ids of a member's agents that run.
    pub fn agent_pids(&self, member: &str) -> Result<Vec<u32>> {
        let member = self.state.member(member)?;
        Ok(AGENTS.iter().filter_map(|agent| component(&self.layout, member, agent).pid()).collect())
    }

    /// Where the controller accepts agents, and the file with its key.
    pub fn tunnel(&self) -> Option<(SocketAddr, PathBuf)> {
        Some(((Ipv4Addr::LOCALHOST, self.state.tunnel_port?).into(), tunnel_key(&self.layout)))
    }

    /// The controller's process id, while it runs.
    pub fn controller_pid(&self) -> Option<u32> {
        self.controller().pid()
    }

    /// Stops every process, interrupting a start that is under way. The data stays.
    ///
    /// It takes a directory, since it must work even if the state file is damaged.
    pub async fn down(dir: impl AsRef<Path>) -> Result<()> {
        let layout = Layout::new(dir.as_ref())?;
        if !layout.state().exists() && !layout.pki(ETCD).exists() {
            return Err(Error::NoSandbox(layout.root().to_owned()));
        }
        let deadline = Instant::now() + START_TIMEOUT;
        let _lock = loop {
            match layout.lock(POLL).await {
                Err(Error::Busy(_)) if Instant::now() < deadline => {
                    layout::write(&layout.stop_request(), "")?
                }
                lock => break lock?,
            }
        };
        let _ = std::fs::remove_file(layout.stop_request());
        start::stop(&Daemon::recorded(&layout)).await
    }

    /// Waits until the sandbox is taken down. Fails if its etcd dies instead.
    pub async fn stopped(&self) -> Result<()> {
        let etcd = Daemon::new(&self.layout, ETCD);
        let first = etcd.pid();
        while first.is_some() && etcd.pid() == first {
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
        // A stop removes the pid file before it gives up the lock; a crash leaves it.
        let _lock = if self.dir().exists() { Some(self.layout.lock(START_TIMEOUT).await?) } else { None };
        if Daemon::recorded(&self.layout).contains(&etcd) { etcd.check_alive() } else { Ok(()) }
    }

    /// Starts the hub's API server and controller manager.
    pub async fn start_hub(&self) -> Result<()> {
        let (_lock, state) = self.lock_running().await?;
        let rollback = Rollback::new(&self.layout);
        rollback.if_failed(start::cluster(self.commands(&state), &state.hub).await).await
    }

    /// Stops the hub, and leaves the controller and the members running.
    pub async fn stop_hub(&self) -> Result<()> {
        self.stop(&start::daemons_of(&self.layout, &self.state.hub)).await
    }

    /// Kills etcd under every cluster, lets `meanwhile` work on its data directory, and starts it again. For tests.
    #[doc(hidden)]
    pub async fn crash_etcd(&self, meanwhile: impl FnOnce(&Path)) -> Result<()> {
        let (_lock, state) = self.lock_running().await?;
        Daemon::new(&self.layout, ETCD).kill().await?;
        meanwhile(&self.layout.etcd_data());
        start::etcd(self.commands(&state)).await
    }

    /// Starts a member, and does not wait for the hub to see it Ready.
    pub async fn start_member(&self, name: &str) -> Result<()> {
        // A wrong name is the more useful message, if the sandbox is also down.
        self.state.member(name)?;
        let (_lock, state) = self.lock_running().await?;
        let rollback = Rollback::new(&self.layout);
        rollback.if_failed(start::cluster(self.commands(&state), state.member(name)?).await).await
    }

    /// Stops a member, so that connections to it are refused.
    pub async fn stop_member(&self, name: &str) -> Result<()> {
        self.stop(&start::daemons_of(&self.layout, self.state.member(name)?)).await
    }

    /// Stops a member and forgets its data. Its next start is an empty cluster at the same address, which
    /// accepts the same kubeconfig.
    pub async fn wipe_member(&self, name: &str) -> Result<()> {
        let _lock = self.layout.lock(START_TIMEOUT).await?;
        let mut state = State::load(&self.layout)?;
        let position = state.position(name)?;
        start::stop(&start::daemons_of(&self.layout, &state.members[position])).await?;
        state.members[position].wipes += 1;
        state.save(&self.layout)
    }

    /// Wipes a member, and has its next start run the oldest supported Kubernetes. For tests.
    #[doc(hidden)]
    pub async fn rebuild_as_oldest(&self, name: &str) -> Result<()> {
        let servers = crate::binaries::oldest_servers().await?;
        self.wipe_member(name).await?;
        let _lock = self.layout.lock(START_TIMEOUT).await?;
        let mut state = State::load(&self.layout)?;
        let position = state.position(name)?;
        state.members[position].servers = Some(servers);
        state.save(&self.layout)
    }

    /// Suspends a member's API server, so that connections to it open and then hang.
    pub fn freeze_member(&self, name: &str) -> Result<()> {
        component(&self.layout, self.state.member(name)?, API_SERVER).signal(Signal::STOP)
    }

    /// Resumes a frozen member's API server.
    pub fn thaw_member(&self, name: &str) -> Result<()> {
        component(&self.layout, self.state.member(name)?, API_SERVER).signal(Signal::CONT)
    }

    /// Starts a member's controller manager, which a bare member needs to issue a token or to finish
    /// deleting a namespace.
    pub async fn start_member_controllers(&self, name: &str) -> Result<()> {
        let (_lock, state) = self.lock_running().await?;
        let rollback = Rollback::new(&self.layout);
        rollback.if_failed(start::member_controllers(self.commands(&state), state.member(name)?).await).await
    }

    /// Stops a member's controller manager, so that its workloads make no progress.
    pub async fn stop_member_controllers(&self, name: &str) -> Result<()> {
        self.stop(&[component(&self.layout, self.state.member(name)?, CONTROLLER_MANAGER)]).await
    }

    /// Starts the controller with exactly these extra flags, replacing one that runs with others.
    pub async fn start_controller(&self, args: &[&str]) -> Result<()> {
        let args: Vec<String> = args.iter().map(|&arg| arg.to_owned()).collect();
        let (_lock, state) = self.lock_running().await?;
        let rollback = Rollback::new(&self.layout);
        rollback
            .if_failed(start::controller(self.commands(&state), &args, &self.controller_env).await)
            .await?;
        State { controller_args: args, ..state }.save(&self.layout)
    }

    /// Stops the controller with SIGTERM.
    pub async fn stop_controller(&self) -> Result<()> {
        self.stop(&[self.controller()]).await
    }

    /// Ends the controller with SIGKILL, as a crash would.
    pub async fn kill_controller(&self) -> Result<()> {
        let _lock = self.layout.lock(START_TIMEOUT).await?;
        self.controller().kill().await
    }

    fn controller(&self) -> Daemon {
        Daemon::new(&self.layout, CONTROLLER)
    }

    fn commands<'a>(&'a self, state: &'a State) -> Commands<'a> {
        Commands { layout: &self.layout, state }
    }

    async fn lock_running(&self) -> Result<(File, State)> {
        let lock = self.layout.lock(START_TIMEOUT).await?;
        if Daemon::new(&self.layout, ETCD).pid().is_none() {
            return Err(Error::NotRunning(self.dir().to_owned()));
        }
        Ok((lock, State::load(&self.layout)?))
    }

    async fn stop(&self, daemons: &[Daemon]) -> Result<()> {
        let _lock = self.layout.lock(START_TIMEOUT).await?;
        start::stop(daemons).await
    }
}
