//! Ways in for other programs: tokens, and endpoints that stand for remote agents.

use axum::Json;

use super::params::{JsonBody, Params};
use crate::{
    api::{Connect, Connection, NewToken, Token},
    connect,
    http::{Replies, Reply, list},
    tokens,
};

pub(super) async fn tokens(params: Params) -> Replies<Token> {
    list(tokens::list(&params.agent()?).await?)
}

pub(super) async fn add_token(params: Params, JsonBody(new): JsonBody<NewToken>) -> Reply<Token> {
    Ok(Json(tokens::add(&params.agent()?, new.label).await?))
}

pub(super) async fn remove_token(params: Params) -> Reply<Token> {
    Ok(Json(tokens::remove(&params.shared, &params.agent()?, &params.required::<String>("id")?).await?))
}

pub(super) async fn connections(params: Params) -> Replies<Connection> {
    list(connect::list(&params.shared, &params.agent()?).await?)
}

pub(super) async fn connect(params: Params, JsonBody(asked): JsonBody<Connect>) -> Reply<Connection> {
    Ok(Json(connect::add(&params.shared, &params.agent()?, asked).await?))
}

pub(super) async fn disconnect(params: Params) -> Replies<Connection> {
    list(connect::remove(&params.shared, &params.agent()?, params.key("did").await?).await?)
}
