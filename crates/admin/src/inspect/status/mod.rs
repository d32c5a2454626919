//! `federate status`. For an administrator it reads the members (`live`). For anyone else it shows what the hub knows
//! (`hub_only`).

mod hub_only;
mod live;
mod placement;
pub(crate) mod pods;
mod report;
mod selection;
mod uncached;

use federate_api::{
    Cluster, Resource, check_name,
    conditions::READY,
    keys::{JOINED_TO, SYSTEM_NAMESPACE},
    resources::CLUSTER,
};
use federate_client::{Client, Query};
use federate_core::{
    kinds::{Kind, Secret},
    model::text,
};
use federate_state::{discovery, leader, pause::PauseState};
use kube::ResourceExt;
#[cfg(test)]
pub(crate) use report::EVERY_MEMBER;
pub use report::{
    Application, Controller, CopyStatus, HubOnly, Member, Object, Pod, Pods, Released, Report, State,
};

use self::{
    live::LiveReader,
    selection::{Selection, is_forbidden, unless_forbidden},
};
use super::{Inspector, find_resource};
use crate::{
    CommandError,
    membership::{invitations, not_a_member},
};

/// Which objects to show.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// One namespace, or `None` for all. With `object`, the namespace of that object.
    pub namespace: Option<String>,
    /// One object, as `KIND/NAME`.
    pub object: Option<String>,
    /// Only the copies in this member.
    pub member: Option<String>,
}

