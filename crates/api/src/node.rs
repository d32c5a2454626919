//! What scheduling keeps of a member's nodes and pods.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{Amounts, Taint};

/// One node. Its texts and amounts are shared with the nodes that have the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// The node's name.
    pub name: Arc<str>,
    /// The node's labels.
    pub labels: Box<[(Arc<str>, Arc<str>)]>,
    /// The taints that keep pods off the node, without those that pass by themselves.
    pub taints: Box<[Taint]>,
    /// What pods may request in all.
    pub allocatable: Arc<Amounts>,
    /// The node takes pods at the moment: it is ready, is not cordoned, and has no passing taint.
    pub is_available: bool,
}

impl Node {
    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(own, _)| **own == *key).map(|(_, value)| &**value)
    }
}

/// A member's nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    /// Every node.
    pub nodes: Vec<Node>,
    /// If there are nodes and none is ready: since when, by the member's clock.
    pub unready_since: Option<Timestamp>,
}

impl Inventory {
    /// What each node has left, in the order of [`Self::nodes`]. A node that takes no pods has nothing.
    pub fn free(&self, usage: &Usage) -> Vec<Amounts> {
        let free = |node: &Node| {
            let mut free = if node.is_available { Amounts::clone(&node.allocatable) } else { Amounts::NONE };
            usage.by_node.get(&node.name).into_iter().for_each(|used| free.subtract(used, 1));
            free
        };
        self.nodes.iter().map(free).collect()
    }
}

/// The object that a pod was made for, as a hash that is valid within this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PodOwner(u64);

impl PodOwner {
    /// The object of this kind and name.
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (kind, namespace, name).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// The sums over the pods that hold room on a member's nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    /// The pods' requests, by the node's name.
    pub by_node: HashMap<Arc<str>, Amounts>,
    /// How many of the pods each object has.
    pub by_owner: HashMap<PodOwner, u32>,
}
