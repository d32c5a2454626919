//! What a member does with the objects that it is given, though its nodes are simulated.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::json;

use super::{kubectl, kubectl_with, succeeds, wait_until};
use crate::support::sandbox::local;

#[test]
fn simulated_nodes_carry_workloads_through_their_lives() {
    let run = |args: &str| kubectl(local(), "member-3", &format!("--namespace=sandbox-nodes {args}"));
    let field = |what: &str, path: &str| succeeds(run(&format!("get {what} -o jsonpath={{{path}}}")));
    let wait = |what: &str, state: &str| succeeds(run(&format!("wait {what} --for={state} --timeout=120s")));
    assert_eq!(
        field("nodes", r".items[*].metadata.labels.topology\.kubernetes\.io/zone"),
        "region-2a region-2a"
    );
    assert_eq!(field("nodes", ".items[*].spec.taints"), "");

    succeeds(run("create namespace sandbox-nodes"));
    succeeds(run("create deployment web --image=nginx --replicas=3"));
    succeeds(run("expose deployment web --port=80 --type=LoadBalancer"));
    succeeds(run("create ingress web --rule=/=web:80"));
    succeeds(run("create job once --image=busybox"));
    wait("deployment/web", "jsonpath={.status.readyReplicas}=3");
    let ips = field("pods -l app=web", ".items[*].status.podIP");
    assert_eq!(ips.split(' ').collect::<BTreeSet<_>>().len(), 3, "{ips}");
    wait("job/once", "condition=Complete");
    let [service, ingress] = ["service/web", "ingress/web"].map(|object| {
        wait(object, "jsonpath={.status.loadBalancer.ingress}");
        field(object, ".status.loadBalancer.ingress[0].ip").parse::<Ipv4Addr>().unwrap()
    });
    assert!(service.is_documentation() && ingress.is_documentation() && service != ingress);
    assert!(succeeds(run("logs deployment/web")).contains("is simulated"));

    succeeds(run("run stuck --image=broken"));
    wait("pod/stuck", "jsonpath={.status.containerStatuses[0].state.waiting.reason}=ImagePullBackOff");
    succeeds(run("set image pod/stuck stuck=nginx"));
    wait("pod/stuck", "condition=Ready");
    let huge = json!({"spec": {"containers": [{"name": "huge", "image": "nginx", "resources": {"requests": {"cpu": 33}}}]}});
    succeeds(run(&format!("run huge --image=nginx --overrides={huge}")));
    wait("pod/huge", "jsonpath={.status.conditions[0].reason}=Unschedulable");

    // A namespace outlasts its pods, so this shows that deleted pods go.
    succeeds(run("delete namespace sandbox-nodes --timeout=120s"));
}

#[test]
fn members_enforce_policies_and_quotas_but_call_no_webhook() {
    let run = |args: &str| kubectl(local(), "member-2", &format!("--namespace=sandbox-admission {args}"));
    let name = "sandbox-admission";
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}]);
    let webhooks = json!([{
        "name": "absent.example.com", "namespaceSelector": here, "rules": rules, "sideEffects": "None",
        "admissionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": name, "name": "absent"}},
    }]);
    let policy = json!({
        "matchConstraints": {"namespaceSelector": here, "resourceRules": rules},
        "validations": [{"expression": "object.metadata.name != 'banned'", "message": "not that name"}],
    });
    let objects = [
        ("MutatingWebhookConfiguration", "webhooks", webhooks.clone()),
        ("ValidatingWebhookConfiguration", "webhooks", webhooks),
        ("ValidatingAdmissionPolicy", "spec", policy),
        (
            "ValidatingAdmissionPolicyBinding",
            "spec",
            json!({"policyName": name, "validationActions": ["Deny"]}),
        ),
    ];
    succeeds(run("create namespace sandbox-admission"));
    for (kind, key, body) in objects {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, key: body});
        succeeds(kubectl_with(local(), "member-2", "create -f -", &object.to_string()));
    }
    let says = |args, text| String::from_utf8_lossy(&run(args).stderr).contains(text);
    wait_until("the policy refuses", || says("create configmap banned --dry-run=server", "not that name"));
    succeeds(run("create configmap allowed"));
    succeeds(run("create quota none --hard=secrets=0"));
    wait_until("the quota refuses", || says("create secret generic one --dry-run=server", "exceeded quota"));
}
