//! Checks that a cluster can be a hub, and keeps our CRDs, admission policies, settings and the federation's name
//! installed there.

mod conversion;
pub mod guards;
pub mod roles;

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use federate_api::{
    Cluster, ClusterSet, InvalidName, Key, Release, Resource, ResourceExport, StableVersion, Tombstone,
    check_name, cluster_placement_crd,
    keys::{HUB_ONLY, PLACEMENT, SYSTEM_NAMESPACE},
    placement_crd, resource_import_crd,
    resources::{CLUSTER, CRD},
};
use federate_client::{Client, Query, Verb};
use federate_core::{
    DefaultDeletion, Settings,
    kinds::{ConfigMap, Kind, ServiceAccount},
    model::{Digest, items, text},
};
use kube::CustomResourceExt;
use rand::RngExt;
use serde_json::{Value, json};

use crate::pause::PauseState;

/// The hub's CRDs. Their schemas are generated once, since that would be most of the work of each periodic check.
static CRDS: LazyLock<[(Key, Value); 9]> = LazyLock::new(|| {
    let crds = [
        Cluster::crd(),
        Tombstone::crd(),
        placement_crd(),
        Release::crd(),
        StableVersion::crd(),
        cluster_placement_crd(),
        ClusterSet::crd(),
        ResourceExport::crd(),
        resource_import_crd(),
    ];
    crds.map(|crd| {
        let key = CRD.key("", crd.metadata.name.as_deref().unwrap_or_default());
        (key, json!({"metadata": {"labels": {HUB_ONLY: "true"}}, "spec": crd.spec}))
    })
});

/// Why the controller cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `--federation-name` is not a valid name.
    #[error(transparent)]
    Name(#[from] InvalidName),
    /// The hub already has another name.
    #[error(
        "this hub's federation is named {stored}, not {asked}, and copies carry that name; drop --federation-name"
    )]
    Renamed {
        /// The name on the hub.
        stored: String,
        /// The name in the flag.
        asked: String,
    },
    /// The hub has members, but its name was deleted.
    #[error(
        "this hub has members but has lost its name; pass the copies' managed-by label as --federation-name"
    )]
    NameLost,
    /// The cluster would run the workloads that are applied to it.
    #[error(
        "this cluster runs workloads itself ({0}), so it cannot be a hub; use a dedicated API server, as `federate up` does"
    )]
    RunsWorkloads(&'static str),
    /// The hub is too old for the admission policies that safe deletion needs.
    #[error(
        "the hub does not serve ValidatingAdmissionPolicy, which safe deletion needs; use Kubernetes 1.30 or later"
    )]
    TooOld,
    /// A request failed.
    #[error("cannot set up the hub, check its health and this user's rights: {0}")]
    Hub(federate_client::Error),
    /// A metric is ill-defined.
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

impl Error {
    /// The request that failed, if that is the cause.
    pub fn failed_request(&self) -> Option<&federate_client::Error> {
        if let Self::Hub(error) = self { Some(error) } else { None }
    }
}

impl From<federate_client::Error> for Error {
    fn from(error: federate_client::Error) -> Self {
        Self::Hub(error)
    }
}

/// Identifies a hub to its members.
#[derive(Clone)]
pub struct Identity {
    /// The federation's name, which labels every copy.
    pub federation: Arc<str>,
    /// The hub's cluster UID, which the hub claim in each member names.
    pub hub_uid: String,
    /// See [`PauseState::arrival`].
    pub arrival: String,
}

/// The ConfigMap that stores the federation's name.
pub fn name_key() -> Key {
    ConfigMap.resource().key(SYSTEM_NAMESPACE, "federation")
}

/// The content of [`name_key`]. The ConfigMap is immutable, so if two controllers start at once and generate different
/// names, the second write fails.
pub fn name_content(federation: &str) -> Value {
    json!({"metadata": {"labels": {HUB_ONLY: "true"}}, "immutable": true, "data": {"name": federation}})
}

/// The federation's name, once a controller has run on this hub.
pub async fn stored_name(hub: &Client) -> Result<Option<String>, federate_client::Error> {
    Ok(hub.get(&name_key()).await?.and_then(|stored| Some(stored["data"]["name"].as_str()?.to_owned())))
}

/// The ConfigMap that stores the controller's settings.
pub fn settings_key() -> Key {
    ConfigMap.resource().key(SYSTEM_NAMESPACE, "settings")
}

/// The last controller's flags that decide where objects go, so that commands plan as the controller does.
pub async fn stored_settings(hub: &Client) -> Result<Settings, federate_client::Error> {
    let stored = hub.get(&settings_key()).await?.unwrap_or_default();
    let (field, defaults) = (|name: &str| text(&stored["data"][name]), Settings::default());
    Ok(Settings {
        default_placement: field("defaultPlacement").parse().unwrap_or(defaults.default_placement),
        default_deletion: Some(deletion_in(&stored).unwrap_or(DefaultDeletion::Orphan)),
        is_named_by_flag: field("namedByFlag") == "true",
        max_removals: field("maxRemovals").parse().unwrap_or(defaults.max_removals),
        ..defaults
    })
}

