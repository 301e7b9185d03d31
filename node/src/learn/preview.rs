//! What the model would be sent for a request. Nothing is sent, and no skill runs.

use std::sync::Arc;

use keryx_messaging::Result;
use keryx_meta_protocol::model::Prompt;
use serde_json::{Value, json};

use super::{
    conversations::Conversation,
    dialogue,
    journal::{Entry, Journal},
    scope::RequestScope,
};
use crate::protocol::Protocol;

/// The prompt for a request under a document, or in words, once these skills have returned these results.
pub(crate) fn preview(
    scope: &RequestScope,
    protocol: Option<&Arc<Protocol>>,
    request: &Value,
    results: Vec<(String, Value)>,
) -> Result<Prompt> {
    let mut journal = Journal::default();
    for (skill, result) in results {
        if scope.offered_skills().iter().all(|offered| offered.name != skill) {
            return Err(scope
                .available
                .not_understood(format_args!("the model is not offered the skill {skill:?}")));
        }
        journal.entries.push(Entry::new(&skill, json!({}), Ok(result)));
    }
    let conversation = match protocol {
        Some(protocol) => {
            protocol.check_request(request)?;
            Conversation::under(scope, protocol, request, journal)?
        }
        None => {
            let mut conversation = Conversation::new(None);
            conversation.hear(scope, request.as_str().map_or_else(|| request.to_string(), Into::into))?;
            conversation.go_on_from(scope, journal)?;
            conversation
        }
    };
    Ok(dialogue::first_prompt(scope, &conversation))
}
