//! What the gateway adds to writes.

use http::Method;
use serde_json::{Value, json};

use super::{assert_has, await_pods, gateway, warnings};
use crate::support::{
    Scenario,
    objects::{config_map, deployment, list, on, placement, secret, volume_claim},
    sandbox::local,
};

#[test]
fn an_object_can_be_created_again_as_soon_as_its_delete_returns() {
    let s = Scenario::duplicated(local(), "replaced");
    let (g, secrets) = (gateway(&s), "/api/v1/namespaces/replaced/secrets");
    for (value, deleted) in [("1", format!("{secrets}/key")), ("2", secrets.to_owned())] {
        g.request(Method::POST, secrets, &secret("key", value)).unwrap();
        s.await_copies("secrets/key");
        g.request(Method::DELETE, &deleted, &Value::Null).unwrap();
        assert!(!s.hub.has("secrets/key"));
        assert_eq!(s.presence("secrets/key"), [false; 3]);
    }

    g.apply(&config_map("held", "1"));
    s.await_copies("configmaps/held");
    s.members[0].merge("configmaps/held", &json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    assert_has(&warnings(&g, "delete configmap held --wait=false", ""), &["stays until its copies are gone"]);
    s.members[0].merge("configmaps/held", &json!({"metadata": {"finalizers": null}}));
    s.hub.await_gone("configmaps/held");
}

#[test]
fn kubectl_warns_of_what_stays_on_the_hub_is_held_or_scatters() {
    let s = Scenario::new(local(), "warned");
    let g = gateway(&s);
    let apply = |object: &Value| warnings(&g, "apply -f -", &object.to_string());
    s.await_copies(&s.ns());
    assert_eq!(apply(&list([deployment("web", 3), config_map("plain", "1")])), "");
    // A workload later in the file may need it.
    assert_eq!(warnings(&g, "create clusterrole warned --verb=get --resource=nodes", ""), "");
    g.kubectl("delete clusterrole warned");
    // kubectl sends this one as protobuf.
    let binding = warnings(&g, "create rolebinding people --clusterrole=view --user=kim", "");
    assert_has(&binding, &["Warning: RoleBinding warned/people: It stays on the hub"]);

    let mut only_claims = on(&[1, 2]);
    only_claims["resources"] = json!([{"kind": "PersistentVolumeClaim"}]);
    s.set_policy(&placement("data", only_claims.clone()));
    g.apply(&volume_claim("data"));
    crate::support::await_eq(|| s.presence("persistentvolumeclaims/data"), [true, true, false]);
    only_claims["clusters"] = on(&[1])["clusters"].take();
    let held = apply(&placement("data", only_claims));
    assert_has(
        &held,
        &["wait for `federate approve`: remove PersistentVolumeClaim warned/data from member-2"],
    );

    let s = Scenario::duplicated(local(), "warned-apart");
    let g = gateway(&s);
    g.apply(&crate::support::objects::workload("StatefulSet", "db", 1));
    await_pods(&g, 3);
    let scattered =
        warnings(&g, "annotate --overwrite namespace warned-apart federate.dev/default-placement=auto", "");
    assert_has(
        &scattered,
        &[
            "the application is scattered. StatefulSet warned-apart/db: It runs in member-1, member-2, member-3",
        ],
    );
}
