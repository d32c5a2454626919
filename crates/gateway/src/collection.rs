//! One client's view of a merged collection: its sources, and how a page is read from each.

use std::sync::Arc;

use http::header;

use crate::{
    call::Call,
    federation::Federation,
    member::Member,
    object::{Columns, Format, Object, Page},
    reply::{self, Failure, Result},
    route::{Merged, with_query},
    selection::Selection,
    show::{Presenter, Verdict},
    versions::{Cursor, SourceId, Unread},
};

/// The hub, a member, or one namespace of a confined member.
#[derive(Clone, Default)]
pub struct Source {
    pub id: Arc<SourceId>,
    pub member: Option<Member>,
}

/// What a client sees of one page of a source.
pub struct SourcePage {
    pub objects: Vec<Object>,
    /// See [`Verdict::Disowned`].
    pub disowned: Vec<Object>,
    pub columns: Columns,
    pub next: Cursor,
}

pub struct Collection {
    pub call: Arc<Call>,
    pub federation: Arc<Federation>,
    pub merged: Merged,
    /// Empty for all namespaces.
    pub namespace: String,
    pub format: Format,
    pub selection: Selection,
}

impl Collection {
    /// The collection with the request's selectors and format.
    pub fn new(call: Arc<Call>, federation: Arc<Federation>, merged: Merged, namespace: &str) -> Self {
        federation.touch();
        let is_member = |name: &str| federation.view.fleet.member(name).is_some();
        let selection =
            Selection::new(call.params.get("labelSelector"), call.params.get("fieldSelector"), is_member);
        let format = Format::accepted(call.header(header::ACCEPT));
        Self { call, federation, merged, namespace: namespace.into(), format, selection }
    }

    /// The sources in members that can have a selected object.
    pub fn member_sources(&self) -> Vec<Source> {
        let Selection { member: only, bare_name, .. } = &self.selection;
        let is_on_hub = |name: &String| {
            self.merged != Merged::Pods
                || self
                    .federation
                    .view
                    .hub
                    .object(&self.merged.resource().key(&self.namespace, name))
                    .is_some()
        };
        if self.selection.is_contradictory || bare_name.as_ref().is_some_and(is_on_hub) {
            return Vec::new();
        }
        let members = Member::all(&self.federation.view).into_iter();
        let sources_of = |member: Member| {
            let (cluster_uid, confined_to) = member.identity();
            let namespaces = confined_to.unwrap_or_else(|| vec![String::new()]).into_iter();
            namespaces
                .filter(|own| own.is_empty() || self.namespace.is_empty() || *own == self.namespace)
                .map(move |namespace| Source {
                    id: Arc::new(SourceId {
                        member: member.name.clone(),
                        cluster_uid: cluster_uid.clone(),
                        namespace,
                    }),
                    member: Some(member.clone()),
                })
        };
        members
            .filter(|member| only.as_deref().is_none_or(|only| *member.name == *only))
            .flat_map(sources_of)
            .collect()
    }

    /// The member to name in the audit log.
    pub fn audited_member(&self) -> &str {
        self.selection.member.as_deref().unwrap_or("*")
    }

    /// The namespace to ask a source about.
    pub fn namespace_in<'a>(&'a self, source: &'a Source) -> &'a str {
        if self.namespace.is_empty() { &source.id.namespace } else { &self.namespace }
    }

    /// The format to ask sources for. An Event's metadata does not say whose it is.
    pub fn source_format(&self) -> Format {
        if self.format == Format::Metadata && self.merged == Merged::Events {
            Format::Whole
        } else {
            self.format
        }
    }

    /// What a source's table must have of each object.
    pub fn included(&self) -> &'static str {
        match self.format {
            Format::Table
                if self.merged == Merged::Events || self.call.params.get("includeObject") == "Object" =>
            {
                "Object"
            }
            _ => "",
        }
    }

    /// Drops what was read only to judge an object.
    pub fn trim(&self, object: &mut Object) {
        let is_whole = self.format == Format::Whole
            || (self.format == Format::Table && self.call.params.get("includeObject") == "Object");
        if self.merged == Merged::Events && !is_whole {
            object.reduce_to_metadata();
        }
    }

    /// Lists or watches a source, with the selectors that it understands. The hub is asked as the caller.
    pub async fn open(&self, source: &Source, is_list: bool, params: &[(&str, &str)]) -> Result {
        let (labels, fields) = match source.member {
            Some(_) => (&*self.selection.labels, &*self.selection.fields),
            None => (self.call.params.get("labelSelector"), self.call.params.get("fieldSelector")),
        };
        let common =
            [("labelSelector", labels), ("fieldSelector", fields), ("includeObject", self.included())];
        let path = with_query(&self.merged.path(self.namespace_in(source)), &[&common, params].concat());
        let accept = self.source_format().accept(is_list);
        let response = match &source.member {
            Some(member) => member.get(&self.call, &path, accept).await?,
            None => self.call.get(&path, accept).await?,
        };
        reply::check(response).await
    }

    pub fn presenter<'a>(&'a self, member: &'a Member) -> Presenter<'a> {
        Presenter { federation: &self.federation, member, merged: self.merged, selection: &self.selection }
    }

    /// Whether a table leaves out one of the hub's objects, because it has a row for each copy.
    pub fn is_shown_by_copies(&self, object: &Object) -> bool {
        let key = self.merged.resource().key(&object.namespace, &object.name);
        (self.merged, self.format, &self.selection.bare_name) == (Merged::Pods, Format::Table, &None)
            && Member::all(&self.federation.view).iter().any(|member| member.copy(&key).is_some())
    }

    /// Reads the page after a cursor, or with none the first page of a new list.
    pub async fn page(&self, source: &Source, after: Option<&Cursor>, limit: usize) -> Result<SourcePage> {
        let (limit, version) =
            (limit.to_string(), after.map(|cursor| cursor.version.to_string()).unwrap_or_default());
        let mut params = vec![("limit", &*limit)];
        match after.map(|cursor| &cursor.unread) {
            Some(Unread::From(token)) => params.push(("continue", token)),
            Some(_) => params.extend([("resourceVersion", &*version), ("resourceVersionMatch", "Exact")]),
            None => {}
        }
        let mut page: Page = reply::parse(self.open(source, true, &params).await?).await?;
        let unread = match std::mem::take(&mut page.metadata.r#continue) {
            token if token.is_empty() => Unread::Nothing,
            token if token.len() > 4096 => return Err(Failure::malformed()),
            token => Unread::From(token.into()),
        };
        let version = page.metadata.resource_version.parse().map_err(|_| Failure::malformed())?;
        let mut columns = Columns::default();
        let mut objects = page.into_objects(&mut columns);
        // A member is not trusted to keep to the namespace.
        let namespace = self.namespace_in(source);
        objects.retain(|object| namespace.is_empty() || object.namespace == namespace);
        let mut disowned = Vec::new();
        if let Some(member) = &source.member {
            let verdicts = self.presenter(member).present(&mut objects, false).await?;
            for (object, verdict) in std::mem::take(&mut objects).into_iter().zip(verdicts) {
                match verdict {
                    Verdict::Shown(_) => objects.push(object),
                    Verdict::Disowned => disowned.push(object),
                    Verdict::Hidden => {}
                }
            }
        }
        objects.iter_mut().chain(&mut disowned).for_each(|object| self.trim(object));
        let next = Cursor { source: source.id.clone(), version, unread };
        Ok(SourcePage { objects, disowned, columns, next })
    }
}
