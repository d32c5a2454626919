//! Services: members allocate for themselves, and what the user chose is honoured.

use serde_json::{Value, json};

use crate::support::{
    Scenario, await_eq, await_text,
    objects::{deployment, service},
};

const NODE_PORT: &str = "/spec/ports/0/nodePort";

#[test]
fn duplicated_services_have_endpoints_in_every_member() {
    let s = Scenario::shared("endpoints");
    s.set_default_placement("duplicated");
    s.hub.apply(&deployment("db", 1));
    s.hub.apply(&service("db", json!({})));
    s.await_everywhere("endpointslices", "/items/0/endpoints/0/conditions/ready", true);
    s.assert_settled();
}

#[test]
fn the_hubs_node_port_is_not_sent_and_the_users_is() {
    let s = Scenario::shared("node-ports");
    s.await_copies(&s.ns());
    s.set_default_placement("none");
    s.hub.apply(&service("picked", json!({"type": "NodePort"})));
    let pick = s.hub.field("services/picked", NODE_PORT);
    let squatter = |name: &str, port: &Value| {
        service(name, json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}))
    };
    // If this fails, something else in the member holds the port, which serves as well.
    let _ = s.members[0].try_kubectl_with("apply -f -", &squatter("squatter", &pick).to_string());
    s.set_default_placement("divided");
    s.await_copies("services/picked");
    assert_ne!(s.members[0].field("services/picked", NODE_PORT), pick);

    // Ports this low are allocated only when the range is otherwise full.
    s.members[1].apply(&squatter("rival", &json!(30007)));
    s.hub.apply(&squatter("chosen", &json!(30007)));
    let described = await_text(|| s.hub.kubectl("describe service chosen"), "member-2 refused it");
    assert!(described.contains("already allocated"), "{described}");
    s.members[1].kubectl("delete service rival");
    s.await_everywhere("services/chosen", NODE_PORT, 30007);
    s.assert_settled();
}

#[test]
fn an_edit_keeps_each_members_addresses_and_ports() {
    let s = Scenario::shared("allocations");
    s.hub.apply(&service("local", json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"})));
    s.hub.apply(&service("headless", json!({"clusterIP": "None"})));
    for object in ["services/local", "services/headless"] {
        s.await_copies(object);
        let specs = s.across(object, "/spec");
        s.hub.kubectl(&format!("label {object} edited=yes"));
        s.await_everywhere(object, "/metadata/labels/edited", "yes");
        assert_eq!(s.across(object, "/spec"), specs);
    }
    assert_eq!(s.across("services/headless", "/spec/clusterIP"), ["None", "None", "None"]);

    s.hub.patch("services/local", &json!({"spec": {"type": "ClusterIP"}}));
    await_eq(|| s.across("services/local", "/spec/type"), ["ClusterIP", "ClusterIP", "ClusterIP"]);
    s.assert_settled();
}

#[test]
fn a_renumbered_port_is_repaired_and_the_address_stays() {
    let s = Scenario::shared("renumbered");
    s.hub.apply(&service("db", json!({"type": "NodePort"})));
    s.await_copies("services/db");
    let spec = s.members[0].field("services/db", "/spec");
    s.members[0].patch("services/db", &json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]));
    s.members[0].await_field("services/db", "/spec", spec);
    s.assert_settled();
}

#[test]
fn the_hub_takes_every_family_and_each_member_judges_for_itself() {
    let s = Scenario::shared("families");
    s.hub.apply(&service("either", json!({"ipFamilyPolicy": "PreferDualStack", "ipFamilies": ["IPv4"]})));
    s.await_everywhere("services/either", "/spec/ipFamilies", json!(["IPv4"]));
    s.assert_settled();
    s.hub.apply(&service("six", json!({"ipFamilies": ["IPv6"]})));
    s.hub.apply(&service("both", json!({"ipFamilyPolicy": "RequireDualStack"})));
    s.hub.apply(&service("high", json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 65000}]})));
    for (name, why) in [("six", "not configured"), ("both", "not configured"), ("high", "valid range")] {
        await_text(|| s.hub.kubectl(&format!("get events --field-selector involvedObject.name={name}")), why);
    }
    s.hub.kubectl("delete services six both high");
}
