//! A remote agent as an MCP server: the one that it stands for, or else its skills as tools.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use keryx_node::{Agent, Card, Code, Did, Node, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    DESCRIBE, Fault, TUNNEL,
    catalog::{Catalog, Pinned},
    convert,
    event::{self, Events},
    host::Host,
    no_method,
    rpc::{CALL, LISTEN},
    strict::{self, Names},
    text_result,
};
use crate::{api::Change, tunnel};

const PINS: &str = "mcp.pins";
/// In the default agent's storage, so that the node's status reads one list.
const WARNINGS: &str = "mcp.warnings";
const WARNED: Duration = Duration::from_hours(30 * 24);
/// A host is waiting, and the tools are known.
const PATIENCE: Duration = Duration::from_secs(4);
const FIRST_PATIENCE: Duration = Duration::from_secs(25);
const NATIVE_CALL: Duration = Duration::from_mins(10);
/// No skill can have this name. Hosts see it as `keryx_ask`.
const ASK: &str = "keryx.ask";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Known {
    pinned: Pinned,
    /// Whether it stands for an MCP server.
    bridged: bool,
}

pub(super) async fn answer(
    node: &Node,
    agent: &Agent,
    to: Did,
    method: &str,
    params: Value,
) -> Result<Events, Fault> {
    let host = if method == DESCRIBE { Host::of(&params) } else { None };
    let known = match agent.storage().get::<Known>(PINS, &to.to_string()).await? {
        Some(known) if method != DESCRIBE => known,
        Some(known) => match refresh(node, agent, to, host, PATIENCE, false).await {
            Err(error) if tunnel::is_away(error.code()) => known,
            fresh => fresh?,
        },
        None => refresh(node, agent, to, host, FIRST_PATIENCE, false).await?,
    };
    let pinned = &known.pinned;
    match method {
        DESCRIBE => {
            let mut catalog = Catalog { variants: Vec::new(), ..pinned.offered() };
            if !known.bridged {
                let names = Names::new(&pinned.accepted);
                catalog.tools.iter_mut().for_each(|tool| strict::fit(tool, &names));
            }
            Ok(event::once(Ok(json!(catalog))))
        }
        _ if known.bridged => {
            if method == CALL {
                pinned.check_accepted(&params["name"])?;
            }
            let events = through_tunnel(node, agent, to, method, params);
            if method != LISTEN {
                return Ok(events);
            }
            let node = node.clone();
            Ok(events.take_until(async move { node.draining().await }).boxed())
        }
        CALL => {
            let tool = pinned.check(Names::new(&pinned.accepted).own(&params["name"]))?;
            Ok(event::once(call_skill(agent, to, tool, params.get("arguments")).await))
        }
        _ => Err(no_method(method)),
    }
}

/// The accepted form of one of an agent's tools, if this node has seen it.
pub(super) async fn known_tool(agent: &Agent, to: Did, name: &Value) -> Option<Value> {
    let known = agent.storage().get::<Known>(PINS, &to.to_string()).await.ok()??;
    known.pinned.check_accepted(name).ok().cloned()
}

fn through_tunnel(node: &Node, agent: &Agent, to: Did, method: &str, params: Value) -> Events {
    let mut request = json!({"method": method});
    request["params"] = params;
    event::join(tunnel::replies(agent, to, TUNNEL, request), node.limits())
}

/// What has changed at an agent since its tools were accepted. They are at first sight, or with `accept`.
pub(crate) async fn review(node: &Node, agent: &Agent, to: Did, accept: bool) -> Result<Vec<Change>> {
    Ok(refresh(node, agent, to, None, FIRST_PATIENCE, accept).await?.pinned.changes)
}

/// Returns whether the agent's tools were known.
pub(crate) async fn forget(node: &Node, agent: &Agent, to: Did) -> Result<bool> {
    let known = agent.storage().get::<Known>(PINS, &to.to_string()).await?.is_some();
    agent.storage().remove(PINS, &to.to_string()).await?;
    warn(node, agent, to, None).await.map(|()| known)
}

pub(crate) async fn warnings(node: &Node) -> Result<Vec<String>> {
    node.default_agent().storage().list(WARNINGS).await
}

