//! Members that dial in: propagation beside the direct route, an agent's memory, and many agents that redial at once.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use federate_api::{agent::Endpoint, keys::SYSTEM_NAMESPACE};
use federate_client::Query;
use federate_sandbox::{HUB_DIRECT, Options, Sandbox};
use federate_tunnel::{Agent, PrivateKey};
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use crate::{
    canary::median,
    cluster::{CLUSTER, CONFIG_MAP, Cluster, Clusters, SECRET},
    fleet::until,
    lightweight::{AGENT_SECRET, Lightweight},
    observer::Observer,
    propagation, sandbox, usage, verdict,
    workload::by_writers,
    writes::WriteCounts,
};

const MEMBERS: usize = 5;
/// Each has one sandbox of either kind, so that a machine that slows down affects both alike.
const ROUNDS: usize = 3;
const NAMESPACE: &str = "redial";
/// Long enough for every agent to reach its longest delay between two dials.
const OUTAGE: Duration = Duration::from_secs(30);
/// Long enough for an agent to have carried its member's first lists, and some pings and probes.
const IDLE_TIME: Duration = Duration::from_secs(15);

/// One sandbox's figures.
struct Run {
    load: Duration,
    edit: Duration,
    /// The peak of the largest agent in KiB, before the load and after it.
    memory: [u64; 2],
}

/// From the controller's start.
struct Redial {
    agents: usize,
    connected: Duration,
    written: Duration,
    /// In KiB.
    controller_memory: u64,
}

pub struct Report {
    objects: usize,
    direct: Vec<Run>,
    tunnelled: Vec<Run>,
    redial: Redial,
}

pub async fn run(objects: usize, agents: usize) -> Result<Report> {
    let no_members = |options: &mut Options| options.members = Some(0);
    let redial = sandbox::with_sandbox(no_members, async |sandbox| redial(sandbox, agents).await).await?;
    let (mut direct, mut tunnelled) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        for (agents, runs) in [(0, &mut direct), (MEMBERS, &mut tunnelled)] {
            let configure = |options: &mut Options| {
                (options.members, options.agents, options.bare_members) = (Some(MEMBERS), Some(agents), true)
            };
            runs.push(
                sandbox::with_sandbox(configure, async |sandbox| propagate(sandbox, objects).await).await?,
            );
        }
    }
    Ok(Report { objects, direct, tunnelled, redial })
}

async fn propagate(sandbox: &Sandbox, objects: usize) -> Result<Run> {
    let members = Vec::from_iter(sandbox.members().iter().map(|name| sandbox.kubeconfig(name)));
    let clusters = Clusters::given(&sandbox.kubeconfig(HUB_DIRECT), &members).await?;
    let largest_agent = || {
        let mut largest = 0;
        for member in sandbox.members() {
            for pid in sandbox.agent_pids(&member)? {
                largest = largest.max(usage::peak_memory(pid)?);
            }
        }
        anyhow::Ok(largest)
    };
    sleep(IDLE_TIME).await;
    let idle = largest_agent()?;
    let (load, edit) = propagation::through_hub(&clusters, objects).await?;
    Ok(Run { load, edit, memory: [idle, largest_agent()?] })
}

/// Stores on both sides what an invitation leaves behind, for one simulated member.
async fn enrol(hub: &Cluster, fleet: &Lightweight, endpoint: &Endpoint, name: String) -> Result<Arc<Agent>> {
    let key = PrivateKey::generate()?;
    let spec = json!({"agent": {"keys": [PrivateKey::parse(&key)?.fingerprint()]}, "clusterUID": name});
    hub.create(&CLUSTER.key("", &name), json!({"spec": spec})).await?;
    fleet.set_agent_state(&name, &json!({"current": {"name": name, "hub": endpoint, "key": key}}));
    Ok(Arc::new(Agent::new(&fleet.client(&name)?, SECRET.key(SYSTEM_NAMESPACE, AGENT_SECRET))))
}

