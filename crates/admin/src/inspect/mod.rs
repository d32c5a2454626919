//! The commands that read a whole federation: `plan`, `approve`, `drain`, `status`, `prune` and `join --dry-run`.
//!
//! An [`Inspector`] fills the same caches as the controller and runs the same planning, so these commands work whether or
//! not a controller is running.

mod approval;
mod describe;
mod diff;
mod drain;
mod dry_run;
mod join_preview;
mod preview;
mod prune;
mod released;
mod restored_tombstones;
pub mod status;
pub mod text;

use std::{sync::Arc, time::Duration};

pub use approval::{Held, Scope};
pub use describe::{Effect, Preview};
pub use drain::{Maintenance, Obstacle, Remaining, set_maintenance};
pub use dry_run::Document;
use federate_api::{
    Key, Resource,
    resources::{CLUSTER, CLUSTER_PLACEMENT, PLACEMENT},
};
use federate_client::Client;
use federate_core::model::MemberObject;
use federate_informer::Store;
use federate_state::{
    Environment,
    caches::{Caches, Purpose},
    install,
    view::View,
};
pub use join_preview::{JoinEffect, JoinPreview};
pub use prune::{Leftover, Pruned};
pub use released::{ReleasedCopies, ReleasedFilter};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{CommandError, membership::identity};

/// How long to wait for a member that neither answers nor fails, from the last list that any member has completed.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(8);
const POLL: Duration = Duration::from_millis(20);

/// Watches a federation's hub and members until it is dropped. Only [`Self::approve`] and [`Self::prune`] write.
pub struct Inspector {
    federation: Arc<str>,
    view: Arc<View>,
    caches: Arc<Caches>,
    _task: AbortOnDropHandle<()>,
}

impl Inspector {
    /// Reads the hub, and every member that answers. That takes an administrator's rights on the hub.
    pub async fn open(hub: Client) -> Result<Self, CommandError> {
        let identity = identity(&hub).await?;
        let settings = install::stored_settings(&hub).await.map_err(CommandError::Hub)?;
        let caches =
            Arc::new(Caches::new(Environment::of_command(hub), &identity, settings, Purpose::Command));
        let running = caches.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move { match running.run().await {} }));

        let view = caches.view.clone();
        while !view.hub.is_synced() {
            view.hub.error().map_or(Ok(()), |error| Err(CommandError::Hub(error)))?;
            sleep(POLL).await;
        }
        caches.cluster_controller.loaded().await;
        let inspector = Self { federation: identity.federation, view, caches, _task: task };
        inspector.await_members().await;
        Ok(inspector)
    }

    /// Waits until members have been read for every kind that is in use.
    async fn await_members(&self) {
        self.caches.kind_registry.update_member_watches();
        let is_used = |store: &Store<MemberObject>| {
            self.view.hub.cache_of(store.resource()).is_some_and(|kind_cache| !kind_cache.is_empty())
        };
        let (mut deadline, mut most_synced) = (Instant::now() + MEMBER_TIMEOUT, 0);
        let members = self.view.policy_snapshot().members.clone();
        while (self.view.awaits(|store| store.is_loading() || (store.is_stopped() && is_used(store)))
            || members.iter().any(|member| member.is_reading_capacity(true)))
            && Instant::now() < deadline
        {
            sleep(POLL).await;
            // Members that are slow, or many, are still being read.
            let stores = self.view.fleet.members().into_iter().flat_map(|member| member.stores());
            let synced = stores.filter(|store| store.is_synced()).count();
            if synced > most_synced {
                (deadline, most_synced) = (Instant::now() + MEMBER_TIMEOUT, synced);
            }
        }
    }

    /// The federated kinds, each with whether it is namespaced.
    fn federated(&self) -> Vec<(&'static Resource, bool)> {
        self.view
            .hub
            .kind_caches()
            .iter()
            .map(|kind_cache| (kind_cache.resource(), kind_cache.kind.is_namespaced()))
            .collect()
    }

    /// The policy kinds and Cluster, followed by the federated kinds.
    fn resources(&self) -> Vec<(&'static Resource, bool)> {
        [vec![(PLACEMENT, true), (CLUSTER_PLACEMENT, false), (CLUSTER, false)], self.federated()].concat()
    }
}

/// kubectl's short names for the kinds that people ask about most. A `Resource` has no short names, and reading them
/// from discovery would cost every command a request for each API group.
const SHORT_NAMES: [(&str, &str); 15] = [
    ("cj", "cronjobs"),
    ("cm", "configmaps"),
    ("crd", "customresourcedefinitions"),
    ("deploy", "deployments"),
    ("ds", "daemonsets"),
    ("hpa", "horizontalpodautoscalers"),
    ("ing", "ingresses"),
    ("ns", "namespaces"),
    ("po", "pods"),
    ("pv", "persistentvolumes"),
    ("pvc", "persistentvolumeclaims"),
    ("rs", "replicasets"),
    ("sa", "serviceaccounts"),
    ("sts", "statefulsets"),
    ("svc", "services"),
];

/// Reads `KIND/NAME`, where the kind may be plural, short and in any case, and may be followed by `.GROUP`.
fn find_resource(known: &[(&'static Resource, bool)], text: &str, namespace: &str) -> Option<Key> {
    let (kind, name) = text.split_once('/')?;
    let (kind, group) = kind.split_once('.').map_or((kind, None), |(kind, group)| (kind, Some(group)));
    let kind = SHORT_NAMES.iter().find(|(short, _)| *short == kind).map_or(kind, |(_, plural)| plural);
    let (resource, is_namespaced) = known.iter().find(|(r, _)| {
        (kind.eq_ignore_ascii_case(r.kind) || kind.eq_ignore_ascii_case(r.plural))
            && group.is_none_or(|group| group == r.group)
    })?;
    Some(resource.key(if *is_namespaced { namespace } else { "" }, name))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_spelling_of_a_kind_finds_the_object_and_no_other_word_does(
            kind in r"(deploy|[dD]eployment[sS]?|DEPLOYMENT)(\.apps)?",
            stray in "[^/sS]",
            name in r"\PC{1,9}",
        ) {
            let deployments = federate_core::kinds::Kind::resource(&federate_core::kinds::Deployment);
            let find = |text: String| find_resource(&[(CLUSTER, false), (deployments, true)], &text, "shop");
            prop_assert_eq!(find(format!("{kind}/{name}")), Some(deployments.key("shop", &name)));
            prop_assert_eq!((find(format!("{kind}{stray}/{name}")), find(kind)), (None, None));
        }
    }
}
