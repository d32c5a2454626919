//! `federate unjoin`.

use federate_api::{
    Cluster, Record, Tombstone, check_name,
    keys::{JOINED_TO, LEAVING, MEMBERS_FINALIZER, PLACEMENT, SHARED_BY, SYSTEM_NAMESPACE},
};
use federate_informer::{Client, Key, Query, Verb};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Error,
    account::{Account, copies},
    clusters, poll, reach, settled_identity,
};
use crate::{
    catalog::discovery,
    cluster::{LEFT, READY},
    hub::{CLUSTER, TOMBSTONE},
    install::Identity,
    kinds::{Kind, Secret, namespace},
    model::{items, text},
    plan::name_some,
    sets::leave,
};

/// A member to take out.
pub struct Unjoin<'a> {
    /// Its name in the federation.
    pub name: &'a str,
    /// Deletes our copies there.
    pub purge: bool,
    /// Goes ahead although work is owed to the member, or it cannot be reached.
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

/// Takes a member out, and removes what `join` made. If it fails midway, run it again or join again.
pub async fn unjoin(hub: &Client, unjoin: &Unjoin<'_>) -> Result<Unjoined, Error> {
    let name = unjoin.name;
    check_name(name)?;
    let identity = settled_identity(hub).await?;
    let (mut named, others): (Vec<_>, Vec<_>) =
        clusters(hub).await?.into_iter().partition(|cluster| cluster.name_any() == name);
    let cluster = named.pop().ok_or_else(|| super::not_a_member(name))?;

    let secret_key = Secret.resource().key(SYSTEM_NAMESPACE, &cluster.spec.secret_ref.name);
    let secret = hub.get(&secret_key).await.map_err(Error::Hub)?.unwrap_or_default();

    // A Cluster that was written by hand may share its cluster or its Secret with another member.
    let report = match others.iter().find(|other| other.spec.cluster_uid == cluster.spec.cluster_uid) {
        Some(twin) => Unjoined {
            stays: vec![format!("everything, since it is still joined as {}", twin.name_any())],
            ..Unjoined::default()
        },
        None => withdraw(hub, unjoin, &identity, &cluster, &secret).await?,
    };
    let is_secret_shared = others.iter().any(|other| other.spec.secret_ref == cluster.spec.secret_ref);

    hub.discard(&CLUSTER.key("", name), &json!(cluster)).await.map_err(Error::Hub)?;
    for tombstone in tombstones_naming(hub, name).await? {
        forgive(hub, tombstone, name).await.map_err(Error::Hub)?;
    }
    if secret["metadata"]["labels"][JOINED_TO].is_string() && !is_secret_shared {
        hub.discard(&secret_key, &secret).await.map_err(Error::Hub)?;
    }
    Ok(report)
}

/// The part of an unjoin that concerns the member itself. Every refusal but the last precedes any write.
async fn withdraw(
    hub: &Client,
    unjoin: &Unjoin<'_>,
    identity: &Identity,
    cluster: &Cluster,
    secret: &Value,
) -> Result<Unjoined, Error> {
    let (name, federation) = (unjoin.name, &*identity.federation);
    let tombstones = tombstones_naming(hub, name).await?;
    let owed = owed_work(hub, name, &tombstones).await?;
    if !owed.is_empty() && !unjoin.force {
        return Err(Error::Refused(format!(
            "work is still owed to {name}: {}; let the member and the controller catch up, or pass --force",
            name_some(&owed)
        )));
    }
    let member = match reach(identity, cluster, secret).await {
        Err(why) if !unjoin.force => {
            return Err(Error::Refused(format!(
                "{name} cannot be cleaned up ({why}); mend that, or pass --force"
            )));
        }
        reached => reached.ok(),
    };

    let mut report = Unjoined { stays: owed, ..Unjoined::default() };
    let cleaned = match &member {
        Some(member) => {
            let_go(hub, name).await?;
            let cleaning = async {
                leave_set(hub, member, federation, cluster).await?;
                clean(member, federation, cluster.spec.namespaces.as_deref(), unjoin.purge, &mut report).await
            };
            Some(cleaning.await)
        }
        None => None,
    };
    match cleaned {
        Some(Ok(())) => {}
        Some(Err(error)) if !unjoin.force => {
            return Err(Error::Refused(format!(
                "{name} is no longer managed, but {error}; run unjoin again"
            )));
        }
        _ => {
            let account = Account::name(federation);
            report.stays.push(format!("every copy, labelled federate.dev/managed-by={federation}"));
            if let Some(set) = cluster.enrolment() {
                report.stays.push(format!(
                    "what the cluster set {} made: its ClusterSet, ClusterProperties, ResourceImports, ServiceImports, \
                     Services and EndpointSlices, labelled {SHARED_BY}={federation}, and its network policies",
                    set.name
                ));
            }
            report.stays.push(format!(
                "ClusterRoleBinding {account}; deleting it removes the account in {SYSTEM_NAMESPACE}"
            ));
        }
    }
    Ok(report)
}

async fn tombstones_naming(hub: &Client, member: &str) -> Result<Vec<Tombstone>, Error> {
    let objects = hub.list(&Query::within(TOMBSTONE, SYSTEM_NAMESPACE)).await.map_err(Error::Hub)?;
    let tombstones =
        objects.into_iter().filter_map(|object| serde_json::from_value::<Tombstone>(object).ok());
    Ok(tombstones.filter(|tombstone| tombstone.spec.members.iter().any(|owed| owed.name == member)).collect())
}

