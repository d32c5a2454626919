//! Finds a cluster the way kubectl does, and checks that it answers.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use federate_informer::{Client, Error};
use kube::config::{Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};

/// Leaves time to reach two clusters and still fail within 10 s.
const FIRST_CONTACT: Duration = Duration::from_secs(4);
/// An exec plugin may have to wait for a login.
const LOGIN: Duration = Duration::from_secs(120);

/// Who a command is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Rights {
    Administrator,
    AnyUser,
}

/// The flags that name the hub.
#[derive(clap::Args)]
pub struct HubArgs {
    /// The hub's kubeconfig [default: $KUBECONFIG, else ~/.kube/config].
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The hub's context [default: the current one].
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl HubArgs {
    /// The namespace that was asked for, else the context's.
    pub fn namespace(&self, asked: Option<String>) -> String {
        let of_context = || {
            let kubeconfig =
                self.kubeconfig.as_ref().map_or_else(read_default, Kubeconfig::read_from).ok()?;
            let name = self.context.as_ref().or(kubeconfig.current_context.as_ref())?;
            kubeconfig.contexts.iter().find(|named| named.name == *name)?.context.as_ref()?.namespace.clone()
        };
        asked.or_else(of_context).filter(|name| !name.is_empty()).unwrap_or_else(|| "default".into())
    }

    /// A client for an administrator.
    pub async fn connect(&self) -> Result<Client> {
        self.connect_as(Rights::Administrator).await
    }

    pub async fn connect_as(&self, rights: Rights) -> Result<Client> {
        let kubeconfig = match &self.kubeconfig {
            Some(path) => read(path)?,
            None => match (read_default(), kube::Config::incluster()) {
                (Ok(kubeconfig), _) => kubeconfig,
                (Err(_), Ok(config))
                    if self.context.is_none() && std::env::var_os("KUBECONFIG").is_none() =>
                {
                    return contact("the hub", config, rights).await;
                }
                (Err(error), _) => {
                    bail!("{}; name the hub with --kubeconfig or KUBECONFIG", unreadable(&error))
                }
            },
        };
        Ok(open("the hub", kubeconfig, self.context.as_deref(), "--context", rights).await?.0)
    }
}

/// A client for a cluster that is to be joined, its address and trust in a form that can be stored, and
/// its context.
pub async fn connect_member(path: &Path, context: Option<&str>) -> Result<(Client, Cluster, String)> {
    let kubeconfig = read(path)?;
    let chosen = context.map(str::to_owned).or(kubeconfig.current_context.clone()).unwrap_or_default();
    let (client, mut cluster) =
        open("the member", kubeconfig, context, "--cluster-context", Rights::Administrator).await?;
    if let Some(path) =
        cluster.certificate_authority.take().filter(|_| cluster.certificate_authority_data.is_none())
    {
        let pem =
            std::fs::read(&path).map_err(|error| anyhow!("cannot read the certificate {path}: {error}"))?;
        cluster.certificate_authority_data = Some(BASE64_STANDARD.encode(pem));
    }
    cluster.extensions = None;
    cluster.other.clear();
    Ok((client, cluster, chosen))
}

/// A client for the hub that a move goes to.
pub async fn connect_target(path: &Path, context: Option<&str>) -> Result<Client> {
    Ok(open("the target", read(path)?, context, "--to-context", Rights::Administrator).await?.0)
}

/// Unlike kube, kubectl passes over the files in KUBECONFIG that do not exist.
fn read_default() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let existing: Vec<_> = std::env::split_paths(&listed).filter(|path| path.exists()).collect();
    if existing.is_empty() {
        return Kubeconfig::read();
    }
    existing.iter().try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}

fn read(path: &Path) -> Result<Kubeconfig> {
    Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(..) => anyhow!("{}; check the path", unreadable(&error)),
        _ => anyhow!(
            "{} is not a valid kubeconfig; `kubectl config view` shows what is wrong with it",
            path.display()
        ),
    })
}

/// Parse errors quote the file, credentials included, so they are not shown.
fn unreadable(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(cause, path) => {
            format!("cannot read the kubeconfig {}: {cause}", path.display())
        }
        KubeconfigError::FindPath => "there is no kubeconfig".into(),
        _ => "the kubeconfig is not valid".into(),
    }
}

async fn open(
    who: &str,
    kubeconfig: Kubeconfig,
    context: Option<&str>,
    flag: &str,
    rights: Rights,
) -> Result<(Client, Cluster)> {
    let names: Vec<_> = kubeconfig.contexts.iter().map(|named| named.name.as_str()).collect();
    let choices = if names.is_empty() {
        "it has none".into()
    } else {
        format!("pass {flag} with one of: {}", names.join(", "))
    };
    let Some(name) = context.or(kubeconfig.current_context.as_deref()).filter(|name| !name.is_empty()) else {
        bail!("{who}'s kubeconfig has no current context; {choices}");
    };
    let Some(chosen) =
        kubeconfig.contexts.iter().find(|named| named.name == name).and_then(|c| c.context.as_ref())
    else {
        bail!("{who}'s kubeconfig has no context {name:?}; {choices}");
    };
    let cluster =
        kubeconfig.clusters.iter().find(|named| named.name == chosen.cluster).and_then(|c| c.cluster.clone());
    let cluster = cluster
        .ok_or_else(|| anyhow!("{who}'s kubeconfig lacks the cluster {:?}; add it", chosen.cluster))?;

    let options = KubeConfigOptions { context: Some(name.to_owned()), ..KubeConfigOptions::default() };
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|error| anyhow!("{who}'s kubeconfig cannot be used: {error}"))?;
    Ok((contact(who, config, rights).await?, cluster))
}

async fn contact(who: &str, config: kube::Config, rights: Rights) -> Result<Client> {
    let server = config.cluster_url.to_string();
    let server = server.trim_end_matches('/');
    let client = tokio::time::timeout(LOGIN, tokio::task::spawn_blocking(|| Client::connect(config)))
        .await
        .map_err(|_| anyhow!("the exec plugin in {who}'s kubeconfig did not finish; try it with kubectl"))??
        .map_err(|error| {
            anyhow!("the credentials in {who}'s kubeconfig cannot be used ({error}); try them with kubectl")
        })?;
    match client.with_deadline(FIRST_CONTACT).cluster_uid().await {
        Ok(_) => Ok(client),
        Err(error) if rights == Rights::AnyUser && error.code() == Some(403) => Ok(client),
        Err(error @ Error::Refused(_)) if matches!(error.code(), Some(401 | 403)) => {
            bail!("{who} at {server} refuses this user ({error}); use an administrator's credentials")
        }
        Err(error) => {
            bail!("cannot reach {who} at {server} ({error}); check the address, and that it is running")
        }
    }
}
