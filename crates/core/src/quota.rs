//! Counts a namespace's pods against its ResourceQuotas, for the whole fleet.
//!
//! Each member enforces its own copy of a quota, so any member can take all of a workload in a failover. The fleet's limit
//! is applied when pods are added to a record. A duplicated workload counts once, as it would on one cluster.

use std::fmt;

use federate_api::{Amounts, Key, Mode, Operator, PODS, Requirement, Resource, UNIT, format_quantity};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{HubObject, MemberObject, PodNature, items, kind::Kind, text};

/// ResourceQuotas.
pub const QUOTA: &Resource = &Resource::new("", "v1", "ResourceQuota", "resourcequotas");
/// LimitRanges.
pub const LIMIT_RANGE: &Resource = &Resource::new("", "v1", "LimitRange", "limitranges");

/// How many pods the quotas allow one object in all.
#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    /// The pods that it has, and those that still fit.
    pub pods: u32,
    /// Those that still fit.
    spare: u32,
    /// The quota and the limit that allow no more.
    limit: String,
}

impl Allowance {
    /// The part of one of `count` autoscalers, which may all take what is spare at the same moment.
    pub fn shared(self, index: u32, count: u32) -> Self {
        let spare = self.spare / count.max(1) + u32::from(index < self.spare % count.max(1));
        Self { pods: self.pods - (self.spare - spare), spare, ..self }
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the fleet would exceed {}", self.limit)
    }
}

/// Whether each member has its own objects of what a quota's resource counts. Other objects are copies of the same.
fn adds_up(resource: &str) -> bool {
    let counted = resource.strip_prefix("count/").unwrap_or(resource);
    [PODS, "cpu", "memory", "ephemeral-storage"].contains(&counted)
        || (["requests.", "limits.", "hugepages-"].iter().any(|prefix| resource.starts_with(prefix))
            && resource != "requests.storage")
}

/// What the fleet uses of a quota, given what each member's copy reports and what duplicated workloads repeat.
pub fn fleet_use<'a>(copies: impl Iterator<Item = &'a MemberObject>, repeated: &Amounts) -> Amounts {
    let (mut most, mut sum) = (Amounts::NONE, Amounts::NONE);
    for used in copies.map(|copy| Amounts::read(&copy.summary())) {
        most.raise_to(&used);
        sum.add(&used, 1);
    }
    sum.subtract(repeated, 1);
    most.iter()
        .map(|(name, most)| (name, if adds_up(name) { most.max(sum.get(name)) } else { most }))
        .collect()
}

/// One object that makes pods.
pub struct Consumer {
    key: Key,
    /// The pods' spec.
    spec: Value,
    /// What one pod counts for, by the names that quotas use.
    cost: Amounts,
    /// The pods that count for the fleet.
    pods: u32,
    /// The further pods of an object that runs whole in several members.
    repeated: u32,
}

