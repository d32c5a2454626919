//! One caller's request, and the requests that are made to the hub as that caller.
//!
//! The gateway decides nothing about a caller. It passes on a token, or the subject of a certificate that it has
//! verified, and the hub authenticates, impersonates and authorises.

use std::{net::IpAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header, request::Parts};
use hyper::upgrade::OnUpgrade;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    certificate::Subject,
    limits::HUB_TIMEOUT,
    reply::{self, Body, Failure, JSON, Result},
    route::{Params, Target},
    tls::Tls,
};

pub const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// A browser cannot set headers on a WebSocket, and so sends its token as a subprotocol.
const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

/// What a request inherits from its connection.
pub struct Origin {
    pub tls: Arc<Tls>,
    pub address: IpAddr,
    pub subject: Option<Arc<Subject>>,
    /// To be cancelled once the hub has accepted a caller on the connection.
    pub accepted: CancellationToken,
}

pub struct Call {
    pub origin: Origin,
    pub method: Method,
    pub uri: Uri,
    pub params: Params,
    /// The caller's headers that are meant for a server, with no claim to an identity that only a proxy may make.
    pub headers: HeaderMap,
    /// The protocol that the caller wants to switch to, and its connection once it has.
    pub upgrade: Option<(HeaderValue, OnUpgrade)>,
    /// Sent to the hub and to members, whose audit logs adopt it.
    pub audit_id: HeaderValue,
}

/// Removes the headers that concern one connection only.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed = Vec::from_iter(listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()));
    let always =
        ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "transfer-encoding"];
    for name in listed.iter().map(String::as_str).chain(always).chain(["upgrade"]) {
        headers.remove(name);
    }
}

fn clean(headers: &mut HeaderMap) {
    remove_hop_by_hop(headers);
    let is_claim = |name: &&HeaderName| {
        let name = name.as_str();
        name.starts_with("x-remote-")
            || name.starts_with("x-forwarded-")
            || ["forwarded", "x-real-ip", "host", "audit-id"].contains(&name)
    };
    for name in Vec::from_iter(headers.keys().filter(is_claim).cloned()) {
        headers.remove(name);
    }
}

/// The WebSocket subprotocols that the caller offers: those that carry a token, or else the others.
pub fn subprotocols(headers: &HeaderMap, with_token: bool) -> impl Iterator<Item = &str> {
    let values =
        headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
    let protocols = values.flat_map(|value| value.split(',')).map(str::trim);
    protocols.filter(move |protocol| protocol.starts_with(TOKEN_PROTOCOL) == with_token)
}

impl Call {
    pub fn new(origin: Origin, head: Parts) -> Self {
        let Parts { method, uri, mut headers, mut extensions, .. } = head;
        let upgrade = headers.get(header::UPGRADE).cloned().zip(extensions.remove::<OnUpgrade>());
        clean(&mut headers);
        let audit_id = HeaderValue::try_from(format!("{:032x}", rand::random::<u128>()));
        let audit_id = audit_id.unwrap_or(HeaderValue::from_static("0"));
        Self { origin, method, params: Params::parse(uri.query()), uri, headers, upgrade, audit_id }
    }

    pub fn path_and_query(&self) -> &str {
        self.uri.path_and_query().map_or("/", |path| path.as_str())
    }

    /// A header's value, or an empty text.
    pub fn header(&self, name: impl header::AsHeaderName) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Sends a request to the hub as the caller. `headers` must have the caller's token, if there is one.
    pub async fn send(&self, method: Method, path: &str, mut headers: HeaderMap, body: Body) -> Result {
        let Origin { tls, address, subject, .. } = &self.origin;
        headers.insert(AUDIT_ID, self.audit_id.clone());
        headers.extend(address.to_string().parse().ok().map(|value| (FORWARDED_FOR, value)));
        if let Some(subject) = subject {
            headers.insert("x-remote-user", subject.user.clone());
            subject.groups.iter().for_each(|group| _ = headers.append("x-remote-group", group.clone()));
        }
        let request = http::Request::builder().method(method).uri(format!("{}{path}", tls.hub_url));
        let mut request = request.body(body).map_err(Failure::bad_request)?;
        *request.headers_mut() = headers;
        let client = if subject.is_some() { &tls.proxy } else { &tls.anonymous };
        let answer = tokio::time::timeout(HUB_TIMEOUT, client.request(request)).await;
        let response = match answer {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => {
                let causes =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                return Err(Failure::unavailable(format!("the gateway cannot reach the hub: {cause}")));
            }
            Err(_) => {
                return Err(Failure::unavailable(format!("the hub gave no answer within {HUB_TIMEOUT:?}")));
            }
        };
        // Anyone may read the hub's health and version, so only the API shows that a caller is known.
        if response.status().is_success() && path.starts_with("/api") {
            self.origin.accepted.cancel();
        }
        Ok(response.map(reply::boxed))
    }