/// Tombstones, and deletions and removals that the controller has yet to carry out.
async fn owed_work(hub: &Client, member: &str, tombstones: &[Tombstone]) -> Result<Vec<String>, Error> {
    let mut owed = Vec::new();
    for Tombstone { spec, .. } in tombstones.iter().filter(|tombstone| tombstone.spec.awaits_uid.is_none()) {
        let object = &spec.object;
        let path = [object.namespace.as_str(), &object.name].join("/");
        owed.push(format!("{} {} ({:?} pending)", object.kind, path.trim_start_matches('/'), spec.action));
    }
    let (kinds, _) = discovery::all_kinds(hub).await.map_err(Error::Hub)?;
    for resource in kinds.iter().map(|kind| kind.resource()) {
        let note = |object: Value| {
            let metadata = &object["metadata"];
            if metadata["deletionTimestamp"].is_string()
                && items(&metadata["finalizers"]).contains(&MEMBERS_FINALIZER.into())
            {
                owed.extend(resource.key_of(&object).map(|key| format!("{key} (being deleted)")));
            } else if text(&metadata["annotations"][PLACEMENT])
                .parse::<Record>()
                .is_ok_and(|record| record.leaving.contains(member))
            {
                owed.extend(resource.key_of(&object).map(|key| format!("{key} (being removed)")));
            }
        };
        hub.visit(&Query::all(resource).metadata(), note).await.map_err(Error::Hub)?;
    }
    Ok(owed)
}

/// Has the controller stop writing to the member, or it would undo a purge. One that is down cannot answer,
/// and need not.
async fn let_go(hub: &Client, name: &str) -> Result<(), Error> {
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

/// What a cluster set made goes, with or without a purge. The controller sees to its records on the hub.
async fn leave_set(hub: &Client, member: &Client, federation: &str, cluster: &Cluster) -> Result<(), Error> {
    if cluster.spec.namespaces.is_some() {
        return Ok(());
    }
    for key in leave::policies(hub).await.map_err(Error::Hub)? {
        let copy = member.get(&key).await.map_err(Error::Member)?;
        if let Some(copy) = copy.filter(|copy| crate::model::is_ours(copy, federation)) {
            delete_copy(member, &key, copy, federation).await.map_err(Error::Member)?;
        }
    }
    if cluster.enrolment().is_none() {
        return Ok(());
    }
    leave::sweep(member, federation)
        .await
        .map_err(|failure| Error::Refused(format!("its cluster set's objects stay ({failure})")))
}

async fn clean(
    member: &Client,
    federation: &str,
    namespaces: Option<&[String]>,
    purge: bool,
    report: &mut Unjoined,
) -> Result<(), Error> {
    let (kinds, unread) = discovery::all_kinds(member).await.map_err(Error::Member)?;
    let unread = unread.iter().filter(|_| purge);
    report
        .stays
        .extend(unread.map(|group| format!("any copies in the API group {group}, which does not answer")));
    // Namespaces are first among the kinds, and must go last.
    for &kind in kinds.iter().rev() {
        for (key, copy) in copies(member, kind, federation, namespaces).await? {
            if !purge {
                report.kept += 1;
            } else if kind.is_permanent() {
                report.stays.push(format!("{key}, since others may have instances of it"));
            } else if let Some(tenant) = tenant_of(member, &key, federation).await? {
                report.stays.push(format!("{key}, which holds {tenant}"));
            } else {
                delete_copy(member, &key, copy, federation).await.map_err(Error::Member)?;
                report.purged += 1;
            }
        }
    }
    report.stays.extend(
        namespaces.map(|_| format!("Namespace {SYSTEM_NAMESPACE}, which a confined account cannot remove")),
    );
    Account::new(member, federation).remove(namespaces.is_some()).await
}

async fn tenant_of(member: &Client, key: &Key, federation: &str) -> Result<Option<Key>, Error> {
    if !key.is_namespace() {
        return Ok(None);
    }
    namespace::foreign_tenant(member, &key.name, federation).await.map_err(Error::Member)
}

/// A copy's status may change under us, so a conflict is read again, as long as the copy is still ours.
pub(crate) async fn delete_copy(
    member: &Client,
    key: &Key,
    mut copy: Value,
    federation: &str,
) -> Result<(), federate_informer::Error> {
    for _ in 0..10 {
        match member.delete(key, &copy).await {
            Err(error) if error.code() == Some(409) => copy = member.get(key).await?.unwrap_or_default(),
            done => return done,
        }
        if !crate::model::is_ours(&copy, federation) {
            return Ok(());
        }
    }
    member.delete(key, &copy).await
}

async fn forgive(
    hub: &Client,
    mut tombstone: Tombstone,
    member: &str,
) -> Result<(), federate_informer::Error> {
    let key = TOMBSTONE.key(SYSTEM_NAMESPACE, &tombstone.name_any());
    tombstone.spec.members.retain(|owed| owed.name != member);
    if tombstone.spec.members.is_empty() {
        return hub.discard(&key, &json!(tombstone)).await;
    }
    // If another member has just been struck off, this puts it back, and the controller strikes it again.
    match hub.call(&key, Verb::Merge(&json!({"spec": {"members": tombstone.spec.members}}))).await {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}
