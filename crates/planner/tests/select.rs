//! Properties of the selection of clusters.

use std::collections::BTreeSet;

use federate_planner::{Choice, Eligible, Selection, select};
use proptest::{collection::vec, option, prelude::*, sample, test_runner::RngSeed};

const NAMES: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

type Clusters = Vec<Eligible<'static, u8>>;

fn clusters(topologies: usize) -> impl Strategy<Value = Clusters> {
    let domains = vec(option::weighted(0.8, sample::select(&NAMES[..4])), topologies);
    vec((any::<bool>(), 0..3u8, 0..3u64, domains), 0..=NAMES.len()).prop_map(|all| {
        let cluster = |(name, (is_current, score, weight, domains))| Eligible {
            name,
            is_current,
            is_last_resort: false,
            score,
            weight,
            domains,
        };
        NAMES.into_iter().zip(all).map(cluster).collect()
    })
}

fn chosen(clusters: &Clusters, count: u32, min_domains: &[u32]) -> BTreeSet<&'static str> {
    let choices =
        select(&Selection { key: "shop/web", wanted: count, at_most: count, min_domains, clusters });
    clusters
        .iter()
        .zip(choices)
        .filter(|(_, choice)| *choice != Choice::Skipped)
        .map(|(own, _)| own.name)
        .collect()
}

fn domains(clusters: &Clusters, topology: usize, only: impl Fn(&Eligible<'_, u8>) -> bool) -> u32 {
    BTreeSet::from_iter(clusters.iter().filter(|own| only(own)).filter_map(|own| own.domains[topology])).len()
        as u32
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_count_and_the_domains_are_reached_where_they_can_be(all in clusters(1), count in 0..8u32, min in 0..5u32) {
        let picked = chosen(&all, count, &[min]);
        prop_assert_eq!(picked.len(), all.len().min(count as usize));
        let possible = min.min(count).min(domains(&all, 0, |_| true));
        prop_assert!(domains(&all, 0, |own| picked.contains(own.name)) >= possible);
    }

    #[test]
    fn a_valid_choice_stands(all in clusters(2), spare in 0..3u32, mins in [0..4u32, 0..4u32]) {
        let current = BTreeSet::from_iter(all.iter().filter(|own| own.is_current).map(|own| own.name));
        let mins = [0, 1].map(|topology| mins[topology].min(domains(&all, topology, |own| own.is_current)));
        prop_assert!(chosen(&all, current.len() as u32 + spare, &mins).is_superset(&current));
    }

    #[test]
    fn a_choice_is_made_in_any_order_and_changes_only_to_reach_more_domains(mut all in clusters(2), count in 0..8u32, mins in [0..4u32, 0..4u32]) {
        let picked = chosen(&all, count, &mins);
        all.reverse();
        prop_assert_eq!(&chosen(&all, count, &mins), &picked);
        all.iter_mut().for_each(|own| own.is_current = picked.contains(own.name));
        let again = chosen(&all, count, &mins);
        let reached = |names: &BTreeSet<&str>| {
            [0, 1].map(|topology| domains(&all, topology, |own| names.contains(own.name)).min(mins[topology])).iter().sum::<u32>()
        };
        prop_assert!(again == picked || reached(&again) > reached(&picked));
    }

    #[test]
    fn without_constraints_no_skipped_cluster_is_better(all in clusters(1), count in 0..8u32) {
        let picked = chosen(&all, count, &[0]);
        let rank = |own: &Eligible<'_, u8>| (!own.is_current, own.score);
        let (taken, left): (Vec<_>, Vec<_>) = all.iter().partition(|own| picked.contains(own.name));
        prop_assert!(taken.iter().all(|a| left.iter().all(|b| rank(a) <= rank(b))));
    }

    #[test]
    fn equal_clusters_span_as_many_domains_as_they_can(mut all in clusters(1), count in 0..8u32) {
        all.retain(|own| own.domains[0].is_some());
        all.iter_mut().for_each(|own| (own.is_current, own.score) = (false, 0));
        let picked = chosen(&all, count, &[0]);
        prop_assert_eq!(domains(&all, 0, |own| picked.contains(own.name)), count.min(domains(&all, 0, |_| true)));
    }
}
