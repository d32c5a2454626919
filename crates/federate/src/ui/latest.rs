//! Keeps one overview for all open pages, and reads the hub only while one of them asks.

use std::{convert::Infallible, sync::Arc, time::Duration};

use federate_admin::overview::{Overview, OverviewReader};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

/// The shortest rest between two reads. A read that takes longer is followed by as long a rest.
const REST: Duration = Duration::from_secs(1);
/// How long a request waits for a new read, before it makes do with the last one.
const WAIT: Duration = Duration::from_secs(2);

/// The outcome of one read.
pub struct Reading {
    pub overview: Result<Overview, String>,
    pub at: Instant,
}

#[derive(Clone)]
pub struct Latest {
    reading: watch::Sender<Arc<Reading>>,
    wanted: Arc<Notify>,
}

impl Latest {
    pub fn new(first: Overview) -> Self {
        let reading = Arc::new(Reading { overview: Ok(first), at: Instant::now() });
        Self { reading: watch::Sender::new(reading), wanted: Arc::default() }
    }

    pub async fn get(&self) -> Arc<Reading> {
        let mut readings = self.reading.subscribe();
        if readings.borrow_and_update().at.elapsed() > REST {
            self.wanted.notify_one();
            let _ = timeout(WAIT, readings.changed()).await;
        }
        readings.borrow().clone()
    }

    pub async fn keep_fresh(&self, mut reader: OverviewReader) -> Infallible {
        loop {
            self.wanted.notified().await;
            let began = Instant::now();
            let overview = reader.read().await.map_err(|error| error.to_string());
            self.reading.send_replace(Arc::new(Reading { overview, at: Instant::now() }));
            sleep(REST.max(began.elapsed())).await;
        }
    }
}
