//! Planning time for fleets of several shapes. The budget for 1,000 clusters is 1 ms.

use std::hint::black_box;

use criterion::Criterion;
use federate_planner::{Cluster, Preference, Request, plan};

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
    criterion.final_summary();
}
