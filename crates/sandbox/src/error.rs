//! What can go wrong. Each message is a whole sentence that includes its cause, so none has a `source`.

use std::io;
use std::path::{Path, PathBuf};

use crate::limits::MAX_MEMBERS;

/// The result of a sandbox operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a sandbox operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0} is not empty and is not a sandbox; choose a new or empty directory with --dir")]
    Occupied(PathBuf),
    #[error("the path {0} is not valid UTF-8; choose another")]
    NotUnicode(PathBuf),
    #[error(
        "there is no sandbox in {0}; run this where you started it, or name its directory with --dir. `federate up` starts a new one"
    )]
    NoSandbox(PathBuf),
    #[error("the sandbox state in {path} is unusable ({reason}); restore it, or use another --dir")]
    State { path: PathBuf, reason: String },
    #[error("another command is starting or stopping the sandbox in {0}; wait for it to finish")]
    Busy(PathBuf),
    #[error("the sandbox in {0} is not running; start it with `federate up`")]
    NotRunning(PathBuf),
    #[error("the sandbox has no member named {name:?}; choose from {known}")]
    UnknownMember { name: String, known: String },
    #[error("a sandbox cannot have {0} members; choose at most {MAX_MEMBERS}")]
    MemberCount(usize),
    #[error("the sandbox has {0} members, so --agents cannot be more than that")]
    AgentCount(usize),
    #[error("the sandbox has {0} members and cannot shrink; leave out --members, or use another --dir")]
    Shrink(usize),
    #[error("{daemon} cannot listen on 127.0.0.1:{port}: {cause}; stop the program that holds that port")]
    PortTaken { daemon: String, port: u16, cause: io::Error },
    #[error("no free port was found on 127.0.0.1; check that the loopback interface is up")]
    NoFreePort,
    #[error("{daemon} exited, saying \"{last_line}\"; see {log}")]
    Exited { daemon: String, last_line: String, log: PathBuf },
    #[error("{daemon} was not ready in time ({reason}); see {log}")]
    NotReady { daemon: String, reason: String, log: PathBuf },
    #[error("{0} is not running; start it first")]
    Stopped(String),
    #[error("cannot stop or signal {daemon} (process {pid}): {reason}; end it by hand")]
    Signal { daemon: String, pid: u32, reason: String },
    #[error("{member} could not join the hub: {reason}")]
    Join { member: String, reason: String },
    #[error("the start was interrupted, and what it had started was stopped")]
    Interrupted,
    #[error("cannot generate the sandbox's credentials: {0}")]
    Credentials(rcgen::Error),
    #[error("cannot use the kubeconfig {path}: {reason}")]
    Kubeconfig { path: PathBuf, reason: String },
    #[error("cannot register node {node}: {reason}")]
    Node { node: String, reason: String },
    #[error("{dir} has no executable {missing}; add what is missing, or leave out --bin-dir to download it")]
    MissingBinaries { dir: PathBuf, missing: String },
    #[error(
        "no Kubernetes packages are pinned for {0}; install etcd, kube-apiserver, kube-controller-manager, \
         kube-scheduler and kubectl (Kubernetes 1.34) in one directory and pass it as --bin-dir"
    )]
    UnsupportedPlatform(String),
    #[error("neither XDG_CACHE_HOME nor HOME is set; set one to hold the downloads, or pass --bin-dir")]
    NoCache,
    #[error("cannot download {file}: {reason}; check the network and retry, or pass --bin-dir")]
    Download { file: String, reason: String },
    #[error("the download of {file} is corrupt ({reason}) and was discarded; retry, or pass --bin-dir")]
    Corrupt { file: String, reason: String },
}

/// For `map_err`: names the failed action and its file.
pub(crate) fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |cause| Error::Io { action, path, cause }
}

/// The innermost cause, which is the one that tells a user something.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
