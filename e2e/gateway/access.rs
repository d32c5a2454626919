//! The hub decides who may.

use serde_json::{Value, json};

use super::{assert_has, await_pods, gateway, name};
use crate::support::{
    Cluster, Scenario, await_eq, await_text, block_on,
    objects::{deployment, object, refusal},
    sandbox::{GATEWAY, local},
};

/// The gateway as a new account reaches it, with a token and this role in the scenario's namespace.
pub fn account(s: &Scenario<'_>, role: &str) -> Cluster {
    let name = format!("{}-{role}", s.namespace);
    Cluster::new(s.sandbox, "hub", "federate-system").kubectl(&format!("create serviceaccount {name}"));
    s.hub.kubectl(&format!(
        "create rolebinding {name} --clusterrole={role} --serviceaccount=federate-system:{name}"
    ));
    let token = s.hub.kubectl(&format!("create token {name} --namespace=federate-system"));
    let file = s.sandbox.dir().join(format!("{name}.json"));
    let mut config: Value = serde_json::from_str(&gateway(s).kubectl("config view --raw -o json")).unwrap();
    config["users"][0]["user"] = json!({"token": token.trim()});
    std::fs::write(&file, config.to_string()).unwrap();
    let user = Cluster::open(&name, s.sandbox.kubectl(), file, &s.namespace);
    await_eq(|| user.try_kubectl("auth can-i list pods").is_ok(), true);
    user
}

fn send(user: &Cluster, request: http::request::Builder, body: &str) -> (u16, String) {
    let client = user.raw_client();
    block_on(async {
        let response = client.send(request.body(body.as_bytes().to_vec().into()).unwrap()).await.unwrap();
        let code = response.status().as_u16();
        (code, String::from_utf8_lossy(&response.into_body().collect_bytes().await.unwrap()).into_owned())
    })
}

#[test]
fn a_caller_is_who_they_are_directly_and_never_who_they_claim() {
    let s = Scenario::new(local(), "callers");
    let (g, viewer) = (gateway(&s), account(&s, "view"));
    for flags in ["", "--as=kim --as-group=a --as-group=b"] {
        let words = format!(
            "auth whoami -o jsonpath={{.status.userInfo.username}}{{.status.userInfo.groups}} {flags}"
        );
        assert_eq!(g.kubectl(&words), s.hub.kubectl(&words));
    }
    let claiming = || {
        let request = http::Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews");
        request
            .header("content-type", "application/json")
            .header("x-remote-user", "root")
            .header("x-remote-group", "claimed")
    };
    for (user, name) in [(&g, "\"admin\""), (&viewer, "federate-system:callers-view")] {
        let (_, review) = send(user, claiming(), "{}");
        assert!(review.contains(name) && !review.contains("claimed") && !review.contains("root"), "{review}");
    }
    assert_has(&viewer.try_kubectl("get pods --as=admin").unwrap_err(), &["cannot impersonate"]);

    let pki = local().dir().join("pki");
    let config = std::fs::read_to_string(local().kubeconfig(GATEWAY)).unwrap();
    let proxy = pki.join("hub/front-proxy");
    let (public, _) = config.split_once("    client-certificate-data").unwrap();
    let strangers = [
        "    token: wrong".to_owned(),
        format!("    client-certificate: {0}/client.crt\n    client-key: {0}/client.key", proxy.display()),
    ];
    for (index, credential) in strangers.iter().enumerate() {
        let file = local().dir().join(format!("stranger-{index}.yaml"));
        std::fs::write(&file, format!("{public}{credential}\n")).unwrap();
        let stranger = Cluster::open("stranger", local().kubectl(), file, "callers");
        for path in
            ["/api/v1/pods", "/api/v1/namespaces/callers/pods/a.member-1/log", "/clusters/member-1/version"]
        {
            assert_eq!(
                send(&stranger, http::Request::get(path).header("x-remote-user", "admin"), "").0,
                401,
                "{path}"
            );
        }
    }
}

#[test]
fn a_viewer_reads_and_cannot_exec_or_delete() {
    let s = Scenario::new(local(), "viewed");
    s.hub.apply(&deployment("web", 1));
    let viewer = account(&s, "view");
    let pod = &await_pods(&viewer, 1)[0];
    assert_has(&viewer.kubectl(&format!("logs {pod}")), &["is simulated"]);
    assert_has(&viewer.kubectl("top pods"), &[pod]);
    let bare = pod.rsplit_once('.').unwrap().0;
    for words in
        ["exec POD -- sh", "attach POD", "port-forward POD :80", "delete pod POD", "debug POD --image=a"]
    {
        let refusal = viewer.try_kubectl(&words.replace("POD", pod)).unwrap_err();
        assert_has(&refusal, &["is forbidden: User \"system:serviceaccount:federate-system:viewed-view\""]);
    }
    s.hub.kubectl("create role peek --verb=get --resource=pods/exec");
    s.hub.kubectl("create rolebinding peek --role=peek --serviceaccount=federate-system:viewed-view");
    await_eq(|| viewer.try_kubectl("auth can-i get pods --subresource=exec").is_ok(), true);
    for name in [pod, bare] {
        let request =
            http::Request::get(format!("/api/v1/namespaces/viewed/pods/{name}/exec?command=sh&stdout=true"));
        let (code, answer) =
            send(&viewer, request.header("connection", "Upgrade").header("upgrade", "websocket"), "");
        assert!(code == 403 && answer.contains("cannot create resource"), "{answer}");
    }
    assert_has(
        &gateway(&s).try_kubectl(&format!("logs {pod} --as=nobody")).unwrap_err(),
        &["User \"nobody\" cannot get"],
    );

    let log = s.sandbox.controller_log();
    let is_logged = |parts: &[&str]| {
        log.lines().any(|line| line.contains(" audit ") && parts.iter().all(|part| line.contains(part)))
    };
    assert!(is_logged(&["viewed-view", &format!("{pod}/log"), "allowed=true"]));
    assert!(is_logged(&["viewed-view", "command=sh", "allowed=false"]));
    assert!(is_logged(&["viewed-view", "verb=\"list\"", "allowed=true"]));
    assert!(is_logged(&["user=\"admin\"", "impersonated=\"nobody\"", pod]));
}

