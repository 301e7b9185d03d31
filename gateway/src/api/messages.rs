//! The JSON of outboxes and inboxes.

use data_encoding::BASE64;
use keryx_node::{
    Address, Code, Did, Error, GroupId, Hash, Incoming, Limits, Message, MessageId, Path, Result, Sent,
    State, Timestamp, Trace, WebDid,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Messages for one recipient, queued in order, all or none.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendRequest {
    /// Their recipient.
    pub to: Address,
    /// The messages.
    pub messages: Vec<Outgoing>,
    /// Answers once each has reached this state, or failed to. The default is `queued`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<State>,
    /// The W3C `traceparent` that the durable calls among them are part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

/// A message's bytes.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Body {
    /// As text, if they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Otherwise in padded base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) => Self { text: Some(text), base64: None },
            Err(binary) => Self { text: None, base64: Some(BASE64.encode(binary.as_bytes())) },
        }
    }
}

/// A message to queue.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Outgoing {
    /// Its bytes.
    #[serde(flatten)]
    pub body: Body,
    /// Its media type. The default is plain text or an octet stream, by the body.
    pub content_type: Option<String>,
    /// A name that makes sending it again harmless.
    pub key: Option<String>,
    /// Seconds to keep trying.
    pub ttl: Option<f64>,
    /// The message that it answers.
    pub reply_to: Option<MessageId>,
    /// Makes it a durable call to this skill, with `text` as the request's JSON.
    pub skill: Option<String>,
    /// Makes it a durable call under this Protocol Document.
    pub protocol: Option<Hash>,
    /// For a durable call, as for a live one.
    pub within: Option<String>,
    /// The most that it may cost, such as `0.25 EUR`. The default is what the agent's policy pays, or else nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_price: Option<keryx_node::Price>,
    /// Makes it a question, whose answer should fit this JSON Schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// If a program wrote it in answer to a message, one more than that message's `automatic`. 0 says that a person typed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub automatic: Option<u32>,
    /// For a message to a group, the members whom it addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mentions: Vec<Address>,
}

impl Outgoing {
    /// The message, without what takes a lookup: `within` and `mentions`.
    pub(crate) fn into_message(self, limits: &Limits) -> Result<Message> {
        let (default_type, bytes) = match (self.body.text, self.body.base64) {
            (Some(text), None) => ("text/plain; charset=utf-8", text.into_bytes()),
            (None, Some(encoded)) => {
                let bytes = BASE64.decode(encoded.as_bytes());
                (
                    "application/octet-stream",
                    bytes.map_err(|error| Code::InvalidInput.because(format_args!("base64: {error}")))?,
                )
            }
            _ => return Err(Code::InvalidInput.because("a message has either `text` or `base64`")),
        };
        let mut message = match (&self.skill, self.protocol) {
            (None, None) => Message::new(self.content_type.as_deref().unwrap_or(default_type), bytes),
            (Some(skill), None) => Message::call(skill, &limits.parse_json("the request", &bytes)?),
            (None, Some(protocol)) => {
                Message::call_protocol(protocol, &limits.parse_json("the request", &bytes)?)
            }
            _ => return Err(Code::InvalidInput.because("a call names either a skill or a protocol")),
        };
        if let Some(limit) = self.max_price {
            message = message.max_price(limit);
        }
        if let Some(id) = self.reply_to {
            message = message.reply_to(id);
        }
        if let Some(ttl) = self.ttl {
            message = message.ttl(super::seconds("ttl", ttl)?);
        }
        if let Some(key) = &self.key {
            message = message.key(key);
        }
        if let Some(count) = self.automatic {
            message = message.automatic(count);
        }
        if let Some(schema) = &self.schema {
            message = message.schema(schema)?;
        }
        Ok(message)
    }
}

/// Waits for messages to reach a state.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitRequest {
    /// The messages.
    pub ids: Vec<MessageId>,
    /// This state or a later one.
    pub state: State,
}

/// A message at the end of a wait.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waited {
    /// Where it stands.
    #[serde(flatten)]
    pub message: Sent,
    /// Why it has not reached the state, if it has not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Error>,
}

/// Messages to acknowledge.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledge {
    /// Their ids.
    pub ids: Vec<MessageId>,
}

/// A message in an inbox.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Received {
    /// Its id.
    pub id: MessageId,
    /// Its sender.
    pub from: Did,
    /// For a message from an ANP agent, the domain name under which that signed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_name: Option<WebDid>,
    /// Its recipient.
    pub to: Did,
    /// The recipient's name on this node.
    pub agent: String,
    /// When it was sent, by the sender's clock.
    pub sent_at: Timestamp,
    /// The way it came.
    pub path: Path,
    /// The message that it says it answers.
    pub reply_to: Option<MessageId>,
    /// The first message of its thread.
    pub thread: MessageId,
    /// The media type that the sender gave.
    pub content_type: String,
    /// Its bytes, unless it is a file.
    #[serde(flatten)]
    pub body: Body,
    /// Its file, if it is one.
    #[serde(flatten)]
    pub file: Option<File>,
    /// For the reply to a durable call, its `result` or its `error`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<Value>,
    /// The group that it was sent to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupId>,
    /// The members of that group whom it addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mentions: Vec<Did>,
    /// The vote that it opens or closes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vote: Option<MessageId>,
    /// The topic of its sender's that it is an event of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// How many messages in a row, up to this one, programs have written in answer with no person involved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub automatic: Option<u32>,
    /// For a question, the JSON Schema that its answer must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
}

/// A received file.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct File {
    /// Where it is on the node's machine.
    pub file: String,
    /// What the sender calls it. This is any text: never use it as a path.
    pub file_name: String,
    /// Its length in bytes.
    pub size: u64,
}

impl Received {
    pub(crate) fn new(agent: &str, message: Incoming) -> Self {
        let text = message.text().map(str::to_owned);
        let body = Body {
            base64: (text.is_none() && message.file.is_none()).then(|| BASE64.encode(&message.body)),
            text,
        };
        let schema = message.question();
        let automatic = (message.automatic > 0).then_some(message.automatic);
        let Incoming {
            id,
            from,
            from_name,
            to,
            sent_at,
            path,
            reply_to,
            thread,
            content_type,
            body: bytes,
            file,
            group,
            mentions,
            vote,
            topic,
            ..
        } = message;
        let file = file.map(|file| File {
            file: file.path.to_string_lossy().into(),
            file_name: file.name,
            size: file.size,
        });
        // Within the depth that leaves a client's parser room for this line around it.
        let reply = (content_type == Incoming::REPLY)
            .then(|| Limits::default().parse_json("the reply", &bytes).ok())
            .flatten();
        Self {
            id,
            from,
            from_name,
            to,
            agent: agent.into(),
            sent_at,
            path,
            reply_to,
            thread,
            content_type,
            body,
            file,
            reply,
            group,
            mentions,
            vote,
            topic,
            automatic,
            schema,
        }
    }
}
