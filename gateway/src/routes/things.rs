//! Other agents as Things of the W3C's Web of Things.

use axum::{Json, extract::State};
use keryx_node::{Address, Node};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::extract::{JsonBody, PathAgent, PathParam, Query, Timeout};
use crate::{http::Reply, state::Shared, thing};

#[derive(Deserialize, JsonSchema)]
pub(super) struct ActionQuery {
    /// The skill's name.
    action: String,
}

pub(super) async fn describe(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    PathParam(address): PathParam<Address>,
    timeout: Timeout,
) -> Reply<Value> {
    let card = timeout.run(async { agent.describe(shared.node.key_of(&address).await?).await }).await?;
    let caller = utf8_percent_encode(agent.name(), NON_ALPHANUMERIC);
    let url = format!("{}/v1/agents/{caller}/things/{}", shared.endpoint.url, card.did);
    Ok(Json(thing::describe(&card, &url)))
}

/// A consumer of Things posts the bare request, and expects the bare reply.
pub(super) async fn invoke(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(address): PathParam<Address>,
    (Query(query), timeout): (Query<ActionQuery>, Timeout),
    JsonBody(request): JsonBody<Box<RawValue>>,
) -> Reply<Value> {
    let request = node.limits().parse_json("the request", request.get().as_bytes())?;
    let mut call = agent.call(node.key_of(&address).await?, &query.action, request);
    if let Some(timeout) = timeout.0 {
        call = call.timeout(timeout);
    }
    Ok(Json(call.await?.result))
}
