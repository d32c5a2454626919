//! Cordons and drains a member, and reports which replicas it still has.

use std::fmt;

use federate_api::{
    Drain, Key, Mode, Record, check_name,
    conditions::{FAILOVER, FROZEN},
    keys::PAUSED,
    resources::CLUSTER,
};
use federate_client::{Client, Verb};
use federate_core::{
    kinds::{Kind, Service},
    plan::{MemberView, Snapshot},
    relations,
};
use federate_state::{leader, pause::PauseState};
use serde_json::json;

use super::Inspector;
use crate::{
    CommandError,
    membership::{federation_name, not_a_member},
};

const MAX_NAMED_MEMBERS: usize = 3;

/// Whether a member takes and keeps replicas.
#[derive(Clone, Copy, Debug)]
pub enum Maintenance {
    /// The member takes replicas as usual.
    Open,
    /// The member keeps its replicas and gets no more. This also ends a drain.
    Cordoned,
    /// The member's replicas move to other members.
    Draining(Drain),
}

/// Records the choice in the member's Cluster. The controller acts on it.
pub async fn set_maintenance(
    hub: &Client,
    member: &str,
    maintenance: Maintenance,
) -> Result<(), CommandError> {
    check_name(member)?;
    federation_name(hub).await?;
    let spec = match maintenance {
        Maintenance::Open => json!({"cordoned": null, "drain": null}),
        Maintenance::Cordoned => json!({"cordoned": true, "drain": null}),
        Maintenance::Draining(drain) => json!({"cordoned": true, "drain": drain}),
    };
    match hub.call(&CLUSTER.key("", member), Verb::Merge(&json!({"spec": spec}))).await {
        Err(error) if error.code() == Some(404) => Err(not_a_member(member)),
        other => other.map(drop).map_err(CommandError::Hub),
    }
}

/// Why a workload still has replicas in a member that is being drained.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// No other member has been given the replicas, for this reason.
    NoDestination(String),
    /// What the members that have been given the replicas are still short of, one phrase for each.
    Replacements(Vec<String>),
    /// The replacements are available, but DNS may still send clients to this member.
    Dns,
    /// The replicas have been replaced, and are stopping.
    Stopping,
    /// The workload's failover is manual, so only a forced drain moves it.
    Manual,
    /// Failover is frozen, so only a forced drain moves the replicas.
    Frozen,
    /// The workload runs whole in each member, and is never evicted.
    Duplicated,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Replacements(short) => {
                let named = short[..short.len().min(MAX_NAMED_MEMBERS)].join("; ");
                let more = if short.len() > MAX_NAMED_MEMBERS { "; and more" } else { "" };
                return write!(f, "waiting for replacements: {named}{more}");
            }
            Self::NoDestination(why) => why,
            Self::Dns => "replaced, but DNS may still send clients there",
            Self::Stopping => "stopping",
            Self::Manual => "failover is Manual",
            Self::Frozen => "failover is frozen",
            Self::Duplicated => "duplicated",
        })
    }
}

/// A workload that still has replicas in a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remaining {
    /// The hub object.
    pub workload: Key,
    /// How many replicas the member runs, or is still meant to run.
    pub replicas: u32,
    /// Why the replicas have not left.
    pub obstacle: Obstacle,
}

