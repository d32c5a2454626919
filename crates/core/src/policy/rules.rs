//! All policies, and what they can select members by, at one moment.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use federate_api::{Key, Names, ResourceSelector};

use super::{ClusterInfo, Policy, Subject, subject::selects};
use crate::model::{HubObject, linked};

/// Whether an object is a ResourceQuota or a LimitRange. No Placement can select these.
pub fn is_limit(key: &Key) -> bool {
    ["ResourceQuota", "LimitRange"].iter().any(|kind| key.resource.is("", kind))
}

/// The policies and the members.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// By namespace, with ClusterPlacements under the empty one. Each list is in order of precedence.
    policies: HashMap<Arc<str>, Vec<Arc<Policy>>>,
    /// Every member.
    pub cluster_infos: BTreeMap<String, Arc<ClusterInfo>>,
    /// The cluster sets whose members are known.
    pub sets: Names,
    /// Members' current names, by their former names.
    pub(super) renamed: BTreeMap<String, String>,
    /// Some member has a taint.
    pub(super) has_taints: bool,
}

impl Rules {
    /// Sorts the policies by precedence, and resolves members' former names in them.
    pub fn new(
        policies: impl IntoIterator<Item = (Key, Arc<Policy>)>,
        cluster_infos: BTreeMap<String, Arc<ClusterInfo>>,
    ) -> Self {
        let mut all: Vec<_> = policies.into_iter().collect();
        all.sort_by_key(|(key, policy)| (Reverse(policy.spec.priority), key.name.clone()));
        let renamed = cluster_infos.iter().flat_map(|(name, cluster_info)| {
            cluster_info.former_names.iter().map(|old| (old.clone(), name.clone()))
        });
        let has_taints = cluster_infos.values().any(|cluster_info| !cluster_info.taints.is_empty());
        let mut rules = Self { renamed: renamed.collect(), has_taints, cluster_infos, ..Self::default() };
        for (key, policy) in all {
            let policy = rules.resolve(policy);
            rules.policies.entry(key.namespace).or_default().push(policy);
        }
        rules
    }

    /// The policy, with each member's current name added wherever the policy has a former name.
    pub(super) fn resolve(&self, mut policy: Arc<Policy>) -> Arc<Policy> {
        for (old, new) in &self.renamed {
            if !policy.mentions(old) {
                continue;
            }
            let spec = &mut Arc::make_mut(&mut policy).spec;
            let overrides = spec.overrides.iter_mut().filter_map(|rule| rule.clusters.as_mut());
            let waves = spec.rollout.iter_mut().flat_map(|rollout| &mut rollout.waves);
            let overrides = overrides.chain(waves.filter_map(|wave| wave.clusters.as_mut()));
            let overrides = overrides.chain(spec.scheduling.iter_mut().flat_map(|own| &mut own.tiers));
            for names in spec.clusters.iter_mut().chain(overrides).filter_map(|to| to.names.as_mut()) {
                if names.contains(old) && !names.contains(new) {
                    names.push(new.clone());
                }
            }
            if let Some(all) = spec.replicas.as_mut().and_then(|replicas| replicas.preferences.as_mut())
                && let Some(preference) = all.get(old).copied()
            {
                all.entry(new.clone()).or_insert(preference);
            }
        }
        policy
    }

    /// Every Placement and ClusterPlacement, in no order.
    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.values().flatten()
    }

    /// The Placements of an object's namespace.
    pub(super) fn placements_in(&self, key: &Key) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.get(&key.namespace).filter(|_| !key.namespace.is_empty()).into_iter().flatten()
    }

    /// The policies that could select an object, in order of precedence. A Placement can select only objects in its
    /// namespace, and not its quotas and limit ranges.
    pub fn within_reach_of(&self, key: &Key) -> impl Iterator<Item = &Arc<Policy>> {
        let own = (!is_limit(key)).then(|| self.placements_in(key));
        own.into_iter().flatten().chain(self.cluster_placements().filter(|policy| !policy.spec.enforced))
    }

    fn cluster_placements(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.get("").into_iter().flatten()
    }

    /// The enforced policies that select an object, in order of precedence.
    pub fn enforcing<'a>(
        &'a self,
        key: &'a Key,
        object: &'a HubObject,
    ) -> impl DoubleEndedIterator<Item = &'a Arc<Policy>> {
        let all = self.policies.get("").map_or(&[][..], Vec::as_slice).iter();
        all.filter(move |policy| {
            policy.spec.enforced && selects(policy.spec.resources.as_deref(), key, object)
        })
    }

    /// An enforced policy that keeps an object from a member. A member whose labels are unknown is kept from it only by
    /// its name.
    pub fn forbidding<'a>(
        &'a self,
        key: &'a Key,
        object: &'a HubObject,
        member: &str,
    ) -> Option<&'a Arc<Policy>> {
        self.enforcing(key, object).find(|policy| {
            let labels =
                self.cluster_infos.get(member).and_then(|own| own.labels_for(policy.spec.clusters.as_ref()));
            !labels.map_or_else(|| policy.may_choose(member), |labels| policy.chooses(member, labels))
        })
    }

    /// The policies that select an object, in order of precedence.
    pub fn selecting<'a>(&'a self, subject: Subject<'a>) -> impl Iterator<Item = &'a Arc<Policy>> {
        let Subject { key, object, needs_naming, .. } = subject;
        self.within_reach_of(key).filter(move |policy| {
            let selectors = policy.spec.resources.as_deref();
            if !needs_naming && !subject.is_system() {
                return selects(selectors, key, object);
            }
            // A policy for a kind in every namespace is not meant for `kube-system`, nor one for a kind there for the
            // operators' accounts.
            let singles_out = |selector: &ResourceSelector| {
                let is_scoped =
                    selector.namespace.is_some() || policy.key().is_some_and(|own| own.parent().is_some());
                selector.name.is_some()
                    || (is_scoped && selector.kind.is_some() && key.resource != linked::ACCOUNT)
            };
            let mut naming = selectors.unwrap_or_default().iter().filter(|selector| {
                (!needs_naming || selector.kind.is_some()) && (!subject.is_system() || singles_out(selector))
            });
            naming.any(|selector| selects(Some(std::slice::from_ref(selector)), key, object))
        })
    }
}
