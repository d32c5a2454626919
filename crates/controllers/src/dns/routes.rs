//! Routes: for each Service, Ingress and Gateway route, how fit each member is to serve its traffic, and at which addresses.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use federate_api::Key;
use federate_core::model::{DnsSpec, HubObject};

/// How fit a member is to serve a route, best first. A name is answered with the members that have the route's best
/// fitness, so the name has addresses for as long as any copy has an address. A poor answer beats no answer, because
/// resolvers cache a missing name for as long as the zone's SOA says, which can be far longer than our TTL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    /// Every backend has a ready endpoint in the member.
    Healthy,
    /// Only some of the backends have a ready endpoint in the member.
    Partial,
    /// The member serves, but is drained or about to lose its pods.
    Draining,
    /// The member serves from a copy that is outside the placement, and so gets no updates.
    Unplaced,
    /// The member is offline, and served when last seen.
    Offline,
    /// The member's caches are filling, or its load balancer's host name is being resolved.
    Loading,
    /// The member or its load balancer's host name cannot be read, and has never been.
    Unknown,
    /// The member has no ready endpoint, but is planned to run pods.
    Unready,
    /// The member has an address, but is not expected to get an endpoint.
    Idle,
    /// The member has no address, or its address must not be used.
    Down,
}

/// What one member offers one route.
#[derive(Clone, Debug)]
pub struct Target {
    pub fitness: Fitness,
    /// The member's tier if its pods are only a warm standby, and otherwise 0.
    pub standby: u32,
    pub addresses: BTreeSet<IpAddr>,
    /// The objects that must stay in the member while it gets traffic: the Service or Ingress, and its backends'
    /// workloads.
    pub needs: Vec<Key>,
}

impl Target {
    /// What a member offers through any of several Gateways: the addresses of the fittest.
    pub fn any_of(targets: Vec<Self>) -> Self {
        let fitness = targets.iter().map(|target| target.fitness).min().unwrap_or(Fitness::Down);
        let standby =
            targets.iter().filter(|own| own.fitness == fitness).map(|own| own.standby).min().unwrap_or(0);
        let mut merged = Self { fitness, standby, addresses: BTreeSet::new(), needs: Vec::new() };
        for target in targets.into_iter().filter(|target| target.fitness == fitness) {
            merged.addresses.extend(target.addresses);
            merged.needs.extend(target.needs);
        }
        merged
    }

    /// What a member offers a host name that several routes share. It is healthy only if all of them are.
    pub fn all_of(targets: Vec<Self>) -> Self {
        let has = |fitness| targets.iter().any(|target| target.fitness == fitness);
        let is_serving = |target: &&Self| target.fitness <= Fitness::Draining;
        let fitness = match () {
            () if has(Fitness::Loading) => Some(Fitness::Loading),
            () if has(Fitness::Draining) => Some(Fitness::Draining),
            () if has(Fitness::Healthy) && targets.iter().any(|t| t.fitness != Fitness::Healthy) => {
                Some(Fitness::Partial)
            }
            () => None,
        };
        let in_use = targets.iter().filter(|target| is_serving(target) || target.fitness == Fitness::Loading);
        let in_use: Vec<_> = in_use.flat_map(|target| target.needs.clone()).collect();
        let mut best = Self::any_of(targets);
        best.needs.extend(in_use);
        best.needs.sort();
        best.needs.dedup();
        Self { fitness: fitness.unwrap_or(best.fitness), ..best }
    }
}

/// The host names of a Gateway route, and the Gateways that serve them.
#[derive(Debug)]
pub struct Attached {
    pub hostnames: Vec<String>,
    pub gateways: Vec<Arc<HubObject>>,
}

/// A Service, an Ingress or a Gateway route that asks for names. A Gateway route may have several, each with some of its
/// names.
#[derive(Debug)]
pub struct Route {
    pub key: Key,
    /// The hub object. `None` for an orphan, which has only its standard names.
    pub object: Option<Arc<HubObject>>,
    /// For a Gateway route.
    pub attached: Option<Attached>,
    /// The Namespace's annotation that lists the allowed host names.
    pub allowed_hostnames: Option<String>,
    /// One target per member, in the order of [`RouteTable::locations`].
    pub targets: Vec<Target>,
}

