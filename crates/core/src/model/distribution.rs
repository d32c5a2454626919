//! How an object is spread over its members, and what the planner must know about the object to do that.

use federate_api::{Ending, Key};
use jiff::Timestamp;

use super::DisruptionSpec;

/// How an object is spread over its members.
#[derive(Clone, Debug, PartialEq)]
pub enum Distribution {
    /// Every member gets the whole object, in any placement mode.
    Whole,
    /// The object's replicas can be divided among members.
    Divisible,
    /// When divided, the object runs in one member and fails over as one replica would.
    Single,
    /// The object runs to completion, and must never run twice.
    Once(RunOnce),
    /// The object is an autoscaler, and follows the workload that it scales.
    Autoscaler(Box<AutoscalerBounds>),
    /// Every member gets the object, a PodDisruptionBudget. They share its limit if the pods that it selects are divided.
    Budget(Box<DisruptionSpec>),
}

impl Distribution {
    /// Whether the modes `divided` and `duplicated` differ for the object.
    pub fn can_divide(&self) -> bool {
        matches!(self, Self::Divisible | Self::Single | Self::Once(RunOnce { job_size: Some(_), .. }))
    }

    /// Whether every member gets the object, wherever replicas run.
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Whole | Self::Budget(_))
    }

    /// Whether the object has no number that members share.
    pub fn divides_nothing(&self) -> bool {
        matches!(self, Self::Whole | Self::Once(RunOnce { job_size: None, .. }))
    }

    /// Whether the object's replicas can be divided among members.
    pub fn has_divisible_replicas(&self) -> bool {
        *self == Self::Divisible
    }

    /// Whether the object, when divided, runs in exactly one member.
    pub fn is_single(&self) -> bool {
        *self == Self::Single
    }

    /// Whether the placement record of a divided object has a split.
    pub fn has_split(&self) -> bool {
        self.has_divisible_replicas() || self.is_single()
    }
}

/// A Job, or a Pod that is not restarted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunOnce {
    /// The size of a Job; `None` for a Pod.
    pub job_size: Option<JobSize>,
    /// The hub's status shows a start. The status survives if the placement record is removed.
    pub has_started: bool,
    /// The hub's status shows success or failure.
    pub has_ended: bool,
}

/// A Job's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobSize {
    /// `spec.parallelism`.
    pub parallelism: u32,
    /// `spec.completions`.
    pub completions: Option<u32>,
    /// The pods have completion indexes, which must be unique, so the Job cannot be split.
    pub is_indexed: bool,
    /// `spec.suspend`.
    pub is_suspended: bool,
}

/// What a HorizontalPodAutoscaler or a ScaledObject scales, and within which limits.
#[derive(Clone, Debug, PartialEq)]
pub struct AutoscalerBounds {
    /// The name of the autoscaler itself.
    pub autoscaler: String,
    /// The API group of the target.
    pub group: String,
    /// The kind of the target.
    pub kind: String,
    /// The name of the target.
    pub name: String,
    /// `spec.minReplicas`.
    pub min: u32,
    /// `spec.maxReplicas`, and never less than `min`.
    pub max: u32,
    /// The autoscaler also starts a workload that has no replicas, as KEDA does.
    pub scales_from_zero: bool,
}

impl AutoscalerBounds {
    /// Whether `key` is the target. The caller must have checked the namespace.
    pub fn scales(&self, key: &Key) -> bool {
        key.resource.is(&self.group, &self.kind) && *key.name == self.name
    }
}

/// How far a member's copy of a [`RunOnce`] has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunProgress {
    /// The copy's `spec.parallelism`.
    pub parallelism: Option<u32>,
    /// The copy's `spec.completions`.
    pub completions: Option<u32>,
    /// When the member's Job controller started the copy, by the member's clock.
    pub started_at: Option<Timestamp>,
    /// Pods that are pending or running.
    pub active: u32,
    /// Active pods that are ready.
    pub ready: u32,
    /// Pods that succeeded.
    pub succeeded: u32,
    /// Pods that failed.
    pub failed: u32,
    /// How the run ended, once it has.
    pub end: Option<Ending>,
}
