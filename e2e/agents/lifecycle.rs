//! A member gets an agent, is used in every way, and loses the agent again.

use std::process::Stdio;

use serde_json::json;

use super::{Rewrites, SYSTEM, Site, federate};
use crate::{
    gateway::{await_pods, gateway, kubelet::Kubelet},
    sets::{export, form_set, sources},
    support::{
        Cluster, Scenario, await_eq, await_text, block_on, decode,
        objects::{config_map, deployment, list, service},
        pool::disposable,
        process::{Process, await_metric},
        sandbox::{GATEWAY, TestSandbox},
    },
};

const WEB: &str = "deployments/web";

#[test]
fn a_member_changes_to_an_agent_serves_everything_and_changes_back_with_no_copy_rewritten() {
    let sandbox = &disposable(2, &[]);
    let (s, site) = (Scenario::divided(sandbox, "dialled"), Site::new(sandbox, "member-2"));
    s.hub.apply(&list([deployment("web", 2), service("web", json!({}))]));
    s.await_rollout(WEB);
    let mut rewrites = Rewrites::count_from_now(&s);

    let manifest = site.invite("--label tier=edge");
    let agents = [site.start_agent(), site.start_agent()];
    site.await_joined();
    await_metric(sandbox.controller_address(), &site.connected(2));
    assert_eq!(site.hub.field(&site.cluster(), "/metadata/labels/tier"), "edge");
    assert_hub_holds_nothing_secret(&site, &manifest);
    rewrites.assert_none(&s, "through-agent");

    let first = site.keys();
    federate(sandbox, "rotate member-2").unwrap();
    assert!(site.keys() != first && site.keys().as_array().unwrap().len() == 1);
    rewrites.assert_none(&s, "rotated");
    assert!(agents.iter().all(|agent| !agent.log().contains("refuses")), "{}", agents[0].log());

    assert_an_agent_without_a_token_is_passed_over(&site);
    rewrites.assert_none(&s, "beside-bad-token");

    federate(sandbox, "revoke member-2").unwrap();
    site.await_reason("CredentialInvalid");
    agents.iter().for_each(|agent| drop(await_text(|| agent.log(), "or was revoked")));
    site.invite("");
    site.await_joined();
    rewrites.assert_none(&s, "invited-again");

    assert_streams_work_beside_stalled_ones(&s, &mut rewrites);
    assert_commands_work(&s);

    let mut rewrites = Rewrites::count_from_now(&s);
    let kubeconfig = sandbox.kubeconfig(site.name);
    federate(sandbox, &format!("join member-2 --cluster-kubeconfig {}", kubeconfig.display())).unwrap();
    drop(agents);
    assert!(site.keys().is_null());
    ["deployments", "secrets"]
        .iter()
        .for_each(|kind| site.system.await_gone(&format!("{kind}/{}", site.agent_name())));
    rewrites.assert_none(&s, "direct-again");
}

/// A pod's token ends when the pod is deleted, although its container may run on.
fn assert_an_agent_without_a_token_is_passed_over(site: &Site<'_>) {
    site.system.kubectl("create secret generic pod");
    let kubeconfig = site.kubeconfig_with_token("--bound-object-kind Secret --bound-object-name pod");
    let _newest = Process::start(&mut site.agent_command_with(kubeconfig.clone()));
    await_metric(site.sandbox.controller_address(), &site.connected(3));
    site.system.kubectl("delete secret pod");
    let account = Cluster::open("account", site.sandbox.kubectl(), kubeconfig, SYSTEM);
    await_eq(|| account.try_kubectl("get --raw /api").is_err(), true);
    let gateway = Cluster::new(site.sandbox, GATEWAY, SYSTEM);
    for _ in 0..5 {
        assert!(gateway.kubectl(&format!("get --raw /clusters/{}/api", site.name)).contains("APIVersions"));
    }
}

