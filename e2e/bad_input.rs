//! `run`, `join` and `unjoin` answer bad input with one sentence, and change nothing.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    process::{Command, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Cluster, await_eq,
    sandbox::{closed_port, local, shared},
};

const RUN: &str = "run --listen 127.0.0.1:0";
const COMMANDS: [&str; 3] = [RUN, "join new --cluster-kubeconfig member", "unjoin new"];

/// A user's home and working directory, with no kubeconfig until a test puts one there.
struct Home(TempDir);

/// Ends a command that should have refused to start.
struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a kubeconfig named after each cluster of the shared sandbox.
    fn with_sandbox() -> Self {
        let home = Self::new();
        for cluster in ["hub", "member-1", "member-2"] {
            std::fs::copy(shared().kubeconfig(cluster), home.path().join(cluster)).unwrap();
        }
        home
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, file: &str, content: &str) {
        std::fs::write(self.path().join(file), content).unwrap();
    }

    fn write_kubeconfig(&self, file: &str, scheme: &str, address: SocketAddr) {
        let cluster = json!({"server": format!("{scheme}://{address}"), "insecure-skip-tls-verify": true});
        let kubeconfig = json!({
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "hunter2"}}],
        });
        self.write(file, &kubeconfig.to_string());
    }

    #[track_caller]
    fn refused(&self, words: &str, expected: &str) {
        self.refused_with(&[], words, expected);
    }

    #[track_caller]
    fn refused_with(&self, environment: &[(&str, &str)], words: &str, expected: &str) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_federate"));
        command.args(words.split_whitespace()).current_dir(self.path()).env_clear().env("HOME", self.path());
        command.envs(environment.iter().copied());
        let mut running = Running(command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
        await_eq(|| running.0.try_wait().unwrap().map(|status| status.code()), Some(Some(1)));
        let complaint = std::io::read_to_string(running.0.stderr.take().unwrap()).unwrap();
        let is_one_sentence = complaint.starts_with("error: ") && complaint.lines().count() == 1;
        assert!(is_one_sentence && complaint.contains(expected), "`{words}` said {complaint:?}");
        assert!(!complaint.contains("hunter2"), "`{words}` quoted a credential: {complaint}");
    }
}

fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

#[test]
fn a_missing_or_unusable_kubeconfig_is_explained() {
    let (home, (_socket, nowhere)) = (Home::new(), closed_port());
    home.write_kubeconfig("dead", "https", nowhere);
    home.write("empty", "");
    home.write("garbage", "users: hunter2");
    for command in COMMANDS {
        let refused = |flags: &str, expected| home.refused(&format!("{command} {flags}"), expected);
        refused("", "name the hub with --kubeconfig or KUBECONFIG");
        refused("--kubeconfig missing", "cannot read the kubeconfig missing");
        refused("--kubeconfig garbage", "garbage is not a valid kubeconfig");
        refused("--kubeconfig empty", "has no current context");
        refused("--kubeconfig dead --context typo", "no context \"typo\"; pass --context with one of: only");
        if command != RUN {
            refused("--kubeconfig dead", "cannot reach the hub at https://127.0.0.1:");
        }
    }
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let (home, (_listener, silent)) = (Home::new(), listener());
    home.write_kubeconfig("silent", "https", silent);
    std::thread::scope(|scope| {
        for command in COMMANDS.into_iter().filter(|command| *command != RUN) {
            let home = &home;
            scope.spawn(move || home.refused(&format!("{command} --kubeconfig silent"), "no answer within"));
        }
    });
}

#[test]
fn a_web_server_is_not_taken_for_a_cluster() {
    let (home, (listener, address)) = (Home::new(), listener());
    home.write_kubeconfig("web", "http", address);
    let statuses = ["200 OK", "404 Not Found", "502 Bad Gateway"];
    std::thread::spawn(move || {
        for status in statuses {
            let (mut stream, _) = listener.accept().unwrap();
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            let page = "<html>\n<h1>Hello</h1>\n</html>\n";
            let answer = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{page}", page.len());
            stream.write_all(answer.as_bytes()).unwrap();
        }
    });
    for cause in ["not a Kubernetes API server's", "(HTTP 404 Not Found)", "(HTTP 502 Bad Gateway)"] {
        home.refused("unjoin new --kubeconfig web", cause);
    }
}

