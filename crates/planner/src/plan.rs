//! Turns a request into divisions, and those into shares.

use std::cmp::Reverse;

use crate::tie::TieOrder;
use crate::webster::{Claim, divide, sum};
use crate::{Cluster, Request};

/// What one cluster should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// Its part of the total, within its maximum and capacity.
    pub replicas: u32,
    /// Replicas to ask for on top, in case it finds room: what the weights would give it beyond its
    /// capacity if no cluster were full. Without rebalancing, this is no more than the number of
    /// replicas that found no place at all.
    pub overflow: u32,
}

/// Plans a share for each of `request.clusters`, in the same order, by the [crate's rules](crate).
///
/// Every request has a plan. Its replicas add up to the total unless the clusters cannot take it.
pub fn plan(request: &Request<'_>) -> Vec<Share> {
    let Request { key, replicas: total, rebalance, clusters } = *request;
    let ties = TieOrder::new(key);
    let claims: Vec<_> = clusters.iter().map(|cluster| claim(cluster, &ties)).collect();
    if sum(claims.iter().map(|claim| claim.base)) >= total.into() {
        return ration_minimums(total, &claims);
    }

    let placed = if rebalance { divide(total, &claims) } else { divide_in_place(total, &claims, clusters) };
    let unplaced = total - placed.iter().sum::<u32>();
    let mut shares: Vec<_> = placed.into_iter().map(|replicas| Share { replicas, overflow: 0 }).collect();

    let most_overflow = if rebalance { u32::MAX } else { unplaced };
    if most_overflow > 0 && clusters.iter().any(|cluster| cluster.capacity.is_some()) {
        for (share, excess) in shares.iter_mut().zip(beyond_capacity(total, &claims, clusters)) {
            share.overflow = excess.min(most_overflow);
        }
    }
    shares
}

fn claim<'a>(cluster: &Cluster<'a>, ties: &TieOrder) -> Claim<'a> {
    let high = or_unlimited(cluster.preference.max).min(or_unlimited(cluster.capacity));
    let base = cluster.preference.min.min(high);
    Claim { weight: cluster.preference.weight, base, low: base, high, rank: ties.rank(cluster.name) }
}

fn or_unlimited(limit: Option<u32>) -> u32 {
    limit.unwrap_or(u32::MAX)
}

/// Meets minimums, heaviest cluster first, until the total runs out.
fn ration_minimums(total: u32, claims: &[Claim<'_>]) -> Vec<Share> {
    let mut order: Vec<usize> = (0..claims.len()).filter(|&i| claims[i].base > 0).collect();
    order.sort_unstable_by_key(|&i| (Reverse(claims[i].weight), claims[i].rank));
    let mut shares = vec![Share { replicas: 0, overflow: 0 }; claims.len()];
    let mut left = total;
    for i in order {
        shares[i].replicas = claims[i].base.min(left);
        left -= shares[i].replicas;
    }
    shares
}

/// Divides without moving a replica: what runs now is a floor when growing, a ceiling when shrinking.
fn divide_in_place(total: u32, claims: &[Claim<'_>], clusters: &[Cluster<'_>]) -> Vec<u32> {
    let running = || {
        let pairs = claims.iter().zip(clusters);
        pairs.map(|(&claim, cluster)| (claim, cluster.current.clamp(claim.low, claim.high)))
    };
    let growing = sum(running().map(|(_, now)| now)) <= total.into();
    // Clusters of weight 0 shrink first. If they can shed the whole surplus, they share it evenly.
    let weightless_suffice =
        sum(running().map(|(claim, now)| if claim.weight == 0 { claim.low } else { now })) < total.into();

    let narrowed: Vec<_> = running()
        .map(|(claim, now)| match (growing, weightless_suffice, claim.weight) {
            (true, _, _) => Claim { low: now, ..claim },
            (false, true, 0) => Claim { weight: 1, high: now, ..claim },
            (false, true, _) => Claim { weight: 0, low: now, high: now, ..claim },
            (false, false, _) => Claim { high: now, ..claim },
        })
        .collect();
    divide(total, &narrowed)
}

/// What the weights would give each cluster beyond its capacity. This ignores what runs now, so
/// that carrying out a plan does not change its overflow.
fn beyond_capacity(total: u32, claims: &[Claim<'_>], clusters: &[Cluster<'_>]) -> impl Iterator<Item = u32> {
    let unlimited: Vec<_> = claims
        .iter()
        .zip(clusters)
        .map(|(&claim, cluster)| Claim { high: or_unlimited(cluster.preference.max), ..claim })
        .collect();
    let wanted = divide(total, &unlimited);
    wanted.into_iter().zip(claims).map(|(wanted, claim)| wanted.saturating_sub(claim.high))
}
