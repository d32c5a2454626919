//! Everything outside the controller: the hub, the members, the DNS zone, the state of each controller process,
//! and the trace of what has happened.

use std::{collections::BTreeSet, sync::Arc, task::Waker, time::Duration};

use federate_api::Key;
use federate_api::keys::{KUBECONFIG, REGION, SYSTEM_NAMESPACE, ZONE};
use federate_client::{Error, Verb};
use federate_dns::Change;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::{
    defect::Defect,
    invariants::InvariantChecker,
    kube_controllers,
    manifests::namespace_key,
    members::{ADDRESSES, MEMBERS, REGIONS, ZONES},
    resources::{CLUSTER, EVENT, LEASE, NAMESPACE, NODE, SECRET, lease_key, pause_key},
    server::{NetworkFault, Objects, Server, WallClock},
    zone::Zone,
};
use federate_core::Settings;

/// The names of the controller processes in the election.
pub const PROCESSES: [&str; 2] = ["controller-0", "controller-1"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerId {
    Hub,
    Member(usize),
}

/// Where controllers publish DNS records.
#[derive(Clone, Copy, PartialEq)]
pub enum DnsMode {
    Off,
    /// In one zone that outlives the controllers.
    Provider,
    /// In a zone of each controller's own, which starts empty.
    Embedded,
}

/// The flags of `federate run`. A process reads them when it starts.
#[derive(Clone, Copy)]
pub struct Flags {
    pub settings: Settings,
    pub dns: DnsMode,
    pub dns_propagation: Duration,
}

/// One controller process.
#[derive(Default)]
pub struct Process {
    /// Counts its deaths. A connection of an earlier generation sends nothing.
    pub generation: u32,
    /// When it starts, or started; `None` while it is to stay down.
    pub starts_at: Option<Instant>,
    /// Whether it has been told to shut down in good order, as by SIGTERM.
    pub is_terminating: bool,
    /// Signals that it must end, and start again at `starts_at`.
    pub restart: Arc<Notify>,
    /// Whether its requests to the hub go unanswered. It still reaches the members.
    pub is_partitioned: bool,
    /// Whether its main task, which renews the Lease, gets no CPU time. The tasks that write to members still do.
    pub is_stalled: bool,
    /// Wakes the main task after a stall.
    pub waker: Option<Waker>,
    /// See [`DnsMode::Embedded`].
    pub embedded_zone: Zone,
}

/// A write that a controller has sent, whatever came of it. Writes of the Lease are left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub process: usize,
    pub server: ServerId,
    pub key: Key,
    pub is_status: bool,
    /// Whether the write changed the object.
    pub is_change: bool,
}

pub struct Random(SmallRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }

    pub fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())].clone()
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.0.random())
    }
}

pub struct World {
    pub hub: Server,
    pub members: [Server; 3],
    pub zone: Zone,
    pub processes: [Process; 2],
    pub flags: Flags,
    pub defect: Option<Defect>,
    pub clock: WallClock,
    /// For the network's delays and losses.
    pub random: Random,
    pub checker: InvariantChecker,
    /// The first invariant that was violated.
    pub violation: Option<String>,
    pub trace: Vec<String>,
    pub writes: Vec<Write>,
    /// How many batches of changes the shared zone has accepted.
    pub zone_changes: usize,
    /// How many requests a fault has failed.
    pub failed_requests: usize,
    /// The length of `writes` at which the writer crashes, and how long it then stays down.
    pub crash_at_write: Option<(usize, Duration)>,
    /// When the trace last grew.
    traced_at: Instant,
    backup: Option<(Objects, u64)>,
    /// The objects whose intent an operator has destroyed, and which may therefore leave orphans.
    pub lost_intent: BTreeSet<Key>,
}

impl World {
    /// A hub with three joined members and the namespace that users work in. The first controller starts at once.
    pub fn new(seed: u64) -> Self {
        let clock = WallClock(Instant::now());
        let mut world = Self {
            hub: Server::new("hub", clock),
            members: MEMBERS.map(|name| Server::new(name, clock)),
            zone: Zone::default(),
            processes: Default::default(),
            flags: Flags {
                settings: Settings::default(),
                dns: DnsMode::Off,
                dns_propagation: Duration::ZERO,
            },
            defect: None,
            clock,
            random: Random::new(!seed),
            checker: InvariantChecker::new(),
            violation: None,
            trace: Vec::new(),
            writes: Vec::new(),
            zone_changes: 0,
            failed_requests: 0,
            crash_at_write: None,
            traced_at: Instant::now(),
            backup: None,
            lost_intent: BTreeSet::new(),
        };
        for index in 0..MEMBERS.len() {
            let labels = json!({REGION: REGIONS[index], ZONE: ZONES[index]});
            world.members[index].store(&NODE.key("", "node"), json!({"metadata": {"labels": labels}}));
            world.join(index);
        }
        world.hub.store(&namespace_key(), json!({}));
        world.processes[0].starts_at = Some(Instant::now());
        world
    }

