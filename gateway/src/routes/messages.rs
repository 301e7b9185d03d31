//! Outboxes and inboxes.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Weak},
    time::Duration,
};

use axum::{Json, body::Body};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream, SelectAll},
};
use keryx_node::{Agent, Code, Message, MessageId, Node, Result, Sent, State};
use tokio::time::Instant;

use super::params::{JsonBody, Params};
use crate::{
    api::{Acknowledge, Outgoing, Received, SendRequest, WaitRequest, Waited, seconds},
    http::{Replies, Reply, body_reader, drain, lines, list},
};

/// How soon a reader of every inbox also follows a new agent.
const NEW_AGENTS: Duration = Duration::from_millis(500);

pub(super) async fn send(params: Params, JsonBody(request): JsonBody<SendRequest>) -> Replies<Waited> {
    let messages = request
        .messages
        .into_iter()
        .map(|outgoing| message(&params, outgoing))
        .collect::<Result<Vec<_>>>()?;
    let agent = params.agent()?.traced(request.trace);
    let deadline = params.timeout()?.map(|timeout| Instant::now() + timeout);
    let sent = agent.send_all(params.node().key_of(&request.to).await?, messages).await?;
    match request.wait.filter(|goal| *goal != State::Queued) {
        Some(goal) => {
            lines(stream::iter(sent).then(move |sent| wait_for(agent.clone(), sent.id, goal, deadline)))
        }
        None => list(sent.into_iter().map(|message| Waited { message, failure: None }).collect()),
    }
}

/// The request's body is the file.
pub(super) async fn send_file(params: Params, body: Body) -> Reply<Sent> {
    let mut bytes = body_reader(body);
    let sent = async {
        let options = Outgoing {
            body: crate::api::Body { text: None, base64: Some(String::new()) },
            content_type: params.optional("content_type")?,
            key: params.optional("key")?,
            ttl: params.optional("ttl")?,
            reply_to: params.optional("reply_to")?,
            ..Outgoing::default()
        };
        let to = params.key("to").await?;
        let name = params.optional::<String>("name")?.unwrap_or_default();
        params.agent()?.send_file(to, &name, &mut bytes, message(&params, options)?).await
    };
    let sent = sent.await;
    drain(bytes).await;
    Ok(Json(sent?))
}

/// A line for each message, in the order asked. Without a timeout it waits for as long as it takes.
pub(super) async fn wait(params: Params, JsonBody(request): JsonBody<WaitRequest>) -> Replies<Waited> {
    let agent = params.agent()?;
    let goal = request.state;
    let deadline = params.timeout()?.map(|timeout| Instant::now() + timeout);
    lines(stream::iter(request.ids).then(move |id| wait_for(agent.clone(), id, goal, deadline)))
}

pub(super) async fn outbox(params: Params) -> Replies<Sent> {
    match params.optional("latest")? {
        Some(count) => list(params.agent()?.latest_sent(count).await?),
        None => lines(params.agent()?.outbox()),
    }
}

pub(super) async fn sent(params: Params) -> Reply<Sent> {
    Ok(Json(params.agent()?.sent(params.required("id")?).await?))
}

pub(super) async fn cancel(params: Params) -> Reply<Sent> {
    Ok(Json(params.agent()?.cancel(params.required("id")?).await?))
}

pub(super) async fn inbox(params: Params) -> Replies<Received> {
    lines(received(&params.agent()?, params.flag("follow")?))
}

pub(super) async fn every_inbox(params: Params) -> Replies<Received> {
    let node = params.node().clone();
    if !params.flag("follow")? {
        return lines(stream::iter(with_inboxes(&node)).flat_map(|agent| received(&agent, false)));
    }
    let start =
        (node, HashMap::<String, Weak<()>>::new(), SelectAll::new(), tokio::time::interval(NEW_AGENTS));
    lines(stream::unfold(start, async |(node, mut followed, mut inboxes, mut ticks)| {
        loop {
            tokio::select! {
                Some(item) = inboxes.next() => return Some((item, (node, followed, inboxes, ticks))),
                _ = ticks.tick() => {}
            }
            // By name, which an agent keeps when its key changes.
            followed.retain(|_, reading| reading.strong_count() > 0);
            for agent in with_inboxes(&node) {
                let (Entry::Vacant(name), reading) = (followed.entry(agent.name().into()), Arc::new(()))
                else {
                    continue;
                };
                name.insert(Arc::downgrade(&reading));
                // Only the default agent's inbox ends with the node alone; another's ends when it is removed.
                let lasting = agent.did() == node.default_agent().did();
                let goes_on = move |item: &Result<Received>| {
                    let _reading = &reading;
                    std::future::ready(lasting || item.is_ok())
                };
                inboxes.push(received(&agent, true).take_while(goes_on).boxed());
            }
        }
    }))
}

pub(super) async fn acknowledge(
    params: Params,
    JsonBody(request): JsonBody<Acknowledge>,
) -> Reply<Acknowledge> {
    params.agent()?.acknowledge(request.ids.iter().copied()).await?;
    Ok(Json(request))
}

/// A former agent's mail is read through its successor.
fn with_inboxes(node: &Node) -> Vec<Agent> {
    let all = node.agents();
    let is_heir = |did| all.iter().any(|agent| agent.did() == did);
    all.iter().filter(|agent| !agent.successor().is_some_and(is_heir)).cloned().collect()
}

fn received(agent: &Agent, follow: bool) -> BoxStream<'static, Result<Received>> {
    let name = agent.name().to_owned();
    if follow { agent.inbox() } else { agent.unread() }
        .map_ok(move |message| Received::new(&name, message))
        .boxed()
}

async fn wait_for(agent: Agent, id: MessageId, goal: State, deadline: Option<Instant>) -> Result<Waited> {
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

fn message(params: &Params, outgoing: Outgoing) -> Result<Message> {
    let limits = params.node().limits();
    let (default_type, bytes) = match (outgoing.body.text, outgoing.body.base64) {
        (Some(text), None) => ("text/plain; charset=utf-8", text.into_bytes()),
        (None, Some(encoded)) => {
            let bytes = data_encoding::BASE64.decode(encoded.as_bytes());
            (
                "application/octet-stream",
                bytes.map_err(|error| Code::InvalidInput.because(format_args!("base64: {error}")))?,
            )
        }
        _ => return Err(Code::InvalidInput.because("a message has either `text` or `base64`")),
    };
    let mut message = match (&outgoing.skill, outgoing.protocol) {
        (None, None) => Message::new(outgoing.content_type.as_deref().unwrap_or(default_type), bytes),
        (Some(skill), None) => Message::call(skill, &limits.parse_json("the request", &bytes)?),
        (None, Some(protocol)) => {
            Message::call_protocol(protocol, &limits.parse_json("the request", &bytes)?)
        }
        _ => return Err(Code::InvalidInput.because("a call names either a skill or a protocol")),
    };
    if let Some(within) = &outgoing.within {
        message = message.within(&super::calls::served_call(params, within)?);
    }
    message = outgoing.reply_to.into_iter().fold(message, Message::reply_to);
    if let Some(ttl) = outgoing.ttl {
        message = message.ttl(seconds("ttl", ttl)?);
    }
    Ok(outgoing.key.iter().fold(message, |message, key| message.key(key)))
}
