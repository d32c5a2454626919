//! Follows owner references in a member, to find the copy of ours that an object descends from.
//!
//! Every step is matched by UID and stays within the namespace. Owners are read when they are first needed, and
//! remembered only while clients list or watch.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use federate_api::Key;
use federate_client::{Client, Error, Query};
use federate_core::{
    kinds::{Kind, ReplicaSet},
    model::{Digest, StoredRevision, group_of, is_ours, text},
};
use federate_state::hub::HubCaches;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::{member::Member, object::Reference, reply::Result, route::is_plain};

/// Enough for an Event's pod, its Job, a CronJob, and two levels of an operator's resources.
const MAX_DEPTH: usize = 6;
/// With more unknown owners of one kind than this, their collection is listed.
const MAX_GETS: usize = 16;
/// How long an owner's own owner is believed, for lists and watches.
const MAX_AGE: Duration = Duration::from_secs(60);
/// At about 300 bytes an owner and 16 a shown object, each limit is reached at about 16 MiB.
const MAX_LINKS: usize = 50_000;
const MAX_SHOWN: usize = 1_000_000;

/// What was read of one object in a member.
#[derive(Clone)]
struct Link {
    is_copy: bool,
    owner: Option<Reference>,
    /// For a ReplicaSet.
    template: Option<Digest>,
    read_at: Instant,
}

/// The copy that an object descends from.
#[derive(Debug)]
pub struct Ancestor {
    pub key: Key,
    /// The copy's UID in the member.
    pub uid: String,
    /// The reference that was followed names the copy itself.
    pub is_direct: bool,
    /// The pod template of the ReplicaSet that the reference names, if it names one.
    pub template: Option<Digest>,
}

/// The links that one call needs, by UID.
#[derive(Default)]
pub struct Lineage(HashMap<String, (Key, Link)>);

impl Lineage {
    pub fn ancestor(&self, namespace: &str, first: &Reference) -> Option<Ancestor> {
        let (mut reference, mut template) = (first, None);
        for depth in 0..MAX_DEPTH {
            let (key, link) = self.0.get(&reference.uid).filter(|(key, _)| *key.namespace == *namespace)?;
            if link.is_copy {
                let uid = reference.uid.clone();
                return Some(Ancestor { key: key.clone(), uid, is_direct: depth == 0, template });
            }
            template = if depth == 0 { link.template } else { template };
            reference = link.owner.as_ref()?;
        }
        None
    }
}

/// An object in a member, as a keyed hash of the member's name and the object's namespace and UID.
type Id = u64;

#[derive(Default)]
struct Memory {
    links: HashMap<Id, Link>,
    /// The objects that some client has been shown, so that their end is reported even if their owner went first.
    shown: HashSet<Id>,
    epoch: u64,
}

impl Memory {
    fn clear(&mut self) {
        *self = Self { epoch: self.epoch + 1, ..Self::default() };
    }
}

pub struct Owners {
    hub: Arc<HubCaches>,
    federation: Arc<str>,
    hasher: RandomState,
    memory: Mutex<Memory>,
}

impl Owners {
    pub fn new(hub: Arc<HubCaches>, federation: Arc<str>) -> Self {
        Self { hub, federation, hasher: RandomState::new(), memory: Mutex::default() }
    }

    fn id(&self, member: &Member, namespace: &str, uid: &str) -> Id {
        self.hasher.hash_one((&*member.name, namespace, uid))
    }

    pub fn mark_shown(&self, member: &Member, namespace: &str, uid: &str) {
        self.memory.lock().shown.insert(self.id(member, namespace, uid));
    }

    pub fn was_shown(&self, member: &Member, namespace: &str, uid: &str) -> bool {
        self.memory.lock().shown.contains(&self.id(member, namespace, uid))
    }

    pub fn is_full(&self) -> bool {
        self.memory.lock().shown.len() > MAX_SHOWN
    }

    /// A number that changes when what was shown is forgotten. A watch cannot go on across that.
    pub fn epoch(&self) -> u64 {
        self.memory.lock().epoch
    }

    pub fn clear(&self) {
        self.memory.lock().clear();
    }

