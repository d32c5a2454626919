//! Keeps objects within the members that enforced ClusterPlacements allow, whatever placed them.

use federate_api::{Mode, Names};

use super::{Rules, Subject, Target};
use crate::model::event::Event;

/// Narrows a target. A member is not added until the labels that a policy asks about have been read.
pub fn narrow(subject: Subject<'_>, target: Target, rules: &Rules) -> Result<Target, Event> {
    let Subject { key, object, .. } = subject;
    let bounding =
        Vec::from_iter(rules.enforcing(key, object).filter(|policy| policy.spec.clusters.is_some()));
    if bounding.is_empty() || (target.mode == Mode::None && target.members.is_none()) {
        return Ok(target);
    }
    let is_allowed = |name: &&String| {
        let is_known = bounding.iter().all(|policy| {
            rules
                .cluster_infos
                .get(*name)
                .is_some_and(|own| own.labels_for(policy.spec.clusters.as_ref()).is_some())
        });
        let was_member = object.record().is_some_and(|record| record.includes(name));
        rules.forbidding(key, object, name).is_none() && (is_known || was_member)
    };
    let members: Names = match &target.members {
        Some(members) => members.iter().filter(is_allowed).cloned().collect(),
        None => rules.cluster_infos.keys().filter(is_allowed).cloned().collect(),
    };
    if members.is_empty() && target.members.as_ref().is_none_or(|members| !members.is_empty()) {
        // Selecting only forbidden members must not keep copies in them. A bound that allows no member at all is a mistake.
        let record = object.record().filter(|_| rules.cluster_infos.keys().any(|name| is_allowed(&name)));
        let (kept, forbidden): (Names, Names) = rules
            .cluster_infos
            .keys()
            .filter(|name| record.is_some_and(|record| record.includes(name)))
            .cloned()
            .partition(|name| is_allowed(&name));
        if !forbidden.is_empty() {
            return Ok(Target { members: Some(kept), ..target });
        }
        let names = Vec::from_iter(bounding.iter().map(|policy| &*policy.id)).join(" and ");
        return Err(Event::warning(
            "NoMembers",
            format!("none of its members is allowed by the enforced {names}"),
        ));
    }
    Ok(Target { members: Some(members), ..target })
}
