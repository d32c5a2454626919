//! The hub's front proxy. It passes requests to the hub's API server, and adds what only members have: their pods, with
//! logs and streams, and the Jobs, claims and Events that belong to our copies.
//!
//! It stores nothing, and watches a member only while a client does. `server` takes a request to `dispatch`. Lists and
//! watches go through `collection`, one object through `single`, and the rest through `writes` and `forward`. `owners`
//! and `show` decide what a client sees.
//!
//! The caller must have installed a rustls crypto provider.

mod bodies;
mod call;
mod certificate;
mod clusters;
mod collection;
mod discovery;
mod dispatch;
mod federation;
mod follow;
mod forward;
mod limits;
mod list;
mod locate;
mod member;
mod metrics;
mod object;
mod owners;
mod reply;
mod route;
mod selection;
mod server;
mod show;
mod single;
mod table;
#[cfg(test)]
mod tests;
mod tls;
mod versions;
mod watch;
mod writes;

use std::{sync::Arc, time::Duration};

use federate_state::view::View;
use federation::Federation;
use server::Server;
pub use tls::{Error, Files};
use tokio::{net::TcpListener, sync::watch::Sender};
use tokio_util::task::AbortOnDropHandle;

const TIDY_PERIOD: Duration = Duration::from_secs(30);
/// For answers that have begun to reach their clients.
const FLUSH_DELAY: Duration = Duration::from_millis(100);

/// A running gateway. Dropping it stops it from accepting connections.
pub struct Gateway {
    server: Arc<Server>,
    federation: Sender<Option<Arc<Federation>>>,
    task: AbortOnDropHandle<()>,
}

impl Gateway {
    /// Serves on `listener`, in front of the hub that `hub` describes. The credential in `hub` is not used.
    pub fn start(listener: TcpListener, files: Files, hub: kube::Config) -> Result<Self, Error> {
        let federation = Sender::<Option<Arc<Federation>>>::new(None);
        let server = Arc::new(Server {
            tls: tls::Renewing::open(files, hub)?,
            current: federation.subscribe(),
            closing: Default::default(),
            unanswered: Default::default(),
        });
        let running = server.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let tidy = async {
                loop {
                    tokio::time::sleep(TIDY_PERIOD).await;
                    running.current.borrow().iter().for_each(|federation| federation.tidy());
                }
            };
            match tokio::join!(running.clone().accept(listener), running.tls.follow(), tidy).0 {}
        }));
        Ok(Self { server, federation, task })
    }

    /// Shows the members in these caches from now on. Until the first call, requests that need members are refused.
    pub fn show(&self, federation: &str, view: Arc<View>) {
        let earlier = self.federation.send_replace(Some(Arc::new(Federation::new(federation.into(), view))));
        earlier.inspect(|earlier| earlier.ended.cancel());
    }

    /// Asks clients to go elsewhere, and waits for the requests that have no answer yet.
    pub async fn close(self) {
        self.server.closing.cancel();
        self.federation.borrow().iter().for_each(|federation| federation.ended.cancel());
        drop(self.task);
        self.server.unanswered.close();
        let _ = tokio::time::timeout(limits::DELETE_WAIT, self.server.unanswered.wait()).await;
        tokio::time::sleep(FLUSH_DELAY).await;
    }
}
