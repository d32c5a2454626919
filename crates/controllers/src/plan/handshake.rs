//! A global load balancer is made by one member, and then shared. Were all to start at once, each would make
//! its own.

use federate_api::Record;

use super::{HubWrite, MemberView, Notice, Plan, Snapshot};
use crate::model::{Global, HubObject};

pub enum Handshake<'a> {
    /// Every member may have the object.
    Open,
    /// Only this member may, if there is one.
    Waiting(Option<&'a str>),
    /// The hub must be told first.
    Store(Box<Plan>),
}

pub fn step<'a>(snapshot: &Snapshot, object: &'a HubObject, record: &Record) -> Handshake<'a> {
    let Some(Global { first, address: None }) = object.front.as_ref().and_then(|front| front.global.as_ref())
    else {
        return Handshake::Open;
    };
    let online = snapshot
        .members
        .iter()
        .filter(|member| member.ready && record.includes(&member.name) && snapshot.allows(&member.name));
    let online: Vec<_> = online.collect();
    let store = |member: &MemberView, address: Option<&str>, news: String| {
        let global = Global { first: Some(member.name.to_string()), address: address.map(str::to_owned) };
        Handshake::Store(Box::new(Plan {
            notices: vec![Notice::normal("GlobalAddress", news)],
            ..HubWrite::Handshake(global).into()
        }))
    };

    if let Some(member) = online.iter().find(|member| Some(&*member.name) == first.as_deref()) {
        return match member.copy.present().and_then(|copy| copy.address_name()) {
            Some(name) => store(
                member,
                Some(name),
                format!("{} has the address {name}, which all members now share.", member.name),
            ),
            None => Handshake::Waiting(first.as_deref()),
        };
    }
    // The annotation may have been stripped, and then a member that has a copy has the load balancer too.
    let progress = |member: &&&MemberView| member.copy.present().map(|copy| copy.address_name().is_some());
    let furthest = online.iter().map(|member| progress(&member)).max();
    let candidates: Vec<_> = online.iter().filter(|member| Some(progress(member)) == furthest).collect();
    match snapshot.random.checked_rem(candidates.len()) {
        Some(index) if online.iter().all(|member| member.loading_for.is_none()) => {
            let member = candidates[index];
            store(
                member,
                None,
                format!("It goes to {} first, and waits for that member's address.", member.name),
            )
        }
        _ => Handshake::Waiting(None),
    }
}
