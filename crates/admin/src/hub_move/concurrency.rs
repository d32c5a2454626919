//! Limits the load that a move puts on a hub.

use std::time::Duration;

use federate_api::Key;
use federate_client::{Client, Error, Verb};
use serde_json::Value;

use super::inventory::Item;
use crate::{CommandError, progress::StepProgress};

/// How many objects are written at once. etcd commits concurrent writes together, and a hub may be far away. The queues
/// that an API server keeps for one user hold 300 requests.
const CONCURRENCY: usize = 128;
/// The server holds many copies of an object while writing it, so fewer objects of this size are written at once.
const LARGE_OBJECT_BYTES: usize = 64 << 10;
/// Equal to the API server's own deadline, since a request may wait behind all the others.
const DEADLINE: Duration = Duration::from_secs(60);
/// How often a write is sent again to a server that keeps asking for fewer requests. A move's own load causes that.
const RETRIES: u32 = 29;

/// Objects, each with its result from the last pass.
pub type Batch<'a, T> = Vec<(&'a Item, T)>;

pub fn begin<'a>(items: &[&'a Item]) -> Batch<'a, ()> {
    items.iter().map(|item| (*item, ())).collect()
}

/// Runs a job for each object concurrently, until the first error. Results come in no order.
///
/// An object's writes belong in separate passes, since the server repeats the work of a write if its cache has yet to
/// see the previous write.
pub async fn pass<'a, S, T>(
    step: &mut StepProgress<'_>,
    batch: Batch<'a, S>,
    job: impl AsyncFn(&Item, S) -> Result<T, CommandError>,
) -> Result<Batch<'a, T>, CommandError> {
    let (small, large): (Vec<_>, Vec<_>) =
        batch.into_iter().partition(|(item, _)| item.object.to_string().len() < LARGE_OBJECT_BYTES);
    let job = async |(item, state): (&'a Item, S)| Ok((item, job(item, state).await?));
    let mut results = step.run_with_concurrency(CONCURRENCY, small.into_iter().map(&job)).await?;
    results.extend(step.run(large.into_iter().map(&job)).await?);
    Ok(results)
}

/// Makes one request of a pass.
pub async fn call(hub: &Client, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
    hub.with_deadline(DEADLINE).with_retries(RETRIES).call(key, verb).await
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, sync::Arc};

    use federate_api::Resource;
    use federate_client::{Query, Request, Transport, WatchStream};
    use futures::future::BoxFuture;
    use kube::core::Status;
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;
    use crate::Progress;

    /// Answers this many requests with a 429, and counts all.
    struct BusyServer(usize, Mutex<usize>);

    impl Transport for BusyServer {
        fn send<'a>(&'a self, _: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
            *self.1.lock() += 1;
            let is_refused = *self.1.lock() <= self.0;
            let refusal = Status::failure("busy", "").with_code(429).into();
            Box::pin(std::future::ready(if is_refused { Err(refusal) } else { Ok(json!({})) }))
        }

        fn watch<'a>(&'a self, _: &'a Query, _: u64, _: u32) -> BoxFuture<'a, Result<WatchStream, Error>> {
            Box::pin(std::future::pending())
        }
    }

    /// The error codes of three writes that are made at once, and how many requests that took.
    async fn three_writes(refusals: usize) -> (Vec<Option<u16>>, usize) {
        let (server, key) = (Arc::new(BusyServer(refusals, Mutex::new(0))), Resource::NODE.key("", "a"));
        let hub = Client::new(server.clone());
        let answers = futures::future::join_all(
            [0; 3].map(|_| call(&hub, &key, Verb::Orphan { uid: "u", version: None })),
        )
        .await;
        (answers.into_iter().filter_map(Result::err).map(|error| error.code()).collect(), *server.1.lock())
    }

    #[tokio::test(start_paused = true)]
    async fn writes_wait_for_a_busy_server_but_not_for_ever() {
        assert_eq!(three_writes(5).await, (vec![], 8));
        assert_eq!(three_writes(usize::MAX).await, (vec![Some(429); 3], 3 * 30));
    }

    /// The most jobs that were under way at once, for 200 objects of this size.
    async fn concurrency_for(size: usize) -> usize {
        let object = json!({"data": "x".repeat(size)});
        let item =
            Item { key: Resource::NODE.key("", "a"), object, has_status_subresource: false, deletion: None };
        let under_way = Cell::new(0);
        let job = async |_: &Item, ()| {
            let concurrency = under_way.replace(under_way.get() + 1) + 1;
            tokio::time::sleep(Duration::from_secs(1)).await;
            under_way.set(under_way.get() - 1);
            Ok(concurrency)
        };
        let levels = pass(&mut Progress(&|_| {}).step(200), begin(&[&item; 200]), job).await.unwrap();
        assert_eq!(levels.len(), 200);
        levels.into_iter().map(|(_, concurrency)| concurrency).max().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn fewer_large_objects_go_at_once() {
        assert_eq!([concurrency_for(100).await, concurrency_for(LARGE_OBJECT_BYTES).await], [128, 16]);
    }
}
