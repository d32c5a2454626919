//! `federate unjoin`.

use federate_api::{
    Cluster, ClusterSpec, Record, Tombstone,
    agent::Agent,
    check_name,
    conditions::{LEFT, READY},
    keys::{JOINED_TO, LEAVING, MEMBERS_FINALIZER, PLACEMENT, SHARED_BY, SYSTEM_NAMESPACE},
    resources::{CLUSTER, TOMBSTONE},
};
use federate_client::{Client, Query, Verb};
use federate_controllers::cluster_set::leave;
use federate_core::{
    model::{items, text},
    plan::name_some,
};
use federate_state::{claim::account_name, discovery, install::Identity};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Error,
    account::Account,
    agent::{AgentObjects, StoredInvitation, discard_invitation},
    clusters, connect,
    credentials::{credential_key, stored_credential},
    former_members::FormerMembers,
    identity_if_no_move,
    purge::{Copies, Purge},
    stale_credential::StaleCredential,
};
use crate::{copies::delete_copy, wait::poll};

/// A member to take out.
pub struct Unjoin<'a> {
    /// The member's name in the federation.
    pub name: &'a str,
    /// Deletes the federation's copies in the member.
    pub purge: bool,
    /// What the user has agreed to, if they were asked. A purge then deletes nothing else.
    pub confirmed: Option<&'a Purge>,
    /// Goes ahead although the member has pending work, or cannot be reached.
    pub force: bool,
}

/// What became of a former member.
#[derive(Debug, Default)]
pub struct Unjoined {
    /// Copies that were deleted.
    pub purged: usize,
    /// Copies that keep running, and that are managed again after a `join`.
    pub kept: usize,
    /// What would have been removed and was not, a line each.
    pub stays: Vec<String>,
}

/// What a purge would delete. Makes the checks that [`unjoin`] does, and writes nothing.
pub async fn preview_purge(hub: &Client, unjoin: &Unjoin<'_>) -> Result<Purge, Error> {
    let leaving = LeavingMember::find(hub, unjoin).await?;
    if leaving.duplicate().is_some() {
        return Ok(Purge::default());
    }
    let (Some(member), _) = leaving.check().await? else { return Ok(Purge::default()) };
    let preview = async { leaving.purgeable(&member).await?.preview().await };
    match preview.await {
        Err(Error::Member(_)) if unjoin.force => Ok(Purge::default()),
        other => other,
    }
}

/// Takes a member out and removes what `join` created, even if the member's Cluster has been deleted. After a failure
/// midway, either `unjoin` or `join` can be run.
pub async fn unjoin(hub: &Client, unjoin: &Unjoin<'_>) -> Result<Unjoined, Error> {
    let (leaving, name) = (LeavingMember::find(hub, unjoin).await?, unjoin.name);
    let LeavingMember { identity, cluster, secret, others, .. } = &leaving;
    let report = match leaving.duplicate() {
        Some(duplicate) => Unjoined {
            stays: vec![format!("everything, since it is still joined as {}", duplicate.name_any())],
            ..Unjoined::default()
        },
        None => leaving.withdraw().await?,
    };
    if leaving.duplicate().is_none() && !cluster.spec.cluster_uid.is_empty() {
        let names = cluster.spec.former_names.iter().cloned().chain([name.to_owned()]).collect();
        FormerMembers::read(hub, &identity.federation).await?.add(&cluster.spec.cluster_uid, &names).await?;
    }
    discard_invitation(hub, name).await?;
    if !leaving.is_cluster_deleted {
        hub.discard(&CLUSTER.key("", name), &json!(cluster)).await.map_err(Error::Hub)?;
    }
    for tombstone in tombstones_naming(hub, name).await? {
        remove_from_tombstone(hub, tombstone, name).await.map_err(Error::Hub)?;
    }
    // A Cluster that was written by hand may share its Secret with another member.
    if let Some(own) = &cluster.spec.secret_ref
        && secret["metadata"]["labels"][JOINED_TO].is_string()
        && !others.iter().any(|other| other.uses_secret(&own.name))
    {
        hub.discard(&credential_key(own), secret).await.map_err(Error::Hub)?;
    }
    Ok(report)
}

/// The member that an unjoin is for.
struct LeavingMember<'a> {
    hub: &'a Client,
    unjoin: &'a Unjoin<'a>,
    identity: Identity,
    cluster: Cluster,
    /// The member's Cluster has been deleted, and `cluster` is reconstructed from its credential or its invitation.
    is_cluster_deleted: bool,
    secret: Value,
    others: Vec<Cluster>,
}

impl<'a> LeavingMember<'a> {
    async fn find(hub: &'a Client, unjoin: &'a Unjoin<'a>) -> Result<Self, Error> {
        let name = unjoin.name;
        check_name(name)?;
        let identity = identity_if_no_move(hub).await?;
        let mut others = clusters(hub).await?;
        let stored = others.extract_if(.., |cluster| cluster.name_any() == name).next();
        let is_cluster_deleted = stored.is_none();
        let cluster = match stored {
            Some(cluster) => cluster,
            None => match StaleCredential::list(hub, &others, |other| other == name).await?.pop() {
                Some(credential) => credential.cluster(hub, &identity.federation).await?,
                None => invited_cluster(hub, name).await?,
            },
        };
        let secret = stored_credential(hub, &cluster.spec).await?;
        Ok(Self { hub, unjoin, identity, cluster, is_cluster_deleted, secret, others })
    }

