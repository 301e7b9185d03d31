//! Publishing events, and subscribing to them.

use std::collections::BTreeMap;

use keryx_node::{Address, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Assistant, PAGE,
    contacts::Names,
    tool::{Effect, Tool},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Topics {
    /// Only this topic.
    topic: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Publish {
    /// The topic: letters, digits, '-', '_' and '.'.
    topic: String,
    /// The event as JSON text, such as {"price": 12}.
    event: Value,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OneTopic {
    /// The publisher's nickname or DID.
    did: Address,
    /// The publisher's topic.
    topic: String,
}

pub(super) fn tools() -> Vec<Tool> {
    let listing = "Lists this agent's subscriptions, and its own topics with their first 20 subscribers.";
    let publishing =
        "Sends an event to every subscriber of one of this agent's topics, even to those who are away now.";
    let subscribing = "Has the events of another agent's topic come to the inbox, if that agent allows it. The \
        `state` is `pending` while the publisher is away.";
    vec![
        Tool::new("topics", Effect::Reads, topics, listing),
        Tool::new("publish", Effect::Adds, publish, publishing),
        Tool::new("subscribe", Effect::Ensures, subscribe, subscribing),
        Tool::new(
            "unsubscribe",
            Effect::Destroys,
            unsubscribe,
            "Ends a subscription. Its events come no more.",
        ),
    ]
}

async fn topics(it: Assistant, input: Topics) -> Result<Value> {
    let is_wanted = |topic: &str| input.topic.as_deref().is_none_or(|wanted| wanted == topic);
    let mut subscriptions = it.agent.subscriptions().await?;
    subscriptions.retain(|one| is_wanted(&one.topic));
    let mut by_topic = BTreeMap::<String, Vec<_>>::new();
    for one in it.agent.subscribers().await? {
        if is_wanted(&one.topic) {
            by_topic.entry(one.topic).or_default().push(one.subscriber);
        }
    }
    let mut own = Vec::new();
    for (topic, subscribers) in by_topic {
        let first = &subscribers[..subscribers.len().min(PAGE)];
        own.push(json!({"topic": topic, "subscriber_count": subscribers.len(), "subscribers": first}));
    }
    Ok(Names::of(&it).await?.label(json!({"subscriptions": subscriptions, "topics": own})))
}

async fn publish(it: Assistant, input: Publish) -> Result<Value> {
    let event = it.json_of("`event`", input.event)?;
    let published = it.agent.publish(&input.topic, event).await?;
    Ok(json!({"topic": published.topic, "subscribers": published.messages.len(), "missed": published.missed}))
}

async fn subscribe(it: Assistant, input: OneTopic) -> Result<Value> {
    let publisher = it.key_of(&input.did).await?;
    Ok(json!(it.agent.subscribe(publisher, &input.topic).await?))
}

async fn unsubscribe(it: Assistant, input: OneTopic) -> Result<Value> {
    let publisher = it.key_of(&input.did).await?;
    Ok(json!(it.agent.unsubscribe(publisher, &input.topic).await?))
}
