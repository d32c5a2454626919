//! What `federate ui` shows: the status, the releases and what awaits approval, read with the user's own rights.

mod counts;
mod pods;

use std::collections::{BTreeMap, BTreeSet};

use federate_client::Client;
pub use pods::{Pod, list_pods, log_tail};

use crate::{
    CommandError,
    inspect::status::{Filter, Report, StatusReader},
    rollout::{PolicyRelease, Selection},
};

/// A federation, or one of its namespaces, at one moment.
#[derive(Default)]
pub struct Overview {
    /// As `federate status` has it. For a user who may not read the members, ready counts are those of the pods.
    pub report: Report,
    /// The last release of each policy with a rollout.
    pub releases: Vec<PolicyRelease>,
    /// By the arguments of `federate approve`, every change that they would approve, in other namespaces too.
    pub held: BTreeMap<String, Vec<String>>,
}

/// Reads an [`Overview`] any number of times.
pub struct OverviewReader {
    hub: Client,
    namespace: Option<String>,
    status: Option<StatusReader>,
}

fn is_denied(error: &CommandError) -> bool {
    matches!(error, CommandError::Hub(error) if matches!(error.code(), Some(401 | 403)))
}

impl OverviewReader {
    /// A reader of one namespace, or of all.
    pub fn new(hub: Client, namespace: Option<String>) -> Self {
        Self { hub, namespace, status: None }
    }

    /// Reads the present state. After the hub has denied a request, the next call begins again with the rights that the
    /// user then has.
    pub async fn read(&mut self) -> Result<Overview, CommandError> {
        let status = match self.status.take() {
            Some(status) => status,
            None => {
                let filter = Filter { namespace: self.namespace.clone(), ..Filter::default() };
                StatusReader::open(self.hub.clone(), filter).await?
            }
        };
        let overview = self.read_with(&status).await;
        self.status = Some(status).filter(|_| !overview.as_ref().is_err_and(is_denied));
        overview
    }

    async fn read_with(&self, status: &StatusReader) -> Result<Overview, CommandError> {
        let mut overview = Overview { report: status.read().await?, ..Overview::default() };
        let selection = Selection { namespace: self.namespace.clone(), policy: None };
        match selection.policies(&self.hub).await {
            Err(error) if is_denied(&error) => {}
            policies => overview.releases = selection.releases_of(policies?),
        }
        let Some(inspector) = status.inspector() else {
            match list_pods(&self.hub, self.namespace.as_deref().unwrap_or_default()).await {
                Ok(pods) => counts::add_to(&mut overview.report, &pods),
                Err(error) => overview.report.notes.push(format!("No ready pods are counted: {error}")),
            }
            return Ok(overview);
        };
        let held = inspector.held();
        let selected = held.iter().filter(|own| self.namespace.as_deref().is_none_or(|name| own.is_in(name)));
        for cause in BTreeSet::from_iter(selected.filter_map(|own| own.scopes.first())) {
            let approved = held.iter().filter(|own| own.scopes.contains(cause));
            overview.held.insert(cause.to_string(), approved.map(|own| own.description.clone()).collect());
        }
        Ok(overview)
    }
}
