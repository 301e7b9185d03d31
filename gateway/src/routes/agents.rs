//! Making and changing local agents.

use std::{collections::HashSet, time::Duration};

use axum::Json;
use futures::{StreamExt, TryStreamExt, stream};
use keryx_node::{
    Agent, AgentInfo, AgentOptions, Code, HostStatus, Node, Result, SkillSet, nicknames, parse_document,
};

use super::params::{JsonBody, Params};
use crate::{
    api::{AgentSettings, Applied, Apply, Archive, Import, NewProtocol, Protocol, Removed, Written},
    bridges::{Mode, resolve_settings},
    http::{Replies, Reply, lines},
    program,
};

/// Each may start a server to read its tools.
const CHECKED_AT_ONCE: usize = 8;
/// How long a change waits to be published, so that a script's next command on another node sees it.
const PUBLISHING: Duration = Duration::from_secs(3);

pub(super) async fn all(params: Params) -> Replies<AgentInfo> {
    lines(stream::iter(params.node().agents()).then(async |agent| agent.info().await))
}

pub(super) async fn show(params: Params) -> Reply<AgentInfo> {
    Ok(Json(params.agent()?.info().await?))
}

pub(super) async fn add(params: Params, JsonBody(settings): JsonBody<AgentSettings>) -> Reply<AgentInfo> {
    let options = options(params.node(), &settings, None, Mode::Update).await?;
    settled(&params, &params.node().add_agent(&settings.name, options).await?).await
}

pub(super) async fn update(params: Params, JsonBody(settings): JsonBody<AgentSettings>) -> Reply<AgentInfo> {
    let forget = whom(params.node(), &settings.forget)?;
    let agent = params.agent()?;
    if !settings.name.is_empty() && settings.name != agent.name() {
        return Err(Code::InvalidInput.because("an agent cannot be renamed").into());
    }
    agent.update(options(params.node(), &settings, Some(&agent), Mode::Update).await?).await?;
    for who in forget {
        agent.forget(who).await?;
    }
    settled(&params, &agent).await
}

/// Every agent is checked before any is changed.
pub(super) async fn apply(
    params: Params,
    JsonBody(Apply { agents, dry_run }): JsonBody<Apply>,
) -> Replies<Applied> {
    let node = params.node().clone();
    let mut names = HashSet::new();
    if let Some(twice) = agents.iter().find(|settings| !names.insert(&settings.name)) {
        return Err(Code::InvalidInput
            .because(format_args!("the agent {:?} is declared twice", twice.name))
            .into());
    }
    let mode = if dry_run { Mode::DryRun } else { Mode::Exact };
    let check = |settings: AgentSettings| {
        let node = node.clone();
        async move {
            let checked = async {
                let options =
                    options(&node, &settings, node.agent(&settings.name).ok().as_ref(), mode).await?;
                Result::<_>::Ok((node.preview(&settings.name, options.clone()).await?, options))
            };
            let (changes, options) =
                checked.await.map_err(|error| error.about(format_args!("the agent {:?}", settings.name)))?;
            Result::<_>::Ok((settings.name, Vec::from_iter(changes.into_iter().map(String::from)), options))
        }
    };
    let checks: Vec<_> = agents.into_iter().map(check).collect();
    let plans: Vec<_> = stream::iter(checks).buffered(CHECKED_AT_ONCE).try_collect().await?;
    lines(stream::iter(plans).then(move |(name, changes, options)| {
        let node = node.clone();
        async move {
            let (did, action) = match node.agent(&name) {
                Ok(agent) if changes.is_empty() => (Some(agent.did()), "unchanged"),
                Ok(agent) if dry_run => (Some(agent.did()), "updated"),
                Ok(agent) => (Some(agent.did()), agent.update(options).await.map(|()| "updated")?),
                Err(_) if dry_run => (None, "created"),
                Err(_) => (Some(node.add_agent(&name, options).await?.did()), "created"),
            };
            Ok(Applied { name, did, action: action.into(), changes })
        }
    }))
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
    let file = absolute("file", &archive.file)?;
    let did = params.node().export_agent_with(&name, file, archive.passphrase.as_deref()).await?;
    Ok(Json(Removed { did, name }))
}

pub(super) async fn import(params: Params, JsonBody(archive): JsonBody<Import>) -> Reply<AgentInfo> {
    let Import { file, name, passphrase } = archive;
    let file = absolute("file", &file)?;
    let agent = params.node().import_agent_with(file, name.as_deref(), passphrase.as_deref()).await?;
    settled(&params, &agent).await
}

