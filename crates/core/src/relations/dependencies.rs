//! The objects that pods depend on, and the reverse: the objects that make pods and depend on a given object.
//!
//! Pods depend on their ServiceAccount with its bindings, their roles and its pull secrets; on the ConfigMaps, Secrets
//! and claims that they name; and on the Services, disruption budgets and autoscalers that select them.

use std::{collections::BTreeMap, sync::Arc};

use federate_api::Key;

use super::{
    objects::{Keyed, Objects, live_referrers, targets},
    reads::{namespace_of, within_bounds},
    reference::{Relation, Target},
};
use crate::model::{HubObject, KUBE_SYSTEM, RequiredBackend, is_default_account, linked};

fn live(hub: &impl Objects, key: &Key) -> Option<Keyed> {
    let object = hub.get(key).filter(|object| object.manifest.is_some() && object.deleted_at.is_none())?;
    Some((key.clone(), object))
}

fn selects(selecting: &HubObject, pods: &HubObject) -> bool {
    pods.pods().is_some()
        && selecting.pod_selector().is_some_and(|selector| selector.matches(pods.pod_labels()))
}

/// The live objects that an object's pods depend on, sorted by key. Empty for an object that makes no pods.
pub fn dependencies(hub: &impl Objects, key: &Key, object: &HubObject) -> Vec<Keyed> {
    let Some(account) = object.account() else { return Vec::new() };
    let mut found = live_referrers(hub, Relation::Binds, &Target::object(account));
    found.extend(live(hub, account));
    let indirect: Vec<_> = found.iter().flat_map(|(_, object)| object.uses()).cloned().collect();
    found.extend(object.uses().iter().chain(&indirect).filter_map(|key| live(hub, key)));
    found.extend(live_referrers(hub, Relation::ScaleTarget, &Target::object(key)));
    let selecting = hub.referrers(&[Target::PodsIn(key.namespace.clone())]).into_iter();
    let selecting = selecting.filter(|(_, relation)| *relation == Relation::Selects);
    found.extend(selecting.filter_map(|(key, _)| live(hub, &key)).filter(|(_, own)| selects(own, object)));
    BTreeMap::from_iter(found).into_iter().collect()
}

/// The propagated objects that make pods and have this object among their [`dependencies`], sorted by key. Those that are
/// being deleted count, since their pods still run.
pub fn dependents(hub: &impl Objects, key: &Key, object: &HubObject) -> Vec<Keyed> {
    let mut found = BTreeMap::new();
    add_users(hub, key, &mut found);
    object.bound_accounts().iter().for_each(|account| add_users(hub, account, &mut found));
    let scaled = targets(key, object, Relation::ScaleTarget).flat_map(|target| hub.resolve(&target));
    found.extend(scaled.filter(|(_, target)| target.account().is_some()));
    if object.pod_selector().is_some() {
        let all = hub.resolve(&Target::PodsIn(key.namespace.clone())).into_iter();
        found.extend(all.filter(|(_, pods)| selects(object, pods)));
    }
    found.into_iter().filter(|(_, dependent)| dependent.manifest.is_some()).collect()
}

/// Adds the objects whose pods name `key`, or run as an account that names it or is bound to it.
fn add_users(hub: &impl Objects, key: &Key, found: &mut BTreeMap<Key, Arc<HubObject>>) {
    if is_default_account(key) {
        let all = hub.resolve(&Target::PodsIn(key.namespace.clone())).into_iter();
        found.extend(all.filter(|(_, pods)| pods.account() == Some(key)));
    }
    let users = hub.referrers(&[Target::object(key)]).into_iter();
    for (user, _) in users.filter(|(_, relation)| *relation == Relation::Uses) {
        let Some(object) = hub.get(&user) else { continue };
        if object.account().is_some() {
            found.insert(user, object);
        } else if user.resource == linked::ACCOUNT {
            add_users(hub, &user, found);
        } else {
            object.bound_accounts().iter().for_each(|account| add_users(hub, account, found));
        }
    }
}

/// The objects that a dependency goes with: its [`dependents`], and in `kube-system` the accounts that a role or a binding
/// gives rights to.
pub fn followed(hub: &impl Objects, key: &Key, object: &HubObject) -> Vec<Arc<HubObject>> {
    let mut found = dependents(hub, key, object);
    if *key.namespace == *KUBE_SYSTEM {
        found.extend(grantees(hub, key, object));
    }
    let bounded = |(own, object): Keyed| match own.namespace == key.namespace {
        true => Some(object),
        false => within_bounds(&own, object, namespace_of(hub, &own).as_deref()),
    };
    found.into_iter().filter_map(bounded).collect()
}

/// The ServiceAccounts that a binding names, or that the bindings of a role name.
fn grantees(hub: &impl Objects, key: &Key, object: &HubObject) -> Vec<Keyed> {
    let bindings = live_referrers(hub, Relation::Uses, &Target::object(key));
    let accounts = bindings.iter().flat_map(|(_, binding)| binding.bound_accounts());
    accounts.chain(object.bound_accounts()).filter_map(|account| live(hub, account)).collect()
}

/// The bindings that name a ServiceAccount, and their roles. This is the inverse of [`grantees`].
pub(super) fn grants(hub: &impl Objects, account: &Key) -> Vec<Key> {
    let bindings = live_referrers(hub, Relation::Binds, &Target::object(account)).into_iter();
    bindings.flat_map(|(key, binding)| [binding.uses(), &[key]].concat()).collect()
}

/// The Services without which an object would harm a member.
pub fn required_backends(hub: &impl Objects, object: &HubObject) -> Vec<RequiredBackend> {
    let required = object.backends().iter().filter(|backend| backend.is_required);
    let describe = |key: &Key| {
        let service = live(hub, key).map(|(_, service)| service);
        let selected = service.iter().flat_map(|service| dependents(hub, key, service));
        let pods = selected.map(|(_, pods)| pods).filter(|pods| pods.deleted_at.is_none()).collect();
        RequiredBackend { key: key.clone(), service, pods }
    };
    required.map(|backend| describe(&backend.service)).collect()
}

/// The objects that have this one as a required backend, which is the reverse of [`required_backends`]. Those that are
/// being deleted count. A change of them does not enqueue this object, so no plan may read this.
pub fn callers(hub: &impl Objects, key: &Key, object: &HubObject) -> Vec<Key> {
    let is_served_here = |service: &Key| {
        service == key
            || (service.namespace == key.namespace
                && hub.get(service).is_some_and(|service| selects(&service, object)))
    };
    let referrers = hub.referrers(&[Target::PodsIn(key.namespace.clone())]).into_iter();
    let calling = referrers.filter(|(_, relation)| *relation == Relation::Backend).map(|(caller, _)| caller);
    let needs = |caller: Arc<HubObject>| {
        caller.backends().iter().any(|backend| backend.is_required && is_served_here(&backend.service))
    };
    calling.filter(|caller| hub.get(caller).is_some_and(needs)).collect()
}
