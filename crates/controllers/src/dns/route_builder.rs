//! Builds the routes: reads from the caches which members can serve each Service, Ingress and Gateway route.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use federate_api::{Key, Record, Resource};
use federate_core::{
    kinds::{Ingress, Kind, Service},
    model::{Entry, Exposure, HubObject, MemberObject, gateway},
};
use federate_dns::{Lookup, Name, Resolver};
use federate_informer::Health;
use federate_state::view::View;
use tokio::time::Instant;

use super::{
    backends::{Backend, Namespace, Workload, current_record},
    gateways::{self, Attachment, Hosts},
    member_state::MemberState,
    routes::{Attached, Fitness, Route, RouteTable, Target},
};

/// How long an endpoint may still show as ready after the member's workload was scaled to zero.
const ENDPOINT_GRACE: Duration = Duration::from_secs(10);

/// Whether some member's caches are still filling for the first time.
pub fn is_loading(view: &View) -> bool {
    !view.hub.has_loaded() || view.awaits(|store| store.revision() == 0 && store.is_loading())
}

/// The objects through which traffic enters a member: a Service, an Ingress, or a Gateway with one of its routes.
struct Entrance<'a> {
    /// The object that has the addresses.
    balancer: &'a Key,
    /// Every object, the above included, with its placement record. The first is the one that names the backends.
    objects: Vec<(&'a Key, Option<&'a Record>)>,
}

impl Entrance<'_> {
    fn keys(&self) -> impl Iterator<Item = &Key> {
        self.objects.iter().map(|(key, _)| *key)
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        self.objects.iter().filter_map(|(_, record)| *record)
    }
}

/// Builds route tables, and holds the state that lasts from one build to the next.
pub struct RouteBuilder<'a> {
    view: &'a View,
    resolver: &'a Resolver,
    /// Whether orphans get routes. The built-in server needs that, because it has no earlier records to keep for
    /// them.
    serves_orphans: bool,
    /// Until a member has been seen, an empty fleet may mean that the hub has lost its Clusters.
    has_seen_members: bool,
    /// For each route and member, when a backend last had pods that were planned to go.
    last_emptying: HashMap<(Key, Arc<str>), Instant>,
    /// The load balancers' host names in the current build. The resolver forgets all other names.
    hosts: HashSet<Name>,
}

impl<'a> RouteBuilder<'a> {
    pub fn new(view: &'a View, resolver: &'a Resolver, serves_orphans: bool) -> Self {
        Self {
            view,
            resolver,
            serves_orphans,
            has_seen_members: false,
            last_emptying: HashMap::new(),
            hosts: HashSet::new(),
        }
    }

