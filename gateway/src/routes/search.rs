//! Searching the network, vouching, and finding who serves a Protocol Document.

use axum::{Extension, Json, extract::State};
use futures::{StreamExt, stream::BoxStream};
use keryx_node::{Address, Agent, Did, Hash, Node, Result, Search, SearchPage, nicknames};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    extract::{JsonBody, PathAgent, PathParam, Query, Timeout},
    publishing::wait_published,
};
use crate::{
    api::{Done, Match, NamedAgent},
    http::{Replies, Reply, lines, list},
    tokens::Access,
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct SearchQuery {
    /// A sentence, or some words. As an agent and without it, every agent that is open to that one as a partner.
    q: Option<String>,
    /// Only agents with a credential from this owner.
    owner: Option<String>,
    /// The most to give. The default is 100, and all that have every word.
    limit: Option<usize>,
    /// How many of the best to leave out.
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ProvidersQuery {
    /// Whom to consider, as a rule names them, with commas between. The default is its contacts and its owner's agents.
    among: Option<String>,
    /// The most to give.
    limit: Option<usize>,
}

pub(super) async fn find(
    State(node): State<Node>,
    Extension(access): Extension<Access>,
    Query(query): Query<SearchQuery>,
    timeout: Timeout,
) -> Replies<Match> {
    matches(timeout.run(node.find_page(query.read(&node)?)).await?, &access)
}

pub(super) async fn find_as(
    State(node): State<Node>,
    Extension(access): Extension<Access>,
    PathAgent(agent): PathAgent,
    Query(query): Query<SearchQuery>,
    timeout: Timeout,
) -> Replies<Match> {
    matches(timeout.run(agent.search_page(query.read(&node)?)).await?, &access)
}

pub(super) async fn providers(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(protocol): PathParam<Hash>,
    Query(query): Query<ProvidersQuery>,
    timeout: Timeout,
) -> Replies<NamedAgent> {
    let among: Vec<_> = query.among.iter().flat_map(|among| among.split(',')).map(Into::into).collect();
    let found = timeout.run(providers_among(&node, &agent, protocol, &among)).await?;
    lines(found.take(query.limit.unwrap_or(usize::MAX)).map(|did| Ok(NamedAgent { did: did.into() })))
}

pub(super) async fn providers_among(
    node: &Node,
    agent: &Agent,
    protocol: Hash,
    among: &[String],
) -> Result<BoxStream<'static, Did>> {
    let among = among.iter().map(|who| nicknames::who(node.home(), who)).collect::<Result<_>>()?;
    agent.providers(protocol, among).await
}

pub(super) async fn vouches(PathAgent(agent): PathAgent) -> Replies<NamedAgent> {
    list(agent.vouches().into_iter().map(|did| NamedAgent { did: did.into() }).collect())
}

pub(super) async fn vouch(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(other): JsonBody<NamedAgent>,
) -> Reply<NamedAgent> {
    let did = timeout.run(node.key_of(&other.did)).await?;
    agent.vouch(did).await?;
    wait_published(&node, &agent, timeout).await?;
    Ok(Json(NamedAgent { did: did.into() }))
}

pub(super) async fn withdraw(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(other): PathParam<Address>,
    timeout: Timeout,
) -> Reply<Done> {
    agent.withdraw_vouch(timeout.run(node.key_of(&other)).await?).await?;
    wait_published(&node, &agent, timeout).await?;
    Ok(Json(Done {}))
}

impl SearchQuery {
    fn read(self, node: &Node) -> Result<Search> {
        let mut search = Search::new(self.q.as_deref());
        search.owner = self.owner.map(|owner| nicknames::owner(node.home(), &owner)).transpose()?;
        search.limit = self.limit;
        search.offset = self.offset.unwrap_or(0);
        Ok(search)
    }
}

fn matches(page: SearchPage, access: &Access) -> Replies<Match> {
    // They are of the calls of all the node's agents.
    let shows_outcomes = access.is_admin() || matches!(access, Access::Console(_));
    list(Match::of_page(page, shows_outcomes))
}
