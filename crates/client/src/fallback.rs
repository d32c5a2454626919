//! Reaches a member through the hub's gateway where a command cannot dial it.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, pending};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::{Client, Error, Query, Request, Transport, WatchStream};

/// How long the member has to answer before the gateway is tried too. A firewall may drop packets silently.
const HEAD_START: Duration = Duration::from_secs(1);

struct Fallback {
    direct: Arc<dyn Transport>,
    gateway: Arc<dyn Transport>,
    is_direct: OnceCell<bool>,
}

impl Client {
    /// This client of a member, or if the member cannot be dialled, one that goes through the gateway that `hub` may be.
    pub fn or_through(mut self, hub: &Client, member: &str) -> Self {
        if let Some(gateway) = hub.transport.below(&format!("/clusters/{member}")) {
            self.transport =
                Arc::new(Fallback { direct: self.transport, gateway, is_direct: OnceCell::new() });
        }
        self
    }
}

impl Fallback {
    /// Chooses once. A hub with no gateway answers 404 to everything, so only a success shows that there is one.
    async fn chosen(&self) -> &dyn Transport {
        let choose = async || {
            let gateway = async || self.gateway.send(Request::Path("/version")).await.is_ok();
            let late = async {
                tokio::time::sleep(HEAD_START).await;
                if !gateway().await {
                    pending::<()>().await;
                }
            };
            tokio::select! {
                answer = self.direct.send(Request::Path("/version")) => {
                    !(matches!(answer, Err(Error::Unreachable(_))) && gateway().await)
                }
                () = late => false,
            }
        };
        if *self.is_direct.get_or_init(choose).await { &*self.direct } else { &*self.gateway }
    }
}

impl Transport for Fallback {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
        Box::pin(async { self.chosen().await.send(request).await })
    }

    fn watch<'a>(
        &'a self,
        query: &'a Query,
        version: u64,
        seconds: u32,
    ) -> BoxFuture<'a, Result<WatchStream, Error>> {
        Box::pin(async move { self.chosen().await.watch(query, version, seconds).await })
    }

    fn authorities(&self) -> Option<String> {
        self.direct.authorities()
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    /// Gives one answer to everything, or none.
    struct Server(Option<Result<Value, Error>>);

    impl Transport for Server {
        fn send<'a>(&'a self, _: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
            Box::pin(async { if let Some(answer) = &self.0 { answer.clone() } else { pending().await } })
        }

        fn watch<'a>(&'a self, _: &'a Query, _: u64, _: u32) -> BoxFuture<'a, Result<WatchStream, Error>> {
            Box::pin(pending())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_gateway_is_used_only_if_it_answers_and_the_member_does_not() {
        let answer = async |direct, gateway| {
            let fallback = Fallback {
                direct: Arc::new(Server(direct)),
                gateway: Arc::new(Server(gateway)),
                is_direct: OnceCell::new(),
            };
            let answer = Client::new(Arc::new(fallback)).send(Request::Path("/")).await;
            answer.map_or_else(|error| error.to_string(), |value| value.to_string())
        };
        let refusal = |code| Some(Err(Error::refusal(code, b"", None)));
        let (member, gateway) = (|| Some(Ok(1.into())), || Some(Ok(2.into())));
        let closed = || Some(Err(Error::Unreachable("closed".into())));
        assert_eq!(answer(member(), gateway()).await, "1");
        assert_eq!([answer(closed(), gateway()).await, answer(None, gateway()).await], ["2", "2"]);
        assert_eq!(answer(refusal(StatusCode::UNAUTHORIZED), gateway()).await, "HTTP 401 Unauthorized");
        assert_eq!(answer(closed(), refusal(StatusCode::NOT_FOUND)).await, "closed");
        assert_eq!(answer(None, refusal(StatusCode::NOT_FOUND)).await, "no answer within 15s");
    }
}
