//! One controller process's connections to the simulated servers and the DNS provider, with their faults.

use std::{future::pending, sync::Arc, time::Duration};

use federate_api::keys::SYSTEM_NAMESPACE;
use federate_api::{Key, agent::STATUS_PATH};
use federate_client::{Client, Error, Query, Request, Transport, Verb, WatchStream, credential};
use federate_dns::{Change, Provider, RecordSet};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use jiff::Timestamp;
use kube::core::Status;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    defect::Defect,
    members::MEMBERS,
    resources::{JOB, SERVICE_IMPORT, SHOP, SLICE, is_managed, pause_key, remove, text},
    server::{NetworkFault, refusal},
    world::{DnsMode, ServerId, World},
    zone::Zone,
};
use federate_state::{Clock, Connector};

const LATENCY: Duration = Duration::from_millis(30);
const MAX_LAG: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Connection {
    world: Arc<Mutex<World>>,
    server: ServerId,
    process: usize,
    /// See [`Process::generation`](super::world::Process::generation).
    generation: u32,
    defect: Option<Defect>,
    has_embedded_zone: bool,
}

fn connection_reset() -> Error {
    Error::Unreachable("connection reset".into())
}

/// A server knows a collection by its URL alone, and the controller asks for EndpointSlices under two kind names.
fn by_url(query: &Query) -> Query {
    Query {
        resource: if query.resource.plural == SLICE.plural { SLICE } else { query.resource },
        ..query.clone()
    }
}

impl Connection {
    /// A connection to the hub, for the present generation of a process.
    pub fn new(shared: &Arc<Mutex<World>>, process: usize) -> Self {
        let world = shared.lock();
        Self {
            world: shared.clone(),
            server: ServerId::Hub,
            process,
            generation: world.processes[process].generation,
            defect: world.defect,
            has_embedded_zone: world.flags.dns == DnsMode::Embedded,
        }
    }

    pub fn client(&self, server: ServerId) -> Client {
        Client::new(Arc::new(Self { server, ..self.clone() }))
    }

    /// The fault as this process meets it. A process that has died hears nothing.
    fn fault(&self, world: &mut World) -> NetworkFault {
        let process = &world.processes[self.process];
        if process.generation != self.generation || (process.is_partitioned && self.server == ServerId::Hub) {
            return NetworkFault::Silent;
        }
        world.server(self.server).fault
    }

    /// Takes a request to the server, unless a fault fails it.
    async fn reach(&self, is_write: bool) -> Result<NetworkFault, Error> {
        let fault = self.fault(&mut self.world.lock());
        let error = match fault {
            NetworkFault::Silent => pending().await,
            NetworkFault::Down => connection_reset(),
            NetworkFault::Status(code) => refusal(code),
            NetworkFault::WriteStatus(code) if is_write => refusal(code),
            NetworkFault::Lossy if self.world.lock().random.chance(0.15) => {
                let random = &mut self.world.lock().random;
                // The invariant checker could not tell how far a long wait would put the hub's caches behind.
                let seconds = if self.server == ServerId::Hub { 1 } else { random.pick(&[1, 1, 30]) };
                let throttling = json!({"code": 429, "details": {"retryAfterSeconds": seconds}});
                let throttling = serde_json::from_value::<Status>(throttling).unwrap().into();
                random.pick(&[connection_reset(), throttling, refusal(500)])
            }
            _ => return Ok(fault),
        };
        self.world.lock().failed_requests += 1;
        Err(error)
    }

    async fn delay(&self) {
        let time = self.world.lock().random.up_to(LATENCY);
        sleep(time).await;
    }

    async fn write(&self, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
        self.delay().await;
        let fault = self.reach(true).await?;
        if let (NetworkFault::Lossy, ServerId::Member(_), Verb::Apply(object)) = (fault, self.server, verb)
            && self.world.lock().random.chance(0.1)
        {
            // A webhook may quote what it refuses.
            return Err(Status::failure(&format!("not {}", object["data"]), "Invalid").with_code(422).into());
        }
        let answer = match self.defect {
            None => self.world.lock().write(self.process, self.server, key, verb),
            Some(defect) => self.write_with_defect(defect, key, verb),
        };
        self.delay().await;
        let mut world = self.world.lock();
        if fault == NetworkFault::LostReplies || (fault == NetworkFault::Lossy && world.random.chance(0.3)) {
            world.failed_requests += 1;
            return Err(connection_reset());
        }
        answer
    }

