//! The cached form of an object on the hub.

use std::sync::Arc;

use federate_api::{
    Key, LabelSelector, Labels, Names, Record, RecordError,
    compat::federation_v1,
    keys::{MEMBERS_FINALIZER, ORPHAN_FINALIZER},
};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    AutoscalerBounds, Backend, DisruptionSpec, Distribution, DnsSpec, ExposureSpec, IngressHandshake, Links,
    Manifest, MemberObject, Mounts, PodNature, PodNeeds, Pods, Revision, RunOnce, deletion::DeletionMarks,
    linked, policy::Policy, propagation::PropagationRule,
};

/// A hub object of a federated kind.
#[derive(Clone, Debug, PartialEq)]
pub struct HubObject {
    /// The object's UID.
    pub uid: String,
    /// The resource version; 0 for an object that `federate plan` has only simulated.
    pub version: u64,
    /// `metadata.generation`; 0 for a kind that has none.
    pub generation: i64,
    /// `metadata.creationTimestamp`.
    pub created: Option<Timestamp>,
    /// `metadata.deletionTimestamp`.
    pub deleted_at: Option<Timestamp>,
    /// All finalizers, ours and others'.
    pub finalizers: Vec<String>,
    /// The other metadata that affects a deletion.
    pub deletion_marks: DeletionMarks,
    /// The object is a Helm hook. It gets no finalizers, because Helm deletes a hook and applies the next without
    /// waiting.
    pub is_hook: bool,
    /// The object is labelled hub-only, released, or in a reserved namespace. For a Namespace, this covers its contents.
    /// Other objects that are not propagated only lack a `manifest`.
    pub hub_only: bool,
    /// See [`RELEASED`](federate_api::keys::RELEASED). A released object is also `hub_only`.
    pub is_released: bool,
    /// Why an object that a user wrote is never propagated, as a clause that can follow "because".
    pub why_kept: Option<&'static str>,
    /// A user has paused the object.
    pub is_paused: bool,
    /// The controller has confirmed that its writes for the object have ended.
    pub is_pause_acknowledged: bool,
    /// See [`ADOPT`](federate_api::keys::ADOPT).
    pub adopts: bool,
    /// The placement record; `None` if the object has none.
    pub record: Option<Result<Record, RecordError>>,
    /// What members get; `None` for an object that is never propagated.
    pub manifest: Option<Arc<Manifest>>,
    /// How the object is spread over its members.
    pub distribution: Distribution,
    /// Whether the object is propagated by default.
    pub propagation_rule: PropagationRule,
    /// The labels by which policies select the object.
    pub labels: Labels,
    /// The policy in the object's Federation v1 annotations.
    pub annotated: Option<Result<Arc<Policy>, federation_v1::Malformed>>,
    /// See [`APPROVED`](federate_api::keys::APPROVED).
    pub approved: Option<Names>,
    /// The value of the annotation [`PROBLEM`](federate_api::keys::PROBLEM).
    pub problem: Option<String>,
    /// See [`STATUS_FROM`](federate_api::keys::STATUS_FROM).
    pub status_from: Option<Box<str>>,

    // Each of the remaining fields is `None` unless the object's kind has the capability.
    /// The replica count, for a kind that can be scaled.
    pub replicas: Option<u32>,
    /// For a workload.
    pub workload: Option<Box<WorkloadSpec>>,
    /// For a propagated object of a kind whose revisions the hub keeps.
    pub revision: Option<Box<Revision>>,
    /// For a PersistentVolumeClaim, and for an object whose pods mount one.
    pub mounts: Option<Box<Mounts>>,
    /// For an object whose pods ask anything of a node. See [`Self::needs`].
    pub pod_needs: Option<Box<PodNeeds>>,
    /// For an object that names or selects others.
    pub links: Option<Box<Links>>,
    /// For a Service or an Ingress.
    pub exposure: Option<Box<ExposureSpec>>,
    /// For a Namespace.
    pub namespace: Option<Box<NamespaceSettings>>,
    /// For a kind whose status we write. It is kept as JSON text, which takes less memory than a tree.
    pub status_json: Option<Box<str>>,
}

/// What is kept of a workload on the hub.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadSpec {
    /// The labels of the workload's pods.
    pub pod_labels: Labels,
    /// The pods mount a claim, or must not overlap with their replacements.
    pub is_stateful: bool,
}

