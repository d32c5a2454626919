//! The Secrets that outlive a release, as etcd's volumes do: the keys, the authorities and the tunnel's key.

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_client::{Client, Verb};
use jiff::Timestamp;
use rcgen::KeyPair;
use serde_json::{Value, json};

use super::{
    Error, Release,
    pki::{Authority, Pair, new_authority},
    release::{Signer, data, value},
};

/// Argo CD may take a Secret with this label for one that was removed from its application, and prune it.
const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

/// The Secret with the keys. A missing one is made only if the hub `is_new`.
pub async fn ensure_keys(host: &Client, release: &Release, is_new: bool) -> Result<Value, Error> {
    let name = release.own("keys");
    let generate = || {
        if !is_new {
            return Err(Error::Refused(format!(
                "the Secret {name} is missing, and new keys could not read this hub's data; restore it, or uninstall \
                 and delete etcd's volume claims and the Secret {}",
                release.own("authority")
            )));
        }
        let secret = BASE64_STANDARD.encode(rand::random::<[u8; 32]>());
        let encryption = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": [{"secretbox": {"keys": [{"name": "1", "secret": secret}]}}]}],
        });
        let (signer, etcd) =
            (KeyPair::generate()?, new_authority("federate etcd authority", Timestamp::now())?);
        Ok(data([
            ("encryption.json", &encryption.to_string()),
            // An API server cannot derive the public key from an ECDSA key in PKCS #8.
            ("service-account.key", &(signer.serialize_pem() + &signer.public_key_pem())),
            ("etcd-ca.crt", &etcd.certificate),
            ("etcd-ca.key", &etcd.key),
        ]))
    };
    ensure(host, release, &name, generate).await
}

/// The authority of one signer. That of etcd is among the `keys`. The others are made whenever they are missing, which
/// is how their certificates are revoked.
pub async fn authority(
    host: &Client,
    release: &Release,
    signer: Signer,
    keys: &Value,
) -> Result<Authority, Error> {
    let own = async |suffix: &str, subject: &str| {
        let generate = || {
            let Pair { certificate, key } = new_authority(subject, Timestamp::now())?;
            Ok(data([("ca.crt", &certificate), ("ca.key", &key)]))
        };
        ensure(host, release, &release.own(suffix), generate).await
    };
    let (secret, prefix) = match signer {
        Signer::Hub => (&own("authority", "federate hub authority").await?, "ca"),
        Signer::Proxy => (&own("proxy-authority", "federate proxy authority").await?, "ca"),
        Signer::Etcd => (keys, "etcd-ca"),
    };
    let [certificate, key] = ["crt", "key"].map(|part| value(secret, &format!("{prefix}.{part}")));
    Authority::open(Pair { certificate, key }).map_err(|why| {
        let name = &secret["metadata"]["name"];
        Error::Refused(format!(
            "{prefix}.crt and {prefix}.key in the Secret {name} cannot sign certificates: {why}"
        ))
    })
}

/// Makes the key that agents know the hub by, if it is missing.
pub async fn ensure_tunnel_key(host: &Client, release: &Release) -> Result<(), Error> {
    let generate = || Ok(data([("tunnel.key", &KeyPair::generate()?.serialize_pem())]));
    ensure(host, release, &release.own("tunnel-key"), generate).await.map(drop)
}

/// Reads a Secret, or creates it. Its data is never changed.
async fn ensure(
    host: &Client,
    release: &Release,
    name: &str,
    generate: impl FnOnce() -> Result<Value, Error>,
) -> Result<Value, Error> {
    let key = release.secret(name);
    match host.get(&key).await? {
        Some(secret) if secret["metadata"]["labels"][INSTANCE_LABEL].is_null() => Ok(secret),
        Some(secret) if secret["metadata"]["annotations"]["helm.sh/resource-policy"] != "keep" => Ok(secret),
        // The chart of format 1 rendered it.
        Some(_) => {
            Ok(host.call(&key, Verb::Merge(&json!({"metadata": {"labels": {INSTANCE_LABEL: null}}}))).await?)
        }
        None => {
            let metadata = json!({"labels": {"app.kubernetes.io/name": "federate"}});
            let secret = key.object(json!({"metadata": metadata, "immutable": true, "data": generate()?}));
            let created = host.call(&key, Verb::Create(&secret)).await?;
            tracing::info!(secret = name, "generated");
            Ok(created)
        }
    }
}
