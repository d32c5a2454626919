//! What the chart renders for the gateway, with no cluster.

use serde_json::{Value, json};

use super::{args, helm, helms, items, render, text};

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
}

/// The values of a Deployment's flag, one for each time that it is given.
fn flag(objects: &[Value], workload: &str, name: &str) -> Vec<String> {
    let prefix = format!("--{name}=");
    args(objects, workload).iter().filter_map(|arg| arg.strip_prefix(&prefix).map(str::to_owned)).collect()
}

/// The Secret's name and the key behind the file that a flag names.
fn source(objects: &[Value], workload: &str, name: &str) -> String {
    let path = flag(objects, workload, name).remove(0);
    let (directory, file) = path.rsplit_once('/').unwrap();
    let pick = |list: &Value, field: &str, wanted: &str| {
        items(list).iter().find(|item| item[field] == wanted).expect(&path).clone()
    };
    let pod = &find(objects, "Deployment", workload)["spec"]["template"]["spec"];
    let mount = pick(&pod["containers"][0]["volumeMounts"], "mountPath", directory);
    let secret = &pick(&pod["volumes"], "name", text(&mount["name"]))["secret"];
    format!("{}/{}", text(&secret["secretName"]), text(&pick(&secret["items"], "path", file)["key"]))
}

/// What the operator is told about the certificate in one Secret.
fn request(objects: &[Value], secret: &str) -> Value {
    let release: Value = serde_json::from_str(&flag(objects, "hub-operator", "release")[0]).unwrap();
    items(&release["certificates"]).iter().find(|request| request["secret"] == secret).unwrap().clone()
}

#[test]
fn with_any_issuer_the_gateway_serves_as_the_api_server_and_alone_has_the_proxy_key() {
    for (issuer, serving) in [
        (json!({}), "hub-apiserver-tls"),
        (json!({"secretPrefix": "mine"}), "mine-apiserver"),
        (json!({"issuerRef": {"name": "ca"}}), "hub-apiserver-cert"),
    ] {
        let objects = render(&json!({
            "certificates": {"hub": issuer, "etcd": issuer},
            "gateway": {"url": "https://gateway.example:443"},
        }));
        for (name, key) in
            [("tls-cert-file", "tls.crt"), ("tls-key-file", "tls.key"), ("client-ca-file", "ca.crt")]
        {
            assert_eq!(
                source(&objects, "hub-controller", &format!("gateway-{name}")),
                format!("{serving}/{key}")
            );
        }
        let hosts = &request(&objects, serving)["hosts"];
        for host in ["hub-gateway.default.svc", "gateway.example", "hub-apiserver.default.svc"] {
            assert!(items(hosts).contains(&host.into()), "{hosts}");
        }

        assert_eq!(
            request(&objects, "hub-proxy-tls"),
            json!({"secret": "hub-proxy-tls", "signer": "proxy", "user": "federate:gateway", "hosts": []})
        );
        assert_eq!(flag(&objects, "hub-apiserver", "requestheader-allowed-names"), ["federate:gateway"]);
        assert_eq!(source(&objects, "hub-apiserver", "requestheader-client-ca-file"), "hub-proxy-tls/ca.crt");
        assert_eq!(source(&objects, "hub-controller", "gateway-proxy-cert-file"), "hub-proxy-tls/tls.crt");
        assert_eq!(source(&objects, "hub-controller", "gateway-proxy-key-file"), "hub-proxy-tls/tls.key");
        let others = objects.iter().filter(|object| object["metadata"]["name"] != "hub-controller");
        let secrets = others
            .flat_map(|object| items(&object["spec"]["template"]["spec"]["volumes"]))
            .map(|volume| &volume["secret"])
            .filter(|secret| text(&secret["secretName"]).starts_with("hub-proxy"));
        assert_eq!(
            Vec::from_iter(secrets),
            [&json!({"secretName": "hub-proxy-tls", "items": [{"key": "ca.crt", "path": "ca.crt"}]})]
        );
    }
}

#[test]
fn the_gateways_service_leads_to_the_controllers_which_use_the_direct_address() {
    let wanted = json!({"type": "NodePort", "nodePort": 30443, "annotations": {"a": "b"}});
    let objects = render(&json!({"gateway": {"service": wanted}}));
    let service = find(&objects, "Service", "hub-gateway");
    let pod = &find(&objects, "Deployment", "hub-controller")["spec"]["template"];
    assert_eq!(service["metadata"]["annotations"], wanted["annotations"]);
    assert_eq!(
        service["spec"],
        json!({
            "type": "NodePort",
            "selector": pod["metadata"]["labels"],
            "ports": [{"name": "https", "port": 6443, "targetPort": "gateway", "nodePort": 30443}],
        })
    );
    let ports = items(&pod["spec"]["containers"][0]["ports"]);
    assert!(ports.contains(&json!({"name": "gateway", "containerPort": 6443})), "{ports:?}");
    assert_eq!(flag(&objects, "hub-controller", "gateway-listen"), [":6443"]);

    assert_eq!(find(&objects, "Service", "hub-apiserver")["spec"]["type"], "ClusterIP");
    let kubeconfig = text(&find(&objects, "ConfigMap", "hub-kubeconfig")["data"]["kubeconfig"]);
    assert!(kubeconfig.contains("server: https://hub-apiserver.default.svc:6443"), "{kubeconfig}");
}

#[test]
fn a_controller_serves_on_until_its_services_have_dropped_it() {
    for (values, delay) in [
        (json!({}), "5s"),
        (json!({"dns": {"provider": "external-dns", "suffix": "example.com"}}), "5s"),
        (json!({"dns": {"provider": "embedded", "zoneName": "example.com"}}), "15s"),
    ] {
        assert_eq!(flag(&render(&values), "hub-controller", "shutdown-delay"), [delay], "{values}");
    }
}

#[test]
fn the_notes_say_how_to_reach_the_gateway() {
    for (values, wanted) in [
        (json!({}), "port-forward service/hub-gateway 6443"),
        (json!({}), "{.data.direct\\.kubeconfig}"),
        (json!({"gateway": {"url": "https://gateway.example"}}), "The hub is at https://gateway.example."),
        (json!({"apiServer": {"url": "https://hub.example"}}), "set gateway.url"),
        (json!({"certificates": {"hub": {"secretPrefix": "mine"}}}), "hub-gateway.default.svc"),
    ] {
        let output = helm(&helms()[1], "install hub CHART --dry-run=client", &values).unwrap();
        let (_, notes) = output.split_once("NOTES:").unwrap();
        assert!(notes.contains(wanted), "{notes}");
    }
}