/// What a Namespace on the hub says about its contents.
#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceSettings {
    /// See [`ALLOW_ADOPTION`](federate_api::keys::ALLOW_ADOPTION).
    pub allows_adoption: bool,
    /// The annotation [`ALLOWED_HOSTNAMES`](federate_api::keys::ALLOWED_HOSTNAMES), unparsed.
    pub allowed_hostnames: Option<String>,
    /// The annotation [`DEFAULT_PLACEMENT`](federate_api::keys::DEFAULT_PLACEMENT), unparsed.
    pub default_placement: Option<String>,
    /// The hub has finished deleting the contents.
    pub is_emptied: bool,
}

/// One Service that an API server must be able to call, with what the hub has of it.
#[derive(Clone, Debug, PartialEq)]
pub struct RequiredBackend {
    /// The Service's key.
    pub key: Key,
    /// The Service, if the hub has it and propagates it.
    pub service: Option<Arc<HubObject>>,
    /// The live objects whose pods the Service selects.
    pub pods: Vec<Arc<HubObject>>,
}

static NO_LABELS: Labels = Labels::new();

impl HubObject {
    /// The labels of a workload's pods. Empty for other kinds.
    pub fn pod_labels(&self) -> &Labels {
        let of_workload = self.workload.as_ref().map(|workload| &workload.pod_labels);
        of_workload.or(self.pods().map(|pods| &pods.labels)).unwrap_or(&NO_LABELS)
    }

    /// The labels of the pods that a Service selects. Empty for other kinds.
    pub fn selector(&self) -> &Labels {
        self.exposure.as_ref().map_or(&NO_LABELS, |exposure| &exposure.selector)
    }

    /// The DNS names that an Ingress, or a Service with a load balancer, asks for.
    pub fn dns_spec(&self) -> Option<&DnsSpec> {
        self.exposure.as_ref()?.dns.as_deref()
    }

