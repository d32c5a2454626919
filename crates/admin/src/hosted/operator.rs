//! The operator's two loops: one keeps the release's Secrets filled, and the other maintains etcd.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use federate_client::{Client, Verb};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Error, Release, certificates,
    etcd::{self, Etcd},
    keys,
    pki::Validity,
    release::{Signer, value},
    state::State,
};

const PERIOD: Duration = Duration::from_secs(5);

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

    /// One certificate that cannot be issued or is missing holds up no other.
    async fn fill_secrets(&self) -> Result<(), Error> {
        let Self { host, release, .. } = self;
        let state = State::read(host, release).await?;
        let keys = state.ensure_keys().await?;
        let (mut result, mut authorities) = (Ok(()), String::new());
        if release.needs_tunnel_key {
            result = keys::ensure_tunnel_key(host, release).await;
        }
        for signer in [Some(Signer::Etcd), Some(Signer::Hub), Some(Signer::Proxy), None] {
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
                        certificates::ensure_kubeconfigs(host, release, &secret).await?;
                    } else {
                        authorities += &value(&secret, "ca.crt");
                    }
                    Ok(())
                };
                result = result.and(step.await);
            }
        }
        result?;
        state.restart_for(&certificates::checksum(&authorities)).await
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

        if usages.iter().any(Result::is_ok) {
            State::read(host, release).await?.record_etcd_formed().await?;
        }
        etcd::reclaim_space(&members, usages).await
    }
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