pub(super) async fn backup(params: Params, JsonBody(archive): JsonBody<Archive>) -> Reply<Written> {
    params.node().backup_with(absolute("file", &archive.file)?, archive.passphrase.as_deref()).await?;
    Ok(Json(Written { file: archive.file }))
}

pub(super) async fn add_protocol(params: Params, JsonBody(new): JsonBody<NewProtocol>) -> Reply<Protocol> {
    let agent = params.agent()?;
    let document = parse_document(new.text.as_bytes())?;
    agent.add_protocol(&document, new.routine.as_deref()).await?;
    settle(&params, &agent).await?;
    Ok(Json(Protocol::from(&document)))
}

pub(super) async fn remove_protocol(params: Params) -> Reply<Protocol> {
    let hash = params.required("hash")?;
    params.agent()?.remove_protocol(hash).await?;
    Ok(Json(Protocol::from(&params.node().protocol(hash, None).await?)))
}

async fn options(
    node: &Node,
    settings: &AgentSettings,
    agent: Option<&Agent>,
    mode: Mode,
) -> Result<AgentOptions> {
    if !settings.forget.is_empty() && (agent.is_none() || mode != Mode::Update) {
        return Err(Code::InvalidInput.because("`forget` is only for changing one agent"));
    }
    let mut options =
        if mode == Mode::Update { AgentOptions::default() } else { AgentOptions::default().exact() };
    if settings.allow.is_empty() && settings.allow_skills.is_some() {
        return Err(Code::InvalidInput.because("`allow_skills` is only for those in `allow`"));
    }
    for who in whom(node, &settings.allow)? {
        options = options.grant(who, settings.allow_skills.clone().unwrap_or(SkillSet::All));
    }
    if let Some(declared) = &settings.declared {
        options = options.allow_only(whom(node, declared)?);
    }
    options = whom(node, &settings.deny)?.into_iter().fold(options, AgentOptions::deny);
    options = settings.description.iter().fold(options, |options, text| options.description(text));
    options = settings.rules.iter().fold(options, |options, rules| options.rules(rules));
    if let Some(path) = &settings.skills_file {
        options = options.skills_file(absolute("skills_file", path)?);
    }
    if let Some(path) = settings.policy_file.as_deref() {
        options = options.policy_file(
            (!path.is_empty()).then(|| absolute("policy_file", path)).transpose()?.map(Into::into),
        );
    }
    options = settings.credential.iter().fold(options, |options, text| {
        options.credential(Some(text.as_str()).filter(|text| !text.is_empty()))
    });
    options = settings.audit.into_iter().fold(options, AgentOptions::audit);
    let signer = agent.and_then(Agent::request_signer).or_else(|| node.default_agent().request_signer());
    settings.folder.iter().try_for_each(|folder| absolute("folder", folder).map(drop))?;
    // A program's skills are the program's to declare.
    let current = agent.and_then(Agent::bridge);
    let served = current.clone().filter(|(kind, _)| kind == program::KIND && mode != Mode::Update);
    Ok(match resolve_settings(settings, current, mode, node.limits(), signer).await?.or(served) {
        _ if settings.detach => options.no_bridge(),
        Some((kind, stored)) => options.bridge(&kind, &stored),
        None => options,
    })
}

fn whom(node: &Node, texts: &[String]) -> Result<Vec<keryx_node::Who>> {
    texts.iter().map(|text| nicknames::who(node.home(), text)).collect()
}

/// The node's working folder is not its client's.
fn absolute<'a>(field: &str, path: &'a str) -> Result<&'a str> {
    let absolute = std::path::Path::new(path).is_absolute();
    absolute
        .then_some(path)
        .ok_or_else(|| Code::InvalidInput.because(format_args!("{field} must be an absolute path")))
}

pub(super) async fn settled(params: &Params, agent: &Agent) -> Reply<AgentInfo> {
    settle(params, agent).await?;
    Ok(Json(agent.info().await?))
}

pub(super) async fn settle(params: &Params, agent: &Agent) -> Result<()> {
    let published = async {
        if has_network(params.node()).await? {
            let _ = agent.published().await;
        }
        Ok(())
    };
    tokio::time::timeout(params.timeout()?.unwrap_or(PUBLISHING), published).await.unwrap_or(Ok(()))
}

/// A node takes commands before its hosts have answered, so this waits until one does or all have failed.
async fn has_network(node: &Node) -> Result<bool> {
    loop {
        let status = node.status().await?;
        let may_answer = |host: &HostStatus| host.problem.is_none() && host.peer_id != status.peer_id;
        if status.routing_peers > 0 || !status.hosts.iter().any(may_answer) {
            return Ok(status.routing_peers > 0);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
