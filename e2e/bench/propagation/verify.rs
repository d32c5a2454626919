//! Reads the members, to check that what was timed is the whole job.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::{
    route::Route,
    workload::{self, DEPLOYMENT, EDITED_IMAGE, FIRST_IMAGE, IMAGE_PATH},
};
use crate::cluster::Cluster;

/// Fails unless each object is split evenly over all members, and exactly the first `edited` have the new
/// image.
pub async fn verify(members: &[Cluster], route: Route, objects: usize, edited: usize) -> Result<()> {
    let mut copies = HashMap::<_, Vec<_>>::new();
    for member in members {
        let keep = |copy: serde_json::Value| {
            let image = copy.pointer(IMAGE_PATH).and_then(|image| image.as_str()).unwrap_or_default();
            let replicas = copy["spec"]["replicas"].as_u64().and_then(|count| u32::try_from(count).ok());
            copies.entry(DEPLOYMENT.key_of(&copy)).or_default().push((replicas, image.to_owned()));
        };
        member.client.visit(&route.query(), keep).await?;
    }
    ensure!(copies.len() == objects, "the members hold {} objects, not {objects}", copies.len());

    let shares = workload::shares(members.len());
    for index in 0..objects {
        let key = route.key(index);
        let image = if index < edited { EDITED_IMAGE } else { FIRST_IMAGE };
        let wanted: Vec<_> = shares.iter().map(|&share| (Some(share), image.to_owned())).collect();
        let mut found = copies.remove(&Some(key.clone())).unwrap_or_default();
        // Any member may get the remainder of an uneven split.
        found.sort_by(|a, b| b.cmp(a));
        ensure!(
            found == wanted,
            "the copies of {key} have the replicas and images {found:?}, not {wanted:?}"
        );
    }
    Ok(())
}
