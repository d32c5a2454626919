//! The DNS flags of `federate run`, and the provider that they describe.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use federate_client::Client;
use federate_controllers::Dns;
use federate_dns::{Error, Name, Provider, Publisher, ZoneChoice, providers};

/// How long startup waits for the provider to confirm the flags. A slower provider is treated as unavailable.
const STARTUP_CHECK_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1053);

#[derive(clap::Args)]
#[command(next_help_heading = "DNS")]
#[group(skip)]
pub struct Args {
    /// Where to publish records for Services and Ingresses.
    #[arg(long = "dns-provider", default_value = "none", value_name = "NAME")]
    provider: ProviderName,
    /// The zone's name. A cloud zone that is missing is created.
    #[arg(long = "dns-zone-name", value_name = "NAME", value_parser = plain_name)]
    zone_name: Option<Name>,
    /// The cloud zone's id, where its name is not enough.
    #[arg(long = "dns-zone-id", value_name = "ID")]
    zone_id: Option<String>,
    /// The part of the zone that federate manages [default: all of it].
    #[arg(long = "dns-suffix", value_name = "NAME", value_parser = plain_name)]
    suffix: Option<Name>,
    /// How long answers may be cached [default: 30s].
    #[arg(long = "dns-ttl", value_name = "TIME", value_parser = ttl)]
    ttl: Option<Duration>,
    /// How long a change takes to reach all of the zone's servers, where the provider does not report that. A drain
    /// waits this long, and then one TTL [default: 0s to 3m, by provider].
    #[arg(long = "dns-propagation", value_name = "TIME", value_parser = propagation)]
    propagation: Option<Duration>,
    /// A server that resolves load balancers' host names. May be repeated [default: the system's].
    #[arg(long = "dns-resolver", value_name = "ADDR")]
    resolvers: Vec<SocketAddr>,
    /// embedded: where to serve UDP and TCP. :PORT means every address [default: 127.0.0.1:1053].
    #[arg(long = "dns-listen", value_name = "ADDR", id = "dns_listen", value_parser = crate::listen::address)]
    listen: Option<SocketAddr>,
    /// embedded: a name for the zone's NS records. May be repeated [default: ns.ZONE].
    #[arg(long = "dns-name-server", value_name = "NAME", value_parser = plain_name)]
    name_servers: Vec<Name>,
    /// rfc2136: the zone's primary server.
    #[arg(long = "dns-server", value_name = "HOST:PORT", value_parser = host_and_port)]
    server: Option<String>,
    /// rfc2136: the TSIG key, as tsig-keygen writes it.
    #[arg(long = "dns-tsig-key-file", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// google-clouddns: the project that has the zone.
    #[arg(long = "dns-project", value_name = "ID")]
    project: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ProviderName {
    None,
    Embedded,
    Rfc2136,
    AwsRoute53,
    GoogleClouddns,
    ExternalDns,
}

fn plain_name(text: &str) -> Result<Name, String> {
    let name: Name = text.parse().map_err(|error| format!("{error}"))?;
    if name.wildcard_base().is_some() { Err("it cannot be a wildcard".into()) } else { Ok(name) }
}

fn up_to_a_day(text: &str) -> Option<Duration> {
    let time = text.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(text).ok());
    time.filter(|time| time.as_secs() <= 86_400)
}

fn ttl(text: &str) -> Result<Duration, &'static str> {
    up_to_a_day(text)
        .filter(|ttl| ttl.as_secs() > 0)
        .ok_or("give a time between a second and a day, such as 30s")
}

fn propagation(text: &str) -> Result<Duration, &'static str> {
    up_to_a_day(text).ok_or("give a time of at most a day, such as 2m")
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_valid =
        text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    if is_valid { Ok(text.into()) } else { Err("write it as HOST:PORT, such as ns1.example.com:53") }
}

