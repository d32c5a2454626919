//! Shares a Deployment's `maxUnavailable` and `maxSurge` among the members that have pods to replace.

use serde_json::Value;

use crate::model::Amount;

/// The fleet's limits, in pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub unavailable: u32,
    /// `None` for a percentage, which each member applies to its own replicas.
    pub surge: Option<u32>,
}

impl Limits {
    /// The limits of a Deployment with this strategy and this many replicas. `None` if they hold for the fleet when
    /// each member applies the strategy to its own replicas, as the default strategy does.
    pub fn of(strategy: &Value, replicas: u32) -> Option<Self> {
        let read = |field| Amount::read(&strategy["rollingUpdate"][field]);
        match (read("maxUnavailable")?, read("maxSurge")?) {
            (Amount::Percent(_) | Amount::Pods(0), Amount::Percent(1..)) => None,
            (unavailable, Amount::Percent(1..)) => {
                Some(Self { unavailable: unavailable.floor(replicas), surge: None })
            }
            (unavailable, surge) => {
                let surge = surge.ceil(replicas);
                // As in Kubernetes, one pod may go if none could be replaced otherwise.
                let unavailable = unavailable.floor(replicas).max((surge == 0).into());
                Some(Self { unavailable, surge: Some(surge) })
            }
        }
    }
}

/// One member's `maxUnavailable` and `maxSurge` during its turn.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allowance {
    pub unavailable: u32,
    pub surge: u32,
}

/// What one member has and needs of the budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The pods that the member should run.
    pub replicas: u32,
    /// How many of those are not known to be available.
    pub unavailable: u32,
    /// The pods that it runs beyond `replicas`.
    pub extra: u32,
    /// The allowance of a turn that has not ended.
    pub held: Option<Allowance>,
    /// The member has pods to replace, and could start now.
    pub wants_more: bool,
    /// The member's copy has the new template, so its turn cannot be taken away.
    pub has_started: bool,
}

/// One of the two limits, as it is shared out.
struct Pool {
    limit: u64,
    /// For each member: what it is allowed, and what it uses whether allowed or not.
    shares: Vec<(u32, u32)>,
    allowed: u64,
    /// The sum of the larger of each member's two numbers.
    taken: u64,
}

impl Pool {
    /// Starts with what members hold, as far as the limit goes. The limit may have been lowered, or the record forged.
    fn new(limit: u32, held_and_used: impl Iterator<Item = (u32, u32)>) -> Self {
        let mut left = limit;
        let shares = Vec::from_iter(held_and_used.map(|(held, used)| {
            let kept = held.min(left);
            left -= kept;
            (kept, used)
        }));
        let taken = shares.iter().map(|(allowed, used)| u64::from(*allowed.max(used))).sum();
        Self { limit: limit.into(), shares, allowed: (limit - left).into(), taken }
    }

    /// Allows a member as much as it can have, up to `most`. It can have what it uses anyway even if the fleet is
    /// over the limit, or pods that are already down could never be replaced.
    fn raise(&mut self, member: usize, most: u32) {
        let (allowed, used) = self.shares[member];
        let (allowed_others, taken_others) =
            (self.allowed - u64::from(allowed), self.taken - u64::from(allowed.max(used)));
        let free = self.limit.saturating_sub(taken_others).max(used.into()).min(self.limit - allowed_others);
        let raised = allowed.max(most.min(free.try_into().unwrap_or(u32::MAX)));
        self.shares[member].0 = raised;
        self.allowed = allowed_others + u64::from(raised);
        self.taken = taken_others + u64::from(raised.max(used));
    }
}

