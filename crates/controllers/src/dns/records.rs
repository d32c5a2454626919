//! Turns routes into the names that the zone should hold. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use federate_api::{Key, keys::ALLOWED_HOSTNAMES};
use federate_core::{model::Entry, plan::Event};
use federate_dns::{Answer, Intent, InvalidName, Mark, Name, Wanted};
use federate_state::install::Identity;

use super::routes::{Fitness, Location, Route, RouteTable};

/// Keeps one object from filling a zone.
const MAX_HOSTNAMES: usize = 1000;

/// The settings that a draft depends on.
pub struct Zone<'a> {
    pub identity: &'a Identity,
    pub suffix: Name,
    pub ttl: Duration,
    pub name_servers: Vec<Name>,
}

/// What the zone should hold, and the warnings for users about names that it will not hold.
#[derive(PartialEq)]
pub struct Draft {
    pub intent: Intent,
    pub warnings: Vec<(Key, Event)>,
    /// Some name may lack the addresses of a member that is still being read.
    pub is_partial: bool,
    /// The objects that want names, by their ids.
    keys: BTreeMap<Arc<str>, Key>,
}

impl Draft {
    /// The object that wants a name.
    pub fn owner_of(&self, name: &Name) -> Option<Key> {
        self.keys.get(&self.intent.names.get(name)?.object).cloned()
    }
}

/// How an object is named in the ownership records of its names.
fn id_of(key: &Key) -> Arc<str> {
    format!("{}/{}/{}", key.resource.kind, key.namespace, key.name).into()
}

/// Computes every route's names. Where two objects want one name, the older object gets it.
pub fn draft(table: &RouteTable, zone: &Zone<'_>) -> Draft {
    let listed = table
        .orphans
        .iter()
        .map(|key| (id_of(key), false))
        .chain(table.deleted.iter().map(|key| (id_of(key), true)));
    let intent = Intent {
        federation: zone.identity.federation.clone(),
        hub: zone.identity.hub_uid.as_str().into(),
        suffix: zone.suffix.clone(),
        ttl: zone.ttl.as_secs().try_into().unwrap_or(u32::MAX),
        names: BTreeMap::new(),
        objects: listed.collect(),
        drops_unlisted: table.is_complete,
        takes_over: table.owns_members,
        released: table.released.clone(),
    };
    let mut builder = DraftBuilder {
        zone,
        locations: &table.locations,
        has_lost_locations: table.has_lost_locations,
        owners: BTreeMap::new(),
        draft: Draft { intent, warnings: Vec::new(), is_partial: table.is_partial, keys: BTreeMap::new() },
    };
    let mut routes: Vec<_> = table.routes.iter().map(ResolvedRoute::new).collect();
    routes.sort_by_key(|resolved| {
        (resolved.route.object.as_ref().map(|object| object.created), &resolved.route.key)
    });
    // Standard names come first, so that no host name can take one.
    routes.iter().for_each(|resolved| builder.add_standard_names(resolved));
    routes.iter().for_each(|resolved| builder.add_hostnames(resolved));
    builder.draft.keys =
        routes.iter().map(|resolved| (resolved.id.clone(), resolved.route.key.clone())).collect();
    for (key, hostnames) in &table.unattached {
        let mut names = hostnames.iter().filter_map(|text| text.parse::<Name>().ok());
        if let Some(name) = names.find(|name| name.is_within(&zone.suffix)) {
            let message = format!(
                "{name} is not published, since no listener of a Gateway on the hub takes this route."
            );
            builder.draft.warnings.push((key.clone(), Event::warning("DNSNameRefused", message)));
        }
    }
    builder.draft
}

/// A route, with what its names have in common.
struct ResolvedRoute<'a> {
    route: &'a Route,
    id: Arc<str>,
    /// See [`Wanted::provisional`].
    provisional: Option<BTreeSet<IpAddr>>,
}

impl<'a> ResolvedRoute<'a> {
    fn new(route: &'a Route) -> Self {
        let has = |fitness| route.targets.iter().any(|target| target.fitness == fitness);
        let best = route.best();
        let is_provisional = route.is_loading() || (best.is_none() && has(Fitness::Unknown));
        // All members share a global load balancer's address, so one member being down does not rule the address out.
        let is_shared = route.dns_spec().is_some_and(|dns_spec| dns_spec.global.is_some());
        let down = route.targets.iter().filter(|target| target.fitness >= Fitness::Unready && !is_shared);
        let provisional =
            is_provisional.then(|| down.flat_map(|target| target.addresses.iter().copied()).collect());
        Self { route, id: id_of(&route.key), provisional }
    }

