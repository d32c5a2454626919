//! The chart in containers, at its default replica counts.

use hickory_proto::rr::RecordType;
use http::Method;
use serde_json::{Value, json};

use super::{
    cluster, kubeconfig,
    load::during,
    node,
    release::{CHART, Release},
    run, share_federation,
    site::Site,
    take_federation,
};
use crate::support::{
    Cluster, await_eq, await_text, decode, lookup,
    metrics::{alerts, assert_all_are_served},
    objects::{config_map, object, secret},
};

const PORT: u16 = 8003;
const FORMAT_1_CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../e2e/compatibility/charts/1.tgz");

/// Asks for a site's name once, with no retry, and fails unless the answer has both members.
fn resolver(site: &Site) -> impl FnMut() -> Result<String, String> + Send + use<> {
    let (dns, name) = (Release::main().dns_address(), site.dns_name());
    move || match lookup::ask(dns, &name, RecordType::A) {
        Some(addresses) if addresses.len() == 2 => Ok(addresses.join(" ")),
        other => Err(format!("{other:?}")),
    }
}

/// Waits until a change on the hub reaches both members.
#[track_caller]
fn await_propagation(site: &Site, value: &str) {
    let hub = cluster("hub", site.namespace);
    await_eq(
        || hub.try_kubectl_with("apply --server-side -f -", &config_map("probe", value).to_string()).err(),
        None,
    );
    site.members.iter().for_each(|member| member.await_field("configmaps/probe", "/data/key", value));
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn an_upgrade_that_restarts_every_pod_fails_no_dns_query_and_loses_no_write() {
    let _federation = take_federation();
    let (release, site) = (Release::main(), Site::new("upgrade"));
    site.serve(2, PORT);
    let (pods, before, mut written) = (site.pods(), release.restarts(), 0);
    let write = || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        written += 1;
        let name = format!("load-{written}");
        site.hub
            .request(Method::POST, "/api/v1/namespaces/upgrade/configmaps", &config_map(&name, "a"))
            .map(|_| name)
    };
    let restart = ["controller", "apiServer", "controllerManager", "etcd"]
        .map(|part| format!("--set {part}.podAnnotations.run=next"));
    let upgrade = || release.upgrade(&format!("--set certificates.generation=2 {}", restart.join(" ")));
    let mut writes = None;
    during(resolver(&site), || writes = Some(during(write, upgrade))).assert_no_failure("DNS queries");

    assert!(release.restarts().keys().all(|pod| !before.contains_key(pod)));
    let writes = writes.unwrap().0;
    let accepted = Vec::from_iter(writes.iter().filter_map(|(_, outcome)| outcome.as_ref().ok()));
    println!("the hub accepted {} of {} writes", accepted.len(), writes.len());
    // A write that is under way when etcd changes its leader may fail.
    assert!(accepted.len() * 10 >= writes.len() * 9);
    for member in &site.members {
        await_eq(|| accepted.iter().find(|name| !member.has(&format!("configmaps/{name}"))), None);
    }
    assert_eq!(site.pods(), pods);
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn dns_answers_while_the_hub_is_down_and_a_new_controller_waits() {
    let _federation = take_federation();
    let (release, site) = (Release::main(), Site::new("outage"));
    site.serve(2, PORT);
    let servers = || release.restarts().into_keys().filter(|pod| pod.starts_with("hub-apiserver")).count();
    let outcomes = during(resolver(&site), || {
        release.host.kubectl("scale deployment/hub-apiserver --replicas=0");
        await_eq(servers, 0);
        release.host.kubectl("scale deployment/hub-controller --replicas=3");
        await_text(|| release.log("controller"), "waiting for the hub");
        await_text(|| release.log("controller"), "no longer leading");
        release.host.kubectl("scale deployment/hub-apiserver --replicas=2");
        release.await_ready();
    });
    let restarts = release.restarts();
    release.host.kubectl("scale deployment/hub-controller --replicas=2");
    outcomes.assert_no_failure("DNS queries");
    let is_controller = |pod: &str| pod.starts_with("hub-controller") && !pod.contains("manager");
    assert!(restarts.iter().all(|(pod, count)| !is_controller(pod) || *count == 0), "{restarts:?}");
    await_propagation(&site, "back");
    release.await_ready();
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn an_etcd_member_that_loses_its_volume_comes_back() {
    let _federation = take_federation();
    let (release, site) = (Release::main(), Site::new("volume-loss"));
    await_propagation(&site, "before");
    let volume = || release.host.field("persistentvolumeclaims/data-hub-etcd-0", "/metadata/uid");
    let lost = volume();
    release.host.kubectl("delete persistentvolumeclaim/data-hub-etcd-0 pod/hub-etcd-0");
    await_text(|| release.log("etcd"), "joins under a new ID");
    release.await_ready();
    assert_ne!(volume(), lost);
    await_eq(|| release.metric("federate_etcd_member_up"), [1.0; 3]);
    assert!(release.restarts().iter().all(|(pod, count)| !pod.starts_with("hub-etcd-0") || *count == 0));
    assert_all_are_served(alerts().1, &release.metrics());
    assert_eq!(site.hub.field("configmaps/probe", "/data/key"), "before");
    await_propagation(&site, "after");
}

/// Writes large ConfigMaps, named by `name`, until etcd is full.
fn fill(hub: &Cluster, name: impl Fn(usize) -> String) {
    let (text, path) = ("x".repeat(900_000), "/api/v1/namespaces/kube-public/configmaps");
    let write = |number: usize| {
        let (name, value) = (name(number), format!("{number}{text}"));
        match hub.request(Method::PUT, &format!("{path}/{name}"), &config_map(&name, &value))? {
            Value::Null => hub.request(Method::POST, path, &config_map(&name, &value)),
            updated => Ok(updated),
        }
    };
    assert!((0..500).any(|number| write(number).is_err_and(|why| why.contains("database space exceeded"))));
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn a_full_etcd_is_compacted_or_else_takes_a_higher_quota() {
    let _federation = take_federation();
    let (release, site) = (Release::main(), Site::new("quota"));
    fill(&site.hub, |_| "large".into());
    await_propagation(&site, "compacted");
    await_text(|| release.log("operator"), "takes writes again");

    // The operator frees what it can each time, until only live objects are left.
    let mut round = 0;
    let fill_again = || {
        round += 1;
        fill(&site.hub, |number| format!("large-{round}-{number}"));
        release.log("operator")
    };
    await_text(fill_again, "full of live objects");
    assert!(release.metric("federate_etcd_quota_used_ratio").iter().all(|ratio| *ratio > 0.8));
    release.upgrade("--set etcd.extraArgs={--quota-backend-bytes=1073741824}");
    await_propagation(&site, "raised");
    cluster("hub", "kube-public")
        .request(Method::DELETE, "/api/v1/namespaces/kube-public/configmaps", &Value::Null)
        .unwrap();
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn certificates_are_renewed_in_running_pods_and_a_new_authority_revokes_the_old() {
    let _federation = take_federation();
    let (release, site) = (Release::main(), Site::new("renewal"));
    let kept = || {
        let is_kept = |pod: &String| {
            pod.starts_with("hub-etcd") || (pod.starts_with("hub-controller") && !pod.contains("manager"))
        };
        Vec::from_iter(release.restarts().into_iter().filter(|(pod, _)| is_kept(pod)))
    };
    let certificate = || release.host.field("secrets/hub-etcd-tls", "/data/tls.crt");
    let (before, old) = (kept(), certificate());
    std::fs::copy(kubeconfig("hub"), kubeconfig("revoked")).unwrap();
    std::fs::copy(kubeconfig("direct"), kubeconfig("revoked-direct")).unwrap();
    release.upgrade("--set certificates.generation=3");
    assert_ne!(certificate(), old);
    // The servers come to present what their Secrets hold.
    for (workload, port, client) in [
        ("pod/hub-etcd-0", 2379, "hub-etcd-client-tls"),
        ("service/hub-apiserver", 6443, "hub-admin-tls"),
        ("service/hub-gateway", 6443, "hub-admin-tls"),
    ] {
        release.host.kubectl(&format!(
            "expose {workload} --name=probe --type=NodePort --port={port} --target-port={port}"
        ));
        let own = if port == 2379 { "hub-etcd-tls" } else { "hub-apiserver-tls" };
        await_eq(|| release.presents("probe", own, client), Ok(true));
        release.host.kubectl("delete service probe");
    }
    release.host.kubectl("delete secret hub-authority");
    await_text(|| release.log("operator"), "an authority has changed");
    release.await_ready();

    let assert_revoked = |name| {
        let revoked = cluster(name, "renewal").try_kubectl("get configmaps --insecure-skip-tls-verify");
        assert!(
            revoked.as_ref().is_err_and(|why| why.contains("logged in") || why.contains("tls:")),
            "{name}: {revoked:?}"
        );
    };
    assert_revoked("revoked-direct");
    release.fetch_direct();
    release.fetch_hub("renewal");
    await_propagation(&site, "renewed");
    for pod in before
        .iter()
        .filter_map(|(pod, _)| pod.split(' ').next())
        .filter(|pod| pod.starts_with("hub-controller"))
    {
        let words = format!("get --raw /api/v1/namespaces/hub/pods/{pod}:9470/proxy/readyz");
        await_eq(|| release.host.try_kubectl(&words).err(), None);
    }
    // A gateway has the new authority only once the kubelet has updated its controller's files.
    assert_revoked("revoked");
    assert_eq!(kept(), before);
    assert_eq!(release.metric("federate_certificate_expiry_timestamp_seconds").len(), 14);
    await_eq(|| release.metric("federate_etcd_member_up"), [1.0; 3]);
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn a_reinstall_resumes_with_its_keys_and_refuses_to_make_new_ones() {
    let _federation = take_federation();
    let (release, site) = (Release::main(), Site::new("reinstall"));
    site.serve(2, PORT);
    site.hub.apply(&secret("password", "a-hidden-value"));
    site.hub.apply(&config_map("settings", "a-plain-value"));
    let stored = |text: &str| {
        let volume = release.host.field("persistentvolumeclaims/data-hub-etcd-1", "/spec/volumeName");
        let path =
            release.host.field(&format!("persistentvolumes/{}", super::text(&volume)), "/spec/hostPath/path");
        run("docker", &format!("exec {} grep -rqF {text} {}", node(&release.host).0, super::text(&path)))
            .is_ok()
    };
    await_eq(
        || ["a-plain-value", "k8s:enc:secretbox:v1:", "a-hidden-value"].map(stored),
        [true, true, false],
    );

    let (pods, keys) = (site.pods(), release.host.field("secrets/hub-keys", "/data"));
    let values =
        run("helm", &format!("get values hub -o yaml -n hub --kubeconfig {}", kubeconfig("host").display()));
    std::fs::write(super::dir().join("last.yaml"), values.unwrap()).unwrap();
    release.helm("uninstall hub");
    await_eq(|| release.restarts().len(), 0);
    release.host.kubectl("delete secret hub-keys");
    release.install(CHART, &format!("--values {}", super::dir().join("last.yaml").display()));
    await_text(|| release.log("operator"), "hub-keys is missing");
    release.host.apply(&object("v1", "Secret", "hub-keys", json!({"data": keys})));
    release.await_ready();

    assert!(release.restarts().values().all(|count| *count == 0), "{:?}", release.restarts());
    assert_eq!(decode(&cluster("hub", "reinstall").field("secrets/password", "/data/key")), "a-hidden-value");
    await_propagation(&site, "resumed");
    resolver(&site)().unwrap();
    assert_eq!(site.pods(), pods);
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn a_release_of_format_1_upgrades_with_its_keys() {
    let _federation = share_federation();
    let release = Release::within("earlier");
    let url = format!("https://{}:30044", node(&release.host).1);
    let values =
        format!("apiServer.url={url},apiServer.service.nodePort=30044,controller.defaultPlacement=none");
    release.install(FORMAT_1_CHART, &format!("--create-namespace --set {values}"));
    let installed = std::time::Instant::now();
    release.await_ready();
    let hub = release.fetch_hub("default");
    hub.apply(&secret("password", "a-hidden-value"));
    let keys =
        || ["hub-keys", "hub-authority"].map(|name| release.host.field(&format!("secrets/{name}"), "/data"));
    let before = keys();

    // What is less than a minute older than the new chart's objects counts as part of the same install.
    await_eq(|| installed.elapsed().as_secs() > 62, true);
    release.upgrade("");
    assert_eq!(keys(), before);
    let log = release.log("operator");
    assert!(log.contains("recorded etcd=existing") && !log.contains("recorded etcd=new"), "{log}");
    // First with the kubeconfig from before the upgrade.
    for hub in [cluster("earlier", "default"), release.fetch_hub("default")] {
        assert_eq!(decode(&hub.field("secrets/password", "/data/key")), "a-hidden-value");
    }
    await_eq(
        || {
            hub.try_kubectl_with(
                "create -f -",
                &object(
                    "v1",
                    "Service",
                    "six",
                    json!({"spec": {"ipFamilies": ["IPv6"], "ports": [{"port": 80}]}}),
                )
                .to_string(),
            )
            .err()
        },
        None,
    );
    release.host.kubectl("delete namespace earlier --wait=false");
    await_eq(|| release.restarts().len(), 0);
}
