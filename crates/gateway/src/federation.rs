//! The controller's caches, with what the gateway remembers beside them.

use std::sync::Arc;

use federate_state::view::View;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{limits::MEMORY, member::Member, owners::Owners, versions::Versions};

pub struct Federation {
    pub name: Arc<str>,
    pub view: Arc<View>,
    pub owners: Owners,
    pub versions: Versions,
    /// Cancelled when the caches are replaced or the gateway stops. Watches then end, and their clients reconnect.
    pub ended: CancellationToken,
    last_used: Mutex<Instant>,
}

impl Federation {
    pub fn new(name: Arc<str>, view: Arc<View>) -> Self {
        Self {
            owners: Owners::new(view.hub.clone(), name.clone()),
            versions: Versions::default(),
            ended: CancellationToken::new(),
            last_used: Mutex::new(Instant::now()),
            name,
            view,
        }
    }

    /// Splits `NAME.MEMBER`. Members' names have no dot.
    pub fn split<'a>(&self, name: &'a str) -> Option<(&'a str, Member)> {
        let (name, member) = name.rsplit_once('.').filter(|(name, _)| !name.is_empty())?;
        Some((name, Member::named(&self.view, member)?))
    }

    /// Keeps versions and owners for another [`MEMORY`].
    pub fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    /// Forgets versions and owners if nobody has used them of late, or if they have grown too many.
    pub fn tidy(&self) {
        if self.last_used.lock().elapsed() > MEMORY || self.owners.is_full() {
            self.versions.clear();
            self.owners.clear();
        }
    }
}
