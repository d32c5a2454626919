//! Sandboxes for tests, started by the real `federate up` and removed however the tests end.

use std::{
    collections::HashMap,
    fs::Permissions,
    io::PipeWriter,
    net::{Ipv4Addr, SocketAddr},
    ops::Deref,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use federate_sandbox::{HUB_DIRECT, Sandbox};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::TcpSocket,
    sync::{Semaphore, SemaphorePermit},
};

pub use super::audit::AuditedWrite;
use super::{
    audit::AuditLog,
    external::{self, External},
};

const FEDERATE: &str = env!("CARGO_BIN_EXE_federate");
/// The name of the hub as it is reached through its gateway.
pub const GATEWAY: &str = "gateway";
/// Has the controller serve the reports that [`super::progress`] reads.
const REPORT_PROGRESS: (&str, &str) = ("FEDERATE_TEST_PROGRESS", "1");
/// Shortens timers of the controller that have no flag.
pub const TIMERS: &str = "FEDERATE_TEST_TIMERS";

/// Limits the tests that hold a sandbox with members, however many threads run tests. Each such sandbox takes up to
/// 2 GB, and on a busy machine a tenth of a core even while it is idle.
static IN_USE: Semaphore = Semaphore::const_new(4);
/// A start uses a whole core, and many at once would make other tests' members miss their probes.
static STARTING: Semaphore = Semaphore::const_new(2);

fn acquire(semaphore: &'static Semaphore) -> SemaphorePermit<'static> {
    futures::executor::block_on(semaphore.acquire()).unwrap()
}

/// Waits until there is room for a sandbox. A hub alone needs none, so a test can take a spare hub without deadlock.
pub(super) fn reserve(members: usize) -> Option<SemaphorePermit<'static>> {
    (members > 0).then(|| acquire(&IN_USE))
}

/// The federation of 3 members that tests share, a namespace each: the one that the environment names, or
/// else [`local`]. If it is not fit for them, every caller panics.
pub fn shared() -> &'static TestSandbox {
    static EXTERNAL: OnceLock<Option<Result<TestSandbox, String>>> = OnceLock::new();
    match EXTERNAL.get_or_init(TestSandbox::external) {
        None => local(),
        Some(Ok(federation)) => federation,
        Some(Err(failure)) => panic!("the external federation is refused (see docs/testing.md): {failure}"),
    }
}

/// The shared sandbox, for tests of the sandbox itself. It is never an external federation.
pub fn local() -> &'static TestSandbox {
    static SHARED: OnceLock<Result<TestSandbox, String>> = OnceLock::new();
    // Tests hold pods back in a member, and on a busy machine those would otherwise move before the test goes on.
    match SHARED.get_or_init(|| TestSandbox::try_start(prepare(), (3, 0), &["--unschedulable-after", "10m"]))
    {
        Ok(sandbox) => sandbox,
        Err(failure) => panic!("the shared sandbox did not start: {failure}"),
    }
}

/// A loopback address that refuses connections, and that nobody else can take while the socket lives.
pub fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// A running sandbox in a temporary directory. Dropping it stops and removes it.
///
/// The [`shared`] one may be an external federation instead. That has only the methods here, and panics at
/// those of [`Sandbox`].
pub struct TestSandbox {
    backing: Backing,
    /// How many of the members the present test uses.
    members: usize,
    audit_logs: Mutex<HashMap<String, AuditLog>>,
    _watchdog: Watchdog,
    _reservation: Option<SemaphorePermit<'static>>,
}

enum Backing {
    Local(Box<Sandbox>),
    External(External),
}

impl TestSandbox {
    /// Starts a sandbox that no other test will use, and blocks until its members are Ready.
    ///
    /// Prefer [`super::pool`], unless the test is about `up` or restores etcd.
    pub fn start(members: usize, controller_args: &[&str]) -> Self {
        Self::start_from(|_| (), members, controller_args)
    }

    /// The same, in a directory that `fill` has put files in.
    pub fn start_from(fill: impl FnOnce(&Path), members: usize, controller_args: &[&str]) -> Self {
        let reservation = reserve(members);
        Self { _reservation: reservation, ..Self::start_unreserved(fill, members, controller_args) }
    }

