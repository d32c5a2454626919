//! The objects that run an agent in a member. No I/O.
//!
//! The namespaces that a member is confined to are not among them. Applying a Namespace can strip the labels that it was
//! last applied with, and `kubectl delete -f` would delete it with its workloads.

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{
    agent::INVITATION_KEY,
    keys::{JOINED_TO, SYSTEM_NAMESPACE},
};
use federate_tunnel::{Invitation, fingerprint};
use serde_json::{Value, json};

use super::objects::AgentObjects;
use crate::membership::rights::{ADMIN_ROLE, AccountKeys, rule};

const HEALTH_PORT: u16 = 9470;
const INVITED_WITH: &str = "federate.dev/invitation";

pub struct Manifest<'a> {
    pub federation: &'a str,
    pub invitation: &'a Invitation,
    pub namespaces: Option<&'a [String]>,
    pub image: &'a str,
    pub https_proxy: Option<&'a str>,
    /// See [`super::invitation::Invitation::old_token`].
    pub old_token: Option<&'a str>,
}

impl Manifest<'_> {
    /// In the order in which they must be applied.
    pub fn objects(&self) -> Vec<Value> {
        let (account, agent) = (AccountKeys::of(self.federation), AgentObjects::of(self.federation));
        let metadata = json!({"labels": {JOINED_TO: self.federation}});
        let blank = json!({"metadata": metadata});
        let mut objects = vec![
            account.namespace.object(blank.clone()),
            account.account.object(blank.clone()),
            // The hub fills it once it has checked that no other hub has the member.
            account.claim.object(blank),
        ];
        let role = if self.namespaces.is_some() { &*account.role.name } else { ADMIN_ROLE };
        if let Some(namespaces) = self.namespaces {
            let to_own = ["get", "patch", "delete"];
            let mut rules = AccountKeys::confined_rules(&account);
            rules.push(rule(&account.role, &to_own));
            objects.push(account.role.object(json!({"metadata": metadata, "rules": rules})));

            let mut rules =
                vec![rule(&agent.secret, &["list", "watch"]), rule(&agent.deployment, &["get", "delete"])];
            rules.extend(
                [&agent.secret, &agent.role, &agent.binding, &account.account, &account.claim]
                    .map(|key| rule(key, &to_own)),
            );
            let old_token = self.old_token.map(|name| agent.secret.resource.key(SYSTEM_NAMESPACE, name));
            rules.extend(old_token.map(|key| rule(&key, &["get", "delete"])));
            objects.push(agent.role.object(json!({"metadata": metadata, "rules": rules})));
            objects.push(agent.binding.object(account.granting("Role", &agent.role.name, &metadata)));

            let grant = |namespace: &String| {
                account.binding_in(namespace).object(account.granting("ClusterRole", ADMIN_ROLE, &metadata))
            };
            objects.extend(namespaces.iter().map(grant));
        }
        objects.push(account.binding.object(account.granting("ClusterRole", role, &metadata)));
        // A proxy's URL may have a password.
        let mut data = json!({INVITATION_KEY: BASE64_STANDARD.encode(json!(self.invitation).to_string())});
        if let Some(url) = self.https_proxy {
            data["https-proxy"] = BASE64_STANDARD.encode(url).into();
        }
        objects.push(agent.secret.object(json!({"metadata": metadata, "data": data})));
        objects.push(
            agent.deployment.object(json!({"metadata": metadata, "spec": self.deployment(&account, &agent)})),
        );
        objects
    }

    fn deployment(&self, account: &AccountKeys, agent: &AgentObjects) -> Value {
        let labels = json!({JOINED_TO: self.federation, "app.kubernetes.io/name": "federate-agent"});
        let probe = |path: &str| json!({"httpGet": {"port": HEALTH_PORT, "path": path}, "periodSeconds": 5, "timeoutSeconds": 5});
        let proxy = json!({"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": agent.secret.name, "key": "https-proxy"}}});
        // By default there is a thread for each of the node's cores, each with memory of its own.
        let mut env = vec![json!({"name": "TOKIO_WORKER_THREADS", "value": "2"})];
        env.extend(self.https_proxy.map(|_| proxy));
        // A pod reads its environment once, so each invitation with a proxy replaces the pods.
        let mut metadata = json!({"labels": labels});
        if self.https_proxy.is_some() {
            metadata["annotations"] = json!({INVITED_WITH: fingerprint(self.invitation.token.as_bytes())});
        }
        let spread = |key: &str| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": labels}});
        json!({
            "replicas": 2,
            "revisionHistoryLimit": 1,
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "selector": {"matchLabels": labels},
            "template": {"metadata": metadata, "spec": {
                "serviceAccountName": account.account.name,
                "nodeSelector": {"kubernetes.io/os": "linux"},
                "topologySpreadConstraints": [spread("kubernetes.io/hostname")],
                "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [{
                    "name": "agent",
                    "image": self.image,
                    "command": ["federate", "agent"],
                    "args": [format!("--federation-name={}", self.federation), format!("--listen=:{HEALTH_PORT}")],
                    "env": env,
                    "livenessProbe": probe("/healthz"),
                    "readinessProbe": probe("/readyz"),
                    "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "512Mi"}},
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "readOnlyRootFilesystem": true,
                        "capabilities": {"drop": ["ALL"]},
                    },
                }],
            }},
        })
    }
}
