//! Passing natural language and documents to the outside server that an agent stands for.

use std::sync::Arc;

use keryx_messaging::{Code, Result};
use keryx_meta_protocol::Document;
use keryx_wire::{ConversationId, Notes};
use serde_json::Value;

use crate::{
    bridge::{Forwarded, Server},
    learn::{Conversation, RequestScope, conversations},
    protocol::Protocol,
};

/// `id` is the conversation that this round belongs to, if it is not the first.
pub(super) async fn forward(
    scope: &RequestScope,
    server: &dyn Server,
    protocol: Option<Arc<Protocol>>,
    id: Option<(ConversationId, Option<String>)>,
    request: Value,
) -> Result<(Value, Notes)> {
    let typed = protocol.as_ref().filter(|protocol| protocol.schemas.is_some());
    let (id, theirs) = id.unzip();
    let text = match request.as_str() {
        Some(text) if typed.is_none() => text.to_owned(),
        _ => request.to_string(),
    };
    let document = protocol.as_ref().map(|protocol| &protocol.document);
    let Forwarded { text, conversation } =
        server.forward(document, Forwarded { text, conversation: theirs.flatten() }, &scope.context).await?;
    let reply = match typed {
        None => text.into(),
        Some(protocol) => {
            let reply = scope.learner.config.limits.parse_json("the server's reply", text.as_bytes());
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
    let conversation = conversations::keep(scope, id, next, false);
    Ok((reply, Notes { by_model: true, protocol: hash, conversation, ..Notes::default() }))
}