/// Each member's allowance; `None` for a member whose turn it is not.
pub fn share_out(limits: Limits, members: &[Usage]) -> Vec<Option<Allowance>> {
    let held = |member: &Usage| member.held.unwrap_or_default();
    let mut unavailable = Pool::new(
        limits.unavailable,
        members.iter().map(|member| (held(member).unavailable, member.unavailable)),
    );
    let mut surge =
        Pool::new(limits.surge.unwrap_or(0), members.iter().map(|member| (held(member).surge, member.extra)));

    // Turns that have begun come first, and then the members that lack pods, since the change may be their fix.
    let mut order = Vec::from_iter((0..members.len()).filter(|index| members[*index].wants_more));
    order.sort_by_key(|index| (members[*index].held.is_none(), members[*index].unavailable == 0));
    for index in order {
        let Usage { replicas, unavailable: down, .. } = members[index];
        // Clients are sent to this member too, so it keeps one pod unless that is its only one.
        unavailable.raise(index, replicas.saturating_sub(1).max(down).max(replicas.min(1)));
        surge.raise(index, replicas);
    }

    let allowance = |(index, member): (usize, &Usage)| {
        let own = Allowance { unavailable: unavailable.shares[index].0, surge: surge.shares[index].0 };
        match limits.surge {
            _ if own != Allowance::default() => Some(own),
            None => (member.held.is_some() || member.wants_more).then_some(own),
            // An API server refuses two zeros, so a turn that has begun goes on one pod at a time.
            Some(surge) => member
                .held
                .filter(|_| member.has_started)
                .map(|_| Allowance { unavailable: (surge == 0).into(), surge: surge.min(1) }),
        }
    };
    members.iter().enumerate().map(allowance).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_strategy_that_does_not_add_up_by_itself_has_limits() {
        let of = |unavailable: Value, surge: Value| {
            let strategy = json!({"rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": surge}});
            Limits::of(&strategy, 10).map(|limits| (limits.unavailable, limits.surge))
        };
        assert_eq!(of(json!("25%"), json!("25%")), None);
        assert_eq!(of(json!(0), json!("25%")), None);
        assert_eq!(of(json!(1), json!("25%")), Some((1, None)));
        assert_eq!(of(json!("25%"), json!(1)), Some((2, Some(1))));
        assert_eq!(of(json!("5%"), json!("0%")), Some((1, Some(0))));
        assert_eq!(of(json!(0), json!(3)), Some((0, Some(3))));
        assert_eq!(Limits::of(&json!({"type": "Recreate"}), 10), None);
    }

    #[test]
    fn a_member_with_several_pods_never_gives_up_all_of_them() {
        let members = [2, 3, 1].map(|replicas| Usage { replicas, wants_more: true, ..Usage::default() });
        let turns = share_out(Limits { unavailable: 6, surge: Some(0) }, &members);
        assert_eq!(Vec::from_iter(turns.iter().flatten().map(|turn| turn.unavailable)), [1, 2, 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(21), ..ProptestConfig::default() })]

        #[test]
        fn no_healthy_pod_is_given_up_beyond_the_limit_and_someone_can_always_start(
            unavailable in 0..5u32,
            surge in 0..4u32,
            pods in prop::collection::vec((1..6u32, 0..3u32, 0..2u32), 1..6),
        ) {
            let limits = Limits { unavailable: unavailable.max((surge == 0).into()), surge: Some(surge) };
            let mut members = Vec::from_iter(pods.iter().map(|&(replicas, down, extra)| Usage {
                replicas, unavailable: down.min(replicas), extra, wants_more: true, ..Usage::default()
            }));
            let turns = share_out(limits, &members);
            prop_assert!(turns.iter().any(Option::is_some));
            prop_assert!(!turns.contains(&Some(Allowance::default())));

            let sum = |of: &dyn Fn(&Usage, Allowance) -> u32| -> u32 {
                members.iter().zip(&turns).map(|(member, turn)| of(member, turn.unwrap_or_default())).sum()
            };
            prop_assert!(sum(&|_, turn| turn.unavailable) <= limits.unavailable && sum(&|_, turn| turn.surge) <= surge);
            let worst = sum(&|member, turn| member.unavailable.max(turn.unavailable));
            prop_assert!(worst <= limits.unavailable.max(sum(&|member, _| member.unavailable)));
            prop_assert!(sum(&|member, turn| member.extra.max(turn.surge)) <= surge.max(sum(&|member, _| member.extra)));

            members.iter_mut().zip(&turns).for_each(|(member, turn)| member.held = *turn);
            prop_assert_eq!(share_out(limits, &members), turns, "what is stored is a fixed point");
        }
    }
}
