//! Asking the network: search, records, cards and documents.

use axum::Json;
use keryx_node::{Card, Found};
use serde_json::Value;

use crate::{
    api::Protocol,
    http::{Params, Replies, Reply, list},
};

pub(super) async fn resolve(params: Params) -> Reply<Value> {
    Ok(Json(params.within(params.node().resolve(params.required("did")?)).await?))
}

pub(super) async fn describe(params: Params) -> Reply<Card> {
    Ok(Json(params.within(params.agent()?.describe(params.required("did")?)).await?))
}

pub(super) async fn find(params: Params) -> Replies<Found> {
    list(params.within(params.node().find(&params.required::<String>("q")?)).await?)
}

pub(super) async fn protocols(params: Params) -> Replies<Protocol> {
    list(params.node().protocols().await?.iter().map(Protocol::from).collect())
}

pub(super) async fn protocol(params: Params) -> Reply<Protocol> {
    let document =
        params.within(params.node().protocol(params.required("hash")?, params.optional("holder")?)).await?;
    Ok(Json(Protocol { text: Some(document.text().into()), ..Protocol::from(&document) }))
}