    pub fn build(&mut self) -> RouteTable {
        let (hub, policy_snapshot) = (&self.view.hub, self.view.policy_snapshot());
        self.has_seen_members |= !policy_snapshot.members.is_empty();
        self.last_emptying.retain(|_, seen| seen.elapsed() < ENDPOINT_GRACE);
        self.hosts.clear();
        let members = policy_snapshot
            .members
            .iter()
            .zip(policy_snapshot.rules.cluster_infos.values())
            .zip(self.view.outages(&policy_snapshot));
        let gateway_kinds = gateways::resources(hub);
        let states: Vec<_> = members
            .map(|((member, cluster_info), outage)| {
                MemberState::new(member, cluster_info, outage, &gateway_kinds)
            })
            .collect();
        let namespaces =
            hub.cache_of(&Resource::NAMESPACE).map(|kind_cache| kind_cache.all()).unwrap_or_default();
        let mut table = RouteTable {
            locations: states.iter().map(MemberState::location).collect(),
            is_complete: self.has_seen_members
                && hub.is_synced()
                && gateway_kinds.iter().filter_map(|kind| hub.cache_of(kind)).all(|cache| cache.is_synced())
                && !states.iter().any(MemberState::is_loading),
            has_lost_locations: states
                .iter()
                .any(|state| state.cluster_info.labels.is_none() && state.unread_fitness.is_none()),
            released: namespaces
                .into_iter()
                .filter(|(_, object)| object.is_released)
                .map(|(key, _)| key.name)
                .collect(),
            owns_members: states
                .iter()
                .any(|state| state.member.stores().iter().any(|store| store.is_synced()))
                && !states.iter().any(|state| state.member.with_health(Health::is_taken_over)),
            ..RouteTable::default()
        };

        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for resource in [Service.resource(), Ingress.resource()].into_iter().chain(gateway_kinds) {
            for (key, object) in hub.cache_of(resource).iter().flat_map(|cache| cache.all()) {
                if table.released.contains(&key.namespace) {
                    continue;
                }
                if object.deleted_at.is_some() && !hub.is_paused(&key) {
                    table.deleted.push(key);
                } else if object.dns_spec().is_some() && self.has_seen_members && !gateway::has_role(resource)
                {
                    by_namespace.entry(key.namespace.clone()).or_default().push((key, Some(object)));
                }
            }
            let copies = states
                .iter()
                .flat_map(|state| state.member.stores_of(resource))
                .flat_map(|store| store.all());
            table.orphans.extend(copies.map(|(key, _)| key).filter(|key| hub.has_forgotten(key)));
        }
        for key in
            table.orphans.iter().filter(|key| self.serves_orphans && key.resource == Service.resource())
        {
            let mut copies = states.iter().filter_map(|state| state.copy(key));
            if !table.released.contains(&key.namespace) && copies.any(|copy| !copy.balancer().is_empty()) {
                by_namespace.entry(key.namespace.clone()).or_default().push((key.clone(), None));
            }
        }
        for (namespace, exposed) in by_namespace {
            self.add_routes(&namespace, exposed, &states, &mut table.routes);
        }
        if self.has_seen_members {
            let hosts = gateways::hosts(hub, &mut table);
            self.add_gateway_routes(hosts, &states, &mut table.routes);
        }
        self.resolver.retain(|host| self.hosts.contains(host));
        for (index, MemberState { member, unread_fitness, .. }) in states.iter().enumerate() {
            // An unread member may have orphans that have no route yet.
            let is_loading = *unread_fitness == Some(Fitness::Loading)
                || table.routes.iter().any(|route| route.targets[index].fitness == Fitness::Loading);
            table.is_partial |= is_loading;
            if is_loading && member.with_health(|health| health.fault.is_none()) {
                table.awaited.push(member.name().clone());
            }
        }
        // An orphan's names stay as they are, unless the orphan is seen to serve.
        table.routes.retain(|route| {
            route.object.is_some() || route.best().is_some_and(|best| best < Fitness::Offline)
        });
        table
    }

