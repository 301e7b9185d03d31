//! Looking at a running node, and stopping it.

use axum::{Json, extract::State};
use keryx_node::{Address, Connected, Finding, Limits, Node, Refusal, negotiation::Timeline, nicknames};

use super::extract::{JsonBody, PathAgent, PathParam};
use crate::{
    api::{ConsoleLink, Done, Nickname, Status},
    http::{Replies, Reply, list},
    state::Shared,
};

pub(super) async fn status(State(shared): State<Shared>) -> Reply<Status> {
    Ok(Json(shared.status().await?))
}

pub(super) async fn limits(State(node): State<Node>) -> Reply<Limits> {
    Ok(Json(node.limits().clone()))
}

pub(super) async fn peers(State(node): State<Node>) -> Replies<Connected> {
    list(node.peers())
}

pub(super) async fn refusals(State(node): State<Node>) -> Replies<Refusal> {
    list(node.refusals())
}

pub(super) async fn negotiations(State(node): State<Node>) -> Replies<Timeline> {
    list(node.negotiations())
}

pub(super) async fn nicknames(State(node): State<Node>) -> Replies<Nickname> {
    let nicknames = nicknames::read(node.home())?;
    list(nicknames.iter().map(|(name, did)| Nickname { name: name.into(), did: did.into() }).collect())
}

pub(super) async fn nickname(
    State(node): State<Node>,
    PathParam(name): PathParam<String>,
) -> Reply<Nickname> {
    let did = nicknames::spell_out(node.home(), Address::Nickname(name.clone()))?.to_string();
    Ok(Json(Nickname { name, did }))
}

pub(super) async fn add_nickname(
    State(node): State<Node>,
    JsonBody(Nickname { name, did }): JsonBody<Nickname>,
) -> Reply<Nickname> {
    Ok(Json(Nickname { did: nicknames::write(node.home(), &name, Some(did.parse()?))?, name }))
}

pub(super) async fn remove_nickname(
    State(node): State<Node>,
    PathParam(name): PathParam<String>,
) -> Reply<Nickname> {
    Ok(Json(Nickname { did: nicknames::write(node.home(), &name, None)?, name }))
}

pub(super) async fn diagnose(State(node): State<Node>) -> Replies<Finding> {
    list(node.diagnose().await?)
}

pub(super) async fn diagnose_peer(
    PathAgent(agent): PathAgent,
    PathParam(peer): PathParam<Address>,
) -> Replies<Finding> {
    list(agent.diagnose(&peer).await?)
}

pub(super) async fn console(State(shared): State<Shared>) -> Reply<ConsoleLink> {
    Ok(Json(shared.console.link()))
}

pub(super) async fn stop(State(shared): State<Shared>) -> Reply<Done> {
    shared.stop_asked.cancel();
    Ok(Json(Done {}))
}
