//! Reaches a member that has no address of its own, through the hub's gateway.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::{Client, Error, Exchange, Query, Request, Transport, WatchStream};

struct ThroughGateway {
    gateway: Option<Arc<dyn Transport>>,
    /// Set once something has answered at the member's path.
    is_served: OnceCell<()>,
}

impl Client {
    /// A client of a member, through the gateway that this client of the hub leads to.
    pub fn of_member(&self, name: &str) -> Self {
        let gateway = self.transport.below(&format!("/clusters/{name}"));
        Self::new(Arc::new(ThroughGateway { gateway, is_served: OnceCell::new() }))
    }
}

impl ThroughGateway {
    /// A hub with no gateway answers 404 to everything, which callers would take for the absence of an object.
    async fn checked(&self) -> Result<&dyn Transport, Error> {
        let no_gateway = || {
            Error::Unreachable(
                "it is reached through its agent, so --kubeconfig must name the hub's gateway".into(),
            )
        };
        let gateway = self.gateway.as_deref().ok_or_else(no_gateway)?;
        let check = async || match gateway.send(Request::Path("/version")).await {
            Err(error) if error.code() == Some(404) => Err(no_gateway()),
            answer => answer.map(drop),
        };
        self.is_served.get_or_try_init(check).await.map(|()| gateway)
    }
}

impl Transport for ThroughGateway {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
        Box::pin(async { self.checked().await?.send(request).await })
    }

    fn watch<'a>(
        &'a self,
        query: &'a Query,
        version: u64,
        seconds: u32,
    ) -> BoxFuture<'a, Result<WatchStream, Error>> {
        Box::pin(async move { self.checked().await?.watch(query, version, seconds).await })
    }

    fn exchange(&self, request: http::Request<Vec<u8>>) -> Exchange<'_> {
        Box::pin(async { self.checked().await?.exchange(request).await })
    }
}
