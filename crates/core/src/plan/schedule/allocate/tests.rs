//! Properties of an allocation, over random fleets.

use federate_api::{Scheduling, Spread, keys::REGION};
use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

use super::*;
use crate::model::Misfit;

const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];

#[derive(Clone, Debug)]
struct Member {
    cluster_info: ClusterInfo,
    standing: Standing,
    share: u32,
    max: Option<u32>,
    soft_limit: Option<u32>,
    is_closed: bool,
    is_evicted: bool,
}

fn members() -> impl Strategy<Value = Vec<Member>> {
    let (rarely, limit) = (|| prop::bool::weighted(0.15), || option::weighted(0.2, 0..4u32));
    let member = (0..3u8, 0..3u32, 0..4u32, limit(), limit(), [rarely(), rarely(), rarely()]);
    vec(member, 1..=NAMES.len()).prop_map(|all| {
        let member = |(region, tier, share, max, soft_limit, [is_closed, is_evicted, misfits]): (
            u8,
            _,
            _,
            _,
            _,
            [bool; 3],
        )| Member {
            cluster_info: ClusterInfo {
                labels: Some([(REGION.into(), region.to_string())].into()),
                ..Default::default()
            },
            standing: Standing { tier, misfit: misfits.then_some(Misfit::Selector), ..Standing::default() },
            share,
            max,
            soft_limit,
            is_closed: is_closed || is_evicted,
            is_evicted,
        };
        all.into_iter().map(member).collect()
    })
}

/// Members that have no pods and nothing but their tiers, regions and maximums.
fn plain() -> impl Strategy<Value = Vec<Member>> {
    members().prop_map(|all| {
        let plain = |own: Member| Member {
            standing: Standing { tier: own.standing.tier, ..Standing::default() },
            share: 0,
            soft_limit: None,
            is_closed: false,
            is_evicted: false,
            ..own
        };
        all.into_iter().map(plain).collect()
    })
}

#[derive(Clone, Copy, Debug, Default)]
struct Asked {
    count: Option<u32>,
    min_domains: Option<u32>,
    rebalance: bool,
}

fn asked() -> impl Strategy<Value = Asked> {
    (option::of(1..5u32), option::of(1..4u32), any::<bool>()).prop_map(|(count, min, rebalance)| Asked {
        count,
        min_domains: min.map(|min| min.min(count.unwrap_or(min))),
        rebalance,
    })
}

/// Allocates, and makes the result the members' shares.
fn place(members: &mut [Member], total: u32, asked: Asked) -> Vec<u32> {
    let spread = asked.min_domains.map(|min_domains| Spread { topology_key: REGION.into(), min_domains });
    let scheduling = Scheduling { spread: Vec::from_iter(spread), ..Scheduling::default() };
    let constraints = Constraints {
        key: "shop/web".into(),
        rebalance: asked.rebalance,
        count: asked.count,
        topologies: Topologies::new(&scheduling, total),
        spans_domains: true,
    };
    let candidates = Vec::from_iter(NAMES.into_iter().zip(&*members).map(|(name, own)| Candidate {
        name,
        cluster_info: &own.cluster_info,
        preference: Preference { max: own.max, ..Preference::EVEN },
        share: own.share,
        surplus: 0,
        is_closed: own.is_closed,
        soft_limit: own.soft_limit,
        is_evicted: own.is_evicted,
        standing: own.standing.clone(),
    }));
    let shares = allocate(total, &candidates, &constraints);
    members.iter_mut().zip(&shares).for_each(|(own, share)| own.share = *share);
    shares
}

fn regions(members: &[Member], only: impl Fn(&Member) -> bool) -> u32 {
    BTreeSet::from_iter(members.iter().filter(|own| only(own)).map(|own| &own.cluster_info.labels)).len()
        as u32
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn hard_limits_hold_and_a_second_allocation_moves_nothing(mut all in members(), total in 0..15u32, asked in asked()) {
        let limit = |own: &Member| own.max.unwrap_or(u32::MAX).min(if own.is_closed { own.share } else { u32::MAX });
        let limits = Vec::from_iter(all.iter().map(limit));
        let shares = place(&mut all, total, asked);
        prop_assert!(shares.iter().zip(&limits).all(|(share, limit)| share <= limit));
        if asked.count.is_none() {
            prop_assert_eq!(sum(shares.iter().copied()), total.min(sum(limits.into_iter())));
        }
        // A closed member that has lost its pods leaves its place within the count to another.
        let settled = if asked.count.is_some() { place(&mut all, total, asked) } else { shares };
        prop_assert_eq!(place(&mut all, total, asked), settled);
    }

    #[test]
    fn the_count_and_the_spread_hold_at_every_size(mut all in plain(), sizes in vec(0..12u32, 1..5), asked in asked()) {
        all.iter_mut().for_each(|own| own.max = None);
        for total in sizes {
            let shares = place(&mut all, total, asked);
            prop_assert_eq!(sum(shares.iter().copied()), total);
            prop_assert!(sum(shares.iter().map(|share| *share.min(&1))) <= asked.count.unwrap_or(u32::MAX));
            let possible = asked.min_domains.unwrap_or(0).min(total).min(regions(&all, |_| true));
            prop_assert!(regions(&all, |own| own.share > 0) >= possible);
        }
    }

    #[test]
    fn tiers_fill_in_order_and_shrink_in_reverse(mut all in plain(), sizes in vec(0..12u32, 1..5), rebalance: bool) {
        for total in sizes {
            place(&mut all, total, Asked { rebalance, ..Asked::default() });
            let last = all.iter().filter(|own| own.share > 0).map(|own| own.standing.tier).max();
            prop_assert!(all.iter().filter(|own| Some(own.standing.tier) < last).all(|own| Some(own.share) == own.max));
        }
    }

    #[test]
    fn replicas_span_regions_without_moving(mut all in plain(), sizes in vec(0..6u32, 1..5)) {
        all.iter_mut().for_each(|own| (own.max, own.standing.tier) = (None, 0));
        let mut before = vec![0; all.len()];
        for total in sizes {
            let after = place(&mut all, total, Asked::default());
            prop_assert_eq!(regions(&all, |own| own.share > 0), total.min(regions(&all, |_| true)));
            let changes = || before.iter().zip(&after);
            prop_assert!(changes().all(|(before, after)| before <= after) || changes().all(|(before, after)| before >= after));
            before = after;
        }
    }

    #[test]
    fn room_is_used_up_before_a_pod_waits_and_a_misfit_comes_last(
        mut all in plain(),
        rooms in vec(option::weighted(0.8, 0..5u32), NAMES.len()),
        total in 0..25u32,
    ) {
        for (own, room) in all.iter_mut().zip(&rooms) {
            (own.max, own.standing.room) = (None, room.or(Some(0)));
            own.standing.misfit = room.is_none().then_some(Misfit::Selector);
        }
        let shares = place(&mut all, total, Asked::default());
        let rooms = &rooms[..all.len()];
        let started = sum(shares.iter().zip(rooms).map(|(share, room)| room.unwrap_or(0).min(*share)));
        prop_assert_eq!((sum(shares.iter().copied()), started), (total, total.min(sum(rooms.iter().flatten().copied()))));
        let in_misfits = sum(shares.iter().zip(rooms).filter(|(_, room)| room.is_none()).map(|(share, _)| *share));
        prop_assert_eq!(in_misfits, if rooms.iter().any(Option::is_some) { 0 } else { total });
    }
}
