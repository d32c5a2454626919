//! Divides a workload's replicas among members, moving none that need not move.

use std::{collections::BTreeMap, time::Duration};

use federate_api::Mode;
use federate_informer::Observed;
use federate_planner::{Cluster, Preference, Request};

use super::{MemberView, Snapshot};
use crate::model::HubObject;

/// How long a new workload waits for a member's cache, before it is divided without that member.
const LOADING_GRACE: Duration = Duration::from_secs(3);

/// Each member's replicas, or how long to wait because too little is known.
pub fn divide(
    snapshot: &Snapshot,
    object: &HubObject,
    total: u32,
) -> Result<BTreeMap<String, u32>, Duration> {
    let members = &snapshot.members;
    let recorded = object.record().filter(|record| record.mode == Mode::Divided).map(|record| &record.split);
    let current = match recorded {
        Some(split) if members.is_empty() => return Ok(split.clone()),
        Some(split) => members.iter().map(|member| split.get(&*member.name).copied().unwrap_or(0)).collect(),
        None => read_from_copies(snapshot, total)?,
    };
    let may_grow =
        |member: &MemberView| member.ready && (recorded.is_some() || member.copy != Observed::Unsynced);
    let seats = members.iter().zip(current).map(|(member, current)| Cluster {
        name: &member.name,
        preference: Preference { max: (!may_grow(member)).then_some(current), ..Preference::EVEN },
        current,
        capacity: None,
    });
    let shares = members.iter().zip(share_out(snapshot, total, &seats.collect::<Vec<_>>()));
    Ok(shares
        .filter(|(_, share)| *share > 0)
        .map(|(member, share)| (member.name.to_string(), share))
        .collect())
}

fn share_out(snapshot: &Snapshot, replicas: u32, clusters: &[Cluster<'_>]) -> Vec<u32> {
    let key = format!("{}/{}", snapshot.key.namespace, snapshot.key.name);
    let shares = federate_planner::plan(&Request { key: &key, replicas, rebalance: false, clusters });
    shares.into_iter().map(|share| share.replicas).collect()
}

/// Without a record, a workload is new or its record was stripped. Only the copies can tell which.
fn read_from_copies(snapshot: &Snapshot, total: u32) -> Result<Vec<u32>, Duration> {
    let members = &snapshot.members;
    let known: Vec<Option<u32>> = members
        .iter()
        .map(|member| match (&member.copy, &member.last_known) {
            (Observed::Absent, _) => Some(0),
            (_, copy) => copy.as_ref().map(|copy| copy.replicas.unwrap_or(0)),
        })
        .collect();
    let is_new = members.iter().all(|member| member.last_known.is_none());
    let is_any_synced = members.iter().any(|member| member.copy != Observed::Unsynced);
    let patience = if is_new && is_any_synced { LOADING_GRACE } else { Duration::MAX };
    if members.iter().any(|member| member.loading_for.is_some_and(|elapsed| elapsed < patience)) {
        return Err(LOADING_GRACE / 6);
    }
    if is_new {
        return Ok(vec![0; members.len()]);
    }

    // What the members in sight do not run is taken to run in those out of sight.
    let unseen = total.saturating_sub(known.iter().flatten().fold(0, |sum, n| sum.saturating_add(*n)));
    let seats = members.iter().zip(&known).map(|(member, known)| Cluster {
        name: &member.name,
        preference: if known.is_none() { Preference::EVEN } else { Preference::NONE },
        current: 0,
        capacity: None,
    });
    let guesses = share_out(snapshot, unseen, &seats.collect::<Vec<_>>());
    Ok(known.iter().zip(guesses).map(|(known, guess)| known.unwrap_or(guess)).collect())
}
