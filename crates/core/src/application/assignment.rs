//! What an application asks of one of its workloads, and whether that must wait for approval.

use federate_api::{ApplicationRecord, Mode, Names, Record, Shape};
use jiff::Timestamp;

use super::{members::MemberState, workload::Workload};
use crate::model::{
    HubObject,
    event::{Event, name_some},
};

/// The reason of the warning on a workload that does not run where its application needs it.
pub const SCATTERED: &str = "Scattered";

/// Where one workload of an application is to run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    /// Whether the workload's replicas are divided.
    pub mode: Mode,
    /// The only members that may run the workload's pods; `None` leaves that to its policy.
    pub members: Option<Names>,
    /// Each of `members` must run at least one pod.
    pub is_in_each: bool,
    /// The workload stays with the application's data when their member is lost.
    pub is_manual: bool,
    /// What the workload's record should say of the application. `None` for an object that runs once, and for a workload
    /// that keeps a placement from before the application.
    pub record: Option<ApplicationRecord>,
    /// The move waits for approval. These are the members that the workload would lose.
    pub held: Option<Names>,
    /// The warning that the workload is not with its application.
    pub scattered: Option<Event>,
    /// Members outside the application's in which other workloads still run, and may call this one.
    pub callers_elsewhere: Names,
    /// Those of `callers_elsewhere` that callers leave only with approval.
    pub held_callers: Names,
    /// The members in which the workload's pods cannot reach the application's data or one of its Services.
    pub cut_off: Names,
    /// The Event to post when the record is stored, if the workload is the one to announce a new shape.
    pub announcement: Option<Event>,
}

impl Assignment {
    /// What an approval lists in place of members, for a move that takes none from the workload.
    pub const NO_REMOVAL: &str = "*";

    /// Whether [`Self::alone`] is right for an object whose namespace has no Service, data or add-on. It is not if the
    /// object is still placed for one of those.
    pub fn is_alone(object: &HubObject) -> bool {
        object.record().is_none_or(|old| {
            old.application.as_ref().is_none_or(|own| own.shape == Shape::Independent)
                && !(old.mode == Mode::Duplicated && object.distribution.can_divide())
        })
    }

    /// For a workload that nothing ties to another.
    pub fn alone(old: Option<&Record>, runs_once: bool) -> Self {
        let is_earlier = old.is_some_and(|old| old.mode != Mode::None && old.application.is_none());
        Self { record: (!runs_once && !is_earlier).then(ApplicationRecord::default), ..Self::default() }
    }
}

/// An application, as far as its workloads' assignments follow from it.
pub(super) struct Assigner<'a> {
    pub namespace: &'a str,
    pub record: &'a ApplicationRecord,
    pub workloads: &'a [Workload],
    pub states: &'a [MemberState],
    pub first_choice: Option<&'a String>,
    pub now: Timestamp,
}

