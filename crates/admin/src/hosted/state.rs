//! What the operator records in the host cluster, so that a hub with data never gets new keys or a new, empty etcd.
//!
//! The release's ConfigMap says whether etcd has formed, and goes with the release. etcd's volume claims are marked too,
//! since they outlive it.

use federate_api::Key;
use federate_client::{Client, Verb};
use federate_core::{
    kinds::{ConfigMap, Deployment, Kind},
    model::{linked::CLAIM, time},
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{
    Error, Release,
    etcd::{EXISTING, NEW},
    keys,
};

/// The annotation of a claim that has been part of a running etcd.
const HAS_DATA: &str = "federate.dev/has-data";
/// The ConfigMap's key that etcd's pods read as `--initial-cluster-state`. It is first set once the keys exist.
const ETCD: &str = "etcd";
/// The ConfigMap's key with a digest of the authorities that the running pods trust.
const AUTHORITIES: &str = "authorities";
/// The objects of one install are created within this time of each other, in any order.
const INSTALL_TIME: SignedDuration = SignedDuration::from_mins(1);

/// A release's ConfigMap, as it was just read.
pub struct State<'a> {
    host: &'a Client,
    release: &'a Release,
    key: Key,
    object: Value,
}

impl<'a> State<'a> {
    pub async fn read(host: &'a Client, release: &'a Release) -> Result<Self, Error> {
        let key = ConfigMap.resource().key(&release.namespace, &release.own("state"));
        Ok(Self { object: host.call(&key, Verb::Get).await?, host, release, key })
    }

    async fn set(&self, key: &str, value: &str) -> Result<(), Error> {
        if self.object["data"][key] != value {
            self.host.call(&self.key, Verb::Merge(&json!({"data": {key: value}}))).await?;
            tracing::info!("recorded {key}={value}");
        }
        Ok(())
    }

    fn deployment(&self, component: &str) -> Key {
        Deployment.resource().key(&self.release.namespace, &self.release.own(component))
    }

    /// etcd's claims that are to stay, and have a volume or are marked. One that is restored from a snapshot may be bound
    /// only later.
    async fn claims(&self) -> Result<Vec<(Key, Value)>, Error> {
        let mut claims = Vec::new();
        for number in 0..self.release.etcd_hosts.len() {
            let key =
                CLAIM.key(&self.release.namespace, &format!("data-{}-{number}", self.release.own("etcd")));
            let claim = self.host.get(&key).await?.unwrap_or_default();
            let is_marked = claim["metadata"]["annotations"][HAS_DATA].is_string();
            if (is_marked || claim["status"]["phase"] == "Bound")
                && claim["metadata"]["deletionTimestamp"].is_null()
            {
                claims.push((key, claim));
            }
        }
        Ok(claims)
    }

    /// The Secret with the keys. At the start of an install, this also lets etcd start.
    pub async fn ensure_keys(&self) -> Result<Value, Error> {
        let Self { host, release, .. } = self;
        if self.object["data"][ETCD].is_string() {
            return keys::ensure_keys(host, release, false).await;
        }
        let claims = Vec::from_iter(self.claims().await?.into_iter().map(|(_, claim)| claim));
        let server = host.get(&self.deployment("apiserver")).await?.unwrap_or_default();
        let authority = host.get(&release.secret(&release.own("authority"))).await?.unwrap_or_default();
        let has_authority = authority["metadata"]["labels"]["app.kubernetes.io/name"] == "federate";
        let Past { had_keys, has_data } = Past::judge(&self.object, &claims, &server, has_authority);
        let keys = keys::ensure_keys(host, release, !had_keys).await?;
        self.set(ETCD, if has_data { EXISTING } else { NEW }).await?;
        Ok(keys)
    }

    /// Records that etcd is running, so that from now on a member with no data may only join it.
    pub async fn record_etcd_formed(&self) -> Result<(), Error> {
        for (key, claim) in self.claims().await? {
            if claim["metadata"]["annotations"][HAS_DATA].is_null() {
                let metadata = json!({"uid": claim["metadata"]["uid"], "annotations": {HAS_DATA: "true"}});
                self.host.call(&key, Verb::Merge(&json!({"metadata": metadata}))).await?;
            }
        }
        self.set(ETCD, EXISTING).await
    }

    /// Restarts the controller manager if the digest of the authorities has changed, since it reads them only at its
    /// start. The API server is restarted too, so that a revocation does not wait for the kubelet to update its files.
    pub async fn restart_for(&self, authorities: &str) -> Result<(), Error> {
        if self.object["data"][AUTHORITIES].as_str().is_some_and(|known| known != authorities) {
            let metadata = json!({"annotations": {"checksum/authorities": authorities}});
            let patch = json!({"spec": {"template": {"metadata": metadata}}});
            for component in ["apiserver", "controller-manager"] {
                self.host.call(&self.deployment(component), Verb::Merge(&patch)).await?;
                tracing::info!(component, "restarting, since an authority has changed");
            }
        }
        self.set(AUTHORITIES, authorities).await
    }
}

/// What an earlier release of this name has left.
#[derive(Debug, PartialEq)]
struct Past {
    had_keys: bool,
    has_data: bool,
}

impl Past {
    /// An install that failed before etcd ran leaves claims too, and nothing in them. The chart of format 1 marked no
    /// claim, so its data is known by its API server's Deployment. `has_authority` is for one that we made, after the keys.
    fn judge(state: &Value, claims: &[Value], server: &Value, has_authority: bool) -> Self {
        let created = |object: &Value| time(&object["metadata"]["creationTimestamp"]);
        let is_older = |object: &Value| {
            created(object)
                .zip(created(state))
                .is_some_and(|(its, ours)| ours.duration_since(its) > INSTALL_TIME)
        };
        let is_marked = claims.iter().any(|claim| claim["metadata"]["annotations"][HAS_DATA].is_string());
        let (is_upgrade, has_older_claim) = (is_older(server), claims.iter().any(is_older));
        Self {
            had_keys: is_marked || is_upgrade || has_authority,
            has_data: is_marked || (is_upgrade && has_older_claim),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hub_that_never_ran_starts_afresh() {
        let at = |time: &str| json!({"metadata": {"creationTimestamp": format!("2027-01-01T{time}Z")}});
        let (state, old, new, mut marked) = (at("12:00:00"), at("11:58:59"), at("11:59:30"), at("11:59:59"));
        marked["metadata"]["annotations"][HAS_DATA] = "true".into();
        for (case, claims, server, has_authority, had_keys, has_data) in [
            ("a first install", vec![new.clone()], &new, false, false, false),
            ("a reinstall with an external etcd", vec![], &Value::Null, true, true, false),
            ("after an install that never started", vec![old.clone()], &new, false, false, false),
            ("after an install whose etcd never formed", vec![old.clone()], &new, true, true, false),
            ("a reinstall", vec![new.clone(), marked], &new, false, true, true),
            ("an upgrade from format 1", vec![old.clone()], &old, true, true, true),
            ("the same with an external etcd", vec![], &old, true, true, false),
        ] {
            assert_eq!(
                Past::judge(&state, &claims, server, has_authority),
                Past { had_keys, has_data },
                "{case}"
            );
        }
    }
}
