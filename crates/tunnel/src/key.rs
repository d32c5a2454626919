//! The keys by which an agent and its hub know each other. There is no authority and no expiry: each side stores the
//! fingerprint of the other's public key.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

/// Text that holds no usable private key. The message never quotes it.
#[derive(Debug, thiserror::Error)]
#[error("it has no private key in PEM; `openssl genpkey -algorithm ed25519` makes one")]
pub struct InvalidKey;

/// A key pair.
#[derive(Clone)]
pub struct PrivateKey {
    /// In place of a certificate it has the raw public key, as in RFC 7250.
    pub(crate) signer: Arc<CertifiedKey>,
    fingerprint: String,
}

/// `sha256:` and the hash in hex. That of a key is taken over its SubjectPublicKeyInfo.
pub fn fingerprint(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

impl PrivateKey {
    /// A new key in PEM.
    pub fn generate() -> Result<String, rcgen::Error> {
        Ok(rcgen::KeyPair::generate()?.serialize_pem())
    }

    /// The first key in PEM text.
    pub fn parse(pem: &str) -> Result<Self, InvalidKey> {
        Self::parse_all(pem)?.into_iter().next().ok_or(InvalidKey)
    }

    /// Every key in PEM text, in order. There is at least one.
    pub fn parse_all(pem: &str) -> Result<Vec<Self>, InvalidKey> {
        let keys = PrivateKeyDer::pem_slice_iter(pem.as_bytes()).map(|der| {
            let key = any_supported_type(&der.ok()?).ok()?;
            let public = CertificateDer::from(key.public_key()?.to_vec());
            Some(Self {
                fingerprint: fingerprint(&public),
                signer: CertifiedKey::new(vec![public], key).into(),
            })
        });
        keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty()).ok_or(InvalidKey)
    }

    /// See [`fingerprint`].
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }
}

#[cfg(test)]
mod tests {
    use rcgen::PublicKeyData;

    use super::*;

    #[test]
    fn a_keys_fingerprint_is_that_of_its_public_half_however_the_file_was_saved() {
        let pairs = [&rcgen::PKCS_ED25519, &rcgen::PKCS_ECDSA_P256_SHA256]
            .map(|algorithm| rcgen::KeyPair::generate_for(algorithm).unwrap());
        let text = pairs.each_ref().map(rcgen::KeyPair::serialize_pem).concat();
        let wanted = pairs.each_ref().map(|pair| fingerprint(&pair.subject_public_key_info()));
        for text in [text.replace('\n', "\r\n"), format!("# new, then old\n{text}\n")] {
            let keys = PrivateKey::parse_all(&text).unwrap();
            assert_eq!(Vec::from_iter(keys.iter().map(PrivateKey::fingerprint)), wanted);
        }
        for text in ["", &pairs[0].public_key_pem(), &text[..text.len() - 40]] {
            assert!(PrivateKey::parse_all(text).is_err());
        }
    }
}
