//! Everything that a hub holds for its federation, as of one moment.

use std::collections::{BTreeMap, HashMap, HashSet};

use federate_api::{
    Key, Resource,
    keys::{MEMBERS_FINALIZER, MOVED_BY, ORPHAN_FINALIZER, PUBLISHED_BY, SYSTEM_NAMESPACE},
    resources::{CRD, definition_of},
};
use federate_client::{Client, Error, Query, check_whole, discovery, discovery::Served, version_of};
use federate_core::{
    Settings,
    model::{group_of, is_bootstrap, items, text, time},
};
use federate_state::{crd::best_version, install, install::guards, pause::PauseState};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{
    kinds::{NOT_MOVED, is_exempt_from_freeze},
    refused,
};
use crate::{CommandError, membership::identity};

/// How many kinds are listed at once.
const CONCURRENCY: usize = 8;

/// One object that is to be moved.
#[derive(Clone, Debug)]
pub struct Item {
    pub key: Key,
    pub object: Value,
    pub has_status_subresource: bool,
    /// How the object is being deleted, if it is.
    pub deletion: Option<Deletion>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deletion {
    Cascading,
    Orphaning,
}

pub struct Inventory {
    pub federation: String,
    /// Empty for a backup.
    pub hub_uid: String,
    pub settings: Settings,
    pub items: Vec<Item>,
}

/// A hub's kinds and objects, its own included.
#[derive(Default)]
pub struct Listing {
    pub kinds: Vec<Served>,
    /// By group, kind, namespace and name, since two hubs may prefer different versions.
    objects: HashMap<Name, Item>,
}

type Name = (&'static str, &'static str, String, String);

fn name_of(key: &Key) -> Name {
    (key.resource.group, key.resource.kind, key.namespace.to_string(), key.name.to_string())
}

impl Item {
    pub fn uid(&self) -> &str {
        text(&self.object["metadata"]["uid"])
    }

    pub fn owners(&self) -> &[Value] {
        items(&self.object["metadata"]["ownerReferences"])
    }

    pub fn finalizers(&self) -> &[Value] {
        items(&self.object["metadata"]["finalizers"])
    }

    pub fn has_our_finalizer(&self) -> bool {
        self.finalizers().contains(&MEMBERS_FINALIZER.into())
    }

    pub fn is_moved_by(&self, id: &str) -> bool {
        self.object["metadata"]["annotations"][MOVED_BY] == id
    }

    /// Every hub has this Namespace, but its labels and annotations are the user's.
    pub fn is_default_namespace(&self) -> bool {
        self.key.is_namespace() && &*self.key.name == "default"
    }

    /// Whether the API server created this object for itself, or the controller installs it.
    fn belongs_to_hub(&self) -> bool {
        let Key { namespace, name, resource } = &self.key;
        let is_published = self.object["metadata"]["labels"][PUBLISHED_BY].is_string();
        let is_installed = match resource.group {
            // A ClusterProfile names the gateway of its own hub.
            "apiextensions.k8s.io" | "multicluster.x-k8s.io" if is_published => true,
            "apiextensions.k8s.io" | "admissionregistration.k8s.io" => name.ends_with(".federate.dev"),
            // A role that an administrator has changed goes with the federation.
            "rbac.authorization.k8s.io" => {
                install::roles::for_tenants().0 == self.key
                    && !install::roles::is_customized(&self.key, &self.object)
            }
            _ if self.key.is_namespace() => &**name == SYSTEM_NAMESPACE,
            _ => [PauseState::key(), install::name_key(), install::settings_key()].contains(&self.key),
        };
        let may_be_stock = namespace.is_empty()
            || namespace.starts_with("kube-")
            || (&**namespace, &**name) == ("default", "kubernetes");
        is_installed
            || (may_be_stock && is_bootstrap(&self.object["metadata"]) && !self.is_default_namespace())
    }
}

impl Listing {
    /// Lists every kind as of one resource version, so that no object lacks its owner or its namespace.
    pub async fn read(hub: &Client) -> Result<Self, CommandError> {
        let page = hub.peek(Query::all(&Resource::NAMESPACE)).await;
        let as_of = Some(page.and_then(|page| version_of(&page)).map_err(CommandError::Hub)?);
        let kinds = served_kinds(hub).await?;
        let list = async |served: &Served| {
            let query = Query { as_of, ..Query::all(served.resource) };
            let objects = match hub.list(&query).await {
                // An aggregated API has versions of its own, and a slow listing can outlast the history.
                Err(Error::Refused(_)) => hub.list_served(&Query::all(served.resource)).await,
                other => other,
            };
            let item = |object: Value| {
                let key = served.resource.key_of(&object)?;
                let (object, has_status_subresource) = (key.object(object), served.has_status_subresource);
                Some((name_of(&key), Item { key, object, has_status_subresource, deletion: None }))
            };
            Ok(Vec::from_iter(objects.map_err(CommandError::Hub)?.into_iter().filter_map(item)))
        };
        let lists: Result<Vec<_>, CommandError> =
            stream::iter(&kinds).map(list).buffer_unordered(CONCURRENCY).try_collect().await;
        Ok(Self { objects: lists?.into_iter().flatten().collect(), kinds })
    }

