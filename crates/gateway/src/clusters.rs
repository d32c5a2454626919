//! `/clusters/NAME/`: a member's whole API, for the hub's administrators.

use http::Method;

use crate::{
    call::Call,
    federation::Federation,
    forward,
    limits::MAX_BODY_BYTES,
    member::Member,
    reply::{self, Body, Failure, Result},
    route::Target,
};

/// `rest` is the path after `/clusters/`.
pub async fn serve(call: &Call, federation: &Federation, rest: &str, body: Body) -> Result {
    let (name, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
    // Whoever may do everything on the hub can have the controller write anything to the member anyway.
    call.authorize("*", &Target { group: "*".into(), plural: "*".into(), ..Target::default() }, name).await?;
    // A 404 would be taken for the absence of the object that was asked for.
    let member = match Member::named(&federation.view, name) {
        None => Member::leaving(&federation.view, name).await,
        member => member,
    };
    let member =
        member.ok_or_else(|| Failure::bad_request(format!("the federation has no member {name:?}")))?;
    let body = reply::read(body, MAX_BODY_BYTES).await?;
    let target = Target::parse(path).unwrap_or_default();
    let is_read = [Method::GET, Method::HEAD].contains(&call.method) && call.upgrade.is_none();
    let is_trial = call.upgrade.is_none()
        && ((call.params.get("dryRun") == "All"
            && call.method != Method::DELETE
            && ["", "status"].contains(&&*target.subresource))
            || target.group == "authorization.k8s.io");
    // A pause stops writes to the member's objects, and not the rotation of a key.
    let is_for_agent = path.starts_with(federate_api::agent::PATH_PREFIX) && member.has_agent();
    // The copy's own pause is looked up by its kind, and any other object obeys its Namespace's.
    let caches = federation.view.hub.kind_caches();
    let mut resources = caches.iter().map(|cache| cache.resource());
    let resource =
        resources.find(|resource| (resource.group, resource.plural) == (&*target.group, &*target.plural));
    let key = resource.unwrap_or(&federate_api::Resource::NODE).key(&target.namespace, &target.name);
    let _permit = if is_read || is_trial || is_for_agent {
        None
    } else {
        Some(member.admit_write(call, &call.method.as_str().to_lowercase(), &key).await?)
    };
    forward::to_member(call, &member, path, body.into()).await
}