    pub(super) fn start_unreserved(
        fill: impl FnOnce(&Path),
        members: usize,
        controller_args: &[&str],
    ) -> Self {
        let dir = prepare();
        fill(&dir);
        Self::try_start(dir, (members, 0), controller_args)
            .unwrap_or_else(|failure| panic!("the sandbox did not start: {failure}"))
    }

    /// Like [`Self::start`], where the last `agents` members dial in.
    pub fn start_with_agents(members: usize, agents: usize) -> Self {
        let reservation = reserve(members);
        let started = Self::try_start(prepare(), (members, agents), &[]);
        Self { _reservation: reservation, ..started.unwrap_or_else(|failure| panic!("{failure}")) }
    }

    fn try_start(
        dir: PathBuf,
        (members, agents): (usize, usize),
        controller_args: &[&str],
    ) -> Result<Self, String> {
        let _permit = acquire(&STARTING);
        let (watchdog, keep_alive) = Watchdog::guard(&dir);
        let mut up = Command::new(FEDERATE);
        up.args(["up", "--detach", "--members", &members.to_string(), "--dir"]).arg(&dir);
        up.args((agents > 0).then(|| format!("--agents={agents}"))).envs([REPORT_PROGRESS]);
        // While it holds the pipe, `up` cannot be overtaken by the clean-up if the tests are killed first.
        let output = up.arg("--").args(controller_args).stdin(keep_alive).output().unwrap();
        drop(up);
        if !output.status.success() {
            let log = std::fs::read_to_string(dir.join("logs/controller.log")).unwrap_or_default();
            return Err(format!("{}controller's log:\n{log}", String::from_utf8_lossy(&output.stderr)));
        }
        let mut sandbox = Sandbox::open(&dir).map_err(|error| error.to_string())?;
        sandbox.set_controller_env(&[REPORT_PROGRESS]);
        Ok(Self::new(Backing::Local(Box::new(sandbox)), watchdog))
    }

    fn new(backing: Backing, watchdog: Watchdog) -> Self {
        Self {
            backing,
            members: usize::MAX,
            audit_logs: Mutex::default(),
            _watchdog: watchdog,
            _reservation: None,
        }
    }

    /// Hides all but the first `count` members from [`Self::members`].
    pub(super) fn use_members(&mut self, count: usize) {
        self.members = count;
    }

    /// Sets the value of [`TIMERS`], such as `watch=5s`, for the controller's later starts.
    pub fn set_timers(&mut self, timers: &str) {
        let Backing::Local(sandbox) = &mut self.backing else { panic!("this needs a sandbox") };
        sandbox.set_controller_env(&[REPORT_PROGRESS, (TIMERS, timers)]);
    }

    fn external() -> Option<Result<Self, String>> {
        let variables = Some(external::variables()).filter(|variables| !variables.is_empty())?;
        let dir = prepare();
        let (watchdog, _) = Watchdog::guard(&dir);
        let opened = External::open(variables, Path::new("kubectl"), &dir);
        Some(opened.map(|external| Self::new(Backing::External(external), watchdog)))
    }

    /// A directory that goes when the tests end.
    pub fn dir(&self) -> &Path {
        match &self.backing {
            Backing::Local(sandbox) => sandbox.dir(),
            Backing::External(external) => &external.dir,
        }
    }

    pub fn members(&self) -> Vec<String> {
        match &self.backing {
            Backing::Local(sandbox) => sandbox.members().into_iter().take(self.members).collect(),
            Backing::External(_) => external::MEMBER_NAMES.map(str::to_owned).to_vec(),
        }
    }

    /// `hub` is the API server itself, which answers while a test stops the controller. [`GATEWAY`] is what users get.
    pub fn kubeconfig(&self, cluster: &str) -> PathBuf {
        match (&self.backing, cluster) {
            (Backing::Local(sandbox), "hub") => sandbox.kubeconfig(HUB_DIRECT),
            (Backing::Local(sandbox), GATEWAY) => sandbox.kubeconfig("hub"),
            (Backing::Local(sandbox), _) => sandbox.kubeconfig(cluster),
            (Backing::External(external), GATEWAY) => external.kubeconfig("hub"),
            (Backing::External(external), _) => external.kubeconfig(cluster),
        }
    }

