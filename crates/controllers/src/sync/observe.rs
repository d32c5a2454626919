//! Takes the snapshot that one reconcile plans from.
//!
//! The snapshot comes from the caches. Whether a deletion may cascade to the members takes live reads of the hub,
//! because watches of different kinds are not ordered. So does a Deployment's previous pod template, which is not cached.

use std::sync::Arc;

use federate_api::Key;
use federate_client::Error;
use federate_core::{
    kinds::Kind,
    plan::{Activity, Snapshot},
};

use super::{
    SyncController,
    kinds::{crd, helm_hook, namespace, revisions},
};

impl SyncController {
    pub(super) async fn observe(
        &self,
        key: &Key,
        kind: &'static dyn Kind,
        with_room: bool,
    ) -> Result<Snapshot, Error> {
        let view = &*self.view;
        let activity = |member: &Arc<str>, key: &Key| Activity {
            cordons: self.cordons.of(member, key),
            ..self.member_queues.of(member).activity(key)
        };
        let mut snapshot = if with_room {
            view.snapshot_with_room(key, kind, activity)
        } else {
            view.snapshot(key, kind, activity)
        };
        snapshot.settings.default_deletion = Some(self.default_deletion);
        let cascading =
            snapshot.object.as_ref().filter(|object| object.has_our_finalizer() && !object.orphans());
        if let Some(object) = cascading.filter(|object| object.deleted_at.is_some()) {
            let release = crd::release_with_crd(view, kind, key, object, self.default_deletion).await?;
            if let Some(event) = &release {
                self.recorder.report(key, &object.uid, event).await;
            }
            snapshot.may_cascade = release.is_none() && namespace::allows_cascade(view, key).await?;
        }
        revisions::read_previous_template(view, &mut snapshot).await?;
        helm_hook::confirm_deletion(view, &mut snapshot).await?;
        Ok(snapshot)
    }
}
