//! Fills in the hub's ServiceAccount token Secrets, in the namespaces whose accounts may have tokens for the hub.
//!
//! Kubernetes' own token controller would fill them in every namespace, and so let accounts that are meant for members
//! use their rights on the hub. Each token is bound to its Secret, so deleting the Secret or the account revokes it.

use std::{convert::Infallible, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::Key;
use federate_client::{Client, Error, Query, Verb};
use federate_core::{
    kinds::{ACCOUNT_TOKEN, Kind, Secret, ServiceAccount},
    model::{is_reserved, text},
};
use federate_state::{cache::Cache, view::View};
use serde_json::{Value, json};
use tokio::sync::Notify;

/// How often a Secret is tried again, such as one whose account does not exist yet.
const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// How often filled Secrets are compared with their accounts and the hub's authorities.
const CHECK_PERIOD: Duration = Duration::from_secs(60);
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
/// A token in a Secret is expected not to expire. An API server refuses more than 2^32 seconds.
const LIFETIME_SECONDS: u64 = 100 * 365 * 24 * 3600;

/// Runs until dropped.
pub async fn run(view: &View) -> Infallible {
    let query = Query { fields: Some(format!("type={ACCOUNT_TOKEN}")), ..Query::all(Secret.resource()) };
    let secrets = Cache::new(query, |key: &Key, secret: Value| is_reserved(&key.namespace).then_some(secret));
    let changed = Notify::new();
    let fill_all = async {
        loop {
            let mut period = CHECK_PERIOD;
            for (key, secret) in secrets.all() {
                if let Err(error) = fill(&view.hub_client, &key, &secret).await {
                    period = RETRY_PERIOD;
                    if !matches!(error.code(), Some(404 | 409)) {
                        tracing::warn!(secret = %key, %error, "cannot fill in a token");
                    }
                }
            }
            let _ = tokio::time::timeout(period, changed.notified()).await;
        }
    };
    tokio::join!(secrets.run(&view.hub_client, |_| changed.notify_one()), fill_all).0
}

/// Gives a Secret a token if it has none, or has that of another account of the name, as after a move. A token that
/// names no account was put there by the user, and stays.
async fn fill(hub: &Client, key: &Key, secret: &Value) -> Result<(), Error> {
    let (metadata, has_token) = (&secret["metadata"], !text(&secret["data"]["token"]).is_empty());
    let issued_for = &metadata["annotations"][ACCOUNT_UID];
    if has_token && issued_for.is_null() {
        return Ok(());
    }
    let name = text(&metadata["annotations"]["kubernetes.io/service-account.name"]);
    let account_key = ServiceAccount.resource().key(&key.namespace, name);
    let account = hub.call(&account_key, Verb::Get).await?;
    let authorities = hub.authorities().map(|pem| BASE64_STANDARD.encode(pem));
    let has_authorities = secret["data"]["ca.crt"].as_str() == authorities.as_deref();
    if has_token && *issued_for == account["metadata"]["uid"] && has_authorities {
        return Ok(());
    }
    let bound = json!({"apiVersion": "v1", "kind": "Secret", "name": &*key.name, "uid": metadata["uid"]});
    let request = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": LIFETIME_SECONDS, "boundObjectRef": bound},
    });
    let issued = hub.call(&account_key, Verb::RequestToken(&request)).await?;
    let patch = json!({
        "metadata": {
            "resourceVersion": metadata["resourceVersion"],
            "annotations": {ACCOUNT_UID: account["metadata"]["uid"]},
        },
        "data": {
            "token": BASE64_STANDARD.encode(issued["status"]["token"].as_str().ok_or(Error::Malformed)?),
            "namespace": BASE64_STANDARD.encode(&*key.namespace),
            "ca.crt": authorities,
        },
    });
    hub.call(key, Verb::MetadataOnly(&Verb::Merge(&patch))).await.map(drop)
}
