//! TLS for the servers that tests and benchmarks run on loopback.

use std::sync::Arc;

use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// An acceptor with a new self-signed certificate, and that certificate in PEM.
pub fn loopback() -> anyhow::Result<(TlsAcceptor, String)> {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key)?;
    Ok((TlsAcceptor::from(Arc::new(config)), issued.cert.pem()))
}
