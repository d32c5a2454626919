//! What `join` creates in a member: a ServiceAccount, its token, its binding, and the hub claim. A confined account
//! also has a role for that binding, and a binding in each of its namespaces.
//!
//! The binding owns the rest. `unjoin` has only this account to work with, so it removes everything in one
//! request, by deleting the binding, and the member's garbage collector does the remainder.

use base64::{Engine, prelude::BASE64_STANDARD};
use federate_api::{
    Key, Resource,
    keys::{JOINED_TO, SYSTEM_NAMESPACE},
};
use federate_client::{
    Client, Query, Request, Verb,
    discovery::{self, Served},
};
use federate_core::{
    kinds::{ACCOUNT_TOKEN, Binding, Kind, Secret},
    model::{items, text, time},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Error,
    rights::{ADMIN_ROLE, AccountKeys, CANNOT_CHANGE_SCOPE},
};
use crate::wait::poll;

const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

pub struct Account<'a> {
    member: &'a Client,
    federation: &'a str,
    pub keys: AccountKeys,
    /// The Secret of the first token. The names of later Secrets add a suffix.
    token: Key,
}

impl<'a> Account<'a> {
    pub fn new(member: &'a Client, federation: &'a str) -> Self {
        let keys = AccountKeys::of(federation);
        Self { member, federation, token: Secret.resource().key(SYSTEM_NAMESPACE, &keys.account.name), keys }
    }

    async fn get(&self, key: &Key) -> Result<Option<Value>, Error> {
        self.member.get(key).await.map_err(Error::Member)
    }

    /// Reads one of the account's objects, and fails if a foreign object has its name.
    async fn get_own(&self, key: &Key) -> Result<Option<Value>, Error> {
        match self.get(key).await? {
            Some(object) if object["metadata"]["labels"][JOINED_TO] != self.federation => {
                Err(Error::Refused(format!(
                    "the member has a {key} that `federate join` did not make; remove or rename it"
                )))
            }
            found => Ok(found),
        }
    }

    /// The UID of the hub that has claimed this member under our federation's name.
    pub async fn claiming_hub(&self) -> Result<Option<String>, Error> {
        if self.get_own(&self.keys.binding).await?.is_none() {
            return Ok(None);
        }
        Ok(self
            .get_own(&self.keys.claim)
            .await?
            .and_then(|claim| Some(claim["data"]["hub"].as_str()?.to_owned())))
    }

    pub async fn is_confined(&self) -> Result<bool, Error> {
        Ok(self
            .get_own(&self.keys.binding)
            .await?
            .is_some_and(|binding| binding["roleRef"]["name"] != ADMIN_ROLE))
    }

    /// Invalidates the present tokens. A token names its ServiceAccount's UID, so both the Secrets and the
    /// ServiceAccount are deleted.
    pub async fn revoke(&self) -> Result<(), Error> {
        self.delete_tokens(&self.tokens().await?).await?;
        if let Some(account) = self.get_own(&self.keys.account).await? {
            self.member.discard(&self.keys.account, &account).await.map_err(Error::Member)?;
        }
        Ok(())
    }

    /// The Secrets that hold the account's tokens.
    pub async fn tokens(&self) -> Result<Vec<(Key, Value)>, Error> {
        let labels = Some(format!("{JOINED_TO}={}", self.federation));
        let query = Query { labels, ..Query::within(self.token.resource, SYSTEM_NAMESPACE) };
        let secrets = self.member.list(&query).await.map_err(Error::Member)?.into_iter();
        let own = secrets
            .filter(|secret| secret["metadata"]["annotations"][ACCOUNT_NAME] == *self.keys.account.name);
        Ok(own.filter_map(|secret| Some((self.token.resource.key_of(&secret)?, secret))).collect())
    }

    /// Deletes Secrets that [`Account::tokens`] returned.
    pub async fn delete_tokens(&self, tokens: &[(Key, Value)]) -> Result<(), Error> {
        for (key, secret) in tokens {
            self.member.discard(key, secret).await.map_err(Error::Member)?;
        }
        Ok(())
    }

