//! How hard a move presses a hub.

use std::time::Duration;

use federate_informer::{Client, Error, Key, Verb};
use serde_json::Value;

use super::inventory::Item;
use crate::{CommandError, progress::Tally};

/// Objects that are worked on at once. etcd commits concurrent writes together, and a hub may be far away. The
/// queues that an API server keeps for one user hold 300 requests.
const WIDE: usize = 128;
/// In bytes. The server holds many copies of an object while it writes it, so fewer of the larger ones go at once.
const LARGE: usize = 64 << 10;
/// The API server's own, since a request may wait behind all the others.
const DEADLINE: Duration = Duration::from_secs(60);
/// How often a write is sent to a server that keeps asking for fewer requests.
const ATTEMPTS: usize = 30;

/// Does a job for each object, side by side, until the first error. Results come in no order.
pub async fn each<I: AsRef<Item>, T>(
    tally: &mut Tally<'_>,
    items: impl IntoIterator<Item = I>,
    job: impl AsyncFn(I) -> Result<T, CommandError>,
) -> Result<Vec<T>, CommandError> {
    let (small, large): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| item.as_ref().object.to_string().len() < LARGE);
    let mut results = tally.run_at(WIDE, small.into_iter().map(|item| job(item))).await?;
    results.extend(tally.run(large.into_iter().map(|item| job(item))).await?);
    Ok(results)
}

/// Makes one request, and again after each 429, which says that it was not carried out.
pub async fn call(hub: &Client, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
    let hub = hub.with_deadline(DEADLINE);
    let mut attempts = 1..ATTEMPTS;
    loop {
        hub.wait_out_throttle().await;
        match hub.call(key, verb).await {
            Err(error) if error.code() == Some(429) && attempts.next().is_some() => {}
            answer => return answer,
        }
    }
}
