//! What an agent's manifest has in a member beside the account, and how it comes to go with that account.

use federate_api::{Key, Resource, agent::secret_name, keys::SYSTEM_NAMESPACE};
use federate_core::kinds::{Binding, Deployment, Kind, Secret};

use crate::{
    CommandError as Error,
    membership::{account::Account, rights::AccountKeys},
};

const ROLE: &Resource = &Resource::new("rbac.authorization.k8s.io", "v1", "Role", "roles");

/// They share one name.
pub struct AgentObjects {
    pub secret: Key,
    pub deployment: Key,
    /// This and its binding exist only for a confined account.
    pub role: Key,
    pub binding: Key,
}

impl AgentObjects {
    pub fn of(federation: &str) -> Self {
        let [secret, deployment, role, binding] =
            [Secret.resource(), Deployment.resource(), ROLE, Binding::Namespaced.resource()]
                .map(|resource| resource.key(SYSTEM_NAMESPACE, &secret_name(federation)));
        Self { secret, deployment, role, binding }
    }

    /// Makes the account's binding the owner of what the manifest has made, which no manifest can do. A confined account
    /// may not change the Deployment, since it could then run any pod outside its namespaces.
    pub async fn attach_to(&self, account: &Account<'_>, namespaces: Option<&[String]>) -> Result<(), Error> {
        let own = match namespaces {
            Some(_) => vec![&self.secret, &self.role, &self.binding],
            None => vec![&self.secret, &self.deployment],
        };
        account.own(own.into_iter().cloned(), namespaces).await
    }

    /// How a member's administrator removes the account with all its tokens, and the agent.
    pub fn removal(federation: &str) -> String {
        let (binding, agent) = (AccountKeys::of(federation).binding, secret_name(federation));
        format!(
            "run `kubectl delete -n {SYSTEM_NAMESPACE} --ignore-not-found --cascade=foreground clusterrolebinding/{} deployment/{agent}` in the member",
            binding.name
        )
    }

    /// Removes the agent, and leaves the account.
    pub async fn remove(&self, account: &Account<'_>) -> Result<(), Error> {
        for key in [&self.deployment, &self.secret, &self.binding, &self.role] {
            account.delete_own(key).await?;
        }
        Ok(())
    }
}
