//! Decides which of a member's objects a client sees, and rewrites them to fit among the hub's.

use federate_api::{Key, Labels, keys::MANAGED_BY};
use federate_core::{
    kinds::{Job, Kind, StatefulSet, claims},
    model::{group_of, is_ours},
};
use serde_json::{Value, json};

use crate::{
    federation::Federation,
    member::Member,
    object::{Object, Reference},
    owners::{Ancestor, Lineage},
    reply::Result,
    route::Merged,
    selection::{JOB_UID, Selection, TEMPLATE_HASH},
};

/// What a client is told of one of a member's objects.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// It is foreign, not selected, or shown by its hub object.
    Hidden,
    /// It was shown once, and no copy of ours owns it now.
    Disowned,
    /// It is shown. The key is that of the copy that it is or descends from, while that is known.
    Shown(Option<Key>),
}

/// Rewrites one member's objects of one kind for one request.
pub struct Presenter<'a> {
    pub federation: &'a Federation,
    pub member: &'a Member,
    pub merged: Merged,
    pub selection: &'a Selection,
}

/// Whether a kind's objects are shown as `NAME.MEMBER`, unless they are copies.
fn is_merged(reference: &Reference) -> bool {
    Merged::ALL.iter().any(|merged| merged.resource().is(group_of(&reference.api_version), &reference.kind))
}

fn owner_reference(key: &Key, uid: &str) -> Value {
    let resource = key.resource;
    json!({"apiVersion": resource.api_version(), "kind": resource.kind, "name": key.name, "uid": uid, "controller": true})
}

