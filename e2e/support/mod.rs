//! The test harness: sandboxes, clients, manifests and waits.

mod audit;
mod cluster;
pub mod disruption;
mod external;
pub mod lookup;
pub mod metrics;
pub mod objects;
pub mod pool;
pub mod process;
mod progress;
pub mod proxy;
pub mod sandbox;
mod scenario;
mod settle;
mod tls;

use std::{
    fmt::Debug,
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use cluster::{Cluster, decode, outcome, run_with};
pub use scenario::Scenario;

/// How long a wait lasts before its test fails. This is above the 100 s in which a half-open watch is noticed.
const TIMEOUT: Duration = Duration::from_secs(150);
const POLL: Duration = Duration::from_millis(100);

/// The suite's one runtime, which outlives every client.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    &RUNTIME
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    runtime().block_on(future)
}

/// Waits until `read` gives `wanted`.
#[track_caller]
pub fn await_eq<T: PartialEq<W> + Debug, W: Debug>(mut read: impl FnMut() -> T, wanted: W) {
    let started = Instant::now();
    loop {
        let seen = read();
        if seen == wanted {
            return;
        }
        assert!(started.elapsed() < TIMEOUT, "waited for {wanted:?}, and last saw {seen:?}");
        // Polling loads the servers, so a long wait polls less often.
        std::thread::sleep((started.elapsed() / 10).clamp(POLL, POLL * 5));
    }
}

/// Waits until the text from `read` contains `wanted`, and returns it.
#[track_caller]
pub fn await_text(mut read: impl FnMut() -> String, wanted: &str) -> String {
    let mut text = String::new();
    let look = || {
        text = read();
        if text.contains(wanted) { Ok(wanted) } else { Err(text.clone()) }
    };
    await_eq(look, Ok(wanted));
    text
}
