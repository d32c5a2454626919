//! Reaching a hub or member that is starting, is behind a proxy or has a new authority, and tokens for tools.

use std::process::Stdio;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::process::fetch;
use crate::{
    faults::{await_reason, store_credential, stored_credential},
    support::{
        Cluster, Scenario, await_eq, await_text, decode,
        objects::{config_map, deployment, object},
        outcome,
        pool::{disposable, pooled},
        proxy::{Fault, Proxy},
        sandbox::{closed_port, local},
    },
};

fn federate() -> std::process::Command {
    std::process::Command::new(env!("CARGO_BIN_EXE_federate"))
}

#[test]
fn a_controller_waits_for_its_hub_and_says_so() {
    let sandbox = &disposable(0, &[]);
    let (proxy, kubeconfig) = Proxy::before_hub(sandbox);
    let ([(_, address), (_, dns)], log) =
        ([closed_port(), closed_port()], tempfile::NamedTempFile::new().unwrap());
    proxy.set(Fault::Status(503));
    let flags =
        format!("run --listen {address} --dns-provider embedded --dns-zone-name a.test --dns-listen {dns}");
    let mut run = federate();
    run.args(flags.split(' ')).arg("--kubeconfig").arg(kubeconfig);
    let mut run = run.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
    let checks = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        await_text(
            || std::fs::read_to_string(log.path()).unwrap(),
            "waiting for the hub at https://127.0.0.1:",
        );
        await_eq(|| proxy.hits() > 2, true);
        let codes =
            || ["/healthz", "/readyz", "/readyz/dns"].map(|path| fetch(address, path).contains("200 OK"));
        assert_eq!(codes(), [true, false, false]);
        assert!(fetch(address, "/metrics").contains("\nfederate_hub_synced 0\n"));
        proxy.set(Fault::None);
        await_eq(codes, [true; 3]);
        // Its DNS server can answer without the hub.
        proxy.set(Fault::Status(503));
        proxy.expire_watches();
        await_eq(codes, [true, false, true]);
    }));
    kill_process(Pid::from_child(&run), Signal::KILL).unwrap();
    run.wait().unwrap();
    checks.unwrap();
}

#[test]
fn commands_retry_as_a_server_that_has_just_started_asks() {
    let sandbox = &pooled(2, &[]);
    let s = Scenario::new(sandbox, "fresh");
    s.hub.apply(&deployment("web", 2));
    s.await_rollout("deployments/web");
    let (proxy, kubeconfig) = Proxy::before_hub(sandbox);
    proxy.set(Fault::Initializing);
    for words in ["drain member-2", "uncordon member-2"] {
        outcome(federate().args(words.split(' ')).arg("--kubeconfig").arg(&kubeconfig).output().unwrap())
            .unwrap();
    }
    assert!(proxy.hits() > 10);
    assert_eq!(s.split("deployments/web"), [2, 0]);
}

