//! The steps on the hub that make a cluster a member, whether it is dialled or dials in.

use federate_api::{
    Cluster, ClusterSpec, Key, Labels, check_name,
    conditions::READY,
    keys::{CLUSTER_SET, LEAVING},
    resources,
    resources::CLUSTER,
};
use federate_client::{Client, Verb};
use federate_core::model::is_reserved;
use federate_state::install::Identity;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Error, account::Account, clusters, identity_if_no_move, naming::NameAssignment};

/// What `join` and `invite` are told about a member.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terms {
    /// Added to the member's Cluster. Existing labels stay.
    pub labels: Labels,
    /// Takes the member from another hub of the same federation name.
    pub take_over: bool,
    /// The cluster set to add the member to, which is created if it is missing.
    pub cluster_set: Option<String>,
    /// Confines the account to these namespaces. If empty, a new member is not confined, and an existing member keeps
    /// its namespaces.
    pub namespaces: Vec<String>,
    /// Nothing is written to the member until it is resumed.
    pub paused: bool,
}

impl Terms {
    /// The namespaces that the member is to be confined to, sorted and distinct. Fails if the terms cannot be met.
    pub(super) fn check(&self, known: Option<&Cluster>) -> Result<Option<Vec<String>>, Error> {
        if let Some(name) = self.namespaces.iter().find(|name| check_name(name).is_err() || is_reserved(name))
        {
            return Err(Error::Refused(format!(
                "{name:?} is not a namespace that can be propagated; correct --namespaces"
            )));
        }
        let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(self.namespaces.iter().cloned()));
        let namespaces = Some(distinct)
            .filter(|names| !names.is_empty())
            .or(known.and_then(|known| known.spec.namespaces.clone()));
        let Some(set) = &self.cluster_set else { return Ok(namespaces) };
        check_name(set)?;
        if namespaces.is_some() {
            return Err(Error::Refused(
                "a member of a cluster set needs all namespaces; drop --cluster-set or --namespaces".into(),
            ));
        }
        match known.and_then(Cluster::set_membership).filter(|old| old.name != *set && !old.leaving) {
            Some(old) => Err(Error::Refused(format!(
                "it is in the cluster set {}, and can be in only one; take it out of that first",
                old.name
            ))),
            None => Ok(None),
        }
    }

    /// The Cluster with this spec, or the merge patch that updates an existing one.
    pub(super) fn content(&self, key: &Key, spec: &ClusterSpec, annotations: Value, exists: bool) -> Value {
        let mut labels = self.labels.clone();
        labels.extend(self.cluster_set.clone().map(|set| (CLUSTER_SET.to_owned(), set)));
        let mut content =
            key.object(json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}));
        if exists {
            content["metadata"]["annotations"][LEAVING] = Value::Null;
            // A null removes the way in which the member was reached before.
            for field in ["server", "secretRef", "agent"] {
                content["spec"][field] = content["spec"][field].take();
            }
        }
        content
    }
}

/// Writes what [`Terms::content`] has made.
pub fn write(content: &Value, exists: bool) -> Verb<'_> {
    if exists { Verb::Merge(content) } else { Verb::Create(content) }
}

/// The hub as a join finds it.
pub struct Present {
    pub identity: Identity,
    pub clusters: Vec<Cluster>,
}

impl Present {
    /// Fails during a move.
    pub async fn read(hub: &Client) -> Result<Self, Error> {
        Ok(Self { identity: identity_if_no_move(hub).await?, clusters: clusters(hub).await? })
    }

    pub fn named(&self, name: &str) -> Option<&Cluster> {
        self.clusters.iter().find(|cluster| cluster.name_any() == name)
    }
}

/// A cluster that asks to be a member.
pub struct Applicant<'a> {
    pub name: &'a str,
    pub member: &'a Client,
    pub terms: &'a Terms,
    /// How the member is reached. The other fields are filled in.
    pub access: ClusterSpec,
    pub annotations: Value,
}

/// A join that has passed its checks.
pub struct Registration<'a> {
    hub: &'a Client,
    key: Key,
    exists: bool,
    content: Value,
    naming: Option<NameAssignment<'a>>,
    new_set: Option<(Key, Value)>,
    /// The Cluster as it will be stored.
    pub cluster: Cluster,
    /// Another hub of the same federation name has the member, and the terms allow taking it over.
    pub takes_over: bool,
}

