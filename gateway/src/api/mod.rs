//! The local API's JSON, apart from the node's own types.

mod agents;
mod operations;
mod serving;
mod trust;

pub use agents::*;
use data_encoding::{BASE64, HEXLOWER};
use keryx_node::{
    Address, ConversationId, Did, Document, Error, Hash, Incoming, Limits, MessageId, Path, Sent, State,
    Timestamp, Trace, WebDid, support::parse_json,
};
pub use operations::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
pub use serving::*;
pub use trust::*;

/// The body of every failure.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failed {
    /// Its code, its sentence, and whether to retry.
    pub error: Error,
}

/// A node's status, with its gateway's addresses.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// The node's own account.
    #[serde(flatten)]
    pub node: keryx_node::Status,
    /// The local API's URL.
    pub api: String,
    /// The URL at which outsiders are served, if they are.
    pub public: Option<String>,
    /// The URL of its metrics, if they are served.
    pub metrics: Option<String>,
}

/// A call: to a skill by name, under a Protocol Document, or with a task.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRequest {
    /// The agent to call.
    pub to: Address,
    /// The skill's name.
    pub skill: Option<String>,
    /// The document's hash.
    pub protocol: Option<Hash>,
    /// Any JSON; a string under a prose-only document.
    pub request: Box<RawValue>,
    /// Gives a stream's replies as one array, in one line.
    #[serde(default)]
    pub collect: bool,
    /// What the caller wants, in its own shape.
    pub task: Option<TaskSpec>,
    /// The conversation that it is the next round of.
    pub conversation: Option<ConversationId>,
    /// The id of the call that this agent's program is serving, or its `KERYX_CHAIN`. It then shares that
    /// call's deadline, hops and model budget.
    pub within: Option<String>,
    /// The W3C `traceparent` that it is part of. The header of that name does the same.
    pub trace: Option<Trace>,
    /// The most model tokens for it, and for all calls that are made for it.
    pub budget: Option<u64>,
    /// Asks for a reply with a `proof`.
    #[serde(default)]
    pub signed: bool,
}

/// A task, as its file has it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskSpec {
    /// Its name; the default is `task`.
    pub name: Option<String>,
    /// What is to be done.
    pub description: String,
    /// The JSON Schema of a request.
    pub input: Box<RawValue>,
    /// The JSON Schema of a reply.
    pub output: Box<RawValue>,
}

/// A request in natural language, or the answer to a question.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AskRequest {
    /// The agent to ask.
    pub to: Address,
    /// What is said.
    pub text: String,
    /// The conversation that it is the next round of.
    pub conversation: Option<ConversationId>,
    /// The id of the call that this agent's program is serving, or its `KERYX_CHAIN`. It then shares that
    /// call's deadline, hops and model budget.
    pub within: Option<String>,
    /// The W3C `traceparent` that it is part of. The header of that name does the same.
    pub trace: Option<Trace>,
    /// The most model tokens for it, and for all calls that are made for it.
    pub budget: Option<u64>,
    /// Asks for a reply with a `proof`.
    #[serde(default)]
    pub signed: bool,
}

/// Negotiates a task's document now.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NegotiateRequest {
    /// The agent to negotiate with.
    pub to: Address,
    /// The task.
    pub task: TaskSpec,
}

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

/// An archive on the node's machine, to write or to read.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    /// Its absolute path.
    pub file: String,
    /// For an import, another name for the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Received {
    pub(crate) fn new(agent: &str, message: Incoming) -> Self {
        let text = message.text().map(str::to_owned);
        let body = Body {
            base64: (text.is_none() && message.file.is_none()).then(|| BASE64.encode(&message.body)),
            text,
        };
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
            ..
        } = message;
        let file = file.map(|file| File {
            file: file.path.to_string_lossy().into(),
            file_name: file.name,
            size: file.size,
        });
        // Within the depth that leaves a client's parser room for this line around it.
        let reply = (content_type == Incoming::REPLY)
            .then(|| parse_json(&Limits::default(), "the reply", &bytes).ok())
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
        }
    }
}

/// A Protocol Document for an agent to serve.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProtocol {
    /// Its exact text.
    pub text: String,
    /// JavaScript that defines `function handle(request, skills)`.
    pub routine: Option<String>,
}

/// A Protocol Document.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Protocol {
    /// Its name on the network.
    pub sha256: Hash,
    /// Its alias in Agora's library.
    pub sha1_base64: String,
    /// Its alias in Agora's draft.
    pub sha1_hex: String,
    /// From its front matter.
    pub name: String,
    /// From its front matter.
    pub description: String,
    /// Whether it has schemas, so that requests and replies are JSON rather than strings.
    pub typed: bool,
    /// Its exact text, when one document is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl From<&Document> for Protocol {
    fn from(document: &Document) -> Self {
        Self {
            sha256: document.hash(),
            sha1_base64: BASE64.encode(&document.sha1()),
            sha1_hex: HEXLOWER.encode(&document.sha1()),
            name: document.name().into(),
            description: document.description().into(),
            typed: document.schemas().is_some(),
            text: None,
        }
    }
}

/// An answer that has nothing to say.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Done {}