#[test]
fn a_tenant_sees_no_other_namespace_and_no_foreign_pod() {
    let (s, other) = (Scenario::duplicated(local(), "tenant-a"), Scenario::new(local(), "tenant-b"));
    s.hub.apply(&deployment("web", 1));
    other.hub.apply(&deployment("web", 1));
    let tenant = account(&s, "admin");
    let (own, others) = (await_pods(&tenant, 3), await_pods(&gateway(&other), 1));
    for words in [
        "get pods -A",
        "get pods -n tenant-b",
        "get pods -n tenant-b --watch-only",
        "top pods -A",
        "get events -A",
    ] {
        assert_has(&tenant.try_kubectl(words).unwrap_err(), &["Forbidden"]);
    }
    assert_has(&tenant.try_kubectl(&format!("logs -n tenant-b {}", others[0])).unwrap_err(), &["Forbidden"]);
    assert_has(&tenant.try_kubectl("get --raw /clusters/member-1/api/v1/pods").unwrap_err(), &["Forbidden"]);
    let continued = gateway(&s).field("/api/v1/pods?limit=1", "/metadata/continue");
    assert_eq!(
        send(
            &tenant,
            http::Request::get(format!("/api/v1/pods?limit=1&continue={}", continued.as_str().unwrap())),
            ""
        )
        .0,
        403
    );

    // The member's own pods, with our label and the name of our Deployment.
    let member = &s.members[0];
    let federation = member.field("deployments/web", "/metadata/labels/federate.dev~1managed-by");
    member.apply(&deployment("theirs", 1));
    let metadata = json!({
        "labels": {"federate.dev/managed-by": federation},
        "ownerReferences": [
            {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "another", "controller": true},
            {"apiVersion": "apps/v1", "kind": "Deployment", "name": "theirs", "uid": member.field("deployments/theirs", "/metadata/uid")},
        ],
    });
    let spec = json!({"containers": [{"name": "app", "image": "app"}]});
    member.apply(&object("v1", "Pod", "theirs", json!({"metadata": metadata, "spec": spec})));
    await_eq(|| member.list("pods").iter().filter(|pod| pod["status"]["phase"] == "Running").count(), 3);
    assert_eq!(await_pods(&tenant, 3), own);
    for words in ["get events", "top pods", "get pods -o yaml"] {
        assert!(!tenant.kubectl(words).contains("theirs"), "{words}");
    }
    for pod in member.list("pods").iter().map(name).filter(|name| name.starts_with("theirs")) {
        for (method, path) in [
            ("GET", ".member-1"),
            ("GET", "/log"),
            ("POST", ".member-1/exec?command=sh&stdout=1"),
            ("DELETE", ".member-1"),
            ("DELETE", ""),
        ] {
            let request = http::Request::builder()
                .method(method)
                .uri(format!("/api/v1/namespaces/tenant-a/pods/{pod}{path}"));
            assert_eq!(send(&tenant, request, "").0, 404, "{method} {pod}{path}");
        }
    }

    s.hub.kubectl("create role debug --verb=patch --resource=pods/ephemeralcontainers");
    s.hub.kubectl("create rolebinding debug --role=debug --serviceaccount=federate-system:tenant-a-admin");
    s.hub.apply(&refusal("tenant-a", "pods", &["CREATE"], "'no tools here'"));
    let refused =
        |words: &str| await_text(|| tenant.try_kubectl(words).unwrap_or_else(|error| error), "no tools here");
    refused("run probe --image=app --dry-run=server");
    assert_has(
        &refused(&format!("debug {} --image=tools --profile=general", own[0])),
        &["the hub refuses such a container"],
    );
    assert_eq!(tenant.field(&format!("pods/{}", own[0]), "/spec/ephemeralContainers"), Value::Null);
}

#[test]
fn the_hubs_controllers_never_touch_a_members_pod() {
    let s = Scenario::duplicated(local(), "collected");
    let g = gateway(&s);
    g.apply(&deployment("web", 1));
    await_pods(&g, 3);
    s.await_rollout("deployments/web");
    let uids = || {
        Vec::from_iter(
            s.members.iter().flat_map(|member| member.list("pods")).map(|pod| pod["metadata"]["uid"].clone()),
        )
    };
    let before = uids();
    // The pods are shown as this ReplicaSet's, so a collector that saw them would delete them.
    g.kubectl("delete replicasets --all --cascade=foreground");
    g.kubectl("delete namespace collected --cascade=orphan");
    assert_eq!(uids(), before);
    assert_eq!(g.list("pods"), [] as [Value; 0], "released pods are no longer ours");
}