async fn redial(sandbox: &Sandbox, count: usize) -> Result<Redial> {
    let (clusters, fleet) = (Clusters::of(sandbox).await?, Lightweight::start()?);
    let (hub, state) = (&clusters.hub, &fleet.state);
    let endpoint = federate_tunnel::published(&hub.client).await?.context("the hub has no tunnel")?.endpoint;
    let is_ready = |cluster: &Value| cluster["status"]["conditions"][0]["status"] == "True";
    let ready = Observer::start(hub, Query::all(CLUSTER), is_ready).await?;

    let started = parking_lot::Mutex::new((Vec::new(), JoinSet::new()));
    let start = async |index| {
        let agent = enrol(hub, &fleet, &endpoint, format!("simulated-{index:04}")).await?;
        let (agents, tasks) = &mut *started.lock();
        agents.push(agent.clone());
        tasks.spawn(async move { agent.run(std::future::pending()).await });
        Ok(())
    };
    by_writers((0..count).map(start)).await?;
    let (agents, _tasks) = started.into_inner();
    let connected = || agents.iter().filter(|agent| agent.is_connected()).count();
    ready.until("every member", |seen| seen.passing == count).await?;
    hub.create_namespace(NAMESPACE, "duplicated").await?;
    until(|| state.applies.load(Ordering::Relaxed), count).await?;
    WriteCounts::at_rest(&clusters).await?;

    sandbox.stop_controller().await?;
    until(|| count - connected(), count).await?;
    hub.create(&CONFIG_MAP.key(NAMESPACE, "waiting"), json!({"data": {"key": "value"}})).await?;
    sleep(OUTAGE).await;
    let began = Instant::now();
    let time = async |count_now: &dyn Fn() -> usize| until(count_now, count).await.map(|()| began.elapsed());
    let copies = || state.copies.load(Ordering::Relaxed);
    let restart = async { Ok(sandbox.start_controller(&[]).await?) };
    let ((), connected, written) = tokio::try_join!(restart, time(&connected), time(&copies))?;
    ready.until("every member to be ready again", |seen| seen.passing == count).await?;
    let controller_memory =
        usage::peak_memory(sandbox.controller_pid().context("the controller has exited")?)?;
    Ok(Redial { agents: count, connected, written, controller_memory })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { objects, direct, tunnelled, redial } = self;
        writeln!(f, "{objects} Deployments on {MEMBERS} members, the median of {ROUNDS} sandboxes each\n")?;
        for (index, what) in ["until every copy exists", "for one edit"].into_iter().enumerate() {
            let figure = |run: &Run| [run.load, run.edit][index];
            let all = [direct, tunnelled].map(|runs| Vec::from_iter(runs.iter().map(figure)));
            let [direct, tunnelled] = all.clone().map(|mut times| median(&mut times));
            let ratio = tunnelled.div_duration_f64(direct);
            writeln!(f, "{}  {ratio:.2}× the direct time {what} (at most 1.2)", verdict(ratio <= 1.2))?;
            writeln!(f, "        direct {:.1?}, through agents {:.1?}", all[0], all[1])?;
        }
        let mib = |kib: u64| kib as f64 / 1024.0;
        let [idle, loaded] =
            [0, 1].map(|when| mib(tunnelled.iter().map(|run| run.memory[when]).max().unwrap_or_default()));
        writeln!(
            f,
            "{}  {idle:.1} MiB in an idle agent (under 20); {loaded:.1} MiB after the load",
            verdict(idle < 20.0)
        )?;
        let Redial { agents, connected, written, controller_memory } = redial;
        writeln!(
            f,
            "{}  {agents} SIMULATED agents are back {connected:.1?} after the controller's start, and have all carried a \
             write after {written:.1?} (within 30 s); the controller holds {:.0} MiB",
            verdict(connected.max(written).as_secs() < 30),
            mib(*controller_memory),
        )
    }
}