    /// Another Cluster for the same cluster, whose account and copies must stay.
    fn duplicate(&self) -> Option<&Cluster> {
        self.others.iter().find(|other| other.spec.cluster_uid == self.cluster.spec.cluster_uid)
    }

    /// Returns the member's client if it answers, and its pending work.
    async fn check(&self) -> Result<(Option<Client>, Vec<String>), Error> {
        let Unjoin { name, force, .. } = *self.unjoin;
        let pending = pending_work(self.hub, name, &tombstones_naming(self.hub, name).await?).await?;
        if !pending.is_empty() && !force {
            let remedy = match self.is_cluster_deleted {
                true => "join it again so that it catches up",
                false => "let the member and the controller catch up",
            };
            return Err(Error::Refused(format!(
                "work is still owed to {name}: {}; {remedy}, or pass --force",
                name_some(&pending)
            )));
        }
        if self.is_cluster_deleted && self.cluster.spec.agent.is_some() && !force {
            return Err(Error::Refused(format!(
                "{name} has no Cluster, so its agent is not admitted; invite it again and then unjoin it, or pass --force, \
                 which lists what to delete there"
            )));
        }
        match connect(Some(self.hub), &self.identity, &self.cluster, &self.secret).await {
            Err(why) if !force => {
                Err(Error::Refused(format!("{name} cannot be cleaned up ({why}); fix that, or pass --force")))
            }
            connection => Ok((connection.ok(), pending)),
        }
    }

    /// Reads the member's copies. Fails if a pause covers any of them.
    async fn purgeable(&'a self, member: &'a Client) -> Result<Copies<'a>, Error> {
        let copies = Copies::read(member, &self.identity.federation, &self.cluster).await?;
        copies.check_pauses(self.hub).await.map(|()| copies)
    }

    /// The part of an unjoin that concerns the member itself. Every refusal but the last precedes any write.
    async fn withdraw(&self) -> Result<Unjoined, Error> {
        let (Unjoin { name, purge, force, .. }, federation) = (self.unjoin, &*self.identity.federation);
        let (member, pending) = self.check().await?;
        let mut report = Unjoined { stays: pending, ..Unjoined::default() };
        if let Some(member) = &member {
            if *purge
                && let Err(error) = self.purgeable(member).await
                && !(*force && matches!(error, Error::Member(_)))
            {
                return Err(error);
            }
            if !self.is_cluster_deleted {
                stop_controller_writes(self.hub, name).await?;
            }
            match self.clean(member, &mut report).await {
                Ok(()) => return Ok(report),
                Err(error) if !force => {
                    return Err(Error::Refused(format!(
                        "{name} is no longer managed, but {error}; run unjoin again"
                    )));
                }
                Err(_) => {}
            }
        }
        let account = account_name(federation);
        report.stays.push(format!("every copy, labelled federate.dev/managed-by={federation}"));
        if let Some(set) = self.cluster.set_membership() {
            report.stays.push(format!(
                "what the cluster set {} made: its ClusterSet, ClusterProperties, ResourceImports, ServiceImports, \
                 Services and EndpointSlices, labelled {SHARED_BY}={federation}, and its network policies",
                set.name
            ));
        }
        report.stays.push(format!(
            "ClusterRoleBinding {account}; deleting it removes the account in {SYSTEM_NAMESPACE}"
        ));
        report.stays.extend(
            self.cluster.spec.agent.as_ref().map(|_| AgentObjects::of(federation).deployment.to_string()),
        );
        Ok(report)
    }

    async fn clean(&self, member: &Client, report: &mut Unjoined) -> Result<(), Error> {
        let (federation, is_confined) = (&*self.identity.federation, self.cluster.spec.namespaces.is_some());
        if !is_confined {
            self.leave_set(member).await?;
        }
        let copies = Copies::read(member, federation, &self.cluster).await?;
        if self.unjoin.purge {
            let Purge { deleted, stays, .. } = copies.purge(self.hub, self.unjoin.confirmed).await?;
            report.purged = deleted.len();
            report.stays.extend(stays);
        } else {
            report.kept = copies.count();
        }
        report.stays.extend(
            is_confined
                .then(|| format!("Namespace {SYSTEM_NAMESPACE}, which a confined account cannot remove")),
        );
        let account = Account::new(member, federation);
        // The binding does not own this one. Its pods serve on for long enough to carry the next requests.
        if is_confined && self.cluster.spec.agent.is_some() {
            account.delete_own(&AgentObjects::of(federation).deployment).await?;
        }
        account.remove(is_confined).await
    }

    /// Deletes what a cluster set created in the member, with or without a purge. The controller deletes the set's
    /// records on the hub.
    async fn leave_set(&self, member: &Client) -> Result<(), Error> {
        let federation = &*self.identity.federation;
        for key in leave::network_policies(self.hub).await.map_err(Error::Hub)? {
            let copy = member.get(&key).await.map_err(Error::Member)?;
            if let Some(copy) = copy.filter(|copy| federate_core::model::is_ours(copy, federation)) {
                delete_copy(member, &key, copy, federation).await.map_err(Error::Member)?;
            }
        }
        // Without its Cluster, the member may have been in a set, so it is swept.
        if self.cluster.set_membership().is_none() && !self.is_cluster_deleted {
            return Ok(());
        }
        leave::clean_up(member, federation)
            .await
            .map_err(|failure| Error::Refused(format!("its cluster set's objects stay ({failure})")))
    }
}