    pub fn kubectl(&self) -> PathBuf {
        match &self.backing {
            Backing::Local(sandbox) => sandbox.kubectl(),
            Backing::External(external) => external.kubectl.clone(),
        }
    }

    #[track_caller]
    pub fn dns_address(&self) -> SocketAddr {
        match &self.backing {
            Backing::Local(sandbox) => sandbox.dns_address(),
            Backing::External(external) => external.dns_address(),
        }
    }

    pub fn signal_controller(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.controller_pid().unwrap() as i32).unwrap(), signal).unwrap();
    }

    /// What the controller has logged so far.
    #[track_caller]
    pub fn controller_log(&self) -> String {
        let path = match &self.backing {
            Backing::Local(sandbox) => sandbox.logs().join("controller.log"),
            Backing::External(external) => external.controller_log(),
        };
        std::fs::read_to_string(path).unwrap()
    }

    /// Where the controller reports its progress, unless an external federation does not say.
    pub(super) fn progress_address(&self) -> Option<SocketAddr> {
        match &self.backing {
            Backing::Local(sandbox) => Some(sandbox.controller_address()),
            Backing::External(external) => external.controller.map(Into::into),
        }
    }

    /// The writes, refused ones too, that `federate` sent to `hub` or `member-N`, oldest first. Writes to its
    /// Lease and to the canary Namespace are left out.
    pub fn writes(&self, cluster: &str) -> Vec<AuditedWrite> {
        self.writes_where(cluster, AuditedWrite::is_counted)
    }

    /// The writes that `is_wanted` picks among everyone's.
    pub(super) fn writes_where(
        &self,
        cluster: &str,
        is_wanted: impl Fn(&AuditedWrite) -> bool,
    ) -> Vec<AuditedWrite> {
        self.with_audit_log(cluster, |log| {
            log.writes().iter().filter(|write| is_wanted(write)).cloned().collect()
        })
    }

    pub(super) fn with_audit_log<T>(&self, cluster: &str, read: impl FnOnce(&mut AuditLog) -> T) -> T {
        let open = || match &self.backing {
            Backing::Local(sandbox) => AuditLog::open(&sandbox.logs(), cluster).unwrap(),
            Backing::External(external) => AuditLog::open(&external.audit_logs, cluster).unwrap(),
        };
        read(self.audit_logs.lock().entry(cluster.into()).or_insert_with(open))
    }
}

impl Deref for TestSandbox {
    type Target = Sandbox;

    #[track_caller]
    fn deref(&self) -> &Sandbox {
        match &self.backing {
            Backing::Local(sandbox) => sandbox,
            Backing::External(_) => {
                panic!("an external federation cannot do this; the test needs `local()` or its own sandbox")
            }
        }
    }
}

/// Readies the process for clients, and makes a directory that only this user can read.
fn prepare() -> PathBuf {
    // It is an error only if another test came first.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let private = Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("federate-e2e-").permissions(private).tempdir().unwrap().keep()
}

/// A process that takes a sandbox down and deletes it once a pipe closes. The kernel closes the pipe when
/// the tests end, so this also covers a static, an abort and SIGKILL.
struct Watchdog {
    keep_alive: Option<PipeWriter>,
    process: Child,
}

impl Watchdog {
    /// Also returns a second handle on the pipe, which holds the clean-up back until it too is closed.
    fn guard(dir: &Path) -> (Self, PipeWriter) {
        let (reader, keep_alive) = std::io::pipe().unwrap();
        let script = r#"read -r _; "$0" down --dir "$1" >/dev/null 2>&1; rm -rf "$1""#;
        let mut shell = Command::new("sh");
        // Its own group spares it from Ctrl-C. It keeps standard error, so whoever reads ours waits for it.
        shell.args(["-c", script, FEDERATE]).arg(dir).process_group(0).stdin(reader).stdout(Stdio::null());
        let second = keep_alive.try_clone().unwrap();
        (Self { keep_alive: Some(keep_alive), process: shell.spawn().unwrap() }, second)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.keep_alive = None;
        let _ = self.process.wait();
    }
}
