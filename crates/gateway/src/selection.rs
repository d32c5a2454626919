//! Translates a client's selectors, which speak of objects as they are shown, into those for members.
//!
//! A term on a value that the gateway rewrites is left out of the member's query, and checked afterwards.

use federate_api::Labels;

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
    /// The terms on labels that are rewritten.
    pub label_terms: Vec<LabelTerm>,
    /// The terms name two objects, so no member has a match. The hub authorises only the first of them.
    pub is_contradictory: bool,
    /// Names that an object must not be shown under.
    pub unwanted_names: Vec<String>,
    /// The UID that an Event's object must have, in the member or on the hub.
    pub involved_uid: Option<String>,
}

/// That a label is, or is not, one of some values.
#[derive(Debug, PartialEq)]
pub struct LabelTerm {
    key: String,
    is_in: bool,
    values: Vec<String>,
}

impl LabelTerm {
    /// `None` for a term that only asks whether a label exists.
    fn parse(term: &str) -> Option<Self> {
        let (key, is_in, values) = comparison(term).or_else(|| {
            let (head, values) = term.trim().strip_suffix(')')?.split_once('(')?;
            let (key, operator) = head.trim().rsplit_once(char::is_whitespace)?;
            Some((key.trim(), operator == "in", values))
        })?;
        Some(Self {
            key: key.into(),
            is_in,
            values: values.split(',').map(|value| value.trim().into()).collect(),
        })
    }

    /// A value counts whether it is the member's or the one that is shown.
    pub fn matches(&self, labels: [&Labels; 2]) -> bool {
        labels.iter().filter_map(|labels| labels.get(&self.key)).any(|value| self.values.contains(value))
            == self.is_in
    }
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
            match LabelTerm::parse(term) {
                Some(term) if term.key == TEMPLATE_HASH || JOB_UID.contains(&&*term.key) => {
                    selection.label_terms.push(term)
                }
                _ => kept.push(term.to_owned()),
            }
        }
        selection.labels = std::mem::take(&mut kept).join(",");
        let mut names = std::collections::HashMap::new();
        for term in terms(fields) {
            match comparison(term) {
                Some((key @ ("metadata.name" | "involvedObject.name"), true, value)) => {
                    let qualified = value.rsplit_once('.').filter(|(_, member)| is_member(member));
                    selection.is_contradictory |=
                        names.insert(key, value).is_some_and(|other| other != value);
                    match qualified {
                        Some((_, member)) => {
                            selection.is_contradictory |=
                                selection.member.replace(member.into()).is_some_and(|other| other != member);
                        }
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
        assert_eq!(found.label_terms.len(), 1);
        let [own, shown] =
            ["own", "x"].map(|value| Labels::from([(TEMPLATE_HASH.to_owned(), value.to_owned())]));
        let terms = [
            "=x",
            "==own",
            " in (a, x)",
            "!=a",
            " notin (a,b)",
            "!=x",
            "!=own",
            " notin(x)",
            " in (a)",
            "=a",
        ];
        let matches = terms
            .map(|term| select(&format!("{TEMPLATE_HASH}{term}"), "").label_terms[0].matches([&own, &shown]));
        assert_eq!(matches, [true, true, true, true, true, false, false, false, false, false]);
    }

    #[test]
    fn a_second_name_selects_nothing() {
        let is_empty = |fields| Selection::new("", fields, |name| name.len() == 2).is_contradictory;
        assert!(
            is_empty("metadata.name=db.eu,metadata.name=db.us")
                && is_empty("metadata.name=db,metadata.name=db.us")
        );
        assert!(is_empty("metadata.name=e.eu,involvedObject.name=db.us"));
        assert!(!is_empty("metadata.name=e.eu,metadata.name=e.eu,involvedObject.name=db.eu"));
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
