//! Counts the heap memory that a member's watched pods take. The counter replaces the global allocator, so this test has a
//! binary of its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use federate_client::{Client, Error, Query, Request, Transport, WatchStream};
use federate_informer::{Fleet, Health, Link, Timing};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use serde_json::{Value, json};

const PODS: usize = 20_000;
/// The counter sees the sizes that were asked for. An allocator rounds each up, by less than this for small sizes.
const ROUNDING: i64 = 16;

/// A member whose pods belong to 2,000 Deployments of 50 sizes, on 500 nodes. It counts the pages of pods that it serves.
#[derive(Default)]
struct Server(AtomicUsize);

fn pod(n: usize) -> Value {
    let owner = json!({"kind": "ReplicaSet", "name": format!("checkout-service-{}-7d9f8b6c54", n / 10), "controller": true});
    let requests = json!({"cpu": format!("{}m", 100 + n / 10 % 50), "memory": "256Mi"});
    json!({
        "metadata": {
            "name": format!("checkout-service-{}-7d9f8b6c54-{n:05}", n / 10), "namespace": format!("team-payments-{}", n / 10 % 100),
            "resourceVersion": "1", "labels": {"pod-template-hash": "7d9f8b6c54"}, "ownerReferences": [owner],
        },
        "spec": {"nodeName": format!("node-{}.eu-west-1.compute.internal", n % 500), "containers": [{"resources": {"requests": requests}}]},
    })
}

impl Transport for Server {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
        let answer = match request {
            Request::List { query, limit, resume } if query.resource.kind == "Pod" => {
                self.0.fetch_add(1, Ordering::Relaxed);
                let start = resume.and_then(|token| token.parse().ok()).unwrap_or(0);
                let end = PODS.min(start + limit as usize);
                let metadata =
                    json!({"resourceVersion": "1", "continue": (end < PODS).then(|| end.to_string())});
                json!({"metadata": metadata, "items": Vec::from_iter((start..end).map(pod))})
            }
            _ => {
                json!({"metadata": {"uid": "member", "resourceVersion": "1"}, "gitVersion": "v1.34.0", "items": []})
            }
        };
        std::future::ready(Ok(answer)).boxed()
    }

    fn watch<'a>(&'a self, _: &'a Query, _: u64, _: u32) -> BoxFuture<'a, Result<WatchStream, Error>> {
        std::future::ready(Ok(futures::stream::pending().boxed())).boxed()
    }
}

#[test]
fn pods_are_kept_only_while_they_are_wanted_and_20_000_take_under_8_mib() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _entered = runtime.enter();
    let (server, fleet) = (Arc::new(Server::default()), Fleet::<()>::new(Timing::default(), |_, _| {}));
    let link = Link {
        client: Client::new(server.clone()),
        cluster_uid: "member".into(),
        claim: None,
        has_agent: false,
    };
    fleet.connect("eu", Ok(link), None, Health::default());
    let member = fleet.member("eu").unwrap();
    let set_watched = |is_wanted| {
        allocation_counter::measure(|| {
            member.pods().set_watched(is_wanted);
            runtime.block_on(async { tokio::time::sleep(Duration::from_secs(20)).await });
        })
    };
    let counted = || member.pods().with_usage(|usage| usage.by_owner.values().sum::<u32>() as usize);

    set_watched(false);
    assert_eq!((server.0.load(Ordering::Relaxed), counted()), (0, None));
    let heap = set_watched(true);
    let peak = heap.bytes_max as i64 + ROUNDING * heap.count_max as i64;
    println!("{PODS} pods take {} KiB at the peak", peak >> 10);
    assert_eq!(counted(), Some(PODS));
    assert!(heap.count_current > PODS as i64 && peak < 8 << 20, "{heap:?}");
    assert!(heap.bytes_current + set_watched(false).bytes_current < 4096);
    assert_eq!(counted(), None);
}
