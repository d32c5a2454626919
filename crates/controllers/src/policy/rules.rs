//! All policies, and what they can select members by, at one moment.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use federate_api::{
    Cluster, Drain, Labels, Names,
    keys::{CLOUD_PROVIDER, CLUSTER_SET, PLATFORM, REGION, ZONE},
};
use federate_informer::Key;
use jiff::Timestamp;
use kube::ResourceExt;

use super::{Policy, Subject, selects};
use crate::{cluster::READY, pause::PAUSED};

/// A member, as its Cluster describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    /// With its region and zones. `None` until those have been read: such a member is neither added to a
    /// placement nor taken from one.
    pub labels: Option<Labels>,
    /// See [`federate_api::ClusterStatus::settled_labels`].
    pub settled_labels: Option<Labels>,
    /// See [`federate_api::ClusterSpec::namespaces`].
    pub namespaces: Option<Vec<String>>,
    /// It is given no more replicas: it is cordoned, drained or paused.
    pub cordoned: bool,
    pub paused: bool,
    pub drain: Option<Drain>,
    pub offline_since: Option<Timestamp>,
    pub returned_at: Option<Timestamp>,
}

impl Site {
    /// Whether a policy can choose it for this object. A Namespace's members bound its contents.
    pub fn admits(&self, key: &Key) -> bool {
        let namespace = if key.is_namespace() { &key.name } else { &key.namespace };
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.iter().any(|name| *name == **namespace))
    }

    pub fn of(cluster: &Cluster) -> Self {
        let status = cluster.status.clone().unwrap_or_default();
        let ready = cluster.condition(READY);
        let is_ready = ready.is_some_and(|ready| ready.status == "True");
        let paused = cluster.spec.paused || cluster.condition(PAUSED).is_some();
        let mut labels = Labels::new();
        labels.extend(status.region.map(|region| (REGION.to_owned(), region)));
        labels.extend((!status.zones.is_empty()).then(|| (ZONE.to_owned(), status.zones.join(","))));
        if let Some(cloud) = status.cloud {
            labels.extend(cloud.platform.map(|platform| (PLATFORM.to_owned(), platform)));
            labels.insert(CLOUD_PROVIDER.into(), cloud.cloud_provider.unwrap_or_default());
        }
        labels.extend(cluster.labels().clone());
        // The Cluster's own label only asks for a set.
        labels.remove(CLUSTER_SET);
        Self {
            labels: (is_ready || status.version.is_some()).then_some(labels),
            settled_labels: status.settled_labels,
            namespaces: cluster.spec.namespaces.clone(),
            cordoned: cluster.spec.cordoned || cluster.spec.drain.is_some() || paused,
            paused,
            drain: cluster.spec.drain,
            offline_since: ready.filter(|_| !is_ready).map(|ready| ready.last_transition_time.0),
            returned_at: status.returned_at.map(|time| time.0),
        }
    }
}

#[derive(Debug, Default)]
pub struct Rules {
    /// By namespace, with ClusterPlacements under the empty one. Each list is in order of precedence.
    policies: HashMap<Arc<str>, Vec<Arc<Policy>>>,
    /// Every member.
    pub sites: BTreeMap<String, Arc<Site>>,
    /// The cluster sets whose members are known.
    pub sets: Names,
}

impl Rules {
    pub fn new(
        policies: impl IntoIterator<Item = (Key, Arc<Policy>)>,
        sites: BTreeMap<String, Arc<Site>>,
    ) -> Self {
        let mut all: Vec<_> = policies.into_iter().collect();
        all.sort_by_key(|(key, policy)| (Reverse(policy.spec.priority), key.name.clone()));
        let mut rules = Self { sites, ..Self::default() };
        for (key, policy) in all {
            rules.policies.entry(key.namespace).or_default().push(policy);
        }
        rules
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.values().flatten()
    }

    /// The policies that could select an object, in order of precedence. A Placement reaches only into its
    /// namespace, and so not the Namespace itself.
    pub fn within_reach_of(&self, key: &Key) -> impl Iterator<Item = &Arc<Policy>> {
        let own = self.policies.get(&key.namespace).filter(|_| !key.namespace.is_empty());
        own.into_iter().chain(self.policies.get("")).flatten()
    }

    /// The policies that select an object, in order of precedence.
    pub fn selecting<'a>(&'a self, subject: Subject<'a>) -> impl Iterator<Item = &'a Arc<Policy>> {
        let Subject { key, object, needs_naming, .. } = subject;
        self.within_reach_of(key).filter(move |policy| {
            let selectors = policy.spec.resources.as_deref();
            if !needs_naming {
                return selects(selectors, key, object);
            }
            let mut naming = selectors.unwrap_or_default().iter().filter(|selector| selector.kind.is_some());
            naming.any(|selector| selects(Some(std::slice::from_ref(selector)), key, object))
        })
    }
}
