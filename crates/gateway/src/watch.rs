//! Merges the watches of the hub and of members into one.
//!
//! Members are watched only while the client is, and one that is away or joins later is picked up without the client
//! noticing. Where changes may have been missed, the watch ends with 410 and the client lists again.

use std::{sync::Arc, time::Duration};

use futures::stream;
use http::StatusCode;
use serde::Serialize;
use serde_json::json;
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    task::JoinSet,
    time::{Instant, Interval, MissedTickBehavior, interval},
};

use crate::{
    collection::{Collection, Source},
    follow::{Change, Follower, Update},
    limits::WATCH_BUFFER,
    member::Member,
    object::{Format, META_VERSION, Object},
    reply::{self, Failure, Result},
    table::Layout,
    versions::{Cursor, Position, SourceId, Ticket, Unread},
};

const MEMBERSHIP_PERIOD: Duration = Duration::from_secs(1);
/// An API server sends a bookmark as often.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);

struct Watch {
    collection: Arc<Collection>,
    /// Dropping it ends every watch of a source.
    tasks: JoinSet<()>,
    followed: Vec<Arc<SourceId>>,
    /// How far the client has read. A member with no cursor has its objects sent as added.
    cursors: Vec<Cursor>,
    sender: Sender<Update>,
    updates: Receiver<Update>,
    ticks: Interval,
    last_sent: Instant,
    epoch: u64,
    layout: Option<Layout>,
    has_ended: bool,
}