fn deletion_in(settings: &Value) -> Option<DefaultDeletion> {
    serde_json::from_value(settings["data"]["defaultDeletion"].clone()).ok()
}

/// Stores the default deletion of a federation that a move or a restore brings to this hub.
pub async fn store_deletion(hub: &Client, settings: &Settings) -> Result<(), federate_client::Error> {
    let patch = json!({"data": {"defaultDeletion": settings.default_deletion}});
    hub.call(&settings_key(), Verb::Merge(&patch)).await.map(drop)
}

/// What a DELETE with no options does. The flag decides, then the stored setting, then the `last` known one. With none
/// of those, a new federation cascades, and an existing one orphans, as storage format 1 did.
pub async fn choose_deletion(
    hub: &Client,
    settings: &Settings,
    last: Option<DefaultDeletion>,
) -> Result<DefaultDeletion, federate_client::Error> {
    // Read before the settings, which a first start stores before the name.
    let is_new = stored_name(hub).await?.is_none() && has_any(hub, CLUSTER).await? != Some(true);
    let stored = deletion_in(&hub.get(&settings_key()).await?.unwrap_or_default());
    let otherwise = if is_new { DefaultDeletion::Cascade } else { DefaultDeletion::Orphan };
    Ok(settings.default_deletion.or(stored).or(last).unwrap_or(otherwise))
}

/// Refuses a cluster that cannot be a hub. Nothing is written.
pub async fn check_prerequisites(hub: &Client) -> Result<(), Error> {
    if has_any(hub, &Resource::NODE).await? == Some(true) {
        return Err(Error::RunsWorkloads("it has nodes"));
    }
    // The stock controller makes the account blank. One with fields may be a user's, meant for members.
    let account = hub.get(&ServiceAccount.resource().key("kube-system", "default")).await?;
    let is_stock = |account: &Value| {
        ServiceAccount::is_blank(account) && account["metadata"]["annotations"][PLACEMENT].is_null()
    };
    if account.as_ref().is_some_and(is_stock) {
        return Err(Error::RunsWorkloads(
            "it runs the stock controllers, which made kube-system's default ServiceAccount",
        ));
    }
    has_any(hub, guards::POLICY).await?.ok_or(Error::TooOld).map(drop)
}

/// Checks the hub, and then installs what the hub lacks. `asked` is the federation's name as the user gave it.
pub async fn prepare(hub: &Client, asked: Option<&str>, settings: &Settings) -> Result<Identity, Error> {
    asked.map(check_name).transpose()?;
    let hub_uid = hub.cluster_uid().await?;
    check_prerequisites(hub).await?;
    // Read before the name, which a move changes first.
    let arrival = PauseState::get(hub).await?.arrival;

    let name = choose_name(hub, asked).await?;
    let federation = match install_and_warm_up(hub, &name, settings, false).await {
        // Two controllers have started at once and generated a name each, and the other controller's name was stored.
        Err(_) if stored_name(hub).await?.is_some_and(|stored| stored != name) => {
            let name = choose_name(hub, asked).await?;
            install_and_warm_up(hub, &name, settings, false).await.map(|_| name)
        }
        done => done.map(|_| name),
    };
    Ok(Identity { federation: federation?.into(), hub_uid, arrival })
}

async fn choose_name(hub: &Client, asked: Option<&str>) -> Result<String, Error> {
    let name = match (stored_name(hub).await?, asked) {
        (Some(stored), Some(asked)) if stored != asked => {
            return Err(Error::Renamed { stored, asked: asked.into() });
        }
        (Some(stored), _) => stored,
        (None, Some(asked)) => asked.to_owned(),
        (None, None) if has_any(hub, CLUSTER).await? == Some(true) => return Err(Error::NameLost),
        (None, None) => format!("fed-{:08x}", rand::rng().random::<u32>()),
    };
    check_name(&name)?;
    Ok(name)
}

/// Overwrites the installed objects with those of this release and these flags. Returns the default deletion that is
/// then stored.
pub async fn take_over(
    hub: &Client,
    federation: &str,
    settings: &Settings,
) -> Result<DefaultDeletion, federate_client::Error> {
    install_and_warm_up(hub, federation, settings, true).await
}

async fn install_and_warm_up(
    hub: &Client,
    federation: &str,
    settings: &Settings,
    overwrites: bool,
) -> Result<DefaultDeletion, federate_client::Error> {
    let deletion = choose_deletion(hub, settings, None).await?;
    if install(hub, federation, settings, deletion, overwrites).await? {
        tokio::time::sleep(guards::WARM_UP + Duration::from_secs(1)).await;
    }
    Ok(deletion)
}