    /// The headers with which the hub identifies the caller.
    fn credentials(&self, with_impersonation: bool) -> HeaderMap {
        let is_kept = |name: &HeaderName| {
            [header::AUTHORIZATION, header::USER_AGENT].contains(name)
                || (with_impersonation && name.as_str().starts_with("impersonate-"))
        };
        let kept = self.headers.iter().filter(|(name, _)| is_kept(name));
        let mut headers = HeaderMap::from_iter(kept.map(|(name, value)| (name.clone(), value.clone())));
        let bearer = |protocol: &str| {
            let token = BASE64_URL_SAFE_NO_PAD.decode(protocol.strip_prefix(TOKEN_PROTOCOL)?).ok()?;
            HeaderValue::from_bytes(&[b"Bearer ", &token[..]].concat()).ok()
        };
        if let Some(token) = subprotocols(&self.headers, true).find_map(bearer) {
            headers.entry(header::AUTHORIZATION).or_insert(token);
        }
        headers
    }

    /// Reads a path on the hub as the caller.
    pub async fn get(&self, path: &str, accept: &'static str) -> Result {
        let mut headers = self.credentials(true);
        headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
        self.send(Method::GET, path, headers, Body::default()).await
    }

    /// Creates a review, and returns its status.
    async fn review(&self, path: &str, review: &Value, with_impersonation: bool) -> Result<Value> {
        let mut headers = self.credentials(with_impersonation);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
        let response = self.send(Method::POST, path, headers, reply::full(reply::encode(review))).await?;
        let answer: Value = reply::parse(response).await?;
        Ok(answer["status"].clone())
    }

    /// The name of the user who authenticated, before any impersonation.
    pub async fn identify(&self) -> Result<String> {
        if let Some(subject) = &self.origin.subject {
            return Ok(String::from_utf8_lossy(subject.user.as_bytes()).into_owned());
        }
        let status =
            self.review("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({}), false).await?;
        status["userInfo"]["username"].as_str().map(str::to_owned).ok_or_else(Failure::malformed)
    }

    /// Asks the hub whether the caller may do this, and records the verdict in the audit log. No verdict is reused.
    pub async fn authorize(&self, verb: &str, target: &Target, member: &str) -> Result<()> {
        let Target { group, namespace, plural, name, subresource, .. } = target;
        let review = json!({"spec": {"resourceAttributes": {
            "verb": verb, "group": group, "resource": plural, "subresource": subresource,
            "namespace": namespace, "name": name,
        }}});
        let verdict = self.review("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review, true);
        let (user, verdict) = tokio::try_join!(self.identify(), verdict)?;
        let is_allowed = verdict["allowed"] == true;
        self.audit(&user, verb, member, is_allowed);
        if is_allowed {
            return Ok(());
        }
        let user = Some(self.header("impersonate-user")).filter(|user| !user.is_empty()).unwrap_or(&user);
        let resource =
            if subresource.is_empty() { plural.clone() } else { format!("{plural}/{subresource}") };
        let object = if name.is_empty() { plural.clone() } else { format!("{plural} {name:?}") };
        let scope = match &**namespace {
            "" => "at the cluster scope".to_owned(),
            namespace => format!("in the namespace {namespace:?}"),
        };
        Err(Failure::forbidden(format!(
            "{object} is forbidden: User {user:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}"
        )))
    }

    /// Writes one line of the audit log. `member` is `*` for a request that may reach any.
    pub fn audit(&self, user: &str, verb: &str, member: &str, allowed: bool) {
        let impersonated =
            self.headers.get("impersonate-user").map(|name| String::from_utf8_lossy(name.as_bytes()));
        tracing::info!(
            audit_id = self.audit_id.to_str().unwrap_or_default(),
            user,
            impersonated = impersonated.as_deref(),
            source = %self.origin.address,
            verb,
            member,
            uri = self.path_and_query(),
            allowed,
            "audit"
        );
    }
}

/// The answer to a caller whose only credential is a certificate that does not verify.
pub fn unauthorized() -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Unauthorized")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_to_an_identity_are_dropped_and_credentials_are_kept() {
        let given = [
            ("X-Remote-User", "admin"),
            ("X-Remote-Group", "system:masters"),
            ("X-Remote-Extra-Scopes", "all"),
            ("X-Forwarded-For", "192.0.2.1"),
            ("Audit-ID", "chosen"),
            ("Connection", "X-Private, upgrade"),
            ("X-Private", "1"),
            ("Authorization", "Bearer t"),
            ("Impersonate-User", "viewer"),
        ];
        let mut headers =
            HeaderMap::from_iter(given.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
        clean(&mut headers);
        let mut left = Vec::from_iter(headers.keys().map(HeaderName::as_str));
        left.sort_unstable();
        assert_eq!(left, ["authorization", "impersonate-user"]);
    }
}
