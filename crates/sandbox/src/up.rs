//! Creates or resumes a whole sandbox.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use futures::future::try_join_all;

use crate::agents;
use crate::binaries::Binaries;
use crate::commands::{self, CONTROLLER, Commands};
use crate::credentials;
use crate::daemon::Daemon;
use crate::error::{Error, Result, cannot};
use crate::join;
use crate::layout::{self, Layout, POLL};
use crate::limits::MAX_MEMBERS;
use crate::ports::Picker;
use crate::probe::{self, START_TIMEOUT};
use crate::sandbox::Sandbox;
use crate::start::{self, Rollback};
use crate::state::{Cluster, State, VERSION};

const DEFAULT_MEMBERS: usize = 3;
/// Long enough to outwait a `down`, and short enough to tell a second `up` promptly.
const LOCK_TIMEOUT: Duration = Duration::from_secs(6);
/// How long a resume waits for a member that was joined earlier.
const RESUME_TIMEOUT: Duration = Duration::from_secs(20);

/// What [`Sandbox::up`] should start.
#[derive(Clone, Debug)]
pub struct Options {
    /// The sandbox's directory: missing, empty, or a sandbox already.
    pub dir: PathBuf,
    /// The `federate` executable, which provides the controller, `join` and the node simulator.
    pub federate: PathBuf,
    /// How many members there should be. The default is what the directory has, or 3.
    pub members: Option<usize>,
    /// How many of the last members dial in through an agent. By default each is reached as before, and a new one directly.
    pub agents: Option<usize>,
    /// A directory with all the Kubernetes binaries, to use instead of downloading them.
    pub bin_dir: Option<PathBuf>,
    /// Extra flags for `federate run`. The default is the flags that it last ran with.
    pub controller_args: Option<Vec<String>>,
    /// Members are API servers alone, with no controllers, scheduler or nodes. Fixed at creation.
    pub bare_members: bool,
    /// API servers keep an audit log of writes. Fixed at creation.
    pub audit: bool,
    /// Called for each step, with a sentence meant for the user.
    pub progress: fn(&str),
}

impl Options {
    /// The defaults: full members, an audit log, and no progress reports.
    pub fn new(dir: impl Into<PathBuf>, federate: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            federate: federate.into(),
            members: None,
            agents: None,
            bin_dir: None,
            controller_args: None,
            bare_members: false,
            audit: true,
            progress: |_| {},
        }
    }

    fn member_count(&self, earlier: Option<&State>) -> Result<usize> {
        let present = earlier.map(|state| state.members.len());
        match (self.members.or(present).unwrap_or(DEFAULT_MEMBERS), present) {
            (wanted, _) if wanted > MAX_MEMBERS => Err(Error::MemberCount(wanted)),
            (wanted, Some(present)) if wanted < present => Err(Error::Shrink(present)),
            (wanted, _) if self.agents > Some(wanted) => Err(Error::AgentCount(wanted)),
            (wanted, _) => Ok(wanted),
        }
    }
}

impl Sandbox {
    /// Creates or resumes a sandbox, and returns once its members are joined and Ready.
    ///
    /// If this fails, or `interrupt` completes, or [`Sandbox::down`] is called meanwhile, it stops what it
    /// started. Dropping the future does not; pass [`std::future::pending`] if nothing should interrupt.
    pub async fn up(options: &Options, interrupt: impl Future<Output = ()>) -> Result<Self> {
        let mut interrupt = pin!(interrupt);
        let layout = Layout::new(&options.dir)?;
        // Everything that can refuse the input comes before the directory is made.
        layout.check_usable()?;
        let earlier = State::load_if_present(&layout)?;
        options.member_count(earlier.as_ref())?;
        let locate =
            Binaries::locate(options.bin_dir.as_deref(), earlier.map(|s| s.binaries), options.progress);
        let binaries = tokio::select! {
            binaries = locate => binaries?,
            () = &mut interrupt => return Err(Error::Interrupted),
        };

        layout::create_dir(layout.root())?;
        let _lock = layout.lock(LOCK_TIMEOUT).await?;
        let _ = std::fs::remove_file(layout.stop_request());
        let mut ports = Picker::default();
        let mut state = prepare(&layout, options, binaries, &mut ports)?;
        let rollback = Rollback::new(&layout);
        let result = tokio::select! {
            result = start_all(&layout, &mut state, options, &mut ports) => result,
            () = interrupt => Err(Error::Interrupted),
            () = stop_requested(&layout) => Err(Error::Interrupted),
        };
        rollback.if_failed(result).await?;
        Self::open(layout.root())
    }
}

