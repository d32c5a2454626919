//! The traits through which the hub, the members and the wall clock are reached, so that a simulation can replace them.

use std::sync::Arc;

use federate_client::{Client, credential};
use futures::future::BoxFuture;
use jiff::Timestamp;

/// The wall clock. Durations are measured on tokio's clock.
pub trait Clock: Send + Sync {
    /// The current time.
    fn now(&self) -> Timestamp;
}

/// Makes members' clients.
pub trait Connector: Send + Sync {
    /// A client for the member at `server`, with a stored credential.
    fn connect<'a>(
        &'a self,
        name: &'a str,
        kubeconfig: &'a [u8],
        server: &'a str,
    ) -> BoxFuture<'a, Result<Client, credential::Error>>;

    /// A client for a member that dials in. `None` if this process has no way to reach such members.
    fn through_agent(&self, name: &str) -> Option<Client>;
}

/// Makes the client of a member that dials in.
pub type Agents = Arc<dyn Fn(&str) -> Client + Send + Sync>;

/// Everything outside the process that the controller uses.
pub struct Environment {
    /// The hub's API server.
    pub hub: Client,
    /// The members' API servers.
    pub connector: Arc<dyn Connector>,
    /// The wall clock.
    pub clock: Arc<dyn Clock>,
}

struct Real;

/// Real members, as a controller reaches them.
struct OfController(Option<Agents>);

impl Clock for Real {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

impl Connector for OfController {
    fn connect<'a>(
        &'a self,
        _: &'a str,
        kubeconfig: &'a [u8],
        server: &'a str,
    ) -> BoxFuture<'a, Result<Client, credential::Error>> {
        Box::pin(credential::connect(kubeconfig, server))
    }

    fn through_agent(&self, name: &str) -> Option<Client> {
        self.0.as_ref().map(|agents| agents(name))
    }
}

/// Real members, as a command reaches them: with retries after a 429, and through this hub's gateway if need be.
struct OfCommand(Client);

impl Connector for OfCommand {
    fn connect<'a>(
        &'a self,
        name: &'a str,
        kubeconfig: &'a [u8],
        server: &'a str,
    ) -> BoxFuture<'a, Result<Client, credential::Error>> {
        Box::pin(async {
            Ok(credential::connect(kubeconfig, server).await?.retrying().or_through(&self.0, name))
        })
    }

    fn through_agent(&self, name: &str) -> Option<Client> {
        Some(self.0.of_member(name).retrying())
    }
}

impl Environment {
    /// Like [`Environment::real`], for a command: see [`Client::retrying`].
    pub fn of_command(hub: Client) -> Self {
        Self { connector: Arc::new(OfCommand(hub.clone())), ..Self::real(hub) }
    }

    /// Real members and real time.
    pub fn real(hub: Client) -> Self {
        Self::with_agents(hub, None)
    }

    /// Like [`Environment::real`], for a controller that may have a tunnel.
    pub fn with_agents(hub: Client, agents: Option<Agents>) -> Self {
        Self { hub, connector: Arc::new(OfController(agents)), clock: Arc::new(Real) }
    }
}
