//! Looking at a running node.

use axum::Json;
use keryx_node::{Connected, Finding, Refusal, Timeline, nicknames};

use super::params::Params;
use crate::{
    api::{ConsoleLink, Nickname},
    http::{Replies, Reply, list},
};

pub(super) async fn peers(params: Params) -> Replies<Connected> {
    list(params.node().peers())
}

pub(super) async fn refusals(params: Params) -> Replies<Refusal> {
    list(params.node().refusals())
}

pub(super) async fn negotiations(params: Params) -> Replies<Timeline> {
    list(params.node().negotiations())
}

pub(super) async fn nicknames(params: Params) -> Replies<Nickname> {
    let nicknames = nicknames::read(params.node().home())?;
    list(nicknames.iter().map(|(name, did)| Nickname { name: name.into(), did: did.into() }).collect())
}

pub(super) async fn diagnose(params: Params) -> Replies<Finding> {
    list(params.node().diagnose().await?)
}

pub(super) async fn diagnose_way(params: Params) -> Replies<Finding> {
    list(params.agent()?.diagnose(&params.required("did")?).await?)
}

pub(super) async fn console(params: Params) -> Reply<ConsoleLink> {
    Ok(Json(params.shared.console.link(&params.shared.endpoint.url)))
}
