//! The removals that wait for approval however few they are.

use federate_api::Names;

use super::{Policy, Rules, Subject, limits};
use crate::model::{event::name_some, items};

/// Kinds that hold data.
const WITH_DATA: [(&str, &str); 4] =
    [("", "Namespace"), ("", "PersistentVolume"), ("", "PersistentVolumeClaim"), ("apps", "StatefulSet")];
/// Where a Pod, a workload and a CronJob list their pods' volumes.
const VOLUMES: [&str; 3] =
    ["/spec/volumes", "/spec/template/spec/volumes", "/spec/jobTemplate/spec/template/spec/volumes"];
/// Volumes whose data stays behind in the member, or is deleted with the pod's claim.
const DATA_VOLUMES: [&str; 2] = ["persistentVolumeClaim", "ephemeral"];

/// Why a removal needs approval.
#[derive(Clone, Debug, PartialEq)]
pub enum ApprovalReason {
    /// These members were selected until their zones, region or cloud changed, which no user edits.
    Observed(Names),
    /// The policy lists these names, which no member has.
    UnknownNames(Names),
    /// The object holds data, or its pods mount a volume that does.
    Data,
    /// The object is a custom resource, and its operator may delete data with it.
    Custom,
    /// The object is a custom resource that has been running whole under the policy that now divides it. That removes no
    /// copy, but shrinks each.
    Division,
    /// The object is a quota or limit range, in a member that a Placement of its namespace selects.
    Limit,
    /// An enforced policy allows none of the object's members.
    Nowhere,
}

impl ApprovalReason {
    /// Why an object's removal from the `removed` members always needs approval, if it does. `observed` are the members
    /// that the object leaves because their zones, region or cloud changed. `is_last` says that no member is left.
    pub fn of(
        subject: Subject<'_>,
        policy: Option<&Policy>,
        (removed, is_last): (&Names, bool),
        observed: Names,
        rules: &Rules,
    ) -> Option<Self> {
        if removed.is_empty() {
            return None;
        }
        let listed = policy.and_then(|policy| policy.spec.clusters.as_ref()?.names.as_ref());
        let is_unlisted = listed.is_some_and(|listed| removed.iter().any(|name| !listed.contains(name)));
        let unknown: Names =
            listed.into_iter().flatten().filter(|name| is_unlisted && !rules.knows(name)).cloned().collect();
        Some(match () {
            () if !observed.is_empty() => Self::Observed(observed),
            () if !unknown.is_empty() => Self::UnknownNames(unknown),
            () if subject.is_custom => Self::Custom,
            () if has_data(subject) => Self::Data,
            () if limits::is_needed_in(subject.key, removed, rules) => Self::Limit,
            () if is_last && policy.is_some_and(|policy| policy.spec.enforced) => Self::Nowhere,
            () => return None,
        })
    }
}

/// Writes a clause that can follow "since".
impl std::fmt::Display for ApprovalReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let list = |names: &Names| name_some(&Vec::from_iter(names));
        match self {
            Self::Observed(members) => {
                write!(f, "{} was selected before its zones, region or cloud changed", list(members))
            }
            Self::UnknownNames(names) => write!(f, "its policy names {}, which is no member", list(names)),
            Self::Data => f.write_str("it holds or uses data there"),
            Self::Custom | Self::Division => f.write_str("a custom resource may own data there"),
            Self::Nowhere => f.write_str("an enforced policy allows none of its members"),
            Self::Limit => f.write_str("a Placement can run pods there, which it limits"),
        }
    }
}

fn has_data(Subject { key, object, .. }: Subject<'_>) -> bool {
    WITH_DATA.contains(&(key.resource.group, key.resource.kind))
        || object.manifest.as_ref().is_some_and(|manifest| {
            let content = manifest.content();
            let mut volumes = VOLUMES.iter().filter_map(|path| content.pointer(path)).flat_map(items);
            volumes.any(|volume| DATA_VOLUMES.iter().any(|source| volume[source].is_object()))
        })
}
