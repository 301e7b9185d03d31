//! Outboxes and inboxes.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use axum::{Json, body::Body, extract::State};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream, SelectAll},
};
use keryx_node::{Address, Agent, Code, Message, MessageId, Node, Result, Sent, State as MessageState};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, Interval, interval};
use weak_table::WeakValueHashMap;

use super::{
    calls::parent_call,
    extract::{JsonBody, PathAgent, PathParam, Query, Timeout},
};
use crate::{
    api::{self, Acknowledge, Outgoing, Received, SendRequest, WaitRequest, Waited},
    http::{Replies, Reply, body_reader, drain, lines, list},
    state::Shared,
};

/// How soon a reader of every inbox also follows a new agent.
const NEW_AGENTS: Duration = Duration::from_millis(500);

#[derive(Deserialize, JsonSchema)]
pub(super) struct FileQuery {
    /// The recipient's DID. Required.
    to: Address,
    /// What to call the file.
    #[serde(default)]
    name: String,
    /// Its media type.
    content_type: Option<String>,
    /// A name that makes sending it again harmless.
    key: Option<String>,
    /// The seconds to keep trying.
    ttl: Option<f64>,
    /// The message that it answers.
    reply_to: Option<MessageId>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct OutboxQuery {
    /// Only this many, up to 1,024, and newest first.
    latest: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct InboxQuery {
    /// Goes on with each new message.
    #[serde(default)]
    follow: bool,
}

pub(super) async fn send(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    Timeout(timeout): Timeout,
    JsonBody(request): JsonBody<SendRequest>,
) -> Replies<Waited> {
    let messages = request.messages.into_iter().map(|outgoing| message(&shared, &agent, outgoing));
    let messages = messages.collect::<Result<Vec<_>>>()?;
    let agent = agent.traced(request.trace);
    let deadline = timeout.map(|timeout| Instant::now() + timeout);
    let sent = agent.send_to(&request.to, messages).await?;
    match request.wait {
        None | Some(MessageState::Queued) => {
            list(sent.into_iter().map(|message| Waited { message, failure: None }).collect())
        }
        Some(goal) => {
            lines(stream::iter(sent).then(move |sent| wait_for(agent.clone(), sent.id, goal, deadline)))
        }
    }
}

/// The request's body is the file.
pub(super) async fn send_file(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    Query(query): Query<FileQuery>,
    body: Body,
) -> Reply<Sent> {
    let FileQuery { to, name, content_type, key, ttl, reply_to } = query;
    let no_bytes = api::Body { text: None, base64: Some(String::new()) };
    let options = Outgoing { body: no_bytes, content_type, key, ttl, reply_to, ..Outgoing::default() };
    let mut bytes = body_reader(body);
    let sending = async {
        let to = shared.node.key_of(&to).await?;
        agent.send_file(to, &name, &mut bytes, message(&shared, &agent, options)?).await
    };
    let sent = sending.await;
    drain(bytes).await;
    Ok(Json(sent?))
}

/// A line for each message, in the order asked. Without a timeout it waits for as long as it takes.
pub(super) async fn wait(
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(request): JsonBody<WaitRequest>,
) -> Replies<Waited> {
    let goal = request.state;
    let deadline = timeout.0.map(|timeout| Instant::now() + timeout);
    lines(stream::iter(request.ids).then(move |id| wait_for(agent.clone(), id, goal, deadline)))
}

pub(super) async fn outbox(PathAgent(agent): PathAgent, Query(query): Query<OutboxQuery>) -> Replies<Sent> {
    match query.latest {
        Some(count) => list(agent.latest_sent(count).await?),
        None => lines(agent.outbox()),
    }
}

pub(super) async fn sent(PathAgent(agent): PathAgent, PathParam(id): PathParam<MessageId>) -> Reply<Sent> {
    Ok(Json(agent.sent(id).await?))
}

pub(super) async fn cancel(PathAgent(agent): PathAgent, PathParam(id): PathParam<MessageId>) -> Reply<Sent> {
    Ok(Json(agent.cancel(id).await?))
}

pub(super) async fn inbox(PathAgent(agent): PathAgent, Query(query): Query<InboxQuery>) -> Replies<Received> {
    lines(received(&agent, query.follow))
}

pub(super) async fn every_inbox(
    State(node): State<Node>,
    Query(query): Query<InboxQuery>,
) -> Replies<Received> {
    if !query.follow {
        return lines(stream::iter(with_inboxes(&node)).flat_map(|agent| received(&agent, false)));
    }
    let all = AllInboxes {
        node,
        followed: WeakValueHashMap::new(),
        inboxes: SelectAll::new(),
        ticks: interval(NEW_AGENTS),
    };
    lines(stream::unfold(all, async |mut all| Some((all.next().await, all))))
}

pub(super) async fn acknowledge(
    PathAgent(agent): PathAgent,
    JsonBody(request): JsonBody<Acknowledge>,
) -> Reply<Acknowledge> {
    agent.acknowledge(request.ids.iter().copied()).await?;
    Ok(Json(request))
}

/// Follows every agent's inbox, including those of agents that are made later.
struct AllInboxes {
    node: Node,
    /// By name, which an agent keeps when its key changes. An entry goes once its stream has been dropped.
    followed: WeakValueHashMap<String, Weak<()>>,
    inboxes: SelectAll<BoxStream<'static, Result<Received>>>,
    ticks: Interval,
}

impl AllInboxes {
    async fn next(&mut self) -> Result<Received> {
        loop {
            tokio::select! {
                Some(item) = self.inboxes.next() => return item,
                _ = self.ticks.tick() => self.follow_new_agents(),
            }
        }
    }

    fn follow_new_agents(&mut self) {
        for agent in with_inboxes(&self.node) {
            if self.followed.contains_key(agent.name()) {
                continue;
            }
            let alive = Arc::new(());
            self.followed.insert(agent.name().into(), alive.clone());
            // The default agent's inbox fails only when the node stops, and the reader must hear of that.
            // Another's also fails when its agent is removed, which should end only that inbox.
            let is_default = agent.did() == self.node.default_agent().did();
            let continues = move |item: &Result<Received>| {
                let _alive = &alive;
                std::future::ready(is_default || item.is_ok())
            };
            self.inboxes.push(received(&agent, true).take_while(continues).boxed());
        }
    }
}

/// A former agent's mail is read through its successor.
fn with_inboxes(node: &Node) -> Vec<Agent> {
    let all = node.agents();
    let is_local = |did| all.iter().any(|agent| agent.did() == did);
    all.iter().filter(|agent| !agent.successor().is_some_and(is_local)).cloned().collect()
}

fn received(agent: &Agent, follow: bool) -> BoxStream<'static, Result<Received>> {
    let name = agent.name().to_owned();
    if follow { agent.inbox() } else { agent.unread() }
        .map_ok(move |message| Received::new(&name, message))
        .boxed()
}

async fn wait_for(
    agent: Agent,
    id: MessageId,
    goal: MessageState,
    deadline: Option<Instant>,
) -> Result<Waited> {
    let waited = match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline, agent.wait(id, goal)).await.ok(),
        None => Some(agent.wait(id, goal).await),
    };
    if let Some(Ok(message)) = waited {
        return Ok(Waited { message, failure: None });
    }
    let message = agent.sent(id).await?;
    let failure = match waited {
        Some(failed) => failed.err(),
        None if message.state.reached(goal) => None,
        // Settled, so this returns at once with the reason.
        None if message.state.failed() => agent.wait(id, goal).await.err(),
        None => {
            let reason = message.reason.as_ref().map_or_else(String::new, |reason| format!(" ({reason})"));
            Some(Code::Timeout.because(format_args!(
                "message {id} is still {}{reason}; the node keeps trying",
                message.state
            )))
        }
    };
    Ok(Waited { message, failure })
}

pub(super) fn message(shared: &Shared, agent: &Agent, mut outgoing: Outgoing) -> Result<Message> {
    if !outgoing.mentions.is_empty() {
        return Err(Code::InvalidInput.because("only a message to a group can mention anyone"));
    }
    let within = outgoing.within.take();
    let message = outgoing.into_message(shared.node.limits())?;
    match within {
        Some(within) => Ok(message.within(&parent_call(shared, agent, &within)?)),
        None => Ok(message),
    }
}
