//! Making and changing local agents.

use std::{collections::HashSet, path::Path};

use axum::{Json, extract::State};
use futures::{StreamExt, TryStreamExt, stream};
use keryx_node::{
    Agent, AgentInfo, AgentOptions, Code, Hash, Node, Result, SkillSet, Who, nicknames, parse_document,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    extract::{JsonBody, PathAgent, PathParam, Query, Timeout},
    publishing::{published_info, wait_published},
};
use crate::{
    api::{AgentSettings, Applied, Apply, Archive, Import, NewProtocol, Protocol, Removed, Written},
    bridges::{Mode, resolve_settings},
    http::{Replies, Reply, lines},
    program,
    state::Shared,
    tokens::Declared,
    wake::HookSettings,
};

/// Each may start a server to read its tools.
const CHECKED_AT_ONCE: usize = 8;

#[derive(Deserialize, JsonSchema)]
pub(super) struct RemoveQuery {
    /// Also discards its unacknowledged and undelivered messages.
    #[serde(default)]
    force: bool,
}

/// What `apply` will do to one agent.
struct Plan {
    name: String,
    changes: Vec<String>,
    options: AgentOptions,
    token: Declared,
}

pub(super) async fn all(State(node): State<Node>) -> Replies<AgentInfo> {
    lines(stream::iter(node.agents()).then(async |agent| agent.info().await))
}

pub(super) async fn show(PathAgent(agent): PathAgent) -> Reply<AgentInfo> {
    Ok(Json(agent.info().await?))
}

pub(super) async fn add(
    State(node): State<Node>,
    timeout: Timeout,
    JsonBody(settings): JsonBody<AgentSettings>,
) -> Reply<AgentInfo> {
    let options = options(&node, &settings, None, Mode::Update).await?;
    let agent = node.add_agent(&settings.name, options).await?;
    published_info(&node, &agent, timeout).await
}

pub(super) async fn update(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(settings): JsonBody<AgentSettings>,
) -> Reply<AgentInfo> {
    let forget = parse_callers(&node, &settings.forget)?;
    if !settings.name.is_empty() && settings.name != agent.name() {
        return Err(Code::InvalidInput.because("an agent cannot be renamed").into());
    }
    agent.update(options(&node, &settings, Some(&agent), Mode::Update).await?).await?;
    for who in forget {
        agent.forget(who).await?;
    }
    published_info(&node, &agent, timeout).await
}

/// Every agent is checked before any is changed.
pub(super) async fn apply(
    State(node): State<Node>,
    State(shared): State<Shared>,
    JsonBody(Apply { agents, dry_run, tell_outages }): JsonBody<Apply>,
) -> Replies<Applied> {
    let mut names = HashSet::new();
    if let Some(twice) = agents.iter().find(|settings| !names.insert(&settings.name)) {
        let cause = format!("the agent {:?} is declared twice", twice.name);
        return Err(Code::InvalidInput.because(cause).into());
    }
    let exact = if tell_outages { Mode::TellingOutages } else { Mode::Exact };
    let mode = if dry_run { Mode::DryRun } else { exact };
    let checks: Vec<_> =
        agents.into_iter().map(|settings| Plan::check(node.clone(), settings, mode)).collect();
    let plans: Vec<_> = stream::iter(checks).buffered(CHECKED_AT_ONCE).try_collect().await?;
    lines(stream::iter(plans).then(move |plan| plan.apply(shared.clone(), dry_run)))
}

pub(super) async fn remove(
    State(node): State<Node>,
    PathParam(name): PathParam<String>,
    Query(query): Query<RemoveQuery>,
) -> Reply<Removed> {
    Ok(Json(Removed { did: node.remove_agent(&name, query.force).await?, name }))
}

pub(super) async fn rekey(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
) -> Reply<AgentInfo> {
    agent.rekey().await?;
    published_info(&node, &agent, timeout).await
}

pub(super) async fn export(
    State(node): State<Node>,
    PathParam(name): PathParam<String>,
    JsonBody(archive): JsonBody<Archive>,
) -> Reply<Removed> {
    let file = absolute("file", &archive.file)?;
    let did = node.export_agent_with(&name, file, archive.passphrase.as_deref()).await?;
    Ok(Json(Removed { did, name }))
}

pub(super) async fn import(
    State(node): State<Node>,
    timeout: Timeout,
    JsonBody(archive): JsonBody<Import>,
) -> Reply<AgentInfo> {
    let Import { file, name, passphrase, skills_file } = archive;
    let file = absolute("file", &file)?;
    let skills = skills_file.as_deref().map(|path| absolute("skills_file", path)).transpose()?;
    let skills = skills.map(|path| AgentOptions::default().skills_file(path));
    if let Some(skills) = &skills {
        node.preview("imported", skills.clone()).await?;
    }
    let agent = node.import_agent_with(file, name.as_deref(), passphrase.as_deref()).await?;
    if let Some(skills) = skills {
        agent.update(skills).await?;
    }
    published_info(&node, &agent, timeout).await
}

pub(super) async fn backup(State(node): State<Node>, JsonBody(archive): JsonBody<Archive>) -> Reply<Written> {
    node.backup_with(absolute("file", &archive.file)?, archive.passphrase.as_deref()).await?;
    Ok(Json(Written { file: archive.file }))
}

