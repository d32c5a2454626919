//! Processes that a test runs beside a sandbox's own.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    process::{Child, Command},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{
    Scenario, await_text,
    sandbox::{TIMERS, closed_port},
};

/// It is killed when dropped. If its test has failed, its log is printed.
pub struct Process {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let file = log.reopen().unwrap();
        Self { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    /// Its output so far.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            println!("process {} logged:\n{}", self.child.id(), self.log());
        }
    }
}

/// A further controller.
pub struct Replica {
    pub process: Process,
    pub address: SocketAddr,
    pub dns: SocketAddr,
}

impl Replica {
    /// Waits until it is ready.
    pub fn start(s: &Scenario<'_>, flags: &str) -> Self {
        let [(_, address), (_, dns)] = [closed_port(), closed_port()];
        let words = format!(
            "run --log-format json --listen {address} --dns-provider embedded --dns-zone-name federate.test --dns-listen {dns} {flags}"
        );
        let replica =
            Self { process: Process::start(s.command(&words).env(TIMERS, "lease=9s")), address, dns };
        await_text(|| fetch(address, "/readyz"), "200 OK");
        replica
    }

    #[track_caller]
    pub fn await_metric(&self, line: &str) -> String {
        await_metric(self.address, line)
    }
}

/// Waits until a controller's metrics have this line, and returns them.
#[track_caller]
pub fn await_metric(address: SocketAddr, line: &str) -> String {
    await_text(|| fetch(address, "/metrics"), &format!("\n{line}\n"))
}

/// The whole answer to a GET; empty if there is none.
pub fn fetch(address: SocketAddr, path: &str) -> String {
    let mut answer = String::new();
    if let Ok(mut stream) = TcpStream::connect(address) {
        let _ = stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes());
        let _ = stream.read_to_string(&mut answer);
    }
    answer
}
