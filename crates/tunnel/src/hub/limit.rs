//! Limits how often one address may try a token, or a key that the hub does not know.
//!
//! Many agents can share an address behind NAT or a balancer. So an agent with a known key is never limited, an attempt
//! that succeeds costs nothing, and one name's failures use up little of its address's allowance.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use tokio::time::Instant;

/// Attempts at once, and the time in which one more is earned.
#[derive(Clone, Copy)]
struct Rate(u32, Duration);

/// Enough for two agents that redial at their usual pace.
const PER_NAME: Rate = Rate(10, Duration::from_secs(2));
const PER_ADDRESS: Rate = Rate(200, Duration::from_millis(50));
/// Bounds the memory. While this many have failed of late, newcomers wait.
const MAX_ENTRIES: usize = 10_000;

/// For each address, and each name at an address, when it will have its whole allowance again.
#[derive(Default)]
pub struct Limiter(HashMap<(IpAddr, Option<String>), Instant>);

fn entries(address: IpAddr, name: &str) -> [((IpAddr, Option<String>), Rate); 2] {
    [((address, Some(name.to_owned())), PER_NAME), ((address, None), PER_ADDRESS)]
}

impl Limiter {
    /// Counts an attempt, or returns false if none is left.
    pub fn take(&mut self, address: IpAddr, name: &str) -> bool {
        let (now, entries) = (Instant::now(), entries(address, name));
        if self.0.len() + entries.len() > MAX_ENTRIES {
            self.0.retain(|_, restored| *restored > now);
        }
        let has_room = self.0.len() + entries.len() <= MAX_ENTRIES;
        let is_allowed = entries.iter().all(|(key, Rate(burst, period))| {
            self.0.get(key).map_or(has_room, |restored| *restored + *period <= now + *period * *burst)
        });
        for (key, Rate(_, period)) in entries.into_iter().filter(|_| is_allowed) {
            let restored = self.0.entry(key).or_insert(now);
            *restored = now.max(*restored) + period;
        }
        is_allowed
    }

    /// Gives back an attempt that has succeeded.
    pub fn refund(&mut self, address: IpAddr, name: &str) {
        for (key, Rate(_, period)) in entries(address, name) {
            self.0.entry(key).and_modify(|restored| *restored -= period);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(number: u32) -> IpAddr {
        std::net::Ipv4Addr::from(number).into()
    }

    #[tokio::test(start_paused = true)]
    async fn failures_are_limited_by_name_and_by_address_and_successes_are_not() {
        let mut limiter = Limiter::default();
        assert_eq!((0..100).filter(|_| limiter.take(address(1), "a")).count(), 10);
        assert!(limiter.take(address(2), "a"));
        for _ in 0..1000 {
            assert!(limiter.take(address(1), "b"));
            limiter.refund(address(1), "b");
        }
        assert_eq!((0..1000).filter(|n| limiter.take(address(1), &n.to_string())).count(), 190);
        tokio::time::advance(Duration::from_secs(4)).await;
        assert_eq!((0..100).filter(|_| limiter.take(address(1), "a")).count(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn many_addresses_take_bounded_memory() {
        let mut limiter = Limiter::default();
        let allowed = (0..5100).filter(|n| limiter.take(address(*n), "a")).count();
        assert_eq!((allowed, limiter.0.len()), (MAX_ENTRIES / 2, MAX_ENTRIES));
        tokio::time::advance(Duration::from_secs(2)).await;
        assert!(limiter.take(address(u32::MAX), "a"));
    }
}
