//! Members that dial in. No container runs in a member, so each agent is a process with a token of the manifest's account.

use federate_api::keys::SYSTEM_NAMESPACE;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::{ConfigMap, ServiceAccount},
};
use kube::{Api, Client, api::PostParams};
use serde_json::json;

use crate::commands::{AGENTS, Commands};
use crate::credentials::component_kubeconfig;
use crate::error::{Error, Result, root_cause};
use crate::layout;
use crate::state::Cluster;

/// Nothing renews the token while the agents run.
const TOKEN_SECONDS: i64 = 365 * 24 * 3600;

/// The federation's name, once a controller has run.
pub(crate) async fn federation_name(hub: Client) -> Option<String> {
    Api::<ConfigMap>::namespaced(hub, SYSTEM_NAMESPACE).get("federation").await.ok()?.data?.remove("name")
}

/// Starts a member's agents, unless it has no account for them: it may have been unjoined or wiped.
pub(crate) async fn start(commands: Commands<'_>, member: &Cluster, admin: Client) -> Result<()> {
    let Some(federation) = &member.agent_of else { return Ok(()) };
    let spec = TokenRequestSpec { expiration_seconds: Some(TOKEN_SECONDS), ..Default::default() };
    let request = TokenRequest { spec, ..Default::default() };
    let accounts = Api::<ServiceAccount>::namespaced(admin, SYSTEM_NAMESPACE);
    let token = match accounts
        .create_token_request(&format!("federate-{federation}"), &PostParams::default(), &request)
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
        answer => {
            answer.map_err(|error| Error::Join { member: member.name(), reason: root_cause(&error) })?
        }
    };
    let (layout, name) = (commands.layout, member.name());
    let server = json!({
        "server": format!("https://127.0.0.1:{}", member.port),
        "certificate-authority": layout.pki(&name).join("ca.crt"),
    });
    let kubeconfig = json!({
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": name, "user": {"token": token.status.map(|status| status.token)}}],
    });
    for agent in AGENTS {
        layout::write(&component_kubeconfig(layout, member, agent), &kubeconfig.to_string())?;
        commands.agent(member, agent, federation).start()?;
    }
    Ok(())
}