fn assert_hub_holds_nothing_secret(site: &Site<'_>, manifest: &str) {
    let secret = site.system.get(&format!("secrets/{}", site.agent_name()));
    let invitation: serde_json::Value = serde_json::from_str(&decode(&secret["data"]["invitation"])).unwrap();
    assert!(manifest.contains(secret["data"]["invitation"].as_str().unwrap()));
    let stored = site.hub.kubectl("get clusters,configmaps,secrets,leases -o json");
    assert!(stored.contains("sha256:") && !stored.contains(invitation["token"].as_str().unwrap()));
    assert!(!site.hub.has("secrets/cluster-member-2") && site.hub.has("secrets/cluster-member-1"));
    assert_eq!(site.system.list("secrets").len(), 1, "the token that the hub had is revoked");
}

fn assert_streams_work_beside_stalled_ones(s: &Scenario<'_>, rewrites: &mut Rewrites) {
    let (g, dir) = (gateway(s), tempfile::tempdir().unwrap());
    let pod = &await_pods(&g, 2).into_iter().find(|pod| pod.ends_with(".member-2")).unwrap();
    assert!(g.kubectl(&format!("logs {pod}")).contains("is simulated"));

    let _kubelet = Kubelet::start(s.sandbox.kubelet_socket("member-2"), dir.path());
    // Nobody reads these, and together they are more than an HTTP/2 connection's usual window.
    let files = ["a", "b", "c", "d", "e", "f"];
    let stalled = files.map(|file| {
        let mut exec = g.command(&format!("exec {pod} -- sh -c"));
        exec.arg(format!("yes | head -c 100000000 | tee {file}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    });
    let sent = || files.map(|file| std::fs::metadata(dir.path().join(file)).map_or(0, |found| found.len()));
    let mut last = [0; 6];
    await_eq(|| std::mem::replace(&mut last, sent()) == last && !last.contains(&0), true);

    for websockets in ["true", "false"] {
        let mut exec = g.command(&format!("exec -i {pod} -- tr a-z A-Z"));
        let output =
            crate::support::run_with(exec.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets), "hello");
        assert_eq!(crate::support::outcome(output).unwrap(), "HELLO");
    }
    rewrites.assert_none(s, "beside-streams");
    assert!(sent().iter().all(|bytes| *bytes < 64 << 20), "a stalled stream is buffered: {:?}", sent());
    for mut exec in stalled {
        assert_eq!(exec.try_wait().unwrap(), None);
        exec.kill().and_then(|()| exec.wait()).unwrap();
    }
}

fn assert_commands_work(s: &Scenario<'_>) {
    let run = |words: &str| federate(s.sandbox, words).unwrap();
    let status: serde_json::Value =
        serde_json::from_str(&run("status -n dialled deployment/web -o json")).unwrap();
    let (member, copy) = (&status["members"][1], &status["objects"][0]["copies"][1]);
    assert_eq!((&member["live"], &copy["state"]), (&json!(true), &json!("InSync")), "{status}");
    let edited = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&edited, deployment("web", 4).to_string()).unwrap();
    assert!(run(&format!("plan -n dialled -f {}", edited.path().display())).contains("member-2"));
    let refused = s.federate("rotate member-2").unwrap_err();
    assert!(refused.contains("must name the hub's gateway"), "{refused}");

    let theirs = Cluster::new(s.sandbox, "member-2", "theirs");
    theirs.kubectl("create namespace theirs");
    theirs.apply(&config_map("settings", "x"));
    run("adopt -n theirs --member member-2");
    Cluster::new(s.sandbox, "hub", "theirs").await_field("configmaps/settings", "/data/key", "x");

    form_set(s);
    s.hub.apply(&export("web", json!({})));
    s.members.iter().for_each(|member| await_eq(|| sources(member, "web"), ["member-1", "member-2"]));
    s.hub.kubectl("delete clusterset prod");

    run("drain member-2");
    await_eq(|| s.split(WEB), [2, 0]);
    run("uncordon member-2");
}

#[test]
fn a_confined_member_keeps_to_its_namespaces_and_leaves_nothing_behind() {
    let sandbox = &disposable(1, &[]);
    let site = Site::new(sandbox, "member-1");
    let refused = federate(sandbox, "invite member-1 --namespaces granted").unwrap_err();
    assert!(refused.contains("unjoin it first"), "{refused}");
    federate(sandbox, "unjoin member-1").unwrap();
    site.system.await_gone(&format!("namespaces/{SYSTEM}"));

    let [granted, other] = ["granted", "withheld"].map(|name| Scenario::duplicated(sandbox, name));
    site.system.kubectl("create namespace granted");
    let refused = federate(sandbox, "invite member-1 --namespaces granted --take-over").unwrap_err();
    assert!(refused.contains("may not revoke another hub's tokens"), "{refused}");

    // An earlier manifest has left an account with every right.
    site.invite("");
    let manifest = federate(sandbox, "invite member-1 --namespaces granted").unwrap();
    assert!(site.apply(&manifest).unwrap_err().contains("cannot change roleRef"));
    let unconfined = site.start_agent();
    let log = await_text(|| unconfined.log(), "its account's rights are not those of the invitation");
    assert!(!site.hub.has(&site.cluster()));
    let remedy = log.split('`').find_map(|part| part.strip_prefix("kubectl delete -n federate-system "));
    site.system.kubectl(&format!("delete {}", remedy.unwrap()));
    drop(unconfined);
    site.apply(&manifest).unwrap();
    let _agent = site.start_agent();
    site.await_joined();
    [&other, &granted].iter().for_each(|s| s.hub.apply(&config_map("app", "x")));
    granted.await_copies("configmaps/app");
    granted.assert_settled();
    assert!(!site.system.has(&other.ns()));

    let account = Cluster::open("account", sandbox.kubectl(), site.account_kubeconfig(), SYSTEM);
    let own = format!("deployments/{}", site.agent_name());
    for action in
        ["list secrets", "create pods", &format!("patch {own}"), "list nodes", "list secrets -n default"]
    {
        assert!(account.try_kubectl(&format!("auth can-i {action}")).is_err(), "{action}");
    }

    federate(sandbox, "rotate member-1").unwrap();
    federate(sandbox, "unjoin member-1 --purge").unwrap();
    granted.members[0].await_gone("configmaps/app");
    let ours = "get deployments,secrets,serviceaccounts,configmaps,roles,rolebindings,clusterroles,clusterrolebindings";
    await_eq(|| site.system.kubectl(&format!("{ours} -A -o name -l federate.dev/joined-to")), "");
    await_eq(|| site.hub.list("clusterprofiles").len(), 0);
    assert!(!site.hub.has("configmaps/invitation-member-1"));
}

#[test]
fn the_sandboxs_agents_follow_a_move_and_an_unjoin_removes_them() {
    let (fleet, spare) = std::thread::scope(|scope| {
        let spare = scope.spawn(|| TestSandbox::start(0, &[]));
        (TestSandbox::start_with_agents(1, 1), spare.join().unwrap())
    });
    let (old, site) = (Scenario::new(&fleet, "moved"), Site::new(&fleet, "member-1"));
    old.hub.apply(&deployment("web", 2));
    old.await_rollout(WEB);
    old.assert_settled();
    let written = old.writes_to(&old.members[0]);

    federate(&fleet, &format!("move --to-kubeconfig {}", spare.kubeconfig(GATEWAY).display())).unwrap();
    await_metric(spare.controller_address(), &site.connected(2));
    let state = || decode(&site.system.field(&format!("secrets/{}", site.agent_name()), "/data/state"));
    await_eq(|| state().contains(&fleet.tunnel().unwrap().0.to_string()), false);
    block_on(fleet.stop_controller()).unwrap();

    let new = Cluster::new(&spare, GATEWAY, "moved");
    new.apply(&config_map("after", "x"));
    old.await_copies("configmaps/after");
    await_pods(&new, 2);
    let later = old.writes_to(&old.members[0]).split_off(written.len());
    assert_eq!(Vec::from_iter(later.iter().map(|write| &*write.name)), ["after"]);

    federate(&spare, "unjoin member-1").unwrap();
    site.system.await_gone(&format!("namespaces/{SYSTEM}"));
    assert_eq!(old.split(WEB), [2]);
}
