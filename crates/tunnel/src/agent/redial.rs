//! Keeps one route's connections open.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    connection::Connection,
    shared::{Contact, Shared},
    state::Route,
};
use crate::protocol::{Purpose, Verdict};

const FIRST_DELAY: Duration = Duration::from_millis(500);
/// A controller that has restarted takes a member offline after 15 s, so an agent must be back before that.
const MAX_DELAY: Duration = Duration::from_secs(8);
/// Far more than anyone runs, and a bound on what a hub can make an agent open.
const MAX_REPLICAS: usize = 32;

/// The wait after this many failures in a row: between a half and all of a time that doubles, so that agents that were
/// cut off together come back apart.
fn delay(failures: u32) -> Duration {
    let full = FIRST_DELAY.saturating_mul(2u32.saturating_pow(failures)).min(MAX_DELAY);
    full.mul_f64(rand::random_range(0.5..=1.0))
}

fn is_admission(verdict: &Option<Verdict>) -> bool {
    verdict.as_ref().is_some_and(|verdict| verdict.refusal.is_none())
}

/// Runs until `closing` is cancelled and the connections have ended.
pub async fn keep_connected(shared: Arc<Shared>, route: Route, closing: CancellationToken) {
    let connection = |purpose, replica| {
        let (shared, route) = (shared.clone(), route.clone());
        Arc::new(Connection { shared, route, purpose, replica, verdict: watch::Sender::new(None) })
    };
    let control = connection(Purpose::Control, None);
    let to_replicas = async {
        let (mut verdicts, mut kept, mut running) =
            (control.verdict.subscribe(), HashSet::new(), FuturesUnordered::new());
        while !closing.is_cancelled() {
            let replicas = verdicts.borrow_and_update().as_ref().map(|verdict| verdict.replicas.clone());
            for replica in replicas.into_iter().flatten().take(MAX_REPLICAS) {
                for purpose in [Purpose::Requests, Purpose::Streams] {
                    if kept.insert((purpose, Some(replica.clone()))) {
                        running.push(keep_replica(
                            connection(purpose, Some(replica.clone())),
                            &control,
                            &closing,
                        ));
                    }
                }
            }
            tokio::select! {
                _ = verdicts.changed() => {}
                Some(ended) = running.next() => drop(kept.remove(&ended)),
                () = closing.cancelled() => {}
            }
        }
        running.count().await;
    };
    tokio::join!(keep_control(&control, &closing), to_replicas);
    shared.contacts.lock().remove(&route);
}

async fn keep_control(control: &Arc<Connection>, closing: &CancellationToken) {
    let mut failures = 0;
    while !closing.is_cancelled() {
        let ended = control.run(closing).await;
        let verdict = control.verdict.send_replace(None);
        failures = if is_admission(&verdict) { 0 } else { failures + 1 };
        let is_refused = verdict.is_some_and(|verdict| verdict.refusal.is_some());
        if !is_refused && !closing.is_cancelled() {
            let why = ended.err().unwrap_or_else(|| "it has closed the connection".into());
            control.shared.record(&control.route, Contact::Failed(why));
        }
        // Two agents with two refused routes each must stay within the hub's rate limit, or it would hide the reason.
        let wait = delay(failures) * if is_refused { 2 } else { 1 };
        closing.run_until_cancelled(sleep(wait)).await;
    }
}

/// Redials for as long as the hub lists the controller. A connection that works is never closed for lack of a listing,
/// since the list is only as good as the hub's API server.
async fn keep_replica(
    connection: Arc<Connection>,
    control: &Connection,
    closing: &CancellationToken,
) -> (Purpose, Option<String>) {
    let is_listed =
        |verdict: &Verdict| connection.replica.as_ref().is_some_and(|id| verdict.replicas.contains(id));
    let mut failures = 0;
    while !closing.is_cancelled() && control.verdict.borrow().as_ref().is_some_and(is_listed) {
        if let Err(error) = connection.run(closing).await {
            tracing::debug!(error, replica = connection.replica, "cannot reach one of the hub's controllers");
        }
        failures = if is_admission(&connection.verdict.send_replace(None)) { 0 } else { failures + 1 };
        // A new control connection suggests that the network or the controller is back.
        let mut verdicts = control.verdict.subscribe();
        closing.run_until_cancelled(tokio::time::timeout(delay(failures), verdicts.changed())).await;
    }
    (connection.purpose, connection.replica.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_limit_and_differ() {
        for (failures, millis) in [(0, 500), (1, 1000), (4, 8000), (u32::MAX, 8000)] {
            let (delays, full) =
                (HashSet::<_>::from_iter((0..100).map(|_| delay(failures))), Duration::from_millis(millis));
            assert!(delays.len() > 90 && delays.iter().all(|delay| (full / 2..=full).contains(delay)));
        }
    }
}
