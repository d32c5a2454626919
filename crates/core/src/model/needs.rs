//! What a pod asks of a node, as far as that can be told without running a scheduler.

use std::{fmt, sync::LazyLock};

use federate_api::{
    Amounts, Inventory, Node, Operator, PODS, Requirement, Toleration, UNIT, format_quantity,
};
use serde::Deserialize;
use serde_json::Value;

use super::{items, text};

/// The requests and node constraints of one pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PodNeeds {
    /// What the pod takes of a node.
    pub requests: Amounts,
    /// The node selector. All must hold.
    selector: Box<[Requirement]>,
    /// The required node affinity. One term must hold, if there is any.
    affinity: Box<[Term]>,
    tolerations: Box<[Toleration]>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    /// On the node's name, which is the only field that Kubernetes allows.
    match_fields: Vec<Requirement>,
}

/// Why none of a member's nodes could hold a pod, even if it were empty. A later variant means that some node came closer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    /// The member has no node.
    NoNode,
    /// No node matches the selector and the affinity.
    Selector,
    /// The nodes that match have a taint with this key.
    Taint(String),
    /// The nodes that are left have less of this resource than the pod's amount.
    Resource(String, u64),
    /// No node is ready.
    NoReadyNode,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNode => f.write_str("it has no node"),
            Self::Selector => f.write_str("no node matches the pod's node selector and affinity"),
            Self::Taint(key) => write!(f, "the pod does not tolerate its nodes' taint {key}"),
            Self::Resource(name, amount) => {
                write!(f, "no node has {} of {name}", format_quantity(name, *amount))
            }
            Self::NoReadyNode => f.write_str("it has no ready node"),
        }
    }
}

