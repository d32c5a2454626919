//! Issues and renews a release's certificates, and writes the administrator's kubeconfigs.
//!
//! No pod is restarted. The kubelet updates a mounted Secret, and every program reads its certificate again.

use aws_lc_rs::digest::{SHA256, digest};
use federate_client::{Client, Verb};
use federate_core::model::text;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Error, Release,
    pki::{Authority, Validity},
    release::{Request, data, value},
};

/// A digest of what a certificate was issued from.
const INPUTS: &str = "checksum/inputs";
/// The end of a certificate's validity, for people to read.
const EXPIRES: &str = "expires";

pub fn checksum(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

/// The Secret of one request. With an `authority`, its certificate is issued if it is missing, outdated or due.
pub async fn ensure(
    host: &Client,
    release: &Release,
    request: &Request,
    authority: Option<&Authority>,
) -> Result<Value, Error> {
    let key = release.secret(&request.secret);
    let missing = || Error::Refused(format!("the Secret {} is missing", request.secret));
    let secret = host.get(&key).await?.ok_or_else(missing)?;
    let Some(authority) = authority else { return Ok(secret) };
    let Some(patch) = renewal(release, request, authority, &secret, Timestamp::now())? else {
        return Ok(secret);
    };
    let renewed = host.call(&key, Verb::Merge(&patch)).await?;
    tracing::info!(
        secret = request.secret,
        expires = text(&patch["metadata"]["annotations"][EXPIRES]),
        "issued"
    );
    Ok(renewed)
}

/// The patch that gives a Secret a new certificate, if it needs one.
fn renewal(
    release: &Release,
    request: &Request,
    authority: &Authority,
    secret: &Value,
    now: Timestamp,
) -> Result<Option<Value>, Error> {
    let inputs = checksum(&json!([request, release.days, release.generation]).to_string());
    let is_current = secret["metadata"]["annotations"][INPUTS] == inputs
        && value(secret, "ca.crt") == authority.certificate
        && !value(secret, "tls.key").is_empty();
    if is_current && Validity::of(&value(secret, "tls.crt")).is_some_and(|validity| !validity.is_due(now)) {
        return Ok(None);
    }
    let pair = authority.issue(&request.user, &request.hosts, now, release.days)?;
    let annotations =
        json!({INPUTS: inputs, EXPIRES: Validity::of(&pair.certificate).map(|validity| validity.end)});
    let data =
        data([("ca.crt", &authority.certificate), ("tls.crt", &pair.certificate), ("tls.key", &pair.key)]);
    Ok(Some(json!({"metadata": {"annotations": annotations}, "data": data})))
}

/// Keeps the administrator's kubeconfigs in step with the Secret of their `certificate`.
pub async fn ensure_kubeconfigs(host: &Client, release: &Release, certificate: &Value) -> Result<(), Error> {
    let (usual, direct) = (
        kubeconfig(release, &release.url, certificate)?,
        kubeconfig(release, &release.direct_url, certificate)?,
    );
    let wanted = [("kubeconfig", usual.as_str()), ("direct.kubeconfig", direct.as_str())];
    let key = release.secret(&release.own("admin"));
    let secret = host.call(&key, Verb::Get).await?;
    if wanted.iter().any(|(name, kubeconfig)| value(&secret, name) != *kubeconfig) {
        let expires = Validity::of(&value(certificate, "tls.crt")).map(|validity| validity.end);
        let patch = json!({"metadata": {"annotations": {EXPIRES: expires}}, "data": data(wanted)});
        host.call(&key, Verb::Merge(&patch)).await?;
    }
    Ok(())
}

fn kubeconfig(release: &Release, url: &str, certificate: &Value) -> Result<String, Error> {
    let (name, part) = (&release.name, |key| &certificate["data"][key]);
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": url, "certificate-authority-data": part("ca.crt")}}],
        "users": [{"name": name, "user": {"client-certificate-data": part("tls.crt"), "client-key-data": part("tls.key")}}],
    });
    Ok(serde_saphyr::to_string(&kubeconfig).map_err(|_| federate_client::Error::Malformed)?)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::hosted::pki::new_authority;

    #[test]
    fn a_certificate_is_issued_again_only_when_it_is_due_or_its_inputs_change() {
        let now = Timestamp::constant(1_800_000_000, 0);
        let [authority, another] =
            ["a", "b"].map(|name| Authority::open(new_authority(name, now).unwrap()).unwrap());
        let release: Release = serde_json::from_value(json!({
            "name": "hub", "namespace": "a", "url": "", "directUrl": "", "days": 90, "generation": 1,
            "certificates": [{"secret": "s", "signer": "hub", "user": "u", "hosts": ["hub.example", "::1"]}],
            "adminSecret": "", "etcdHosts": [], "etcdSecret": "", "needsTunnelKey": false,
        }))
        .unwrap();
        let request = &release.certificates[0];
        let secret = renewal(&release, request, &authority, &json!({}), now).unwrap().unwrap();
        assert_eq!(secret["metadata"]["annotations"][EXPIRES], "2027-04-15T08:00:00Z");

        let renews = |release, request, authority, days: i64| {
            let later = now + SignedDuration::from_hours(24 * days);
            renewal(release, request, authority, &secret, later).unwrap().is_some()
        };
        let (next, moved) =
            (Release { generation: 2, ..release.clone() }, Request { hosts: vec![], ..request.clone() });
        assert_eq!(
            [0, 59, 60, 1000].map(|days| renews(&release, request, &authority, days)),
            [false, false, true, true]
        );
        assert!(renews(&next, request, &authority, 0));
        assert!(renews(&release, &moved, &authority, 0));
        assert!(renews(&release, request, &another, 0));
    }
}
