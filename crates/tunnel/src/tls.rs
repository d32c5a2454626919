//! TLS 1.3 with raw public keys.
//!
//! Beside the protocol's name, an agent lists two hints in ALPN: the hub key that it expects, and the controller that it
//! wants. SNI keeps the real host name, which proxies and balancers route by.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys, ClientHello, NoServerSessionStorage,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    version::TLS13,
};

use crate::key::{PrivateKey, fingerprint};

const PROTOCOL: &str = "federate-tunnel/1";
const KEY_HINT: &str = "key/";
const REPLICA_HINT: &str = "replica/";

/// What an agent asks for before the handshake. Anyone can send any hint.
pub struct Hints {
    pub key: Option<String>,
    pub replica: Option<String>,
}

impl Hints {
    pub fn of(hello: &ClientHello<'_>) -> Self {
        let find = |prefix: &str| {
            hello.alpn()?.find_map(|entry| Some(str::from_utf8(entry).ok()?.strip_prefix(prefix)?.to_owned()))
        };
        Self { key: find(KEY_HINT), replica: find(REPLICA_HINT) }
    }
}

/// For an agent that trusts only the hub key with this fingerprint.
pub fn client(own: &PrivateKey, hub_key: &str, replica: Option<&str>) -> Result<ClientConfig, Error> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(RawKey { provider, pinned: Some(hub_key.into()) }))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own.signer.clone())));
    let hints = [Some(format!("{KEY_HINT}{hub_key}")), replica.map(|id| format!("{REPLICA_HINT}{id}"))];
    let entries = [PROTOCOL.to_owned()].into_iter().chain(hints.into_iter().flatten());
    config.alpn_protocols = entries.filter(|entry| entry.len() <= u8::MAX.into()).map(Vec::from).collect();
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// For a hub. A client must prove some key, which is judged afterwards, so that a refusal can give its reason.
pub fn server(own: &PrivateKey) -> Result<ServerConfig, Error> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(RawKey { provider, pinned: None }))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own.signer.clone())));
    config.alpn_protocols = vec![PROTOCOL.into()];
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(config)
}

/// Checks that the peer holds the key that it shows.
#[derive(Debug)]
struct RawKey {
    provider: Arc<CryptoProvider>,
    /// The fingerprint that a server's key must have.
    pinned: Option<String>,
}

/// The methods that both verifier traits have.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(
                message,
                &SubjectPublicKeyInfoDer::from(&**key),
                signature,
                algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for RawKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.pinned == Some(fingerprint(key)) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    verify_signatures!();
}

impl ClientCertVerifier for RawKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}