impl PodNeeds {
    /// The needs of a pod that asks for nothing.
    pub fn none() -> &'static Self {
        static NONE: LazyLock<PodNeeds> = LazyLock::new(|| PodNeeds {
            requests: Amounts::from_iter([(PODS, UNIT)]),
            selector: Box::default(),
            affinity: Box::default(),
            tolerations: Box::default(),
        });
        &NONE
    }

    /// Reads a pod's spec. A term or toleration that cannot be read counts as one that matches.
    pub fn read(spec: &Value) -> Self {
        let selector = spec["nodeSelector"].as_object().into_iter().flatten().map(|(key, value)| {
            Requirement { key: key.clone(), operator: Operator::In, values: vec![text(value).to_owned()] }
        });
        let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let toleration = |given: &Value| {
            Toleration::deserialize(given).unwrap_or_else(|_| Toleration {
                key: text(&given["key"]).to_owned(),
                operator: federate_api::TolerationOperator::Exists,
                ..Toleration::default()
            })
        };
        let terms = items(&required["nodeSelectorTerms"]).iter().map(Term::deserialize);
        Self {
            requests: Amounts::taken_by_pod(spec),
            selector: selector.collect(),
            affinity: terms.collect::<Result<_, _>>().unwrap_or_default(),
            tolerations: items(&spec["tolerations"]).iter().map(toleration).collect(),
        }
    }

    fn misfit_on(&self, node: &Node) -> Option<Misfit> {
        let holds = |all: &[Requirement]| all.iter().all(|own| own.is_met_by(node.label(&own.key)));
        let matches = |term: &Term| {
            *term != Term::default()
                && holds(&term.match_expressions)
                && term.match_fields.iter().all(|own| own.is_met_by(Some(&node.name)))
        };
        if !holds(&self.selector) || !(self.affinity.is_empty() || self.affinity.iter().any(matches)) {
            return Some(Misfit::Selector);
        }
        // The admission plugin ExtendedResourceToleration lets a pod onto nodes that are tainted with what it requests.
        let mut taints = node.taints.iter().filter(|taint| self.requests.get(&taint.key) == 0);
        if let Some(taint) = taints.find(|taint| !taint.is_tolerated_by(&self.tolerations)) {
            return Some(Misfit::Taint(taint.key.clone()));
        }
        let (name, amount) =
            self.requests.iter().find(|(name, amount)| node.allocatable.get(name) < *amount)?;
        Some(Misfit::Resource(name.to_owned(), amount))
    }

    /// Why no node could ever hold the pod; `None` if one could.
    pub fn misfit(&self, inventory: &Inventory) -> Option<Misfit> {
        if inventory.unready_since.is_some() {
            return Some(Misfit::NoReadyNode);
        }
        inventory
            .nodes
            .iter()
            .try_fold(Misfit::NoNode, |closest, node| Some(closest.max(self.misfit_on(node)?)))
    }

    /// How many of these pods fit in what each node has `free`.
    pub fn room(&self, inventory: &Inventory, free: &[Amounts]) -> u32 {
        let usable = inventory.nodes.iter().zip(free).filter(|(node, _)| self.misfit_on(node).is_none());
        usable.map(|(_, free)| free.fits(&self.requests)).fold(0, u32::saturating_add)
    }

    /// Takes the room of so many pods out of `free`, as far as they fit. Like a scheduler's default profile, it fills the
    /// emptiest nodes first.
    pub fn reserve(&self, inventory: &Inventory, free: &mut [Amounts], pods: u32) {
        let usable = inventory.nodes.iter().zip(free).filter(|(node, _)| self.misfit_on(node).is_none());
        let mut nodes = Vec::from_iter(usable.map(|(_, free)| (free.fits(&self.requests), free)));
        nodes.sort_by_key(|(fit, _)| *fit);
        let (mut left, count) = (pods, nodes.len());
        for (index, (fit, free)) in nodes.into_iter().enumerate() {
            let taken = fit.min(left / (count - index) as u32);
            free.subtract(&self.requests, taken);
            left -= taken;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn node(arch: &str, gpus: u64, taint: Option<&str>) -> Node {
        let taint =
            taint.map(|key| serde_json::from_value(json!({"key": key, "effect": "NoSchedule"})).unwrap());
        Node {
            name: "n".into(),
            labels: [("kubernetes.io/arch".into(), arch.into())].into(),
            taints: taint.into_iter().collect(),
            allocatable: Arc::new(Amounts::read(&json!({"pods": 110, "example.com/gpu": gpus}))),
            is_available: true,
        }
    }

    fn gpus(count: u64) -> Value {
        json!({"containers": [{"resources": {"limits": {"example.com/gpu": count}}}]})
    }

    #[test]
    fn the_node_that_came_closest_gives_the_reason() {
        let nodes = vec![
            node("amd64", 0, None),
            node("arm64", 2, Some("team")),
            node("s390x", 4, Some("example.com/gpu")),
        ];
        let inventory = Inventory { nodes, unready_since: None };
        let why = |spec: Value| PodNeeds::read(&spec).misfit(&inventory).map(|misfit| misfit.to_string());
        let affinity = |terms: Value| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
        let arch = |value: &str| json!({"matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": [value]}]});
        let on_arm = |tolerations: Value| json!({"nodeSelector": {"kubernetes.io/arch": "arm64"}, "tolerations": tolerations});

        assert_eq!(why(json!({})), None);
        assert_eq!(why(gpus(4)), None);
        assert_eq!(why(gpus(5)).unwrap(), "no node has 5 of example.com/gpu");
        assert_eq!(why(on_arm(json!([]))).unwrap(), "the pod does not tolerate its nodes' taint team");
        assert!(why(on_arm(json!([{"key": "team", "value": "other"}]))).is_some());
        assert_eq!(why(on_arm(json!([{"operator": "Exists"}]))), None);
        assert_eq!(why(affinity(json!([arch("ppc64le"), arch("amd64")]))), None);
        let by_name =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["other"]}]});
        assert_eq!(why(affinity(json!([arch("ppc64le"), {}, by_name]))), Some(Misfit::Selector.to_string()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn room_is_counted_by_node_and_is_spent_once(sizes in vec(0..9u64, 0..6), each in 1..4u64, pods in 0..20u32) {
            let nodes = sizes.iter().map(|size| node("amd64", *size, None)).collect();
            let (inventory, needs) = (Inventory { nodes, unready_since: None }, PodNeeds::read(&gpus(each)));
            let mut free = inventory.free(&Default::default());
            let room = sizes.iter().map(|size| size / each).sum::<u64>() as u32;
            prop_assert_eq!(needs.room(&inventory, &free), room);
            needs.reserve(&inventory, &mut free, pods);
            prop_assert_eq!(needs.room(&inventory, &free), room.saturating_sub(pods));
        }
    }
}
