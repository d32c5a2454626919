//! Makes and reads certificates. No I/O.

use std::time::SystemTime;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose as Usage, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use x509_parser::{certificate::X509Certificate, pem::parse_x509_pem};

/// An authority must not expire: etcd's peers cannot change theirs one at a time, and a new one ends every kubeconfig.
const AUTHORITY_LIFETIME: SignedDuration = SignedDuration::from_hours(100 * 365 * 24);
/// A certificate is valid from this long before it is made, for nodes whose clocks are behind.
const BACKDATING: SignedDuration = SignedDuration::from_mins(5);

/// A certificate and its key, in PEM.
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validity {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Validity {
    /// That of the first certificate in this PEM.
    pub fn of(certificate: &str) -> Option<Self> {
        read(certificate, |parsed| {
            let [start, end] = [parsed.validity().not_before, parsed.validity().not_after]
                .map(|time| Timestamp::from_second(time.timestamp()).ok());
            Some(Self { start: start?, end: end? })
        })?
    }

    /// Whether it is in the last third of its life, or has yet to begin.
    pub fn is_due(self, now: Timestamp) -> bool {
        now < self.start || self.end.duration_since(now) < self.end.duration_since(self.start) / 3
    }
}

fn read<T>(certificate: &str, look: impl FnOnce(&X509Certificate<'_>) -> T) -> Option<T> {
    let (_, pem) = parse_x509_pem(certificate.as_bytes()).ok()?;
    Some(look(&pem.parse_x509().ok()?))
}

fn parameters(
    name: &str,
    hosts: &[String],
    now: Timestamp,
    lifetime: SignedDuration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = SystemTime::from(now - BACKDATING).into();
    parameters.not_after = SystemTime::from(now + lifetime).into();
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(parameters)
}

pub fn new_authority(name: &str, now: Timestamp) -> Result<Pair, rcgen::Error> {
    let (mut parameters, key) = (parameters(name, &[], now, AUTHORITY_LIFETIME)?, KeyPair::generate()?);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(Pair { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

pub struct Authority {
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Fails with the reason unless the pair can sign certificates.
    pub fn open(Pair { certificate, key }: Pair) -> Result<Self, &'static str> {
        let key =
            KeyPair::from_pem(&key).map_err(|_| "its key is not an RSA, ECDSA or Ed25519 key in PEM")?;
        let look = |parsed: &X509Certificate<'_>| {
            (parsed.is_ca(), *parsed.public_key().subject_public_key.data == *key.public_key_raw())
        };
        match read(&certificate, look).ok_or("its certificate is not in PEM")? {
            (false, _) => return Err("its certificate is not an authority's"),
            (_, false) => return Err("its key does not belong to its certificate"),
            (true, true) => {}
        }
        let issuer = Issuer::from_ca_cert_pem(&certificate, key).map_err(|_| "its subject cannot be read")?;
        Ok(Self { certificate, issuer })
    }

    /// A client's certificate, which with `hosts` is a server's too: etcd's members are each other's clients.
    pub fn issue(
        &self,
        user: &str,
        hosts: &[String],
        now: Timestamp,
        days: u16,
    ) -> Result<Pair, rcgen::Error> {
        let mut parameters = parameters(user, hosts, now, SignedDuration::from_hours(24 * i64::from(days)))?;
        parameters.use_authority_key_identifier_extension = true;
        parameters.extended_key_usages = vec![Usage::ClientAuth];
        parameters.extended_key_usages.extend((!hosts.is_empty()).then_some(Usage::ServerAuth));
        let key = KeyPair::generate()?;
        Ok(Pair { certificate: parameters.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn day(number: i64) -> Timestamp {
        NOW + SignedDuration::from_hours(24 * number)
    }

    #[test]
    fn a_certificate_is_due_in_its_last_third() {
        let authority = Authority::open(new_authority("a", NOW).unwrap()).unwrap();
        let validity = Validity::of(&authority.issue("u", &[], NOW, 300).unwrap().certificate).unwrap();
        assert_eq!(validity.end, day(300));
        assert_eq!(
            [-1, 0, 199, 200, 400].map(|number| validity.is_due(day(number))),
            [true, false, false, true, true]
        );
        assert!(!Validity::of(&authority.certificate).unwrap().is_due(day(60 * 365)));
    }

    #[test]
    fn only_a_whole_authority_is_opened() {
        let [one, other] = ["a", "b"].map(|name| new_authority(name, NOW).unwrap());
        let open = |certificate: &str, key: &str| {
            Authority::open(Pair { certificate: certificate.into(), key: key.into() })
        };
        let leaf = open(&one.certificate, &one.key).unwrap().issue("u", &[], NOW, 1).unwrap();
        for (certificate, key, why) in [
            (&*one.certificate, &*other.key, "does not belong"),
            (&leaf.certificate, &leaf.key, "not an authority"),
            ("", &one.key, "certificate is not in PEM"),
            (&one.certificate, "", "key is not"),
        ] {
            assert!(open(certificate, key).err().unwrap().contains(why), "{why}");
        }
    }
}
