//! Declares the references from one hub object to others. To add a relation, add it to [`references`].

use std::{borrow::Cow, sync::Arc};

use federate_api::{
    Key, Mode, Resource,
    resources::{CRD, definition_of},
};

use crate::{
    kinds::PropagationRule,
    model::{Backend, HubObject, PodNature, is_default_account},
};

/// Why one object, the referrer, refers to others. The referrer's plan reads the objects that it refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    /// A Namespace or a CRD that would stay on the hub goes wherever its contents or instances are placed.
    Contents,
    /// A HorizontalPodAutoscaler follows the workload that it scales. The workload reads the autoscaler's bounds too.
    ScaleTarget,
    /// A Service warns of the members that run none of its pods, but do run other workloads of its namespace. A
    /// PodDisruptionBudget is divided if the workloads that it selects are.
    Workloads,
    /// An object that is leaving a member stays until the objects that may use it have left.
    PossibleUsers,
    /// A role binding is propagated by default only if the Namespaces of its ServiceAccounts are.
    AccountNamespace,
    /// A PersistentVolumeClaim and its users are placed together. All the objects that a chain of claims connects
    /// read each other.
    Claim,
    /// The referrer does not work without the object. See [`Links::uses`](crate::model::Links::uses).
    Uses,
    /// A binding names a ServiceAccount.
    Binds,
    /// A Service or a disruption budget selects pods in its namespace.
    Selects,
    /// The referrer may decide the shape of an application in a namespace.
    Application,
    /// An API server calls a Service in a namespace, and so needs the pods that the Service selects.
    Backend,
    /// The referrer's pods count against the quotas of its namespace. No index holds this relation.
    Quota,
}

impl Relation {
    /// Whether the referrer reads so many objects that their changes should be collected before it is planned again.
    pub fn is_debounced(self) -> bool {
        matches!(self, Self::Workloads | Self::PossibleUsers | Self::Application)
    }
}

/// The objects that a reference points to. They need not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// One object, in whichever API version the hub serves.
    Object {
        /// Empty for a cluster-scoped object.
        namespace: Arc<str>,
        /// The object's name.
        name: Arc<str>,
        /// The object's API group.
        group: Cow<'static, str>,
        /// The object's kind.
        kind: Cow<'static, str>,
    },
    /// Every object in this namespace.
    AllIn(Arc<str>),
    /// Every workload in this namespace.
    WorkloadsIn(Arc<str>),
    /// Every object of a built-in kind that makes pods in this namespace.
    PodsIn(Arc<str>),
    /// The applications of this namespace. They are no objects, so this target only has referrers.
    ApplicationsIn(Arc<str>),
    /// Every instance of the CRD of this name.
    InstancesOf(Arc<str>),
    /// The referrers of certain claims in this namespace. The claims themselves may exist only in members.
    Claims(Arc<str>, ClaimName),
}

/// How an object names claims. A StatefulSet names its claims by a prefix, to which each pod adds its ordinal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClaimName {
    /// The whole name.
    Exact(String),
    /// One claim whose name is this prefix and a number.
    Numbered(String),
    /// All claims whose names are this prefix and a number.
    Template(String),
}

impl Target {
    pub(super) fn object(key: &Key) -> Self {
        let (group, kind) = (key.resource.group.into(), key.resource.kind.into());
        Self::Object { namespace: key.namespace.clone(), name: key.name.clone(), group, kind }
    }

    /// The instances of a kind, if a CRD could define the kind: a CRD's group has a dot.
    pub(super) fn instances_of(resource: &Resource) -> Option<Self> {
        resource.group.contains('.').then(|| Self::InstancesOf(definition_of(resource).name))
    }

    /// The targets that include this object. This is the inverse of [`Objects::resolve`](super::Objects::resolve).
    pub fn including(key: &Key, object: &HubObject) -> Vec<Self> {
        let mut targets = vec![Self::object(key)];
        targets.extend((!key.namespace.is_empty()).then(|| Self::AllIn(key.namespace.clone())));
        targets.extend(object.workload.is_some().then(|| Self::WorkloadsIn(key.namespace.clone())));
        targets.extend(object.pods().is_some().then(|| Self::PodsIn(key.namespace.clone())));
        targets.extend(Self::instances_of(key.resource));
        targets
    }