    pub fn get(&self, key: &Key) -> Option<&Item> {
        self.objects.get(&name_of(key))
    }

    /// All objects except those that the API server or the controller creates on every hub.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.objects.values().filter(|item| !item.belongs_to_hub())
    }

    /// What an owner reference of `dependent` names, if its kind was listed.
    pub fn key_of_owner(&self, dependent: &Key, owner: &Value) -> Option<Key> {
        let (group, kind) = (group_of(text(&owner["apiVersion"])), text(&owner["kind"]));
        let served = self.kinds.iter().find(|served| served.resource.is(group, kind))?;
        Some(
            served
                .resource
                .key(if served.is_namespaced { &dependent.namespace } else { "" }, text(&owner["name"])),
        )
    }

    /// How an object is being deleted. The target has its own `keep-orphan` policy, so a delete counts as cascading
    /// only if the source's controller would have trusted it: the source's policy must be unedited and older than the
    /// delete.
    fn deletion_of(&self, item: &Item) -> Option<Deletion> {
        let deleted_at = time(&item.object["metadata"]["deletionTimestamp"])?;
        let is_older = |resource: &'static Resource| {
            let guard = self
                .get(&resource.key("", guards::KEEP_ORPHAN))
                .filter(|guard| !guards::is_edited(&guard.object));
            let created = guard.and_then(|guard| time(&guard.object["metadata"]["creationTimestamp"]));
            created
                .and_then(|at| at.checked_add(guards::WARM_UP).ok())
                .is_some_and(|since| since < deleted_at)
        };
        let is_unguarded =
            item.has_our_finalizer() && !(is_older(guards::POLICY) && is_older(guards::BINDING));
        let orphans = is_unguarded || item.finalizers().contains(&ORPHAN_FINALIZER.into());
        Some(if orphans { Deletion::Orphaning } else { Deletion::Cascading })
    }

    fn into_items(mut self) -> Vec<Item> {
        let mut states = Vec::new();
        for item in self.items() {
            let is_gone = |owner: &Value| {
                self.key_of_owner(&item.key, owner)
                    .is_some_and(|key| self.get(&key).is_none_or(|found| owner["uid"] != found.uid()))
            };
            let living: Vec<_> = item.owners().iter().filter(|owner| !is_gone(owner)).cloned().collect();
            let is_garbage = living.is_empty() && !item.owners().is_empty();
            states.push((
                name_of(&item.key),
                self.deletion_of(item).or(is_garbage.then_some(Deletion::Cascading)),
                living,
            ));
        }
        let resolved = states.into_iter().filter_map(|(name, deletion, living)| {
            let mut item = Item { deletion, ..self.objects.remove(&name)? };
            if living.len() != item.owners().len() {
                item.object["metadata"]["ownerReferences"] = living.into();
            }
            Some(item)
        });
        let mut items: Vec<_> = resolved.collect();
        items.sort_by(|a, b| a.key.cmp(&b.key));
        items
    }
}

