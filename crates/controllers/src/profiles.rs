//! Publishes a ClusterProfile of SIG Multicluster for each member, from its Cluster.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{
    Cluster, Key, Resource,
    conditions::READY,
    is_leaving,
    keys::{HUB_ONLY, PUBLISHED_BY, REGION, ZONE},
    resources::definition_of,
};
use federate_client::{Verb, version_of};
use federate_state::{cache::Cache, patch::status_patch, view::View};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    derived::{Failure, OwnerLabel},
    schemas::{conditions, definition, keyed, list, object},
};

const PROFILE: &Resource =
    &Resource::new("multicluster.x-k8s.io", "v1alpha1", "ClusterProfile", "clusterprofiles");
const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
const PERIOD: Duration = Duration::from_secs(1);

/// Where profiles go, and how their readers reach members.
#[derive(Clone)]
pub struct Profiles {
    /// The hub's namespace that holds them.
    pub namespace: String,
    /// The gateway's URL. Without one, a profile names no way to its member.
    pub gateway_url: Option<String>,
}

struct Publisher<'a> {
    view: &'a View,
    profiles: &'a Profiles,
    federation: &'a str,
    published: Cache<Value>,
    /// The last status that was written to each profile, and the version that it gave. Someone else's CRD may drop a
    /// field, and the status would otherwise be written for ever.
    written: parking_lot::Mutex<HashMap<Key, (Value, u64)>>,
}

/// Runs until dropped. A hub with no members gets no CRD.
pub async fn run(view: &View, federation: &str, profiles: &Profiles) -> Infallible {
    let published =
        Cache::new(OwnerLabel(PUBLISHED_BY, federation).query(PROFILE), |_, profile| Some(profile));
    let publisher = Publisher { view, profiles, federation, published, written: Default::default() };
    let is_defined = || view.hub.definitions.last_known(&definition_of(PROFILE)).is_some();
    let watch = async {
        while !is_defined() {
            tokio::time::sleep(PERIOD).await;
        }
        publisher.published.run(&view.hub_client, |_| ()).await
    };
    let publish = async {
        let (mut passed, mut logged) = (None, String::new());
        loop {
            tokio::time::sleep(PERIOD).await;
            let revisions = Some([view.hub.clusters.revision(), publisher.published.revision()]);
            let result = match is_defined() {
                _ if !view.hub.is_synced() => continue,
                false if !view.hub.clusters.is_empty() => publisher.define().await,
                true if publisher.published.is_synced() && passed != revisions => publisher.pass().await,
                _ => continue,
            };
            passed = revisions.filter(|_| result.is_ok());
            if let Some(failure) =
                result.err().filter(|failure| !failure.is_transient() && failure.to_string() != logged)
            {
                tracing::warn!(%failure, "cannot publish a ClusterProfile");
                logged = failure.to_string();
            }
        }
    };
    tokio::join!(watch, publish).0
}

impl Publisher<'_> {
    async fn define(&self) -> Result<(), Failure> {
        let (key, mut content) = (definition_of(PROFILE), crd());
        content["metadata"]["labels"] = json!({HUB_ONLY: "true", PUBLISHED_BY: self.federation});
        self.view
            .hub_client
            .call(&key, Verb::Create(&key.object(content)))
            .await
            .map(drop)
            .map_err(Failure::of(&key))
    }

    /// One profile that fails holds up no other.
    async fn pass(&self) -> Result<(), Failure> {
        let (owner, mut result) = (OwnerLabel(PUBLISHED_BY, self.federation), Ok(()));
        let mut stale: HashMap<_, _> = self.published.all().into_iter().collect();
        let authorities = self.view.hub_client.authorities();
        for (_, cluster) in self.view.hub.clusters.all().iter().filter(|(_, cluster)| !is_leaving(cluster)) {
            let key = PROFILE.key(&self.profiles.namespace, &cluster.name_any());
            let status = status(cluster, self.profiles.gateway_url.as_deref(), authorities.as_deref());
            result = result.and(self.publish(&key, stale.remove(&key).as_deref(), status).await);
        }
        for (key, _) in stale.iter().filter(|(_, profile)| owner.digest_in(profile).is_some()) {
            self.written.lock().remove(key);
            result = result.and(owner.remove(&self.view.hub_client, key).await.map(drop));
        }
        result
    }

    async fn publish(&self, key: &Key, cached: Option<&Value>, status: Value) -> Result<(), Failure> {
        let (owner, hub) = (OwnerLabel(PUBLISHED_BY, self.federation), &self.view.hub_client);
        let mut content = json!({
            "metadata": {"labels": {HUB_ONLY: "true", MANAGER_LABEL: self.federation}},
            "spec": {"displayName": key.name, "clusterManager": {"name": self.federation}},
        });
        let wanted = Some(owner.add_to(&mut content));
        let live = match cached.filter(|cached| owner.digest_in(cached) == wanted) {
            Some(cached) => cached,
            None => &owner.ensure(hub, key, content).await?,
        };
        let version = version_of(live).map_err(Failure::of(key))?;
        let is_written =
            self.written.lock().get(key).is_some_and(|(last, at)| *last == status && *at >= version);
        if live["status"] != status && !is_written {
            let stored = hub.call(key, Verb::PatchStatus(&status_patch(version, &status))).await;
            let version = stored.and_then(|stored| version_of(&stored)).map_err(Failure::of(key))?;
            self.written.lock().insert(key.clone(), (status, version));
        }
        Ok(())
    }
}

