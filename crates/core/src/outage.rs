//! Decides, from all members' probes, whose replicas are to be replaced.

use std::time::Duration;

/// What a member's state means for its replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outage {
    /// The member is ready, or only our access to it fails. Its replicas are most likely running.
    #[default]
    None,
    /// The member is lost, and its replicas are replaced if that lasts this much longer.
    Pending(Duration),
    /// The member's replicas are to be replaced.
    Due,
    /// Most members were lost at the same time, so the fault is more likely on the hub's side.
    Frozen,
}

/// One member's health probes. Each duration is the time since an event.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeHistory {
    /// The member is offline because it does not answer, or answers with errors.
    pub is_lost: bool,
    /// The member is not failed over before it has been lost for this long, however short `failover_after` is.
    pub min_wait: Duration,
    /// The first probe that this process saw fail in the current outage.
    pub failing: Option<Duration>,
    /// The start of the current outage, which may be before this process started.
    pub began: Option<Duration>,
    /// The start and end of the last outage that is over.
    pub last_outage: Option<(Duration, Duration)>,
}

impl ProbeHistory {
    /// Judges this member, which is one of `all`. Failures count as one event if they begin within
    /// `failover_after` of each other; members that were gone before that do not count at all.
    pub fn outage(&self, all: &[ProbeHistory], failover_after: Duration) -> Outage {
        let (true, Some(began)) = (self.is_lost, self.began) else { return Outage::None };
        let is_same_event = |other: Duration| other.abs_diff(began) <= failover_after;
        let lost = all.iter().filter(|other| other.began.is_some_and(is_same_event)).count();
        let gone_before = all
            .iter()
            .filter(|other| other.began.is_some_and(|other| other > began + failover_after))
            .count();
        if lost * 2 > all.len() - gone_before {
            return Outage::Frozen;
        }
        // Members recover from one event one at a time, and the last also gets the whole `failover_after`.
        let returns =
            all.iter().filter_map(|other| other.last_outage).filter(|(start, _)| is_same_event(*start));
        let waited = returns.map(|(_, end)| end).fold(self.failing.unwrap_or_default(), Duration::min);
        match failover_after.max(self.min_wait).saturating_sub(waited) {
            Duration::ZERO => Outage::Due,
            left => Outage::Pending(left),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEALTHY: ProbeHistory = ProbeHistory {
        is_lost: false,
        min_wait: Duration::ZERO,
        failing: None,
        began: None,
        last_outage: None,
    };

    fn seconds(n: u64) -> Duration {
        Duration::from_secs(n)
    }

    fn lost(ago: u64) -> ProbeHistory {
        ProbeHistory { is_lost: true, failing: Some(seconds(ago)), began: Some(seconds(ago)), ..HEALTHY }
    }

    fn first(all: &[ProbeHistory]) -> Outage {
        all[0].outage(all, seconds(30))
    }

    #[test]
    fn one_lost_member_fails_over_on_time() {
        assert_eq!(first(&[lost(20), HEALTHY, HEALTHY]), Outage::Pending(seconds(10)));
        assert_eq!(first(&[lost(30), HEALTHY, HEALTHY]), Outage::Due);
        assert_eq!(first(&[lost(30), HEALTHY]), Outage::Due, "half is not most");
        assert_eq!(first(&[ProbeHistory { is_lost: false, ..lost(900) }, HEALTHY, HEALTHY]), Outage::None);
    }

    #[test]
    fn a_lost_tunnel_waits_longer_and_counts_toward_a_freeze() {
        let cut_off = |ago| ProbeHistory { min_wait: seconds(300), ..lost(ago) };
        assert_eq!(first(&[cut_off(30), HEALTHY, HEALTHY]), Outage::Pending(seconds(270)));
        assert_eq!(first(&[cut_off(300), HEALTHY, HEALTHY]), Outage::Due);
        assert_eq!(first(&[cut_off(300), lost(290), HEALTHY]), Outage::Frozen);
        assert_eq!(first(&[lost(30), cut_off(200), HEALTHY]), Outage::Due);
    }

    #[test]
    fn losing_most_at_once_freezes_and_losing_them_one_by_one_does_not() {
        assert_eq!(first(&[lost(900), lost(890), HEALTHY]), Outage::Frozen);
        assert_eq!(first(&[lost(30), ProbeHistory { is_lost: false, ..lost(3) }, HEALTHY]), Outage::Frozen);
        assert_eq!(first(&[lost(40), lost(900), HEALTHY]), Outage::Due);
        assert_eq!(first(&[lost(900), lost(40), HEALTHY]), Outage::Due);
    }

    #[test]
    fn the_last_to_return_from_a_partition_is_not_evicted_for_it() {
        let back = |ago| ProbeHistory { last_outage: Some((seconds(901), seconds(ago))), ..HEALTHY };
        assert_eq!(first(&[lost(900), back(2), back(5)]), Outage::Pending(seconds(28)));
        assert_eq!(first(&[lost(900), back(30), back(35)]), Outage::Due);
    }

    #[test]
    fn a_restart_waits_for_its_own_probes() {
        assert_eq!(
            first(&[ProbeHistory { failing: None, ..lost(900) }, HEALTHY, HEALTHY]),
            Outage::Pending(seconds(30))
        );
    }
}