impl Route {
    pub fn dns_spec(&self) -> Option<&DnsSpec> {
        self.object.as_ref()?.dns_spec()
    }

    /// The host names to publish, not yet validated.
    pub fn hostnames(&self) -> &[String] {
        let attached = self.attached.as_ref().map(|attached| &attached.hostnames);
        attached.or(self.dns_spec().map(|dns_spec| &dns_spec.hostnames)).map_or(&[], Vec::as_slice)
    }

    /// The hub objects whose statuses list the addresses. `None` for an orphan.
    pub fn balancers(&self) -> Option<&[Arc<HubObject>]> {
        let own = std::slice::from_ref(self.object.as_ref()?);
        Some(self.attached.as_ref().map_or(own, |attached| &attached.gateways))
    }

    /// Whether some member is [`Fitness::Loading`].
    pub fn is_loading(&self) -> bool {
        self.targets.iter().any(|target| target.fitness == Fitness::Loading)
    }

    /// Tells which targets to answer with: the fittest, and among those a standby only if no earlier tier is as fit.
    pub fn is_answer(&self) -> impl Fn(&Target) -> bool + use<> {
        let best = self.best();
        let tier = self
            .targets
            .iter()
            .filter(|target| Some(target.fitness) == best)
            .map(|target| target.standby)
            .min();
        move |target| (Some(target.fitness), Some(target.standby)) == (best, tier)
    }

    /// The fitness of the members to answer with, or `None` if no member is usable.
    pub fn best(&self) -> Option<Fitness> {
        let is_usable = |best: &Fitness| !matches!(best, Fitness::Loading | Fitness::Unknown | Fitness::Down);
        self.targets.iter().map(|target| target.fitness).min().filter(is_usable)
    }
}

/// A member's region and zones.
#[derive(Debug)]
pub struct Location {
    pub member: Arc<str>,
    pub region: Option<String>,
    pub zones: Vec<String>,
    /// The member is under a forced drain.
    pub is_force_drained: bool,
}

/// Every route, and what else the zone's content depends on.
#[derive(Debug, Default)]
pub struct RouteTable {
    pub locations: Vec<Location>,
    pub routes: Vec<Route>,
    /// Gateway routes that no listener takes, with the host names that they list.
    pub unattached: Vec<(Key, Vec<String>)>,
    /// Objects that are being deleted.
    pub deleted: Vec<Key>,
    /// Objects that the hub has lost, and whose copies may still serve.
    pub orphans: BTreeSet<Key>,
    /// Namespaces whose objects have been released.
    pub released: BTreeSet<Arc<str>>,
    /// Some member has been verified to belong to this hub, and no member belongs to another hub.
    pub owns_members: bool,
    /// The hub and the members have been read, so `orphans` is complete.
    pub is_complete: bool,
    /// Some readable member has lost its Cluster, and so its region and zones are unknown.
    pub has_lost_locations: bool,
    /// Some member is [`Fitness::Loading`].
    pub is_partial: bool,
    /// The loading members whose probes have not failed.
    pub awaited: Vec<Arc<str>>,
}

#[cfg(test)]
mod tests {
    use Fitness::*;

    use super::*;

    #[test]
    fn a_member_needs_one_gateway_and_every_route() {
        for (fitnesses, any, all) in [
            ([Healthy, Healthy], Healthy, Healthy),
            ([Healthy, Unready], Healthy, Partial),
            ([Healthy, Down], Healthy, Partial),
            ([Healthy, Draining], Healthy, Draining),
            ([Healthy, Loading], Healthy, Loading),
            ([Offline, Idle], Offline, Offline),
            ([Unready, Down], Unready, Unready),
        ] {
            let target = |(fitness, n): (Fitness, u8)| Target {
                fitness,
                standby: 0,
                addresses: [[192, 0, 2, n].into()].into(),
                needs: vec![],
            };
            let targets: Vec<_> = fitnesses.into_iter().zip(1..).map(target).collect();
            let merged = Target::any_of(targets.clone());
            assert_eq!((merged.fitness, Target::all_of(targets).fitness), (any, all), "{fitnesses:?}");
            assert_eq!(merged.addresses.len(), if fitnesses[0] == fitnesses[1] { 2 } else { 1 });
        }
    }
}