    /// The addresses of the fittest members within an area, or `None` if the area has no such member.
    fn addresses(&self, locations: &[Location], is_in_area: impl Fn(&Location) -> bool) -> Option<Answer> {
        let is_answer = self.route.is_answer();
        let serving = self
            .route
            .targets
            .iter()
            .zip(locations)
            .filter(|(target, location)| is_answer(target) && is_in_area(location));
        let addresses: BTreeSet<IpAddr> =
            serving.flat_map(|(target, _)| target.addresses.iter().copied()).collect();
        (!addresses.is_empty()).then_some(Answer::Addresses(addresses))
    }

    /// The answer for the global name. If no member is known to serve but some member's state is unknown, the
    /// addresses in the hub object's status are used. If all of those are down, unready members' addresses are still
    /// better than no record.
    fn global(&self, locations: &[Location]) -> Option<Answer> {
        self.addresses(locations, |_| true).or_else(|| {
            let down = self.provisional.as_ref()?;
            let statuses: Vec<_> = self.route.balancers()?.iter().map(|object| object.status()).collect();
            let mut addresses: BTreeSet<_> = statuses
                .iter()
                .flat_map(Entry::all_in)
                .filter_map(|entry| entry.ip)
                .filter(|ip| !down.contains(ip))
                .collect();
            if addresses.is_empty() {
                let unready = self.route.targets.iter().filter(|target| target.fitness < Fitness::Down);
                addresses.extend(unready.flat_map(|target| &target.addresses));
            }
            Some(Answer::Addresses(addresses))
        })
    }
}

struct DraftBuilder<'a> {
    zone: &'a Zone<'a>,
    locations: &'a [Location],
    has_lost_locations: bool,
    /// The object that each name belongs to. An object keeps a name while it has no address.
    owners: BTreeMap<Name, &'a Key>,
    draft: Draft,
}

impl<'a> DraftBuilder<'a> {
    fn warn(&mut self, resolved: &ResolvedRoute<'_>, reason: &'static str, message: String) {
        self.draft.warnings.push((resolved.route.key.clone(), Event::warning(reason, message)));
    }

    /// Parses a name, or warns if the name is invalid or leaves no room for its ownership record.
    fn name(&mut self, resolved: &ResolvedRoute<'_>, text: &str) -> Option<Name> {
        let name = text.parse().map_err(|error: InvalidName| format!("{error}.")).and_then(|name| {
            match Mark::name_for(&name) {
                Ok(_) => Ok(name),
                Err(_) => Err(format!("{name} is too long for DNS, with the record that marks it as ours.")),
            }
        });
        name.map_err(|why| self.warn(resolved, "DNSNameInvalid", why)).ok()
    }

    /// Gives a name to a route, or warns if another object has the name.
    fn assign(&mut self, resolved: &ResolvedRoute<'a>, name: &Name, answer: Option<Answer>) {
        let owner = *self.owners.entry(name.clone()).or_insert(&resolved.route.key);
        if *owner != resolved.route.key {
            // The warning must not reveal the names of another tenant's objects.
            let owner = if owner.namespace == resolved.route.key.namespace {
                owner.to_string()
            } else {
                "an object of another namespace".into()
            };
            self.warn(resolved, "DNSConflict", format!("{name} belongs to {owner}, which is older."));
        } else if let Some(answer) = answer {
            let wanted =
                Wanted { object: resolved.id.clone(), answer, provisional: resolved.provisional.clone() };
            self.draft.intent.names.insert(name.clone(), wanted);
        }
    }

