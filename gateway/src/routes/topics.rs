//! The routes of topics.

use axum::{Json, extract::State};
use futures::{StreamExt, stream};
use keryx_node::{
    Address, Agent, Code, Error, EventCopy, Node, Published, Result, State as MessageState, Subscriber,
    Subscription, TopicEvent,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use super::{
    extract::{JsonBody, PathAgent, PathParam, Query, Timeout},
    table::{Scope::AgentOrConsole, Table},
};
use crate::{
    api::{EventSent, OutgoingEvent, PublishRequest, SubscribeRequest, seconds},
    http::{Replies, Reply, lines, list},
};

#[derive(Deserialize, JsonSchema)]
struct TopicQuery {
    /// The topic. Required.
    topic: String,
}

#[rustfmt::skip]
pub(super) fn routes(table: Table) -> Table {
    table
        .add(AgentOrConsole, "POST /v1/agents/{agent}/events", publish, "Publish events to a topic's subscribers")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/subscribers", subscribers, "List those who subscribe to its topics")
        .add(AgentOrConsole, "DELETE /v1/agents/{agent}/subscribers/{did}", drop_subscriber, "Drop one from a topic")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/subscriptions", subscriptions, "List its subscriptions")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/subscriptions", subscribe, "Subscribe to another agent's topic")
        .add(AgentOrConsole, "DELETE /v1/agents/{agent}/subscriptions/{did}", unsubscribe, "End a subscription")
}

/// Without a timeout it waits for as long as it takes.
async fn publish(
    PathAgent(agent): PathAgent,
    Timeout(timeout): Timeout,
    JsonBody(request): JsonBody<PublishRequest>,
) -> Replies<EventSent> {
    let goal = request.wait.unwrap_or(MessageState::Queued);
    if goal.failed() {
        return Err(Code::InvalidInput.because("wait for queued, stored, delivered or processed").into());
    }
    let deadline = timeout.map(|timeout| Instant::now() + timeout);
    let events = request.events.into_iter().map(event).collect::<Result<Vec<_>>>()?;
    let published = agent.publish_all(&request.topic, events).await?;
    lines(stream::iter(published).then(move |event| wait_for(agent.clone(), event, goal, deadline)))
}

async fn subscribers(PathAgent(agent): PathAgent) -> Replies<Subscriber> {
    list(agent.subscribers().await?)
}

async fn drop_subscriber(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(who): PathParam<Address>,
    Query(query): Query<TopicQuery>,
) -> Reply<Subscriber> {
    Ok(Json(agent.drop_subscriber(node.key_of(&who).await?, &query.topic).await?))
}

async fn subscriptions(PathAgent(agent): PathAgent) -> Replies<Subscription> {
    list(agent.subscriptions().await?)
}

async fn subscribe(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(request): JsonBody<SubscribeRequest>,
) -> Reply<Subscription> {
    let subscribed = async { agent.subscribe(node.key_of(&request.publisher).await?, &request.topic).await };
    Ok(Json(timeout.run(subscribed).await?))
}

async fn unsubscribe(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(who): PathParam<Address>,
    Query(query): Query<TopicQuery>,
) -> Reply<Subscription> {
    Ok(Json(agent.unsubscribe(node.key_of(&who).await?, &query.topic).await?))
}

fn event(OutgoingEvent { data, key, ttl }: OutgoingEvent) -> Result<TopicEvent> {
    let mut event = TopicEvent::new(data);
    if let Some(key) = key {
        event = event.key(&key);
    }
    if let Some(ttl) = ttl {
        event = event.ttl(seconds("ttl", ttl)?);
    }
    Ok(event)
}

async fn wait_for(
    agent: Agent,
    event: Published,
    goal: MessageState,
    deadline: Option<Instant>,
) -> Result<EventSent> {
    let mut waiting_for = Vec::new();
    let mut failure = None;
    if goal != MessageState::Queued {
        for copy in &event.messages {
            if let Err(error) = reach(&agent, *copy, goal, deadline).await {
                waiting_for.push(copy.to);
                failure.get_or_insert(error.about(format_args!("the subscriber {}", copy.to)));
            }
        }
        if let Some(missed) = event.missed.first() {
            let cause =
                format!("the event was not queued for {missed}, which is too far behind or unconfirmed");
            failure.get_or_insert(Code::StorageFull.because(cause));
        }
    }
    let state = if waiting_for.is_empty() { goal } else { MessageState::Queued };
    Ok(EventSent { subscribers: event.messages.len(), event, state, waiting_for, failure })
}

async fn reach(
    agent: &Agent,
    copy: EventCopy,
    goal: MessageState,
    deadline: Option<Instant>,
) -> Result<(), Error> {
    let Some(deadline) = deadline else { return agent.wait(copy.id, goal).await.map(drop) };
    if let Ok(waited) = timeout_at(deadline, agent.wait(copy.id, goal)).await {
        return waited.map(drop);
    }
    let state = agent.sent(copy.id).await?.state;
    if state.reached(goal) || state.failed() {
        // It is settled, so this returns at once.
        return agent.wait(copy.id, goal).await.map(drop);
    }
    Err(Code::Timeout.because(format_args!("message {} is still {state}; the node keeps trying", copy.id)))
}
