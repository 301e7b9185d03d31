//! Ways in for other programs: tokens, and endpoints that stand for remote agents.

use axum::{Json, extract::State};
use keryx_node::Address;

use super::extract::{JsonBody, PathAgent, PathParam};
use crate::{
    api::{Connect, Connection, NewToken, RemoteAccess, Token},
    connect,
    http::{Replies, Reply, list},
    state::Shared,
    tokens,
};

pub(super) async fn remote(State(shared): State<Shared>) -> Reply<RemoteAccess> {
    let url = shared.node.remote_address()?.map(|address| address.to_string());
    Ok(Json(RemoteAccess { url, api: shared.remote_api.get().cloned() }))
}

pub(super) async fn tokens(PathAgent(agent): PathAgent) -> Replies<Token> {
    list(tokens::list(&agent).await?)
}

pub(super) async fn add_token(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    JsonBody(new): JsonBody<NewToken>,
) -> Reply<Token> {
    Ok(Json(tokens::add(&shared.node, &agent, new).await?))
}

pub(super) async fn remove_token(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    PathParam(id): PathParam<String>,
) -> Reply<Token> {
    Ok(Json(tokens::remove(&shared, &agent, &id).await?))
}

pub(super) async fn connections(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
) -> Replies<Connection> {
    list(connect::list(&shared, &agent).await?)
}

pub(super) async fn connect(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    JsonBody(asked): JsonBody<Connect>,
) -> Reply<Connection> {
    Ok(Json(connect::add(&shared, &agent, asked).await?))
}

pub(super) async fn disconnect(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    PathParam(to): PathParam<Address>,
) -> Replies<Connection> {
    list(connect::remove(&shared, &agent, shared.node.key_of(&to).await?).await?)
}