/// It has nothing that changes while the member is at rest.
fn status(cluster: &Cluster, gateway_url: Option<&str>, authorities: Option<&str>) -> Value {
    let (name, observed) = (cluster.name_any(), cluster.status.clone().unwrap_or_default());
    let label = |key: &str| cluster.labels().get(key).cloned();
    let properties = [
        ("cluster.clusterset.k8s.io", Some(name.clone())),
        ("clusterset.k8s.io", observed.cluster_set.filter(|set| !set.leaving).map(|set| set.name)),
        (REGION, label(REGION).or(observed.region)),
        (ZONE, label(ZONE).or(Some(observed.zones.join(",")))),
    ];
    let properties = properties.into_iter().filter_map(|(name, value)| {
        Some(json!({"name": name, "value": value.filter(|value| (1..=1024).contains(&value.len()))?}))
    });
    let mut status = json!({"properties": Value::from_iter(properties)});
    if let Some(ready) = cluster.condition(READY) {
        let mut healthy = json!(ready);
        healthy["type"] = "ControlPlaneHealthy".into();
        // With any other reason, only our way to the API server has failed.
        if ready.status != "True" && !["Unreachable", "Unhealthy"].contains(&&*ready.reason) {
            healthy["status"] = "Unknown".into();
        }
        status["conditions"] = json!([healthy]);
    }
    if let Some(version) = observed.version {
        status["version"] = json!({"kubernetes": version.trim_start_matches('v')});
    }
    if let Some(url) = gateway_url {
        let mut access = json!({
            "server": format!("{}/clusters/{name}", url.trim_end_matches('/')),
            // Credential plugins get this, and can choose a token by it.
            "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"clusterName": name}}],
        });
        authorities
            .iter()
            .for_each(|pem| access["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into());
        status["accessProviders"] = json!([{"name": "federate", "cluster": access}]);
    }
    status
}

fn crd() -> Value {
    let (text, open) =
        (json!({"type": "string"}), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let providers = keyed(object(json!({"name": text, "cluster": open}), &["name"]), "name");
    let property =
        json!({"name": text, "value": text, "lastObservedTime": {"type": "string", "format": "date-time"}});
    let properties = json!({
        "spec": object(json!({"displayName": text, "clusterManager": object(json!({"name": text}), &["name"])}), &["clusterManager"]),
        "status": object(json!({
            "conditions": conditions(),
            "version": object(json!({"kubernetes": text}), &[]),
            "properties": list(object(property, &["name", "value"])),
            "accessProviders": providers,
            "credentialProviders": providers,
        }), &[]),
    });
    let columns = [
        ("Healthy", r#".status.conditions[?(@.type=="ControlPlaneHealthy")].status"#),
        ("Version", ".status.version.kubernetes"),
    ];
    definition(PROFILE, "Namespaced", &[PROFILE.version], properties, &columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_plane_is_unhealthy_only_if_it_was_seen_to_fail() {
        for (ready, reason, wanted) in
            [("True", "Ready", "True"), ("False", "Unreachable", "False"), ("False", "TunnelLost", "Unknown")]
        {
            let condition = json!({"type": READY, "status": ready, "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            let cluster = json!({
                "metadata": {"name": "eu", "labels": {REGION: "own"}},
                "spec": {"clusterUID": "u"},
                "status": {"conditions": [condition], "region": "seen"},
            });
            let status = status(&serde_json::from_value(cluster).unwrap(), None, None);
            assert_eq!(status["conditions"][0]["status"], wanted);
            let properties = json!([{"name": "cluster.clusterset.k8s.io", "value": "eu"}, {"name": REGION, "value": "own"}]);
            assert_eq!((&status["properties"], &status["accessProviders"]), (&properties, &Value::Null));
        }
    }
}