    /// Stores on the hub what `federate join` does.
    pub fn join(&mut self, member: usize) {
        let name = MEMBERS[member];
        let uid = &self.members[member].objects[&NAMESPACE.key("", "kube-system")]["metadata"]["uid"];
        let key = CLUSTER.key("", name);
        let mut cluster = self.hub.get(&key).cloned().unwrap_or_default();
        cluster["spec"] = json!({"server": name, "secretRef": {"name": name}, "clusterUID": uid});
        self.hub.upsert(&SECRET.key(SYSTEM_NAMESPACE, name), &json!({"data": {KUBECONFIG: "e30="}}));
        self.hub.store(&key, cluster);
    }

    pub fn server(&mut self, id: ServerId) -> &mut Server {
        match id {
            ServerId::Hub => &mut self.hub,
            ServerId::Member(index) => &mut self.members[index],
        }
    }

    /// The process that the hub's Lease names.
    pub fn leader(&self) -> Option<usize> {
        let lease = self.hub.get(&lease_key())?;
        PROCESSES.iter().position(|name| lease["spec"]["holderIdentity"] == *name)
    }

    /// How long nobody has written anything but the Lease.
    pub fn quiet_for(&self) -> Duration {
        let servers = self.members.iter().chain([&self.hub]);
        servers.map(|server| server.changed_at).fold(self.traced_at, Instant::max).elapsed()
    }

    /// How often controllers have changed anything. Events do not count, since a restart may post those that a
    /// restore has lost.
    pub fn changes(&self) -> usize {
        self.zone_changes
            + self.writes.iter().filter(|write| write.is_change && write.key.resource != EVENT).count()
    }

    /// Shows the invariant checker the hub as it is now. Call it after every change to the hub or to a fault.
    pub fn observe(&mut self) {
        let is_cut_off = self.processes.iter().any(|process| process.is_partitioned || process.is_stalled);
        self.checker.observe(&mut self.hub, is_cut_off);
        self.members.iter_mut().for_each(|member| member.unchecked.clear());
    }

    /// Adds a line to the trace.
    pub fn note(&mut self, what: &str) {
        self.observe();
        self.trace.push(format!("{:8.3} {what}", self.clock.0.elapsed().as_secs_f64()));
        self.traced_at = Instant::now();
    }

    fn report(&mut self, verdict: Result<(), String>) {
        self.violation = self.violation.take().or(verdict.err());
    }

    /// Kills a process if it runs, and starts it after `downtime`. With `None` it stays down.
    pub fn restart(&mut self, index: usize, downtime: Option<Duration>) {
        self.processes[index].generation += 1;
        self.schedule_start(index, downtime);
        self.note(&format!("{} is killed, and starts in {downtime:?}", PROCESSES[index]));
    }

    /// Like [`Self::restart`], but the process first gives up the Lease.
    pub fn terminate(&mut self, index: usize, downtime: Option<Duration>) {
        self.processes[index].is_terminating = true;
        self.schedule_start(index, downtime);
        self.note(&format!("{} is terminated, and starts in {downtime:?}", PROCESSES[index]));
    }

    fn schedule_start(&mut self, index: usize, downtime: Option<Duration>) {
        let process = &mut self.processes[index];
        process.starts_at = downtime.map(|downtime| Instant::now() + downtime);
        process.restart.notify_one();
    }

    pub fn set_stalled(&mut self, index: usize, is_stalled: bool) {
        self.processes[index].is_stalled = is_stalled;
        self.processes[index].waker.take().into_iter().for_each(Waker::wake);
        self.note(&format!("{} is stalled: {is_stalled}", PROCESSES[index]));
    }

    pub fn set_partitioned(&mut self, index: usize, is_partitioned: bool) {
        self.processes[index].is_partitioned = is_partitioned;
        self.hub.set_fault(self.hub.fault);
        self.note(&format!("{} is cut off from the hub: {is_partitioned}", PROCESSES[index]));
    }

    pub fn set_fault(&mut self, id: ServerId, fault: NetworkFault) {
        self.server(id).set_fault(fault);
        let name = self.server(id).name;
        self.note(&format!("the network to {name} has the fault {fault:?}"));
    }

