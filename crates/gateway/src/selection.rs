//! Translates a client's selectors, which speak of objects as they are shown, into those for members.
//!
//! A term on a value that the gateway rewrites is left out of the member's query, and checked afterwards.

/// Labels whose values differ between a hub object and what a member makes for its copy.
pub const TEMPLATE_HASH: &str = federate_core::model::TEMPLATE_HASH;
pub const JOB_UID: [&str; 2] = ["batch.kubernetes.io/controller-uid", "controller-uid"];

#[derive(Debug, Default, PartialEq)]
pub struct Selection {
    /// The only member that can have a match.
    pub member: Option<String>,
    /// The client asks for an object of this name, which names no member.
    pub bare_name: Option<String>,
    /// The label selector for members.
    pub labels: String,
    /// The field selector for members.
    pub fields: String,
    /// Labels that an object must have, before or after they are rewritten.
    pub wanted_labels: Vec<(String, String)>,
    /// Names that an object must not be shown under.
    pub unwanted_names: Vec<String>,
    /// The UID that an Event's object must have, in the member or on the hub.
    pub involved_uid: Option<String>,
}

/// Splits at the commas that are neither escaped nor within parentheses.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let (mut is_in_set, mut is_escaped) = (false, false);
    let is_end = move |c: char| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        match c {
            _ if was_escaped => {}
            '\\' => is_escaped = true,
            '(' | ')' => is_in_set = c == '(',
            ',' => return !is_in_set,
            _ => {}
        }
        false
    };
    selector.split(is_end).filter(|term| !term.trim().is_empty())
}

/// The key, whether it must equal the value, and the value.
fn comparison(term: &str) -> Option<(&str, bool, &str)> {
    let (key, value) = term.split_once('=')?;
    let value = value.strip_prefix('=').unwrap_or(value).trim();
    Some(key.strip_suffix('!').map_or((key.trim(), true, value), |key| (key.trim(), false, value)))
}

impl Selection {
    /// Reads selectors that the hub has accepted.
    pub fn new(labels: &str, fields: &str, is_member: impl Fn(&str) -> bool) -> Self {
        let mut selection = Self::default();
        let mut kept = Vec::new();
        for term in terms(labels) {
            match comparison(term) {
                Some((key, true, value)) if key == TEMPLATE_HASH || JOB_UID.contains(&key) => {
                    selection.wanted_labels.push((key.into(), value.into()));
                }
                _ => kept.push(term.to_owned()),
            }
        }
        selection.labels = std::mem::take(&mut kept).join(",");
        for term in terms(fields) {
            match comparison(term) {
                Some((key @ ("metadata.name" | "involvedObject.name"), true, value)) => {
                    let qualified = value.rsplit_once('.').filter(|(_, member)| is_member(member));
                    match qualified {
                        Some((_, member)) => selection.member = Some(member.into()),
                        None if key == "metadata.name" => selection.bare_name = Some(value.into()),
                        None => {}
                    }
                    kept.push(format!("{key}={}", qualified.map_or(value, |(name, _)| name)));
                }
                Some(("metadata.name", false, value)) => selection.unwanted_names.push(value.into()),
                Some(("involvedObject.uid", true, value)) => selection.involved_uid = Some(value.into()),
                _ => kept.push(term.to_owned()),
            }
        }
        Self { fields: kept.join(","), ..selection }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn select(labels: &str, fields: &str) -> Selection {
        Selection::new(labels, fields, |name| name == "eu")
    }

    #[test]
    fn shown_names_become_a_member_and_its_own_name() {
        let found = select("", "metadata.name==web.1.eu,status.phase!=Failed");
        assert_eq!(
            (found.member.as_deref(), &*found.fields),
            (Some("eu"), "metadata.name=web.1,status.phase!=Failed")
        );
        let found = select("", "metadata.name=web.us");
        assert_eq!((found.member, found.bare_name.as_deref()), (None, Some("web.us")));
        let found = select("", "involvedObject.name=web,involvedObject.uid=u,metadata.name!=a.eu");
        assert_eq!((&*found.fields, found.involved_uid.as_deref()), ("involvedObject.name=web", Some("u")));
        assert_eq!((found.bare_name, found.unwanted_names), (None, vec!["a.eu".to_owned()]));
    }

    #[test]
    fn rewritten_labels_are_checked_afterwards() {
        let found = select("app in (a,b), pod-template-hash = x,!canary", "");
        assert_eq!(found.labels, "app in (a,b),!canary");
        assert_eq!(found.wanted_labels, [(TEMPLATE_HASH.to_owned(), "x".to_owned())]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn other_selectors_reach_members_unchanged(terms in prop::collection::vec(r"[a-c]{1,2}(!?=[a-c]?| in \(a,b\)|=a\\,metadata.name\\=x)", 0..4)) {
            let selector = terms.join(",");
            let wanted = Selection { labels: selector.clone(), fields: selector.clone(), ..Selection::default() };
            prop_assert_eq!(select(&selector, &selector), wanted);
        }
    }
}
