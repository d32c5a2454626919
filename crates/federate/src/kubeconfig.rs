//! Finds a cluster the way kubectl does, and checks that the cluster answers.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use federate_admin::inspect::text::shell_word;
use federate_client::{Client, Error, kubeconfig};
use kube::config::{Cluster, Kubeconfig};

use crate::input;

/// A server that refuses connections fails at once. This is for one that is overloaded. It is shorter than kube's own
/// limit of 30 s, whose error does not say how long it waited.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(25);
/// A process that keeps running asks again after this, and logs that it waits.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
/// An exec plugin may have to wait for a login.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The rights that a command needs on a cluster.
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
    /// The kubeconfig is read only once, since the file may be a pipe.
    #[arg(skip)]
    loaded: OnceLock<Result<Kubeconfig, String>>,
}

impl HubArgs {
    fn load(&self) -> &Result<Kubeconfig, String> {
        self.loaded.get_or_init(|| match &self.kubeconfig {
            Some(path) => read(path).map_err(|error| error.to_string()),
            None => read_default()
                .map_err(|error| format!("{error}; name the hub with --kubeconfig or KUBECONFIG")),
        })
    }

    /// The namespace that was asked for, else the context's.
    pub fn namespace(&self, asked: Option<String>) -> String {
        let of_context = || {
            let kubeconfig = self.load().as_ref().ok()?;
            let name = context_name(kubeconfig, self.context.as_deref())?;
            kubeconfig.contexts.iter().find(|named| named.name == name)?.context.as_ref()?.namespace.clone()
        };
        asked.or_else(of_context).filter(|name| !name.is_empty()).unwrap_or_else(|| "default".into())
    }

    /// `federate` with the flags that have named this hub, quoted for a shell.
    pub fn command_line(&self) -> String {
        let path =
            self.kubeconfig.as_ref().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()));
        let flags = [
            path.map(|path| format!("--kubeconfig={}", path.display())),
            self.context.as_ref().map(|name| format!("--context={name}")),
        ];
        flags
            .iter()
            .flatten()
            .fold("federate".to_owned(), |line, flag| format!("{line} {}", shell_word(flag)))
    }

    /// Connects to the hub, and fails unless the user has an administrator's rights.
    pub async fn connect(&self) -> Result<Client> {
        self.connect_as(Rights::Administrator).await
    }

    pub async fn connect_as(&self, rights: Rights) -> Result<Client> {
        contact("the hub", self.config("the hub")?, rights).await
    }

    /// Connects for a process that keeps running. It waits while the server is down, and its client never retries.
    pub async fn await_server(&self, who: &str, rights: Rights) -> Result<Client> {
        let config = self.config(who)?;
        let (server, client) = (address(&config), make_client(who, config).await?);
        let prompt = client.with_deadline(RETRY_TIMEOUT);
        let what = format!("{who} at {server}");
        let answer = retry_while_down(&what, || prompt.cluster_uid(), |error| Some(error)).await;
        check_answer(who, &server, answer, rights).map(|()| client)
    }

    pub fn config(&self, who: &str) -> Result<kube::Config> {
        let is_named =
            self.kubeconfig.is_some() || self.context.is_some() || std::env::var_os("KUBECONFIG").is_some();
        match self.load() {
            Ok(kubeconfig) => Ok(select(who, kubeconfig, self.context.as_deref(), "--context")?.0),
            Err(error) => {
                kube::Config::incluster().ok().filter(|_| !is_named).ok_or_else(|| anyhow!("{error}"))
            }
        }
    }
}

