//! Making and changing local agents.

use std::time::Duration;

use axum::{Json, response::Response};
use futures::{StreamExt, stream};
use keryx_node::{Agent, AgentInfo, AgentOptions, Code, Result, support::parse_document};

use crate::{
    api::{AgentSettings, Archive, NewProtocol, Protocol, Removed},
    http::{JsonBody, Params, Reply, lines},
};

/// How long a change waits to be published, so that a script's next command on another node sees it.
const PUBLISHING: Duration = Duration::from_secs(3);

pub(super) async fn list(params: Params) -> Response {
    lines(stream::iter(params.node().agents()).then(async |agent| agent.info().await))
}

pub(super) async fn show(params: Params) -> Reply<AgentInfo> {
    Ok(Json(params.agent()?.info().await?))
}

pub(super) async fn add(params: Params, JsonBody(settings): JsonBody<AgentSettings>) -> Reply<AgentInfo> {
    if !settings.deny.is_empty() || !settings.forget.is_empty() {
        return Err(Code::InvalidInput
            .because("a new agent answers nobody, so it takes only `allow`")
            .into());
    }
    let agent = params.node().add_agent(&settings.name, options(&settings)?).await?;
    settled(&params, &agent).await
}

pub(super) async fn update(params: Params, JsonBody(settings): JsonBody<AgentSettings>) -> Reply<AgentInfo> {
    let (agent, options) = (params.agent()?, options(&settings)?);
    if !settings.name.is_empty() && settings.name != agent.name() {
        return Err(Code::InvalidInput.because("an agent cannot be renamed").into());
    }
    // Denials first, so that nobody is let in for a moment.
    for who in &settings.deny {
        agent.deny(who.clone()).await?;
    }
    agent.update(options).await?;
    for who in settings.forget {
        agent.forget(who).await?;
    }
    settled(&params, &agent).await
}

pub(super) async fn remove(params: Params) -> Reply<Removed> {
    let name: String = params.required("agent")?;
    Ok(Json(Removed { did: params.node().remove_agent(&name, params.flag("force")?).await?, name }))
}

pub(super) async fn rekey(params: Params) -> Reply<AgentInfo> {
    let agent = params.agent()?;
    agent.rekey().await?;
    settled(&params, &agent).await
}

pub(super) async fn export(params: Params, JsonBody(archive): JsonBody<Archive>) -> Reply<Removed> {
    let name: String = params.required("agent")?;
    Ok(Json(Removed {
        did: params.node().export_agent(&name, absolute("file", &archive.file)?).await?,
        name,
    }))
}

pub(super) async fn import(params: Params, JsonBody(archive): JsonBody<Archive>) -> Reply<AgentInfo> {
    settled(
        &params,
        &params.node().import_agent(absolute("file", &archive.file)?, archive.name.as_deref()).await?,
    )
    .await
}

pub(super) async fn backup(params: Params, JsonBody(archive): JsonBody<Archive>) -> Reply<Archive> {
    params.node().backup(absolute("file", &archive.file)?).await?;
    Ok(Json(archive))
}

pub(super) async fn add_protocol(params: Params, JsonBody(new): JsonBody<NewProtocol>) -> Reply<Protocol> {
    let (agent, document) = (params.agent()?, parse_document(new.text.as_bytes())?);
    agent.add_protocol(&document, new.routine.as_deref()).await?;
    settle(&params, &agent).await?;
    Ok(Json(Protocol::from(&document)))
}

pub(super) async fn remove_protocol(params: Params) -> Reply<Protocol> {
    let hash = params.required("hash")?;
    params.agent()?.remove_protocol(hash).await?;
    Ok(Json(Protocol::from(&params.node().protocol(hash, None).await?)))
}

fn options(settings: &AgentSettings) -> Result<AgentOptions> {
    let allowed = settings.allow.iter().filter(|who| !settings.deny.contains(who));
    let mut options = allowed.cloned().fold(AgentOptions::default(), AgentOptions::allow);
    if let Some(description) = &settings.description {
        options = options.description(description);
    }
    options = settings.rules.iter().fold(options, |options, rules| options.rules(rules));
    options = settings.agora.iter().fold(options, |options, url| options.bridge("agora", url));
    settings
        .skills_file
        .iter()
        .try_fold(options, |options, path| Ok(options.skills_file(absolute("skills_file", path)?)))
}

/// The node's working folder is not its client's.
fn absolute<'a>(field: &str, path: &'a str) -> Result<&'a str> {
    let absolute = std::path::Path::new(path).is_absolute();
    absolute
        .then_some(path)
        .ok_or_else(|| Code::InvalidInput.because(format_args!("{field} must be an absolute path")))
}

async fn settled(params: &Params, agent: &Agent) -> Reply<AgentInfo> {
    settle(params, agent).await?;
    Ok(Json(agent.info().await?))
}

async fn settle(params: &Params, agent: &Agent) -> Result<()> {
    if params.node().status().await?.routing_peers > 0 {
        let _ = tokio::time::timeout(params.timeout()?.unwrap_or(PUBLISHING), agent.published()).await;
    }
    Ok(())
}
