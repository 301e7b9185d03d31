//! What the tunnel carries from a server to a host.

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use keryx_node::{Code, Limits, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Fault, rpc::Outcome};
pub(super) use crate::tunnel::{cut_short, later, once};

/// MCP has no way to stream a file, so a result may be this many times as large as a body.
const LARGEST_RESULT: usize = 16;
/// Small enough for a caller whose `body_bytes` is well under the default.
const PIECE: usize = 256 << 10;

pub(super) type Events = BoxStream<'static, Event>;

/// One reply to a request of MCP. A result or a failure is the last.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// How far the request has come.
    Progress(Value),
    /// Something else that the server has said meanwhile.
    Notification(Notification),
    /// A request of the server's, which the method `keryx/answer` answers.
    Question {
        /// What to answer it by.
        id: String,
        /// Such as `elicitation/create`.
        method: String,
        /// As in MCP.
        params: Value,
    },
    /// Its result.
    Result(Value),
    /// Its error.
    Failure(Fault),
}

/// A JSON-RPC notification.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Notification {
    /// Such as `notifications/message`.
    pub method: String,
    /// As in MCP.
    pub params: Value,
}

impl From<Outcome> for Event {
    fn from(outcome: Outcome) -> Self {
        outcome.map_or_else(Self::Failure, Self::Result)
    }
}

/// The limits for what a server says.
pub(super) fn server_limits(limits: &Limits) -> Limits {
    let mut larger = limits.clone();
    larger.body_bytes = limits.body_bytes.saturating_mul(LARGEST_RESULT);
    larger
}

pub(super) fn too_large() -> Fault {
    let cause = format!("the MCP server's answer is over {LARGEST_RESULT} times limits.body_bytes");
    Code::TooLarge.because(cause).into()
}

/// An event as the tunnel's replies: itself, or if it is large, the pieces of its text.
pub(super) fn split(event: &Event, limits: &Limits) -> Vec<Value> {
    // Escaping can double a piece.
    let longest = PIECE.min(limits.body_bytes / 4).max(size_of::<char>());
    let whole = json!(event);
    let text = whole.to_string();
    if text.len() <= longest {
        return vec![whole];
    }
    let mut pieces = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(longest));
        pieces.push(json!({"piece": piece, "more": !after.is_empty()}));
        rest = after;
    }
    pieces
}

/// The events of the tunnel's replies, up to the first that cannot be read.
pub(super) fn join(replies: BoxStream<'static, Result<Value>>, limits: &Limits) -> Events {
    let events = stream::unfold(Some((replies, server_limits(limits))), async |state| {
        let (mut replies, limits) = state?;
        Some(match next_event(&mut replies, &limits).await? {
            Ok(event) => (event, Some((replies, limits))),
            Err(fault) => (Event::Failure(fault), None),
        })
    });
    events.fuse().boxed()
}

async fn next_event(
    replies: &mut BoxStream<'static, Result<Value>>,
    limits: &Limits,
) -> Option<Result<Event, Fault>> {
    let read = |event: &Value| {
        let unreadable = |_| Code::Internal.because("the agent's reply is not that of a bridge").into();
        crate::json::read(event).map_err(unreadable)
    };
    let mut text = String::new();
    loop {
        let reply = match replies.next().await? {
            Ok(reply) => reply,
            Err(error) => return Some(Err(error.into())),
        };
        let Some(piece) = reply["piece"].as_str().filter(|piece| !piece.is_empty()) else {
            return Some(read(&reply));
        };
        text += piece;
        if text.len() > limits.body_bytes {
            return Some(Err(too_large()));
        }
        if reply["more"] != true {
            let event = limits.parse_json("the agent's reply", text.as_bytes());
            return Some(event.map_err(Fault::from).and_then(|event| read(&event)));
        }
    }
}

/// The result or the failure, with nothing that came before it.
pub(super) async fn outcome(mut events: Events) -> Outcome {
    loop {
        match events.next().await {
            Some(Event::Result(result)) => return Ok(result),
            Some(Event::Failure(fault)) => return Err(fault),
            Some(_) => {}
            None => return Err(cut_short()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small() -> Limits {
        let mut limits = Limits::default();
        limits.body_bytes = 1024;
        limits
    }

    async fn carried(text: &str) -> Outcome {
        let pieces = split(&Event::Result(json!({"text": text})), &small());
        assert!(pieces.iter().all(|piece| piece.to_string().len() <= 1024));
        outcome(join(stream::iter(pieces).map(Ok).boxed(), &small())).await
    }

    #[tokio::test]
    async fn a_result_crosses_in_pieces_that_each_fit_a_body_up_to_its_limit() {
        let text = "\"é\\😀".repeat(1000);
        assert_eq!(carried(&text).await.unwrap()["text"], text);
        assert_eq!(carried(&text.repeat(2)).await.unwrap_err().cause(), Some(Code::TooLarge));
    }
}
