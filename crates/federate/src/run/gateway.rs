//! The `--gateway-…` flags.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use federate_gateway::{Files, Gateway};

use crate::{kubeconfig::HubArgs, listen};

#[derive(clap::Args)]
#[group(id = "gateway")]
#[command(next_help_heading = "Gateway")]
pub struct Args {
    /// Where to serve the hub's API together with members' pods. :PORT means every address [default: no gateway].
    #[arg(long, value_name = "ADDR", value_parser = listen::address, requires_all = [
        "gateway_tls_cert_file", "gateway_tls_key_file", "gateway_client_ca_file",
        "gateway_proxy_cert_file", "gateway_proxy_key_file",
    ])]
    gateway_listen: Option<SocketAddr>,
    /// Where clients reach it, for ClusterProfiles [default: the address in --gateway-listen].
    #[arg(long, value_name = "URL", value_parser = crate::membership::https_url, requires = "gateway_listen")]
    gateway_url: Option<String>,
    /// The certificate to serve.
    #[arg(long, value_name = "FILE", requires = "gateway_listen")]
    gateway_tls_cert_file: Option<PathBuf>,
    /// Its key.
    #[arg(long, value_name = "FILE", requires = "gateway_listen")]
    gateway_tls_key_file: Option<PathBuf>,
    /// The hub's --client-ca-file.
    #[arg(long, value_name = "FILE", requires = "gateway_listen")]
    gateway_client_ca_file: Option<PathBuf>,
    /// A client certificate from the hub's --requestheader-client-ca-file.
    #[arg(long, value_name = "FILE", requires = "gateway_listen")]
    gateway_proxy_cert_file: Option<PathBuf>,
    /// Its key.
    #[arg(long, value_name = "FILE", requires = "gateway_listen")]
    gateway_proxy_key_file: Option<PathBuf>,
}

impl Args {
    /// Where clients reach the gateway, if that is known.
    pub fn url(&self) -> Option<String> {
        let address = self.gateway_listen.filter(|address| !address.ip().is_unspecified());
        self.gateway_url.clone().or(address.map(|address| format!("https://{address}")))
    }

    /// Starts the gateway, if the flags ask for one.
    pub async fn start(&self, hub: &HubArgs) -> Result<Option<Gateway>> {
        let Some(address) = self.gateway_listen else { return Ok(None) };
        let required = |path: &Option<PathBuf>| path.clone().unwrap_or_default();
        let files = Files {
            certificate: required(&self.gateway_tls_cert_file),
            key: required(&self.gateway_tls_key_file),
            client_authorities: required(&self.gateway_client_ca_file),
            proxy_certificate: required(&self.gateway_proxy_cert_file),
            proxy_key: required(&self.gateway_proxy_key_file),
        };
        let listener = listen::bind(address, "--gateway-listen").await?;
        Ok(Some(Gateway::start(listener, files, hub.config("the hub")?)?))
    }
}
