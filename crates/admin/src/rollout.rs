//! `federate rollout`. It reads and annotates policies only, so a tenant needs no right beyond those to their Placement.

use federate_api::{
    Key, PlacementSpec, PlacementStatus, ReleasePhase as Phase, ReleaseStatus,
    keys::{ABORT, PROMOTE},
    resources::{CLUSTER_PLACEMENT, PLACEMENT},
};
use federate_client::{Client, Query, Verb};
use federate_core::model::text;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{CommandError, wait::poll};

/// How long a command waits for edits to become a release.
const BEGIN_SECONDS: u64 = 15;

/// Which releases a command is about.
pub struct Selection {
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    /// `NAME`, `placement/NAME` or `clusterplacement/NAME`.
    pub policy: Option<String>,
}

/// The last release of one policy in one namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyRelease {
    /// The policy.
    pub policy: Key,
    /// The release.
    pub status: ReleaseStatus,
    stored: Value,
}

impl PolicyRelease {
    /// Whether it has halted, or is being or has been rolled back.
    pub fn has_failed(&self) -> bool {
        [Phase::Halted, Phase::RollingBack, Phase::RolledBack].contains(&self.status.phase)
    }

    /// Whether nothing more happens to it until something changes.
    pub fn has_ended(&self) -> bool {
        [Phase::Complete, Phase::Halted, Phase::RolledBack].contains(&self.status.phase)
    }

    /// The first wave with members that needs approval and has not begun.
    fn next_approval(&self) -> Option<String> {
        let waves = PlacementSpec::deserialize(&self.stored["spec"]).ok()?.rollout?.waves;
        let mut waiting =
            self.status.waves.iter().filter(|wave| ["Waiting", "AwaitingApproval"].contains(&&*wave.state));
        Some(
            waiting.find(|own| waves.iter().any(|wave| wave.approval && wave.name == own.name))?.name.clone(),
        )
    }
}

impl Selection {
    fn names(&self, key: &Key) -> bool {
        self.policy.as_deref().is_none_or(|given| match given.split_once('/') {
            Some((kind, name)) => {
                *name == *key.name
                    && [key.resource.kind, key.resource.plural]
                        .iter()
                        .any(|own| own.eq_ignore_ascii_case(kind))
            }
            None => *given == *key.name,
        })
    }

    /// The selected policies that have a rollout.
    pub(crate) async fn policies(&self, hub: &Client) -> Result<Vec<(Key, Value)>, CommandError> {
        let namespace = self.namespace.as_deref().unwrap_or_default();
        let own = hub.list(&Query::within(PLACEMENT, namespace)).await.map_err(CommandError::Hub)?;
        let shared = match hub.list(&Query::within(CLUSTER_PLACEMENT, "")).await {
            Err(error) if error.code() == Some(403) => Vec::new(),
            listed => listed.map_err(CommandError::Hub)?,
        };
        let keyed =
            [(PLACEMENT, own), (CLUSTER_PLACEMENT, shared)].into_iter().flat_map(|(resource, objects)| {
                objects.into_iter().filter_map(move |object| Some((resource.key_of(&object)?, object)))
            });
        Ok(keyed.filter(|(key, object)| self.names(key) && object["spec"]["rollout"].is_object()).collect())
    }

    /// The selected releases. It fails if no selected policy has a rollout.
    pub async fn read(&self, hub: &Client) -> Result<Vec<PolicyRelease>, CommandError> {
        let staging = self.policies(hub).await?;
        if staging.is_empty() {
            let which = self.policy.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
            let place = self
                .namespace
                .as_ref()
                .map(|name| format!(" for the namespace {name:?}"))
                .unwrap_or_default();
            return Err(CommandError::Refused(format!("there is no policy{which} with a rollout{place}")));
        }
        Ok(self.releases_of(staging))
    }

    pub(crate) fn releases_of(&self, policies: Vec<(Key, Value)>) -> Vec<PolicyRelease> {
        let releases = policies.into_iter().flat_map(|(policy, stored)| {
            let all = PlacementStatus::deserialize(&stored["status"]).unwrap_or_default().releases;
            all.into_iter().map(move |status| PolicyRelease {
                policy: policy.clone(),
                status,
                stored: stored.clone(),
            })
        });
        releases
            .filter(|release| self.namespace.as_ref().is_none_or(|own| *own == release.status.namespace))
            .collect()
    }

