//! The gateway while a member, the hub or the gateway itself is away, and during pauses.

use std::{collections::BTreeSet, process::Stdio};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, reflector, watcher},
};
use tokio_util::task::AbortOnDropHandle;

use super::{assert_has, await_pods, gateway, warnings, watches};
use crate::{
    faults::{await_reason, restart_controller, store_credential, stored_credential, try_join},
    support::{
        Scenario, await_eq, await_text, block_on,
        objects::deployment,
        outcome,
        pool::{disposable, pooled},
        sandbox::{GATEWAY, closed_port},
    },
};

#[test]
fn watches_and_lists_outlast_a_member_and_the_gateway_and_need_the_hub() {
    let sandbox = &pooled(2, &[]);
    let s = Scenario::duplicated(sandbox, "outlast");
    let g = gateway(&s);
    g.apply(&deployment("web", 1));
    let first = await_pods(&g, 2);
    let (store, writer) = reflector::store::<Pod>();
    let events = watcher(Api::namespaced(g.raw_client(), "outlast"), Default::default())
        .default_backoff()
        .reflect(writer);
    let _informer = AbortOnDropHandle::new(crate::support::runtime().spawn(events.for_each(async |_| ())));
    let cached = || BTreeSet::from_iter(store.state().iter().map(|pod| pod.name_any()));
    await_eq(cached, BTreeSet::from_iter(first.clone()));
    // This is one of client-go's informers.
    let wait = format!(
        "wait pod/{} --for=jsonpath={{.metadata.labels.seen}}=yes --timeout=300s",
        first.iter().find(|pod| pod.ends_with("-2")).unwrap()
    );
    let waiting = g.command(&wait).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    await_text(|| sandbox.controller_log(), "fieldSelector=metadata.name%3Dweb-");

    let before = g.get("pods");
    s.members[1].kubectl("label pods --all early=yes");
    block_on(sandbox.stop_member("member-2")).unwrap();
    assert_has(&warnings(&g, "get pods", ""), &["Warning: the pods of member-2 are left out"]);
    g.kubectl("scale deployment web --replicas=2");
    await_eq(|| cached().len(), 3);
    block_on(sandbox.start_member("member-2")).unwrap();
    await_eq(cached, BTreeSet::from_iter(await_pods(&g, 4)));
    // `kubectl get --watch` does not list again, and the member's watch cache begins after this version.
    let version = before["metadata"]["resourceVersion"].as_str().unwrap();
    let mut pods = first.iter().map(|name| (name.clone(), "Running".into())).collect();
    // The label and the new pods arrive in any order. The watch fails if one of them never does.
    let mut is_labelled = false;
    watches::watch(
        &g,
        &format!("/api/v1/namespaces/outlast/pods?watch=1&resourceVersion={version}"),
        |event| {
            watches::apply(&mut pods, event);
            is_labelled |= event["object"]["metadata"]["labels"]["early"] == "yes";
            is_labelled && pods.len() == 4
        },
    );

    restart_controller(sandbox, &[]);
    s.members[1].kubectl("label pods --all seen=yes");
    outcome(waiting.wait_with_output().unwrap()).unwrap();
    g.kubectl("scale deployment web --replicas=1");
    let last = await_pods(&g, 2);
    await_eq(cached, BTreeSet::from_iter(last.clone()));

    block_on(sandbox.stop_hub()).unwrap();
    for path in ["pods".to_owned(), format!("pods/{}/log", last[0])] {
        let refusal = g.try_kubectl(&format!("get --raw /api/v1/namespaces/outlast/{path}")).unwrap_err();
        assert_has(&refusal, &["the gateway cannot reach the hub"]);
    }
    block_on(sandbox.start_hub()).unwrap();
    await_pods(&g, 2);
}

#[test]
fn a_pause_stops_changes_and_no_reads() {
    let sandbox = &pooled(1, &[]);
    let s = Scenario::new(sandbox, "still");
    let g = gateway(&s);
    g.apply(&deployment("web", 1));
    let pod = &await_pods(&g, 1)[0];
    let assert_still = |why: &str| {
        await_text(
            || g.try_kubectl(&format!("delete pod {pod} --dry-run=server")).unwrap_or_else(|error| error),
            why,
        );
        for words in [format!("exec {pod} -- sh"), format!("debug {pod} --image=tools --profile=general")] {
            assert_has(&g.try_kubectl(&words).unwrap_err(), &[why]);
        }
        let deployment = "/clusters/member-1/apis/apps/v1/namespaces/still/deployments/web";
        assert_has(&g.try_kubectl(&format!("delete --raw {deployment}")).unwrap_err(), &[why]);
        assert_has(&g.kubectl(&format!("get --raw {deployment}")), &["federate.dev/managed-by"]);
        assert_has(&g.kubectl(&format!("logs {pod}")), &["is simulated"]);
    };
    for (scope, why) in [("", "the federation is paused"), ("member-1", "the member is paused")] {
        s.federate(&format!("pause {scope}")).unwrap();
        assert_still(why);
        s.federate(&format!("resume {scope}")).unwrap();
    }
    assert_has(&warnings(&g, "annotate deployment web federate.dev/paused=true", ""), &["is paused"]);
    assert_still("the object is paused");
    assert!(
        sandbox
            .controller_log()
            .lines()
            .any(|line| line.contains("/exec?") && line.contains("allowed=false"))
    );
    assert_eq!(await_pods(&g, 1), std::slice::from_ref(pod));
}

#[test]
fn a_confined_member_is_listed_and_commands_reach_one_that_they_cannot_dial() {
    let sandbox = &disposable(1, &[]);
    let s = Scenario::new(sandbox, "confined");
    let g = gateway(&s);
    s.await_copies(&s.ns());
    s.federate("unjoin member-1").unwrap();
    try_join(&s, "member-1", "--namespaces confined").unwrap();
    g.apply(&deployment("web", 1));
    let pod = &await_pods(&g, 1)[0];
    assert_has(&g.kubectl("get pods -A"), &[pod]);
    s.await_rollout("deployments/web");

    // 127.1 is this machine, but is not exempt from a proxy. So a command whose proxy is down cannot dial the member.
    let mut credential = stored_credential(sandbox, "member-1");
    credential["clusters"][0]["cluster"]["tls-server-name"] = "localhost".into();
    store_credential(sandbox, "member-1", &credential);
    let server =
        s.hub.field("clusters/member-1", "/spec/server").as_str().unwrap().replace("127.0.0.1", "127.1");
    s.hub.patch("clusters/member-1", &serde_json::json!({"spec": {"server": server}}));
    await_reason(&s, "member-1", "Ready");
    let (_socket, closed) = closed_port();
    let federate = |words: &str, hub: &str| {
        let mut command = s.command(words);
        command.env("KUBECONFIG", sandbox.kubeconfig(hub)).env("HTTPS_PROXY", format!("http://{closed}"));
        outcome(command.env_remove("NO_PROXY").env_remove("no_proxy").output().unwrap())
    };
    await_eq(|| federate("status deployment/web -n confined", GATEWAY).err(), None);
    assert_has(&federate("unjoin member-1", "hub").unwrap_err(), &["cannot be cleaned up"]);
    federate("unjoin member-1", GATEWAY).unwrap();
    s.members[0].await_gone(&crate::faults::account_parts(sandbox)[0]);
}
