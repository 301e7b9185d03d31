//! Another protocol's requests, carried between two nodes as calls of one streaming skill.

use std::time::Duration;

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use keryx_node::{Agent, Call, Card, Code, Did, Error, Result, SkillInfo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The server's side bounds its silences, so this ends only a stream that never stops.
const LONGEST_CALL: Duration = Duration::from_hours(24);
pub(crate) const INTERNAL: i32 = -32603;
pub(crate) const INVALID_PARAMS: i32 = -32602;
pub(crate) const NO_METHOD: i32 = -32601;
pub(crate) const INVALID_REQUEST: i32 = -32600;
pub(crate) const NOT_JSON: i32 = -32700;

/// One reply to a request of A2A. MCP has more kinds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Event {
    /// How far the request has come.
    Progress(Value),
    /// Its result, or the next of a stream.
    Result(Value),
    /// Its error.
    Failure(Fault),
}

/// A JSON-RPC error.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    /// Its number in that protocol.
    pub code: i32,
    /// Its sentence.
    pub message: String,
    /// Whatever came with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

impl Fault {
    pub(crate) fn new(code: i32, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), data: None }
    }

    /// For a caller that speaks neither protocol.
    pub(crate) fn into_error(self) -> Error {
        let code = self.cause().unwrap_or(Code::SkillFailed);
        code.because(self.message.trim_start_matches(&format!("{code}: ")))
    }

    /// The node's own error behind it, if there is one.
    pub(crate) fn cause(&self) -> Option<Code> {
        Code::deserialize(&self.data.as_ref()?["keryx"]["code"]).ok()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let data = json!({"keryx": {"code": error.code(), "retry": error.retry()}});
        Self { code: INTERNAL, message: error.to_string(), data: Some(data) }
    }
}

impl From<Result<Value, Fault>> for Event {
    fn from(outcome: Result<Value, Fault>) -> Self {
        outcome.map_or_else(Self::Failure, Self::Result)
    }
}

impl Event {
    /// Reads what the tunnel's skill has replied.
    pub(crate) fn read(reply: Result<Value>) -> Self {
        let unreadable = |_| Code::Internal.because("the agent's reply is not that of a bridge");
        let event = reply.and_then(|reply| crate::json::read(&reply).map_err(unreadable));
        event.unwrap_or_else(|error| Self::Failure(error.into()))
    }

    pub(crate) fn outcome(self) -> Option<Result<Value, Fault>> {
        match self {
            Self::Progress(_) => None,
            Self::Result(result) => Some(Ok(result)),
            Self::Failure(fault) => Some(Err(fault)),
        }
    }
}

/// The schema of every tunnel's requests.
pub(crate) fn request_schema() -> Value {
    json!({
        "type": "object",
        "properties": {"method": {"type": "string"}, "params": {"type": "object"}},
        "required": ["method", "params"],
    })
}

/// A card's skills, without the tunnels.
pub(crate) fn plain_skills(card: &Card) -> impl Iterator<Item = &SkillInfo> {
    card.skills.iter().filter(|skill| !skill.is_tunnel())
}

/// Any skill's replies, for a caller in a protocol that has no deadlines.
pub(crate) fn replies(
    agent: &Agent,
    to: Did,
    skill: &str,
    request: Value,
) -> BoxStream<'static, Result<Value>> {
    call(agent, to, skill, request).stream().map_ok(|answer| answer.result).boxed()
}

pub(crate) fn call(agent: &Agent, to: Did, skill: &str, request: Value) -> Call {
    agent.call(to, skill, request).timeout(LONGEST_CALL)
}

/// The events that `start` comes to, or its failure.
pub(crate) fn later<E: From<Result<Value, Fault>> + Send + 'static>(
    start: impl Future<Output = Result<BoxStream<'static, E>, Fault>> + Send + 'static,
) -> BoxStream<'static, E> {
    stream::once(start).flat_map(|started| started.unwrap_or_else(|fault| once(Err(fault)))).boxed()
}

pub(crate) fn once<E: From<Result<Value, Fault>> + Send + 'static>(
    outcome: Result<Value, Fault>,
) -> BoxStream<'static, E> {
    stream::iter([outcome.into()]).boxed()
}

/// The outcomes up to the first failure, and that.
pub(crate) fn until_failure(
    outcomes: BoxStream<'static, Result<Value, Fault>>,
) -> BoxStream<'static, Result<Value, Fault>> {
    let cut = stream::unfold(Some(outcomes), async |outcomes| {
        let mut outcomes = outcomes?;
        let outcome = outcomes.next().await?;
        let rest = outcome.is_ok().then_some(outcomes);
        Some((outcome, rest))
    });
    cut.fuse().boxed()
}

/// The first result, or the failure.
pub(crate) async fn first(mut events: BoxStream<'static, Event>) -> Result<Value, Fault> {
    while let Some(event) = events.next().await {
        if let Some(outcome) = event.outcome() {
            return outcome;
        }
    }
    Err(cut_short())
}

pub(crate) fn cut_short() -> Fault {
    Code::OutcomeUnknown.because("the answer ended before its result").into()
}

/// Whether an error says only that the agent cannot be reached now.
pub(crate) fn is_away(code: Code) -> bool {
    matches!(
        code,
        Code::Unreachable | Code::Timeout | Code::NotFound | Code::OutcomeUnknown | Code::Overloaded
    )
}

/// Whether an error says that the agent does not let this caller in.
pub(crate) fn is_refusal(code: Code) -> bool {
    matches!(code, Code::Refused | Code::Revoked)
}

/// Bounds the wait for an agent that may be asleep.
pub(crate) async fn briefly<T, E: From<Error>>(
    patience: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let away = |_| Code::Unreachable.because(format_args!("the agent did not answer within {patience:?}"));
    tokio::time::timeout(patience, work).await.map_err(away)?
}
