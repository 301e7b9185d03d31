//! The JSON of topics.

use keryx_node::{Address, Did, Error, Published, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Events of one topic, published in order.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishRequest {
    /// Their topic.
    pub topic: String,
    /// The events.
    pub events: Vec<OutgoingEvent>,
    /// Answers once each has reached this state at every subscriber, or failed to. The default is `queued`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<State>,
}

/// An event to publish.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutgoingEvent {
    /// Any JSON.
    pub data: Value,
    /// A name that makes publishing it again harmless.
    pub key: Option<String>,
    /// Seconds to keep trying for each subscriber.
    pub ttl: Option<f64>,
}

/// An event that has been published.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventSent {
    /// Its topic and its messages.
    #[serde(flatten)]
    pub event: Published,
    /// How many subscribers it was queued for.
    pub subscribers: usize,
    /// A state that all of its messages are known to have reached.
    pub state: State,
    /// The subscribers whose messages have not reached the state that was waited for.
    pub waiting_for: Vec<Did>,
    /// Why the wait failed, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Error>,
}

/// Subscribes to a topic.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubscribeRequest {
    /// The agent whose topic it is.
    pub publisher: Address,
    /// The topic.
    pub topic: String,
}
