//! The simulated address plan. Members count from 1.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};

/// The ranges that RFC 5737 reserves for documentation.
const DOCUMENTATION: [Ipv4Addr; 3] =
    [Ipv4Addr::new(192, 0, 2, 0), Ipv4Addr::new(198, 51, 100, 0), Ipv4Addr::new(203, 0, 113, 0)];
/// Every third member shares a range, and starts this much further into it.
const STRIDE: u32 = 25;

pub(super) fn node(member: u8, node: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 128, member, node)
}

/// Hands out a range's addresses in turn. Moving on every time keeps two objects apart even while the first
/// one's address is not yet in the cache.
pub(super) struct Pool {
    network: Ipv4Addr,
    hosts: u32,
    next: AtomicU32,
}

impl Pool {
    pub fn pods(member: u8) -> Self {
        Self { network: Ipv4Addr::new(10, 128 + member, 0, 0), hosts: 65_534, next: AtomicU32::new(0) }
    }

    pub fn balancers(member: u8) -> Self {
        let index = member - 1;
        let next = AtomicU32::new(u32::from(index / 3) * STRIDE);
        Self { network: DOCUMENTATION[usize::from(index % 3)], hosts: 254, next }
    }

    /// The next address that is not `in_use`, if any is left.
    pub fn take<'a>(&self, in_use: impl IntoIterator<Item = &'a str>) -> Option<Ipv4Addr> {
        let in_use: HashSet<Ipv4Addr> = in_use.into_iter().filter_map(|text| text.parse().ok()).collect();
        let hosts = (0..self.hosts).map(|_| 1 + self.next.fetch_add(1, Ordering::Relaxed) % self.hosts);
        hosts.map(|host| Ipv4Addr::from_bits(self.network.to_bits() + host)).find(|ip| !in_use.contains(ip))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restarted_pool_skips_what_is_in_use() {
        let pool = Pool::pods(1);
        assert_eq!(pool.take(["10.129.0.1", "10.129.0.3"]), Some(Ipv4Addr::new(10, 129, 0, 2)));
        assert_eq!(pool.take(["10.129.0.1", "10.129.0.3"]), Some(Ipv4Addr::new(10, 129, 0, 4)));
    }

    #[test]
    fn every_member_starts_at_its_own_documentation_address() {
        let firsts: HashSet<_> = (1..=30).filter_map(|member| Pool::balancers(member).take([])).collect();
        assert_eq!(firsts.len(), 30);
        assert!(firsts.iter().all(Ipv4Addr::is_documentation));
    }

    #[test]
    fn a_full_pool_gives_nothing() {
        let all: Vec<String> = (1..=254).map(|host| format!("192.0.2.{host}")).collect();
        assert_eq!(Pool::balancers(1).take(all.iter().map(String::as_str)), None);
    }
}
