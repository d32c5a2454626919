//! Keeps one object that mounts claims in the member that has their volumes. If no member fits, the object is left as
//! it is, with a warning.

use std::time::Duration;

use federate_api::{Mode, Names, Record};

use super::{
    CONFLICT,
    group::{Group, Sharer},
    members::{filter_names, format_names, is_copy_unknown, names_of},
    wait::{FALLBACK_RECHECK, MIN_AGE, await_age, await_copies},
};
use crate::plan::{Event, MemberView, Plan, Snapshot, member_manifest::MemberManifest, name_some};

/// Why no member can be chosen.
enum Undecided {
    Wait(Duration),
    /// Only an edit by a user resolves the conflict.
    Conflict(Event),
}

impl From<Duration> for Undecided {
    fn from(wait: Duration) -> Self {
        Self::Wait(wait)
    }
}

fn conflict(message: String) -> Undecided {
    Undecided::Conflict(Event::warning(CONFLICT, message))
}

/// The object that is being planned, with what is known about its volumes.
struct User<'a> {
    group: &'a Group<'a>,
    /// The members in which the object has used volumes.
    own: Names,
    /// The members in which the object's pods mount no claim, because an edit has only just added the first.
    stateless: Names,
    /// The object's claims on the hub, each with the members that have its volume. The set is empty until the claim has
    /// chosen.
    claims: Vec<(&'a Sharer<'a>, Names)>,
}

/// Sets `volumes_in` in the record of an object that runs only where its volumes are, and its hosts if it has no replicas
/// to divide. Does nothing for other objects. The error is how long to leave the object as it is.
pub fn place(snapshot: &Snapshot, record: &mut Record, plan: &mut Plan) -> Result<(), Duration> {
    let Some(group) = &Group::of(snapshot).filter(|group| group.own.is_confined()) else { return Ok(()) };
    let (user, object) = (User::read(group)?, group.own.object);
    let location = match user.locate() {
        Ok(location) => location,
        Err(Undecided::Wait(wait)) => return Err(wait),
        Err(Undecided::Conflict(why)) => {
            plan.events.push(why);
            // New pods would start without their data, so the copies stay as they are.
            if object.replicas != Some(0) && !(user.own.is_empty() && user.stateless.is_empty()) {
                return Err(FALLBACK_RECHECK);
            }
            user.own.clone()
        }
    };
    if !group.own.has_runs() {
        let excluded = filter_names(&location, |name| user.is_excluded(name));
        if !excluded.is_empty() {
            plan.events.push(user.outside_policy(&excluded));
            // An approval is not used up before the claims have moved too.
            if object.approved.is_some() {
                return Err(FALLBACK_RECHECK);
            }
        }
        if let Some(members) = &mut record.members {
            members.extend(filter_names(&location, |name| group.member(name).is_some()));
        }
    }
    plan.events.extend(user.separate_volumes_warning(&location));
    if object.distribution.is_whole() {
        record.hosts = Some(location.clone());
    }
    record.manual |= record.mode == Mode::Divided && object.total().is_some() && !group.fails_over();
    // A Job's runs already name its members, so the record of a Job that has begun is left as it is.
    let is_implied = group.own.has_runs() && group.own.record().is_some_and(|old| old.volumes_in.is_none());
    record.volumes_in = (!is_implied).then_some(location);
    Ok(())
}

