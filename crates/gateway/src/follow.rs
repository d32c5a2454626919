//! Follows one source of a merged watch, and reports its changes as a client should see them.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use federate_client::{WatchStream, lines_of};
use futures::StreamExt;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::{sync::mpsc::Sender, time::sleep};

use crate::{
    collection::{Collection, Source},
    limits::MEMBER_TIMEOUT,
    object::{Columns, Format, Object, Page},
    reply::{self, Failure, Response, Result},
    show::Verdict,
    versions::{Cursor, Unread},
};

/// How long one watch of a member lasts, which bounds how long a half-open connection goes unnoticed.
const MEMBER_WATCH: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const PAGE_SIZE: usize = 500;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, serde::Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

pub enum Update {
    /// The source has reached this cursor, with a change to show or with none.
    Reached(Cursor, Option<(Change, Box<Object>)>),
    /// The whole watch must end, with this failure or in order.
    End(Option<Failure>),
}

pub struct Follower<'a> {
    collection: &'a Collection,
    source: Source,
    updates: Sender<Update>,
    cursor: Option<Cursor>,
    columns: Columns,
    /// In a member, the disowned objects whose removal has been sent. On the hub, the Pods that have been sent as rows.
    noted: HashSet<String>,
}

impl<'a> Follower<'a> {
    pub fn new(
        collection: &'a Collection,
        source: Source,
        cursor: Option<Cursor>,
        updates: Sender<Update>,
    ) -> Self {
        Self { collection, source, updates, cursor, columns: Columns::default(), noted: HashSet::new() }
    }

    /// Relays the caller's own watch of the hub. The merged watch ends with it, so that it needs the hub's consent again.
    pub async fn follow_hub(mut self, response: Response) {
        let failure = self.relay(lines_of(response.into_body())).await.err();
        self.send(Update::End(failure)).await;
    }

