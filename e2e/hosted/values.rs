//! The chart's values, with no cluster.

use serde_json::{Value, json};

use super::{args, helm, helms, render};

#[test]
fn the_chart_passes_lint() {
    for program in helms() {
        let output = helm(&program, "lint --strict CHART", &json!({})).unwrap();
        assert!(output.contains("0 chart(s) failed"), "{output}");
    }
}

#[test]
fn bad_values_fail_the_schema() {
    let helms = helms();
    for (setting, blamed) in [
        ("replicaCount=2", "replicaCount"),
        ("controller.replica=2", "replica"),
        ("controller.replicas=0", "/controller/replicas"),
        ("controller.defaultPlacement=everywhere", "/controller/defaultPlacement"),
        ("controller.federationName=Prod", "/controller/federationName"),
        ("controller.logFormat=xml", "/controller/logFormat"),
        ("controller.extraArgs={verbose}", "/controller/extraArgs/0"),
        ("controller.resources.limits.memory=1GB", "/controller/resources/limits/memory"),
        ("apiServer.url=http://hub.example", "/apiServer/url"),
        ("apiServer.service.nodePort=30443", "/apiServer/service/nodePort"),
        ("gateway.url=http://hub.example", "/gateway/url"),
        ("gateway.service.nodePort=30443", "/gateway/service/nodePort"),
        ("gateway.service.type=Ingress", "/gateway/service/type"),
        ("tunnel.url=tunnel.example:443", "/tunnel/url"),
        ("tunnel.service.type=ClusterIP,tunnel.service.nodePort=30443", "/tunnel/service/nodePort"),
        ("certificates.proxy.secretPrefix=mine", "proxy"),
        ("apiServer.serviceRange=999.0.0.0/16", "/apiServer/serviceRange"),
        ("apiServer.extraHosts={a:6443}", "/apiServer/extraHosts/0"),
        ("dns.provider=embedded,dns.zoneName=example.com,dns.ttl=25h", "/dns/ttl"),
        ("etcd.replicas=2", "/etcd/replicas"),
        ("etcd.storage.size=big", "/etcd/storage/size"),
        ("etcd.external.endpoints={https://etcd.example:2379}", "/etcd/external/secret"),
        ("oidc.issuerUrl=https://login.example", "/oidc/clientId"),
        ("oidc.prefix=federate:", "/oidc/prefix"),
        ("oidc.prefix=", "/oidc/prefix"),
        ("dns.provider=bind", "/dns/provider"),
        ("dns.provider=embedded", "/dns/zoneName"),
        ("dns.zoneName=example.com", "/dns/zoneName"),
        ("dns.provider=rfc2136,dns.zoneName=example.com,dns.server=ns:53", "/dns/tsigSecret"),
        ("certificates.days=0", "/certificates/days"),
        ("certificates.hub.secretPrefix=a,certificates.hub.issuerRef.name=b", "/certificates/hub/issuerRef"),
        ("certificates.etcd.issuerRef.kind=Issuer", "/certificates/etcd/issuerRef"),
        ("dns.service.protocols={TCP}", "/dns/service/protocols"),
        ("runAs.runAsUser=0", "/runAs/runAsUser"),
    ] {
        for program in &helms {
            let failure = helm(program, &format!("template hub CHART --set {setting}"), &json!({}));
            let failure = failure.err().unwrap_or_else(|| panic!("{setting} was accepted"));
            assert!(failure.contains("schema") && failure.contains(blamed), "{setting}: {failure}");
        }
    }
}

#[test]
fn by_default_two_controllers_place_nothing() {
    let objects = render(&json!({}));
    assert!(args(&objects, "hub-controller").contains(&"--default-placement=none".to_owned()));
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let controller = of_kind("Deployment").find(|object| object["metadata"]["name"] == "hub-controller");
    assert_eq!(controller.unwrap()["spec"]["replicas"], 2);
    let budgets: Vec<&Value> = of_kind("PodDisruptionBudget").map(|b| &b["metadata"]["name"]).collect();
    assert_eq!(budgets, ["hub-apiserver", "hub-controller", "hub-etcd"]);
}

