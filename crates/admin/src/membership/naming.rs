//! Gives a joining cluster its name. Placement records name members, but a member is identified by its cluster's UID.
//! So what was recorded under a cluster's old name passes to its new one, and another cluster that takes the old name
//! does not inherit it.

use federate_api::{
    Cluster, Names,
    compat::federation_v1,
    resources::{CLUSTER, CLUSTER_PLACEMENT, PLACEMENT},
};
use federate_client::{Client, Query, Verb};
use federate_core::{kinds::SPECIAL, plan::name_some, policy::Policy};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Error,
    former_members::{FormerMembers, short_hash},
    pinned::PinnedWork,
    rename::rename,
    stale_credential::StaleCredential,
};

const RETIRED_INFIX: &str = "-left-";

/// The changes on the hub that give a name to a cluster that is not a member yet.
pub struct NameAssignment<'a> {
    hub: &'a Client,
    name: &'a str,
    uid: String,
    former_members: FormerMembers<'a>,
    /// The names that the cluster has had and that no other member has now.
    own: Names,
    previous: Option<PreviousOwner<'a>>,
    /// The cluster's credentials under other names.
    stale_credentials: Vec<StaleCredential>,
}

/// The other cluster that last had the name.
enum PreviousOwner<'a> {
    /// That cluster is a member under another name now.
    Renamed(&'a Cluster),
    /// That cluster has left. The hub may not remember its UID.
    Left(Option<String>),
}

impl<'a> NameAssignment<'a> {
    /// Makes every check, and writes nothing.
    pub async fn plan(
        hub: &'a Client,
        federation: &'a str,
        clusters: &'a [Cluster],
        name: &'a str,
        member: &Client,
        uid: &str,
    ) -> Result<Self, Error> {
        let former_members = FormerMembers::read(hub, federation).await?;
        let (mut stale_credentials, mut others): (Vec<_>, Vec<_>) =
            StaleCredential::list(hub, clusters, |_| true)
                .await?
                .into_iter()
                .partition(|credential| credential.uid.as_deref() == Some(uid));
        others.retain(|credential| credential.uid.is_some());
        if others.iter().any(|credential| credential.name == name) {
            return Err(Error::Refused(format!(
                "{name} was another cluster, which still has this hub's account; run `federate unjoin {name}` first, or pick another name"
            )));
        }
        let is_in_use = |name: &str| {
            clusters.iter().any(|cluster| cluster.name_any() == name)
                || others.iter().any(|other| other.name == name)
        };
        let mut own = former_members.names_of(uid);
        own.extend(stale_credentials.iter().map(|credential| credential.name.clone()));
        own.retain(|name| !is_in_use(name));
        stale_credentials.retain(|credential| credential.name != name);

        let mut previous = None;
        if !own.contains(name) {
            let is_known = |name: &str| is_in_use(name) || former_members.last_owner_of(name).is_some();
            let pinned = PinnedWork::read(hub, is_known).await?;
            if own.is_empty() {
                own.extend(pinned.identify(member, federation, name).await?);
            }
            let owner = former_members.last_owner_of(name).map(str::to_owned);
            let is_taken = !own.contains(name) && (owner.is_some() || pinned.has_any_for(name));
            previous = is_taken.then_some(PreviousOwner::Left(owner));
        }
        if let Some(renamed) =
            clusters.iter().find(|cluster| cluster.spec.former_names.iter().any(|old| old == name))
        {
            check_unmentioned(hub, name, &renamed.name_any()).await?;
            previous = Some(PreviousOwner::Renamed(renamed));
        }
        Ok(Self { hub, name, uid: uid.into(), former_members, own, previous, stale_credentials })
    }

    /// See [`federate_api::ClusterSpec::former_names`].
    pub fn former_names(&self) -> Vec<String> {
        self.own.iter().filter(|old| *old != self.name && !is_retired_name(old)).cloned().collect()
    }

    /// Rewrites the placement records and Tombstones. Must end before the Cluster is created. The hub remembers each
    /// name before any record has it, so a join that is cut short can be run again, under any name.
    pub async fn rewrite(&mut self) -> Result<(), Error> {
        self.free_name().await?;
        let old = &self.own - &only(self.name);
        if !old.is_empty() {
            self.former_members.add(&self.uid, &(&old | &only(self.name))).await?;
        }
        rename(self.hub, &old, self.name).await
    }