    /// Reads the objects that `references` name, each in its namespace, and their owners in turn. With `is_fresh`,
    /// nothing that is remembered is believed while the member still has the object.
    pub async fn trace(
        &self,
        member: &Member,
        mut references: Vec<(String, Reference)>,
        is_fresh: bool,
    ) -> Result<Lineage> {
        let (mut lineage, mut seen) = (Lineage::default(), HashSet::new());
        for _ in 0..MAX_DEPTH {
            references.retain(|(_, reference)| seen.insert(reference.uid.clone()));
            let keys: Vec<_> = references
                .drain(..)
                .filter_map(|(namespace, reference)| {
                    let cache = self.hub.kind_cache(group_of(&reference.api_version), &reference.kind)?;
                    let is_usable =
                        cache.kind.is_namespaced() && is_plain(&namespace) && is_plain(&reference.name);
                    is_usable.then(|| (cache.resource().key(&namespace, &reference.name), reference.uid))
                })
                .collect();
            for (key, uid, link) in self.links(member, keys, is_fresh).await? {
                let owner = link.owner.clone().filter(|_| !link.is_copy);
                references.extend(owner.map(|owner| (key.namespace.to_string(), owner)));
                lineage.0.insert(uid, (key, link));
            }
        }
        Ok(lineage)
    }

    async fn links(
        &self,
        member: &Member,
        wanted: Vec<(Key, String)>,
        is_fresh: bool,
    ) -> Result<Vec<(Key, String, Link)>> {
        let (mut found, mut unknown) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        let recall = |key: &Key, uid: &str| {
            self.memory.lock().links.get(&self.id(member, &key.namespace, uid)).cloned()
        };
        for (key, uid) in wanted {
            let known = match member.copy(&key) {
                Some(copy) if *copy.uid == *uid => {
                    Some(Link { is_copy: true, owner: None, template: None, read_at: Instant::now() })
                }
                // A copy that the cache lacks may have been released.
                _ => recall(&key, &uid)
                    .filter(|link| !is_fresh && !link.is_copy && link.read_at.elapsed() < MAX_AGE),
            };
            match known {
                Some(link) => found.push((key, uid, link)),
                None => unknown.entry(key.resource).or_default().push((key, uid)),
            }
        }
        for wanted in unknown.into_values() {
            let read = self.read(&member.client()?, &wanted).await;
            let mut read = read.map_err(|error| member.unavailable(error))?;
            // Pods outlive their owner while they terminate.
            found.extend(wanted.into_iter().filter_map(|(key, uid)| {
                let link = read.remove(&uid).or_else(|| recall(&key, &uid))?;
                Some((key, uid, link))
            }));
        }
        let links = &mut self.memory.lock().links;
        if links.len() > MAX_LINKS {
            links.clear();
        }
        links.extend(
            found.iter().map(|(key, uid, link)| (self.id(member, &key.namespace, uid), link.clone())),
        );
        Ok(found)
    }

    /// Reads objects of one kind, and returns the links of those that exist by their UIDs.
    async fn read(
        &self,
        client: &Client,
        wanted: &[(Key, String)],
    ) -> std::result::Result<HashMap<String, Link>, Error> {
        let mut links = HashMap::new();
        let Some((first, _)) = wanted.first() else { return Ok(links) };
        let uids = HashSet::<&str>::from_iter(wanted.iter().map(|(_, uid)| &**uid));
        let has_template = first.resource == ReplicaSet.resource();
        let mut add = |object: Value| {
            let metadata = &object["metadata"];
            if uids.contains(text(&metadata["uid"])) {
                let link = Link {
                    is_copy: is_ours(&object, &self.federation),
                    owner: Vec::deserialize(&metadata["ownerReferences"]).ok().and_then(Reference::chief),
                    template: has_template.then(|| Digest::of(&StoredRevision::pod_template(&object))),
                    read_at: Instant::now(),
                };
                links.insert(text(&metadata["uid"]).to_owned(), link);
            }
        };
        if wanted.len() <= MAX_GETS {
            try_join_all(wanted.iter().map(|(key, _)| client.get(key)))
                .await?
                .into_iter()
                .flatten()
                .for_each(add);
            return Ok(links);
        }
        let is_one_namespace = wanted.iter().all(|(key, _)| key.namespace == first.namespace);
        let query = Query::within(first.resource, if is_one_namespace { &first.namespace } else { "" });
        match client.visit(&Query { metadata_only: !has_template, ..query }, &mut add).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(links),
        }
    }
}