/// Reconstructs the deleted Cluster of a member that had an agent.
async fn invited_cluster(hub: &Client, name: &str) -> Result<Cluster, Error> {
    let invitation = StoredInvitation::read(hub, name).await?.invitation;
    match invitation.cluster_uid {
        Some(cluster_uid) => Ok(Cluster::new(
            name,
            ClusterSpec { agent: Some(Agent::default()), cluster_uid, ..Default::default() },
        )),
        None if invitation.is_open() => Err(Error::Refused(format!(
            "{name} has not joined yet; `federate revoke {name}` withdraws its invitation"
        ))),
        None => Err(super::not_a_member(name)),
    }
}

async fn tombstones_naming(hub: &Client, member: &str) -> Result<Vec<Tombstone>, Error> {
    let objects = hub.list(&Query::within(TOMBSTONE, SYSTEM_NAMESPACE)).await.map_err(Error::Hub)?;
    let tombstones =
        objects.into_iter().filter_map(|object| serde_json::from_value::<Tombstone>(object).ok());
    Ok(tombstones
        .filter(|tombstone| tombstone.spec.members.iter().any(|pending| pending.name == member))
        .collect())
}

/// Describes a member's pending work: Tombstones, and deletions and removals that the controller has yet to carry out.
async fn pending_work(hub: &Client, member: &str, tombstones: &[Tombstone]) -> Result<Vec<String>, Error> {
    let mut pending = Vec::new();
    for Tombstone { spec, .. } in tombstones.iter().filter(|tombstone| tombstone.spec.awaits_uid.is_none()) {
        let object = &spec.object;
        let path = [object.namespace.as_str(), &object.name].join("/");
        pending.push(format!("{} {} ({:?} pending)", object.kind, path.trim_start_matches('/'), spec.action));
    }
    let (kinds, _) = discovery::all_kinds(hub).await.map_err(Error::Hub)?;
    for resource in kinds.iter().map(|kind| kind.resource()) {
        let note = |object: Value| {
            let metadata = &object["metadata"];
            if metadata["deletionTimestamp"].is_string()
                && items(&metadata["finalizers"]).contains(&MEMBERS_FINALIZER.into())
            {
                pending.extend(resource.key_of(&object).map(|key| format!("{key} (being deleted)")));
            } else if text(&metadata["annotations"][PLACEMENT])
                .parse::<Record>()
                .is_ok_and(|record| record.leaving.contains(member))
            {
                pending.extend(resource.key_of(&object).map(|key| format!("{key} (being removed)")));
            }
        };
        hub.visit(&Query::all(resource).metadata(), note).await.map_err(Error::Hub)?;
    }
    Ok(pending)
}

/// Tells the controller to stop writing to the member, since it would undo a purge. The wait is short, since a
/// controller that is down cannot acknowledge and writes nothing.
async fn stop_controller_writes(hub: &Client, name: &str) -> Result<(), Error> {
    let key = CLUSTER.key("", name);
    hub.call(&key, Verb::Merge(&json!({"metadata": {"annotations": {LEAVING: "true"}}})))
        .await
        .map_err(Error::Hub)?;
    let acknowledged = poll(5, || async {
        let cluster =
            serde_json::from_value::<Cluster>(hub.call(&key, Verb::Get).await.map_err(Error::Hub)?).ok();
        Ok(cluster.filter(|cluster| cluster.condition(READY).is_some_and(|ready| ready.reason == LEFT)))
    });
    acknowledged.await.map(drop)
}

async fn remove_from_tombstone(
    hub: &Client,
    mut tombstone: Tombstone,
    member: &str,
) -> Result<(), federate_client::Error> {
    let key = TOMBSTONE.key(SYSTEM_NAMESPACE, &tombstone.name_any());
    tombstone.spec.members.retain(|pending| pending.name != member);
    if tombstone.spec.members.is_empty() {
        return hub.discard(&key, &json!(tombstone)).await;
    }
    // If the controller has just removed another member from the list, this write restores that entry, and the
    // controller removes it again.
    match hub.call(&key, Verb::Merge(&json!({"spec": {"members": tombstone.spec.members}}))).await {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}