    async fn free_name(&mut self) -> Result<(), Error> {
        let name = self.name;
        let uid = match self.previous.take() {
            None => return Ok(()),
            Some(PreviousOwner::Renamed(cluster)) => {
                let former = Vec::from_iter(cluster.spec.former_names.iter().filter(|old| *old != name));
                let patch = json!({"spec": {"formerNames": former}});
                let key = CLUSTER.key("", &cluster.name_any());
                self.hub.call(&key, Verb::Merge(&patch)).await.map_err(Error::Hub)?;
                cluster.spec.cluster_uid.clone()
            }
            Some(PreviousOwner::Left(None)) => {
                return rename(self.hub, &only(name), &retired_name(name, "")).await;
            }
            Some(PreviousOwner::Left(Some(uid))) => {
                let retired = retired_name(name, &uid);
                self.former_members.add(&uid, &only(&retired)).await?;
                rename(self.hub, &only(name), &retired).await?;
                uid
            }
        };
        self.former_members.set(&uid, &self.former_members.names_of(&uid) - &only(name)).await
    }

    /// Once the Cluster exists, removes the old credentials. Former names stay remembered, since they must outlive a
    /// deleted Cluster.
    pub async fn finish(mut self) -> Result<(), Error> {
        for StaleCredential { key, secret, .. } in &self.stale_credentials {
            self.hub.discard(key, secret).await.map_err(Error::Hub)?;
        }
        let former = Names::from_iter(self.former_names());
        let names = if former.is_empty() { former } else { &former | &only(self.name) };
        self.former_members.set(&self.uid, names).await
    }
}

/// The name that replaces a former member's in placement records, once another cluster takes its name.
fn retired_name(name: &str, uid: &str) -> String {
    format!("{name:.48}{RETIRED_INFIX}{}", short_hash(uid, 4))
}

fn is_retired_name(name: &str) -> bool {
    name.rsplit_once(RETIRED_INFIX).is_some_and(|(_, short_hash)| {
        short_hash.len() == 8 && short_hash.bytes().all(|b| b.is_ascii_hexdigit())
    })
}

fn only(name: &str) -> Names {
    Names::from([name.to_owned()])
}

/// Refuses to give away a name by which policies still select a renamed member, since those policies would stop
/// selecting that member.
async fn check_unmentioned(hub: &Client, name: &str, renamed: &str) -> Result<(), Error> {
    let mut mentions = Vec::new();
    let annotated = SPECIAL
        .iter()
        .filter_map(|kind| Some((kind.resource(), Some(kind.properties().preferences_annotation?))));
    for (resource, annotation) in
        Vec::from_iter([(PLACEMENT, None), (CLUSTER_PLACEMENT, None)].into_iter().chain(annotated))
    {
        let visit = |object: Value| {
            let Some(key) = resource.key_of(&object) else { return };
            let policy = match annotation {
                Some(annotation) => {
                    federation_v1::policy(None, object["metadata"]["annotations"][annotation].as_str())
                        .and_then(|spec| spec.ok().map(Policy::annotated))
                }
                None => Policy::read(&key, object),
            };
            mentions.extend(policy.filter(|policy| policy.mentions(name)).map(|_| key.to_string()));
        };
        let query = Query { metadata_only: annotation.is_some(), ..Query::all(resource) };
        hub.visit(&query, visit).await.map_err(Error::Hub)?;
    }
    if mentions.is_empty() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{name} is a former name of {renamed}, and still stands for it in {}; change it to {renamed} there, or pick another name",
        name_some(&mentions)
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retired_name_is_a_valid_member_name() {
        for name in ["a", "turn-left-here", &"a-".repeat(31)] {
            assert!(federate_api::check_name(&retired_name(name, "1")).is_ok());
            assert!(
                is_retired_name(&retired_name(name, "1"))
                    && !is_retired_name(name)
                    && retired_name(name, "1") != retired_name(name, "2")
            );
        }
    }
}