impl<'a> Registration<'a> {
    /// Makes every check, and writes nothing.
    pub async fn plan(
        hub: &'a Client,
        present: &'a Present,
        applicant: Applicant<'a>,
    ) -> Result<Self, Error> {
        let Applicant { name, member, terms, access, annotations } = applicant;
        let (Identity { federation, hub_uid, .. }, known) = (&present.identity, present.named(name));
        let mut spec = ClusterSpec {
            namespaces: terms.check(known)?,
            cluster_uid: member.cluster_uid().await.map_err(Error::Member)?,
            former_names: known.map(|known| known.spec.former_names.clone()).unwrap_or_default(),
            paused: terms.paused,
            ..access
        };
        if spec.cluster_uid == *hub_uid {
            return Err(Error::Refused(
                "that cluster is the hub itself; give a member's kubeconfig or context".into(),
            ));
        }
        present.clusters.iter().try_for_each(|cluster| check_conflict(cluster, name, &spec))?;

        let mut naming = None;
        if known.is_none() {
            let planned =
                NameAssignment::plan(hub, federation, &present.clusters, name, member, &spec.cluster_uid)
                    .await?;
            spec.former_names = planned.former_names();
            naming = Some(planned);
        }

        let (key, exists) = (CLUSTER.key("", name), known.is_some());
        let content = terms.content(&key, &spec, annotations, exists);
        let dry_run = hub.call(&key, Verb::DryRun(&write(&content, exists))).await.map_err(Error::Hub)?;
        let cluster =
            serde_json::from_value(dry_run).map_err(|_| Error::Hub(federate_client::Error::Malformed))?;

        let takes_over =
            Account::new(member, federation).claiming_hub().await?.is_some_and(|other| other != *hub_uid);
        if takes_over && !terms.take_over {
            return Err(Error::Refused(format!(
                "another hub named {federation} has joined that cluster; pass --take-over to cut that hub off"
            )));
        }
        let new_set = terms.cluster_set.as_ref().map(|set| {
            let key = resources::CLUSTER_SET.key("", set);
            (key.clone(), key.object(json!({"spec": {"clusterID": **federation}})))
        });
        Ok(Self { hub, key, exists, content, naming, new_set, cluster, takes_over })
    }

    /// Adds an annotation to the Cluster that is to be stored.
    pub fn annotate(&mut self, key: &str, value: impl Serialize) {
        self.content["metadata"]["annotations"][key] = json!(value);
    }

    /// Changes a former name of the member in the hub's records. It cannot be undone, and must precede [`Self::store`].
    pub async fn rename(&mut self) -> Result<(), Error> {
        match &mut self.naming {
            Some(naming) => naming.rewrite().await,
            None => Ok(()),
        }
    }

    /// Stores the Cluster. A cluster set that this creates is added to `created`, also on failure.
    pub async fn store(self, created: &mut Vec<(Key, Value)>) -> Result<Cluster, Error> {
        let Self { hub, key, exists, content, naming, new_set, cluster, .. } = self;
        if let Some((key, set)) = new_set {
            match hub.call(&key, Verb::Create(&set)).await {
                Err(error) if error.code() == Some(409) => {}
                stored => created.push((key, stored.map_err(Error::Hub)?)),
            }
        }
        hub.call(&key, write(&content, exists)).await.map_err(Error::Hub)?;
        if let Some(naming) = naming
            && let Err(error) = naming.finish().await
        {
            tracing::warn!(%error, "cannot remove what the hub has under the member's former names");
        }
        Ok(cluster)
    }
}

fn check_conflict(other: &Cluster, name: &str, spec: &ClusterSpec) -> Result<(), Error> {
    let is_ready = other.condition(READY).is_some_and(|ready| ready.status == "True");
    match (other.name_any(), other.spec.cluster_uid == spec.cluster_uid) {
        (joined_as, true) if joined_as != name => Err(Error::Refused(format!(
            "that cluster is already joined as {joined_as}; use that name, or unjoin it first"
        ))),
        // A member that is not ready may have been rebuilt, and is accepted anew.
        (joined_as, false) if joined_as == name && is_ready => Err(Error::Refused(format!(
            "{name} is another cluster, which is ready; pick another name, or unjoin it first"
        ))),
        _ => Ok(()),
    }
}