impl Presenter<'_> {
    /// Judges each object, and rewrites all but the hidden ones. `is_fresh` is for a request that acts on the verdict.
    pub async fn present(&self, objects: &mut [Object], is_fresh: bool) -> Result<Vec<Verdict>> {
        let references = Vec::from_iter(objects.iter().map(|object| match self.merged {
            Merged::Events => Some(object.fields.get("involvedObject")),
            _ => object.owner(),
        }));
        let wanted = objects.iter().zip(&references);
        let wanted = Vec::from_iter(
            wanted.filter_map(|(object, reference)| Some((object.namespace.clone(), reference.clone()?))),
        );
        let lineage = self.federation.owners.trace(self.member, wanted, is_fresh).await?;
        let judge = |(object, reference): (&mut Object, Option<Reference>)| match (self.merged, reference) {
            (Merged::Events, Some(involved)) => self.event(object, &involved, &lineage),
            (_, owner) => self.object(object, owner, &lineage),
        };
        Ok(objects.iter_mut().zip(references).map(judge).collect())
    }

    /// The UID of a copy's hub object. An orphan has none, and keeps its own.
    fn hub_uid(&self, ancestor: &Ancestor) -> String {
        self.federation
            .view
            .hub
            .object(&ancestor.key)
            .map_or_else(|| ancestor.uid.clone(), |object| object.uid.clone())
    }

    fn object(&self, object: &mut Object, owner: Option<Reference>, lineage: &Lineage) -> Verdict {
        let Federation { name, view, owners, .. } = self.federation;
        let is_copy =
            object.metadata.mentions("labels", MANAGED_BY) && is_ours(&object.parsed_metadata(), name);
        // Only a Pod differs enough between members to be shown beside its hub object.
        if is_copy && (self.merged != Merged::Pods || self.selection.bare_name.is_some()) {
            return Verdict::Hidden;
        }
        let before: Labels =
            if self.selection.label_terms.is_empty() { Labels::new() } else { object.metadata.get("labels") };
        let ancestor = owner.as_ref().and_then(|owner| lineage.ancestor(&object.namespace, owner));
        let verdict = match (owner, ancestor) {
            _ if is_copy => {
                let key = self.merged.resource().key(&object.namespace, &object.name);
                let uid = view.hub.object(&key).map_or_else(|| object.uid.clone(), |pod| pod.uid.clone());
                object.metadata.set("ownerReferences", &[owner_reference(&key, &uid)]);
                Verdict::Shown(Some(key))
            }
            (Some(owner), Some(ancestor)) => {
                self.point_at_hub(object, &owner, &ancestor);
                Verdict::Shown(Some(ancestor.key))
            }
            _ if self.merged == Merged::Claims
                && let Some(verdict) = self.claim(object) =>
            {
                verdict
            }
            _ if owners.was_shown(self.member, &object.namespace, &object.uid) => Verdict::Disowned,
            _ => return Verdict::Hidden,
        };
        if self.selection.bare_name.is_none() {
            object.rename(self.member.qualify(&object.name));
        }
        if !self
            .selection
            .label_terms
            .iter()
            .all(|term| term.matches([&before, &object.metadata.get("labels")]))
            || self.selection.unwanted_names.contains(&object.name)
        {
            return Verdict::Hidden;
        }
        owners.mark_shown(self.member, &object.namespace, &object.uid);
        verdict
    }

    /// Replaces an object's owner by one that the client can read, and its labels by those that this owner selects.
    fn point_at_hub(&self, object: &mut Object, owner: &Reference, ancestor: &Ancestor) {
        let relabel = |object: &mut Object, keys: &[&str], value: &str| {
            let mut labels: Labels = object.metadata.get("labels");
            labels
                .iter_mut()
                .filter(|(key, _)| keys.contains(&key.as_str()))
                .for_each(|(_, own)| value.clone_into(own));
            object.metadata.set("labels", &labels);
        };
        let revision = ancestor.template.and_then(|template| {
            self.federation
                .view
                .hub
                .revisions_of(&ancestor.key)
                .into_iter()
                .find(|(_, stored)| stored.template == template)
        });
        let reference = match revision {
            Some((key, stored)) => {
                relabel(object, &[TEMPLATE_HASH], key.name.rsplit('-').next().unwrap_or_default());
                owner_reference(&key, &stored.uid)
            }
            None if !ancestor.is_direct && is_merged(owner) => json!({
                "apiVersion": owner.api_version, "kind": owner.kind, "name": self.member.qualify(&owner.name),
                "uid": owner.uid, "controller": true,
            }),
            None => {
                let uid = self.hub_uid(ancestor);
                if ancestor.key.resource == Job.resource() {
                    relabel(object, &JOB_UID, &uid);
                }
                owner_reference(&ancestor.key, &uid)
            }
        };
        object.metadata.set("ownerReferences", &[reference]);
    }

    /// A claim that a member made for our copy of a StatefulSet. It is given an owner, since Argo CD would otherwise take
    /// it for its own and prune it.
    fn claim(&self, object: &mut Object) -> Option<Verdict> {
        let claim = object.parsed_metadata();
        let sets = self.federation.view.hub.cache_of(StatefulSet.resource())?.within(&object.namespace);
        let set = sets.into_iter().find(|(key, set)| {
            let prefixes = set.mounts.iter().flat_map(|mounts| &mounts.prefixes);
            self.member.copy(key).is_some_and(|copy| {
                claims::is_made_from_template(&claim, prefixes)
                    && (claims::is_made_since(&claim, copy.created)
                        || claims::is_marked(&claim, &self.federation.name))
            })
        });
        let Some((key, set)) = set else {
            return claims::is_marked(&claim, &self.federation.name).then_some(Verdict::Shown(None));
        };
        object.metadata.set("ownerReferences", &[owner_reference(&key, &set.uid)]);
        Some(Verdict::Shown(Some(key)))
    }

    fn event(&self, event: &mut Object, involved: &Reference, lineage: &Lineage) -> Verdict {
        let ancestor = lineage.ancestor(&event.namespace, involved);
        if ancestor.is_none()
            && !self.federation.owners.was_shown(self.member, &event.namespace, &involved.uid)
        {
            return Verdict::Hidden;
        }
        let hub_uid = ancestor.as_ref().filter(|ancestor| ancestor.is_direct).map(|copy| self.hub_uid(copy));
        let is_meant = |uid: &String| *uid == involved.uid || Some(uid) == hub_uid.as_ref();
        event.rename(self.member.qualify(&event.name));
        if !self.selection.involved_uid.as_ref().is_none_or(is_meant)
            || self.selection.unwanted_names.contains(&event.name)
        {
            return Verdict::Hidden;
        }
        let mut reference: serde_json::Map<String, Value> = event.fields.get("involvedObject");
        match hub_uid.filter(|_| involved.kind != "Pod") {
            Some(uid) => {
                reference.insert("uid".into(), uid.into());
                // Several members report on one hub object, and `describe` has no column to tell them apart.
                event.fields.set(
                    "message",
                    &format!("{}: {}", self.member.name, event.fields.get::<String>("message")),
                );
            }
            None => {
                reference.insert("name".into(), self.member.qualify(&involved.name).into());
                event.set_cell("Object", |object| self.member.qualify(object));
            }
        }
        event.fields.set("involvedObject", &reference);
        Verdict::Shown(None)
    }
}
