//! Finds orphans, and deletes those that the user has been shown.

use std::sync::Arc;

use federate_api::{Record, keys::PLACEMENT};
use federate_informer::Key;

use super::Survey;
use crate::{
    CommandError,
    kinds::namespace,
    membership::unjoin::delete_copy,
    model::{is_ours, text},
};

/// A copy that nothing on the hub accounts for.
#[derive(Clone, Debug)]
pub struct Orphan {
    /// Where.
    pub member: Arc<str>,
    /// Which.
    pub key: Key,
    /// It is never deleted: a CRD.
    pub is_permanent: bool,
    uid: Box<str>,
}

/// What became of an [`Orphan`].
#[derive(Debug, PartialEq)]
pub enum Pruned {
    /// It is gone, or on its way.
    Deleted,
    /// It stays, for this reason.
    Kept(String),
}

impl Survey {
    /// Refuses a name that is no member's.
    pub fn check_member(&self, name: &str) -> Result<(), CommandError> {
        self.view.fleet.member(name).map(drop).ok_or_else(|| crate::membership::not_a_member(name))
    }

    /// The orphans of the members that could be read, Namespaces last, and the names of the other members.
    pub fn orphans(&self) -> (Vec<Orphan>, Vec<Arc<str>>) {
        let (mut orphans, mut unread) = (Vec::new(), Vec::new());
        for member in self.view.fleet.members() {
            let is_blind = member
                .stores()
                .iter()
                .any(|store| store.is_loading() || store.error().is_some_and(|e| e.is_outage()));
            if is_blind || !member.health().ready {
                unread.push(member.name().clone());
                continue;
            }
            orphans.extend(self.view.orphans(&member).into_iter().map(|(key, copy)| Orphan {
                member: member.name().clone(),
                is_permanent: self.view.hub.kind_of(&key).is_some_and(|kind| kind.is_permanent()),
                uid: copy.uid.clone(),
                key,
            }));
        }
        orphans.sort_by_key(|orphan| (orphan.key.is_namespace(), orphan.key.clone(), orphan.member.clone()));
        (orphans, unread)
    }

    /// Deletes exactly that copy, if live reads show that it is still an orphan and still ours.
    pub async fn prune(
        &self,
        Orphan { member, key, is_permanent, uid }: &Orphan,
    ) -> Result<Pruned, CommandError> {
        let kept = |why: &str| Ok(Pruned::Kept(why.into()));
        self.view.hub.switch().check_settled()?;
        if *is_permanent {
            return kept("others may have instances of it");
        }
        let on_hub = self.view.hub.client.get(key).await.map_err(CommandError::Hub)?;
        let is_wanted = on_hub.is_some_and(|object| {
            let record = text(&object["metadata"]["annotations"][PLACEMENT]).parse::<Record>();
            record.ok().is_none_or(|record| record.concerns(member))
        });
        if is_wanted || !self.view.is_orphan(key, member) {
            return kept("the hub has an object of this name");
        }
        let handle = self.view.fleet.member(member);
        let Some((handle, client)) =
            handle.as_ref().and_then(|handle| Some((handle, handle.client_for(key)?)))
        else {
            return kept("the member does not answer");
        };
        let Some(live) = client.get(key).await.map_err(CommandError::Member)? else {
            return Ok(Pruned::Deleted);
        };
        if live["metadata"]["uid"] != **uid || !is_ours(&live, &self.federation) {
            return kept("it is no longer the copy that was shown");
        }
        if key.is_namespace() {
            let mut contents = handle.stores().into_iter().flat_map(|store| store.within(&key.name));
            let wanted =
                contents.find(|(inside, copy)| !copy.uid.is_empty() && !self.view.is_orphan(inside, member));
            let foreign = namespace::foreign_tenant(client, &key.name, &self.federation)
                .await
                .map_err(CommandError::Member)?;
            if let Some(tenant) = foreign.or(wanted.map(|(inside, _)| inside)) {
                return kept(&format!("it holds {tenant}"));
            }
        }
        delete_copy(client, key, live, &self.federation).await.map_err(CommandError::Member)?;
        Ok(Pruned::Deleted)
    }
}
