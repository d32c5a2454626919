//! What `federate ui` shows: the status, the releases and what awaits approval, read with the user's own rights.

mod pods;

use std::collections::BTreeMap;

use federate_client::Client;
pub use pods::{Pod, list_pods, log_tail};

use crate::{
    CommandError,
    inspect::status::{Filter, Pods, Report, StatusReader},
    rollout::{PolicyRelease, Selection},
};

/// A federation, or one of its namespaces, at one moment.
#[derive(Default)]
pub struct Overview {
    /// As `federate status` has it. For a user who may not read the members, ready counts are those of the pods.
    pub report: Report,
    /// The last release of each policy with a rollout.
    pub releases: Vec<PolicyRelease>,
    /// The held changes, by the arguments of `federate approve` that approve them.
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
            // Without the pods, the copies are shown with no counts.
            let pods = list_pods(&self.hub, self.namespace.as_deref().unwrap_or_default()).await;
            count_pods(&mut overview.report, &pods.unwrap_or_default());
            return Ok(overview);
        };
        for held in inspector.held() {
            let is_selected = self.namespace.as_deref().is_none_or(|namespace| held.is_in(namespace));
            if let Some(cause) = held.scopes.first().filter(|_| is_selected) {
                overview.held.entry(cause.to_string()).or_default().push(held.description);
            }
        }
        Ok(overview)
    }
}

fn count_pods(report: &mut Report, pods: &[Pod]) {
    let mut counts = BTreeMap::<_, Pods>::new();
    for pod in pods.iter().filter(|pod| !pod.is_over) {
        let count = counts
            .entry((&*pod.namespace, &*pod.owner, &*pod.member))
            .or_insert(Pods { ready: 0, wanted: 0 });
        *count = Pods { ready: count.ready + u32::from(pod.is_ready), wanted: count.wanted + 1 };
    }
    for object in &mut report.objects {
        let owner = object.reference();
        for copy in &mut object.copies {
            copy.pods = counts.get(&(&*object.namespace, &*owner, &*copy.member)).copied();
        }
    }
}