    fn add_routes(
        &mut self,
        namespace: &str,
        exposed: Vec<(Key, Option<Arc<HubObject>>)>,
        states: &[MemberState<'_>],
        routes: &mut Vec<Route>,
    ) {
        let hub = &self.view.hub;
        let contents = Namespace::read(hub, namespace, states);
        for (key, object) in exposed {
            let services: Vec<_> = match object.as_ref().and_then(|object| object.dns_spec()) {
                Some(dns_spec) => {
                    dns_spec.backends.iter().map(|name| Service.resource().key(namespace, name)).collect()
                }
                None => vec![key.clone()],
            };
            let backends: Vec<_> = services
                .iter()
                .filter_map(|service| contents.backend(hub, service, *service == key))
                .collect();
            let entrance = Entrance {
                balancer: &key,
                objects: vec![(&key, object.as_deref().and_then(current_record))],
            };
            let targets =
                states.iter().map(|state| self.target(&entrance, &backends, state, states)).collect();
            let allowed_hostnames = contents.allowed_hostnames.clone();
            routes.push(Route { key, object, attached: None, allowed_hostnames, targets });
        }
    }

    fn add_gateway_routes(&mut self, all: Vec<Hosts>, states: &[MemberState<'_>], routes: &mut Vec<Route>) {
        let hub = &self.view.hub;
        let attachments = all.iter().flat_map(|hosts| &hosts.attachments);
        let keys = attachments.flat_map(|attachment| attachment.backends.iter().chain([&attachment.route.0]));
        let names: BTreeSet<_> = keys.map(|key| key.namespace.clone()).collect();
        let namespaces: HashMap<_, _> =
            names.into_iter().map(|name| (name.clone(), Namespace::read(hub, &name, states))).collect();
        for Hosts { names, attachments } in all {
            let Some((key, object)) = attachments.first().map(|oldest| oldest.route.clone()) else {
                continue;
            };
            let mut by_member: Vec<_> = states.iter().map(|_| Vec::new()).collect();
            // A route that only redirects works in every member, and must not speak for one that lacks the others' pods.
            let has_backends = attachments.iter().any(|attachment| !attachment.backends.is_empty());
            let counts = |of_route: &&[Arc<Attachment>]| {
                of_route.iter().any(|own| own.backends.is_empty() != has_backends)
            };
            for of_route in attachments.chunk_by(|a, b| a.route.0 == b.route.0).filter(counts) {
                let services = of_route.iter().take(1).flat_map(|attachment| &attachment.backends);
                let backends: Vec<_> = services
                    .filter_map(|service| namespaces.get(&service.namespace)?.backend(hub, service, false))
                    .collect();
                for (state, targets) in states.iter().zip(&mut by_member) {
                    let parents = of_route
                        .iter()
                        .map(|attachment| self.gateway_target(attachment, &backends, state, states));
                    targets.push(Target::any_of(parents.collect()));
                }
            }
            let gateways = attachments.iter().map(|attachment| attachment.gateway.1.clone()).collect();
            routes.push(Route {
                allowed_hostnames: namespaces
                    .get(&key.namespace)
                    .and_then(|namespace| namespace.allowed_hostnames.clone()),
                key,
                object: Some(object),
                attached: Some(Attached { hostnames: names, gateways }),
                targets: by_member.into_iter().map(Target::all_of).collect(),
            });
        }
    }

    /// Rates one member for one route at one Gateway.
    fn gateway_target(
        &mut self,
        Attachment { route, gateway, parent, .. }: &Attachment,
        backends: &[Backend<'_>],
        state: &MemberState<'_>,
        all: &[MemberState<'_>],
    ) -> Target {
        let objects = [route, gateway].map(|(key, object)| (key, current_record(object)));
        let entrance = Entrance { balancer: &gateway.0, objects: objects.into() };
        let target = self.target(&entrance, backends, state, all);
        let is_refusing = |copy: Arc<MemberObject>| match copy.exposure.as_deref() {
            Some(Exposure::Route { rejected_by }) => rejected_by.contains(parent),
            Some(Exposure::Balancer { is_down, .. }) => *is_down,
            _ => false,
        };
        match entrance.keys().filter_map(|key| state.copy(key)).any(is_refusing) {
            true => Target { fitness: target.fitness.max(Fitness::Idle), needs: Vec::new(), ..target },
            false => target,
        }
    }

    /// Rates one member for one entrance.
    fn target(
        &mut self,
        entrance: &Entrance<'_>,
        backends: &[Backend<'_>],
        state: &MemberState<'_>,
        all: &[MemberState<'_>],
    ) -> Target {
        let (name, unread_fitness) = (state.member.name(), state.unread_for(entrance.keys()));
        let has_rest = entrance.keys().all(|key| key == entrance.balancer || state.copy(key).is_some());
        let balancer = state.copy(entrance.balancer).filter(|_| has_rest);
        let resolved = self.resolve(balancer.as_deref().map_or(&[], MemberObject::balancer));
        let runs_in = |backend: &Backend<'_>, state: &MemberState<'_>| {
            backend.workloads.iter().any(|workload| workload.share(state) > 0)
        };
        let needs = || {
            let mut needs: Vec<_> = entrance.keys().cloned().collect();
            for backend in backends {
                // Protect the workloads that keep replicas here, since all of them could be evicted before the next
                // build. A departing workload needs no protection while another workload serves the Service.
                let is_any_staying = runs_in(backend, state);
                let needed =
                    backend.workloads.iter().filter(|workload| !is_any_staying || workload.share(state) > 0);
                needs.extend(needed.map(|workload| workload.key.clone()));
            }
            needs
        };
        let running =
            backends.iter().flat_map(|backend| &backend.workloads).filter(|own| own.share(state) > 0);
        let standby =
            running.map(|own| own.plan()?.standby.get(&**name).copied()).min().flatten().unwrap_or(0);
        // A member that cannot serve gets no traffic, so none of its objects need protection.
        let not_serving = |fitness| Target {
            fitness,
            standby,
            addresses: resolved.clone().unwrap_or_default(),
            needs: if fitness == Fitness::Loading { needs() } else { Vec::new() },
        };
        let is_empty_by_plan = |backend: &Backend<'_>| {
            let has_none = |workload: &&Workload| {
                workload.plan().is_some_and(|plan| plan.surplus_in(name) == 0) && workload.share(state) == 0
            };
            !backend.workloads.is_empty() && backend.workloads.iter().all(has_none)
        };
        let served = backends.iter().filter(|backend| backend.is_ready_in(name)).count();
        // A copy outside the placement is an orphan, as after a restore. Such a copy counts only while it is seen to
        // serve.
        let is_unplaced = entrance.records().any(|record| !record.concerns(name));
        let is_leaving = entrance.records().any(|record| record.leaving.contains(&**name));
        let is_unserved = served == 0 && !backends.is_empty();
        let addresses = match (unread_fitness, &resolved) {
            _ if is_unplaced && (unread_fitness.is_some() || !state.is_presumed_up) => {
                return not_serving(Fitness::Down);
            }
            (Some(_), _) if !backends.is_empty() && backends.iter().all(is_empty_by_plan) => {
                return not_serving(Fitness::Down);
            }
            (Some(fitness), _) => return not_serving(fitness),
            _ if is_unserved && is_unplaced => return not_serving(Fitness::Down),
            (_, Err(fitness)) => return not_serving(*fitness),
            _ if is_unserved => {
                // A backend without a workload on the hub may get its pods back as well.
                let is_to_run =
                    |backend: &Backend<'_>| backend.workloads.is_empty() || runs_in(backend, state);
                let is_staying = state.is_presumed_up && !is_leaving && state.cluster_info.drain.is_none();
                let expects_pods = is_staying && backends.iter().any(is_to_run);
                return not_serving(if expects_pods { Fitness::Unready } else { Fitness::Idle });
            }
            (_, Ok(addresses)) => addresses.clone(),
        };

        // Departing pods are kept for their traffic only if another member is planned to take that traffic over.
        let has_successor = |backend: &Backend<'_>| {
            let mut others = all.iter().filter(|other| other.member.name() != name);
            others.any(|other| {
                runs_in(backend, other)
                    && entrance.records().all(|record| record.includes(other.member.name()))
            })
        };
        let is_emptying = |backend: &Backend<'_>| {
            let has_pods =
                |workload: &&Workload| state.copy(&workload.key).is_some_and(|copy| copy.replicas > Some(0));
            !runs_in(backend, state) && backend.workloads.iter().any(has_pods)
        };
        if (is_leaving || backends.iter().any(is_emptying)) && !backends.iter().any(has_successor) {
            return not_serving(Fitness::Idle);
        }
        let key = entrance.objects[0].0;
        if backends.iter().any(is_emptying) {
            self.last_emptying.insert((key.clone(), name.clone()), Instant::now());
        }
        let is_losing_pods = !backends.iter().all(|b| runs_in(b, state))
            && self.last_emptying.contains_key(&(key.clone(), name.clone()));
        let fitness = match () {
            () if !state.is_presumed_up => Fitness::Offline,
            () if is_unplaced => Fitness::Unplaced,
            () if is_leaving || is_losing_pods || state.cluster_info.drain.is_some() => Fitness::Draining,
            () if served < backends.len() => Fitness::Partial,
            () => Fitness::Healthy,
        };
        Target { fitness, standby, addresses, needs: needs() }
    }

    /// A load balancer's addresses or, if it has none, the fitness that follows. An entry's IP is preferred to its
    /// host name.
    fn resolve(&mut self, entries: &[Entry]) -> Result<BTreeSet<IpAddr>, Fitness> {
        let (mut addresses, mut fallback) = (BTreeSet::new(), Fitness::Down);
        for entry in entries {
            addresses.extend(entry.ip);
            if let (None, Some(host)) = (entry.ip, &entry.hostname) {
                self.hosts.insert(host.clone());
                match self.resolver.lookup(host) {
                    Lookup::Found(found) => addresses.extend(found),
                    Lookup::Pending => fallback = Fitness::Loading,
                    Lookup::Failed => fallback = fallback.min(Fitness::Unknown),
                }
            }
        }
        if addresses.is_empty() || fallback == Fitness::Loading { Err(fallback) } else { Ok(addresses) }
    }
}
