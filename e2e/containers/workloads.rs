//! Volumes, webhooks and Services that real pods use.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};

use super::{
    MEMBERS,
    load::during,
    node, share_federation,
    site::{Site, call, servers},
};
use crate::support::{
    Cluster, await_eq, await_text,
    objects::{config_map, list, object, placement, service, volume_claim},
};

fn mount(workload: &mut Value, name: &str, mut volume: Value) {
    let pod = &mut workload["spec"]["template"]["spec"];
    volume["name"] = name.into();
    pod["volumes"] = json!([volume]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": name, "mountPath": format!("/{name}")}]);
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn data_in_a_claim_is_there_after_scaling_to_zero_and_back() {
    let _federation = share_federation();
    let (site, mut web) = (Site::new("volume"), servers("web", 1));
    mount(&mut web, "data", json!({"persistentVolumeClaim": {"claimName": "data"}}));
    site.hub.apply(&list([volume_claim("data"), web]));
    site.expose(8002);
    let ask = |method, body| {
        site.await_rollout("web");
        let member = &site.members[site.split().iter().position(|pods| *pods > 0).unwrap()];
        let (address, mut answer) = ((node(member).1, 8002).into(), String::new());
        await_eq(|| call(address, method, "/data", body).map(|text| answer = text), Ok(()));
        answer
    };
    ask("PUT", "an order");
    site.hub.kubectl("scale deployment/web --replicas=0");
    await_eq(|| site.split(), [0, 0]);
    site.hub.kubectl("scale deployment/web --replicas=1");
    assert_eq!(ask("GET", ""), "an order");
    assert_eq!(site.members.iter().filter(|member| member.has("persistentvolumeclaims/data")).count(), 1);
}

/// Whether a member admits a ConfigMap of this name in the guarded namespace.
fn admit(member: &Cluster, name: &str) -> Result<String, String> {
    let path = "/api/v1/namespaces/guarded/configmaps?dryRun=All";
    member.request(Method::POST, path, &config_map(name, "a")).map(|answer| answer["kind"].to_string())
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn a_fail_closed_webhook_comes_and_goes_without_blocking_a_member() {
    let _federation = share_federation();
    let [site, guarded] = ["webhook", "guarded"].map(Site::new);
    guarded.members.iter().for_each(|member| await_eq(|| member.has("namespaces/guarded"), true));
    let pair = rcgen::generate_simple_self_signed(["hook.webhook.svc".into()]).unwrap();
    let tls = json!({"tls.crt": pair.cert.pem(), "tls.key": pair.signing_key.serialize_pem()});
    let mut backend = servers("hook", 1);
    mount(&mut backend, "tls", json!({"secret": {"secretName": "hook"}}));
    let webhook = json!({
        "name": "names.fixture.example",
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "webhook", "name": "hook"}, "caBundle": BASE64_STANDARD.encode(pair.cert.pem())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "guarded"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
    });
    let configuration = object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "names",
        json!({"webhooks": [webhook]}),
    );
    let await_guards = |wanted: [bool; 2]| {
        let is_guarded =
            |member| admit(member, "forbidden").is_err_and(|why| why.contains("the fixture forbids"));
        await_eq(|| guarded.members.each_ref().map(is_guarded), wanted);
    };

    let write_to_both = || admit(&guarded.members[0], "allowed").and(admit(&guarded.members[1], "allowed"));
    let outcomes = during(write_to_both, || {
        // The configuration comes first, which would block one plain cluster until the pods are ready.
        site.hub.apply(&list([
            configuration,
            object("v1", "Secret", "hook", json!({"stringData": tls})),
            service("hook", json!({"ports": [{"port": 443, "targetPort": 8443}]})),
            backend,
        ]));
        await_guards([true, true]);
        guarded.hub.apply(&list([config_map("forbidden", "a"), config_map("copied", "a")]));
        guarded.members.iter().for_each(|member| await_eq(|| member.has("configmaps/copied"), true));
        await_text(|| guarded.hub.kubectl("get events"), "the fixture forbids");

        let only_first = json!({"resources": [{"kind": "Deployment"}], "clusters": {"names": [MEMBERS[0]]}});
        site.hub.apply(&placement("first", only_first));
        await_eq(|| site.split(), [1, 0]);
        await_guards([true, false]);
        site.hub.kubectl("delete deployment hook");
        await_eq(|| site.split(), [0, 0]);
        await_guards([false, false]);
    });
    site.hub.kubectl("delete validatingwebhookconfiguration names");
    outcomes.assert_no_failure("pairs of writes");
}

#[test]
#[ignore = "needs kind; `just e2e-kind` runs it"]
fn an_exported_service_carries_traffic_between_members() {
    let _federation = share_federation();
    let site = Site::new("export");
    let [exporter, importer] = &site.members;
    site.members.iter().for_each(|member| await_eq(|| member.has("namespaces/export"), true));
    exporter.apply(&list([
        servers("web", 1),
        service("web", json!({"ports": [{"port": 80, "targetPort": 8080}]})),
        object("multicluster.x-k8s.io/v1beta1", "ServiceExport", "web", json!({})),
    ]));
    let mut client = servers("client", 1);
    client["spec"]["template"]["spec"]["containers"][0]["lifecycle"].take();
    importer.apply(&client);
    importer.kubectl("rollout status deployment/client --timeout=150s");

    let address = || importer.field("serviceimports/web", "/spec/ips/0");
    await_eq(|| address().is_string(), true);
    let words = format!("exec deployment/client -- fixture {}:80", super::text(&address()));
    await_text(
        || importer.try_kubectl(&words).unwrap_or_else(|failure| failure),
        &format!("{} 1", node(exporter).0),
    );
    exporter.kubectl("delete deployment/web service/web serviceexport/web");
    importer.await_gone("serviceimports/web");
    importer.kubectl("delete deployment/client");
}
