//! The resource versions and continue tokens of merged lists and watches.
//!
//! A version is a decimal number within 128 bits, as Kubernetes requires. Its upper half is a ticket: the time and this
//! process, which is the key to one [`Cursor`] for each source. Its lower half is the object's own version, so that
//! any replica can restore that in a write. A ticket that this process lacks makes the client list again.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

/// The cursors that are kept, at about 50 bytes each. With 5 members, that covers the last 33,000 events.
const MAX_CURSORS: usize = 200_000;
const REPLICA_BITS: u32 = 10;

/// Where objects come from. The default is the hub.
#[derive(Debug, Default, PartialEq)]
pub struct SourceId {
    pub member: Arc<str>,
    /// Versions mean nothing in another cluster that is joined under the same name.
    pub cluster_uid: String,
    /// Empty unless the member is confined, and so is read one namespace at a time.
    pub namespace: String,
}

/// How far a client has read one source.
#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub source: Arc<SourceId>,
    pub version: u64,
    /// What the client still lacks of the list at `version`.
    pub unread: Unread,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unread {
    Nothing,
    Everything,
    /// What follows the source's own continue token. That names an object which may be foreign, so no client sees it.
    From(Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    /// The ticket in a version that a gateway issued.
    pub fn of(version: &str) -> Option<Self> {
        let upper = u64::try_from(version.parse::<u128>().ok()? >> 64).ok()?;
        (upper != 0).then_some(Self(upper))
    }

    /// The version to show on an object whose own version is `own`.
    pub fn stamp(self, own: u64) -> String {
        ((u128::from(self.0) << 64) | u128::from(own)).to_string()
    }

    /// The version of a list or bookmark, which is above that of every object in it.
    pub fn whole(self) -> String {
        self.stamp(u64::MAX)
    }
}

/// The object's own version within one that a gateway issued.
pub fn own_version(version: &str) -> Option<String> {
    Ticket::of(version)?;
    Some((version.parse::<u128>().ok()? & u128::from(u64::MAX)).to_string())
}

/// What a ticket stands for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    pub cursors: Vec<Cursor>,
    /// For a continue token, the ticket of the list that it continues.
    pub list: Option<Ticket>,
}

#[derive(Default)]
pub struct Versions(Mutex<Table>);

#[derive(Default)]
struct Table {
    positions: BTreeMap<Ticket, Position>,
    /// The cursors in `positions`, and one more for each position.
    size: usize,
    last: u64,
}

impl Versions {
    pub fn issue(&self, position: Position) -> Ticket {
        static REPLICA: std::sync::LazyLock<u64> =
            std::sync::LazyLock::new(|| rand::random_range(0..1 << REPLICA_BITS));
        let mut table = self.0.lock();
        table.last = (table.last + 1).max(jiff::Timestamp::now().as_microsecond().unsigned_abs());
        let ticket = Ticket((table.last << REPLICA_BITS) | *REPLICA);
        table.size += position.cursors.len() + 1;
        table.positions.insert(ticket, position);
        while table.size > MAX_CURSORS
            && let Some((_, oldest)) = table.positions.pop_first()
        {
            table.size -= oldest.cursors.len() + 1;
        }
        ticket
    }

    pub fn get(&self, ticket: Ticket) -> Option<Position> {
        self.0.lock().positions.get(&ticket).cloned()
    }

    /// Records that a list's client did not get all of a source's objects, so that its watch sends them.
    pub fn mark_unread(&self, list: Ticket, source: &SourceId) {
        let mut table = self.0.lock();
        let cursors = table.positions.get_mut(&list).into_iter().flat_map(|position| &mut position.cursors);
        cursors
            .filter(|cursor| *cursor.source == *source)
            .for_each(|cursor| cursor.unread = Unread::Everything);
    }

    pub fn clear(&self) {
        let mut table = self.0.lock();
        *table = Table { last: table.last, ..Table::default() };
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn at(version: u64, sources: usize) -> Position {
        let cursor = Cursor { source: Arc::default(), version, unread: Unread::Nothing };
        Position { cursors: vec![cursor; sources], list: None }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn versions_rise_and_give_back_both_the_position_and_the_own_version(own in prop::collection::vec(any::<u64>(), 1..20)) {
            let (versions, mut last) = (Versions::default(), 0);
            for own in own {
                let shown = versions.issue(at(own, 1)).stamp(own);
                prop_assert!(shown.parse::<i128>().unwrap() > last);
                last = shown.parse().unwrap();
                prop_assert_eq!(versions.get(Ticket::of(&shown).unwrap()), Some(at(own, 1)));
                prop_assert_eq!(own_version(&shown), Some(own.to_string()));
                prop_assert_eq!(own_version(&own.to_string()), None);
            }
        }
    }

    #[test]
    fn the_oldest_positions_are_forgotten() {
        let versions = Versions::default();
        let tickets = [1, 2, 3].map(|version| versions.issue(at(version, MAX_CURSORS / 2 - 1)));
        assert_eq!(tickets.map(|ticket| versions.get(ticket).is_some()), [false, true, true]);
    }
}
