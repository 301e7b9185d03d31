//! History, conversations, and paging through an inbox.

use std::cmp::Reverse;

use axum::{Json, extract::State};
use futures::{StreamExt, TryStreamExt};
use keryx_node::{
    Agent, Code, Deleted, Deletion, HistoryCursor, HistoryQuery, MessageId, Node, Result, Timestamp,
    nicknames::{self, Nicknames},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    extract::{JsonBody, PathAgent, PathParam, Query, Timeout},
    files,
    table::{
        Scope::{AgentOrConsole, Console},
        Table,
    },
    trust,
};
use crate::{
    api::{
        ConversationLine, HistoryInfo, HistoryLine, HistorySwitch, MarkRead, Marked, PagedMessage, Received,
    },
    http::{Replies, Reply, lines, list},
};

/// A few screens.
const PAGE: usize = 100;
/// These pages are held whole in memory.
const LARGEST_PAGE: usize = 1000;

#[rustfmt::skip]
pub(super) fn routes(table: Table) -> Table {
    table
        .add(AgentOrConsole, "GET /v1/agents/{agent}/history", history, "The messages sent and received, oldest first")
        .add(AgentOrConsole, "DELETE /v1/agents/{agent}/history", delete, "Delete some, and their files")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/history/status", status, "Whether history is on, and its size")
        .add(Console, "PATCH /v1/agents/{agent}/history/status", switch, "Turn history on or off")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/history/{id}", entry, "One message of the history")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/history/{id}/file", files::download, "The bytes of its file")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/conversations", conversations, "Its conversations, newest first")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/conversations/read", mark_read, "Mark one as read")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/inbox/page", inbox_page, "A page of the unacknowledged messages")
        .add(Console, "PATCH /v1/agents/{agent}/contacts/{did}", trust::edit_contact, "Name a contact, or limit its skills")
        .add(Console, "GET /v1/history", every_history, "The latest messages of all agents, oldest first")
        .add(Console, "GET /v1/history/status", every_status, "Each agent's history as a whole")
        .add(Console, "GET /v1/conversations", every_conversation, "The conversations of all agents, newest first")
}

#[derive(Deserialize, JsonSchema)]
struct Lookup {
    /// Only one conversation: a DID, a name, a nickname, or a group's id or name.
    with: Option<String>,
    /// Only the thread that starts with this message.
    thread: Option<MessageId>,
    /// Only from this time on (RFC 3339).
    since: Option<Timestamp>,
    /// Only up to this time.
    until: Option<Timestamp>,
    /// Only messages that have all of these words.
    search: Option<String>,
    /// Only the latest so many, or with `after` the first.
    limit: Option<usize>,
    /// Only messages before the one with this cursor.
    before: Option<HistoryCursor>,
    /// Only messages after the one with this cursor.
    after: Option<HistoryCursor>,
}

#[derive(Deserialize, JsonSchema)]
struct WideLookup {
    /// Only messages that have all of these words.
    search: Option<String>,
    /// How many, up to 1,000. The default is 100.
    limit: Option<usize>,
    /// Only messages before the one with this cursor.
    before: Option<HistoryCursor>,
}

#[derive(Deserialize, JsonSchema)]
struct ConversationPage {
    /// How many, up to 1,000. The default is 100.
    limit: Option<usize>,
    /// Go on after the conversation with this cursor.
    before: Option<HistoryCursor>,
}

