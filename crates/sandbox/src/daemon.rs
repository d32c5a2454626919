//! Processes that outlive their starter, found again through pid files.
//!
//! A pid file also records when its process started, so a recycled pid is never taken for the daemon.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::error::{Error, Result, cannot};
use crate::layout::{self, Layout, POLL};
use crate::ports;

/// An API server would wait a minute for open watches. All data is in etcd's log, so a kill loses nothing.
const STOP_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// Only a process that is stuck in the kernel takes this long to die.
const KILL_TIMEOUT: Duration = Duration::from_secs(20);
/// Enough of a log's end to hold its last message.
const TAIL_BYTES: u64 = 16 * 1024;

/// How to run a daemon.
pub(crate) struct Launch {
    pub daemon: Daemon,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub ports: Vec<u16>,
}

/// A named daemon, which may or may not be running.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Daemon {
    pub name: String,
    pub log: PathBuf,
    pid_file: PathBuf,
}

impl Launch {
    /// Fails if the daemon would have to start and cannot have its ports.
    pub fn check_ports(&self) -> Result<()> {
        if self.daemon.pid().is_some() {
            return Ok(());
        }
        self.ports.iter().try_for_each(|&port| {
            ports::check_free(port).map_err(|cause| Error::PortTaken {
                daemon: self.daemon.name.clone(),
                port,
                cause,
            })
        })
    }

    /// Starts the daemon unless it is running, and does not wait for it to serve.
    pub fn start(self) -> Result<Daemon> {
        self.start_with_env(&[])
    }

    /// Like [`Self::start`], with these variables added to the inherited environment.
    pub fn start_with_env(self, env: &[(String, String)]) -> Result<Daemon> {
        if self.daemon.pid().is_some() {
            return Ok(self.daemon);
        }
        self.check_ports()?;
        let Self { daemon, program, args, .. } = self;
        let log = daemon.new_log()?;
        let mut command = Command::new(std::path::absolute(&program).map_err(cannot("resolve", &program))?);
        // In its own process group the daemon gets no Ctrl-C from the terminal, so daemons stop in our order.
        command.args(args).envs(env.iter().cloned()).process_group(0).stdin(Stdio::null());
        // The controller's flags are the user's, and may name files by relative paths.
        if daemon.name != "controller"
            && let Some(dir) = daemon.pid_file.parent()
        {
            layout::create_dir(dir)?;
            command.current_dir(dir);
        }
        command.stdout(log.try_clone().map_err(cannot("open", &daemon.log))?).stderr(log);
        // etcd reads ETCD_ variables as flags, and exits if a variable repeats a flag.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_"))
        {
            command.env_remove(name);
        }
        let mut child = command.spawn().map_err(cannot("run", &program))?;
        let record = format!("{}\n{}\n", child.id(), start_time(child.id()).unwrap_or_default());
        let recorded = layout::write(&daemon.pid_file, &record);
        if recorded.is_err() {
            // Without its pid file, nothing could stop the process.
            let _ = child.kill();
        }
        // Reaps the child if it exits before this process.
        std::thread::spawn(move || child.wait());
        recorded.map(|()| daemon)
    }
}

impl Daemon {
    pub fn new(layout: &Layout, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            log: layout.logs().join(format!("{name}.log")),
            pid_file: layout.run().join(format!("{name}.pid")),
        }
    }

    /// Every daemon that was started and not stopped since, dead or alive.
    pub fn recorded(layout: &Layout) -> Vec<Self> {
        let files = fs::read_dir(layout.run()).into_iter().flatten().flatten();
        files
            .filter_map(|file| Some(Self::new(layout, file.file_name().to_str()?.strip_suffix(".pid")?)))
            .collect()
    }

    /// The daemon's process id, while it runs.
    pub fn pid(&self) -> Option<u32> {
        let record = fs::read_to_string(&self.pid_file).ok()?;
        let mut lines = record.lines();
        let pid = lines.next()?.parse().ok().filter(|&pid| pid > 1)?;
        (start_time(pid)? == lines.next()?).then_some(pid)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let stopped = || Error::Stopped(self.name.clone());
        let pid = self.pid().ok_or_else(stopped)?;
        let group = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or_else(stopped)?;
        rustix::process::kill_process_group(group, signal).map_err(|errno| match errno {
            rustix::io::Errno::SRCH => stopped(),
            _ => Error::Signal { daemon: self.name.clone(), pid, reason: errno.to_string() },
        })
    }

    /// Sends SIGTERM, then SIGKILL. The daemon's ports are free on return.
    pub async fn stop(&self) -> Result<()> {
        // A frozen process acts on SIGTERM only once it is continued.
        if self.signal(Signal::TERM).and_then(|()| self.signal(Signal::CONT)).is_ok() {
            self.still_running_after(STOP_GRACE_PERIOD).await;
        }
        self.kill().await
    }

    pub async fn kill(&self) -> Result<()> {
        match self.signal(Signal::KILL) {
            Ok(()) | Err(Error::Stopped(_)) => {}
            Err(error) => return Err(error),
        }
        if let Some(pid) = self.still_running_after(KILL_TIMEOUT).await {
            return Err(Error::Signal {
                daemon: self.name.clone(),
                pid,
                reason: "it survived SIGKILL".into(),
            });
        }
        // A pid file that stays behind is harmless.
        let _ = fs::remove_file(&self.pid_file);
        Ok(())
    }

    /// Fails with the error from the daemon's log if it is not running.
    pub fn check_alive(&self) -> Result<()> {
        match self.pid() {
            Some(_) => Ok(()),
            None => Err(Error::Exited {
                daemon: self.name.clone(),
                last_line: error_line(&self.log_tail().unwrap_or_default()).to_owned(),
                log: self.log.clone(),
            }),
        }
    }

    /// Waits for the process to end, and returns its id if it does not.
    async fn still_running_after(&self, timeout: Duration) -> Option<u32> {
        let deadline = Instant::now() + timeout;
        loop {
            let pid = self.pid()?;
            if Instant::now() >= deadline {
                return Some(pid);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Keeps the previous run's log and no older one.
    fn new_log(&self) -> Result<File> {
        layout::create_dir(self.log.parent().unwrap_or(&self.log))?;
        let _ = fs::rename(&self.log, self.log.with_extension("log.previous"));
        File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(&self.log)
            .map_err(cannot("open", &self.log))
    }

    fn log_tail(&self) -> std::io::Result<String> {
        let mut file = File::open(&self.log)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        let mut tail = Vec::new();
        file.read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).into_owned())
    }
}