    fn write_with_defect(&self, defect: Defect, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
        let mut world = self.world.lock();
        let mut write = |verb: Verb<'_>| world.write(self.process, self.server, key, verb);
        match (defect, verb) {
            (Defect::KeepsRecordsInMemory, Verb::Merge(patch))
                if patch["metadata"]["finalizers"].is_array() =>
            {
                let mut object = world.hub.handle(key, Verb::Get)?;
                json_patch::merge(&mut object, patch);
                world.hub.version += 1;
                object["metadata"]["resourceVersion"] = world.hub.version.to_string().into();
                Ok(object)
            }
            (Defect::KeepsImports, Verb::Delete { .. }) if key.resource == SERVICE_IMPORT => Ok(json!({})),
            (_, Verb::Apply(body)) => write(Verb::Apply(&defect.alter_body(body))),
            (_, Verb::Merge(patch)) => write(Verb::Merge(&defect.alter_body(patch))),
            _ => write(verb),
        }
    }

    async fn read(&self, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
        self.reach(false).await?;
        let answer = self.world.lock().server(self.server).handle(key, verb);
        if self.defect == Some(Defect::RecreatesJobs) && key.resource == JOB && answer.is_err() {
            self.recreate(key);
        }
        // What a plan has read of a user's object is old by the time that the answer arrives.
        if !key.namespace.is_empty() && &*key.namespace != SYSTEM_NAMESPACE {
            self.delay().await;
        }
        answer
    }

    /// Creates a copy again as it last was, without its status.
    fn recreate(&self, key: &Key) {
        let mut world = self.world.lock();
        let last = world.server(self.server).history(key).next_back().and_then(|event| event.old.clone());
        if let Some(last) = last.filter(|last| is_managed(last)) {
            let mut object = Value::clone(&last);
            remove(&mut object, "", "status");
            let _ = world.write(self.process, self.server, key, Verb::Create(&object));
        }
    }

    async fn list(&self, query: &Query) -> Result<Value, Error> {
        while self.reach(false).await? == NetworkFault::SlowLists(query.resource) {
            let changed = self.world.lock().server(self.server).log(query.resource).changed.clone();
            changed.notified().await;
        }
        let mut world = self.world.lock();
        let mut list = world.server(self.server).list(query)?;
        if let (ServerId::Member(index), SHOP) = (self.server, &*query.namespace) {
            match self.defect {
                Some(Defect::IgnoresTenants) => list["items"] = json!([]),
                _ => world.checker.observe_list(MEMBERS[index], query.resource),
            }
        }
        Ok(list)
    }

    /// Waits for the first event of a watch after `version`, and returns the event with its own version.
    async fn next_event(&self, watch: &OpenWatch, version: u64) -> Result<(String, u64), Error> {
        let changed = self.world.lock().server(self.server).log(watch.query.resource).changed.clone();
        loop {
            let found = {
                let mut world = self.world.lock();
                let fault = self.fault(&mut world);
                let server = world.server(self.server);
                if server.watch_epoch != watch.epoch || fault == NetworkFault::Down {
                    return Err(connection_reset());
                }
                let is_silent =
                    fault == NetworkFault::Silent || server.half_open_before > Some(watch.opened_at);
                let events = if is_silent { &[][..] } else { &server.log(watch.query.resource).events };
                let mut later = events[events.partition_point(|event| event.version <= version)..].iter();
                let found =
                    later.find_map(|event| Some((event.as_seen_by(&watch.query)?, event.version, event.at)));
                let lag = if fault == NetworkFault::Lagging { MAX_LAG } else { LATENCY };
                found.map(|(text, version, at)| (text, version, at + world.random.up_to(lag)))
            };
            if let Some((text, version, arrival)) = found {
                sleep_until(arrival).await;
                let alter = |text, defect: Defect| defect.alter_text(watch.query.resource, text);
                return Ok((self.defect.into_iter().fold(text, alter), version));
            }
            changed.notified().await;
        }
    }

    fn with_zone<T>(&self, act: impl FnOnce(&mut Zone) -> T) -> T {
        let mut world = self.world.lock();
        act(if self.has_embedded_zone {
            &mut world.processes[self.process].embedded_zone
        } else {
            &mut world.zone
        })
    }

    async fn reach_zone(&self) -> Result<(), federate_dns::Error> {
        if !self.has_embedded_zone {
            self.delay().await;
        }
        let is_dead = self.world.lock().processes[self.process].generation != self.generation;
        match is_dead || self.with_zone(|zone| zone.is_down) {
            true => Err(federate_dns::Error::Unavailable("connection refused".into())),
            false => Ok(()),
        }
    }

    /// Makes the writes that a defect adds to the controller's own. Runs until dropped.
    pub async fn run_defect(&self) {
        while let Some(defect @ (Defect::DeletesOrphans | Defect::IgnoresPause)) = self.defect {
            sleep(Duration::from_secs(1)).await;
            let mut world = self.world.lock();
            if world.leader() != Some(self.process) {
                continue;
            }
            if defect == Defect::IgnoresPause {
                world.hub.edit(&pause_key(), |pause| {
                    pause["data"]["acknowledged"] = pause["data"]["paused"].clone()
                });
                continue;
            }
            for index in 0..MEMBERS.len() {
                for (key, copy) in world.members[index].objects.clone() {
                    if is_managed(&copy) && world.hub.get(&key).is_none() {
                        let delete = Verb::Delete { uid: text(&copy["metadata"]["uid"]), version: None };
                        let _ = world.write(self.process, ServerId::Member(index), &key, delete);
                    }
                }
            }
        }
    }
}