impl Assigner<'_> {
    pub fn assign(&self, own: &Workload) -> Assignment {
        if own.object.runs_once() {
            return self.for_run(own);
        }
        let (wanted, location) = (self.wanted(own), self.location(own));
        let Some(old) = own.record().filter(|_| !own.is_per_node()) else { return wanted };
        let is_free_to_leave = |name: &String| {
            self.record.vacated.contains(name) || self.state(name).is_none() || !own.allows(name)
        };
        let outside = wanted.members.as_ref().map(|members| &location - members).unwrap_or_default();
        let is_divided_again = old.mode == Mode::Duplicated
            && wanted.mode == Mode::Divided
            && own.object.distribution.can_divide();
        let losing: Names = outside.iter().filter(|name| !is_free_to_leave(name)).cloned().collect();

        // A scale-down gives up members by itself.
        let given_up = match own.object.distribution.has_split() && old.mode == Mode::Divided {
            true => location.len().saturating_sub(own.replicas as usize),
            false => 0,
        };
        let is_confined = is_confined(old);
        let is_copied = wanted.mode == Mode::Duplicated && is_confined;
        let gains = wanted.is_in_each
            && wanted.members.as_ref().is_some_and(|members| !members.is_subset(&location))
            && outside.is_empty()
            && old.split.values().fold(0u32, |sum, share| sum.saturating_add(*share)) == own.replicas;
        let is_move = losing.len() > given_up
            || (is_copied && (own.has_data() || self.has_confined_data()))
            || (own.predates_application() && (is_copied || is_divided_again || gains));
        // The only copy of a workload's data is never left behind unasked.
        let has_only_data = own.has_data() && is_confined && !losing.is_empty();
        let is_approved = own.object.approved.as_ref().is_some_and(|approved| match losing.is_empty() {
            true => approved.contains(Assignment::NO_REMOVAL),
            false => losing.is_subset(approved),
        });

        if old.volumes_in.is_some() && wanted.mode == Mode::Divided {
            // No approval moves a volume.
            let scattered = (own.is_active() && !losing.is_empty()).then(|| self.apart(&losing));
            return Assignment { scattered, ..wanted };
        }
        if own.replicas == 0 && !own.has_data() || !is_move || is_approved {
            return self.with_manual_share(own, &outside, wanted);
        }
        if !has_only_data && !own.is_established(self.now) {
            return wanted;
        }
        let record = wanted.record.clone().filter(|_| !own.predates_application());
        let members = match (own.object.distribution.has_split(), &wanted.members) {
            _ if record.is_none() || !is_confined => None,
            (true, Some(members)) => Some(members | &losing),
            _ => Some(location.clone()),
        };
        Assignment {
            mode: if is_confined { Mode::Divided } else { Mode::Duplicated },
            members,
            is_in_each: false,
            is_manual: wanted.is_manual && old.manual,
            record: record.map(|record| ApplicationRecord { held: true, ..record }),
            cut_off: if own.predates_application() { Names::new() } else { self.cut_off(own, &losing) },
            scattered: Some(self.awaits_approval(own, &losing, &wanted)),
            held: Some(losing),
            ..wanted
        }
    }

    fn state(&self, name: &str) -> Option<&MemberState> {
        self.states.iter().find(|state| state.name == name)
    }

    fn location(&self, workload: &Workload) -> Names {
        workload.location(self.states.iter().map(|state| &state.name))
    }

    fn members(&self) -> Option<&Names> {
        let ApplicationRecord { shape, members, .. } = self.record;
        (matches!(shape, Shape::Stateful | Shape::Together) || !members.is_empty()).then_some(members)
    }

    /// One of the application's members, for an object that cannot be divided. It stays in the one that it has.
    fn one_member(&self, own: &Workload) -> Option<Names> {
        let (members, location) = (self.members()?, self.location(own));
        let is_ready = |name: &&String| self.state(name).is_some_and(|state| state.is_ready);
        let choices = members.intersection(&location).chain(members.iter().filter(is_ready)).chain(members);
        Some(choices.take(1).cloned().collect())
    }

    /// The application's members, unless only other members could ever hold the Job's pods, and it needs no volume.
    fn members_for_job(&self, own: &Workload) -> Option<Names> {
        let members = self.members()?;
        let fits = |state: &MemberState| own.standing(&state.name, &state.cluster_info).misfit.is_none();
        let (inside, mut outside) = (
            members.iter().any(|name| self.state(name).is_none_or(fits)),
            self.states.iter().filter(|state| own.allows(&state.name) && state.cluster_info.nodes.is_some()),
        );
        (inside || members.is_empty() || own.has_data() || !outside.any(fits)).then(|| members.clone())
    }

    /// A run is placed once, so its application is not recorded, and a later change of shape concerns only where a
    /// part that cannot start may move.
    fn for_run(&self, own: &Workload) -> Assignment {
        if let Some(old) = own.record().filter(|old| old.runs_of.as_ref() == Some(&own.object.uid)) {
            let is_duplicated = old.mode == Mode::Duplicated && old.volumes_in.is_none();
            let mode = if is_duplicated { Mode::Duplicated } else { Mode::Divided };
            let members =
                self.members_for_job(own).filter(|_| !is_duplicated && own.object.distribution.can_divide());
            return Assignment { mode, members, ..Assignment::default() };
        }
        match (self.record.shape, &own.add_on) {
            (Shape::AddOn, _) | (Shape::Independent, Some(_)) => {
                Assignment { mode: Mode::Duplicated, ..Assignment::default() }
            }
            _ if own.object.distribution.can_divide() => {
                Assignment { members: self.members_for_job(own), ..Assignment::default() }
            }
            _ => Assignment { members: self.one_member(own), ..Assignment::default() },
        }
    }

    /// The assignment if nothing had to be approved.
    fn wanted(&self, own: &Workload) -> Assignment {
        let shape = self.record.shape;
        if shape == Shape::Independent && !own.has_data() && self.members().is_none() {
            return Assignment::alone(own.object.record(), false);
        }
        let is_whole = own.object.distribution.is_whole();
        let members = match shape {
            _ if own.is_per_node() => None,
            // Data that is scaled to zero stays where it is.
            _ if is_whole && own.has_data() && !own.counts() && !self.location(own).is_empty() => {
                own.record().and_then(|old| old.hosts.clone())
            }
            Shape::AddOn => None,
            Shape::Independent if self.members().is_none() => {
                is_whole.then(|| self.first_choice.into_iter().cloned().collect())
            }
            _ if is_whole => self.one_member(own),
            _ => self.members().cloned(),
        };
        let is_in_each = own.is_served() && own.object.distribution.has_divisible_replicas();
        let callers = |counts: fn(&Workload) -> bool| {
            if is_in_each { self.callers_elsewhere(own, counts) } else { Names::new() }
        };
        let keeps_mode = own.has_data() && !own.counts();
        let is_duplicated = match own.record().filter(|_| keeps_mode) {
            Some(old) => old.mode == Mode::Duplicated && old.hosts.is_none(),
            None => shape == Shape::AddOn,
        };
        Assignment {
            mode: if is_duplicated { Mode::Duplicated } else { Mode::Divided },
            is_in_each: is_in_each && members.is_some(),
            is_manual: shape == Shape::Stateful && own.failover().is_none(),
            record: Some(self.record.clone()),
            callers_elsewhere: callers(|_| true),
            held_callers: callers(|caller| caller.recorded().is_none_or(|old| old.held)),
            members,
            ..Assignment::default()
        }
    }

    /// A workload whose failover is Manual keeps its share in a member that the others have left because it was lost.
    fn with_manual_share(&self, own: &Workload, outside: &Names, mut wanted: Assignment) -> Assignment {
        if let Some(members) = &mut wanted.members
            && self.record.shape != Shape::Stateful
            && own.is_manual()
            && own.object.distribution.has_split()
        {
            let is_out_of_reach = |name: &&String| self.state(name).is_none_or(|state| !state.is_ready);
            members.extend(outside.iter().filter(is_out_of_reach).cloned());
        }
        wanted
    }

    fn callers_elsewhere(&self, own: &Workload, counts: fn(&Workload) -> bool) -> Names {
        let Some(members) = self.members() else { return Names::new() };
        let others =
            self.workloads.iter().filter(|other| other.is_active() && other.key != own.key && counts(other));
        let locations = others.flat_map(|other| self.location(other));
        locations.filter(|name| !members.contains(name) && !self.record.vacated.contains(name)).collect()
    }

    /// Those of `members` in which another workload that has data or a Service runs no pod.
    fn cut_off(&self, own: &Workload, members: &Names) -> Names {
        let is_called = |other: &&Workload| other.is_served() || (other.is_active() && other.has_data());
        let called = self.workloads.iter().filter(|other| other.key != own.key).filter(is_called);
        let lacking = called.flat_map(|other| {
            let has_surplus = |name: &String| other.record().is_some_and(|old| old.surplus_in(name) > 0);
            (members - &self.location(other)).into_iter().filter(move |name| !has_surplus(name))
        });
        lacking.collect()
    }

    /// Whether data that users rely on is in only some members. Its callers must not be copied to the others first.
    fn has_confined_data(&self) -> bool {
        let holders = self.workloads.iter().filter(|other| other.is_active() && other.has_data());
        holders
            .filter(|other| other.is_established(self.now))
            .any(|other| other.record().is_some_and(is_confined))
    }

    fn awaits_approval(&self, own: &Workload, losing: &Names, wanted: &Assignment) -> Event {
        let to = wanted.members.as_ref().map_or_else(|| "every member".to_owned(), format_names);
        let (scope, effect) = match (own.has_data(), losing.is_empty()) {
            (true, false) => (
                own.reference(),
                format!("removes it from {}. Its data there is not moved", format_names(losing)),
            ),
            (true, true) => {
                (own.reference(), "copies it there, each copy with empty volumes of its own".to_owned())
            }
            (false, _) => ("application".to_owned(), "moves it".to_owned()),
        };
        let message = format!(
            "It runs in {}, and its application ({}) belongs in {to}. It stays until `federate approve {scope} -n {}` {effect}.",
            format_names(&self.location(own)),
            self.record.shape,
            self.namespace,
        );
        Event::warning(SCATTERED, message)
    }

    fn apart(&self, volumes: &Names) -> Event {
        let message = format!(
            "Its volumes are in {}, and the rest of its application runs in {}. If they do not call each other, give them separate Placements.",
            format_names(volumes),
            format_names(&self.record.members),
        );
        Event::warning(SCATTERED, message)
    }
}

/// Whether a record keeps a workload to less than a whole copy in each member.
fn is_confined(record: &Record) -> bool {
    record.volumes_in.is_some() || record.hosts.is_some() || record.mode == Mode::Divided
}

fn format_names(names: &Names) -> String {
    if names.is_empty() { "no member".to_owned() } else { name_some(&Vec::from_iter(names)) }
}
