//! Lists the hub's objects of a kind together with those in members.
//!
//! Each page reads every unfinished source at once, and each source keeps to the version of its first page. A member that
//! fails is left out with a warning. A list with no limit is read in pages too, and sent as they arrive.

use std::sync::Arc;

use futures::{StreamExt, future::join_all, stream};
use http::StatusCode;
use serde_json::json;

use crate::{
    collection::{Collection, Source, SourcePage},
    limits::MAX_PAGE_ITEMS,
    object::{Columns, Format, META_VERSION, Object},
    reply::{self, Failure, Result},
    route::Target,
    table::Layout,
    versions::{Cursor, Position, Ticket, Unread},
};

struct Lister {
    collection: Collection,
    /// The sources that have more, with no cursor before their first page.
    unfinished: Vec<(Source, Option<Cursor>)>,
    /// The list's version, once its first page is read.
    ticket: Option<Ticket>,
    layout: Layout,
    warnings: Vec<String>,
    has_written: bool,
}

pub async fn list(collection: Collection, target: &Target) -> Result {
    let call = collection.call.clone();
    let limit = match call.params.get("limit") {
        "" => None,
        text => {
            let limit = text.parse::<i64>().map_err(|_| Failure::bad_request("the limit is not a number"))?;
            usize::try_from(limit).ok().filter(|limit| *limit > 0)
        }
    };
    // Only the newest state can be read from every source.
    if call.params.get("resourceVersionMatch") == "Exact" {
        return Err(Failure::expired());
    }
    let sources = [Source::default()].into_iter().chain(collection.member_sources());
    let mut lister = Lister {
        unfinished: sources.map(|source| (source, None)).collect(),
        ticket: None,
        layout: Layout::new(&Columns::default()),
        warnings: Vec::new(),
        has_written: false,
        collection,
    };
    if !call.params.get("continue").is_empty() {
        lister.resume(call.params.get("continue"), target).await?;
    }
    let items = lister.next_page(limit.unwrap_or(MAX_PAGE_ITEMS).min(MAX_PAGE_ITEMS)).await?;
    let warnings = std::mem::take(&mut lister.warnings);
    let head = lister.head(limit.is_some());
    if limit.is_some() {
        lister.unfinished.clear();
    }
    let rest = stream::try_unfold(lister, |mut lister| async move {
        if lister.unfinished.is_empty() {
            return Ok(None);
        }
        let items = lister.next_page(MAX_PAGE_ITEMS).await?;
        // It is too late for a warning.
        lister.warnings.pop().map_or(Ok(Some((items, lister))), |warning| Err(Failure::unavailable(warning)))
    });
    let chunks = stream::iter([Ok(head), Ok(items)]).chain(rest).chain(stream::iter([Ok(b"]}\n".to_vec())]));
    Ok(reply::warn(reply::streamed(chunks), warnings))
}

/// Gives their full names to objects that were asked for by a name that several members have.
fn qualify_repeated(objects: &mut [(Arc<str>, Object)]) {
    let namespaces = Vec::from_iter(objects.iter().map(|(_, object)| object.namespace.clone()));
    for (member, object) in objects.iter_mut().filter(|(member, _)| !member.is_empty()) {
        if namespaces.iter().filter(|own| **own == object.namespace).count() > 1 {
            object.rename(format!("{}.{member}", object.name));
        }
    }
}

impl Lister {
    async fn resume(&mut self, token: &str, target: &Target) -> Result<()> {
        let Collection { call, federation, selection, .. } = &self.collection;
        // RBAC can allow a list of one name.
        let name = call
            .params
            .get("fieldSelector")
            .strip_prefix("metadata.name=")
            .filter(|name| !name.contains(','));
        let target = Target { name: name.unwrap_or_default().into(), ..target.clone() };
        call.authorize("list", &target, selection.member.as_deref().unwrap_or("*")).await?;
        let position = Ticket::of(token).and_then(|ticket| federation.versions.get(ticket));
        let Some(Position { cursors, list: Some(list) }) = position else { return Err(Failure::expired()) };
        self.ticket = Some(list);
        self.unfinished.retain_mut(|(source, after)| {
            *after = cursors.iter().find(|cursor| cursor.source == source.id).cloned();
            after.is_some()
        });
        Ok(())
    }

