//! The operator's two loops: one keeps the release's Secrets filled, and the other maintains etcd.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use federate_api::{Key, Resource};
use federate_client::{Client, Verb};
use federate_core::{
    kinds::{ConfigMap, Deployment, Kind},
    model::time,
};
use jiff::SignedDuration;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Error, Release, certificates,
    etcd::{self, EXISTING, Etcd, NEW},
    keys,
    pki::Validity,
    release::{Signer, value},
};

const PERIOD: Duration = Duration::from_secs(5);
const CLAIM: &Resource = &Resource::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
/// The key of the state's ConfigMap that etcd's pods read as `--initial-cluster-state`. It is first set once the keys
/// exist.
const ETCD_STATE: &str = "etcd";
/// The key of the state's ConfigMap with a digest of the authorities that the running pods trust.
const AUTHORITIES: &str = "authorities";
/// The objects of one install are created within this time of each other, in any order.
const INSTALL_TIME: SignedDuration = SignedDuration::from_mins(1);

/// Operates one release in its host cluster.
pub struct Operator {
    host: Client,
    release: Release,
    observed: Mutex<Observed>,
}

#[derive(Default)]
struct Observed {
    /// Whether the last pass left every Secret filled.
    is_ready: bool,
    /// By the Secret's name and key.
    certificates: BTreeMap<(String, &'static str), Validity>,
    /// By host name. `None` for a member that does not answer.
    etcd: BTreeMap<String, Option<etcd::Usage>>,
}

impl Operator {
    /// An operator that has done nothing yet.
    pub fn new(host: Client, release: Release) -> Self {
        Self { host, release, observed: Mutex::default() }
    }

    /// Whether the release has all of its keys and certificates.
    pub fn is_ready(&self) -> bool {
        self.observed.lock().is_ready
    }

    /// The operator's metrics, in Prometheus' text format. Labels are names of objects, which need no escapes.
    pub fn metrics(&self) -> String {
        let (observed, mut text) = (self.observed.lock(), String::new());
        let mut gauge = |name: &str, samples: Vec<(String, f64)>| {
            text += &format!("# TYPE federate_{name} gauge\n");
            text.extend(samples.iter().map(|(labels, sample)| format!("federate_{name}{labels} {sample}\n")));
        };
        let of_certificates = |read: fn(&Validity) -> i64| {
            let labels = |(secret, key): &(String, &str)| format!("{{secret=\"{secret}\",key=\"{key}\"}}");
            observed
                .certificates
                .iter()
                .map(|(name, validity)| (labels(name), read(validity) as f64))
                .collect()
        };
        let of_etcd = |read: fn(Option<&etcd::Usage>) -> Option<f64>| {
            let sample = |(host, usage): (&String, &Option<_>)| {
                Some((format!("{{member=\"{host}\"}}"), read(usage.as_ref())?))
            };
            observed.etcd.iter().filter_map(sample).collect()
        };
        gauge("operator_ready", vec![(String::new(), u8::from(observed.is_ready).into())]);
        gauge("certificate_start_timestamp_seconds", of_certificates(|validity| validity.start.as_second()));
        gauge("certificate_expiry_timestamp_seconds", of_certificates(|validity| validity.end.as_second()));
        gauge("etcd_member_up", of_etcd(|usage| Some(u8::from(usage.is_some()).into())));
        gauge(
            "etcd_quota_used_ratio",
            of_etcd(|usage| usage.map(|usage| usage.in_use as f64 / usage.quota as f64)),
        );
        text
    }

    /// Runs until dropped.
    pub async fn run(&self) -> Infallible {
        let secrets = repeat("cannot keep the certificates", async || {
            let result = self.fill_secrets().await;
            self.observed.lock().is_ready = result.is_ok();
            result
        });
        tokio::join!(secrets, repeat("cannot maintain etcd", async || self.maintain_etcd().await)).0
    }

    fn state_key(&self) -> Key {
        ConfigMap.resource().key(&self.release.namespace, &self.release.own("state"))
    }

    async fn set_etcd_state(&self, seen: &Value, state: &str) -> Result<(), Error> {
        let metadata = json!({"resourceVersion": seen["metadata"]["resourceVersion"]});
        let patch = json!({"metadata": metadata, "data": {ETCD_STATE: state}});
        Ok(self.host.call(&self.state_key(), Verb::Merge(&patch)).await.map(drop)?)
    }

    /// The keys, and whether etcd may form a new cluster. Neither starts afresh if an earlier release has left data.
    async fn ensure_keys_and_state(&self) -> Result<Value, Error> {
        let Self { host, release, .. } = self;
        let state = host.call(&self.state_key(), Verb::Get).await?;
        if state["data"][ETCD_STATE].is_string() {
            return keys::ensure_keys(host, release, false).await;
        }
        let mut has_volumes = false;
        for number in 0..release.etcd_hosts.len() {
            let key = CLAIM.key(&release.namespace, &format!("data-{}-{number}", release.own("etcd")));
            let claim = host.get(&key).await?.unwrap_or_default();
            has_volumes |= claim["status"]["phase"] == "Bound" && is_left_from_before(&claim, &state);
        }
        let server = Deployment.resource().key(&release.namespace, &release.own("apiserver"));
        let is_upgrade = is_left_from_before(&host.get(&server).await?.unwrap_or_default(), &state);
        let keys = keys::ensure_keys(host, release, !has_volumes && !is_upgrade).await?;
        self.set_etcd_state(&state, if has_volumes { EXISTING } else { NEW }).await?;
        Ok(keys)
    }

