//! Stores a workload's revisions on the hub, where `kubectl rollout` and Helm read them.

use federate_client::{Error, Verb, version_of};
use federate_core::{
    model::{REVISION_NUMBER, StoredRevision},
    plan::{RevisionWrite, Snapshot, revision_to_read},
};
use federate_state::{patch::status_patch, triggers::Triggers, view::View};
use serde_json::json;

/// Sets [`Snapshot::previous_template`], if a member that waits in a rollout has no copy.
pub async fn read_previous_template(view: &View, snapshot: &mut Snapshot) -> Result<(), Error> {
    if let Some((key, stored)) = revision_to_read(snapshot) {
        let live = view.hub_client.get(key).await?.filter(|live| live["metadata"]["uid"] == stored.uid);
        snapshot.previous_template = live.as_ref().map(StoredRevision::pod_template);
    }
    Ok(())
}

/// Makes one write, and enqueues the workload for the next.
pub async fn write_revision(
    view: &View,
    triggers: &Triggers,
    snapshot: &Snapshot,
    write: RevisionWrite,
) -> Result<(), Error> {
    let (key, hub) = (&snapshot.key, &view.hub);
    let (client, revisions) = (&view.hub_client, hub.revisions_for(key));
    let version = snapshot.object.as_ref().map_or(0, |object| object.version);
    match write {
        RevisionWrite::Store { number, over } => {
            // The cached manifest has lost duplicate list entries, and Helm compares templates exactly.
            let live = client.call(key, Verb::Get).await?;
            let revision = snapshot.object.as_ref().and_then(|object| object.revision());
            let Some(revision) = revision.filter(|_| version_of(&live).ok() == Some(version)) else {
                return Ok(());
            };
            let mut object = revision.render(key, &live, number);
            object["metadata"]["resourceVersion"] = over.map(|version| version.to_string()).into();
            let verb = match over {
                Some(_) => Verb::Replace(&object),
                None => Verb::Create(&object),
            };
            revisions.write(client, &revision.key(key), verb).await?;
        }
        RevisionWrite::Number(number) => {
            let annotations = json!({REVISION_NUMBER: number.to_string()});
            let patch =
                json!({"metadata": {"resourceVersion": version.to_string(), "annotations": annotations}});
            hub.cache_of(key.resource)
                .ok_or(Error::Malformed)?
                .write(client, key, Verb::Merge(&patch))
                .await?;
        }
        RevisionWrite::Retire { key, version } => {
            let patch =
                json!({"metadata": {"resourceVersion": version.to_string()}, "spec": {"replicas": 0}});
            revisions.write(client, &key, Verb::Merge(&patch)).await?;
        }
        RevisionWrite::Show { key, version, observed, ready } => {
            let status = json!({
                "observedGeneration": observed, "replicas": ready, "fullyLabeledReplicas": ready,
                "readyReplicas": ready, "availableReplicas": ready,
            });
            revisions.write(client, &key, Verb::PatchStatus(&status_patch(version, status))).await?;
        }
        // The watch enqueues the workload once the revision has left the cache.
        RevisionWrite::Drop { key, uid } => {
            return client.call(&key, Verb::Delete { uid: &uid, version: None }).await.map(drop);
        }
    }
    triggers.queue.deliver(key.clone());
    Ok(())
}