impl Inspector {
    /// The workloads that still have replicas in a member that is being drained.
    pub async fn remaining(&self, member: &str, drain: Drain) -> Vec<Remaining> {
        let (hub, standstill) = (&self.view.hub, self.standstill().await);
        let is_frozen = hub
            .clusters
            .all()
            .iter()
            .any(|(_, cluster)| cluster.condition(FAILOVER).is_some_and(|c| c.reason == FROZEN));
        let handle = self.view.fleet.member(member);
        let remaining = hub.objects().into_iter().filter_map(|(workload, object)| {
            handle.as_ref().is_none_or(|handle| handle.admits(&workload)).then_some(())?;
            let total = object.total().filter(|_| object.manifest.is_some())?;
            let copy = handle.as_ref().and_then(|handle| handle.get(&workload).present().cloned());
            let running = copy.map_or(0, |copy| copy.rollout.replicas.max(copy.replicas.unwrap_or(1)));
            if let Some(Err(_)) = object.record {
                let obstacle = Obstacle::NoDestination("its placement record cannot be read".into());
                return (running > 0).then_some(Remaining { workload, replicas: running, obstacle });
            }
            let record = object.record().filter(|record| record.concerns(member))?;
            let (share, surplus) = (record.share(member, total), record.surplus_in(member));
            let replicas =
                Some(running.max(share.saturating_add(surplus))).filter(|replicas| *replicas > 0)?;
            let is_with_volumes = record.volumes_in.as_ref().is_some_and(|names| names.len() == 1)
                || (record.application.is_some() && record.hosts.is_some());
            let is_manual = record.manual || record.mode == Mode::Duplicated;
            let obstacle = match record.mode {
                Mode::None => return None,
                Mode::Duplicated if share > 0 && !is_with_volumes => Obstacle::Duplicated,
                _ if share > 0 && drain == Drain::Safe && is_manual => Obstacle::Manual,
                _ if share > 0 && drain == Drain::Safe && is_frozen => Obstacle::Frozen,
                _ => match standstill {
                    Some(why) => Obstacle::NoDestination(why.into()),
                    None => {
                        let snapshot =
                            self.view.snapshot(&workload, hub.kind_of(&workload)?, |_, _| Default::default());
                        let dependencies = relations::dependencies(&**hub, &workload, &object);
                        let has_service =
                            dependencies.iter().any(|(key, _)| key.resource == Service.resource());
                        // DNS keeps only the last pod, and only one that a Service leads to.
                        let last =
                            if has_service && surplus == 1 { Obstacle::Dns } else { Obstacle::Stopping };
                        obstacle_to_move(&snapshot, record, member, total).unwrap_or(last)
                    }
                },
            };
            Some(Remaining { workload, replicas, obstacle })
        });
        remaining.collect()
    }

    /// Why no workload moves at all, if that is so.
    async fn standstill(&self) -> Option<&'static str> {
        let hub = &self.view.ungated_client;
        if PauseState::get(hub).await.is_ok_and(|state| state.is_paused()) {
            return Some("the federation is paused");
        }
        let leader = leader::current(hub, jiff::Timestamp::now()).await;
        leader.is_ok_and(|leader| leader.is_none()).then_some("no controller is running")
    }
}

/// What keeps a workload's share or surplus in the member `drained`, while a controller is at work. `None` once it is replaced.
fn obstacle_to_move(snapshot: &Snapshot, record: &Record, drained: &str, total: u32) -> Option<Obstacle> {
    if snapshot.is_paused() {
        return Some(Obstacle::NoDestination(format!("it is paused by the annotation {PAUSED}")));
    }
    if snapshot.members.iter().any(|member| *member.name == *drained && member.cluster_info.paused) {
        return Some(Obstacle::NoDestination(format!("{drained} is paused")));
    }
    if record.share(drained, total) == 0 && record.surplus_in(drained) == 0 {
        return None;
    }
    let others = || snapshot.members.iter().filter(|member| *member.name != *drained);
    let plan = federate_core::plan_as_recorded(snapshot);
    let shortfall = |member: &MemberView| {
        let (name, copy) = (&member.name, member.last_known.as_deref());
        let handed_over = record.handover.as_ref().and_then(|handover| handover.replicas.get(&**name));
        let wanted = handed_over.copied().unwrap_or_else(|| record.share(name, total));
        let available = copy.map_or(0, |copy| copy.rollout.available);
        let problem = plan.blocked.iter().find(|(blocked, _)| blocked == name).map(|(_, problem)| problem);
        let problem = problem.or(member.dependencies.problem.as_ref());
        let failure = copy.and_then(|copy| copy.rollout.failure.as_ref()?.replica_failure.as_ref());
        let why = match (problem, failure) {
            _ if !member.ready && member.cluster_info.offline_since.is_none() => {
                return (wanted > 0).then(|| format!("{name} cannot be read from here"));
            }
            _ if !member.ready => ", and is not Ready".to_owned(),
            _ if member.cluster_info.paused => ", and is paused".to_owned(),
            (Some(problem), _) => format!(", and {}", problem.detail),
            (_, Some(failure)) => format!(", and cannot make pods: {failure}"),
            _ => String::new(),
        };
        (available < wanted || (wanted > 0 && problem.is_some()))
            .then(|| format!("{name} has {available} of {wanted} available{why}"))
    };
    let placed: u64 = others().map(|member| u64::from(record.share(&member.name, total))).sum();
    let short = Vec::from_iter(others().filter_map(shortfall));
    if record.share(drained, total) > 0 || (short.is_empty() && placed < total.into()) {
        let warning = plan.events.iter().find(|event| event.is_warning);
        let why =
            warning.map(|event| format!(": {}", event.message.trim_end_matches('.'))).unwrap_or_default();
        return Some(Obstacle::NoDestination(format!("no other member has taken them{why}")));
    }
    (!short.is_empty()).then_some(Obstacle::Replacements(short))
}
