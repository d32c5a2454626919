//! Finds the member's object that a name stands for.

use federate_api::Key;
use futures::future::join_all;

use crate::{
    collection::Collection,
    member::Member,
    object::{Columns, Fields, Format, Object, Page},
    reply::{self, Failure, Result},
    route::{Merged, with_query},
    show::Verdict,
};

/// One of a member's objects that a client may see.
pub struct Located {
    pub member: Member,
    /// Its name in the member.
    pub name: String,
    /// The object as it is shown.
    pub object: Object,
    /// The copy that it is or descends from.
    pub copy: Option<Key>,
    /// What to tell the client about the choice.
    pub warning: Option<String>,
}

impl Located {
    pub fn path(&self, merged: Merged) -> String {
        format!("{}/{}", merged.path(&self.object.namespace), self.name)
    }

    /// Whether it is the copy of a Pod on the hub.
    pub fn is_pod_copy(&self) -> bool {
        self.copy
            .as_ref()
            .is_some_and(|copy| copy.resource == Merged::Pods.resource() && *copy.name == *self.name)
    }
}

/// Reads an object in one member. A foreign one is as good as absent.
pub async fn in_member(collection: &Collection, member: Member, name: &str) -> Result<Option<Located>> {
    let Collection { call, merged, namespace, .. } = collection;
    if !member.admits(&merged.resource().key(namespace, name)) {
        return Ok(None);
    }
    let path = with_query(
        &format!("{}/{name}", merged.path(namespace)),
        &[("includeObject", collection.included())],
    );
    let response = member.get(call, &path, collection.source_format().accept(false)).await?;
    let read = match collection.format {
        Format::Table => reply::parse::<Page>(response)
            .await
            .map(|table| table.into_objects(&mut Columns::default()).pop()),
        _ => reply::parse::<Object>(response).await.map(Some),
    };
    let mut object = match read {
        Ok(Some(object)) if (&object.namespace, &*object.name) == (namespace, name) => object,
        Err(failure) if failure.is_not_found() => return Ok(None),
        Err(failure) => return Err(member.unavailable(failure)),
        Ok(_) => return Err(Failure::malformed()),
    };
    let verdict = collection.presenter(&member).present(std::slice::from_mut(&mut object), true).await?.pop();
    let Some(Verdict::Shown(copy)) = verdict else { return Ok(None) };
    collection.trim(&mut object);
    Ok(Some(Located { member, name: name.to_owned(), object, copy, warning: None }))
}

/// Finds a pod by its name in a member. The name of a Pod on the hub stands for a copy, and for a running one if it can.
/// Any other name must be unique.
pub async fn by_bare_name(collection: &Collection, name: &str) -> Result<Option<Located>> {
    let (view, key) =
        (&collection.federation.view, collection.merged.resource().key(&collection.namespace, name));
    let is_on_hub = view.hub.object(&key).is_some();
    let members = Member::all(view).into_iter().filter(|member| !is_on_hub || member.copy(&key).is_some());
    let answers = join_all(members.map(|member| in_member(collection, member, name))).await;
    let failure = answers.iter().find_map(|answer| answer.as_ref().err()).cloned();
    let mut found = Vec::from_iter(answers.into_iter().flatten().flatten());
    if is_on_hub {
        found.retain(Located::is_pod_copy);
        let phase = |copy: &Located| copy.object.fields.get::<Fields>("status").get::<String>("phase");
        found.sort_by_cached_key(|copy| {
            (phase(copy) != "Running", phase(copy) != "Failed", phase(copy) == "Pending")
        });
    }
    let names = federate_core::plan::name_some(&Vec::from_iter(found.iter().map(|found| &found.object.name)));
    let warning = match (found.len(), failure) {
        (0, Some(failure)) if is_on_hub => return Err(failure),
        (2.., _) if !is_on_hub => {
            return Err(Failure::conflict(format!("several members have {name}; choose among {names}")));
        }
        (2.., _) => Some(format!("{name} has the copies {names}; this is the first")),
        (1, Some(failure)) if !is_on_hub => Some(format!("another member may have {name} too: {failure}")),
        _ => None,
    };
    Ok(found.into_iter().next().map(|located| Located { warning, ..located }))
}
