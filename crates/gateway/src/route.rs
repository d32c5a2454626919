//! Reads what a request is about from its path and query.

use federate_api::Resource;
use federate_core::kinds::{Claim, Job, Kind, Pod};
use percent_encoding::percent_decode_str;

pub const METRICS_GROUP: &str = "metrics.k8s.io";

/// A kind of which the gateway shows members' objects beside the hub's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merged {
    Pods,
    Jobs,
    Claims,
    Events,
}

impl Merged {
    pub const ALL: [Self; 4] = [Self::Pods, Self::Jobs, Self::Claims, Self::Events];

    pub fn resource(self) -> &'static Resource {
        match self {
            Self::Pods => Pod.resource(),
            Self::Jobs => Job.resource(),
            Self::Claims => Claim.resource(),
            Self::Events => &Resource::EVENT,
        }
    }

    /// The path of the collection, in all namespaces if `namespace` is empty.
    pub fn path(self, namespace: &str) -> String {
        let resource = self.resource();
        let root = if resource.group.is_empty() { "api" } else { "apis" };
        let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
        format!("/{root}/{}/{scope}{}", resource.api_version(), resource.plural)
    }
}

/// A path below `/api` or `/apis`. A part that the path lacks is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub group: String,
    pub version: String,
    pub namespace: String,
    pub plural: String,
    pub name: String,
    pub subresource: String,
}

/// Whether a text can be a segment of a path to a member as it is.
pub fn is_plain(segment: &str) -> bool {
    segment.len() <= 512
        && segment.starts_with(|c: char| c.is_ascii_alphanumeric())
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:_".contains(&byte))
}

impl Target {
    /// `None` for any other path, and for one with a segment that is not plain. Only the hub gets those.
    pub fn parse(path: &str) -> Option<Self> {
        let path = path.strip_prefix('/')?;
        let decode = |segment| percent_decode_str(segment).decode_utf8().ok().filter(|text| is_plain(text));
        let decoded: Vec<_> =
            path.strip_suffix('/').unwrap_or(path).split('/').map(decode).collect::<Option<_>>()?;
        let segments = Vec::from_iter(decoded.iter().map(|segment| &**segment));
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis"] => ("", "", &[][..]),
            ["apis", group] => (*group, "", &[][..]),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let [group, version, namespace] = [group, version, namespace].map(str::to_owned);
        (rest.len() <= 3).then(|| Self {
            group,
            version,
            namespace,
            plural: part(0),
            name: part(1),
            subresource: part(2),
        })
    }

    pub fn merged(&self) -> Option<Merged> {
        let is_it = |merged: &Merged| {
            let resource = merged.resource();
            (resource.group, resource.version, resource.plural)
                == (&*self.group, &*self.version, &*self.plural)
        };
        Merged::ALL.into_iter().find(is_it).filter(|_| self.name.is_empty() || !self.namespace.is_empty())
    }
}

/// A request's query.
#[derive(Clone, Debug, Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(query: Option<&str>) -> Self {
        Self(form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect())
    }

    /// The first value, or an empty text.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// An API server takes every value but `0` and `false` for true.
    pub fn is_set(&self, name: &str) -> bool {
        let value = self.0.iter().find(|(key, _)| key == name);
        value.is_some_and(|(_, value)| value != "0" && !value.eq_ignore_ascii_case("false"))
    }
}

/// A path with those of the parameters that have a value.
pub fn with_query(path: &str, params: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!("{path}?{}", query.extend_pairs(params.iter().filter(|(_, value)| !value.is_empty())).finish())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn paths_are_read_as_an_api_server_reads_them() {
        let parts = |path: &str| {
            let Target { group, version, namespace, plural, name, subresource } = Target::parse(path)?;
            Some([group, version, namespace, plural, name, subresource].join("|"))
        };
        assert_eq!(parts("/api/v1/namespaces/shop/pods/web%2Eeu/log").unwrap(), "|v1|shop|pods|web.eu|log");
        assert_eq!(parts("/apis/batch/v1/jobs/").unwrap(), "batch|v1||jobs||");
        assert_eq!(parts("/api/v1/namespaces/pods").unwrap(), "|v1||namespaces|pods|");
        assert_eq!(parts("/api/v1/namespaces/shop/finalize").unwrap(), "|v1||namespaces|shop|finalize");
        for path in
            ["/version", "/api/v1/namespaces/a/pods/..", "/api/v1/namespaces/a%2Fb/pods", "/api/v1//pods"]
        {
            assert_eq!(parts(path), None, "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_part_of_a_target_can_change_a_members_path(path in r"/api/v1/namespaces(/(a|pods|\.|%2[eEfF]|%3[fF]|%25|#|é){0,2}){1,4}") {
            if let Some(Target { namespace, name, subresource, .. }) = Target::parse(&path) {
                for part in [namespace, name, subresource] {
                    prop_assert!(!part.contains(['/', '?', '%', '#']) && !part.starts_with('.'), "{part}");
                }
            }
        }
    }
}