/// Repeats `attempt` for as long as it fails with a request that `what` may answer later, and logs each new reason.
pub async fn retry_while_down<T, E, F: Future<Output = Result<T, E>>>(
    what: &str,
    attempt: impl Fn() -> F,
    failed_request: impl Fn(&E) -> Option<&Error>,
) -> Result<T, E> {
    let mut logged = String::new();
    loop {
        let result = attempt().await;
        match result.as_ref().err().and_then(&failed_request).filter(|error| error.is_temporary()) {
            Some(error) if error.to_string() == logged => {}
            Some(error) => {
                logged = error.to_string();
                tracing::warn!(%error, "waiting for {what}");
            }
            None => return result,
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

pub fn read_certificate(path: &Path) -> Result<Vec<u8>> {
    let name = format!("the certificate {}", path.display());
    input::read_all(&name, File::open(path).map_err(|error| anyhow!("cannot read {name}: {error}"))?)
}

/// Connects to a cluster that is to be joined. Returns the client, the cluster's address and CA in a form that can be
/// stored, and the name of the context.
pub async fn connect_member(path: &Path, context: Option<&str>) -> Result<(Client, Cluster, String)> {
    let kubeconfig = read(path)?;
    let chosen = context_name(&kubeconfig, context).unwrap_or_default().to_owned();
    let (config, mut cluster) = select("the member", &kubeconfig, context, "--cluster-context")?;
    let client = contact("the member", config, Rights::Administrator).await?;
    if let Some(path) =
        cluster.certificate_authority.take().filter(|_| cluster.certificate_authority_data.is_none())
    {
        cluster.certificate_authority_data = Some(BASE64_STANDARD.encode(read_certificate(path.as_ref())?));
    }
    cluster.extensions = None;
    cluster.other.clear();
    Ok((client, cluster, chosen))
}

/// A client for the hub that a move goes to.
pub async fn connect_target(path: &Path, context: Option<&str>) -> Result<Client> {
    let (config, _) = select("the target", &read(path)?, context, "--to-context")?;
    contact("the target", config, Rights::Administrator).await
}

/// Merges the files in KUBECONFIG, and like kubectl skips files that do not exist.
fn read_default() -> Result<Kubeconfig> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    if !listed.iter().any(|path| path.exists()) {
        let path = listed.into_iter().next().or_else(|| Some(std::env::home_dir()?.join(".kube/config")));
        return read(&path.ok_or_else(|| anyhow!("there is no kubeconfig"))?);
    }
    let mut existing = listed.iter().filter(|path| path.exists());
    existing.try_fold(Kubeconfig::default(), |merged, path| Ok(kubeconfig::merge(merged, read(path)?)))
}

/// Reads one kubeconfig. The parser's errors are not shown, since they quote the file, credentials included.
fn read(path: &Path) -> Result<Kubeconfig> {
    let name = format!("the kubeconfig {}", path.display());
    let bytes =
        input::read_all(&name, File::open(path).map_err(|error| anyhow!("cannot read {name}: {error}"))?)?;
    let mut file = input::decode(&bytes).ok().and_then(|text| kubeconfig::parse(&text)).ok_or_else(|| {
        anyhow!(
            "{} is not a valid kubeconfig; `kubectl config view` shows what is wrong with it",
            path.display()
        )
    })?;
    resolve_paths(&mut file, path.parent().unwrap_or(path));
    Ok(file)
}

/// The paths in a kubeconfig are relative to its directory, and a plugin with no slash is looked for in PATH.
fn resolve_paths(file: &mut Kubeconfig, directory: &Path) {
    let resolve = |path: Option<&mut String>| {
        if let Some(path) = path.filter(|path| !path.is_empty()) {
            *path = directory.join(&path).to_string_lossy().into_owned();
        }
    };
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        resolve(cluster.certificate_authority.as_mut());
    }
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        resolve(user.client_certificate.as_mut());
        resolve(user.client_key.as_mut());
        resolve(user.token_file.as_mut());
        resolve(
            user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|command| command.contains('/')),
        );
    }
}

fn context_name<'a>(kubeconfig: &'a Kubeconfig, asked: Option<&'a str>) -> Option<&'a str> {
    asked.filter(|name| !name.is_empty()).or(kubeconfig.current_context.as_deref())
}

fn select(
    who: &str,
    kubeconfig: &Kubeconfig,
    context: Option<&str>,
    flag: &str,
) -> Result<(kube::Config, Cluster)> {
    let names: Vec<_> = kubeconfig.contexts.iter().map(|named| named.name.as_str()).collect();
    let choices = if names.is_empty() {
        "it has none".into()
    } else {
        format!("pass {flag} with one of: {}", names.join(", "))
    };
    let Some(name) = context_name(kubeconfig, context) else {
        bail!("{who}'s kubeconfig has no current context; {choices}");
    };
    let Some(chosen) =
        kubeconfig.contexts.iter().find(|named| named.name == name).and_then(|c| c.context.as_ref())
    else {
        bail!("{who}'s kubeconfig has no context {name:?}; {choices}");
    };
    let (cluster, user) = kubeconfig::select(kubeconfig, Some(name))
        .map_err(|_| anyhow!("{who}'s kubeconfig lacks the cluster {:?}; add it", chosen.cluster))?;
    let config = kubeconfig::config(&cluster, user)
        .map_err(|error| anyhow!("{who}'s kubeconfig cannot be used: {error}"))?;
    Ok((config, cluster))
}

/// A command's client, once the server has answered it.
async fn contact(who: &str, config: kube::Config, rights: Rights) -> Result<Client> {
    let (server, client) = (address(&config), make_client(who, config).await?.retrying());
    let answer = client.with_deadline(CONNECT_TIMEOUT).cluster_uid().await;
    check_answer(who, &server, answer, rights).map(|()| client)
}

fn address(config: &kube::Config) -> String {
    config.cluster_url.to_string().trim_end_matches('/').into()
}

async fn make_client(who: &str, config: kube::Config) -> Result<Client> {
    tokio::time::timeout(LOGIN_TIMEOUT, tokio::task::spawn_blocking(|| Client::connect(config)))
        .await
        .map_err(|_| anyhow!("the exec plugin in {who}'s kubeconfig did not finish; try it with kubectl"))??
        .map_err(|error| {
            anyhow!("the credentials in {who}'s kubeconfig cannot be used ({error}); try them with kubectl")
        })
}

fn check_answer(who: &str, server: &str, answer: Result<String, Error>, rights: Rights) -> Result<()> {
    match answer {
        Ok(_) => Ok(()),
        Err(error) if rights == Rights::AnyUser && error.code() == Some(403) => Ok(()),
        Err(error @ Error::Refused(_)) if matches!(error.code(), Some(401 | 403)) => {
            bail!("{who} at {server} refuses this user ({error}); use an administrator's credentials")
        }
        Err(error) => {
            bail!("cannot reach {who} at {server} ({error}); check the address, and that it is running")
        }
    }
}
