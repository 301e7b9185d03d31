//! Natural language that a program answers.
//!
//! A conversation's whole record is what the node keeps as our name for it. So the node's own rules say who
//! can reach it and how long it lasts, and a program needs to keep nothing.

use std::fmt::Display;

use keryx_node::{Code, Context, Document, Error, Result, bridge::Forwarded};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{pool::ProgramId, route::Route};
use crate::api::{Role, SkillReply, Turn, Work};

/// As much as the node keeps of a conversation with its own model.
const LONGEST: usize = 256 * 1024;
/// Kept in place of a longer record, so that the next round is told why it is refused.
const FULL: &str = "full";

#[derive(Serialize, Deserialize)]
struct Conversation {
    id: String,
    history: Vec<Turn>,
    state: Value,
    /// The one that answered the last round. It gets the next too, as it may keep more than `state`.
    #[serde(default)]
    program: Option<ProgramId>,
}

pub(super) async fn forward(
    route: &Route,
    document: Option<&Document>,
    request: Forwarded,
    context: &Context,
) -> Result<Forwarded> {
    let mut conversation = Conversation::resume(request.conversation.as_deref())?;
    let text = match document {
        Some(document) if conversation.history.is_empty() => with_document(document, &request.text),
        None if request.text.trim().is_empty() => {
            return Err(Code::InvalidInput.because("the request has no text"));
        }
        _ => request.text,
    };
    let ask = |id| Work::Ask {
        id,
        text: text.clone(),
        conversation: conversation.id.clone(),
        history: conversation.history.clone(),
        state: conversation.state.clone(),
        caller: context.caller(),
        timeout: context.remaining().as_secs_f64(),
        trace: context.trace(),
        keep_from_logs: context.keeps_from_logs(),
    };
    let answered = route.run(context, conversation.program, ask).await;
    let (mut reply, running) = answered.map_err(|error| error.about("the agent cannot answer now"))?;
    conversation.program = Some(running.program());
    if let Some(state) = reply.state.take() {
        conversation.state = state;
    }
    let said = text_of(reply)?;

    let mut answer = Forwarded::default();
    let is_typed = document.is_some_and(|document| document.schemas().is_some());
    answer.text = if is_typed { without_fence(&said).to_owned() } else { said.clone() };
    if document.is_none_or(Document::is_multiround) {
        conversation.history.push(Turn { role: Role::User, content: text });
        conversation.history.push(Turn { role: Role::Assistant, content: said });
        answer.conversation = Some(conversation.record());
    }
    Ok(answer)
}

impl Conversation {
    fn resume(record: Option<&str>) -> Result<Self> {
        match record {
            None => {
                let id = format!("{:032x}", rand::random::<u128>());
                Ok(Self { id, history: Vec::new(), state: Value::Null, program: None })
            }
            Some(FULL) => {
                Err(Code::TooLarge.because("a conversation holds at most 256 KiB; start a new one"))
            }
            Some(record) => serde_json::from_str(record).map_err(|_| {
                Code::NotFound
                    .because("the conversation began before this program served the agent; start a new one")
            }),
        }
    }

    fn record(&self) -> String {
        let record = json!(self).to_string();
        if record.len() > LONGEST { FULL.into() } else { record }
    }
}

/// All of it is the caller's text, so it is one turn of the user and never an instruction of ours.
fn with_document(document: &Document, request: &str) -> String {
    let form = match document.schemas() {
        Some(_) => "only the JSON of the reply",
        None => "only the reply",
    };
    let document = document.text().trim_end();
    format!("Answer my request as this protocol says, with {form}.\n\n{document}\n\nMy request:\n{request}")
}

fn text_of(reply: SkillReply) -> Result<String> {
    if let Some(error) = reply.error {
        return Err(failed(error));
    }
    if reply.more {
        return Err(failed("its program sent a stream, and an answer is one reply"));
    }
    match reply.result {
        None | Some(Value::Null) => Err(failed("its program gave no answer")),
        Some(Value::String(text)) => Ok(text),
        Some(other) => Ok(other.to_string()),
    }
}

/// Models put JSON in a Markdown code block, even when they are told not to.
fn without_fence(text: &str) -> &str {
    let inside = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |code| code.strip_prefix("json").unwrap_or(code))
}

fn failed(cause: impl Display) -> Error {
    Code::SkillFailed.because(format_args!("the agent failed to answer: {cause}"))
}
