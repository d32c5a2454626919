//! A user who administers one hub namespace, and so may write its Placements, gains nothing outside it.

use serde_json::{Value, json};

use crate::{
    dns::{lookup, name},
    support::{
        Scenario, await_eq, await_text,
        objects::{
            IMAGE, cluster_placement, config_map, deployment, list, object, on, placement, refusal, service,
        },
        sandbox::shared,
    },
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// A namespace, and the user of the same name who is confined to it.
struct Tenant(Scenario<'static>);

impl Tenant {
    fn new(name: &str) -> Self {
        let tenant = Self(Scenario::shared(name));
        let hub = &tenant.0.hub;
        hub.kubectl(&format!("create rolebinding admin --clusterrole=admin --user={name}"));
        for resource in ["configmaps", "placements"] {
            await_eq(|| tenant.kubectl(&format!("auth can-i create {resource}"), &Value::Null).err(), None);
        }
        tenant.0.await_copies(&tenant.0.ns());
        tenant
    }

    fn kubectl(&self, words: &str, input: &Value) -> Result<String, String> {
        self.0.hub.try_kubectl_with(&format!("--as={} {words}", self.0.namespace), &input.to_string())
    }

    #[track_caller]
    fn apply(&self, object: &Value) {
        self.kubectl("apply -f -", object).unwrap();
    }

    #[track_caller]
    fn assert_refused(&self, words: &str, input: &Value, why: &str) {
        let error = self.kubectl(words, input).unwrap_err();
        assert!(error.contains(why), "{words}: {error}");
    }
}

fn annotated(mut object: Value, key: &str, value: impl ToString) -> Value {
    object["metadata"]["annotations"][format!("federate.dev/{key}")] = value.to_string().into();
    object
}

#[test]
fn policies_and_annotations_reach_no_other_namespace_and_no_foreign_object() {
    let (tenant, victim) = (Tenant::new("tenant"), Scenario::shared("tenant-victim"));
    let s = &tenant.0;
    victim.hub.apply(&config_map("app", "theirs"));
    victim.await_copies("configmaps/app");
    s.members[0].apply(&list(["adopted", "forged"].map(|name| config_map(name, "foreign"))));
    let untouched = || {
        let foreign = ["adopted", "forged"].map(|name| s.members[0].get(&format!("configmaps/{name}")));
        (
            victim.across("configmaps/app", ""),
            victim.record("configmaps/app"),
            victim.record(&victim.ns()),
            foreign,
        )
    };
    let before = untouched();

    tenant.assert_refused("create -f -", &cluster_placement("tenant", on(&[1])), "forbidden");
    tenant.assert_refused(
        "annotate namespace tenant federate.dev/allow-adoption=true",
        &Value::Null,
        "forbidden",
    );
    let elsewhere = json!([{"namespace": "tenant-victim"}, {"kind": "Namespace"}, {"kind": "Cluster"}]);
    let spoil = json!([{"mergePatch": {"metadata": {"labels": {"spoiled": "yes"}}}}]);
    let escape = json!([{"mergePatch": {"metadata": {"namespace": "tenant-victim"}}}]);
    let forged = json!({"v": 1, "mode": "duplicated", "members": ["member-2"], "leaving": ["member-1"], "inherited": ["member-1"]});
    tenant.apply(&list([
        placement("reach", json!({"resources": elsewhere, "priority": 1000, "clusters": {"names": ["member-1"]}, "overrides": spoil})),
        placement("escape", json!({"resources": [{"name": "app"}], "overrides": escape})),
    ]));
    s.hub.await_field("placements/escape", "/status/observedGeneration", 1);
    tenant.apply(&list([
        config_map("app", "mine"),
        annotated(config_map("adopted", "mine"), "adopt", true),
        annotated(annotated(config_map("forged", "mine"), "placement", forged), "approved", "member-1"),
    ]));
    s.await_event("changes the kind");
    for object in ["configmaps/adopted", "configmaps/forged"] {
        await_eq(|| s.presence(object), [false, true, true]);
    }
    s.assert_settled();
    assert_eq!(s.hub.field("placements/reach", "/status/objects"), 0);
    tenant.kubectl("delete configmap app adopted forged", &Value::Null).unwrap();
    assert_eq!(untouched(), before);
}

#[test]
fn a_tenant_takes_no_other_tenants_name() {
    let (tenant, victim) = (Tenant::new("squatter"), Scenario::shared("squatted"));
    let app = || list([deployment("web", 3), service("web", json!({"type": "LoadBalancer"}))]);
    let (server, theirs) = (victim.sandbox.dns_address(), name(&victim, "web", ""));
    // The tenant comes first, which would win a name that both were allowed.
    tenant.apply(&app());
    tenant
        .kubectl(
            &format!("annotate service web federate.dev/hostname={theirs},squatted.federate.test"),
            &Value::Null,
        )
        .unwrap();
    tenant.assert_refused(
        "annotate namespace squatter federate.dev/allowed-hostnames=*.federate.test",
        &Value::Null,
        "forbidden",
    );
    await_eq(|| lookup(server, &name(&tenant.0, "web", "")).map(|addresses| addresses.len()), Some(3));
    assert_eq!(
        [&theirs, "squatted.federate.test"].map(|name| lookup(server, name).unwrap()),
        [["NXDOMAIN"]; 2]
    );

    victim.hub.apply(&app());
    let addresses = crate::support::lookup::sorted(crate::dns::addresses(&victim, "services/web"));
    await_eq(|| lookup(server, &theirs), Some(addresses));
}

#[test]
fn a_charts_account_gets_no_token_and_no_rights_beyond_its_authors() {
    let tenant = Tenant::new("charted");
    let s = &tenant.0;
    let binding = |name: &str, role: &str| {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        object(
            RBAC,
            "RoleBinding",
            name,
            json!({"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": "app"}]}),
        )
    };
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "app"}}});
    tenant.apply(&list([
        object("v1", "ServiceAccount", "app", json!({})),
        object("v1", "Secret", "token", token),
    ]));

    // As a chart that an operator installs would. Both are live on the hub too.
    s.hub.kubectl("create clusterrole charted --verb=get,list --resource=secrets");
    s.hub.kubectl("create clusterrolebinding charted --clusterrole=charted --serviceaccount=charted:app");
    let as_account = "--as=system:serviceaccount:charted:app get secrets -n federate-system";
    await_text(|| s.hub.try_kubectl(as_account).unwrap_or_default(), "cluster-member-1");
    let may_impersonate = tenant.kubectl("auth can-i impersonate serviceaccounts/app", &Value::Null);
    // The chart's hub adds a reason.
    assert_eq!(may_impersonate.unwrap_err().split_whitespace().next(), Some("no"));

    for words in ["get secrets -n federate-system", "get clusters", "get tombstones -n federate-system"] {
        tenant.assert_refused(words, &Value::Null, "forbidden");
    }
    tenant.assert_refused("create token app", &Value::Null, "the hub issues no tokens");
    await_eq(|| s.members[0].field("secrets/token", "/data/token").is_string(), true);
    assert_eq!(s.hub.field("secrets/token", "/data"), Value::Null);

    // The hub refuses this binding, and an override must not be a way around that.
    tenant.assert_refused("create -f -", &binding("direct", "cluster-admin"), "forbidden");
    let raise =
        |patch: Value| json!({"resources": [{"name": "raised"}], "overrides": [{"mergePatch": patch}]});
    tenant.apply(&placement("raise", raise(json!({"roleRef": {"name": "cluster-admin"}}))));
    s.hub.await_field("placements/raise", "/status/observedGeneration", 1);
    tenant.apply(&binding("raised", "view"));
    await_text(|| s.hub.get("rolebindings/raised").to_string(), "only a ClusterPlacement may override");
    assert_eq!(s.presence("rolebindings/raised"), [false; 3]);
    tenant.apply(&placement("raise", raise(json!({"metadata": {"labels": {"site": "${cluster.name}"}}}))));
    s.await_everywhere("rolebindings/raised", "/roleRef/name", "view");
}

