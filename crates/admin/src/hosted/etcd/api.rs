//! Requests to one member of etcd, through its JSON gateway.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_client::kubeconfig;
use kube::config::{AuthInfo, Cluster};
use serde_json::{Value, json};

use crate::hosted::Error;

const DEADLINE: Duration = Duration::from_secs(5);
/// For a compaction or a defragmentation, which rewrite the database.
pub(super) const REWRITE_DEADLINE: Duration = Duration::from_secs(240);

/// One member.
pub struct Etcd {
    pub(super) host: String,
    client: kube::Client,
    /// For the port that its peers use.
    peer: kube::Client,
}

/// The state of a member that has a leader. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub(in crate::hosted) size: u64,
    pub(in crate::hosted) in_use: u64,
    pub(in crate::hosted) quota: u64,
    pub(super) revision: u64,
    pub(super) is_leader: bool,
}

impl Etcd {
    /// A client for each host. `tls` is the authority, the client's certificate and its key, in PEM.
    pub fn at_each(hosts: &[String], tls: &[String; 3]) -> Result<Vec<Self>, Error> {
        let [authority, certificate, key] = tls.each_ref().map(|pem| BASE64_STANDARD.encode(pem));
        let user = AuthInfo {
            client_certificate_data: Some(certificate),
            client_key_data: Some(key.into()),
            ..AuthInfo::default()
        };
        let connect = |host: &String, port: u16| {
            let failed = |why: String| Error::Etcd(host.clone(), why);
            let cluster = Cluster {
                server: Some(format!("https://{host}:{port}")),
                certificate_authority_data: Some(authority.clone()),
                ..Cluster::default()
            };
            let mut config =
                kubeconfig::config(&cluster, user.clone()).map_err(|error| failed(error.to_string()))?;
            config.default_retry = false;
            kube::Client::try_from(config).map_err(|error| failed(error.to_string()))
        };
        let member = |host: &String| {
            Ok(Self { host: host.clone(), client: connect(host, 2379)?, peer: connect(host, 2380)? })
        };
        hosts.iter().map(member).collect()
    }

    fn failure(&self, why: impl ToString) -> Error {
        Error::Etcd(self.host.clone(), why.to_string())
    }

    async fn send(
        &self,
        client: &kube::Client,
        request: http::request::Builder,
        body: String,
        deadline: Duration,
    ) -> Result<String, Error> {
        // Each request looks the host up again, and has a peer check our address again.
        let request = request
            .header(http::header::CONNECTION, "close")
            .body(body.into_bytes())
            .map_err(|error| self.failure(error))?;
        let answer = tokio::time::timeout(deadline, client.request_text(request)).await;
        answer
            .map_err(|error| self.failure(error))?
            .map_err(|error| self.failure(federate_client::Error::from(error)))
    }

    /// Calls a method, such as `cluster/member/list`. The answer has 64-bit numbers as text, and lacks empty fields.
    pub(super) async fn call(&self, method: &str, body: Value) -> Result<Value, Error> {
        self.call_within(DEADLINE, method, body).await
    }

    pub(super) async fn call_within(
        &self,
        deadline: Duration,
        method: &str,
        body: Value,
    ) -> Result<Value, Error> {
        let answer = self
            .send(&self.client, http::Request::post(format!("/v3/{method}")), body.to_string(), deadline)
            .await?;
        serde_json::from_str(&answer).map_err(|error| self.failure(error))
    }

    /// The cluster's members, as this one tells a peer that starts. It first checks the caller's address against DNS.
    pub(super) async fn members_for_peers(&self) -> Result<Value, Error> {
        let answer = self.send(&self.peer, http::Request::get("/members"), String::new(), DEADLINE).await?;
        serde_json::from_str(&answer).map_err(|error| self.failure(error))
    }

    /// Fails unless the member is part of a quorum. A full database can still be read.
    pub(super) async fn check_health(&self) -> Result<(), Error> {
        self.send(&self.client, http::Request::get("/health?exclude=NOSPACE"), String::new(), DEADLINE)
            .await
            .map(drop)
    }

    pub(in crate::hosted) async fn usage(&self) -> Result<Usage, Error> {
        let status = self.call("maintenance/status", json!({})).await?;
        let number = |value: &Value| value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
        if number(&status["leader"]) == 0 {
            return Err(self.failure("it has no leader"));
        }
        // The status has the quota only from etcd 3.6 on.
        let metrics =
            self.send(&self.client, http::Request::get("/metrics"), String::new(), DEADLINE).await?;
        let quota = metrics.lines().find_map(|line| line.strip_prefix("etcd_server_quota_backend_bytes "));
        let quota: f64 =
            quota.and_then(|text| text.parse().ok()).ok_or_else(|| self.failure("it reports no quota"))?;
        Ok(Usage {
            size: number(&status["dbSize"]),
            in_use: number(&status["dbSizeInUse"]),
            // A negative quota is none.
            quota: if quota > 0.0 { quota as u64 } else { u64::MAX },
            revision: number(&status["header"]["revision"]),
            is_leader: status["leader"] == status["header"]["member_id"],
        })
    }
}
