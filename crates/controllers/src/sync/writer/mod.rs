//! Makes one attempt at one action in one member, either live or as a dry run.
//!
//! The sync controller and the commands share this code, so `federate status` and `federate plan` report what the
//! controller would find. [`LiveWriter`] and [`DryRunWriter`] are the two ways in.
//!
//! The caches are filtered by our label and do not see foreign objects. So every write carries a precondition, a UID or a
//! resource version, that keeps it from reaching one.
//!
//! A dry run differs in these ways:
//!
//! - Its clients refuse every write, and it has no cache, metrics or Event recorder.
//! - Each write is sent as a server-side dry run.
//! - Where later writes depend on earlier ones, as in a takeover or a repair, it stops before the first.

mod apply;
mod default_account;
mod dry_run;
mod endpoints;
mod live;
mod recall;
mod remove;
mod takeover;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use federate_api::Key;
use federate_client::{Client, Error, Verb, version_of};
use federate_core::{
    kinds::{Endpoints, Kind, ServiceAccount},
    model::{HubObject, Manifest, MemberObject, is_ours},
    plan::{Action, Attempt, Inspection, Outcome},
};
use federate_informer::{Store, Ticket};
use federate_state::{events::EventRecorder, explain::explain, view::View};
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::{dry_run::DryRunWriter, live::LiveWriter, takeover::TakeoverPreview};
use super::{
    admission::OverrideAdmission,
    errors,
    kinds::{autoscaler, workload},
};
use crate::metrics::Metrics;

/// One object in one member, and the means to reach it.
struct Target<'a> {
    key: &'a Key,
    kind: &'static dyn Kind,
    member_name: &'a str,
    member: Client,
    hub: Client,
    /// The hub's Namespace that holds the object, or that is the object.
    hub_namespace: Option<Arc<HubObject>>,
    now: Timestamp,
}

impl<'a> Target<'a> {
    /// `None` if the member cannot be reached for this object, or the hub no longer knows the kind.
    fn find(view: &View, member_name: &'a str, key: &'a Key) -> Option<Self> {
        let namespace = if key.is_namespace() { Some(key.clone()) } else { key.parent() };
        Some(Self {
            key,
            kind: view.hub.kind_of(key)?,
            member_name,
            member: view.fleet.member(member_name)?.client_for(key)?.clone(),
            hub: view.hub_client.clone(),
            hub_namespace: namespace.and_then(|namespace| view.hub.object(&namespace)),
            now: view.clock.now(),
        })
    }
}

enum Mode<'a> {
    Live(LiveState<'a>),
    DryRun,
}

/// What only a live attempt has.
struct LiveState<'a> {
    /// The member's cache of the kind. Each answer is put there, so that the next plan sees the write.
    cache: &'a Store<MemberObject>,
    ticket: Ticket,
    /// The previous attempt at any action for this object in this member.
    last: Option<&'a Attempt>,
    metrics: &'a Metrics,
    recorder: &'a EventRecorder,
}

/// What a member has under the object's name.
enum Found {
    Ours,
    Foreign(Value),
    Nothing,
}

/// The requests of one attempt.
struct Writer<'a> {
    target: Target<'a>,
    federation: &'a str,
    admission: &'a OverrideAdmission,
    mode: Mode<'a>,
}

impl<'a> Writer<'a> {
    fn new(
        mut target: Target<'a>,
        federation: &'a str,
        admission: &'a OverrideAdmission,
        mode: Mode<'a>,
    ) -> Self {
        // A dry run can reach a server only through these two clients, so no mistake in the writer can make it write.
        if let Mode::DryRun = mode {
            for client in [&mut target.member, &mut target.hub] {
                *client = client.fenced(|| false);
            }
        }
        Self { target, federation, admission, mode }
    }

