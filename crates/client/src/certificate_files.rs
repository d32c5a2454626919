//! Follows a client certificate whose files are renewed, as client-go does. kube reads them only once.

use std::{path::Path, time::Duration};

use kube::config::AuthInfo;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;

/// How long a client goes without reading the files.
const CHECK_PERIOD: Duration = Duration::from_secs(5);

/// The certificate, its key and the server's authorities. A file that cannot be read is `None`.
type Contents = [Option<Vec<u8>>; 3];

pub(crate) struct CertificateFiles {
    config: kube::Config,
    current: Mutex<Current>,
}

struct Current {
    client: kube::Client,
    contents: Contents,
    checked: Instant,
}

impl CertificateFiles {
    /// Whether this user's certificate is in a file.
    pub fn are_used_by(user: &AuthInfo) -> bool {
        user.client_certificate.is_some() && user.client_certificate_data.is_none()
    }

    pub fn open(config: kube::Config) -> Result<Self, Error> {
        let contents = read(&config);
        let client = kube::Client::try_from(config.clone())?;
        Ok(Self { config, current: Mutex::new(Current { client, contents, checked: Instant::now() }) })
    }

    /// A client with the newest files that were usable. Files that are half written are tried again later.
    pub fn client(&self) -> kube::Client {
        let mut current = self.current.lock();
        if current.checked.elapsed() >= CHECK_PERIOD {
            current.checked = Instant::now();
            let contents = read(&self.config);
            if contents != current.contents {
                match kube::Client::try_from(self.config.clone()) {
                    Ok(client) => {
                        tracing::info!("using a renewed client certificate");
                        (current.client, current.contents) = (client, contents);
                    }
                    Err(error) => tracing::warn!(%error, "cannot use the changed client certificate"),
                }
            }
        }
        current.client.clone()
    }
}

fn read(config: &kube::Config) -> Contents {
    let user = &config.auth_info;
    let [certificate, key] =
        [&user.client_certificate, &user.client_key].map(|path| path.as_ref().map(Path::new));
    [certificate, key, config.root_cert_file.as_deref()].map(|path| std::fs::read(path?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_renewed_pair_is_taken_and_half_of_one_is_not() {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let dir = tempfile::tempdir().unwrap();
        let [certificate, key] = ["tls.crt", "tls.key"].map(|name| dir.path().join(name));
        let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap());
        std::fs::write(&certificate, old.cert.pem()).unwrap();
        std::fs::write(&key, old.signing_key.serialize_pem()).unwrap();
        let mut config = kube::Config::new("https://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(vec![old.cert.der().to_vec()]);
        config.auth_info.client_certificate = Some(certificate.display().to_string());
        config.auth_info.client_key = Some(key.display().to_string());
        let files = CertificateFiles::open(config).unwrap();
        let in_use = async || {
            tokio::time::advance(CHECK_PERIOD).await;
            files.client();
            String::from_utf8(files.current.lock().contents[0].clone().unwrap()).unwrap()
        };

        std::fs::write(&certificate, new.cert.pem()).unwrap();
        assert_eq!(in_use().await, old.cert.pem());
        std::fs::write(&key, new.signing_key.serialize_pem()).unwrap();
        assert_eq!(in_use().await, new.cert.pem());
    }
}