    /// Follows a member through its outages, until it no longer has the version that the client has reached.
    pub async fn follow_member(mut self) {
        loop {
            let result = match self.attempt().await {
                Err(failure) if failure.code == StatusCode::GONE => self.catch_up().await,
                result => result,
            };
            match result {
                Err(failure) if failure.code == StatusCode::GONE => {
                    return self.send(Update::End(Some(Failure::expired()))).await;
                }
                Err(failure) => {
                    tracing::debug!(member = &*self.source.id.member, %failure, "a client's watch waits")
                }
                Ok(()) => {}
            }
            sleep(RETRY_DELAY / 4).await;
            while self.source.member.as_ref().is_some_and(|member| member.client().is_err()) {
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Sends the difference between the member's list at the client's version and its list now. An API server that has
    /// restarted cannot be watched from before that, but lists at any version that etcd has kept.
    async fn catch_up(&mut self) -> Result<()> {
        let reached = self.cursor.clone().filter(|cursor| cursor.unread == Unread::Nothing);
        let reached = reached.ok_or_else(Failure::expired)?;
        let (old, _) = self.read_all(Some(Cursor { unread: Unread::Everything, ..reached.clone() })).await?;
        let (new, now) = self.read_all(None).await?;
        let versions =
            HashMap::<_, _>::from_iter(old.iter().map(|object| (object.uid.clone(), object.version)));
        let present = HashSet::<_>::from_iter(new.iter().map(|object| object.uid.clone()));
        // A deletion goes first, since a new object may have the same name.
        for object in old.into_iter().filter(|object| !present.contains(&object.uid)) {
            self.reach(reached.clone(), Some((Change::Deleted, Box::new(object)))).await;
        }
        for object in new.into_iter().filter(|object| versions.get(&object.uid) != Some(&object.version)) {
            let change = if versions.contains_key(&object.uid) { Change::Modified } else { Change::Added };
            self.reach(reached.clone(), Some((change, Box::new(object)))).await;
        }
        self.reach(now, None).await;
        Ok(())
    }

    /// A whole list, with the cursor after it. One of the past includes the objects whose owners have gone since.
    async fn read_all(&self, mut after: Option<Cursor>) -> Result<(Vec<Object>, Cursor)> {
        let (mut objects, is_past) = (Vec::new(), after.is_some());
        loop {
            let page = self.collection.page(&self.source, after.as_ref(), PAGE_SIZE).await?;
            objects.extend(page.objects.into_iter().chain(page.disowned.into_iter().filter(|_| is_past)));
            if page.next.unread == Unread::Nothing {
                return Ok((objects, page.next));
            }
            after = Some(page.next);
        }
    }

    async fn attempt(&mut self) -> Result<()> {
        while self.cursor.as_ref().is_none_or(|cursor| cursor.unread != Unread::Nothing) {
            let page = self.collection.page(&self.source, self.cursor.as_ref(), PAGE_SIZE).await?;
            let before =
                self.cursor.clone().unwrap_or(Cursor { unread: Unread::Everything, ..page.next.clone() });
            for object in page.objects {
                self.reach(before.clone(), Some((Change::Added, Box::new(object)))).await;
            }
            self.reach(page.next, None).await;
        }
        let version = self.cursor.as_ref().map(|cursor| cursor.version.to_string()).unwrap_or_default();
        let seconds = MEMBER_WATCH.as_secs().to_string();
        let params = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &version),
            ("timeoutSeconds", &seconds),
        ];
        let response = self.collection.open(&self.source, false, &params).await?;
        self.relay(lines_of(response.into_body()).take_until(sleep(MEMBER_WATCH + MEMBER_TIMEOUT)).boxed())
            .await
    }

    async fn relay(&mut self, mut lines: WatchStream) -> Result<()> {
        #[derive(Deserialize)]
        struct Line {
            r#type: Change,
            object: Box<RawValue>,
        }
        while let Some(Ok(line)) = lines.next().await {
            let Line { r#type: change, object } = reply::decode(&line)?;
            let text = object.get().as_bytes();
            if change == Change::Error {
                let status: Value = reply::decode(text)?;
                return Err(if status["code"] == 410 {
                    Failure::expired()
                } else {
                    Failure::unavailable(&status["message"])
                });
            }
            let (version, object) = if self.collection.format == Format::Table {
                let table: Page = reply::decode(text)?;
                let version = table.metadata.resource_version.parse().unwrap_or_default();
                (version, table.into_objects(&mut self.columns).pop())
            } else {
                let object: Object = reply::decode(text)?;
                (object.version, Some(object))
            };
            let shown = match object.filter(|_| change != Change::Bookmark) {
                Some(object) => self.judge(change, object).await?,
                None => None,
            };
            if version > 0 {
                self.reach(
                    Cursor { source: self.source.id.clone(), version, unread: Unread::Nothing },
                    shown,
                )
                .await;
            }
        }
        Ok(())
    }

    async fn judge(
        &mut self,
        mut change: Change,
        mut object: Object,
    ) -> Result<Option<(Change, Box<Object>)>> {
        let namespace = self.collection.namespace_in(&self.source);
        if !namespace.is_empty() && object.namespace != namespace {
            return Ok(None);
        }
        if let Some(member) = &self.source.member {
            match self
                .collection
                .presenter(member)
                .present(std::slice::from_mut(&mut object), false)
                .await?
                .pop()
            {
                Some(Verdict::Shown(_)) if self.noted.remove(&object.uid) && change == Change::Modified => {
                    change = Change::Added;
                }
                Some(Verdict::Shown(_)) => {}
                Some(Verdict::Disowned) if change == Change::Deleted && !self.noted.remove(&object.uid) => {}
                Some(Verdict::Disowned)
                    if change == Change::Modified && self.noted.insert(object.uid.clone()) =>
                {
                    change = Change::Deleted;
                }
                _ => return Ok(None),
            }
        } else if self.collection.format == Format::Table {
            // A row that was sent before the Pod had copies is kept up to date.
            if change == Change::Deleted {
                self.noted.remove(&object.uid);
            } else if !self.collection.is_shown_by_copies(&object) {
                self.noted.insert(object.uid.clone());
            } else if !self.noted.contains(&object.uid) {
                return Ok(None);
            }
        }
        self.collection.trim(&mut object);
        Ok(Some((change, Box::new(object))))
    }

    async fn reach(&mut self, cursor: Cursor, shown: Option<(Change, Box<Object>)>) {
        self.cursor = Some(cursor.clone());
        self.send(Update::Reached(cursor, shown)).await;
    }

    /// Waits while the client is slow. The receiver's owner aborts this task before it drops the receiver.
    async fn send(&mut self, update: Update) {
        let _ = self.updates.send(update).await;
    }
}