/// The line of a failed program's output that says why: usage text can follow an `error:` line.
pub(crate) fn error_line(output: &str) -> &str {
    let mut lines = output.lines().rev().map(str::trim).filter(|line| !line.is_empty());
    let message =
        lines.clone().find_map(|line| line.strip_prefix("error: ").or(line.strip_prefix("Error: ")));
    message.or_else(|| lines.next()).unwrap_or_default()
}

/// What tells a live process from every other that had or will have its id.
#[cfg(target_os = "linux")]
fn start_time(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The fields after the program's name, which may itself hold spaces and parentheses.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let (state, threads, ticks) = (*fields.first()?, *fields.get(17)?, fields.get(19)?);
    // A zombie holds its sockets until its last thread is gone.
    if matches!(state, "Z" | "X") && matches!(threads, "0" | "1") {
        return None;
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(format!("{ticks} {}", boot.trim()))
}

#[cfg(not(target_os = "linux"))]
fn start_time(pid: u32) -> Option<String> {
    let mut ps = Command::new("ps");
    ps.args(["-o", "stat=", "-o", "lstart=", "-p", &pid.to_string()]).env("LC_ALL", "C").env("TZ", "UTC");
    let output = String::from_utf8(ps.output().ok()?.stdout).ok()?;
    let (state, started) = output.trim().split_once(' ')?;
    (!state.starts_with('Z')).then(|| started.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(dir: &tempfile::TempDir, script: &str) -> Daemon {
        let daemon = Daemon::new(&Layout::new(dir.path()).unwrap(), "script");
        let args = vec!["-c".to_owned(), script.to_owned()];
        Launch { daemon, program: "/bin/sh".into(), args, ports: Vec::new() }.start().unwrap()
    }

    #[tokio::test]
    async fn a_frozen_daemon_that_ignores_sigterm_is_stopped() {
        let dir = tempfile::tempdir().unwrap();
        let daemon = shell(&dir, "trap '' TERM; echo armed; exec sleep 60");
        let pid = daemon.pid().unwrap();
        while daemon.log_tail().unwrap().is_empty() {
            tokio::time::sleep(POLL).await;
        }
        daemon.signal(Signal::STOP).unwrap();
        daemon.stop().await.unwrap();
        assert_eq!(start_time(pid), None);
    }

    #[tokio::test]
    async fn a_recycled_pid_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let bystander = shell(&dir, "exec sleep 60");
        let stale = Daemon::new(&Layout::new(dir.path()).unwrap(), "stale");
        fs::write(&stale.pid_file, format!("{}\nlong ago\n", bystander.pid().unwrap())).unwrap();
        stale.stop().await.unwrap();
        assert!(bystander.pid().is_some());
        bystander.kill().await.unwrap();
    }

    #[tokio::test]
    async fn an_exit_is_reported_with_its_cause() {
        let dir = tempfile::tempdir().unwrap();
        let daemon = shell(&dir, "echo 'error: no such flag' >&2; echo 'Usage: script'; exit 2");
        assert_eq!(daemon.still_running_after(KILL_TIMEOUT).await, None);
        let message = daemon.check_alive().unwrap_err().to_string();
        assert!(message.starts_with("script exited, saying \"no such flag\"; see "), "{message}");
    }
}
