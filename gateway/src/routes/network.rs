//! Asking the network: search, records, cards, documents and calls.

use axum::{Json, response::Response};
use futures::{StreamExt, stream};
use keryx_node::{Card, Code, support::parse_json};
use serde_json::Value;

use crate::{
    api::{CallRequest, Protocol},
    http::{Failure, JsonBody, Params, Reply, lines, list},
};

pub(super) async fn resolve(params: Params) -> Reply<Value> {
    Ok(Json(params.within(params.node().resolve(params.required("did")?)).await?))
}

pub(super) async fn describe(params: Params) -> Reply<Card> {
    Ok(Json(params.within(params.agent()?.describe(params.required("did")?)).await?))
}

pub(super) async fn find(params: Params) -> Result<Response, Failure> {
    Ok(list(params.within(params.node().find(&params.required::<String>("q")?)).await?))
}

pub(super) async fn protocols(params: Params) -> Result<Response, Failure> {
    Ok(list(params.node().protocols().await?.iter().map(Protocol::from).collect()))
}

pub(super) async fn protocol(params: Params) -> Reply<Protocol> {
    let document =
        params.within(params.node().protocol(params.required("hash")?, params.optional("holder")?)).await?;
    Ok(Json(Protocol { text: Some(document.text().into()), ..Protocol::from(&document) }))
}

/// A line for each reply. Closing the connection cancels the call.
pub(super) async fn call(
    params: Params,
    JsonBody(asked): JsonBody<CallRequest>,
) -> Result<Response, Failure> {
    let agent = params.agent()?;
    let request = parse_json(params.node().limits(), "the request", asked.request.get().as_bytes())?;
    let mut call = match (&asked.skill, asked.protocol) {
        (Some(skill), None) => agent.call(asked.to, skill, request),
        (None, Some(protocol)) => agent.call_protocol(asked.to, protocol, request),
        _ => return Err(Code::InvalidInput.because("a call names either a skill or a protocol").into()),
    };
    if let Some(timeout) = params.timeout()? {
        call = call.timeout(timeout);
    }
    // The first reply decides the status, so that a plain call fails as a plain HTTP error.
    let mut replies = call.stream();
    let first = replies.next().await.transpose()?;
    Ok(lines(stream::iter(first.map(Ok)).chain(replies)))
}
