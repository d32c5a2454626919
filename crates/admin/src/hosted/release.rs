//! What the chart tells the operator about its release.

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::Key;
use federate_core::kinds::{Kind, Secret};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One release of the chart.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Release {
    /// What the names of its objects begin with.
    pub(super) name: String,
    pub(super) namespace: String,
    /// Where users reach the hub.
    pub(super) url: String,
    /// Where they reach its API server without the gateway.
    pub(super) direct_url: String,
    pub(super) days: u16,
    /// A change has every certificate issued anew.
    pub(super) generation: u64,
    pub(super) certificates: Vec<Request>,
    /// The Secret of the administrator's certificate, from which the kubeconfigs are made.
    pub(super) admin_secret: String,
    /// The host names of etcd's members. Empty if the chart runs no etcd.
    pub(super) etcd_hosts: Vec<String>,
    /// The Secret of a client certificate for those members.
    pub(super) etcd_secret: String,
    /// The controllers serve a tunnel, and the user has brought no key for it.
    pub(super) needs_tunnel_key: bool,
}

/// A certificate that the release needs, in a Secret with `ca.crt`, `tls.crt` and `tls.key`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub secret: String,
    /// `None` if someone else issues it.
    pub signer: Option<Signer>,
    /// The common name.
    pub user: String,
    /// The names and addresses of a server. Empty for a client.
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Signer {
    Hub,
    Etcd,
    /// Signs only the gateway's client certificate. The hub believes its holder about who a caller is, so it must be
    /// an authority from which no user gets a certificate.
    Proxy,
}

impl Release {
    pub(super) fn secret(&self, name: &str) -> Key {
        Secret.resource().key(&self.namespace, name)
    }

    /// The name of the release's object with this suffix.
    pub(super) fn own(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }
}

/// One value of a Secret; empty if it is missing or is not text.
pub fn value(secret: &Value, key: &str) -> String {
    let bytes = secret["data"][key].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
}

/// A Secret's `data`.
pub fn data<const N: usize>(values: [(&str, &str); N]) -> Value {
    Value::from_iter(values.map(|(key, value)| (key, BASE64_STANDARD.encode(value))))
}
