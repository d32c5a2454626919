//! Ready counts for a user who may not read the members, from the pods that the gateway shows them.

use std::collections::BTreeMap;

use super::Pod;
use crate::inspect::status::{CopyStatus, Pods, Report, State};

/// A copy that is short of ready pods becomes not ready, and so does the report.
pub fn add_to(report: &mut Report, pods: &[Pod]) {
    let mut counts = BTreeMap::<_, BTreeMap<_, Pods>>::new();
    for pod in pods.iter().filter(|pod| !pod.is_over) {
        let of_owner = counts.entry((&*pod.namespace, &*pod.owner)).or_default();
        let count = of_owner.entry(&*pod.member).or_default();
        *count = Pods { ready: count.ready + u32::from(pod.is_ready), wanted: count.wanted + 1 };
    }
    for object in &mut report.objects {
        let owner = object.reference();
        let Some(by_member) = counts.get(&(&*object.namespace, &*owner)) else { continue };
        object.copies.retain(|copy| !copy.is_of_unnamed_members());
        for member in by_member.keys() {
            if object.copies.iter().all(|copy| copy.member != *member) {
                object.copies.push(CopyStatus::new(member, State::Placed, None));
            }
        }
        for copy in &mut object.copies {
            let Pods { ready, wanted } = by_member.get(&*copy.member).copied().unwrap_or_default();
            let wanted = wanted.max(copy.share.unwrap_or(0));
            copy.pods = Some(Pods { ready, wanted });
            if ready < wanted && copy.state == State::Placed {
                (copy.state, object.healthy, report.healthy) = (State::NotReady, false, false);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inspect::status::{EVERY_MEMBER, Object};

    fn counted(copies: Vec<CopyStatus>, pods: &[(&str, bool)]) -> (Vec<String>, bool) {
        let pod = |&(member, is_ready): &(&str, bool)| Pod {
            member: member.into(),
            owner: "deployment/web".into(),
            is_ready,
            ..Pod::default()
        };
        let object = Object { kind: "Deployment".into(), name: "web".into(), copies, ..Object::default() };
        let mut report = Report { healthy: true, objects: vec![object], ..Report::default() };
        add_to(&mut report, &Vec::from_iter(pods.iter().map(pod)));
        let describe = |copy: &CopyStatus| {
            let Pods { ready, wanted } = copy.pods.unwrap();
            format!("{} {ready}/{wanted}", copy.member)
        };
        (report.objects[0].copies.iter().map(describe).collect(), report.healthy)
    }

    #[test]
    fn pods_that_were_never_made_are_wanted_and_unnamed_members_get_their_names() {
        let share =
            |name, share| CopyStatus { share: Some(share), ..CopyStatus::new(name, State::Placed, None) };
        let short = counted(vec![share("eu", 3), share("us", 1)], &[("eu", true)]);
        assert_eq!(short, (vec!["eu 1/3".into(), "us 0/1".into()], false));
        for is_ready in [true, false] {
            let everywhere = vec![CopyStatus::new(EVERY_MEMBER, State::Placed, None)];
            let wanted = vec!["eu 1/1".into(), format!("us {}/1", u8::from(is_ready))];
            assert_eq!(counted(everywhere, &[("eu", true), ("us", is_ready)]), (wanted, is_ready));
        }
    }
}
