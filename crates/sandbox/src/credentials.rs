//! Certificates, keys and kubeconfigs.
//!
//! Each cluster and etcd has its own authority, so no credential is good anywhere else. The authorities'
//! keys are never stored: everything that they will ever sign is signed at once.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose as Usage, IsCa, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};

use crate::error::{Error, Result};
use crate::layout::{Layout, write};
use crate::state::{Cluster, HUB, HUB_DIRECT};

pub(crate) const CONTROLLER_MANAGER: &str = "controller-manager";
pub(crate) const SCHEDULER: &str = "scheduler";
pub(crate) const SIMULATOR: &str = "simulator";
/// A cluster's own clients. Each is a user of its own, so that the audit policy can leave it out.
pub(crate) const COMPONENTS: [&str; 3] = [CONTROLLER_MANAGER, SCHEDULER, SIMULATOR];

/// The user in the gateway's client certificate.
pub(crate) const GATEWAY_USER: &str = "federate:gateway";

/// The directory of that certificate and its authority.
pub(crate) fn front_proxy(layout: &Layout) -> PathBuf {
    layout.pki(HUB).join("front-proxy")
}

pub(crate) fn component_user(component: &str) -> String {
    format!("sandbox:{component}")
}

pub(crate) fn component_kubeconfig(layout: &Layout, cluster: &Cluster, component: &str) -> PathBuf {
    layout.pki(&cluster.name()).join(format!("{component}.kubeconfig"))
}

/// Makes etcd's credentials unless they are complete.
pub(crate) fn ensure_etcd(layout: &Layout) -> Result<()> {
    let dir = layout.pki("etcd");
    if dir.join("ca.crt").exists() {
        return Ok(());
    }
    let authority = Authority::new("etcd")?;
    for (name, usages) in
        [("server", vec![Usage::ServerAuth, Usage::ClientAuth]), ("client", vec![Usage::ClientAuth])]
    {
        let identity = authority.issue(&format!("etcd-{name}"), usages)?;
        write(&dir.join(format!("{name}.crt")), &identity.certificate)?;
        write(&dir.join(format!("{name}.key")), &identity.key)?;
    }
    // Written last, so that it marks a complete set.
    write(&dir.join("ca.crt"), &authority.0.pem())
}

/// Makes a cluster's credentials unless they are complete, and restores the user's kubeconfig.
pub(crate) fn ensure_cluster(layout: &Layout, cluster: &Cluster) -> Result<()> {
    let name = cluster.name();
    let dir = layout.pki(&name);
    let admin = component_kubeconfig(layout, cluster, "admin");
    let fresh = !dir.join("ca.crt").exists();
    if fresh {
        let authority = Authority::new(&name)?;
        let server = authority.issue("kube-apiserver", vec![Usage::ServerAuth])?;
        write(&dir.join("server.crt"), &server.certificate)?;
        write(&dir.join("server.key"), &server.key)?;
        let signer = new_key()?;
        write(&dir.join("service-account.key"), &signer.serialize_pem())?;
        write(&dir.join("service-account.pub"), &signer.public_key_pem())?;
        for component in COMPONENTS {
            let kubeconfig = authority.kubeconfig(cluster, &component_user(component))?;
            write(&component_kubeconfig(layout, cluster, component), &kubeconfig)?;
        }
        write(&admin, &authority.kubeconfig(cluster, "admin")?)?;
        write(&dir.join("ca.crt"), &authority.0.pem())?;
    }
    // The user's copy is theirs to edit, say with `kubectl config set-context`.
    let names = if cluster.is_hub() { vec![HUB, HUB_DIRECT] } else { vec![&*name] };
    for copy in names.into_iter().map(|name| layout.kubeconfig(name)).filter(|copy| fresh || !copy.exists()) {
        write(&copy, &read(&admin)?)?;
    }
    Ok(())
}