    /// Creates what is missing and returns the token. New objects are added to `created`, also on failure.
    pub async fn ensure(
        &self,
        hub_uid: &str,
        namespaces: Option<&[String]>,
        created: &mut Vec<(Key, Value)>,
    ) -> Result<String, Error> {
        self.await_earlier_removal().await?;
        let labels = json!({JOINED_TO: self.federation});
        if self.get(&self.keys.namespace).await?.is_none() {
            self.put(&self.keys.namespace, json!({"metadata": {"labels": labels}}), created).await?;
        }
        let role = if namespaces.is_some() { &*self.keys.binding.name } else { ADMIN_ROLE };
        if self.get_own(&self.keys.binding).await?.is_some_and(|old| old["roleRef"]["name"] != role) {
            return Err(Error::Refused(CANNOT_CHANGE_SCOPE.into()));
        }
        let binding = self
            .put(
                &self.keys.binding,
                self.keys.granting("ClusterRole", role, &json!({"labels": labels})),
                created,
            )
            .await?;
        let metadata = json!({"labels": labels, "ownerReferences": self.owned_by(&binding)});
        if let Some(namespaces) = namespaces {
            self.confine(namespaces, &metadata, created).await?;
        }
        let account = self.put(&self.keys.account, json!({"metadata": metadata}), created).await?;
        self.put(&self.keys.claim, json!({"metadata": metadata, "data": {"hub": hub_uid}}), created).await?;
        let newest = self
            .tokens()
            .await?
            .into_iter()
            .max_by_key(|(_, secret)| time(&secret["metadata"]["creationTimestamp"]));
        self.issue(newest.as_ref().map_or(&self.token, |(key, _)| key), &account, created).await
    }

    /// Grants these namespaces and no others.
    async fn confine(
        &self,
        namespaces: &[String],
        metadata: &Value,
        created: &mut Vec<(Key, Value)>,
    ) -> Result<(), Error> {
        let name = &self.keys.binding.name;
        self.put(
            &self.keys.role,
            json!({"metadata": metadata, "rules": self.keys.confined_rules()}),
            created,
        )
        .await?;
        let bindings = Binding::Namespaced.resource();
        for namespace in namespaces {
            // The namespace belongs to the member from here on, so not even a failed join removes it.
            let key = Resource::NAMESPACE.key("", namespace);
            if self.get(&key).await?.is_none() {
                self.member.call(&key, Verb::Create(&key.object(json!({})))).await.map_err(Error::Member)?;
            }
            self.put(
                &self.keys.binding_in(namespace),
                self.keys.granting("ClusterRole", ADMIN_ROLE, metadata),
                created,
            )
            .await?;
        }
        let ours = Query { labels: Some(format!("{JOINED_TO}={}", self.federation)), ..Query::all(bindings) };
        for old in self.member.list(&ours).await.map_err(Error::Member)? {
            let is_dropped =
                |key: &Key| key.name == *name && namespaces.iter().all(|kept| *kept != *key.namespace);
            if let Some(key) = bindings.key_of(&old).filter(is_dropped) {
                self.member.discard(&key, &old).await.map_err(Error::Member)?;
            }
        }
        Ok(())
    }

    /// Has the member fill a Secret with a token for `account`, and returns the token.
    async fn issue(
        &self,
        key: &Key,
        account: &Value,
        created: &mut Vec<(Key, Value)>,
    ) -> Result<String, Error> {
        let Value::Object(owner) = &account["metadata"] else {
            return Err(Error::Member(federate_client::Error::Malformed));
        };
        let uid = owner.get("uid");
        if let Some(old) = self.get_own(key).await?
            && old["metadata"]["annotations"].get(ACCOUNT_UID) != uid
        {
            self.member.discard(key, &old).await.map_err(Error::Member)?;
        }
        // Without the UID, the member may take the Secret for a token of the account that was just revoked.
        let metadata = json!({
            "labels": {JOINED_TO: self.federation},
            "ownerReferences": owner.get("ownerReferences"),
            "annotations": {ACCOUNT_NAME: self.keys.account.name, ACCOUNT_UID: uid},
        });
        self.put(key, json!({"metadata": metadata, "type": ACCOUNT_TOKEN}), created).await?;
        let filled = poll(7, || async { Ok(decoded(&self.get(key).await?.unwrap_or_default(), "token")) });
        filled.await?.ok_or_else(|| {
            Error::Refused(
                "the member issued no ServiceAccount token; check that its kube-controller-manager runs"
                    .into(),
            )
        })
    }