enum Source {
    Live(Box<LiveReader>),
    /// The kinds to list on the hub.
    HubOnly(Vec<&'static dyn Kind>),
}

/// Reads a federation's state, any number of times.
pub struct StatusReader {
    hub: Client,
    source: Source,
    selection: Selection,
    member: Option<String>,
}

impl StatusReader {
    /// Fills the caches of the hub and the members, or falls back to the hub alone if this user may not read them.
    pub async fn open(
        hub: Client,
        Filter { namespace, object, member }: Filter,
    ) -> Result<Self, CommandError> {
        member.as_deref().map(check_name).transpose()?;
        let (source, known): (_, Vec<(&'static Resource, bool)>) = match Inspector::open(hub.clone()).await {
            Err(CommandError::Hub(error)) if is_forbidden(&error) => {
                let (kinds, _) = discovery::all_kinds(&hub).await.map_err(CommandError::Hub)?;
                let known = kinds.iter().map(|kind| (kind.resource(), kind.is_namespaced())).collect();
                (Source::HubOnly(kinds), known)
            }
            inspector => {
                let inspector = inspector?;
                let known = inspector.federated();
                (Source::Live(Box::new(LiveReader::new(inspector))), known)
            }
        };
        let find = |text: String| {
            find_resource(&known, &text, namespace.as_deref().unwrap_or("default")).ok_or_else(|| {
                CommandError::Refused(format!(
                    "{text:?} names no object of a federated kind; write KIND/NAME, as in deployment/web"
                ))
            })
        };
        let object = object.map(find).transpose()?;
        Ok(Self { hub, source, selection: Selection { namespace, object }, member })
    }

    /// Reads the present state. It is an error if the selected object or namespace does not exist and has no released copies.
    pub async fn read(&self) -> Result<Report, CommandError> {
        let mut report = Report::default();
        let leader = unless_forbidden(leader::current(&self.hub, jiff::Timestamp::now()).await)?;
        report.controller =
            Controller { running: leader.as_ref().map(Option::is_some), leader: leader.flatten() };
        report.paused = unless_forbidden(PauseState::get(&self.hub).await)?
            .is_some_and(|pause_state| pause_state.is_paused());
        let listed = match (self.hub.list(&Query::all(CLUSTER)).await, &self.source) {
            // A user who has lost their rights is shown nothing more from the caches.
            (listed, Source::Live(_)) => Some(listed.map_err(CommandError::Hub)?),
            (listed, Source::HubOnly(_)) => unless_forbidden(listed)?,
        };
        let knows_members = listed.is_some();
        let clusters: Vec<Cluster> =
            listed.into_iter().flatten().filter_map(|object| serde_json::from_value(object).ok()).collect();
        report.members = clusters.iter().map(member_status).collect();
        if let Some(name) = &self.member
            && knows_members
            && report.members.iter().all(|member| member.name != *name)
        {
            return Err(not_a_member(name));
        }
        match &self.source {
            Source::Live(reader) => reader.fill(&self.hub, &self.selection, &clusters, &mut report).await?,
            Source::HubOnly(kinds) => hub_only::fill(&self.hub, &self.selection, kinds, &mut report).await?,
        }
        if self.selection.object.is_none() && matches!(self.source, Source::Live(_)) {
            report.former_members = self.former_members(&clusters).await?;
            self.add_invitations(&clusters, &mut report).await?;
        }
        if report.objects.is_empty() {
            report.not_found = self.not_found(&report.hub_only).await?;
        }
        if let Some(why) = report.not_found.take_if(|_| report.released.is_empty()) {
            return Err(CommandError::Refused(why));
        }
        if let Some(member) = &self.member {
            let mut copies = report.objects.iter().flat_map(|object| &object.copies);
            if !knows_members && !copies.any(|copy| copy.member == *member) {
                return Err(CommandError::Refused(format!(
                    "this user may not list Clusters, and none of these objects names the member {member}"
                )));
            }
            report.narrow_to(member);
            if let Some(key) = self.selection.object.as_ref().filter(|_| report.objects.is_empty()) {
                report.not_found.get_or_insert(format!("{key} has no copy in {member}"));
            }
        }
        report
            .objects
            .sort_by(|a, b| (&a.namespace, &a.name, &a.kind).cmp(&(&b.namespace, &b.name, &b.kind)));
        // When only some objects are selected, a member that is not ready counts only through its copies of them.
        let is_everything = self.selection.object.is_none() && self.selection.namespace.is_none();
        report.healthy = report.controller.running != Some(false)
            && !report.paused
            && report.not_found.is_none()
            && report.objects.iter().all(|object| object.healthy)
            && (!is_everything || report.members.iter().all(|member| member.ready));
        Ok(report)
    }

    /// The caches, if this user may read the members.
    pub(crate) fn inspector(&self) -> Option<&Inspector> {
        match &self.source {
            Source::Live(reader) => Some(&reader.inspector),
            Source::HubOnly(_) => None,
        }
    }

    /// The error for a report with no objects, unless an empty report is a valid answer.
    async fn not_found(&self, hub_only: &[HubOnly]) -> Result<Option<String>, CommandError> {
        Ok(match (&self.selection.object, &self.selection.namespace) {
            (Some(key), _) => Some(match hub_only.first() {
                Some(kept) => format!("there is no {key} that is propagated. {}", kept.reason),
                None => format!("there is no {key} that is propagated; check the name and --namespace"),
            }),
            (None, Some(name)) => {
                let namespace = unless_forbidden(self.hub.get(&Resource::NAMESPACE.key("", name)).await)?;
                matches!(namespace, Some(None))
                    .then(|| format!("the hub has no namespace {name:?}; check --namespace"))
            }
            (None, None) => None,
        })
    }

    /// Adds the invitations that no agent has used yet, and the members with an agent whose Cluster is gone.
    async fn add_invitations(&self, clusters: &[Cluster], report: &mut Report) -> Result<(), CommandError> {
        for (name, invitation) in unless_forbidden(invitations(&self.hub).await)?.unwrap_or_default() {
            let has_cluster = |uid: &String| {
                clusters.iter().any(|cluster| cluster.name_any() == name || cluster.spec.cluster_uid == *uid)
            };
            if invitation.is_open() && self.member.as_ref().is_none_or(|member| *member == name) {
                let until = invitation.expires;
                report
                    .notes
                    .push(format!("{name} is invited until {until:.0}, and its agent has yet to join."));
            } else if invitation.cluster_uid.as_ref().is_some_and(|uid| !has_cluster(uid)) {
                report.former_members.push(name);
            }
        }
        report.former_members.sort();
        report.former_members.dedup();
        Ok(())
    }

    /// The members whose credential `federate join` stored, and whose Cluster is gone.
    async fn former_members(&self, clusters: &[Cluster]) -> Result<Vec<String>, CommandError> {
        let stored = Query {
            labels: Some(JOINED_TO.into()),
            ..Query::within(Secret.resource(), SYSTEM_NAMESPACE).metadata()
        };
        let secrets = unless_forbidden(self.hub.list(&stored).await)?.unwrap_or_default();
        let former = |secret: &str| {
            let name = secret.strip_prefix("cluster-").filter(|name| check_name(name).is_ok())?;
            let uses_secret = |cluster: &Cluster| cluster.name_any() == name || cluster.uses_secret(secret);
            (!clusters.iter().any(uses_secret)).then(|| name.to_owned())
        };
        Ok(secrets.iter().filter_map(|secret| former(text(&secret["metadata"]["name"]))).collect())
    }
}

fn member_status(cluster: &Cluster) -> Member {
    let (ready, status) = (cluster.condition(READY), cluster.status.clone().unwrap_or_default());
    Member {
        name: cluster.name_any(),
        ready: ready.is_some_and(|ready| ready.status == "True"),
        reason: ready.map_or("NotProbed", |ready| &ready.reason).to_owned(),
        message: ready.map_or("no controller has probed it yet", |ready| &ready.message).to_owned(),
        version: status.version,
        region: cluster.labels().get(federate_api::keys::REGION).cloned().or(status.region),
        free: status.free,
        cordoned: cluster.spec.cordoned || cluster.spec.drain.is_some(),
        paused: cluster.spec.paused,
        live: false,
        namespaces: cluster.spec.namespaces.clone(),
    }
}
