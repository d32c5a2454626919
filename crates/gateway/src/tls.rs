//! Turns the gateway's certificate files into its TLS server and its clients of the hub, and follows their renewal.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{client::ConfigExt, config::AuthInfo};
use parking_lot::RwLock;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    certificate::VerifyLater,
    limits::{HANDSHAKE_TIMEOUT, KEEP_ALIVE},
    reply::Body,
};

const CHECK_PERIOD: Duration = Duration::from_secs(5);

/// The gateway's certificates and keys, in PEM.
#[derive(Clone, Debug)]
pub struct Files {
    /// The certificate that the gateway serves.
    pub certificate: PathBuf,
    /// Its key.
    pub key: PathBuf,
    /// The authorities of the hub's users.
    pub client_authorities: PathBuf,
    /// The client certificate with which the hub believes the gateway's `X-Remote-User`.
    pub proxy_certificate: PathBuf,
    /// Its key.
    pub proxy_key: PathBuf,
}

/// A file that the gateway cannot use.
#[derive(Debug, thiserror::Error)]
#[error("the gateway cannot use {}: {reason}", .path.display())]
pub struct Error {
    path: PathBuf,
    reason: String,
}

fn about<E: std::fmt::Display>(path: &std::path::Path) -> impl Fn(E) -> Error {
    move |error| Error { path: path.to_owned(), reason: error.to_string() }
}

pub type HubClient = Client<HttpsConnector<HttpConnector>, Body>;

/// What the files held at one time.
pub struct Tls {
    pub acceptor: TlsAcceptor,
    pub verifier: Arc<dyn ClientCertVerifier>,
    /// The hub's address, with no slash at its end.
    pub hub_url: String,
    /// Presents no certificate, for callers whom the hub identifies itself.
    pub anonymous: HubClient,
    /// Presents the proxy certificate.
    pub proxy: HubClient,
}

impl Tls {
    fn load(files: &Files, hub: &kube::Config) -> Result<Self, Error> {
        let certificates = |path: &PathBuf| {
            let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            found.map_err(about(path))
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&files.client_authorities)?);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(about(&files.client_authorities))?;
        // A hub that ignored the headers would take every caller for this certificate's own user.
        let proxy_chain = certificates(&files.proxy_certificate)?;
        if let Some((leaf, rest)) = proxy_chain.split_first()
            && verifier.verify_client_cert(leaf, rest, UnixTime::now()).is_ok()
        {
            return Err(about(&files.proxy_certificate)(
                "it must come from another authority than the hub's users'",
            ));
        }
        let key = PrivateKeyDer::from_pem_file(&files.key).map_err(about(&files.key))?;
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(about(&files.certificate))?
            .with_client_cert_verifier(Arc::new(VerifyLater(verifier.clone())))
            .with_single_cert(certificates(&files.certificate)?, key)
            .map_err(about(&files.certificate))?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

        let client = |auth_info| {
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            tcp.set_keepalive(Some(KEEP_ALIVE));
            tcp.set_connect_timeout(Some(HANDSHAKE_TIMEOUT));
            let mut config = hub.clone();
            config.auth_info = auth_info;
            let connector =
                config.rustls_https_connector_with_connector(tcp).map_err(about(&files.proxy_certificate))?;
            // An API server closes a connection that has been idle for 90 s.
            let mut builder = Client::builder(TokioExecutor::new());
            builder.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(60));
            Ok(builder.pool_max_idle_per_host(64).build(connector))
        };
        let proxy = AuthInfo {
            client_certificate: Some(files.proxy_certificate.display().to_string()),
            client_key: Some(files.proxy_key.display().to_string()),
            ..AuthInfo::default()
        };
        Ok(Self {
            acceptor: Arc::new(server).into(),
            verifier,
            hub_url: hub.cluster_url.to_string().trim_end_matches('/').to_owned(),
            anonymous: client(AuthInfo::default())?,
            proxy: client(proxy)?,
        })
    }
}

/// The newest [`Tls`] that was usable.
pub struct Renewing {
    files: Files,
    hub: kube::Config,
    current: RwLock<(Arc<Tls>, Contents)>,
}

type Contents = [Option<Vec<u8>>; 5];

fn contents(files: &Files) -> Contents {
    let Files { certificate, key, client_authorities, proxy_certificate, proxy_key } = files;
    [certificate, key, client_authorities, proxy_certificate, proxy_key].map(|path| std::fs::read(path).ok())
}

impl Renewing {
    pub fn open(files: Files, hub: kube::Config) -> Result<Self, Error> {
        let contents = contents(&files);
        Ok(Self { current: RwLock::new((Arc::new(Tls::load(&files, &hub)?), contents)), files, hub })
    }

    pub fn current(&self) -> Arc<Tls> {
        self.current.read().0.clone()
    }

    /// Files that are half written are tried again later.
    pub async fn follow(&self) -> Infallible {
        loop {
            tokio::time::sleep(CHECK_PERIOD).await;
            let contents = contents(&self.files);
            if contents != self.current.read().1 {
                match Tls::load(&self.files, &self.hub) {
                    Ok(tls) => {
                        *self.current.write() = (Arc::new(tls), contents);
                        tracing::info!("the gateway uses its renewed certificates");
                    }
                    Err(error) => tracing::warn!(%error, "the gateway keeps its earlier certificates"),
                }
            }
        }
    }
}
