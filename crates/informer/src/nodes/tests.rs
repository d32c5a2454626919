//! Runs a fleet of one scripted member, and counts the node lists that it gets.

use std::collections::BTreeMap;

use federate_client::{Transport, WatchStream};
use futures::{FutureExt, future::BoxFuture};
use kube::core::Status;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::{Fleet, Health, Link, Member, Timing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum List {
    Metadata,
    FirstPage,
    Whole,
}

#[derive(Default)]
struct State {
    nodes: usize,
    cloud: &'static str,
    is_down: bool,
    refused: Vec<List>,
    lists: BTreeMap<List, usize>,
}

struct Server(Mutex<State>);

impl State {
    fn answer(&mut self, request: Request<'_>) -> Result<Value, Error> {
        if self.is_down {
            return Err(Error::Unreachable("connection refused".into()));
        }
        let Request::List { query, limit, resume } = request else {
            return Ok(json!({"metadata": {"uid": "member"}, "gitVersion": "v1.34.0"}));
        };
        let list = match (query.metadata_only, limit) {
            (true, _) => List::Metadata,
            (false, SAMPLE_SIZE) => List::FirstPage,
            (false, _) => List::Whole,
        };
        *self.lists.entry(list).or_default() += usize::from(resume.is_none());
        if self.refused.contains(&list) {
            return Err(Status::failure("forbidden", "").with_code(403).into());
        }
        let start = resume.map_or(0, |token| token.parse().unwrap());
        let end = self.nodes.min(start + limit as usize);
        let node = |n: usize| {
            let zone = if n + 1 == self.nodes { "last" } else { "first" };
            let metadata = json!({"name": format!("n{n}"), "labels": {"topology.kubernetes.io/zone": zone}});
            let spec = json!({"providerID": format!("{}://{n}", self.cloud), "podCIDRs": [format!("fd00:{n}::/64")]});
            json!({"metadata": metadata, "spec": (!query.metadata_only).then_some(spec)})
        };
        let token = (end < self.nodes).then(|| end.to_string());
        Ok(
            json!({"metadata": {"resourceVersion": "1", "continue": token}, "items": Vec::from_iter((start..end).map(node))}),
        )
    }
}

impl Transport for Server {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
        std::future::ready(self.0.lock().answer(request)).boxed()
    }

    fn watch<'a>(&'a self, _: &'a Query, _: u64, _: u32) -> BoxFuture<'a, Result<WatchStream, Error>> {
        std::future::pending().boxed()
    }
}

struct Setup {
    server: Arc<Server>,
    member: Arc<Member<()>>,
    _fleet: Fleet<()>,
}

impl Setup {
    async fn start(nodes: usize, refused: &[List], namespaces: Option<Vec<String>>) -> Self {
        let state = State { nodes, cloud: "aws", refused: refused.to_vec(), ..State::default() };
        let (server, fleet) = (Arc::new(Server(Mutex::new(state))), Fleet::new(Timing::default(), |_, _| {}));
        let link = Link {
            client: Client::new(server.clone()),
            cluster_uid: "member".into(),
            claim: None,
            has_agent: false,
        };
        fleet.connect("eu", Ok(link), namespaces, Health::default());
        sleep(Duration::from_secs(1)).await;
        Self { server, member: fleet.member("eu").unwrap(), _fleet: fleet }
    }

    /// How many metadata lists, first pages and whole lists the member gets in a minute.
    async fn lists_per_minute(&self) -> [usize; 3] {
        sleep(Duration::from_secs(1)).await;
        self.server.0.lock().lists.clear();
        sleep(Duration::from_secs(60)).await;
        let lists = &self.server.0.lock().lists;
        [List::Metadata, List::FirstPage, List::Whole].map(|list| lists.get(&list).copied().unwrap_or(0))
    }
}