impl Consumer {
    /// `None` for an object that describes no pods. `copies` has every member, and `ranges` the specs of the namespace's
    /// LimitRanges.
    pub fn new<'a>(
        (key, object): (&Key, &HubObject),
        kind: &dyn Kind,
        copies: impl Iterator<Item = (&'a str, Option<&'a MemberObject>)>,
        ranges: &[Value],
    ) -> Option<Self> {
        object.needs().filter(|_| !object.has_ended())?;
        let spec =
            object.manifest.as_ref()?.content().pointer_mut(kind.capabilities().pod_spec?.pointer)?.take();
        let is_per_node = object.pods().is_some_and(|pods| pods.nature == PodNature::PerNode);
        let (sum, most) = copies.fold((0u32, 0), |(sum, most), (member, copy)| {
            let per_node = copy.filter(|_| is_per_node).and_then(|copy| kind.pods(copy));
            let pods = per_node.map_or_else(|| object.pods_in(member, copy), |(_, wanted)| wanted);
            (sum.saturating_add(pods), most.max(pods))
        });
        let is_divided = is_per_node || object.record().is_some_and(|record| record.mode == Mode::Divided);
        let pods = if is_divided { sum } else { most };
        Some(Self { key: key.clone(), cost: cost(&spec, ranges), spec, pods, repeated: sum - pods })
    }

    fn is_within(&self, quota: &Value) -> bool {
        let plain =
            items(&quota["scopes"]).iter().map(|scope| json!({"scopeName": scope, "operator": "Exists"}));
        plain.chain(items(&quota["scopeSelector"]["matchExpressions"]).iter().cloned()).all(|scope| {
            let is_best_effort = ["cpu", "memory"].iter().all(|name| self.cost.get(name) == 0);
            match text(&scope["scopeName"]) {
                "Terminating" => self.spec["activeDeadlineSeconds"].is_number(),
                "NotTerminating" => !self.spec["activeDeadlineSeconds"].is_number(),
                "BestEffort" => is_best_effort,
                "NotBestEffort" => !is_best_effort,
                "PriorityClass" => Operator::deserialize(&scope["operator"]).is_ok_and(|operator| {
                    let values = items(&scope["values"]).iter().map(|value| text(value).to_owned()).collect();
                    Requirement { key: String::new(), operator, values }
                        .is_met_by(self.spec["priorityClassName"].as_str())
                }),
                _ => false,
            }
        })
    }
}

fn cost(spec: &Value, ranges: &[Value]) -> Amounts {
    let for_containers =
        || ranges.iter().flat_map(|range| items(&range["limits"])).filter(|own| own["type"] == "Container");
    let defaults = |field: &str| {
        for_containers().fold(Amounts::NONE, |known, own| Amounts::read(&own[field]).overlaid(&known))
    };
    let (default_requests, default_limits) = (defaults("defaultRequest"), defaults("default"));
    let requests =
        Amounts::of_pod(spec, "requests", |own| default_requests.clone().overlaid(&Amounts::requested(own)));
    let limits = Amounts::of_pod(spec, "limits", |own| {
        default_limits.clone().overlaid(&Amounts::read(&own["limits"]))
    });
    let requests = requests
        .iter()
        .flat_map(|(name, amount)| [(name.to_owned(), amount), (format!("requests.{name}"), amount)]);
    let limits = limits.iter().map(|(name, amount)| (format!("limits.{name}"), amount));
    requests.chain(limits).chain([PODS, "count/pods"].map(|name| (name.to_owned(), UNIT))).collect()
}

/// See [`Snapshot::repeated_use`](crate::plan::Snapshot::repeated_use). `quota` is the quota's spec.
pub fn repeated_use(quota: &Value, consumers: &[Consumer]) -> Amounts {
    let mut repeated = Amounts::NONE;
    for consumer in consumers.iter().filter(|own| own.repeated > 0 && own.is_within(quota)) {
        repeated.add(&consumer.cost, consumer.repeated);
    }
    repeated
}

/// What one quota allows the consumer with this key; `None` if it does not limit its pods. The use so far is what the
/// records plan or what the `copies` report, whichever is more.
pub fn allowance<'a>(
    (name, quota): (&str, &Value),
    copies: impl Iterator<Item = &'a MemberObject>,
    consumers: &[Consumer],
    key: &Key,
) -> Option<Allowance> {
    let own = consumers.iter().find(|consumer| consumer.key == *key).filter(|own| own.is_within(quota))?;
    let mut used = Amounts::NONE;
    consumers
        .iter()
        .filter(|other| other.is_within(quota))
        .for_each(|other| used.add(&other.cost, other.pods));
    used.raise_to(&fleet_use(copies, &repeated_use(quota, consumers)));
    let hard = Amounts::read(&quota["hard"]);
    let limits = hard.iter().filter_map(|(resource, hard)| {
        Some((hard.saturating_sub(used.get(resource)).checked_div(own.cost.get(resource))?, resource, hard))
    });
    let (more, resource, hard) = limits.min()?;
    let spare = more.try_into().unwrap_or(u32::MAX);
    Some(Allowance {
        pods: own.pods.saturating_add(spare),
        spare,
        limit: format!(
            "the ResourceQuota {name}, which limits {resource} to {}",
            format_quantity(resource, hard)
        ),
    })
}