    /// Stores on the hub what `federate pause` or `federate resume` does.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.hub.upsert(&pause_key(), &json!({"data": {"paused": is_paused.then_some("true")}}));
    }

    /// Backs the hub up the first time, and afterwards restores that backup. Returns whether it restored.
    pub fn back_up_or_restore(&mut self) -> bool {
        let Some((objects, version)) = self.backup.clone() else {
            self.backup = Some((self.hub.objects.clone(), self.hub.version));
            return false;
        };
        self.hub.restore(objects, version);
        self.checker.observe_restore();
        true
    }

    /// Ends every fault.
    pub fn heal(&mut self) {
        (self.crash_at_write, self.zone.is_down) = (None, false);
        for process in &mut self.processes {
            (process.is_partitioned, process.is_stalled) = (false, false);
            process.waker.take().into_iter().for_each(Waker::wake);
        }
        for server in self.members.iter_mut().chain([&mut self.hub]) {
            server.runs_controllers = true;
            server.set_fault(NetworkFault::None);
        }
        self.note("every fault ends");
    }

    /// Carries out a controller's write, and checks it against the invariants.
    pub fn write(&mut self, process: usize, id: ServerId, key: &Key, verb: Verb<'_>) -> Result<Value, Error> {
        if key.resource == LEASE {
            return self.hub.handle(key, verb);
        }
        self.observe();
        let may_write =
            self.checker.check_writer(&self.hub, PROCESSES[process], (id == ServerId::Hub).then_some(key));
        let server = self.server(id);
        let (name, old) = (server.name, server.objects.get(key).cloned());
        let answer = server.handle(key, verb);
        let new = server.objects.get(key).cloned();
        let (old, new) = (old.as_deref(), new.as_deref());
        let is_change = old != new;
        let verdict = match id {
            _ if !is_change => Ok(()),
            ServerId::Hub => self.checker.check_hub_write(&self.hub, key, old, new),
            ServerId::Member(index) => self.checker.check_member_write(&self.members[index], key, old, new),
        };
        let outcome = match (&answer, new) {
            (Err(error), _) => format!("{:?}", error.code()),
            (_, None) => "gone".into(),
            (_, Some(new)) => summarize(new),
        };
        self.note(&format!("  {process} > {name}: {key} -> {outcome}"));
        self.report(may_write.and(verdict));
        let is_status = matches!(verb, Verb::PatchStatus(_));
        self.writes.push(Write { process, server: id, key: key.clone(), is_status, is_change });
        if let Some((_, downtime)) = self.crash_at_write.filter(|(count, _)| *count == self.writes.len()) {
            self.restart(process, Some(downtime));
        }
        answer
    }

    /// Carries out a controller's change to the shared zone, and checks it against the invariants.
    pub fn write_zone(&mut self, process: usize, changes: &[Change]) -> Result<(), federate_dns::Error> {
        let may_write = self.checker.check_writer(&self.hub, PROCESSES[process], None);
        self.report(may_write);
        self.zone.apply(changes)?;
        self.report(InvariantChecker::check_zone_write(&self.zone, changes));
        self.zone_changes += 1;
        for change in changes {
            self.note(&format!("  {process} > DNS: {} -> {:?}", change.name, self.zone.values(&change.name)));
        }
        Ok(())
    }

    /// Runs Kubernetes' own controllers once in each cluster in which something has changed.
    pub fn run_kube_controllers(&mut self) {
        let is_due =
            |server: &mut Server| server.runs_controllers && std::mem::take(&mut server.needs_reconcile);
        if is_due(&mut self.hub) {
            self.observe();
            kube_controllers::reconcile_hub(&mut self.hub);
            self.observe();
        }
        for index in 0..MEMBERS.len() {
            if is_due(&mut self.members[index]) {
                for job in kube_controllers::reconcile_member(&mut self.members[index], ADDRESSES[index]) {
                    self.note(&format!("  a Job starts in {}: {}", MEMBERS[index], summarize(&job)));
                    let verdict = self.checker.check_job_start(MEMBERS[index], &job, &self.lost_intent);
                    self.report(verdict);
                }
            }
        }
    }
}

/// Enough of an object to follow a trace by.
fn summarize(object: &Value) -> String {
    let parts = [
        "/metadata/uid",
        "/metadata/labels/federate.dev~1managed-by",
        "/metadata/annotations/federate.dev~1placement",
        "/metadata/finalizers",
        "/spec/replicas",
        "/spec/suspend",
        "/spec/template/spec/containers/0/image",
        "/spec/action",
        "/spec/members",
        "/status/conditions/0/reason",
        "/message",
        "/spec/report/phase",
        "/spec/report/message",
    ];
    let show = |part: &Value| part.as_str().map_or_else(|| part.to_string(), str::to_owned);
    Vec::from_iter(parts.iter().filter_map(|part| object.pointer(part)).map(show)).join(" ")
}
