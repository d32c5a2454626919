//! What `/metrics` serves.

use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

pub struct Metrics {
    registry: Registry,
    member_writes: IntCounterVec,
    member_ready: IntGaugeVec,
    queue_depth: IntGauge,
    dns_changes: IntCounter,
    dns_errors: IntCounter,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let writes = Opts::new("federate_member_writes_total", "Write requests sent to members.");
        let ready = Opts::new("federate_member_ready", "1 while a member is ready.");
        let metrics = Self {
            registry: Registry::new(),
            member_writes: IntCounterVec::new(writes, &["member", "result"])?,
            member_ready: IntGaugeVec::new(ready, &["member"])?,
            dns_changes: IntCounter::new(
                "federate_dns_changes_total",
                "Names whose change the DNS provider confirmed.",
            )?,
            dns_errors: IntCounter::new(
                "federate_dns_errors_total",
                "Failed DNS passes, and refused names.",
            )?,
            queue_depth: IntGauge::new(
                "federate_queue_depth",
                "Objects that are due or scheduled to be planned.",
            )?,
        };
        metrics.registry.register(Box::new(metrics.member_writes.clone()))?;
        metrics.registry.register(Box::new(metrics.member_ready.clone()))?;
        metrics.registry.register(Box::new(metrics.queue_depth.clone()))?;
        metrics.registry.register(Box::new(metrics.dns_changes.clone()))?;
        metrics.registry.register(Box::new(metrics.dns_errors.clone()))?;
        Ok(metrics)
    }

    pub fn count_member_write(&self, member: &str, succeeded: bool) {
        self.member_writes.with_label_values(&[member, if succeeded { "ok" } else { "error" }]).inc();
    }

    pub fn count_dns(&self, changes: usize, errors: usize) {
        self.dns_changes.inc_by(changes as u64);
        self.dns_errors.inc_by(errors as u64);
    }

    /// The text exposition, with the gauges set to these values.
    pub fn render<'a>(&self, queue_depth: usize, members: impl Iterator<Item = (&'a str, bool)>) -> String {
        self.queue_depth.set(queue_depth.try_into().unwrap_or(i64::MAX));
        self.member_ready.reset();
        for (member, ready) in members {
            self.member_ready.with_label_values(&[member]).set(ready.into());
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