impl<'a> User<'a> {
    fn read(group: &'a Group<'a>) -> Result<Self, Duration> {
        let (snapshot, object, old) = (group.snapshot, group.own.object, group.own.record());
        let locate = |claim: &'a Sharer<'a>| match claim.record() {
            Some(old) if old.restored => (claim, Names::new()),
            // The claim is about to record the one member in which it is bound.
            _ if claim.location(snapshot).is_empty() => {
                let bound = snapshot.bound_in.get(claim.key).filter(|name| !group.evicts(name));
                (claim, bound.into_iter().cloned().collect())
            }
            _ => (claim, claim.location(snapshot)),
        };
        let claims = group.direct().filter(|other| other.is_claim()).map(locate);
        let claims = claims
            .filter(|(claim, names)| !names.is_empty() || !claim.object.is_paused_or_resuming())
            .collect();
        let mut user = Self { group, own: group.own.location(snapshot), stateless: Names::new(), claims };
        let copies = || snapshot.members.iter().filter_map(|member| member.last_known.as_ref());
        match old {
            _ if object.runs_once() => {}
            Some(old) if !old.restored => {
                if old.volumes_in.is_none() && object.distribution.has_divisible_replicas() {
                    await_copies(snapshot, false)?;
                    // A workload's copy has a summary if its pods mount a claim. An up-to-date copy without one has
                    // lost its claims to an override.
                    let is_outdated = |member: &MemberView| {
                        let wanted = object.manifest.as_ref().map(|manifest| {
                            MemberManifest::new(snapshot, object, (manifest, None), old, member, None)
                        });
                        member.last_known.as_ref().is_none_or(|copy| {
                            !old.overridden.contains(&*member.name)
                                || wanted.is_some_and(|wanted| {
                                    wanted.is_ok_and(|own| own.manifest.digest != copy.digest)
                                })
                        })
                    };
                    let mount_none = copies().next().is_some() && copies().all(|copy| copy.summary.is_none());
                    if mount_none && snapshot.members.iter().all(is_outdated) {
                        user.stateless = std::mem::take(&mut user.own);
                    }
                }
            }
            _ => {
                await_copies(snapshot, old.is_some())?;
                user.read_copies(copies().next().is_some());
            }
        }
        Ok(user)
    }

    /// Finds where the object runs from its copies, for when it has no record or one from a backup.
    fn read_copies(&mut self, has_copies: bool) {
        let (snapshot, is_whole) = (self.group.snapshot, self.group.own.object.distribution.is_whole());
        let runs_it = |member: &MemberView| {
            self.group.own.allows(&member.name)
                && member
                    .last_known
                    .as_ref()
                    .is_some_and(|copy| !copy.terminating && (is_whole || copy.replicas != Some(0)))
        };
        let running = names_of(snapshot, runs_it);
        let unseen =
            names_of(snapshot, |member| is_copy_unknown(member) && self.group.own.allows(&member.name));
        self.own = match running.len() {
            0 if self.own.is_empty() && has_copies && self.claims.is_empty() => unseen,
            0 => return,
            1 if is_whole => &running | &(&unseen & &self.own),
            _ if is_whole => &running | &unseen,
            _ => running,
        };
    }

    /// Whether the object's placement is known to exclude this member. A member that is unjoined, or whose labels are
    /// unknown, may yet be selected.
    fn is_excluded(&self, name: &str) -> bool {
        self.group.member(name).is_some_and(|member| member.cluster_info.labels.is_some())
            && !self.group.own.allows(name)
    }

    /// The members among `names` that the placement does not exclude, or all of `names` if it excludes every one.
    fn narrow(&self, names: &Names) -> Names {
        let selected = filter_names(names, |name| !self.is_excluded(name));
        if selected.is_empty() { names.clone() } else { selected }
    }

    /// Whether the users must leave this member, for claims that are not on the hub.
    fn is_vacated(&self, name: &str) -> bool {
        self.group.evicts(name)
            || (self.is_excluded(name) && self.group.users().all(|user| !user.allows(name)))
    }

    /// The members of the other users in the group that have not ended.
    fn peers(&self) -> Names {
        let others = self.group.users().filter(|user| user.key != self.group.own.key);
        filter_names(&others.flat_map(|user| user.location(self.group.snapshot)).collect(), |name| {
            !self.is_vacated(name)
        })
    }

    /// The members in which the object should run.
    fn locate(&self) -> Result<Names, Undecided> {
        let group = self.group;
        if group.own.has_runs() {
            return Ok(self.own.clone());
        }
        let is_new = self.own.is_empty() && self.stateless.is_empty();
        if self.claims.iter().any(|(_, names)| names.is_empty()) && is_new {
            await_age(group.snapshot, group.own.object, MIN_AGE)?;
            return match group.common_members() {
                common if common.is_empty() => Err(Undecided::Conflict(group.disagreement())),
                common if common.iter().any(|name| group.is_open(name)) => Err(FALLBACK_RECHECK.into()),
                _ => Ok(Names::new()),
            };
        }
        let located = self.claims.iter().map(|(_, names)| names).filter(|names| !names.is_empty());
        match located.cloned().reduce(|common, names| &common & &names) {
            Some(common) => self.follow(&common),
            None if !self.claims.is_empty() && !self.own.is_empty() => Ok(self.narrow(&self.own)),
            None => self.choose(),
        }
    }

