//! Custom resources that have a scale subresource. The test writes the status that an operator would.

use serde_json::{Value, json};

use crate::support::{
    Scenario, await_eq,
    objects::{list, placement, widget, widgets, workload},
};

const NAMESPACE: &str = "divided-widgets";
const WIDGET: &str = "/apis/divided-widgets.example/v1/namespaces/divided-widgets/widgets/web";

#[test]
fn a_custom_workload_is_divided_on_request_and_its_status_is_summed() {
    let s = Scenario::shared(NAMESPACE);
    let mut crd = widgets(NAMESPACE);
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    crd["spec"]["versions"][0]["subresources"]["scale"] = scale;
    s.hub.apply(&crd);
    s.hub.await_established(&format!("widgets.{NAMESPACE}.example"));
    let policy = |preferences: Value| {
        placement(
            "web",
            json!({"resources": [{"kind": "Widget"}], "replicas": {"mode": "Divided", "preferences": preferences}}),
        )
    };
    let sizes = || s.across(WIDGET, "/spec/size");
    let report = |member: usize, size: u32, ready: u32| {
        s.members[member].set_status(WIDGET, &json!({"size": size, "readyReplicas": ready}));
    };

    let by_name = json!({"resources": [{"name": "web"}], "priority": -1, "replicas": {"mode": "Divided"}});
    s.set_policy(&placement("by-name", by_name));
    s.hub.apply(&list([widget(NAMESPACE, "web", 6), workload("StatefulSet", "web", 1)]));
    await_eq(sizes, [6; 3]);
    s.await_event(
        "does not apply to it: a custom resource is divided only by a policy that names the kind Widget",
    );
    s.await_event(
        "The setting replicas of Placement/by-name does not apply to it: a StatefulSet cannot be divided",
    );
    s.hub.kubectl("delete statefulset web");

    (0..3).for_each(|member| report(member, 6, 6));
    s.set_policy(&policy(json!({"*": {}})));
    await_eq(sizes, [2; 3]);
    [2, 2, 1].into_iter().enumerate().for_each(|(member, ready)| report(member, 2, ready));
    s.hub.await_field(WIDGET, "/status", json!({"size": 6, "readyReplicas": 5}));
    s.hub.kubectl(&format!("scale widgets.{NAMESPACE}.example/web --replicas=3"));
    await_eq(sizes, [1; 3]);
    (0..3).for_each(|member| report(member, 1, 1));
    s.hub.await_field(WIDGET, "/status", json!({"size": 3, "readyReplicas": 3}));

    s.set_policy(&policy(json!({"member-1": {}})));
    await_eq(sizes, [3, 1, 1]);
    report(0, 3, 3);
    await_eq(sizes, [3, 0, 0]);
    s.assert_settled();
}
