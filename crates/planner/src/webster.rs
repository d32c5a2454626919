//! Webster's method within bounds, in exact integer arithmetic.
//!
//! Think of a claim's replica `n` (counted from 0, above its base) as costing `(n + ½) / weight`.
//! The method buys the cheapest. Rather than buy them one by one, we bisect for the highest price
//! at which everything on offer fits in the total, and then compare exactly the few replicas, at
//! most one a claim, that cost one step more.

use std::cmp::Ordering;

use crate::tie::Rank;

/// Prices are fixed-point. With 32 bits on each side of the point, the highest buys `u32::MAX`
/// replicas at weight 1, and the finest step buys at most one at weight `u32::MAX`.
const FRACTION_BITS: u32 = 32;
const HALF: u128 = 1 << (FRACTION_BITS - 1);

/// One cluster's stake in a division. Requires `base <= low <= high`.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub(crate) weight: u32,
    /// Replicas that do not count against the weight.
    pub(crate) base: u32,
    pub(crate) low: u32,
    pub(crate) high: u32,
    pub(crate) rank: Rank<'a>,
}

impl Claim<'_> {
    /// What it holds once every replica costing up to `price` is bought.
    fn held_at(&self, price: u64) -> u32 {
        // A 96-bit product less its fraction, plus the base, fits in 64 bits.
        let bought = ((u128::from(self.weight) * u128::from(price) + HALF) >> FRACTION_BITS) as u64;
        (u64::from(self.base) + bought).min(self.high.into()).max(self.low.into()) as u32
    }

    /// Orders the next replicas of two claims, cheapest first, given what each holds.
    fn compare_next(&self, held: u32, other: &Self, other_held: u32) -> Ordering {
        let divisor = |claim: &Self, held: u32| 2 * u128::from(held - claim.base) + 1;
        let ours = divisor(self, held) * u128::from(other.weight);
        let theirs = divisor(other, other_held) * u128::from(self.weight);
        ours.cmp(&theirs).then_with(|| self.rank.cmp(&other.rank))
    }
}

/// Adds up replica counts without overflow.
pub(crate) fn sum(counts: impl IntoIterator<Item = u32>) -> u64 {
    counts.into_iter().map(u64::from).sum()
}

/// Divides as much of `total` as the claims will take. A claim of weight 0 stays at its `low`.
/// Requires that the `low`s fit in `total`.
pub(crate) fn divide(total: u32, claims: &[Claim<'_>]) -> Vec<u32> {
    let total = u64::from(total);
    let heaviest = claims.iter().map(|claim| u64::from(claim.weight)).max().unwrap_or(0);
    // The coarsest step that buys no claim more than one replica.
    let step_bit = FRACTION_BITS - heaviest.next_power_of_two().ilog2();

    let mut price = 0;
    for bit in (step_bit..u64::BITS).rev() {
        let higher = price | (1 << bit);
        if sum(claims.iter().map(|claim| claim.held_at(higher))) <= total {
            price = higher;
        }
    }

    let mut held: Vec<u32> = claims.iter().map(|claim| claim.held_at(price)).collect();
    let left = (total - sum(held.iter().copied())) as usize;
    let next_price = price.saturating_add(1 << step_bit);
    let mut next: Vec<usize> =
        (0..claims.len()).filter(|&i| claims[i].held_at(next_price) > held[i]).collect();
    if left < next.len() {
        next.select_nth_unstable_by(left, |&a, &b| claims[a].compare_next(held[a], &claims[b], held[b]));
        next.truncate(left);
    }
    for i in next {
        held[i] += 1;
    }
    held
}
