//! Chooses some of the clusters, spread over topology domains, and keeps those that were chosen before.

use std::{cmp::Reverse, collections::HashMap};

use crate::tie::TieOrder;

/// A cluster that may be chosen.
#[derive(Clone, Debug)]
pub struct Eligible<'a, S> {
    /// Unique within the selection.
    pub name: &'a str,
    /// The cluster was chosen before.
    pub is_current: bool,
    /// The cluster is chosen only to reach [`Selection::wanted`], and never for the sake of a domain.
    pub is_last_resort: bool,
    /// The lesser is chosen first.
    pub score: S,
    /// Of clusters that have the same score and add as much to the spread, the heavier is chosen first.
    pub weight: u64,
    /// The cluster's domain under each of [`Selection::min_domains`], if it has one.
    pub domains: Vec<Option<&'a str>>,
}

/// One choice to make.
#[derive(Clone, Copy, Debug)]
pub struct Selection<'a, S> {
    /// Decides ties, as [`Request::key`](crate::Request::key) does.
    pub key: &'a str,
    /// Further clusters are chosen until there are this many.
    pub wanted: u32,
    /// No more are chosen, whether to keep them or to spread.
    pub at_most: u32,
    /// For each topology key, how many domains the chosen clusters must be in. Beyond that they spread where it is free.
    pub min_domains: &'a [u32],
    /// The candidates, in any order.
    pub clusters: &'a [Eligible<'a, S>],
}

/// What a selection makes of one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The cluster is not chosen.
    Skipped,
    /// The cluster is chosen.
    Chosen,
    /// The cluster is chosen, and the spread depends on it.
    Required,
}

/// Chooses in three steps: clusters that supply the required domains, then the current ones, then others by score.
///
/// Current clusters that are not too many give way only to reach more of the domains. With one topology key the domains are
/// reached whenever that is possible. With several, each step takes the cluster that supplies the most.
pub fn select<S: Ord>(selection: &Selection<'_, S>) -> Vec<Choice> {
    let Selection { key, wanted, at_most, min_domains, clusters } = *selection;
    let ties = TieOrder::new(key);
    let mut order = Vec::from_iter(0..clusters.len());
    order.sort_by_cached_key(|&index| {
        let cluster = &clusters[index];
        (!cluster.is_current, &cluster.score, Reverse(cluster.weight), ties.rank(cluster.name))
    });
    let (current, others) = order.split_at(order.partition_point(|&index| clusters[index].is_current));
    let covering = |order: &[usize]| {
        let (choices, load) =
            (vec![Choice::Skipped; clusters.len()], vec![HashMap::new(); min_domains.len()]);
        let mut picker = Picker { clusters, choices, load, count: 0 };
        picker.cover(order, min_domains, at_most);
        picker
    };
    let mut picker = covering(current);
    if picker.missing(min_domains) > 0 {
        let usable = others.iter().filter(|&&index| !clusters[index].is_last_resort);
        let wider = covering(&Vec::from_iter(current.iter().chain(usable).copied()));
        picker = std::cmp::min_by_key(picker, wider, |own| own.missing(min_domains));
    }
    picker.fill(current, at_most);
    picker.fill(others, wanted.min(at_most));
    picker.choices
}

fn reached(load: &HashMap<Option<&str>, u32>) -> usize {
    load.len() - usize::from(load.contains_key(&None))
}

struct Picker<'a, S> {
    clusters: &'a [Eligible<'a, S>],
    choices: Vec<Choice>,
    /// For each topology key, how many chosen clusters each domain has. Those without a domain count as one group.
    load: Vec<HashMap<Option<&'a str>, u32>>,
    count: u32,
}

impl<S: Ord> Picker<'_, S> {
    fn choose(&mut self, index: usize, choice: Choice) {
        (self.choices[index], self.count) = (choice, self.count + 1);
        for (load, domain) in self.load.iter_mut().zip(&self.clusters[index].domains) {
            *load.entry(*domain).or_default() += 1;
        }
    }

    /// How many of the required domains have not been reached.
    fn missing(&self, min_domains: &[u32]) -> usize {
        self.load
            .iter()
            .zip(min_domains)
            .map(|(load, min)| (*min as usize).saturating_sub(reached(load)))
            .sum()
    }

    /// A cluster supplies less the more are chosen, so one pass for each amount finds the best at every step.
    fn cover(&mut self, order: &[usize], min_domains: &[u32], limit: u32) {
        for needed in (1..=min_domains.iter().filter(|min| **min > 0).count()).rev() {
            for &index in order {
                let topologies = self.load.iter().zip(min_domains).zip(&self.clusters[index].domains);
                let supplied = topologies.filter(|((load, min), domain)| {
                    reached(load) < **min as usize && domain.is_some() && !load.contains_key(domain)
                });
                if self.count < limit && supplied.count() >= needed {
                    self.choose(index, Choice::Required);
                }
            }
        }
    }

    /// Chooses from `order` until there are `limit`. Among equal scores, the domains take turns.
    fn fill(&mut self, order: &[usize], limit: u32) {
        let clusters = self.clusters;
        for equals in order.chunk_by(|a, b| clusters[*a].score == clusters[*b].score) {
            if self.count >= limit {
                return;
            }
            let mut load = Vec::from_iter(self.load.iter().map(|_| HashMap::<_, u32>::new()));
            let open = equals.iter().filter(|index| self.choices[**index] == Choice::Skipped);
            let mut turns = Vec::from_iter(open.map(|&index| {
                let topologies = load.iter_mut().zip(&self.load).zip(&clusters[index].domains);
                let ahead = topologies.map(|((load, chosen), domain)| {
                    let own = load.entry(*domain).or_insert_with(|| chosen.get(domain).copied().unwrap_or(0));
                    *own += 1;
                    *own
                });
                (ahead.sum::<u32>(), index)
            }));
            turns.sort_by_key(|(turn, _)| *turn);
            for (_, index) in turns.into_iter().take((limit - self.count) as usize) {
                self.choose(index, Choice::Chosen);
            }
        }
    }
}
