//! The init containers: etcd's, and the API server's.

use std::{io::ErrorKind, path::Path, time::Duration};

use federate_core::model::items;
use serde_json::{Value, json};

use super::api::Etcd;
use crate::hosted::Error;

/// The cluster has never formed, so members with no data may form it.
pub const NEW: &str = "new";
/// The cluster has formed, so a member with no data may only join it.
pub const EXISTING: &str = "existing";

/// How often in a row a request must succeed. Each may ask another DNS server, and one of those may have cached that the
/// name was missing or had another address.
const CONFIRMATIONS: u32 = 12;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Twice as long as a cluster's DNS usually keeps an answer.
const DNS_TIMEOUT: Duration = Duration::from_secs(60);

/// Waits until one of the members is part of a quorum. An API server that starts sooner exits.
pub async fn await_quorum(members: &[Etcd]) {
    let is_steady = async |member: &Etcd| {
        for _ in 0..CONFIRMATIONS {
            member.check_health().await?;
        }
        Ok(())
    };
    until_one_succeeds("waiting for etcd", members, is_steady).await;
}

/// Waits until the member at `host` can start on `data_dir`. `state` is the cluster's, and `members` includes that one.
///
/// A member that has lost its data has forgotten its votes and what it acknowledged, so it must come back under a new ID.
/// It is removed from the cluster and added again, which takes a quorum of the others.
pub async fn prepare_member(
    host: &str,
    data_dir: &Path,
    state: &str,
    members: Vec<Etcd>,
) -> Result<(), Error> {
    let has_data = has_log(data_dir)
        .map_err(|error| Error::Refused(format!("cannot read {}: {error}", data_dir.display())))?;
    if has_data || state == NEW {
        return Ok(());
    }
    let others = Vec::from_iter(members.into_iter().filter(|member| member.host != host));
    let waiting = "this member's volume is empty, so it waits for a quorum of the others. If they have no data either, \
        restore a backup. docs/operations.md says how to start an empty hub for that";
    let url = format!("https://{host}:2380");
    until_one_succeeds(waiting, &others, async |peer| replace(peer, &url).await).await;
    tracing::info!("this member's volume was empty, so it joins under a new ID");
    // etcd exits unless a peer takes it at once, which needs DNS to have this pod's new address.
    let _ = tokio::time::timeout(DNS_TIMEOUT, await_acceptance(&others, &url)).await;
    Ok(())
}

/// Waits until the peers that are up list `url` to us.
async fn await_acceptance(peers: &[Etcd], url: &str) {
    let mut successes = 0;
    while successes < CONFIRMATIONS {
        successes += 1;
        for peer in peers {
            let is_listed =
                |members: Value| items(&members).iter().any(|member| member["peerURLs"][0] == url);
            if !peer.members_for_peers().await.is_ok_and(is_listed) && peer.check_health().await.is_ok() {
                successes = 0;
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}

fn has_log(data_dir: &Path) -> std::io::Result<bool> {
    match std::fs::read_dir(data_dir.join("member/wal")) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        files => {
            let paths = files?.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
            Ok(paths.iter().any(|path| path.extension().is_some_and(|extension| extension == "wal")))
        }
    }
}

async fn replace(peer: &Etcd, url: &str) -> Result<(), Error> {
    let list = peer.call("cluster/member/list", json!({"linearizable": true})).await?;
    let (ours, others): (Vec<&Value>, Vec<_>) =
        items(&list["members"]).iter().partition(|member| member["peerURLs"][0] == url);
    // A second member would be needed for the quorum from the moment that it is added.
    if others.len() < 2 {
        return Err(Error::Refused(
            "a cluster of one member cannot be joined; keep etcd.replicas as it was".into(),
        ));
    }
    for member in ours {
        peer.call("cluster/member/remove", json!({"ID": member["ID"]})).await?;
    }
    peer.call("cluster/member/add", json!({"peerURLs": [url]})).await.map(drop)
}

/// Tries each member in turn, and logs whenever the failures change.
async fn until_one_succeeds(
    waiting: &str,
    members: &[Etcd],
    attempt: impl AsyncFn(&Etcd) -> Result<(), Error>,
) {
    let mut logged = None;
    loop {
        let mut errors = Vec::new();
        for member in members {
            match attempt(member).await {
                Ok(()) => return,
                Err(error) => errors.push(error.to_string()),
            }
        }
        if logged.as_ref() != Some(&errors) {
            tracing::warn!(errors = errors.join("; "), "{waiting}");
            logged = Some(errors);
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lone_member_starts_only_with_its_data_or_in_a_new_cluster() {
        let volume = tempfile::tempdir().unwrap();
        let starts = async |state| {
            let prepared = prepare_member("a", volume.path(), state, Vec::new());
            tokio::time::timeout(Duration::from_secs(3600), prepared).await.is_ok_and(|result| result.is_ok())
        };
        assert_eq!([starts(NEW).await, starts(EXISTING).await], [true, false]);
        std::fs::create_dir_all(volume.path().join("member/wal")).unwrap();
        std::fs::write(volume.path().join("member/wal/0.tmp"), "").unwrap();
        assert!(!starts(EXISTING).await);
        std::fs::write(volume.path().join("member/wal/0-0.wal"), "").unwrap();
        assert!(starts(EXISTING).await);
    }
}
