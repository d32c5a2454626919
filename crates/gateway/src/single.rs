//! Requests for one object of a merged kind, which may be the hub's or a member's.

use bytes::Bytes;
use federate_client::Verb;
use federate_core::model::{items, remove};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use serde_json::{Value, json};

use crate::{
    bodies::DeleteOptions,
    collection::Collection,
    forward,
    limits::HUB_TIMEOUT,
    locate::{self, Located},
    object::{Format, Object},
    reply::{self, Failure, JSON, Result},
    route::{Merged, Target, with_query},
    selection::Selection,
    table::Layout,
    versions::{Cursor, Position, Unread},
    writes,
};

/// What a client may do with a member's object.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Get,
    Delete,
    Evict,
    Debug,
    Logs,
    /// `exec`, `attach` and `port-forward`.
    Stream,
}

impl Action {
    fn of(method: &Method, merged: Merged, subresource: &str) -> Option<Self> {
        Some(match (method.as_str(), subresource) {
            ("GET", "" | "status") => Self::Get,
            ("DELETE", "") if merged != Merged::Events => Self::Delete,
            _ if merged != Merged::Pods => return None,
            ("GET", "ephemeralcontainers") => Self::Get,
            ("PATCH", "ephemeralcontainers") => Self::Debug,
            ("POST", "eviction") => Self::Evict,
            ("GET", "log") => Self::Logs,
            ("GET" | "POST", "exec" | "attach" | "portforward") => Self::Stream,
            _ => return None,
        })
    }

    /// A WebSocket begins with a GET, and needs `create` all the same.
    fn verb(self) -> &'static str {
        match self {
            Self::Get | Self::Logs => "get",
            Self::Delete => "delete",
            Self::Evict | Self::Stream => "create",
            Self::Debug => "patch",
        }
    }
}

pub async fn serve(mut collection: Collection, target: &Target, body: Bytes) -> Result {
    let (call, federation) = (collection.call.clone(), collection.federation.clone());
    let action = Action::of(&call.method, collection.merged, &target.subresource);
    collection.selection = Selection::default();
    if action != Some(Action::Get) {
        collection.format = Format::Whole;
    }
    let to_hub = || writes::pass(&call, Some(&federation), target, reply::full(body.clone()));
    let is_on_hub = federation
        .view
        .hub
        .object(&collection.merged.resource().key(&target.namespace, &target.name))
        .is_some();
    let qualified = federation.split(&target.name).filter(|_| !is_on_hub);
    let Some(action) = action else {
        let response = to_hub().await?;
        if response.status() == StatusCode::NOT_FOUND
            && let Some((name, member)) = qualified
        {
            let message = format!(
                "{name} in {} cannot be changed through the hub; change the object that makes it",
                member.name
            );
            return Err(Failure::not_allowed(message));
        }
        return Ok(response);
    };
    let (located, of_hub) = match qualified {
        Some((name, member)) => {
            call.authorize(action.verb(), target, &member.name).await?;
            (locate::in_member(&collection, member, name).await?, None)
        }
        None if collection.merged != Merged::Pods => return to_hub().await,
        None => {
            // A Pod on the hub has no container, so only its copy can answer those requests.
            let asks_hub = matches!(action, Action::Get | Action::Delete | Action::Evict);
            let of_hub = match if asks_hub { Some(to_hub().await?) } else { None } {
                Some(response) if response.status() != StatusCode::NOT_FOUND => return Ok(response),
                of_hub => of_hub,
            };
            call.authorize(action.verb(), target, "*").await?;
            let located = locate::by_bare_name(&collection, &target.name).await?;
            // The copy of a deleted Pod must not bring that Pod back.
            (located.filter(|located| !asks_hub || !located.is_pod_copy()), of_hub)
        }
    };
    match (located, of_hub) {
        (Some(located), _) => {
            let warning = located.warning.clone();
            Ok(reply::warn(act(&collection, target, action, located, &body).await?, warning))
        }
        (None, Some(not_found)) => Ok(not_found),
        (None, None) => to_hub().await,
    }
}

async fn act(
    collection: &Collection,
    target: &Target,
    action: Action,
    located: Located,
    body: &[u8],
) -> Result {
    let (call, member) = (&collection.call, &located.member);
    let path = format!("{}/{}", located.path(collection.merged), target.subresource);
    let key = located.copy.clone().unwrap_or_else(|| own_key(collection, &located));
    let admit = || member.admit_write(call, action.verb(), &key);
    match action {
        Action::Get => Ok(show(collection, located)),
        Action::Logs => forward::to_member(call, member, &path, Vec::new()).await,
        Action::Stream => {
            // A stream may last for hours, and a pause does not wait for it.
            drop(admit().await?);
            forward::to_member(call, member, &path, Vec::new()).await
        }
        Action::Delete => {
            check_replaceable(collection, &located)?;
            let options = DeleteOptions::of_delete(body, &call.params)?.for_object(&located.object.uid);
            let _permit = admit().await?;
            let path = located.path(collection.merged);
            let answer =
                write(collection, &located, Method::DELETE, &path, JSON, reply::encode(&options)).await?;
            Ok(show_written(collection, located, answer))
        }
        Action::Evict => {
            check_replaceable(collection, &located)?;
            let eviction = json!({
                "apiVersion": "policy/v1", "kind": "Eviction",
                "metadata": {"name": located.name, "namespace": target.namespace},
                "deleteOptions": DeleteOptions::of_eviction(body)?.for_object(&located.object.uid),
            });
            let _permit = admit().await?;
            let path =
                with_query(&path, &Vec::from_iter(call.params.all("dryRun").map(|value| ("dryRun", value))));
            let mut response = reply::json(
                &write(collection, &located, Method::POST, &path, JSON, reply::encode(&eviction))
                    .await?
                    .fields,
            );
            *response.status_mut() = StatusCode::CREATED;
            Ok(response)
        }
        Action::Debug => {
            let _permit = admit().await?;
            let answer = debug(collection, &located, &path, body).await?;
            Ok(show_written(collection, located, answer))
        }
    }
}