    /// [`Self::why_kept`], for an object in this Namespace.
    pub fn why_kept_in(&self, namespace: Option<&Self>) -> Option<&'static str> {
        let is_in_kept =
            self.manifest.is_some() && namespace.is_some_and(|own| own.hub_only && !own.is_released);
        self.why_kept.or(is_in_kept.then_some("its Namespace is labelled federate.dev/hub-only"))
    }

    /// See [`Links::pods`].
    pub fn pods(&self) -> Option<&Pods> {
        self.links.as_ref()?.pods.as_ref()
    }

    /// What each of the object's pods asks of a node; `None` if the object describes no pods.
    pub fn needs(&self) -> Option<&PodNeeds> {
        self.pod_needs.as_deref().or_else(|| self.account().map(|_| PodNeeds::none()))
    }

    /// Whether the object is a custom resource with a replica count.
    pub fn is_custom_workload(&self) -> bool {
        self.distribution.has_divisible_replicas() && self.workload.is_none()
    }

    /// How many pods the record asks of a member, which has this copy. An autoscaler's count is taken from the copy. The
    /// pods of a DaemonSet or a CronJob are not counted.
    pub fn pods_in(&self, member: &str, copy: Option<&MemberObject>) -> u32 {
        let Some(record) = self.record().filter(|record| record.includes(member)) else { return 0 };
        match (&self.distribution, self.replicas) {
            (Distribution::Once(_), _) if !record.is_running_in(member) => 0,
            (Distribution::Once(RunOnce { job_size: Some(size), .. }), _) => {
                let run = record.runs.get(member).filter(|_| !size.is_suspended);
                let done = copy.and_then(|copy| copy.run_progress.as_ref()).map_or(0, |own| own.succeeded);
                run.map_or(0, |run| {
                    let left = run.completions.or(size.completions).unwrap_or(u32::MAX).saturating_sub(done);
                    run.parallelism.unwrap_or(size.parallelism).min(left)
                })
            }
            (_, Some(total)) => {
                let rescaled = copy.filter(|copy| copy.is_rescaled).and_then(|copy| copy.replicas);
                Some(record.target(member, total))
                    .filter(|own| *own > 0)
                    .map_or(0, |own| rescaled.unwrap_or(own))
            }
            (Distribution::Single, _) => 0,
            _ => self.pods().is_some_and(|pods| pods.nature != PodNature::PerNode).into(),
        }
    }

    /// See [`Links::uses`].
    pub fn uses(&self) -> &[Key] {
        self.links.as_ref().map_or(&[], |links| &links.uses)
    }

    /// The ServiceAccount of the object's pods; `None` if the object describes no pods.
    pub fn account(&self) -> Option<&Key> {
        self.uses().iter().find(|used| used.resource == linked::ACCOUNT)
    }

    /// See [`Links::selector`].
    pub fn pod_selector(&self) -> Option<&LabelSelector> {
        self.links.as_ref()?.selector.as_ref()
    }

    /// See [`Links::accounts`].
    pub fn bound_accounts(&self) -> &[Key] {
        self.links.as_ref().map_or(&[], |links| &links.accounts)
    }

    /// See [`Links::backends`].
    pub fn backends(&self) -> &[Backend] {
        self.links.as_ref().map_or(&[], |links| &links.backends)
    }

    /// The revision that the object describes now.
    pub fn revision(&self) -> Option<&Revision> {
        self.revision.as_deref()
    }

    /// The target and the bounds of a HorizontalPodAutoscaler.
    pub fn autoscaler(&self) -> Option<&AutoscalerBounds> {
        match &self.distribution {
            Distribution::Autoscaler(bounds) => Some(bounds),
            _ => None,
        }
    }

    /// The selector and the limit of a PodDisruptionBudget that has both.
    pub fn disruption_spec(&self) -> Option<&DisruptionSpec> {
        match &self.distribution {
            Distribution::Budget(spec) => Some(spec),
            _ => None,
        }
    }

    /// The size and state of a Job, or of a Pod that is not restarted.
    pub fn run_once(&self) -> Option<RunOnce> {
        match self.distribution {
            Distribution::Once(run) => Some(run),
            _ => None,
        }
    }

    /// Whether the object runs to completion, and so must never run twice.
    pub fn runs_once(&self) -> bool {
        self.run_once().is_some()
    }

    /// Whether the object runs once and the hub's status says that it has ended.
    pub fn has_ended(&self) -> bool {
        self.run_once().is_some_and(|run| run.has_ended)
    }

    /// Whether the object's replicas move only on request, unless its policy says otherwise. Starting a replacement
    /// while a lost member may still run the original is unsafe for these objects.
    pub(crate) fn defaults_to_manual_failover(&self) -> bool {
        self.distribution.is_single()
            || self.workload.as_ref().is_some_and(|workload| workload.is_stateful)
            || (self.is_custom_workload() && self.mounts.is_some())
    }

    /// The status on the hub; null for a kind whose status we do not write.
    pub fn status(&self) -> Value {
        self.status_json.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// Replaces the state of a global Ingress's handshake, as storing it on the hub would.
    pub fn set_handshake(&mut self, global: IngressHandshake) {
        if let Some(dns) = self.exposure.as_mut().and_then(|exposure| exposure.dns.as_mut()) {
            dns.global = Some(global);
        }
    }

    /// Whether two objects of the same namespace use the same claim, or one is a claim of the other.
    pub fn shares_claim(&self, other: &Self) -> bool {
        self.mounts.as_ref().zip(other.mounts.as_ref()).is_some_and(|(own, other)| own.overlaps(other))
    }

    /// Whether `federate plan` has only simulated the object, so that no related object can still arrive.
    pub fn is_dry_run(&self) -> bool {
        self.version == 0
    }

    /// Whether the object has ended its recorded runs, so that no other object affects its placement any more.
    pub fn has_ended_in_place(&self) -> bool {
        self.has_ended() && self.record().is_some_and(|record| record.runs_of.as_ref() == Some(&self.uid))
    }

    /// How many replicas the object asks for. An object that runs in one member counts as one.
    pub fn total(&self) -> Option<u32> {
        if self.distribution.is_single() { Some(1) } else { self.replicas }
    }

    /// Whether a Service's selector picks this workload's pods.
    pub fn is_selected_by(&self, selector: &Labels) -> bool {
        selector.iter().all(|(key, value)| self.pod_labels().get(key) == Some(value))
    }

    /// Whether the object is paused, or still carries the acknowledgement of a pause.
    pub fn is_paused_or_resuming(&self) -> bool {
        self.is_paused || self.is_pause_acknowledged
    }

    /// Whether the object has our finalizer.
    pub fn has_our_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name == MEMBERS_FINALIZER)
    }

    /// Whether the object has the `orphan` finalizer. On a deleted object, this means that no cascade was asked for.
    pub fn orphans(&self) -> bool {
        self.finalizers.iter().any(|name| name == ORPHAN_FINALIZER)
    }

    /// The placement record, if the object has one that can be parsed.
    pub fn record(&self) -> Option<&Record> {
        self.record.as_ref()?.as_ref().ok()
    }
}