#[test]
fn a_member_behind_a_proxy_is_joined_at_its_own_address_and_rotation_takes_its_authority() {
    let sandbox = &disposable(2, &[]);
    let s = Scenario::duplicated(sandbox, "direct");
    let [other, own] = ["member-1", "member-2"]
        .map(|name| stored_credential(sandbox, name)["clusters"][0]["cluster"].take());
    let (proxy, file) = (Proxy::before(&s.members[1]), sandbox.dir().join("gateway.kubeconfig"));
    std::fs::write(&file, proxy.credential().to_string()).unwrap();
    // A sandbox's controller manager publishes it a moment after its start.
    let published = Cluster::new(sandbox, "member-2", "kube-system");
    await_eq(|| published.has("configmaps/kube-root-ca.crt"), true);
    s.federate("unjoin member-2").unwrap();
    let join =
        |flags: &str| s.federate(&format!("join member-2 --cluster-kubeconfig {} {flags}", file.display()));
    let at =
        |endpoint: &serde_json::Value| format!("--cluster-server {}", endpoint["server"].as_str().unwrap());
    for (flags, remedy) in [
        ("", "own address as --cluster-server"),
        (&at(&other), "is not trusted"),
        ("--cluster-server a", "https://HOST"),
    ] {
        let refusal = join(flags).unwrap_err();
        assert!(refusal.contains(remedy), "{refusal}");
    }
    assert!(!s.hub.has("clusters/member-2"));
    join(&at(&own)).unwrap();
    await_reason(&s, "member-2", "Ready");
    assert_eq!(s.hub.field("clusters/member-2", "/spec/server"), own["server"]);

    // As after a rotation of the member's authority, the stored one is no longer the server's.
    let mut outdated = stored_credential(sandbox, "member-2");
    outdated["clusters"][0]["cluster"]["certificate-authority-data"] =
        other["certificate-authority-data"].clone();
    store_credential(sandbox, "member-2", &outdated);
    await_reason(&s, "member-2", "CredentialRefused");
    assert!(s.federate("rotate member-2").unwrap_err().contains("pass --cluster-kubeconfig"));
    s.federate(&format!("rotate member-2 --cluster-kubeconfig {}", file.display())).unwrap();
    await_reason(&s, "member-2", "Ready");
    s.hub.apply(&config_map("after", "a"));
    s.await_copies("configmaps/after");

    // While the stored authorities still work, the member's own list replaces them with no administrator.
    let authority = |credential: serde_json::Value| {
        decode(&credential["clusters"][0]["cluster"]["certificate-authority-data"])
    };
    let current = published.field("configmaps/kube-root-ca.crt", "/data/ca.crt").as_str().unwrap().to_owned();
    let mut wider = stored_credential(sandbox, "member-2");
    let both = current.clone() + &decode(&other["certificate-authority-data"]);
    wider["clusters"][0]["cluster"]["certificate-authority-data"] = BASE64_STANDARD.encode(both).into();
    store_credential(sandbox, "member-2", &wider);
    s.federate("rotate member-2").unwrap();
    assert_eq!(authority(stored_credential(sandbox, "member-2")), current);
}

/// These are the objects that `argocd cluster add` creates, and it then waits for the token.
#[test]
fn a_token_secret_gives_a_tool_its_rights_until_it_is_deleted() {
    let sandbox = local();
    let hub = Cluster::new(sandbox, "hub", "kube-system");
    let annotations = json!({"kubernetes.io/service-account.name": "gitops"});
    let fields =
        json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": annotations}});
    hub.apply(&object("v1", "Secret", "gitops-token", fields));
    hub.kubectl("create serviceaccount gitops");
    hub.kubectl("create clusterrolebinding gitops --clusterrole=view --serviceaccount=kube-system:gitops");
    await_eq(|| hub.field("secrets/gitops-token", "/data/token").is_string(), true);

    let data = hub.field("secrets/gitops-token", "/data");
    let server = hub.kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server, "certificate-authority-data": data["ca.crt"]}}],
        "users": [{"name": "u", "user": {"token": decode(&data["token"])}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), kubeconfig.to_string()).unwrap();
    let tool = |words: &str| hub.try_kubectl(&format!("--kubeconfig {} {words}", file.path().display()));
    await_eq(|| tool("get deployments -A").err(), None);
    for resource in ["secrets", "placements"] {
        assert!(tool(&format!("get {resource}")).unwrap_err().contains("forbidden"));
    }

    // After a move, the Secret has the token of the other hub's account.
    let moved = json!({"annotations": {"kubernetes.io/service-account.uid": "another"}});
    hub.merge(
        "secrets/gitops-token",
        &json!({"metadata": moved, "stringData": {"token": "old", "ca.crt": "old"}}),
    );
    hub.await_field("secrets/gitops-token", "/data/ca.crt", data["ca.crt"].clone());
    assert!(decode(&hub.field("secrets/gitops-token", "/data/token")).starts_with("ey"));
    hub.kubectl("delete secret gitops-token");
    await_text(|| tool("get deployments").err().unwrap_or_default(), "logged in");
}
