//! What the gateway adds to a request that it passes on and to a list of pods, and what it holds with no client.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use federate_api::Resource;
use federate_client::{Query, Verb};
use federate_sandbox::Sandbox;
use futures::future::try_join_all;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::{
    cluster::{CONFIG_MAP, Clusters},
    sandbox::with_sandbox,
    verdict,
    workload::{self, by_writers},
};

const MEMBERS: usize = 5;
const PODS_PER_MEMBER: usize = 1000;
const NAMESPACE: &str = "bench";
const POD: &Resource = &Resource::new("", "v1", "Pod", "pods");
const ACCOUNT: &Resource = &Resource::new("", "v1", "ServiceAccount", "serviceaccounts");

pub async fn run() -> Result<String> {
    with_sandbox(|options| (options.members, options.bare_members) = (Some(MEMBERS), true), measure).await
}

/// A client with no header that turns the gateway's features off.
async fn client(sandbox: &Sandbox, name: &str) -> Result<kube::Client> {
    let file = Kubeconfig::read_from(sandbox.kubeconfig(name))?;
    Ok(kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?.try_into()?)
}

async fn send(client: &kube::Client, method: &str, path: &str, body: String) -> Result<String> {
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", "application/merge-patch+json");
    Ok(client.request_text(request.body(body.into_bytes())?).await?)
}

/// The median time of each way of doing something. The ways take turns.
async fn medians(
    rounds: usize,
    ways: usize,
    work: impl AsyncFn(usize, usize) -> Result<()>,
) -> Result<Vec<f64>> {
    let mut times = vec![Vec::new(); ways];
    for step in 0..rounds * ways {
        let started = Instant::now();
        work(step % ways, step).await?;
        times[step % ways].push(started.elapsed());
    }
    let median = |mut times: Vec<Duration>| times.select_nth_unstable(rounds / 2).1.as_secs_f64() * 1000.0;
    Ok(times.into_iter().map(median).collect())
}

/// The watches of pods that a member serves.
fn pod_watches(metrics: &str) -> u32 {
    let is_watch = |line: &&str| {
        line.starts_with("apiserver_longrunning_requests")
            && line.contains("resource=\"pods\"")
            && line.contains("WATCH")
    };
    metrics.lines().filter(is_watch).filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok()).sum()
}

async fn measure(sandbox: &Sandbox) -> Result<String> {
    let clusters = Clusters::of(sandbox).await?;
    clusters.hub.create_namespace(NAMESPACE, "duplicated").await?;
    clusters.hub.create(&CONFIG_MAP.key(NAMESPACE, "one"), json!({"data": {"a": "b"}})).await?;
    let key = workload::key(NAMESPACE, 0);
    let deployment = workload::deployment(&key, 1);
    clusters.hub.call(&key, Verb::Create(&deployment)).await?;
    for member in &clusters.members {
        let copy = loop {
            match member.client.get(&key).await? {
                Some(copy) => break copy,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        };
        member.create(&ACCOUNT.key(NAMESPACE, "default"), json!({})).await?;
        let mut pod = deployment["spec"]["template"].clone();
        pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": key.name, "uid": copy["metadata"]["uid"], "controller": true}]);
        let pod = &pod;
        by_writers((0..PODS_PER_MEMBER).map(|index| async move {
            member.create(&POD.key(NAMESPACE, &format!("web-{index}")), pod.clone()).await
        }))
        .await?;
        ensure!(member.client.list(&Query::all(POD).metadata()).await?.len() == PODS_PER_MEMBER);
    }
    let hubs = [client(sandbox, federate_sandbox::HUB_DIRECT).await?, client(sandbox, "hub").await?];
    let mut lines = vec!["The gateway".to_owned()];
    let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/one");
    for method in ["GET", "PATCH"] {
        let body = |step| {
            if method == "GET" {
                String::new()
            } else {
                json!({"metadata": {"annotations": {"meta.helm.sh/step": format!("{step}")}}}).to_string()
            }
        };
        let times =
            medians(1000, 2, async |way, step| send(&hubs[way], method, &path, body(step)).await.map(drop))
                .await?;
        let ratio = times[1] / times[0];
        lines.push(format!(
            "{} {method}: {:.2} ms directly, {:.2} ms through it: {ratio:.2}× (aim 1.15×)",
            verdict(ratio <= 1.15),
            times[0],
            times[1]
        ));
    }

    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    let list = async |client: &kube::Client| send(client, "GET", &path, String::new()).await;
    let merged: Value = serde_json::from_str(&list(&hubs[1]).await?)?;
    ensure!(
        merged["items"].as_array().map(Vec::len) == Some(MEMBERS * PODS_PER_MEMBER),
        "the list is incomplete"
    );
    let members = try_join_all(sandbox.members().iter().map(|name| client(sandbox, name))).await?;
    let times = medians(15, MEMBERS + 2, async |way, _| match way {
        0 => list(&hubs[1]).await.map(drop),
        1 => try_join_all(members.iter().map(&list)).await.map(drop),
        _ => list(&members[way - 2]).await.map(drop),
    })
    .await?;
    let (through, together, slowest) = (times[0], times[1], times[2..].iter().copied().fold(0.0, f64::max));
    lines.push(format!(
        "{} {} pods: {through:.0} ms, {:.2}× the slowest member alone ({slowest:.0} ms; aim 1.5×), {:.2}× all members at once ({together:.0} ms)",
        verdict(through <= slowest * 1.5), MEMBERS * PODS_PER_MEMBER, through / slowest, through / together,
    ));

    let watches = async || {
        anyhow::Ok(
            try_join_all(clusters.members.iter().map(|member| member.metrics()))
                .await?
                .iter()
                .map(|text| pod_watches(text))
                .sum::<u32>(),
        )
    };
    let before = watches().await?;
    let watch = hubs[1]
        .send(
            http::Request::get(format!(
                "{path}?watch=1&resourceVersion={}",
                merged["metadata"]["resourceVersion"].as_str().unwrap_or_default()
            ))
            .body(Vec::new().into())?,
        )
        .await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let during = watches().await?;
    drop(watch);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let after = watches().await?;
    lines.push(format!("{} Members' watches of pods: {before} before a client watches, {during} while it does, {after} after", verdict(after == before && during > before)));
    Ok(lines.join("\n"))
}
