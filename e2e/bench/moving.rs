//! Moves a federation between two hubs, beside creating the same objects directly.

use std::{
    fmt,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use federate_api::{Key, Resource};
use federate_client::{Query, Verb};
use federate_sandbox::{Options, Sandbox};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    cluster::{Cluster, Clusters},
    observer::Observer,
    sandbox, verdict,
    workload::{self, DEPLOYMENT, WRITERS},
    writes::WriteCounts,
};

const NAMESPACE: &str = "moving";
const APPS: usize = 1000;
const MOVERS: usize = 128;
/// The times of one round are a minute apart, in which a shared machine's speed can change by a quarter.
const ROUNDS: usize = 4;
static CORE: [Resource; 4] = [
    Resource::new("", "v1", "Service", "services"),
    Resource::new("", "v1", "ConfigMap", "configmaps"),
    Resource::new("", "v1", "Secret", "secrets"),
    Resource::new("", "v1", "ServiceAccount", "serviceaccounts"),
];

pub struct Report(Vec<Round>);

struct Round {
    direct: Duration,
    /// The same on a warm hub, with as many writers as a move has.
    rushed: Duration,
    moved: Duration,
    /// Each step that the command announced, and how long it took.
    steps: Vec<(String, Duration)>,
    member_writes: u64,
}

fn app(namespace: &str, index: usize) -> impl Iterator<Item = (Key, Value)> + use<> {
    let key = workload::key(namespace, index);
    let contents = [
        json!({"spec": {"selector": {"app": key.name}, "ports": [{"port": 80, "targetPort": "http"}]}}),
        json!({"data": {"settings": "x".repeat(500)}}),
        json!({"stringData": {"password": "x".repeat(40)}}),
        json!({}),
    ];
    let deployment = (key.clone(), workload::deployment(&key, workload::REPLICAS));
    let keys = CORE.iter().map(move |resource| Key { resource, ..key.clone() });
    keys.zip(contents).map(|(key, content)| (key.clone(), key.object(content))).chain([deployment])
}

pub async fn run() -> Result<Report> {
    let with = |members| {
        move |options: &mut Options| (options.members, options.bare_members) = (Some(members), true)
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let round = sandbox::with_sandbox(with(1), async |source| {
            sandbox::with_sandbox(with(0), async |target| measure(source, target).await).await
        });
        rounds.push(round.await?);
    }
    Ok(Report(rounds))
}

/// Times the objects' creation in a new namespace, and leaves the hub's controller stopped.
async fn create(sandbox: &Sandbox, hub: &Cluster, namespace: &str, writers: usize) -> Result<Duration> {
    let key = Resource::NAMESPACE.key("", namespace);
    sandbox.stop_controller().await?;
    hub.call(&key, Verb::Create(&key.object(json!({})))).await?;
    let create = async |(key, object): (Key, Value)| {
        hub.call(&key, Verb::MetadataOnly(&Verb::Create(&object))).await.map(drop)
    };
    let (started, objects) = (Instant::now(), (0..APPS).flat_map(|index| app(namespace, index)));
    stream::iter(objects).map(create).buffer_unordered(writers).try_collect::<()>().await?;
    Ok(started.elapsed())
}

async fn measure(source: &Sandbox, target: &Sandbox) -> Result<Round> {
    let (old, new) = (Clusters::of(source).await?, Clusters::of(target).await?);
    let direct = create(source, &old.hub, NAMESPACE, WRITERS).await?;

    source.start_controller(&[]).await?;
    let statuses =
        Observer::start(&old.hub, Query::within(DEPLOYMENT, NAMESPACE), workload::is_propagated).await?;
    statuses.until("every status", |seen| seen.passing == APPS).await?;
    drop(statuses);
    let before = WriteCounts::at_rest(&old).await?;

    let mut command = Command::new(env!("CARGO_BIN_EXE_federate"));
    command
        .args(["move", "--kubeconfig"])
        .arg(source.kubeconfig(federate_sandbox::HUB_DIRECT))
        .arg("--to-kubeconfig")
        .arg(target.kubeconfig(federate_sandbox::HUB_DIRECT));
    let (started, mut steps) = (Instant::now(), Vec::new());
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    if let Some(mut lines) = child.stdout.take().map(|output| BufReader::new(output).lines()) {
        while let Some(line) = lines.next_line().await? {
            steps.extend((!line.starts_with(' ') && !line.ends_with('.')).then(|| (line, started.elapsed())));
        }
    }
    ensure!(child.wait().await?.success(), "the move failed");
    let moved = started.elapsed();
    let mut end = moved;
    for (_, time) in steps.iter_mut().rev() {
        *time = std::mem::replace(&mut end, *time) - *time;
    }

    for resource in CORE.iter().chain([DEPLOYMENT]) {
        let count = new.hub.client.list(&Query::within(resource, NAMESPACE).metadata()).await?.len();
        ensure!(count == APPS, "the target has {count} of {}", resource.plural);
    }
    let now = Clusters { hub: new.hub, members: old.members };
    let member_writes = WriteCounts::at_rest(&now).await?.since(&before).members.total();
    let rushed = create(target, &now.hub, "rushed", MOVERS).await?;
    Ok(Round { direct, rushed, moved, steps, member_writes })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |name: &str, time: &dyn Fn(&Round) -> Duration| {
            let times = Vec::from_iter(self.0.iter().map(|round| time(round).as_secs_f64()));
            times.iter().try_for_each(|time| write!(f, "{time:>7.1} s"))?;
            writeln!(f, "  {name}").map(|()| times.iter().sum::<f64>())
        };
        for (step, _) in self.0.iter().take(1).flat_map(|round| &round.steps) {
            row(step, &|round| {
                round.steps.iter().filter(|(name, _)| name == step).map(|(_, time)| time).sum()
            })?;
        }
        let moved =
            row(&format!("The whole move of {} objects", APPS * (CORE.len() + 1)), &|round| round.moved)?;
        let direct = row(&format!("Creating them directly, with {WRITERS} writers"), &|round| round.direct)?;
        let rushed = row(&format!("Creating them directly, with {MOVERS} writers"), &|round| round.rushed)?;

        let ratio = moved / direct.min(rushed);
        writeln!(f, "\n{ratio:.2}× the faster direct creation, over all rounds")?;
        let writes = Vec::from_iter(self.0.iter().map(|round| round.member_writes));
        writeln!(
            f,
            "{}  {writes:?} writes to the member (its claim, and no other)",
            verdict(writes == [1; ROUNDS])
        )
    }
}
