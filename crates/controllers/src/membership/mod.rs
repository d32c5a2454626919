//! Adds clusters to a federation and takes them out. Both work whether or not the controller is running.

mod account;
mod join;
mod unjoin;

use federate_api::{Cluster, InvalidName};
use federate_informer::{Client, Query};
pub use join::{Join, join};
pub use unjoin::{Unjoin, Unjoined, unjoin};

use crate::{hub::CLUSTER, install};

/// Why the membership was not changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The member's name is not valid.
    #[error(transparent)]
    Name(#[from] InvalidName),
    /// A request to the hub failed.
    #[error("a request to the hub failed: {0}")]
    Hub(federate_informer::Error),
    /// A request to the member failed.
    #[error("a request to the member failed: {0}")]
    Member(federate_informer::Error),
    /// The change would not be safe. The text gives the cause and the remedy.
    #[error("{0}")]
    Refused(String),
}

async fn federation_name(hub: &Client) -> Result<String, Error> {
    install::stored_name(hub).await.map_err(Error::Hub)?.ok_or_else(|| {
        Error::Refused(
            "this cluster is no hub yet; point --kubeconfig at the hub, or start `federate run` on it first"
                .into(),
        )
    })
}

async fn clusters(hub: &Client) -> Result<Vec<Cluster>, Error> {
    let objects = hub.list(&Query::all(CLUSTER)).await.map_err(Error::Hub)?;
    Ok(objects.into_iter().filter_map(|object| serde_json::from_value(object).ok()).collect())
}

/// Polls until `check` gives a value, or `seconds` have passed.
async fn poll<T, F: Future<Output = Result<Option<T>, Error>>>(
    seconds: u64,
    check: impl Fn() -> F,
) -> Result<Option<T>, Error> {
    use tokio::time::{Duration, Instant, sleep};
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        let found = check().await?;
        if found.is_some() || Instant::now() >= deadline {
            return Ok(found);
        }
        sleep(Duration::from_millis(100)).await;
    }
}
