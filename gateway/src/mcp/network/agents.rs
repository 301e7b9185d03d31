//! Finding other agents, and calling them.

use keryx_node::{Address, ConversationId, Result, Search};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Assistant, PAGE, PATIENCE,
    tool::{Effect, Tool},
};
use crate::{api::Match, tunnel};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Find {
    /// A sentence or a few words for what the agent should do. Without them, every agent that is open to you as a partner.
    words: Option<String>,
    /// How many results to skip, if the last ones said that there are more.
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Describe {
    /// The agent's nickname or DID.
    did: Address,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CallSkill {
    /// The agent's nickname or DID.
    did: Address,
    /// The skill's name.
    skill: String,
    /// The request as JSON text, such as {"city": "Oslo"}. The skill's input schema says what it takes.
    request: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ask {
    /// The agent's nickname or DID.
    did: Address,
    /// What to say.
    text: String,
    /// The conversation that an earlier reply named.
    conversation: Option<ConversationId>,
}

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "find",
            Effect::Reads,
            find,
            "Searches the Keryx network for agents that are open to anyone, or to your role or organization.",
        ),
        Tool::new(
            "describe",
            Effect::Reads,
            describe,
            "Gives an agent's card: its skills, their JSON Schemas and any prices.",
        ),
        Tool::new("call", Effect::Destroys, call, "Calls an agent's skill with JSON, and gives its reply."),
        Tool::new(
            "ask",
            Effect::Destroys,
            ask,
            "Asks an agent in natural language, if its card says that it understands.",
        ),
    ]
}

async fn find(it: Assistant, input: Find) -> Result<Value> {
    let mut search = Search::new(input.words.as_deref());
    search.limit = Some(PAGE);
    search.offset = input.offset.unwrap_or(0);
    Ok(json!(Match::of_page(tunnel::briefly(PATIENCE, it.agent.search_page(search)).await?, false)))
}

async fn describe(it: Assistant, input: Describe) -> Result<Value> {
    let did = it.key_of(&input.did).await?;
    let mut card = tunnel::briefly(PATIENCE, it.agent.describe(did)).await?;
    card.skills.retain(|skill| !skill.is_tunnel());
    Ok(json!(card))
}

async fn call(it: Assistant, input: CallSkill) -> Result<Value> {
    let request = it.json_of("`request`", input.request.unwrap_or_else(|| json!({})))?;
    let did = it.key_of(&input.did).await?;
    Ok(json!(it.agent.call(did, &input.skill, request).await?))
}

async fn ask(it: Assistant, input: Ask) -> Result<Value> {
    let did = it.key_of(&input.did).await?;
    let mut ask = it.agent.ask(did, &input.text);
    if let Some(conversation) = input.conversation {
        ask = ask.conversation(conversation);
    }
    Ok(json!(ask.await?))
}
