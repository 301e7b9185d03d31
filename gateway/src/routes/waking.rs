//! A program's handling of an agent's messages.

use axum::{Json, extract::State};
use keryx_node::MessageId;

use super::extract::{JsonBody, PathAgent, PathParam};
use crate::{
    api::{Done, Handled, Handling, HandlingLine, Leaving},
    http::{Replies, Reply, lines},
    state::Shared,
};

pub(super) async fn attach(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    JsonBody(handling): JsonBody<Handling>,
) -> Replies<HandlingLine> {
    lines(shared.wakers.attach(agent, handling).await?)
}

pub(super) async fn leave(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    JsonBody(leaving): JsonBody<Leaving>,
) -> Reply<Done> {
    shared.wakers.leave(&agent, &leaving.program)?;
    Ok(Json(Done {}))
}

pub(super) async fn finish(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    PathParam(id): PathParam<MessageId>,
    JsonBody(handled): JsonBody<Handled>,
) -> Reply<Done> {
    shared.wakers.finish(&agent, id, handled).await?;
    Ok(Json(Done {}))
}