    /// One certificate that cannot be issued or is missing holds up no other.
    async fn fill_secrets(&self) -> Result<(), Error> {
        let Self { host, release, .. } = self;
        let keys = self.ensure_keys_and_state().await?;
        let (mut result, mut authorities) = (Ok(()), String::new());
        for signer in [Some(Signer::Etcd), Some(Signer::Hub), None] {
            let requests =
                Vec::from_iter(release.certificates.iter().filter(|request| request.signer == signer));
            let authority = match signer.filter(|_| !requests.is_empty()) {
                Some(signer) => match keys::authority(host, release, signer, &keys).await {
                    Ok(authority) => Some(authority),
                    Err(error) => {
                        result = result.and(Err(error));
                        continue;
                    }
                },
                None => None,
            };
            for request in requests {
                let step = async {
                    let secret = certificates::ensure(host, release, request, authority.as_ref()).await?;
                    self.observe(&request.secret, &secret)?;
                    if request.secret == release.admin_secret {
                        certificates::ensure_kubeconfig(host, release, &secret).await?;
                    } else {
                        authorities += &value(&secret, "ca.crt");
                    }
                    Ok(())
                };
                result = result.and(step.await);
            }
        }
        result?;
        self.restart_for(&certificates::checksum(&authorities)).await
    }

    /// Restarts the controller manager when the authorities have changed, since it reads them only at its start. The
    /// API server is restarted too, so that revoked kubeconfigs do not wait for the kubelet to update its files.
    async fn restart_for(&self, authorities: &str) -> Result<(), Error> {
        let Self { host, release, .. } = self;
        let state = host.call(&self.state_key(), Verb::Get).await?;
        let known = &state["data"][AUTHORITIES];
        if known == authorities {
            return Ok(());
        }
        if known.is_string() {
            let patch = json!({"spec": {"template": {"metadata": {"annotations": {"checksum/authorities": authorities}}}}});
            for component in ["apiserver", "controller-manager"] {
                let key = Deployment.resource().key(&release.namespace, &release.own(component));
                host.call(&key, Verb::Merge(&patch)).await?;
                tracing::info!(component, "restarting, since an authority has changed");
            }
        }
        let patch = json!({"data": {AUTHORITIES: authorities}});
        Ok(host.call(&self.state_key(), Verb::Merge(&patch)).await.map(drop)?)
    }

    fn observe(&self, name: &str, secret: &Value) -> Result<(), Error> {
        for key in ["tls.crt", "ca.crt"] {
            let validity = Validity::of(&value(secret, key))
                .ok_or_else(|| Error::Refused(format!("the Secret {name} has no certificate in {key}")))?;
            self.observed.lock().certificates.insert((name.into(), key), validity);
        }
        Ok(())
    }

    async fn maintain_etcd(&self) -> Result<(), Error> {
        let Self { host, release, .. } = self;
        if release.etcd_hosts.is_empty() {
            return Ok(());
        }
        let secret = host.call(&release.secret(&release.etcd_secret), Verb::Get).await?;
        let tls = ["ca.crt", "tls.crt", "tls.key"].map(|key| value(&secret, key));
        if tls.iter().any(String::is_empty) {
            return Ok(());
        }
        let members = Etcd::at_each(&release.etcd_hosts, &tls)?;
        let usages = futures::future::join_all(members.iter().map(Etcd::usage)).await;
        let known = usages.iter().map(|usage| usage.as_ref().ok().copied());
        self.observed.lock().etcd = release.etcd_hosts.iter().cloned().zip(known).collect();

        let state = host.call(&self.state_key(), Verb::Get).await?;
        if state["data"][ETCD_STATE] == NEW && usages.iter().any(Result::is_ok) {
            self.set_etcd_state(&state, EXISTING).await?;
        }
        etcd::reclaim_space(&members, usages).await
    }
}

/// Whether an object was created before this install, whose `state` is its ConfigMap, and is to stay.
fn is_left_from_before(object: &Value, state: &Value) -> bool {
    let created = |object: &Value| time(&object["metadata"]["creationTimestamp"]);
    let is_older = created(object)
        .zip(created(state))
        .is_some_and(|(its, ours)| ours.duration_since(its) > INSTALL_TIME);
    is_older && object["metadata"]["deletionTimestamp"].is_null()
}

/// Repeats a pass, and logs each new failure.
async fn repeat(failure: &str, pass: impl AsyncFn() -> Result<(), Error>) -> Infallible {
    let mut logged = None;
    loop {
        let error = pass().await.err().map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != logged) {
            tracing::warn!(%error, "{failure}");
        }
        logged = error;
        tokio::time::sleep(PERIOD).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_older_than_the_install_and_stays_is_left_from_before() {
        let at = |time: &str| json!({"metadata": {"creationTimestamp": format!("2027-01-01T{time}Z")}});
        let mut leaving = at("10:00:00");
        leaving["metadata"]["deletionTimestamp"] = "2027-01-01T11:00:00Z".into();
        let objects = [at("11:58:59"), at("11:59:30"), at("12:00:05"), leaving, Value::Null];
        assert_eq!(
            objects.map(|object| is_left_from_before(&object, &at("12:00:00"))),
            [true, false, false, false, false]
        );
    }
}
