//! Asking the network: records, cards, documents and outside agents.

use axum::{Json, extract::State};
use keryx_node::{Address, Card, Hash, Located, Node, nicknames};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::extract::{PathAgent, PathParam, Query, Timeout, Traceparent};
use crate::{
    anp::{self, Described},
    api::{Match, Protocol},
    http::{Replies, Reply, list},
    state::Shared,
    tunnel::plain_skills,
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct AnpQuery {
    /// A domain, or an ANP agent's DID, handle or description's URL. Required.
    at: Address,
    /// Only those with any of these words.
    #[serde(default)]
    q: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ProtocolQuery {
    /// The DID of an agent to ask first.
    holder: Option<Address>,
}

pub(super) async fn resolve(
    State(node): State<Node>,
    PathParam(address): PathParam<Address>,
    timeout: Timeout,
) -> Reply<Value> {
    Ok(Json(match nicknames::spell_out(node.home(), address)? {
        Address::Key(did) => timeout.run(node.resolve(did)).await?,
        name => timeout.run(node.web_document(&name)).await?.json().clone(),
    }))
}

pub(super) async fn describe(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(address): PathParam<Address>,
    timeout: Timeout,
) -> Reply<Card> {
    Ok(Json(timeout.run(async { agent.describe(node.key_of(&address).await?).await }).await?))
}

pub(super) async fn find_outside(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    Query(query): Query<AnpQuery>,
    timeout: Timeout,
    Traceparent(trace): Traceparent,
) -> Replies<Match> {
    let node = &shared.node;
    let words = query.q.to_lowercase();
    let found = timeout.run(async {
        Ok(match node.locate(&query.at).await? {
            Located::Network(did) => vec![agent.describe(did).await?.into()],
            place => {
                let agents =
                    anp::Client::for_agent(node, &shared.fetcher, &agent, trace).agents(&place).await?;
                agents.into_iter().filter(|agent| mentions(agent, &words)).map(Match::from).collect()
            }
        })
    });
    list(found.await?)
}

pub(super) async fn protocols(State(node): State<Node>) -> Replies<Protocol> {
    list(node.protocols().await?.iter().map(Protocol::from).collect())
}

pub(super) async fn protocol(
    State(node): State<Node>,
    PathParam(hash): PathParam<Hash>,
    Query(query): Query<ProtocolQuery>,
    timeout: Timeout,
) -> Reply<Protocol> {
    let holder = match query.holder {
        Some(holder) => Some(node.key_of(&holder).await?),
        None => None,
    };
    let document = timeout.run(node.protocol(hash, holder)).await?;
    Ok(Json(Protocol { text: Some(document.text().into()), ..Protocol::from(&document) }))
}

/// Whether it has any of these lower-case words, if there are any.
fn mentions(agent: &Described, words: &str) -> bool {
    let texts = agent.methods.iter().flat_map(|method| [&method.name, &method.description]);
    let mut texts = texts.chain([&agent.name, &agent.description]).map(|text| text.to_lowercase());
    words.trim().is_empty() || texts.any(|text| words.split_whitespace().any(|word| text.contains(word)))
}

impl From<Card> for Match {
    fn from(card: Card) -> Self {
        Self {
            did: card.did.to_string(),
            skills: plain_skills(&card).map(|skill| skill.name.clone()).collect(),
            name: card.name,
            description: card.description,
            web_did: card.web_did,
            credential: card.credential,
            ..Self::default()
        }
    }
}

impl From<Described> for Match {
    fn from(agent: Described) -> Self {
        Self {
            did: agent.did.unwrap_or_else(|| agent.url.clone()),
            skills: agent.methods.iter().map(|method| method.name.clone()).collect(),
            inputs: agent.methods.into_iter().map(|method| (method.name, method.input)).collect(),
            name: agent.name,
            description: agent.description,
            url: Some(agent.url),
            ..Self::default()
        }
    }
}