impl Args {
    /// Refuses flags that contradict each other, and returns the zone if DNS is on. Does no I/O.
    pub fn check(&self) -> Result<Option<ZoneChoice>> {
        use ProviderName::*;
        let provider =
            self.provider.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let any = &[Embedded, Rfc2136, AwsRoute53, GoogleClouddns, ExternalDns][..];
        // Each flag, whether it was given, the providers that take it, and whether they need it.
        for (flag, is_given, accepted_by, is_needed) in [
            ("zone-name", self.zone_name.is_some(), any, matches!(self.provider, Embedded | Rfc2136)),
            ("zone-id", self.zone_id.is_some(), &[AwsRoute53, GoogleClouddns], false),
            ("suffix", self.suffix.is_some(), any, false),
            ("ttl", self.ttl.is_some(), any, false),
            ("propagation", self.propagation.is_some(), any, false),
            ("resolver", !self.resolvers.is_empty(), any, false),
            ("listen", self.listen.is_some(), &[Embedded], false),
            ("name-server", !self.name_servers.is_empty(), &[Embedded], false),
            ("server", self.server.is_some(), &[Rfc2136], true),
            ("tsig-key-file", self.key_file.is_some(), &[Rfc2136], true),
            ("project", self.project.is_some(), &[GoogleClouddns], true),
        ] {
            match (is_given, accepted_by.contains(&self.provider)) {
                (true, false) => bail!(
                    "--dns-{flag} does nothing with --dns-provider {provider}; drop it, or choose another provider"
                ),
                (false, true) if is_needed => bail!("--dns-provider {provider} needs --dns-{flag}"),
                _ => {}
            }
        }
        if self.provider == None {
            return Ok(Option::None);
        }
        let names_zone = self.zone_name.is_some() || self.zone_id.is_some() || self.provider == ExternalDns;
        let Some(suffix) = self.suffix.clone().or(self.zone_name.clone()).filter(|_| names_zone) else {
            bail!("--dns-provider {provider} needs --dns-zone-name, or --dns-zone-id with --dns-suffix");
        };
        if let Some(zone) = self.zone_name.as_ref().filter(|zone| !suffix.is_within(zone)) {
            bail!("--dns-suffix {suffix} is not in the zone {zone}; change one of them");
        }
        Ok(Some(ZoneChoice { id: self.zone_id.clone(), name: self.zone_name.clone(), suffix }))
    }

    /// Opens the zone. A provider that is down is not an error, since its outage must delay only DNS.
    pub async fn open(mut self, zone: ZoneChoice, hub: &Client) -> Result<Dns> {
        let (suffix, ttl) = (zone.suffix.clone(), self.ttl.unwrap_or(Duration::from_secs(30)));
        if let (ProviderName::Embedded, Some(apex), true) =
            (self.provider, &zone.name, self.name_servers.is_empty())
        {
            self.name_servers.push(format!("ns.{apex}").parse()?);
        }
        let provider = self.provider(zone, ttl, hub).await?;
        let allowance = self.propagation.unwrap_or_else(|| provider.propagation_allowance());
        let mut publisher = Publisher::with_allowance(provider, allowance);
        match tokio::time::timeout(STARTUP_CHECK_TIMEOUT, publisher.refresh()).await {
            Ok(Err(error @ Error::Misconfigured(_))) => return Err(error.into()),
            Ok(Err(error)) => tracing::warn!(%error, "DNS waits for its provider"),
            Ok(Ok(())) | Err(_) => {}
        }
        Ok(Dns { publisher, suffix, ttl, name_servers: self.name_servers, resolvers: self.resolvers })
    }

    async fn provider(&self, zone: ZoneChoice, ttl: Duration, hub: &Client) -> Result<Arc<dyn Provider>> {
        let apex = zone.name.clone().unwrap_or_else(|| zone.suffix.clone());
        Ok(match self.provider {
            ProviderName::Embedded => {
                let address = self.listen.unwrap_or(DEFAULT_LISTEN);
                let server = providers::Embedded::bind(
                    address,
                    apex,
                    ttl.as_secs().try_into()?,
                    self.name_servers.clone(),
                )
                .await;
                Arc::new(server.map_err(|error| {
                    anyhow!(
                        "cannot serve DNS on {address} ({error}); choose another address with --dns-listen"
                    )
                })?)
            }
            ProviderName::Rfc2136 => {
                let path = self.key_file.clone().unwrap_or_default();
                let text = std::fs::read_to_string(&path).map_err(|error| {
                    anyhow!(
                        "cannot read the TSIG key {} ({error}); check --dns-tsig-key-file",
                        path.display()
                    )
                })?;
                Arc::new(providers::Rfc2136::new(
                    self.server.clone().unwrap_or_default(),
                    apex,
                    providers::TsigKey::parse(&text)?,
                ))
            }
            ProviderName::ExternalDns => Arc::new(providers::ExternalDns::new(hub.clone())),
            #[cfg(feature = "aws")]
            ProviderName::AwsRoute53 => Arc::new(providers::Route53::from_environment(zone).await),
            #[cfg(feature = "google")]
            ProviderName::GoogleClouddns => Arc::new(
                providers::CloudDns::from_environment(self.project.clone().unwrap_or_default(), zone).await?,
            ),
            _ => bail!(
                "this build of federate lacks that DNS provider; use a release, or build it with `cargo build --release`"
            ),
        })
    }
}
