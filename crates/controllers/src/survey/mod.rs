//! The commands that look at a whole federation: `plan`, `approve` and `drain`. They fill the controller's
//! own caches and run its own planning, whether or not a controller is running.

mod approval;
mod drain;
mod dry_run;
mod preview;

use std::time::Duration;

pub use approval::{Held, Scope};
pub use drain::{Maintenance, Obstacle, Remaining, set_maintenance};
pub use dry_run::Document;
use federate_informer::Client;
pub use preview::{Effect, Preview};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    CommandError, Environment,
    caches::Caches,
    install::{self, Identity},
    membership::federation_name,
    view::View,
};

/// How long to wait for a member that neither answers nor fails.
const MEMBER_PATIENCE: Duration = Duration::from_secs(8);
const POLL: Duration = Duration::from_millis(20);

/// A live, read-only view of a federation.
pub struct Survey {
    view: std::sync::Arc<View>,
    _caches: AbortOnDropHandle<()>,
}

impl Survey {
    /// Reads the hub, and every member that answers. That takes an administrator's rights on the hub.
    pub async fn open(hub: Client) -> Result<Self, CommandError> {
        let federation = federation_name(&hub).await?.into();
        let identity = Identity { federation, hub_uid: hub.cluster_uid().await.map_err(CommandError::Hub)? };
        let settings = install::stored_settings(&hub).await.map_err(CommandError::Hub)?;
        let caches = std::sync::Arc::new(Caches::new(Environment::real(hub), &identity, settings, false));
        let running = caches.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move { match running.run().await {} }));

        let view = caches.view.clone();
        while !view.hub.is_synced() {
            view.hub.error().map_or(Ok(()), |error| Err(CommandError::Hub(error)))?;
            sleep(POLL).await;
        }
        caches.roster.loaded().await;
        let deadline = Instant::now() + MEMBER_PATIENCE;
        let is_loading = || {
            view.fleet.members().iter().any(|member| {
                member.health().fault.is_none()
                    && member.stores().iter().any(|store| !store.is_synced() && store.error().is_none())
            })
        };
        while is_loading() && Instant::now() < deadline {
            sleep(POLL).await;
        }
        Ok(Self { view, _caches: task })
    }
}