#[test]
fn a_bad_name_or_a_taken_port_is_refused() {
    let (home, (_listener, taken)) = (Home::with_sandbox(), listener());
    let refused = |words: &str, expected| home.refused(&format!("{words} --kubeconfig hub"), expected);
    refused("join EU_1 --cluster-kubeconfig member-1", "\"EU_1\" is not a valid name");
    refused("unjoin ../nodes", "is not a valid name");
    refused("unjoin nobody", "nobody is not a member");
    refused(&format!("{RUN} --federation-name a.b"), "\"a.b\" is not a valid name");
    refused(&format!("{RUN} --federation-name other"), "not other, and copies carry that name");
    refused(&format!("run --listen {taken}"), "choose another address with --listen");
}

/// Only a command that has reached the hub can say that nobody is not a member.
#[test]
fn the_environment_means_what_it_means_to_kubectl() {
    let (home, (_socket, nowhere)) = (Home::new(), closed_port());
    std::fs::copy(local().kubeconfig("hub"), home.path().join("hub")).unwrap();
    let (unjoin, reached, nowhere) = ("unjoin nobody", "nobody is not a member", nowhere.to_string());
    home.write("unset", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n");
    home.refused_with(&[("KUBECONFIG", "unset:hub")], unjoin, reached);
    for proxy in [format!("http://{nowhere}"), nowhere.clone()] {
        home.refused_with(
            &[("KUBECONFIG", "hub"), ("HTTPS_PROXY", &proxy), ("NO_PROXY", ",")],
            unjoin,
            reached,
        );
    }

    let hub: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(home.path().join("hub")).unwrap()).unwrap();
    let mut proxied = hub.clone();
    proxied["clusters"][0]["cluster"]["proxy-url"] = format!("http://{nowhere}").into();
    home.write("proxied", &proxied.to_string());
    home.refused_with(&[("KUBECONFIG", "proxied"), ("NO_PROXY", "*")], unjoin, "cannot reach the hub");

    let (mut plugged, user) = (hub.clone(), &hub["users"][0]["user"]);
    let pem = |field: &str| {
        Some(String::from_utf8(BASE64_STANDARD.decode(user[field].as_str()?).unwrap()).unwrap())
    };
    let status = json!({"token": user["token"], "clientCertificateData": pem("client-certificate-data"), "clientKeyData": pem("client-key-data")});
    home.write("credential", &json!({"status": status}).to_string());
    let exec = json!({"command": "/bin/sh", "args": ["-c", "echo ran >> runs; /bin/cat credential"]});
    plugged["users"][0]["user"] = json!({"exec": exec});
    home.write("plugged", &plugged.to_string());
    home.refused_with(&[("KUBECONFIG", "plugged")], unjoin, reached);
    assert_eq!(std::fs::read_to_string(home.path().join("runs")).unwrap(), "ran\n");
}

#[test]
fn a_cluster_that_runs_workloads_is_no_hub() {
    let home = Home::with_sandbox();
    home.refused(&format!("{RUN} --kubeconfig member-1"), "this cluster runs workloads itself");
    home.refused("join new --kubeconfig member-1 --cluster-kubeconfig member-2", "is no hub yet");
    home.refused("unjoin member-2 --kubeconfig member-1", "is no hub yet");
    let member = Cluster::new(shared(), "member-1", "federate-system");
    assert!(!member.has("configmaps/federation") && !member.has("clusters"));
}

#[test]
fn join_refuses_the_wrong_cluster() {
    let (home, (_socket, nowhere)) = (Home::with_sandbox(), closed_port());
    home.write_kubeconfig("dead", "https", nowhere);
    let hub = Cluster::new(shared(), "hub", "federate-system");
    let membership = || {
        let clusters = hub.list("clusters").into_iter().map(|cluster| cluster["spec"].clone());
        (clusters.collect::<Vec<_>>(), hub.list("secrets"), hub.list("serviceaccounts"))
    };
    let before = membership();

    let refused = |name: &str, file: &str, expected| {
        home.refused(&format!("join {name} --kubeconfig hub --cluster-kubeconfig {file}"), expected);
    };
    refused("new", "missing", "cannot read the kubeconfig missing");
    refused("new", "member-1 --cluster-context typo", "pass --cluster-context with one of");
    refused("new", "dead", "cannot reach the member");
    refused("new", "hub", "that cluster is the hub itself");
    refused("new", "member-1", "already joined as member-1");
    refused("member-1", "member-2", "member-1 is another cluster, which is ready");
    refused("member-1", "member-1 --label a/b/c=d", "a/b/c");
    assert!(membership() == before, "a refused join changed the hub");
}
