//! The JSON by which a program handles an agent's messages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HistoryLine, Outgoing, Received};

/// Asks for an agent's messages, one at a time.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Handling {
    /// The seconds that the program may take for each. The default is 300.
    pub timeout: Option<f64>,
    /// A name that no other program of the agent has. With one, a program can leave, and it stands by while
    /// another handles the messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

/// One line for a program that handles messages.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct HandlingLine {
    /// On the first line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// A message to handle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Woken>,
}

/// A message, as a hook or a handler gets it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Woken {
    /// As the inbox has it.
    #[serde(flatten)]
    pub message: Received,
    /// The latest messages before it, oldest first. It is empty if the agent keeps no history.
    pub conversation: Vec<HistoryLine>,
    /// Counts the tries since the node started, from 1.
    pub attempt: u32,
    /// Whether a reply would be sent.
    pub may_reply: bool,
}

/// What became of a message. With neither field, it is handled and gets no reply.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Handled {
    /// The reply. The node sets its `key`, `reply_to` and `automatic`.
    pub reply: Option<Outgoing>,
    /// Why it could not be handled. Only the operator sees this, and the message is offered again.
    pub error: Option<String>,
}