    async fn perform(&self, action: &Action) -> Outcome {
        let Target { key, kind, member_name, ref member, now, .. } = self.target;
        let result = match action {
            Action::NoOp => Ok(Outcome::Stale),
            Action::Verify => self.find().await.map(|found| match found {
                Found::Ours => Outcome::Stale,
                Found::Foreign(_) | Found::Nothing => Outcome::Gone,
            }),
            Action::Apply { manifest, replicas, uid, adopts, is_overridden } => {
                match (self.check_admission(manifest, *replicas, *is_overridden).await, uid) {
                    (Err(error), _) => Err(error),
                    (Ok(Some(problem)), _) => Ok(Outcome::Failed(problem)),
                    (Ok(None), _) if ServiceAccount::is_default(key) => {
                        self.apply_default_account(manifest, *adopts).await
                    }
                    (Ok(None), _) if key.resource == Endpoints.resource() => {
                        self.apply_endpoints(manifest, uid.as_deref(), *adopts).await
                    }
                    (Ok(None), Some(uid)) => self.update(manifest, *replicas, uid).await,
                    (Ok(None), None) => self.create_or_take_over(manifest, *replicas, *adopts).await,
                }
            }
            Action::Scale { replicas, uid, .. } => self.scale(*replicas, uid).await,
            Action::Inspect { manifest, replicas, min_age } => {
                let counted = workload::count_unschedulable(member, key, manifest, *min_age, now).await;
                // Pods that cannot be listed are no reason to move replicas.
                Ok(Outcome::Inspected(Inspection {
                    replicas: *replicas,
                    unschedulable: counted.unwrap_or(0),
                }))
            }
            Action::Recall { uid, min_age } => self.recall(uid, *min_age).await,
            Action::FindEarlier => member.get(key).await.map(|live| match live {
                Some(live) if live["metadata"]["deletionTimestamp"].is_null() => self
                    .released_workload(&live)
                    .unwrap_or(Outcome::HasClaim { is_bound: live["status"]["phase"] == "Bound" }),
                _ => Outcome::Gone,
            }),
            Action::FindData { claim } => self.find_data(claim.as_deref()).await,
            Action::FindScaler { replicas, .. } => {
                autoscaler::find(member, key).await.map(|by| Outcome::Scaled { by, to: *replicas })
            }
            Action::Remove { removal, uid, version } => self.remove(*removal, uid, *version).await,
        };
        result.unwrap_or_else(|error| {
            tracing::debug!(member = member_name, object = %key, why = explain(kind, &error), "a request failed");
            Outcome::Failed(errors::to_problem(kind, &error))
        })
    }

    /// Takes over the object that has the name, if the name is not free.
    async fn create_or_take_over(
        &self,
        manifest: &Manifest,
        replicas: Option<u32>,
        adopts: bool,
    ) -> Result<Outcome, Error> {
        // While a conflict lasts, each retry is a read, so that a settled system writes nothing. A dry run knows of no
        // earlier attempt, and assumes that one may have found the name taken.
        let may_be_taken = self.is_dry_run()
            || self.last_outcome().is_some_and(|outcome| match outcome {
                Outcome::Failed(problem) => problem.is_conflict(),
                other => matches!(other, Outcome::Released { .. }),
            });
        match self
            .create(manifest, replicas, may_be_taken || adopts || self.target.key.is_namespace())
            .await?
        {
            Ok(outcome) => Ok(outcome),
            Err(foreign) => self.take_over(manifest, replicas, adopts, &foreign).await,
        }
    }

    fn live(&self) -> Option<&LiveState<'a>> {
        match &self.mode {
            Mode::Live(live) => Some(live),
            Mode::DryRun => None,
        }
    }

    fn is_dry_run(&self) -> bool {
        self.live().is_none()
    }

    fn last_outcome(&self) -> Option<&Outcome> {
        Some(&self.live()?.last?.outcome)
    }

    /// Sends a write of the object to the member, and returns the answer.
    async fn write(&self, verb: Verb<'_>) -> Result<Value, Error> {
        let Target { key, member_name, member, .. } = &self.target;
        let Some(live) = self.live() else {
            let mut answer = member.call(key, Verb::DryRun(&verb)).await?;
            // An object that is not stored has no resource version, and a `MemberObject` needs one.
            json_patch::merge(&mut answer, &json!({"metadata": {"resourceVersion": "1"}}));
            return Ok(answer);
        };
        let answer = member.call(key, verb).await;
        live.metrics.count_member_write(member_name, answer.is_ok());
        answer
    }

    /// Summarises the member's answer, and caches it unless this is a dry run. `None` if the object is not ours.
    fn record_answer(&self, answer: Value) -> Option<Arc<MemberObject>> {
        let Target { key, kind, .. } = self.target;
        let watched = self.live().and_then(|live| live.cache.at_version(key, version_of(&answer).ok()?));
        if watched.is_some() {
            return watched;
        }
        let copy = Arc::new(MemberObject::read(kind, answer, self.federation)?);
        if let Some(live) = self.live() {
            live.cache.remember(live.ticket, key, copy.version, copy.clone());
        }
        Some(copy)
    }

    async fn get(&self) -> Result<Option<Value>, Error> {
        self.target.member.get(self.target.key).await
    }

    async fn find(&self) -> Result<Found, Error> {
        Ok(match self.get().await? {
            Some(object) if is_ours(&object, self.federation) => {
                self.record_answer(object).map_or(Found::Foreign(Value::Null), |_| Found::Ours)
            }
            found => found.map_or(Found::Nothing, Found::Foreign),
        })
    }
}