fn value<T>(subscription: &Subscription<T>) -> Arc<T> {
    subscription.borrow().clone().unwrap().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_poll_makes_the_cheapest_lists_for_its_subscribers() {
    for nodes in [20, 450] {
        let setup = Setup::start(nodes, &[], None).await;
        assert_eq!(setup.lists_per_minute().await, [0, 0, 2]);
        let providers = setup.member.nodes().providers();
        assert_eq!(setup.lists_per_minute().await, [0, 4, 2]);
        assert_eq!(setup.member.health().topology.zones, ["first", "last"]);
        let network = setup.member.nodes().network();
        assert_eq!(setup.lists_per_minute().await, [0, 4, 2]);
        assert_eq!(setup.member.health().topology.zones, ["first", "last"]);
        assert_eq!(value(&network).pod_cidrs.len(), nodes);
        assert_eq!(value(&providers).id_prefixes, ["aws://".to_owned()].into());
        assert_eq!(setup.member.nodes().inventory().unwrap().nodes.len(), nodes);
        drop((providers, network));
        assert_eq!(setup.lists_per_minute().await, [0, 0, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_fleet_is_read_less_often() {
    let reader = NodeReader::default();
    let _subscriptions = (reader.providers(), reader.network());
    reader.set_providers(Ok(Providers::default()));
    reader.network.send_replace(Some(Ok(Arc::default())));
    let (mut schedule, start, mut reads) = (reader.schedule(), Instant::now(), [0; 3]);
    while let Ok(due) = timeout_at(start + Duration::from_secs(985), schedule.next(1000, 3)).await {
        for (count, is_due) in reads.iter_mut().zip([due.location, due.providers, due.network]) {
            *count += usize::from(is_due);
        }
    }
    assert_eq!(reads, [990 / 90, 990 / 110, 990 / 30]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_refuses_node_lists_stays_ready_and_is_asked_no_more_often() {
    let setup = Setup::start(3, &[List::Metadata, List::FirstPage, List::Whole], None).await;
    let (providers, _network) = (setup.member.nodes().providers(), setup.member.nodes().network());
    assert_eq!(setup.lists_per_minute().await, [2, 6, 2]);
    assert!(setup.member.health().ready);
    assert_eq!(providers.borrow().clone().unwrap().unwrap_err().code(), Some(403));
}

#[tokio::test(start_paused = true)]
async fn a_failed_whole_list_leaves_the_other_parts_up_to_date() {
    let setup = Setup::start(1, &[List::Whole], None).await;
    let (providers, network) = (setup.member.nodes().providers(), setup.member.nodes().network());
    setup.server.0.lock().nodes = 450;
    assert_eq!(setup.lists_per_minute().await, [2, 6, 2]);
    assert_eq!(setup.member.health().topology.zones, ["first", "last"]);
    assert!(value(&providers).has_nodes && network.borrow().clone().unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_confined_members_nodes_are_not_read() {
    let setup = Setup::start(3, &[], Some(vec!["shop".into()])).await;
    assert_eq!(setup.lists_per_minute().await, [0, 0, 0]);
    assert_eq!(setup.member.health().topology.version.as_deref(), Some("v1.34.0"));
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_is_served_at_once_and_never_sees_a_stale_result() {
    let setup = Setup::start(3, &[], None).await;
    for cloud in ["aws", "gce"] {
        setup.server.0.lock().cloud = cloud;
        let (mut providers, subscribed) = (setup.member.nodes().providers(), Instant::now());
        providers.wait_for(Option::is_some).await.unwrap();
        assert_eq!(subscribed.elapsed(), Duration::ZERO);
        assert_eq!(value(&providers).id_prefixes, [format!("{cloud}://")].into());
        setup.server.0.lock().nodes += 1;
        sleep(TICK * 2).await;
        assert!(!providers.has_changed().unwrap(), "a new node of the same cloud is no change");
    }
    let providers = setup.member.nodes().providers();
    sleep(TICK).await;
    setup.server.0.lock().is_down = true;
    sleep(TICK * 3).await;
    assert!(!setup.member.health().ready && providers.borrow().is_none());
    setup.server.0.lock().is_down = false;
    sleep(TICK).await;
    assert!(value(&providers).has_nodes);
}