/// Custom kinds are read in their storage version, since another version's schema may prune fields.
async fn served_kinds(hub: &Client) -> Result<Vec<Served>, CommandError> {
    let mut kinds = Vec::new();
    for group in discovery::groups(hub, |_| true).await.map_err(CommandError::Hub)? {
        match group.served {
            Ok(served) => kinds.extend(served),
            // An APIService that is meant for members lists a group that the hub does not serve.
            Err(error) if error.code() == Some(404) => {}
            Err(error) => {
                return Err(refused(format!(
                    "the API group {} cannot be read ({error}); fix that",
                    group.name
                )));
            }
        }
    }
    kinds.retain(|served| !NOT_MOVED.contains(&(served.resource.group, served.resource.plural)));
    let definitions = hub.list(&Query::all(CRD)).await.map_err(CommandError::Hub)?;
    for served in &mut kinds {
        let (Resource { group, kind, plural, .. }, key) = (served.resource, definition_of(served.resource));
        let version =
            definitions.iter().find(|crd| crd["metadata"]["name"] == *key.name).and_then(best_version);
        if let Some((version, resource)) =
            version.and_then(|v| Some((v, Resource::intern(group, text(&v["name"]), kind, plural)?)))
        {
            (served.resource, served.has_status_subresource) =
                (resource, version["subresources"]["status"].is_object());
        }
    }
    Ok(kinds)
}

impl Inventory {
    pub async fn read(hub: &Client) -> Result<Self, CommandError> {
        let identity = identity(hub).await?;
        let items = Listing::read(hub).await?.into_items();
        for Item { key, object, .. } in &items {
            check_whole(object)
                .map_err(|why| refused(format!("{key} cannot be carried, since {why}; delete it")))?;
        }
        Ok(Self {
            federation: identity.federation.to_string(),
            hub_uid: identity.hub_uid,
            settings: install::stored_settings(hub).await.map_err(CommandError::Hub)?,
            items,
        })
    }

    /// Whether an object that is exempt from the freeze has been edited or deleted since the inventory was read.
    pub async fn is_outdated(&self, hub: &Client) -> Result<bool, CommandError> {
        for item in self.items.iter().filter(|item| is_exempt_from_freeze(item.key.resource)) {
            let live = hub.get(&item.key).await.map_err(CommandError::Hub)?.unwrap_or_default();
            if live["metadata"]["resourceVersion"] != item.object["metadata"]["resourceVersion"] {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Drops what is being deleted, with its contents and instances, and returns how many that was. Dependents lose
    /// the reference, so that a restore deletes nothing.
    pub fn drop_deleted(&mut self) -> usize {
        let deleted: HashSet<_> =
            self.items.iter().filter(|item| item.deletion.is_some()).map(|item| item.key.clone()).collect();
        let is_going = |Item { key, .. }: &mut Item| {
            [Some(key.clone()), key.parent(), Some(definition_of(key.resource))]
                .iter()
                .flatten()
                .any(|key| deleted.contains(key))
        };
        let dropped: HashSet<_> =
            self.items.extract_if(.., is_going).map(|item| item.uid().to_owned()).collect();
        for item in &mut self.items {
            if let Some(Value::Array(owners)) = item.object["metadata"].get_mut("ownerReferences") {
                owners.retain(|owner| !dropped.contains(text(&owner["uid"])));
            }
        }
        dropped.len()
    }
}

/// Such as `2 Deployment, 1 Service`.
pub fn count_kinds<'a>(keys: impl Iterator<Item = &'a Key>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    keys.for_each(|key| *counts.entry(key.resource.kind).or_default() += 1);
    Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ")
}
