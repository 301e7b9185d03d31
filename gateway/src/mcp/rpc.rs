//! MCP's JSON-RPC messages. Their parameters and results stay JSON, so that unknown fields pass.

use keryx_node::{Code, Error, Limits};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};

use super::{Fault, Notification, lines::whole_characters};
use crate::{json::take, tunnel};

/// The revision in which every request stands alone.
pub(super) const MODERN: &str = "2026-07-28";
/// The revisions that begin with `initialize`, the latest first.
pub(super) const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub(super) const CALL: &str = "tools/call";
pub(super) const LISTEN: &str = "subscriptions/listen";
pub(super) const SET_LEVEL: &str = "logging/setLevel";
/// The methods whose result may ask for input.
pub(super) const ASKING: [&str; 3] = [CALL, "prompts/get", "resources/read"];

pub(super) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
pub(super) const CANCELLED: &str = "notifications/cancelled";
pub(super) const PROGRESS: &str = "notifications/progress";
pub(super) const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
pub(super) const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
pub(super) const UPDATED: &str = "notifications/resources/updated";
/// Each field of a subscription's filter that stands for a list, and its notification.
pub(super) const LISTS: [(&str, &str); 3] = [
    ("toolsListChanged", TOOLS_CHANGED),
    ("promptsListChanged", "notifications/prompts/list_changed"),
    ("resourcesListChanged", "notifications/resources/list_changed"),
];
/// The field of that filter which names resources.
pub(super) const RESOURCES: &str = "resourceSubscriptions";

pub(super) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(super) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub(super) const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
pub(super) const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub(super) const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

pub(super) const HEADER_MISMATCH: i32 = -32020;
pub(super) const MISSING_CAPABILITY: i32 = -32021;
pub(super) const UNSUPPORTED_REVISION: i32 = -32022;

pub(super) type Outcome = Result<Value, Fault>;

#[derive(Debug)]
pub(super) enum Message {
    Request { id: Value, method: String, params: Value },
    Notification(Notification),
    Response { id: Value, outcome: Outcome },
}

/// Text that is no message, with as much as can be told of what it was meant to be.
#[derive(Debug)]
pub(super) struct Unreadable {
    /// Null if it cannot be told.
    pub(super) id: Value,
    pub(super) has_method: bool,
    pub(super) error: Error,
}

#[derive(Default, Deserialize)]
struct Head {
    id: Option<Box<RawValue>>,
    method: Option<IgnoredAny>,
}

impl Message {
    #[expect(clippy::result_large_err, reason = "a message is larger still")]
    pub(super) fn parse(limits: &Limits, text: &[u8]) -> Result<Self, Unreadable> {
        let text = whole_characters(text);
        let error = match limits.parse_json("it", text.as_bytes()).and_then(Self::from_json) {
            Ok(message) => return Ok(message),
            Err(error) => error,
        };
        let head = |text: &str| serde_json::from_str::<Head>(text).ok();
        // Python's `json` writes these.
        let finite = || head(&text.replace("NaN", "0").replace("Infinity", "0"));
        let (head, error) = match head(&text) {
            Some(head) => (head, error),
            None => match finite() {
                Some(head) => {
                    (head, Code::InvalidInput.because("it has NaN or Infinity, which JSON does not allow"))
                }
                None => (Head::default(), error),
            },
        };
        let id = head.id.and_then(|id| limits.parse_json("it", id.get().as_bytes()).ok());
        Err(Unreadable { id: id.filter(is_id).unwrap_or_default(), has_method: head.method.is_some(), error })
    }

    fn from_json(mut message: Value) -> keryx_node::Result<Self> {
        let invalid = |cause: &str| Err(Code::InvalidInput.because(cause));
        if message.is_array() {
            return invalid("it is a batch; send each message by itself");
        }
        let id = take(&mut message, "id");
        if id.as_ref().is_some_and(|id| !is_id(id)) {
            return invalid("its id is neither a string nor a number");
        }
        if let Some(method) = take(&mut message, "method") {
            let params = take(&mut message, "params").unwrap_or_else(|| json!({}));
            let (Value::String(method), true) = (method, params.is_object()) else {
                return invalid("its method must be a string, and its parameters an object");
            };
            return Ok(match id {
                Some(id) => Self::Request { id, method, params },
                None => Self::Notification(Notification { method, params }),
            });
        }
        let outcome = match (take(&mut message, "error"), take(&mut message, "result")) {
            (Some(error), _) => Err(read_fault(error)),
            (None, Some(result)) if result.is_object() => Ok(result),
            _ => return invalid("it has no method, no error and no result that is an object"),
        };
        Ok(Self::Response { id: id.unwrap_or_default(), outcome })
    }
}

impl Unreadable {
    /// What its sender is told.
    pub(super) fn fault(&self) -> Fault {
        let code = if self.id.is_null() { tunnel::NOT_JSON } else { tunnel::INVALID_REQUEST };
        Fault::new(code, self.error.message())
    }
}

fn is_id(id: &Value) -> bool {
    id.is_string() || id.is_number()
}

pub(super) fn read_fault(mut error: Value) -> Fault {
    let code = error["code"].as_i64().and_then(|code| code.try_into().ok());
    let message = error["message"].as_str().or(error.as_str()).unwrap_or("an error with no message").into();
    Fault { code: code.unwrap_or(tunnel::INTERNAL), message, data: take(&mut error, "data") }
}

pub(super) fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    let mut request = notification(method, params);
    request["id"] = id.into();
    request
}

pub(super) fn notification(method: &str, params: Value) -> Value {
    let mut notification = json!({"jsonrpc": "2.0", "method": method});
    notification["params"] = params;
    notification
}

pub(super) fn response(id: &Value, outcome: Outcome) -> Value {
    let mut response = json!({"jsonrpc": "2.0", "id": id});
    match outcome {
        Ok(result) => response["result"] = result,
        Err(fault) => response["error"] = json!(fault),
    }
    response
}

/// The `_meta` of parameters or of a result, made an object if it is none.
pub(super) fn meta(holder: &mut Value) -> &mut Value {
    if !holder.is_object() {
        *holder = json!({});
    }
    let meta = &mut holder["_meta"];
    if !meta.is_object() {
        *meta = json!({});
    }
    meta
}

pub(super) fn bad_response(cause: impl std::fmt::Display) -> Fault {
    Code::SkillFailed
        .because(format_args!("the MCP server's answer is not what MCP says it must be: {cause}"))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unreadable(text: &str) -> Unreadable {
        Message::parse(&Limits::default(), text.as_bytes()).unwrap_err()
    }

    #[test]
    fn a_message_that_cannot_be_read_is_still_matched_to_its_request() {
        let deep = format!(r#"{{"result": {}{}, "id": 7}}"#, "[".repeat(500), "]".repeat(500));
        for (text, cause) in [
            (r#"{"result": {"mean": NaN}, "id": 7}"#, "NaN or Infinity"),
            (r#"{"result": {"size": 1e999}, "id": 7}"#, "beyond"),
            (r#"{"result": 5, "id": 7}"#, "an object"),
            (&deep, "json_depth"),
        ] {
            let Unreadable { id, has_method, error } = unreadable(text);
            assert_eq!((id, has_method), (json!(7), false), "{text}");
            assert!(error.message().contains(cause), "{error}");
        }
        assert!(unreadable(r#"{"id": 1, "method": "ping", "params": []}"#).has_method);
        assert!(unreadable("[{}]").error.message().contains("batch"));
    }
}
