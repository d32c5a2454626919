//! Each member's pools of connections, and the metrics about them.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGaugeVec, Opts, TextEncoder, core::Collector};

use super::pool::Pool;
use crate::protocol::Purpose;

/// A pool lives for as long as a client or a connection uses it.
#[derive(Default)]
pub struct Members(Mutex<HashMap<(String, Purpose), Weak<Pool>>>);

impl Members {
    pub fn pool(&self, name: &str, purpose: Purpose) -> Arc<Pool> {
        let (mut pools, key) = (self.0.lock(), (name.to_owned(), purpose));
        pools.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let pool = Pool::new();
            pools.retain(|_, pool| pool.strong_count() > 0);
            pools.insert(key, Arc::downgrade(&pool));
            pool
        })
    }

    pub fn metrics(&self, refused: u64) -> prometheus::Result<String> {
        let help = "Agents of the member that are connected to this controller";
        let agents = IntGaugeVec::new(Opts::new("federate_member_agents", help), &["member"])?;
        for ((name, _), pool) in
            self.0.lock().iter().filter(|((_, purpose), _)| *purpose == Purpose::Requests)
        {
            if let Some(pool) = pool.upgrade() {
                agents.with_label_values(&[name]).set(pool.len().try_into().unwrap_or(i64::MAX));
            }
        }
        let refusals =
            IntCounter::new("federate_tunnel_refusals_total", "Agents' connections that were refused")?;
        refusals.inc_by(refused);
        let mut families = [agents.collect(), refusals.collect()].concat();
        families.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&families)
    }
}