    /// Chooses among `common`, the members that have the volumes of all the object's claims.
    fn follow(&self, common: &Names) -> Result<Names, Undecided> {
        let object = self.group.own.object;
        let volumes = || {
            let located = self.claims.iter().filter(|(_, names)| !names.is_empty());
            name_some(&Vec::from_iter(
                located.map(|(claim, names)| format!("{} in {}", claim.key.name, format_names(names))),
            ))
        };
        if common.is_empty() {
            return Err(conflict(format!(
                "It is held, because no member has the volumes of all its claims: {}.",
                volumes()
            )));
        }
        let is_on_hub = |name: &String| self.claims.iter().any(|(claim, _)| *claim.key.name == **name);
        let has_local_volumes = (object.distribution.is_whole() && self.own.len() > 1)
            || object
                .mounts
                .as_ref()
                .is_some_and(|mounts| mounts.has_templates() || !mounts.claims.iter().all(is_on_hub));
        let left =
            filter_names(&(&self.own - common), |name| !self.group.evicts(name) && !self.is_excluded(name));
        if has_local_volumes && !left.is_empty() {
            let (left, volumes) = (format_names(&left), volumes());
            return Err(conflict(format!(
                "It is held, because it has volumes in {left}, and its claims have theirs elsewhere: {volumes}."
            )));
        }
        match &self.own & common {
            here if here.is_empty() => self.join(common),
            here => Ok(self.narrow(&here)),
        }
    }

    /// Chooses one of `members`, which have volumes that the object has not used yet.
    fn join(&self, members: &Names) -> Result<Names, Undecided> {
        let allowed = filter_names(members, |name| !self.is_excluded(name));
        let with_peers = &allowed & &self.peers();
        match allowed.len() {
            0 => Err(Undecided::Conflict(self.outside_policy(members))),
            1 => Ok(allowed),
            _ if with_peers.is_empty() => Err(conflict(format!(
                "It is held, because its claims have different volumes in {}; select one of them with a Placement.",
                format_names(&allowed)
            ))),
            _ => Ok(self.group.pick(&with_peers)),
        }
    }

    /// Chooses without a claim on the hub to follow: the object stays, or joins the other users, or picks a member as
    /// the first user.
    fn choose(&self) -> Result<Names, Undecided> {
        let group = self.group;
        let (staying, peers) = (filter_names(&self.own, |name| !self.is_vacated(name)), self.peers());
        if !staying.is_empty() {
            return Ok(self.narrow(&staying));
        }
        if !peers.is_empty() {
            return self.join(&peers);
        }
        await_age(group.snapshot, group.own.object, MIN_AGE)?;
        let common = group.common_members();
        let open = filter_names(&common, |name| group.is_open(name));
        match [&open & &self.stateless, open].into_iter().find(|names| !names.is_empty()) {
            Some(among) => Ok(group.pick(&among)),
            None if common.is_empty() => Err(Undecided::Conflict(group.disagreement())),
            None if self.stateless.is_empty() => Ok(self.own.clone()),
            None => Ok(group.pick(&self.stateless)),
        }
    }

    fn outside_policy(&self, members: &Names) -> Event {
        let policy = self.group.own.policy().map_or("its Namespace's placement", |policy| &policy.id);
        let remedy = match self.claims.is_empty() {
            true => "take the other users of its claims out of there too",
            false => "take its claims out of there too, and run `federate approve`",
        };
        let message = format!(
            "It runs only with its volumes in {}, which {policy} leaves out. To start with new volumes, {remedy}.",
            format_names(members)
        );
        Event::warning(CONFLICT, message)
    }

    /// The warning that users of one claim have different volumes. A user that is about to move does not count.
    fn separate_volumes_warning(&self, location: &Names) -> Option<Event> {
        let group = self.group;
        let peers = group.direct().filter(|other| other.is_confined() && !other.has_ended());
        let is_staying =
            |name: &str| !self.is_vacated(name) && self.claims.iter().all(|(_, names)| names.contains(name));
        let members = location
            | &filter_names(&peers.flat_map(|peer| peer.location(group.snapshot)).collect(), is_staying);
        (members.len() > 1 && !location.is_empty() && !group.own.has_ended()).then(|| {
            let message = format!(
                "The users of its claims are in {}, and see a different volume in each. Select the member with the right data with a Placement, or make them duplicated.",
                format_names(&members)
            );
            Event::warning("VolumesApart", message)
        })
    }
}