async fn refresh(
    node: &Node,
    agent: &Agent,
    to: Did,
    host: Option<Host>,
    patience: Duration,
    accept: bool,
) -> Result<Known> {
    let card = match tunnel::briefly(patience, agent.describe(to)).await {
        Err(error) if tunnel::is_refusal(error.code()) => return hide_tools(agent, to).await.and(Err(error)),
        card => card?,
    };
    let bridged = card.skills.iter().any(|skill| skill.name == TUNNEL);
    // Such a host may have a server started for it, and get tools that the last list lacked.
    let patience = if host.as_ref().is_some_and(Host::has_capabilities) { FIRST_PATIENCE } else { patience };
    let now = if bridged {
        tunnel::briefly(patience, describe(node, agent, to, host)).await?
    } else {
        from_card(&card)
    };
    now.check_size(node.limits())?;
    let storage = agent.storage();
    let key = to.to_string();
    let before = storage.get::<Known>(PINS, &key).await?;
    let mut pinned = match &before {
        Some(known) if !accept => known.pinned.clone(),
        _ => Pinned::new(now.clone().into()),
    };
    pinned.compare(&now);
    // No model reads these, and they change with what the caller is allowed.
    let accepted = Arc::make_mut(&mut pinned.accepted);
    accepted.capabilities = now.capabilities;
    accepted.legacy_capabilities = now.legacy_capabilities;
    accepted.is_interactive = now.is_interactive;
    let known = Known { pinned, bridged };
    if before.as_ref() != Some(&known) {
        warn(node, agent, to, known.pinned.report()).await?;
        storage.put(PINS, &key, None, known.clone()).await?;
    }
    Ok(known)
}

/// So that they are not listed while the agent is away. They stay accepted.
async fn hide_tools(agent: &Agent, to: Did) -> Result<()> {
    let hide = |known: Option<Known>| {
        let mut known = known?;
        known.pinned.hide_all();
        Some(known)
    };
    agent.storage().update(PINS, &to.to_string(), None, hide).await.map(drop)
}

async fn warn(node: &Node, agent: &Agent, to: Did, report: Option<String>) -> Result<()> {
    let name = agent.name();
    let warning = report.map(|report| {
        tracing::warn!(agent = %to, changes = report, "an agent's MCP tools have changed; see `keryx status`");
        format!("what has changed at {to} is withheld from MCP hosts, until `keryx connect {to} --mcp --accept --as {name}`: {report}")
    });
    node.default_agent()
        .storage()
        .update(WARNINGS, &format!("{name} {to}"), Some(WARNED), |_| warning)
        .await
        .map(drop)
}

async fn describe(node: &Node, agent: &Agent, to: Did, host: Option<Host>) -> Result<Catalog> {
    let mut params = json!({});
    host.unwrap_or_default().put_in(&mut params);
    let described = event::outcome(through_tunnel(node, agent, to, DESCRIBE, params)).await;
    let described = described.map_err(Fault::into_error)?;
    let unreadable = |_| Code::Internal.because("the agent's list of tools cannot be read");
    crate::json::read(&described).map_err(unreadable)
}

fn from_card(card: &Card) -> Catalog {
    let ask = json!({
        "name": ASK,
        "description": "Asks the agent in natural language. To answer its question, pass the conversation that came with it.",
        "inputSchema": {
            "type": "object",
            "properties": {"text": {"type": "string"}, "conversation": {"type": "string"}},
            "required": ["text"],
        },
    });
    Catalog {
        server: json!({"name": card.name, "version": "0"}),
        capabilities: json!({"tools": {}}),
        instructions: (!card.description.is_empty()).then(|| card.description.clone()),
        tools: tunnel::plain_skills(card).map(convert::tool).chain(card.understands.then_some(ask)).collect(),
        ..Catalog::default()
    }
}

async fn call_skill(agent: &Agent, to: Did, tool: &Value, arguments: Option<&Value>) -> Result<Value, Fault> {
    let arguments = arguments.cloned().unwrap_or_else(|| json!({}));
    let call = match super::catalog::name(tool) {
        ASK => {
            let conversation = arguments["conversation"].as_str().and_then(|id| id.parse().ok());
            let ask = agent.ask(to, arguments["text"].as_str().unwrap_or_default());
            conversation.into_iter().fold(ask, keryx_node::Call::conversation)
        }
        name => agent.call(to, name, convert::skill_request(tool, arguments)),
    };
    let reply = match call.timeout(NATIVE_CALL).await {
        Ok(answer) if answer.question.is_some() => {
            json!({"question": answer.question, "conversation": answer.conversation})
        }
        Ok(answer) => answer.result,
        // The host's model can put these right.
        Err(error)
            if matches!(error.code(), Code::SchemaViolation | Code::SkillFailed | Code::NotUnderstood) =>
        {
            return Ok(text_result(error.to_string(), true));
        }
        Err(error) => return Err(error.into()),
    };
    Ok(convert::tool_result(reply))
}
