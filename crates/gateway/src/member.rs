//! Requests to one member, with the federation's credential.

use std::{sync::Arc, time::Duration};

use federate_api::{Key, is_leaving, keys::SYSTEM_NAMESPACE, resources::CLUSTER};
use federate_client::{Client, WritePermit};
use federate_core::{
    kinds::{Kind, Secret},
    model::MemberObject,
};
use federate_state::{credential::kubeconfig_in, view::View};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};

use crate::{
    call::{AUDIT_ID, Call},
    limits::MEMBER_TIMEOUT,
    reply::{self, Failure, Result},
};

/// A member by its name. It outlives a change of the member's address or credential.
#[derive(Clone)]
pub struct Member {
    pub name: Arc<str>,
    view: Arc<View>,
    /// For a member that the fleet does not have.
    own_client: Option<Client>,
}

impl Member {
    pub fn named(view: &Arc<View>, name: &str) -> Option<Self> {
        Some(Self { name: view.fleet.member(name)?.name().clone(), view: view.clone(), own_client: None })
    }

    /// A member that `unjoin` has taken out of the fleet, and has yet to clean up.
    pub async fn leaving(view: &Arc<View>, name: &str) -> Option<Self> {
        let cluster =
            view.hub.clusters.last_known(&CLUSTER.key("", name)).filter(|cluster| is_leaving(cluster))?;
        let client = match &cluster.spec.secret_ref {
            Some(secret) => {
                let secret = Secret.resource().key(SYSTEM_NAMESPACE, &secret.name);
                let kubeconfig = kubeconfig_in(&view.ungated_client.get(&secret).await.ok()??)?;
                view.connector.connect(name, &kubeconfig, &cluster.spec.server).await.ok()?
            }
            None => view.connector.through_agent(name)?,
        };
        Some(Self { name: name.into(), view: view.clone(), own_client: Some(client) })
    }

    pub fn all(view: &Arc<View>) -> Vec<Self> {
        let members = view.fleet.members().into_iter();
        members
            .map(|member| Self { name: member.name().clone(), view: view.clone(), own_client: None })
            .collect()
    }

    /// The name under which one of the member's objects is shown.
    pub fn qualify(&self, name: &str) -> String {
        format!("{name}.{}", self.name)
    }

    /// The UID of the cluster that was joined under this name, and the namespaces to which it is confined.
    pub fn identity(&self) -> (String, Option<Vec<String>>) {
        let cluster = self.view.hub.clusters.last_known(&CLUSTER.key("", &self.name));
        cluster
            .map(|cluster| (cluster.spec.cluster_uid.clone(), cluster.spec.namespaces.clone()))
            .unwrap_or_default()
    }

    pub fn has_agent(&self) -> bool {
        let cluster = self.view.hub.clusters.last_known(&CLUSTER.key("", &self.name));
        cluster.is_some_and(|cluster| cluster.spec.agent.is_some())
    }

    /// Whether the member can hold this object.
    pub fn admits(&self, key: &Key) -> bool {
        self.view.fleet.member(&self.name).is_some_and(|member| member.admits(key))
    }

    /// Our copy as last seen.
    pub fn copy(&self, key: &Key) -> Option<Arc<MemberObject>> {
        self.view.fleet.member(&self.name)?.store(key)?.last_known(key)
    }

    /// Fails at once if the member's last probe failed.
    pub fn client(&self) -> Result<Client> {
        if let Some(client) = &self.own_client {
            return Ok(client.clone());
        }
        let member = self.view.fleet.member(&self.name).ok_or_else(|| self.unavailable("it has left"))?;
        member.client().map(|client| client.with_own_throttle().with_deadline(MEMBER_TIMEOUT)).ok_or_else(
            || {
                let fault = member.with_health(|health| health.fault.as_ref().map(|fault| fault.reason));
                self.unavailable(
                    fault.map_or("it is not Ready yet".into(), |reason| format!("it is {reason:?}")),
                )
            },
        )
    }

    pub fn unavailable(&self, why: impl std::fmt::Display) -> Failure {
        Failure::unavailable(format!("the member {} does not answer ({why})", self.name))
    }

    /// Fails while the federation, the member or the object is paused. A pause waits for the permit.
    pub async fn admit_write(&self, call: &Call, verb: &str, key: &Key) -> Result<WritePermit> {
        match self.view.gate.admit(Some(self.name.clone()), Some(key)) {
            Ok(permit) => Ok(permit),
            Err(why) => {
                call.audit(&call.identify().await?, verb, &self.name, false);
                Err(Failure::forbidden(format!("nothing may be changed in {} while {why}", self.name)))
            }
        }
    }

    /// Sends a request, and waits up to `timeout` for the answer to begin.
    pub async fn send(
        &self,
        call: &Call,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result {
        let request = http::Request::builder().method(method).uri(path).body(body);
        let mut request = request.map_err(Failure::bad_request)?;
        *request.headers_mut() = headers;
        request.headers_mut().insert(AUDIT_ID, call.audit_id.clone());
        let client = self.client()?.with_deadline(timeout);
        let response = client.exchange(request).await.map_err(|error| self.unavailable(error))?;
        // A 401 would make the caller's client discard its own credential.
        if response.status() == StatusCode::UNAUTHORIZED {
            return Err(self.unavailable("it refuses the federation's credential"));
        }
        Ok(response.map(reply::boxed))
    }

    pub async fn get(&self, call: &Call, path: &str, accept: &'static str) -> Result {
        let headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(accept))]);
        self.send(call, Method::GET, path, headers, Vec::new(), MEMBER_TIMEOUT).await
    }
}
