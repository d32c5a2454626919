//! Serves `metrics.k8s.io` for the pods that the gateway shows. Whoever may read a pod may read its usage.
//!
//! A member's figures come from its own metrics API, or from its kubelets if it has none.

use std::collections::{BTreeSet, HashMap};

use federate_core::model::{items, text};
use futures::{StreamExt, future::join_all, stream};
use http::Method;
use serde_json::{Value, json};

use crate::{
    collection::{Collection, Source},
    discovery::{self, GROUP_VERSION, VERSION},
    locate,
    member::Member,
    object::{Fields, Format, Object},
    reply::{self, Failure, JSON, Result},
    route::{Target, is_plain, with_query},
    versions::Unread,
};

const PAGE_SIZE: usize = 500;
const KUBELETS_AT_ONCE: usize = 8;

/// Pods' usage by their namespaces and names in the member.
type Usage = HashMap<(String, String), Value>;

pub async fn serve(mut pods: Collection, target: &Target) -> Result {
    let call = pods.call.clone();
    if call.method != Method::GET || call.params.is_set("watch") {
        return Err(Failure::not_allowed("metrics can only be read and listed"));
    }
    if (&*target.version, &*target.plural, &*target.subresource) != (VERSION, "pods", "") {
        call.identify().await?;
        return match (&*target.version, &*target.plural, &*target.name) {
            ("", ..) => Ok(reply::json(&discovery::group())),
            (VERSION, "", _) => Ok(reply::json(&discovery::resources())),
            // The hub has no nodes.
            (VERSION, "nodes", "") => Ok(reply::json(&list("NodeMetricsList", &[]))),
            _ => Err(Failure::not_found(&target.plural, &target.name)),
        };
    }
    pods.format = Format::Whole;
    let as_pods = Target { group: String::new(), ..target.clone() };
    call.authorize(if target.name.is_empty() { "list" } else { "get" }, &as_pods, "*").await?;
    if !target.name.is_empty() {
        let located = match pods.federation.split(&target.name) {
            Some((name, member)) => locate::in_member(&pods, member, name).await?,
            None => locate::by_bare_name(&pods, &target.name).await?,
        };
        let not_found = || Failure::not_found("podmetrics.metrics.k8s.io", &target.name);
        let located = located.ok_or_else(not_found)?;
        let (found, warnings) = measure(&pods, &located.member, &target.namespace, &[located.object]).await?;
        return Ok(reply::warn(reply::json(found.first().ok_or_else(not_found)?), warnings));
    }
    let sources = pods.member_sources();
    let (mut found, mut warnings) = (Vec::new(), BTreeSet::new());
    for (source, answer) in
        sources.iter().zip(join_all(sources.iter().map(|source| of_source(&pods, source))).await)
    {
        let left_out = |failure| {
            (
                Vec::new(),
                BTreeSet::from([format!("the metrics of {} are left out: {failure}", source.id.member)]),
            )
        };
        let (metrics, more) = answer.unwrap_or_else(left_out);
        found.extend(metrics);
        warnings.extend(more);
    }
    Ok(reply::warn(reply::json(&list("PodMetricsList", &found)), warnings))
}

fn list(kind: &str, items: &[Value]) -> Value {
    json!({"kind": kind, "apiVersion": GROUP_VERSION, "metadata": {}, "items": items})
}

async fn of_source(pods: &Collection, source: &Source) -> Result<(Vec<Value>, BTreeSet<String>)> {
    let (mut shown, mut cursor) = (Vec::new(), None);
    while cursor.as_ref().is_none_or(|cursor: &crate::versions::Cursor| cursor.unread != Unread::Nothing) {
        let page = pods.page(source, cursor.as_ref(), PAGE_SIZE).await?;
        shown.extend(page.objects);
        cursor = Some(page.next);
    }
    match &source.member {
        Some(member) if !shown.is_empty() => measure(pods, member, pods.namespace_in(source), &shown).await,
        _ => Ok(Default::default()),
    }
}

/// The PodMetrics of those shown pods that the member has figures for, and the warnings that came with the figures.
async fn measure(
    pods: &Collection,
    member: &Member,
    namespace: &str,
    shown: &[Object],
) -> Result<(Vec<Value>, BTreeSet<String>)> {
    let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
    let path = with_query(
        &format!("/apis/{GROUP_VERSION}/{scope}pods"),
        &[("labelSelector", &pods.selection.labels)],
    );
    let (mut usage, mut warnings) = (Usage::new(), BTreeSet::new());
    match reply::parse::<Value>(member.get(&pods.call, &path, JSON).await?).await {
        Ok(list) => {
            usage.extend(items(&list["items"]).iter().map(|pod| (identity(&pod["metadata"]), pod.clone())))
        }
        Err(failure) if matches!(failure.code.as_u16(), 404 | 503) => {
            let node = |pod: &Object| pod.fields.get::<Fields>("spec").get::<String>("nodeName");
            let nodes = BTreeSet::from_iter(shown.iter().map(node).filter(|node| is_plain(node)));
            let asked = stream::iter(nodes).map(|node| ask_kubelet(pods, member, node));
            for answer in asked.buffer_unordered(KUBELETS_AT_ONCE).collect::<Vec<_>>().await {
                let left_out = |failure| {
                    (Usage::new(), vec![format!("a node of {} is left out: {failure}", member.name)])
                };
                let (of_node, more) = answer.unwrap_or_else(left_out);
                usage.extend(of_node);
                warnings.extend(more);
            }
        }
        Err(failure) => return Err(failure),
    }
    let metrics = |pod: &Object| {
        let own_name = pod.name.strip_suffix(&member.qualify("")).unwrap_or(&pod.name);
        let usage = usage.get(&(pod.namespace.clone(), own_name.to_owned()))?;
        Some(json!({
            "kind": "PodMetrics", "apiVersion": GROUP_VERSION,
            "metadata": {"name": pod.name, "namespace": pod.namespace, "labels": pod.metadata.get::<Value>("labels")},
            "timestamp": usage["timestamp"], "window": usage["window"], "containers": usage["containers"],
        }))
    };
    Ok((shown.iter().filter_map(metrics).collect(), warnings))
}

fn identity(reference: &Value) -> (String, String) {
    (text(&reference["namespace"]).to_owned(), text(&reference["name"]).to_owned())
}

async fn ask_kubelet(pods: &Collection, member: &Member, node: String) -> Result<(Usage, Vec<String>)> {
    let path = format!("/api/v1/nodes/{node}/proxy/stats/summary?only_cpu_and_memory=true");
    let response = member.get(&pods.call, &path, JSON).await?;
    let warnings = reply::warnings_in(response.headers()).collect();
    let summary: Value = reply::parse(response).await?;
    let container = |container: &Value| {
        let (cpu, memory) =
            (container["cpu"]["usageNanoCores"].as_u64()?, container["memory"]["workingSetBytes"].as_u64()?);
        Some(
            json!({"name": container["name"], "usage": {"cpu": format!("{cpu}n"), "memory": format!("{}Ki", memory / 1024)}}),
        )
    };
    let usage = items(&summary["pods"]).iter().map(|pod| {
        let containers = Vec::from_iter(items(&pod["containers"]).iter().filter_map(container));
        (
            identity(&pod["podRef"]),
            json!({"timestamp": pod["cpu"]["time"], "window": "10s", "containers": containers}),
        )
    });
    Ok((usage.collect(), warnings))
}