struct OpenWatch {
    query: Query,
    /// See [`Server::watch_epoch`](super::server::Server::watch_epoch).
    epoch: u32,
    opened_at: Instant,
}

impl Transport for Connection {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, Error>> {
        async move {
            let (resource, answer) = match request {
                Request::Object(
                    key,
                    verb @ (Verb::Get | Verb::MetadataOnly(Verb::Get) | Verb::DryRun(_)),
                ) => (key.resource, self.read(key, verb).await?),
                Request::Object(key, verb) => (key.resource, self.write(key, verb).await?),
                Request::List { query, .. } => (query.resource, self.list(&by_url(query)).await?),
                // A member that answers with errors still has its agent. One that does not answer has lost its tunnel.
                Request::Path(STATUS_PATH)
                    if matches!(self.fault(&mut self.world.lock()), NetworkFault::Status(_)) =>
                {
                    return Ok(json!({}));
                }
                Request::Path(path) => {
                    self.reach(false).await?;
                    return Ok(self.world.lock().server(self.server).read_path(path));
                }
            };
            Ok(self.defect.into_iter().fold(answer, |answer, defect| defect.alter_answer(resource, answer)))
        }
        .boxed()
    }

    fn watch<'a>(
        &'a self,
        query: &'a Query,
        version: u64,
        seconds: u32,
    ) -> BoxFuture<'a, Result<WatchStream, Error>> {
        async move {
            self.reach(false).await?;
            let (epoch, opened_at) = (self.world.lock().server(self.server).watch_epoch, Instant::now());
            let watch = OpenWatch { query: by_url(query), epoch, opened_at };
            let next = |(connection, watch, version): (Self, OpenWatch, u64)| async move {
                let (text, version) = connection.next_event(&watch, version).await?;
                Ok(Some((text.into_bytes(), (connection, watch, version))))
            };
            let (world, server) = (self.world.clone(), self.server);
            let end = async move {
                sleep_until(opened_at + Duration::from_secs(seconds.into())).await;
                if world.lock().server(server).half_open_before > Some(opened_at) {
                    pending::<()>().await;
                }
            };
            Ok(stream::try_unfold((self.clone(), watch, version), next).take_until(end).boxed())
        }
        .boxed()
    }
}

impl Connector for Connection {
    fn connect<'a>(
        &'a self,
        _: &'a str,
        _: &'a [u8],
        server: &'a str,
    ) -> BoxFuture<'a, Result<Client, credential::Error>> {
        let member = MEMBERS.iter().position(|name| *name == server).unwrap();
        std::future::ready(Ok(self.client(ServerId::Member(member)))).boxed()
    }

    fn through_agent(&self, name: &str) -> Option<Client> {
        Some(self.client(ServerId::Member(MEMBERS.iter().position(|known| *known == name)?)))
    }
}

impl Clock for Connection {
    fn now(&self) -> Timestamp {
        self.world.lock().clock.now()
    }
}

#[async_trait::async_trait]
impl Provider for Connection {
    async fn list(&self) -> Result<Vec<RecordSet>, federate_dns::Error> {
        self.reach_zone().await?;
        let sees_foreign = self.defect != Some(Defect::ReplacesForeignRecords);
        Ok(self.with_zone(|zone| {
            zone.sets
                .iter()
                .filter(|set| sees_foreign || !zone.foreign_names.contains(&set.name))
                .cloned()
                .collect()
        }))
    }

    fn batch_len(&self, _: &[Change]) -> usize {
        // Fewer than the names of one Service, so that a crash can leave some of them unwritten.
        4
    }

    async fn apply(&self, changes: &[Change]) -> Result<Option<String>, federate_dns::Error> {
        self.reach_zone().await?;
        if self.has_embedded_zone {
            return self.with_zone(|zone| zone.apply(changes)).map(|()| None);
        }
        let mut world = self.world.lock();
        if self.defect == Some(Defect::ReplacesForeignRecords) {
            let Zone { sets, foreign_names, .. } = &mut world.zone;
            sets.retain(|set| {
                !foreign_names.contains(&set.name) || changes.iter().all(|change| change.name != set.name)
            });
        }
        world.write_zone(self.process, changes).map(|()| None)
    }

    fn mark_complete(&self) {
        self.with_zone(|zone| zone.is_complete = true);
    }

    fn mark_incomplete(&self) {
        self.with_zone(|zone| zone.is_complete = false);
    }

    fn is_local(&self) -> bool {
        self.has_embedded_zone
    }
}
