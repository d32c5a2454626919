//! The watch of one kind in one member. The watch runs only while the kind is wanted, or while the member has objects
//! of the kind.

use std::{convert::Infallible, sync::Arc, time::Duration};

use federate_client::{Client, Error};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::sleep,
};

use crate::{Change, Store, Watch};

/// How long a kind is still watched after its last use, so that a kind in intermittent use is not listed each time.
const LINGER: Duration = Duration::from_secs(10);

/// Whether the fleet's owner needs a kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Demand {
    Wanted,
    Unwanted,
    /// The kind is gone, or another watch has replaced this one.
    Retired,
}

/// A kind's demand, shared by all members. Unlike a `watch` channel, this wakes waiters in a deterministic order, so
/// that simulation seeds replay.
pub(crate) struct WatchDemand {
    demand: Mutex<Demand>,
    changed: Notify,
}

impl WatchDemand {
    pub fn new(demand: Demand) -> Arc<Self> {
        Arc::new(Self { demand: Mutex::new(demand), changed: Notify::new() })
    }

    pub fn set(&self, demand: Demand) {
        if std::mem::replace(&mut *self.demand.lock(), demand) != demand {
            self.changed.notify_waiters();
        }
    }

    pub fn is(&self, demand: Demand) -> bool {
        *self.demand.lock() == demand
    }

    pub async fn until(&self, demand: Demand) {
        loop {
            let changed = self.changed.notified();
            if self.is(demand) {
                return;
            }
            changed.await;
        }
    }
}

pub(crate) struct LazyWatch<T> {
    /// The fleet's watch. `watch` is the same query, narrowed to one namespace in a confined member.
    pub origin: Arc<Watch<T>>,
    pub watch: Watch<T>,
    pub store: Arc<Store<T>>,
    pub demand: Arc<WatchDemand>,
}

/// Whether a failed list means that the kind is missing or forbidden, as opposed to a transient fault.
fn means_nothing_to_watch(error: &Error) -> bool {
    !error.is_outage() && error.code() < Some(500)
}

impl<T> LazyWatch<T> {
    /// Runs until the kind is retired. `follow` keeps the store filled. An unwanted kind is listed once, to find
    /// objects that earlier use left behind, and `probe_lists` limits how many such lists run at once.
    pub async fn run<F: Future<Output = Infallible>>(
        &self,
        client: &Client,
        probe_lists: &Semaphore,
        follow: impl Fn() -> F,
        notify: impl Fn(Change<'_, T>),
    ) {
        let serve = async {
            let probe_list = async {
                let _permit = probe_lists.acquire().await;
                // Boxed, since every member has this future for every kind, and keeps its memory after the list.
                let found = Box::pin(self.watch.finds_any(client)).await;
                found.unwrap_or_else(|error| !means_nothing_to_watch(&error))
            };
            let mut is_needed = tokio::select! {
                biased;
                () = self.demand.until(Demand::Wanted) => true,
                found = probe_list => found,
            };
            loop {
                if is_needed {
                    self.store.start();
                    // Boxed, so that an unwatched kind holds no memory for the watch's future.
                    tokio::select! {
                        biased;
                        never = Box::pin(follow()) => match never {},
                        () = self.until_idle() => {}
                    }
                }
                self.store.stop();
                notify(Change::Synced);
                self.demand.until(Demand::Wanted).await;
                is_needed = true;
            }
        };
        tokio::select! {
            biased;
            () = self.demand.until(Demand::Retired) => {}
            () = serve => {}
        }
    }

    async fn until_idle(&self) {
        loop {
            self.demand.until(Demand::Unwanted).await;
            sleep(LINGER).await;
            let has_nothing = match self.store.error() {
                Some(error) => means_nothing_to_watch(&error),
                None => self.store.is_synced() && self.store.is_empty(),
            };
            if has_nothing && self.demand.is(Demand::Unwanted) {
                return;
            }
        }
    }
}