pub(super) async fn add_protocol(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(new): JsonBody<NewProtocol>,
) -> Reply<Protocol> {
    let document = parse_document(new.text.as_bytes())?;
    agent.add_protocol(&document, new.routine.as_deref()).await?;
    wait_published(&node, &agent, timeout).await?;
    Ok(Json(Protocol::from(&document)))
}

pub(super) async fn remove_protocol(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(hash): PathParam<Hash>,
) -> Reply<Protocol> {
    agent.remove_protocol(hash).await?;
    Ok(Json(Protocol::from(&node.protocol(hash, None).await?)))
}

impl Plan {
    async fn check(node: Node, settings: AgentSettings, mode: Mode) -> Result<Self> {
        let name = settings.name.clone();
        let about_agent = |error: keryx_node::Error| error.about(format_args!("the agent {name:?}"));
        let agent = node.agent(&name).ok();
        let options = options(&node, &settings, agent.as_ref(), mode).await.map_err(about_agent)?;
        let changes = node.preview(&name, options.clone()).await.map_err(about_agent)?;
        let mut changes: Vec<_> = changes.into_iter().map(String::from).collect();
        let token = Declared::new(&name, settings.token.as_deref()).map_err(about_agent)?;
        if token.differs(agent.as_ref()).await? {
            changes.push("token".into());
        }
        Ok(Self { name, changes, options, token })
    }

    async fn apply(self, shared: Shared, dry_run: bool) -> Result<Applied> {
        let Self { name, changes, options, token } = self;
        let node = &shared.node;
        let (did, action) = match node.agent(&name) {
            Ok(agent) if changes.is_empty() => (Some(agent.address()), "unchanged"),
            Ok(agent) => {
                if !dry_run {
                    agent.update(options).await?;
                }
                (Some(agent.address()), "updated")
            }
            Err(_) if dry_run => (None, "created"),
            Err(_) => (Some(node.add_agent(&name, options).await?.did()), "created"),
        };
        if !dry_run {
            token.apply(&shared, &node.agent(&name)?).await?;
        }
        Ok(Applied { name, did, action: action.into(), changes })
    }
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
    if settings.token.is_some() && mode == Mode::Update {
        return Err(Code::InvalidInput.because("`token` is only for applying; use `keryx token add`"));
    }
    let mut options =
        if mode == Mode::Update { AgentOptions::default() } else { AgentOptions::default().exact() };
    if settings.allow.is_empty() && settings.allow_skills.is_some() {
        return Err(Code::InvalidInput.because("`allow_skills` is only for those in `allow`"));
    }
    for who in parse_callers(node, &settings.allow)? {
        options = options.grant(who, settings.allow_skills.clone().unwrap_or(SkillSet::All));
    }
    if let Some(declared) = &settings.declared {
        options = options.allow_only(parse_callers(node, declared)?);
    }
    for who in parse_callers(node, &settings.deny)? {
        options = options.deny(who);
    }
    if let Some(description) = &settings.description {
        options = options.description(description);
    }
    if let Some(rules) = &settings.rules {
        options = options.rules(rules);
    }
    if let Some(path) = &settings.skills_file {
        options = options.skills_file(absolute("skills_file", path)?);
    }
    match settings.policy_file.as_deref() {
        None => {}
        Some("") => options = options.policy_file(None),
        Some(path) => options = options.policy_file(Some(absolute("policy_file", path)?.into())),
    }
    match settings.credential.as_deref() {
        None => {}
        Some("") => options = options.credential(None),
        Some(text) => options = options.credential(Some(text)),
    }
    if let Some(audit) = settings.audit {
        options = options.audit(audit);
    }
    if let Some(folder) = &settings.folder {
        absolute("folder", folder)?;
    }
    if let Some(hook) = HookSettings::from_api(node, settings)? {
        options = options.on_message(hook.map(|hook| hook.stored()));
    }
    let signer = agent.and_then(Agent::request_signer).or_else(|| node.default_agent().request_signer());
    // Only the program declares its skills, so `apply` must not clear them.
    let current = agent.and_then(|agent| agent.bridge_kind().zip(agent.bridge_settings()));
    let served = current.clone().filter(|(kind, _)| kind == program::KIND && mode != Mode::Update);
    Ok(
        match resolve_settings(settings, current, mode, node, signer, agent.map(Agent::storage))
            .await?
            .or(served)
        {
            _ if settings.detach => options.no_bridge(),
            Some((kind, stored)) => options.bridge(&kind, &stored),
            None => options,
        },
    )
}

fn parse_callers(node: &Node, texts: &[String]) -> Result<Vec<Who>> {
    texts.iter().map(|text| nicknames::who(node.home(), text)).collect()
}

/// A relative path would be read from the node's working folder, which is not its client's.
pub(super) fn absolute<'a>(field: &str, path: &'a str) -> Result<&'a str> {
    if !Path::new(path).is_absolute() {
        return Err(Code::InvalidInput.because(format_args!("{field} must be an absolute path")));
    }
    Ok(path)
}