/// Makes the gateway's credentials unless they are complete, and points the hub's kubeconfig at the gateway.
pub(crate) fn ensure_gateway(layout: &Layout, hub: &Cluster, port: u16) -> Result<()> {
    let dir = front_proxy(layout);
    if !dir.join("ca.crt").exists() {
        let authority = Authority::new("front proxy")?;
        let identity = authority.issue(GATEWAY_USER, vec![Usage::ClientAuth])?;
        write(&dir.join("client.crt"), &identity.certificate)?;
        write(&dir.join("client.key"), &identity.key)?;
        write(&dir.join("ca.crt"), &authority.0.pem())?;
    }
    let [direct, gateway] = [hub.port, port].map(|port| format!("https://127.0.0.1:{port}\n"));
    let path = layout.kubeconfig(HUB);
    let text = read(&path)?;
    if text.contains(&direct) { write(&path, &text.replace(&direct, &gateway)) } else { Ok(()) }
}

/// The key that agents know the hub by.
pub(crate) fn tunnel_key(layout: &Layout) -> PathBuf {
    layout.pki(HUB).join("tunnel.key")
}

pub(crate) fn ensure_tunnel(layout: &Layout) -> Result<()> {
    let path = tunnel_key(layout);
    if path.exists() { Ok(()) } else { write(&path, &new_key()?.serialize_pem()) }
}

fn read(path: &std::path::Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(crate::error::cannot("read", path))
}

struct Authority(CertifiedIssuer<'static, KeyPair>);

/// Both in PEM.
struct Identity {
    certificate: String,
    key: String,
}

impl Authority {
    fn new(owner: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(&format!("federate sandbox {owner} authority"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        CertifiedIssuer::self_signed(params, new_key()?).map(Self).map_err(Error::Credentials)
    }

    fn issue(&self, name: &str, usages: Vec<Usage>) -> Result<Identity> {
        let serves = usages.contains(&Usage::ServerAuth);
        let hosts = if serves { vec!["127.0.0.1".to_owned(), "localhost".to_owned()] } else { Vec::new() };
        let mut params = CertificateParams::new(hosts).map_err(Error::Credentials)?;
        params.distinguished_name = subject(name);
        if !serves {
            params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        }
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.0).map_err(Error::Credentials)?;
        Ok(Identity { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    /// A kubeconfig that refers to no other file. Its entries are named after the cluster, so that several
    /// can be merged through `KUBECONFIG`.
    fn kubeconfig(&self, cluster: &Cluster, user: &str) -> Result<String> {
        let identity = self.issue(user, vec![Usage::ClientAuth])?;
        let [authority, certificate, key] =
            [self.0.pem(), identity.certificate, identity.key].map(|pem| BASE64_STANDARD.encode(pem));
        let (name, port) = (cluster.name(), cluster.port);
        Ok(format!(
            "apiVersion: v1
kind: Config
current-context: {name}
contexts:
- name: {name}
  context:
    cluster: {name}
    user: {name}
clusters:
- name: {name}
  cluster:
    server: https://127.0.0.1:{port}
    certificate-authority-data: {authority}
users:
- name: {name}
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
        ))
    }
}

/// P-256 is the curve that Go signs and verifies fastest.
fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(Error::Credentials)
}

fn subject(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_kubeconfig_moves_to_the_gateway_with_its_edits() {
        let dir = tempfile::tempdir().unwrap();
        let (layout, hub) = (Layout::new(dir.path()).unwrap(), Cluster::new(0, 1200));
        ensure_cluster(&layout, &hub).unwrap();
        let [users, direct] = [HUB, HUB_DIRECT].map(|name| layout.kubeconfig(name));
        std::fs::remove_file(&direct).unwrap();
        let edited = read(&users).unwrap() + "# mine\n";
        write(&users, &edited).unwrap();
        for _ in 0..2 {
            ensure_cluster(&layout, &hub).unwrap();
            ensure_gateway(&layout, &hub, 12001).unwrap();
            assert_eq!(read(&users).unwrap(), edited.replace("0.1:1200", "0.1:12001"));
            assert_eq!(read(&direct).unwrap() + "# mine\n", edited);
        }
    }
}