    /// Makes a new token, and leaves the old one working until [`Account::delete_tokens`].
    pub async fn renew(&self) -> Result<String, Error> {
        let account = self.get_own(&self.keys.account).await?.ok_or_else(|| {
            Error::Refused("the member has no account that `federate join` made; join it again".into())
        })?;
        // A token may be derived from its Secret's name alone, so a name that is used again could revive one.
        let name = format!("{}.{:08x}", self.token.name, rand::random::<u32>());
        self.issue(&self.token.resource.key(SYSTEM_NAMESPACE, &name), &account, &mut Vec::new()).await
    }

    fn owned_by(&self, binding: &Value) -> Value {
        let (uid, binding) = (&binding["metadata"]["uid"], self.keys.binding.resource);
        json!([{"apiVersion": binding.api_version(), "kind": binding.kind, "name": self.keys.binding.name, "uid": uid}])
    }

    /// Has the binding own the account that an agent's manifest has made, and `more`.
    pub async fn own(
        &self,
        more: impl Iterator<Item = Key>,
        namespaces: Option<&[String]>,
    ) -> Result<(), Error> {
        let keys = &self.keys;
        let missing = |key: &Key| Error::Refused(format!("the member lacks {key}; apply the whole manifest"));
        let binding = self.get_own(&keys.binding).await?.ok_or_else(|| missing(&keys.binding))?;
        let mut owned = Vec::from_iter([keys.account.clone(), keys.claim.clone()].into_iter().chain(more));
        owned.extend(namespaces.map(|_| keys.role.clone()));
        owned.extend(namespaces.into_iter().flatten().map(|namespace| keys.binding_in(namespace)));
        let patch = json!({"metadata": {"ownerReferences": self.owned_by(&binding)}});
        for key in owned {
            // Someone may run the agent in their own way, with no Deployment.
            if self.get_own(&key).await?.is_some() {
                self.member.call(&key, Verb::Merge(&patch)).await.map_err(Error::Member)?;
            }
        }
        Ok(())
    }

    /// Names a hub in the hub claim that an agent's manifest has made. Without `since`, the claim keeps its own.
    pub async fn claim_for(&self, hub_uid: &str, since: Option<Timestamp>) -> Result<(), Error> {
        let mut patch = json!({"data": {"hub": hub_uid}});
        since.iter().for_each(|since| patch["data"]["since"] = json!(since));
        self.member.call(&self.keys.claim, Verb::Merge(&patch)).await.map(drop).map_err(Error::Member)
    }

    /// Deletes an object if it is there, and is labelled as this federation's.
    pub async fn delete_own(&self, key: &Key) -> Result<(), Error> {
        match self.get(key).await?.filter(|object| object["metadata"]["labels"][JOINED_TO] == self.federation)
        {
            Some(object) => self.member.discard(key, &object).await.map_err(Error::Member),
            None => Ok(()),
        }
    }

    async fn put(&self, key: &Key, content: Value, created: &mut Vec<(Key, Value)>) -> Result<Value, Error> {
        let existed = self.get_own(key).await?.is_some();
        let object = self.member.call(key, Verb::Apply(&key.object(content))).await.map_err(Error::Member)?;
        if !existed {
            created.push((key.clone(), object.clone()));
        }
        Ok(object)
    }