/// `run` checks its flags before it looks for the hub, so a complaint about the kubeconfig means that it took them.
#[test]
fn the_controller_takes_the_flags_of_every_dns_provider() {
    let absent = tempfile::tempdir().unwrap();
    for dns in [
        json!({"provider": "embedded", "zoneName": "example.com", "nameServers": ["a.example", "b.example"]}),
        json!({"provider": "rfc2136", "zoneName": "example.com", "server": "127.0.0.1:53", "tsigSecret": "key"}),
        json!({"provider": "aws-route53", "zoneId": "Z1", "suffix": "example.com", "ttl": "1m"}),
        json!({"provider": "google-clouddns", "zoneName": "example.com", "project": "shop"}),
        json!({"provider": "external-dns", "suffix": "example.com", "resolvers": ["127.0.0.1:53"]}),
    ] {
        let mut args = args(&render(&json!({"dns": dns})), "hub-controller");
        assert!(args.contains(&format!("--dns-provider={}", super::text(&dns["provider"]))));
        let replaced = ["--kubeconfig=", "--listen=", "--gateway-listen="];
        args.retain(|arg| !replaced.iter().any(|flag| arg.starts_with(flag)));
        let mut run = std::process::Command::new(env!("CARGO_BIN_EXE_federate"));
        run.args(["run", "--listen=127.0.0.1:0", "--gateway-listen=127.0.0.1:0", "--kubeconfig"]);
        run.arg(absent.path().join("hub")).args(args);
        let failure = crate::support::outcome(run.output().unwrap()).unwrap_err();
        assert!(failure.contains("cannot read the kubeconfig"), "{dns}: {failure}");
    }
}

#[test]
fn a_tunnel_is_exposed_only_when_it_has_a_url() {
    let service =
        |objects: &[Value]| objects.iter().find(|object| object["metadata"]["name"] == "hub-tunnel").cloned();
    let without = render(&json!({}));
    assert!(service(&without).is_none() && !args(&without, "hub-controller").concat().contains("--tunnel-"));

    let objects = render(&json!({"tunnel": {"url": "https://tunnel.example", "keySecret": "mine"}}));
    assert_eq!(service(&objects).unwrap()["spec"]["type"], "LoadBalancer");
    assert!(args(&objects, "hub-controller").contains(&"--tunnel-url=https://tunnel.example".to_owned()));
    let text = json!(objects).to_string();
    assert!(text.contains(r#""secretName":"mine""#) && !text.contains("hub-tunnel-key"));
}

#[test]
fn every_rendering_is_the_same_and_has_no_key() {
    let objects = render(&json!({}));
    assert_eq!(objects, render(&json!({})));
    let secrets = Vec::from_iter(objects.iter().filter(|object| object["kind"] == "Secret"));
    assert_eq!(secrets.len(), 8);
    assert!(secrets.iter().all(|secret| secret["data"].is_null() && secret["stringData"].is_null()));
}

#[test]
fn any_release_name_gives_valid_service_names() {
    for (release, service) in [("1hub", "federate-1hub-apiserver"), ("eu.hub", "eu-hub-apiserver")] {
        let rendered = helm(&helms()[0], &format!("template {release} CHART"), &json!({})).unwrap();
        assert!(rendered.contains(&format!("server: https://{service}.default.svc:6443")), "{release}");
    }
}

#[test]
fn etcds_quota_follows_its_volume() {
    for (size, bytes) in [("8Gi", 3_435_973_836u64), ("500M", 200_000_000), ("1Ti", 8 << 30)] {
        let flags = args(&render(&json!({"etcd": {"storage": {"size": size}}})), "hub-etcd");
        assert!(flags.contains(&format!("--quota-backend-bytes={bytes}")), "{size}: {flags:?}");
    }
}

#[test]
fn an_install_on_eks_must_say_how_dns_gets_its_load_balancer() {
    let install = |service: Value| {
        let dns = json!({"provider": "embedded", "zoneName": "example.com", "service": service});
        helm(&helms()[1], "template hub CHART --kube-version v1.34.1-eks-113cf36", &json!({"dns": dns}))
    };
    assert!(install(json!({})).unwrap_err().contains("both UDP and TCP"));
    let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-type": "nlb"});
    let rendered = install(json!({"protocols": ["UDP"], "annotations": annotations})).unwrap();
    assert!(rendered.contains("targetPort: dns-udp") && !rendered.contains("targetPort: dns-tcp"));
}

#[test]
fn cert_manager_is_asked_for_the_secrets_that_pods_mount() {
    let objects = render(
        &json!({"certificates": {"hub": {"issuerRef": {"name": "ca"}}}, "apiServer": {"extraHosts": ["::1"]}}),
    );
    let asked = Vec::from_iter(
        objects.iter().filter(|object| object["kind"] == "Certificate").map(|object| &object["spec"]),
    );
    let users = Vec::from_iter(asked.iter().map(|spec| &spec["commonName"]));
    assert_eq!(
        users,
        ["federate:admin", "kube-apiserver", "federate:controller", "system:kube-controller-manager"]
    );
    assert_eq!(asked[1]["ipAddresses"], json!(["127.0.0.1", "::1"]));
    let mounted =
        Value::from_iter(objects.iter().map(|object| object["spec"]["template"]["spec"]["volumes"].clone()))
            .to_string();
    assert!(asked[1..].iter().all(|spec| mounted.contains(&spec["secretName"].to_string())));
}
