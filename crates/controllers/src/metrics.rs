//! What `/metrics` serves. The only labels are members' names, `result` and `phase`.

use std::{collections::BTreeSet, time::Duration};

use federate_api::ReleasePhase;
use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::Collector,
};
use tokio::sync::{Notify, watch};

const RESULTS: [&str; 2] = ["ok", "error"];
/// From one edit on an idle fleet to a staged rollout.
const PROPAGATION_SECONDS: [f64; 13] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 300.];

/// Counts the passes of a loop that goes through everything. Tests wait on it, and it is not served as a metric.
#[derive(Default)]
pub struct PassCounter(watch::Sender<()>);

impl PassCounter {
    /// Records the end of a pass.
    pub fn count(&self) {
        self.0.send_replace(());
    }

    /// Brings passes forward with `trigger`, until one has ended that began after this call.
    pub async fn force(&self, trigger: &Notify) {
        let mut passes = self.0.subscribe();
        // The first pass to end may have begun before the call.
        for _ in 0..2 {
            trigger.notify_one();
            let _ = passes.changed().await;
        }
    }
}

/// The controller's metrics.
pub struct Metrics {
    /// The status controller's passes.
    pub status_passes: PassCounter,
    /// The DNS controller's passes.
    pub dns_passes: PassCounter,
    registry: Registry,
    propagation: Histogram,
    member_writes: IntCounterVec,
    member_ready: IntGaugeVec,
    failovers: IntCounterVec,
    queue_depth: IntGauge,
    tasks: IntGauge,
    leader: IntGauge,
    paused: IntGauge,
    hub_synced: IntGauge,
    dns_changes: IntCounter,
    dns_errors: IntCounter,
    releases: IntGaugeVec,
    rollbacks: IntCounter,
    /// The members that have series.
    members: Mutex<BTreeSet<String>>,
}

/// The values that are sampled at each scrape.
#[derive(Default)]
pub struct Gauges<'a> {
    pub queue_depth: usize,
    pub tasks: usize,
    pub is_leader: bool,
    pub is_paused: bool,
    pub is_hub_synced: bool,
    /// Each member's name, and whether the member is ready.
    pub members: Vec<(&'a str, bool)>,
    /// The phase of each stored release.
    pub releases: Vec<ReleasePhase>,
}

fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help));
        let counter = |name: &str, help: &str| register(&registry, IntCounter::new(name, help));
        let counters = |name: &str, help: &str, labels| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let propagation = HistogramOpts::new(
            "federate_propagation_seconds",
            "From a change on the hub until every online member has it.",
        );
        let ready = Opts::new("federate_member_ready", "1 while a member is ready.");
        Ok(Self {
            propagation: register(
                &registry,
                Histogram::with_opts(propagation.buckets(PROPAGATION_SECONDS.into())),
            )?,
            member_writes: counters(
                "federate_member_writes_total",
                "Write requests sent to members.",
                &["member", "result"],
            )?,
            member_ready: register(&registry, IntGaugeVec::new(ready, &["member"]))?,
            failovers: counters(
                "federate_failovers_total",
                "Times that a lost member's replicas were replaced.",
                &["member"],
            )?,
            queue_depth: gauge("federate_queue_depth", "Objects that are due or scheduled to be planned.")?,
            tasks: gauge("federate_tasks", "Asynchronous tasks that are alive.")?,
            leader: gauge("federate_leader", "1 while this controller leads.")?,
            paused: gauge("federate_paused", "1 while the federation is paused.")?,
            hub_synced: gauge("federate_hub_synced", "1 while this controller is in step with the hub.")?,
            dns_changes: counter(
                "federate_dns_changes_total",
                "Names whose change the DNS provider confirmed.",
            )?,
            dns_errors: counter("federate_dns_errors_total", "Failed DNS passes, and refused names.")?,
            releases: register(
                &registry,
                IntGaugeVec::new(Opts::new("federate_releases", "Staged releases, by phase."), &["phase"]),
            )?,
            rollbacks: counter("federate_release_rollbacks_total", "Releases that were rolled back.")?,
            members: Mutex::default(),
            status_passes: PassCounter::default(),
            dns_passes: PassCounter::default(),
            registry,
        })
    }

    fn track(&self, member: &str) {
        let mut members = self.members.lock();
        if !members.contains(member) {
            members.insert(member.to_owned());
        }
    }

    pub fn time_propagation(&self, took: Duration) {
        self.propagation.observe(took.as_secs_f64());
    }

    pub fn count_rollback(&self) {
        self.rollbacks.inc();
    }

    pub fn count_member_write(&self, member: &str, succeeded: bool) {
        self.track(member);
        self.member_writes.with_label_values(&[member, RESULTS[usize::from(!succeeded)]]).inc();
    }

    pub fn count_failover(&self, member: &str) {
        self.track(member);
        self.failovers.with_label_values(&[member]).inc();
    }

    pub fn count_dns(&self, changes: usize, errors: usize) {
        self.dns_changes.inc_by(changes as u64);
        self.dns_errors.inc_by(errors as u64);
    }

    /// The text exposition. Each member has all of its series, so that a first error shows as a rise, and a
    /// member that has left has none.
    pub fn render(&self, gauges: &Gauges<'_>) -> String {
        for phase in ReleasePhase::ALL {
            let count = gauges.releases.iter().filter(|own| **own == phase).count();
            self.releases
                .with_label_values(&[format!("{phase:?}")])
                .set(count.try_into().unwrap_or(i64::MAX));
        }
        self.queue_depth.set(gauges.queue_depth.try_into().unwrap_or(i64::MAX));
        self.tasks.set(gauges.tasks.try_into().unwrap_or(i64::MAX));
        self.leader.set(gauges.is_leader.into());
        self.paused.set(gauges.is_paused.into());
        self.hub_synced.set(gauges.is_hub_synced.into());
        let present: BTreeSet<_> = gauges.members.iter().map(|(member, _)| (*member).to_owned()).collect();
        for member in std::mem::replace(&mut *self.members.lock(), present.clone()).difference(&present) {
            let _ = (
                self.member_ready.remove_label_values(&[member]),
                self.failovers.remove_label_values(&[member]),
            );
            let _ = RESULTS.map(|result| self.member_writes.remove_label_values(&[member, result]));
        }
        for &(member, ready) in &gauges.members {
            self.member_ready.with_label_values(&[member]).set(ready.into());
            self.failovers.with_label_values(&[member]);
            for result in RESULTS {
                self.member_writes.with_label_values(&[member, result]);
            }
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_has_left_leaves_no_series() {
        let metrics = Metrics::new().unwrap();
        metrics.count_member_write("gone", false);
        metrics.count_failover("gone");
        let text = metrics.render(&Gauges {
            is_paused: false,
            queue_depth: 0,
            tasks: 0,
            is_leader: true,
            is_hub_synced: true,
            members: vec![("eu", true)],
            releases: Vec::new(),
        });
        assert!(
            !text.contains("gone")
                && text.contains(r#"federate_member_writes_total{member="eu",result="error"} 0"#),
            "{text}"
        );
    }
}