#[derive(Deserialize, JsonSchema)]
struct InboxPage {
    /// How many at most, up to 1,000. The default is 100. Only an empty page is the end.
    limit: Option<usize>,
    /// Go on after the message with this cursor.
    after: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Unwanted {
    /// One conversation: a DID, a name, a nickname, or a group's id or name.
    with: Option<String>,
    /// One message.
    id: Option<MessageId>,
    /// Every message.
    #[serde(default)]
    all: bool,
    /// Also acknowledges those that are still in the inbox. Otherwise they stay there, with their files.
    #[serde(default)]
    acknowledge: bool,
}

async fn history(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    Query(asked): Query<Lookup>,
) -> Replies<HistoryLine> {
    let mut query = HistoryQuery::default();
    if let Some(with) = &asked.with {
        query = query.with(timeout.run(agent.chat(with)).await?);
    }
    query = asked.thread.into_iter().fold(query, HistoryQuery::thread);
    query = asked.since.into_iter().fold(query, HistoryQuery::since);
    query = asked.until.into_iter().fold(query, HistoryQuery::until);
    query = asked.search.as_deref().into_iter().fold(query, HistoryQuery::search);
    query = asked.limit.into_iter().fold(query, HistoryQuery::limit);
    query = asked.before.into_iter().fold(query, HistoryQuery::before);
    query = asked.after.into_iter().fold(query, HistoryQuery::after);
    let mut entries = agent.history(query);
    // So that a bad search fails with a status, and not in the course of the answer.
    let first = entries.try_next().await?;
    let rest = entries.take(if first.is_some() { usize::MAX } else { 0 });
    let nicknames = read_nicknames(&node);
    let entries = futures::stream::iter(first.map(Ok)).chain(rest);
    lines(entries.map_ok(move |entry| HistoryLine::new(agent.name(), entry, &nicknames)))
}

async fn entry(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(id): PathParam<MessageId>,
) -> Reply<HistoryLine> {
    Ok(Json(HistoryLine::new(agent.name(), agent.history_entry(id).await?, &read_nicknames(&node))))
}

async fn delete(
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    Query(asked): Query<Unwanted>,
) -> Reply<Deleted> {
    let what = match (&asked.with, asked.id, asked.all) {
        (Some(with), None, false) => Deletion::Conversation(timeout.run(agent.chat(with)).await?),
        (None, Some(id), false) => Deletion::Message(id),
        (None, None, true) => Deletion::All,
        _ => return Err(Code::InvalidInput.because("give one of `with`, `id` and `all=true`").into()),
    };
    Ok(Json(agent.delete_history(what, asked.acknowledge).await?))
}

async fn status(PathAgent(agent): PathAgent) -> Reply<HistoryInfo> {
    Ok(Json(HistoryInfo::new(agent.name(), agent.history_status().await?)))
}

async fn switch(PathAgent(agent): PathAgent, JsonBody(asked): JsonBody<HistorySwitch>) -> Reply<HistoryInfo> {
    agent.set_history(asked.on).await?;
    status(PathAgent(agent)).await
}

async fn conversations(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    Query(page): Query<ConversationPage>,
) -> Replies<ConversationLine> {
    list(conversations_of(&node, vec![agent], page).await?)
}

async fn every_conversation(
    State(node): State<Node>,
    Query(page): Query<ConversationPage>,
) -> Replies<ConversationLine> {
    list(conversations_of(&node, with_histories(&node), page).await?)
}

async fn mark_read(
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(seen): JsonBody<MarkRead>,
) -> Reply<Marked> {
    let chat = timeout.run(agent.chat(&seen.with)).await?;
    Ok(Json(Marked { unread: agent.mark_read(chat, seen.through).await? }))
}

async fn inbox_page(PathAgent(agent): PathAgent, Query(page): Query<InboxPage>) -> Replies<PagedMessage> {
    let messages = agent.inbox_page(page.after.as_deref(), page_size(page.limit)?).await?;
    let line = |(cursor, message)| PagedMessage { message: Received::new(agent.name(), message), cursor };
    list(messages.into_iter().map(line).collect())
}

async fn every_history(State(node): State<Node>, Query(asked): Query<WideLookup>) -> Replies<HistoryLine> {
    let limit = page_size(asked.limit)?;
    let mut query = HistoryQuery::default().limit(limit);
    query = asked.search.as_deref().into_iter().fold(query, HistoryQuery::search);
    query = asked.before.into_iter().fold(query, HistoryQuery::before);
    // Only the cursors are held, as the messages may be large.
    let mut found = Vec::new();
    for agent in with_histories(&node) {
        let mut entries = agent.history(query.clone());
        while let Some(entry) = entries.try_next().await? {
            found.push((entry.cursor, agent.clone()));
        }
    }
    found.sort_by_key(|(cursor, _)| Reverse(*cursor));
    keep_page(&mut found, limit, |(cursor, _)| *cursor);
    let nicknames = std::sync::Arc::new(read_nicknames(&node));
    lines(futures::stream::iter(found.into_iter().rev()).flat_map(move |(cursor, agent)| {
        let nicknames = nicknames.clone();
        let entries = agent.history(HistoryQuery::default().at(cursor));
        entries.map_ok(move |entry| HistoryLine::new(agent.name(), entry, &nicknames))
    }))
}

async fn every_status(State(node): State<Node>) -> Replies<HistoryInfo> {
    let mut all = Vec::new();
    for agent in with_histories(&node) {
        all.push(HistoryInfo::new(agent.name(), agent.history_status().await?));
    }
    list(all)
}

async fn conversations_of(
    node: &Node,
    agents: Vec<Agent>,
    page: ConversationPage,
) -> Result<Vec<ConversationLine>> {
    let limit = page_size(page.limit)?;
    let nicknames = read_nicknames(node);
    let mut newest = Vec::new();
    for agent in agents {
        let own = agent.conversations(page.before, limit).await?;
        newest.extend(own.into_iter().map(|one| ConversationLine::new(agent.name(), one, &nicknames)));
        newest.sort_by_key(|line| Reverse(line.cursor));
        keep_page(&mut newest, limit, |line| line.cursor);
    }
    Ok(newest)
}

/// Two agents of a node that share a group have the same cursors. A page never parts those, or the next would skip one.
fn keep_page<T>(newest_first: &mut Vec<T>, limit: usize, cursor: impl Fn(&T) -> HistoryCursor) {
    if let Some(last) = newest_first.get(limit - 1).map(&cursor) {
        newest_first.retain(|item| cursor(item) >= last);
    }
}

fn page_size(limit: Option<usize>) -> Result<usize> {
    match limit.unwrap_or(PAGE) {
        size @ 1..=LARGEST_PAGE => Ok(size),
        _ => Err(Code::InvalidInput.because(format_args!("limit must be from 1 to {LARGEST_PAGE}"))),
    }
}

/// A former key's history is its successor's.
fn with_histories(node: &Node) -> Vec<Agent> {
    node.agents().into_iter().filter(|agent| agent.successor().is_none()).collect()
}

/// A mistake in the file must not hide the messages.
fn read_nicknames(node: &Node) -> Nicknames {
    nicknames::read(node.home()).unwrap_or_default()
}
