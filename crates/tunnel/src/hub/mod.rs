//! The controller's end of the tunnel. A socket passes `handshake` and becomes a `session`. `admission` checks it against
//! the `roster`, and then offers it to its member's `pool`.

mod admission;
mod handshake;
mod limit;
mod members;
mod pool;
mod replicas;
mod roster;
mod session;

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use admission::{Admission, Caller};
pub use admission::{Candidate, Enrol};
use federate_api::agent::Endpoint;
use federate_client::{Client, splice};
use members::Members;
pub use replicas::{Published, published};
use roster::Roster;
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    key::{PrivateKey, fingerprint},
    protocol::{ADMISSION_TIMEOUT, Purpose, TIMEOUT},
    tls,
};

/// Connections that are not admitted yet. One more closes the oldest, so strangers cannot keep an agent out for long.
const MAX_UNADMITTED: usize = 4096;

/// How a controller serves its tunnel.
pub struct Options {
    /// Names this process among the hub's controllers.
    pub instance: String,
    /// What agents dial.
    pub url: String,
    /// The hub's key. All of its controllers must have the same one.
    pub key: PrivateKey,
    /// Keys that agents may still expect. Those agents are told of the present one.
    pub former_keys: Vec<PrivateKey>,
    /// Where the other controllers reach this one's listener.
    pub peer: SocketAddr,
    /// The image that `federate invite` names.
    pub agent_image: String,
}

/// A controller's tunnel.
pub struct Tunnel {
    id: String,
    published: Published,
    /// By fingerprint, the present key first.
    configs: Vec<(String, Arc<ServerConfig>)>,
    members: Arc<Members>,
    refusals: Arc<AtomicU64>,
}

impl Tunnel {
    /// A tunnel that accepts nothing until it is served.
    pub fn new(options: Options) -> Result<Self, rustls::Error> {
        let Options { instance, url, key, former_keys, peer, agent_image } = options;
        let config = |key: &PrivateKey| Ok((key.fingerprint().to_owned(), Arc::new(tls::server(key)?)));
        let hash = fingerprint(instance.as_bytes());
        Ok(Self {
            id: format!("tunnel-{}", &hash[hash.len() - 12..]),
            configs: [&key]
                .into_iter()
                .chain(&former_keys)
                .map(config)
                .collect::<Result<_, rustls::Error>>()?,
            published: Published {
                endpoint: Endpoint { url, key: key.fingerprint().into() },
                agent_image,
                peer,
            },
            members: Arc::default(),
            refusals: Arc::default(),
        })
    }

    /// A client of a member's API server, through whichever of its agents is connected at the time.
    pub fn client(&self, name: &str) -> Client {
        let [requests, streams] =
            [Purpose::Requests, Purpose::Streams].map(|purpose| self.members.pool(name, purpose));
        Client::over(requests.client(), streams.client())
    }

    /// The tunnel's metrics, in Prometheus' text format.
    pub fn metrics(&self) -> String {
        self.members.metrics(self.refusals.load(Ordering::Relaxed)).unwrap_or_default()
    }

    /// Accepts agents until dropped, which closes their connections.
    pub async fn serve(self: &Arc<Self>, listener: TcpListener, hub: Client, enrol: Enrol) -> Infallible {
        let admission = Arc::new(Admission {
            hub,
            id: self.id.clone(),
            endpoint: self.published.endpoint.clone(),
            roster: Roster::new(),
            members: self.members.clone(),
            refusals: self.refusals.clone(),
            enrol,
            limiter: Default::default(),
            last_logged: Default::default(),
        });
        let (Admission { hub, roster, .. }, stopped) = (&*admission, CancellationToken::new());
        let _stop = stopped.clone().drop_guard();
        let serve = |socket, address: SocketAddr| {
            let accept =
                self.clone().accept(admission.clone(), socket, address.ip().to_canonical(), stopped.clone());
            async { drop(timeout(ADMISSION_TIMEOUT, accept).await) }
        };
        let accept = async {
            roster.loaded().await;
            federate_client::accept(listener, MAX_UNADMITTED, serve).await
        };
        tokio::join!(
            roster.run(hub),
            replicas::renew(hub, &self.id, &self.published, &roster.replicas),
            accept
        )
        .0
    }

    /// Tells agents that this controller has gone. Call it after [`Tunnel::serve`] has been dropped.
    pub async fn withdraw(&self, hub: &Client) -> Result<(), federate_client::Error> {
        let key = replicas::key(&self.id);
        match hub.get(&key).await? {
            Some(lease) => hub.discard(&key, &lease).await,
            None => Ok(()),
        }
    }

    /// Ends once the connection is admitted or refused. An admitted one goes on in a task of its own.
    async fn accept(
        self: Arc<Self>,
        admission: Arc<Admission>,
        socket: TcpStream,
        address: IpAddr,
        stopped: CancellationToken,
    ) -> Option<()> {
        let greeted = timeout(TIMEOUT, handshake::greet(socket)).await.ok()?.ok()?;
        if let Some(wanted) = greeted.hints.replica.as_ref().filter(|wanted| **wanted != self.id) {
            let replica = admission
                .roster
                .replicas
                .last_known(&replicas::key(wanted))
                .filter(|_| !greeted.is_relayed)?;
            let (agent, other) = timeout(TIMEOUT, greeted.relay(replica.published.peer)).await.ok()?.ok()?;
            // It counts as unadmitted until the other controller would have closed it.
            let mut copy = Box::pin(splice(agent, other));
            timeout(TIMEOUT * 3, &mut copy).await.err()?;
            tokio::spawn(stopped.run_until_cancelled_owned(copy));
            return Some(());
        }
        // With no key that the agent expects, it is shown the present one, and can say what is wrong.
        let expected = self.configs.iter().find(|(key, _)| Some(key) == greeted.hints.key.as_ref());
        let config = expected.or(self.configs.first())?.1.clone();
        let (stream, key) = timeout(TIMEOUT, greeted.finish(config)).await.ok()?.ok()?;
        let open = session::open(stream).await.ok()?;
        let caller = admission.admit(Caller::ask(open, address, key).await?).await?;
        tokio::spawn(stopped.run_until_cancelled_owned(async move { admission.serve(caller).await }));
        Some(())
    }
}
