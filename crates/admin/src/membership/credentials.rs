//! A member's credential: the kubeconfig that the hub keeps for it in a Secret.

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{
    ClusterSpec, Key, SecretRef,
    keys::{HUB_ONLY, JOINED_TO, KUBECONFIG, SYSTEM_NAMESPACE},
};
use federate_client::{Client, Verb, credential};
use federate_core::{
    kinds::{ConfigMap, Kind, Secret},
    model::text,
};
use federate_state::{credential::kubeconfig_in, explain::explain};
use kube::config::{Cluster as Endpoint, Kubeconfig};
use serde_json::{Value, json};

use super::{CLUSTER_UID, Error};
use crate::wait::poll;

/// The Secret in which `join` stores a member's credential.
pub fn secret_ref(name: &str) -> SecretRef {
    SecretRef { name: format!("cluster-{name}") }
}

pub fn credential_key(secret: &SecretRef) -> Key {
    Secret.resource().key(SYSTEM_NAMESPACE, &secret.name)
}

/// The Secret with a member's credential. Null if it is missing, or the member dials in.
pub async fn stored_credential(hub: &Client, spec: &ClusterSpec) -> Result<Value, Error> {
    let Some(secret) = &spec.secret_ref else { return Ok(Value::Null) };
    Ok(hub.get(&credential_key(secret)).await.map_err(Error::Hub)?.unwrap_or_default())
}

pub fn kubeconfig(endpoint: &Endpoint, token: &str) -> String {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "member",
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "federate"}}],
        "clusters": [{"name": "member", "cluster": endpoint}],
        "users": [{"name": "federate", "user": {"token": token}}],
    });
    kubeconfig.to_string()
}

/// Connects with the token as the controller will. A new token and binding take a moment to be honoured. The outer
/// error is the command's own, and the inner one the member's answer.
pub async fn try_token(
    endpoint: &Endpoint,
    token: &str,
) -> Result<Result<Client, federate_client::Error>, Error> {
    let server = endpoint.server.as_deref().unwrap_or_default();
    let client = credential::connect(kubeconfig(endpoint, token).as_bytes(), server)
        .await
        .map_err(|error| Error::Refused(format!("the member's kubeconfig cannot be stored: {error}")))?
        .retrying();
    let is_settled = || async {
        let answer = client.cluster_uid().await;
        Ok((!answer.is_err_and(|error| matches!(error.code(), Some(401 | 403)))).then_some(()))
    };
    poll(5, is_settled).await?;
    Ok(client.cluster_uid().await.map(|_| client.clone()))
}

/// The authorities that a member tells its own pods to trust, encoded as in a kubeconfig. During a rotation they are
/// both the old and the new one.
pub async fn published_authorities(member: &Client) -> Result<Option<String>, Error> {
    let key = ConfigMap.resource().key("kube-system", "kube-root-ca.crt");
    let published = match member.get(&key).await {
        Err(error) if error.code() == Some(403) => None,
        other => other.map_err(Error::Member)?,
    };
    Ok(published.and_then(|published| Some(BASE64_STANDARD.encode(published["data"]["ca.crt"].as_str()?))))
}

/// Stores the credential in place of exactly the Secret that was `seen`, which is null if there was none. A new Secret
/// is added to `created`.
pub async fn store_credential(
    hub: &Client,
    spec: &ClusterSpec,
    federation: &str,
    kubeconfig: &str,
    seen: &Value,
    created: &mut Vec<(Key, Value)>,
) -> Result<(), Error> {
    let key = credential_key(spec.secret_ref.as_ref().ok_or(Error::Hub(federate_client::Error::Malformed))?);
    let secret = key.object(json!({
        "metadata": {
            "labels": {HUB_ONLY: "true", JOINED_TO: federation},
            "resourceVersion": text(&seen["metadata"]["resourceVersion"]),
        },
        "data": {KUBECONFIG: BASE64_STANDARD.encode(kubeconfig), CLUSTER_UID: BASE64_STANDARD.encode(&spec.cluster_uid)},
    }));
    let stored = hub.call(&key, Verb::Apply(&secret)).await.map_err(|error| match error {
        _ if error.code() == Some(409) => Error::Refused(
            "another `rotate` or `join` has just replaced this member's credential; that one stays".into(),
        ),
        federate_client::Error::Refused(_) => {
            Error::Hub(federate_client::Error::Unreachable(explain(&Secret, &error)))
        }
        other => Error::Hub(other),
    })?;
    created.extend(seen.is_null().then_some((key, stored)));
    Ok(())
}

/// The address in a stored credential, with its CA.
pub fn endpoint_in(secret: &Value) -> Option<Endpoint> {
    let stored = Kubeconfig::from_yaml(str::from_utf8(&kubeconfig_in(secret)?).ok()?).ok()?;
    stored.clusters.into_iter().next()?.cluster
}
