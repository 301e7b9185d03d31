//! The JSON by which a program serves skills, and answers natural language.

use keryx_node::{Code, Did, Error, Result, Trace};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// Room for a host's name and a random part.
const LONGEST_PROGRAM_NAME: usize = 128;

/// The skills that a program serves.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Served {
    /// All of them.
    pub skills: Vec<SkillSpec>,
    /// Whether it also answers natural language and tasks, in place of the node's model.
    #[serde(default)]
    pub ask: bool,
    /// A name that no other program of the agent has, such as a random one. It needs one to leave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// Whether it replies to `ping` events. If it then falls silent, it gets no calls until it replies again.
    #[serde(default)]
    pub pings: bool,
}

/// A program's word that it takes no more work. Its request for work ends once it has finished what it has.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Leaving {
    /// The name that it gave in that request.
    pub program: String,
}

/// One skill of a program.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkillSpec {
    /// What to call it by.
    pub name: String,
    /// What it does.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of a request. The default takes anything.
    pub input: Option<Value>,
    /// The JSON Schema of each reply.
    pub output: Option<Value>,
    /// Whether running it twice is harmless.
    #[serde(default)]
    pub idempotent: bool,
    /// Whether it gives any number of replies rather than one.
    #[serde(default)]
    pub stream: bool,
    /// Whether each run must wait for a person.
    #[serde(default)]
    pub approval: bool,
    /// What each successful call costs, such as `0.25 EUR`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<keryx_node::Price>,
    /// The names of the errors that are outcomes of it, such as `sold_out`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// The most calls of it that this program runs at once. The callers of the others take turns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<std::num::NonZeroUsize>,
    /// The labels of all that it is given and returns. A schema labels one field with `x-keryx-label`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// The labels of the data that a model, a routine or another agent may give it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clearance: Vec<String>,
    /// Whether outsiders write its results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untrusted: Option<bool>,
    /// Whether it changes and sends nothing. It is then idempotent too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_only: Option<bool>,
    /// With `false`, the node's model is not told of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<bool>,
}

/// What a serving program is told.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Work {
    /// The agent has the skills.
    Ready,
    /// A call that has passed the policy and the schema.
    Call {
        /// What to reply to.
        id: String,
        /// The skill's name.
        skill: String,
        /// Its input.
        request: Value,
        /// The agent that called.
        caller: Did,
        /// The seconds until it stops waiting.
        timeout: f64,
        /// The W3C `traceparent` that it came with.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trace: Option<Trace>,
        /// Whether an error's text must stay out of the program's log, as it may have labelled data.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keep_from_logs: bool,
    },
    /// A request in natural language that has passed the policy.
    Ask {
        /// What to reply to.
        id: String,
        /// What the caller says now.
        text: String,
        /// The same in every round of a conversation. The node makes it, and no two callers share one.
        conversation: String,
        /// The earlier rounds, oldest first.
        history: Vec<Turn>,
        /// What the program last gave as this conversation's `state`, or null.
        state: Value,
        /// The agent that asked.
        caller: Did,
        /// The seconds until it stops waiting.
        timeout: f64,
        /// The W3C `traceparent` that it came with.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trace: Option<Trace>,
        /// Whether an error's text must stay out of the program's log, as it may have labelled data.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keep_from_logs: bool,
    },
    /// Asks whether the program is alive, if it has declared `pings`. The reply is `{}`.
    Ping {
        /// What to reply to.
        id: String,
    },
    /// Nobody waits for a call or an ask any more.
    Cancel {
        /// The call.
        id: String,
    },
}

/// What one side of a conversation has said.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Turn {
    /// Which side.
    pub role: Role,
    /// Its text.
    pub content: String,
}

/// A side of a conversation, as models' APIs name it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The caller.
    User,
    /// The program.
    Assistant,
}

/// A program's reply to a call or an ask. With no field, it ends a stream.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkillReply {
    /// The reply, which may be null.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// Whether the stream goes on.
    #[serde(default)]
    pub more: bool,
    /// Why the skill failed. The caller reads this.
    pub error: Option<String>,
    /// With `error`, its name, if it is one that the skill declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_name: Option<String>,
    /// With the answer to an ask, any JSON for the conversation's next round. The caller never sees it.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub state: Option<Value>,
}

pub(crate) fn check_program_name(name: &str) -> Result<()> {
    if (1..=LONGEST_PROGRAM_NAME).contains(&name.len()) {
        return Ok(());
    }
    Err(Code::InvalidInput.because(format_args!("a program's name has 1 to {LONGEST_PROGRAM_NAME} bytes")))
}

pub(crate) fn no_program(name: &str) -> Error {
    match check_program_name(name) {
        Ok(()) => Code::NotFound.because(format_args!("no program {name:?} is attached to the agent")),
        Err(error) => error,
    }
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}