    fn add_standard_names(&mut self, resolved: &ResolvedRoute<'a>) {
        let (Route { key, object, .. }, locations, suffix) =
            (resolved.route, self.locations, &self.zone.suffix);
        self.draft.intent.objects.insert(resolved.id.clone(), object.is_some() && !self.has_lost_locations);
        if resolved.route.dns_spec().is_some_and(|dns_spec| !dns_spec.has_standard_names) {
            return;
        }
        let prefix = format!("{}.{}.{}.svc", key.name, key.namespace, self.zone.identity.federation);
        let Some(global) = self.name(resolved, &format!("{prefix}.{suffix}")) else { return };
        self.assign(resolved, &global, resolved.global(locations));

        for region in
            locations.iter().filter_map(|location| location.region.as_ref()).collect::<BTreeSet<_>>()
        {
            let Some(regional) = self.name(resolved, &format!("{prefix}.{region}.{suffix}")) else {
                continue;
            };
            let is_in_region = |location: &Location| location.region.as_ref() == Some(region);
            self.assign(
                resolved,
                &regional,
                resolved.addresses(locations, is_in_region).or_else(|| Some(Answer::Alias(global.clone()))),
            );

            for zone in locations
                .iter()
                .filter(|location| is_in_region(location))
                .flat_map(|location| &location.zones)
                .collect::<BTreeSet<_>>()
            {
                let Some(zonal) = self.name(resolved, &format!("{prefix}.{zone}.{region}.{suffix}")) else {
                    continue;
                };
                let addresses = resolved
                    .addresses(locations, |location| is_in_region(location) && location.zones.contains(zone));
                self.assign(resolved, &zonal, addresses.or_else(|| Some(Answer::Alias(regional.clone()))));
            }
        }
    }

    fn add_hostnames(&mut self, resolved: &ResolvedRoute<'a>) {
        let (Some(dns_spec), suffix) = (resolved.route.dns_spec(), &self.zone.suffix) else { return };
        // An Ingress or a Gateway route may have hosts outside the zone that someone else publishes, so those raise no warning.
        let is_ours = |text: &&String| {
            dns_spec.has_standard_names || !text.parse::<Name>().is_ok_and(|name| !name.is_within(suffix))
        };
        let mut texts = BTreeSet::new();
        for text in resolved.route.hostnames().iter().filter(is_ours) {
            if texts.len() == MAX_HOSTNAMES && !texts.contains(text) {
                let message = format!("Only its first {MAX_HOSTNAMES} host names are published.");
                self.warn(resolved, "DNSNameRefused", message);
                break;
            }
            texts.insert(text);
        }
        for text in texts {
            let Some(name) = self.name(resolved, text) else { continue };
            if text.contains('_') {
                self.warn(
                    resolved,
                    "DNSNameInvalid",
                    format!("{name} has an underscore, which no host name may."),
                );
            } else if !name.is_within(suffix) {
                self.warn(
                    resolved,
                    "DNSNameRefused",
                    format!("{name} is outside {suffix}, which this federation manages."),
                );
            } else if !self.is_allowed(&name, resolved.route.allowed_hostnames.as_deref().unwrap_or_default())
            {
                self.warn(
                    resolved,
                    "DNSNameRefused",
                    format!("{name} is not allowed by the Namespace's annotation {ALLOWED_HOSTNAMES}."),
                );
            } else {
                self.assign(resolved, &name, resolved.global(self.locations));
            }
        }
    }

    /// `patterns` are comma-separated names. `*.NAME` allows every name below NAME except the zone's name servers,
    /// because whoever has a name server's name can answer for the whole zone.
    fn is_allowed(&self, name: &Name, patterns: &str) -> bool {
        let is_server = |server: &Name| {
            server == name || name.wildcard_base().is_some_and(|base| server.is_within(&base))
        };
        let is_below = |base: Name| {
            *name != base && name.is_within(&base) && !self.zone.name_servers.iter().any(is_server)
        };
        let mut patterns = patterns.split(',').filter_map(|pattern| pattern.trim().parse::<Name>().ok());
        patterns.any(|pattern| {
            (pattern == *name && name.wildcard_base().is_none())
                || pattern.wildcard_base().is_some_and(is_below)
        })
    }
}

