//! What a direct message says, between ANP's body and the node's bytes.

use data_encoding::BASE64URL_NOPAD;
use keryx_identity::jcs;
use keryx_node::{Code, Guest, Labels, Letter, Limits, Result};
use serde_json::{Value, json};

use super::{
    direct::{self, CAPABILITIES, LONGEST_ID},
    rpc::{self, fault},
};
use crate::tunnel::Fault;

/// Each content type that is taken, and the field of the body that holds it.
pub(super) const TYPES: [(&str, &str); 4] = [
    ("text/plain", "text"),
    ("application/json", "payload"),
    ("application/anp-attachment-manifest+json", "payload"),
    ("application/octet-stream", "payload_b64u"),
];
/// The characters of a message's id. An encrypted message's outer id goes on after them.
const OWN_ID: usize = 32;

/// A message that has come.
pub(super) struct Content {
    /// The same for a repeat of the message.
    key: String,
    content_type: &'static str,
    bytes: Vec<u8>,
    labels: Labels,
}

impl Content {
    pub(super) fn read(id: &str, content_type: &str, body: &Value) -> Result<Self, Fault> {
        let known = TYPES.into_iter().find(|(kind, _)| *kind == content_type);
        let (content_type, field) = known.ok_or_else(|| {
            fault(rpc::CONTENT_TYPE, format_args!("see {CAPABILITIES} for the content types"))
        })?;
        let is_alone = TYPES.iter().all(|(_, other)| *other == field || body.get(other).is_none());
        let bytes = match (field, &body[field]) {
            _ if !is_alone => None,
            ("text", Value::String(text)) => Some(text.clone().into_bytes()),
            ("payload", payload @ Value::Object(_)) => Some(payload.to_string().into_bytes()),
            ("payload_b64u", Value::String(text)) => BASE64URL_NOPAD.decode(text.as_bytes()).ok(),
            _ => None,
        };
        let bytes = bytes
            .ok_or_else(|| fault(rpc::PAYLOAD, format_args!("{content_type} goes in body.{field}, alone")))?;
        let conversation = body["conversation_id"].as_str();
        if id.len().max(conversation.map_or(0, str::len)) > LONGEST_ID {
            return Err(fault(rpc::PAYLOAD, format_args!("an id has at most {LONGEST_ID} bytes")));
        }
        let labels = Labels {
            id: Some(id.into()),
            conversation: conversation.map(Into::into),
            reply_to: body["reply_to_message_id"].as_str().and_then(|id| id.get(..OWN_ID)?.parse().ok()),
        };
        let key = crate::json::digest(json!([id, content_type, body])).to_string();
        Ok(Self { key, content_type, bytes, labels })
    }

    pub(super) async fn deliver(self, guest: &Guest) -> Result<(), Fault> {
        guest
            .deliver_labelled(&self.key, self.content_type, self.bytes, self.labels)
            .await
            .map_err(direct::refused)
    }
}

/// The content type and the body of a message to send.
pub(super) fn write(letter: &Letter, limits: &Limits) -> Result<(String, Value)> {
    let essence = letter.content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let (content_type, mut body) = match TYPES.into_iter().find(|(kind, _)| *kind == essence) {
        Some((_, "text")) => {
            let text = str::from_utf8(&letter.body);
            let text = text.map_err(|_| Code::InvalidInput.because("ANP's text/plain must be UTF-8"))?;
            (essence, json!({"text": text}))
        }
        Some((_, "payload")) => {
            let payload = limits.parse_json("the message", &letter.body)?;
            if !payload.is_object() {
                return Err(
                    Code::InvalidInput.because("the JSON of a message to an ANP agent must be an object")
                );
            }
            jcs::to_vec(&payload)?;
            (essence, json!({"payload": payload}))
        }
        known => {
            let content_type = if known.is_some() { essence } else { letter.content_type.clone() };
            (content_type, json!({"payload_b64u": BASE64URL_NOPAD.encode(&letter.body)}))
        }
    };
    if letter.body.is_empty() {
        return Err(Code::InvalidInput.because("a message to an ANP agent cannot be empty"));
    }
    for (field, id) in [("reply_to_message_id", &letter.reply_to), ("conversation_id", &letter.conversation)]
    {
        if let Some(id) = id.as_deref().filter(|id| !id.is_empty()) {
            body[field] = id.into();
        }
    }
    Ok((content_type, body))
}
