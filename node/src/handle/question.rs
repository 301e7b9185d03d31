//! Questions: messages that carry the JSON Schema of their answer.

use keryx_messaging::{Code, Content, MessageId, Result};
use keryx_meta_protocol::{Schema, json};
use serde_json::Value;

use super::{agent::Agent, inbox::Incoming, message::Message};

/// Far more than any form that a person would fill in.
const SCHEMA_BYTES: usize = 64 * 1024;
/// Leaves a client's parser room for the message and the conversation around it.
const SCHEMA_DEPTH: usize = 64;

impl Message {
    /// Makes it a question, whose answer is to be JSON that fits this JSON Schema. The schema has at most
    /// 64 KiB, refers to nothing outside itself, and must be cheap to check.
    pub fn schema(mut self, schema: &Value) -> Result<Self> {
        if self.content.call.is_some() {
            return Err(Code::InvalidInput.because("a durable call cannot have a schema; its skill has one"));
        }
        let text = schema.to_string();
        compile(&text)?;
        self.content.schema = Some(text);
        Ok(self)
    }

    /// A schema as a peer sent it, if [`Message::schema`] would take it.
    #[doc(hidden)]
    pub fn read_schema(text: &str) -> Option<Value> {
        compile(text).ok().map(|(value, _)| value)
    }
}

impl Incoming {
    /// For a question, the JSON Schema that its answer must fit. A schema that cannot be used makes no question.
    pub fn question(&self) -> Option<Value> {
        Message::read_schema(self.schema.as_deref()?)
    }
}

impl Agent {
    /// Fails if one of the messages answers a question that the node still has, and does not fit it.
    pub(super) async fn check_answers(&self, messages: &[Message]) -> Result<()> {
        for Message { content, .. } in messages {
            if let Some(question) = content.reply_to
                && content.call.is_none()
                && let Some(text) = self.schema_of(question).await?
                && let Ok((_, schema)) = compile(&text)
            {
                self.check_answer(content, &schema)
                    .map_err(|error| error.about(format_args!("message {question} is a question")))?;
            }
        }
        Ok(())
    }

    fn check_answer(&self, answer: &Content, schema: &Schema) -> Result<()> {
        let value = json::parse(&answer.body, self.core().config.limits.json_depth).map_err(|_| {
            Code::SchemaViolation
                .because("its answer must be JSON; to write in words, send a message that is not a reply")
        })?;
        schema.check(&value).map_err(|violation| {
            Code::SchemaViolation.because(format_args!("the answer does not fit its schema: {violation}"))
        })
    }

    /// One's own question is left out: a reply to that is a reminder, and no answer.
    async fn schema_of(&self, id: MessageId) -> Result<Option<String>> {
        if let Some(message) = self.unread_message(id).await? {
            return Ok(message.schema);
        }
        match self.history_entry(id).await {
            Ok(entry) if entry.from != self.did() => Ok(entry.schema),
            Err(error) if error.code() != Code::NotFound => Err(error),
            _ => Ok(None),
        }
    }
}

fn compile(text: &str) -> Result<(Value, Schema)> {
    if text.len() > SCHEMA_BYTES {
        return Err(Code::TooLarge.because("a question's schema has at most 64 KiB"));
    }
    let invalid = |cause: String| Code::InvalidInput.because(format_args!("the question's schema: {cause}"));
    let value = json::parse(text.as_bytes(), SCHEMA_DEPTH).map_err(|error| invalid(error.to_string()))?;
    if !value.is_object() {
        return Err(invalid("it must be a JSON object".into()));
    }
    let schema = Schema::of_document(&value, &[], false).map_err(|error| invalid(error.to_string()))?;
    Ok((value, schema))
}
