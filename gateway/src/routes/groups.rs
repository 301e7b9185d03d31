//! Groups, their messages and their votes.

use std::time::Duration;

use axum::{Json, body::Body, extract::State};
use data_encoding::BASE64;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use keryx_node::{
    Address, Agent, Code, Did, Group, GroupEdit, GroupInfo, GroupSent, GroupState, Message, MessageId,
    NewVote, Node, Result, Role, State as MessageState, Tally, nicknames,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    extract::{JsonBody, PathAgent, PathGroup, PathParam, Query, Timeout},
    messages,
    table::{Scope::AgentOrConsole, Table},
};
use crate::{
    api::{
        self, Cast, GroupChange, GroupSendRequest, GroupWaited, NewGroup, OpenVote, Outgoing, Vote,
        WaitRequest, seconds,
    },
    http::{Replies, Reply, body_reader, drain, lines, list},
    state::Shared,
};

#[rustfmt::skip]
pub(super) fn routes(table: Table) -> Table {
    table
        .add(AgentOrConsole, "GET /v1/agents/{agent}/groups", all, "List its groups and invitations")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/groups", create, "Make a group")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/groups/{group}", show, "One group, by its id or name")
        .add(AgentOrConsole, "PATCH /v1/agents/{agent}/groups/{group}", change, "Change a group, as its admin")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/groups/{group}/join", join, "Accept an invitation")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/groups/{group}/leave", leave, "Leave, or decline an invitation")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/groups/{group}/take-over", take_over, "Become the admin, as the deputy")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/groups/{group}/messages", send, "Send messages to a group")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/groups/{group}/messages/{id}", sent, "How far one has come")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/groups/{group}/file", send_file, "Send the body as a file")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/groups/{group}/wait", wait, "Wait for messages to reach a state")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/groups/{group}/votes", votes, "List a group's votes")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/groups/{group}/votes", open_vote, "Open a vote")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/votes/{id}", vote, "How a vote stands")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/votes/{id}", cast, "Cast a ballot")
}

#[derive(Deserialize, JsonSchema)]
struct GroupsQuery {
    /// Also those that it has left or was removed from.
    #[serde(default)]
    all: bool,
}

#[derive(Deserialize, JsonSchema)]
struct GroupFileQuery {
    /// What to call the file.
    #[serde(default)]
    name: String,
    /// Its media type.
    content_type: Option<String>,
    /// A name that makes sending it again harmless.
    key: Option<String>,
    /// The message that it answers.
    reply_to: Option<MessageId>,
}

async fn all(PathAgent(agent): PathAgent, Query(query): Query<GroupsQuery>) -> Replies<GroupInfo> {
    let mut groups = agent.groups().await?;
    groups.retain(|info| query.all || info.state.is_active() || info.state == GroupState::Invited);
    list(groups)
}

async fn create(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(request): JsonBody<NewGroup>,
) -> Reply<GroupInfo> {
    let mut members = timeout.run(keys_of(&node, &request.members)).await?;
    members.retain(|did| *did != agent.did());
    let group = agent.create_group(&request.name, request.shares_history).await?;
    Ok(Json(group.add(members).await?))
}

async fn show(PathGroup(group): PathGroup) -> Reply<GroupInfo> {
    Ok(Json(group.info().await?))
}

async fn change(
    State(node): State<Node>,
    PathGroup(group): PathGroup,
    timeout: Timeout,
    JsonBody(request): JsonBody<GroupChange>,
) -> Reply<GroupInfo> {
    let edits = timeout.run(edits(&node, &group.info().await?, request)).await?;
    Ok(Json(group.edit(edits).await?))
}

async fn join(PathGroup(group): PathGroup) -> Reply<GroupInfo> {
    Ok(Json(group.join().await?))
}

async fn leave(PathGroup(group): PathGroup) -> Reply<GroupInfo> {
    Ok(Json(group.leave().await?))
}

async fn take_over(PathGroup(group): PathGroup) -> Reply<GroupInfo> {
    Ok(Json(group.take_over().await?))
}

async fn send(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    PathGroup(group): PathGroup,
    Timeout(timeout): Timeout,
    JsonBody(request): JsonBody<GroupSendRequest>,
) -> Replies<GroupWaited> {
    let goal = request.wait.unwrap_or(MessageState::Queued);
    Group::check_goal(goal)?;
    let mut messages = Vec::new();
    for outgoing in request.messages {
        messages.push(message(&shared, &agent, &group, outgoing).await?);
    }
    let sent = group.send_all(messages).await?;
    if goal == MessageState::Queued {
        return list(sent.into_iter().map(|message| GroupWaited { message, failure: None }).collect());
    }
    wait_for(group, sent.iter().map(|sent| sent.id).collect(), goal, timeout)
}

async fn sent(PathGroup(group): PathGroup, PathParam(id): PathParam<MessageId>) -> Reply<GroupSent> {
    Ok(Json(group.sent(id).await?))
}

/// The request's body is the file.
async fn send_file(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    PathGroup(group): PathGroup,
    Query(query): Query<GroupFileQuery>,
    body: Body,
) -> Reply<GroupSent> {
    let GroupFileQuery { name, content_type, key, reply_to } = query;
    let no_bytes = api::Body { text: None, base64: Some(String::new()) };
    let options = Outgoing { body: no_bytes, content_type, key, reply_to, ..Outgoing::default() };
    let mut bytes = body_reader(body);
    let sent =
        async { group.send_file(&name, &mut bytes, messages::message(&shared, &agent, options)?).await }
            .await;
    drain(bytes).await;
    Ok(Json(sent?))
}