fn line(change: Change, object: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Line<'a, T> {
        r#type: Change,
        object: &'a T,
    }
    let mut line = reply::encode(&Line { r#type: change, object });
    line.push(b'\n');
    line
}

pub async fn watch(collection: Collection) -> Result {
    let (call, federation) = (collection.call.clone(), collection.federation.clone());
    if call.params.is_set("sendInitialEvents") {
        // client-go then falls back on a list.
        let message = "sendInitialEvents is not served for the objects of members";
        return Err(Failure::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message));
    }
    let (hub, asked, epoch) =
        (Source::default(), call.params.get("resourceVersion"), federation.owners.epoch());
    let cursors = match (Ticket::of(asked), asked.parse()) {
        (Some(ticket), _) => federation.versions.get(ticket).map(|position| position.cursors),
        (None, Ok(version @ 1..)) => {
            Some(vec![Cursor { source: hub.id.clone(), version, unread: Unread::Nothing }])
        }
        (None, _) => Some(Vec::new()),
    };
    let of_hub = cursors
        .iter()
        .flatten()
        .find(|cursor| cursor.source == hub.id)
        .map(|cursor| cursor.version.to_string());
    let params = [
        ("watch", "true"),
        ("allowWatchBookmarks", "true"),
        (
            "resourceVersion",
            of_hub.as_deref().unwrap_or(if Ticket::of(asked).is_some() { "" } else { asked }),
        ),
        ("timeoutSeconds", call.params.get("timeoutSeconds")),
    ];
    let (response, user) = tokio::join!(collection.open(&hub, false, &params), call.identify());
    let is_decided = response.as_ref().err().is_none_or(|failure| failure.code == StatusCode::FORBIDDEN);
    if let (Ok(user), true) = (&user, is_decided) {
        call.audit(user, "watch", collection.audited_member(), response.is_ok());
    }
    let (response, _) = (response?, user?);
    let Some(cursors) = cursors else {
        return Ok(reply::streamed(stream::iter([Ok(line(Change::Error, &Failure::expired().status))])));
    };
    let (sender, updates) = mpsc::channel(WATCH_BUFFER);
    let mut ticks = interval(MEMBERSHIP_PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (collection, mut tasks) = (Arc::new(collection), JoinSet::new());
    tasks.spawn({
        let (collection, sender) = (collection.clone(), sender.clone());
        async move { Follower::new(&collection, hub, None, sender).follow_hub(response).await }
    });
    let mut watch = Watch {
        collection,
        tasks,
        followed: Vec::new(),
        cursors,
        sender,
        updates,
        ticks,
        last_sent: Instant::now(),
        epoch,
        layout: None,
        has_ended: false,
    };
    watch.follow_new_members();
    Ok(reply::streamed(stream::unfold(
        watch,
        |mut watch| async move { Some((Ok(watch.next().await?), watch)) },
    )))
}

impl Watch {
    /// The next line for the client.
    async fn next(&mut self) -> Option<Vec<u8>> {
        while !self.has_ended {
            let update = tokio::select! {
                () = self.collection.federation.ended.cancelled() => Update::End(None),
                Some(update) = self.updates.recv() => update,
                _ = self.ticks.tick() => {
                    self.collection.federation.touch();
                    if self.has_lost_track() {
                        Update::End(Some(Failure::expired()))
                    } else if self.last_sent.elapsed() > BOOKMARK_PERIOD && let Some(bookmark) = self.bookmark() {
                        return Some(bookmark);
                    } else {
                        self.follow_new_members();
                        continue;
                    }
                }
            };
            match update {
                Update::Reached(cursor, shown) => {
                    let member = cursor.source.member.clone();
                    self.cursors.retain(|old| old.source != cursor.source);
                    self.cursors.push(cursor);
                    if let Some((change, object)) = shown {
                        return Some(self.event(change, *object, &member));
                    }
                }
                Update::End(failure) => {
                    self.has_ended = true;
                    self.tasks.abort_all();
                    return failure
                        .map(|failure| line(Change::Error, &failure.status))
                        .or_else(|| self.bookmark());
                }
            }
        }
        None
    }

    /// Whether the client may hold objects whose deletion will never be seen.
    fn has_lost_track(&self) -> bool {
        let federation = &self.collection.federation;
        let is_gone = |source: &Arc<SourceId>| {
            !source.member.is_empty()
                && Member::named(&federation.view, &source.member).map(|member| member.identity()).is_none_or(
                    |(uid, namespaces)| {
                        uid != source.cluster_uid
                            || namespaces.is_some_and(|own| !own.contains(&source.namespace))
                    },
                )
        };
        federation.owners.epoch() != self.epoch
            || self.cursors.iter().map(|cursor| &cursor.source).any(is_gone)
    }

    fn follow_new_members(&mut self) {
        for source in self.collection.member_sources() {
            if !self.followed.contains(&source.id) {
                self.followed.push(source.id.clone());
                let cursor = self.cursors.iter().find(|cursor| cursor.source == source.id).cloned();
                let (collection, sender) = (self.collection.clone(), self.sender.clone());
                self.tasks.spawn(async move {
                    Follower::new(&collection, source, cursor, sender).follow_member().await
                });
            }
        }
    }

    fn ticket(&mut self) -> Ticket {
        self.last_sent = Instant::now();
        self.collection.federation.versions.issue(Position { cursors: self.cursors.clone(), list: None })
    }

    fn event(&mut self, change: Change, mut object: Object, member: &str) -> Vec<u8> {
        object.metadata.set("resourceVersion", &self.ticket().stamp(object.version));
        match &object.row {
            Some((_, columns)) => {
                line(change, &self.layout.get_or_insert_with(|| Layout::new(columns)).single(&object, member))
            }
            None => {
                // The items of a list have no type, and a client cannot decode an event without one.
                let (kind, version) = self.object_type();
                object.fields.set("kind", &kind);
                object.fields.set("apiVersion", &version);
                line(change, &object)
            }
        }
    }

    /// The kind and API version of the objects in events.
    fn object_type(&self) -> (&'static str, String) {
        let resource = self.collection.merged.resource();
        match self.collection.format {
            Format::Whole => (resource.kind, resource.api_version()),
            Format::Metadata | Format::Table => ("PartialObjectMetadata", META_VERSION.to_owned()),
        }
    }

    fn bookmark(&mut self) -> Option<Vec<u8>> {
        if !self.collection.call.params.is_set("allowWatchBookmarks")
            || self.collection.format == Format::Table
        {
            return None;
        }
        let (kind, version) = self.object_type();
        let metadata = json!({"resourceVersion": self.ticket().whole()});
        Some(line(Change::Bookmark, &json!({"kind": kind, "apiVersion": version, "metadata": metadata})))
    }
}
