//! The kinds that have a module of their own.

use super::{
    Autoscaler, Binding, Claim, ClusterRole, ConfigMap, Definition, Deployment, Endpoints, Ingress, Job,
    Kind, Namespace, Pod, ReplicaSet, Secret, Service, ServiceAccount, cron_job, daemon_set,
    disruption_budget, extension, keda, replica_set, resource_quota::ResourceQuota, revisions, stateful_set,
    volume,
};
use crate::plan::steps::KindSteps;

/// The kinds that have a module of their own. Every supported hub serves them. Namespaces come first.
pub const SPECIAL: &[&dyn Kind] = &[
    &Namespace,
    &Secret,
    &ConfigMap,
    &Deployment,
    &Service,
    &Endpoints,
    &ServiceAccount,
    &ResourceQuota,
    &Ingress,
    &ReplicaSet,
    &replica_set::ReplicationController,
    &stateful_set::StatefulSet,
    &daemon_set::DaemonSet,
    &Job,
    &cron_job::CronJob,
    &Pod,
    &Autoscaler,
    &disruption_budget::DisruptionBudget,
    &Claim,
    &volume::Volume,
    &ClusterRole,
    &Binding::Namespaced,
    &Binding::ClusterWide,
    &Definition,
    &extension::ApiService,
    &extension::Webhooks::Validating,
    &extension::Webhooks::Mutating,
];

/// The entry of [`SPECIAL`] with this API group and kind.
pub fn special(group: &str, kind: &str) -> Option<&'static dyn Kind> {
    SPECIAL.iter().copied().find(|known| known.resource().is(group, kind))
}

/// The kinds that take part in planning.
const WITH_STEPS: &[(&dyn Kind, &dyn KindSteps)] = &[
    (&Deployment, &Deployment),
    (&stateful_set::StatefulSet, &revisions::History),
    (&daemon_set::DaemonSet, &revisions::History),
    (&Service, &Service),
    (&Namespace, &Namespace),
    (&Ingress, &Ingress),
    (&Job, &Job),
    // A Pod that is not restarted runs like a Job with one whole part in each member.
    (&Pod, &Job),
    (&cron_job::CronJob, &cron_job::CronJob),
    (&Autoscaler, &Autoscaler),
    (&disruption_budget::DisruptionBudget, &disruption_budget::DisruptionBudget),
    (&Claim, &Claim),
    (&ResourceQuota, &ResourceQuota),
    (&Definition, &Definition),
];

/// The planning steps of a kind.
pub(crate) fn steps(kind: &dyn Kind) -> &'static dyn KindSteps {
    struct Generic;
    impl KindSteps for Generic {}

    let resource = kind.resource();
    let found = WITH_STEPS.iter().find(|(known, _)| known.resource().is(resource.group, resource.kind));
    found.map(|(_, steps)| *steps).or_else(|| keda::steps(resource)).unwrap_or(&Generic)
}
