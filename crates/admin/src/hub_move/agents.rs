//! Hands members' agents over to the target. The source's journal names the target's tunnel, and the source's controllers
//! tell every agent, also one that returns after the move.

use federate_api::{agent::Endpoint, conditions::READY};
use federate_client::Client;
use federate_tunnel::{protocol, published};
use futures::{StreamExt, TryStreamExt, stream};

use super::refused;
use crate::{CommandError as Error, Progress, membership::MemberConnection, wait::poll};

/// Longer than an agent's attempt to dial, and its wait before the next.
const REACH_SECONDS: u64 = 30;
const CONCURRENCY: usize = 32;

/// The members whose agents may connect.
fn with_agents(members: &[MemberConnection]) -> impl Iterator<Item = &MemberConnection> {
    members
        .iter()
        .filter(|member| member.cluster.spec.agent.as_ref().is_some_and(|agent| !agent.keys.is_empty()))
}

/// The tunnel that the agents must change to. `None` if there are no agents, or the target takes the source's address and key.
pub async fn successor(
    source: &Client,
    target: &Client,
    members: &[MemberConnection],
    progress: Progress<'_>,
) -> Result<Option<Endpoint>, Error> {
    let Some(first) = with_agents(members).next() else { return Ok(None) };
    let next = published(target).await.map_err(Error::Target)?.ok_or_else(|| {
        refused(format!(
            "{} dials in, and no controller of the target serves a tunnel; set the chart's tunnel.url there, or run \
             it with --tunnel-listen",
            first.name
        ))
    })?;
    let present = published(source).await.map_err(Error::Hub)?.ok_or_else(|| {
        refused(
            "no controller of the source serves its tunnel, so no agent would learn of the target; start it",
        )
    })?;
    if present.endpoint == next.endpoint {
        return Ok(None);
    }
    for MemberConnection { name, cluster, client } in with_agents(members) {
        match client {
            Err(why) if cluster.condition(READY).is_some_and(|ready| ready.status == "True") => {
                return Err(refused(format!("{name}'s agent cannot be asked whether it reaches the target: {why}")));
            }
            Err(_) => progress.say(format!(
                "{name}'s agent is away. Keep the source's controller running until it has been back, or invite it again."
            )),
            Ok(_) => {}
        }
    }
    Ok(Some(next.endpoint))
}

/// Waits until every agent that is connected has stored the target's tunnel, and has had an answer there.
pub async fn await_reached(members: &[MemberConnection], next: &Endpoint) -> Result<(), Error> {
    let connected =
        with_agents(members).filter_map(|member| Some((&member.name, member.client.as_ref().ok()?)));
    let wait = async |(name, member): (&String, &Client)| {
        let failure = async || match protocol::status(member).await {
            Ok(status) => match status.successor.filter(|successor| successor.hub == *next) {
                Some(successor) => successor.failure,
                None => Some("it has not stored the address".into()),
            },
            Err(error) => Some(error.to_string()),
        };
        poll(REACH_SECONDS, || async { Ok(failure().await.is_none().then_some(())) }).await?;
        match failure().await {
            Some(why) => Err(refused(format!(
                "{name}'s agent cannot reach the target's tunnel at {} ({why})",
                next.url
            ))),
            None => Ok(()),
        }
    };
    stream::iter(connected).map(wait).buffer_unordered(CONCURRENCY).try_collect().await
}