    /// The target whose referrers have a claim in common with a referrer of this target.
    pub(super) fn overlapping(self) -> Self {
        match self {
            Self::Claims(namespace, ClaimName::Numbered(prefix)) => {
                Self::Claims(namespace, ClaimName::Template(prefix))
            }
            Self::Claims(namespace, ClaimName::Template(prefix)) => {
                Self::Claims(namespace, ClaimName::Numbered(prefix))
            }
            other => other,
        }
    }
}

/// Every reference that an object makes. Most objects make none, and so take no room in an index.
pub fn references(key: &Key, object: &HubObject) -> Vec<(Relation, Target)> {
    let mut references = Vec::new();
    let mut refer = |relation, target| references.push((relation, target));
    let namespace = || key.namespace.clone();

    if object.record().is_some_and(|record| record.mode == Mode::None) {
        if key.is_namespace() {
            refer(Relation::Contents, Target::AllIn(key.name.clone()));
        } else if key.resource == CRD {
            refer(Relation::Contents, Target::InstancesOf(key.name.clone()));
        }
    }
    if object.record().is_some_and(|record| !record.leaving.is_empty()) {
        if key.is_namespace() {
            refer(Relation::PossibleUsers, Target::AllIn(key.name.clone()));
        } else if object.replicas.is_none() && object.distribution.is_whole() {
            // Pods that wait for their replacements still need their configuration and their Service.
            refer(Relation::PossibleUsers, Target::WorkloadsIn(namespace()));
        }
    }
    if let Some(bounds) = object.autoscaler() {
        let (name, group, kind) = (bounds.name.as_str().into(), bounds.group.clone(), bounds.kind.clone());
        let target = Target::Object { namespace: namespace(), name, group: group.into(), kind: kind.into() };
        refer(Relation::ScaleTarget, target);
    }
    if !object.selector().is_empty() || object.disruption_spec().is_some() {
        refer(Relation::Workloads, Target::WorkloadsIn(namespace()));
    }
    if let PropagationRule::Within(namespaces) = &object.propagation_rule {
        for name in namespaces {
            refer(Relation::AccountNamespace, Target::object(&Resource::NAMESPACE.key("", name)));
        }
    }
    // Most workloads run as the default account, so its users are found by a scan, and take no room in the index.
    let used = object.uses().iter().filter(|used| !is_default_account(used));
    used.for_each(|used| refer(Relation::Uses, Target::object(used)));
    for account in object.bound_accounts() {
        refer(Relation::Binds, Target::object(account));
        if key.namespace.is_empty() {
            refer(Relation::Application, Target::ApplicationsIn(account.namespace.clone()));
        }
    }
    for Backend { service, .. } in object.backends() {
        refer(Relation::Application, Target::ApplicationsIn(service.namespace.clone()));
        refer(Relation::Backend, Target::object(service));
        refer(Relation::Backend, Target::PodsIn(service.namespace.clone()));
    }
    if object.pod_selector().is_some() {
        refer(Relation::Selects, Target::PodsIn(namespace()));
    }
    let has_data =
        object.pods().is_some_and(|pods| pods.nature == PodNature::Stateful || object.mounts.is_some());
    if has_data || !object.selector().is_empty() {
        refer(Relation::Application, Target::ApplicationsIn(namespace()));
    }
    if let Some(mounts) = &object.mounts {
        let mut mount = |name| refer(Relation::Claim, Target::Claims(namespace(), name));
        for claim in &mounts.claims {
            mount(ClaimName::Exact(claim.clone()));
            // A template's prefix ends in a hyphen, so no other prefix can match this name.
            let prefix = claim.trim_end_matches(|c: char| c.is_ascii_digit());
            if prefix.len() < claim.len() {
                mount(ClaimName::Numbered(prefix.to_owned()));
            }
        }
        mounts.prefixes.iter().for_each(|prefix| mount(ClaimName::Template(prefix.clone())));
    }
    references
}