#[cfg(test)]
mod tests {
    use Fitness::*;
    use federate_core::{
        kinds::{Kind, Service},
        model::HubObject,
    };
    use proptest::{collection, prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::{super::routes::Target, *};

    fn route(name: &str, created: i64, hostname: &str, fitnesses: [Fitness; 3]) -> Route {
        let key = Service.resource().key("shop", name);
        let object = json!({
            "metadata": {
                "uid": name, "resourceVersion": "1", "creationTimestamp": jiff::Timestamp::from_second(created).unwrap(),
                "annotations": {"federate.dev/hostname": hostname},
            },
            "spec": {"type": "LoadBalancer"},
            "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.3"}, {"ip": "192.0.2.9"}]}},
        });
        let target = |(fitness, n): (Fitness, u8)| Target {
            fitness,
            standby: 0,
            addresses: [[192, 0, 2, n].into()].into(),
            needs: vec![],
        };
        Route {
            object: Some(Arc::new(HubObject::read(&Service, &key, object, "prod").unwrap())),
            key,
            attached: None,
            allowed_hostnames: Some("example, *.shop.example, *.svc.example".into()),
            targets: fitnesses.into_iter().zip(1..).map(target).collect(),
        }
    }

    fn draft_of(routes: Vec<Route>) -> Draft {
        let location = |(region, zones): (&str, &[&str])| Location {
            member: "m".into(),
            region: Some(region.into()),
            zones: zones.iter().map(|z| z.to_string()).collect(),
            is_force_drained: false,
        };
        let locations = [("eu", &["a", "b"][..]), ("eu", &["b"]), ("us", &["a"])].map(location).into();
        let identity = Identity { arrival: String::new(), federation: "prod".into(), hub_uid: "hub".into() };
        draft(
            &RouteTable { locations, routes, ..RouteTable::default() },
            &Zone {
                identity: &identity,
                suffix: "example".parse().unwrap(),
                ttl: Duration::from_secs(30),
                name_servers: vec!["ns.shop.example".parse().unwrap()],
            },
        )
    }

    /// The answers at zones a and b of eu, at eu, and globally; addresses by their last digit.
    fn answers(fitnesses: [Fitness; 3]) -> [String; 4] {
        let names = draft_of(vec![route("web", 0, "", fitnesses)]).intent.names;
        ["a.eu.", "b.eu.", "eu.", ""].map(|level| {
            match names.get(&format!("web.shop.prod.svc.{level}example").parse().unwrap()) {
                Some(Wanted { answer: Answer::Addresses(all), provisional, .. }) => all
                    .iter()
                    .map(|ip| ip.to_string().split_off(8))
                    .chain(provisional.as_ref().map(|_| "?".into()))
                    .collect(),
                Some(Wanted { answer: Answer::Alias(target), .. }) => {
                    target.as_str().replace("web.shop.prod.svc.", "to ")
                }
                None => "none".into(),
            }
        })
    }

    #[test]
    fn names_fall_back_from_zone_to_region_to_global() {
        assert_eq!(answers([Healthy, Healthy, Healthy]), ["1", "12", "12", "123"]);
        assert_eq!(answers([Draining, Healthy, Offline]), ["to eu.example", "2", "2", "2"]);
        assert_eq!(answers([Down, Unknown, Healthy]), ["to eu.example", "to eu.example", "to example", "3"]);
        assert_eq!(answers([Down, Down, Down]), ["to eu.example", "to eu.example", "to example", "none"]);
    }

    #[test]
    fn a_standby_is_dark_until_no_earlier_tier_is_as_fit() {
        for (fitnesses, last_digit) in [
            ([Healthy, Healthy, Healthy], 1),
            ([Partial, Healthy, Healthy], 2),
            ([Offline, Unready, Healthy], 3),
            ([Partial, Partial, Down], 1),
        ] {
            let mut route = route("web", 0, "", fitnesses);
            route.targets.iter_mut().zip(0..).for_each(|(target, tier)| target.standby = tier);
            let names = draft_of(vec![route]).intent.names;
            let answered = names.values().filter(|wanted| matches!(wanted.answer, Answer::Addresses(_)));
            let only = Answer::Addresses([[192, 0, 2, last_digit].into()].into());
            assert_eq!(answered.map(|wanted| &wanted.answer).find(|answer| **answer != only), None);
            assert_eq!(names[&"web.shop.prod.svc.example".parse().unwrap()].answer, only);
        }
    }

    #[test]
    fn only_a_lack_of_addresses_empties_a_name() {
        assert_eq!(answers([Unready, Unready, Unready]), answers([Healthy, Healthy, Healthy]));
        assert_eq!(answers([Idle, Unready, Down])[3], "2");
        assert_eq!(answers([Idle, Down, Idle])[3], "13");
        assert_eq!(answers([Offline, Unready, Idle])[3], "1");
        assert_eq!(answers([Unknown, Unknown, Unready])[3], "9?");
        assert_eq!(answers([Partial, Draining, Partial])[3], "13");
        assert_eq!(answers([Down, Draining, Offline])[3], "2");
        assert_eq!(answers([Unplaced, Draining, Unplaced])[3], "2");
        assert_eq!(answers([Unplaced, Down, Offline])[3], "1");
        assert_eq!(answers([Offline, Down, Offline])[3], "13");
        assert_eq!(answers([Unknown, Unknown, Down])[3], "9?");
        assert_eq!(answers([Healthy, Loading, Down])[3], "1?");
    }

    #[test]
    fn a_member_that_cannot_be_seen_does_not_empty_a_name_that_others_have_addresses_for() {
        let mut route = route("web", 0, "", [Unknown, Unready, Down]);
        route.targets[0].addresses.clear();
        Arc::make_mut(route.object.as_mut().unwrap()).status_json = Some("{}".into());
        let names = draft_of(vec![route]).intent.names;
        let global = &names[&"web.shop.prod.svc.example".parse().unwrap()];
        assert_eq!(global.answer, Answer::Addresses([[192, 0, 2, 2].into()].into()));
    }

    #[test]
    fn an_orphan_gets_its_standard_names_and_loses_no_other() {
        let owned = || route("web", 0, "", [Healthy, Down, Healthy]);
        let intent = draft_of(vec![Route { object: None, ..owned() }]).intent;
        assert_eq!(intent.names, draft_of(vec![owned()]).intent.names);
        assert_eq!(intent.objects, [("Service/shop/web".into(), false)].into());
    }

    #[test]
    fn host_names_beyond_the_limit_are_refused_and_displace_none() {
        let names = Vec::from_iter((0..=MAX_HOSTNAMES).rev().map(|n| format!("{n}.shop.example")));
        for (count, warned) in [(MAX_HOSTNAMES, 0), (MAX_HOSTNAMES + 1, 1)] {
            let twice = [&names[..count], &names[..1]].concat().join(",");
            let Draft { intent, warnings, .. } = draft_of(vec![route("web", 0, &twice, [Healthy; 3])]);
            let published = |name: &&String| intent.names.contains_key(&name.parse().unwrap());
            assert!(names.iter().filter(published).eq(&names[..MAX_HOSTNAMES]));
            assert_eq!(warnings.len(), warned);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_host_name_is_published_only_under_a_pattern_that_covers_it(
            name in r"(a?[ab]\.){1,3}example",
            patterns in collection::vec(r" ?(\*\.?)?(a?[ab]\.){0,2}example ?|\*|[^,]{0,4}", 0..4),
        ) {
            let covers = |pattern: &String| match pattern.trim().strip_prefix("*.") {
                Some(base) => name.ends_with(&format!(".{base}")),
                None => pattern.trim() == name,
            };
            let route = Route { allowed_hostnames: Some(patterns.join(",")), ..route("web", 0, &name, [Healthy; 3]) };
            let is_published = draft_of(vec![route]).intent.names.contains_key(&name.parse().unwrap());
            prop_assert_eq!(is_published, patterns.iter().any(covers));
        }
    }

    #[test]
    fn a_name_leads_back_to_the_object_that_wants_it() {
        let draft = draft_of(vec![route("web", 0, "www.shop.example", [Healthy; 3])]);
        let owners =
            ["www.shop.example", "other.shop.example"].map(|name| draft.owner_of(&name.parse().unwrap()));
        assert_eq!(owners, [Some(Service.resource().key("shop", "web")), None]);
    }

    #[test]
    fn a_host_name_must_be_allowed_and_goes_to_the_older_object() {
        let up = [Healthy; 3];
        let long = format!("{}.shop.example", vec!["x".repeat(58); 4].join("."));
        let Draft { intent, warnings, .. } = draft_of(vec![
            route("young", 2, "www.shop.example", up),
            route("old", 1, "WWW.shop.example., example", up),
            route("thief", 0, "old.shop.prod.svc.example", up),
            route(
                "bad",
                3,
                &format!(
                    "ns.shop.example,*.shop.example,shop.example,elsewhere.test,_federate.www.shop.example,a b.example,{long}"
                ),
                up,
            ),
        ]);
        for name in ["www.shop.example", "example", "old.shop.prod.svc.example"] {
            assert_eq!(&*intent.names[&name.parse().unwrap()].object, "Service/shop/old");
        }
        let warned: Vec<_> =
            warnings.iter().map(|(key, event)| format!("{} {}", key.name, event.reason)).collect();
        let [invalid, refused] = ["bad DNSNameInvalid", "bad DNSNameRefused"];
        assert_eq!(
            warned,
            [
                "thief DNSConflict",
                "young DNSConflict",
                refused,
                invalid,
                invalid,
                refused,
                refused,
                refused,
                invalid
            ]
        );
        assert_eq!(intent.names.values().filter(|wanted| &*wanted.object == "Service/shop/bad").count(), 6);
    }
}