/// Brings the directory's files up to date. The state comes first, so whatever follows can be resumed.
fn prepare(layout: &Layout, options: &Options, binaries: Binaries, ports: &mut Picker) -> Result<State> {
    let earlier = State::load_if_present(layout)?;
    let count = options.member_count(earlier.as_ref())?;
    let federate = std::path::absolute(&options.federate).map_err(cannot("resolve", &options.federate))?;
    let mut state = match earlier {
        Some(earlier) => State { binaries, federate, ..earlier },
        None => State {
            version: VERSION,
            binaries,
            federate,
            bare_members: options.bare_members,
            audit: options.audit,
            etcd_port: ports.pick()?,
            etcd_peer_port: ports.pick()?,
            controller_port: ports.pick()?,
            dns_port: ports.pick()?,
            gateway_port: None,
            tunnel_port: None,
            controller_args: Vec::new(),
            hub: Cluster::new(0, ports.pick()?),
            members: Vec::new(),
        },
    };
    ports.exclude(state.ports());
    let gateway_port = state.gateway_port.map_or_else(|| ports.pick(), Ok)?;
    state.gateway_port = Some(gateway_port);
    state.tunnel_port = Some(state.tunnel_port.map_or_else(|| ports.pick(), Ok)?);
    for number in (1..=u8::MAX).take(count).skip(state.members.len()) {
        state.members.push(Cluster::new(number, ports.pick()?));
    }
    state.save(layout)?;

    // The keys must not be committed, whichever repository the directory is in.
    layout::write(&layout.root().join(".gitignore"), "*\n")?;
    credentials::ensure_etcd(layout)?;
    state.clusters().try_for_each(|cluster| credentials::ensure_cluster(layout, cluster))?;
    credentials::ensure_gateway(layout, &state.hub, gateway_port)?;
    credentials::ensure_tunnel(layout)?;
    commands::write_config(layout, &state)?;
    link(&state.binaries.kubectl, &layout.kubectl())?;
    Ok(state)
}

fn link(target: &Path, link: &Path) -> Result<()> {
    if std::fs::read_link(link).is_ok_and(|present| present == target) {
        return Ok(());
    }
    layout::create_dir(link.parent().unwrap_or(link))?;
    let _ = std::fs::remove_file(link);
    std::os::unix::fs::symlink(target, link).map_err(cannot("create", link))
}

async fn stop_requested(layout: &Layout) {
    while !layout.stop_request().exists() {
        tokio::time::sleep(POLL).await;
    }
}

async fn start_all(layout: &Layout, state: &mut State, options: &Options, ports: &mut Picker) -> Result<()> {
    let commands = Commands { layout, state };
    let args = options.controller_args.as_ref().unwrap_or(&state.controller_args).clone();
    let servers = state.clusters().map(|cluster| commands.api_server(cluster));
    servers
        .chain([commands.etcd(), commands.controller(&args)])
        .try_for_each(|launch| launch.check_ports())?;

    let count = state.members.len();
    (options.progress)(&format!("Starting a hub and {count} member{}", if count == 1 { "" } else { "s" }));
    start::etcd(commands).await?;
    try_join_all(state.clusters().map(|cluster| start::cluster(commands, cluster))).await?;

    (options.progress)(format!("Starting the controller {}", args.join(" ")).trim_end());
    ports.release(state.dns_port);
    start::controller(commands, &args, &[]).await?;
    state.controller_args = args;
    state.save(layout)?;

    let hub = start::admin(layout, &state.hub).await?;
    let mut before = state.members.clone();
    for (position, member) in before.iter_mut().enumerate() {
        let has_agent = member.agent_of.is_some();
        let wants_agent = options.agents.map_or(has_agent, |agents| position + agents >= count);
        member.joined &= wants_agent == has_agent;
        if member.joined {
            continue;
        }
        let commands = Commands { layout, state };
        if wants_agent {
            (options.progress)(&format!("Inviting {}", member.name()));
            member.agent_of = agents::federation_name(hub.clone()).await;
            join::invite(commands, member).await?;
        } else {
            (options.progress)(&format!("Joining {}", member.name()));
            member.agent_of = None;
            join::join(commands, member).await?;
        }
        state.members[position] = Cluster { joined: true, ..member.clone() };
        state.save(layout)?;
    }
    try_join_all(before.iter().map(|member| await_ready(layout, &hub, member, options.progress))).await?;
    Ok(())
}

/// A member that was joined before this start may since have been unjoined or broken by the user, who needs
/// a running sandbox to repair it. So only a newly joined one can fail the start.
async fn await_ready(
    layout: &Layout,
    hub: &kube::Client,
    member: &Cluster,
    progress: fn(&str),
) -> Result<()> {
    let (name, new) = (member.name(), !member.joined);
    let timeout = if new { START_TIMEOUT } else { RESUME_TIMEOUT };
    let controller = Daemon::new(layout, CONTROLLER);
    match probe::until(&controller, &[], timeout, || {
        probe::cluster_ready(hub, &name, new.then_some(member.agent_of.is_some()))
    })
    .await
    {
        Err(Error::NotReady { reason, .. }) if !new => {
            progress(&format!("Going on, although {reason}"));
            Ok(())
        }
        result => result,
    }
}
