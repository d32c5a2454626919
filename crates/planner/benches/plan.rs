//! Planning time for fleets of several shapes. The budget for 1,000 clusters is 1 ms, or 2 ms with a selection.

use std::hint::black_box;

use criterion::Criterion;
use federate_planner::{Choice, Cluster, Eligible, Preference, Request, Selection, plan, select};

const EVEN: Cluster<'static> = Cluster { name: "", preference: Preference::EVEN, current: 0 };

/// Uneven weights and running replicas; some clusters have a minimum or a maximum.
fn mixed(i: u32) -> Cluster<'static> {
    let every = |nth, count| i.is_multiple_of(nth).then_some(count);
    let preference =
        Preference { weight: i * 37 % 101, min: every(3, i % 7).unwrap_or(0), max: every(5, 20 + i % 90) };
    Cluster { preference, current: i * 53 % 97, ..EVEN }
}

/// The slowest shape: the longest bisection.
fn heavy(i: u32) -> Cluster<'static> {
    let cluster = mixed(i);
    Cluster { preference: Preference { weight: u32::MAX - i * 4_000_037, ..cluster.preference }, ..cluster }
}

/// Chooses `count` of 1,000 clusters in three tiers, spread over 20 regions and 60 zones, and divides among them.
fn select_and_divide(criterion: &mut Criterion, count: u32) {
    let texts =
        |prefix: &str, distinct| Vec::from_iter((0..1_000).map(|i| format!("{prefix}-{}", i % distinct)));
    let (names, regions, zones) = (texts("member", 1_000), texts("region", 20), texts("zone", 60));
    let run = || {
        let eligible = Vec::from_iter((0..names.len()).map(|i| Eligible {
            name: &names[i],
            is_current: i % 50 == 0,
            is_last_resort: false,
            score: i % 3,
            weight: i as u64 * 37 % 101,
            domains: vec![Some(&*regions[i]), Some(&*zones[i])],
        }));
        let (key, min_domains) = ("shop/web", &[count.min(10), count.min(30)]);
        let choices = select(black_box(&Selection {
            key,
            wanted: count,
            at_most: count,
            min_domains,
            clusters: &eligible,
        }));
        let clusters =
            Vec::from_iter((0..).zip(&names).zip(choices).map(|((i, name), choice)| match choice {
                Choice::Skipped => Cluster { name, preference: Preference::NONE, current: 0 },
                _ => Cluster { name, ..mixed(i) },
            }));
        plan(&Request { key, replicas: 100_000, rebalance: false, clusters: &clusters })
    };
    criterion.bench_function(&format!("1000 clusters/select {count} and divide"), |b| b.iter(run));
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut bench = |label: &str, size: u32, shape: fn(u32) -> Cluster<'static>, replicas, rebalance| {
        let names: Vec<_> = (0..size).map(|i| format!("member-{i}")).collect();
        let clusters: Vec<_> = (0..).zip(&names).map(|(i, name)| Cluster { name, ..shape(i) }).collect();
        let request = Request { key: "shop/web", replicas, rebalance, clusters: &clusters };
        criterion
            .bench_function(&format!("{size} clusters/{label}"), |b| b.iter(|| plan(black_box(&request))));
    };

    bench("even, 10 replicas", 3, |_| EVEN, 10, false);
    bench("even, 10 replicas", 1_000, |_| EVEN, 10, false);
    bench("even, most replicas", 1_000, |_| EVEN, u32::MAX, false);
    bench("mixed, scarce minimums", 1_000, mixed, 500, false);
    bench("mixed, scaling down", 1_000, mixed, 20_000, false);
    bench("mixed, scaling up", 1_000, mixed, 100_000, false);
    bench("mixed, rebalancing", 1_000, mixed, 100_000, true);
    bench("heavy, most replicas", 1_000, heavy, u32::MAX, true);
    for count in [3, 100, 1_000] {
        select_and_divide(&mut criterion, count);
    }
    criterion.final_summary();
}
