//! Adds clusters to a federation and takes them out. Both work whether or not the controller is running.

mod account;
mod agent;
mod connect;
mod credentials;
mod former_members;
mod join;
mod naming;
mod pinned;
mod purge;
mod registration;
mod rename;
mod rights;
mod rotate;
mod stale_credential;
mod unjoin;

pub(crate) use agent::invitations;
pub use agent::{Invite, Invited, Revoked, enrol, invite, revoke};
pub(crate) use connect::{MemberConnection, connect, connect_all};
use federate_api::{Cluster, resources::CLUSTER};
use federate_client::{Client, Query};
use federate_state::{install, install::Identity, pause::PauseState};
pub use join::{Direct, Join, join};
pub use purge::Purge;
pub use registration::Terms;
pub use rotate::rotate;
pub use unjoin::{Unjoin, Unjoined, preview_purge, unjoin};

use crate::{CommandError as Error, journal};

/// The key of a cluster's UID, in its credential and in its [`former_members`] entry.
const CLUSTER_UID: &str = "clusterUID";

pub(crate) fn not_a_member(name: &str) -> Error {
    Error::Refused(format!("{name} is not a member; `kubectl get clusters` lists them"))
}

pub(crate) async fn federation_name(hub: &Client) -> Result<String, Error> {
    install::stored_name(hub).await.map_err(Error::Hub)?.ok_or_else(|| {
        Error::Refused(
            "this cluster is no hub yet; point --kubeconfig at the hub, or start `federate run` on it first"
                .into(),
        )
    })
}

pub(crate) async fn identity(hub: &Client) -> Result<Identity, Error> {
    let arrival = PauseState::get(hub).await.map_err(Error::Hub)?.arrival;
    let federation = federation_name(hub).await?.into();
    Ok(Identity { federation, hub_uid: hub.cluster_uid().await.map_err(Error::Hub)?, arrival })
}

/// The hub's identity, for a command that writes to members. Fails if a move is under way or has left the hub.
pub(crate) async fn identity_if_no_move(hub: &Client) -> Result<Identity, Error> {
    journal::check_no_move(&PauseState::get(hub).await.map_err(Error::Hub)?)?;
    identity(hub).await
}

pub(crate) async fn clusters(hub: &Client) -> Result<Vec<Cluster>, Error> {
    let objects = hub.list(&Query::all(CLUSTER)).await.map_err(Error::Hub)?;
    Ok(objects.into_iter().filter_map(|object| serde_json::from_value(object).ok()).collect())
}
