//! Making and changing local agents.

use std::time::Duration;

use axum::{Json, response::Response};
use futures::{StreamExt, stream};
use keryx_node::{Agent, AgentInfo, AgentOptions, Code, Result, support::parse_document};

use crate::{
    api::{AgentSettings, NewProtocol, Protocol, Removed},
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
    settle(&params, &agent).await?;
    Ok(Json(agent.info().await?))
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
    settle(&params, &agent).await?;
    Ok(Json(agent.info().await?))
}

pub(super) async fn remove(params: Params) -> Reply<Removed> {
    let name: String = params.required("agent")?;
    Ok(Json(Removed { did: params.node().remove_agent(&name, params.flag("force")?).await?, name }))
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
    match &settings.skills_file {
        Some(path) if std::path::Path::new(path).is_absolute() => Ok(options.skills_file(path)),
        Some(_) => Err(Code::InvalidInput.because("skills_file must be an absolute path")),
        None => Ok(options),
    }
}

async fn settle(params: &Params, agent: &Agent) -> Result<()> {
    if params.node().status().await?.routing_peers > 0 {
        let _ = tokio::time::timeout(params.timeout()?.unwrap_or(PUBLISHING), agent.published()).await;
    }
    Ok(())
}
