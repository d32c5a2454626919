//! Keeps etcd's database within its quota, and lets it take writes again once it was full.

use federate_core::model::items;
use serde_json::json;

use super::api::{Etcd, REWRITE_DEADLINE, Usage};
use crate::hosted::Error;

/// A member answers nothing while it is defragmented, so that is done only to a file that nears its quota, and only if
/// it frees a twentieth of that quota.
fn needs_defragmenting(usage: &Usage) -> bool {
    usage.size > usage.quota / 4 * 3 && usage.size.saturating_sub(usage.in_use) > usage.quota / 20
}

/// Whether writes would not fill the database again at once.
fn has_room(usage: &Usage) -> bool {
    usage.size < usage.quota / 20 * 19
}

/// `usages` has the state of each of the `members`. Nothing is done while one does not answer, unless the database is
/// full, since the others may then be the whole quorum.
pub async fn reclaim_space(members: &[Etcd], usages: Vec<Result<Usage, Error>>) -> Result<(), Error> {
    let (mut up, mut all_up) = (Vec::new(), Ok(()));
    for (member, usage) in members.iter().zip(usages) {
        match usage {
            Ok(usage) => up.push((member, usage)),
            Err(error) => all_up = Err(error),
        }
    }
    up.sort_by_key(|(_, usage)| usage.is_leader);
    let Some(&(first, Usage { revision, .. })) = up.first() else { return all_up };
    let alarms = first.call("maintenance/alarm", json!({"action": "GET"})).await?;
    let full = Vec::from_iter(items(&alarms["alarms"]).iter().filter(|alarm| alarm["alarm"] == "NOSPACE"));
    let mut has_compacted = false;
    if full.is_empty() {
        all_up?;
    } else {
        // The API server compacts with a write, which a full database refuses. This fails if it was done before.
        let request = json!({"revision": revision.to_string(), "physical": true});
        has_compacted = first.call_within(REWRITE_DEADLINE, "kv/compaction", request).await.is_ok();
    }

    for (member, usage) in &mut up {
        if has_compacted || needs_defragmenting(usage) {
            member.call_within(REWRITE_DEADLINE, "maintenance/defragment", json!({})).await?;
            member.check_health().await?;
            let before = std::mem::replace(usage, member.usage().await?).size;
            tracing::info!(member = member.host, before, after = usage.size, "defragmented");
        }
    }
    if !full.is_empty() && !up.iter().all(|(_, usage)| has_room(usage)) {
        return Err(Error::Refused(
            "its database is full of live objects, so the hub takes no writes; raise --quota-backend-bytes in \
             etcd.extraArgs, and enlarge the volumes first if need be"
                .into(),
        ));
    }
    for alarm in &full {
        let request = json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": "NOSPACE"});
        first.call("maintenance/alarm", request).await?;
    }
    if !full.is_empty() {
        tracing::info!("etcd's database was full, and takes writes again");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_file_with_much_free_space_is_defragmented() {
        let needs =
            |(size, in_use)| needs_defragmenting(&Usage { size, in_use, quota: 1000, ..Usage::default() });
        assert_eq!(
            [(700, 10), (760, 10), (760, 720), (1000, 900), (1000, 990)].map(needs),
            [false, true, false, true, false]
        );
    }
}
