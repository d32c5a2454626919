//! The sandbox itself: its life cycle, what it exposes, and its simulated nodes.

mod members;
mod settled;

use std::{
    collections::BTreeSet,
    fs,
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

use federate_sandbox::Sandbox;
use kube::{
    Client, Config,
    config::{AuthInfo, KubeConfigOptions, Kubeconfig},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{
    block_on,
    pool::pooled,
    sandbox::{TestSandbox, local},
};

const MEMBER: &str = "member-1";

fn federate(dir: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_federate"));
    let mut words = args.split_whitespace();
    command.args(words.next()).arg("--dir").arg(dir).args(words).stdin(Stdio::null());
    command
}

#[track_caller]
fn succeeds(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn fails(output: Output, expected: &str) -> String {
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && complaint.contains(expected), "wanted {expected:?} in {complaint:?}");
    complaint
}

/// Checks that bad input gets one line.
#[track_caller]
fn refused(dir: &Path, args: &str, expected: &str) {
    assert_eq!(fails(federate(dir, args).output().unwrap(), expected).lines().count(), 1);
}

fn kubectl_with(sandbox: &Sandbox, cluster: &str, args: &str, input: &str) -> Output {
    let mut command = Command::new(sandbox.kubectl());
    command
        .arg("--kubeconfig")
        .arg(sandbox.kubeconfig(cluster))
        .arg("--cache-dir")
        .arg(sandbox.dir().join("cache"));
    command.args(args.split_whitespace()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

fn kubectl(sandbox: &Sandbox, cluster: &str, args: &str) -> Output {
    kubectl_with(sandbox, cluster, args, "")
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Daemons whose command line names a file of the sandbox, found without trusting its pid files.
fn daemons(sandbox: &Sandbox) -> BTreeSet<PathBuf> {
    let marker = format!("={}/", sandbox.dir().display());
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    processes
        .filter(|dir| fs::read_to_string(dir.join("cmdline")).is_ok_and(|line| line.contains(&marker)))
        .collect()
}

fn state(sandbox: &Sandbox) -> Value {
    serde_json::from_slice(&fs::read(sandbox.dir().join("sandbox.json")).unwrap()).unwrap()
}

/// Starts `up` in the foreground, and returns once it has printed `line`.
fn foreground(sandbox: &Sandbox, line: &str) -> Child {
    let mut up = federate(sandbox.dir(), "up").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(up.stdout.take().unwrap()).lines();
    assert!(lines.any(|printed| printed.unwrap().contains(line)), "`up` never printed {line:?}");
    up
}

#[track_caller]
fn ends_and_leaves_nothing(sandbox: &Sandbox, mut up: Child) {
    wait_until("`up` exits", || up.try_wait().unwrap().is_some());
    assert!(up.wait().unwrap().success());
    assert_eq!(daemons(sandbox), BTreeSet::new());
}

/// The controls that fault tests rely on.
#[test]
fn parts_fail_and_recover_singly() {
    let sandbox = &pooled(1, &[]);
    let ask = |cluster, seconds| {
        kubectl(sandbox, cluster, &format!("get --raw=/readyz --request-timeout={seconds}s"))
    };
    let crashed = sandbox.controller_pid().unwrap();
    block_on(sandbox.kill_controller()).unwrap();
    assert_eq!(sandbox.controller_pid(), None);

    block_on(sandbox.stop_hub()).unwrap();
    fails(ask(federate_sandbox::HUB_DIRECT, 30), "refused");
    block_on(sandbox.start_hub()).unwrap();
    succeeds(ask(federate_sandbox::HUB_DIRECT, 30));

    sandbox.freeze_member(MEMBER).unwrap();
    fails(ask(MEMBER, 1), "Unable to connect");
    sandbox.thaw_member(MEMBER).unwrap();
    succeeds(ask(MEMBER, 30));

    block_on(sandbox.start_controller(&["--default-placement", "none"])).unwrap();
    assert_ne!(sandbox.controller_pid().unwrap(), crashed);
}

#[test]
fn every_way_of_stopping_leaves_no_process_and_up_resumes() {
    let sandbox = TestSandbox::start(1, &[]);
    let dir = sandbox.dir();
    let note = "--namespace=kube-public configmap note";
    for cluster in ["hub", MEMBER] {
        succeeds(kubectl(&sandbox, cluster, &format!("create {note}")));
    }
    assert_eq!(daemons(&sandbox).len(), 8, "etcd, the controller, 2 for the hub and 4 for the member");
    block_on(sandbox.start_controller(&["--default-placement", "none"])).unwrap();
    sandbox.freeze_member(MEMBER).unwrap();
    succeeds(federate(dir, "down").output().unwrap());
    assert_eq!(daemons(&sandbox), BTreeSet::new());

    let port = u16::try_from(state(&sandbox)["members"][0]["port"].as_u64().unwrap()).unwrap();
    let squatter = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    refused(dir, "up", &format!("member-1-apiserver cannot listen on 127.0.0.1:{port}"));
    drop(squatter);
    refused(dir, "up member-1", "is not running");
    fails(
        federate(dir, "up -- --no-such-flag").output().unwrap(),
        "controller exited, saying \"unexpected argument",
    );
    assert_eq!(daemons(&sandbox), BTreeSet::new());

    for by_signal in [true, false] {
        let up = foreground(&sandbox, "Starting a hub");
        wait_until("an API server is starting", || daemons(&sandbox).len() > 1);
        if by_signal {
            kill_process(Pid::from_child(&up), Signal::TERM).unwrap();
        } else {
            succeeds(federate(dir, "down").output().unwrap());
        }
        ends_and_leaves_nothing(&sandbox, up);
    }

    let up = foreground(&sandbox, "The sandbox is ready");
    let controller =
        fs::read_to_string(format!("/proc/{}/cmdline", sandbox.controller_pid().unwrap())).unwrap();
    assert!(
        controller.ends_with("--default-placement\0none\0"),
        "its last good flags are kept: {controller}"
    );
    for cluster in ["hub", MEMBER] {
        succeeds(kubectl(&sandbox, cluster, &format!("get {note}")));
    }
    succeeds(federate(dir, "down member-1").output().unwrap());
    assert_eq!(daemons(&sandbox).len(), 4);
    succeeds(federate(dir, "up member-1").output().unwrap());
    succeeds(kubectl(&sandbox, MEMBER, "run resumed --image=nginx"));
    succeeds(kubectl(&sandbox, MEMBER, "wait pod/resumed --for=condition=Ready --timeout=120s"));
    let unjoin = ["unjoin", MEMBER, "--force", "--kubeconfig"];
    succeeds(
        Command::new(env!("CARGO_BIN_EXE_federate"))
            .args(unjoin)
            .arg(sandbox.kubeconfig("hub"))
            .output()
            .unwrap(),
    );
    kill_process(Pid::from_child(&up), Signal::INT).unwrap();
    ends_and_leaves_nothing(&sandbox, up);

    block_on(sandbox.wipe_member(MEMBER)).unwrap();
    // The PATH that `up` suggests must find `federate` too.
    let own_dir = Path::new(env!("CARGO_BIN_EXE_federate")).parent().unwrap().canonicalize().unwrap();
    let up = foreground(&sandbox, &own_dir.to_string_lossy());
    assert_eq!(
        succeeds(kubectl(&sandbox, "hub", "get clusters.federate.dev -o name")),
        "",
        "it was unjoined"
    );
    fails(kubectl(&sandbox, MEMBER, &format!("get {note}")), "NotFound");
    succeeds(federate(dir, "down").output().unwrap());
    ends_and_leaves_nothing(&sandbox, up);
}

#[test]
fn bad_input_is_refused_and_makes_nothing() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("new");
    refused(&dir, "up --members 31", "cannot have 31 members");
    refused(&dir, "up --bin-dir no-such-directory", "has no executable etcd, kube-apiserver");
    refused(&dir, "up member-1", "there is no sandbox in");
    refused(&dir, "down", "there is no sandbox in");
    assert!(!dir.exists());
    fs::write(parent.path().join("thesis.txt"), "").unwrap();
    refused(parent.path(), "up", "is not empty and is not a sandbox");
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);

    for args in ["up member-4", "down hub", "down ../etcd"] {
        refused(local().dir(), args, "choose from member-1, member-2, member-3");
    }
    refused(local().dir(), "up --members 2", "cannot shrink");
}

#[test]
fn everything_listens_on_loopback() {
    let files = daemons(local()).into_iter().flat_map(|process| fs::read_dir(process.join("fd"))).flatten();
    let sockets: BTreeSet<PathBuf> = files.flatten().filter_map(|fd| fs::read_link(fd.path()).ok()).collect();
    let tables =
        ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let rows =
        tables.iter().flat_map(|table| table.lines()).map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listeners: BTreeSet<&str> = rows
        .filter(|row| row[3] == "0A" && sockets.contains(Path::new(&format!("socket:[{}]", row[9]))))
        .map(|row| row[1])
        .collect();
    assert!(listeners.len() >= 7, "2 for etcd, 4 API servers and the controller: {listeners:?}");
    assert!(listeners.iter().all(|address| address.starts_with("0100007F:")), "{listeners:?}");
}

#[test]
fn keys_and_kubeconfigs_are_private() {
    let entries = |dir: &Path| fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let kubeconfigs =
        entries(local().dir()).filter(|file| file.extension().is_some_and(|e| e == "kubeconfig"));
    let keys = entries(&local().dir().join("pki")).flat_map(|dir| entries(&dir));
    let keys = keys.flat_map(|path| if path.is_dir() { entries(&path).collect() } else { vec![path] });
    let files: Vec<_> = keys.chain(kubeconfigs).collect();
    assert!(
        files.contains(&local().kubeconfig("hub")) && files.iter().any(|f| f.ends_with("etcd/server.key"))
    );
    for file in files {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{}", file.display());
    }
}

#[tokio::test]
async fn each_server_accepts_only_its_own_credentials_over_tls() {
    async fn served(scheme: &str, port: &Value, credential: &AuthInfo) -> bool {
        let mut config = Config::new(format!("{scheme}://127.0.0.1:{port}").parse().unwrap());
        // It is the server's verdict on the client that is being tested.
        config.accept_invalid_certs = true;
        config.auth_info = credential.clone();
        let request = http::Request::get("/version").body(Vec::new()).unwrap();
        Client::try_from(config).unwrap().request_text(request).await.is_ok()
    }

    let (sandbox, state) = (local(), state(local()));
    let etcd_file = |name| Some(sandbox.dir().join("pki/etcd").join(name).display().to_string());
    let etcd = AuthInfo {
        client_certificate: etcd_file("client.crt"),
        client_key: etcd_file("client.key"),
        ..Default::default()
    };
    let mut credentials = vec![("nobody", AuthInfo::default()), ("etcd", etcd)];
    for cluster in ["hub", "member-1", "member-2"] {
        let file = Kubeconfig::read_from(sandbox.kubeconfig(cluster)).unwrap();
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        credentials.push((cluster, config.auth_info));
    }
    let token = succeeds(kubectl(sandbox, "member-2", "create token default"));
    credentials.push(("member-2", AuthInfo { token: Some(token.trim().into()), ..Default::default() }));
    let servers = [
        ("etcd", &state["etcdPort"]),
        ("etcd", &state["etcdPeerPort"]),
        ("hub", &state["hub"]["port"]),
        ("member-1", &state["members"][0]["port"]),
        ("member-2", &state["members"][1]["port"]),
    ];
    for (server, port) in servers {
        assert!(!served("http", port, &AuthInfo::default()).await, "{server} serves plain HTTP");
        for (owner, credential) in &credentials {
            assert_eq!(served("https", port, credential).await, *owner == server, "{owner} at {server}");
        }
    }
}

#[test]
fn the_audit_log_shows_what_federate_wrote() {
    let writes = local().writes("hub");
    assert!(
        writes.iter().any(|write| write.resource == "clusters" && write.name == MEMBER && write.code < 300)
    );
    assert!(writes.iter().all(|write| !["get", "list", "watch"].contains(&write.verb.as_str())));
}
