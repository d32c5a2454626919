//! The admission policies that make a stock API server safe to use as a hub.

use federate_api::{
    Key, Resource,
    keys::{
        BLOCK_MOVE, CLUSTERCTL_BLOCK_MOVE, FIELD_MANAGER, HELM_HOOK, HUB_ONLY, MEMBER_SERVICE, MEMBER_TRUST,
        MEMBERS_FINALIZER, ORPHAN_FINALIZER, PAUSED, PLACEMENT, SET_FINALIZER, SYSTEM_NAMESPACE,
    },
};
use federate_core::{kinds::ACCOUNT_TOKEN, model::items};
use serde_json::{Value, json};

const GROUP: &str = "admissionregistration.k8s.io";
/// ValidatingAdmissionPolicies.
pub const POLICY: &Resource =
    &Resource::new(GROUP, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
/// ValidatingAdmissionPolicyBindings.
pub const BINDING: &Resource =
    &Resource::new(GROUP, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");

/// The mutating policy and its binding, in each version that a hub may serve, best first.
pub static MUTATING: [[Resource; 2]; 2] = [mutating("v1"), mutating("v1beta1")];

const fn mutating(version: &'static str) -> [Resource; 2] {
    [
        Resource::new(GROUP, version, "MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
        Resource::new(GROUP, version, "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings"),
    ]
}

/// How long after its creation time a policy is surely in force. An API server loads policies once a second, and a
/// creation time is truncated to the second.
pub const WARM_UP: std::time::Duration = std::time::Duration::from_secs(2);

/// The policy that keeps the garbage collector from removing the finalizer `orphan` while our finalizer is present.
pub const KEEP_ORPHAN: &str = "keep-orphan.federate.dev";
const NO_TOKENS: &str = "no-tokens.federate.dev";
const KEEP_FINALIZERS: &str = "keep-finalizers.federate.dev";
const HOOKS_CASCADE: &str = "hooks-cascade.federate.dev";
/// The policies that match every update or every delete, of any kind.
pub const OF_ALL_KINDS: [&str; 3] = [KEEP_ORPHAN, KEEP_FINALIZERS, HOOKS_CASCADE];

/// Whether another field manager has set part of a policy's or binding's spec, which may have disabled the policy.
pub fn is_edited(live: &Value) -> bool {
    let is_foreign =
        |entry: &Value| entry["manager"] != FIELD_MANAGER && entry["fieldsV1"]["f:spec"].is_object();
    items(&live["metadata"]["managedFields"]).iter().any(is_foreign)
}

/// One entry of a policy's `resourceRules`, for all API versions.
pub fn rule(group: &str, resources: &[&str], operations: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["*"], "resources": resources, "operations": operations})
}

pub(super) fn requests(group: &str, resource: &str, operations: &[&str]) -> Value {
    json!({"resourceRules": [rule(group, &[resource], operations)]})
}

pub(super) fn is_hub_only() -> String {
    format!("object.metadata.?labels[?'{HUB_ONLY}'].orValue('') == 'true'")
}

/// A policy that refuses objects which would make the hub call a Service that only members have. Given the name of a
/// CEL variable, `calls` returns the expression that tests that object.
pub(super) fn no_callbacks(
    group: &str,
    resource: &str,
    calls: impl Fn(&str) -> String,
    message: &str,
) -> Value {
    // An object that is older than this policy must stay open to repair and deletion.
    let called_before = format!("oldObject != null && {}", calls("oldObject"));
    json!({
        "matchConstraints": requests(group, resource, &["CREATE", "UPDATE"]),
        "validations": [{
            "expression": format!("!({}) || {} || ({called_before})", calls("object"), is_hub_only()),
            "message": format!("{message}, or label it {HUB_ONLY}=true if the hub can reach that Service"),
        }],
    })
}

fn finalizers(object: &str) -> String {
    format!("{object}.metadata.?finalizers.orValue([])")
}

/// A policy and its binding, both named `name` and labelled to stay on the hub. `resources` are their two kinds.
pub fn bound(
    name: &str,
    resources: [&'static Resource; 2],
    spec: Value,
    mut binding: Value,
) -> Vec<(Key, Value)> {
    binding["policyName"] = name.into();
    let object = |(resource, spec): (&'static Resource, Value)| {
        (resource.key("", name), json!({"metadata": {"labels": {HUB_ONLY: "true"}}, "spec": spec}))
    };
    resources.into_iter().zip([spec, binding]).map(object).collect()
}

/// Refuses an update of a terminating object that only our finalizer holds. Without that finalizer the object would be
/// gone and the client would create a new one, so accepting the update would lose what it meant to apply.
fn no_late_writes() -> Value {
    let (old, new) = (finalizers("oldObject"), finalizers("object"));
    let ours = json!([MEMBERS_FINALIZER, SET_FINALIZER]);
    let differs = |path: &str, empty: &str| {
        format!("oldObject.metadata.{path}.orValue({empty}) != object.metadata.{path}.orValue({empty})")
    };
    let annotation = |key: &str| differs(&format!("?annotations[?'{key}']"), "''");
    let allowed = [
        format!("!{old}.exists(f, f in {ours})"),
        format!("{old}.exists(f, !(f in {ours} + ['{ORPHAN_FINALIZER}', 'foregroundDeletion']))"),
        "request.resource.resource == 'namespaces' && size(oldObject.spec.?finalizers.orValue([])) > 0"
            .into(),
        format!("request.?options.?fieldManager.orValue('').startsWith('{FIELD_MANAGER}')"),
        // Removing a finalizer is allowed. A replace removes finalizers too, but also removes the record.
        format!("{old}.exists(f, !(f in {new})) && !({})", annotation(PLACEMENT)),
        // The garbage collector detaches dependents.
        differs("?ownerReferences", "[]"),
        [PAUSED, BLOCK_MOVE, CLUSTERCTL_BLOCK_MOVE].map(annotation).join(" || "),
    ];
    json!({
        "expression": allowed.map(|case| format!("({case})")).join(" || "),
        "reason": "Forbidden",
        "message": "this object is being deleted, and is still here only until federate has dealt with its copies in the members, \
            so a change to it would be lost; apply it again when it is gone (kubectl describe says what it waits for)",
    })
}

/// The policies that the controller cannot do without, with their bindings.
pub fn validating() -> Vec<(Key, Value)> {
    let (old, new) = (finalizers("oldObject"), finalizers("object"));
    // The garbage collector strips `orphan` within milliseconds. A controller that was down would then
    // take an orphaning delete for a cascade.
    let keep_orphan = json!({
        "matchConstraints": requests("*", "*", &["UPDATE"]),
        "matchConditions": [{"name": "terminating", "expression": "has(oldObject.metadata.deletionTimestamp)"}],
        "validations": [{
            "expression": format!(
                "!('{ORPHAN_FINALIZER}' in {old}) || '{ORPHAN_FINALIZER}' in {new} || !('{MEMBERS_FINALIZER}' in {new})"
            ),
            "message": "federate has yet to release this object's copies; remove both finalizers to skip that",
        }, no_late_writes()],
    });
    // RBAC that is meant for members also applies on the hub, so its ServiceAccounts must get no token here.
    let may_have_tokens = format!(
        "request.namespace.startsWith('kube-') || request.namespace in ['{SYSTEM_NAMESPACE}', 'federation-only']"
    );
    let no_tokens = json!({
        "matchConstraints": requests("", "serviceaccounts/token", &["CREATE"]),
        "validations": [{
            "expression": may_have_tokens,
            "message": "the hub issues no tokens in namespaces that can be propagated; use federation-only",
        }],
    });
    let member_tokens = json!({
        "matchConstraints": requests("", "secrets", &["CREATE"]),
        "validations": [{
            "expression": format!("object.type != '{ACCOUNT_TOKEN}' || {may_have_tokens}"),
            "message": "each member puts a token of its own into its copy of this Secret, and the hub's stays empty; \
                for a token that the hub accepts, create the account and the Secret in federation-only",
        }],
    });
    let no_api_services = no_callbacks(
        "apiregistration.k8s.io",
        "apiservices",
        |object| format!("has({object}.spec.service)"),
        "the hub would call this APIService's Service, which breaks its discovery and namespace deletion; \
         have the hub serve MutatingAdmissionPolicy, or leave out spec.service and its TLS fields and add them \
         in a ClusterPlacement's override",
    );
    // A hook has no finalizer that could show which kind of deletion was asked for.
    let is_placed_hook = format!(
        "oldObject != null && ['{HELM_HOOK}', '{PLACEMENT}'].all(key, key in oldObject.metadata.?annotations.orValue({{}})) \
         && !('{MEMBERS_FINALIZER}' in {old}) && request.resource.resource != 'customresourcedefinitions'"
    );
    let hooks_cascade = json!({
        "matchConstraints": requests("*", "*", &["DELETE"]),
        "matchConditions": [{"name": "hook", "expression": is_placed_hook}],
        "validations": [{
            "expression": "request.?options.?propagationPolicy.orValue('') != 'Orphan' \
                && !request.?options.?orphanDependents.orValue(false)",
            "message": format!("a Helm hook's copies always go with it; to keep them, first remove the annotation {HELM_HOOK}"),
        }],
    });
    // `kubectl delete -f` of an agent's manifest names this Namespace, and may be run against the hub by mistake.
    let mut own_namespace = rule("", &["namespaces"], &["DELETE"]);
    own_namespace["resourceNames"] = json!([SYSTEM_NAMESPACE]);
    let keep_system = json!({
        "matchConstraints": {"resourceRules": [own_namespace]},
        "validations": [{
            "expression": "false",
            "message": "this is the hub, and this namespace has the federation's credentials and pending deletions",
        }],
    });
    let deny = || json!({"validationActions": ["Deny"]});
    [
        bound(KEEP_ORPHAN, [POLICY, BINDING], keep_orphan, deny()),
        bound(NO_TOKENS, [POLICY, BINDING], no_tokens, deny()),
        bound(
            "member-tokens.federate.dev",
            [POLICY, BINDING],
            member_tokens,
            json!({"validationActions": ["Warn"]}),
        ),
        bound("no-api-services.federate.dev", [POLICY, BINDING], no_api_services, deny()),
        bound("keep-system.federate.dev", [POLICY, BINDING], keep_system, deny()),
        bound(HOOKS_CASCADE, [POLICY, BINDING], hooks_cascade, deny()),
    ]
    .concat()
}

/// The policies that are installed only if the hub serves MutatingAdmissionPolicy, with their bindings.
pub(crate) fn mutating_policies([policy, binding]: &'static [Resource; 2]) -> Vec<(Key, Value)> {
    [(KEEP_FINALIZERS, keep_finalizers()), ("member-services.federate.dev", move_api_services())]
        .into_iter()
        .flat_map(|(name, spec)| bound(name, [policy, binding], spec, json!({})))
        .collect()
}

/// One entry of a policy's `mutations`.
pub(super) fn patch(expression: String) -> Value {
    json!({"patchType": "JSONPatch", "jsonPatch": {"expression": expression}})
}

/// A list of patches that sets an annotation to the value of an expression.
pub(super) fn annotate(key: &str, value: &str) -> String {
    format!(
        "(has(object.metadata.annotations) ? [] : [JSONPatch{{op: 'add', path: '/metadata/annotations', value: {{}}}}]) + \
         [JSONPatch{{op: 'add', path: '/metadata/annotations/' + jsonpatch.escapeKey('{key}'), value: {value}}}]"
    )
}

/// Moves an APIService's Service into annotations, so that the hub never calls the Service. Members' copies get the
/// fields back.
fn move_api_services() -> Value {
    let service = "object.spec.service['namespace'] + '/' + object.spec.service.name + ':' \
        + string(object.spec.service.?port.orValue(443))";
    let trust = "object.spec.?insecureSkipTLSVerify.orValue(false) ? 'insecure' : string(object.spec.?caBundle.orValue(''))";
    let removals = "['service', 'caBundle', 'insecureSkipTLSVerify'].filter(field, field in object.spec)\
        .map(field, JSONPatch{op: 'remove', path: '/spec/' + field})";
    json!({
        "matchConstraints": requests("apiregistration.k8s.io", "apiservices", &["CREATE", "UPDATE"]),
        "matchConditions": [{"name": "remote", "expression": format!("has(object.spec.service) && !({})", is_hub_only())}],
        "failurePolicy": "Fail",
        "reinvocationPolicy": "Never",
        "mutations": [patch(annotate(MEMBER_SERVICE, service)), patch(annotate(MEMBER_TRUST, trust)), patch(removals.into())],
    })
}

/// Restores our finalizers and the placement record when a replace removes them. Otherwise a delete could succeed
/// before the controller has restored them, and a held placement would be lost. `kubectl rollout undo` removes only the
/// record. Our own commands are exempt, since they remove both on purpose.
fn keep_finalizers() -> Value {
    let (old, new) = (finalizers("oldObject"), finalizers("object"));
    let has_record = |object: &str| format!("'{PLACEMENT}' in {object}.metadata.?annotations.orValue({{}})");
    let stripped = format!(
        "!has(oldObject.metadata.deletionTimestamp) && '{MEMBERS_FINALIZER}' in {old} \
         && request.?options.?fieldManager.orValue('') != '{FIELD_MANAGER}' \
         && (!('{MEMBERS_FINALIZER}' in {new}) || (request.resource.resource == 'deployments' \
         && object.spec != oldObject.spec && {} && !({})))",
        has_record("oldObject"),
        has_record("object"),
    );
    let restored = format!(
        "{new} + {old}.filter(f, f in ['{MEMBERS_FINALIZER}', '{ORPHAN_FINALIZER}'] && !(f in {new}))"
    );
    let record = annotate(PLACEMENT, &format!("oldObject.metadata.annotations['{PLACEMENT}']"));
    json!({
        "matchConstraints": requests("*", "*", &["UPDATE"]),
        "matchConditions": [{"name": "stripped", "expression": stripped}],
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "Never",
        "mutations": [
            patch(format!("[JSONPatch{{op: 'add', path: '/metadata/finalizers', value: {restored}}}]")),
            patch(format!("!({}) ? [] : {record}", has_record("oldObject"))),
        ],
    })
}