/// Restores the installed objects that are deleted. The leader also reverts edits. Nothing is written while all are
/// intact.
pub async fn maintain(
    hub: &Client,
    identity: &Identity,
    settings: &Settings,
    is_leading: impl Fn() -> bool,
) -> Infallible {
    let mut deletion = choose_deletion(hub, settings, None).await.ok();
    let mut check = async || {
        // The last leader's flags, or a move, may have changed the default deletion.
        let chosen = choose_deletion(hub, settings, deletion).await?;
        deletion = Some(chosen);
        install(hub, &identity.federation, settings, chosen, is_leading()).await
    };
    loop {
        tokio::time::sleep(settings.timers.maintenance).await;
        // A move may be giving the hub another name.
        if PauseState::get(hub)
            .await
            .is_ok_and(|pause_state| pause_state.journal.is_none() && pause_state.arrival == identity.arrival)
            && let Err(error) = check().await
        {
            tracing::warn!(%error, "cannot check the hub's set-up");
        }
    }
}

/// Whether there is an object of a kind; `None` if the kind is not served.
pub async fn has_any(
    hub: &Client,
    resource: &'static Resource,
) -> Result<Option<bool>, federate_client::Error> {
    match hub.peek(Query::all(resource)).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => Ok(Some(!items(&other?["items"]).is_empty())),
    }
}

/// The mutating policy and its binding, in the best version that the hub serves.
async fn mutating_kinds(hub: &Client) -> Result<Option<&'static [Resource; 2]>, federate_client::Error> {
    for resources in &guards::MUTATING {
        if has_any(hub, &resources[0]).await?.is_some() {
            return Ok(Some(resources));
        }
    }
    Ok(None)
}

/// The admission policies and bindings that this hub should have.
pub async fn policies(hub: &Client) -> Result<Vec<(Key, Value)>, federate_client::Error> {
    let kinds = mutating_kinds(hub).await?;
    let mutating = kinds.into_iter().flat_map(guards::mutating_policies);
    Ok(guards::validating().into_iter().chain(mutating).chain(conversion::policies(kinds)).collect())
}

/// Returns whether [`guards::KEEP_ORPHAN`] was written, in which case no cascade can be trusted until the policy is in
/// force. Only the leader `overwrites`, or two releases would undo each other's writes during an upgrade.
async fn install(
    hub: &Client,
    federation: &str,
    settings: &Settings,
    deletion: DefaultDeletion,
    overwrites: bool,
) -> Result<bool, federate_client::Error> {
    let metadata = json!({"labels": {HUB_ONLY: "true"}});
    let mut objects = vec![
        (Resource::NAMESPACE.key("", SYSTEM_NAMESPACE), json!({"metadata": metadata})),
        (
            settings_key(),
            json!({"metadata": metadata, "data": {
                "defaultPlacement": settings.default_placement,
                "defaultDeletion": deletion,
                "maxRemovals": settings.max_removals.to_string(),
                "namedByFlag": settings.is_named_by_flag.to_string(),
            }}),
        ),
        (name_key(), name_content(federation)),
    ];
    objects.extend(policies(hub).await?);
    objects.push(roles::for_tenants());

    let mut made_guard = false;
    for (key, content) in objects.iter().chain(&*CRDS) {
        match hub.get(key).await? {
            Some(live) if !overwrites && (*key != name_key() || contains(&live, content)) => continue,
            // A cascade is trusted only if the policy is older than the deletion. An edited policy may have been
            // disabled for a while, so it is created again.
            Some(live) if &*key.name == guards::KEEP_ORPHAN && guards::is_edited(&live) => {
                hub.delete(key, &live).await?;
            }
            Some(live) if contains(&live, content) || roles::is_customized(key, &live) => continue,
            _ => {}
        }
        hub.call(key, Verb::Apply(&key.object(content.clone()))).await?;
        made_guard |= &*key.name == guards::KEEP_ORPHAN;
    }
    if overwrites && let Err(error) = roles::forbid_impersonation(hub).await {
        tracing::warn!(%error, "cannot take impersonation from the role edit, so its holders can act as ServiceAccounts");
    }
    Ok(made_guard)
}

/// Whether `live` equals `wanted`, apart from the fields that an API server defaults or omits.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, value)| contains(&live[name], value)),
        Value::Array(list) => {
            list.len() == items(live).len()
                && items(live).iter().zip(list).all(|(live, item)| contains(live, item))
        }
        // As floats, integers beyond 2^53 would be equal to their neighbours.
        Value::Number(_) => live == wanted || Digest::of(live) == Digest::of(wanted),
        _ => live == wanted,
    }
}
