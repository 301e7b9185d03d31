//! Ways in for other programs: tokens, and endpoints that stand for remote agents.

use axum::{Json, extract::State};
use keryx_node::Address;

use super::extract::{JsonBody, PathAgent, PathParam};
use crate::{
    api::{Connect, Connection, NewToken, Token},
    connect,
    http::{Replies, Reply, list},
    state::Shared,
    tokens,
};

pub(super) async fn tokens(PathAgent(agent): PathAgent) -> Replies<Token> {
    list(tokens::list(&agent).await?)
}

pub(super) async fn add_token(
    PathAgent(agent): PathAgent,
    JsonBody(new): JsonBody<NewToken>,
) -> Reply<Token> {
    Ok(Json(tokens::add(&agent, new.label).await?))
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