    /// Reads one page from each unfinished source. A first page asks the hub first, which authorises the list.
    async fn read(&self, share: usize) -> Result<Vec<Result<SourcePage>>> {
        let Collection { call, .. } = &self.collection;
        let mut reads = Vec::from_iter(
            self.unfinished.iter().map(|(source, after)| self.collection.page(source, after.as_ref(), share)),
        )
        .into_iter();
        let mut pages = Vec::new();
        if self.ticket.is_none()
            && let Some(of_hub) = reads.next()
        {
            let asks_members = self.unfinished.len() > 1;
            let user = async { if asks_members { call.identify().await.map(Some) } else { Ok(None) } };
            let (page, user) = tokio::join!(of_hub, user);
            let is_decided = page.as_ref().err().is_none_or(|failure| failure.code == StatusCode::FORBIDDEN);
            if let (Ok(Some(user)), true) = (&user, is_decided) {
                call.audit(user, "list", self.collection.audited_member(), page.is_ok());
            }
            pages.push(Ok(page?));
            user?;
        }
        pages.extend(join_all(reads).await);
        Ok(pages)
    }

    /// The next objects as the text of an array's elements.
    async fn next_page(&mut self, limit: usize) -> Result<Vec<u8>> {
        let pages = self.read((limit / self.unfinished.len().max(1)).max(1)).await?;
        let versions = &self.collection.federation.versions;
        let (mut objects, mut complete, mut columns) =
            (Vec::<(Arc<str>, Object)>::new(), Vec::new(), Columns::default());
        for ((source, after), page) in std::mem::take(&mut self.unfinished).into_iter().zip(pages) {
            let mut page = match page {
                Ok(page) => page,
                Err(failure) if failure.code == StatusCode::GONE => return Err(Failure::expired()),
                Err(failure) if source.member.is_none() => return Err(failure),
                Err(failure) => {
                    let plural = self.collection.merged.resource().plural;
                    self.warnings
                        .push(format!("the {plural} of {} are left out: {failure}", source.id.member));
                    self.ticket.inspect(|list| versions.mark_unread(*list, &source.id));
                    continue;
                }
            };
            complete.push(Cursor { unread: Unread::Nothing, ..page.next.clone() });
            if source.member.is_none() {
                page.objects.retain(|object| !self.collection.is_shown_by_copies(object));
            }
            if columns.is_empty() {
                columns = page.columns;
            }
            // With more sources than the limit allows objects, some pages are read again later.
            let next = if objects.is_empty() || objects.len() + page.objects.len() <= limit {
                objects.extend(page.objects.into_iter().map(|object| (source.id.member.clone(), object)));
                page.next
            } else {
                after.unwrap_or(Cursor { unread: Unread::Everything, ..page.next })
            };
            if next.unread != Unread::Nothing {
                self.unfinished.push((source, Some(next)));
            }
        }
        self.warnings.dedup();
        let ticket =
            *self.ticket.get_or_insert_with(|| versions.issue(Position { cursors: complete, list: None }));
        if self.layout.columns().len() == 1 {
            self.layout = Layout::new(&columns);
        }
        if self.collection.selection.bare_name.is_some() {
            qualify_repeated(&mut objects);
        }
        objects.sort_unstable_by(|(_, a), (_, b)| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        let mut text = Vec::new();
        for (member, mut object) in objects {
            if !member.is_empty() {
                object.metadata.set("resourceVersion", &ticket.stamp(object.version));
            }
            text.extend(std::mem::replace(&mut self.has_written, true).then_some(b','));
            let written = match self.collection.format {
                Format::Table => serde_json::to_writer(&mut text, &self.layout.row(&object, &member)),
                _ => serde_json::to_writer(&mut text, &object),
            };
            written.map_err(|_| Failure::malformed())?;
        }
        Ok(text)
    }

    /// The text of the list up to its first element.
    fn head(&self, is_paged: bool) -> Vec<u8> {
        let mut metadata = json!({"resourceVersion": self.ticket.map(Ticket::whole)});
        if is_paged && !self.unfinished.is_empty() {
            let cursors = self.unfinished.iter().filter_map(|(_, after)| after.clone()).collect();
            let token = self.collection.federation.versions.issue(Position { cursors, list: self.ticket });
            metadata["continue"] = token.whole().into();
        }
        let resource = self.collection.merged.resource();
        let (kind, version, array) = match self.collection.format {
            Format::Whole => {
                (format!("{}List", resource.kind), resource.api_version(), "\"items\"".to_owned())
            }
            Format::Metadata => {
                ("PartialObjectMetadataList".into(), META_VERSION.into(), "\"items\"".to_owned())
            }
            Format::Table => {
                let array = format!("\"columnDefinitions\":{},\"rows\"", json!(self.layout.columns()));
                ("Table".into(), META_VERSION.into(), array)
            }
        };
        format!(r#"{{"kind":"{kind}","apiVersion":"{version}","metadata":{metadata},{array}:["#).into_bytes()
    }
}
