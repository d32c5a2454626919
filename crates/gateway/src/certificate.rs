//! Finds the user in a client certificate, as an API server does.

use std::sync::Arc;

use http::HeaderValue;
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use x509_parser::x509::AttributeTypeAndValue;

/// A verified certificate's common name and organisations, ready to be sent to the hub.
#[derive(Debug, PartialEq)]
pub struct Subject {
    pub user: HeaderValue,
    pub groups: Vec<HeaderValue>,
}

impl Subject {
    /// `None` unless the chain leads to one of the verifier's authorities, is valid now, and names a user.
    pub fn verify(chain: &[CertificateDer<'_>], verifier: &dyn ClientCertVerifier) -> Option<Self> {
        let (leaf, intermediates) = chain.split_first()?;
        verifier.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).ok()?;
        // A header loses the blanks around its value, which would turn " admin" into "admin".
        let value = |attribute: &AttributeTypeAndValue<'_>| {
            let text = attribute.as_str().ok().filter(|text| !text.is_empty() && text.trim() == *text)?;
            HeaderValue::from_bytes(text.as_bytes()).ok()
        };
        Some(Self {
            user: value(parsed.subject().iter_common_name().last()?)?,
            groups: parsed.subject().iter_organization().map(value).collect::<Option<_>>()?,
        })
    }
}

/// Lets a handshake succeed with any certificate whose key the client holds, or with none. The chain is verified for
/// requests instead, so that a wrong certificate gets a 401 or falls back on a token.
#[derive(Debug)]
pub struct VerifyLater(pub Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for VerifyLater {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, KeyPair};
    use rustls::{RootCertStore, server::WebPkiClientVerifier};

    use super::*;

    #[test]
    fn only_a_current_client_certificate_of_the_authority_names_a_user() {
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let [ours, other] = [(); 2].map(|()| {
            let mut params = CertificateParams::default();
            params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        });
        let mut roots = RootCertStore::empty();
        roots.add(ours.der().clone()).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let verify = |issuer: &CertifiedIssuer<'_, KeyPair>, edit: fn(&mut CertificateParams)| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, "zoë");
            params.distinguished_name.push(DnType::OrganizationName, "a,b");
            edit(&mut params);
            let certificate = params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            Subject::verify(std::slice::from_ref(certificate.der()), &*verifier)
        };
        let subject = verify(&ours, |_| ()).unwrap();
        assert_eq!(
            (subject.user.as_bytes(), &subject.groups[..]),
            ("zoë".as_bytes(), &["a,b".parse().unwrap()][..])
        );
        assert_eq!(verify(&other, |_| ()), None);
        let faults: [fn(&mut CertificateParams); 5] = [
            |params| params.not_after = rcgen::date_time_ymd(2000, 1, 1),
            |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth],
            |params| params.distinguished_name.push(DnType::CommonName, " admin"),
            |params| params.distinguished_name.push(DnType::CommonName, "a\r\nX-Remote-Group: b"),
            |params| params.distinguished_name.push(DnType::OrganizationName, "system:masters "),
        ];
        for fault in faults {
            assert_eq!(verify(&ours, fault), None);
        }
    }
}