#[test]
fn an_override_must_pass_the_hubs_admission() {
    let tenant = Tenant::new("admitted");
    let s = &tenant.0;
    let mut guard = refusal("admitted", "deployments", &["CREATE", "UPDATE"], "'untrusted registry'");
    guard["items"][0]["spec"]["validations"][0]["expression"] =
        "object.spec.template.spec.containers.all(c, !c.image.startsWith('untrusted/'))".into();
    s.hub.apply(&guard);
    let mut direct = deployment("web", 3);
    *direct.pointer_mut(IMAGE).unwrap() = "untrusted/app".into();
    await_text(
        || tenant.kubectl("create --dry-run=server -f -", &direct).err().unwrap_or_default(),
        "untrusted registry",
    );

    let set_image = |image: &str| {
        let overrides = json!([{"patch": [{"op": "replace", "path": IMAGE, "value": image}]}]);
        tenant.apply(&placement("image", json!({"overrides": overrides})));
    };
    set_image("untrusted/app");
    s.hub.await_field("placements/image", "/status/observedGeneration", 1);
    tenant.apply(&deployment("web", 3));
    s.await_event("untrusted registry");
    assert_eq!(s.presence("deployments/web"), [false; 3]);
    set_image("trusted/app");
    s.await_everywhere("deployments/web", IMAGE, "trusted/app");
    s.assert_settled();
}

#[test]
fn workloads_wait_while_a_member_enforces_less_pod_security() {
    const ENFORCE: &str = "pod-security.kubernetes.io/enforce=baseline";
    let s = Scenario::without_namespace(shared(), "guarded");
    s.members[1].kubectl("create namespace guarded");
    s.create_namespace(&json!({"federate.dev/default-placement": "duplicated"}));
    s.hub.kubectl(&format!("label namespace guarded {ENFORCE}"));
    await_text(|| s.hub.kubectl("describe namespace guarded"), "enforces less Pod Security");
    let mut app = deployment("app", 1);
    app["spec"]["template"]["spec"]["hostPID"] = true.into();
    s.hub.apply(&list([app, config_map("app", "")]));
    s.await_event(&format!("member-2 is not given it while its namespace enforces less Pod Security than the hub's; label it {ENFORCE}"));
    s.await_copies("configmaps/app");
    await_eq(|| s.presence("deployments/app"), [true, false, true]);
    await_text(|| s.federate("status -n guarded").unwrap_or_else(|text| text), "Pod Security");

    s.members[1].kubectl(&format!("label namespace guarded {ENFORCE}"));
    for member in &s.members {
        await_text(
            || member.condition("deployments/app", "ReplicaFailure").to_string(),
            "violates PodSecurity",
        );
    }
}
