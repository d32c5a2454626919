//! The mode `auto`: treats the workloads that one policy, or the default, selects in one namespace as an application,
//! and decides where that runs.
//!
//! [`Application::all_in`] is a pure function of a namespace's objects and of the members' state. `shape` finds how the
//! application must be spread, `members` chooses where, and `assignment` says what that asks of one workload. Each
//! workload is planned on its own, and their plans agree because each is computed from the same application.

mod assignment;
mod cause;
mod members;
mod ranking;
mod shape;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::BTreeMap;

use assignment::Assigner;
pub use assignment::{Assignment, SCATTERED};
pub use cause::Cause;
use federate_api::{ApplicationRecord, Key, Shape};
use jiff::Timestamp;
pub use members::MemberState;
pub use shape::Surroundings;
pub use workload::Workload;

use crate::model::event::{Event, name_some};

/// The workloads that must be placed with regard to each other.
#[derive(Debug)]
pub struct Application {
    /// The namespace of the workloads.
    pub namespace: String,
    /// The ID of the policy that selects the workloads; `None` for the default.
    pub policy: Option<String>,
    /// The object that decides the shape; `None` for an independent application.
    pub cause: Option<Cause>,
    /// The shape and the members.
    pub record: ApplicationRecord,
    /// Sorted by key.
    pub workloads: Vec<Workload>,
    /// The member for a StatefulSet that is scaled to zero, and has none yet.
    first_choice: Option<String>,
    states: Vec<MemberState>,
}

impl Application {
    /// The applications of one namespace. Workloads that are not placed by `auto` belong to none.
    pub fn all_in(
        namespace: &str,
        workloads: Vec<Workload>,
        surroundings: &Surroundings,
        states: &[MemberState],
        now: Timestamp,
    ) -> Vec<Self> {
        let mut by_policy = BTreeMap::<_, Vec<_>>::new();
        for workload in workloads {
            if let Some(policy) = workload.application() {
                by_policy.entry(policy.map(str::to_owned)).or_default().push(workload);
            }
        }
        let application = |(policy, mut workloads): (_, Vec<Workload>)| {
            workloads.sort_by(|a, b| a.key.cmp(&b.key));
            shape::relate(&mut workloads, surroundings);
            let cause = shape::cause(&workloads);
            let shape = cause.as_ref().map_or(Shape::Independent, Cause::shape);
            let choice = members::Choice { namespace, shape, workloads: &workloads, states, now };
            let (record, first_choice) = (choice.record(), choice.first());
            let (namespace, states) = (namespace.to_owned(), states.to_vec());
            Self { namespace, policy, cause, record, workloads, first_choice, states }
        };
        by_policy.into_iter().map(application).collect()
    }

    /// The namespace, followed by the policy if one selects the workloads.
    pub fn name(&self) -> String {
        match &self.policy {
            Some(policy) => format!("{} ({policy})", self.namespace),
            None => self.namespace.clone(),
        }
    }

    /// One of the application's workloads.
    pub fn workload(&self, key: &Key) -> Option<&Workload> {
        let index = self.workloads.binary_search_by(|workload| workload.key.cmp(key)).ok()?;
        self.workloads.get(index)
    }

    /// What the application asks of a workload; `None` if that is not one of its own.
    pub fn assign(&self, key: &Key, now: Timestamp) -> Option<Assignment> {
        let Self { namespace, record, workloads, states, .. } = self;
        let (own, first_choice) = (self.workload(key)?, self.first_choice.as_ref());
        let assignment = Assigner { namespace, record, workloads, states, first_choice, now }.assign(own);
        let announcement = self.is_announced_by(own).then(|| Event::normal("Application", self.explain()));
        Some(Assignment { announcement, ..assignment })
    }

    /// The oldest workload announces each new shape.
    fn is_announced_by(&self, own: &Workload) -> bool {
        let shape_of = |workload: &Workload| workload.recorded().map(|old| old.shape);
        let counting = || self.workloads.iter().filter(|workload| workload.counts());
        let is_new = match shape_of(own) {
            Some(shape) => shape != self.record.shape,
            None => {
                self.cause.is_some() && counting().all(|other| shape_of(other) != Some(self.record.shape))
            }
        };
        let is_oldest = || {
            counting().min_by_key(|other| other.object.created).is_some_and(|oldest| oldest.key == own.key)
        };
        is_new && is_oldest()
    }

    /// Where the application runs, why, and how to choose otherwise.
    pub fn explain(&self) -> String {
        let members = match name_some(&Vec::from_iter(&self.record.members)) {
            none if none.is_empty() => "no member yet".to_owned(),
            some => some,
        };
        let runs = match self.record.shape {
            Shape::AddOn => "is an add-on, and runs whole in every member".to_owned(),
            Shape::Stateful => format!("is stateful, and runs once, in {members}"),
            Shape::Together => format!("runs together, in {members}"),
            Shape::Independent if !self.record.members.is_empty() => {
                format!("has its workloads divided over {members}")
            }
            Shape::Independent => "has its workloads divided on their own".to_owned(),
        };
        let because = self.cause.as_ref().map_or_else(
            || "it has no Service, no state and no part in a cluster's API".to_owned(),
            ToString::to_string,
        );
        let otherwise = match &self.policy {
            Some(policy) => format!("set replicas.mode in {policy}"),
            None => format!(
                "write a Placement, or annotate the Namespace with {}=divided or duplicated",
                federate_api::keys::DEFAULT_PLACEMENT
            ),
        };
        format!("The application {runs}, because {because}. To choose otherwise, {otherwise}.")
    }
}