fn own_key(collection: &Collection, located: &Located) -> federate_api::Key {
    collection.merged.resource().key(&collection.namespace, &located.name)
}

/// The controller replaces a deleted copy, which would make a Pod that runs once run twice.
fn check_replaceable(collection: &Collection, located: &Located) -> Result<()> {
    let on_hub = collection.federation.view.hub.object(&own_key(collection, located));
    if located.is_pod_copy() && on_hub.is_some_and(|pod| pod.runs_once() && pod.deleted_at.is_none()) {
        let (shown, name) = (&located.object.name, &located.name);
        return Err(Failure::conflict(format!(
            "{shown} is a copy of a Pod that runs only once; delete the pod {name}"
        )));
    }
    Ok(())
}

async fn write(
    collection: &Collection,
    located: &Located,
    method: Method,
    path: &str,
    content_type: &str,
    body: Vec<u8>,
) -> Result<Object> {
    let content_type = HeaderValue::from_str(content_type).map_err(Failure::bad_request)?;
    let headers = HeaderMap::from_iter([
        (header::CONTENT_TYPE, content_type),
        (header::ACCEPT, HeaderValue::from_static(JSON)),
    ]);
    reply::parse(located.member.send(&collection.call, method, path, headers, body, HUB_TIMEOUT).await?).await
}

/// Adds ephemeral containers, if the hub's admission would accept them in a Pod of its own.
async fn debug(collection: &Collection, located: &Located, path: &str, patch: &[u8]) -> Result<Object> {
    let call = &collection.call;
    let send = async |dry_run| {
        let path = with_query(path, &[("dryRun", dry_run), ("fieldManager", "federate-gateway")]);
        write(collection, located, Method::PATCH, &path, call.header(header::CONTENT_TYPE), patch.to_vec())
            .await
    };
    let trial = send("All").await?;
    let (before, spec): (Value, Value) = (located.object.fields.get("spec"), trial.fields.get("spec"));
    let mut added = items(&spec["ephemeralContainers"]).to_vec();
    added.retain(|container| !items(&before["ephemeralContainers"]).contains(container));
    added.iter_mut().for_each(|container| drop(remove(container, "targetContainerName")));
    if !added.is_empty() {
        let key = Merged::Pods
            .resource()
            .key(&collection.namespace, &format!("debug-{:016x}", rand::random::<u64>()));
        let pod = key.object(json!({
            "metadata": {"labels": trial.metadata.get::<Value>("labels")},
            "spec": {"containers": added, "securityContext": spec["securityContext"], "volumes": spec["volumes"], "serviceAccountName": spec["serviceAccountName"]},
        }));
        let verdict =
            collection.federation.view.ungated_client.call(&key, Verb::DryRun(&Verb::Create(&pod))).await;
        verdict.map_err(|error| match error.is_outage() {
            true => Failure::unavailable(format!("the hub cannot judge the container: {error}")),
            false => Failure::forbidden(format!("the hub refuses such a container: {error}")),
        })?;
    }
    if call.params.all("dryRun").next().is_some() { Ok(trial) } else { send("").await }
}

/// Answers with an object that a write returned, under the name, owner and labels that it was shown with.
fn show_written(collection: &Collection, located: Located, mut answer: Object) -> reply::Response {
    if answer.fields.get::<String>("kind") == "Status" {
        return reply::json(
            &json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "details": {"name": located.object.name, "uid": located.object.uid}}),
        );
    }
    answer.rename(located.object.name.clone());
    for field in ["ownerReferences", "labels"] {
        answer.metadata.set(field, &located.object.metadata.get::<Value>(field));
    }
    show(collection, Located { object: answer, ..located })
}

/// Answers with an object, at a version from which it can be watched.
fn show(collection: &Collection, Located { member, mut object, .. }: Located) -> reply::Response {
    let sources = collection.member_sources().into_iter().filter(|source| source.id.member == member.name);
    let cursors =
        sources.map(|source| Cursor { source: source.id, version: object.version, unread: Unread::Nothing });
    let ticket = collection.federation.versions.issue(Position { cursors: cursors.collect(), list: None });
    object.metadata.set("resourceVersion", &ticket.stamp(object.version));
    match &object.row {
        Some((_, columns)) => reply::json(&Layout::new(columns).single(&object, &member.name)),
        None => reply::json(&object),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stream_needs_create_and_nothing_else_reaches_a_members_pod() {
        let verb =
            |method: Method, subresource| Action::of(&method, Merged::Pods, subresource).map(Action::verb);
        for subresource in ["exec", "attach", "portforward"] {
            assert_eq!(
                [Method::GET, Method::POST].map(|method| verb(method, subresource)),
                [Some("create"); 2]
            );
        }
        let refused = [
            (Method::PUT, ""),
            (Method::PATCH, ""),
            (Method::PATCH, "status"),
            (Method::GET, "proxy"),
            (Method::POST, "binding"),
        ];
        assert_eq!(refused.map(|(method, subresource)| verb(method, subresource)), [None; 5]);
    }
}