    /// The garbage collector may still be at work after an `unjoin`, and would delete objects that are created now.
    async fn await_earlier_removal(&self) -> Result<(), Error> {
        let cleared = poll(60, || async {
            let is_bound = self.get_own(&self.keys.binding).await?.is_some();
            for key in [&self.keys.namespace, &self.keys.account, &self.token, &self.keys.claim] {
                let object = self.get(key).await?.unwrap_or_default();
                let metadata = &object["metadata"];
                let is_garbage =
                    !is_bound && metadata["ownerReferences"][0]["name"] == *self.keys.binding.name;
                if is_garbage || metadata["deletionTimestamp"].is_string() {
                    return Ok(None);
                }
            }
            Ok(Some(()))
        });
        cleared.await?.ok_or_else(|| {
            Error::Refused(format!(
                "the member is still deleting things in {SYSTEM_NAMESPACE}; try again when it is done"
            ))
        })
    }

    /// Removes the account. The namespace goes too if `join` created it and it holds nothing else, which a confined
    /// account cannot see.
    pub async fn remove(&self, is_confined: bool) -> Result<(), Error> {
        let Some(binding) = self.get_own(&self.keys.binding).await? else { return Ok(()) };
        let namespace =
            if is_confined { Value::Null } else { self.get(&self.keys.namespace).await?.unwrap_or_default() };
        if namespace["metadata"]["labels"][JOINED_TO].is_string()
            && self.is_namespace_unused().await.unwrap_or(false)
        {
            let patch = json!({"metadata": {"ownerReferences": self.owned_by(&binding)}});
            self.member.call(&self.keys.namespace, Verb::Merge(&patch)).await.map_err(Error::Member)?;
        }
        self.member.discard(&self.keys.binding, &binding).await.map_err(Error::Member)
    }

    /// Whether the namespace holds, of any kind, only this account and what every namespace has.
    async fn is_namespace_unused(&self) -> Result<bool, federate_client::Error> {
        for group in discovery::listable_groups(self.member).await? {
            for Served { resource, is_namespaced, .. } in group.served? {
                if !is_namespaced || resource.plural == "events" {
                    continue;
                }
                let is_expected = |object: &Value| {
                    let metadata = &object["metadata"];
                    metadata["labels"][JOINED_TO] == self.federation
                        || [("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt")]
                            .contains(&(resource.plural, text(&metadata["name"])))
                };
                let query = &Query::within(resource, SYSTEM_NAMESPACE).metadata();
                let page = self.member.send(Request::List { query, limit: 50, resume: None }).await?;
                // Far fewer than a page are expected of any one kind.
                if !items(&page["items"]).iter().all(is_expected)
                    || !text(&page["metadata"]["continue"]).is_empty()
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// One key of a Secret, if it has text.
pub fn decoded(secret: &Value, key: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(text(&secret["data"][key])).ok()?;
    String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use federate_client::{Transport, WatchStream};
    use futures::future::BoxFuture;

    use super::*;

    /// A member whose only kind is missing from its group's preferred version, and has this one object.
    struct Member(Value);

    impl Transport for Member {
        fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Value, federate_client::Error>> {
            let versions = json!([{"version": "v1"}, {"version": "v1beta1"}]);
            let cart = json!({"kind": "Cart", "name": "carts", "namespaced": true, "verbs": ["list"]});
            Box::pin(std::future::ready(Ok(match request {
                Request::Path("/apis") => json!({"groups": [{"name": "shop", "versions": versions}]}),
                Request::Path("/apis/shop/v1beta1") => json!({"resources": [cart]}),
                Request::Path(_) => json!({"resources": []}),
                _ => json!({"items": [self.0]}),
            })))
        }

        fn watch<'a>(
            &'a self,
            _: &'a Query,
            _: u64,
            _: u32,
        ) -> BoxFuture<'a, Result<WatchStream, federate_client::Error>> {
            Box::pin(std::future::pending())
        }
    }

    #[tokio::test]
    async fn a_foreign_object_in_any_api_version_keeps_the_namespace() {
        for (labels, is_ours) in [(json!({}), false), (json!({JOINED_TO: "prod"}), true)] {
            let member = Client::new(Arc::new(Member(json!({"metadata": {"name": "a", "labels": labels}}))));
            assert_eq!(Account::new(&member, "prod").is_namespace_unused().await.unwrap(), is_ours);
        }
    }
}