    /// The one release that is under way or has halted. With an `id`, it must be that one. `advice` is for a user who
    /// has none.
    async fn under_way(
        &self,
        hub: &Client,
        id: Option<&str>,
        advice: &str,
    ) -> Result<PolicyRelease, CommandError> {
        let begun = poll(BEGIN_SECONDS, || async {
            let releases = self.read(hub).await?;
            Ok(releases.iter().all(|release| release.status.phase != Phase::Pending).then_some(releases))
        });
        let refuse = |why: String| Err(CommandError::Refused(why));
        let Some(mut releases) = begun.await? else {
            return refuse("a release has yet to begin, because edits go on or no controller runs".into());
        };
        releases.retain(|release| {
            ![Phase::Complete, Phase::RollingBack, Phase::RolledBack].contains(&release.status.phase)
                && id.is_none_or(|id| release.status.id == id)
        });
        match (&releases[..], id) {
            ([release], _) => Ok(release.clone()),
            ([], Some(id)) => {
                refuse(format!("the release {id:?} is not under way; a new edit may have replaced it"))
            }
            ([], None) => refuse(format!("no release is under way; {advice}")),
            (several, _) => {
                let policies = Vec::from_iter(several.iter().map(|release| release.policy.to_string()));
                refuse(format!(
                    "several policies have a release under way; name one of {}",
                    policies.join(", ")
                ))
            }
        }
    }

    /// Approves the next wave that needs it, and returns the release and the wave.
    pub async fn promote(
        &self,
        hub: &Client,
        id: Option<&str>,
    ) -> Result<(PolicyRelease, String), CommandError> {
        let release =
            self.under_way(hub, id, "`federate rollout status` shows how the last one ended").await?;
        let id = &release.status.id;
        let wave = release.next_approval().ok_or_else(|| {
            CommandError::Refused(format!(
                "no wave of the release {id} needs approval. {}",
                release.status.message
            ))
        })?;
        annotate(hub, &release, PROMOTE, format!("{id}/{wave}")).await?;
        Ok((release, wave))
    }

    /// Asks for the release to be rolled back, and returns it.
    pub async fn abort(&self, hub: &Client, id: Option<&str>) -> Result<PolicyRelease, CommandError> {
        let advice = "to take back one that is complete, apply the earlier manifests";
        let release = self.under_way(hub, id, advice).await?;
        if release.status.phase == Phase::Progressing
            && release.status.waves.iter().all(|wave| ["Done", "Skipped"].contains(&&*wave.state))
        {
            return Err(CommandError::Refused(
                "every wave has ended; to take the release back, apply the earlier manifests".into(),
            ));
        }
        annotate(hub, &release, ABORT, release.status.id.clone()).await?;
        Ok(release)
    }
}

/// Adds an entry to a policy's annotation, and drops those for releases that have been replaced.
async fn annotate(
    hub: &Client,
    release: &PolicyRelease,
    name: &str,
    entry: String,
) -> Result<(), CommandError> {
    loop {
        let policy = hub.call(&release.policy, Verb::Get).await.map_err(CommandError::Hub)?;
        let releases = PlacementStatus::deserialize(&policy["status"]).unwrap_or_default().releases;
        let is_kept = |own: &&str| {
            *own != entry && releases.iter().any(|release| own.split('/').next() == Some(&release.id))
        };
        let kept = text(&policy["metadata"]["annotations"][name]).split(',').map(str::trim).filter(is_kept);
        let value = Vec::from_iter(kept.chain([&*entry])).join(",");
        let metadata =
            json!({"resourceVersion": policy["metadata"]["resourceVersion"], "annotations": {name: value}});
        match hub.call(&release.policy, Verb::Merge(&json!({"metadata": metadata}))).await {
            Err(error) if error.code() == Some(409) => {}
            written => return written.map(drop).map_err(CommandError::Hub),
        }
    }
}
