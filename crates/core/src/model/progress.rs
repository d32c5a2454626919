//! How far an object's copies have come. A kind computes the hub object's status from this.

use federate_api::Record;
use jiff::Timestamp;

use super::{
    HubObject, MemberObject,
    event::{Event, Problem},
};

/// How far one member's copy has come.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// The copy matches the hub's current revision.
    InSync,
    /// The first write is queued or in flight, or the member's cache is loading.
    Pending,
    /// The member waits for its turn in a rollout, or for a release.
    Queued,
    /// The member cannot be given the current revision.
    Blocked(Problem),
    /// The member is not ready, and does not count in the status.
    Offline,
}

/// The state of one object in one member of its placement.
#[derive(Debug)]
pub struct MemberStatus<'a> {
    /// The member's name.
    pub member: &'a str,
    /// For a workload: the replicas that the member should run, as planned or as set by an override or an autoscaler.
    pub share: u32,
    /// The further replicas that the member keeps until their replacements are available.
    pub surplus: u32,
    /// How far the copy has come.
    pub state: State,
    /// The copy, if the member's cache is current and has one.
    pub copy: Option<&'a MemberObject>,
    /// The copy as last seen, even if the cache is not current.
    pub last_known: Option<&'a MemberObject>,
    /// The member's cache is not current.
    pub is_unsynced: bool,
}

/// The input from which a hub object's status is computed.
pub struct Progress<'a> {
    /// The hub object.
    pub object: &'a HubObject,
    /// The stored placement record.
    pub record: &'a Record,
    /// The replicas to divide. An autoscaler's bounds can make this differ from the object's own count.
    pub total: u32,
    /// One entry for each member of the placement.
    pub statuses: &'a [MemberStatus<'a>],
    /// Available replicas in members that are leaving the placement.
    pub available_in_leaving: u32,
    /// Why the object, or some of its replicas, is not where it was asked to be.
    pub unplaced: Option<Event>,
    /// Why the release of this version has halted or was rolled back.
    pub release_failure: Option<Event>,
    /// The object is part of a release that some members wait for.
    pub is_in_release: bool,
    /// The time to put in new conditions.
    pub now: Timestamp,
}

impl<'a> Progress<'a> {
    /// The members that are not offline.
    pub fn online(&self) -> impl Iterator<Item = &'a MemberStatus<'a>> + use<'a> {
        self.statuses.iter().filter(|member_status| member_status.state != State::Offline)
    }
}
