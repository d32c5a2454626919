//! Reads a kubeconfig as kubectl does. kube differs from kubectl in how it treats empty fields and chooses a proxy.

mod proxy;

use kube::config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig};
pub use proxy::{is_loopback, parse as parse_proxy};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::certificate_files::CertificateFiles;

/// Why a kubeconfig cannot be used. No variant quotes a credential.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The context or its cluster is missing.
    #[error("it lacks that context or its cluster")]
    Context,
    /// The cluster's `server` is missing or malformed.
    #[error("its server is not a URL")]
    Server,
    /// The cluster's certificate authority is unusable.
    #[error("its certificate authority cannot be read ({0})")]
    Authority(String),
    /// The named proxy field or environment variable is malformed.
    #[error("{0} is not an http, https or socks5 URL")]
    Proxy(&'static str),
}

/// Parses a kubeconfig, using memory in proportion to its text. The parser's error is dropped, because it quotes the
/// text.
pub fn parse(text: &str) -> Option<Kubeconfig> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // The budget leaves room for aliases of a few certificates and users.
        budget: serde_saphyr::budget! {
            max_nodes: (text.len() + 10_000).min(250_000),
            max_total_scalar_bytes: text.len() + (1 << 20),
        },
    };
    let documents: Vec<Kubeconfig> = serde_saphyr::from_multiple_with_options(text, options).ok()?;
    Some(documents.into_iter().fold(Kubeconfig::default(), merge))
}

/// Adds what `first` lacks from `next`. kubectl writes `current-context: ""` where there is none.
pub fn merge(first: Kubeconfig, next: Kubeconfig) -> Kubeconfig {
    let [first, next] = [first, next].map(|mut file| {
        unset_empty([&mut file.current_context]);
        (file.kind, file.api_version) = (None, None);
        file
    });
    // `merge` fails only if kinds or API versions differ, and both were cleared above.
    first.merge(next).unwrap_or_default()
}

fn unset_empty<const N: usize>(fields: [&mut Option<String>; N]) {
    for field in fields {
        field.take_if(|text| text.is_empty());
    }
}

/// The cluster and user of a context, by default the current one.
pub fn select(kubeconfig: &Kubeconfig, context: Option<&str>) -> Result<(Cluster, AuthInfo), Error> {
    let name = context.or(kubeconfig.current_context.as_deref());
    let context = kubeconfig.contexts.iter().find(|named| Some(&*named.name) == name);
    let context = context.and_then(|named| named.context.as_ref()).ok_or(Error::Context)?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster);
    let mut cluster = cluster.and_then(|named| named.cluster.clone()).ok_or(Error::Context)?;
    let user = kubeconfig.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    let mut user = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    unset_empty([
        &mut cluster.certificate_authority,
        &mut cluster.certificate_authority_data,
        &mut cluster.proxy_url,
        &mut cluster.tls_server_name,
        &mut user.client_certificate,
        &mut user.client_certificate_data,
        &mut user.client_key,
        &mut user.token_file,
        &mut user.impersonate,
    ]);
    Ok((cluster, user))
}

/// The proxy that this environment names for a server.
pub(crate) fn proxy_for(server: &http::Uri) -> Result<Option<http::Uri>, Error> {
    proxy::choose(server, None, |name| std::env::var(name).ok())
}

/// The client configuration for a cluster and user, with the proxy that kubectl would use in this environment.
pub fn config(cluster: &Cluster, mut user: AuthInfo) -> Result<kube::Config, Error> {
    let server: http::Uri =
        cluster.server.as_deref().and_then(|url| url.parse().ok()).ok_or(Error::Server)?;
    let described =
        ExecAuthCluster::try_from(cluster).map_err(|error| Error::Authority(error.to_string()))?;
    let roots = |pem: &Vec<u8>| CertificateDer::pem_slice_iter(pem).map(|der| Ok(der?.to_vec())).collect();
    let roots: Result<_, rustls::pki_types::pem::Error> =
        described.certificate_authority_data.as_ref().map(roots).transpose();

    let mut config = kube::Config::new(server);
    config.root_cert = roots.map_err(|_| Error::Authority("it is not PEM".into()))?;
    config.proxy_url =
        proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), |name| std::env::var(name).ok())?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name.clone();
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(described);
    }
    if CertificateFiles::are_used_by(&user) && cluster.certificate_authority_data.is_none() {
        config.root_cert_file = cluster.certificate_authority.as_ref().map(Into::into);
    }
    config.auth_info = user;
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_empty_is_unset() {
        let first = parse("kind: Config\ncurrent-context: \"\"\ncontexts: null\n").unwrap();
        let second = "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n\
                      clusters: [{name: c, cluster: {server: 'https://[::1]', proxy-url: '', certificate-authority: ''}}]";
        let (cluster, user) = select(&merge(first, parse(second).unwrap()), None).unwrap();
        let config = config(&cluster, user).unwrap();
        assert_eq!((config.proxy_url, config.root_cert), (None, None));
    }

    #[test]
    fn aliases_cannot_multiply_a_kubeconfig() {
        let repeated = |times| format!("a: &a {}\nb: [{}]\n", "x".repeat(100_000), "*a,".repeat(times));
        assert!(parse(&repeated(3)).is_some() && parse(&repeated(90)).is_none());
        let document = format!("---\na: &a [{}]\nb: [{}]\n", "1,".repeat(50), "*a,".repeat(50));
        assert!(parse(&document).is_some() && parse(&document.repeat(50)).is_none());
    }
}