async fn wait(
    PathGroup(group): PathGroup,
    Timeout(timeout): Timeout,
    JsonBody(request): JsonBody<WaitRequest>,
) -> Replies<GroupWaited> {
    wait_for(group, request.ids, request.state, timeout)
}

async fn votes(PathAgent(agent): PathAgent, PathGroup(group): PathGroup) -> Replies<Vote> {
    let tallies = group.votes().await?;
    list(stream::iter(tallies).then(|tally| with_proof(&agent, tally)).try_collect().await?)
}

async fn open_vote(
    State(node): State<Node>,
    PathGroup(group): PathGroup,
    JsonBody(request): JsonBody<OpenVote>,
) -> Reply<Vote> {
    let mut vote = NewVote::new(&request.question, request.options);
    vote.quorum = request.quorum;
    if let Some(ttl) = request.ttl {
        vote.duration = seconds("ttl", ttl)?;
    }
    let info = group.info().await?;
    for (who, weight) in request.weights {
        vote.weights.insert(member(&node, &info, &who.parse()?).await?, weight);
    }
    Ok(Json(Vote { tally: group.open_vote(vote).await?, proof: None }))
}

async fn vote(PathAgent(agent): PathAgent, PathParam(id): PathParam<MessageId>) -> Reply<Vote> {
    Ok(Json(with_proof(&agent, agent.vote(id).await?).await?))
}

async fn cast(
    PathAgent(agent): PathAgent,
    PathParam(id): PathParam<MessageId>,
    JsonBody(request): JsonBody<Cast>,
) -> Reply<Vote> {
    Ok(Json(with_proof(&agent, agent.cast(id, &request.option).await?).await?))
}

async fn with_proof(agent: &Agent, tally: Tally) -> Result<Vote> {
    let proof = if tally.closed { agent.export_vote(tally.vote).await? } else { None };
    Ok(Vote { tally, proof: proof.map(|bytes| BASE64.encode(&bytes)) })
}

/// In an order in which each can hold: history is shared before anyone is added, and a handover comes last.
async fn edits(node: &Node, info: &GroupInfo, change: GroupChange) -> Result<Vec<GroupEdit>> {
    if change.no_deputy && change.deputy.is_some() {
        return Err(Code::InvalidInput.because("give either `deputy` or `no_deputy`"));
    }
    let mut edits = Vec::from_iter(change.name.map(GroupEdit::Rename));
    edits.extend(change.shares_history.map(GroupEdit::ShareHistory));
    for who in &change.remove {
        edits.push(GroupEdit::Remove(member(node, info, who).await?));
    }
    for who in &change.add {
        let did = member(node, info, who).await?;
        let present = info.roster.iter().find(|member| member.did == did).map(|member| member.role);
        match change.role.or(present) {
            Some(Role::Admin) if change.role.is_none() => {}
            role => edits.push(GroupEdit::Add(did, role.unwrap_or(Role::Member))),
        }
    }
    if let Some(who) = &change.deputy {
        edits.push(GroupEdit::Deputy(Some(member(node, info, who).await?)));
    }
    edits.extend(change.no_deputy.then_some(GroupEdit::Deputy(None)));
    if let Some(who) = &change.admin {
        edits.push(GroupEdit::HandOver(member(node, info, who).await?));
    }
    Ok(edits)
}

/// A key on the roster stands for itself, even if it has been revoked or replaced.
async fn member(node: &Node, info: &GroupInfo, who: &Address) -> Result<Did> {
    match nicknames::spell_out(node.home(), who.clone())? {
        Address::Key(did) if info.roster.iter().any(|member| member.did == did) => Ok(did),
        address => node.key_of(&address).await,
    }
}

async fn keys_of(node: &Node, addresses: &[Address]) -> Result<Vec<Did>> {
    let mut keys = Vec::new();
    for address in addresses {
        keys.push(node.key_of(address).await?);
    }
    Ok(keys)
}

async fn message(shared: &Shared, agent: &Agent, group: &Group, mut outgoing: Outgoing) -> Result<Message> {
    let mentions = std::mem::take(&mut outgoing.mentions);
    let mut message = messages::message(shared, agent, outgoing)?;
    if mentions.is_empty() {
        return Ok(message);
    }
    let info = group.info().await?;
    for who in &mentions {
        message = message.mention(member(&shared.node, &info, who).await?);
    }
    Ok(message)
}

/// Answers once all have reached the goal, or else at the timeout with how far each has come.
fn wait_for(
    group: Group,
    ids: Vec<MessageId>,
    goal: MessageState,
    timeout: Option<Duration>,
) -> Replies<GroupWaited> {
    let wait = async move {
        let waited = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), group.wait_all(&ids, goal)).await;
        let messages = match waited {
            Ok(messages) => messages?,
            Err(_) => stream::iter(ids).then(|id| group.sent(id)).try_collect().await?,
        };
        Result::<_>::Ok(stream::iter(messages).map(move |message| Ok(waited_for(message, goal))))
    };
    lines(wait.try_flatten_stream())
}

fn waited_for(message: GroupSent, goal: MessageState) -> GroupWaited {
    let failure = (!message.state.reached(goal)).then(|| {
        let GroupSent { id, state, .. } = message;
        let reason = message.reason.as_deref().unwrap_or_default();
        Code::Timeout.because(format_args!("message {id} is still {state} ({reason}); the node keeps trying"))
    });
    GroupWaited { message, failure }
}