#[cfg(test)]
mod tests {
    use federate_api::keys::PLACEMENT;

    use super::*;
    use crate::kinds::Deployment;

    /// A Deployment with this record, in a fleet of two members and a namespace whose containers request 1 CPU by default.
    fn consumer(name: &str, replicas: u32, record: &str, pod: Value) -> Consumer {
        let key = Deployment.resource().key("shop", name);
        let metadata = json!({"uid": name, "resourceVersion": "1", "annotations": {PLACEMENT: format!(r#"{{"v":1,{record}}}"#)}});
        let object = json!({"metadata": metadata, "spec": {"replicas": replicas, "template": {"spec": pod}}});
        let object = HubObject::read(&Deployment, &key, object, "prod").unwrap();
        let ranges = [json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]})];
        Consumer::new((&key, &object), &Deployment, [("a", None), ("b", None)].into_iter(), &ranges).unwrap()
    }

    fn reporting(used: Value) -> MemberObject {
        MemberObject { summary: Some(used.to_string().into()), ..MemberObject::blank(1) }
    }

    #[test]
    fn a_workload_gets_what_the_plans_and_the_members_leave() {
        let plain = json!({"containers": [{}]});
        let large =
            json!({"priorityClassName": "high", "containers": [{"resources": {"limits": {"cpu": "2"}}}]});
        let all = [
            consumer("web", 9, r#""mode":"divided","split":{"a":1,"b":1}"#, plain.clone()),
            consumer("agent", 1, r#""mode":"duplicated""#, plain),
            consumer("batch", 1, r#""mode":"divided","split":{"b":1}"#, large),
        ];
        let pods = |quota: Value, reports: &[MemberObject], of: usize| {
            allowance(("q", &quota), reports.iter(), &all, &all[of].key).map(|own| own.pods)
        };
        let cpus = |limit: &str| json!({"hard": {"requests.cpu": limit, "secrets": "0"}});
        assert_eq!([0, 2].map(|of| pods(cpus("8"), &[], of)), [Some(5), Some(2)]);
        let whole = allowance(("q", &cpus("8")), [].iter(), &all, &all[0].key).unwrap();
        assert_eq!([0, 1].map(|index| whole.clone().shared(index, 2).pods), [4, 3]);
        assert_eq!(pods(cpus("1"), &[], 0), Some(2), "nothing is evicted");
        let reports = [3, 5].map(|used| reporting(json!({"requests.cpu": used})));
        assert_eq!(pods(cpus("8"), &reports, 0), Some(3), "the duplicated pod counts once");
        assert_eq!(pods(json!({"hard": {"secrets": "0"}}), &[], 0), None);

        let high = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["high"]});
        let scoped = json!({"hard": {"pods": "4"}, "scopes": ["NotBestEffort"], "scopeSelector": {"matchExpressions": [high]}});
        assert_eq!([0, 2].map(|of| pods(scoped.clone(), &[], of)), [None, Some(4)]);
    }

    #[test]
    fn pods_add_up_and_copies_of_one_object_do_not() {
        let reports = [2, 3].map(|pods| {
            reporting(json!({"pods": pods, "limits.memory": "1Gi", "secrets": "4", "requests.storage": "1"}))
        });
        let expected = json!({"pods": "5", "limits.memory": "2Gi", "secrets": "4", "requests.storage": "1"});
        assert_eq!(fleet_use(reports.iter(), &Amounts::NONE), Amounts::read(&expected));
    }
}
