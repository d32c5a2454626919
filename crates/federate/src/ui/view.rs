//! What a URL's query asks to be shown.

use std::fmt;

use federate_admin::inspect::status::Object;

/// The objects that one policy, or the default, places in one namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApplicationId {
    /// Empty for the objects that have no namespace.
    pub namespace: String,
    pub policy: Option<String>,
}

impl ApplicationId {
    pub fn of(object: &Object) -> Self {
        Self { namespace: object.namespace.clone(), policy: object.policy.clone() }
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.namespace.is_empty() { "Cluster-wide objects" } else { &self.namespace })?;
        self.policy.iter().try_for_each(|policy| write!(f, " ({policy})"))
    }
}

/// An empty text selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// `None` shows the fleet.
    pub application: Option<ApplicationId>,
    /// Part of a name.
    pub search: String,
    pub member: String,
    pub page: usize,
    /// Whose log to show.
    pub pod: String,
    pub container: String,
}

impl View {
    pub fn parse(query: &str) -> Self {
        let get = |name: &str| {
            form_urlencoded::parse(query.as_bytes())
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.into_owned())
        };
        let text = |name| get(name).unwrap_or_default();
        Self {
            application: get("namespace").map(|namespace| ApplicationId { namespace, policy: get("policy") }),
            search: text("q"),
            member: text("member"),
            page: text("page").parse().unwrap_or(0),
            pod: text("pod"),
            container: text("container"),
        }
    }

    pub fn of(application: ApplicationId) -> Self {
        Self { application: Some(application), ..Self::default() }
    }

    pub fn params(&self) -> Vec<(&'static str, String)> {
        let id = self
            .application
            .iter()
            .flat_map(|id| [("namespace", Some(id.namespace.clone())), ("policy", id.policy.clone())]);
        let page = if self.page > 0 { self.page.to_string() } else { String::new() };
        let rest = [
            ("q", &self.search),
            ("member", &self.member),
            ("page", &page),
            ("pod", &self.pod),
            ("container", &self.container),
        ];
        let rest = rest
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name, value.clone()));
        id.filter_map(|(name, value)| Some((name, value?))).chain(rest).collect()
    }

    /// A relative URL, so that the token is in no page.
    pub fn href(&self) -> String {
        format!("./?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(self.params()).finish())
    }

    pub fn finds(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.search.trim().to_lowercase())
    }

    pub fn shows_member(&self, name: &str) -> bool {
        self.member.is_empty() || self.member == name
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_link_leads_to_its_view_whatever_the_names(
            id in prop::option::of(("[&=#a-z]{0,3}", prop::option::of(".{0,5}"))),
            [search, member, pod, container] in [".{0,5}"; 4],
            page in 0..3usize,
        ) {
            let application = id.map(|(namespace, policy)| ApplicationId { namespace, policy });
            let view = View { application, search, member, page, pod, container };
            prop_assert_eq!(View::parse(view.href().strip_prefix("./?").unwrap()), view);
        }
    }
}
