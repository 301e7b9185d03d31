//! Agents that stand for a server of another protocol.

use std::sync::Arc;

use futures::future::BoxFuture;
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::Document;
use serde_json::Value;

use super::parse_json;
use crate::{
    ConversationId,
    agent::Protocol,
    learn::{
        Case,
        conversations::{self, Conversation},
    },
    link::wire::Notes,
};

/// Translates requests for an outside server. See [`Builder::bridge`](crate::Builder::bridge).
pub trait Bridge: Send + Sync + 'static {
    /// Checks the address of a server when an agent is given it.
    fn check(&self, server: &str) -> Result<()>;

    /// Passes on a request that the policy has let in: in natural language, or under `document`.
    fn forward<'a>(
        &'a self,
        server: &'a str,
        document: Option<&'a Document>,
        request: Forwarded,
    ) -> BoxFuture<'a, Result<Forwarded>>;
}

/// A request to a bridged server, or its reply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forwarded {
    /// Under a document with schemas, this is JSON.
    pub text: String,
    /// The server's own name for the conversation, if there is one.
    pub conversation: Option<String>,
}

/// `id` is the conversation that this round belongs to, if it is not the first.
pub(super) async fn forward(
    case: &Case,
    (kind, server): &(String, String),
    protocol: Option<Arc<Protocol>>,
    id: Option<(ConversationId, Option<String>)>,
    request: Value,
) -> Result<(Value, Notes)> {
    let bridge = case.core.config.bridges.get(kind);
    let bridge = bridge
        .ok_or_else(|| Code::NotUnderstood.because(format_args!("the agent's node has no {kind} bridge")))?;
    let (typed, (id, theirs)) = (protocol.as_ref().filter(|protocol| protocol.schemas.is_some()), id.unzip());
    let text =
        request.as_str().filter(|_| typed.is_none()).map_or_else(|| request.to_string(), str::to_owned);
    let document = protocol.as_ref().map(|protocol| &protocol.document);
    let Forwarded { text, conversation } =
        bridge.forward(server, document, Forwarded { text, conversation: theirs.flatten() }).await?;
    let reply = match typed {
        None => text.into(),
        Some(protocol) => {
            let reply = parse_json(&case.core.config.limits, "the server's reply", text.as_bytes());
            let reply = reply.map_err(|error| Code::SkillFailed.because(error.message()))?;
            protocol.check_reply(&reply).map(|()| reply).map_err(|error| error.about("the server"))?
        }
    };
    let hash = document.map(Document::hash);
    let next = conversation.map(|theirs| {
        let mut next = Conversation::new(protocol);
        next.bridged = Some(theirs);
        next
    });
    // Nothing says how the server answered, and only a routine can be vouched for.
    let conversation = conversations::keep(case, id, next, false);
    Ok((reply, Notes { by_model: true, protocol: hash, conversation, ..Notes::default() }))
}
